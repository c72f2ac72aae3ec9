"""Which solver takes a stack."""

from dataclasses import replace
from functools import partial

import numpy as np

from basisfit.bases.base import Names
from basisfit.checks import AUTO
from basisfit.model.specification import Specification
from basisfit.solve.choice.sizes import open_slots
from basisfit.solve.groups.degrees import best_degree
from basisfit.solve.groups.dependent import minimum_norm
from basisfit.solve.groups.ridge import best_ridge
from basisfit.solve.groups.smooths import best_smooths
from basisfit.solve.groups.solved import Solved, in_parts, least_squares
from basisfit.solve.penalised.penalties import PenaltyShape, natural
from basisfit.solve.smoothing.reml import is_one_curve
from basisfit.solve.unpenalised.rank import TOLERANCE
from basisfit.summary.stack import Stack
from basisfit.summary.thresholds import GROUP_INFLATION

_GRID_ENTRIES = 4000  # Groups times columns, each of which is tried at some hundreds of strengths.
_SAFE = 1e100  # Sums of squares within this factor of 1 are far from overflow and underflow.


def solved_together(
    stack: Stack, spec: Specification, scope: Names, *, known_noise: bool
) -> list[Solved]:
    """No group is in two parts. Those in none need a fit of their own."""
    model = stack.model
    counts = stack.counts
    slots = open_slots(spec.basis, scope)
    if spec.constraint(scope) or spec.prior:
        return []
    if not (slots or spec.is_penalised(scope)):
        return _unpenalised(stack)
    if spec.criterion != "evidence" or not model.intercept or model.width == 1:
        return []
    total = stack.total_squares()
    is_noisy = (total > np.maximum(stack.rounding_squares(), 1 / _SAFE)) & (total < _SAFE)
    usable = is_noisy.all(axis=1) & (np.abs(stack.factors).max(axis=(1, 2)) < _SAFE)
    if slots:
        is_one_polynomial = len(slots) == len(model.inputs) == total.shape[1] == 1 and all(
            monomial == (0,) * degree for degree, monomial in enumerate(model.monomials)
        )
        if not is_one_polynomial or len(model.terms) > 2 or spec.is_penalised(scope):
            return []
        return in_parts(
            partial(best_degree, known_noise=known_noise), stack, np.flatnonzero(usable)
        )
    if model.smooths:
        if spec.penalty or (shape := _one_curve(stack)) is None:
            return []
        solve = partial(best_smooths, shape=shape, known_noise=known_noise)
        return in_parts(solve, stack, np.flatnonzero(usable & (counts > shape.free + 1)))
    if spec.penalty != AUTO:
        return []
    usable &= (counts > model.width) & (stack.inflation < GROUP_INFLATION)
    usable &= (stack.residual_ss > stack.rounding_squares()).all(axis=1)
    solve = partial(best_ridge, known_noise=known_noise)
    return in_parts(solve, stack, np.flatnonzero(usable), _GRID_ENTRIES // model.width)


def _unpenalised(stack: Stack) -> list[Solved]:
    def of_full_rank(part: Stack) -> Solved:
        return least_squares(part).taken(part.inflation < 0.5 / TOLERANCE)

    counts = stack.counts
    parts = in_parts(of_full_rank, stack, np.flatnonzero(counts >= stack.model.width))
    left = counts > 0
    for part in parts:
        left[part.groups] = False
    return parts + in_parts(minimum_norm, stack, np.flatnonzero(left))


def _one_curve(stack: Stack) -> PenaltyShape | None:
    """The penalty of a lone smooth beside straight terms. It is then the same in every group."""
    model = stack.model
    if not model.layout.is_flat or sum(feature.smooths for feature, _ in model.features) > 1:
        return None
    summary = stack.summary(int(stack.counts.argmax()))
    reduced = summary.reduced._replace(factor=np.eye(model.width))
    shape = natural(replace(summary, reduced=reduced), smooths_only=True)
    return shape if is_one_curve(shape) and shape.working.shape[1] == model.width else None
