"""The compiled pass over runs of windows, with one run in each lane of a vector.

It does the work of `summary/windows/scan.py`, and solves each factor while that is in the cache.
A factor is (width + 1, size) vectors, named by its address. Its last row holds the rss.
"""

import numpy as np

from basisfit.numerics import Array
from basisfit.numerics.compiled import kernel
from basisfit.numerics.simd import (
    LANES,
    VECTOR_BYTES,
    load,
    read,
    row_address,
    splat,
    sqrt,
    store,
    write,
)

_STEP = VECTOR_BYTES
_FLOAT = 8
# The factors in `scratch`. Those of the left edge come last, one for each count of its rows.
_PREFIX, _MERGED, _OTHER, _INVERSE, _CONVERSION, _USER, _ROW, _SUFFIXES = range(8)
SCRATCH_FACTORS = _SUFFIXES + 1


@kernel(inline=True)
def _rotate(factor: int, row: int, first: int, width: int, size: int) -> None:
    """Rotate a row, which is zero before `first`, into the factor (Givens, 1958)."""
    for j in range(first, width):
        top = factor + j * size * _STEP
        pivot = load(top + j * _STEP)
        entry = load(row + j * _STEP)
        length = sqrt(pivot * pivot + entry * entry)
        store(top + j * _STEP, length)
        inverse = splat(1.0) / length
        cosine = pivot * inverse
        sine = entry * inverse
        for k in range(j + 1, size):
            above = load(top + k * _STEP)
            below = load(row + k * _STEP)
            store(top + k * _STEP, cosine * above + sine * below)
            store(row + k * _STEP, cosine * below - sine * above)
    rss = factor + width * size * _STEP
    for k in range(width, size):
        left = load(row + k * _STEP)
        store(rss + k * _STEP, load(rss + k * _STEP) + left * left)


@kernel(inline=True)
def _copy(source: int, target: int, width: int, size: int) -> None:
    for j in range(width + 1):
        for k in range(j * size + j, (j + 1) * size):
            store(target + k * _STEP, load(source + k * _STEP))


@kernel(inline=True)
def _move(source: int, source_step: int, target: int, target_step: int, count: int) -> None:
    """Single numbers, into or out of one lane."""
    for _ in range(count):
        write(target, read(source))
        source += source_step
        target += target_step


@kernel(inline=True)
def _solve(scratch: Array, centred: Array, faint: float) -> None:
    """Into `_USER`: the coefficients, in the targets' columns, and their variances, in column 0.

    Its last row gets the squared inflation, and `_ROW` the doubt, each in column 0.
    """
    width = scratch.shape[1] - 1
    size = scratch.shape[2]
    pitch = size * _STEP
    factor = row_address(scratch, _MERGED)
    inverse = row_address(scratch, _INVERSE)  # Beside it, the working coefficients.
    conversion = row_address(scratch, _CONVERSION)
    user = row_address(scratch, _USER)
    zero = splat(0.0)
    inflation = zero
    doubt = zero
    for j in range(size - 1, -1, -1):
        below = load(factor + width * pitch + j * _STEP) if j >= width else zero
        for i in range(1, min(j + 1, width)):
            entry = load(factor + i * pitch + j * _STEP)
            below = below + entry * entry
        level = load(factor + j * _STEP)
        if centred[j]:
            doubt = doubt + splat(centred[j]) * level * level / (below + splat(faint))
        if j >= width:
            continue
        reciprocal = splat(1.0) / load(factor + j * pitch + j * _STEP)
        store(inverse + j * pitch + j * _STEP, reciprocal)
        squares = reciprocal * reciprocal
        for k in range(j + 1, size):
            rest = load(factor + j * pitch + k * _STEP) if k >= width else zero
            for i in range(j + 1, min(k + 1, width)):
                rest = rest - load(factor + j * pitch + i * _STEP) * load(
                    inverse + i * pitch + k * _STEP
                )
            rest = rest * reciprocal
            store(inverse + j * pitch + k * _STEP, rest)
            if k < width:
                squares = squares + rest * rest
        inflation = inflation + squares * (below + level * level)
        doubt = doubt + squares * splat(faint)
    store(user + width * pitch, inflation)
    store(row_address(scratch, _ROW), doubt)
    for j in range(width):
        variance = zero
        for k in range(size):
            entry = zero
            for i in range(min(k + 1, width)):
                entry = entry + load(conversion + j * pitch + i * _STEP) * load(
                    inverse + i * pitch + k * _STEP
                )
            if k < width:
                variance = variance + entry * entry
            else:
                store(user + j * pitch + k * _STEP, entry)
        store(user + j * pitch, variance)


@kernel()
def solve_runs(
    runs: tuple[Array, ...],
    centred: Array,
    floor: float,
    faint: float,
    scratch: Array,
    results: tuple[Array, ...],
) -> None:
    """`runs` has the arrays of a `Runs`, and `results` those of a `Solved`.

    `scratch` is (SCRATCH_FACTORS + the longest left edge, width + 1, size, LANES) zeros.
    """
    columns, firsts, middles, lefts, rights, seeds, conversions = runs
    coef, variances, rss, inflation, doubt = results
    size = len(columns)
    width = scratch.shape[1] - 1
    row = row_address(scratch, _ROW)
    prefix = row_address(scratch, _PREFIX)
    merged = row_address(scratch, _MERGED)
    other = row_address(scratch, _OTHER)
    user = row_address(scratch, _USER)
    source = row_address(columns, 0)
    apart = columns.strides[0]
    pitch = size * _STEP
    targets = size - width
    taken = np.zeros(LANES, np.int64)
    for j in range(width):
        scratch[_SUFFIXES, j, j] = floor
    for base in range(0, len(middles), LANES):
        lanes = min(LANES, len(middles) - base)
        most_windows = 0
        most_left = 0
        for lane in range(LANES):
            run = base + min(lane, lanes - 1)
            most_windows = max(most_windows, firsts[run + 1] - firsts[run])
            most_left = max(most_left, lefts[firsts[run]])
            taken[lane] = 0
            for j in range(width + 1):
                for k in range(size):
                    scratch[_PREFIX, j, k, lane] = seeds[run, j, k]
                    if j < width and k < width:
                        scratch[_CONVERSION, j, k, lane] = conversions[run, j, k]
        scratch[_ROW] = 0.0
        for count in range(1, most_left + 1):
            for lane in range(lanes):
                at = max(middles[base + lane] - count, 0)  # Past its edge, no window has it.
                _move(source + at * _FLOAT, apart, row + lane * _FLOAT, _STEP, size)
            suffix = row_address(scratch, _SUFFIXES + count)
            _copy(row_address(scratch, _SUFFIXES + count - 1), suffix, width, size)
            _rotate(suffix, row, 0, width, size)
        for step in range(most_windows):
            behind = True
            while behind:
                behind = False
                for k in range(size):
                    store(row + k * _STEP, splat(0.0))
                for lane in range(lanes):
                    window = min(firsts[base + lane] + step, firsts[base + lane + 1] - 1)
                    if taken[lane] < rights[window]:
                        at = middles[base + lane] + taken[lane]
                        _move(source + at * _FLOAT, apart, row + lane * _FLOAT, _STEP, size)
                        taken[lane] += 1
                        behind |= taken[lane] < rights[window]
                _rotate(prefix, row, 0, width, size)
            _copy(prefix, merged, width, size)
            # Windows of a fixed count keep the lanes in step, so that one copy serves all.
            common = lefts[min(firsts[base] + step, firsts[base + 1] - 1)]
            _copy(row_address(scratch, _SUFFIXES + common), other, width, size)
            for lane in range(1, lanes):
                own = lefts[min(firsts[base + lane] + step, firsts[base + lane + 1] - 1)]
                if own != common:
                    suffix = row_address(scratch, _SUFFIXES + own) + lane * _FLOAT
                    _move(suffix, _STEP, other + lane * _FLOAT, _STEP, (width + 1) * size)
            for j in range(width):
                _rotate(merged, other + j * size * _STEP, j, width, size)
            for k in range(width * size + width, (width + 1) * size):
                store(merged + k * _STEP, load(merged + k * _STEP) + load(other + k * _STEP))
            _solve(scratch, centred, faint)
            for lane in range(lanes):
                if firsts[base + lane] + step >= firsts[base + lane + 1]:
                    continue
                at = firsts[base + lane] + step
                mine = user + lane * _FLOAT
                inflation[at] = read(mine + width * pitch)
                doubt[at] = read(row + lane * _FLOAT)
                _move(mine, pitch, row_address(variances, at), _FLOAT, width)
                for k in range(targets):
                    column = (width + k) * _STEP
                    rss[at, k] = read(merged + lane * _FLOAT + width * pitch + column)
                    out = row_address(coef, at) + k * _FLOAT
                    _move(mine + column, pitch, out, targets * _FLOAT, width)
