"""Compiled passes over one input, cut into cells that each hold a polynomial of degree 7."""

import numpy as np

from basisfit.numerics import Array
from basisfit.numerics.compiled import kernel

_BATCH = 512


@kernel()
def _find_cells(x: Array, edges: Array, lookup: Array, found: Array) -> None:
    """Each x's cell, or -1 outside the edges and for NaN."""
    low, high = edges[0], edges[-1]
    per_unit = (len(lookup) - 2) / (high - low)
    last = len(edges) - 2
    for i in range(len(x)):
        value = x[i]
        if not low <= value <= high:
            found[i] = -1
            continue
        step = np.uint64((value - low) * per_unit)
        first, final = lookup[step], lookup[step + np.uint64(1)]
        while final - first > 1:
            middle = (first + final + 1) >> 1
            if value >= edges[middle]:
                first = middle
            else:
                final = middle - 1
        found[i] = min(first + (value >= edges[np.uint64(first + 1)]), last)


@kernel("contract")
def _horner(series: Array, cell: int, t: float) -> float:
    total = 0.0
    for power in range(7, -1, -1):
        total = total * t + series[np.uint64(cell), power]
    return total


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
) -> None:
    """Per cell, add w t^0…t^14, w r² and w r t^0…t^7, where r = y - offset - pilot(t).

    The rows are complete and inside the edges. No weights means weights of 1.
    """
    found = np.empty(_BATCH, np.int64)
    for start in range(0, len(x), _BATCH):
        count = min(_BATCH, len(x) - start)
        _find_cells(x[start : start + count], edges, lookup, found)
        for i in range(count):
            row, cell = np.uint64(start + i), np.uint64(max(found[i], 0))
            t = (x[row] - frames[cell, 0]) * frames[cell, 1]
            r = (y[row] - offset) - _horner(pilot, cell, t)
            w = weights[row] if len(weights) else 1.0
            t2 = t * t
            t4 = t2 * t2
            powers = (1.0, t, t2, t2 * t, t4, t4 * t, t4 * t2, t4 * t2 * t)
            upper, weighted = w * (t4 * t4), w * r
            for power in range(8):
                moments[cell, power] += w * powers[power]
            for power in range(7):
                moments[cell, 8 + power] += upper * powers[power]
            moments[cell, 15] += weighted * r
            for power in range(8):
                moments[cell, 16 + power] += weighted * powers[power]


@kernel("contract")
def evaluate(
    x: Array, edges: Array, frames: Array, lookup: Array, series: Array, out: Array
) -> None:
    """Each x's polynomial, or NaN outside the edges. `series` holds 8 or 16 coefficients a cell."""
    found = np.empty(_BATCH, np.int64)
    upper = series[:, 8:]
    for start in range(0, len(x), _BATCH):
        count = min(_BATCH, len(x) - start)
        _find_cells(x[start : start + count], edges, lookup, found)
        for i in range(count):
            row, cell = np.uint64(start + i), np.uint64(max(found[i], 0))
            t = (x[row] - frames[cell, 0]) * frames[cell, 1]
            value = _horner(series, cell, t)
            if series.shape[1] > 8:
                value += t**8 * _horner(upper, cell, t)
            out[row] = value if found[i] >= 0 else np.nan
