"""Which working columns are independent, judged at unit length so that units never matter.

A triangular factor with a small enough inverse has full rank. Any other is factored again by QR with
column pivoting (Businger and Golub 1965, Numer. Math. 7, 269-276): R P = Q [T, rest; 0, 0]. The
columns of T are the basic ones, and the dependent ones are those times T⁻¹ rest. Of many columns,
only those with small pivots are moved, if that leaves no doubt of the rank.
"""

from typing import NamedTuple

import numpy as np
import scipy.linalg

from basisfit.numerics import Array
from basisfit.numerics.linalg import (
    cholesky,
    column_squares,
    inflation_of,
    inverse_norm,
    invert_upper,
    nonzero,
    norms,
    solve_upper,
    triangularise,
)
from basisfit.summary.summary import Reduced, Summary

TOLERANCE = 2e-13  # Of a unit column. Condition numbers up to 1e12 count as full rank.
_CLEARLY_INDEPENDENT = 1e4  # Of 1 / (least singular value), where a Gram matrix can be trusted.
_MANY_COLUMNS = 256  # From here, pivoting them all takes longer than the rest of a fit.


class Pivoted(NamedTuple):
    """Unit columns `dependent` equal unit columns `basic` @ `weights`."""

    basic: Array
    dependent: Array
    weights: Array


class Rank(NamedTuple):
    """`reduced` has independent rows only, and its factor @ `root` is the identity."""

    reduced: Reduced
    root: Array
    lengths: Array  # Of the working columns.
    inflation: float  # An upper bound of 1 / (least singular value) of the basic unit columns.
    pivoted: Pivoted | None = None  # None at full rank.


def find_rank(summary: Summary) -> Rank:
    return rank_of(summary.reduced, summary.design.model.intercept)


def rank_of(reduced: Reduced, intercept: bool) -> Rank:
    lengths = norms(reduced.factor, 0)
    is_large = len(reduced.factor) == len(lengths) >= _MANY_COLUMNS
    is_singular = is_large and (np.abs(reduced.factor.diagonal()) <= TOLERANCE * lengths).any()
    root = None if is_singular else invert_upper(reduced.factor)
    if root is not None and (inflation := inflation_of(root, lengths)) < 0.5 / TOLERANCE:
        return Rank(reduced, root, lengths, inflation)
    if is_large and (rank := _by_deflation(reduced, lengths)) is not None:
        return rank
    return _by_pivoting(reduced, lengths, int(intercept))


def independent_rows(summary: Summary) -> tuple[Reduced, Array | None]:
    """`find_rank`'s `reduced` and `root`. Straight terms on clearly independent rows get no root."""
    factor = summary.reduced.factor
    rows, width = factor.shape
    if (2 * rows < width or rows == width) and summary.design.model.layout.is_flat:
        unit = factor / nonzero(norms(factor, 0))
        triangle = unit if rows == width else cholesky(unit @ unit.T)
        if triangle is not None and inverse_norm(triangle) < _CLEARLY_INDEPENDENT:
            return summary.reduced, None
    rank = find_rank(summary)
    return rank.reduced, rank.root


def _by_deflation(reduced: Reduced, lengths: Array) -> Rank | None:
    """None unless the columns with small pivots depend on the others, and those are independent."""
    factor, targets, residual_ss = reduced
    is_basic = np.abs(factor.diagonal()) * _CLEARLY_INDEPENDENT > lengths
    rank = np.count_nonzero(is_basic)
    order = np.argsort(~is_basic, kind="stable")
    unit = factor.T[order].T
    unit /= nonzero(lengths)[order]
    unit, targets, _ = triangularise(unit, targets.copy())
    if not rank or norms(unit[rank:, rank:], 0).max(initial=0.0) > TOLERANCE:
        return None
    inverse = invert_upper(unit[:rank, :rank])
    if inverse is None or not inflation_of(inverse, np.ones(rank)) < _CLEARLY_INDEPENDENT:
        return None
    return _from_triangle(Reduced(unit, targets, residual_ss), inverse, order, lengths)


def _by_pivoting(reduced: Reduced, lengths: Array, fixed: int) -> Rank:
    """Pivoted QR, with the first `fixed` columns (the intercept) left in place."""
    factor, targets, residual_ss = reduced
    unit = factor / nonzero(lengths)
    order = np.arange(len(lengths))
    targets = targets.copy()
    if min(unit.shape) > fixed:
        rotation, triangle, pivots = scipy.linalg.qr(
            unit[fixed:, fixed:], mode="economic", pivoting=True, check_finite=False
        )
        order[fixed:] = pivots + fixed
        unit = unit[:, order]
        unit[fixed:, fixed:] = triangle
        targets[fixed:] = rotation.T @ targets[fixed:]
    rank = int((np.abs(unit.diagonal()) > TOLERANCE).sum())
    inverse = solve_upper(unit[:rank, :rank], np.eye(rank))
    return _from_triangle(Reduced(unit, targets, residual_ss), inverse, order, lengths)


def _from_triangle(ordered: Reduced, inverse: Array, order: Array, lengths: Array) -> Rank:
    """From unit columns in this order, and the inverse of the basic ones' triangle."""
    unit, targets, residual_ss = ordered
    rank = len(inverse)
    basic = order[:rank]
    dependent = order[rank:]
    triangle = unit[:rank, :rank]
    rest = unit[:rank, rank:]
    root = np.zeros((len(lengths), rank))
    root[basic] = inverse / lengths[basic, None]
    kept = unit[:rank].T[np.argsort(order)].T
    kept *= lengths
    reduced = Reduced(kept, targets[:rank], residual_ss + column_squares(targets[rank:]))
    pivoted = None
    if len(dependent):
        pivoted = Pivoted(basic, dependent, _without_noise(triangle, inverse, rest))
    return Rank(reduced, root, lengths, inflation_of(root, lengths), pivoted)


def _without_noise(triangle: Array, inverse: Array, rest: Array) -> Array:
    """triangle⁻¹ @ rest, with exact zeros for the columns that take no part in a dependence."""
    weights = solve_upper(triangle, rest)
    sizes = np.abs(weights)
    noise = sizes < TOLERANCE * norms(inverse, 1)[:, None]
    if noise.any():
        harmless = norms(triangle @ np.where(noise, weights, 0.0), 0) < 4 * TOLERANCE
        weights[noise & (harmless | (sizes < TOLERANCE / 8))] = 0.0
        # Between nearly parallel columns, the noise on one is offset by that on the other.
        for j in np.flatnonzero(~harmless):
            kept = triangle[:, ~noise[:, j]]
            again = np.linalg.lstsq(kept, rest[:, j])[0]
            if np.linalg.norm(rest[:, j] - kept @ again) < 4 * TOLERANCE:
                weights[:, j] = 0.0
                weights[~noise[:, j], j] = again
    return weights
