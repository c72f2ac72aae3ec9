"""The numbers that describe a fit."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass
from functools import cached_property, wraps
from typing import Any, TypeVar

import numpy as np

from basisfit.bases.base import Basis
from basisfit.inference.fitted import FittedModel
from basisfit.inference.predictive import critical_value, two_sided_p
from basisfit.model.choices import Prior
from basisfit.numerics import Array
from basisfit.numerics.linalg import nonzero, norms
from basisfit.solve.choice.selection import Selection
from basisfit.solve.evidence import g_prior_evidence, gaussian_log_density

_Owner = TypeVar("_Owner", bound="Statistics")


def _statistic(compute: Callable[[_Owner], Array]) -> "cached_property[Any]":
    """Worked out once, read-only, and with a last axis only where there are several targets."""

    @wraps(compute)
    def get(self: _Owner) -> Any:
        with np.errstate(all="ignore"):
            values = compute(self)
        values.flags.writeable = False
        return self.internals.by_target(values)

    return cached_property(get)


@dataclass(frozen=True, eq=False, repr=False)
class Statistics:
    """The numbers of a `Fit`. With several targets, each gains a last axis."""

    internals: FittedModel

    @property
    def selection(self) -> Selection | None:
        """The candidates of an automatic choice."""
        return self.internals.selection

    @property
    def basis(self) -> Basis:
        """The basis with all that it learned from the data."""
        return self.internals.model.basis

    @property
    def has_intercept(self) -> bool:
        return self.internals.model.intercept

    @property
    def prior(self) -> Prior | list[Prior] | None:
        """The `Prior` with alpha and beta filled in, one for each target; None if there was none."""
        if self.internals.solution.precisions is None:
            return None
        priors = [Prior(*pair) for pair in self.internals.solution.precisions.T.tolist()]
        return priors[0] if self.internals.reader.single_target else priors

    @property
    def names(self) -> list[str]:
        return list(self.internals.model.names)

    @property
    def inputs(self) -> list[str]:
        return list(self.internals.reader.labels.inputs)

    @property
    def targets(self) -> list[str]:
        return list(self.internals.reader.labels.targets)

    @property
    def formula(self) -> str | None:
        return self.internals.reader.formula

    @property
    def notes(self) -> list[str]:
        """What was inferred about the table, such as its separator and its date format."""
        return list(self.internals.reader.notes)

    @property
    def n(self) -> int:
        return self.internals.summary.tally.n

    @property
    def n_dropped(self) -> int:
        return self.internals.summary.tally.dropped

    @property
    def rank(self) -> int:
        return self.internals.solution.rank

    @property
    def edf(self) -> Any:
        """The effective number of parameters, intercept included."""
        return self.n - self.internals.solution.dof

    @property
    def dof(self) -> Any:
        return copy(self.internals.solution.dof)

    @property
    def penalty(self) -> Any:
        return copy(self.internals.solution.penalty)

    @cached_property
    def condition(self) -> float:
        """Of the centred, scaled columns in which the fit was made."""
        factor = self.internals.summary.reduced.factor
        if self.rank < factor.shape[1]:
            return np.inf
        return float(np.linalg.cond(factor / nonzero(norms(factor, 0))))

    @_statistic
    def coef(self) -> Array:
        """In the user's units, intercept first."""
        return self.internals.solution.coef.view()

    @_statistic
    def stderr(self) -> Array:
        return self.internals.standard_errors()

    @_statistic
    def cov(self) -> Array:
        cov = self.internals.solution.coef_covariance.matrix() * self.internals.noise_variance
        unknown = self.internals.solution.without_errors()
        cov[unknown] = cov[:, unknown] = np.nan
        return cov

    @_statistic
    def tvalues(self) -> Array:
        return self.internals.solution.coef / self.internals.standard_errors()

    @_statistic
    def pvalues(self) -> Array:
        return two_sided_p(
            self.internals.solution.coef / self.internals.standard_errors(), self.internals.test_dof
        )

    def conf_int(self, level: float = 0.95) -> Array:
        """A row (lower, upper) for each coefficient."""
        coef, half = (
            self.internals.solution.coef,
            critical_value(level, self.internals.test_dof) * self.internals.standard_errors(),
        )
        return self.internals.by_target(np.stack([coef - half, coef + half], axis=1))

    @_statistic
    def rss(self) -> Array:
        return self.internals.solution.rss.view()

    @property
    def chi2(self) -> Any:
        """The rss where y_std was given, else None."""
        return self.rss if self.internals.reader.labels.weights_are_std else None

    @_statistic
    def sigma(self) -> Array:
        return np.sqrt(self.internals.estimated_variance)

    @_statistic
    def beta_ml(self) -> Array:
        """The maximum-likelihood noise precision, n / rss."""
        return self.n / self.internals.solution.rss

    def _unexplained(self) -> Array:
        total = self.internals.summary.total_squares()
        return self.internals.solution.rss / np.where(total > 0, total, np.nan)

    @_statistic
    def r2(self) -> Array:
        """Centred with an intercept and uncentred without; NaN for constant y."""
        return 1 - self._unexplained()

    @_statistic
    def r2_adjusted(self) -> Array:
        dof = np.where(self.dof > 0, self.dof, np.nan)
        return 1 - self._unexplained() * (self.n - self.has_intercept) / dof

    def _log_likelihood(self) -> Array:
        solution = self.internals.solution
        density = gaussian_log_density(solution.rss, self.n, solution.known_variance)
        return density + solution.summary.tally.log_weight / 2

    def _parameters(self) -> Any:
        return self.edf + (self.internals.solution.known_variance is None)

    @_statistic
    def log_likelihood(self) -> Array:
        return self._log_likelihood()

    @_statistic
    def aic(self) -> Array:
        return 2 * self._parameters() - 2 * self._log_likelihood()

    @_statistic
    def bic(self) -> Array:
        return np.log(self.n) * self._parameters() - 2 * self._log_likelihood()

    @_statistic
    def log_evidence(self) -> Array:
        """Under the prior in force; the g-prior if there is none."""
        solution = self.internals.solution
        if solution.log_evidence is not None:
            return solution.log_evidence.view()
        explained = np.maximum(self.internals.summary.total_squares() - solution.rss, 0.0)
        tally, intercept = solution.summary.tally, self.has_intercept
        return g_prior_evidence(
            solution.rss, explained, self.rank, tally, intercept, solution.known_variance
        )
