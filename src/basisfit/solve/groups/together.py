"""Which solver takes a stack."""

import numpy as np

from basisfit.bases.base import Names
from basisfit.model.specification import Specification
from basisfit.solve.choice.sizes import open_slots
from basisfit.solve.groups.dependent import minimum_norm
from basisfit.solve.groups.solved import Solved, in_parts, least_squares
from basisfit.solve.unpenalised.rank import TOLERANCE
from basisfit.summary.stack import N, Stack


def solved_together(
    stack: Stack, spec: Specification, scope: Names, *, known_noise: bool
) -> list[Solved]:
    """No group is in two parts. Those in none need a fit of their own."""
    if spec.constraint(scope) or spec.is_penalised(scope) or open_slots(spec.basis, scope):
        return []
    parts = in_parts(_of_full_rank, stack, np.flatnonzero(stack.tallies[:, N] >= stack.model.width))
    left = stack.tallies[:, N] > 0
    for part in parts:
        left[part.groups] = False
    return parts + in_parts(minimum_norm, stack, np.flatnonzero(left))


def _of_full_rank(stack: Stack) -> Solved:
    return least_squares(stack).taken(stack.inflation < 0.5 / TOLERANCE)
