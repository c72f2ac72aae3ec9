"""A fit as an equation: to read, or to run where basisfit is not installed."""

from collections.abc import Callable
from functools import partial
from numbers import Integral
from typing import Any

from basisfit.bases.expression import Argument, Equations
from basisfit.checks import one_of, whole_number
from basisfit.errors import BasisfitError, listing
from basisfit.inference.statistics import Statistics
from basisfit.io.cells.numbers import is_number
from basisfit.present.export.build import build, fit_arguments
from basisfit.present.export.c import C
from basisfit.present.export.excel import Excel, cells_for
from basisfit.present.export.printer import Printer
from basisfit.present.export.python import Python
from basisfit.present.export.readable import Latex, Text
from basisfit.present.export.sql import DIALECTS, Sql

__all__ = ["DIALECTS", "STYLES", "cell_notes", "equation"]

STYLES = ("text", "latex", "python", "excel", "sql", "c")


def equation(
    fit: Statistics,
    style: str = "text",
    *,
    target: str | int | None = None,
    cells: Any = None,
    dialect: str | None = None,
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
    equations = build(fit, _chosen(fit.targets, target))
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


def cell_notes(fit: Statistics, cells: Any = None) -> list[str]:
    """Which cell holds which column, in the style "excel"."""
    arguments = fit_arguments(fit)
    places = cells_for(arguments, cells)
    return [
        f"{places[each.name]} is {each.name!r}"
        + (", as a date" + " in UTC" * each.zoned) * (each.kind == "date" or bool(each.moments))
        + ", as text" * (each.is_text and any(map(is_number, each.levels)))
        for each in arguments
    ]


def _chosen(targets: list[str], target: Any) -> list[int]:
    if target is None:
        return list(range(len(targets)))
    if isinstance(target, Integral):
        return [whole_number("target", target, 0, len(targets) - 1)]
    one_of("target", target, targets)
    return [targets.index(target)]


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
