"""Compiled passes over one input, cut into cells that each hold a polynomial of degree 7."""

from typing import Any

import numpy as np

from basisfit.numerics import Array
from basisfit.numerics.compiled import kernel
from basisfit.numerics.simd import VECTOR_BYTES, load, row_address, splat, store, total

_BATCH = 512
# Which of t^0…t^7 hold the factor t, t² and t⁴; then which do not.
_BITS = (np.arange(8) >> np.arange(3)[:, None] & 1).astype(np.float64)
_SELECT = np.vstack([_BITS, 1 - _BITS])


@kernel()
def _find_cells(x: Array, edges: Array, lookup: Array, found: Array) -> None:
    """Each x's cell, or -1 outside the edges and for NaN."""
    low = edges[0]
    high = edges[-1]
    last = len(edges) - 2
    if not len(lookup):
        per_unit = (last + 1) / (high - low)
        for i in range(len(x)):
            found[i] = np.int64(min((x[i] - low) * per_unit, last) if low <= x[i] <= high else -1.0)
        return
    per_unit = (len(lookup) - 2) / (high - low)
    for i in range(len(x)):
        value = x[i]
        if not low <= value <= high:
            found[i] = -1
            continue
        step = np.uint64((value - low) * per_unit)
        first = lookup[step]
        final = lookup[step + np.uint64(1)]
        while final - first > 1:
            middle = (first + final + 1) >> 1
            if value >= edges[middle]:
                first = middle
            else:
                final = middle - 1
        found[i] = min(first + (value >= edges[np.uint64(first + 1)]), last)


@kernel()
def _powers(t: float) -> Any:
    """t^0…t^7 across the lanes."""
    square = t * t
    first = splat(t) * load(row_address(_SELECT, 0)) + load(row_address(_SELECT, 3))
    second = splat(square) * load(row_address(_SELECT, 1)) + load(row_address(_SELECT, 4))
    fourth = splat(square * square) * load(row_address(_SELECT, 2)) + load(row_address(_SELECT, 5))
    return first * second * fourth


@kernel("contract")
def add_moments(
    x: Array,
    y: Array,
    offset: float,
    weights: Array,
    edges: Array,
    frames: Array,
    lookup: Array,
    pilot: Array,
    moments: Array,
) -> float:
    """Per cell, add w t^0…t^15 and w r t^0…t^7, for r = y - offset - pilot(t). Returns the sum of w r².

    The rows are complete and inside the edges. The pilot has 2 or 8 terms. No weights means weights of 1.
    """
    found = np.empty(_BATCH, np.int64)
    squares = 0.0
    for start in range(0, len(x), _BATCH):
        count = min(_BATCH, len(x) - start)
        part = 0.0
        _find_cells(x[start : start + count], edges, lookup, found)
        for i in range(count):
            row = np.uint64(start + i)
            cell = np.uint64(max(found[i], 0))
            t = (x[row] - frames[cell, 0]) * frames[cell, 1]
            powers = _powers(t)
            if pilot.shape[1] == 2:
                r = (y[row] - offset) - (pilot[cell, 0] + pilot[cell, 1] * t)
            else:
                r = (y[row] - offset) - total(powers * load(row_address(pilot, cell)))
            fourth = (t * t) * (t * t)
            w = weights[row] if len(weights) else 1.0
            at = row_address(moments, cell)
            store(at, load(at) + splat(w) * powers)
            store(
                at + VECTOR_BYTES, load(at + VECTOR_BYTES) + splat(w * (fourth * fourth)) * powers
            )
            store(at + 2 * VECTOR_BYTES, load(at + 2 * VECTOR_BYTES) + splat(w * r) * powers)
            part += w * r * r
        squares += part
    return squares


@kernel("contract")
def evaluate(
    x: Array, edges: Array, frames: Array, lookup: Array, series: Array, out: Array
) -> None:
    """Each x's polynomial, or NaN outside the edges. `series` holds 8 or 16 coefficients a cell."""
    found = np.empty(_BATCH, np.int64)
    for start in range(0, len(x), _BATCH):
        count = min(_BATCH, len(x) - start)
        _find_cells(x[start : start + count], edges, lookup, found)
        for i in range(count):
            row = np.uint64(start + i)
            cell = np.uint64(max(found[i], 0))
            t = (x[row] - frames[cell, 0]) * frames[cell, 1]
            terms = load(row_address(series, cell))
            if series.shape[1] > 8:
                terms = terms + splat(t**8) * load(row_address(series, cell) + VECTOR_BYTES)
            out[row] = total(terms * _powers(t)) if found[i] >= 0 else np.nan
