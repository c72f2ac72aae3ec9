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
from basisfit.io.alignment import aligned_column, row_index
from basisfit.io.cells.kinds import (
    FEW_LEVELS,
    are_labels,
    chosen_decimal,
    from_text,
    kind_of_text,
)
from basisfit.io.cells.numbers import is_number, without_sentinels
from basisfit.io.columns import CATEGORY, NUMBER, TEXT, Coded, Column, Kind, Place, Times
from basisfit.io.forks import need_polars, polars_is_stuck
from basisfit.io.levels.codes import as_text, factorized, labelled, to_coded
from basisfit.io.memory.arrays import mask_as_missing, vector
from basisfit.io.memory.periods import without_extension
from basisfit.io.memory.series import frame_columns, is_pandas, native_numbers
from basisfit.io.options import ReadOptions
from basisfit.io.rows import numbered_from_zero
from basisfit.io.table import Batch, Requests, Table
from basisfit.numerics import Array

_SAMPLE_ROWS = 2000
_NO_VALUE: dict[str, Any] = {
    "O": None,
    "U": None,
    "M": np.datetime64("NaT"),
    "m": np.timedelta64("NaT"),
}
_NUMBER_STARTS = frozenset("0123456789+-.tTfF")
_LARGEST_EXACT = 2.0**53  # Beyond it, floats skip whole numbers.


@dataclass
class _Text:
    """values[codes], or the values themselves where there are no codes."""

    values: pl.Series
    codes: Array | None = None
    categorical: bool = False
    declared: list[Any] | None = None  # The categories themselves, which need not be text.
    ordered: bool = True  # Whether their order was chosen.

    def __len__(self) -> int:
        return len(self.values if self.codes is None else self.codes)

    def cells(self, every: int = 1) -> pl.Series:
        if self.codes is None:
            return self.values.gather_every(every).cast(pl.String)
        # The code -1 takes the null at the end.
        ended = self.values.clone().append(pl.Series([None], dtype=pl.String))
        return ended.gather(self.codes[::every].astype(np.int64) % len(ended))

    def holds_text(self) -> bool:
        return self.declared is None or any(isinstance(each, str) for each in self.declared)

    def distinct(self) -> list[str]:
        if self.codes is not None or polars_is_stuck():
            return list(set(self.values.to_list()) - {None})
        return self.values.drop_nulls().unique().to_list()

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
        if not numeric and (column.categorical or self._are_labels(column, sample)):
            return TEXT
        kind = kind_of_text(self, name, sample, lambda: [column.cells()], usual)
        if kind == NUMBER and column.categorical and column.holds_text():
            return TEXT
        if kind == NUMBER and isinstance(self.example(name), str):
            self.note(f"text in {name} as numbers")
        return kind

    def kind_in(self, whole: Table, name: str, *, numeric: bool, usual: str | None) -> Kind:
        """For the first rows of a table, where a 3.10 further on would make labels of 3.1 and 3.9."""
        column = self._column(name)
        if not numeric and isinstance(column, _Text) and not column.categorical:
            some = column.distinct()
            doubtful = 0 < len(some) <= FEW_LEVELS and all(map(is_number, some))
            if doubtful and not are_labels(some, len(column), self.options):
                labels, rows = whole.fold(((name, CATEGORY),), _few_labels, _merge_few)
                if len(labels) <= FEW_LEVELS and are_labels(labels, rows, self.options):
                    return TEXT
        return self.kind(name, numeric=numeric, usual=usual)

    def _are_labels(self, column: _Text, sample: pl.Series) -> bool:
        """A rare label can settle it, so all are looked at unless the sample rules it out."""
        some = set(sample.to_list()) - {None}
        if some and not any(cell.strip()[:1] in _NUMBER_STARTS for cell in some):
            return False
        if len(some) > FEW_LEVELS and not are_labels(some, len(column), self.options):
            return False
        return are_labels(column.distinct(), len(column), self.options)

    def example(self, name: str) -> Any:
        column = self._column(name)
        if isinstance(column, _Text):
            if column.declared is not None and column.codes is not None:
                code = column.codes.max(initial=-1)
                return column.declared[code] if code >= 0 else None
            return next((cell for cell in column.sample().to_list() if cell is not None), None)
        values = column.values if isinstance(column, Times) else column
        if (values[:1] != values[:1]).any():
            values = values[values == values]
        return next(iter(values[:1].tolist()), None)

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
                labels = column.declared or column.values.to_list()
                in_order = column.categorical and column.ordered
                return labelled(column.codes, labels, in_order, self.options)
            if kind.name == "category":
                return to_coded(column.values, self.options)
            decimal = partial(chosen_decimal, self, {name: column.sample()}, usual=".")
            return from_text(column.cells(), name, kind, decimal, self.options, self._place)
        if kind.name == "category":
            if not isinstance(column, Times) and (exact := self._identifiers(name, column)):
                return exact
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

    def _identifiers(self, name: str, numbers: Array) -> Coded | None:
        """The levels of a column's own values, where making floats of them may have merged some."""
        if numbers.dtype.kind != "f" or not (np.abs(numbers) >= np.float64(_LARGEST_EXACT)).any():
            return None
        given = self._get(self._keys[name])
        if is_pandas(given):
            codes, distinct = given.factorize()
            return labelled(codes, distinct.tolist(), False, self.options)
        if hasattr(given, "null_count"):
            return to_coded(pl.Series(given), self.options)
        values = given.ravel().tolist() if isinstance(given, np.ndarray) else list(given)
        return labelled(*factorized(values), False, self.options)


def _few_labels(batch: Batch) -> tuple[list[str], int]:
    """One more than FEW_LEVELS stands for any number more."""
    (column,) = batch.columns
    assert isinstance(column, Coded)
    return list(set(filter(None, column.labels)))[: FEW_LEVELS + 1], batch.count


def _merge_few(
    first: tuple[list[str], int], second: tuple[list[str], int]
) -> tuple[list[str], int]:
    return list({*first[0], *second[0]})[: FEW_LEVELS + 1], first[1] + second[1]


def _length(column: _Typed) -> int:
    return len(column.values if isinstance(column, Times) else column)


def _typed(values: Any, name: str) -> _Typed:
    what = f"The column {name!r}"
    if is_pandas(values):
        return _from_pandas(values, what)
    if isinstance(values, pl.Series):
        return _from_polars(values, what)
    if hasattr(values, "null_count"):
        return _from_arrow(values, what)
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
    if isinstance(array, np.ma.MaskedArray) and array.dtype.kind in "OUMm":
        array = np.where(np.ma.getmaskarray(array), _NO_VALUE[array.dtype.kind], array.data)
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
    array = series.array if hasattr(series, "array") else series
    if hasattr(series.dtype, "freq"):  # A period is the date of its start.
        return Times(array.to_timestamp().to_numpy(), zoned=False)
    if hasattr(getattr(series.dtype, "pyarrow_dtype", None), "index_type"):
        return _from_arrow(array.__arrow_array__(), what)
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
        return _categories(array.categories.tolist(), np.asarray(array.codes))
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


def _from_arrow(array: Any, what: str) -> _Typed:
    if getattr(array.type, "extension_name", None) == "pandas.period":
        return _from_pandas(array.to_pandas(), what)
    if not hasattr(array.type, "index_type"):
        return _from_polars(pl.Series(array), what)
    whole = array.combine_chunks() if hasattr(array, "chunks") else array
    codes = whole.indices.cast("int64").fill_null(-1).to_numpy()
    return _categories(whole.dictionary.to_pylist(), codes, ordered=array.type.ordered)


def _categories(values: list[Any], codes: Array, *, ordered: bool = True) -> _Text:
    return _Text(_as_text(values), codes, categorical=True, declared=values, ordered=ordered)


def _from_polars(series: pl.Series, what: str) -> _Typed:
    if isinstance(series.dtype, pl.BaseExtension):
        need_polars(f"{what}, of an extension type,")
        series = without_extension(series)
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
    return pl.Series(list(map(as_text, list(values))), dtype=pl.String)
