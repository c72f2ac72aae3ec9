"""Many candidate fits that shrink the same orthonormal basis by different amounts."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from basisfit.numerics import Array
from basisfit.summary.summary import Summary


class ShrinkagePath(NamedTuple):
    """Candidate c has the coefficients kept[:, c] * scores, in a basis of functions.

    These are orthonormal on the rows. `lost` is 1 - `kept`, but accurate where tiny.
    Results are (candidates, targets).
    """

    summary: Summary
    values: Callable[[Array], Array]  # Of each function, on rows of working columns.
    scores: Array  # The least-squares coefficients, (rank, targets).
    residual_ss: Array  # Of the fit that keeps every score whole.
    kept: Array  # The share of each score, (rank, candidates).
    lost: Array
    evidence: Array | None = None
    on_own_rows: Array | None = None  # The values, where they are known and fit every row.

    def rss(self) -> Array:
        """The residual sum of squares. It is never below rounding error, so that exact fits tie."""
        rss = self.residual_ss + np.square(self.lost.T) @ np.square(self.scores)
        return np.maximum(rss, self.summary.rounding_squares())

    def dof(self) -> Array:
        """The residual degrees of freedom: n - trace(hat matrix)."""
        return (self.summary.tally.n - len(self.lost) + self.lost.sum(axis=0))[:, None]
