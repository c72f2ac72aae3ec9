"""Factorisations of many small matrices at once."""

import numpy as np

from basisfit.numerics import Array
from basisfit.numerics.threads import spans

_FEW_TARGETS = 8  # So few are quicker to factor than to rotate.
_CACHED_ENTRIES = 1 << 16  # Of matrices that are worked on together.


def inverted(triangles: Array) -> Array:
    """From (width, width, count) upper triangles to their (count, width, width) inverses."""
    width, _, count = triangles.shape
    inverses = np.empty((count, width, width))
    for span in spans(count, max(_CACHED_ENTRIES // width**2, 64)):
        part = np.ascontiguousarray(triangles[..., span])
        inverse = np.zeros(part.shape)
        for j in reversed(range(width)):
            inverse[j, j] = 1.0
            inverse[j, j:] -= np.einsum("kg,klg->lg", part[j, j + 1 :], inverse[j + 1 :, j:])
            inverse[j, j:] /= part[j, j]
        inverses[span] = inverse.transpose(2, 0, 1)
    return inverses


def inflations(triangles: Array, inverses: Array) -> Array:
    """For each, an upper bound of 1 / (least singular value) of its unit columns."""
    lengths = np.einsum("gij,gij->gj", triangles, triangles)
    squares = np.einsum("gjk,gjk,gj->g", inverses, inverses, lengths)
    return np.sqrt(np.where(np.isnan(squares), np.inf, squares))


def triangles_by_group(
    rows: Array, groups: Array, count: int, width: int, *, compiled: bool = False
) -> Array:
    """Each group's QR factor of the first `width` columns, beside the others' rotated values.

    One more row holds the length of what is left of each of those.
    """
    size = rows.shape[1]
    factors = np.zeros((count, width + 1, size))
    if compiled:
        from basisfit.numerics.group_kernels import absorb

        absorb(rows.T.copy(), groups.astype(np.intp), factors)
        np.sqrt(factors[:, -1], out=factors[:, -1])
        return factors
    # Groups of like size are padded with zeros, for Householder QR.
    counts = np.bincount(groups, minlength=count)
    starts = counts.cumsum() - counts
    octaves = np.maximum(np.frexp(np.maximum(counts, 1) - 1)[1] - 2, 0)
    heights = -(-np.maximum(counts, 1) >> octaves) << octaves  # Four in each octave.
    # NumPy sorts 16-bit numbers by radix.
    order = np.argsort(groups.astype(np.min_scalar_type(count)), kind="stable")
    columns = np.zeros((size, len(rows) + 1))
    columns[:, :-1] = rows.T
    order = np.append(order, -1)
    for height in np.unique(heights).tolist():
        alike = np.flatnonzero(heights == height)
        steps = np.arange(height)
        places = np.where(steps < counts[alike, None], starts[alike, None] + steps, -1)
        own = columns.take(order.take(places), axis=1).transpose(1, 2, 0)
        if size <= width + _FEW_TARGETS:
            top, left = np.split(np.asarray(np.linalg.qr(own, mode="r")), [width], axis=1)
            left = left[..., width:]
        else:
            rotation, triangle = np.linalg.qr(own[..., :width])
            rotated = rotation.mT @ own[..., width:]
            top = np.concatenate([triangle, rotated], axis=2)
            left = own[..., width:] - rotation @ rotated
        factors[alike, : min(height, width)] = top
        factors[alike, -1, width:] = np.sqrt(np.einsum("gik,gik->gk", left, left))
    return factors
