"""One smooth beside straight terms, for many groups.

Each gets an evenly stiff curve. Score tests then pick out the few whose penalty `curve_prior.py` may
want to reshape, and those take the search of a single fit.
"""

import numpy as np

from basisfit.model.centring import centred_features
from basisfit.model.conversion import dense, shifted_by
from basisfit.model.model import Model
from basisfit.numerics import Array
from basisfit.solve.choice import knots
from basisfit.solve.groups.diagonal import Curves, newton_steps
from basisfit.solve.groups.solved import Solved
from basisfit.solve.groups.spectra import Spectra
from basisfit.solve.penalised.penalties import PenaltyShape
from basisfit.solve.penalised.roughness import PenaltyBlock
from basisfit.solve.smoothing import curve_prior, reml, tilt
from basisfit.solve.smoothing.restricted import Regression
from basisfit.summary.stack import N, Stack

_CAUTION = 0.6  # The share of a limit from which a score test, which is approximate, asks.
_LEAST_DOF = 1.0


def best_smooths(stack: Stack, shape: PenaltyShape, *, known_noise: bool) -> Solved:
    spectra = Spectra.of(stack, dense(shape.working), shape.free)
    (block,) = shape.blocks
    is_sound = spectra.is_sound.copy()
    penalties = []
    for target in range(stack.offsets.shape[1]):
        even = _Even(spectra, target, known_noise)
        penalties.append(even.curves.penalties(even.parameters))
        for group in np.flatnonzero(even.may_change(block) & is_sound).tolist():
            if (best := even.adapted(group, block)) is None:
                continue
            if stack.offsets.shape[1] > 1:  # Each target would need functions of its own.
                is_sound[group] = False
            else:
                spectra.reshape(group, best.directions() / best.roots())
                penalties[target][group] = 1.0
    solved = spectra.solved(np.stack(penalties, axis=-1))
    return _centred(stack, solved).taken(is_sound & (solved.dof > _LEAST_DOF).all(axis=1))


class _Even:
    """One target's best evenly stiff penalty in each group."""

    def __init__(self, spectra: Spectra, target: int, known_noise: bool) -> None:
        self.spectra = spectra
        self.known_noise = known_noise
        stack = spectra.stack
        singular = spectra.singular
        count, size = singular.shape
        least = tilt.LEAST_SINGULAR * singular[:, :1]
        self.seen = (singular > least).sum(axis=1)
        self.logs = logs = 2 * np.log(np.maximum(singular, least))
        self.scores = spectra.scores[:, spectra.free :, target]
        strong, weak = logs[:, size // 6], logs[:, -1 - size // 6]
        roughness = strong[:, None] - logs
        reach = np.ptp(logs, axis=1) + np.abs(roughness).max(axis=1)

        def pairs(strengths: Array, slant: Array | float = 0.0) -> Array:
            return np.column_stack([strengths, np.broadcast_to(slant, count)])

        self.curves = curves = Curves(
            powers=np.square(singular),
            squares=np.square(self.scores),
            roughness=roughness,
            residual_ss=np.maximum(stack.residual_ss, stack.rounding_squares())[:, target],
            rows=spectra.rows,
            low=pairs(strong - reach - tilt.BELOW),
            high=pairs(strong + reach + tilt.ABOVE, roughness.any(axis=1)),
        )
        losses = [curves.at(pairs(each), known_noise)[0] for each in (strong, weak)]
        start = pairs(np.where(losses[1] < losses[0], weak, strong))
        self.parameters, self.loss = curves.maximum(start, known_noise)
        self.edf = (1 / (1 + curves.penalties(self.parameters) / curves.powers)).sum(axis=1)

    def may_change(self, block: PenaltyBlock) -> Array:
        if block.widths is None:
            return np.zeros(len(self.edf), bool)
        found = self._may_vary(curve_prior.stiffness_features(block.widths, block.size))
        found |= np.ptp(block.widths) > curve_prior.WIDE_SPREAD
        found |= (self.edf.round() >= curve_prior.LEAST_WALK_EDF) & (self.parameters[:, 1] == 0)
        return (found | self._may_have_nugget()) & (self.edf > curve_prior.STRAIGHT)

    def _may_vary(self, features: Array) -> Array:
        """By the score of the stiffness along x, at the best strength without tilt."""
        curves = self.curves._replace(high=self.curves.high * [1, 0])
        each = np.arange(len(self.edf))
        alike = self.logs[each, np.minimum(self.edf.round().astype(int), self.seen - 1)]
        start = np.where(self.parameters[:, 1:], alike[:, None], self.parameters) * [1, 0]
        penalties = curves.penalties(curves.maximum(start, self.known_noise)[0])
        lost = penalties / (penalties + curves.powers)
        # As in `Likelihood.at`, along x.
        right = self.spectra.right
        shrinkage = (right.mT * lost[:, None]) @ right
        scaled = np.vecdot(right.mT, (np.sqrt(lost * (1 - lost)) * self.scores)[:, None])
        if not self.known_noise:
            deviance = curves.residual_ss + np.vecdot(curves.squares, lost)
            scaled *= np.sqrt(curves.rows / deviance)[:, None]
        exponents = np.column_stack([np.ones(len(features)), features])
        slopes = np.square(scaled) + shrinkage.diagonal(axis1=1, axis2=2)
        between = shrinkage * (shrinkage + 2 * scaled[:, None] * scaled[..., None])
        hessian = (exponents.T * slopes[:, None] - exponents.T @ between) @ exponents
        if not self.known_noise:
            pull = np.square(scaled) @ exponents
            hessian -= pull[:, None] * pull[..., None] / curves.rows[:, None, None]
        hessian[:, 2:, 2:] += 2 * np.eye(features.shape[1] - 1)
        gradient = (slopes - 1) @ exponents
        steps = newton_steps(gradient, hessian, np.ones(gradient.shape, bool))
        may_bend = -np.vecdot(gradient, steps) / 2 > _CAUTION * curve_prior.LEAST_PROMISE
        return may_bend | (-gradient[:, 1] > _CAUTION * curve_prior.SPACING_MARGIN)

    def _may_have_nugget(self) -> Array:
        curves = self.curves
        seen = self.seen[:, None]
        places = np.arange(curves.squares.shape[1])
        roughest = (places < seen) & (places >= seen + -seen // 3)
        within = curves.residual_ss + np.vecdot(curves.squares, places >= seen)
        variance = 1.0 if self.known_noise else within / (curves.rows - self.seen)
        limit = _CAUTION * curve_prior.LEAST_NUGGET * variance * roughest.sum(axis=1)
        is_possible = (self.seen < len(places)) & (curves.rows > self.seen)
        return is_possible & (np.vecdot(curves.squares, roughest) > limit)

    def adapted(self, group: int, block: PenaltyBlock) -> tilt.Best | None:
        """None where the even penalty stays."""
        curves = self.curves
        right = self.spectra.right[group]
        regression = Regression(
            self.spectra.singular[group, :, None] * right,
            self.scores[group],
            curves.residual_ss[group],
            int(curves.rows[group]),
            self.known_noise,
        )
        basis = tilt.PenaltyBasis(
            right.T,
            right,
            self.logs[group],
            int(self.seen[group]),
            curves.roughness[group],
            np.ones((block.size, 1)),
        )
        even = tilt.Best([tilt.BlockPenalty(basis, self.parameters[group])], self.loss[group])
        best = reml.adapted(regression, even, (block,), [slice(0, block.size)])
        return None if best is even else best


def _columns_of(model: Model, features: list[int]) -> Array:
    variables = {v for place in features for v in model.feature_variables[place]}
    return np.array([not variables.isdisjoint(monomial) for monomial in model.monomials])


def _centred(stack: Stack, solved: Solved) -> Solved:
    """The intercept takes the smooth's mean on each group's rows."""
    model = stack.model
    top = stack.factors[:, :1, : model.width]
    means = top / top[..., :1] * _columns_of(model, centred_features(model))
    level = shifted_by(model, stack.centres)[:, :1] + means
    solved.coef[:, :1] += means @ solved.working
    solved.variances[:, :1] = np.square(level @ solved.roots) @ solved.gains
    return solved


def are_crowded(stack: Stack, solved: Solved) -> Array:
    """Whether `with_more_knots` may want more of them, for each of the solved groups."""
    model = stack.model
    stack = stack.taken(solved.groups)
    factors = stack.factors[:, : model.width, : model.width]
    shares = (solved.roots * (factors.mT @ (factors @ solved.roots))) @ solved.gains
    (place,) = (place for place, (feature, _) in enumerate(model.features) if feature.smooths)
    shares = shares[:, _columns_of(model, [place])].max(axis=2)
    spare = stack.tallies[:, [N]] - model.width
    unpenalised = np.maximum(stack.residual_ss, stack.rounding_squares())
    lacks_fit = (solved.rss / unpenalised - 1) * spare > knots.most_excess(solved.dof - spare)
    in_place = shares.max(axis=1) > knots.CROWDED_IN_PLACE
    return (shares.mean(axis=1) > knots.CROWDED) | in_place | (lacks_fit & (spare > 0)).any(axis=1)
