"""Which working columns are independent, judged at unit length so that units never matter."""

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
)
from basisfit.summary.summary import Reduced, Summary

TOLERANCE = 2e-13  # Of a unit column. Condition numbers up to 1e12 count as full rank.


class Pivoted(NamedTuple):
    """Unit columns `dependent` equal unit columns `basic` @ `weights`."""

    basic: Array
    dependent: Array
    weights: Array


class Rank(NamedTuple):
    """`reduced` has independent rows only, and its factor @ `root` is the identity."""

    reduced: Reduced
    root: Array
    lengths: Array
    inflation: float  # An upper bound of 1 / (least singular value) of the basic unit columns.
    pivoted: Pivoted | None = None


def find_rank(summary: Summary) -> Rank:
    return rank_of(summary.reduced, summary.design.model.intercept)


def rank_of(reduced: Reduced, intercept: bool) -> Rank:
    lengths, root = norms(reduced.factor, 0), invert_upper(reduced.factor)
    if root is not None and (inflation := inflation_of(root, lengths)) < 0.5 / TOLERANCE:
        return Rank(reduced, root, lengths, inflation)
    return _by_pivoting(reduced, lengths, int(intercept))


def independent_rows(summary: Summary) -> tuple[Reduced, Array | None]:
    """As `find_rank` gives them. Wide rows that are clearly independent need no pivoting, nor a root."""
    factor = summary.reduced.factor
    if 2 * len(factor) < factor.shape[1] and summary.design.model.layout.is_flat:
        unit = factor / nonzero(norms(factor, 0))
        lower = cholesky(unit @ unit.T)
        if lower is not None and inverse_norm(lower) < 1e4:
            return summary.reduced, None
    rank = find_rank(summary)
    return rank.reduced, rank.root


def _by_pivoting(reduced: Reduced, lengths: Array, fixed: int) -> Rank:
    """Pivoted QR, with the intercept kept first."""
    factor, targets, residual_ss = reduced
    unit, order = factor / nonzero(lengths), np.arange(len(lengths))
    targets = targets.copy()
    if min(unit.shape) > fixed:
        rotation, triangle, pivots = scipy.linalg.qr(
            unit[fixed:, fixed:], mode="economic", pivoting=True, check_finite=False
        )
        order[fixed:] = pivots + fixed
        unit = unit[:, order]
        unit[fixed:, fixed:], targets[fixed:] = triangle, rotation.T @ targets[fixed:]
    rank = int((np.abs(unit.diagonal()) > TOLERANCE).sum())
    basic, triangle, rest = order[:rank], unit[:rank, :rank], unit[:rank, rank:]
    root, kept = np.zeros((len(lengths), rank)), np.empty((rank, len(lengths)))
    inverse = solve_upper(triangle, np.eye(rank))
    root[basic] = inverse / lengths[basic, None]
    kept[:, order] = unit[:rank] * lengths[order]
    reduced = Reduced(kept, targets[:rank], residual_ss + column_squares(targets[rank:]))
    pivoted = None
    if rank < len(lengths):
        pivoted = Pivoted(basic, order[rank:], _without_noise(triangle, inverse, rest))
    return Rank(reduced, root, lengths, inflation_of(root, lengths), pivoted)


def _without_noise(triangle: Array, inverse: Array, rest: Array) -> Array:
    """triangle⁻¹ @ rest, with exact zeros for the columns that take no part in a dependence."""
    weights = solve_upper(triangle, rest)
    sizes = np.abs(weights)
    noise = sizes < TOLERANCE * norms(inverse, 1)[:, None]
    if noise.any():
        harmless = norms(triangle @ np.where(noise, weights, 0.0), 0) < 4 * TOLERANCE
        weights[noise & (harmless | (sizes < TOLERANCE / 8))] = 0.0
    return weights
