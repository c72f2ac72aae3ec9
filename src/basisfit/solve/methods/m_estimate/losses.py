"""Huber's loss and the bisquare, as functions of u, the residual over the scale."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from basisfit.errors import counted
from basisfit.numerics import Array
from basisfit.solve.methods.s_estimate import bisquare_slack
from basisfit.solve.noise import Loss

EFFICIENCY = 0.95  # Of both, for Gaussian noise.
OUTLYING = 3  # Scales from the fit.
_HUBER_TUNING = 1.345
_BISQUARE_TUNING = 4.685061
_FULL_PRESENCE = 0.25  # The bisquare's weight at 3.3 scales.


class Psi(ABC):
    """The derivative of a loss."""

    title: ClassVar[str]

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
    title = "Huber's M-estimate"

    def weights(self, u: Array) -> Array:
        return _HUBER_TUNING / np.maximum(np.abs(u), _HUBER_TUNING)

    def slopes(self, u: Array) -> Array:
        return (np.abs(u) <= _HUBER_TUNING).astype(float)

    def presence(self, weights: Array) -> Array:
        return 1 + 0 * weights


class Bisquare(Psi):
    title = "the MM-estimate"

    def weights(self, u: Array) -> Array:
        return np.square(bisquare_slack(u, _BISQUARE_TUNING))

    def slopes(self, u: Array) -> Array:
        slack = bisquare_slack(u, _BISQUARE_TUNING)
        return slack * (5 * slack - 4)

    def presence(self, weights: Array) -> Array:
        return np.minimum(weights / _FULL_PRESENCE, 1.0)


PSI: dict[str, Psi] = {"huber": Huber(), "mm": Bisquare()}


@dataclass(frozen=True)
class MLoss(Loss):
    """What an M-estimate found."""

    name: str  # As `loss=` has it.
    scale: float
    outliers: int
    summary_weight: float  # Of a row that is fully present.
    unexplained: float

    def weights(self, residuals: Array) -> Array:
        return PSI[self.name].weights(residuals / self.scale)

    def hat_weights(self, residuals: Array) -> Array:
        return self.summary_weight * PSI[self.name].presence(self.weights(residuals))

    def slopes(self, residuals: Array) -> Array:
        return PSI[self.name].slopes(residuals / self.scale)

    def __str__(self) -> str:
        return (
            f"allowed outliers by {PSI[self.name].title}, with {counted(self.outliers, 'row')} "
            f"over {OUTLYING} sigma from the fit"
        )
