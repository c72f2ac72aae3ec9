"""Compiled sums over levels. `slots` is (factors, rows), and numbers all factors' levels in one run."""

import numpy as np

from basisfit.numerics import Array
from basisfit.numerics.compiled import kernel
from basisfit.numerics.simd import LANES, load, prefetch, row_address, splat, store

_AHEAD = 16  # Rows. The levels of a large factor are seldom in cache.
_BUCKET_BITS = 10  # The values of 1,024 levels stay in cache.
_LINE = 8 * LANES  # Bytes.


@kernel()
def add_to_levels(slots: Array, table: Array, sums: Array) -> None:
    """Each row, a column of `table`, is added to the `sums` of each of its levels."""
    count = slots.shape[1]
    for factor in range(len(slots)):
        for i in range(count):
            prefetch(row_address(sums, slots[factor, min(i + _AHEAD, count - 1)]))
            slot = np.uint64(slots[factor, i])
            for j in range(len(table)):
                sums[slot, j] += table[j, i]


@kernel()
def subtract_levels(slots: Array, values: Array, table: Array) -> None:
    """Each row, a column of `table`, loses the `values` of each of its levels."""
    count = slots.shape[1]
    for factor in range(len(slots)):
        for i in range(count):
            prefetch(row_address(values, slots[factor, min(i + _AHEAD, count - 1)]))
            slot = np.uint64(slots[factor, i])
            for j in range(len(table)):
                table[j, i] -= values[slot, j]


@kernel()
def in_buckets(slots: Array, weights: Array, size: int) -> tuple[Array, Array, int]:
    """The rows in the rough order of the first factor's levels, by a counting sort; and the start
    of a bucket near their middle.
    """
    starts = np.zeros((size >> _BUCKET_BITS) + 2, np.int64)
    for slot in slots[0]:
        starts[(slot >> _BUCKET_BITS) + 1] += 1
    starts = np.cumsum(starts)
    middle = starts[np.searchsorted(starts, slots.shape[1] // 2)]
    moved = np.empty_like(slots)
    moved_weights = np.empty(len(weights))
    for i in range(slots.shape[1]):
        bucket = slots[0, i] >> _BUCKET_BITS
        place = starts[bucket]
        starts[bucket] += 1
        for factor in range(len(slots)):
            moved[factor, place] = slots[factor, i]
        if len(weights):
            moved_weights[place] = weights[i]
    return moved, moved_weights, middle


@kernel("contract")
def cross(
    sources: tuple[Array, ...],
    targets: tuple[Array, ...],
    weights: Array,
    values: Array,
    sums: Array,
) -> None:
    """Each row adds its weight, times the `values` of its sources, to the `sums` of its targets.

    Both matrices have whole vectors in a row. No `weights` stand for ones. The factors come as
    tuples, so that the loops over them are unrolled.
    """
    count = len(sources[0])
    stride = values.strides[0]
    for start in range(0, stride, _LINE):
        read = row_address(values, 0) + start
        written = row_address(sums, 0) + start
        for i in range(np.uint64(count)):
            ahead = min(i + np.uint64(_AHEAD), np.uint64(count - 1))
            total = splat(0.0)
            for own in sources:
                prefetch(read + stride * own[ahead])
                total = total + load(read + stride * own[i])
            if len(weights):
                total = total * splat(weights[i])
            for own in targets:
                prefetch(written + stride * own[ahead])
                address = written + stride * own[i]
                store(address, load(address) + total)
