"""One decomposition that serves every penalty strength and every target."""

from typing import NamedTuple

import numpy as np

from basisfit.design.conversion import Matrix, change_of_design, identity
from basisfit.design.design import Design
from basisfit.numerics import Array
from basisfit.numerics.linalg import column_squares, norms, solve_upper, wide_svd
from basisfit.solve.rank import find_rank
from basisfit.solve.solution import Solution
from basisfit.solve.spread import Spread, Unseen
from basisfit.summary.summary import Summary

_LISTED_DIRECTIONS = 500


class PenaltyShape(NamedTuple):
    """coefficients = directions @ u, and the penalty is |u[free:]|² times its strength."""

    working: Matrix
    user: Matrix
    free: int

    @staticmethod
    def on_coefficients(design: Design, penalize_intercept: bool) -> "PenaltyShape":
        model = design.model
        working = change_of_design(design, Design.raw(model))
        return PenaltyShape(
            working, identity(model.width), int(model.intercept and not penalize_intercept)
        )


class Spectrum:
    """Components that are orthonormal on the rows and orthogonal under the penalty.

    A strength keeps the share power / (power + strength) of each component's least-squares `score`.
    The first `free` components are always kept whole.
    """

    def __init__(self, summary: Summary, shape: PenaltyShape) -> None:
        if not shape.free:  # The intercept is shrunk towards 0, not towards the offset.
            summary = summary.moved_to(summary.design, np.zeros(len(summary.offset)))
        rank = find_rank(summary)
        factor, targets, self.leftover = rank.reduced
        self.summary, self.shape, self.rank, free = summary, shape, len(factor), shape.free
        seen = factor @ shape.working
        rotation = np.eye(self.rank)
        if np.tril(seen[:, :free], -1).any():
            rotation = np.linalg.qr(seen[:, :free], mode="complete")[0]
            seen = rotation.T @ seen
        left, singular, right = _svd(
            seen[free:, free:], graded=not summary.design.model.layout.is_flat
        )
        rotation[:, free:] = rotation[:, free:] @ left
        self.powers, self.scores = np.square(singular), rotation.T @ targets
        self.free_log_volume = float(np.log(np.abs(seen.diagonal()[:free])).sum())
        count = len(singular)
        right[:, :count] /= singular
        components = np.zeros((seen.shape[1], free + right.shape[1]))
        components[free:, free:] = right
        top = np.hstack([np.eye(free), -seen[:free, free:] @ right])
        components[:free] = solve_upper(seen[:free, :free], top)
        self.user_root = shape.user @ components
        if rank.pivoted is None:
            self.root = rank.root @ rotation
        else:  # The correction undoes what raw powers cancelled.
            self.root = shape.working @ components
            wanted = np.pad(rotation, ((0, 0), (0, self.root.shape[1] - self.rank)))
            self.root += rank.root @ (wanted - factor @ self.root)
        self._unlisted = None
        if components.shape[1] < len(components):
            self._unlisted = np.vstack([seen[:free, free:], left.T @ seen[free:, free:]])

    def shares(self, strengths: Array) -> tuple[Array, Array]:
        """Kept and lost shares, (rank, strengths). Each is accurate where it is tiny."""
        ratios = np.vstack(
            [np.zeros((self.shape.free, len(strengths))), strengths / self.powers[:, None]]
        )
        return 1 / (1 + ratios), 1 / (1 + 1 / ratios)

    def solve(self, strengths: Array) -> Solution:
        """`strengths` holds one for all targets, or one for each."""
        kept, lost = self.shares(strengths)
        shrunk = kept * self.scores
        working, coef = self.root[:, : self.rank] @ shrunk, self.user_root[:, : self.rank] @ shrunk
        coef[0] += self.summary.offset
        gains = np.vstack([kept, np.tile(1 / strengths, (self.root.shape[1] - self.rank, 1))])
        spread, coef_spread = (
            Spread(
                root,
                gains,
                None
                if self._unlisted is None
                else Unseen(prior[:, self.shape.free :], self._unlisted, 1 / strengths),
            )
            for root, prior in ((self.root, self.shape.working), (self.user_root, self.shape.user))
        )
        rss, edf = self.leftover + column_squares(lost * self.scores), kept.sum(axis=0)
        shared = len(strengths) == 1
        edf, penalty = (float(edf[0]), float(strengths[0])) if shared else (edf, strengths)
        return Solution(
            self.summary, working, spread, coef, coef_spread, rss, self.rank, edf, penalty
        )


def _svd(matrix: Array, *, graded: bool) -> tuple[Array, Array, Array]:
    """U, s and V of a matrix of full row rank. V includes the null space where that is small."""
    rows, width = matrix.shape
    lengths = norms(matrix, 0)
    graded = graded or (rows > 0 and lengths.max() > 1e4 * lengths[lengths > 0].min())
    return wide_svd(matrix, graded=graded, full=width - rows <= max(_LISTED_DIRECTIONS, rows))
