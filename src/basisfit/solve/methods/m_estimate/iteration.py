"""Reweighted least squares, with the sizes and the penalties of one solution held."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from basisfit.io.rows import Rows, Source, Tally
from basisfit.model.conversion import to_user
from basisfit.model.model import Model
from basisfit.numerics import EPSILON, Array
from basisfit.numerics.linalg import norms
from basisfit.solve.constraints.region import Region
from basisfit.solve.methods.m_estimate.losses import Psi
from basisfit.solve.methods.m_estimate.residuals import (
    ResidualRows,
    over_spans,
    standardised,
    without_gaps,
)
from basisfit.solve.methods.s_estimate import PenaltyRows
from basisfit.solve.passes import fixed_point, with_targets
from basisfit.solve.solution import Solution
from basisfit.solve.unpenalised.rank import find_rank
from basisfit.summary.summarise import summarise
from basisfit.summary.summary import Partial, Summary, merge

_UNPENALISED = 1e-10  # Of the penalty's share in a direction's precision.
_LEAST_WEIGHT = 1e-8  # A smaller one shrinks the residual, which would otherwise swamp the sums.
_LEAST_CURVATURE = 0.6  # Steps under twice those of plain reweighting still descend.
_DAMPING = 1e-13
_ROUNDINGS = 16
_STALE_SCALE = 30
_FAILURE = (
    "Many rows may lie near a second curve, or have equal targets. "
    "Use a smaller basis, or loss=bf.Quantile(0.5)."
)


def rounding_of(solution: Solution) -> float:
    """The size of a residual that is only rounding error."""
    summary = solution.summary
    terms = norms(summary.reduced.factor, 0) @ np.abs(solution.working[:, 0])
    total = np.sqrt(summary.rounding_squares()[0]) + _ROUNDINGS * EPSILON * terms
    return float(total / np.sqrt(summary.tally.n))


class Coordinates(NamedTuple):
    """Coordinates about a solution: the working coefficients are its own plus `root` @ point.

    The solution's precision is the identity in them. So the penalty is what its rows leave of that,
    whatever kind it is, and its gradient balances theirs.
    """

    solution: Solution
    root: Array
    penalty: PenaltyRows

    @staticmethod
    def of(solution: Solution) -> "Coordinates":
        solution = solution.without_rows()
        if not solution.penalties:
            root = find_rank(solution.summary).root
            return Coordinates(solution, root, PenaltyRows(root[:0], np.empty(0)))
        root = solution.covariance.full_root()
        factor, targets, _ = solution.summary.reduced
        projected = factor @ root
        gradient = projected.T @ (targets - factor @ solution.working)[:, 0]
        shares, directions = np.linalg.eigh(np.eye(root.shape[1]) - projected.T @ projected)
        sizes = np.sqrt(shares[shares > _UNPENALISED])
        directions = directions.T[shares > _UNPENALISED]
        penalty = PenaltyRows(directions * sizes[:, None], -(directions @ gradient) / sizes)
        return Coordinates(solution, root, penalty)

    @property
    def edf(self) -> float:
        return self.solution.edf

    def at(self, point: Array) -> Solution:
        """Only its working coefficients are moved."""
        return replace(self.solution, working=self.solution.working + (self.root @ point)[:, None])

    def moved(self, point: Array) -> "Coordinates":
        solution = self.at(point)
        change = to_user(solution.summary.design) @ (self.root @ point)[:, None]
        rows, targets = self.penalty
        solution = replace(solution, coef=solution.coef + change)
        return Coordinates(solution, self.root, PenaltyRows(rows, targets - rows @ point))

    def within(self, directions: Array) -> "Coordinates":
        rows, targets = self.penalty
        return Coordinates(
            self.solution, self.root @ directions, PenaltyRows(rows @ directions, targets)
        )

    def widened(self, directions: Array) -> "Coordinates":
        """With more coordinates, which no row sees and a unit penalty holds."""
        rows, targets = self.penalty
        count = directions.shape[1]
        penalty = PenaltyRows(block_diag(rows, np.eye(count)), np.pad(targets, (0, count)))
        return Coordinates(self.solution, np.hstack([self.root, directions]), penalty)

    def moved_as(self, part: "Coordinates") -> "Coordinates":
        """To where one that came from `within` is."""
        return Coordinates(
            part.solution, self.root, self.penalty._replace(targets=part.penalty.targets)
        )


class MEstimate(NamedTuple):
    coords: Coordinates
    scale: float


class Iteration(NamedTuple):
    """`scale` is None where the MAD is taken afresh at every step."""

    source: Source
    n: int
    psi: Psi
    least_scale: float
    scale: float | None = None
    region: Region | None = None  # In the working columns.

    def settled(
        self, coords: Coordinates, tolerance: float, guess: float | None = None
    ) -> MEstimate:
        """Until a step moves the fitted values by less than `tolerance` scales."""
        least = max(self.least_scale, rounding_of(coords.solution))
        plain = float(np.sqrt(coords.solution.rss[0] / self.n))
        scales = [max(self.scale or guess or plain, least)]

        def step(point: Array) -> tuple[Array, Array]:
            residuals = ResidualRows.of(self.source, coords.at(point))
            scale = self.scale or residuals.median_scale(self.n, coords.edf, scales[-1])
            scales.append(max(scale, least))
            point = point + _step(self, coords, point, residuals, scales[-1])
            return point, point

        # The tolerance is in scales, which may shrink on the way.
        point = np.zeros(coords.root.shape[1])
        limit = np.inf
        while limit > _STALE_SCALE * (now := (tolerance * scales[-1] + least) * np.sqrt(self.n)):
            limit = now
            point = fixed_point(step, point, limit, _FAILURE, descends=True)
        return MEstimate(coords.moved(point), scales[-1])


class _Pass(NamedTuple):
    summary: Partial
    sums: Array  # Of psi' and of the weights.

    def plus(self, other: "_Pass") -> "_Pass":
        return _Pass(merge(self.summary, other.summary), self.sums + other.sums)


def _step(
    iteration: Iteration, coords: Coordinates, point: Array, residuals: ResidualRows, scale: float
) -> Array:
    """Reweighted least squares, lengthened to what Newton's step is on average."""
    design = coords.solution.summary.design
    work = partial(_reweighted_summary, design.model, iteration.psi, scale)
    summary, (slopes, weights) = residuals.source.fold(work, _Pass.plus)
    if isinstance(summary, Tally):
        return 0 * point
    factor, targets, _ = Summary.moved_to(summary, design, np.zeros(1)).reduced
    projected = factor @ coords.root
    rows, wanted = coords.penalty
    hessian = max(slopes / weights, _LEAST_CURVATURE) * (projected.T @ projected) + rows.T @ rows
    hessian.flat[:: len(hessian) + 1] += _DAMPING
    step = np.linalg.solve(hessian, projected.T @ targets[:, 0] + rows.T @ (wanted - rows @ point))
    if iteration.region is None:
        return step
    root = np.linalg.inv(np.linalg.cholesky(hessian)).T
    move = iteration.region.nearest(coords.at(point + step).working[:, 0], coords.root @ root)
    return step + root @ (move.to_fixed + move.onward)


def _reweighted_summary(model: Model, psi: Psi, scale: float, rows: Rows) -> _Pass:
    factors = np.empty(rows.count)
    targets = rows.y[0][:, 0]

    def work(span: slice) -> Array:
        u = standardised(rows, scale, span)
        factors[span] = psi.weights(u)
        u = without_gaps(u)
        return np.array([psi.slopes(u).sum(), without_gaps(factors[span]).sum()])

    sums = over_spans(rows, work)
    if (slight := (factors < _LEAST_WEIGHT) & (factors > 0)).any():
        targets = np.where(slight, targets * factors / _LEAST_WEIGHT, targets)
        factors[slight] = _LEAST_WEIGHT
    return _Pass(summarise(with_targets(rows, targets, factors), model), sums)
