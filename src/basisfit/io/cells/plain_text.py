"""Plain numbers and ISO dates, read from text where a fork has left Polars unable to."""

import re
from datetime import UTC, datetime
from functools import partial

import numpy as np
import polars as pl

from basisfit.io.cells.dates import DATE_PATTERN
from basisfit.io.cells.numbers import TRUTHS, is_number, without_sentinels
from basisfit.io.columns import ISO_DATE, Kind, Times
from basisfit.io.forks import stuck_error
from basisfit.io.options import ReadOptions
from basisfit.numerics import Array


def present(cells: pl.Series, options: ReadOptions) -> list[str | None]:
    """As `numbers.present`."""
    markers = set(options.markers())
    stripped = ((cell or "").strip() for cell in cells.to_list())
    return [None if cell.lower() in markers else cell for cell in stripped]


def date_kind(name: str, cells: list[str | None], options: ReadOptions) -> Kind | None:
    texts = list(filter(None, cells))
    # Under a format of the user's, any text with digits may be dates.
    pattern = re.compile(DATE_PATTERN if options.date_format is None else ".*[0-9]")
    if not texts or sum(bool(pattern.match(text)) for text in texts) * 2 < len(texts):
        return None
    if options.date_format not in (None, ISO_DATE):
        raise stuck_error(f"Reading {name!r} with a date_format")
    return Kind("date", ISO_DATE, to_times(name, cells).zoned)


def to_times(name: str, cells: list[str | None]) -> Times:
    times = [None if cell is None else _time(name, cell) for cell in cells]
    zoned = {time.tzinfo is not None for time in times if time}
    if len(zoned) > 1:
        raise stuck_error(f"Reading times with and without a zone in {name!r}")
    naive = [t.astimezone(UTC).replace(tzinfo=None) if t and t.tzinfo else t for t in times]
    clock = [time and time.replace(tzinfo=None) for time in times]
    local = partial(np.array, clock, "datetime64[us]")
    return Times(np.array(naive, "datetime64[us]"), True in zoned, local)


def _time(name: str, cell: str) -> datetime:
    try:
        return datetime.fromisoformat(cell)
    except ValueError:
        raise stuck_error(f"Reading {cell!r} in {name!r} as a date") from None


def to_numbers(name: str, cells: list[str | None], options: ReadOptions) -> Array:
    texts = [cell and TRUTHS.get(cell.lower(), cell) for cell in cells]
    for text in filter(None, texts):
        if options.decimal == "," or not is_number(text):
            raise stuck_error(f"Reading {text!r} in {name!r} as a number")
    return without_sentinels(np.array([float(text or "nan") for text in texts]), options)
