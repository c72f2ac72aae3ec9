"""Penalised least squares at every strength and for every target, from one SVD.

In the Demmler-Reinsch basis (Demmler and Reinsch 1975, Numer. Math. 24, 375-382) the columns are
orthonormal on the rows and the penalty is diagonal. The minimum of |y - X b|² + strength * |b|² is

    b = root @ (kept * scores),   kept = d² / (d² + strength),

where X = U diag(d) V' is the design with its unpenalised columns projected out, root = V / d, and
scores = U'y.
"""

import numpy as np

from basisfit.errors import BasisfitError
from basisfit.io.rows import surely_finite
from basisfit.model.conversion import Matrix, to_user
from basisfit.numerics import Array
from basisfit.numerics.linalg import column_squares, norms, solve_upper, wide_svd
from basisfit.numerics.threads import matmul
from basisfit.solve.choice.evidence import g_prior_evidence, gaussian_log_density
from basisfit.solve.choice.path import ShrinkagePath
from basisfit.solve.covariance import CovarianceFactor, NullSpacePrior
from basisfit.solve.penalised.penalties import PenaltyShape
from basisfit.solve.solution import Penalty, Solution
from basisfit.solve.unpenalised.rank import independent_rows
from basisfit.summary.summary import Summary

_LISTED_DIRECTIONS = 500  # A null space larger than this is not given a basis.
_LEAST_SINGULAR = 1e-140  # Its square does not underflow.
_HUGE = 1e300  # Stands in for infinity, where that would give NaN.
_GRADED_RATIO = 1e4  # Of column lengths, past which the usual SVD loses small singular values.


class Spectrum:
    """A summary in the Demmler-Reinsch basis of a penalty.

    Attributes
    ----------
    powers
        d², for each penalised function. The unpenalised ones come before them, and are kept whole.
    scores
        The least-squares coefficients in this basis, (rank, targets).
    root, user_root
        Each function's working and user's coefficients. Columns past `rank` span the design's null
        space, unless it is too large to list.
    """

    def __init__(self, summary: Summary, shape: PenaltyShape) -> None:
        free = shape.free
        if not free and summary.offset.any():  # The intercept shrinks towards 0, not the offset.
            summary = summary.moved_to(summary.design, np.zeros(len(summary.offset)))
        (factor, targets, self.residual_ss), inverse = independent_rows(summary)
        self.summary = summary
        self.shape = shape
        self.rank = len(factor)
        model = summary.design.model
        rotation, projected = _projected_design(factor, shape, model.intercept)

        # In raw powers an outlier swamps the other rows, so there the inverse is decomposed.
        raw = shape.measure is None
        user_inverse = None
        if raw and shape.graded and not model.features and self.rank == model.width:
            assert inverse is not None
            user_inverse = to_user(summary.design) @ inverse
            right, reciprocals, left = _svd(user_inverse[free:, free:], graded=True)
            singular = 1 / reciprocals
        else:
            unscaled = raw or shape.has_units
            left, singular, right = _svd(projected[free:, free:], graded=shape.graded, raw=unscaled)
        singular = np.maximum(singular, _LEAST_SINGULAR)
        rotation[:, free:] = rotation[:, free:] @ left
        right[:, : len(singular)] /= singular
        self.powers = np.square(singular)
        self.scores = matmul(rotation.T, targets)

        basis = _with_free_columns(projected, right, free)
        self.user_root = basis if raw else shape.user @ basis
        if user_inverse is None:
            usable = None if model.layout.is_flat else inverse
            self.root = _working_root(shape.working, basis, factor, rotation, usable)
        else:
            self.root = np.asarray(inverse) @ rotation
            # Take the intercept from the inverse too, where back-substitution would cancel badly.
            errors = norms(user_inverse, 1)
            if free and 100 * errors[0] < np.abs(projected[0] / projected[0, 0]) @ errors:
                self.user_root[0] = user_inverse[0] @ rotation
        self._projected = None  # Kept only where the null space is not listed.
        if basis.shape[1] < len(basis):
            self._projected = projected[:, free:]
            self._projected[free:] = left.T @ self._projected[free:]

    def _shrinkage(self, strengths: Array) -> tuple[Array, Array]:
        """The share of each score that is kept and the share that is lost, (rank, strengths)."""
        free = self.shape.free
        kept, lost = np.empty((2, self.rank, len(strengths)))
        kept[:free] = 1.0
        lost[:free] = 0.0
        # In place: kept = 1 / (1 + ratio) and lost = ratio * kept, for ratio = strength / d².
        ratios = np.multiply.outer(1 / self.powers, np.minimum(strengths, _HUGE), out=lost[free:])
        np.minimum(ratios, _HUGE, out=ratios)
        np.reciprocal(np.add(ratios, 1.0, out=kept[free:]), out=kept[free:])
        ratios *= kept[free:]
        kept[free:, np.isinf(strengths)] = 0.0
        return kept, lost

    def _evidence(self, shrunk_squares: Array, log_lost: Array, variance: Array | None) -> Array:
        """The log evidence. The penalised deviance is `residual_ss` + `shrunk_squares`.

        It is the evidence of the unpenalised columns alone, as least squares reports it, times
        the ratio of the restricted likelihoods, in which the units of y cancel.
        """
        summary = self.summary
        free = self.shape.free
        floor = summary.rounding_squares()
        squares = np.maximum(self.residual_ss + shrunk_squares, floor)
        rows = summary.tally.n - free
        restricted = gaussian_log_density(squares, rows, variance) + log_lost / 2
        intercept = bool(free and summary.design.model.intercept)
        if free == intercept:
            return restricted + (summary.tally.log_weight - free * np.log(summary.tally.weight)) / 2
        rss = np.maximum(self.residual_ss + column_squares(self.scores[free:]), floor)
        explained = column_squares(self.scores[intercept:free])
        alone = g_prior_evidence(rss, explained, free, summary.tally, intercept, variance)
        return alone + restricted - gaussian_log_density(rss, rows, variance)

    def path(self, strengths: Array, variance: Array | None) -> ShrinkagePath:
        """Each strength as a candidate for every target. Unknown noise has no `variance`."""
        kept, lost = self._shrinkage(strengths)
        log_lost = np.log(lost[self.shape.free :]).sum(axis=0)[:, None]
        evidence = self._evidence(lost.T @ np.square(self.scores), log_lost, variance)
        root = self.root[:, : self.rank]
        return ShrinkagePath(
            self.summary, root, self.scores, self.residual_ss, kept, lost, evidence
        )

    def solve(self, strengths: Array, variance: Array | None) -> Solution:
        """`strengths` holds one for all targets, or one for each."""
        shape = self.shape
        kept, lost = self._shrinkage(strengths)
        shrunk = kept * self.scores
        removed = lost * self.scores
        coef = matmul(self.user_root[:, : self.rank], shrunk)
        coef[0] += self.summary.offset
        gains = kept
        if nullity := self.root.shape[1] - self.rank:  # There the variance is the prior's.
            gains = np.vstack([kept, np.tile(1 / strengths, (nullity, 1))])
        dof = self.summary.tally.n - self.rank + lost.sum(axis=0)
        shared = len(strengths) == 1
        shrunk_squares = np.einsum("ij,ij->j", removed, self.scores)
        log_lost = np.log(lost[shape.free :]).sum(axis=0)
        return Solution(
            summary=self.summary,
            working=matmul(self.root[:, : self.rank], shrunk),
            covariance=CovarianceFactor(self.root, gains, self._prior(shape.working, strengths)),
            coef=coef,
            coef_covariance=CovarianceFactor(
                self.user_root, gains, self._prior(shape.user, strengths)
            ),
            rss=self.residual_ss + column_squares(removed),
            rank=self.rank,
            dof=float(dof[0]) if shared else dof,
            penalty=float(strengths[0]) if shared else strengths,
            undetermined=shape.undetermined,
            penalties=(Penalty(shape.measure, shape.free, strengths),),
            log_evidence=self._evidence(shrunk_squares, log_lost, variance),
        )

    def _prior(self, directions: Matrix, strengths: Array) -> NullSpacePrior | None:
        if self._projected is None:
            return None
        return NullSpacePrior(directions[:, self.shape.free :], self._projected, 1 / strengths)


def _projected_design(factor: Array, shape: PenaltyShape, intercept: bool) -> tuple[Array, Array]:
    """Q and Q'X in the penalty's coordinates, with the unpenalised columns made triangular."""
    design = factor @ shape.working
    if not surely_finite(design) and not np.isfinite(design).all():
        raise BasisfitError("The penalised columns overflow float64 in these units. Rescale x.")
    if shape.free <= intercept:
        return np.eye(len(factor)), design
    rotation = np.linalg.qr(design[:, : shape.free], mode="complete").Q
    return rotation, rotation.T @ design


def _with_free_columns(projected: Array, penalised: Array, free: int) -> Array:
    """The whole basis: orthonormal unpenalised functions, then the others made orthogonal to them."""
    basis = np.zeros((projected.shape[1], free + penalised.shape[1]))
    basis[free:, free:] = penalised
    overlap = np.hstack([np.eye(free), -projected[:free, free:] @ penalised])
    basis[:free] = solve_upper(projected[:free, :free], overlap)
    return basis


def _working_root(
    directions: Matrix, basis: Array, factor: Array, rotation: Array, inverse: Array | None
) -> Array:
    """The basis in working coefficients: directions @ basis, which equals inverse @ rotation.

    The first cancels in raw powers, and the second magnifies tiny columns, so each entry is taken
    from the one with the smaller error bound.
    """
    root = directions @ basis
    if inverse is None:
        return root
    cancelled = abs(directions) @ np.abs(basis) > norms(inverse, 1)[:, None]
    wanted = np.pad(rotation, ((0, 0), (0, root.shape[1] - len(rotation))))
    start = root if len(inverse) > len(rotation) else np.zeros(root.shape)
    return np.where(cancelled, start + inverse @ (wanted - factor @ start), root)


def _svd(matrix: Array, *, graded: bool, raw: bool = True) -> tuple[Array, Array, Array]:
    """U, d and V, by the slower Jacobi method where columns differ hugely in length."""
    rows, width = matrix.shape
    lengths = norms(matrix, 0)
    # In wide data no one column is needed, so only very long ones matter.
    least = np.sort(lengths)[-rows] if rows else 0.0
    graded = graded or (raw and lengths.max(initial=0.0) > _GRADED_RATIO * least)
    return wide_svd(matrix, graded=graded, full=width - rows <= max(_LISTED_DIRECTIONS, rows))
