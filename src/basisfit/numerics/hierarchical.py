"""Cholesky factors and inverses of large matrices whose off-diagonal blocks have low rank.

Many levels or splines give cross products that are banded but for a few dense columns. Their factor
is full, yet every block beside its diagonal keeps a low rank, so halving the matrix again and again
takes square and not cubic time (Hackbusch 1999, Computing 62, 89-108). The rank is found from random
combinations of a block's columns (Halko, Martinsson and Tropp 2011, SIAM Review 53, 217-288), and only
rounding error is dropped. Any other block goes to LAPACK whole.
"""

import numpy as np
from scipy.linalg import lapack

from basisfit.numerics import EPSILON, Array
from basisfit.numerics.threads import matmul

FROM_WIDTH = 512  # Below this, LAPACK is as quick.
_LEAF = 200  # A matrix that has the structure is halved down to this.
_PROBES = (10, 32, 128)
_SPARE_PROBES = 6  # So many that find nothing show that no more is there.
_COLUMNS_PER_PROBE = 6  # With fewer, a search that fails would be felt.
_ROUNDINGS = 2


def low_rank(
    block: Array, row_sizes: Array, column_sizes: Array, *, roundings: float = _ROUNDINGS
) -> tuple[Array, Array] | None:
    """Thin matrices whose product is the block, to the rounding of entries of these sizes."""
    width = block.shape[1]
    for count in (each for each in _PROBES if each * _COLUMNS_PER_PROBE <= width):
        probes = np.random.default_rng(0).standard_normal((width, count)) / column_sizes[:, None]
        sketch = block @ probes / row_sizes[:, None]
        if not np.isfinite(sketch).all():
            return None
        axes, lengths, _ = np.linalg.svd(sketch, full_matrices=False)
        axes = axes[:, lengths > roundings * EPSILON * (np.sqrt(width) + lengths[0])]
        if axes.shape[1] <= count - _SPARE_PROBES:
            axes[~sketch.any(axis=1)] = 0.0
            return axes * row_sizes[:, None], (axes.T / row_sizes) @ block
    return None


def factor_in_place(gram: Array, lengths: Array) -> bool:
    """The upper Cholesky factor, if there is one. `lengths` are the roots of the diagonal."""
    top, bottom = halves(len(gram))
    is_large = len(gram) > _LEAF
    thin = low_rank(gram[top, bottom], lengths[top], lengths[bottom]) if is_large else None
    if thin is None:
        gram[:], info = lapack.dpotrf(gram, overwrite_a=True)
        return not info
    if not factor_in_place(gram[top, top], lengths[top]):
        return False
    left, right = lapack.dtrtrs(gram[top, top], thin[0], trans=1)[0], thin[1]
    np.matmul(left, right, out=gram[top, bottom])
    gram[bottom, top] = 0.0
    gram[bottom, bottom] -= (right.T @ (left.T @ left @ right)).T
    return factor_in_place(gram[bottom, bottom], lengths[bottom])


def invert_into(inverse: Array, factor: Array, lengths: Array) -> None:
    """Of an upper triangle with no zero pivot, and columns of these lengths. `inverse` starts at 0."""
    top, bottom = halves(len(factor))
    is_large = len(factor) > _LEAF
    thin = low_rank(factor[top, bottom], np.ones(top.stop), lengths[bottom]) if is_large else None
    if thin is None:
        inverse[:] = lapack.dtrtri(factor.T, lower=1)[0].T
        return
    invert_into(inverse[top, top], factor[top, top], lengths[top])
    invert_into(inverse[bottom, bottom], factor[bottom, bottom], lengths[bottom])
    left = lapack.dtrtrs(factor[top, top], -thin[0])[0]
    np.matmul(left, thin[1] @ inverse[bottom, bottom], out=inverse[top, bottom])


def times(matrix: Array, other: Array, row_sizes: Array, column_sizes: Array) -> Array:
    """matrix @ other, where the entries of `matrix` have these sizes."""
    if len(matrix) < FROM_WIDTH or len(matrix) != len(other):
        return matmul(matrix, other)
    both = halves(len(matrix))
    thins = [
        low_rank(matrix[own, rest], row_sizes[own], column_sizes[rest])
        for own, rest in (both, both[::-1])
    ]
    if thins[0] is None or thins[1] is None:
        return matmul(matrix, other)
    product = np.empty((len(matrix), other.shape[1]))
    for own, rest, (left, right) in ((*both, thins[0]), (*both[::-1], thins[1])):
        np.matmul(left, right @ other[rest], out=product[own])
        product[own] += times(matrix[own, own], other[own], row_sizes[own], column_sizes[own])
    return product


def halves(count: int) -> tuple[slice, slice]:
    return slice(0, count // 2), slice(count // 2, count)
