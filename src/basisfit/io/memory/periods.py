"""A pandas Period, which Arrow and Parquet keep as a count from 1970, as the time it starts."""

import json
import re
from datetime import date

import numpy as np
import polars as pl

from basisfit.errors import BasisfitError

_MONTHS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
_WEEKDAYS = ("SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT")
_MONTHS_IN = {"Y": 12, "A": 12, "Q": 3, "M": 1}
_WEEK_ZERO = np.datetime64("1969-12-22")  # Where weeks end on a Sunday.
# NumPy's unit for each of pandas's names, of today and before version 2.2.
_UNITS = {"D": "D", "h": "h", "min": "m", "s": "s", "ms": "ms", "us": "us", "ns": "ns"}
_UNITS |= {"H": "h", "T": "m", "S": "s", "L": "ms", "U": "us", "N": "ns"}


def period_starts(ordinals: pl.Series, frequency: str) -> pl.Series:
    """`frequency` is as in "M", "2h", or "Q-MAR" for quarters of years that end in March."""
    unit, _, end = re.sub(r"^\d+", "", frequency).partition("-")
    counts = ordinals.fill_null(0).to_numpy()
    if unit in _MONTHS_IN:
        early = len(_MONTHS) - 1 - _MONTHS.index(end or "DEC")
        starts = (counts * _MONTHS_IN[unit] - early).astype("datetime64[M]")
    elif unit == "W":
        starts = _WEEK_ZERO + (7 * counts + _WEEKDAYS.index(end or "SUN")).astype("timedelta64[D]")
    elif unit == "B":
        starts = np.busday_offset([date(1970, 1, 1)], counts)
    elif unit in _UNITS:
        starts = counts.astype(f"datetime64[{_UNITS[unit]}]")
    else:
        raise BasisfitError(
            f"The column {ordinals.name!r} holds periods of {frequency!r}. Save it as dates."
        )
    kept = "ns" if _UNITS.get(unit) == "ns" else "us" if unit in _UNITS and unit != "D" else "D"
    times = pl.Series(ordinals.name, starts.astype(f"datetime64[{kept}]"))
    return times.scatter(ordinals.is_null().arg_true(), None)


def without_extension(series: pl.Series) -> pl.Series:
    """Periods as their starts, and any other extension type as it is stored."""
    if not isinstance(dtype := series.dtype, pl.BaseExtension):
        return series
    if dtype.ext_name() != "pandas.period":
        return series.ext.storage()
    return period_starts(series.ext.storage(), json.loads(dtype.ext_metadata() or "")["freq"])
