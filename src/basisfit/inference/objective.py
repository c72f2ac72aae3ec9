"""The cost and the log densities at any coefficients, from the summary alone.

    cost(b) = (residual_ss + |R b - Q'y|² + Σ strength |measure b|²) / 2

`beta` is the precision of the noise, 1 / variance, for each target.
"""

import numpy as np
from numpy.typing import ArrayLike

from basisfit.errors import BasisfitError
from basisfit.io.memory.arrays import numbers
from basisfit.model.conversion import Matrix, dense
from basisfit.numerics import Array
from basisfit.numerics.linalg import solve_upper
from basisfit.solve.choice.evidence import gaussian_log_density
from basisfit.solve.solution import Penalty, Solution


class Objective:
    """A fit's objective at `points`, which are user's coefficients, (..., coefficients, targets)."""

    def __init__(self, solution: Solution, coef: ArrayLike, single_target: bool) -> None:
        points = np.asarray(numbers(coef, "coef"), np.float64)
        shape = solution.coef.shape[:1] if single_target else solution.coef.shape
        if points.shape[-len(shape) :] != shape:
            raise BasisfitError(
                f"coef has shape {points.shape}; its last axes must be {shape}, as in fit.coef."
            )
        self.solution = solution
        self.points = points[..., None] if single_target else points
        self.to_working = solution.to_working()
        # Measured from the fit, so that raw powers cancel only in the difference.
        self.working = solution.working + _times(self.to_working, self.points - solution.coef)
        factor, targets, self.residual_ss = solution.summary.reduced
        self.residuals = _times(factor, self.working) - targets

    def rss(self) -> Array:
        return self.residual_ss + np.square(self.residuals).sum(axis=-2)

    def _measured(self, penalty: Penalty) -> Array:
        if penalty.measure is None:
            return self.points[..., penalty.free :, :]
        return _times(penalty.measure, self.working)

    def penalty(self) -> Array:
        total = np.zeros(self.rss().shape)
        for penalty in self.solution.penalties:
            squares = np.square(self._measured(penalty)).sum(axis=-2)
            # An infinite strength times 0 counts as 0.
            total += np.where(squares > 0, penalty.strengths * squares, squares)
        return total

    def gradient(self) -> Array:
        """The gradient of the cost in the user's coefficients."""
        working = _times(self.solution.summary.reduced.factor.T, self.residuals)
        user = np.zeros(self.points.shape)
        for penalty in self.solution.penalties:
            measured = self._measured(penalty)
            weighted = np.where(measured != 0, penalty.strengths * measured, 0.0)
            if penalty.measure is None:
                user[..., penalty.free :, :] += weighted
            else:
                working += _times(penalty.measure.T, weighted)
        return user + _times(self.to_working.T, working)

    def log_likelihood(self, beta: Array) -> Array:
        tally = self.solution.summary.tally
        return gaussian_log_density(self.rss(), tally.n, 1 / beta) + tally.log_weight / 2

    def _prior_root(self, target: int, beta: Array) -> Array:
        """P, where the prior's precision on the user's coefficients is P'P."""
        precisions = self.solution.precisions
        width = len(self.solution.coef)
        roots = [np.empty((0, width))]
        for penalty in self.solution.penalties:
            precision = (penalty.strengths * beta if precisions is None else precisions[0])[target]
            if not precision:
                continue
            if penalty.measure is None:
                roots.append(np.sqrt(precision) * np.eye(width)[penalty.free :])
            else:
                roots.append(np.sqrt(precision) * dense(penalty.measure @ self.to_working))
        root = np.vstack(roots)
        if not np.isfinite(root).all():
            raise BasisfitError(
                "This fit's penalty is infinite, so its prior has no density. Give a finite one."
            )
        return root

    def log_prior(self, beta: Array) -> Array:
        """The prior is Gaussian, and flat with density 1 in the unpenalised directions."""
        result = np.zeros(self.rss().shape)
        for k in range(len(beta)):
            root = self._prior_root(k, beta)
            singular = np.linalg.svd(root, compute_uv=False)
            squares = np.square(self.points[..., k] @ root.T).sum(axis=-1)
            result[..., k] = (
                gaussian_log_density(squares, len(singular), 1.0) + np.log(singular).sum()
            )
        return result

    def log_posterior(self, beta: Array) -> Array:
        """The posterior is Gaussian, with precision beta X'X + P'P."""
        if self.solution.undetermined is not None:
            raise BasisfitError(
                "Dependent columns leave the posterior improper. Give a penalty or a prior."
            )
        result = np.empty(self.rss().shape)
        reduced = self.solution.summary.reduced
        design = reduced.factor @ self.to_working
        fitted = self.solution.coef
        residuals = reduced.factor @ self.solution.working - reduced.targets
        for k, root_beta in enumerate(np.sqrt(beta)):
            prior = self._prior_root(k, beta)
            triangle = np.linalg.qr(np.vstack([root_beta * design, prior])).R
            gradient = beta[k] * design.T @ residuals[:, k] + prior.T @ (prior @ fitted[:, k])
            # The posterior's mode is one Newton step from the fit.
            from_mode = solve_upper(triangle, gradient, transposed=True)
            whitened = (self.points[..., k] - fitted[:, k]) @ triangle.T + from_mode
            density = gaussian_log_density(np.square(whitened).sum(axis=-1), len(triangle), 1.0)
            result[..., k] = density + np.log(np.abs(triangle.diagonal())).sum()
        return result


def _times(matrix: Matrix, points: Array) -> Array:
    """matrix @ points along the axis of the coefficients, for a sparse matrix too."""
    moved = np.moveaxis(points, -2, 0)
    product = matrix @ moved.reshape(len(moved), -1)
    return np.moveaxis(product.reshape(matrix.shape[0], *moved.shape[1:]), 0, -2)
