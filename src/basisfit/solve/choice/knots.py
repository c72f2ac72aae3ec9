"""Enough knots for each smooth."""

import numpy as np

from basisfit.bases.base import Basis, Names, Survey
from basisfit.numerics import Array
from basisfit.solve.solution import Solution

_CROWDED = 0.6  # The share of its functions that a smooth may use before it gets more.
_MOST_COLUMNS = 1200
_FEW_COLUMNS = 3  # A term of no more is never crowded.
_EXCESS_MEANS = 1.5
_EXCESS_DEVIATIONS = 6
_EXCESS_MARGIN = 10


def with_more_knots(asked: Basis, solution: Solution, survey: Survey) -> Basis | None:
    """The fit's basis with more functions in each crowded smooth whose size was left open."""
    model = solution.summary.design.model
    open_inputs = {n for leaf, names in asked.leaves(model.scope) if leaf.can_grow() for n in names}
    edf = solution.column_edf()
    all_crowded = solution.rank == model.width and _lacks_fit(solution, edf.sum(axis=0))
    crowded = {
        name
        for term, columns in zip(model.terms, model.term_columns, strict=True)
        if len(term.columns) > _FEW_COLUMNS
        and (all_crowded or edf[columns].max(axis=1).mean() > _CROWDED)
        for name in open_inputs.intersection(term.inputs)
    }

    def grown(leaf: Basis, names: Names) -> Basis:
        return leaf.grown(names, survey) if crowded.intersection(names) else leaf

    basis = model.basis.mapped(model.scope, grown)
    if basis == model.basis or basis.rough_width(model.scope) > _MOST_COLUMNS:
        return None
    return basis


def _lacks_fit(solution: Solution, edf: Array) -> bool:
    """Whether the penalty adds more to the residual sum of squares than noise would explain.

    That is the only sign of a wiggle too fast for the knots. Without one, the excess is about
    chi-squared on the degrees of freedom that the penalty removed; the limit is far in its tail.
    """
    summary = solution.summary
    removed = solution.rank - edf
    unpenalised_rss = np.maximum(summary.reduced.residual_ss, summary.rounding_squares())
    excess = (solution.rss / unpenalised_rss - 1) * (summary.tally.n - solution.rank)
    limit = _EXCESS_MEANS * removed + _EXCESS_DEVIATIONS * np.sqrt(2 * removed) + _EXCESS_MARGIN
    return bool((excess > limit).any())
