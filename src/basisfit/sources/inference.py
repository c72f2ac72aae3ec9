"""The kind of a column of text cells, and its decimal mark, judged from some of the cells."""

from collections.abc import Callable, Iterable

import polars as pl

from basisfit.errors import BasisfitError
from basisfit.sources import dates
from basisfit.sources.cells import (
    NUMBER,
    NUMBER_PATTERN,
    TEXT,
    Column,
    Kind,
    Place,
    decimal_mark,
    present,
    to_coded,
    to_numbers,
)
from basisfit.sources.options import ReadOptions
from basisfit.sources.table import Table

# A number with a unit, a currency sign or the like, which should not pass for a category.
_DECORATED = r"^[(\p{Sc}<>~]?\s*[+-]?\p{Sc}?[0-9][0-9.,]*\s*(?:[%°\p{Sc}\p{L}/]{1,6}[²³23]?)?\)?$"


class NotNumbers(BasisfitError):
    """Text that looks like measurements or times, and so is not taken for a category."""


def _or_category(name: str) -> str:
    return f", or write C({name}) for categories"


def without_category(error: NotNumbers, name: str) -> str:
    """The message for a place where no category can stand, such as a target."""
    return str(error).replace(_or_category(name), "")


def kind_of_text(
    table: Table,
    name: str,
    sample: pl.Series,
    everything: Callable[[], Iterable[pl.Series]],
    usual: str | None,
) -> Kind:
    """`usual` is a date format that settles any doubt between day and month."""
    options = table.options
    cells = present(sample, options).drop_nulls()
    formats = dates.possible_formats(cells, options.date_format) if len(cells) else []
    if not formats:
        numeric = cells.str.contains(NUMBER_PATTERN)
        # Many readings beside one or two words are numbers with a marker, however common that is.
        marked = cells.filter(numeric).n_unique() >= 5 and cells.filter(~numeric).n_unique() <= 2
        if marked or numeric.sum() * 2 >= len(cells):
            return NUMBER
        _refuse_decorated(name, cells)
        _refuse_unread(name, cells)
        return TEXT
    if usual is None or usual not in formats:
        usual = dates.settle(name, formats, (present(each, options) for each in everything()))
    if usual not in ("%Y-%m-%d", options.date_format):
        table.note(f"dates in {name} as {usual}")
    return Kind("date", usual, dates.names_a_zone(cells, usual))


def _refuse_decorated(name: str, cells: pl.Series) -> None:
    decorated = cells.filter(cells.str.contains(_DECORATED) & ~cells.str.contains(NUMBER_PATTERN))
    measured = decorated.str.contains(r"[0-9][.,][0-9]|[%\p{Sc}]").any() or decorated.n_unique() > 9
    if (
        len(decorated) * 2 > len(cells)
        and measured
        and decorated.str.replace_all("[0-9.,+-]", "").n_unique() <= 3
    ):
        raise NotNumbers(
            f"The column {name!r} holds numbers with a unit or sign, such as {decorated[0]!r}. "
            f"Remove that to fit them as numbers{_or_category(name)}."
        )


def _refuse_unread(name: str, cells: pl.Series) -> None:
    """Times in an unknown spelling would otherwise become one level for each row."""
    if (cells == cells[0]).all() and cells[0].startswith("a formula with no value"):
        raise BasisfitError(f"The column {name!r} holds {cells[0]}.")
    timely = cells.str.contains(
        r"(?i)\d[:/]\d|\d{4}-\d|\d{4} ?q\d|q\d.?\d{4}"
        r"|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\W+\d"
    )
    if timely.sum() * 2 > len(cells) and cells.n_unique() * 2 > len(cells) >= 3:
        raise NotNumbers(
            f"The column {name!r} seems to hold dates or times, such as {cells.filter(timely)[0]!r}, in a "
            "spelling that is not known. Give date_format= (--date-format)"
            f"{_or_category(name)}."
        )


def chosen_decimal(table: Table, samples: dict[str, pl.Series], *, usual: str | None) -> str:
    """The decimal mark of some columns. `usual` stands where every cell could be read both ways."""
    if table.options.decimal:
        return table.options.decimal
    mark, doubtful = decimal_mark(
        pl.concat([pl.Series(dtype=pl.String), *samples.values()]).str.strip_chars()
    )
    if doubtful is not None and not (usual and usual in doubtful):
        name = next(name for name, cells in samples.items() if doubtful in cells.str.strip_chars())
        raise BasisfitError(
            f"The numbers in {name!r} are ambiguous: {doubtful!r} could be {doubtful.replace(',', '.')} or "
            f"{doubtful.replace(',', '').replace('.', '')}. "
            'Give the decimal mark with decimal="," or "." (--decimal).'
        )
    if mark == ",":
        dotted = any(cells.str.contains(".", literal=True).any() for cells in samples.values())
        table.note("decimal commas" + ", and points between thousands" * dotted)
    return mark or "."


def from_text(
    cells: pl.Series,
    name: str,
    kind: Kind,
    decimal: Callable[[], str],
    options: ReadOptions,
    place: Place,
) -> Column:
    if kind.name == "number":
        return to_numbers(cells, name, decimal(), options, place)
    if kind.name == "date":
        return dates.to_times(present(cells, options), name, kind.date_format or "%Y-%m-%d", place)
    return to_coded(cells, options)
