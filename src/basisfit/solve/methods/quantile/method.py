"""Quantile regression: sizes and strengths, then the exact minimum, then its errors."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from basisfit.checks import AUTO
from basisfit.io.rows import EVERY_ROW, Block, Mapped, Rows, Source
from basisfit.io.sampling import sample_of
from basisfit.model.noise import Quantile
from basisfit.numerics import Array
from basisfit.numerics.linalg import column_squares
from basisfit.solve.covariance import CovarianceFactor
from basisfit.solve.least_squares import least_squares
from basisfit.solve.methods.quantile import pooling
from basisfit.solve.methods.quantile.errors import Window, covariance_root
from basisfit.solve.methods.quantile.frame import Frame
from basisfit.solve.methods.quantile.pooling import Minimum
from basisfit.solve.methods.quantile.scatter import scatter_of
from basisfit.solve.noise import CheckLoss, Noise
from basisfit.solve.passes import means_at, reweighted
from basisfit.solve.problem import Method, Problem, Result
from basisfit.solve.solution import Sandwich, Solution
from basisfit.summary.summary import Summary

_MOST_ROUNDS = 8
_SETTLED = 0.1  # The relative change in the effective parameters and the sparsity.
_FEW_BEYOND = 5  # Rows on the rarer side of the curve, for each parameter.
_SAMPLE_ROWS = 5000


class _Curve(NamedTuple):
    """An exact minimum, in the frame of a least-squares fit."""

    guide: Solution
    frame: Frame
    minimum: Minimum
    sample: Block
    functions: Array  # This and the rest are of the sample.
    residuals: Array  # Weighted, and 0 on the curve.
    rounding: float

    @property
    def edf(self) -> float:
        return float(self.guide.summary.tally.n - np.ravel(self.guide.dof)[0])

    def free_rows(self) -> Array:
        """A mask without the rows that the curve meets only because it was fitted to them."""
        free = np.full(len(self.residuals), True)
        free[np.flatnonzero(self.residuals == 0)[: round(self.edf)]] = False
        return free

    def solution(self) -> Solution:
        working = self.frame.root @ self.minimum.coef[:, None]
        return replace(self.guide, working=working)


def _run(problem: Problem, inner: Callable[[Problem], Result]) -> Result:
    spec = problem.spec
    assert isinstance(spec.loss, Quantile)
    q = spec.loss.q
    # A weight multiplies its row's loss, and y_std divides it. Least squares sees the squares.
    squared = _squared_weights if problem.known_variance is None else lambda source: source
    scaled = replace(problem.on(squared(problem.source)), known_variance=None)
    scaled.holdout = problem.holdout and _squared_weights(problem.holdout)
    if spec.chooses_curve(problem.scope) or spec.is_penalised(problem.scope):
        chosen, curve = _choose(scaled, inner, q)
    else:
        chosen = inner(scaled)
        curve = _exact(chosen.solution, scaled.source, q)
    summary = curve.guide.summary
    if spec.chooses_curve(problem.scope) or spec.penalty or curve.sample.weights is not None:
        (own,) = problem.data.summaries([summary.design.model])
        summary = own.moved_to(summary.design, summary.offset)
    solution, noise = _with_errors(curve, summary, problem.known_variance, q)
    return Result(solution, chosen.selection, noise)


def _squared_weights(source: Source) -> Source:
    def square(rows: Rows) -> Rows:
        if rows.weights is None:
            return rows
        weights = replace(rows, x=[], y=[]).unchecked(EVERY_ROW)[2]
        assert weights is not None
        if not (weights >= 0).all():
            rows.kept()  # Refuses a weight while it is as it was given.
        squared = reweighted(rows, lambda _: weights)
        assert isinstance(squared, Rows)
        return squared

    return _mapped(source, square)


def _mapped(source: Source, change: Callable[[Rows], Rows]) -> Source:
    return change(source) if isinstance(source, Rows) else Mapped(source, change, source.labels)


def _exact(guide: Solution, source: Source, q: float, weight: float = 1.0) -> _Curve:
    frame = Frame.of(guide, weight)
    count = guide.summary.tally.n
    size = pooling.sample_size(count, len(frame.start), q)
    minimum = None
    while minimum is None:
        if size < count and len(frame.start):
            sample = _sample(source, guide, size)
            if len(sample.x):
                minimum = pooling.by_pooling(frame, source, sample, count, q)
            size *= 2
        else:
            sample = Block.join(source.fold(lambda rows: [rows.clean()], list.__add__))
            minimum = pooling.of_block(frame, sample, q)
    columns, targets = frame.working_rows(sample)
    functions = frame.functions(columns)
    residuals = targets - functions @ minimum.coef
    rounding = frame.rounding(sample, pooling.typical_size(residuals))
    residuals[np.abs(residuals) <= rounding] = 0.0
    return _Curve(guide, frame, minimum, sample, functions, residuals, float(np.median(rounding)))


def _sample(source: Source, guide: Solution, size: int) -> Block:
    tally = guide.summary.tally
    return sample_of(source, size * (tally.n + tally.dropped) // tally.n).clean()


def _choose(
    problem: Problem, inner: Callable[[Problem], Result], q: float
) -> tuple[Result, _Curve]:
    """Least squares chooses on working targets, whose squared error is the loss to second order.

    They start from the mean curve, moved to the quantile, and are renewed at each exact minimum.
    """
    spec = problem.spec
    first = (
        spec._replace(penalty=AUTO)
        if spec.penalty and not spec.has_smooths(problem.scope)
        else spec
    )
    current = inner(replace(problem, spec=first)).solution
    sample = sample_of(problem.source, _SAMPLE_ROWS)
    residuals = sample.y[0][:, 0] - means_at(current, sample)
    residuals = (residuals if sample.weights is None else residuals * sample.weights**0.5)[
        sample.kept()
    ]
    residuals = residuals if len(residuals) else np.zeros(1)
    floor = float(np.sqrt(current.summary.rounding_squares()[0] / current.summary.tally.n))
    working = _WorkingTargets(
        current.without_rows(),
        q=q,
        sparsity=Window.of(residuals, q).sparsity or floor,
        shift=float(np.quantile(residuals, q)),
    )
    seen: list[tuple[float, float]] = []
    while True:
        renewed = problem.on(_mapped(problem.source, working))
        renewed.holdout = problem.holdout and _mapped(problem.holdout, working)
        chosen = inner(renewed)
        curve = _exact(chosen.solution, problem.source, q, working.weight)
        sparsity = Window.of(curve.residuals[curve.free_rows()], q).sparsity
        state = curve.edf, sparsity
        # The loss has corners, so choices may come round again rather than settle. Any is sound.
        repeats = any(np.allclose(state, earlier, _SETTLED, 0.0) for earlier in seen)
        seen.append(state)
        if repeats or len(seen) == _MOST_ROUNDS or not sparsity:
            return chosen, curve
        working = _WorkingTargets(
            curve.solution().without_rows(),
            q=q,
            sparsity=sparsity,
            rounding=curve.rounding,
            tie_score=curve.minimum.tie_score,
        )


@dataclass(frozen=True)
class _WorkingTargets:
    """The curve plus sparsity * score, weighted so that a penalty is in the loss's own units."""

    curve: Solution
    q: float
    sparsity: float
    shift: float = 0.0
    rounding: float = 0.0
    tie_score: float = 0.0

    @property
    def weight(self) -> float:
        return 1 / (2 * self.sparsity)

    def __call__(self, rows: Rows) -> Rows:
        _, (y, *_), weights = replace(rows, x=[]).unchecked(EVERY_ROW)
        weights = np.ones(rows.count) if weights is None else weights
        roots = np.sqrt(np.where(weights > 0, weights, 1.0))
        fitted = means_at(self.curve, rows) + self.shift / roots
        residuals = (y[:, 0] - fitted) * roots
        scores = np.where(
            np.abs(residuals) <= self.rounding, self.tie_score, self.q - (residuals < 0)
        )
        targets = np.where(np.isnan(residuals), np.nan, fitted + self.sparsity * scores / roots)
        return replace(
            rows,
            y=[targets[:, None]],
            weights=weights * self.weight,
            labels=rows.labels._replace(weights_are_std=False),
            complete=False,
        )


def _with_errors(
    curve: _Curve, summary: Summary, known_variance: Array | None, q: float
) -> tuple[Solution, Noise]:
    """`summary` is of the rows as they were given."""
    guide = curve.guide
    count = summary.tally.n
    working = curve.solution().working
    coef = curve.frame.user_root @ curve.minimum.coef[:, None]
    coef[0] += summary.offset
    factor, targets, residual_ss = summary.reduced
    if guide.undetermined is not None and not guide.penalties:
        fitted = summary.reduced._replace(targets=factor @ working)
        shortest = least_squares(replace(summary, reduced=fitted))
        working, coef = shortest.working, shortest.coef
    errors = targets - factor @ working
    rss = residual_ss + column_squares(errors)
    # The noise's variance is about its own mean, which the curve is not.
    scale = rss - errors[0] ** 2 * summary.design.model.intercept
    scale = scale / (count - curve.edf if count - curve.edf >= 1 else np.nan)
    variance = float((scale if known_variance is None else known_variance)[0])

    free = curve.free_rows()
    x = curve.sample.x[free]
    residuals = curve.residuals[free]
    weights = curve.sample.weights
    # From a residual at weight 1 to that in the loss.
    factors = np.ones(len(free)) if weights is None or known_variance is not None else weights**0.25
    scatter = scatter_of(summary.design.model, x, residuals / factors[free], variance)
    sizes = factors * scatter.sizes(curve.sample.x)
    standardised = np.where(free, curve.residuals / sizes, np.nan)
    window = Window.of(standardised[free], q)
    half = covariance_root(curve.functions, standardised, sizes, window, curve.frame.ridge, q)
    half = half / variance**0.5 if variance > 0 else 0 * half
    dof = min(int(count - curve.edf), max(round(window.share * len(residuals)), 1))
    solution = replace(
        guide,
        summary=summary,
        working=working,
        coef=coef,
        covariance=CovarianceFactor(curve.frame.root @ half),
        coef_covariance=CovarianceFactor(curve.frame.user_root @ half),
        rss=rss,
        log_evidence=None,
        known_variance=known_variance,
        sandwich=Sandwich("from the density of the rows at the curve", dof),
    )
    total = curve.minimum.loss
    log_weight = summary.tally.log_weight / (1 if known_variance is None else 2)
    log_likelihood = float(
        count * (np.log(q * (1 - q) * count / np.float64(total)) - 1) + log_weight
    )
    sparsity = window.sparsity * float(np.mean(sizes / factors))
    loss = CheckLoss(q, total, log_likelihood, sparsity, scatter)
    reasons = _cautions(curve, q)
    return solution, Noise(loss=loss, scale=scale, reasons=reasons)


def _cautions(curve: _Curve, q: float) -> tuple[str, ...]:
    beyond = curve.guide.summary.tally.n * min(q, 1 - q)
    found = []
    if beyond < _FEW_BEYOND * curve.edf:
        found.append("too few rows lie beyond it for its errors to be more than rough")
    if np.count_nonzero(curve.residuals == 0) > 2 * len(curve.frame.start) + 0.01 * len(
        curve.residuals
    ):
        found.append("many rows are tied on it, so its errors are rough")
    return tuple(found)


METHOD = Method("loss", lambda problem: isinstance(problem.spec.loss, Quantile), _run)
