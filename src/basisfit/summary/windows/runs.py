"""Windows in runs that share some rows, so that each is a left edge, a core and a right edge.

A window's summary merges a suffix of the left edge with the core and a prefix of the right edge
(the two stacks of Tangwongsan, Hirzel and Schneider, 2017). No row is ever subtracted, so one that has left
a window leaves no trace. A run's working columns are placed on rows that are in all its windows.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from basisfit.io.rows import Block, Labels, Rows
from basisfit.model.conversion import dense, shifted_by, to_user
from basisfit.model.design import Design
from basisfit.model.model import Model
from basisfit.numerics import Array
from basisfit.summary.summarise import summarise
from basisfit.summary.summary import Summary, merge
from basisfit.summary.thresholds import WINDOW_EDGE_ENTRIES, WINDOW_EDGE_ROWS, WINDOW_FLOOR


class KeyedRows(NamedTuple):
    """Usable rows, in order. A window that starts at a key of `earlier` has those rows too."""

    block: Block
    model: Model
    labels: Labels
    earlier: Mapping[int, Summary]
    file_rows: int | None = None  # As for `Rows`.

    @property
    def size(self) -> int:
        return self.model.width + self.block.y.shape[1]

    @property
    def longest_edge(self) -> int:
        return max(min(WINDOW_EDGE_ROWS, WINDOW_EDGE_ENTRIES // self.size**2), 1)

    def between(self, start: int, stop: int) -> Block:
        x, y, weights, _ = self.block
        return Block(x[start:stop], y[start:stop], None if weights is None else weights[start:stop])

    def summary(self, start: int, stop: int, before: Summary | None) -> Summary:
        """Of these rows, merged with any that come before them."""
        rows = Rows.of(self.between(start, stop), self.labels, self.file_rows)
        summary = summarise(rows, self.model)
        assert isinstance(summary, Summary)
        summary = summary.without_rows()
        merged = summary if before is None else merge(before, summary)
        assert isinstance(merged, Summary)
        return merged

    def summaries(self, starts: Array, stops: Array) -> Iterator[Summary]:
        """Of each range of rows. One that only extends the last is merged with it."""
        last: tuple[int, int, Summary] | None = None
        for start, stop in zip(starts.tolist(), stops.tolist(), strict=True):
            if last and last[0] == start and last[1] > start + self.longest_edge:
                summary = last[2] if last[1] == stop else self.summary(last[1], stop, last[2])
            else:
                summary = self.summary(start, stop, self.earlier.get(start))
            last = start, stop, summary
            yield summary


class Windows(NamedTuple):
    """Ranges of a series' rows. Neither end ever moves back."""

    starts: Array
    stops: Array
    places: Array  # Where each one's results go.

    def taken(self, chosen: Array | slice) -> "Windows":
        return Windows(self.starts[chosen], self.stops[chosen], self.places[chosen])

    def sharing_a_row(self) -> Array:
        """The first window of each run, then their count. Each run is as long as it can be."""
        origin = self.starts[0]
        if self.stops[-1] - origin > 8 * len(self.starts):
            return _chain(np.searchsorted(self.starts, self.stops))
        started = np.bincount(self.starts - origin, minlength=self.stops[-1] - origin).cumsum()
        return _chain(started[self.stops - (origin + 1)])

    def sharing_a_core(self, reach: Array) -> Array:
        """Likewise, for runs whose ends move at most `reach` rows from their first window's."""
        ends = (np.searchsorted(end, end + reach, "right") for end in (self.starts, self.stops))
        return _chain(np.minimum(*ends))


def _chain(following: Array) -> Array:
    firsts = [0]
    while firsts[-1] < len(following):
        firsts.append(following.item(firsts[-1]))
    return np.array(firsts)


def ranges(starts: Array, counts: Array) -> Array:
    """The runs of consecutive integers with these starts and lengths, end to end."""
    return np.arange(counts.sum()) + np.repeat(starts - (counts.cumsum() - counts), counts)


class Runs(NamedTuple):
    """A factor here is (width + 1, size): the triangle beside the rotated targets, over their rss."""

    columns: Array  # (size, rows) working columns and targets of each run's two edges in turn.
    firsts: Array  # Each run's first window, then their count.
    middles: Array  # Where each run's right edge starts among those rows.
    lefts: Array  # How many rows of the left edge each window has,
    rights: Array  # and of the right.
    seeds: Array  # The factor of each run's core.
    conversions: Array  # From each run's working coefficients to the user's.
    offsets: Array  # Of each run's targets.

    def by_window(self, values: Array) -> Array:
        return np.repeat(values, np.diff(self.firsts), axis=0)


def about_shared_rows(series: KeyedRows, windows: Windows, firsts: Array) -> Runs:
    """With no core. Each run is centred on the last row of its first window."""
    model = series.model
    x, y, weights, _ = series.block
    splits = windows.stops[firsts[:-1]]
    starts = windows.starts[firsts[:-1]]
    counts = windows.stops[firsts[1:] - 1] - starts
    rows = ranges(starts, counts)
    centres = np.hstack(model.variables(x[splits - 1]))
    offsets = y[splits - 1] * model.intercept
    roots = None if weights is None else np.sqrt(weights[rows])
    columns = np.empty((series.size, len(rows)))
    own_centres = np.repeat(centres.T, counts, axis=1)
    columns[: model.width] = Design.raw(model).columns(_taken(x, rows), roots, own_centres).T
    columns[model.width :] = _taken(y, rows).T - np.repeat(offsets.T, counts, axis=1)
    if roots is not None:
        columns[model.width :] *= roots
    split = np.repeat(splits, np.diff(firsts))
    return Runs(
        columns,
        firsts,
        counts.cumsum() - counts + splits - starts,
        split - windows.starts,
        windows.stops - split,
        empty_factors(len(splits), model.width, series.size),
        shifted_by(model, centres),
        offsets,
    )


def about_cores(
    series: KeyedRows, windows: Windows, firsts: Array, cores: Sequence[Summary]
) -> Runs:
    """Each run has the working columns of its core: all the rows that its windows share."""
    width = series.model.width
    x, y, weights, _ = series.block
    counts = np.diff(firsts)
    lefts = np.repeat(windows.starts[firsts[1:] - 1], counts) - windows.starts
    rights = windows.stops - np.repeat(windows.stops[firsts[:-1]], counts)
    edges = np.column_stack([lefts[firsts[:-1]], rights[firsts[1:] - 1]])
    origins = np.column_stack([windows.starts[firsts[:-1]], windows.stops[firsts[:-1]]])
    seeds = empty_factors(len(cores), width, series.size)
    pieces = []
    for core, seed, origin, edge in zip(cores, seeds, origins, edges, strict=True):
        rows = ranges(origin, edge)
        roots = np.ones(len(rows)) if weights is None else np.sqrt(weights[rows])
        targets = (y[rows] - core.offset).T * roots
        pieces.append(np.vstack([core.design.columns(x[rows], roots).T, targets]))
        factor, rotated, seed[width, width:] = core.reduced
        seed[: len(factor)] = np.hstack([factor, rotated])
        faint = np.flatnonzero(np.abs(seed.diagonal()[:width]) < WINDOW_FLOOR)
        seed[faint, faint] = WINDOW_FLOOR
    return Runs(
        np.ascontiguousarray(np.hstack(pieces)),
        firsts,
        edges.sum(axis=1).cumsum() - edges[:, 1],
        lefts,
        rights,
        seeds,
        np.array([dense(to_user(core.design)) for core in cores]),
        np.array([core.offset for core in cores]),
    )


def empty_factors(count: int, width: int, size: int) -> Array:
    """Of no rows. A diagonal just above zero spares each rotation a test for 0 / 0."""
    factors = np.zeros((count, width + 1, size))
    factors[:, range(width), range(width)] = WINDOW_FLOOR
    return factors


def _taken(values: Array, rows: Array) -> Array:
    """As `values[rows]`, along the order in memory."""
    if values.flags.f_contiguous:
        return values.T.take(rows, axis=1).T
    return values[rows]
