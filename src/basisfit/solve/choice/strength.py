"""The penalty or the prior for one model."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from basisfit.checks import AUTO
from basisfit.errors import BasisfitError, warn
from basisfit.model.specification import Options, Prior
from basisfit.numerics import Array
from basisfit.solve import penalties as shapes
from basisfit.solve.choice.criteria import Judge, Scores, tie_margin
from basisfit.solve.choice.knots import solve_several
from basisfit.solve.choice.selection import Selection, Trials
from basisfit.solve.path import Path
from basisfit.solve.penalties import PenaltyShape
from basisfit.solve.solution import Solution
from basisfit.solve.spectrum import Spectrum
from basisfit.summary.summary import Summary

_WINDOW = np.arange(-4, 5)
_TO_POWERS = np.linalg.inv(np.vander(_WINDOW, increasing=True))
_LISTED = 60


class Outcome(NamedTuple):
    """`solve` gives None where the best penalty is none. `verdict` scores the model as a whole."""

    solve: Callable[[], Solution | None]
    verdict: Callable[[], Scores]
    selection: Selection | None = None


def choose_strength(summary: Summary, options: Options, judge: Judge) -> Outcome:
    smooths_only = options.penalty != AUTO
    if summary.design.model.smooths:
        if options.prior or (smooths_only and options.penalty):
            raise BasisfitError(
                "A smooth chooses its own penalty. Leave out the prior or the penalty, "
                'or give penalty="auto".'
            )
        options = options._replace(penalty=AUTO)
    if options.penalty == AUTO:
        shape = shapes.natural(summary, smooths_only=smooths_only)
        if len(shape.sizes) > 1 or (shape.widths and judge.criterion == "evidence"):
            return _with_several(summary, shape, judge)
    else:
        shape = shapes.on_coefficients(
            summary.design, options.penalize_intercept or options.prior is not None
        )
    spectrum = Spectrum(summary, shape)

    def assess(strengths: Array, variance: Array | None = judge.variance) -> Scores:
        def make(rows: Summary) -> Path:
            return (spectrum if rows is summary else Spectrum(rows, shape)).path(
                strengths, variance
            )

        return judge.assess(summary, make)

    if options.prior is not None:
        return _with_prior(spectrum, options.prior, judge, assess)
    if isinstance(options.penalty, float):
        strength = np.array([options.penalty])
        return Outcome(lambda: spectrum.solve(strength, judge.variance), lambda: assess(strength))
    saturated = spectrum.rank >= summary.tally.n and judge.variance is None
    if saturated and judge.criterion in ("aic", "bic"):
        raise judge.cannot_apply(summary)
    strengths = (
        _grid(spectrum, 0.5 if judge.holds_out else 0.25)
        if options.penalty == AUTO
        else np.array(options.penalty)
    )
    verdicts = assess(strengths)
    if not (verdicts.losses < np.inf).any(axis=0).all():
        raise judge.cannot_apply(summary)
    if options.penalty == AUTO:
        rows, best = _global_minimum(strengths, verdicts.losses)
        best = _with_limits(spectrum, strengths, best)
    else:
        rows = _strongest_of_the_best(strengths, verdicts.losses)
        best = strengths[rows]

    def solve() -> Solution | None:
        if options.penalty != AUTO:
            _warn_at_ends(strengths, best)
        return spectrum.solve(best, judge.variance) if best.any() else None

    shown = np.arange(len(strengths))
    if options.penalty == AUTO:
        shown = np.union1d(shown[:: len(shown) // _LISTED + 1], rows[:8])
    nearest = np.abs(shown[:, None] - rows).argmin(axis=0)
    tables = [table if table is None else table[shown] for table in verdicts[1:]]
    trials = Trials("penalty", strengths[shown], *tables, np.arange(len(shown))[:, None] == nearest)  # type: ignore[call-arg, arg-type]
    return Outcome(solve, lambda: verdicts.at(rows), Selection(judge.name, (trials,)))


def _with_several(summary: Summary, shape: PenaltyShape, judge: Judge) -> Outcome:
    if judge.criterion != "evidence":
        raise BasisfitError(
            f'Several penalties are chosen together by "evidence", not by {judge.name!r}. '
            "Leave criterion out."
        )
    if summary.tally.n <= shape.free:
        raise judge.cannot_apply(summary)
    solution = solve_several(summary, shape, judge.variance)
    assert solution.log_evidence is not None
    # A flat prior has no evidence to compare sizes by, so free terms get one worth a single row.
    seen = np.linalg.qr(summary.reduced.factor @ shape.working[:, : shape.free]).R
    noise = (
        np.maximum(solution.rss, summary.rounding_squares()) / solution.dof
        if judge.variance is None
        else judge.variance
    )
    prior = np.log(np.abs(seen.diagonal())).sum() - shape.free / 2 * np.log(
        2 * np.pi * noise * summary.tally.n
    )
    evidence, training = (
        (solution.log_evidence + prior)[None],
        np.sqrt(solution.rss / summary.tally.weight)[None],
    )
    return Outcome(lambda: solution, lambda: Scores(-evidence, evidence, training, None))


def _grid(spectrum: Spectrum, step: float, *also: float) -> Array:
    """From where a penalty changes no digit to where it leaves none, in equal steps of its logarithm."""
    ends = np.log([*spectrum.powers, *(each for each in also if 0 < each < np.inf)] or [1.0])
    low, high = max(ends.min(), ends.max() - 200) - 34, ends.max() + 20
    return np.exp(low + step * np.arange(int((high - low) / step + 1e-6) + 2))


def _global_minimum(strengths: Array, losses: Array) -> tuple[Array, Array]:
    """Each target's nearest grid row and best strength; 0 or infinity where an end is as good.

    The loss is analytic in the logarithm, so a local polynomial places its minimum to about 1e-8.
    """
    fall, rise = losses[:-2] - losses[1:-1], losses[2:] - losses[1:-1]
    dips = (fall > 0) & (rise >= 0) & (fall + rise < np.inf)
    depths = losses.copy()  # Dips between grid points could otherwise be ranked wrongly.
    depths[1:-1][dips] -= np.square((rise - fall)[dips]) / (8 * (rise + fall)[dips])
    rows = depths.argmin(axis=0)
    centres = np.clip(rows, 4, len(losses) - 5)
    window = np.take_along_axis(losses, centres + _WINDOW[:, None], 0)
    series = _TO_POWERS @ np.nan_to_num(window - window[4], nan=0.0, posinf=0.0, neginf=0.0)
    slope, bend = (np.polynomial.polynomial.polyder(series, order) for order in (1, 2))
    start = (rows - centres).astype(float)
    shift = start
    for _ in range(5):
        first, second = (
            np.polynomial.polynomial.polyval(shift, each, tensor=False) for each in (slope, bend)
        )
        shift = np.clip(shift - np.where(second > 0, first / second, 0.0), start - 1, start + 1)
    best = strengths[centres] * (strengths[1] / strengths[0]) ** shift
    least = depths.min(axis=0)
    weakest, strongest = (losses[end] <= least + tie_margin(least) for end in (0, -1))
    rows = np.where(strongest, len(losses) - 1, np.where(weakest, 0, rows))
    return rows, np.where(strongest, np.inf, np.where(weakest, 0.0, best))


def _with_limits(spectrum: Spectrum, strengths: Array, best: Array) -> Array:
    """No penalty suits an exact fit, but would leave dependent columns or no spare rows open."""
    summary = spectrum.summary
    if spectrum.rank < summary.design.model.width or spectrum.rank >= summary.tally.n:
        return np.maximum(best, strengths[0] * np.exp(16))
    exact = (spectrum.residual_ss <= summary.rounding_squares()) & (best < np.inf)
    return np.where(exact, 0.0, best)


def _strongest_of_the_best(strengths: Array, losses: Array) -> Array:
    least = losses.min(axis=0)
    return np.where(losses <= least + tie_margin(least), strengths[:, None], -1.0).argmax(axis=0)


def _warn_at_ends(strengths: Array, best: Array) -> None:
    for end, side in ((strengths.min(), "smaller"), (strengths.max(), "larger")):
        if np.ptp(strengths) and end and (best == end).any():
            warn(
                f'The best penalty, {end:g}, is at an end of the list. Add {side} ones, or use "auto".'
            )


def _with_prior(
    spectrum: Spectrum, prior: Prior, judge: Judge, assess: Callable[..., Scores]
) -> Outcome:
    summary, (alpha, beta) = spectrum.summary, (prior.alpha, prior.beta)
    if judge.variance is not None:
        if beta is not None:
            raise BasisfitError(
                "y_std fixes the noise, so leave beta out of the prior: bf.Prior(alpha)."
            )
        beta = 1.0
    variance = None if beta is None else np.full(len(summary.offset), 1 / beta)
    if alpha is not None and (beta is not None or alpha == np.inf):
        best = np.array([alpha / (beta or 1.0)])
    else:
        noise = (
            [] if alpha is None else [spectrum.residual_ss, summary.total_squares(centred=False)]
        )
        scales = [
            (alpha or 0) * end(each) / summary.tally.n for each in noise for end in (np.min, np.max)
        ]
        strengths = _grid(spectrum, 0.25, *scales)
        evidence = spectrum.path(
            strengths, variance if alpha is None else strengths[:, None] / alpha
        ).evidence
        assert evidence is not None
        best = np.clip(
            _global_minimum(strengths, -evidence)[1],
            strengths[0],
            np.inf if alpha is None else strengths[-1],
        )
    # The noise that maximises the evidence; with neither given, that is left to `solve`.
    noise_variance = (
        best / alpha if beta is None and alpha is not None and alpha < np.inf else variance
    )

    def solve() -> Solution:
        solution = spectrum.solve(best, noise_variance)
        learned = noise_variance
        if learned is None:
            removed = spectrum.path(best, None).lost * np.square(spectrum.scores)
            learned = (
                np.maximum(spectrum.residual_ss + removed.sum(axis=0), summary.rounding_squares())
                / summary.tally.n
            )
        if alpha is None and np.isinf(best).any():
            warn(
                "The evidence is greatest at alpha = infinity, which makes every coefficient 0: this prior "
                'finds no signal that it can explain. Give alpha, or use penalty="auto".'
            )
        alphas = best / learned if alpha is None else np.full(len(learned), alpha)
        betas = 1 / learned if beta is None else np.full(len(learned), beta)
        return replace(solution, known_variance=variance, precisions=np.array([alphas, betas]))

    def verdict() -> Scores:
        each = np.broadcast_to(best, len(summary.offset))
        return assess(each, noise_variance).at(np.arange(len(each)))

    return Outcome(solve, verdict)
