"""The kind of a column of text cells, and its decimal mark, judged from some of the cells."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable

import polars as pl

from basisfit.errors import BasisfitError
from basisfit.io.cells import dates, plain_text
from basisfit.io.cells.numbers import NUMBER_PATTERN, decimal_mark, is_number, present, to_numbers
from basisfit.io.columns import ISO_DATE, NUMBER, TEXT, Column, Kind, Place
from basisfit.io.forks import polars_is_stuck
from basisfit.io.levels.codes import to_coded
from basisfit.io.options import ReadOptions
from basisfit.io.table import Table

FEW_LEVELS = 20
_FEW_CODES = 10
_MANY_READINGS = 5
_FEW_MARKERS = 2
_MANY_MEASUREMENTS = 10  # Fewer whole numbers with a unit, as in 5mg and 10mg, are levels.
_FEW_UNITS = 3
_LEAST_TIMES = 3
_CURRENCY = r"$\u00a2-\u00a5\u0e3f\u20a0-\u20c0\uffe0\uffe1\uffe5\uffe6"
# A number with a unit, a currency sign or the like, which should not pass for a category.
_DECORATED = (
    rf"[({_CURRENCY}<>~]?\s*[+-]?[{_CURRENCY}]?[0-9][0-9.,]*\s*"
    rf"(?:(?:[%°{_CURRENCY}/]|[^\W\d_]){{1,6}}[²³23]?)?\)?$"
)
_MEASURED = re.compile(f"[0-9][.,][0-9]|[%{_CURRENCY}]")
_TIMELY = (
    r"(?i)\d[:/]\d|\d{4}-\d|\d{4} ?q\d|q\d.?\d{4}"
    r"|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\W+\d"
)
_BAND = r"(?i)([0-9]{1,3}) ?(?:\+|plus|or more|(?:[-\u2013]|to) ?([0-9]{1,3}))"
_SEASON = r"([0-9]{4})[-/\u2013]((?:[0-9]{2}){1,2})"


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
    if usual is None and options.date_format is None and _are_seasons(sample, options):
        return TEXT
    if polars_is_stuck():
        texts = plain_text.present(sample, options)
        return plain_text.date_kind(name, texts, options) or _number_or_text(name, texts)
    cells = present(sample, options).drop_nulls()
    formats = dates.possible_formats(cells, options.date_format) if len(cells) else []
    if not formats:
        if not cells.cast(pl.Float64, strict=False).null_count():
            return NUMBER
        return _number_or_text(name, cells.to_list())
    if usual is None or usual not in formats:
        batches = (present(each, options) for each in everything())
        usual = dates.settle(name, formats, batches, options.date_format)
    if usual not in (ISO_DATE, options.date_format):
        table.note(f"dates in {name} as {usual}")
    return Kind("date", usual, dates.names_a_zone(cells, usual))


def _number_or_text(name: str, cells: list[str | None]) -> Kind:
    counts = Counter(cell for cell in cells if cell is not None)
    numbers = set(filter(re.compile(NUMBER_PATTERN).match, counts))
    words = [cell for cell in counts if cell not in numbers]
    if _are_counts_and_bands(counts):
        return TEXT
    # Many readings beside one or two words are numbers with a marker, however common that is.
    readings = len(numbers) >= _MANY_READINGS and len(words) <= _FEW_MARKERS
    if readings or _share(numbers, counts) >= 0.5 or not counts:
        return NUMBER
    _refuse_decorated(name, words, counts)
    _refuse_unread(name, counts)
    return TEXT


def _share(cells: Iterable[str], counts: Counter[str]) -> float:
    return sum(counts[cell] for cell in cells) / max(counts.total(), 1)


def _are_seasons(sample: pl.Series, options: ReadOptions) -> bool:
    """Such as 2008-09 and 2009-10, of which the first few would pass for months."""
    start = plain_text.present(sample.head(FEW_LEVELS), options)
    if not all(re.fullmatch(_SEASON, cell) for cell in start if cell):
        return False
    cells = set(filter(None, plain_text.present(sample, options)))
    years = (re.fullmatch(_SEASON, cell) for cell in cells)
    return len(cells) > 1 and all(y and str(int(y[1]) + 1).endswith(y[2]) for y in years)


def _are_counts_and_bands(distinct: Collection[str]) -> bool:
    """Such as 0, 1, 2 and 3+. Beside a 4, the 3+ would be a stray."""
    if len(distinct) > FEW_LEVELS:
        return False
    counts = [float(cell) for cell in distinct if cell.isdecimal()]
    bands = [re.fullmatch(_BAND, cell) for cell in distinct if not cell.isdecimal()]
    return bool(bands) and all(
        band and not any(float(band[1]) <= count <= float(band[2] or "inf") for count in counts)
        for band in bands
    )


def are_words(distinct: Collection[str], options: ReadOptions) -> bool:
    """Whether they are plainly text, which spares looking for numbers and dates."""
    markers = options.markers()
    cells = [cell for cell in map(str.strip, distinct) if cell.lower() not in markers]
    if not cells or options.date_format is not None:
        return False
    return all(
        cell[:1].isalpha()
        and not re.match(NUMBER_PATTERN, cell)
        and (cell.isalpha() or not (re.search(_TIMELY, cell) or re.match(dates.DATE_PATTERN, cell)))
        for cell in cells
    )


def are_labels(distinct: Collection[str], rows: int, options: ReadOptions) -> bool:
    """Whether what someone typed as text names levels, though much of it reads as numbers."""
    if distinct and all(cell.isdecimal() or cell.lower() in ("true", "false") for cell in distinct):
        return True
    if len(distinct) > FEW_LEVELS:
        return False
    cells = {cell.strip() for cell in distinct if cell.strip().lower() not in options.markers()}
    if all(map(is_number, cells)):  # As numbers, 3.10 would be 3.1, or come before 3.9.
        versions = any(cell.endswith(".10") and cell[:-2] + "9" in cells for cell in cells)
        return versions or len(set(map(float, cells))) < len(cells)
    numbers = list(filter(re.compile(NUMBER_PATTERN).match, cells))
    codes = 0 < len(numbers) < len(cells) and all(map(str.isdecimal, numbers))
    repeated_codes = codes and len(numbers) <= _FEW_CODES and rows >= 2 * len(cells)
    return repeated_codes or _are_counts_and_bands(cells)


def _refuse_decorated(name: str, words: list[str], counts: Counter[str]) -> None:
    decorated = list(filter(re.compile(_DECORATED).match, words))
    measured = len(decorated) >= _MANY_MEASUREMENTS or any(map(_MEASURED.search, decorated))
    units = {re.sub("[0-9.,+-]", "", cell) for cell in decorated}
    if _share(decorated, counts) > 0.5 and measured and len(units) <= _FEW_UNITS:
        raise NotNumbers(
            f"The column {name!r} holds numbers with a unit or sign, such as {decorated[0]!r}. "
            f"Remove that to fit them as numbers{_or_category(name)}."
        )


def _refuse_unread(name: str, counts: Counter[str]) -> None:
    """Times in an unknown spelling would otherwise become one level for each row."""
    timely = list(filter(re.compile(_TIMELY).search, counts))
    if _share(timely, counts) > 0.5 and len(counts) * 2 > counts.total() >= _LEAST_TIMES:
        raise NotNumbers(
            f"The column {name!r} seems to hold dates or times, such as {timely[0]!r}, in a "
            "spelling that is not known. Give date_format= (--date-format)"
            f"{_or_category(name)}."
        )


def chosen_decimal(table: Table, samples: dict[str, pl.Series], *, usual: str | None) -> str:
    """The decimal mark of some columns. `usual` stands where every cell could be read both ways."""
    if table.options.decimal:
        return table.options.decimal
    pooled = pl.concat([pl.Series(dtype=pl.String), *samples.values()])
    mark, doubtful = decimal_mark(pooled.str.strip_chars())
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
    if polars_is_stuck() and kind.name in ("number", "date"):
        texts = plain_text.present(cells, options)
        if kind.name == "date":
            return plain_text.to_times(name, texts)
        return plain_text.to_numbers(name, texts, options)
    if kind.name == "number":
        return to_numbers(cells, name, decimal(), options, place)
    if kind.name == "date":
        return dates.to_times(present(cells, options), name, kind.date_format or ISO_DATE, place)
    return to_coded(cells, options)
