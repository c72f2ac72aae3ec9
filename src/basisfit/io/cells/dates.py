"""Dates as people spell them."""

import re
from collections.abc import Iterable
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np
import polars as pl

from basisfit.errors import BasisfitError
from basisfit.io.columns import Place, Times
from basisfit.numerics import Array

_DAY = r"\d{1,2}"
_MONTH = r"[A-Za-z]{3,9}"
_SAMPLE_CELLS = 2000
_FIRST_AND_LAST_DAYS = frozenset({1, 30, 31})
_ZONE_CELLS = 100
_PROBE_CELLS = 32
_LONGEST_TWO_DIGIT_SPAN = np.timedelta64(80 * 365, "D")


def _shapes() -> dict[str, tuple[str, ...]]:
    """The pattern of each shape of date, and the formats in which it may be meant."""
    shapes: dict[str, tuple[str, ...]] = {}
    for s in "-/.":
        orders = ("%d.%m",) if s == "." else (f"%d{s}%m", f"%m{s}%d")
        pair = rf"{_DAY}[{s}]{_DAY}"
        shapes[rf"\d{{4}}[{s}]{pair}"] = (f"%Y{s}%m{s}%d",)
        shapes[rf"{pair}[{s}]\d{{4}}"] = tuple(f"{order}{s}%Y" for order in orders)
        shapes[rf"{pair}[{s}]\d{{2}}"] = (*(f"{order}{s}%y" for order in orders), f"%y{s}%m{s}%d")
    for s in ("-", " ", "/", ""):
        shapes[rf"{_DAY}{s}{_MONTH}{s}\d{{4}}"] = (f"%d{s}%B{s}%Y",)
        shapes[rf"{_DAY}{s}{_MONTH}{s}\d{{2}}"] = (f"%d{s}%B{s}%y",)
    return shapes | {
        rf"{_DAY}-{_MONTH}-\d{{2}}": ("%d-%B-%y", "%y-%B-%d"),
        rf"{_MONTH} {_DAY}, \d{{4}}": ("%B %d, %Y",),
        rf"{_MONTH} {_DAY} \d{{4}}": ("%B %d %Y",),
        rf"[A-Za-z]{{3,9}}, {_MONTH} {_DAY}, \d{{4}}": ("%A, %B %d, %Y",),
        r"\d{4}-\d{2}": ("%Y-%m",),
        rf"{_DAY}/\d{{4}}": ("%m/%Y",),
        rf"{_MONTH} \d{{4}}": ("%B %Y",),
        rf"{_MONTH}-\d{{4}}": ("%B-%Y",),
    }


_SHAPES = _shapes()
_TAIL = r"(?:(?:T|,? +)\d{1,2}:\d{2}(?::\d{2}(?:[.,]\d+)?)?[ .A-Za-z]*(?:[+-][\d:]+)?)?$"
DATE_PATTERN = f"^(?:{'|'.join(_SHAPES)}){_TAIL}"

_CLOCKS = ["%H:%M:%S%.f", "%H:%M", "%I:%M:%S %p", "%I:%M %p"]
_ZONES = ["", "%#z", " %#z", " UTC", " GMT"]
_OFFSET = r"([+-])(\d\d):?(\d\d)?(?: \d{4})?\s*$"  # A year may follow it.
_ENDINGS = ["", *("".join(parts) for parts in product([" ", "T", ", "], _CLOCKS, _ZONES))]


class _Parsed(NamedTuple):
    values: Array  # NaT where a cell was not read.
    zoned: Array  # Whether each named a zone.


class AmbiguousDates(BasisfitError):
    """More rows could still settle it."""


def possible_formats(cells: pl.Series, given: str | None) -> list[str]:
    """The formats that read the most of these cells, if any reads half of them."""
    cells = cells.gather_every(len(cells) // _SAMPLE_CELLS + 1)
    # Plain numbers pass for a year or a day, so they are dates only in a format with a month.
    plain = given and "%m" not in given and cells.str.contains("^[0-9.]+$").all()
    if given and not plain and _read_count(cells, given) * 2 >= len(cells):
        return [given]
    if cells.str.contains(DATE_PATTERN).sum() * 2 < len(cells):
        return []
    shape = max(_SHAPES, key=lambda shape: cells.str.contains(f"^{shape}{_TAIL}").sum())
    counts = {each: _read_count(cells, each) for each in _SHAPES[shape]}
    most = max(counts.values())
    formats = [each for each, count in counts.items() if count == most and count * 2 >= len(cells)]
    if len(formats) > 1 and _is_year_first_unlikely(cells, formats):
        formats.pop()
    return formats


def _is_year_first_unlikely(cells: pl.Series, formats: list[str]) -> bool:
    """It is the last of the formats. In 24-01-13 it is too common to be ruled out."""
    if formats[-1] not in ("%y.%m.%d", "%y/%m/%d", "%y-%B-%d"):
        return False
    readings = (_parse(cells, each).values for each in formats)
    spans = [np.ptp(times[~np.isnat(times)]) for times in readings]
    if formats[-1] != "%y-%B-%d":  # 13.01.24 and 14.01.24 are a day apart, not a year.
        return spans[-1] > 2 * min(spans)
    # Spreadsheets put the day first. The doubt is over one day of the month, year after year.
    days = set(cells.str.extract(r"^(\d+)").drop_nulls().cast(pl.Int8, strict=False))
    return len(days) != 1 or days <= _FIRST_AND_LAST_DAYS or spans[0] <= 2 * spans[-1]


def settle(name: str, formats: list[str], batches: Iterable[pl.Series], given: str | None) -> str:
    """Day first or month first: read on until some cell can only be one of them."""
    example = None
    for cells in batches if len(formats) > 1 else ():
        readings = {each: _parse(cells, each).values for each in formats}
        fewest = min(np.isnat(times).sum() for times in readings.values())
        formats = [each for each, times in readings.items() if np.isnat(times).sum() == fewest]
        if len(formats) == 1:
            return formats[0]
        first = readings[formats[0]]
        differ = np.any([readings[each] != first for each in formats], axis=0) & ~np.isnat(first)
        example = example or (cells[int(differ.argmax())] if differ.any() else None)
    if example is None:
        return formats[0]
    parts = {"d": "day", "m": "month", "y": "year"}
    ways = (
        f"{_parse(pl.Series([example]), f).values[0].astype('datetime64[D]')} with the {parts[f[1]]} first"
        for f in formats
    )
    choices = " or ".join(f'"{each}"' for each in formats)
    unfit = f"do not match date_format={given!r}, and " if given else ""
    raise AmbiguousDates(
        f"The dates in {name!r} {unfit}are ambiguous: {example!r} is {', and '.join(ways)}. Give "
        f"date_format={choices} (--date-format)."
    )


def to_times(cells: pl.Series, name: str, date_format: str, place: Place) -> Times:
    """`cells` are null where missing."""
    values, zoned = _parse(cells, date_format)
    known = ~np.isnat(values)
    if (faults := ~known & cells.is_not_null().to_numpy()).any():
        row = int(faults.argmax())
        raise BasisfitError(
            f"The column {name!r} holds dates like {date_format}, "
            f"but has {cells[row][:80]!r} at {place(row)}. "
            "Correct it, mark it as missing with na= (--na), or give date_format= (--date-format)."
        )
    if zoned.any() and (faults := known & ~zoned).any():
        row = int(faults.argmax())
        raise BasisfitError(
            f"The column {name!r} has {cells[row]!r} at {place(row)} without a time zone, though other "
            "times there have one. Give all of them one, or none."
        )
    if "%y" in date_format and known.any() and np.ptp(values[known]) > _LONGEST_TWO_DIGIT_SPAN:
        raise BasisfitError(
            f"The two-digit years in {name!r} would run from "
            f"{values[known].min().astype('datetime64[Y]')} to "
            f"{values[known].max().astype('datetime64[Y]')}, so their century is in doubt. Write four digits."
        )
    return Times(values, bool(zoned.any()), partial(_as_written, cells, values))


def _as_written(cells: pl.Series, utc: Array) -> Array:
    """With each cell's own offset put back. Z, UTC and GMT have none."""
    sign, hours, minutes = cells.str.extract_groups(_OFFSET).struct.unnest()
    size = 60 * hours.cast(pl.Int64).fill_null(0) + minutes.cast(pl.Int64).fill_null(0)
    signed = np.where((sign == "-").fill_null(False).to_numpy(), -1, 1) * size.to_numpy()
    return utc + signed.astype("timedelta64[m]")


def names_a_zone(cells: pl.Series, date_format: str) -> bool:
    return bool(_parse(cells.head(_ZONE_CELLS), date_format).zoned.any())


def _read_count(cells: pl.Series, date_format: str) -> int:
    return int((~np.isnat(_parse(cells, date_format).values)).sum())


def _parse(cells: pl.Series, date_format: str) -> _Parsed:
    """Cells may differ in their endings: a time of day or none, and a zone or none."""
    values = np.full(len(cells), "NaT", "datetime64[us]")
    zoned = np.zeros(len(cells), bool)
    rows = cells.is_not_null().arg_true().to_numpy()
    if "%Y" in date_format:  # %Y would also read 24 as the year 24.
        rows = cells.str.contains(r"\d{4}").fill_null(False).arg_true().to_numpy()
    while len(rows):
        rest = cells if len(rows) == len(cells) else cells.gather(rows)
        probe = rest.gather_every(len(rest) // _PROBE_CELLS + 1)
        endings = _ENDINGS if probe.str.contains(":", literal=True).any() else [""]
        formats = (date_format + ending for ending in endings)
        whole = next((each for each in formats if _strptime(probe, each).is_not_null().any()), None)
        if whole is None:
            break
        times = _strptime(rest, whole)
        read = times.is_not_null().to_numpy()
        values[rows] = times.to_numpy()
        zoned[rows[read]] = whole.endswith(("z", "Z", "UTC", "GMT"))
        rows = rows[~read]
    return _Parsed(values, zoned)


def _strptime(cells: pl.Series, date_format: str) -> pl.Series:
    if not re.search("%-?[YyFDsc+]", date_format):  # With no year, they are put in a leap year.
        has_day = re.search("%-?[mbBj]", date_format)
        cells = ("1972 " if has_day else "1972 001 ") + cells
        date_format = ("%Y " if has_day else "%Y %j ") + date_format
    try:
        return cells.str.to_datetime(date_format, time_unit="us", strict=False, cache=False)
    except pl.exceptions.PolarsError:
        return pl.Series([None] * len(cells), dtype=pl.Datetime("us"))
