"""Each smooth's strength and steepness, at the maximum of the evidence (REML).

A smooth's components are ranked by how rough they are for their size on the rows. The penalty on
each is strength * roughness^steepness. Steepness 1 is the classical smoothing spline, and 2 suits
very smooth curves. That would swing across gaps, so where knots are very uneven the second
parameter stiffens the sparse stretches instead, by up to the cube of the knots' spacing. Straight
lines are free under all of these, so their evidence can be compared.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag, lapack

from basisfit.model.conversion import dense
from basisfit.numerics import Array
from basisfit.numerics.linalg import cholesky
from basisfit.solve.penalties import PenaltyShape
from basisfit.summary.summary import Reduced, Summary

_MOST_STEPS = 100


class _Point(NamedTuple):
    loss: float
    slope: Array
    bend: Array


class Tuned(NamedTuple):
    """In `shape`, every penalty's best strength is 1."""

    shape: PenaltyShape
    strengths: Array


def tune(summary: Summary, shape: PenaltyShape, known_noise: bool) -> list[Tuned]:
    """For each target, by Newton's method on the logarithms."""
    factor, targets, residual_ss = summary.reduced
    free, count = shape.free, len(shape.sizes)
    seen, scores, residual_ss = Reduced.of(factor @ shape.working, targets.copy(), residual_ss)
    seen, scores = seen[free:, free:], scores[free:]
    # With each block diagonal by itself, the Cholesky factors below stay accurate at any strength.
    rotations, powers, leans = [], [], []
    widths = [np.zeros(shape.sizes[0])] * (count - len(shape.widths)) + list(shape.widths)
    for (start, stop), uneven in zip(pairwise(np.cumsum([0, *shape.sizes])), widths, strict=True):
        _, singular, right = np.linalg.svd(seen[:, start:stop])
        singular = np.pad(singular, (0, stop - start - len(singular)))
        powers.append(2 * np.log(np.maximum(singular, 1e-8 * singular[0] + 1e-100)))
        rotations.append(np.eye(stop - start) if uneven is not None and uneven.any() else right.T)
        leans.append(powers[-1][len(singular) // 6] - powers[-1] if uneven is None else 3 * uneven)
    rotation = block_diag(*rotations)
    seen = seen @ rotation
    centres = np.array([each[len(each) // 6] for each in powers])
    weak = np.array([each[-1 - len(each) // 6] for each in powers])
    levels = block_diag(*(np.ones((size, 1)) for size in shape.sizes))
    tilts = levels * np.concatenate(leans)[:, None]
    reach = np.array([np.ptp(each) for each in powers]) + np.abs(tilts).max(axis=0)
    most_tilt = np.abs(tilts).any(axis=0).astype(float)
    low, high = (
        np.append(centres - reach - 20, 0 * centres),
        np.append(centres + reach + 16, most_tilt),
    )
    results, gram, exponents = [], seen.T @ seen, np.hstack([levels, tilts])
    for k, floor in enumerate(summary.rounding_squares()):
        rows = summary.tally.n - free
        problem = _Problem(
            seen, gram, scores[:, k], max(residual_ss[k], floor), exponents, rows, known_noise
        )
        # A fast wiggle makes a second optimum, which only a weak penalty leads to.
        starts = [np.append(each, 0 * centres) for each in (centres, weak)]
        best = _minimise(problem, min(starts, key=lambda start: problem.at(start).loss), low, high)
        roots = np.exp(exponents @ best / 2)
        change = block_diag(np.eye(free), rotation / roots)
        measure = roots[:, None] * rotation.T @ dense(shape.measure)
        tuned = shape._replace(
            working=shape.working @ change, user=shape.user @ change, measure=measure
        )
        results.append(Tuned(tuned._replace(graded=False), np.exp(best[:count])))
    return results


class _Problem(NamedTuple):
    seen: Array
    gram: Array
    scores: Array
    residual_ss: float
    exponents: Array  # The logarithm of each component's penalty is exponents @ parameters.
    rows: int
    known_noise: bool

    def at(self, parameters: Array) -> _Point:
        """Twice the negative log evidence, with its derivatives."""
        exponents, logs = self.exponents, self.exponents @ parameters
        roots = np.exp(logs / 2)
        factor = cholesky(self.gram + np.diag(roots * roots))
        if factor is None:
            return _Point(np.inf, 0 * parameters, np.eye(len(parameters)))
        coef = lapack.dpotrs(factor, self.seen.T @ self.scores)[0]
        upper = lapack.dpotri(factor)[0] * roots * roots[:, None]
        traces, sized = upper.diagonal(), coef * roots

        def symmetric(half: Array, sides: Array) -> Array:
            """sides' M sides, where `half` is the upper triangle of M."""
            product = sides.T @ half @ sides
            return product + product.T - (sides.T * half.diagonal()) @ sides

        misses, costs = self.scores - self.seen @ coef, sized * sized
        squares = self.residual_ss + misses @ misses + costs.sum()
        slope = costs @ exponents
        bend = (exponents.T * costs) @ exponents - 2 * symmetric(upper, exponents * sized[:, None])
        fit = squares
        if not self.known_noise:
            fit, slope = self.rows * np.log(squares), slope / squares
            slope, bend = self.rows * slope, self.rows * (bend / squares - np.outer(slope, slope))
        bend += (exponents.T * traces) @ exponents - symmetric(upper * upper, exponents)
        loss = fit + 2 * np.log(factor.diagonal()).sum() - logs.sum()
        return _Point(loss, slope + (traces - 1) @ exponents, bend)


def _minimise(problem: _Problem, parameters: Array, low: Array, high: Array) -> Array:
    here = problem.at(parameters)
    for _ in range(_MOST_STEPS):
        moving = (np.abs(here.slope) > 1e-7) & ~np.where(
            here.slope > 0, parameters <= low, parameters >= high
        )
        step = _newton_step(here, moving)
        # A parameter that the step would push past its bound stays there, and the others adjust.
        blocked = np.where(step < 0, parameters <= low, parameters >= high) & moving
        if blocked.any() and (moving & ~blocked).any():
            step = _newton_step(here, moving & ~blocked)
        # Towards a straight line the loss flattens exponentially, and Newton's steps stay near 1.
        step[(step > 0.8) & (np.abs(here.slope) < 0.01)] = 8.0
        if np.abs(step).max() < 1e-6:
            break
        for _ in range(12):
            trial = np.clip(parameters + step, low, high)
            there = problem.at(trial)
            if there.loss <= here.loss + 1e-14 * abs(here.loss):
                break
            step /= 3
        else:
            break
        parameters, here = trial, there
    return parameters


def _newton_step(here: _Point, moving: Array) -> Array:
    step = np.zeros(len(moving))
    if moving.any():
        bends, axes = np.linalg.eigh(here.bend[np.ix_(moving, moving)])
        step[moving] = -axes @ np.clip(
            axes.T @ here.slope[moving] / np.maximum(np.abs(bends), 1e-9), -3, 3
        )
    return step
