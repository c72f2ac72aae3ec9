"""A column of any type as codes and labels."""

from collections.abc import Sequence
from decimal import Decimal
from unicodedata import normalize

import numpy as np
import polars as pl

from basisfit.io.columns import Coded, Integers
from basisfit.io.forks import polars_is_stuck
from basisfit.io.options import ReadOptions
from basisfit.numerics import Array

FEW_ROWS = 200  # Python goes through these sooner than Polars or pandas can start.
_LARGEST_WHOLE = 1e18  # Larger floats are labelled with an exponent.
_LONG_COLUMN = 200_000
_SAMPLE_STEP = 17
_ROWS_PER_VALUE = 16


def to_coded(cells: pl.Series, options: ReadOptions) -> Coded:
    declared = cells.dtype == pl.Enum
    if cells.dtype in (pl.Int128, pl.UInt128):  # NumPy has no such type.
        cells = cells.cast(pl.String)
    if cells.dtype == pl.String and len(cells) > FEW_ROWS and not polars_is_stuck():
        cells = _as_integers(cells)
    is_whole = cells.dtype.is_integer() and len(cells) and not cells.null_count()
    if is_whole and (counted := _factorized_by_table(cells.to_numpy())):
        codes, values = counted
        labels = Integers(map(str, values.tolist()))
        labels.values = values
        if options.na and not set(options.na).isdisjoint(labels):
            return labelled(codes, labels, False, options)
        return Coded(codes, labels)
    if (len(cells) <= FEW_ROWS or polars_is_stuck()) and not declared:
        return labelled(*factorized(cells.to_list()), False, options)
    dtype = cells.dtype
    if dtype == pl.Categorical:
        cells = cells.cast(pl.String)
    if isinstance(dtype, pl.Enum):
        distinct = dtype.categories
        found = cells.to_physical().cast(pl.Int32)
    elif cells.dtype == pl.String:
        distinct, found = _factorized_text(cells, _SAMPLE_STEP if len(cells) > _LONG_COLUMN else 1)
    else:
        distinct = cells.drop_nulls().unique()
        positions = range(len(distinct))
        found = cells.replace_strict(distinct, positions, default=None, return_dtype=pl.Int32)
    codes = found.to_numpy()
    if found.null_count():
        codes = np.nan_to_num(codes, nan=-1).astype(np.int32)
    return labelled(codes, distinct.to_list(), declared, options)


def _as_integers(cells: pl.Series) -> pl.Series:
    """Where every cell is written as its integer would be. Those are much quicker to tell apart."""
    if not (cells[0] or "").isdecimal():
        return cells
    numbers = cells.cast(pl.Int64, strict=False)
    return numbers if not numbers.null_count() and numbers.cast(pl.String).equals(cells) else cells


def _factorized_text(cells: pl.Series, step: int) -> tuple[pl.Series, pl.Series]:
    """Looking text up is quicker than listing it, so a long column's words come from a sample."""
    distinct = cells.gather_every(step).drop_nulls().unique()
    found = cells.cast(pl.Enum(distinct), strict=False).to_physical().cast(pl.Int32)
    if found.null_count() == cells.null_count():
        return distinct, found
    missed = found.is_null().arg_true()
    more, places = _factorized_text(cells.gather(missed), 1)
    return pl.concat([distinct, more]), found.scatter(missed, places + len(distinct))


def _factorized_by_table(values: Array) -> tuple[Array, Array] | None:
    """For integers that lie close together, where a table is quicker than hashing."""
    low = int(values.min())
    span = int(values.max()) - low
    if span >= min(2 * len(values), np.iinfo(values.dtype).max):
        return None
    steps = values - low if low else values
    seen = np.zeros(span + 1, bool)
    # Where the first rows have every value, the others need no look.
    head = _ROWS_PER_VALUE * len(seen)
    seen[steps[:head]] = True
    if not seen.all():
        seen[steps[head:]] = True
    codes = steps if seen.all() else (seen.cumsum() - 1).take(steps)
    return codes, np.flatnonzero(seen).astype(values.dtype) + low


def factorized(values: Sequence[object]) -> tuple[Array, list[object]]:
    """Each value's position among the distinct values, and those."""
    position = {value: code for code, value in enumerate(dict.fromkeys(values))}
    return np.fromiter(map(position.__getitem__, values), np.intp, len(values)), list(position)


def labelled(codes: Array, values: Sequence[object], declared: bool, options: ReadOptions) -> Coded:
    """values[codes], with each value as its label."""
    missing = {"", *options.na}
    texts = map(str if values and set(map(type, values)) == {int} else _label, values)
    labels: list[str | None] = list(texts)
    if not missing.isdisjoint(labels):
        labels = [None if text in missing else text for text in labels]
        kept = [-1 if label is None else code for code, label in enumerate(labels)]
        codes = np.array([*kept, -1])[codes]
    return Coded(codes, labels, declared)


def as_text(value: object) -> str | None:
    """None for each library's missing value. A period is its start."""
    if type(value) is str:
        return value
    if value is None or str(value) in ("<NA>", "NaT") or value != value:
        return None
    return str(getattr(value, "start_time", value))


def _label(value: object) -> str:
    if type(value) is str:
        return normalize("NFC", value).strip().removesuffix(" 00:00:00")
    if isinstance(value, Decimal):
        value = int(value) if value.is_finite() and value == int(value) else float(value)
    if isinstance(value, np.bool_ | np.floating):
        value = float(value)
    if isinstance(value, float | bool) and abs(value) < _LARGEST_WHOLE and value == int(value):
        return str(int(value))
    return _label(as_text(value) or "")
