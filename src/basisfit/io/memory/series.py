"""The columns of pandas, Polars and Arrow tables, and their numbers in place."""

from collections.abc import Callable
from typing import Any

import numpy as np

from basisfit.errors import BasisfitError
from basisfit.numerics import Array


def is_pandas(value: object) -> bool:
    return hasattr(type(value), "iloc") or type(value).__module__.startswith("pandas")


def check_in_memory(value: object) -> None:
    kind = type(value)  # Asking a frame is slow, and would find a column called `collect`.
    if hasattr(kind, "collect") or hasattr(kind, "compute"):
        raise BasisfitError(
            f"A {kind.__name__} is not in memory. Pass its whole frame to bf.lm and name its "
            "columns, or collect it first."
        )


def frame_columns(frame: Any) -> tuple[list[Any], Callable[[Any], Any]]:
    """The keys of the columns, and the function that gets one."""
    check_in_memory(frame)
    keys = frame.column_names if hasattr(type(frame), "column_names") else frame.columns
    return keys.tolist() if is_pandas(keys) else list(keys), frame.__getitem__


def native_numbers(series: Any) -> Array | None:
    """With NaN for nulls. None where the series is typed as something other than numbers."""
    check_in_memory(series)
    if is_pandas(series):
        if isinstance(series.dtype, np.dtype) and series.dtype.kind in "fiubc":
            return series.to_numpy()
        if series.dtype == object:
            return series.to_numpy(na_value=np.nan)
        numeric = series.dtype.kind in "fiub" or str(series.dtype).startswith("decimal")
        return series.to_numpy(np.float64, na_value=np.nan) if numeric else None
    import polars as pl

    series = series if isinstance(series, pl.Series) else pl.Series(series)
    fits_numpy = series.dtype not in (pl.Int128, pl.UInt128)
    if series.dtype.is_float() or (series.dtype.is_integer() and fits_numpy):
        return series.to_numpy()
    convertible = series.dtype.is_numeric() or series.dtype in (pl.Boolean, pl.Null)
    return series.cast(pl.Float64).to_numpy() if convertible else None
