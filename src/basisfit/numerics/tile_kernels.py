"""Compiled passes over narrow matrices, a tile of rows at a time.

A tile holds each column as one of its rows, padded to a multiple of four, and stays in cache.
Columns come from `steps`: column = parent * (variable - shift) * scale.
"""

import numpy as np

from basisfit.numerics import Array
from basisfit.numerics.compiled import kernel
from basisfit.numerics.simd import (
    LANES,
    VECTOR_BYTES,
    add_square_of_dots,
    add_triangle_of_dots,
    load,
    load_strided,
    prefetch,
    read,
    row_address,
    splat,
    store,
    write,
)

_GROUP = 4 * LANES  # Rows that the loops take at a time.
_CACHED_ENTRIES = 60_000
_PREFETCH_ENTRIES = 4096
_MOST_PREFETCH_ROWS = 192
_COLUMN, _PARENT, _VARIABLE, _STRIDE, _AHEAD = range(5)  # A plan's columns, all in bytes.


@kernel()
def _new_tile(columns: int, rows: int) -> Array:
    pitch = rows + LANES  # A power of two would make the columns compete for the same cache sets.
    memory = np.zeros(columns * pitch + LANES)
    skip = (-np.int64(memory.ctypes.data) & 63) >> 3
    return memory[skip : skip + columns * pitch].reshape(columns, pitch)


@kernel()
def _plan(tile: Array, places: Array, steps: Array) -> Array:
    """For each step: where it writes, its parent, its variable's address and stride, its prefetch."""
    plan = np.empty((len(steps), 5), np.int64)
    rows_ahead = max(_GROUP, min(_MOST_PREFETCH_ROWS, _PREFETCH_ENTRIES // len(places)))
    for step in range(len(steps)):
        variable = steps[step, 2]
        stride = places[variable, 1]
        plan[step, _COLUMN] = row_address(tile, steps[step, 0])
        plan[step, _PARENT] = row_address(tile, steps[step, 1])
        plan[step, _VARIABLE] = places[variable, 0]
        plan[step, _STRIDE] = stride
        plan[step, _AHEAD] = rows_ahead * stride + places[variable, 2]
    return plan


@kernel(inline=True)
def _fill_rows(plan: Array, maps: Array, step: int, start: int, first: int, count: int) -> None:
    column = plan[step, _COLUMN] + 8 * first
    parent = plan[step, _PARENT] + 8 * first
    stride = plan[step, _STRIDE]
    ahead = plan[step, _AHEAD]
    shift = splat(maps[step, 0])
    scale = splat(maps[step, 1])
    address = plan[step, _VARIABLE] + (start + first) * stride
    for at in range(0, 8 * count, VECTOR_BYTES):
        values = load(address) if stride == 8 else load_strided(address, stride)
        store(column + at, load(parent + at) * ((values - shift) * scale))
        prefetch(address + ahead)
        address += LANES * stride


@kernel()
def _fill(tile: Array, plan: Array, maps: Array, start: int, count: int) -> None:
    """A few rows of every column at a time, which reads memory at an even pace in any order."""
    whole = count // _GROUP * _GROUP
    # Separate columns, each read once, stream best eight rows at a time.
    if len(plan) > 1 and plan[0, _STRIDE] == 8 and plan[0, _VARIABLE] != plan[1, _VARIABLE]:
        for first in range(0, whole, LANES):
            for step in range(len(plan)):
                _fill_rows(plan, maps, step, start, first, LANES)
    else:
        for first in range(0, whole, _GROUP):
            for step in range(len(plan)):
                _fill_rows(plan, maps, step, start, first, _GROUP)
    for i in range(whole, count):
        for step in range(len(plan)):
            value = read(plan[step, _VARIABLE] + (start + i) * plan[step, _STRIDE]) - maps[step, 0]
            write(
                plan[step, _COLUMN] + 8 * i,
                read(plan[step, _PARENT] + 8 * i) * (value * maps[step, 1]),
            )
    for i in range(count, -(-count // _GROUP) * _GROUP):
        for column in range(len(tile)):
            tile[column, i] = 0.0


@kernel()
def _combine(source: Array, shares: Array, row: int, count: int, out: int) -> None:
    """Write shares[row] @ source at the address `out`."""
    for at in range(0, 8 * count, 8 * _GROUP):
        a = b = c = d = splat(0.0)
        for j in range(shares.shape[1]):
            share = splat(shares[row, j])
            place = row_address(source, j) + at
            a = a + share * load(place)
            b = b + share * load(place + VECTOR_BYTES)
            c = c + share * load(place + 2 * VECTOR_BYTES)
            d = d + share * load(place + 3 * VECTOR_BYTES)
        store(out + at, a)
        store(out + at + VECTOR_BYTES, b)
        store(out + at + 2 * VECTOR_BYTES, c)
        store(out + at + 3 * VECTOR_BYTES, d)


@kernel()
def _four(matrix: Array, row: int, first: int) -> tuple[float, float, float, float]:
    return (
        matrix[row, first],
        matrix[row, first + 1],
        matrix[row, first + 2],
        matrix[row, first + 3],
    )


@kernel("contract")
def _mix(source: Array, mixing: Array, count: int, out: Array) -> None:
    """out = mixing @ source"""
    for k in range(0, len(mixing), 4):
        for offset in range(4):
            for i in range(count):
                out[k + offset, i] = 0.0
        for j in range(0, mixing.shape[1], 4):
            a = _four(mixing, k, j)
            b = _four(mixing, k + 1, j)
            c = _four(mixing, k + 2, j)
            d = _four(mixing, k + 3, j)
            if a == b == c == d == (0.0, 0.0, 0.0, 0.0):  # Half of a triangular matrix.
                continue
            for i in range(count):
                s0, s1, s2, s3 = source[j, i], source[j + 1, i], source[j + 2, i], source[j + 3, i]
                out[k, i] = out[k, i] + a[0] * s0 + a[1] * s1 + a[2] * s2 + a[3] * s3
                out[k + 1, i] = out[k + 1, i] + b[0] * s0 + b[1] * s1 + b[2] * s2 + b[3] * s3
                out[k + 2, i] = out[k + 2, i] + c[0] * s0 + c[1] * s1 + c[2] * s2 + c[3] * s3
                out[k + 3, i] = out[k + 3, i] + d[0] * s0 + d[1] * s1 + d[2] * s2 + d[3] * s3


@kernel()
def _add_products(tile: Array, count: int, gram: Array) -> None:
    """Four columns by four, against as many others as stay in cache."""
    size = len(gram)
    pitch = tile.strides[0]
    out_pitch = gram.strides[0]
    panel = _CACHED_ENTRIES // count // 4 * 4
    for first in range(0, size, panel):
        stop = min(first + panel, size)
        for j in range(0, stop, 4):
            left = row_address(tile, j)
            out = row_address(gram, j)
            if j >= first:
                add_triangle_of_dots(out + 8 * j, out_pitch, left, left, pitch, count)
            for k in range(max(first, j + 4), stop, 4):
                add_square_of_dots(out + 8 * k, out_pitch, left, row_address(tile, k), pitch, count)


@kernel()
def _skip_non_finite(
    tile: Array, first: int, stop: int, count: int, start: int, skipped: Array
) -> int:
    """Zero the rows whose residual is not finite, and list them."""
    found = 0
    for target in range(first, stop):
        clean = True
        for i in range(count):
            clean &= abs(tile[target, i]) < np.inf
        for i in range(0 if clean else count):
            if not abs(tile[target, i]) < np.inf:
                for column in range(stop):
                    tile[column, i] = 0.0
                skipped[found] = start + i
                found += 1
    return found


@kernel()
def add_gram(
    places: Array,
    rows: int,
    weights: Array,
    steps: Array,
    maps: Array,
    shape: tuple[int, int, int, int],
    mixing: Array,
    residuals: Array,
    gram: Array,
    skipped: Array,
) -> int:
    """Add the upper triangle of A'A to `gram`, where A is the filled tile after two changes.

    It is multiplied by `mixing`, unless that is empty. Then each target's column is replaced by
    its combination in `residuals`. `shape` is the tile's height, length, constant column and first
    target. Empty `weights` are all 1. Returns how many rows it listed in `skipped`.
    """
    height, length, constant, width = shape
    filled = _new_tile(height, length)
    tile = _new_tile(len(gram), length) if len(mixing) else filled
    plan = _plan(filled, places, steps)
    skips = 0
    for start in range(0, rows, length):
        count = min(length, rows - start)
        grouped = -(-count // _GROUP) * _GROUP
        for i in range(count):
            filled[constant, i] = np.sqrt(weights[np.uint64(start + i)]) if len(weights) else 1.0
        _fill(filled, plan, maps, start, count)
        if len(mixing):
            _mix(filled, mixing, grouped, tile)
        for target in range(len(residuals)):
            _combine(tile, residuals, target, count, row_address(tile, width + target))
        skips += _skip_non_finite(
            tile, width, width + len(residuals), count, start, skipped[skips:]
        )
        _add_products(tile, grouped, gram)
    return skips


@kernel("contract")
def evaluate(
    places: Array,
    steps: Array,
    maps: Array,
    shape: tuple[int, int, int, int],
    coef: Array,
    mixing: Array,
    means: Array,
    squares: Array,
) -> None:
    """means = coef @ columns', and, given a `mixing`, each row's |columns @ mixing'|²."""
    height, length, constant, _ = shape
    tile = _new_tile(height, length)
    mixed = _new_tile(len(mixing), length)
    sums = _new_tile(1, length)
    plan = _plan(tile, places, steps)
    for i in range(length):
        tile[constant, i] = 1.0
    for start in range(0, means.shape[1], length):
        count = min(length, means.shape[1] - start)
        _fill(tile, plan, maps, start, count)
        for target in range(len(coef)):
            _combine(tile, coef, target, count, row_address(sums, 0))
            for i in range(count):
                means[target, np.uint64(start + i)] = sums[0, i]
        if len(mixing):
            _mix(tile, mixing, count, mixed)
            for at in range(0, 8 * count, VECTOR_BYTES):
                square = splat(0.0)
                for j in range(len(mixing)):
                    part = load(row_address(mixed, j) + at)
                    square = square + part * part
                store(row_address(sums, 0) + at, square)
            for i in range(count):
                squares[np.uint64(start + i)] = sums[0, i]
