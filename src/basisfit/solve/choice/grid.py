"""The global minimum of a criterion over all penalty strengths."""

import numpy as np
from numpy.polynomial.polynomial import polyder, polyval

from basisfit.numerics import Array
from basisfit.solve.choice.criteria import tie_margin

# In logarithms: this far below the weakest component a penalty changes no digit, and this far
# above the strongest it leaves none that matter.
_BELOW = 34
_ABOVE = 20
_WIDEST = 200
_HALF_WINDOW = 4
_WINDOW = np.arange(-_HALF_WINDOW, _HALF_WINDOW + 1)
_TO_POWERS = np.linalg.inv(np.vander(_WINDOW, increasing=True))
_NEWTON_STEPS = 5


def strength_grid(powers: Array, step: float, *also: float) -> Array:
    """Strengths in equal steps of their logarithm, past a `Spectrum`'s powers and those in `also`."""
    ends = np.log([*powers.flat, *(each for each in also if 0 < each < np.inf)] or [1.0])
    low = max(ends.min(), ends.max() - _WIDEST) - _BELOW
    high = ends.max() + _ABOVE
    return np.exp(low + step * np.arange(int((high - low) / step + 1e-6) + 2))


def global_minimum(strengths: Array, losses: Array) -> tuple[Array, Array]:
    """Each target's nearest grid row and best strength; 0 or infinity where an end is as good.

    The loss is analytic in the logarithm, so a local polynomial places its minimum to about 1e-8.
    """
    fall = losses[:-2] - losses[1:-1]
    rise = losses[2:] - losses[1:-1]
    dips = (fall > 0) & (rise >= 0) & (fall + rise < np.inf)
    depths = losses.copy()  # Dips between grid points could otherwise be ranked wrongly.
    depths[1:-1][dips] -= np.square((rise - fall)[dips]) / (8 * (rise + fall)[dips])
    rows = depths.argmin(axis=0)
    centres = np.clip(rows, _HALF_WINDOW, len(losses) - _HALF_WINDOW - 1)
    window = np.take_along_axis(losses, centres + _WINDOW[:, None], 0)
    heights = np.nan_to_num(window - window[_HALF_WINDOW], nan=0.0, posinf=0.0, neginf=0.0)
    series = _TO_POWERS @ heights
    start = shift = (rows - centres).astype(float)
    for _ in range(_NEWTON_STEPS):
        gradient = polyval(shift, polyder(series), tensor=False)
        curvature = polyval(shift, polyder(series, 2), tensor=False)
        step = np.where(curvature > 0, gradient / curvature, 0.0)
        shift = np.clip(shift - step, start - 1, start + 1)
    best = strengths[centres] * (strengths[1] / strengths[0]) ** shift
    least = depths.min(axis=0)
    weakest = losses[0] <= least + tie_margin(least)
    strongest = losses[-1] <= least + tie_margin(least)
    rows = np.where(strongest, len(losses) - 1, np.where(weakest, 0, rows))
    return rows, np.where(strongest, np.inf, np.where(weakest, 0.0, best))
