"""Models with smooths, each of which has a strength of its own."""

from dataclasses import replace

import numpy as np

from basisfit.checks import AUTO
from basisfit.errors import BasisfitError
from basisfit.model.specification import Specification
from basisfit.numerics import Array
from basisfit.solve.choice.criteria import Scores
from basisfit.solve.covariance import CovarianceFactor
from basisfit.solve.penalised import penalties
from basisfit.solve.penalised.penalties import PenaltyShape
from basisfit.solve.penalised.spectrum import Spectrum
from basisfit.solve.problem import Outcome, Problem, Solver
from basisfit.solve.smoothing.reml import tune
from basisfit.solve.solution import Penalty, Solution
from basisfit.solve.solvers.ridge import best_of_all
from basisfit.summary.summary import Summary


def _run(summary: Summary, problem: Problem) -> Outcome:
    spec = problem.spec
    if spec.prior or spec.penalty not in (0.0, AUTO):
        raise BasisfitError(
            "A smooth chooses its own penalty. Leave out the prior or the penalty, "
            'or give penalty="auto".'
        )
    shape = penalties.natural(summary, smooths_only=spec.penalty != AUTO)
    if shape.count_strengths() <= 1 and not (shape.blocks and spec.criterion == "evidence"):
        return best_of_all(summary, problem, shape)
    if spec.criterion != "evidence":
        raise BasisfitError(
            f'Several penalties are chosen together by "evidence", not by {spec.criterion_name!r}. '
            "Leave criterion out."
        )
    if summary.tally.n <= shape.free:
        raise problem.criterion.cannot_apply(summary)
    solution = _by_reml(summary, shape, problem.known_variance)
    return Outcome(lambda: solution, lambda: _scores(solution))


def _by_reml(summary: Summary, shape: PenaltyShape, variance: Array | None) -> Solution:
    """Each target has its own penalties, so it has its own decomposition."""
    parts, strengths = [], []
    for k, tuned in enumerate(tune(summary, shape, variance)):
        known = None if variance is None else variance[[k]]
        parts.append(Spectrum.of(summary.of_target(k), tuned.shape).solve(np.ones(1), known))
        strengths.append(tuned.strengths)

    def joined(name: str) -> Array:
        return np.concatenate([np.atleast_1d(getattr(part, name)) for part in parts], axis=-1)

    owners = zip(parts, np.eye(len(parts)), strict=True)
    return replace(
        parts[0],
        summary=summary,
        working=joined("working"),
        covariance=CovarianceFactor.of_targets([part.covariance for part in parts]),
        coef=joined("coef"),
        coef_covariance=CovarianceFactor.of_targets([part.coef_covariance for part in parts]),
        rss=joined("rss"),
        dof=joined("dof") if len(parts) > 1 else parts[0].dof,
        penalty=np.squeeze(np.transpose(strengths))[()],
        penalties=tuple(Penalty(each.penalties[0].measure, 0, own) for each, own in owners),
        log_evidence=joined("log_evidence"),
    )


def _scores(solution: Solution) -> Scores:
    summary = solution.summary
    assert solution.log_evidence is not None
    evidence = solution.log_evidence[None]
    rms = np.sqrt(solution.rss / summary.tally.weight)[None]
    edf = np.broadcast_to(summary.tally.n - solution.dof, rms.shape)
    return Scores(-evidence, evidence, rms, held_out_rms=None, edf=edf)


SOLVER = Solver(Specification.has_smooths, _run)
