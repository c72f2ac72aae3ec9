"""Quantile regression: sizes and strengths, then the exact minimum, then its errors."""

from dataclasses import replace

import numpy as np

from basisfit.errors import BasisfitError
from basisfit.io.rows import Rows, Source
from basisfit.model.noise import Quantile
from basisfit.numerics import Array
from basisfit.solve.methods.quantile.choice import choose
from basisfit.solve.methods.quantile.curve import QuantileFit, exact_curve
from basisfit.solve.methods.quantile.errors import with_errors
from basisfit.solve.passes import mapped, weights_of
from basisfit.solve.problem import Inner, Problem, Result
from basisfit.solve.solution import Solution
from basisfit.solve.unpenalised.least_squares import least_squares
from basisfit.summary.summary import Summary


def run(problem: Problem, inner: Inner) -> Result:
    spec = problem.spec
    assert isinstance(spec.loss, Quantile)
    if option := spec.constraint(problem.scope):
        raise BasisfitError(f"{option}= cannot be combined with a quantile loss. Leave one out.")
    q = spec.loss.q
    # A weight multiplies its row's loss, and y_std divides it. Least squares sees the squares.
    source = _squared_weights(problem.source) if problem.known_variance is None else problem.source
    scaled = replace(problem.on(source), known_variance=None)
    scaled.holdout = problem.holdout and _squared_weights(problem.holdout)
    chooses = spec.chooses_curve(problem.scope) or spec.is_penalised(problem.scope)
    if chooses:
        chosen, curve = choose(scaled, inner, q)
    else:
        chosen = inner(scaled)
        curve = exact_curve(chosen.solution, source, q)
    summary = curve.ls_fit.summary
    if chooses or curve.sample.weights is not None:
        (own,) = problem.data.summaries([summary.design.model])
        summary = own.moved_to(summary.design, summary.offset)
    solution, noise = with_errors(_solution(curve, summary, problem.known_variance), curve, q)
    return Result(solution, chosen.selection, noise)


def _squared_weights(source: Source) -> Source:
    return source if source.labels.weights_are_std else mapped(source, _squared)


def _squared(rows: Rows) -> Rows:
    weights = weights_of(rows)
    if weights is None:
        return rows
    if not (weights >= 0).all():
        rows.kept()  # Refuses a weight while it is as it was given.
    return replace(rows, weights=np.square(weights), complete=False)


def _solution(curve: QuantileFit, summary: Summary, known_variance: Array | None) -> Solution:
    """`summary` is of the rows as they were given. The covariance is still that of least squares."""
    ls_fit = curve.ls_fit
    working = curve.solution().working
    coef = curve.basis.user_root @ curve.minimum.coef[:, None]
    coef[0] += summary.offset
    if ls_fit.undetermined is not None and not ls_fit.penalties:
        fitted = summary.reduced._replace(targets=summary.reduced.factor @ working)
        shortest = least_squares(replace(summary, reduced=fitted))
        working = shortest.working
        coef = shortest.coef
    return replace(
        ls_fit,
        summary=summary,
        working=working,
        coef=coef,
        rss=summary.reduced.rss_at(working),
        log_evidence=None,
        known_variance=known_variance,
    )
