"""How much less certain a curve is for its size having been chosen from the same rows.

The unconditional variance of Buckland, Burnham and Augustin (1997), averaged over the rows: each
size's own variance, plus its squared distance from the winner, under Akaike weights. Between nested
fits that distance is the difference in their sums of squares, so no pass is needed.
"""

from collections.abc import Iterable

import numpy as np

from basisfit.io.rows import Tally
from basisfit.numerics import Array
from basisfit.solve.choice.criteria import Scores
from basisfit.solve.choice.evidence import gaussian_log_density

# In simulations, a band over 1.6 times as wide follows chance gains of large sizes, and covers no more.
_MOST_WIDENING = 1.6**2


def widening(excesses: Iterable[Array]) -> Array:
    """From the excess variance of each size that was chosen."""
    return np.minimum(1 + sum(excesses), _MOST_WIDENING)


def excess_variance(scores: Scores, best: int, tally: Tally, known: Array | None) -> Array:
    """For each target, as a share of the winner's own variance."""
    rss = np.square(scores.training_rms) * tally.weight
    edf = np.broadcast_to(scores.edf, rss.shape)
    spare = tally.n - edf
    losses = edf - gaussian_log_density(rss, tally.n, known)
    # AIC fails where few rows are to spare, and a size that adds no column is no alternative.
    losses[(edf > spare) & (edf > edf[best])] = np.inf
    losses[1:][np.diff(edf, axis=0) == 0] = np.inf
    weights = np.exp(losses.min(axis=0) - losses)
    variance = rss[best] / spare[best] if known is None else known
    errors = edf + np.abs(rss - rss[best]) / variance
    ratio = (weights * errors).sum(axis=0) / weights.sum(axis=0) / edf[best]
    return np.where(np.isfinite(ratio), np.maximum(ratio - 1, 0.0), 0.0)
