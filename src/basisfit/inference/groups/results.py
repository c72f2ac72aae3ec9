"""Every group's coefficients and errors, stacked.

Most groups are solved together. Each other group has a fit of its own.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from basisfit.inference.fitted import FittedModel
from basisfit.inference.prediction.predictive import usable_dof
from basisfit.model.model import Model
from basisfit.numerics import Array
from basisfit.solve.groups.solved import Solved
from basisfit.summary.stack import Stack

Outcome = FittedModel | str  # A group's own fit, or why it has none.

NO_ROWS = "no usable rows"
NO_SPARE_ROWS = "no spare rows for errors"
OWN_KNOTS = "knots of its own"


def rank_flag(rank: int, width: int) -> str:
    return f"rank {rank} of {width}"


class Results(NamedTuple):
    """Groups come first and targets last."""

    coef: Array
    stderr: Array
    r2: Array
    estimated_variance: Array
    variance: Array  # Of the noise: as it was stated, or else as estimated.
    test_dof: Array
    flags: list[str]  # Empty for a sound group.


def results_of(
    stack: Stack, known_noise: bool, parts: Sequence[Solved], own: Mapping[int, Outcome]
) -> Results:
    """A group that is neither in `parts` nor in `own` has no rows."""
    width = stack.model.width
    count, targets = stack.offsets.shape
    coef, stderr = np.full((2, count, width, targets), np.nan)
    rss, dof = np.full((2, count, targets), np.nan)
    kinds = np.zeros(count, np.intp)  # Of flag.
    texts = ["", NO_SPARE_ROWS, NO_ROWS, *(rank_flag(rank, width) for rank in range(width))]
    for part in parts:
        groups = slice(None) if len(part.groups) == count else part.groups
        coef[groups] = part.coef
        stderr[groups] = part.variances
        rss[groups] = part.rss
        dof[groups] = part.dof
        if part.probes is not None:
            ranks = stack.counts[groups] - part.dof[:, 0]
            kinds[groups] = texts.index(rank_flag(0, width)) + ranks
    estimated = rss / usable_dof(dof)
    variance = np.ones(rss.shape) if known_noise else estimated.copy()
    np.sqrt(stderr * variance[:, None], out=stderr)
    test_dof = dof + np.inf if known_noise else usable_dof(dof)
    total = stack.total_squares()
    total[total == 0] = np.nan
    r2 = 1 - rss / total
    flags: dict[int, str] = {}
    results = Results(coef, stderr, r2, estimated, variance, test_dof, [])
    for group, outcome in own.items():
        if isinstance(outcome, str):
            flags[group] = outcome.split(". ")[0]
            continue
        flags[group] = _fill(results, group, outcome, stack)
        if outcome.m_loss is not None:
            r2[group] = 1 - outcome.m_loss.unexplained
        elif outcome.quantile is None:
            r2[group] = 1 - outcome.solution.rss / total[group]
    kinds[np.isnan(test_dof[:, 0]) & (kinds == 0)] = texts.index(NO_SPARE_ROWS)
    kinds[stack.counts == 0] = texts.index(NO_ROWS)
    results.flags.extend(np.array(texts, object)[kinds].tolist())
    for group, flag in flags.items():
        if flag and stack.counts[group]:
            results.flags[group] = flag
    return results


def _fill(results: Results, group: int, fit: FittedModel, stack: Stack) -> str:
    """Returns its flag. An automatic degree leaves only some of the columns; the others are 0."""
    solution = fit.solution
    model = fit.model
    results.estimated_variance[group] = fit.estimated_variance
    results.test_dof[group] = fit.test_dof
    places, columns, moved = _common_columns(stack.model, model)
    results.coef[group] = 0.0
    results.coef[group, moved] = np.nan
    results.coef[group, places] = solution.coef[columns]
    results.stderr[group, places] = fit.standard_errors()[columns]
    if solution.undetermined is not None:
        return rank_flag(solution.rank, model.width)
    if solution.sandwich and solution.without_errors().any():
        return "a coefficient rests on a single cluster"
    return OWN_KNOTS if moved else ""


def _common_columns(whole: Model, own: Model) -> tuple[list[int], list[int], list[int]]:
    """Their places in each; and the columns of `whole` that `own` has on other knots."""
    if own.basis == whole.basis:
        return [*range(whole.width)], [*range(whole.width)], []
    replaced = {
        variable
        for (feature, _), variables in zip(whole.features, whole.feature_variables, strict=True)
        if all(feature != each for each, _ in own.features)
        for variable in variables
    }
    theirs = {name: column for column, name in enumerate(own.names)}
    moved = [j for j, monomial in enumerate(whole.monomials) if not replaced.isdisjoint(monomial)]
    places = [j for j, name in enumerate(whole.names) if name in theirs and j not in moved]
    return places, [theirs[whole.names[j]] for j in places], moved
