"""Fits with a strength for each smooth, and enough knots for each."""

from dataclasses import replace

import numpy as np

from basisfit.bases.base import Basis, Names, Survey
from basisfit.bases.spline import Smooth
from basisfit.numerics import Array
from basisfit.solve.covariance import CovarianceFactor
from basisfit.solve.penalties import PenaltyShape
from basisfit.solve.reml import tune
from basisfit.solve.solution import Penalty, Solution
from basisfit.solve.spectrum import Spectrum
from basisfit.summary.summary import Summary

_CROWDED = 0.6  # The share of its functions that a smooth may use before it gets more.
_MOST_FUNCTIONS = 480
_MOST_COLUMNS = 1200


def solve_several(summary: Summary, shape: PenaltyShape, variance: Array | None) -> Solution:
    """Each target has its own penalties, so it has its own decomposition."""
    tuned, known = (
        tune(summary, shape, variance is not None),
        None if variance is None else variance[:1],
    )
    parts = [
        Spectrum(summary.of_target(k), each.shape).solve(np.ones(1), known)
        for k, each in enumerate(tuned)
    ]
    strengths, alone = np.transpose([each.strengths for each in tuned]), np.eye(len(tuned))

    def joined(name: str) -> Array:
        return np.concatenate([np.atleast_1d(getattr(part, name)) for part in parts], axis=-1)

    return replace(
        parts[0],
        summary=summary,
        working=joined("working"),
        covariance=CovarianceFactor.of_targets([part.covariance for part in parts]),
        coef=joined("coef"),
        coef_covariance=CovarianceFactor.of_targets([part.coef_covariance for part in parts]),
        rss=joined("rss"),
        dof=joined("dof") if len(parts) > 1 else parts[0].dof,
        penalty=np.squeeze(strengths)[()],
        penalties=tuple(
            Penalty(each.shape.measure, 0, own) for each, own in zip(tuned, alone, strict=True)
        ),
        log_evidence=joined("log_evidence"),
    )


def with_more_knots(asked: Basis, solution: Solution, survey: Survey) -> Basis | None:
    """The fit's basis with twice the functions in each crowded smooth whose size was left open."""
    model = solution.summary.design.model
    leaves = asked.leaves(model.scope)
    open_inputs = {n for leaf, names in leaves if leaf.smooths and leaf == Smooth() for n in names}
    used = solution.column_edf().max(axis=1)
    # A wiggle too fast for the knots shows only in what the penalty takes from the unpenalised fit.
    summary, unused = solution.summary, solution.rank - solution.column_edf().sum(axis=0)
    floor = np.maximum(summary.reduced.residual_ss, summary.rounding_squares())
    taken = (solution.rss / floor - 1) * (summary.tally.n - solution.rank)
    misses = (
        solution.rank == model.width and (taken > 1.5 * unused + 6 * np.sqrt(2 * unused) + 10).any()
    )
    crowded = {
        name
        for term, columns in zip(model.terms, model.term_columns, strict=True)
        if len(term.columns) > 3 and (misses or used[columns].mean() > _CROWDED)
        for name in open_inputs.intersection(term.inputs)
    }

    def grown(leaf: Basis, names: Names) -> Basis:
        if not isinstance(leaf, Smooth) or names[0] not in crowded or leaf.domain:
            return leaf
        size = min(2 * leaf.n, _MOST_FUNCTIONS, len(np.unique(survey.sample(names))) - 1)
        return Smooth(size).learn(names, survey) if size > leaf.n else leaf

    basis = model.basis.mapped(model.scope, grown)
    return (
        basis if basis != model.basis and basis.rough_width(model.scope) <= _MOST_COLUMNS else None
    )
