"""How much less certain a curve is for its size having been chosen from the same rows.

The unconditional variance of Buckland, Burnham and Augustin (1997), averaged over the rows: each
size's own variance, plus its squared distance from the winner, under Akaike weights. Between nested
fits that distance is the difference in their sums of squares, so no pass is needed.
"""

from collections.abc import Sequence

import numpy as np

from basisfit.io.rows import Tally
from basisfit.numerics import Array
from basisfit.solve.choice.criteria import Scores
from basisfit.solve.choice.evidence import gaussian_log_density

# Unless the winner's bias is clear, a band over 1.6 times as wide follows chance gains of large sizes.
_MOST_WIDENING = 1.6**2
_BUNCHING = 2.0  # Of a squared bias, where it matters, over its mean: it gathers at the ends.


def widening(excesses: Sequence[Array]) -> Array:
    """From the excess variance of each size that was chosen."""
    return np.minimum(1 + sum(excesses), np.maximum(_MOST_WIDENING, 1 + np.max(excesses, axis=0)))


def excess_variance(
    scores: Scores, best: int, tally: Tally, known: Array | None, fixed: int
) -> Array:
    """For each target, as a share of the winner's own variance. `fixed` points have none."""
    rss = np.square(scores.training_rms) * tally.weight
    edf = np.broadcast_to(scores.edf, rss.shape)
    spare = tally.n - edf
    edf = edf - fixed
    losses = edf - gaussian_log_density(rss, tally.n, known)
    # AIC fails where few rows are to spare, and a size that adds no column is no alternative.
    losses[(edf > spare) & (edf > edf[best])] = np.inf
    losses[1:][np.diff(edf, axis=0) == 0] = np.inf
    weights = np.exp(losses.min(axis=0) - losses)
    variance = rss[best] / spare[best] if known is None else known
    gains = (rss[best] - rss) / variance
    added = np.abs(edf - edf[best])
    biases = _BUNCHING * np.maximum(gains - added - np.sqrt(2 * added), 0.0)  # Beyond chance.
    weights /= weights.sum(axis=0) * edf[best]
    excess = (weights * (edf + np.abs(gains))).sum(axis=0) - 1
    most = np.maximum(_MOST_WIDENING - 1, (weights * biases).sum(axis=0))
    return np.where(np.isfinite(excess), np.clip(excess, 0.0, most), 0.0)
