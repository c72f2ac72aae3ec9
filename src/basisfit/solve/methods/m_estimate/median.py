"""An exact median in flat memory.

Floats that are not negative sort as their bits do. A pass counts the values below a bracket of bits
and keeps those within it; where they are too many, their histogram gives a narrower bracket.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from basisfit.io.rows import Rows, Source
from basisfit.numerics import Array

_MOST_KEPT = 1 << 20
_HISTOGRAM_BITS = 14
_GUESS_MARGIN = 0.03
_INFINITY = int(np.array(np.inf).view(np.int64))


class _Census(NamedTuple):
    below: int
    histogram: Array
    kept: list[Array] | None
    least_above: int

    def plus(self, other: "_Census") -> "_Census":
        histogram = self.histogram + other.histogram
        kept = None
        if self.kept is not None and other.kept is not None and histogram.sum() <= _MOST_KEPT:
            kept = self.kept + other.kept
        least_above = min(self.least_above, other.least_above)
        return _Census(self.below + other.below, histogram, kept, least_above)


def order_statistic(
    source: Source, values: Callable[[Rows], Array], place: float, guess: float | None = None
) -> float:
    """The value at `place` from 0, in rising order, or midway between two. None may be negative.

    A close `guess` makes one pass enough.
    """
    rank = int(place)
    if isinstance(source, Rows):
        return _among(values(source), rank, place > rank, np.inf)
    low, high = 0, _INFINITY
    if guess is not None:
        ends = guess * np.array([1 - _GUESS_MARGIN, 1 + _GUESS_MARGIN])
        low, high = ends.view(np.int64).tolist()
    while True:
        shift = max((high - low).bit_length() - _HISTOGRAM_BITS, 0)
        census = source.fold(partial(_census, values, low, high, shift), _Census.plus)
        within = rank - census.below
        counts = census.histogram.cumsum()
        above = _as_float(census.least_above)
        if within < 0:
            low, high = 0, low - 1
        elif within >= counts[-1]:
            assert high < _INFINITY, "There are fewer values than the place needs."
            low, high = high + 1, _INFINITY
        elif census.kept is not None:
            return _among(np.concatenate(census.kept), within, place > rank, above)
        elif low == high:
            is_last = place > rank and within + 1 == counts[-1]
            return (_as_float(low) + above) / 2 if is_last else _as_float(low)
        else:
            low += int(counts.searchsorted(within, "right")) << shift
            high = min(low + (1 << shift) - 1, high)


def _census(
    values: Callable[[Rows], Array], low: int, high: int, shift: int, rows: Rows
) -> _Census:
    bits = values(rows).view(np.int64)
    inside = bits[(bits >= low) & (bits <= high)]
    return _Census(
        below=int(np.count_nonzero(bits < low)),
        histogram=np.bincount((inside - low) >> shift, minlength=1 << _HISTOGRAM_BITS),
        kept=[inside.view(float)] if len(inside) <= _MOST_KEPT else None,
        least_above=int(np.where(bits > high, bits, _INFINITY).min(initial=_INFINITY)),
    )


def _among(values: Array, rank: int, midway: bool, above: float) -> float:
    values.partition(rank)
    following = values[rank + 1 :].min(initial=above) if midway else values[rank]
    return float(values[rank] + following) / 2


def _as_float(bits: int) -> float:
    return float(np.array(bits, np.int64).view(float))
