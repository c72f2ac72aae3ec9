"""Compiled passes over narrow matrices, a tile of rows at a time.

A tile holds each column as one of its rows, padded to a multiple of four, and stays in cache.
Columns come from `steps`: column = parent * (variable - shift) * scale.
"""

import numpy as np
from numba import carray

from basisfit.numerics import Array
from basisfit.numerics.compiled import kernel, load, pointer, prefetch

TILE_ROWS = 256
_PITCH = TILE_ROWS + 8  # A power of two would make the columns compete for the same cache sets.


@kernel()
def _new_tile(columns: int) -> Array:
    memory = np.zeros(columns * _PITCH + 8)
    skip = (-np.int64(memory.ctypes.data) & 63) >> 3
    return memory[skip : skip + columns * _PITCH].reshape(columns, _PITCH)


@kernel()
def _fill(tile: Array, places: Array, start: int, count: int, steps: Array, maps: Array) -> None:
    for step in range(len(steps)):
        column, parent = np.uint64(steps[step, 0]), np.uint64(steps[step, 1])
        shift, scale = maps[step, 0], maps[step, 1]
        stride = places[steps[step, 2], 1]
        address = places[steps[step, 2], 0] + start * stride
        if stride == 8:
            values = carray(pointer(address), count)
            for i in range(count):
                tile[column, i] = tile[parent, i] * ((values[i] - shift) * scale)
        else:
            for i in range(count):
                tile[column, i] = tile[parent, i] * ((load(address + i * stride) - shift) * scale)


@kernel("contract")
def _add_combination(source: Array, shares: Array, count: int, out: Array, column: int) -> None:
    """out[column] += shares @ source"""
    to = np.uint64(column)
    for j in range(0, len(shares), 4):
        a, b, c, d = shares[j], shares[j + 1], shares[j + 2], shares[j + 3]
        for i in range(count):
            pair = a * source[j, i] + b * source[j + 1, i]
            out[to, i] += pair + c * source[j + 2, i] + d * source[j + 3, i]


@kernel()
def _four(matrix: Array, row: int, first: int) -> tuple[float, float, float, float]:
    return matrix[row, first], matrix[row, first + 1], matrix[row, first + 2], matrix[row, first + 3]


@kernel("contract")
def _mix(source: Array, mixing: Array, count: int, out: Array) -> None:
    """out = mixing @ source"""
    for k in range(0, len(mixing), 4):
        for offset in range(4):
            for i in range(count):
                out[k + offset, i] = 0.0
        for j in range(0, mixing.shape[1], 4):
            a, b = _four(mixing, k, j), _four(mixing, k + 1, j)
            c, d = _four(mixing, k + 2, j), _four(mixing, k + 3, j)
            if a == b == c == d == (0.0, 0.0, 0.0, 0.0):  # Half of a triangular matrix.
                continue
            for i in range(count):
                s0, s1, s2, s3 = source[j, i], source[j + 1, i], source[j + 2, i], source[j + 3, i]
                out[k, i] = out[k, i] + a[0] * s0 + a[1] * s1 + a[2] * s2 + a[3] * s3
                out[k + 1, i] = out[k + 1, i] + b[0] * s0 + b[1] * s1 + b[2] * s2 + b[3] * s3
                out[k + 2, i] = out[k + 2, i] + c[0] * s0 + c[1] * s1 + c[2] * s2 + c[3] * s3
                out[k + 3, i] = out[k + 3, i] + d[0] * s0 + d[1] * s1 + d[2] * s2 + d[3] * s3


@kernel("contract", "reassoc")
def _add_products(tile: Array, j: int, k: int, count: int, gram: Array) -> None:
    """Sixteen dot products at once, which stay in registers."""
    s00 = s01 = s02 = s03 = s10 = s11 = s12 = s13 = 0.0
    s20 = s21 = s22 = s23 = s30 = s31 = s32 = s33 = 0.0
    for i in range(count):
        a0, a1, a2, a3 = tile[j, i], tile[j + 1, i], tile[j + 2, i], tile[j + 3, i]
        b0, b1, b2, b3 = tile[k, i], tile[k + 1, i], tile[k + 2, i], tile[k + 3, i]
        s00, s01, s02, s03 = s00 + a0 * b0, s01 + a0 * b1, s02 + a0 * b2, s03 + a0 * b3
        s10, s11, s12, s13 = s10 + a1 * b0, s11 + a1 * b1, s12 + a1 * b2, s13 + a1 * b3
        s20, s21, s22, s23 = s20 + a2 * b0, s21 + a2 * b1, s22 + a2 * b2, s23 + a2 * b3
        s30, s31, s32, s33 = s30 + a3 * b0, s31 + a3 * b1, s32 + a3 * b2, s33 + a3 * b3
    sums = (s00, s01, s02, s03, s10, s11, s12, s13, s20, s21, s22, s23, s30, s31, s32, s33)
    for index in range(16):
        gram[np.uint64(j + index // 4), np.uint64(k + index % 4)] += sums[index]


@kernel()
def _fetch_ahead(streams: Array, first: int, stop: int) -> None:
    """Start loading rows that come next, so that memory works while the arithmetic does."""
    for stream in range(len(streams)):
        address, stride = streams[stream, 0], streams[stream, 1]
        for ahead in range(address + first * stride, address + stop * stride, 64):
            prefetch(ahead)


@kernel()
def _skip_unfinished(tile: Array, first: int, stop: int, count: int, start: int, skipped: Array) -> int:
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
    streams: Array,
    rows: int,
    weights: Array,
    steps: Array,
    maps: Array,
    shape: tuple[int, int, int],
    mixing: Array,
    pilot: Array,
    gram: Array,
    skipped: Array,
) -> int:
    """Add the upper triangle of A'A to `gram`, for A = [B, targets + B @ pilot'], B = columns @ mixing'.

    `shape` is the tile's height, its constant column and its first target. An empty `mixing` is
    the identity, and empty `weights` are all 1. Returns how many rows it listed in `skipped`.
    """
    height, constant, width = shape
    size = len(gram)
    filled = _new_tile(height)
    tile = _new_tile(size) if len(mixing) else filled
    blocks = size // 4 * (size // 4 + 1) // 2
    skips = 0
    for start in range(0, rows, TILE_ROWS):
        count = min(TILE_ROWS, rows - start)
        for i in range(count):
            filled[constant, i] = np.sqrt(weights[np.uint64(start + i)]) if len(weights) else 1.0
        _fill(filled, places, start, count, steps, maps)
        if len(mixing):
            _mix(filled, mixing, count, tile)
        for target in range(len(pilot)):
            _add_combination(tile, pilot[target], count, tile, width + target)
        skips += _skip_unfinished(tile, width, width + len(pilot), count, start, skipped[skips:])
        block, fetched = 0, start + count
        for j in range(0, size, 4):
            for k in range(j, size, 4):
                block += 1
                due = start + count + TILE_ROWS * block // blocks
                _fetch_ahead(streams, fetched, due)
                fetched = due
                _add_products(tile, j, k, count, gram)
    return skips


@kernel("contract")
def evaluate(
    places: Array,
    streams: Array,
    steps: Array,
    maps: Array,
    shape: tuple[int, int, int],
    coef: Array,
    mixing: Array,
    means: Array,
    squares: Array,
) -> None:
    """means = columns @ coef', and, given a `mixing`, each row's |columns @ mixing'|²."""
    height, constant, _ = shape
    tile, mixed, sums = _new_tile(height), _new_tile(len(mixing)), _new_tile(1)
    for i in range(TILE_ROWS):
        tile[constant, i] = 1.0
    for start in range(0, len(means), TILE_ROWS):
        count = min(TILE_ROWS, len(means) - start)
        _fill(tile, places, start, count, steps, maps)
        _fetch_ahead(streams, start + count, start + 2 * count)
        for target in range(len(coef)):
            for i in range(count):
                sums[0, i] = 0.0
            _add_combination(tile, coef[target], count, sums, 0)
            for i in range(count):
                means[np.uint64(start + i), target] = sums[0, i]
        if len(mixing):
            _mix(tile, mixing, count, mixed)
            for i in range(count):
                sums[0, i] = 0.0
            for j in range(len(mixing)):
                for i in range(count):
                    sums[0, i] += mixed[j, i] * mixed[j, i]
            for i in range(count):
                squares[np.uint64(start + i)] = sums[0, i]
