"""Dask collections, and files read by a cluster's workers. Each part is reduced where it lives."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from basisfit.errors import BasisfitError
from basisfit.numerics.threads import as_worker
from basisfit.rows import Labels, Part, Rows, merge_pairwise
from basisfit.sources.arrays import ArrayReader, Columns, any_lazy, columns_of, vector

_FAN_IN = 8
Lengths = tuple[Any, ...]  # Of blocks of rows; NaN where they have not been counted.


def fold_parts(tasks: Sequence[tuple[Any, ...]], merge: Callable[[Part, Part], Part]) -> Part:
    """Run each (function, *arguments) through the user's own scheduler, and merge them as a tree."""
    from dask import delayed

    results = [delayed(_on_worker)(*task) for task in tasks]
    while len(results) > 1:
        batches = (results[start : start + _FAN_IN] for start in range(0, len(results), _FAN_IN))
        results = [delayed(_on_worker)(partial(_merged, merge), *batch) for batch in batches]
    return results[0].compute()


def _on_worker(function: Callable[..., Part], *arguments: Any) -> Part:
    with as_worker():
        return function(*arguments)


def _merged(merge: Callable[[Part, Part], Part], *parts: Part) -> Part:
    return merge_pairwise(parts, merge)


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

    def __init__(self, reader: ArrayReader, x: Any, y: Any, weights: Any, y_std: Any) -> None:
        described_y = None if y is None else described(y, "y")
        none = (None if each is None else 1.0 for each in (weights, y_std))
        self.labels: Labels = reader.rows(
            _no_rows(described(x, "x")), described_y and _no_rows(described_y), *none
        ).labels
        self.reader = reader
        self.lengths, self.blocks = _aligned(
            reader, {"x": x, "y": y, "weights": weights, "y_std": y_std}
        )

    def fold(self, work: Callable[[Rows], Part], merge: Callable[[Part, Part], Part]) -> Part:
        count = len(self.blocks)
        return fold_parts(
            [
                (partial(_work_on, work, self.reader, i, count), *b)
                for i, b in enumerate(self.blocks)
            ],
            merge,
        )

    def lazily(
        self, work: Callable[[Rows], list[Any]], outputs: int, targets: int | None
    ) -> list[Any]:
        """Results with a row for each of x's, as Dask arrays."""
        import dask.array as da
        from dask import delayed

        parts = [
            delayed(_on_worker)(partial(_work_on, work, self.reader, i, len(self.blocks)), *block)
            for i, block in enumerate(self.blocks)
        ]
        tail = () if targets is None else (targets,)
        return [
            da.concatenate(
                [
                    da.from_delayed(part[j], (n, *tail), float)
                    for part, n in zip(parts, self.lengths, strict=True)
                ]
            )
            for j in range(outputs)
        ]


def _no_rows(columns: Columns) -> Columns:
    return Columns(columns.width, columns.names, columns.flat, np.empty((0, columns.width)))


def _work_on(
    work: Callable[[Rows], Part],
    reader: ArrayReader,
    index: int,
    count: int,
    x: Any,
    y: Any,
    *weights: Any,
) -> Part:
    rows = reader.rows(columns_of(x, "x"), None if y is None else columns_of(y, "y"), *weights)
    return work(replace(rows, batch=index, share=1 / count, place=partial(in_partition, index)))


def in_partition(index: int, row: int) -> str:
    return f"row {row} of partition {index} (counting from 0)"


def _aligned(reader: ArrayReader, values: dict[str, Any]) -> tuple[Lengths, list[tuple[Any, ...]]]:
    """The length of each block of rows, and its part of each value, with names and masks intact."""
    lazy = {name: value for name, value in values.items() if any_lazy(value)}
    eager = {
        name: _in_memory(reader, name, value)
        for name, value in values.items()
        if name not in lazy and value is not None and (name in ("x", "y") or np.ndim(value))
    }
    parts = {name: _blocks(value) for name, value in lazy.items()}
    first, cuts = next(iter(lazy)), {_cuts(value) for value in lazy.values()}
    lengths = getattr(lazy[first], "chunks", [(np.nan,) * len(parts[first])])[0]
    if eager or len(cuts) > 1 or (None in cuts and len(lazy) > 1):
        sizes = _counted(lazy, parts)
        lengths = sizes[first]
        edges = list(pairwise(accumulate(lengths, initial=0)))
        for name, own in sizes.items():
            _check_count(name, sum(own), first, sum(lengths))
            if own != lengths:
                parts[name] = _recut(parts[name], own, edges)
        for name, value in eager.items():
            for piece in value.values() if isinstance(value, dict) else [value]:
                _check_count(name, len(piece), first, sum(lengths))
            parts[name] = [_between(value, *edge) for edge in edges]
    columns = (parts.get(name, [value] * len(lengths)) for name, value in values.items())
    return lengths, list(zip(*columns, strict=True))


def _in_memory(reader: ArrayReader, name: str, value: Any) -> Any:
    """An array; or, of named columns, a dict of those that the model uses."""
    if name not in ("x", "y"):
        return vector(value, name)
    columns = columns_of(value, name)
    if columns.matrix is not None:
        return columns.matrix
    if name == "x":
        return dict(zip(reader.labels.inputs, reader.inputs_of(columns), strict=True))
    return dict(zip(reader.labels.targets, reader.targets_of(columns), strict=True))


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


def _blocks(value: Any) -> list[Any]:
    if not hasattr(value, "chunks"):
        return value.to_delayed()
    return list((value.rechunk({1: -1}) if value.ndim > 1 else value).to_delayed().ravel())
