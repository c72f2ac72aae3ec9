"""Residuals whose size changes with an input."""

from typing import NamedTuple

import numpy as np

from basisfit.inference.notes.residuals import FALSE_ALARM
from basisfit.numerics import Array

_LEAST_ROWS = 15
_LEAST_RATIO = 1.5


class Uneven(NamedTuple):
    along: str
    ratio: float


def uneven_noise(
    axes: dict[str, Array], categories: dict[str, Array], standardised: Array
) -> Uneven | None:
    known = np.isfinite(standardised)
    sizes = np.abs(standardised[known])
    if len(sizes) < _LEAST_ROWS:
        return None
    threshold = FALSE_ALARM / max(len(axes) + len(categories), 1)
    for inputs, check in ((categories, _odd_level), (axes, _trend)):
        for name, values in inputs.items():
            if not np.ptp(values := values[known]):
                continue
            chance, one, other = check(values, sizes)
            low, high = sorted((sizes[one].mean(), sizes[other].mean()))
            if chance < threshold and high > _LEAST_RATIO * low > 0:
                return Uneven(name, high / low)
    return None


def _trend(values: Array, sizes: Array) -> tuple[float, Array, Array]:
    """The chance of such a trend in the sizes, and the rows at either end."""
    from scipy.special import ndtr

    z = np.corrcoef(_ranks(values), np.minimum(sizes, 3))[0, 1] * np.sqrt(len(sizes))
    low, high = np.quantile(values, [0.25, 0.75])
    return 2 * ndtr(-abs(z)), values <= low, values >= high


def _odd_level(values: Array, sizes: Array) -> tuple[float, Array, Array]:
    """The chance that any level's sizes rank so far from the rest, then its rows and the rest."""
    from scipy.special import ndtr

    _, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    ranks = _ranks(sizes)
    n = len(sizes)
    sums = np.bincount(codes, ranks - ranks.mean())
    z = np.abs(sums) / np.sqrt(ranks.var(ddof=1) * counts * (n - counts) / n)
    tests = len(z) if len(z) > 2 else 1  # Two levels make one comparison.
    return 2 * tests * ndtr(-z.max()), codes == z.argmax(), codes != z.argmax()


def _ranks(values: Array) -> Array:
    ordered = np.sort(values)
    return np.searchsorted(ordered, values) + np.searchsorted(ordered, values, "right")
