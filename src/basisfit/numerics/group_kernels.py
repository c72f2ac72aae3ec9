"""The compiled passes that build one small triangular factor per group."""

import numpy as np

from basisfit.numerics import Array
from basisfit.numerics.compiled import kernel
from basisfit.numerics.simd import (
    LANES,
    VECTOR_BYTES,
    load,
    prefetch,
    read,
    row_address,
    splat,
    store,
    write,
)

_BATCH = 64
_AHEAD = 12  # Rows between asking for a group's sums and using them.
_PREFETCHED_LINES = 8
_SAFE_LENGTH = 1e150  # Lengths within this factor of 1 can be squared.


@kernel("contract")
def absorb(columns: Array, groups: Array, factors: Array) -> None:
    """Rotate each row, a column of `columns`, into its group's factor (Givens, 1958).

    A factor's last row gets the targets' residual sums of squares. `columns` is overwritten.
    Each rotation waits on a square root, so a batch of rows takes every pivot in turn.
    """
    size = np.uint64(len(columns))
    width = np.uint64(factors.shape[1] - 1)
    for first in range(0, len(groups), _BATCH):
        for j in range(width):
            for i in range(np.uint64(first), np.uint64(min(first + _BATCH, len(groups)))):
                group = np.uint64(groups[i])
                pivot = factors[group, j, j]
                entry = columns[j, i]
                length = np.sqrt(pivot * pivot + entry * entry)
                if not 1 / _SAFE_LENGTH < length < _SAFE_LENGTH:
                    length = np.hypot(pivot, entry)
                    if length == 0:
                        continue
                factors[group, j, j] = length
                inverse = 1 / length
                cosine = pivot * inverse
                sine = entry * inverse
                k = np.uint64(j) + np.uint64(1)
                while k < size:
                    above = factors[group, j, k]
                    below = columns[k, i]
                    factors[group, j, k] = cosine * above + sine * below
                    columns[k, i] = cosine * below - sine * above
                    k += np.uint64(1)
        for target in range(width, size):
            for i in range(np.uint64(first), np.uint64(min(first + _BATCH, len(groups)))):
                factors[np.uint64(groups[i]), width, target] += columns[target, i] ** 2


@kernel()
def count_rows(groups: Array, counts: Array, lasts: Array) -> None:
    """How many rows each group has, and which is its last."""
    for i in range(len(groups)):
        group = np.uint64(groups[i])
        counts[group] += 1
        lasts[group] = i


@kernel("contract")
def accumulate(places: Array, roots: Array, groups: Array, sums: Array) -> None:
    """Add each row's cross products to its group's `sums`, whose rows are whole vectors.

    Their first row holds the shifts to take from the columns, and their last gets the squares. Row
    j + 1 gets the products with column j. `places` is from `locate`, and `roots` may be empty.
    """
    _, height, padded = sums.shape
    row_bytes = 8 * padded
    scratch = np.zeros((_BATCH, padded))
    for first in range(0, len(groups), _BATCH):
        count = min(_BATCH, len(groups) - first)
        for j in range(len(places)):
            stride = places[j, 1]
            start = places[j, 0] + first * stride
            for i in range(count):
                write(row_address(scratch, i) + 8 * j, read(start + i * stride))
        for i in range(count):
            ahead = row_address(sums, groups[min(first + i + _AHEAD, len(groups) - 1)])
            for line in range(min(height * padded // LANES, _PREFETCHED_LINES)):
                prefetch(ahead + line * VECTOR_BYTES)
            own = row_address(sums, groups[first + i])
            row = row_address(scratch, i)
            root = splat(roots[first + i] if len(roots) else 1.0)
            for at in range(0, row_bytes, VECTOR_BYTES):
                values = (load(row + at) - load(own + at)) * root
                store(row + at, values)
                target = own + at
                for j in range(min(height - 2, at // 8 + LANES)):
                    target += row_bytes
                    store(target, load(target) + splat(read(row + 8 * j)) * values)
                target = own + at + (height - 1) * row_bytes
                store(target, load(target) + values * values)


@kernel("contract")
def factor_products(sums: Array, factors: Array, most_cancelled: Array) -> None:
    """Cholesky's factors of what `accumulate` summed, in the form that `absorb` leaves.

    A group gets NaN in its first entry if a column keeps under 1 / `most_cancelled` of its squares.
    """
    count, height, size = factors.shape
    width = height - 1
    for group in range(count):
        own = factors[group]
        most = most_cancelled[group]
        for k in range(size):
            squares = sums[group, height, k]
            left = squares
            for j in range(min(k, width)):
                entry = sums[group, j + 1, k]
                for i in range(j):
                    entry -= own[i, j] * own[i, k]
                entry /= own[j, j]
                own[j, k] = entry
                left -= entry * entry
            if not (left * most > squares and 1 / _SAFE_LENGTH < left < _SAFE_LENGTH):
                own[0, 0] = np.nan
                break
            own[min(k, width), k] = np.sqrt(left) if k < width else left
