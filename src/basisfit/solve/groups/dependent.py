"""Minimum-norm solutions for groups that clearly lack rank.

Modified Gram-Schmidt with column pivoting does the work of `rank.py` and `minimum_norm.py`. Its
arrays have the groups last, so that each step is a few operations on long vectors.
"""

import numpy as np

from basisfit.model.conversion import shifted_by
from basisfit.numerics import Array
from basisfit.numerics.linalg import nonzero
from basisfit.solve.groups.solved import Solved
from basisfit.solve.unpenalised.minimum_norm import ANY_VALUE, CANCELLED, SIGNIFICANT
from basisfit.solve.unpenalised.rank import TOLERANCE
from basisfit.summary.stack import Stack
from basisfit.summary.thresholds import GROUP_INFLATION

_CLEAR = 8  # A pivot within this factor of the tolerance leaves the rank in doubt.
_SAFE = 1e60  # Products of lengths within this factor of 1 can be squared.


def minimum_norm(stack: Stack) -> Solved:
    model = stack.model
    width = model.width
    free = int(model.intercept)
    count, _, size = stack.factors.shape
    # Beneath each column lie the working coefficients that make it.
    table = np.zeros((2 * width, size, count))
    table[:width] = stack.factors[:, :width].transpose(1, 2, 0)
    largest = np.abs(table[:width]).max(axis=0)
    is_safe = ((largest == 0) | ((largest > 1 / _SAFE) & (largest < _SAFE))).all(axis=0)
    lengths = _lengths(table[:width, :width])
    table[width:, :width] = np.eye(width)[..., None]
    table[:, :width] /= nonzero(lengths)
    dependent = np.ones((width, count), bool)
    units, pivots = _sweep(table, slice(width), dependent, TOLERANCE, free)
    # Powers about one centre may lose a column that a group's own nodes would keep.
    least = TOLERANCE * _CLEAR if model.layout.is_flat else 1 / GROUP_INFLATION
    is_clear = ((pivots < TOLERANCE / _CLEAR) | (pivots > least)).all(axis=0)
    rss = stack.residual_ss + np.square(table[:width, width:]).sum(axis=0).T
    roots = units[width:]
    null = table[width:, :width] * dependent
    null[np.abs(null) < TOLERANCE * _lengths(roots.swapaxes(0, 1))[:, None]] = 0.0

    to_user = np.ascontiguousarray(shifted_by(model, stack.centres).transpose(1, 2, 0))
    table[width:, :width] = null
    table[width:, width:] *= -1
    table[:width] = _times(to_user, table[width:])
    user_null = table[:width, :width]
    user_null[np.abs(user_null) <= CANCELLED * _times(np.abs(to_user), np.abs(null))] = 0.0
    variances = np.square(_times(to_user, roots)).sum(axis=1)
    variances[user_null.any(axis=1)] = np.nan
    _sweep(table, slice(free, width), dependent.copy(), 0.0, 0)
    coef, working = np.split(table[:, width:].transpose(2, 0, 1).copy(), 2, axis=1)
    coef[:, 0] += stack.offsets

    # One mixture of the null vectors stands for all, and one for the empty columns.
    amounts = np.random.default_rng(0).uniform(1, 2, (width, 1))
    scales = np.sqrt(stack.weights) / SIGNIFICANT
    mixtures = np.stack([amounts * (lengths > 0) * scales, amounts * (lengths == 0) * ANY_VALUE], 1)
    return Solved(
        groups=np.arange(count),
        working=working,
        coef=coef,
        variances=variances.T[..., None],
        rss=rss,
        dof=stack.counts[:, None] - width + dependent.sum(axis=0)[:, None],
        roots=roots.transpose(2, 0, 1),
        probes=_times(null, mixtures).transpose(2, 0, 1),
    ).taken(is_safe & is_clear & dependent.any(axis=0) & np.isfinite(coef).all(axis=(1, 2)))


def _sweep(
    table: Array, measured: slice, unused: Array, least: float, fixed: int
) -> tuple[Array, Array]:
    """Takes the longest `unused` column out of all the others, until none is longer than `least`.

    Lengths and angles are those of the `measured` rows. The first `fixed` columns go first. It
    changes `table` and `unused`, and returns the columns taken, at unit length, and their lengths.
    """
    width, count = unused.shape
    each = np.arange(count)
    units = np.zeros((len(table), width, count))
    pivots = np.zeros((width, count))
    for step in range(width):
        lengths = _lengths(table[measured, :width]) * unused
        chosen = np.full(count, step) if step < fixed else lengths.argmax(axis=0)
        pivots[step] = lengths[chosen, each]
        taken = pivots[step] > least
        if not taken.any():
            break
        unused[chosen, each] &= ~taken
        units[:, step] = unit = table[:, chosen, each] * (taken / nonzero(pivots[step]))
        unit = np.ascontiguousarray(unit)
        table -= unit[:, None] * np.einsum("ig,ijg->jg", unit[measured], table[measured])
    return units, pivots


def _lengths(columns: Array) -> Array:
    return np.sqrt(np.einsum("ijg,ijg->jg", columns, columns))


def _times(left: Array, right: Array) -> Array:
    return np.einsum("ijg,jkg->ikg", left, right)
