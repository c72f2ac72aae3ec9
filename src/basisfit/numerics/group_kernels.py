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
_SAFE_LENGTH = 1e150  # Lengths within this factor of 1 can be squared.


@kernel("contract")
def absorb(columns: Array, groups: Array, factors: Array) -> None:
    """Rotate each row, a column of `columns`, into its group's factor (Givens, 1958).

    A factor's last row gets the targets' residual sums of squares.
    Each rotation waits on a square root, so a batch of rows takes every pivot in turn.
    """
    size = np.uint64(len(columns))
    width = np.uint64(factors.shape[1] - 1)
    rows = np.empty((_BATCH, len(columns)))
    for first in range(0, len(groups), _BATCH):
        own = groups[first : first + _BATCH]
        count = np.uint64(len(own))
        for column in range(size):
            for i in range(count):
                rows[i, column] = columns[column, np.uint64(first) + i]
        for j in range(width):
            for i in range(count):
                group = np.uint64(own[i])
                prefetch(row_address(factors, own[i]) + 8 * np.int64((j + np.uint64(1)) * size + j))
                entry = rows[i, j]
                if entry == 0:
                    continue
                pivot = factors[group, j, j]
                length = np.sqrt(pivot * pivot + entry * entry)
                if not 1 / _SAFE_LENGTH < length < _SAFE_LENGTH:
                    length = np.hypot(pivot, entry)
                factors[group, j, j] = length
                inverse = 1 / length
                cosine = pivot * inverse
                sine = entry * inverse
                k = np.uint64(j) + np.uint64(1)
                while k + np.uint64(LANES) <= size:
                    upper = row_address(factors, own[i]) + 8 * np.int64(j * size + k)
                    lower = row_address(rows, np.int64(i)) + 8 * np.int64(k)
                    aboves = load(upper)
                    belows = load(lower)
                    store(upper, splat(cosine) * aboves + splat(sine) * belows)
                    store(lower, splat(cosine) * belows - splat(sine) * aboves)
                    k += np.uint64(LANES)
                while k < size:
                    above = factors[group, j, k]
                    below = rows[i, k]
                    factors[group, j, k] = cosine * above + sine * below
                    rows[i, k] = cosine * below - sine * above
                    k += np.uint64(1)
        for i in range(count):
            for target in range(width, size):
                factors[np.uint64(own[i]), width, target] += rows[i, target] ** 2


@kernel()
def count_rows(groups: Array, counts: Array, lasts: Array) -> None:
    """How many rows each group has, and which is its last."""
    for i in range(len(groups)):
        group = np.uint64(groups[i])
        counts[group] += 1
        lasts[group] = i


@kernel("contract")
def accumulate(places: Array, roots: Array, groups: Array, sums: Array, scratch: Array) -> None:
    """Add each row's cross products to its group's `sums`, whose rows are whole vectors.

    Their first row holds the shifts to take from the columns, and their last gets the squares. Row
    j + 1 gets the products with column j. `places` is from `locate`, and `roots` may be empty.
    `scratch` is a few rows of zeros, as long as those of `sums`.
    """
    _, height, padded = sums.shape
    row_bytes = 8 * padded
    group_bytes = height * row_bytes
    squares = group_bytes - row_bytes
    base = row_address(sums, 0)
    top = row_address(scratch, 0)
    for first in range(0, len(groups), len(scratch)):
        count = min(len(scratch), len(groups) - first)
        for j in range(len(places)):
            stride = places[j, 1]
            source = places[j, 0] + first * stride
            target = top + 8 * j
            for _ in range(count):
                write(target, read(source))
                source += stride
                target += row_bytes
        # A tile of at most LANES vectors at a time, so that the innermost loop is unrolled.
        for at in range(0, row_bytes, VECTOR_BYTES):
            for low in range(0, min(height - 2, at // 8 + LANES), LANES):
                tile = min(height - 2 - low, LANES)
                for i in range(count):
                    later = np.uint64(min(first + i + _AHEAD, len(groups) - 1))
                    ahead = base + group_bytes * groups[later] + at
                    own = base + group_bytes * groups[np.uint64(first + i)] + at
                    row = top + i * row_bytes
                    values = load(row + at)
                    if not low:
                        prefetch(ahead)
                        prefetch(ahead + squares)
                        values = values - load(own)
                        if len(roots):
                            values = values * splat(roots[np.uint64(first + i)])
                        store(row + at, values)
                        store(own + squares, load(own + squares) + values * values)
                    for j in range(LANES):
                        if j >= tile:
                            break
                        down = (low + j + 1) * row_bytes
                        prefetch(ahead + down)
                        factor = splat(read(row + 8 * (low + j)))
                        store(own + down, load(own + down) + factor * values)


@kernel("contract")
def factor_products(sums: Array, factors: Array) -> None:
    """Cholesky's factors of what `accumulate` summed, in the form that `absorb` leaves.

    A group gets NaN in its first entry if nothing is left of a column, or too much to square.
    """
    count, height, size = factors.shape
    width = height - 1
    for group in range(count):
        own = factors[group]
        for k in range(size):
            left = sums[group, height, k]
            for j in range(min(k, width)):
                entry = sums[group, j + 1, k]
                for i in range(j):
                    entry -= own[i, j] * own[i, k]
                entry /= own[j, j]
                own[j, k] = entry
                left -= entry * entry
            if not 1 / _SAFE_LENGTH < left < _SAFE_LENGTH:
                own[0, 0] = np.nan
                break
            own[min(k, width), k] = np.sqrt(left) if k < width else left


@kernel("contract")
def add_residuals(
    places: Array, roots: Array, groups: Array, slots: Array, fits: Array, squares: Array
) -> None:
    """Add each row's squared residuals to `squares`, at its group's slot; -1 passes it over.

    For each slot, `fits` has the columns' shifts, and then each target's coefficients.
    """
    targets = squares.shape[1]
    width = len(places) - targets
    row = np.empty(len(places))
    for i in range(len(groups)):
        slot = slots[np.uint64(groups[i])]
        if slot < 0:
            continue
        for j in range(len(places)):
            row[j] = read(places[j, 0] + i * places[j, 1]) - fits[slot, 0, j]
        for target in range(targets):
            residual = row[width + target]
            for j in range(width):
                residual -= fits[slot, 1 + target, j] * row[j]
            if len(roots):
                residual *= roots[i]
            squares[slot, target] += residual * residual
