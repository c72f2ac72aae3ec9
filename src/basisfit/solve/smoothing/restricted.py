"""The restricted likelihood of a diagonal penalty S, and its maximum.

With the unpenalised columns projected out of the design X and the target y, and m rows left,

    -2 log evidence = m log D + log det(X'X + S) - log det S,   D = min |y - X b|² + b'S b,

up to a constant. Where the noise is known, D replaces m log D. `newton.py` minimises this with
its exact gradient and Hessian (Wood 2011, JRSS B 73, 3-36).
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from basisfit.numerics import Array
from basisfit.numerics.linalg import cholesky
from basisfit.solve.smoothing.newton import Evaluation


class Regression(NamedTuple):
    """One target on the penalised columns, reduced to as few rows as columns."""

    design: Array
    target: Array
    residual_ss: float  # What no coefficients can explain.
    rows: int
    known_noise: bool


class Family(NamedTuple):
    """log diag(S) = log(loadings @ strengths) + features @ weights.

    The parameters are the log strengths, and then the weights. With `sign` -1, it is variances
    that add: the first term is -log(loadings @ variances), and the log variances are parameters.
    """

    loadings: Array
    features: Array
    low: Array
    high: Array
    precisions: Array  # Of each parameter's Gaussian prior about 0; 0 for a flat one.
    sign: int = 1

    def log_penalties(self, parameters: Array) -> tuple[Array, Array]:
        """log diag(S), and its derivatives by the parameters."""
        count = self.loadings.shape[1]
        parts = self.loadings * np.exp(parameters[:count])
        totals = parts.sum(axis=1)
        logs = self.sign * np.log(totals) + self.features @ parameters[count:]
        return logs, np.hstack([self.sign * parts / totals[:, None], self.features])


class RestrictedLikelihood:
    """The evidence of one regression, as a function of a family's parameters."""

    def __init__(self, regression: Regression, family: Family) -> None:
        self.regression = regression
        self.family = family
        self.bounds = family.low, family.high
        self._gram = regression.design.T @ regression.design
        self._products = regression.design.T @ regression.target

    def at(self, parameters: Array) -> Evaluation:
        design, target, residual_ss, rows, known_noise = self.regression
        log_penalties, exponents = self.family.log_penalties(parameters)
        roots = np.exp(log_penalties / 2)
        precision = self._gram.copy()
        precision.flat[:: len(roots) + 1] += roots * roots
        factor = cholesky(precision.T)
        if factor is None:
            count = len(parameters)
            return Evaluation(parameters, np.array(np.inf), np.zeros(count), np.eye(count))
        coef = lapack.dpotrs(factor, self._products)[0]
        upper = lapack.dpotri(factor)[0]
        shrinkage = upper + upper.T
        shrinkage.flat[:: len(roots) + 1] /= 2
        shrinkage *= roots * roots[:, None]

        residuals = target - design @ coef
        scaled = coef * roots
        deviance = residual_ss + residuals @ residuals + scaled @ scaled
        loss, weight = profiled(deviance, rows, known_noise)
        loss = loss + 2 * np.log(factor.diagonal()).sum() - log_penalties.sum()
        scaled *= np.sqrt(weight)
        slopes, hessian = derivatives(shrinkage, scaled, exponents)
        if not known_noise:
            hessian -= noise_curvature(np.square(scaled) @ exponents, rows)

        # The logarithm of a sum of strengths is itself curved.
        count = self.family.loadings.shape[1]
        shares = exponents[:, :count]
        crossed = self.family.sign * (shares.T * slopes) @ shares
        hessian[:count, :count] += np.diag(slopes @ shares) - crossed

        pull = self.family.precisions * parameters
        return Evaluation(
            parameters=parameters,
            loss=loss + pull @ parameters,
            gradient=slopes @ exponents + 2 * pull,
            hessian=hessian + np.diag(2 * self.family.precisions),
        )


# These take one regression, or a stack along a first axis.


def profiled(deviance: Array, rows: Array | int, known_noise: bool) -> tuple[Array, Array]:
    """The penalised deviance's part of the loss, and its derivative by D: the noise's precision."""
    if known_noise:
        return deviance, np.ones(np.shape(deviance))
    return rows * np.log(deviance), rows / deviance


def derivatives(shrinkage: Array, scaled: Array, exponents: Array) -> tuple[Array, Array]:
    """At a fixed noise: the gradient by log diag(S), and the Hessian along the `exponents`.

    `shrinkage` is S^½ (X'X + S)⁻¹ S^½, and `scaled` is S^½ b over the noise's deviation.
    """
    diagonal = np.square(scaled) + shrinkage.diagonal(axis1=-2, axis2=-1)
    between = 2 * scaled[..., None] * scaled[..., None, :]
    between += shrinkage
    between *= shrinkage
    return diagonal - 1, (exponents.T * diagonal[..., None, :] - exponents.T @ between) @ exponents


def noise_curvature(gradient: Array, rows: Array | int) -> Array:
    """What profiling out the noise takes from the Hessian. The `gradient` is that of m log D."""
    return ((gradient[..., None] * gradient[..., None, :]).T / rows).T
