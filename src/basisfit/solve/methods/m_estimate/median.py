"""An exact median in flat memory.

Floats that are not negative sort as their bits do. A pass counts the values below a bracket of bits
and keeps those within it; where they are too many, their histogram gives a narrower bracket.
"""

from collections.abc import Callable
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from basisfit.io.rows import EVERY_ROW, Rows, Source
from basisfit.numerics import Array
from basisfit.numerics.threads import in_order, spans

Values = Callable[[Rows, slice], Array]

_MOST_KEPT = 1 << 20
_TASK_ROWS = 1 << 16
_HISTOGRAM_BITS = 12
_GUESS_MARGIN = 0.05
_INFINITY = int(np.array(np.inf).view(np.int64))


class _Census(NamedTuple):
    below: int
    histogram: Array
    kept: list[Array]  # Empty where they are too many.

    def plus(self, other: "_Census") -> "_Census":
        histogram = self.histogram + other.histogram
        kept = self.kept + other.kept if histogram.sum() <= _MOST_KEPT else []
        return _Census(self.below + other.below, histogram, kept)


def order_statistic(source: Source, values: Values, place: float, guess: float) -> float:
    """The value at `place` from 0, in rising order, or midway between two. None may be negative.

    A close `guess` makes one pass enough.
    """
    rank = int(place)
    if isinstance(source, Rows) and source.count <= _TASK_ROWS:
        found = _from_rank(values(source, EVERY_ROW), rank)
    else:
        found = _search(source, values, rank, guess)
    if place == rank:
        return float(found[0])
    following = found[1:].min() if len(found) > 1 else _search(source, values, rank + 1, guess)[0]
    return float(found[0] + following) / 2


def _search(source: Source, values: Values, rank: int, guess: float) -> Array:
    """The value of this rank, then any of those that follow it that are at hand."""
    low, high = (guess * np.array([1 - _GUESS_MARGIN, 1 + _GUESS_MARGIN])).view(np.int64).tolist()
    while True:
        shift = max((high - low).bit_length() - _HISTOGRAM_BITS, 0)
        census = source.fold(partial(_census, values, low, high, shift), _Census.plus)
        within = rank - census.below
        counts = census.histogram.cumsum()
        if within < 0:
            low, high = 0, low - 1
        elif within >= counts[-1]:
            assert high < _INFINITY, "There are fewer values than the rank needs."
            low, high = high + 1, _INFINITY
        elif census.kept:
            return _from_rank(np.concatenate(census.kept), within)
        elif low == high:
            return np.array([low], np.int64).view(float)
        else:
            low += int(counts.searchsorted(within, "right")) << shift
            high = min(low + (1 << shift) - 1, high)


def _census(values: Values, low: int, high: int, shift: int, rows: Rows) -> _Census:
    def of_span(span: slice) -> _Census:
        bits = values(rows, span).view(np.int64)
        below = bits < low
        inside = bits.compress(below ^ (bits <= high))
        histogram = np.bincount((inside - low) >> shift, minlength=1 << _HISTOGRAM_BITS)
        return _Census(int(np.count_nonzero(below)), histogram, [inside.view(float)])

    return reduce(_Census.plus, in_order(of_span, spans(rows.count, _TASK_ROWS) or [EVERY_ROW]))


def _from_rank(values: Array, rank: int) -> Array:
    values.partition(rank)
    return values[rank:]
