"""The restricted likelihood of a diagonal penalty S, and its maximum.

With the unpenalised columns projected out of the design X and the target y, and m rows left,

    -2 log evidence = m log D + log det(X'X + S) - log det S,   D = min |y - X b|² + b'S b,

up to a constant. Where the noise is known, D replaces m log D. Newton's method minimises this with
its exact gradient and Hessian (Wood 2011, JRSS B 73, 3-36).
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from basisfit.numerics import Array
from basisfit.numerics.linalg import cholesky

MOST_STEPS = 100
MOST_BACKTRACKS = 12
GRADIENT_TOLERANCE = 1e-7
LAST_STEP = 1e-4
BACKTRACK = 3
LOSS_ROUNDING = 1e-14
LEAST_CURVATURE = 1e-9
LONGEST_STEP = 3
_PLATEAU_STEP = 0.8
_PLATEAU_SLOPE = 0.01
_LEAP = 8.0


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


class Evaluation(NamedTuple):
    """The loss is -2 log (evidence times prior)."""

    parameters: Array
    loss: float
    gradient: Array
    hessian: Array

    def promise(self) -> float:
        """How far one Newton step should lower the loss: the score statistic."""
        return float(-self.gradient @ _newton_step(self, np.ones(len(self.gradient), bool)) / 2)


class RestrictedLikelihood:
    """The evidence of one regression, as a function of a family's parameters."""

    def __init__(self, regression: Regression, family: Family) -> None:
        self.regression = regression
        self.family = family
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
            return Evaluation(parameters, np.inf, np.zeros(count), np.eye(count))
        coef = lapack.dpotrs(factor, self._products)[0]
        # The upper triangle of S^½ (X'X + S)⁻¹ S^½.
        shrinkage = lapack.dpotri(factor)[0] * roots * roots[:, None]

        # The penalised deviance D.
        residuals = target - design @ coef
        scaled = coef * roots
        penalties = scaled * scaled
        deviance = residual_ss + residuals @ residuals + penalties.sum()
        loss = deviance
        slopes = penalties  # Of the loss, by each log penalty.
        hessian = -2 * _quadratic_form(shrinkage, exponents * scaled[:, None])

        if not known_noise:  # Profiling out the noise variance turns D into m log D.
            relative = penalties @ exponents / deviance
            loss = rows * np.log(deviance)
            slopes = rows * penalties / deviance
            hessian = rows * (hessian / deviance - np.outer(relative, relative))

        # log det(X'X + S) - log det S.
        loss = loss + 2 * np.log(factor.diagonal()).sum() - log_penalties.sum()
        slopes = slopes + shrinkage.diagonal() - 1
        hessian += (exponents.T * (slopes + 1)) @ exponents
        hessian -= _quadratic_form(shrinkage**2, exponents)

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

    def best_of(self, starts: list[Array]) -> Evaluation:
        return min(map(self.at, starts), key=lambda each: each.loss)

    def maximum(self, here: Evaluation, enough: float = 0.0) -> Evaluation:
        """Projected Newton with backtracking, from `here`.

        It stops early at a step that promises to lower the loss by less than `enough`.
        """
        low, high = self.family.low, self.family.high
        may_leap = True
        for _ in range(MOST_STEPS):
            step = _bounded_step(here, here.parameters <= low, here.parameters >= high)
            if abs(step @ here.gradient) <= 2 * enough:
                break
            if np.abs(step).max() < LAST_STEP:  # Convergence is quadratic, so it needs no check.
                return here._replace(parameters=(here.parameters + step).clip(low, high))
            # Towards a straight line the loss flattens exponentially, and the steps stay near 1.
            flat = (step > _PLATEAU_STEP) & (np.abs(here.gradient) < _PLATEAU_SLOPE)
            there = None
            if may_leap and flat.any():
                there = self._lower(here, np.where(flat, _LEAP, step), tries=1)
                may_leap = there is not None
            there = there or self._lower(here, step, MOST_BACKTRACKS)
            if there is None:
                break
            here = there
        return here

    def _lower(self, here: Evaluation, step: Array, tries: int) -> Evaluation | None:
        for attempt in range(tries):
            trial = here.parameters + step / BACKTRACK**attempt
            there = self.at(trial.clip(self.family.low, self.family.high))
            if there.loss <= here.loss + LOSS_ROUNDING * abs(here.loss):
                return there
        return None


def _quadratic_form(upper: Array, vectors: Array) -> Array:
    """vectors' M vectors, from the upper triangle of a symmetric M."""
    product = vectors.T @ upper @ vectors
    return product + product.T - (vectors.T * upper.diagonal()) @ vectors


def _bounded_step(here: Evaluation, at_low: Array, at_high: Array) -> Array:
    stuck = np.where(here.gradient > 0, at_low, at_high)
    moving = (np.abs(here.gradient) > GRADIENT_TOLERANCE) & ~stuck
    step = _newton_step(here, moving)
    # A parameter that the step would push past its bound stays there, and the others adjust.
    blocked = np.where(step < 0, at_low, at_high) & moving
    if blocked.any() and (moving & ~blocked).any():
        step = _newton_step(here, moving & ~blocked)
    return step


def _newton_step(here: Evaluation, moving: Array) -> Array:
    """-Hessian⁻¹ gradient, with the eigenvalues made positive so that it leads downhill."""
    step = np.zeros(len(moving))
    if moving.any():
        curvatures, axes = lapack.dsyev(here.hessian[moving][:, moving])[:2]
        lengths = axes.T @ here.gradient[moving] / np.maximum(np.abs(curvatures), LEAST_CURVATURE)
        step[moving] = -axes @ lengths.clip(-LONGEST_STEP, LONGEST_STEP)
    return step
