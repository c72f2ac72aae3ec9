"""Sizes and strengths for a quantile, chosen by least squares on working targets."""

from dataclasses import dataclass, replace

import numpy as np

from basisfit.io.rows import Rows
from basisfit.io.sampling import sample_of
from basisfit.solve.methods.quantile.curve import QuantileFit, exact_curve
from basisfit.solve.methods.quantile.errors import NearestResiduals
from basisfit.solve.passes import clipped, mapped, means_at, targets_of, weights_of
from basisfit.solve.problem import Inner, Problem, Result
from basisfit.solve.solution import Solution

_MOST_ROUNDS = 8
_SETTLED = 0.1  # The relative change in the effective parameters and the sparsity.
_SAMPLE_ROWS = 5000
_TAIL = 0.05
_TIED_SPARSITY = 0.15  # About 0.4 of that of Gaussian noise with the same spread.


def choose(problem: Problem, inner: Inner, q: float) -> tuple[Result, QuantileFit]:
    """The targets are renewed at each exact minimum, until the choice comes round again.

    The loss has corners, so choices may cycle rather than settle. Each is an exact minimum.
    """
    working, least = _first_targets(problem, inner, q)
    seen: list[tuple[float, float]] = []
    while True:
        renewed = problem.on(mapped(problem.source, working))
        renewed.holdout = problem.holdout and mapped(problem.holdout, working)
        chosen = inner(renewed)
        curve = exact_curve(chosen.solution, problem.source, q, working.weight)
        sparsity = max(NearestResiduals.of(curve.residuals[curve.free_rows()], q).sparsity, least)
        state = curve.edf, sparsity
        repeats = any(np.allclose(state, earlier, _SETTLED, 0.0) for earlier in seen)
        seen.append(state)
        if repeats or len(seen) == _MOST_ROUNDS or not curve.residuals.any():
            return chosen, curve
        working = _WorkingTargets(
            curve.solution().without_rows(),
            q=q,
            sparsity=sparsity,
            rounding=curve.rounding,
            tie_score=curve.minimum.tie_score,
        )


def _first_targets(problem: Problem, inner: Inner, q: float) -> tuple["_WorkingTargets", float]:
    """About the mean's curve, moved to the quantile; and the least sparsity to allow."""
    spec = problem.spec
    if spec.penalty and not spec.has_smooths(problem.scope):  # It is in the check loss's units.
        spec = spec._replace(penalty="auto")
    sample = sample_of(problem.source, _SAMPLE_ROWS)
    source = problem.source
    if len(targets := sample.clean().y):
        low, high = np.quantile(targets, [_TAIL, 1 - _TAIL])
        if spread := high - low:  # No wild target may drag the mean.
            source = clipped(source, low - spread, high + spread)
    mean = inner(replace(problem.on(source), spec=spec)).solution
    residuals = sample.y[0][:, 0] - means_at(mean, sample)
    if sample.weights is not None:
        residuals *= np.sqrt(sample.weights)
    residuals = residuals[sample.kept()]
    if not len(residuals):
        residuals = np.zeros(1)
    least = float(np.sqrt(mean.summary.rounding_squares()[0] / mean.summary.tally.n))
    if np.unique(targets, return_counts=True)[1].max(initial=0) > max(_TAIL * len(targets), 2):
        # Tied targets have no density, and a curve that took it as infinite would chase each row.
        spread = np.ptp(np.quantile(residuals, [_TAIL, 1 - _TAIL]))
        least = max(least, _TIED_SPARSITY * spread / (q * (1 - q)) ** 0.5)
    sparsity = max(NearestResiduals.of(residuals, q).sparsity, least)
    shift = float(np.quantile(residuals, q))
    return _WorkingTargets(mean.without_rows(), q, sparsity, shift=shift), least


@dataclass(frozen=True)
class _WorkingTargets:
    """The curve plus sparsity * score. Their weighted squared error is the loss, to second order."""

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
        weights = weights_of(rows)
        weights = np.ones(rows.count) if weights is None else weights
        roots = np.sqrt(np.where(weights > 0, weights, 1.0))
        fitted = means_at(self.curve, rows) + self.shift / roots
        residuals = (targets_of(rows) - fitted) * roots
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
