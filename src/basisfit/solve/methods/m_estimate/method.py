"""M-estimation: iterate with the model held, then let least squares describe the working rows.

Where the model has sizes or strengths to choose, the working rows choose them, and the two steps
alternate until the choice stays.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from basisfit.io.rows import Block, Rows, spread_out
from basisfit.io.sampling import sample_of
from basisfit.solve.covariance import CovarianceFactor
from basisfit.solve.methods.m_estimate import start
from basisfit.solve.methods.m_estimate.iteration import Estimate, Frame, Iteration
from basisfit.solve.methods.m_estimate.losses import EFFICIENCY, PSI, MLoss
from basisfit.solve.methods.m_estimate.residuals import (
    Residuals,
    Sums,
    changed,
    in_batches,
    working_rows,
)
from basisfit.solve.noise import Noise
from basisfit.solve.problem import Method, Problem, Result
from basisfit.summary.summary import Reduced, Summary, sample_size

_TOLERANCE = 1e-8  # In scales.
_MOST_CHOICES = 12  # Choices that still alternate are equally good, and the last is kept.
_SAME_EDF = 0.01  # Relative.


class _Described(NamedTuple):
    """Least squares on the working rows of an estimate, and that estimate's sums and scale."""

    result: Result
    sums: Sums
    scale: float


@dataclass
class _Fitter:
    problem: Problem
    inner: Callable[[Problem], Result]

    @property
    def chooses(self) -> bool:
        spec = self.problem.spec
        return spec.chooses_curve(self.problem.scope) or not isinstance(spec.penalty, float)

    def described(self, iteration: Iteration, estimate: Estimate) -> _Described:
        solution = estimate.frame.solution
        sums = Residuals.of(iteration.source, solution).sums(iteration.psi, estimate.scale)
        change = partial(working_rows, solution, iteration.psi, estimate.scale, sums.mean_slope)
        problem = self.problem.on(changed(iteration.source, change))
        if problem.holdout is not None:
            problem.holdout = changed(problem.holdout, change)
        if problem.known_variance is not None:
            problem.known_variance = problem.known_variance * sums.mean_slope / EFFICIENCY
        return _Described(self.inner(problem), sums, estimate.scale)

    def chosen(self, iteration: Iteration, frame: Frame) -> _Described:
        """Alternates until the choice stays."""
        scale = None
        for _ in range(_MOST_CHOICES):
            estimate = iteration.settled(frame, start.ROUGHLY, scale)
            described = self.described(iteration, estimate)
            scale = estimate.scale
            before, frame = frame, Frame.of(described.result.solution)
            if abs(frame.edf - before.edf) <= _SAME_EDF * frame.edf:
                break
        return described

    def fitted(self, iteration: Iteration, frame: Frame, scale: float | None) -> _Described:
        if not self.chooses:
            return self.described(iteration, iteration.settled(frame, _TOLERANCE, scale))
        result, _, scale = described = self.chosen(iteration, frame)
        frame, scale = iteration.settled(Frame.of(result.solution), _TOLERANCE, scale)
        final = Residuals.of(iteration.source, frame.solution).sums(iteration.psi, scale)
        # The covariance stays with the sums that weighted its rows.
        sums = described.sums._replace(squares=final.squares, outliers=final.outliers)
        return _Described(result._replace(solution=frame.solution), sums, scale)


def _run(problem: Problem, inner: Callable[[Problem], Result]) -> Result:
    fitter = _Fitter(problem, inner)
    source = in_batches(problem.source)
    sample = sample_of(source, start.SAMPLE_ROWS).clean()
    first = inner(problem.on(start.tamed(source, sample))).solution
    n = first.summary.tally.n
    frame = Frame.of(first)
    iteration = Iteration(source, n, PSI["huber"], frame.rounding)
    scale = None
    if problem.spec.loss == "mm":
        if fitter.chooses:  # A loss that rejects rows would never find a peak that it had missed.
            frame = Frame.of(fitter.chosen(iteration, frame).result.solution)
        sample = start.enough_rows(source, sample, n, frame.root.shape[1])
        estimate = start.s_start(iteration, frame, sample)
        iteration = iteration._replace(psi=PSI["mm"], scale=estimate.scale)
        # New coordinates, on which bad leverage points have no hold.
        frame = Frame.of(fitter.described(iteration, estimate).result.solution)
    elif not first.penalties and 10 * first.rank < len(sample.x) < n / 10:
        on_sample = iteration._replace(source=Rows.of(sample, source.labels), n=len(sample.x))
        frame, scale = on_sample.settled(frame, start.ROUGHLY)
    return _result(problem, fitter.fitted(iteration, frame, scale), first.summary, sample)


def _result(problem: Problem, described: _Described, plain: Summary, sample: Block) -> Result:
    """The working rows' solution, with the counts of the rows as they were read."""
    (solution, selection, _), sums, scale = described
    working = solution.summary
    spare = plain.tally.n - working.tally.n + solution.dof
    inflation = sums.mean_slope / EFFICIENCY
    if problem.known_variance is None:
        inflation = _variance_factor(sums, plain.tally.n - spare)
    total = float(working.total_squares()[0])
    loss = MLoss(
        name=str(problem.spec.loss),
        scale=scale,
        outliers=int(sums.outliers),
        summary_weight=sums.mean_slope / inflation,
        unexplained=float(solution.rss[0]) / total if total > 0 else np.nan,
    )
    root = np.sqrt(inflation)
    factor, targets, residual_ss = working.reduced
    summary = replace(
        working,
        reduced=Reduced(factor / root, targets / root, residual_ss / inflation),
        tally=plain.tally,
        sample=sample.take(spread_out(len(sample.x), sample_size(working.design.model, 1))),
        extent=plain.extent,
    )
    solution = replace(
        solution,
        summary=summary,
        covariance=_widened(solution.covariance, root),
        coef_covariance=_widened(solution.coef_covariance, root),
        rss=np.array([sums.squares * scale**2]),
        dof=spare,
        known_variance=problem.known_variance,
    )
    return Result(
        solution, selection, Noise(loss=loss, scale=np.array([scale**2 if spare > 0 else np.nan]))
    )


def _variance_factor(sums: Sums, edf: float) -> float:
    """The working rows' variance in squared scales, with Huber's correction for few rows."""
    count = sums.presence
    slope = sums.mean_slope
    if count <= max(edf, 1) or not sums.psi_squares:
        return slope / EFFICIENCY
    slope_variance = max(sums.slope_squares - sums.slopes**2 / count, 0.0) / (count - 1)
    correction = 1 + edf * slope_variance / (count * slope**2)
    return sums.psi_squares / (count - edf) * correction**2 / slope


def _widened(covariance: CovarianceFactor, by: float) -> CovarianceFactor:
    root, gains, unseen = covariance
    return CovarianceFactor(root * by, gains, unseen and unseen._replace(prior=unseen.prior * by))


METHOD = Method("loss", lambda problem: problem.spec.loss in PSI, _run)
