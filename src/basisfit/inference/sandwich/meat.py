"""The middle of a sandwich covariance, summed over blocks of scores."""

from collections.abc import Hashable, Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from basisfit.io.rows import Block, Grouping, Rows
from basisfit.numerics import Array
from basisfit.numerics.linalg import gram_of

Sums = TypeVar("Sums")


class Meat(Generic[Sums]):
    """Scores are (rows, components), for one target."""

    least_rows = 256  # In a block, for its sums to cost little beside its scores.

    def grouping(self, rows: Rows) -> Grouping | None:
        return None

    def of_block(self, scores: Array, block: Block, codes: Array | None) -> Sums:
        raise NotImplementedError

    def merge(self, first: Sums, second: Sums) -> Sums:
        raise NotImplementedError

    def matrix(self, total: Sums) -> Array:
        raise NotImplementedError

    def merge_in_batch(self, first: Sums, second: Sums) -> Sums:
        return self.merge(first, second)

    def of_batch(self, total: Sums, keys: Sequence[Hashable]) -> Sums:
        return total


class RowMeat(Meat[Array]):
    """White's estimator, for independent rows."""

    def of_block(self, scores: Array, block: Block, codes: Array | None) -> Array:
        return gram_of(scores)

    def merge(self, first: Array, second: Array) -> Array:
        return first + second

    def matrix(self, total: Array) -> Array:
        return total


class _LagSums(NamedTuple):
    """`head` and `tail` are the scores of the first and the last periods, for the joins."""

    matrix: Array
    head: Array
    tail: Array
    periods: int
    first_time: float = np.nan
    last_time: float = np.nan


class LagMeat(Meat[_LagSums]):
    """Newey and West's estimator. Rows of one date are summed first, as in Driscoll and Kraay's."""

    def __init__(self, lags: int, time: int | None) -> None:
        self.lags = lags
        self.time = time  # The input that holds the date, if there is one.
        self.least_rows = max(256, 4 * lags)

    def of_block(self, scores: Array, block: Block, codes: Array | None) -> _LagSums:
        ends: list[float] = []
        if self.time is not None and len(scores):
            times = block.x[:, self.time]
            ends = times[[0, -1]].tolist()
            starts = np.flatnonzero(np.diff(times, prepend=np.nan))
            scores = scores if len(starts) == len(times) else np.add.reduceat(scores, starts)
        # Bartlett's weights are a moving sum, squared.
        window = self.lags + 1
        count = len(scores)
        running = np.zeros((count + 2 * window - 1, scores.shape[1]), order="F")
        running[window : window + count] = scores
        np.cumsum(running, axis=0, out=running)
        matrix = gram_of(running[window:] - running[:-window]) / window
        return _LagSums(matrix, scores[:window].copy(), scores[-window:].copy(), count, *ends)

    def merge(self, first: _LagSums, second: _LagSums) -> _LagSums:
        if not first.periods or not second.periods:
            return first if first.periods else second
        window = self.lags + 1
        shared = int(first.last_time == second.first_time)
        gaps = np.add.outer(np.arange(len(first.tail), 0, -1), np.arange(len(second.head))) - shared
        across = first.tail.T @ np.maximum(1 - gaps / window, 0.0) @ second.head

        def joined(before: Array, after: Array) -> Array:
            both = np.vstack([before, after[shared:]])
            both[len(before) - 1] += shared * after[0]
            return both

        return _LagSums(
            first.matrix + second.matrix + across + across.T,
            first.head if first.periods > window else joined(first.head, second.head)[:window],
            second.tail if second.periods > window else joined(first.tail, second.tail)[-window:],
            first.periods + second.periods - shared,
            first.first_time,
            second.last_time,
        )

    def matrix(self, total: _LagSums) -> Array:
        return total.matrix


class _ClusterSums(NamedTuple):
    sums: Array  # Each cluster's scores, then its count of rows.
    keys: Sequence[Hashable] = ()

    @property
    def count(self) -> int:  # type: ignore[override]
        return int(np.count_nonzero(self.sums[:, -1]))


class ClusterMeat(Meat[_ClusterSums]):
    """Liang and Zeger's estimator, over the clusters that share these of the rows' groupings."""

    def __init__(self, *columns: int) -> None:
        self.columns = columns

    def grouping(self, rows: Rows) -> Grouping:
        return Grouping.crossed([rows.groups[column] for column in self.columns])

    def of_block(self, scores: Array, block: Block, codes: Array | None) -> _ClusterSums:
        assert codes is not None
        sums = [np.bincount(codes, column) for column in scores.T]
        # Of no rows, bincount gives integers, which would truncate the sums that are merged in.
        return _ClusterSums(np.array([*sums, np.bincount(codes)], float).T)

    def merge_in_batch(self, first: _ClusterSums, second: _ClusterSums) -> _ClusterSums:
        short, long = sorted((first.sums, second.sums), key=len)
        long[: len(short)] += short
        return _ClusterSums(long)

    def of_batch(self, total: _ClusterSums, keys: Sequence[Hashable]) -> _ClusterSums:
        return _ClusterSums(total.sums, keys[: len(total.sums)])

    def merge(self, first: _ClusterSums, second: _ClusterSums) -> _ClusterSums:
        position = {key: row for row, key in enumerate(first.keys)}
        rows = [position.setdefault(key, len(position)) for key in second.keys]
        sums = np.pad(first.sums, ((0, len(position) - len(first.sums)), (0, 0)))
        np.add.at(sums, rows, second.sums)
        return _ClusterSums(sums, list(position))

    def matrix(self, total: _ClusterSums) -> Array:
        return gram_of(total.sums[:, :-1])
