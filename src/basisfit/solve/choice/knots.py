"""Enough knots for each smooth."""

from collections import defaultdict

import numpy as np

from basisfit.bases.base import Basis, Feature, Names, Survey
from basisfit.model.conversion import Matrix
from basisfit.model.model import Model
from basisfit.numerics import Array
from basisfit.solve.centring import means_in
from basisfit.solve.solution import EdfMatrix, Solution

CROWDED = 0.6  # The share of its functions that a smooth may use before it gets more.
_CROWDED_IN_PLACE = 0.85  # If a function uses more, the smooth gets knots where it is crowded.
_MOST_COLUMNS = 1200
_FEW_COLUMNS = 3  # A term of no more is never crowded.
_EXCESS_MEANS = 1.5
_EXCESS_DEVIATIONS = 6
_EXCESS_MARGIN = 10


def with_more_knots(asked: Basis, solution: Solution, survey: Survey) -> Basis | None:
    """The fit's basis with more functions in each crowded smooth whose size was left open."""
    model = solution.model
    open_inputs = {n for leaf, names in asked.leaves(model.scope) if leaf.can_grow() for n in names}
    may_grow = np.zeros(model.width, bool)
    for term, columns in zip(model.terms, model.term_columns, strict=True):
        may_grow[columns] = not open_inputs.isdisjoint(term.inputs)
    matrix = solution.edf_matrix(np.flatnonzero(may_grow))
    edf = matrix.diagonal()
    all_crowded = solution.rank == model.width and _lacks_fit(solution)
    crowded = {
        name
        for term, columns in zip(model.terms, model.term_columns, strict=True)
        if len(term.columns) > _FEW_COLUMNS
        and (all_crowded or edf[columns].max(axis=1).mean() > CROWDED)
        for name in open_inputs.intersection(term.inputs)
    }
    shares = _shares_of_features(solution, matrix)

    def grown(leaf: Basis, names: Names) -> Basis:
        if crowded.intersection(names) and (larger := leaf.grown(names, survey)) != leaf:
            return larger
        if isinstance(leaf, Feature) and open_inputs.issuperset(names) and (leaf, names) in shares:
            own = shares[leaf, names]
            if is_crowded_in_place(own):
                return leaf.refined(names, survey, own > CROWDED)
        return leaf

    basis = model.basis.mapped(model.scope, grown)
    if basis == model.basis or basis.estimated_width(model.scope) > _MOST_COLUMNS:
        return None
    return basis


def is_crowded_in_place(shares: Array) -> Array:
    """The two end functions are no sign of it: a lone row in a thin tail takes up all of one."""
    return shares[..., 1:-1].max(axis=-1, initial=0.0) > _CROWDED_IN_PLACE


def _shares_of_features(solution: Solution, matrix: EdfMatrix) -> dict[tuple[Basis, Names], Array]:
    """The most of a parameter that each of a smooth's functions takes, in any copy or target."""
    model = solution.model
    means = means_in(solution.summary)
    found = {}
    for (feature, used), variables in zip(model.features, model.feature_variables, strict=True):
        if not feature.smooths or not len(copies := copies_of(model, variables)):
            continue
        left, right = matrix.left[copies], matrix.right[copies]
        if feature.omits_constant and not feature.spans_constant():
            own = np.zeros(len(variables)) if means is None else means[variables]
            each = shares_with_first(left, right, matrix.gains, own)
        else:
            each = _weighted(left * right, matrix.gains)
        shares = np.zeros((model.width, *each.shape[1:]))
        shares[copies[:, 0]] = each
        most = matrix.pooled(shares)[copies[:, 0]].max(axis=(0, 2))
        found[feature, tuple(model.inputs[index] for index in used)] = most
    return found


def copies_of(model: Model, variables: range) -> Array:
    """A feature's columns, with a row for each level or other column that multiplies it."""
    copies = defaultdict(list)
    for column, monomial in enumerate(model.monomials):
        others = tuple(v for v in monomial if v not in variables)
        if len(others) == len(monomial) - 1:
            copies[others].append(column)
    return np.array([each[: len(variables)] for each in copies.values()], int)


def shares_with_first(left: Array, right: Array, gains: Matrix, means: Array) -> Array:
    """The shares of B-splines that sum to 1, as if the first had not given way to the intercept.

    `left` and `right` are the others' rows of an `EdfMatrix`, for a stack of curves, and `means` are
    their means on the rows. Their weights are heights above the first's, which is unsteady where
    rows are few. So they are measured from the curve's mean, which the penalty leaves free.
    """
    level = means[..., None, :] @ left
    first = level * right.sum(axis=1, keepdims=True)
    means = np.concatenate([1 - means.sum(axis=-1, keepdims=True), means], axis=-1)
    return _weighted(np.hstack([first, (left - level) * right]), gains) + means[..., None]


def _weighted(products: Array, gains: Matrix) -> Array:
    """products @ gains, where the gains may be sparse."""
    if isinstance(gains, np.ndarray):
        return products @ gains
    return np.array([each @ gains for each in products])


def _lacks_fit(solution: Solution) -> bool:
    """Whether the penalty adds more to the residual sum of squares than noise would explain.

    That is the only sign of a wiggle too fast for the knots. Without one, the excess is about
    chi-squared on the degrees of freedom that the penalty removed; the limit is far in its tail.
    """
    summary = solution.summary
    removed = np.maximum(solution.rank - summary.tally.n + solution.dof, 0.0)
    unpenalised_rss = np.maximum(summary.reduced.residual_ss, summary.rounding_squares())
    excess = (solution.rss / unpenalised_rss - 1) * (summary.tally.n - solution.rank)
    return bool((excess > most_excess(removed)).any())


def most_excess(removed: Array) -> Array:
    return _EXCESS_MEANS * removed + _EXCESS_DEVIATIONS * np.sqrt(2 * removed) + _EXCESS_MARGIN
