"""The numbers that describe a fit."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass
from functools import cached_property, wraps
from typing import TypeAlias, TypeVar, cast

import numpy as np

from basisfit.bases.base import Basis
from basisfit.inference.effects import LevelEffects, level_effects
from basisfit.inference.fitted import FittedModel
from basisfit.inference.prediction.predictive import two_sided_p
from basisfit.io.rows import Labels
from basisfit.model.choices import Prior
from basisfit.model.conversion import dense
from basisfit.numerics import Array
from basisfit.numerics.linalg import nonzero, norms
from basisfit.solve.choice.evidence import g_prior_evidence, gaussian_log_density
from basisfit.solve.choice.selection import Selection
from basisfit.solve.methods.known_covariance import KnownCovariance
from basisfit.solve.noise import Noise

_Owner = TypeVar("_Owner", bound="Statistics")
PerTarget: TypeAlias = float | Array  # A number, or an array of one for each of several targets.


def is_stated(labels: Labels, noise: Noise) -> bool:
    """Whether `y_std` or `y_cov` gave the size of the noise."""
    return labels.weights_are_std or isinstance(noise.correlation, KnownCovariance)


def _statistic(compute: Callable[[_Owner], Array]) -> "cached_property[PerTarget]":
    """Worked out once, read-only, and with a last axis only where there are several targets."""

    @wraps(compute)
    def get(self: _Owner) -> PerTarget:
        with np.errstate(all="ignore"):
            values = compute(self)
        values.flags.writeable = False
        return self.internals.by_target(values)

    return cached_property(get)


def _array_statistic(compute: Callable[[_Owner], Array]) -> "cached_property[Array]":
    """A `_statistic` that is an array even for one target."""
    return cast("cached_property[Array]", _statistic(compute))


@dataclass(frozen=True, eq=False, repr=False)
class Statistics:
    """The numbers of a `Fit`. With several targets, each gains a last axis."""

    internals: FittedModel

    @property
    def selection(self) -> Selection | None:
        """The candidates of an automatic choice, with their scores; None if none was made."""
        selection = self.internals.selection
        return selection and self.internals.styled(selection)

    @property
    def noise(self) -> Noise:
        """What was found about the noise: its text says which model was used and why."""
        return self.internals.noise

    @cached_property
    def effects(self) -> dict[str, LevelEffects]:
        """The fixed effects or random intercepts of each factor, by its name; empty if none."""
        fitted = self.internals
        found = level_effects(
            fitted.solution, fitted.reader, fitted.noise_variance, fitted.by_target
        )
        return {name: fitted.styled(each) for name, each in found.items()}

    @property
    def basis(self) -> Basis:
        """The basis with all that it learned from the data."""
        return self.internals.model.basis

    @property
    def has_intercept(self) -> bool:
        """Whether the first coefficient is an intercept."""
        return self.internals.model.intercept and not self.internals.reported.start

    @property
    def prior(self) -> Prior | list[Prior] | None:
        """The `Prior` with alpha and beta filled in, one for each target; None if there was none."""
        if self.internals.solution.precisions is None:
            return None
        priors = [Prior(*pair) for pair in self.internals.solution.precisions.T.tolist()]
        return priors[0] if self.internals.reader.single_target else priors

    @property
    def names(self) -> list[str]:
        """The name of each of the p coefficients, in the order of `coef`."""
        return list(self.internals.model.names[self.internals.reported])

    @property
    def inputs(self) -> list[str]:
        """The names of the inputs that the basis uses."""
        return list(self.internals.reader.labels.inputs)

    @property
    def targets(self) -> list[str]:
        """The name of each target, in the order of the results' last axis."""
        return list(self.internals.reader.labels.targets)

    @property
    def formula(self) -> str | None:
        """The formula that was fitted; None for a fit to arrays."""
        return self.internals.reader.formula

    @property
    def notes(self) -> list[str]:
        """What was inferred about the table, such as its separator and its date format."""
        return list(self.internals.reader.notes)

    @property
    def n(self) -> int:
        """The number of rows that were fitted."""
        return self.internals.summary.tally.n

    @property
    def n_dropped(self) -> int:
        """The number of rows that were left out for a missing value."""
        return self.internals.summary.tally.dropped

    @property
    def rank(self) -> int:
        """The number of linearly independent columns in the design matrix."""
        return self.internals.solution.rank - self.internals.reported.start

    @property
    def edf(self) -> PerTarget:
        """The effective number of parameters, intercept included; the rank if unpenalised."""
        return self.n - self.internals.solution.dof

    @property
    def dof(self) -> PerTarget:
        """The residual degrees of freedom, `n - edf`."""
        return copy(self.internals.solution.dof)

    @property
    def penalty(self) -> PerTarget:
        """The strength of the penalty, as given or as chosen; 0 if there is none."""
        return copy(self.internals.solution.penalty)

    @cached_property
    def condition(self) -> float:
        """The condition number of the centred, scaled columns; infinite if they are dependent."""
        factor = self.internals.summary.reduced.factor
        if self.internals.solution.rank < factor.shape[1]:
            return np.inf
        return float(np.linalg.cond(factor / nonzero(norms(factor, 0))))

    @_array_statistic
    def coef(self) -> Array:
        """(p,) coefficients in the data's units, intercept first."""
        return self.internals.solution.coef[self.internals.reported]

    @_array_statistic
    def stderr(self) -> Array:
        """(p,) standard errors of `coef`; NaN for one that the data do not determine."""
        return self.internals.standard_errors()[self.internals.reported]

    @_array_statistic
    def cov(self) -> Array:
        """(p, p) covariance of `coef`: the posterior's where the fit is penalised.

        Sums of its entries can cancel. For the error of a mean, a slope, an area or a contrast, use
        `mean`, `derivative`, `integral`, `difference` or `test`.
        """
        cov = self.internals.solution.coef_covariance.matrix() * self.internals.noise_variance
        unknown = self.internals.solution.without_errors()
        cov[unknown] = cov[:, unknown] = np.nan
        return cov[self.internals.reported, self.internals.reported]

    @_array_statistic
    def tvalues(self) -> Array:
        """(p,) t statistics, `coef / stderr`."""
        return self._tvalues()[self.internals.reported]

    def _tvalues(self) -> Array:
        return self.internals.solution.coef / self.internals.standard_errors()

    @_array_statistic
    def pvalues(self) -> Array:
        """(p,) two-sided p-values, each for the hypothesis that its coefficient is zero.

        Where a shape or a bound binds they are the likelihood ratio's, and NaN if it rules zero out.
        """
        fitted = self.internals
        t = self._tvalues()
        if held := fitted.held_limits:
            pairs = zip(dense(fitted.solution.to_user()), fitted.solution.coef, strict=True)
            t = t * np.sqrt([held.wald_factors(row[None], coef[None]) for row, coef in pairs])
        return two_sided_p(t, fitted.coefficient_dof)[fitted.reported]

    def conf_int(self, level: float = 0.95) -> Array:
        """Confidence limits for the coefficients.

        Parameters
        ----------
        level : float, default 0.95
            The confidence level, between 0 and 1.

        Returns
        -------
        ndarray
            (p, 2): the lower and the upper limit of each coefficient.

        Examples
        --------
        >>> fit = bf.fit([1, 2, 3, 4, 5], [1.1, 1.9, 3.2, 3.9, 4.8])
        >>> fit.conf_int().round(2)
        array([[-0.36,  0.68],
               [ 0.78,  1.1 ]])
        """
        fitted = self.internals
        return fitted.by_target(fitted.coefficient_limits(level)[fitted.reported])

    @_statistic
    def rss(self) -> Array:
        """The residual sum of squares, weighted as the fit was."""
        return self.internals.solution.rss.view()

    @property
    def chi2(self) -> PerTarget | None:
        """The sum of squares of residual / `y_std`; None without `y_std` or `y_cov`."""
        return self.rss if is_stated(self.internals.reader.labels, self.noise) else None

    @_statistic
    def sigma(self) -> Array:
        """The residual standard deviation at weight 1, `sqrt(rss / dof)`; under `y_std`, reduced chi."""
        return np.sqrt(self.internals.estimated_variance)

    @_statistic
    def beta_ml(self) -> Array:
        """The maximum-likelihood noise precision, n / rss."""
        self.internals.refuse_quantile("beta_ml")
        self.internals.refuse_m_loss("beta_ml")
        return self.n / self.internals.solution.rss

    def _unexplained(self) -> Array:
        self.internals.refuse_quantile("R-squared", "aic")
        if self.internals.m_loss is not None:
            return np.array([self.internals.m_loss.unexplained])
        effects = self.internals.solution.effects
        total = effects.total_squares if effects else self.internals.summary.total_squares()
        return self.internals.solution.rss / np.where(total > 0, total, np.nan)

    @_statistic
    def r2(self) -> Array:
        """The share of y's sum of squares explained: uncentred without an intercept, NaN if it is 0."""
        return 1 - self._unexplained()

    @_statistic
    def r2_adjusted(self) -> Array:
        """`r2` with each sum of squares divided by its degrees of freedom."""
        dof = np.where(self.dof > 0, self.dof, np.nan)
        return 1 - self._unexplained() * (self.n - self.internals.model.intercept) / dof

    def _log_likelihood(self) -> Array:
        self.internals.refuse_m_loss("The likelihood, or a criterion built on it,")
        if self.internals.quantile is not None:
            return np.array([self.internals.quantile.log_likelihood])
        solution = self.internals.solution
        density = gaussian_log_density(solution.rss, self.n, solution.known_variance)
        return density + solution.summary.tally.log_weight / 2

    def _parameters(self) -> PerTarget:
        if self.internals.quantile is not None:  # Its likelihood always has a fitted scale.
            return self.edf + 1
        effects = self.internals.solution.effects
        variances = len(effects.names) if effects and not effects.are_fixed else 0
        return self.edf + variances + (self.internals.solution.known_variance is None)

    @_statistic
    def log_likelihood(self) -> Array:
        """The log likelihood at `coef`, with the noise as stated or else at its most likely."""
        return self._log_likelihood()

    @_statistic
    def aic(self) -> Array:
        """Akaike's criterion, counting `edf` and any estimated noise. Lower is better."""
        return 2 * self._parameters() - 2 * self._log_likelihood()

    @_statistic
    def bic(self) -> Array:
        """Schwarz's criterion, counting `edf` and any estimated noise. Lower is better."""
        return np.log(self.n) * self._parameters() - 2 * self._log_likelihood()

    @_statistic
    def log_evidence(self) -> Array:
        """The log marginal likelihood under the prior in force, or else under Zellner's g-prior."""
        self.internals.refuse_quantile("log_evidence", "bic")
        self.internals.refuse_m_loss("log_evidence")
        self.internals.refuse_lasso("log_evidence")
        self.internals.refuse_effects("log_evidence", "bic")
        solution = self.internals.solution
        if solution.log_evidence is not None:
            return solution.log_evidence.view()
        explained = np.maximum(self.internals.summary.total_squares() - solution.rss, 0.0)
        tally = solution.summary.tally
        free = np.asarray(self.edf) if solution.is_held else self.rank
        # What constraints alone explain is not the prior's to shrink away.
        explained = np.where(free > self.has_intercept, explained, 0.0)
        return g_prior_evidence(
            solution.rss, explained, free, tally, self.has_intercept, solution.known_variance
        )
