"""Strength and tilt for many curves at once.

In a curve's Demmler-Reinsch basis the restricted likelihood of `restricted.py` is a sum over its
functions. The search takes the steps of `Likelihood.maximum`, so that it finds the same optimum.
"""

from typing import NamedTuple

import numpy as np

from basisfit.numerics import Array
from basisfit.solve.groups.spectra import profiled
from basisfit.solve.smoothing import restricted as newton


class Curves(NamedTuple):
    """Each array has a row for each curve. Parameters are a log strength and a tilt."""

    powers: Array
    squares: Array  # Of the scores.
    roughness: Array
    residual_ss: Array
    rows: Array
    low: Array
    high: Array

    def taken(self, kept: Array) -> "Curves":
        return Curves._make(each[kept] for each in self)

    def penalties(self, parameters: Array) -> Array:
        return np.exp(parameters[:, :1] + parameters[:, 1:] * self.roughness)

    def at(self, parameters: Array, known_noise: bool) -> tuple[Array, Array, Array]:
        """The loss, its gradient and its Hessian."""
        ratios = self.powers / self.penalties(parameters)
        lost = 1 / (1 + ratios)
        kept = ratios * lost
        deviance = self.residual_ss + np.vecdot(self.squares, lost)
        loss = profiled(deviance, self.rows, known_noise) + np.log1p(ratios).sum(axis=1)
        weight = np.ones(len(loss)) if known_noise else self.rows / deviance
        slopes = weight[:, None] * self.squares * kept * lost
        exponents = np.stack([np.ones(kept.shape), self.roughness], axis=1)
        curvatures = slopes * (kept - lost) + kept * lost
        hessian = (exponents * curvatures[:, None]) @ exponents.mT
        if not known_noise:
            pull = np.vecdot(exponents, slopes[:, None])
            hessian -= pull[:, None] * pull[..., None] / self.rows[:, None, None]
        return loss, np.vecdot(exponents, (slopes - kept)[:, None]), hessian

    def maximum(self, start: Array, known_noise: bool) -> tuple[Array, Array]:
        """The parameters, and the loss there."""
        here = start.copy()
        loss, gradient, hessian = self.at(here, known_noise)
        active = np.arange(len(here))
        for _ in range(newton.MOST_STEPS):
            if not len(active):
                break
            at_low, at_high = here[active] <= self.low[active], here[active] >= self.high[active]
            step = _bounded_steps(gradient[active], hessian[active], at_low, at_high)
            is_last = np.abs(step).max(axis=1) < newton.LAST_STEP
            here[active[is_last]] += step[is_last]
            active = trying = active[~is_last]
            step = step[~is_last]
            for _ in range(newton.MOST_BACKTRACKS):
                trial = (here[trying] + step).clip(self.low[trying], self.high[trying])
                there = self.taken(trying).at(trial, known_noise)
                is_lower = there[0] <= loss[trying] + newton.LOSS_ROUNDING * np.abs(loss[trying])
                for old, new in zip((here, loss, gradient, hessian), (trial, *there), strict=True):
                    old[trying[is_lower]] = new[is_lower]
                trying = trying[~is_lower]
                step = step[~is_lower] / newton.BACKTRACK
                if not len(trying):
                    break
            active = np.setdiff1d(active, trying, assume_unique=True)
        return here.clip(self.low, self.high), loss


def _bounded_steps(gradient: Array, hessian: Array, at_low: Array, at_high: Array) -> Array:
    stuck = np.where(gradient > 0, at_low, at_high)
    moving = (np.abs(gradient) > newton.GRADIENT_TOLERANCE) & ~stuck
    step = newton_steps(gradient, hessian, moving)
    blocked = np.where(step < 0, at_low, at_high) & moving
    again = blocked.any(axis=1) & (moving & ~blocked).any(axis=1)
    step[again] = newton_steps(gradient[again], hessian[again], (moving & ~blocked)[again])
    return step


def newton_steps(gradient: Array, hessian: Array, moving: Array) -> Array:
    curvatures, axes = np.linalg.eigh(hessian * moving[:, None] * moving[..., None])
    lengths = np.vecdot(axes.mT, (gradient * moving)[:, None])
    lengths /= np.maximum(np.abs(curvatures), newton.LEAST_CURVATURE)
    lengths = lengths.clip(-newton.LONGEST_STEP, newton.LONGEST_STEP)
    return -np.vecdot(axes, lengths[:, None]) * moving
