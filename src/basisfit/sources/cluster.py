"""Dask collections, and files read by a cluster's workers. Each part is reduced where it lives."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from basisfit.errors import BasisfitError
from basisfit.numerics.threads import as_worker
from basisfit.rows import Labels, Part, Rows, merge_pairwise
from basisfit.sources.arrays import ArrayReader, Columns, columns_of, vector

_FAN_IN = 8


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
        self.reader, self.x = reader, x
        self.blocks = _aligned({"x": x, "y": y, "weights": weights, "y_std": y_std})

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

        lengths = self.x.chunks[0] if hasattr(self.x, "chunks") else [np.nan] * len(self.blocks)
        lengths = lengths if len(lengths) == len(self.blocks) else [np.nan] * len(self.blocks)
        parts = [
            delayed(_on_worker)(partial(_work_on, work, self.reader, i, len(self.blocks)), *block)
            for i, block in enumerate(self.blocks)
        ]
        tail = () if targets is None else (targets,)
        return [
            da.concatenate(
                [
                    da.from_delayed(part[j], (n, *tail), float)
                    for part, n in zip(parts, lengths, strict=True)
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


def _aligned(values: dict[str, Any]) -> list[tuple[Any, ...]]:
    """For each block of rows, the delayed part of each value."""
    import dask.array as da

    lazy = {name: value for name, value in values.items() if hasattr(value, "dask")}
    eager = [
        name
        for name, value in values.items()
        if name not in lazy and value is not None and np.ndim(value)
    ]
    sizes = {name: _row_chunks(value) for name, value in lazy.items()}
    known = [each for each in sizes.values() if not np.isnan(each).any()]
    if (
        not eager
        and len({len(each) for each in sizes.values()}) == 1
        and len(set(known)) <= 1
        and len(known) in (0, len(sizes))
    ):
        parts = {name: _blocks(value) for name, value in lazy.items()}
    else:  # They are cut differently, so their rows must be counted.
        arrays = {name: _counted(value) for name, value in lazy.items()}
        chunks = next(iter(arrays.values())).chunks[0]
        for name in eager:
            plain = (
                vector(values[name], name)
                if name in ("weights", "y_std")
                else np.hstack(columns_of(values[name], name).pick())
            )
            arrays[name] = da.from_array(plain, chunks=-1)
        for name, array in arrays.items():
            if len(array) != sum(chunks):
                raise BasisfitError(
                    f"{name} has {len(array):,} rows but {next(iter(arrays))} has "
                    f"{sum(chunks):,}. Give one value per row."
                )
        parts = {name: _blocks(array.rechunk({0: chunks})) for name, array in arrays.items()}
    count = len(next(iter(parts.values())))
    return list(
        zip(*(parts.get(name, [value] * count) for name, value in values.items()), strict=True)
    )


def _row_chunks(value: Any) -> tuple[float, ...]:
    return value.chunks[0] if hasattr(value, "chunks") else (np.nan,) * value.npartitions


def _counted(value: Any) -> Any:
    if not hasattr(value, "chunks"):
        return value.to_dask_array(lengths=True)
    return value.copy().compute_chunk_sizes() if np.isnan(value.shape[0]) else value


def _blocks(value: Any) -> list[Any]:
    if not hasattr(value, "chunks"):
        return value.to_delayed()
    return list((value.rechunk({1: -1}) if value.ndim > 1 else value).to_delayed().ravel())
