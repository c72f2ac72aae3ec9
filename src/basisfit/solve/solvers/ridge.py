"""Ridge regression: at one strength, at the best of a list, or at the best of all."""

from functools import partial

import numpy as np

from basisfit.checks import AUTO
from basisfit.errors import warn
from basisfit.model.model import Model
from basisfit.numerics import Array
from basisfit.solve.choice.criteria import Criterion, Scores, tie_margin
from basisfit.solve.choice.grid import global_minimum, strength_grid
from basisfit.solve.choice.path import ShrinkagePath
from basisfit.solve.choice.selection import Selection
from basisfit.solve.penalised import penalties
from basisfit.solve.penalised.penalties import PenaltyShape
from basisfit.solve.penalised.spectrum import Spectrum
from basisfit.solve.problem import Outcome, Problem, Solver
from basisfit.solve.solution import Solution
from basisfit.solve.unpenalised.least_squares import least_squares
from basisfit.summary.summary import Summary

_LISTED_STRENGTHS = 60
_LISTED_WINNERS = 8
# Of the grid's logarithms. Held-out scores cost a pass or a decomposition, so they get fewer.
GRID_STEP = 0.25
_HELD_OUT_GRID_STEP = 0.5
_ABOVE_ROUNDING = np.exp(16)  # From the weakest strength to one that is felt at all.


def _run(summary: Summary, problem: Problem) -> Outcome:
    spec = problem.spec
    if spec.penalty == AUTO:
        return best_of_all(summary, problem, penalties.natural(summary, smooths_only=False))
    spectrum = Spectrum.of(
        summary, penalties.on_coefficients(summary.design, spec.penalize_intercept)
    )
    strengths = np.array(spec.penalty, ndmin=1)
    if isinstance(spec.penalty, float):
        variance = problem.known_variance
        return Outcome(
            partial(spectrum.solve, strengths, variance),
            partial(assess, summary, spectrum, problem.criterion, strengths, variance),
        )
    scores = _scored(summary, spectrum, problem, strengths)
    least = scores.losses.min(axis=0)
    tied = scores.losses <= least + tie_margin(least)
    rows = np.where(tied, strengths[:, None], -1.0).argmax(axis=0)  # The strongest of the best.

    unchecked = partial(_solve, summary, spectrum, problem, strengths[rows])

    def solve() -> Solution:
        _warn_at_ends(strengths, strengths[rows])
        return unchecked()

    selection = _record(problem.criterion, strengths, scores, rows, np.arange(len(strengths)))
    return Outcome(solve, partial(scores.at, rows), selection, unchecked)


def best_of_all(summary: Summary, problem: Problem, shape: PenaltyShape) -> Outcome:
    spectrum = Spectrum.of(summary, shape)
    step = _HELD_OUT_GRID_STEP if problem.criterion.holds_out else GRID_STEP
    strengths = strength_grid(spectrum.powers, step)
    scores = _scored(summary, spectrum, problem, strengths)
    rows, best = global_minimum(strengths, scores.losses)
    if spectrum.rank < summary.design.model.width or spectrum.rank >= summary.tally.n:
        # No penalty would leave dependent columns open, or no spare rows.
        best = np.maximum(best, strengths[0] * _ABOVE_ROUNDING)
    else:
        exact = spectrum.residual_ss <= spectrum.summary.rounding_squares()
        best = np.where(exact & (best < np.inf), 0.0, best)
    every = len(strengths) // _LISTED_STRENGTHS + 1
    shown = np.union1d(np.arange(0, len(strengths), every), rows[:_LISTED_WINNERS])
    return Outcome(
        partial(_solve, summary, spectrum, problem, best),
        partial(scores.at, rows),
        _record(problem.criterion, strengths, scores, rows, shown),
    )


def assess(
    summary: Summary,
    spectrum: Spectrum,
    criterion: Criterion,
    strengths: Array,
    variance: Array | None,
) -> Scores:
    def path(rows: Summary) -> ShrinkagePath:
        own = spectrum if rows is summary else Spectrum.of(rows, spectrum.shape)
        return own.path(strengths, variance)

    return criterion.assess(summary, path)


def _scored(summary: Summary, spectrum: Spectrum, problem: Problem, strengths: Array) -> Scores:
    criterion = problem.criterion
    saturated = spectrum.rank >= summary.tally.n and problem.known_variance is None
    if saturated and criterion.name in ("aic", "bic"):
        raise criterion.cannot_apply(summary)
    scores = assess(summary, spectrum, criterion, strengths, problem.known_variance)
    if not (scores.losses < np.inf).any(axis=0).all():
        raise criterion.cannot_apply(summary)
    return scores


def _solve(summary: Summary, spectrum: Spectrum, problem: Problem, best: Array) -> Solution:
    if best.any():
        return spectrum.solve(best, problem.known_variance)
    return least_squares(summary, problem.data.read_rows)


def _record(
    criterion: Criterion, strengths: Array, scores: Scores, rows: Array, shown: Array
) -> Selection:
    nearest = np.abs(shown[:, None] - rows).argmin(axis=0)
    chosen = np.arange(len(shown))[:, None] == nearest
    trials = scores.taken(shown).as_trials("penalty", strengths[shown], chosen)
    return Selection(criterion.name, (trials,))


def _warn_at_ends(strengths: Array, best: Array) -> None:
    for end, side in ((strengths.min(), "smaller"), (strengths.max(), "larger")):
        if np.ptp(strengths) and end and (best == end).any():
            warn(
                f'The best penalty, {end:g}, is at an end of the list. Add {side} ones, or use "auto".'
            )


def _summarise(problem: Problem, model: Model) -> Summary | None:
    is_given = isinstance(problem.spec.penalty, float)
    return None if is_given else problem.criterion.summary_from_folds(model)


SOLVER = Solver(lambda spec, scope: bool(spec.penalty), _run, _summarise)
