"""The knots that groups share, and when a group needs its own instead."""

import operator
from collections import Counter
from collections.abc import Hashable, Sequence
from functools import cached_property

import numpy as np

from basisfit.bases.base import Basis, Names
from basisfit.bases.spline import Smooth
from basisfit.io.rows import Grouping, Rows, spread_out
from basisfit.model.model import learned
from basisfit.numerics import Array
from basisfit.numerics.statistics import neighbour_correlation
from basisfit.solve.choice.knots import with_more_knots
from basisfit.solve.choice.sizes import largest_model
from basisfit.solve.choice.surfaces import with_finer_surfaces
from basisfit.solve.evaluate import Evaluated, evaluate
from basisfit.solve.methods.ar1.gate import fitting_bias
from basisfit.solve.solution import Solution
from basisfit.summary.survey import SourceSurvey

_LEAST_SAMPLE = 30
_MISFIT_SCORE = 2.5  # Standard deviations of the correlation between neighbours' residuals.
_CLEAR_GAIN = 6.0  # In AIC.


class _OneGroupsWorth(SourceSurvey):
    """Its sample has the quantiles of all the rows, but no more of them than the largest group."""

    def __init__(self, whole: SourceSurvey) -> None:
        vars(self).update(vars(whole))  # With what it has found already.

    @cached_property
    def _largest(self) -> int:
        return max(self.source.fold(_group_sizes, operator.iadd).values(), default=0)

    def sample(self, names: Names) -> Array:
        rising = np.sort(super().sample(names), axis=0)
        return rising[spread_out(len(rising), max(self._largest, _LEAST_SAMPLE))]


def _group_sizes(rows: Rows) -> Counter[Hashable]:
    codes, keys = Grouping.crossed(rows.groups)
    counts = np.bincount(codes[rows.kept()].astype(np.intp) + 1, minlength=len(keys) + 1)
    return Counter(dict(zip(keys, counts[1:].tolist(), strict=True)))


def shared_basis(asked: Basis, scope: Names, intercept: bool, survey: SourceSurvey) -> Basis:
    """Learned from all the rows, with no more functions in a smooth than a group would start with."""
    basis = learned(asked, scope, intercept, survey)

    def is_open(leaf: Basis) -> bool:
        return type(leaf) is Smooth and leaf.can_grow() and leaf.period is None

    if not any(is_open(leaf) for leaf, _ in asked.leaves(scope)):
        return basis
    if any(len(term.inputs) > 1 for term in largest_model(basis, scope, intercept).terms):
        return basis  # Products have their own rules.
    thinned = _OneGroupsWorth(survey)
    sized = asked.mapped(scope, lambda leaf, on: leaf.learn(on, thinned) if is_open(leaf) else leaf)
    return learned(sized, scope, intercept, survey)


def open_curves(asked: Basis, shared: Basis, scope: Names, survey: SourceSurvey) -> list[list[int]]:
    """The inputs of each smooth whose size was left open, unless it has a knot at every value."""
    names = {name for leaf, on in asked.leaves(scope) if leaf.can_grow() for name in on}
    curves = dict.fromkeys(
        on
        for leaf, on in shared.leaves(scope)
        if leaf.smooths and names.issuperset(on)
        if type(leaf) is not Smooth or leaf.grown(on, survey) != leaf
    )
    return [list(map(survey.source.labels.inputs.index, on)) for on in curves]


def follow_each_other(
    residuals: Array, x: Array, curves: Sequence[Sequence[int]], dof: float
) -> bool:
    """Whether neighbours along a smooth have like residuals, as where it has too few knots.

    Knots placed for all the groups may be far apart where one has its rows. No sum of squares shows
    what is missed between them.
    """
    count = len(x)
    for inputs in curves:
        order = x[:, inputs[0]].argsort() if len(inputs) == 1 else _nearby_order(x[:, inputs])
        found = max(map(neighbour_correlation, residuals[order].T))
        if (found + fitting_bias(count, dof)) * count**0.5 > _MISFIT_SCORE:
            return True
    return False


def _nearby_order(points: Array) -> Array:
    from scipy.spatial import KDTree

    return KDTree(points.argsort(axis=0).argsort(axis=0), leafsize=1).indices


def may_lack_knots(
    asked: Basis, solution: Solution, curves: Sequence[Sequence[int]], sample: Rows
) -> bool:
    survey = SourceSurvey(sample)
    if with_more_knots(asked, solution, survey) or with_finer_surfaces(asked, solution, survey):
        return True
    share = float(np.min(solution.dof)) / solution.summary.tally.n
    return share > 0 and follow_each_other(
        _residuals(solution, sample), sample.x[0], curves, share * sample.count
    )


def is_clearly_better(own: Solution, shared: Solution, sample: Rows) -> bool:
    """On the rows as they were given, since the two may have found different noise."""
    count = own.summary.tally.n
    before, after = (np.square(_residuals(each, sample)).sum(axis=0) for each in (shared, own))
    floor = own.summary.rounding_squares()
    gain = count * np.log((before + floor) / (after + floor)) - 2 * (shared.dof - own.dof)
    return bool((gain > _CLEAR_GAIN).any())


def _residuals(solution: Solution, rows: Rows) -> Array:
    residuals = rows.y[0].copy()

    def subtract(block: Evaluated) -> None:
        residuals[block.span] -= block.mean

    evaluate(solution, rows, subtract, with_leverage=False)
    return residuals if rows.weights is None else residuals * np.sqrt(rows.weights)[:, None]
