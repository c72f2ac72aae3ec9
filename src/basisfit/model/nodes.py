"""Where the Newton factors of each variable are centred."""

from functools import lru_cache
from math import frexp, ldexp
from typing import NamedTuple

import numpy as np

from basisfit.numerics import Array

_CENTRE_ROWS = 128
_MOST_OWED = 2.0**40
_LEAST_EXPONENT = -1000  # Keeps an inverse finite.


class Nodes(NamedTuple):
    """Leja points (Reichel, 1990): each is the row at which the product so far is largest.

    The products then stay near orthogonal for any spread of rows, and vanish exactly at outliers.
    One point more than the degree is kept, so that the points can stand in for the rows in a merge.
    """

    points: list[float]
    root_weights: list[float]
    scales: list[float]  # Powers of two that keep each product near 1.

    @staticmethod
    def choose(values: Array, root_weights: Array | None, centre: float, degree: int) -> "Nodes":
        values = np.ascontiguousarray(values)
        rows = [int(np.abs(values - centre).argmin())]
        sizes = None if root_weights is None else root_weights / root_weights.max()
        scales = []
        owed = 1.0  # Of the scales so far. They are exact, so they can wait until the range needs them.
        for _ in range(degree):
            gaps = values - values[rows[-1]]
            np.abs(gaps, gaps)
            sizes = gaps if sizes is None else np.multiply(sizes, gaps, gaps)
            rows.append(int(sizes.argmax()))
            scales.append(inverse_power_of_two(float(sizes[rows[-1]]) * owed))
            owed *= scales[-1]
            if not 1 / _MOST_OWED < owed < _MOST_OWED:
                sizes *= owed
                owed = 1.0
        kept = [1.0] * len(rows) if root_weights is None else root_weights[rows].tolist()
        return Nodes(values[rows].tolist(), kept, scales)

    def up_to(self, degree: int) -> "Nodes":
        return Nodes(
            self.points[: degree + 1], self.root_weights[: degree + 1], self.scales[:degree]
        )

    def joined(self, other: "Nodes", centre: float) -> "Nodes":
        points = self.points + other.points
        root_weights = self.root_weights + other.root_weights
        return Nodes.choose(np.array(points), np.array(root_weights), centre, len(self.scales))


def inverse_power_of_two(size: float) -> float:
    return ldexp(1.0, -max(frexp(size)[1], _LEAST_EXPONENT))


@lru_cache(maxsize=32)
def _equal_shares(count: int) -> Array:
    return np.full(count, 1 / count)


def centre_of(values: Array, weights: Array | None) -> Array:
    """Column means over some of the rows, exact for a constant column."""
    first = values[0 if weights is None else weights.argmax()]
    every = len(values) // _CENTRE_ROWS + 1
    gaps = (values if every == 1 else values[::every]) - first
    if weights is None:
        return first + _equal_shares(len(gaps)).dot(gaps)
    # The heaviest row counts too, so that a row that outweighs the rest is the centre.
    return first + weights[::every] @ gaps / max(weights[::every].sum(), weights.max() / every)
