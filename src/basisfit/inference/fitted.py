"""The numbers that describe a fit."""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property, wraps
from typing import Any, Protocol, TypeVar

import numpy as np

from basisfit.bases.base import Basis
from basisfit.inference.predictive import critical_value, two_sided_p, usable_dof
from basisfit.io.rows import Labels, Source
from basisfit.model.specification import Prior
from basisfit.numerics import Array
from basisfit.numerics.linalg import nonzero, norms
from basisfit.solve.choice.selection import Selection
from basisfit.solve.evidence import g_prior_evidence, gaussian_log_density
from basisfit.solve.solution import Solution

_Owner = TypeVar("_Owner", bound="Estimates")


class Reader(Protocol):
    """Reads new data in the way that the fit's own were read."""

    @property
    def labels(self) -> Labels: ...
    @property
    def single_target(self) -> bool: ...
    @property
    def formula(self) -> str | None: ...

    @property
    def notes(self) -> Sequence[str]: ...
    @property
    def paths(self) -> tuple[str, ...]: ...

    @property
    def dates(self) -> Sequence[int]:
        """The inputs that hold a date."""

    def describe(self, index: int, value: float) -> str:
        """An input's value as the user would write it."""

    def remarks(self, target: int) -> list[str]:
        """What a reader of the results must know about the units."""

    def read(
        self,
        x: Any,
        y: Any = None,
        weights: Any = None,
        y_std: Any = None,
        *,
        targets: bool = False,
    ) -> Source: ...


def _statistic(compute: Callable[[_Owner], Array]) -> "cached_property[Any]":
    """Worked out once, read-only, and with a last axis only where there are several targets."""

    @wraps(compute)
    def get(self: _Owner) -> Any:
        with np.errstate(all="ignore"):
            values = compute(self)
        values.flags.writeable = False
        return self._by_target(values)

    return cached_property(get)


@dataclass(frozen=True, eq=False, repr=False)
class Estimates:
    _solution: Solution
    _reader: Reader
    selection: Selection | None = None

    def _by_target(self, values: Array) -> Any:
        if not self._reader.single_target:
            return values
        return values[..., 0] if values.ndim > 1 else float(values[0])

    @property
    def basis(self) -> Basis:
        """The basis with all that it learned from the data."""
        return self._solution.summary.design.model.basis

    @property
    def has_intercept(self) -> bool:
        return self._solution.summary.design.model.intercept

    @property
    def prior(self) -> Prior | list[Prior] | None:
        """The `Prior` with alpha and beta filled in, one for each target; None if there was none."""
        if self._solution.precisions is None:
            return None
        priors = [Prior(*pair) for pair in self._solution.precisions.T.tolist()]
        return priors[0] if self._reader.single_target else priors

    @property
    def names(self) -> list[str]:
        return list(self._solution.summary.design.model.names)

    @property
    def inputs(self) -> list[str]:
        return list(self._reader.labels.inputs)

    @property
    def targets(self) -> list[str]:
        return list(self._reader.labels.targets)

    @property
    def formula(self) -> str | None:
        return self._reader.formula

    @property
    def notes(self) -> list[str]:
        """What was inferred about the table, such as its separator and its date format."""
        return list(self._reader.notes)

    @property
    def n(self) -> int:
        return self._solution.summary.tally.n

    @property
    def n_dropped(self) -> int:
        return self._solution.summary.tally.dropped

    @property
    def rank(self) -> int:
        return self._solution.rank

    @property
    def edf(self) -> Any:
        """The effective number of parameters, intercept included."""
        return self.n - self._solution.dof

    @property
    def dof(self) -> Any:
        return copy(self._solution.dof)

    @property
    def penalty(self) -> Any:
        return copy(self._solution.penalty)

    @cached_property
    def condition(self) -> float:
        """Of the centred, scaled columns in which the fit was made."""
        factor = self._solution.summary.reduced.factor
        if self.rank < factor.shape[1]:
            return np.inf
        return float(np.linalg.cond(factor / nonzero(norms(factor, 0))))

    def _estimated_variance(self) -> Array:
        dof = self._solution.dof
        return self._solution.rss / (
            dof if type(dof) is int and dof else np.where(dof > 0, dof, np.nan)
        )

    def _noise_variance(self) -> Array:
        known = self._solution.known_variance
        return self._estimated_variance() if known is None else known

    def _test_dof(self) -> Any:
        """Known noise makes the tests and intervals Gaussian."""
        if self._solution.sandwich is not None:
            return usable_dof(self._solution.sandwich.dof)
        return usable_dof(self.dof) if self._solution.known_variance is None else np.inf

    def _errors(self) -> Array:
        solution = self._solution
        errors = solution.coef_covariance.deviations() * np.sqrt(self._noise_variance())
        if solution.undetermined is not None or solution.sandwich is not None:
            errors[solution.without_errors()] = np.nan
        return errors

    @_statistic
    def coef(self) -> Array:
        """In the user's units, intercept first."""
        return self._solution.coef.view()

    @_statistic
    def stderr(self) -> Array:
        return self._errors()

    @_statistic
    def cov(self) -> Array:
        cov = self._solution.coef_covariance.matrix() * self._noise_variance()
        unknown = self._solution.without_errors()
        cov[unknown] = cov[:, unknown] = np.nan
        return cov

    @_statistic
    def tvalues(self) -> Array:
        return self._solution.coef / self._errors()

    @_statistic
    def pvalues(self) -> Array:
        return two_sided_p(self._solution.coef / self._errors(), self._test_dof())

    def conf_int(self, level: float = 0.95) -> Array:
        """A row (lower, upper) for each coefficient."""
        coef, half = self._solution.coef, critical_value(level, self._test_dof()) * self._errors()
        return self._by_target(np.stack([coef - half, coef + half], axis=1))

    @_statistic
    def rss(self) -> Array:
        return self._solution.rss.view()

    @property
    def chi2(self) -> Any:
        """The rss where y_std was given, else None."""
        return self.rss if self._reader.labels.weights_are_std else None

    @_statistic
    def sigma(self) -> Array:
        return np.sqrt(self._estimated_variance())

    @_statistic
    def beta_ml(self) -> Array:
        """The maximum-likelihood noise precision, n / rss."""
        return self.n / self._solution.rss

    def _unexplained(self) -> Array:
        total = self._solution.summary.total_squares()
        return self._solution.rss / np.where(total > 0, total, np.nan)

    @_statistic
    def r2(self) -> Array:
        """Centred with an intercept and uncentred without; NaN for constant y."""
        return 1 - self._unexplained()

    @_statistic
    def r2_adjusted(self) -> Array:
        dof = np.where(self.dof > 0, self.dof, np.nan)
        return 1 - self._unexplained() * (self.n - self.has_intercept) / dof

    def _log_likelihood(self) -> Array:
        solution = self._solution
        density = gaussian_log_density(solution.rss, self.n, solution.known_variance)
        return density + solution.summary.tally.log_weight / 2

    def _parameters(self) -> Any:
        return self.edf + (self._solution.known_variance is None)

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
        solution = self._solution
        if solution.log_evidence is not None:
            return solution.log_evidence.view()
        explained = np.maximum(self._solution.summary.total_squares() - solution.rss, 0.0)
        tally, intercept = solution.summary.tally, self.has_intercept
        return g_prior_evidence(
            solution.rss, explained, self.rank, tally, intercept, solution.known_variance
        )
