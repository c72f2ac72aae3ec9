"""Arrays, lists, series and frames of numbers as `Rows`, without copying them."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from basisfit.errors import BasisfitError, check_distinct, listing, no_such_column
from basisfit.numerics import Array
from basisfit.rows import Labels, Rows, Source


class Columns(NamedTuple):
    """One argument's columns. Those of a frame are converted only when picked."""

    width: int
    names: tuple[str, ...] | None
    flat: bool  # Given as a vector.
    matrix: Array | None = None
    column: Callable[[int], Any] | None = None

    def pick(self, positions: Sequence[int] | None = None) -> list[Array]:
        if self.matrix is not None:
            return (
                [self.matrix] if positions is None else [self.matrix[:, i, None] for i in positions]
            )
        assert self.column is not None and self.names is not None
        chosen = range(self.width) if positions is None else positions
        return [vector(self.column(i), f"The column {self.names[i]!r}")[:, None] for i in chosen]

    def names_or(self, letter: str) -> tuple[str, ...]:
        return self.names or _numbered(letter, self.width)


@lru_cache(maxsize=16)
def _numbered(letter: str, count: int) -> tuple[str, ...]:
    return (letter,) if count == 1 else tuple(f"{letter}{i}" for i in range(count))


def any_lazy(*values: Any) -> bool:
    return any(type(value).__module__.startswith("dask") for value in values)


def columns_of(value: Any, what: str) -> Columns:
    name = None
    if type(value) is not np.ndarray and not isinstance(value, list | tuple | float | int):
        if (named := _named_columns(value, what)) is not None:
            return named
        name = getattr(value, "name", None)
    array = numbers(value, what)
    if array.ndim < 2:
        return Columns(
            1, (name,) if name and isinstance(name, str) else None, True, array.reshape(-1, 1)
        )
    if array.ndim > 2 or not array.shape[1]:
        raise BasisfitError(f"{what} has shape {array.shape}; give (rows,) or (rows, columns).")
    return Columns(array.shape[1], None, False, array)


def _named_columns(value: Any, what: str) -> Columns | None:
    if isinstance(value, Mapping):
        keys, get = list(value), value.__getitem__
    elif isinstance(value, np.ndarray):
        if not value.dtype.names:
            return None
        keys, get = list(value.dtype.names), value.__getitem__
    elif hasattr(value, "columns"):
        from basisfit.sources.series import frame_columns

        keys, get = frame_columns(value)
    else:
        return None
    names = tuple(map(str, keys))
    if not names:
        raise BasisfitError(f"{what} has no columns; give at least one.")
    check_distinct(names)
    return Columns(len(names), names, False, column=lambda i: get(keys[i]))


def numbers(value: Any, what: str) -> Array:
    """An array of real numbers, in the type and the memory that it came in where possible."""
    if type(value) is np.ndarray and value.dtype.kind in "fiub":
        return value
    if hasattr(value, "nnz"):
        raise BasisfitError(
            f"{what} is sparse, and dense values are needed. Pass {what}.toarray()."
        )
    if isinstance(value, np.ma.MaskedArray) and value.dtype.kind in "fiub":
        return np.ma.MaskedArray(np.asarray(value.data), value.mask)
    if hasattr(value, "null_count") or hasattr(value, "isna"):
        from basisfit.sources.series import native_numbers

        if (value := native_numbers(given := value)) is None:
            raise not_numbers(what, f"{getattr(given, 'dtype', None) or given.type} values")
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


def not_numbers(what: str, found: str) -> BasisfitError:
    return BasisfitError(
        f"{what} holds {found[:60]}, and numbers are needed. For categories, dates and files, use bf.lm."
    )


def vector(value: Any, what: str) -> Array:
    array = numbers(value, what)
    if array.ndim > 1 and array.size != len(array):
        raise BasisfitError(f"{what} has shape {array.shape}; give one value per row.")
    return array.reshape(-1)


def row_weights(weights: Any, y_std: Any, count: int) -> Array | None:
    """Whichever of the two was given, a single number standing for every row."""
    if weights is None and y_std is None:
        return None
    if weights is not None and y_std is not None:
        raise BasisfitError("Both weights and y_std were given. Give one: weights = 1 / y_std**2.")
    what, given = ("weights", weights) if y_std is None else ("y_std", y_std)
    if (array := numbers(given, what)).ndim == 0:
        return np.broadcast_to(array, count)
    array = vector(array, what)
    _check_lengths([array], count, what)
    return array


def _check_lengths(pieces: list[Array], count: int, what: str) -> None:
    for piece in pieces:
        if len(piece) != count:
            raise BasisfitError(
                f"{what} has {len(piece):,} rows but x has {count:,}. Give one value per row."
            )


class ArrayReader(NamedTuple):
    """Reads x and y as they were given to the fit: by name where both have names, else by position."""

    scope: tuple[str, ...]
    named: bool
    labels: Labels
    single_target: bool
    formula: str | None = None
    notes: tuple[str, ...] = ()
    paths: tuple[str, ...] = ()

    def rows(self, x: Columns, y: Columns | None, weights: Any, y_std: Any) -> Rows:
        inputs = self.inputs_of(x)
        count = len(inputs[0])
        if len(inputs) > 1:
            _check_lengths(inputs, count, "A later column")
        targets = [] if y is None else self.targets_of(y)
        _check_lengths(targets, count, "y")
        labels = self.labels
        if y is None or labels.weights_are_std != (y_std is not None):
            labels = labels._replace(
                targets=labels.targets if y else (), weights_are_std=y_std is not None
            )
        return Rows(inputs, targets, row_weights(weights, y_std, count), labels, count)

    def read(
        self,
        x: Any,
        y: Any = None,
        weights: Any = None,
        y_std: Any = None,
        *,
        targets: bool = False,
    ) -> Source:
        if targets and y is None:
            raise BasisfitError("y is missing. Pass both x and y.")
        if any_lazy(x, y, weights, y_std):
            from basisfit.sources.cluster import DaskRows

            return DaskRows(self, x, y if targets else None, weights, y_std)
        return self.rows(
            columns_of(x, "x"), columns_of(y, "y") if targets else None, weights, y_std
        )

    def describe(self, index: int, value: float) -> str:
        return f"{self.labels.inputs[index]} = {value:.10g}"

    def remarks(self, target: int) -> list[str]:
        return []

    def inputs_of(self, x: Columns) -> list[Array]:
        scope, inputs = self.scope, self.labels.inputs
        if x.names is not None and not x.flat and (self.named or set(inputs) <= set(x.names)):
            return x.pick(_positions(inputs, x.names))
        if x.flat and x.matrix is not None and len(x.matrix) == len(scope) > 1:
            x = Columns(len(scope), None, False, x.matrix.T)  # One row.
        if x.width != len(scope):
            raise BasisfitError(
                f"x has {x.width:,} columns but the model has {len(scope):,}: {listing(scope)}. "
                "Give those columns, with a row for each point."
            )
        return x.pick(None if inputs is scope else _positions(inputs, scope))

    def targets_of(self, y: Columns) -> list[Array]:
        names = self.labels.targets
        if y.names is not None and set(names) <= set(y.names):
            return y.pick(_positions(names, y.names))
        if y.width != len(names):
            raise BasisfitError(
                f"y has {y.width:,} columns but the model has {len(names):,} targets."
            )
        return y.pick()


def _positions(wanted: Sequence[str], names: Sequence[str]) -> list[int]:
    position = {name: i for i, name in enumerate(names)}
    for name in wanted:
        if name not in position:
            raise BasisfitError(no_such_column(name, names))
    return [position[name] for name in wanted]
