"""The cost and the densities at any coefficients, from the summary alone."""

from typing import Any

import numpy as np

from basisfit.errors import BasisfitError
from basisfit.io.memory.arrays import numbers
from basisfit.model.conversion import change_of_design, dense
from basisfit.model.design import Design
from basisfit.numerics import Array
from basisfit.numerics.linalg import solve_upper
from basisfit.solve.evidence import gaussian_log_density
from basisfit.solve.solution import Penalty, Solution


class Objective:
    """Points are (..., coefficients, targets)."""

    def __init__(self, solution: Solution, coef: Any, single_target: bool) -> None:
        points = np.asarray(numbers(coef, "coef"), np.float64)
        shape = solution.coef.shape[: 2 - single_target]
        if points.shape[-len(shape) :] != shape:
            raise BasisfitError(
                f"coef has shape {points.shape}; its last axes must be {shape}, as in fit.coef."
            )
        self.solution, self.points = solution, points[..., None] if single_target else points
        design = solution.summary.design
        self.to_working = change_of_design(design, Design.raw(design.model))
        # Measured from the fit, so that raw powers cancel only in the difference.
        self.working = solution.working + _apply(self.to_working, self.points - solution.coef)
        factor, targets, self.residual_ss = solution.summary.reduced
        self.misses = _apply(factor, self.working) - targets

    def rss(self) -> Array:
        return self.residual_ss + np.square(self.misses).sum(axis=-2)

    def _measured(self, penalty: Penalty) -> Array:
        if penalty.measure is None:
            return self.points[..., penalty.free :, :]
        return _apply(penalty.measure, self.working)

    def penalty(self) -> Array:
        total = np.zeros(self.rss().shape)
        for penalty in self.solution.penalties:
            squares = np.square(self._measured(penalty)).sum(axis=-2)
            total += np.where(squares > 0, penalty.strengths * squares, squares)
        return total

    def gradient(self) -> Array:
        working, user = (
            _apply(self.solution.summary.reduced.factor.T, self.misses),
            np.zeros(self.points.shape),
        )
        for penalty in self.solution.penalties:
            measured = self._measured(penalty)
            pulls = np.where(measured != 0, penalty.strengths * measured, 0.0)
            if penalty.measure is None:
                user[..., penalty.free :, :] += pulls
            else:
                working += _apply(penalty.measure.T, pulls)
        return user + _apply(self.to_working.T, working)

    def log_likelihood(self, beta: Array) -> Array:
        tally = self.solution.summary.tally
        return gaussian_log_density(self.rss(), tally.n, 1 / beta) + tally.log_weight / 2

    def _prior_root(self, target: int, beta: Array) -> Array:
        """P, where the prior's precision on the user's coefficients is P'P."""
        solution, width = self.solution, len(self.solution.coef)
        roots = [np.empty((0, width))]
        for penalty in solution.penalties:
            precision = (
                penalty.strengths * beta if solution.precisions is None else solution.precisions[0]
            )
            measure = (
                np.eye(width)[penalty.free :]
                if penalty.measure is None
                else penalty.measure @ self.to_working
            )
            roots += [np.sqrt(precision[target]) * dense(measure)] if precision[target] else []
        root = np.vstack(roots)
        if not np.isfinite(root).all():
            raise BasisfitError(
                "This fit's penalty is infinite, so its prior has no density. Give a finite one."
            )
        return root

    def log_prior(self, beta: Array) -> Array:
        """Free directions have density 1."""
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
        if self.solution.undetermined is not None:
            raise BasisfitError(
                "Dependent columns leave the posterior improper. Give a penalty or a prior."
            )
        result, reduced = np.empty(self.rss().shape), self.solution.summary.reduced
        seen, fitted = reduced.factor @ self.to_working, self.solution.coef
        misses = reduced.factor @ self.solution.working - reduced.targets
        for k, root_beta in enumerate(np.sqrt(beta)):
            prior = self._prior_root(k, beta)
            triangle = np.linalg.qr(np.vstack([root_beta * seen, prior])).R
            pull = beta[k] * seen.T @ misses[:, k] + prior.T @ (prior @ fitted[:, k])
            whitened = (self.points[..., k] - fitted[:, k]) @ triangle.T + solve_upper(
                triangle, pull, transposed=True
            )
            density = gaussian_log_density(np.square(whitened).sum(axis=-1), len(triangle), 1.0)
            result[..., k] = density + np.log(np.abs(triangle.diagonal())).sum()
        return result


def _apply(matrix: Any, points: Array) -> Array:
    """matrix @ points along the axis of the coefficients, for a sparse matrix too."""
    moved = np.moveaxis(points, -2, 0)
    return np.moveaxis(
        (matrix @ moved.reshape(len(moved), -1)).reshape(matrix.shape[0], *moved.shape[1:]), 0, -2
    )
