"""Every group's coefficients and errors, stacked.

Plain least squares solves all sound groups at once. Each other group has a fit of its own.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from basisfit.inference.fitted import FittedModel
from basisfit.inference.groups.constant_columns import ConstantColumns
from basisfit.inference.prediction.predictive import usable_dof
from basisfit.model.conversion import shifted_by
from basisfit.numerics import Array
from basisfit.summary.stack import Stack

Outcome = FittedModel | str  # A group's own fit, or why it has none.

NO_ROWS = "no usable rows"
NO_SPARE_ROWS = "no spare rows for errors"


def rank_flag(rank: int, width: int) -> str:
    return f"rank {rank} of {width}"


class Results(NamedTuple):
    """Groups come first and targets last. `working` serves the groups without their own fit."""

    coef: Array
    stderr: Array
    r2: Array
    estimated_variance: Array
    variance: Array  # Of the noise: as it was stated, or else as estimated.
    test_dof: Array
    working: Array
    flags: list[str]  # Empty for a sound group.


def _all_at_once(stack: Stack, known_noise: bool, ranks: Array | int) -> tuple[Results, Array]:
    """With each group's total sum of squares."""
    width = stack.model.width
    factors = stack.factors
    to_user = shifted_by(stack.model, stack.centres)
    working = stack.roots @ factors[:, :width, width:]
    coef = to_user @ working
    coef[:, 0] += stack.offsets
    rss = np.square(factors[:, width:, width:]).sum(axis=1)
    dof = np.tile(stack.tallies[:, :1] - ranks, rss.shape[1])
    estimated = rss / usable_dof(dof)
    variance = np.ones(rss.shape) if known_noise else estimated.copy()
    user_roots = to_user @ stack.roots
    unit_variances = np.einsum("gjk,gjk->gj", user_roots, user_roots)
    stderr = np.sqrt(unit_variances[:, :, None] * variance[:, None])
    test_dof = np.full(dof.shape, np.inf) if known_noise else usable_dof(dof)
    total = np.square(factors[:, stack.model.intercept :, width:]).sum(axis=1)
    total[total == 0] = np.nan
    r2 = 1 - rss / total
    results = Results(coef, stderr, r2, estimated, variance, test_dof, working, [""] * len(rss))
    return results, total


def _fill_constant(results: Results, constant: ConstantColumns, known_noise: bool) -> None:
    width = constant.stack.model.width
    ranks = width - constant.is_constant.sum(axis=1)
    found, _ = _all_at_once(constant.stack, known_noise, ranks[:, None])
    found.coef[constant.is_constant] = 0.0
    found.stderr[constant.is_undetermined] = np.nan
    found.working[:] = np.nan  # They predict by fits of their own.
    for array, values in zip(results[:-1], found[:-1], strict=True):
        array[constant.groups] = values
    for group, rank in zip(constant.groups.tolist(), ranks.tolist(), strict=True):
        results.flags[group] = rank_flag(rank, width)


def solve_stack(
    stack: Stack, known_noise: bool, own: Mapping[int, Outcome], constant: ConstantColumns | None
) -> Results:
    results, total = _all_at_once(stack, known_noise, stack.model.width)
    r2 = results.r2
    if constant is not None:
        _fill_constant(results, constant, known_noise)
    for array in results[:-1]:
        array[list(own)] = np.nan
    for group, outcome in own.items():
        if isinstance(outcome, str):
            has_rows = stack.tallies[group, 0]
            results.flags[group] = outcome.split(". ")[0] if has_rows else NO_ROWS
        else:
            _fill(results, group, outcome, stack)
            if outcome.m_loss is not None:
                r2[group] = 1 - outcome.m_loss.unexplained
            elif outcome.quantile is None:
                r2[group] = 1 - outcome.solution.rss / total[group]
    for group in np.flatnonzero(np.isnan(results.test_dof[:, 0])).tolist():
        results.flags[group] = results.flags[group] or NO_SPARE_ROWS
    return results


def _fill(results: Results, group: int, fit: FittedModel, stack: Stack) -> None:
    """An automatic degree leaves a group with only some of the columns; the others are 0."""
    solution = fit.solution
    model = solution.summary.design.model
    places = list(range(stack.model.width))
    if model.width < stack.model.width:
        places = [stack.model.monomials.index(monomial) for monomial in model.monomials]
    results.coef[group] = 0.0
    results.coef[group, places] = solution.coef
    results.stderr[group, places] = fit.standard_errors()
    results.estimated_variance[group] = fit.estimated_variance
    results.test_dof[group] = fit.test_dof
    if solution.undetermined is not None:
        results.flags[group] = rank_flag(solution.rank, model.width)
    elif solution.sandwich and solution.without_errors().any():
        results.flags[group] = "a coefficient rests on a single cluster"
