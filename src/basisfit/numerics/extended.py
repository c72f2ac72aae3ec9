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
    spread -= spread - a
    return spread, a - spread


def two_product(a: Array, b: Array) -> Pair:
    """A product and its rounding error (Dekker, 1971)."""
    product = a * b
    a_high, a_low = _halves(a)
    b_high, b_low = _halves(b)
    error = a_high * b_high
    error -= product
    error += a_high * b_low
    error += a_low * b_high
    error += a_low * b_low
    return product, error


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
    The matrix is overwritten.
    """

    def __init__(self, matrix: Pair, extra_bits: float) -> None:
        high, low = matrix
        self._bits = (51 - max(high.shape).bit_length()) // 2
        self._depth = max(1, int(-(-extra_bits // self._bits)))
        self._bounds = power_of_two_above(np.maximum(high.max(axis=0), -high.min(axis=0)))
        self._slices = []
        for level in range(1, self._depth + 1):
            self._slices.append(self._slice(high, self._bounds, level))
            high -= self._slices[-1]
        high += low
        self._slices.append(high)

    def times(self, right: Pair) -> Pair:
        bounds = self._bounds[:, None]
        largest = power_of_two_above(np.abs(right[0] * bounds).max(axis=0))
        return self._product(self._slices, right, largest / bounds)

    def transposed_times(self, right: Pair) -> Pair:
        bounds = power_of_two_above(np.abs(right[0]).max(axis=0))
        return self._product([part.T for part in self._slices], right, bounds)

    def _slice(self, values: Array, bounds: Array, level: int) -> Array:
        rounder = bounds * (0.75 * 2.0 ** (53 - level * self._bits))
        part = values + rounder
        part -= rounder
        return part

    def _cut(self, values: Array, bounds: Array) -> tuple[list[Array], list[Array]]:
        """The slices, and what is left before the first and after each."""
        slices = []
        rests = [values]
        for level in range(1, self._depth + 1):
            slices.append(self._slice(rests[-1], bounds, level))
            rests.append(rests[-1] - slices[-1])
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
