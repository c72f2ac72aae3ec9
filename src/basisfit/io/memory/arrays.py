"""Arrays, lists, series and frames of numbers as columns, without copying them."""

import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from basisfit.errors import BasisfitError, check_distinct
from basisfit.io.alignment import RowIndex, aligned_column, row_index
from basisfit.io.records import as_columns
from basisfit.io.sparse import SparseInputs, is_sparse
from basisfit.numerics import Array


class Columns(NamedTuple):
    """One argument's columns. Those of a frame are converted only when picked."""

    width: int
    names: tuple[str, ...] | None
    flat: bool  # Given as a vector.
    matrix: Any = None  # An array, or `SparseInputs`.
    column: Callable[[int], Any] | None = None
    row_index: RowIndex | None = None

    def pick(self, positions: Sequence[int] | None = None) -> list[Array]:
        if self.matrix is not None and positions is None:
            return [self.matrix]
        chosen = range(self.width) if positions is None else positions
        if isinstance(self.matrix, SparseInputs):
            picked: Any = self.matrix.picked(chosen)
            return [picked]
        if self.matrix is not None:
            return [self.matrix[:, i, None] for i in chosen]
        assert self.column is not None and self.names is not None
        return [vector(self.column(i), f"The column {self.names[i]!r}")[:, None] for i in chosen]

    def names_or(self, letter: str) -> tuple[str, ...]:
        return self.names or _numbered(letter, self.width)


@lru_cache(maxsize=16)
def _numbered(letter: str, count: int) -> tuple[str, ...]:
    return (letter,) if count == 1 else tuple(f"{letter}{i}" for i in range(count))


def any_lazy(*values: object) -> bool:
    return "dask" in sys.modules and any(
        type(each).__module__.startswith("dask") for each in values
    )


def columns_of(value: object, what: str) -> Columns:
    name = index = None
    plain = type(value) is np.ndarray and not value.dtype.names
    if not plain and what == "x" and is_sparse(value):
        if value.ndim > 1:  # type: ignore[attr-defined]
            inputs = SparseInputs.of(value)
            return Columns(inputs.shape[1], None, False, inputs)
        value = value.toarray()  # type: ignore[attr-defined]
    if not plain:
        value = as_columns(value)
    if not plain and not isinstance(value, list | tuple | float | int):
        index = row_index(value, what)
        if (named := _named_columns(value, what, index)) is not None:
            return named
        name = getattr(value, "name", None)
    array = numbers(value, what)
    if array.ndim < 2:
        names = (name,) if name and isinstance(name, str) else None
        return Columns(1, names, True, array.reshape(-1, 1), None, index)
    if array.ndim > 2 or not array.shape[1]:
        raise BasisfitError(f"{what} has shape {array.shape}; give (rows,) or (rows, columns).")
    return Columns(array.shape[1], None, False, array)


def _named_columns(value: object, what: str, index: RowIndex | None) -> Columns | None:
    get: Callable[[Any], Any]
    if isinstance(value, Mapping):
        keys = list(value)
        get = partial(aligned_column, value, index)
    elif isinstance(value, np.ndarray) and value.dtype.names:
        keys = list(value.dtype.names)
        get = value.__getitem__
    elif hasattr(value, "columns"):
        from basisfit.io.memory.series import frame_columns

        keys, get = frame_columns(value)
    else:
        return None
    names = tuple(map(str, keys))
    if not names:
        raise BasisfitError(f"{what} has no columns; give at least one.")
    check_distinct(names)
    return Columns(len(names), names, False, column=lambda i: get(keys[i]), row_index=index)


def floats(value: Any, what: str) -> Array:
    """A copy of its `numbers` in float64, with NaN where one is masked."""
    return np.ma.filled(numbers(value, what).astype(np.float64), np.nan)


def numbers(value: Any, what: str) -> Array:
    """An array of real numbers, in the type and the memory that it came in where possible."""
    if type(value) is np.ndarray and value.dtype.kind in "fiub":
        return value
    if hasattr(value, "nnz"):
        raise BasisfitError(
            f"{what} is sparse, and dense values are needed. Pass {what}.toarray()."
        )
    if isinstance(value, list | tuple) and value and isinstance(value[0], np.ma.MaskedArray):
        with suppress(TypeError, ValueError):  # Rows of unequal length are refused below.
            value = np.ma.stack(value)
    value = mask_as_missing(value)
    if isinstance(value, np.ma.MaskedArray):
        return np.ma.MaskedArray(np.asarray(value.data), value.mask)
    if hasattr(value, "null_count") or hasattr(value, "isna"):
        from basisfit.io.memory.series import native_numbers

        if (native := native_numbers(value)) is None:
            raise not_numbers(what, f"{getattr(value, 'dtype', None) or value.type} values")
        value = native
    try:
        array = np.asarray(value)
        if array.dtype.kind == "O" and array.ndim:
            text = next((cell for cell in array.flat if isinstance(cell, str | bytes)), None)
            array = array.astype(np.float64) if text is None else np.array([text])
    except (TypeError, ValueError, OverflowError) as error:
        raise BasisfitError(
            f"{what} must be real numbers in rows of equal length: {error}"
        ) from None
    if array.dtype.kind == "c":
        raise BasisfitError(
            f"{what} is complex. Fit the real and imaginary parts as separate columns."
        )
    if array.dtype.kind not in "fiub":
        raise not_numbers(what, repr(array.flat[0]) if array.size else str(array.dtype))
    return array


def mask_as_missing(value: Any) -> Any:
    """Masked objects and text become None, and masked times NaT. Real numbers keep their mask."""
    if not isinstance(value, np.ma.MaskedArray) or value.dtype.kind in "fiub":
        return value
    if value.dtype.kind in "Mm":
        return value.filled(value.dtype.type("NaT"))
    if value.dtype.kind in "OUST":
        return np.where(np.ma.getmaskarray(value), np.array(None), value.data.astype(object))
    return value.data


def not_numbers(what: str, found: str) -> BasisfitError:
    return BasisfitError(
        f"{what} holds {found[:60]}, and numbers are needed. For categories, dates and files, use bf.lm."
    )


def vector(value: object, what: str) -> Array:
    array = numbers(value, what)
    if array.ndim > 1 and array.size != len(array):
        raise BasisfitError(f"{what} has shape {array.shape}; give one value per row.")
    return array.reshape(-1)


def refuse_both(weights: object, y_std: object) -> None:
    if weights is not None and y_std is not None:
        raise BasisfitError("Both weights and y_std were given. Give one: weights = 1 / y_std**2.")


def row_weights(weights: object, y_std: object, count: int) -> Array | None:
    """Whichever of the two was given, a single number standing for every row."""
    if weights is None and y_std is None:
        return None
    refuse_both(weights, y_std)
    what = "weights" if y_std is None else "y_std"
    array = numbers(weights if y_std is None else y_std, what)
    if array.ndim == 0:
        return np.broadcast_to(array, count)
    array = vector(array, what)
    check_lengths([array], count, what)
    return array


def check_lengths(pieces: list[Array], count: int, what: str) -> None:
    for piece in pieces:
        if len(piece) != count:
            raise BasisfitError(
                f"{what} has {len(piece):,} rows but x has {count:,}. Give one value per row."
            )
