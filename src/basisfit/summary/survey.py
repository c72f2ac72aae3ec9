"""A first look at the usable rows, taken only where a basis or a curved term needs it."""

from functools import cached_property

import numpy as np

from basisfit.bases.base import Names
from basisfit.errors import no_usable_rows
from basisfit.io.rows import Rows, Source, all_positive, side_by_side, spread_out, surely_finite
from basisfit.numerics import Array
from basisfit.numerics.statistics import extent_of
from basisfit.numerics.threads import in_order, spans

_TASK_ENTRIES = 1 << 19
_SAMPLE_ROWS = 10_000
_LEAST_SAMPLE_ROWS = 100
_SAMPLE_ENTRIES = 2_000_000
_EXAMPLE_ROWS = 16


def _tasks(rows: Rows) -> list[slice]:
    return spans(rows.count, _TASK_ENTRIES // (len(rows.labels.inputs) + len(rows.labels.targets)))


def block_extremes(rows: Rows) -> Array:
    """The least and the greatest inputs of each block of usable rows, stacked."""
    flawed: list[slice] = []

    def work(span: slice) -> Array:
        pieces, y, weights = rows.unchecked(span)
        ends = extent_of(np.asfortranarray(side_by_side(pieces)))
        if all(map(surely_finite, [ends, *y])) and all_positive(weights):
            return ends
        flawed.append(span)
        x = rows.clean(span).x
        return extent_of(np.asfortranarray(x)) if len(x) else x

    if rows.extremes is None:
        found = list(in_order(work, _tasks(rows), 8 * _TASK_ENTRIES))
        rows.extremes = np.vstack([np.empty((0, len(rows.labels.inputs))), *found])
        rows.complete = not flawed
    return rows.extremes


class SourceSurvey:
    """Answers that do not depend on how the rows are split into batches."""

    def __init__(self, source: Source, flat: bool = True) -> None:
        self.source = source
        self.flat = flat

    def range(self, name: str) -> tuple[float, float]:
        low, high = self._ranges[:, self.source.labels.inputs.index(name)].tolist()
        return low, high

    def sample(self, names: Names) -> Array:
        return self._sample[:, [self.source.labels.inputs.index(name) for name in names]]

    def example(self, names: Names) -> Array:
        found = self.source.fold(
            lambda rows: rows.clean(spread_out(rows.count, _EXAMPLE_ROWS)).x, _stacked
        )
        found = found if len(found) else self._sample
        return found[:_EXAMPLE_ROWS, [self.source.labels.inputs.index(name) for name in names]]

    @cached_property
    def _batches(self) -> dict[int, tuple[Array, list[int]]]:
        """Each one's extremes and counts of usable rows, from one pass."""
        return self.source.fold(
            lambda rows: {rows.batch: (block_extremes(rows), _usable_counts(rows))}, dict.__or__
        )

    @cached_property
    def _ranges(self) -> Array:
        extremes = np.vstack([extremes for extremes, _ in self._batches.values()])
        if not len(extremes):
            raise no_usable_rows()
        return extent_of(extremes)

    def usable_firsts(self) -> tuple[dict[int, int], int]:
        """How many usable rows come before each batch, and how many there are in all."""
        edges = np.cumsum([0, *map(sum, self._counts.values())]).tolist()
        return dict(zip(self._counts, edges, strict=False)), edges[-1]

    @cached_property
    def _counts(self) -> dict[int, list[int]]:
        if "_batches" in vars(self):
            return {batch: counts for batch, (_, counts) in self._batches.items()}
        return self.source.fold(lambda rows: {rows.batch: _usable_counts(rows)}, dict.__or__)

    @cached_property
    def _sample(self) -> Array:
        """Evenly spread among the usable rows."""
        counts = {batch: counts for batch, (_, counts) in self._batches.items()}
        firsts, total = self.usable_firsts()
        if not total:
            raise no_usable_rows()
        most = min(
            _SAMPLE_ROWS, max(_LEAST_SAMPLE_ROWS, _SAMPLE_ENTRIES // len(self.source.labels.inputs))
        )
        chosen = spread_out(total, most)
        positions = np.arange(total) if isinstance(chosen, slice) else chosen

        def work(rows: Rows) -> Array:
            edges = firsts[rows.batch] + np.cumsum([0, *counts[rows.batch]])
            cuts = np.searchsorted(positions, edges)
            found = [np.empty((0, len(rows.labels.inputs)))]
            for index, span in enumerate(_tasks(rows)):
                wanted = positions[cuts[index] : cuts[index + 1]] - edges[index]
                whole = counts[rows.batch][index] == span.stop - span.start
                found.append(
                    rows.clean(span.start + wanted).x if whole else rows.clean(span).x[wanted]
                )
            return np.vstack(found)

        return self.source.fold(work, _stacked)


def _usable_counts(rows: Rows) -> list[int]:
    if rows.complete:
        return [span.stop - span.start for span in _tasks(rows)]
    return list(in_order(lambda span: len(rows.clean(span).x), _tasks(rows), 8 * _TASK_ENTRIES))


def _stacked(first: Array, second: Array) -> Array:
    return np.vstack([first, second])
