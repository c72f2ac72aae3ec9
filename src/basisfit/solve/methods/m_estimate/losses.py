"""Huber's loss and the bisquare, as functions of u, the residual over the scale."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from basisfit.errors import counted
from basisfit.numerics import Array
from basisfit.solve.methods.s_estimate import bisquare_slack
from basisfit.solve.noise import Loss

EFFICIENCY = 0.95  # Of both, for Gaussian noise.
OUTLYING = 4  # Scales from the fit.
_FULL_PRESENCE = 0.25  # The bisquare's weight at 3.3 scales.


@dataclass(frozen=True)
class Psi(ABC):
    """The derivative of a loss, which is u²/2 near 0."""

    tuning: float

    @abstractmethod
    def weights(self, u: Array) -> Array:
        """psi(u) / u."""

    @abstractmethod
    def slopes(self, u: Array) -> Array:
        """psi'(u)."""

    @abstractmethod
    def presence(self, weights: Array) -> Array:
        """How far a row's place in x informs the fit: not at all once it is rejected."""


class Huber(Psi):
    def weights(self, u: Array) -> Array:
        return self.tuning / np.maximum(np.abs(u), self.tuning)

    def slopes(self, u: Array) -> Array:
        return (np.abs(u) <= self.tuning).astype(float)

    def presence(self, weights: Array) -> Array:
        return 1 + 0 * weights


class Bisquare(Psi):
    def losses(self, u: Array) -> Array:
        return self.tuning**2 / 6 * (1 - bisquare_slack(u, self.tuning) ** 3)

    def weights(self, u: Array) -> Array:
        return np.square(bisquare_slack(u, self.tuning))

    def slopes(self, u: Array) -> Array:
        slack = bisquare_slack(u, self.tuning)
        return slack * (5 * slack - 4)

    def presence(self, weights: Array) -> Array:
        return np.minimum(weights / _FULL_PRESENCE, 1.0)


HUBER = Huber(1.345)
BISQUARE = Bisquare(4.685061)
PSI: dict[str, Psi] = {"huber": HUBER, "mm": BISQUARE}
_TITLES = {"huber": "Huber's M-estimate", "mm": "MM-estimate"}


@dataclass(frozen=True)
class MLoss(Loss):
    """What an M-estimate found."""

    name: str  # As `loss=` has it.
    scale: float
    outliers: int
    is_exact: bool  # Whether the scale is only rounding error.
    mean_slope: float  # Of psi, over the rows that are present.
    inflation: float  # The working rows' variance, over that of the noise.
    inlier_variance: float  # The variance of the rows that are no outliers, over that of the noise.
    unexplained: float  # The share of the working rows' sum of squares.

    @property
    def psi(self) -> Psi:
        return PSI[self.name]

    @property
    def title(self) -> str:
        return _TITLES[self.name]

    def weights(self, residuals: Array) -> Array:
        return self.psi.weights(residuals / self.scale)

    def hat_weights(self, residuals: Array) -> Array:
        return self.mean_slope / self.inflation * self.psi.presence(self.weights(residuals))

    def __str__(self) -> str:
        far = f"{counted(self.outliers, 'row')} over {OUTLYING} sigma from the fit"
        return f"open to outliers, with {far}"
