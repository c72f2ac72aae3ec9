"""Each smooth's strength and steepness by restricted maximum likelihood (REML).

With the unpenalised columns projected out of the design X and the target y, and m rows left,

    -2 log evidence = m log D + log det(X'X + S) - log det S,   D = min |y - X b|² + b'S b,

up to a constant. Where the noise is known, D replaces m log D. Newton's method minimises this with
its exact gradient and Hessian (Wood 2011, JRSS B 73, 3-36).

S is diagonal in each smooth's Demmler-Reinsch basis: log S[j, j] = log strength + tilt * r[j], where
r[j] is the log roughness of function j, and the tilt lies in [0, 1]. Tilt 0 is the classical smoothing
spline, and 1 is a steeper penalty that suits very smooth curves. That would swing across gaps, so
where knots are very uneven the basis is not rotated, and r[j] is 3 log(knot spacing), which stiffens
the sparse stretches. Straight lines are free at every tilt, so the evidence can be compared.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag, lapack

from basisfit.model.conversion import dense
from basisfit.numerics import Array
from basisfit.numerics.linalg import cholesky
from basisfit.solve.penalties import PenaltyShape
from basisfit.solve.roughness import Block
from basisfit.summary.summary import Reduced, Summary

_BELOW, _ABOVE = 20, 16  # How far a log strength may go past the log eigenvalues.
_MOST_STEPS = 100
_MOST_BACKTRACKS = 12
_GRADIENT_TOLERANCE = 1e-7
_STEP_TOLERANCE = 1e-6
_LOSS_ROUNDING = 1e-14
_LEAST_CURVATURE = 1e-9
_LONGEST_STEP = 3
_PLATEAU_STEP = 8.0


class Tuned(NamedTuple):
    """`shape` has the `strengths` folded in, so it is to be solved at strength 1."""

    shape: PenaltyShape
    strengths: Array


def tune(summary: Summary, shape: PenaltyShape, known_noise: bool) -> list[Tuned]:
    """Each target's best penalties. The parameters are the log strengths, and then the tilts."""
    factor, targets, residual_ss = summary.reduced
    free = shape.free
    design, targets, residual_ss = Reduced.of(factor @ shape.working, targets.copy(), residual_ss)
    design = design[free:, free:]
    blocks = shape.all_blocks()
    columns = np.hsplit(design, np.cumsum([block.size for block in blocks])[:-1])
    bases = list(map(_PenaltyBasis.of, columns, blocks))
    rotation = block_diag(*(basis.rotation for basis in bases))
    design = design @ rotation
    gram = design.T @ design
    space = _SearchSpace.of(bases)
    results = []
    for k, floor in enumerate(summary.rounding_squares()):
        criterion = _Criterion(
            design=design,
            gram=gram,
            target=targets[free:, k],
            residual_ss=max(residual_ss[k], floor),
            space=space,
            rows=summary.tally.n - free,
            known_noise=known_noise,
        )
        best = _minimise(criterion, space)
        roots = np.exp(space.log_penalties(best)[0] / 2)
        results.append(
            Tuned(_rescaled(shape, rotation, roots), np.exp(best[: shape.count_strengths()]))
        )
    return results


def _rescaled(shape: PenaltyShape, rotation: Array, roots: Array) -> PenaltyShape:
    """The shape in coordinates where the penalty S = diag(roots²) is the identity."""
    change = block_diag(np.eye(shape.free), rotation / roots)
    return shape._replace(
        working=shape.working @ change,
        user=shape.user @ change,
        measure=roots[:, None] * rotation.T @ dense(shape.measure),
        graded=False,
    )


class _PenaltyBasis(NamedTuple):
    """One penalty's basis. Its block of X'X is diagonal, so Cholesky is accurate at any strength."""

    rotation: Array
    log_eigenvalues: Array  # Of its block of X'X, largest first.
    log_roughness: Array
    loadings: Array

    @staticmethod
    def of(columns: Array, block: Block) -> "_PenaltyBasis":
        width, loadings, log_spacing = block
        if loadings is None:
            loadings = np.ones((width, 1))
        _, singular, right = np.linalg.svd(columns / np.sqrt(loadings.sum(axis=1)))
        singular = np.pad(singular, (0, width - len(singular)))
        logs = 2 * np.log(np.maximum(singular, 1e-8 * singular[0] + 1e-100))
        if block.loadings is not None:
            rotation = right.T if (loadings == loadings[0]).all() else np.eye(width)
            return _PenaltyBasis(rotation, logs, np.zeros(width), loadings)
        if log_spacing is None:
            return _PenaltyBasis(right.T, logs, logs[width // 6] - logs, loadings)
        rotation = np.eye(width) if log_spacing.any() else right.T
        return _PenaltyBasis(rotation, logs, 3 * log_spacing, loadings)


class _SearchSpace(NamedTuple):
    """log diag(S) = log(loadings @ strengths) + roughness @ tilts."""

    loadings: Array
    roughness: Array
    starts: list[Array]
    low: Array
    high: Array

    @staticmethod
    def of(bases: list[_PenaltyBasis]) -> "_SearchSpace":
        spectra = [basis.log_eigenvalues for basis in bases]
        membership = block_diag(*(np.ones((len(each), 1)) for each in spectra))
        roughness = membership * np.concatenate([basis.log_roughness for basis in bases])[:, None]
        # One start keeps a sixth of the functions. The other keeps five sixths, because a fast
        # wiggle makes a second optimum that only a weak penalty leads to.
        strong = np.array([each[len(each) // 6] for each in spectra])
        weak = np.array([each[-1 - len(each) // 6] for each in spectra])
        reach = np.array([np.ptp(each) for each in spectra]) + np.abs(roughness).max(axis=0)
        counts = [basis.loadings.shape[1] for basis in bases]
        strong, weak, reach = np.repeat([strong, weak, reach], counts, axis=1)
        no_tilt = np.zeros(len(bases))
        return _SearchSpace(
            loadings=block_diag(*(basis.loadings for basis in bases)),
            roughness=roughness,
            starts=[np.append(strong, no_tilt), np.append(weak, no_tilt)],
            low=np.append(strong - reach - _BELOW, no_tilt),
            high=np.append(strong + reach + _ABOVE, roughness.any(axis=0)),
        )

    def log_penalties(self, parameters: Array) -> tuple[Array, Array]:
        """log diag(S), and its derivatives by the parameters."""
        count = self.loadings.shape[1]
        parts = self.loadings * np.exp(parameters[:count])
        totals = parts.sum(axis=1)
        logs = np.log(totals) + self.roughness @ parameters[count:]
        return logs, np.hstack([parts / totals[:, None], self.roughness])


class _Evaluation(NamedTuple):
    loss: float
    gradient: Array
    hessian: Array


class _Criterion(NamedTuple):
    design: Array
    gram: Array
    target: Array
    residual_ss: float  # What no coefficients can explain.
    space: _SearchSpace
    rows: int
    known_noise: bool

    def at(self, parameters: Array) -> _Evaluation:
        """-2 log evidence, with its gradient and Hessian."""
        log_penalties, exponents = self.space.log_penalties(parameters)
        roots = np.exp(log_penalties / 2)
        factor = cholesky(self.gram + np.diag(roots * roots))
        if factor is None:
            return _Evaluation(np.inf, np.zeros(len(parameters)), np.eye(len(parameters)))
        coef = lapack.dpotrs(factor, self.design.T @ self.target)[0]
        # The upper triangle of S^½ (X'X + S)⁻¹ S^½.
        shrinkage = lapack.dpotri(factor)[0] * roots * roots[:, None]

        # The penalised deviance D.
        residuals = self.target - self.design @ coef
        scaled = coef * roots
        penalties = scaled * scaled
        deviance = self.residual_ss + residuals @ residuals + penalties.sum()
        loss = deviance
        gradient = penalties @ exponents
        hessian = (exponents.T * penalties) @ exponents
        hessian -= 2 * _quadratic_form(shrinkage, exponents * scaled[:, None])

        if not self.known_noise:  # Profiling out the noise variance turns D into m log D.
            relative = gradient / deviance
            loss = self.rows * np.log(deviance)
            gradient = self.rows * relative
            hessian = self.rows * (hessian / deviance - np.outer(relative, relative))

        # log det(X'X + S) - log det S.
        diagonal = shrinkage.diagonal()
        loss = loss + 2 * np.log(factor.diagonal()).sum() - log_penalties.sum()
        gradient += (diagonal - 1) @ exponents
        hessian += (exponents.T * diagonal) @ exponents - _quadratic_form(shrinkage**2, exponents)

        # The logarithm of a sum of strengths is itself curved.
        slopes = penalties * (1 if self.known_noise else self.rows / deviance) + diagonal - 1
        count = self.space.loadings.shape[1]
        shares = exponents[:, :count]
        hessian[:count, :count] += np.diag(slopes @ shares) - (shares.T * slopes) @ shares
        return _Evaluation(loss, gradient, hessian)


def _quadratic_form(upper: Array, vectors: Array) -> Array:
    """vectors' M vectors, from the upper triangle of a symmetric M."""
    product = vectors.T @ upper @ vectors
    return product + product.T - (vectors.T * upper.diagonal()) @ vectors


def _minimise(criterion: _Criterion, space: _SearchSpace) -> Array:
    """Projected Newton with backtracking, from the better start."""
    parameters = min(space.starts, key=lambda start: criterion.at(start).loss)
    here = criterion.at(parameters)
    for _ in range(_MOST_STEPS):
        step = _bounded_step(here, parameters <= space.low, parameters >= space.high)
        if np.abs(step).max() < _STEP_TOLERANCE:
            break
        for _ in range(_MOST_BACKTRACKS):
            trial = np.clip(parameters + step, space.low, space.high)
            there = criterion.at(trial)
            if there.loss <= here.loss + _LOSS_ROUNDING * abs(here.loss):
                break
            step /= 3
        else:
            break
        parameters, here = trial, there
    return parameters


def _bounded_step(here: _Evaluation, at_low: Array, at_high: Array) -> Array:
    steepness = np.abs(here.gradient)
    moving = (steepness > _GRADIENT_TOLERANCE) & ~np.where(here.gradient > 0, at_low, at_high)
    step = _newton_step(here, moving)
    # A parameter that the step would push past its bound stays there, and the others adjust.
    blocked = np.where(step < 0, at_low, at_high) & moving
    if blocked.any() and (moving & ~blocked).any():
        step = _newton_step(here, moving & ~blocked)
    # Towards a straight line the loss flattens exponentially, and Newton's steps stay near 1.
    step[(step > 0.8) & (steepness < 0.01)] = _PLATEAU_STEP
    return step


def _newton_step(here: _Evaluation, moving: Array) -> Array:
    """-Hessian⁻¹ gradient, with the eigenvalues made positive so that it leads downhill."""
    step = np.zeros(len(moving))
    if moving.any():
        curvatures, axes = np.linalg.eigh(here.hessian[np.ix_(moving, moving)])
        lengths = axes.T @ here.gradient[moving] / np.maximum(np.abs(curvatures), _LEAST_CURVATURE)
        step[moving] = -axes @ np.clip(lengths, -_LONGEST_STEP, _LONGEST_STEP)
    return step
