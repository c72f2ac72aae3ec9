"""The column whose levels get random intercepts: the subjects or firms of a panel."""

import numpy as np

from basisfit.api.suggestion.columns import Profile
from basisfit.api.suggestion.screening import Screen, f_test, squares
from basisfit.numerics import Array

_LEAST_GROUPS = 6  # Fewer say little about their spread.
_GROUPS_LEVEL = 1e-3
_LEAST_WITHIN = 1e-3  # The share of the residuals' squares that must lie within the groups.


def is_constant_within(values: Array, groups: Profile) -> bool:
    one_of_each = np.empty(groups.distinct)
    one_of_each[groups.codes] = values
    return bool((one_of_each[groups.codes] == values).all())


def is_alias(column: Profile, groups: Profile) -> bool:
    return (
        column.is_category
        and column.distinct == groups.distinct
        and is_constant_within(column.values, groups)
    )


def _leaves_spread(groups: Profile, inputs: list[Profile]) -> bool:
    """Whether the inputs leave enough of the differences between its levels to measure."""
    taken = 0
    for p in (p for p in inputs if not is_alias(p, groups)):
        if is_constant_within(p.values, groups):
            taken += p.design.shape[1]
        elif p.is_category and is_constant_within(groups.values, p):
            return False
    return taken <= groups.distinct / 2


def random_groups(y: Array, inputs: list[Profile], labels: list[Profile]) -> Profile | None:
    """Of the columns that cannot have a coefficient for each level, the one that explains most.

    Those are the `labels`, which have too many levels, and any units whose levels would absorb
    another input, as subjects do their treatment.
    """
    absorbing = [
        p
        for p in inputs
        if p.names_units
        and p.distinct >= _LEAST_GROUPS
        and any(q.distinct < p.distinct and is_constant_within(q.values, p) for q in inputs)
    ]
    candidates = [p for p in labels + absorbing if p.repeats and p.distinct >= _LEAST_GROUPS]
    candidates = [p for p in candidates if p.filled.all() and not is_constant_within(y, p)]
    candidates = [p for p in candidates if _leaves_spread(p, inputs)]
    if not candidates:
        return None
    screen = Screen.of([p for p in inputs if p not in absorbing], len(y))
    residuals = screen.residuals(y)
    total = squares(residuals)
    scores = {}
    for p in candidates:
        sums = np.bincount(p.codes, residuals)
        within = total - squares(sums / np.sqrt(np.bincount(p.codes)))
        dof = screen.dof - (p.distinct - 1)
        differ = f_test(total, within, p.distinct - 1, dof) < _GROUPS_LEVEL
        if differ and within > _LEAST_WITHIN * total:
            scores[p] = within / dof
    return min(scores, key=scores.__getitem__, default=None)
