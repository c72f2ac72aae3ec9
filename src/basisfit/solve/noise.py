"""What a fit found out about its noise, in parts that each method supplies.

A part is a frozen dataclass of numbers, text, arrays, bases, solutions and tuples of these, which
is all that saving it needs.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from html import escape
from typing import ClassVar

import numpy as np

from basisfit.numerics import Array


class NoisePart(ABC):
    kinds: ClassVar[dict[str, type["NoisePart"]]] = {}  # By the name in saved files.
    no_second_look: ClassVar[str | None] = None  # An option that `robust` and `diagnostics` lack.

    def __init_subclass__(cls) -> None:
        NoisePart.kinds[cls.__name__] = cls

    @abstractmethod
    def __str__(self) -> str:
        """A phrase that can follow "The noise is"."""


class VarianceFunction(NoisePart):
    """The variance of a row, relative to that of the fit's noise at weight 1."""

    @property
    def columns(self) -> tuple[str, ...]:
        """The inputs and side columns that it reads."""
        return ()

    @abstractmethod
    def __call__(self, columns: Mapping[str, Array], mean: Array) -> Array:
        """A value for each row. A side column that is not among `columns` is taken as typical."""

    def for_new_rows(self, columns: Mapping[str, Array], mean: Array) -> Array | float:
        """With an allowance for having estimated the function. One number stands for all rows."""
        return self(columns, mean)


@dataclass(frozen=True, eq=False)
class OfOneVariable(NoisePart):
    """A function of one input, or of the mean where `column` is None."""

    column: str | None

    @property
    def columns(self) -> tuple[str, ...]:
        return () if self.column is None else (self.column,)

    def values(self, columns: Mapping[str, Array], mean: Array) -> Array:
        return mean if self.column is None else columns[self.column]

    def __str__(self) -> str:
        return self.column or "the mean"


class Correlation(NoisePart):
    """How the rows' noise is correlated."""

    rho: float | None = None


class Scatter(NoisePart):
    """How new rows lie about a curve that is not their mean."""

    @abstractmethod
    def sizes(self, x: Array) -> Array:
        """The noise's standard deviation at these inputs, relative to the fit's."""

    @abstractmethod
    def quantiles(self, shares: Array) -> Array:
        """Of a row's distance above the curve, in standard deviations of its noise."""


class Loss(NoisePart):
    """What was minimised, where that was not the sum of squares."""

    @abstractmethod
    def weights(self, residuals: Array) -> Array:
        """Each row's weight in the fit, from its residual times the root of its precision."""

    def hat_weights(self, residuals: Array) -> Array:
        """The same for its weight in the solution's summary, from which leverages come."""
        return 1 + 0 * residuals


@dataclass(frozen=True, eq=False)
class CheckLoss(Loss):
    """That of a quantile. Its curve is no mean, so what rests on Gaussian noise does not apply."""

    q: float
    total: float  # At the minimum, without any penalty.
    log_likelihood: float  # Under the asymmetric Laplace distribution, whose fit this is.
    sparsity: float  # The reciprocal of the noise's density at the curve, at weight 1.
    scatter: Scatter

    def weights(self, residuals: Array) -> Array:
        """How far a row moves the curve, relative to least squares; at most 1."""
        pull = self.sparsity * np.where(residuals < 0, 1 - self.q, self.q)
        return np.where(np.abs(residuals) <= pull, 1.0, pull / np.abs(residuals))

    def __str__(self) -> str:
        return f"of any shape, with {100 * self.q:.10g}% of it below the curve"


@dataclass(frozen=True, eq=False, repr=False)
class Noise:
    """What `Fit.noise` describes. Its text says what was found, and why.

    Examples
    --------
    >>> print(bf.fit([0, 1, 2], [1, 3, 4]).noise)
    Constant and independent
    """

    variance: VarianceFunction | None = None  # It multiplies that of any weights.
    correlation: Correlation | None = None
    loss: Loss | None = None
    of_weights: VarianceFunction | None = None  # Stands in for 1 / weight where a row has none.
    scale: Array | None = None  # The variance at weight 1, where rss / dof is not its estimate.
    dof: float | None = None  # Of tests and intervals, where they have fewer than the residuals.
    reasons: tuple[str, ...] = ()  # Why each part was kept, or none was.

    @property
    def rho(self) -> float | None:
        """The correlation of rows one step apart; None where the noise is independent."""
        return self.correlation.rho if self.correlation else None

    @property
    def is_classical(self) -> bool:
        """Whether the fit is plain least squares, given any weights."""
        return not (self.variance or self.correlation or self.loss)

    def __repr__(self) -> str:
        parts = [str(part) for part in (self.variance, self.correlation, self.loss) if part]
        text = "; ".join(parts) or "constant and independent"
        reasons = f" ({'; '.join(self.reasons)})" if self.reasons else ""
        return text[0].upper() + text[1:] + reasons

    def _repr_html_(self) -> str:
        return f"<p>{escape(repr(self))}</p>"


CLASSICAL = Noise()
