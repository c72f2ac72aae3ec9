"""The variances of random intercepts by REML, with the penalties of any smooths held.

No row is read. With a = A⁻¹ D'W v for the columns v, a change of the ridge from that of the last
fit changes their cross products by a₀' (ridge - ridge₀) a, in which nothing cancels.
"""

from collections.abc import Callable
from itertools import combinations
from typing import NamedTuple

import numpy as np

from basisfit.numerics import Array
from basisfit.numerics.linalg import cholesky, column_squares, solve_upper
from basisfit.solve.effects.incidence import Incidence
from basisfit.solve.effects.system import RandomSystem
from basisfit.solve.passes import NotConverged
from basisfit.solve.solution import Solution

_STEP = 5e-4  # Of the finite differences.
_SETTLED = 1e-4  # After a Newton step this short, the error is about its square.
_ZERO = 1e-4
_LEAST_POINT = 1e-15  # Stands for a variance of 0.
_GREATEST_POINT = 30.0  # The noise is then 1e-13 of the effects.
_LONGEST_STEP = 1.5
_MOST_STEPS = 60
_MOST_HALVINGS = 12
_UNPENALISED = 1 - 1e-9  # The share of a direction's precision that the rows supply.


def _level_weights(incidence: Incidence) -> Array:
    used = [np.count_nonzero(incidence.counts[span]) for span in incidence.spans]
    return incidence.weights[incidence.spans[0]].sum() / np.array(used)


def ratios_at(incidence: Incidence, point: Array) -> Array:
    """The search runs over asinh(a factor's deviation / the error of a level's mean).

    The likelihood is even in that, so a variance of 0 is an ordinary stationary point.
    """
    return np.sinh(np.maximum(np.abs(point), _LEAST_POINT)) ** 2 / _level_weights(incidence)


def first_point(incidence: Incidence, ratio: float = 1.0) -> Array:
    """Where each factor's variance is `ratio` times that of an average row's noise."""
    first = incidence.spans[0]
    row_weight = incidence.weights[first].sum() / incidence.counts[first].sum()
    return np.arcsinh(np.sqrt(ratio * _level_weights(incidence) / row_weight))


class Optimum(NamedTuple):
    point: Array
    dofs: Array  # Of each coefficient's variance, by Satterthwaite's approximation (1946).


class _Derivatives(NamedTuple):
    gradients: Array  # (factors, values)
    hessian: Array  # Of the first value.


class VarianceLikelihood:
    """About a `solution` that was found under `system`. `sums` and `loadings` are of its columns."""

    def __init__(
        self, solution: Solution, system: RandomSystem, sums: Array, loadings: Array
    ) -> None:
        summary = solution.summary
        factor, targets, _ = summary.reduced
        working = solution.working[:, 0]
        root = solution.covariance.without_null_space().full_root()
        self._coef_root = solution.coef_covariance.without_null_space().full_root()
        # In these coordinates the penalised cross products are diagonal.
        change = np.block([[root, -working[:, None]], [np.zeros(root.shape[1]), 1.0]])
        fitted = factor @ working
        penalty = max(fitted @ (targets[:, 0] - fitted), 0.0) if solution.penalties else 0.0
        self._floor = float(summary.rounding_squares()[0])
        self._products = np.diag([*np.ones(root.shape[1]), solution.rss[0] + penalty])
        self._sums = sums @ change
        self._loadings = loadings @ change
        self._system = system
        self._known = solution.known_variance is not None
        shares = np.linalg.svd(factor @ root, compute_uv=False) ** 2
        self._contrasts = summary.tally.n - np.count_nonzero(shares > _UNPENALISED)
        self._dof = float(np.ravel(solution.dof)[0])

    def values(self, point: Array) -> Array:
        """Minus twice the restricted log likelihood, then the log of each coefficient's variance."""
        incidence = self._system.incidence
        nowhere = np.full(1 + len(self._coef_root), np.inf)
        try:
            system = RandomSystem(incidence, ratios_at(incidence, point), self._system.ordering)
        except NotConverged:
            return nowhere
        moved = system.solve(self._sums)
        moved *= (system.ridge - self._system.ridge)[:, None]
        products = self._products + self._loadings.T @ moved
        triangle = cholesky(products[:-1, :-1])
        if triangle is None:
            return nowhere
        explained = solve_upper(triangle, products[:-1, -1:], transposed=True)
        rss = max(products[-1, -1] - column_squares(explained)[0], self._floor)
        fit = rss if self._known else self._contrasts * np.log(rss)
        loss = system.log_determinant + 2 * np.log(triangle.diagonal()).sum() + fit
        variances = column_squares(solve_upper(triangle, self._coef_root.T, transposed=True))
        return np.append(loss, np.log(variances * (1.0 if self._known else rss)))

    def maximum(self, point: Array) -> Optimum:
        """By Newton's method, which leaves a saddle along its negative curvature."""
        here = self.values(point)
        for _ in range(_MOST_STEPS):
            gradients, hessian = _derivatives(self.values, point, here)
            if not np.isfinite(hessian).all():
                return Optimum(point, np.full(len(here) - 1, self._dof))
            curvatures, axes = np.linalg.eigh(hessian)
            slopes = axes.T @ gradients[:, 0]
            lengths = np.abs(slopes) / np.maximum(np.abs(curvatures), _ZERO)
            lengths[curvatures < -_ZERO] = _LONGEST_STEP / 2
            step = -axes @ np.copysign(np.minimum(lengths, _LONGEST_STEP), slopes)
            if np.abs(step).max() < _SETTLED:
                point = point + step
                break
            for shrink in 0.5 ** np.arange(_MOST_HALVINGS):
                trial = np.minimum(np.abs(point + shrink * step), _GREATEST_POINT)
                if (there := self.values(trial))[0] < here[0]:
                    break
            else:
                break
            point = trial
            here = there
        point = np.where(np.abs(point) < _ZERO, 0.0, np.abs(point))
        covariance = 2 * np.linalg.pinv(hessian, hermitian=True)
        slopes = gradients[:, 1:]
        uncertainty = np.maximum(np.nan_to_num((slopes * (covariance @ slopes)).sum(axis=0)), 0.0)
        return Optimum(point, 1 / (uncertainty / 2 + (not self._known) / self._dof))


def _derivatives(function: Callable[[Array], Array], point: Array, here: Array) -> _Derivatives:
    steps = _STEP * np.eye(len(point))
    ahead = np.array([function(point + step) for step in steps])
    behind = np.array([function(point - step) for step in steps])
    curvatures = ahead[:, 0] + behind[:, 0] - 2 * here[0]
    hessian = np.diag(curvatures)
    for i, j in combinations(range(len(point)), 2):
        both = function(point + steps[i] + steps[j])[0]
        hessian[i, j] = hessian[j, i] = both - ahead[i, 0] - ahead[j, 0] + here[0]
    return _Derivatives((ahead - behind) / (2 * _STEP), hessian / _STEP**2)
