"""A column of any type as codes and labels."""

from collections.abc import Sequence
from decimal import Decimal
from typing import Any
from unicodedata import normalize

import numpy as np
import polars as pl

from basisfit.io.columns import Coded
from basisfit.io.forks import polars_is_stuck
from basisfit.io.options import ReadOptions
from basisfit.numerics import Array


def to_coded(cells: pl.Series, options: ReadOptions) -> Coded:
    declared = cells.dtype == pl.Enum
    if cells.dtype.is_integer() and len(cells) and not cells.null_count():
        values = cells.to_numpy()
        low, high = int(values.min()), int(values.max())
        if high - low < min(
            2 * len(values), np.iinfo(values.dtype).max
        ):  # A table is quicker than hashing.
            steps, seen = values - low if low else values, np.zeros(high - low + 1, bool)
            seen[steps] = True
            codes = steps if seen.all() else (seen.cumsum() - 1).take(steps)
            return labelled(
                codes, [low + step for step in np.flatnonzero(seen).tolist()], False, options
            )
    if polars_is_stuck() and not declared:
        return labelled(*factorized(cells.to_list()), False, options)
    distinct = (
        cells.dtype.categories if isinstance(cells.dtype, pl.Enum) else cells.drop_nulls().unique()
    )
    if cells.dtype == pl.Categorical:
        cells, distinct = cells.cast(pl.String), distinct.cast(pl.String)
    if distinct.dtype == pl.String:
        found = cells.cast(pl.Enum(distinct)).to_physical().cast(pl.Int32)
    else:
        found = cells.replace_strict(
            distinct, range(len(distinct)), default=None, return_dtype=pl.Int32
        )
    codes = found.to_numpy()
    if found.null_count():
        codes = np.nan_to_num(codes, nan=-1).astype(np.int32)
    return labelled(codes, distinct.to_list(), declared, options)


def factorized(values: Sequence[Any]) -> tuple[Array, list[Any]]:
    """Each value's position among the distinct values, and those."""
    position = {value: code for code, value in enumerate(dict.fromkeys(values))}
    return np.fromiter(map(position.__getitem__, values), np.intp, len(values)), list(position)


def labelled(codes: Array, values: list[Any], declared: bool, options: ReadOptions) -> Coded:
    missing = {"", *options.na}
    texts = map(str if values and set(map(type, values)) == {int} else _label, values)
    labels = [None if text in missing else text for text in texts]
    if None in labels:
        codes = np.array(
            [-1 if label is None else code for code, label in enumerate(labels)] + [-1]
        )[codes]
    return Coded(codes, labels, declared)


def as_text(value: Any) -> str | None:
    """None for each library's missing value. A period is its start."""
    if type(value) is str:
        return value
    if value is None or str(value) in ("<NA>", "NaT") or value != value:
        return None
    return str(getattr(value, "start_time", value))


def _label(value: Any) -> str:
    if isinstance(value, Decimal):
        value = int(value) if value.is_finite() and value == int(value) else float(value)
    if isinstance(value, np.bool_ | np.floating):
        value = float(value)
    if isinstance(value, float | bool) and (
        value != value or (abs(value) < 1e18 and value == int(value))
    ):
        return "" if value != value else str(int(value))
    return normalize("NFC", as_text(value) or "").strip().removesuffix(" 00:00:00")
