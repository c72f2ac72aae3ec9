"""A fit as an equation: to read, or to run where basisfit is not installed."""

from collections.abc import Callable
from functools import partial
from typing import get_args

from basisfit.bases.expression import Argument, Equations
from basisfit.checks import one_of
from basisfit.errors import BasisfitError, listing
from basisfit.inference.fitted import position_of
from basisfit.inference.statistics import Statistics
from basisfit.io.cells.numbers import is_number
from basisfit.present.export.build import build, fit_arguments
from basisfit.present.export.c import C
from basisfit.present.export.excel import Excel, cells_for
from basisfit.present.export.printer import Printer
from basisfit.present.export.python import Python
from basisfit.present.export.readable import Latex, Text
from basisfit.present.export.sql import DIALECTS, Sql
from basisfit.present.options import CellAddresses, Dialect, Key, Style

__all__ = ["DIALECTS", "STYLES", "cell_notes", "equation"]

STYLES = get_args(Style)


def equation(
    fit: Statistics,
    style: Style = "text",
    *,
    target: Key | None = None,
    cells: CellAddresses = None,
    dialect: Dialect | None = None,
    **unknown: object,
) -> str:
    """The fitted mean in the user's own columns, in a centred form that reproduces `predict`.

    `target` picks one of several, by name or by position from 0. `cells` places the columns for
    "excel", in place of A2, B2, …. `dialect` says how "sql" reads dates: "sqlite" or "duckdb".
    """
    one_of("style", style, STYLES)
    if unknown:
        raise BasisfitError(
            f"equation has no option {listing(unknown)}. Its options are target, cells and dialect."
        )
    for name, value, owner in (("cells", cells, "excel"), ("dialect", dialect, "sql")):
        if value is not None and style != owner:
            raise BasisfitError(f"{name} is for the style {owner!r}, not {style!r}. Leave it out.")
    if dialect is not None:
        one_of("dialect", dialect, DIALECTS)
    chosen = range(len(fit.targets)) if target is None else [target]
    equations = build(fit, [position_of("target", key, fit.targets) for key in chosen])
    for argument in equations.arguments:
        _check(argument, style)
    printers: dict[str, Callable[[Equations], Printer]] = {
        "text": Text,
        "latex": Latex,
        "python": Python,
        "excel": partial(Excel, cells=cells),
        "sql": partial(Sql, dialect=dialect or DIALECTS[0]),
        "c": C,
    }
    return printers[style](equations).document()


def cell_notes(fit: Statistics, cells: CellAddresses = None) -> list[str]:
    """Which cell holds which column, in the style "excel"."""
    arguments = fit_arguments(fit)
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
