"""Projected Newton with backtracking, for one likelihood or for a stack along a first axis."""

from typing import NamedTuple, Protocol

import numpy as np
from scipy.linalg import lapack

from basisfit.numerics import Array

_MOST_STEPS = 100
_MOST_BACKTRACKS = 12
_GRADIENT_TOLERANCE = 1e-7
_LAST_STEP = 1e-4  # Convergence is quadratic, so a shorter step needs no check.
_BACKTRACK = 3
_LOSS_ROUNDING = 1e-14
_LEAST_CURVATURE = 1e-9
_LONGEST_STEP = 3
_PLATEAU_STEP = 0.8
_PLATEAU_SLOPE = 0.01
_LEAP = 8.0


class Evaluation(NamedTuple):
    """The loss is -2 log (evidence times prior)."""

    parameters: Array
    loss: Array
    gradient: Array
    hessian: Array

    def promise(self) -> Array:
        """How far one Newton step should lower the loss: the score statistic."""
        step = _newton_step(self, np.ones(self.gradient.shape, bool))
        return -np.vecdot(self.gradient, step) / 2

    def where(self, chosen: Array, other: "Evaluation") -> "Evaluation":
        """This one where it is `chosen`, and else the other."""
        if not chosen.ndim:
            return self if chosen else other
        pairs = zip(self, other, strict=True)
        return Evaluation._make(np.where(chosen, own.T, theirs.T).T for own, theirs in pairs)


class Likelihood(Protocol):
    @property
    def bounds(self) -> tuple[Array, Array]: ...

    def at(self, parameters: Array) -> Evaluation: ...


def best_of(likelihood: Likelihood, starts: list[Array]) -> Evaluation:
    best, *others = map(likelihood.at, starts)
    for each in others:
        best = each.where(each.loss < best.loss, best)
    return best


def maximum(likelihood: Likelihood, here: Evaluation, enough: float = 0.0) -> Evaluation:
    """From `here`. It stops early at a step that promises to lower the loss by less than `enough`."""
    low, high = likelihood.bounds
    stalled = leap_failed = np.zeros(np.shape(here.loss), bool)
    for _ in range(_MOST_STEPS):
        step = _bounded_step(here, here.parameters <= low, here.parameters >= high)
        promises = abs(np.vecdot(step, here.gradient)) > 2 * enough
        is_last = np.abs(step).max(axis=-1) < _LAST_STEP
        waiting = promises & ~is_last & ~stalled
        if not np.count_nonzero(waiting):
            break
        # Towards a straight line the loss flattens exponentially, and the steps stay near 1.
        flat = (step > _PLATEAU_STEP) & (np.abs(here.gradient) < _PLATEAU_SLOPE)
        if np.count_nonzero(flat):
            leaping = waiting & ~leap_failed & flat.any(axis=-1)
            here, failed = _lower(likelihood, here, np.where(flat, _LEAP, step), leaping, tries=1)
            leap_failed = leap_failed | failed
            waiting = waiting & (failed | ~leaping)
        here, failed = _lower(likelihood, here, step, waiting, _MOST_BACKTRACKS)
        stalled = stalled | failed
    last = (here.parameters + step).clip(low, high)
    return here._replace(
        parameters=np.where((promises & is_last)[..., None], last, here.parameters)
    )


def _lower(
    likelihood: Likelihood, here: Evaluation, step: Array, trying: Array, tries: int
) -> tuple[Evaluation, Array]:
    """Those that are `trying` take ever less of the step. Also returns which found no lower loss."""
    for attempt in range(tries):
        if not np.count_nonzero(trying):
            break
        trial = here.parameters + step / _BACKTRACK**attempt
        there = likelihood.at(trial.clip(*likelihood.bounds))
        is_lower = there.loss <= here.loss + _LOSS_ROUNDING * abs(here.loss)
        here = there.where(trying & is_lower, here)
        trying = trying & ~is_lower
    return here, trying


def _bounded_step(here: Evaluation, at_low: Array, at_high: Array) -> Array:
    stuck = np.where(here.gradient > 0, at_low, at_high)
    moving = (np.abs(here.gradient) > _GRADIENT_TOLERANCE) & ~stuck
    step = _newton_step(here, moving)
    # A parameter that the step would push past its bound stays there, and the others adjust.
    blocked = np.where(step < 0, at_low, at_high) & moving
    if not np.count_nonzero(blocked):
        return step
    others = moving & ~blocked
    return _newton_step(here, np.where(others.any(axis=-1, keepdims=True), others, moving))


def _newton_step(here: Evaluation, moving: Array) -> Array:
    """-Hessian⁻¹ gradient, with the eigenvalues made positive so that it leads downhill."""
    hessian = np.where(moving[..., None] & moving[..., None, :], here.hessian, 0.0)
    curvatures, axes = lapack.dsyev(hessian)[:2] if hessian.ndim == 2 else np.linalg.eigh(hessian)
    lengths = np.vecdot(axes.mT, np.where(moving, here.gradient, 0.0)[..., None, :])
    lengths /= np.maximum(np.abs(curvatures), _LEAST_CURVATURE)
    lengths = np.minimum(np.maximum(lengths, -_LONGEST_STEP), _LONGEST_STEP)
    return -np.vecdot(axes, lengths[..., None, :]) * moving
