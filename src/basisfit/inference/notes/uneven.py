"""Residuals whose size changes with an input: a score test of Breusch and Pagan's kind, on ranks."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from basisfit.inference.notes.residuals import FITTED, WeightedResiduals, orthonormal, span_of
from basisfit.numerics import Array
from basisfit.numerics.statistics import doubled_ranks
from basisfit.solve.variance.gate import replicates_p_value

_LEAST_ROWS = 15
_LEAST_RATIO = 1.5
_CLIP = 3.5  # In median sizes, so that a few outliers make no trend.
_LEVELS = {1: 0.7, 2: 0.2, 4: 0.1}  # The share of the false alarms, by the degree of the trend.
_ROWS_PER_KNOT = 20
_MOST_KNOTS = 12
_SCORING_STEPS = 12
_MOST_COMPARED = 3
_ENDS = (0.1, 0.9)  # Of the rows, by their noise.


class Uneven(NamedTuple):
    along: str
    p_value: float  # With Bonferroni's allowance for the inputs that were tried.
    sizes: Array  # Each row's noise, up to a factor.
    by_level: bool

    @property
    def ratio(self) -> float:
        low, high = np.quantile(self.sizes, (0, 1) if self.by_level else _ENDS)
        return float(high / low)

    def refined(self, rows: WeightedResiduals, standardised: Array) -> "Uneven":
        """From the residuals of a fit that these sizes weighted, whose error hides less."""
        return self._replace(sizes=self.sizes * _sizes_along(rows, self.along, standardised))


def uneven_noise(rows: WeightedResiduals, standardised: Array, level: float) -> Uneven | None:
    """Along the likeliest input of those whose p-value is below the level. NaN leaves a row out."""
    known = np.isfinite(standardised)
    sizes = np.abs(standardised[known])
    if len(sizes) < _LEAST_ROWS or not (median := np.median(sizes)):
        return None
    clipped = np.minimum(sizes, _CLIP * median)
    inputs = rows.categories | rows.axes
    p_values = {
        name: (_trend if name in rows.axes else _odd_level)(values[known], clipped) * len(inputs)
        for name, values in inputs.items()
        if np.ptp(values[known]) and np.ptp(clipped)
    }
    for name in p_values.keys() & rows.axes.keys() if len(inputs) == 1 else ():
        p_values[name] = min(p_values[name], replicates_p_value(rows.values, inputs[name]) or 1.0)
    found = [
        Uneven(name, p_values[name], _sizes_along(rows, name, standardised), name not in rows.axes)
        for name in sorted(p_values, key=p_values.__getitem__)[:_MOST_COMPARED]
        if p_values[name] < level
    ]
    if not found:
        return None
    # By likelihood. The fitted value often just repeats an input, which is the better one to name.
    uneven = min(found, key=lambda each: np.log(each.sizes).sum() + 2 * (each.along == FITTED))
    return uneven if uneven.ratio > _LEAST_RATIO else None


def _trend(values: Array, sizes: Array) -> float:
    """The p-value of a polynomial trend of the sizes in the ranks."""
    from scipy.special import fdtrc

    n = len(sizes)
    centred = sizes - sizes.mean()
    powers = np.vander(doubled_ranks(values) / n - 1, max(_LEVELS) + 1, increasing=True)[:, 1:]
    powers -= powers.mean(axis=0)
    p_values = []
    for degree, share in _LEVELS.items():
        span = orthonormal(powers[:, :degree], 1e-8)
        explained = np.square(centred @ span).sum()
        added = span.shape[1]
        f = explained / added / ((centred @ centred - explained) / (n - 1 - added))
        p_values.append(fdtrc(added, n - 1 - added, abs(f)) / share)
    return float(min(p_values))


def _odd_level(values: Array, sizes: Array) -> float:
    """The p-value of the level whose sizes rank furthest from the rest."""
    from scipy.special import ndtr

    _, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    ranks = doubled_ranks(sizes)
    n = len(sizes)
    sums = np.bincount(codes, ranks - ranks.mean())
    z = np.abs(sums) / np.sqrt(ranks.var(ddof=1) * counts * (n - counts) / n)
    tests = len(z) if len(z) > 2 else 1  # Two levels make one comparison.
    return float(2 * tests * ndtr(-z.max()))


def _sizes_along(rows: WeightedResiduals, along: str, standardised: Array) -> Array:
    """Fisher scoring for a gamma regression with a log link, clipped so that it resists outliers."""
    smooth = _by_rank(rows.axes[along]) if along in rows.axes else _by_level(rows.categories[along])
    sizes = np.abs(standardised) / (np.nanmedian(np.abs(standardised)) or 1.0)
    logs = smooth(np.nan_to_num(np.log(sizes + 0.05)))
    for _ in range(_SCORING_STEPS):
        logs += smooth(np.nan_to_num(np.minimum(sizes / np.exp(logs), _CLIP) - 1)) / 2
    return np.exp(logs)


def _by_rank(values: Array) -> Callable[[Array], Array]:
    """A broken line in the ranks. The normal scores let it go on rising along a long tail."""
    from scipy.special import ndtri

    shares = doubled_ranks(values) / (2 * len(values))
    knots = np.linspace(0, 1, np.clip(len(values) // _ROWS_PER_KNOT + 1, 3, _MOST_KNOTS))
    hats = [np.interp(shares, knots, unit) for unit in np.eye(len(knots))]
    span = span_of(np.column_stack([*hats, ndtri(shares)]))
    return lambda scores: span @ (scores @ span)


def _by_level(values: Array) -> Callable[[Array], Array]:
    """Each level's mean, drawn towards 0 as if by one more row."""
    _, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    return lambda scores: (np.bincount(codes, scores) / (counts + 1))[codes]
