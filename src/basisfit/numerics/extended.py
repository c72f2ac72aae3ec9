"""About 32 digits from float64 alone. A `Pair` is a value and the rounding error that it lost."""

from typing import TypeAlias

import numpy as np

from basisfit.numerics import Array

Pair: TypeAlias = tuple[Array, Array]


def two_sum(a: Array, b: Array) -> Pair:
    """A sum and its rounding error: TwoSum (Knuth, 1969)."""
    total = a + b
    from_b = total - a
    error = total - from_b
    np.subtract(a, error, out=error)
    np.subtract(b, from_b, out=from_b)
    error += from_b
    return total, error


def _halves(a: Array) -> Pair:
    """Veltkamp's split into two numbers of 26 bits."""
    spread = a * (2.0**27 + 1)
    high = spread - (spread - a)
    return high, a - high


def two_product(a: Array, b: Array) -> Pair:
    """A product and its rounding error (Dekker, 1971)."""
    product = a * b
    a_high, a_low = _halves(a)
    b_high, b_low = _halves(b)
    return product, ((a_high * b_high - product) + a_high * b_low + a_low * b_high) + a_low * b_low


def add(a: Pair, b: Pair) -> Pair:
    total, error = two_sum(a[0], b[0])
    return two_sum(total, error + (a[1] + b[1]))


def multiply(a: Pair, b: Pair) -> Pair:
    product, error = two_product(a[0], b[0])
    return product, error + (a[0] * b[1] + a[1] * b[0])


def power_of_two_above(values: Array) -> Array:
    return np.ldexp(1.0, np.frexp(values)[1])


class SlicedMatrix:
    """A matrix cut into slices of so few bits that BLAS multiplies them exactly.

    The scheme is that of Ozaki, Ogita, Oishi and Rump (2012).
    Products carry `extra_bits` or more beyond float64, relative to their largest terms.
    """

    def __init__(self, matrix: Pair, extra_bits: float) -> None:
        high, low = matrix
        self._bits = (51 - max(high.shape).bit_length()) // 2
        self._depth = max(1, int(-(-extra_bits // self._bits)))
        self._bounds = power_of_two_above(np.abs(high).max(axis=0))
        slices, rests = self._cut(high, self._bounds)
        rests[-1] += low
        self._slices = [*slices, rests[-1]]

    def times(self, right: Pair) -> Pair:
        bounds = self._bounds[:, None]
        largest = power_of_two_above(np.abs(right[0] * bounds).max(axis=0))
        return self._product(self._slices, right, largest / bounds)

    def transposed_times(self, right: Pair) -> Pair:
        bounds = power_of_two_above(np.abs(right[0]).max(axis=0))
        return self._product([part.T for part in self._slices], right, bounds)

    def _cut(self, values: Array, bounds: Array) -> tuple[list[Array], list[Array]]:
        """The slices, and what is left before the first and after each."""
        slices = []
        rests = [values]
        for level in range(1, self._depth + 1):
            rounder = bounds * (0.75 * 2.0 ** (53 - level * self._bits))
            part = rests[-1] + rounder
            part -= rounder
            slices.append(part)
            rests.append(rests[-1] - part)
        return slices, rests

    def _product(self, left: list[Array], right: Pair, bounds: Array) -> Pair:
        slices, rests = self._cut(right[0], bounds)
        error = left[-1] @ right[0]
        for part, rest in zip(left[:-1], rests[:0:-1], strict=True):
            error += part @ (rest + right[1])
        total = left[0] @ slices[0]
        for level in range(1, self._depth):
            # Products of one level lie on one grid, so their sum is exact too.
            exact = np.add.reduce([left[i] @ slices[level - i] for i in range(level + 1)])
            total, lost = two_sum(total, exact)
            error += lost
        return total, error
