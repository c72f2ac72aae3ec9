"""Tables in memory: pandas, Polars, Arrow, and dicts of columns."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from basisfit.errors import BasisfitError, check_distinct
from basisfit.numerics import Array
from basisfit.rows import numbered_from_zero
from basisfit.sources.alignment import aligned_column, row_index
from basisfit.sources.arrays import mask_as_missing, vector
from basisfit.sources.cells import (
    NUMBER,
    TEXT,
    Column,
    Kind,
    Place,
    Times,
    labelled,
    to_coded,
    without_sentinels,
)
from basisfit.sources.inference import chosen_decimal, from_text, kind_of_text
from basisfit.sources.options import ReadOptions
from basisfit.sources.series import frame_columns, is_pandas, native_numbers
from basisfit.sources.table import Batch, Requests, Table

_SAMPLE_ROWS = 2000


@dataclass
class _Text:
    """values[codes], or the values themselves where there are no codes."""

    values: pl.Series
    codes: Array | None = None
    categorical: bool = False

    def __len__(self) -> int:
        return len(self.values if self.codes is None else self.codes)

    def cells(self, every: int = 1) -> pl.Series:
        if self.codes is None:
            return self.values.gather_every(every).cast(pl.String)
        return self.values.extend_constant(None, 1).gather(self.codes[::every])

    def sample(self) -> pl.Series:
        return self.cells(len(self) // _SAMPLE_ROWS + 1)


_Typed = Array | Times | _Text


class FrameTable(Table):
    in_memory = True

    def __init__(self, frame: Any, options: ReadOptions, place: Place = numbered_from_zero) -> None:
        super().__init__(options)
        self.row_index = row_index(frame, "the data")
        keys, self._get = (
            (list(frame), partial(aligned_column, frame, self.row_index))
            if isinstance(frame, Mapping)
            else frame_columns(frame)
        )
        self.names = [str(key) for key in keys]
        check_distinct(self.names)
        self.data_names = [
            name for name in self.names if name not in ("", "Unnamed: 0", "__index_level_0__")
        ]
        self._frame, self._place = frame, place
        self._keys = dict(zip(self.names, keys, strict=True))
        self._typed: dict[str, _Typed] = {}
        self._read: dict[tuple[str, Kind], Column] = {}

    def _column(self, name: str) -> _Typed:
        if name not in self._typed:
            self._typed[name] = _typed(mask_as_missing(self._get(self._keys[name])), name)
        return self._typed[name]

    def kind(self, name: str, *, numeric: bool = False, usual: str | None = None) -> Kind:
        column = self._column(name)
        if isinstance(column, Times):
            return Kind("date", None, column.zoned)
        if not isinstance(column, _Text):
            return NUMBER
        sample = column.sample()
        # Whole numbers and truths that someone typed as text are labels.
        if not numeric and (
            column.categorical or (_all_labels(sample) and _all_labels(column.values))
        ):
            return TEXT
        return kind_of_text(self, name, sample, lambda: [column.cells()], usual)

    def example(self, name: str) -> Any:
        column = self._column(name)
        if isinstance(column, _Text):
            return next(iter(column.sample().drop_nulls()), None)
        values = column.values if isinstance(column, Times) else column
        return next(iter(values[values == values][:1].tolist()), None)

    def batches(self, requests: Requests, *, whole: bool = False) -> Iterator[Batch]:
        yield self.batch(requests, 0)

    def batch(self, requests: Requests, index: int) -> Batch:
        counts = {
            name: _length(self._column(name)) for name in [n for n, _ in requests] or self.names[:1]
        }
        if len(set(counts.values())) > 1:
            short, long = min(counts, key=counts.__getitem__), max(counts, key=counts.__getitem__)
            raise BasisfitError(
                f"The column {short!r} has {counts[short]:,} rows but {long!r} has {counts[long]:,}. "
                "Give one value per row."
            )
        for request in requests:
            if request not in self._read:
                self._read[request] = self._converted(*request)
        columns = [self._read[request] for request in requests]
        return Batch(
            columns,
            max(counts.values(), default=0),
            self._place,
            index,
            lambda: [(s.name, s) for s in pl.DataFrame(self._frame)],
        )

    def _converted(self, name: str, kind: Kind) -> Column:
        column = self._column(name)
        if isinstance(column, _Text):
            if kind.name == "category" and column.codes is not None:
                return labelled(
                    column.codes, column.values.to_list(), column.categorical, self.options
                )
            if kind.name == "category":
                return to_coded(column.values, self.options)
            decimal = partial(chosen_decimal, self, {name: column.sample()}, usual=".")
            return from_text(column.cells(), name, kind, decimal, self.options, self._place)
        if kind.name == "category":
            values = column.values.astype("datetime64[us]") if isinstance(column, Times) else column
            return to_coded(
                pl.Series(values.view(np.uint8) if values.dtype == bool else values), self.options
            )
        if isinstance(column, Times) == (kind.name == "date"):
            return column if isinstance(column, Times) else without_sentinels(column, self.options)
        if self.example(name) is None:
            return (
                Times(np.full(_length(column), "NaT", "datetime64[us]"), kind.zoned)
                if kind.name == "date"
                else np.full(_length(column), np.nan)
            )
        raise BasisfitError(
            f"The column {name!r} has {self.example(name)} at {self._place(0)}, "
            f"but it should hold {kind.name}s."
        )


def _length(column: _Typed) -> int:
    return len(column.values if isinstance(column, Times) else column)


def _all_labels(cells: pl.Series) -> bool:
    return cells.cast(pl.String).str.contains(
        "(?i)^(?:[0-9]+|true|false)$"
    ).all() and cells.null_count() < len(cells)


def _typed(values: Any, name: str) -> _Typed:
    what = f"The column {name!r}"
    if is_pandas(values):
        return _from_pandas(values, what)
    if hasattr(values, "null_count"):
        return _from_polars(values if isinstance(values, pl.Series) else pl.Series(values), what)
    with suppress(BasisfitError):
        array = vector(values, what)
        return (
            np.ma.filled(array.astype(np.float64), np.nan)
            if isinstance(array, np.ma.MaskedArray)
            else array
        )
    array = values if isinstance(values, np.ndarray) else np.array(values, dtype=object)
    if array.ndim > 1 or array.dtype.kind == "c":
        return vector(array, what)
    if (
        array.dtype == object
        and array.size
        and all(isinstance(each, timedelta) for each in array.flat)
    ):
        array = array.astype("timedelta64[us]")
    if array.dtype.kind in "Mm":
        return _from_numpy_times(array.reshape(-1), zoned=False)
    if array.dtype.kind == "U":
        return _Text(pl.Series(array.reshape(-1)))
    return _Text(_as_text(array.reshape(-1)))


def _from_pandas(series: Any, what: str) -> _Typed:
    if series.dtype.kind in "Mm":
        zoned = getattr(series.dtype, "tz", None) is not None
        if not zoned and not isinstance(series.dtype, np.dtype):
            return _from_polars(pl.Series(series), what)
        return _from_numpy_times(
            series.to_numpy("datetime64[ns]" if series.dtype.unit == "ns" else "datetime64[us]")
            if zoned
            else series.to_numpy(),
            zoned=zoned,
        )
    if series.dtype == "category":
        array = series.array if hasattr(series, "array") else series
        return _Text(_as_text(array.categories), np.asarray(array.codes), categorical=True)
    if (numbers := native_numbers(series)) is not None:
        with suppress(BasisfitError):
            return vector(numbers, what)
        if numbers.dtype.kind == "c":
            return vector(numbers, what)
    try:
        codes, distinct = series.factorize()
    except TypeError:
        raise BasisfitError(f"{what} holds collections. Give numbers, text or dates.") from None
    return _Text(_as_text(distinct), codes)


def _from_polars(series: pl.Series, what: str) -> _Typed:
    if (numbers := native_numbers(series)) is not None:
        return numbers
    if series.dtype in (pl.Date, pl.Datetime, pl.Duration):
        return _from_numpy_times(
            series.to_numpy(), zoned=getattr(series.dtype, "time_zone", None) is not None
        )
    if series.dtype not in (pl.String, pl.Categorical, pl.Enum):
        raise BasisfitError(f"{what} holds {series.dtype} values. Give numbers, text or dates.")
    return _Text(series, categorical=series.dtype != pl.String)


def _from_numpy_times(values: Array, *, zoned: bool) -> Array | Times:
    """A duration is a number of days."""
    return values / np.timedelta64(1, "D") if values.dtype.kind == "m" else Times(values, zoned)


def _as_text(values: Any) -> pl.Series:
    texts = [
        None if value is None or str(value) in ("<NA>", "NaT") or value != value else str(value)
        for value in list(values)
    ]
    return pl.Series(texts, dtype=pl.String)
