"""The log evidence, or marginal likelihood: log ∫ p(y | b) p(b) db.

Unpenalised coefficients have a flat prior, and an unknown noise variance is set to maximise it.
"""

import numpy as np

from basisfit.io.rows import Tally
from basisfit.numerics import Array


def gaussian_log_density(
    squares: Array, count: int | Array, variance: float | Array | None = None
) -> Array:
    """Of `count` independent values with this sum of squares; by default at the best variance."""
    if variance is None:
        return -count / 2 * (np.log(2 * np.pi * squares / count) + 1)
    return -(count * np.log(2 * np.pi * variance) + squares / variance) / 2


def g_prior_evidence(
    rss: Array,
    explained: Array,
    rank: int | Array,
    tally: Tally,
    intercept: bool,
    variance: Array | None = None,
) -> Array:
    """Under the g-prior (Zellner 1986), whose covariance is g times the least-squares one.

    g is the best value of n or more. Holding it at n would stop a very precise signal from ever
    earning another term, and letting it fall to 0 would let pure noise earn some.
    """
    count = tally.n - intercept
    terms = rank - intercept
    noise = rss / (count - terms) if variance is None else variance
    g = np.where(terms > 0, np.fmax(explained / np.maximum(terms, 1) / noise - 1, tally.n), 0.0)
    density = gaussian_log_density(rss + explained / (1 + g), count, variance)
    evidence = np.where(np.isinf(g), np.inf, density - terms / 2 * np.log1p(g))
    return evidence + (tally.log_weight - intercept * np.log(tally.weight)) / 2
