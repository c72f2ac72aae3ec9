"""One smooth beside straight terms, for many groups."""

import numpy as np

from basisfit.model.centring import centred_features
from basisfit.model.conversion import dense, shifted_by
from basisfit.model.model import Model
from basisfit.numerics import Array
from basisfit.solve.choice import knots
from basisfit.solve.groups.solved import Solved
from basisfit.solve.groups.spectra import Spectra
from basisfit.solve.penalised.penalties import PenaltyShape
from basisfit.solve.smoothing.curves import Curves, EvenPenalties
from basisfit.solve.smoothing.reml import LEAST_DOF, adapted
from basisfit.summary.stack import Stack


def best_smooths(stack: Stack, shape: PenaltyShape, *, known_noise: bool) -> Solved:
    spectra = Spectra.of(stack, dense(shape.working), shape.free)
    (block,) = shape.blocks
    is_sound = spectra.is_sound.copy()
    residual_ss = np.maximum(stack.residual_ss, stack.rounding_squares())
    penalties = np.empty((*spectra.singular.shape, residual_ss.shape[1]))
    for target, own_ss in enumerate(residual_ss.T):
        scores = spectra.scores[:, spectra.free :, target]
        curves = Curves(spectra.singular, spectra.right, scores, own_ss, spectra.rows, known_noise)
        evens = EvenPenalties(curves)
        penalties[..., target] = np.exp(evens.penalty.logs())
        for group in np.flatnonzero(evens.may_change(block) & is_sound).tolist():
            even = evens.of(group)
            best = adapted(evens.regression(group), even, (block,), [slice(block.size)])
            if best is even:
                continue
            if residual_ss.shape[1] > 1:  # Each target would need functions of its own.
                is_sound[group] = False
            else:
                spectra.reshape(group, best.directions() / best.roots())
                penalties[group] = 1.0
    solved = spectra.solved(penalties)
    return _centred(stack, solved).taken(is_sound & (solved.dof > LEAST_DOF).all(axis=1))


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
    (place,) = (place for place, (feature, _) in enumerate(model.features) if feature.smooths)
    own = _columns_of(model, [place])
    left = solved.roots[:, own]
    right = factors[..., own].mT @ (factors @ solved.roots)
    assert solved.gains is not None
    edf = ((left * right) @ solved.gains).max(axis=2)
    shares = knots.shares_with_first(
        left, right, solved.gains, factors[:, 0, own] / factors[:, 0, :1]
    )
    spare = stack.counts[:, None] - model.width
    unpenalised = np.maximum(stack.residual_ss, stack.rounding_squares())
    lacks_fit = (solved.rss / unpenalised - 1) * spare > knots.most_excess(solved.dof - spare)
    in_place = knots.is_crowded_in_place(shares.max(axis=2))
    return (edf.mean(axis=1) > knots.CROWDED) | in_place | (lacks_fit & (spare > 0)).any(axis=1)
