"""Whether the noise clearly varies, by rank tests that outliers and heavy tails cannot sway.

The scores are those of Fligner and Killeen (1976). What they show must hold again for the
differences between neighbours, which a curve's misfit and slow drifts of the noise do not reach.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from basisfit.numerics import Array
from basisfit.numerics.statistics import neighbour_correlation

_LEVEL = 0.005  # For all the variables together.
_SECOND_LEVEL = 0.02
_FINE_BINS = 12
_COARSE_BINS = 4
_ROWS_PER_BIN = 5
_SECOND_LOOKS = 3
# Overlapping second differences have correlated scores, whose sums vary this much more.
_OVERLAP = 1.8
_LEAST_ROUGHNESS = 0.05  # Differences that are smaller, beside the residuals, show a misfit.
_TIE = 1e-9
_MOST_REPLICATED_ROWS = 200
_LEAST_SETS = 4
_PRIOR_DOF = 6  # What the floor under the logs' scatter is worth.


class Variable(NamedTuple):
    """What the noise may vary with."""

    name: str | None  # None for the mean.
    values: Array
    levels: int = 0  # Of a category.


def p_values(residuals: Array, variables: Sequence[Variable]) -> Array:
    """For each variable, of the hypothesis that the residuals' size does not depend on it."""
    scores = _scores(residuals)
    return np.array([_p_value(scores, variable) for variable in variables])


def clear_p_value(residuals: Array, variables: Sequence[Variable]) -> float | None:
    """For all the variables together; None unless the evidence is clear."""
    found = p_values(residuals, variables) * len(variables)
    suspects = [i for i in np.argsort(found)[:_SECOND_LOOKS] if found[i] < _LEVEL]
    if not suspects:
        return None
    orders = [np.argsort(each.values, kind="stable") for each in variables]
    for index in suspects:
        # Neighbours along the variable; along the only input; and along the rows, if they drift.
        along = [orders[index]]
        drifting = _most_correlated(residuals, [np.arange(len(residuals)), *orders])
        along += [] if drifting is None else [drifting]
        if all(_holds_for_differences(residuals, order, variables[index]) for order in along):
            return float(found[index])
    return None


def replicates_p_value(residuals: Array, mean: Array) -> float | None:
    """Of a trend in the log variance of replicates along the mean; None unless it is clear.

    Ranks say little in a small calibration, whose replicates show the noise whatever the curve.
    """
    from scipy.special import digamma, stdtr, zeta

    if len(mean) > _MOST_REPLICATED_ROWS:
        return None
    codes = np.unique_inverse(mean).inverse_indices
    counts = np.bincount(codes)
    if np.count_nonzero(counts > 1) < _LEAST_SETS:
        return None
    deviations = residuals - (np.bincount(codes, residuals) / counts)[codes]
    squares = np.bincount(codes, np.square(deviations))
    used = (counts > 1) & (squares > _TIE**2 * squares.max())  # Equal readings were rounded.
    if (dof := np.count_nonzero(used) - 2) < _LEAST_SETS - 2:
        return None
    halves = (counts[used] - 1) / 2
    # Of the weights: a log chi-squared has the trigamma for its variance.
    roots = zeta(2, halves) ** -0.5
    design = np.column_stack([roots, roots * np.flatnonzero(used)])
    scores = np.linalg.qr(design, mode="complete").Q.T @ (
        roots * (np.log(squares[used]) - digamma(halves))
    )
    # Heavy tails scatter the logs more than that, and chance may scatter them less.
    t = scores[1] / np.sqrt(max(np.square(scores[2:]).mean(), 1.0))
    p_value = 2 * float(stdtr(dof + _PRIOR_DOF, -abs(t)))
    return p_value if p_value < _LEVEL else None


def _most_correlated(residuals: Array, orders: list[Array]) -> Array | None:
    """The order in which neighbours are most alike, if they clearly are."""
    signs = np.sign(residuals)
    alike = [neighbour_correlation(signs[order]) for order in orders]
    return orders[int(np.argmax(alike))] if max(alike) > 3 / np.sqrt(len(signs)) else None


def _holds_for_differences(residuals: Array, order: Array, variable: Variable) -> bool:
    differences = np.diff(residuals[order], 2) / np.sqrt(6)
    if np.abs(differences).mean() < _LEAST_ROUGHNESS * np.abs(residuals).mean():
        return False
    middles = variable._replace(values=variable.values[order[1:-1]])
    return _p_value(_scores(differences) / np.sqrt(_OVERLAP), middles) < _SECOND_LEVEL


def _scores(residuals: Array) -> Array:
    """Half-normal scores of their sizes, with mean 0 and variance 1. Ties share a score."""
    sizes = np.abs(residuals)
    order = sizes.argsort()
    ranked = _half_normal(len(sizes))
    rising = sizes[order]
    rises = rising[1:] > rising[:-1] * (1 + _TIE)
    if not rises.all():
        ties = np.append(0, rises.cumsum())
        ranked = (np.bincount(ties, ranked) / np.bincount(ties))[ties]
    scores = np.empty(len(sizes))
    scores[order] = ranked
    return scores


@lru_cache(maxsize=8)
def _half_normal(count: int) -> Array:
    from scipy.special import ndtri

    scores = ndtri(0.5 + np.arange(1, count + 1) / (2 * count + 2))
    return (scores - scores.mean()) / scores.std(ddof=1)


def _p_value(scores: Array, variable: Variable) -> float:
    """Between a category's levels; or the least of three: a trend, and coarse and fine bins."""
    if variable.levels:
        codes = variable.values.astype(np.intp)
        return _between(np.bincount(codes, scores), np.bincount(codes))
    count = len(scores)
    bins = _FINE_BINS if count >= _FINE_BINS * _ROWS_PER_BIN else _COARSE_BINS
    rising = np.sort(variable.values)
    edges = rising[np.arange(1, bins) * count // bins]
    # Values that tie with an edge may be many, and then need a bin apart from those on both sides.
    codes = edges.searchsorted(variable.values, "right")
    if edges[0] == rising[0]:
        codes = np.where(variable.values == rising[0], 0, codes)
    sums = np.bincount(codes, scores, bins)
    counts = np.bincount(codes, minlength=bins)
    ranks = counts.cumsum() - (counts + count) / 2
    spread = counts @ (ranks * ranks)
    found = [_tail(1, (ranks @ sums) ** 2 / spread) if spread else 1.0, _between(sums, counts)]
    if bins > _COARSE_BINS:
        coarse = (each.reshape(_COARSE_BINS, -1).sum(axis=1) for each in (sums, counts))
        found.append(_between(*coarse))
    return min(found) * len(found)


def _between(sums: Array, counts: Array) -> float:
    groups = int(np.count_nonzero(counts))
    return _tail(groups - 1, float(sums @ (sums / np.maximum(counts, 1)))) if groups > 1 else 1.0


def _tail(dof: int, chi_squared: float) -> float:
    from scipy.special import chdtrc

    return float(chdtrc(dof, chi_squared))
