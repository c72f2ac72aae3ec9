"""A penalised gamma regression of squared residuals, with a logarithmic link.

A row counts for one minus its leverage, which approximates REML (Smyth and Verbyla, 1999), and
its square is capped, as in Huber's proposal 2, so that an outlier has a bounded say.
"""

from typing import NamedTuple

import numpy as np

from basisfit.numerics import Array
from basisfit.solve.passes import NotConverged

CAP = 9.0  # On a squared residual over its variance.
_LOG_CAP = np.log(CAP)
_LEAST_CURVATURE = 0.05  # Capped rows and zeros have none, which would make Newton's step endless.
_MOST_STEPS = 200
_LEAST_GAIN = 1e-6  # In log likelihood.
_LEAST_STEP = 1e-6
_LEVEL_PRECISION = 1e-8
_MOST_CHOICES = 4
# Relative to the strength at which a penalty weighs as much as the rows.
_STRENGTHS = np.exp(np.arange(-7.0, 15.0, 1.5))
_FIRST_STRENGTH = 1.0


class Squares(NamedTuple):
    """Each row's estimate of its variance, and its share of a degree of freedom."""

    logs: Array
    shares: Array


class VarianceFit(NamedTuple):
    """The level comes first in `coef`, and the other columns are taken about their `centres`."""

    centres: Array
    coef: Array
    prior: Array
    covariance: Array
    edf: float
    log_evidence: float
    fitted: Array


def estimate(design: Array, priors: list[Array], squares: Squares) -> VarianceFit:
    """At the strengths of greatest evidence, by Laplace's approximation."""
    likelihood = _Likelihood(design, squares)
    fixed, *free = (_with_level(prior) for prior in priors)
    fixed[0, 0] = _LEVEL_PRECISION
    information = likelihood.information
    free = [each * np.trace(information[1:, 1:]) / np.trace(each) for each in free]
    strengths = [_FIRST_STRENGTH] * len(free)
    coef = np.zeros(len(fixed))
    coef[0] = np.log(np.mean(np.exp(squares.logs - squares.logs.max()))) + squares.logs.max()
    for _ in range(_MOST_CHOICES):
        prior = sum((s * each for s, each in zip(strengths, free, strict=True)), fixed)
        coef = likelihood.maximised(prior, coef)
        # About this point the likelihood is nearly Gaussian, so other strengths cost no pass.
        pull = (information + prior) @ coef
        pull[0] = 0.0
        before = list(strengths)
        rest = prior
        for index, penalty in enumerate(free):
            rest = rest - strengths[index] * penalty
            strengths[index] = _best_strength(information, pull, rest, penalty)
            rest = rest + strengths[index] * penalty
        if strengths == before:
            break
    return likelihood.estimate(prior, coef)


def estimate_again(design: Array, earlier: VarianceFit, squares: Squares) -> VarianceFit:
    """At the same strengths."""
    likelihood = _Likelihood(design, squares)
    return likelihood.estimate(earlier.prior, likelihood.maximised(earlier.prior, earlier.coef))


def _with_level(prior: Array) -> Array:
    padded = np.zeros((len(prior) + 1,) * 2)
    padded[1:, 1:] = prior
    return padded


def _best_strength(information: Array, pull: Array, rest: Array, penalty: Array) -> float:
    priors = rest + _STRENGTHS[:, None, None] * penalty
    posteriors = information + priors
    fit = np.linalg.solve(posteriors, pull[None, :, None])[..., 0] @ pull
    evidence = fit + np.linalg.slogdet(priors)[1] - np.linalg.slogdet(posteriors)[1]
    return float(_STRENGTHS[evidence.argmax()])


class _Likelihood:
    def __init__(self, design: Array, squares: Squares) -> None:
        self.logs = squares.logs
        self.halves = squares.shares / 2
        self.centres = self.halves @ design / self.halves.sum()
        self.rows = np.ones((design.shape[1] + 1, len(design)))
        np.subtract(design.T, self.centres[:, None], out=self.rows[1:])
        self.information = (self.rows * self.halves) @ self.rows.T

    def loss(self, prior: Array, coef: Array) -> tuple[float, Array]:
        """Minus the log posterior, and the capped ratios of the squares to their variances."""
        excess = self.logs - coef @ self.rows
        capped = np.minimum(excess, _LOG_CAP)
        ratios = np.exp(capped)
        losses = ratios + CAP * (excess - capped) - excess
        return float(self.halves @ losses + coef @ prior @ coef / 2), ratios

    def maximised(self, prior: Array, coef: Array) -> Array:
        """Newton's method, with halved steps. The loss is convex."""
        loss, ratios = self.loss(prior, coef)
        for _ in range(_MOST_STEPS):
            gradient = self.rows @ (self.halves * (ratios - 1)) - prior @ coef
            curvatures = np.maximum(
                np.where(ratios < CAP * (1 - 1e-9), ratios, 1.0), _LEAST_CURVATURE
            )
            hessian = (self.rows * (self.halves * curvatures)) @ self.rows.T + prior
            step = np.linalg.solve(hessian, gradient)
            if step @ gradient < _LEAST_GAIN:
                return coef + step
            while (trial := self.loss(prior, coef + step))[0] > loss:
                step /= 2
                if np.abs(step).max() < _LEAST_STEP:
                    return coef
            coef = coef + step
            loss, ratios = trial
        raise NotConverged(
            'The noise\'s size did not settle. Give it fewer terms, or noise="constant".'
        )

    def estimate(self, prior: Array, coef: Array) -> VarianceFit:
        posterior = self.information + prior
        covariance = np.linalg.inv(posterior)
        occam = np.linalg.slogdet(prior)[1] - np.linalg.slogdet(posterior)[1]
        return VarianceFit(
            centres=self.centres,
            coef=coef,
            prior=prior,
            covariance=covariance,
            edf=float((covariance * self.information).sum()) - 1,
            log_evidence=occam / 2 - self.loss(prior, coef)[0],
            fitted=coef @ self.rows,
        )
