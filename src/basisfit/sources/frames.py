"""pandas, Polars and Arrow through one interface."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from basisfit.errors import BasisfitError
from basisfit.numerics import Array
from basisfit.sources.arrays import check_distinct, not_numbers


def as_frame(value: Any) -> nw.DataFrame[Any]:
    if hasattr(value, "isna"):
        check_distinct(list(map(str, value.columns)))
    frame = nw.from_native(value, eager_only=True, pass_through=True)
    if not isinstance(frame, nw.DataFrame):
        raise BasisfitError(
            f"A {type(value).__name__} is not a table in memory. Pass it to bf.lm, or collect it first."
        )
    return frame


def series_values(value: Any, what: str) -> Array:
    """The numbers of a series, with NaN for its nulls."""
    series = nw.from_native(value, series_only=True, pass_through=True)
    if not isinstance(series, nw.Series):
        return np.asarray(value)
    if not (series.dtype.is_numeric() or series.dtype in (nw.Boolean, nw.Object, nw.Unknown)):
        raise not_numbers(what, f"{series.dtype} values")
    values = series.to_numpy()
    if values.dtype == object:
        return np.where(series.is_null().to_numpy(), np.nan, values)
    return values
