"""A fitted log variance, as a fit keeps it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from basisfit.io.rows import OFFSET, Labels, Rows
from basisfit.numerics import Array
from basisfit.numerics.threads import cache_spans
from basisfit.solve.noise import VarianceFunction
from basisfit.solve.passes import means_at
from basisfit.solve.solution import Solution
from basisfit.solve.variance.forms import Form

_MARGIN = 1.5  # How far a log variance may go beyond those of the fitted rows.
# A log variance that errs with variance v makes Student's t of 2 / v degrees of freedom, whose 95%
# limits are as wide as a Gaussian's of variance exp(v (1.96² + 1) / 4).
_ALLOWANCE = 1.21
_MOST_ERROR_VARIANCE = 1.0


@dataclass(frozen=True, eq=False)
class LogVariance(VarianceFunction):
    """exp(level + (the form's columns - centres) @ coef)."""

    form: Form
    level: float
    centres: Array
    coef: Array
    covariance: Array
    span: Array  # Its least and greatest logarithm at the fitted rows.
    edf: float
    # Of its logarithm. The fit's degrees of freedom allow for this much.
    mean_error_variance: float
    # The fit whose mean it reads. With the final mean, it would not quite give the fit's weights.
    pilot: Solution | None = None

    @property
    def columns(self) -> tuple[str, ...]:
        return self.pilot.model.inputs if self.pilot else self.form.columns

    def __call__(self, columns: Mapping[str, Array], mean: Array) -> Array:
        return self._by_blocks(self._logs, columns, mean)

    def for_new_rows(self, columns: Mapping[str, Array], mean: Array) -> Array:
        def widened(design: Array) -> Array:
            error = error_variances(design, self.covariance) - self.mean_error_variance
            return self._logs(design) + _ALLOWANCE * np.clip(error, 0.0, _MOST_ERROR_VARIANCE)

        return self._by_blocks(widened, columns, mean)

    def _logs(self, design: Array) -> Array:
        low, high = self.span
        return np.clip(self.level + design @ self.coef, low - _MARGIN, high + _MARGIN)

    def _by_blocks(
        self, logs: Callable[[Array], Array], columns: Mapping[str, Array], mean: Array
    ) -> Array:
        if OFFSET in self.form.columns and OFFSET not in columns:  # A picture's rows have none.
            return np.full(len(mean), np.exp(self.level))
        if self.pilot and all(name in columns for name in self.columns):
            x = [columns[name][:, None] for name in self.columns]
            mean = means_at(self.pilot, Rows(x, [], None, Labels(self.columns), len(mean)))
        result = np.empty(len(mean))
        for span in cache_spans(len(mean), len(self.coef)):
            block = {name: column[span] for name, column in columns.items()}
            result[span] = logs(self.form.design(block, mean[span]) - self.centres)
        return np.exp(result, out=result)

    @property
    def fold(self) -> float:
        """The greatest standard deviation at the fitted rows, over the least."""
        return float(np.exp(np.ptp(self.span) / 2))

    def __str__(self) -> str:
        size = f"{self.fold:,.0f}" if self.fold >= 10 else f"{self.fold:.1f}"
        return f"varying {size}-fold in size, {self.form.describe(self.coef)}"


def error_variances(design: Array, covariance: Array) -> Array:
    """The variance of each row's log variance, about the level."""
    return np.einsum("ij,ij->i", design @ covariance, design)
