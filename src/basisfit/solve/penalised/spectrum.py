"""Penalised least squares at every strength and for every target, from one SVD.

In the Demmler-Reinsch basis (Demmler and Reinsch 1975, Numer. Math. 24, 375-382) the columns are
orthonormal on the rows and the penalty is diagonal. The minimum of |y - X b|² + strength * |b|² is

    b = root @ (kept * scores),   kept = d² / (d² + strength),

where X = U diag(d) V' is the design with its unpenalised columns projected out, root = V / d, and
scores = U'y.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import partial

import numpy as np

from basisfit.errors import BasisfitError
from basisfit.io.rows import surely_finite
from basisfit.model.conversion import Matrix, to_user
from basisfit.numerics import Array
from basisfit.numerics.linalg import (
    block_diagonal,
    column_squares,
    invert_upper,
    norms,
    reflect,
    solve_upper,
    triangularise,
    wide_svd,
)
from basisfit.numerics.threads import matmul
from basisfit.solve.choice.evidence import g_prior_evidence, gaussian_log_density
from basisfit.solve.choice.path import ShrinkagePath
from basisfit.solve.covariance import CovarianceFactor, NullSpacePrior
from basisfit.solve.penalised.penalties import PenaltyShape
from basisfit.solve.penalised.row_space import RowSpace, WideCovariance, row_space_of
from basisfit.solve.solution import Penalty, Solution
from basisfit.solve.unpenalised.rank import independent_rows
from basisfit.summary.summary import Reflected, Summary, is_wide

# Columns beyond one for each row: so many, and a share that keeps the rows' products well conditioned.
_DUAL_FROM_SPARE_COLUMNS = 100
_DUAL_FROM_SPARE_SHARE = 0.25
LEAST_SINGULAR = 1e-140  # Its square does not underflow.
_HUGE = 1e300  # Stands in for infinity, where that would give NaN.
_GRADED_RATIO = 1e4  # Of column lengths, past which the usual SVD loses small singular values.


@dataclass(eq=False)
class Spectrum(ABC):
    """A summary in the Demmler-Reinsch basis of a penalty."""

    summary: Summary
    shape: PenaltyShape
    # d² of each penalised function. The unpenalised ones come first, and are kept whole.
    powers: Array
    scores: Array  # The least-squares coefficients in this basis, (rank, targets).
    residual_ss: Array

    @staticmethod
    def of(summary: Summary, shape: PenaltyShape) -> "Spectrum":
        if not shape.free and summary.offset.any():  # The intercept shrinks to 0, not the offset.
            summary = summary.moved_to(summary.design, np.zeros(len(summary.offset)))
        return _dual(summary, shape) or _primal(summary, shape)

    @property
    def rank(self) -> int:
        return len(self.scores)

    @abstractmethod
    def _values(self, columns: Array) -> Array:
        """Of each function, on rows of working columns."""

    def _on_own_rows(self) -> Array | None:
        """Those values on the summary's rows, if they are known and fit every row."""
        return None

    @abstractmethod
    def _coefficients(self, shrunk: Array) -> tuple[Array, Array]:
        """The working and the user's."""

    @abstractmethod
    def _covariances(self, kept: Array, strengths: Array) -> list[CovarianceFactor]:
        """The working coefficients' and the user's."""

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
        return ShrinkagePath(
            summary=self.summary,
            values=self._values,
            scores=self.scores,
            residual_ss=self.residual_ss,
            kept=kept,
            lost=lost,
            evidence=evidence,
            on_own_rows=self._on_own_rows(),
        )

    def solve(self, strengths: Array, variance: Array | None) -> Solution:
        """`strengths` holds one for all targets, or one for each."""
        shape = self.shape
        kept, lost = self._shrinkage(strengths)
        removed = lost * self.scores
        working, coef = self._coefficients(kept * self.scores)
        coef[0] += self.summary.offset
        covariance, coef_covariance = self._covariances(kept, strengths)
        dof = self.summary.tally.n - self.rank + lost.sum(axis=0)
        shared = len(strengths) == 1
        shrunk_squares = np.einsum("ij,ij->j", removed, self.scores)
        log_lost = np.log(lost[shape.free :]).sum(axis=0)
        return Solution(
            summary=self.summary,
            working=working,
            covariance=covariance,
            coef=coef,
            coef_covariance=coef_covariance,
            rss=self.residual_ss + column_squares(removed),
            rank=self.rank,
            dof=float(dof[0]) if shared else dof,
            penalty=float(strengths[0]) if shared else strengths,
            undetermined=shape.undetermined,
            penalties=(Penalty(shape.measure, shape.free, strengths),),
            log_evidence=self._evidence(shrunk_squares, log_lost, variance),
        )


@dataclass(eq=False)
class _Primal(Spectrum):
    """The roots' columns past `rank` span the design's null space, unless it is too large to list."""

    root: Array  # Each function's working coefficients.
    user_root: Array
    projected: Array | None  # Kept only where the null space is not listed.

    def _values(self, columns: Array) -> Array:
        return columns @ self.root[:, : self.rank]

    def _coefficients(self, shrunk: Array) -> tuple[Array, Array]:
        rank = self.rank
        return matmul(self.root[:, :rank], shrunk), matmul(self.user_root[:, :rank], shrunk)

    def _covariances(self, kept: Array, strengths: Array) -> list[CovarianceFactor]:
        gains = kept
        if nullity := self.root.shape[1] - self.rank:  # There the variance is the prior's.
            gains = np.vstack([kept, np.tile(1 / strengths, (nullity, 1))])

        def factor(root: Array, directions: Matrix) -> CovarianceFactor:
            if self.projected is None:
                return CovarianceFactor(root, gains)
            prior = NullSpacePrior(directions[:, self.shape.free :], self.projected, 1 / strengths)
            return CovarianceFactor(root, gains, prior)

        return [factor(self.root, self.shape.working), factor(self.user_root, self.shape.user)]


@dataclass(eq=False)
class _Dual(Spectrum):
    space: RowSpace
    left: Array  # U

    def _values(self, columns: Array) -> Array:
        return self.space.split(columns @ self.shape.working)[0]

    def _on_own_rows(self) -> Array | None:
        reduced = self.summary.reduced
        if not isinstance(reduced, Reflected) or reduced.mirror is None:
            return None
        rotation = block_diagonal([np.eye(self.shape.free), self.left])
        return reflect(reduced.mirror, rotation)

    def _coefficients(self, shrunk: Array) -> tuple[Array, Array]:
        entries = self.space.times(shrunk)
        return self.shape.working @ entries, self.shape.user @ entries

    def _covariances(self, kept: Array, strengths: Array) -> list[CovarianceFactor]:
        both = self.shape.working, self.shape.user
        return [WideCovariance(self.space, each, kept, 1 / strengths) for each in both]


def _dual(summary: Summary, shape: PenaltyShape) -> Spectrum | None:
    """For wide data with straight terms, unless their rows are nearly dependent."""
    factor, targets, residual_ss = summary.reduced
    model = summary.design.model
    free = shape.free
    spare = factor.shape[1] - len(factor)
    repays = spare > max(_DUAL_FROM_SPARE_COLUMNS, _DUAL_FROM_SPARE_SHARE * len(factor))
    if not (repays and model.layout.is_flat) or free > model.intercept:
        return None
    scaling = shape.working[free:, free:]
    scales = scaling.diagonal()
    if isinstance(scaling, np.ndarray) or not (scaling.nnz == len(scales) and scales.all()):
        design = factor[free:, free:] @ scaling
    else:
        design = factor[free:, free:] if (scales == 1).all() else factor[free:, free:] * scales
    top = factor[:free] @ shape.working
    found = row_space_of(top, design, partial(_is_graded, shape)) if surely_finite(top) else None
    if found is None:
        return None
    space, left = found
    scores = np.vstack([targets[:free], left.T @ targets[free:]])
    return _Dual(summary, shape, np.square(space.singular), scores, residual_ss, space, left)


def _primal(summary: Summary, shape: PenaltyShape) -> Spectrum:
    (factor, targets, residual_ss), inverse = independent_rows(summary)
    model = summary.design.model
    free = shape.free
    rank = len(factor)
    if model.layout.is_flat:
        inverse = None
    # Q' is wanted only beside the inverse. It follows the targets.
    rotated = targets.copy() if inverse is None else np.hstack([targets, np.eye(rank)])
    projected = factor @ shape.working
    if not surely_finite(projected) and not np.isfinite(projected).all():
        raise BasisfitError("The penalised columns overflow float64 in these units. Rescale x.")
    if free > model.intercept:
        projected, rotated, _ = triangularise(projected, rotated)

    # In raw powers an outlier swamps the other rows, so there the inverse is decomposed.
    raw = shape.measure is None
    user_inverse = None
    if raw and shape.graded and not model.features and rank == model.width:
        assert inverse is not None
        user_inverse = to_user(summary.design) @ inverse
        right, reciprocals, left = wide_svd(user_inverse[free:, free:], graded=True, full=True)
        singular = 1 / reciprocals
    else:
        design = projected[free:, free:]
        graded = _is_graded(shape, design)
        left, singular, right = wide_svd(design, graded=graded, full=not is_wide(*design.shape))
    singular = np.maximum(singular, LEAST_SINGULAR)
    rotated[free:] = matmul(left.T, rotated[free:])
    scores, turned = np.hsplit(rotated, [targets.shape[1]])
    right[:, : len(singular)] /= singular

    basis = _with_free_columns(projected, right, free)
    user_root = basis if raw else shape.user @ basis
    if user_inverse is None:
        root = _working_root(shape.working, basis, factor, turned.T, inverse)
    else:
        root = np.asarray(inverse) @ turned.T
        # Take the intercept from the inverse too, where back-substitution would cancel badly.
        errors = norms(user_inverse, 1)
        if free and 100 * errors[0] < np.abs(projected[0] / projected[0, 0]) @ errors:
            user_root[0] = turned @ user_inverse[0]
    unlisted = None
    if basis.shape[1] < len(basis):
        unlisted = projected[:, free:]
        unlisted[free:] = left.T @ unlisted[free:]
    powers = np.square(singular)
    return _Primal(summary, shape, powers, scores, residual_ss, root, user_root, unlisted)


def _with_free_columns(projected: Array, penalised: Array, free: int) -> Array:
    """The whole basis: orthonormal unpenalised functions, then the others made orthogonal to them."""
    basis = np.zeros((projected.shape[1], free + penalised.shape[1]))
    basis[free:, free:] = penalised
    if free:
        triangle = projected[:free, :free]
        basis[:free, :free] = invert_upper(triangle)
        basis[:free, free:] = solve_upper(triangle, -projected[:free, free:] @ penalised)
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


def _is_graded(shape: PenaltyShape, design: Array) -> bool:
    """Whether columns differ so hugely in length that they need the slower Jacobi SVD."""
    if shape.graded or not len(design) or not (shape.measure is None or shape.has_units):
        return shape.graded
    lengths = np.sort(norms(design, 0))
    # In wide data no one column is needed, so only very long ones matter.
    return bool(lengths[-1] > _GRADED_RATIO * lengths[-len(design)])
