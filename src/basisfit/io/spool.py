"""A source's usable rows in another order, by an external merge sort in bounded memory."""

import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from basisfit.errors import BasisfitError
from basisfit.io.rows import Block, Grouping, Labels, Part, Rows, Source, merge_pairwise
from basisfit.numerics import Array
from basisfit.numerics.threads import spans

_MEMORY_BYTES = 48 << 20  # A longer spool moves to a temporary file.
RUN_ENTRIES = 1 << 21  # Sorted at a time.
_FENCES_PER_RUN = 64

# From a block, its side columns and its group numbers to its sort keys, the first deciding first.
SortKeys = Callable[[Block, dict[str, Array], list[Array]], list[Array]]


class _Spool:
    """A matrix that grows by rows."""

    def __init__(self, width: int) -> None:
        self.width = width
        self.count = 0
        self._file = tempfile.SpooledTemporaryFile(_MEMORY_BYTES, prefix="basisfit-")  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def append(self, matrix: Array) -> None:
        try:
            self._file.seek(8 * self.width * self.count)
            self._file.write(np.ascontiguousarray(matrix, np.float64).ravel().data)
        except OSError as error:
            raise BasisfitError(
                f"Cannot put the rows in order in a temporary file: {error.strerror}. "
                "Make room there, or set TMPDIR to another folder."
            ) from None
        self.count += len(matrix)

    def read(self, start: int, stop: int) -> Array:
        matrix = np.empty((stop - start, self.width))
        self._file.seek(8 * self.width * start)
        self._file.readinto(matrix.ravel().data)
        return matrix


@dataclass(frozen=True)
class SortedRows:
    """A `Source`. The spool's columns are inputs, targets, any weight, side columns, then group numbers."""

    spool: _Spool
    labels: Labels
    weighted: bool
    side: tuple[str, ...]
    start: int
    stop: int

    def between(self, start: int, stop: int) -> "SortedRows":
        return replace(self, start=self.start + start, stop=self.start + stop)

    def batches(self) -> Iterator[Rows]:
        inputs = len(self.labels.inputs)
        numbers = inputs + len(self.labels.targets)
        first_side = numbers + self.weighted
        first_group = first_side + len(self.side)
        parts = spans(self.stop - self.start, RUN_ENTRIES // self.spool.width) or [slice(0, 0)]
        for index, span in enumerate(parts):
            matrix = self.spool.read(self.start + span.start, self.start + span.stop)
            yield Rows(
                [matrix[:, :inputs]],
                [matrix[:, inputs:numbers]],
                matrix[:, numbers] if self.weighted else None,
                self.labels,
                len(matrix),
                batch=index,
                file_rows=self.spool.count,
                groups=tuple(map(_grouping, matrix[:, first_group:].T)),
                side=dict(zip(self.side, matrix[:, first_side:first_group].T, strict=True)),
            )

    def fold(self, work: Callable[[Rows], Part], merge: Callable[[Part, Part], Part]) -> Part:
        return merge_pairwise(map(work, self.batches()), merge)


def _grouping(numbers: Array) -> Grouping:
    keys, codes = np.unique(numbers, return_inverse=True)
    return Grouping(np.where(numbers < 0, -1, codes), keys.tolist())


class _Chunk(NamedTuple):
    keys: Array  # The last one is the row's position, so that ties keep their order.
    values: Array
    weighted: bool
    side: tuple[str, ...]


def sorted_rows(source: Source, sort_keys: SortKeys) -> tuple[SortedRows, list[list[object]]]:
    """The rows in order; and for each grouping, the keys that its numbers stand for."""
    numbering: dict[int, dict[object, int]] = {}
    chunks = _chunks(source, sort_keys, numbering)
    first = next(chunks)
    key_count = first.keys.shape[1]
    runs = _Spool(key_count + first.values.shape[1])
    edges = [0]
    fences = []
    for run in _runs(first, chunks):
        run = _in_key_order(run, key_count)
        runs.append(run)
        edges.append(runs.count)
        fences.append(
            run[:: max(RUN_ENTRIES // runs.width // _FENCES_PER_RUN, 1), :key_count].copy()
        )
    dividers = _in_key_order(np.vstack(fences), key_count)[_FENCES_PER_RUN::_FENCES_PER_RUN]
    cuts = [_cuts(runs, start, stop, dividers) for start, stop in pairwise(edges)]
    merged = _Spool(first.values.shape[1])
    for part in range(len(dividers) + 1):
        pieces = [runs.read(own[part], own[part + 1]) for own in cuts]
        matrix = pieces[0] if len(pieces) == 1 else _in_key_order(np.vstack(pieces), key_count)
        merged.append(matrix[:, key_count:])
    labels = source.labels._replace(weights_are_std=False)
    rows = SortedRows(merged, labels, first.weighted, first.side, 0, merged.count)
    return rows, [list(numbers) for numbers in numbering.values()]


def _chunks(
    source: Source, sort_keys: SortKeys, numbering: dict[int, dict[object, int]]
) -> Iterator[_Chunk]:
    position = 0
    for rows in source.batches():
        tables = []
        for index, (_, keys) in enumerate(rows.groups):
            known = numbering.setdefault(index, {})
            tables.append(np.array([*(known.setdefault(key, len(known)) for key in keys), -1]))
        length = RUN_ENTRIES // (len(rows.labels.inputs) + len(rows.labels.targets) + 3)
        for span in spans(rows.count, length) or [slice(0, 0)]:
            block = rows.clean(span)
            kept = rows.kept(span)
            pairs = zip(tables, rows.groups, strict=True)
            numbers = [table[group.codes[span][kept]] for table, group in pairs]
            positions = position + np.arange(len(block.x))
            position += len(block.x)
            weights = [] if block.weights is None else [block.weights]
            side = {name: column[span][kept] for name, column in rows.side.items()}
            yield _Chunk(
                np.column_stack([*sort_keys(block, side, numbers), positions]),
                np.column_stack([block.x, block.y, *weights, *side.values(), *numbers]),
                bool(weights),
                tuple(side),
            )


def _runs(first: _Chunk, rest: Iterable[_Chunk]) -> Iterator[Array]:
    """Keys beside values, with short chunks joined."""
    waiting = [np.hstack(first[:2])]
    size = waiting[0].size
    for chunk in rest:
        if size * 2 > RUN_ENTRIES:
            yield np.vstack(waiting)
            waiting.clear()
            size = 0
        waiting.append(np.hstack(chunk[:2]))
        size += waiting[-1].size
    yield np.vstack(waiting)


def _in_key_order(matrix: Array, key_count: int) -> Array:
    return matrix.take(np.lexsort(matrix[:, :key_count].T[::-1]), axis=0)


def _cuts(runs: _Spool, start: int, stop: int, dividers: Array) -> list[int]:
    """Where the dividers fall in one run, between its ends."""
    if not len(dividers):
        return [start, stop]
    record = [("", np.float64)] * dividers.shape[1]
    keys = np.ascontiguousarray(runs.read(start, stop)[:, : dividers.shape[1]])
    places = np.searchsorted(keys.view(record).ravel(), dividers.copy().view(record).ravel())
    return [start, *(start + places).tolist(), stop]


def in_order_of(source: Source, columns: list[int]) -> bool:
    """Whether the usable rows rise, or fall, along any of these inputs."""

    def of_rows(rows: Rows) -> _Trend:
        parts = spans(rows.count, RUN_ENTRIES // (len(rows.labels.inputs) + 1)) or [slice(0, 0)]
        trends = (_Trend.of(rows.clean(span).x[:, columns]) for span in parts)
        return merge_pairwise(trends, _Trend.then)

    trend = source.fold(of_rows, _Trend.then)
    return not (trend.rises & trend.falls).all()


class _Trend(NamedTuple):
    ends: Array  # The first and the last row, if there are any.
    rises: Array
    falls: Array

    @staticmethod
    def of(values: Array) -> "_Trend":
        steps = np.diff(values, axis=0)
        rises = steps.max(axis=0, initial=0.0) > 0
        falls = steps.min(axis=0, initial=0.0) < 0
        return _Trend(np.vstack([values[:1], values[-1:]]), rises, falls)

    def then(self, other: "_Trend") -> "_Trend":
        joint = _Trend.of(np.vstack([self.ends, other.ends]))
        rises = self.rises | other.rises | joint.rises
        return _Trend(joint.ends, rises, self.falls | other.falls | joint.falls)
