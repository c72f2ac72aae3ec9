"""Every window's coefficients and errors, stacked."""

from typing import NamedTuple

import numpy as np

from basisfit.inference.groups.results import NO_ROWS, NO_SPARE_ROWS, rank_flag
from basisfit.inference.prediction.predictive import usable_dof
from basisfit.numerics import Array

NOT_FULL = -1  # In place of a rank.


class Estimates(NamedTuple):
    """Windows come first and targets last."""

    coef: Array
    stderr: Array
    sigma: Array
    n: Array
    rank: Array

    @staticmethod
    def unfilled(n: Array, width: int, targets: int) -> "Estimates":
        coef, stderr = (np.empty((len(n), width, targets)) for _ in range(2))
        return Estimates(coef, stderr, np.empty((len(n), targets)), n, np.empty(len(n), np.int32))

    def put(
        self,
        places: Array | slice,
        coef: Array,
        errors: Array,
        rss: Array,
        rank: Array,
        *,
        known_noise: bool,
    ) -> None:
        """`errors` are those of the coefficients at unit noise."""
        sigma = np.sqrt(rss / usable_dof(self.n[places] - rank)[:, None])
        self.coef[places] = coef
        self.stderr[places] = errors[:, :, None] * (1.0 if known_noise else sigma[:, None])
        self.sigma[places] = sigma
        self.rank[places] = rank

    def blank(self, places: Array, rank: int) -> None:
        self.coef[places] = self.stderr[places] = self.sigma[places] = np.nan
        self.rank[places] = rank

    def copy(self, sources: Array, places: Array) -> None:
        for array in self:
            array[places] = array[sources]

    def taken(self, rows: slice) -> "Estimates":
        return Estimates(*(array[rows] for array in self))

    def flagged(self, *, known_noise: bool) -> Array:
        """The rows whose windows are full and yet lack a whole fit."""
        width = self.coef.shape[1]
        least = width if known_noise else width + 1
        return np.flatnonzero(((self.rank < width) | (self.n < least)) & (self.rank != NOT_FULL))

    def flags(self, *, known_noise: bool) -> list[str]:
        width = self.coef.shape[1]
        texts = [*(rank_flag(rank, width) for rank in range(width)), NO_SPARE_ROWS, NO_ROWS, ""]
        codes = np.full(len(self.n), -1)
        rows = self.flagged(known_noise=known_noise)
        codes[rows] = np.where(self.n[rows], self.rank[rows], -2)
        return np.array(texts, object)[codes].tolist()
