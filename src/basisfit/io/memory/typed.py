"""A column from any library as one of three things: numbers, times or text."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from basisfit.errors import BasisfitError
from basisfit.io.columns import Times
from basisfit.io.forks import need_polars, polars_is_stuck
from basisfit.io.levels.codes import FEW_ROWS, as_text, factorized
from basisfit.io.memory.arrays import mask_as_missing, vector
from basisfit.io.memory.periods import without_extension
from basisfit.io.memory.series import check_in_memory, is_pandas, native_numbers
from basisfit.numerics import Array

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

_SAMPLE_ROWS = 2000


@dataclass
class TextColumn:
    """A Polars series; or the distinct values, with each row's position among them or -1."""

    values: pl.Series | list[str | None]
    codes: Array | None = None
    categorical: bool = False
    declared: list[object] | None = None  # The categories themselves, which need not be text.
    ordered: bool = True  # Whether their order was chosen.

    def __len__(self) -> int:
        return len(self.values if self.codes is None else self.codes)

    def cells(self, every: int = 1) -> pl.Series:
        if isinstance(self.values, pl.Series):
            return self.values.gather_every(every).cast(pl.String)
        assert self.codes is not None
        ended = pl.Series([*self.values, None], dtype=pl.String)  # The code -1 takes the null.
        return ended.gather(self.codes[::every].astype(np.int64) % len(ended))

    def holds_text(self) -> bool:
        return self.declared is None or any(isinstance(each, str) for each in self.declared)

    def distinct(self) -> list[str]:
        if isinstance(self.values, list) or polars_is_stuck():
            return [text for text in set(self.values) if text is not None]
        return self.values.drop_nulls().unique().to_list()

    def sample(self) -> pl.Series:
        return self.cells(len(self) // _SAMPLE_ROWS + 1)

    def some(self) -> set[str]:
        """The distinct values of the sample."""
        is_whole = isinstance(self.values, list) and len(self) < _SAMPLE_ROWS and not self.declared
        return set(self.distinct() if is_whole else self.sample().drop_nulls().to_list())


Typed = Array | Times | TextColumn


def length(column: Typed) -> int:
    return len(column.values if isinstance(column, Times) else column)


def typed(values: Any, what: str) -> Typed:
    """`what` is the column, as messages call it."""
    if type(values) is np.ndarray and values.ndim == 1 and values.dtype.kind in "fiub":
        return values
    if type(values) is list and len(values) <= FEW_ROWS and set(map(type, values)) == {str}:
        return _from_texts(values)
    values = mask_as_missing(values)
    if hasattr(type(values), "divisions"):
        check_in_memory(values)
    if is_pandas(values) and values.ndim > 1:
        values = values.iloc[:, 0] if values.shape[1] == 1 else values.to_numpy()
    if is_pandas(values):
        return _from_pandas(values, what)
    if isinstance(values, pl.Series):
        return _from_polars(values, what)
    if hasattr(values, "null_count"):
        return _from_arrow(values, what)
    with suppress(BasisfitError):
        array = vector(values, what)
        masked = isinstance(array, np.ma.MaskedArray)
        return np.ma.filled(array.astype(np.float64), np.nan) if masked else array
    array = values if isinstance(values, np.ndarray) else np.array(values, dtype=object)
    if array.ndim > 1 or array.dtype.kind == "c":
        return vector(array, what)
    if array.dtype == object and all(isinstance(each, timedelta) for each in array.flat):
        array = array.astype("timedelta64[us]")
    if array.dtype.kind in "Mm":
        return _from_numpy_times(array.reshape(-1))
    if array.dtype.kind == "U":
        return TextColumn(pl.Series(array.reshape(-1)))
    return TextColumn(pl.Series(_as_text(array.reshape(-1)), dtype=pl.String))


def _from_texts(texts: list[Any]) -> TextColumn:
    codes, distinct = factorized(texts)
    return TextColumn(_as_text(distinct), codes)


def _from_pandas(series: "pd.Series", what: str) -> Typed:
    if isinstance(series.dtype, np.dtype) and series.dtype.kind in "fiub":
        return series.to_numpy()
    array = series.array if hasattr(series, "array") else series
    if len(array) <= FEW_ROWS and series.dtype.type is str:
        return _from_texts(array.tolist())
    if hasattr(series.dtype, "freq"):  # A period is the date of its start.
        return Times(array.to_timestamp().to_numpy(), zoned=False)
    if hasattr(getattr(series.dtype, "pyarrow_dtype", None), "index_type"):
        return _from_arrow(array.__arrow_array__(), what)
    if series.dtype.kind in "Mm":
        if getattr(series.dtype, "tz", None) is not None:
            unit = "ns" if series.dtype.unit == "ns" else "us"
            values = series.to_numpy(f"datetime64[{unit}]")
            return Times(values, zoned=True, local=partial(_pandas_clock, series))
        if isinstance(series.dtype, np.dtype):
            return _from_numpy_times(series.to_numpy())
        return _from_polars(pl.Series(series), what)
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
    return TextColumn(_as_text(distinct), codes)


def _from_arrow(array: "pa.Array | pa.ChunkedArray", what: str) -> Typed:
    if getattr(array.type, "extension_name", None) == "pandas.period":
        return _from_pandas(array.to_pandas(), what)
    if not hasattr(array.type, "index_type"):
        return _from_polars(pl.Series(array), what)
    whole = array.combine_chunks() if hasattr(array, "chunks") else array
    codes = whole.indices.cast("int64").fill_null(-1).to_numpy()
    return _categories(whole.dictionary.to_pylist(), codes, ordered=array.type.ordered)


def _categories(values: list[object], codes: Array, *, ordered: bool = True) -> TextColumn:
    return TextColumn(_as_text(values), codes, categorical=True, declared=values, ordered=ordered)


def _from_polars(series: pl.Series, what: str) -> Typed:
    if isinstance(series.dtype, pl.BaseExtension):
        need_polars(f"{what}, of an extension type,")
        series = without_extension(series)
    if (numbers := native_numbers(series)) is not None:
        return numbers
    if series.dtype in (pl.Date, pl.Datetime, pl.Duration):
        if getattr(series.dtype, "time_zone", None) is not None:
            return Times(series.to_numpy(), zoned=True, local=partial(_polars_clock, series))
        return _from_numpy_times(series.to_numpy())
    if series.dtype not in (pl.String, pl.Categorical, pl.Enum):
        raise BasisfitError(f"{what} holds {series.dtype} values. Give numbers, text or dates.")
    if len(series) <= FEW_ROWS and series.dtype == pl.String:
        return _from_texts(series.to_list())
    return TextColumn(series, categorical=series.dtype != pl.String)


def _pandas_clock(series: "pd.Series") -> Array:
    times = getattr(series, "dt", series)  # An index has no accessor.
    return times.tz_localize(None).to_numpy("datetime64[us]")


def _polars_clock(series: pl.Series) -> Array:
    need_polars("The local time of a column")
    return series.dt.replace_time_zone(None).to_numpy()


def _from_numpy_times(values: Array) -> Array | Times:
    """A duration is a number of days."""
    return values / np.timedelta64(1, "D") if values.dtype.kind == "m" else Times(values, False)


def _as_text(values: Iterable[object]) -> list[str | None]:
    return list(map(as_text, list(values)))
