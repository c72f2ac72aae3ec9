"""A fit as an equation: to read, or to run where basisfit is not installed."""

from collections.abc import Callable
from functools import partial
from typing import Any, get_args

from numpy.typing import ArrayLike

from basisfit.bases.expression import Argument, Equations
from basisfit.checks import flag, one_of
from basisfit.errors import BasisfitError, listing
from basisfit.inference.calibration.inversion import target_position
from basisfit.inference.fitted import position_of
from basisfit.inference.questions.axis import Given
from basisfit.inference.statistics import Statistics
from basisfit.io.cells.numbers import is_number
from basisfit.present.export.build import build, fit_arguments
from basisfit.present.export.c import C
from basisfit.present.export.excel import Excel, cells_for
from basisfit.present.export.inverse import in_c, in_python, inverse_of
from basisfit.present.export.printer import Printer
from basisfit.present.export.python import Python
from basisfit.present.export.readable import Latex, Text
from basisfit.present.export.sql import DIALECTS, Sql
from basisfit.present.export.variables import with_utc_offsets
from basisfit.present.options import CellAddresses, Dialect, EquationOptions, Key, Style

__all__ = ["DIALECTS", "STYLES", "cell_notes", "equation"]

STYLES = get_args(Style)


def equation(
    fit: Statistics,
    style: Style = "text",
    *,
    target: Key | None = None,
    cells: CellAddresses = None,
    dialect: Dialect | None = None,
    exact: bool = False,
    inverse: bool = False,
    within: ArrayLike | None = None,
    given: Given | None = None,
    original: bool = False,
    **unknown: object,
) -> str:
    """The fitted mean in the user's own columns. `Fit.equation` describes the options."""
    one_of("style", style, STYLES)
    fit.internals.refuse_effects("An equation", "coef and effects")
    if unknown:
        raise BasisfitError(
            f"equation has no option {listing(unknown)}. "
            f"Its options are {listing(EquationOptions.__annotations__)}."
        )
    for name, value, owner in (("cells", cells, "excel"), ("dialect", dialect, "sql")):
        if value is not None and style != owner:
            raise BasisfitError(f"{name} is for the style {owner!r}, not {style!r}. Leave it out.")
    if flag("inverse", inverse):
        return _with_inverse(fit, style, target, within=within, given=given, original=original)
    if within is not None or given or original:
        raise BasisfitError(
            "within, given and original are for the inverse. Add inverse=True (--inverse)."
        )
    if dialect is not None:
        one_of("dialect", dialect, DIALECTS)
    chosen = range(len(fit.targets)) if target is None else [target]
    positions = [position_of("target", key, fit.targets) for key in chosen]
    for_reading = not flag("exact", exact) and style in ("text", "latex")
    equations = build(fit, positions, for_reading=for_reading)
    for argument in equations.arguments:
        _check(argument, style)
    if style in ("excel", "c"):
        equations = equations._replace(arguments=with_utc_offsets(equations.arguments))
    printers: dict[str, Callable[[Equations], Printer]] = {
        "text": Text,
        "latex": Latex,
        "python": Python,
        "excel": partial(Excel, cells=cells),
        "sql": partial(Sql, dialect=dialect or DIALECTS[0]),
        "c": C,
    }
    return printers[style](equations).document()


def _with_inverse(fit: Statistics, style: Style, target: Key | None, **options: Any) -> str:
    writers = {"c": in_c, "python": in_python}
    if style not in writers:
        raise BasisfitError(
            f"The inverse is written as code, not as {style!r}. Give the style 'c' or 'python'."
        )
    k = target_position(fit.internals, target)
    equations = build(fit, [k])
    for argument in equations.arguments:
        _check(argument, style)
    return writers[style](equations, inverse_of(fit.internals, k, equations.arguments, **options))


def cell_notes(fit: Statistics, cells: CellAddresses = None) -> list[str]:
    """Which cell holds which column, in the style "excel"."""
    arguments = with_utc_offsets(fit_arguments(fit))
    places = cells_for(arguments, cells)
    return [f"{places[each.name]} is {each.name!r}{_form_of(each)}" for each in arguments]


def _form_of(argument: Argument) -> str:
    """How its cell must hold it, where that is not evident."""
    form = ""
    if argument.kind == "date" or argument.moments:
        form = ", as a date in UTC" if argument.zoned else ", as a date"
    if argument.is_text and any(map(is_number, argument.levels)):
        form += ", as text"
    return form


def _check(argument: Argument, style: str) -> None:
    if style in ("python", "excel", "sql") and any(moment % 1000 for moment in argument.moments):
        raise BasisfitError(
            f"The levels of {argument.name!r} are times finer than a millisecond, which the style "
            f"{style!r} cannot match. Round them, or number them, and fit again."
        )
    if style not in ("excel", "sql", "c"):
        return
    if argument.kind and argument.is_text:
        raise BasisfitError(
            f"The column {argument.name!r} is both a {argument.kind} and a category of text, which "
            f"the style {style!r} cannot hold. Copy it to a second column for C(), and fit again."
        )
    if any("\0" in text for text in (argument.name, *argument.levels)):
        raise BasisfitError(
            f"The column {argument.name!r} has a NUL character in its name or a level, which "
            f"the style {style!r} cannot hold. Remove it and fit again, or export it as python."
        )
