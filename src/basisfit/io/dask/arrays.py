"""Dask arrays, series and frames of numbers, cut alike into blocks of rows."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import accumulate, pairwise
from typing import Any, Protocol

import numpy as np

from basisfit.errors import BasisfitError
from basisfit.io.alignment import RowIndex, Unpaired, aligned, first_index, order_for
from basisfit.io.dask.tasks import (
    blocks_of,
    fold_parts,
    in_partition,
    is_frame,
    is_shuffled,
    on_index,
    on_worker,
    shuffle_inputs,
)
from basisfit.io.memory.arrays import Columns, any_lazy, columns_of, vector
from basisfit.io.rows import EVERY_ROW, Labels, Part, Rows
from basisfit.numerics import Array

Lengths = tuple[Any, ...]  # Of blocks of rows; NaN where they have not been counted.


class _Reader(Protocol):
    """What pairs the arguments of one block."""

    @property
    def labels(self) -> Labels: ...

    def rows(self, x: Columns, y: Columns | None, weights: Any, y_std: Any) -> Rows: ...

    def inputs_of(self, x: Columns) -> list[Array]: ...

    def targets_of(self, y: Columns) -> list[Array]: ...


def described(value: Any, what: str) -> Columns:
    """The names and the width of a Dask collection's columns."""
    if hasattr(value, "npartitions") and not hasattr(value, "chunks"):
        return columns_of(value._meta, what)
    if not hasattr(value, "chunks"):
        return columns_of(value, what)
    if np.isnan(value.shape[1:]).any():
        raise BasisfitError(
            f"{what} has an unknown number of columns. Call {what}.compute_chunk_sizes() first."
        )
    return columns_of(np.empty((0, *value.shape[1:]), value.dtype), what)


class DaskRows:
    """The `Source` for Dask arrays, series and data frames of numbers."""

    is_lazy = True

    def __init__(self, reader: _Reader, x: Any, y: Any, weights: Any, y_std: Any) -> None:
        no_x = _no_rows(described(x, "x"))
        no_y = None if y is None else _no_rows(described(y, "y"))
        stand_ins = (None if each is None else 1.0 for each in (weights, y_std))
        self.labels: Labels = reader.rows(no_x, no_y, *stand_ins).labels
        self.reader = reader
        self.arguments = {"x": x, "y": y, "weights": weights, "y_std": y_std}
        self.lengths, self.blocks = _cut_alike(reader, self.arguments)

    def fold(self, work: Callable[[Rows], Part], merge: Callable[[Part, Part], Part]) -> Part:
        return fold_parts(self._tasks(work), merge)

    def _tasks(self, work: Callable[[Rows], Part]) -> list[tuple[Any, ...]]:
        """For each block, a function and its arguments."""
        return [
            (partial(_work_on, work, self.reader, index, len(self.blocks)), *block)
            for index, block in enumerate(self.blocks)
        ]

    def batches(self) -> Iterator[Rows]:
        from dask import compute

        for read, *block in self._tasks(lambda rows: rows):
            yield read(*compute(*block))

    def lazily(
        self, work: Callable[[Rows], list[Array]], outputs: int, targets: int | None
    ) -> list[Any]:
        """Results with a row for each of x's, as Dask arrays; or as series, after a shuffle."""
        import dask.array as da
        from dask import delayed

        if self._follows_a_shuffle():
            results = partial(_work_on, work, self.reader)
            arguments = list(self.arguments.values())
            return on_index(results, arguments, outputs, self.reader.labels.targets)
        parts = [delayed(on_worker)(*task) for task in self._tasks(work)]
        shapes = [(rows,) if targets is None else (rows, targets) for rows in self.lengths]

        def output(j: int) -> da.Array:
            pairs = zip(parts, shapes, strict=True)
            return da.concatenate([da.from_delayed(part[j], shape, float) for part, shape in pairs])

        return list(map(output, range(outputs)))

    def _follows_a_shuffle(self) -> bool:
        """Its rows may come in another order next time, so results need the frame's index."""
        x = self.arguments["x"]
        by_row = [each for each in self.arguments.values() if any_lazy(each) or np.ndim(each)]
        alike = is_frame(x) and all(is_frame(v) and v.divisions == x.divisions for v in by_row)
        return alike and is_shuffled(x)


def _no_rows(columns: Columns) -> Columns:
    return Columns(columns.width, columns.names, columns.flat, np.empty((0, columns.width)))


def _work_on(
    work: Callable[[Rows], Part],
    reader: _Reader,
    index: int,
    count: int,
    x: Any,
    y: Any,
    *weights: Any,
) -> Part:
    try:
        rows = reader.rows(columns_of(x, "x"), None if y is None else columns_of(y, "y"), *weights)
    except Unpaired:
        raise BasisfitError(
            f"The indexes of the Dask arguments do not pair their rows in partition {index}. Take "
            "them from one frame, or pair them by position with .to_dask_array() on each."
        ) from None
    return work(replace(rows, batch=index, share=1 / count, place=partial(in_partition, index)))


def _cut_alike(reader: _Reader, values: dict[str, Any]) -> tuple[Lengths, list[tuple[Any, ...]]]:
    """The length of each block of rows, and its part of each value, with names and masks intact."""
    lazy = {name: value for name, value in values.items() if any_lazy(value)}
    eager = {
        name: value
        for name, value in values.items()
        if name not in lazy and value is not None and (name in ("x", "y") or np.ndim(value))
    }
    parts = blocks_of(lazy)
    if reference := first_index(eager):
        reference = _lazy_index(lazy, parts) or reference
    eager = {name: _in_memory(reader, name, value, reference) for name, value in eager.items()}
    first = next(iter(lazy))
    cuts = {_cuts(value) for value in lazy.values()}
    uneven = len(cuts) > 1 or len(set(map(len, parts.values()))) > 1
    lengths = getattr(lazy[first], "chunks", [(np.nan,) * len(parts[first])])[0]
    if eager or uneven or (None in cuts and len(lazy) > 1):
        sizes = _counted(lazy, parts)
        lengths = sizes[first]
        edges = list(pairwise(accumulate(lengths, initial=0)))
        for name, own in sizes.items():
            _check_count(name, sum(own), first, sum(lengths))
            if own != lengths:
                _check_shuffles(name, first, lazy, parts)
                parts[name] = _recut(parts[name], own, edges)
        for name, value in eager.items():
            for piece in value.values() if isinstance(value, dict) else [value]:
                _check_count(name, len(piece), first, sum(lengths))
            parts[name] = [_between(value, *edge) for edge in edges]
    columns = (parts.get(name, [value] * len(lengths)) for name, value in values.items())
    return lengths, list(zip(*columns, strict=True))


def _lazy_index(lazy: dict[str, Any], parts: dict[str, list[Any]]) -> RowIndex | None:
    """That of the first Dask frame, to align arguments in memory, which are as large."""
    from dask import compute

    for name in (name for name, value in lazy.items() if is_frame(value)):
        first, *rest = compute(*(part.index for part in parts[name]))
        return RowIndex(name, first.append(rest))
    return None


def _in_memory(reader: _Reader, name: str, value: Any, reference: RowIndex | None) -> Any:
    """An array; or, of named columns, a dict of those that the model uses."""
    if name not in ("x", "y"):
        return vector(aligned(value, name, reference), name)
    columns = columns_of(value, name)
    order = order_for(columns.row_index, reference)
    rows = EVERY_ROW if order is None else order
    if columns.matrix is not None:
        return columns.matrix[rows]
    names = reader.labels.inputs if name == "x" else reader.labels.targets
    pieces = reader.inputs_of(columns) if name == "x" else reader.targets_of(columns)
    return {column: piece[rows] for column, piece in zip(names, pieces, strict=True)}


def _cuts(value: Any) -> tuple[Any, ...] | None:
    """Where the rows are cut, if that is known without reading them."""
    if hasattr(value, "chunks"):
        return None if np.isnan(value.shape[0]) else ("rows", *value.chunks[0])
    return ("index", *value.divisions) if value.known_divisions else None


def _counted(lazy: dict[str, Any], parts: dict[str, list[Any]]) -> dict[str, Lengths]:
    from dask import compute, delayed

    sizes = {
        name: value.chunks[0]
        if hasattr(value, "chunks") and _cuts(value)
        else tuple(map(delayed(len), parts[name]))
        for name, value in lazy.items()
    }
    return compute(sizes)[0]


def _check_count(name: str, count: int, first: str, expected: int) -> None:
    if count != expected:
        raise BasisfitError(
            f"{name} has {count:,} rows but {first} has {expected:,}. Give one value per row."
        )


def _check_shuffles(name: str, first: str, lazy: dict[str, Any], parts: dict[str, Any]) -> None:
    """Sorts that were planned apart and cut their rows differently also order ties differently."""
    if is_frame(lazy[name]) and is_frame(lazy[first]):
        return
    inputs = {shuffle_inputs(parts[each][0]) for each in (name, first)}
    if len(inputs - {0}) > 1:
        raise BasisfitError(
            f"Dask shuffled {first} and {name} separately, so their rows may not match. Pass the "
            "frame's columns in place of arrays, or make the arrays from frame.persist()."
        )


def _recut(parts: list[Any], lengths: Lengths, edges: list[tuple[int, int]]) -> list[Any]:
    from dask import delayed

    starts = list(accumulate(lengths[:-1], initial=0))
    blocks = []
    for low, high in edges:
        first = bisect_right(starts, low) - 1
        pieces = (
            delayed(_between)(parts[i], max(low - starts[i], 0), high - starts[i])
            for i in range(first, max(bisect_left(starts, high), first + 1))
        )
        blocks.append(delayed(_joined)(*pieces))
    return blocks


def _between(value: Any, start: int, stop: int) -> Any:
    if isinstance(value, dict):
        return {name: column[start:stop] for name, column in value.items()}
    return getattr(value, "iloc", value)[start:stop]


def _joined(*pieces: Any) -> Any:
    if hasattr(pieces[0], "iloc"):
        import pandas as pd

        return pd.concat(pieces)
    return (np.ma if any(map(np.ma.isMaskedArray, pieces)) else np).concatenate(pieces)
