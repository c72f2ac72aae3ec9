"""Thin calls into LAPACK, without the per-call checks that would dominate a small fit."""

from functools import lru_cache

import numpy as np
from scipy.linalg import bandwidth, blas, lapack, qr

from basisfit.numerics import Array, hierarchical
from basisfit.numerics.threads import matmul

_PANEL = 32  # The columns that LAPACK reflects at a time.
_REFLECTOR_WORK = 65 * 64  # The room that dormqr wants for a block reflector.
_TRIANGLE_PANEL = 16
_STAIRCASE_FROM_WIDTH = 128  # Narrower matrices gain nothing from their zeros.
_FEW_TARGETS = 7  # These are quicker unblocked.
_FEW_COLUMNS = 7  # BLAS's matrix product is slow on so few.
_SMALL_ENTRIES = 512  # On these, hypot is as quick as a sum of squares and its check.
_MASK_WIDTH = 64  # Up to this, a kept mask is quicker than np.triu.
_UNDERFLOW = 1e-280  # A sum of squares below this may have lost terms.
_GOLDEN_FRACTION = (5**0.5 - 1) / 2
_POWER_STEPS = 3


def norms(matrix: Array, axis: int) -> Array:
    """Euclidean lengths along an axis, safe from overflow and underflow."""
    if matrix.size > _SMALL_ENTRIES:
        squares = np.einsum("ij,ij->j" if axis == 0 else "ij,ij->i", matrix, matrix)
        lengths = np.sqrt(squares)
        if not (squares.min() > _UNDERFLOW and squares.max() < np.inf):
            unsafe = ~((squares > _UNDERFLOW) & (squares < np.inf))
            lengths[unsafe] = np.hypot.reduce(matrix.compress(unsafe, 1 - axis), axis, initial=0.0)
        return lengths
    return np.hypot.reduce(matrix, axis=axis, initial=0.0)


def column_squares(matrix: Array) -> Array:
    if matrix.shape[1] == 1:
        return matrix.T.dot(matrix)[0]
    return np.einsum("ij,ij->j", matrix, matrix)


def gram_of(columns: Array) -> Array:
    width = columns.shape[1]
    if width > _FEW_COLUMNS or not columns.flags.f_contiguous:
        return columns.T @ columns
    gram = np.empty((width, width))
    for j in range(width):
        gram[j, j:] = gram[j:, j] = columns.T[j:] @ columns[:, j]
    return gram


def block_diagonal(blocks: list[Array]) -> Array:
    if len(blocks) == 1:
        return blocks[0]
    matrix = np.zeros(np.sum([block.shape for block in blocks], axis=0))
    row = column = 0
    for block in blocks:
        matrix[row : row + len(block), column : column + block.shape[1]] = block
        row += len(block)
        column += block.shape[1]
    return matrix


def nonzero(scales: Array) -> Array:
    """Scales that are safe to divide by."""
    return np.where(scales > 0, scales, 1.0)


@lru_cache(maxsize=32)
def _upper_mask(rows: int, columns: int) -> Array:
    return np.triu(np.ones((rows, columns)))


def triangularise(columns: Array, targets: Array) -> tuple[Array, Array, Array]:
    """Householder QR: R, Q'targets beside it, and each target's sum of squares out of Q's reach.

    Both arguments may be overwritten.
    """
    rows, width = columns.shape
    kept = min(rows, width)
    if width > 4 * rows and rows > _PANEL:  # LAPACK is slow to reflect long rows.
        rotation, triangle = qr(columns[:, :rows], check_finite=False)
        factor = matmul(rotation.T, columns)
        factor[:, :rows] = triangle
        return factor, rotation.T @ targets, np.zeros(targets.shape[1])
    if kept >= _STAIRCASE_FROM_WIDTH and not columns[-1, :_PANEL].any():
        return _by_panels(columns, targets)
    packed, tau, _, _ = lapack.dgeqrf(columns, _PANEL * width, True)
    count = targets.shape[1]
    work = count if count <= _FEW_TARGETS else _PANEL * count + _REFLECTOR_WORK
    rotated = lapack.dormqr("L", "T", packed[:, :kept], tau, targets, work, True)[0]
    top = packed[:kept]
    factor = top * _upper_mask(kept, width) if width <= _MASK_WIDTH else np.triu(top)
    return factor, rotated[:kept].copy(), column_squares(rotated[kept:])


def reflect(mirror: Array, matrix: Array) -> Array:
    """(I - mirror mirror') @ matrix, which may be overwritten."""
    products = mirror @ matrix
    if matrix.flags.f_contiguous:
        return blas.dger(-1.0, mirror, products, a=matrix, overwrite_a=True)
    return blas.dger(-1.0, products, mirror, a=matrix.T, overwrite_a=True).T


def merged_triangles(
    top: Array, bottom: Array, top_targets: Array, bottom_targets: Array
) -> tuple[Array, Array, Array]:
    """As `triangularise`, for one square triangle above another. Nothing is overwritten."""
    width = len(top)
    factor, mirrors, mixing, _ = lapack.dtpqrt(width, _TRIANGLE_PANEL, top, bottom)
    rotated, rest, _ = lapack.dtpmqrt(
        width, mirrors, mixing, top_targets, bottom_targets, trans="T"
    )
    return factor, rotated, column_squares(rest)


def is_triangle(matrix: Array) -> bool:
    return len(matrix) == matrix.shape[1] and not bandwidth(matrix)[0]


def _by_panels(columns: Array, targets: Array) -> tuple[Array, Array, Array]:
    """As `triangularise`, leaving each row alone until its first entry that is not 0.

    A triangle that has lost or moved some columns then takes a fraction of the work.
    """
    rows, width = columns.shape
    kept = min(rows, width)
    starts = np.minimum((columns != 0).argmax(axis=1), np.arange(rows))
    is_empty = ~columns.any(axis=1)
    starts[is_empty] = np.flatnonzero(is_empty)
    order = np.argsort(starts, kind="stable")
    if (np.diff(starts) < 0).any():
        columns, targets = columns[order], targets[order]
    for first in range(0, kept, _PANEL):
        last = min(first + _PANEL, kept)
        active = slice(first, max(np.count_nonzero(starts < last), last))
        panel = columns[active, first:last]
        if not np.tril(panel, -1).any():
            continue
        packed, mixing, _ = lapack.dgeqrt(last - first, panel)
        panel[:] = np.triu(packed)
        mirrors = np.tril(packed, -1) + np.eye(*packed.shape)
        for rest in (columns[active, last:], targets[active]):
            rest -= mirrors @ (mixing.T @ (mirrors.T @ rest))
    factor = columns if rows == kept else columns[:kept].copy()
    return factor, targets[:kept].copy(), column_squares(targets[kept:])


def invert_upper(factor: Array) -> Array | None:
    """The inverse of a triangular factor, or None where it is not square or has a zero pivot."""
    if factor.shape[0] != factor.shape[1]:
        return None
    if len(factor) >= hierarchical.FROM_WIDTH and factor.diagonal().all():
        inverse = np.zeros(factor.shape)
        hierarchical.invert_into(inverse, factor, norms(factor, 0))
        return inverse
    # By the transpose, it is factor @ inverse that comes nearest the identity, as refinement needs.
    inverse, info = lapack.dtrtri(factor.T, lower=1)
    return None if info else inverse.T


def root_times(root: Array, other: Array, *, transposed: bool = False) -> Array:
    """root @ other, or root' @ other, for the root of a covariance. Its rows may have any units."""
    if len(root) < hierarchical.FROM_WIDTH:
        return (root.T if transposed else root) @ other
    sizes, ones = nonzero(norms(root, 1)), np.ones(root.shape[1])
    if transposed:
        return hierarchical.times(root.T, other, ones, sizes)
    return hierarchical.times(root, other, sizes, ones)


def inflation_of(inverse: Array, lengths: Array) -> float:
    """An upper bound of 1 / (least singular value), once the columns' `lengths` are scaled to 1.

    It is the inverse's Frobenius norm, less the other singular values' share, which is 1 each at least.
    """
    is_large = len(inverse) >= hierarchical.FROM_WIDTH
    unit = norms(inverse, 1) * lengths if is_large else (inverse * lengths[:, None]).ravel("K")
    return float(abs(unit.dot(unit) - inverse.shape[1] + 1)) ** 0.5


def solve_upper(factor: Array, right: Array, *, transposed: bool = False) -> Array:
    if not len(factor):
        return np.zeros(right.shape)
    if len(factor) >= hierarchical.FROM_WIDTH and factor.flags.c_contiguous:  # Spares a copy.
        return lapack.dtrtrs(factor.T, right, lower=1, trans=int(not transposed))[0]
    return lapack.dtrtrs(factor, right, trans=int(transposed))[0]


def cholesky(gram: Array, *, overwrite: bool = False) -> Array | None:
    """The upper Cholesky factor, or None where the matrix is not positive definite."""
    if len(gram) >= hierarchical.FROM_WIDTH and gram.diagonal().min() > 0:
        factor = np.array(gram, order="F", copy=None if overwrite else True)
        return factor if hierarchical.factor_in_place(factor, np.sqrt(gram.diagonal())) else None
    factor, info = lapack.dpotrf(gram, 0, 1, overwrite)
    return None if info else factor


def scattered(count: int) -> Array:
    """Fixed numbers in [0, 1) that follow no short period."""
    multiples = np.arange(1, count + 1) * _GOLDEN_FRACTION
    return multiples - np.floor(multiples)


def inverse_norm(factor: Array) -> float:
    """An estimate of 1 / (least singular value) of a triangular factor, by power iteration."""
    if factor.shape[0] != factor.shape[1] or not factor.diagonal().all():
        return np.inf
    factor = np.asfortranarray(factor)
    vector = scattered(len(factor)) - 0.4  # Of both signs, and not orthogonal to a constant.
    for _ in range(_POWER_STEPS):
        previous = vector
        vector = lapack.dpotrs(factor, vector)[0]
    estimate = float((vector @ vector) / (previous @ previous)) ** 0.25
    return estimate if estimate > 0 else np.inf


def graded_qr(matrix: Array, *, full: bool = False) -> tuple[Array, Array, Array]:
    """Q, R and the column order.

    Sorting the rows keeps it accurate where they differ hugely in size (Cox and Higham, 1998).
    """
    rows = np.argsort(-np.abs(matrix).max(axis=1, initial=0.0), kind="stable")
    mode = "full" if full else "economic"
    rotation, triangle, order = qr(matrix[rows], mode=mode, pivoting=True, check_finite=False)
    return rotation[np.argsort(rows)], triangle[: matrix.shape[1]], order


def wide_svd(matrix: Array, *, graded: bool, full: bool) -> tuple[Array, Array, Array]:
    """U, s and V of a matrix of full row rank. `full` adds the null space to V.

    The slower Jacobi method (Drmač and Veselić, 2008) keeps every singular value accurate in a
    `graded` matrix, whose rows or columns differ hugely in size.
    """
    rows, width = matrix.shape
    if not rows:
        return np.eye(0), np.empty(0), np.eye(width, width if full else 0)
    if not graded:
        right, singular, left = np.linalg.svd(matrix.T, full_matrices=full)
        return left.T, singular, right
    right, triangle, order = graded_qr(matrix.T, full=full)
    singular, left, inner, work, _, _ = lapack.dgejsv(triangle.T, joba=2, jobr=0)
    right[:, :rows] = right[:, :rows] @ inner
    return left[np.argsort(order)], singular * (work[0] / work[1]), right
