"""M-estimation: iterate with the model held, then let least squares describe the working rows.

Where the model has sizes or strengths to choose, the working rows choose them, and the two steps
alternate until the choice stays.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from basisfit.io.rows import Block, Rows, Source, spread_out
from basisfit.io.sampling import sample_of
from basisfit.numerics import Array
from basisfit.numerics.statistics import MEDIAN_DEVIATION
from basisfit.solve.centring import centred
from basisfit.solve.constraints.hold import constrained, constraints_on, open_directions
from basisfit.solve.constraints.region import Region
from basisfit.solve.methods.m_estimate import start
from basisfit.solve.methods.m_estimate.iteration import (
    Coordinates,
    Iteration,
    MEstimate,
    rounding_of,
)
from basisfit.solve.methods.m_estimate.losses import BISQUARE, EFFICIENCY, HUBER, Huber, MLoss
from basisfit.solve.methods.m_estimate.residuals import (
    LossSums,
    ResidualRows,
    in_batches,
)
from basisfit.solve.noise import Noise
from basisfit.solve.passes import NotConverged, clipped
from basisfit.solve.problem import Inner, Problem, Result
from basisfit.solve.solution import Solution
from basisfit.summary.summary import Reduced, Summary, sample_size

_TOLERANCE = 1e-7  # In scales, of the last step. What is then left is far less.
_MOST_CHOICES = 40
_SAME_EDF = 0.01  # Relative.
_MOST_STARTS = 4
_SIMILAR_EDF = 0.15
_AMPLE_ROWS_PER_EDF = 8
_MANY = 0.1  # Of the rows.
_IMPLODED = 0.05  # A scale, over the usual distance of other targets from a tie.
_EXACT = 100  # Times the rounding error.
# Half the rows are beyond its corner, and may be anywhere.
_NEARLY_MEDIAN = Huber(MEDIAN_DEVIATION)


class _Described(NamedTuple):
    """Least squares on the working rows of an estimate, and that estimate's sums and scale."""

    result: Result
    sums: LossSums
    scale: float

    @property
    def edf(self) -> float:
        return self.result.solution.edf

    def coords(self) -> Coordinates:
        return Coordinates.of(self.result.solution)

    def at(self, solution: Solution, iteration: Iteration) -> "_Described":
        """With a solution near its own, and the sums there."""
        sums = ResidualRows.of(iteration.source, solution).sums(iteration.psi, self.scale)
        sums = sums._replace(slopes=self.sums.mean_slope * sums.presence)  # As in its summary.
        return _Described(self.result._replace(solution=solution), sums, self.scale)


@dataclass
class _Fitter:
    problem: Problem
    inner: Inner

    @property
    def chooses(self) -> bool:
        return self.problem.spec.chooses(self.problem.scope)

    def described(self, iteration: Iteration, estimate: MEstimate) -> _Described:
        residuals_of = partial(ResidualRows.of, solution=estimate.coords.solution, with_means=True)
        residuals = residuals_of(iteration.source)
        sums = residuals.sums(iteration.psi, estimate.scale)
        if not sums.presence:
            raise NotConverged('The fit rejected every row. Give its size, or use loss="huber".')
        step = iteration.psi, estimate.scale, sums.mean_slope
        problem = self.problem.on(residuals.working_rows(*step))
        if problem.holdout is not None:
            problem.holdout = residuals_of(problem.holdout).working_rows(*step)
        return _Described(self.inner(problem), sums, estimate.scale)

    def chosen(self, iteration: Iteration, coords: Coordinates) -> _Described:
        """Alternates until a choice comes again. Those that take turns are equally good."""
        scale = None
        tried = [coords.edf]
        for _ in range(_MOST_CHOICES):
            estimate = iteration.settled(coords, start.ROUGHLY, scale)
            described = self.described(iteration, estimate)
            scale = estimate.scale
            coords = described.coords()
            if np.isclose(tried, coords.edf, _SAME_EDF).any():
                return described
            tried.append(coords.edf)
        raise NotConverged(
            f"The choice of the curve did not converge in {_MOST_CHOICES} rounds. "
            "Give its size, or its penalty."
        )

    def fitted(
        self, iteration: Iteration, coords: Coordinates, scale: float | None = None
    ) -> _Described:
        if not self.chooses:
            return self.described(iteration, iteration.settled(coords, _TOLERANCE, scale))
        described = self.chosen(iteration, coords)
        coords, scale = iteration.settled(described.coords(), _TOLERANCE, described.scale)
        return described._replace(scale=scale).at(coords.solution, iteration)

    def held(self, iteration: Iteration, free: _Described, problem: Problem) -> _Described:
        """From the estimate without constraints to that with them."""
        result = constrained(free.result, problem)
        if not result.solution.is_held:
            return free._replace(result=result)
        estimate = MEstimate(free.coords(), free.scale)
        if problem.spec.loss == "mm":
            estimate = self.held_start(iteration, free, problem)
            iteration = iteration._replace(psi=BISQUARE, scale=estimate.scale)
        described = self.described(iteration, estimate)
        for _ in range(1 + self.chooses):  # The rows' pulls change, and a choice with them.
            coords, region = _within(described, problem)
            estimate = iteration._replace(region=region).settled(
                coords, _TOLERANCE, described.scale
            )
            described = self.described(iteration, estimate)
        return described.at(constrained(described.result, problem).solution, iteration)

    def held_start(self, iteration: Iteration, free: _Described, problem: Problem) -> MEstimate:
        """Of two allowed curves, that with the lower S-scale: the nearest to the free one, and a
        convex loss's, since constraints that the rows deny may leave none near the first.
        """
        nearest, region = _within(free, problem)
        convex = iteration._replace(psi=_NEARLY_MEDIAN, region=region)
        starts = []
        for coords in (nearest, convex.settled(nearest, start.ROUGHLY).coords):
            residuals = ResidualRows.of(iteration.source, coords.solution)
            guess = max(residuals.median_scale(iteration.n, free.edf, free.scale), free.scale)
            scale = residuals.breakdown_scale(iteration.n, free.edf, guess, free.scale)
            starts.append(MEstimate(coords, scale))
        return min(starts, key=lambda each: each.scale)

    def huber(self, iteration: Iteration, coords: Coordinates, sample: Block) -> _Described:
        count = len(sample.x)
        if coords.solution.penalties or not 10 * coords.edf < count < iteration.n / 10:
            return self.fitted(iteration, coords)
        on_sample = iteration._replace(source=Rows.of(sample, iteration.source.labels), n=count)
        return self.fitted(iteration, *on_sample.settled(coords, start.ROUGHLY))

    def mm(self, iteration: Iteration, coords: Coordinates, sample: Block) -> _Described:
        """A loss that rejects rows would never find a peak that it had missed, so a convex one leads.

        That may follow a run of outliers instead, so sizes are also grown from the smallest, which
        targets of 0 choose. The fit with the lower scale is kept.
        """
        convex = iteration._replace(psi=_NEARLY_MEDIAN)
        if not self.chooses:
            return self.mm_from(convex, coords, sample)
        leader = self.chosen(convex, coords)
        if self.problem.spec.is_penalised(self.problem.scope):
            return self.mm_from(convex, leader.coords(), sample, self.least_scale(convex, leader))
        zeros = self.problem.on(clipped(convex.source, 0.0, 0.0))
        starts = [leader.coords(), Coordinates.of(self.inner(zeros).solution)]
        fits = (self.mm_from(convex, each, sample) for each in starts)
        return min(fits, key=lambda fit: fit.scale)

    def least_scale(self, convex: Iteration, leader: _Described) -> float:
        """A smooth can pass through half of a few rows, and the S-estimate's scale then implodes."""
        is_supple = convex.n < _AMPLE_ROWS_PER_EDF * leader.edf
        return (
            leader.scale if is_supple and self.problem.spec.has_smooths(self.problem.scope) else 0.0
        )

    def mm_from(
        self, convex: Iteration, coords: Coordinates, sample: Block, least_scale: float = 0.0
    ) -> _Described:
        """The bisquare from the S-estimate, at its scale (Yohai, 1987).

        That scale depends on the model, so a very different choice starts again.
        """
        for _ in range(_MOST_STARTS):
            sample = start.enough_rows(convex.source, sample, convex.n, coords.root.shape[1])
            if (
                least_scale and convex.n < 2 * coords.edf
            ):  # Any half of the rows can be met exactly.
                estimate = MEstimate(coords, least_scale)
            else:
                estimate = start.s_start(convex, coords, sample)
                estimate = estimate._replace(scale=max(estimate.scale, least_scale))
            iteration = convex._replace(psi=BISQUARE, scale=estimate.scale)
            if self.chooses:  # A flexible S-estimate may give up on a whole stretch of sound rows.
                ends = [
                    iteration.settled(each, start.ROUGHLY) for each in (estimate.coords, coords)
                ]
                estimate = min(ends, key=partial(_bisquare_objective, convex.source))
            # New coordinates, on which bad leverage points have no hold.
            described = self.fitted(iteration, self.described(iteration, estimate).coords())
            if not self.chooses or np.isclose(described.edf, coords.edf, _SIMILAR_EDF):
                break
            coords = described.coords()
        return described


def _within(described: _Described, problem: Problem) -> tuple[Coordinates, Region]:
    """Its coordinates at the nearest point that meets the constraints, and the region of all that do."""
    solution = centred(described.result, problem)
    region = Region(solution, constraints_on(solution, problem))
    coords = described.coords().widened(open_directions(solution))
    move = region.nearest(solution.working[:, 0], coords.root)
    return coords.moved(move.to_fixed + move.onward), region


def _bisquare_objective(source: Source, estimate: MEstimate) -> float:
    coords, scale = estimate
    loss = ResidualRows.of(source, coords.solution).total(_bisquare_loss, scale)
    return float(2 * scale**2 * loss + coords.penalty.targets @ coords.penalty.targets)


def _bisquare_loss(u: Array) -> Array:
    return BISQUARE.losses(u).sum()


def run(problem: Problem, inner: Inner) -> Result:
    # Against a stated noise, a curve that passes through every outlier would be chosen.
    fitter = _Fitter(replace(problem, known_variance=None), inner)
    source = in_batches(problem.source)
    sample = sample_of(source, start.SAMPLE_ROWS).clean()
    first = inner(fitter.problem.on(start.tamed(source, sample))).solution
    coords = Coordinates.of(first)
    iteration = Iteration(source, first.summary.tally.n, HUBER, rounding_of(first))
    fit = fitter.mm if problem.spec.loss == "mm" else fitter.huber
    tied = _commonest(sample.y[:, 0]) if problem.spec.has_smooths(problem.scope) else None
    try:
        described = fit(iteration, coords, sample)
    except NotConverged:
        if tied is None:
            raise
        raise _too_many_ties(problem, tied) from None
    if tied is not None and _follows_ties(described, sample, tied):
        raise _too_many_ties(problem, tied)
    if problem.spec.constraint(problem.scope):
        described = fitter.held(iteration, described, replace(problem, extent=first.summary.extent))
    return _result(problem, described, first.summary, sample)


def _commonest(targets: Array) -> float | None:
    """A value that many rows share."""
    values, counts = np.unique(targets, return_counts=True)
    is_common = len(values) > 1 and counts.max() > max(_MANY * len(targets), 2)
    return float(values[counts.argmax()]) + 0.0 if is_common else None


def _follows_ties(described: _Described, sample: Block, tied: float) -> bool:
    """Whether the curve steps from tie to tie, so that its scale implodes and the rest are outliers."""
    distances = np.abs(sample.y[:, 0] - tied)
    if sample.weights is not None:
        distances *= np.sqrt(sample.weights)
    solution = described.result.solution
    is_small = described.scale < _IMPLODED * np.median(distances[distances > 0])
    is_exact = described.scale <= _EXACT * rounding_of(solution)
    count = described.sums.outliers + described.sums.presence
    is_supple = 2 * described.edf > count
    return bool(
        (is_small or is_supple) and not is_exact and described.sums.outliers > _MANY * count
    )


def _too_many_ties(problem: Problem, tied: float) -> NotConverged:
    return NotConverged(
        f"Many targets equal {tied:g}. Under loss={problem.spec.loss!r} a smooth runs through such "
        "ties and takes all other rows for outliers. Fit without loss, or use loss=bf.Quantile(0.5)."
    )


def _result(problem: Problem, described: _Described, plain: Summary, sample: Block) -> Result:
    """The working rows' solution, with the counts of the rows as they were read."""
    (solution, selection, _), sums, scale = described
    working = solution.summary
    edf = described.edf
    dof = plain.tally.n - working.tally.n + solution.dof
    inflation = _variance_factor(sums, edf)
    spare_inliers = dof - sums.outliers
    is_exact = scale <= _EXACT * rounding_of(solution)
    inlier_variance = 1.0 if is_exact or spare_inliers < 1 else sums.inlying_squares / spare_inliers
    if problem.known_variance is not None:  # It is that of the rows that are no outliers.
        inflation /= inlier_variance
        inlier_variance = 1.0
    total = float(working.total_squares()[0])
    loss = MLoss(
        name=str(problem.spec.loss),
        scale=scale,
        outliers=int(sums.outliers),
        is_exact=is_exact,
        mean_slope=sums.mean_slope,
        inflation=inflation,
        inlier_variance=inlier_variance,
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
        covariance=solution.covariance.times(lambda matrix: matrix * root),
        coef_covariance=solution.coef_covariance.times(lambda matrix: matrix * root),
        rss=np.array([sums.squares * scale**2]),
        dof=dof,
        known_variance=problem.known_variance,
    )
    variance = np.array([scale**2 if dof > 0 else np.nan])
    return Result(solution, selection, Noise(loss=loss, scale=variance))


def _variance_factor(sums: LossSums, edf: float) -> float:
    """The working rows' variance in squared scales, with Huber's correction for few rows."""
    count = sums.presence
    slope = sums.mean_slope
    if count <= max(edf, 1) or not sums.psi_squares:
        return slope / EFFICIENCY
    slope_variance = max(sums.slope_squares - sums.slopes**2 / count, 0.0) / (count - 1)
    correction = 1 + edf * slope_variance / (count * slope**2)
    return sums.psi_squares / (count - edf) * correction**2 / slope
