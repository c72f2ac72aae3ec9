"""Derivatives of products and compositions. A jet lists a value, then its derivatives in order."""

from collections.abc import Sequence
from math import comb

from basisfit.numerics import Array

Jet = Sequence[Array | float]


def product(first: Jet, second: Jet) -> Jet:
    """Leibniz's rule."""
    return [
        sum(comb(k, j) * first[j] * second[k - j] for j in range(k + 1)) for k in range(len(first))
    ]


def composed(outer: Jet, inner: Jet) -> Jet:
    """Of f(u), from f's derivatives at u and those of u: Faà di Bruno's rule, as (f∘u)' = (f'∘u) u'."""
    if len(inner) == 1:
        return outer[:1]
    return [outer[0], *product(composed(outer[1:], inner[:-1]), inner[1:])]


def power(base: Jet, exponent: Array | float) -> Jet:
    """To a constant exponent."""
    outer = []
    factor: Array | float = 1.0
    for k in range(len(base)):
        # Past a whole exponent the factor is 0, and the power may be infinite.
        outer.append(factor * base[0] ** ((exponent - k) * (factor != 0)))
        factor = factor * (exponent - k)
    return composed(outer, base)
