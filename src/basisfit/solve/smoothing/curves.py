"""The penalties of many lone curves at once: those of groups, or of targets.

In a curve's Demmler-Reinsch basis the likelihood of `restricted.py` is a sum over its functions. Each
curve gets the best evenly stiff penalty. Score tests then pick out the few that `curve_prior.py` may
want to reshape, which alone need a search of their own.
"""

from typing import NamedTuple

import numpy as np

from basisfit.numerics import Array
from basisfit.solve.penalised.roughness import PenaltyBlock
from basisfit.solve.smoothing import curve_prior
from basisfit.solve.smoothing.newton import Evaluation, best_of, maximum
from basisfit.solve.smoothing.restricted import Regression, derivatives, noise_curvature, profiled
from basisfit.solve.smoothing.tilt import Best, BlockPenalty, PenaltyBasis

_CAUTION = 0.6  # The share of a limit from which a score test, which is approximate, asks.


class Curves(NamedTuple):
    """A stack of regressions on the singular vectors of their designs, along a first axis."""

    singular: Array
    right: Array  # The right singular vectors, in rows.
    scores: Array
    residual_ss: Array
    rows: Array
    known_noise: bool


class _DiagonalLikelihood(NamedTuple):
    """Its parameters are a log strength and a tilt."""

    curves: Curves
    exponents: Array  # The derivatives of log diag(S), in a row for each parameter.
    bounds: tuple[Array, Array]

    def shrinkage(self, parameters: Array) -> tuple[Array, Array, Array]:
        """Each score's kept and lost share, and the penalised deviance."""
        curves = self.curves
        ratios = np.square(curves.singular) / np.exp(parameters[:, None] @ self.exponents)[:, 0]
        lost = 1 / (1 + ratios)
        return ratios * lost, lost, curves.residual_ss + np.vecdot(np.square(curves.scores), lost)

    def at(self, parameters: Array) -> Evaluation:
        curves = self.curves
        exponents = self.exponents
        kept, lost, deviance = self.shrinkage(parameters)
        loss, weight = profiled(deviance, curves.rows, curves.known_noise)
        both = kept * lost
        squares = weight[:, None] * np.square(curves.scores) * both
        hessian = (exponents * (squares * (kept - lost) + both)[:, None]) @ exponents.mT
        if not curves.known_noise:
            hessian -= noise_curvature(np.vecdot(exponents, squares[:, None]), curves.rows)
        gradient = np.vecdot(exponents, (squares - kept)[:, None])
        return Evaluation(parameters, loss - np.log(lost).sum(axis=1), gradient, hessian)


class EvenPenalties:
    """Each curve's best evenly stiff penalty."""

    def __init__(self, curves: Curves) -> None:
        self.curves = curves
        basis = PenaltyBasis.of_svd(curves.singular, curves.right)
        low, high = basis.strength_bounds()
        roughness = basis.log_roughness
        self._likelihood = likelihood = _DiagonalLikelihood(
            curves,
            exponents=np.stack([np.ones(roughness.shape), roughness], axis=1),
            bounds=(_untilted(low), np.column_stack([high, roughness.any(axis=1)])),
        )
        starts = list(map(_untilted, basis.first_strengths()))
        found = maximum(likelihood, best_of(likelihood, starts))
        self.penalty = BlockPenalty(basis, found.parameters)
        self.loss = found.loss

    def of(self, curve: int) -> Best:
        basis, parameters = self.penalty
        return Best([BlockPenalty(basis.taken(curve), parameters[curve])], self.loss[curve])

    def regression(self, curve: int) -> Regression:
        curves = self.curves
        return Regression(
            design=curves.singular[curve, :, None] * curves.right[curve],
            target=curves.scores[curve],
            residual_ss=curves.residual_ss[curve],
            rows=int(curves.rows[curve]),
            known_noise=curves.known_noise,
        )

    def may_change(self, block: PenaltyBlock) -> Array:
        """A mask of the curves for which `better_penalty` may find one."""
        if block.widths is None:
            return np.zeros(len(self.loss), bool)
        edf = self.penalty.edf()
        found = self._may_vary(curve_prior.stiffness_features(block.widths, block.size))
        found |= np.ptp(block.widths) > curve_prior.WIDE_SPREAD
        found |= (edf.round() >= curve_prior.LEAST_WALK_EDF) & (self.penalty.parameters[:, 1] == 0)
        return (found | self._may_have_nugget()) & (edf > curve_prior.STRAIGHT)

    def _may_vary(self, features: Array) -> Array:
        """By the score of the stiffness along x, at the best strength without tilt."""
        curves = self.curves
        low, high = self._likelihood.bounds
        likelihood = self._likelihood._replace(bounds=(low, _untilted(high[:, 0])))
        found = maximum(likelihood, likelihood.at(_untilted(self.penalty.untilted_strength())))
        kept, lost, deviance = likelihood.shrinkage(found.parameters)
        _, weight = profiled(deviance, curves.rows, curves.known_noise)
        # From the Demmler-Reinsch basis to that along x.
        scaled = np.sqrt(weight[:, None] * kept * lost) * curves.scores
        scaled = np.vecdot(curves.right.mT, scaled[:, None])
        shrinkage = (curves.right.mT * lost[:, None]) @ curves.right
        exponents = np.column_stack([np.ones(len(features)), features])
        slopes, hessian = derivatives(shrinkage, scaled, exponents)
        if not curves.known_noise:
            hessian -= noise_curvature(np.square(scaled) @ exponents, curves.rows)
        hessian[:, 2:, 2:] += 2 * np.eye(features.shape[1] - 1)  # The waves' prior.
        along_x = found._replace(gradient=slopes @ exponents, hessian=hessian)
        may_bend = along_x.promise() > _CAUTION * curve_prior.LEAST_PROMISE
        return may_bend | (-along_x.gradient[:, 1] > _CAUTION * curve_prior.SPACING_MARGIN)

    def _may_have_nugget(self) -> Array:
        curves = self.curves
        rank = self.penalty.basis.rank
        squares = np.square(curves.scores)
        size = squares.shape[1]
        spare = curves.rows - rank
        within = curves.residual_ss + np.vecdot(squares, np.arange(size) >= rank[:, None])
        variance = 1.0 if curves.known_noise else within / spare
        limit = _CAUTION * curve_prior.LEAST_NUGGET * variance
        return (rank < size) & (spare > 0) & (curve_prior.roughest_mean(squares, rank) > limit)


def _untilted(strengths: Array) -> Array:
    return np.column_stack([strengths, np.zeros(len(strengths))])
