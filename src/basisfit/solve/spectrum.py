"""One decomposition that serves every penalty strength and every target."""

import numpy as np

from basisfit.errors import BasisfitError
from basisfit.io.rows import surely_finite
from basisfit.model.conversion import Matrix, to_user
from basisfit.numerics import Array
from basisfit.numerics.linalg import column_squares, norms, solve_upper, wide_svd
from basisfit.numerics.threads import matmul
from basisfit.solve.covariance import CovarianceFactor, NullSpacePrior
from basisfit.solve.evidence import gaussian_log_density
from basisfit.solve.path import Path
from basisfit.solve.penalties import PenaltyShape
from basisfit.solve.rank import independent_rows
from basisfit.solve.solution import Penalty, Solution
from basisfit.summary.summary import Summary

_LISTED_DIRECTIONS = 500


class Spectrum:
    """Components that are orthonormal on the rows and orthogonal under the penalty.

    A strength keeps the share power / (power + strength) of each component's least-squares score.
    The free components come first and are kept whole. Past `rank`, the roots list the directions
    that only the prior knows, unless there are too many.
    """

    def __init__(self, summary: Summary, shape: PenaltyShape) -> None:
        if (
            not shape.free and summary.offset.any()
        ):  # The intercept is shrunk towards 0, not the offset.
            summary = summary.moved_to(summary.design, np.zeros(len(summary.offset)))
        (factor, targets, self.residual_ss), inverse = independent_rows(summary)
        self.summary, self.shape, self.rank, free = summary, shape, len(factor), shape.free
        seen, rotation = factor @ shape.working, np.eye(self.rank)
        if not surely_finite(seen) and not np.isfinite(seen).all():
            raise BasisfitError("The penalised columns overflow float64 in these units. Rescale x.")
        if free > summary.design.model.intercept:
            rotation = np.linalg.qr(seen[:, :free], mode="complete")[0]
            seen = rotation.T @ seen
        # In raw powers an outlier swamps the other rows, so there the inverse is decomposed.
        model = summary.design.model
        inverted = None
        if (
            shape.measure is None
            and shape.graded
            and not model.features
            and self.rank == model.width
        ):
            assert inverse is not None
            inverted = to_user(summary.design) @ inverse
            right, reciprocals, left = _svd(inverted[free:, free:], graded=True)
            singular = 1 / reciprocals
        else:
            left, singular, right = _svd(
                seen[free:, free:], graded=shape.graded, raw=shape.measure is None
            )
        singular = np.maximum(singular, 1e-140)  # Their squares must not underflow.
        rotation[:, free:] = rotation[:, free:] @ left
        self.powers, self.scores = np.square(singular), matmul(rotation.T, targets)
        self._free_log_volume = float(np.log(np.abs(seen.diagonal()[:free])).sum())
        right[:, : len(singular)] /= singular
        components = np.zeros((seen.shape[1], free + right.shape[1]))
        components[free:, free:] = right
        components[:free] = solve_upper(
            seen[:free, :free], np.hstack([np.eye(free), -seen[:free, free:] @ right])
        )
        self.user_root = components if shape.measure is None else shape.user @ components
        if inverted is None:
            self.root = _working_root(
                shape.working,
                components,
                factor,
                rotation,
                None if model.layout.is_flat else inverse,
            )
        else:
            self.root, errors = np.asarray(inverse) @ rotation, norms(inverted, 1)
            if free and 100 * errors[0] < np.abs(seen[0] / seen[0, 0]) @ errors:
                self.user_root[0] = inverted[0] @ rotation
        self._unlisted = None
        if components.shape[1] < len(components):
            self._unlisted = seen[:, free:]
            self._unlisted[free:] = left.T @ self._unlisted[free:]

    def _shares(self, strengths: Array) -> tuple[Array, Array]:
        free = self.shape.free
        kept, lost = np.empty((2, self.rank, len(strengths)))
        kept[:free], lost[:free] = 1.0, 0.0
        ratios = np.multiply.outer(1 / self.powers, np.minimum(strengths, 1e300), out=lost[free:])
        np.minimum(ratios, 1e300, out=ratios)
        np.reciprocal(np.add(ratios, 1.0, out=kept[free:]), out=kept[free:])
        ratios *= kept[free:]
        kept[free:, np.isinf(strengths)] = 0.0
        return kept, lost

    def _evidence(self, shrunk_squares: Array, log_lost: Array, variance: Array | None) -> Array:
        summary = self.summary
        squares = np.maximum(self.residual_ss + shrunk_squares, summary.rounding_squares())
        density = gaussian_log_density(squares, summary.tally.n - self.shape.free, variance)
        return density + (log_lost + summary.tally.log_weight) / 2 - self._free_log_volume

    def path(self, strengths: Array, variance: Array | None) -> Path:
        """Each strength as a candidate for every target. Unknown noise has no `variance`."""
        kept, lost = self._shares(strengths)
        log_lost = np.log(lost[self.shape.free :]).sum(axis=0)[:, None]
        evidence = self._evidence(lost.T @ np.square(self.scores), log_lost, variance)
        return Path(
            self.summary,
            self.root[:, : self.rank],
            self.scores,
            self.residual_ss,
            kept,
            lost,
            evidence,
        )

    def solve(self, strengths: Array, variance: Array | None) -> Solution:
        """`strengths` holds one for all targets, or one for each."""
        shape, (kept, lost) = self.shape, self._shares(strengths)
        shrunk, removed = kept * self.scores, lost * self.scores
        working, coef = (
            matmul(root[:, : self.rank], shrunk) for root in (self.root, self.user_root)
        )
        coef[0] += self.summary.offset
        gains, listed = kept, self.root.shape[1] - self.rank
        if listed:
            gains = np.vstack([kept, np.tile(1 / strengths, (listed, 1))])

        def spread(root: Array, prior: Array) -> CovarianceFactor:
            if self._unlisted is None:
                return CovarianceFactor(root, gains)
            return CovarianceFactor(
                root, gains, NullSpacePrior(prior[:, shape.free :], self._unlisted, 1 / strengths)
            )

        dof, shared = self.summary.tally.n - self.rank + lost.sum(axis=0), len(strengths) == 1
        log_lost = np.log(lost[shape.free :]).sum(axis=0)
        return Solution(
            self.summary,
            working,
            spread(self.root, shape.working),
            coef,
            spread(self.user_root, shape.user),
            self.residual_ss + column_squares(removed),
            self.rank,
            float(dof[0]) if shared else dof,
            float(strengths[0]) if shared else strengths,
            shape.undetermined,
            penalties=(Penalty(shape.measure, shape.free, strengths),),
            log_evidence=self._evidence(
                np.einsum("ij,ij->j", removed, self.scores), log_lost, variance
            ),
        )


def _working_root(
    directions: Matrix, components: Array, factor: Array, rotation: Array, inverse: Array | None
) -> Array:
    """Raw powers cancel, and the inverse magnifies tiny columns: each entry takes the safer way."""
    root = directions @ components
    if inverse is None:
        return root
    cancelled = abs(directions) @ np.abs(components) > norms(inverse, 1)[:, None]
    wanted = np.pad(rotation, ((0, 0), (0, root.shape[1] - len(rotation))))
    start = root if len(inverse) > len(rotation) else np.zeros(root.shape)
    return np.where(cancelled, start + inverse @ (wanted - factor @ start), root)


def _svd(matrix: Array, *, graded: bool, raw: bool = True) -> tuple[Array, Array, Array]:
    rows, width = matrix.shape
    lengths = norms(matrix, 0)
    # In wide data no one column is needed, so only very long ones matter.
    least = np.sort(lengths)[-rows] if rows else 0.0
    graded = graded or (raw and lengths.max(initial=0.0) > 1e4 * least)
    return wide_svd(matrix, graded=graded, full=width - rows <= max(_LISTED_DIRECTIONS, rows))
