"""Enough knots for each smooth."""

import numpy as np

from basisfit.bases.base import Basis, Feature, Names, Survey
from basisfit.model.model import Model
from basisfit.numerics import Array
from basisfit.solve.solution import Solution

CROWDED = 0.6  # The share of its functions that a smooth may use before it gets more.
CROWDED_IN_PLACE = 0.85  # If one function uses more, the smooth gets knots where it is crowded.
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
    edf = solution.column_edf(np.flatnonzero(may_grow))
    all_crowded = solution.rank == model.width and _lacks_fit(solution)
    crowded = {
        name
        for term, columns in zip(model.terms, model.term_columns, strict=True)
        if len(term.columns) > _FEW_COLUMNS
        and (all_crowded or edf[columns].max(axis=1).mean() > CROWDED)
        for name in open_inputs.intersection(term.inputs)
    }
    shares = _shares_of_features(model, edf)

    def grown(leaf: Basis, names: Names) -> Basis:
        if crowded.intersection(names) and (larger := leaf.grown(names, survey)) != leaf:
            return larger
        if isinstance(leaf, Feature) and open_inputs.issuperset(names) and (leaf, names) in shares:
            own = shares[leaf, names]
            if own.max() > CROWDED_IN_PLACE:
                return leaf.refined(names, survey, own > CROWDED)
        return leaf

    basis = model.basis.mapped(model.scope, grown)
    if basis == model.basis or basis.estimated_width(model.scope) > _MOST_COLUMNS:
        return None
    return basis


def _shares_of_features(model: Model, edf: Array) -> dict[tuple[Basis, Names], Array]:
    """The most of a parameter that each of a smooth's functions takes, in any column or target."""
    most = np.zeros(sum(model.piece_widths))
    for variables, share in zip(model.monomials, edf.max(axis=1).tolist(), strict=True):
        for variable in variables:
            most[variable] = max(most[variable], share)
    _, *pieces = np.split(most, np.cumsum(model.piece_widths)[:-1])
    return {
        (feature, tuple(model.inputs[index] for index in used)): piece
        for (feature, used), piece in zip(model.features, pieces, strict=True)
        if feature.smooths
    }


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
