"""Working columns of one input, as a polynomial of degree 7 in each of many short cells.

A pass over the rows then costs the same for any smooth basis, however wide.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from basisfit.model.design import Design
from basisfit.numerics import Array

ORDER = 8
_MAX_ENTRIES = 4_000_000
_LOOKUP_PER_CELL = 8
_LEAST_ROWS_PER_CELL = 12 * ORDER  # On average. A cell costs as much as ORDER rows of a QR.
_CELLS_PER_SQUARED_DEGREE = 32  # A polynomial's slope can grow as its degree squared (Markov).
_LEAST_FLOATS_PER_CELL = 1024
_EQUAL_CELLS = 1e-15  # Of the range: edges this near to even steps need no lookup.
_CELLS_PER_PIECE = 6  # So that a spline varies little within one.
# Chebyshev points, then an end, where interpolation through them errs most.
_POINTS = np.append(np.cos(np.pi * (np.arange(ORDER) + 0.5) / ORDER), 1.0)


class Grid(NamedTuple):
    """Cells as compiled kernels take them. Within one, t = (x - middle) * stretch is in [-1, 1]."""

    edges: Array
    frames: Array  # (cells, 2): middle and stretch
    lookup: Array  # The first cell that each of many equal steps of x may fall in. Empty for equal cells.


class CellSeries(NamedTuple):
    """Each working column's Chebyshev interpolant in each cell."""

    grid: Grid
    series: Array  # (ORDER, cells, width): coefficients of 1, t, t², …
    errors: Array  # (cells, width): what each series misses

    @staticmethod
    def of(
        design: Design,
        low: float,
        high: float,
        rows: int,
        fineness: int = 1,
        columns: Callable[[Array], Array] | None = None,
    ) -> "CellSeries | None":
        """None where the basis is not known to be smooth, or where cells would not save work.

        `columns` stand in for the design's own, as their derivatives do.
        """
        if not (design.model.features or columns):  # Compiled tiles are quicker for plain powers.
            return None
        most = min(rows // _LEAST_ROWS_PER_CELL, _MAX_ENTRIES // (ORDER * design.model.width))
        edges = _edges(design, low, high, fineness, most)
        if edges is None:
            return None
        half = np.diff(edges) / 2
        middle = edges[:-1] + half
        x = np.minimum(middle + half * _POINTS[:, None], np.nextafter(edges[1:], -np.inf))
        t = (x - middle) * (1 / half)  # Where the points lie after rounding.
        values = np.ascontiguousarray((columns or design.columns)(x.reshape(-1, 1)))
        series, errors = _interpolate(t[:, :, None], values.reshape(*x.shape, -1))
        steps = np.linspace(low, high, _LOOKUP_PER_CELL * len(half) + 1)
        lookup = np.searchsorted(edges[1:-1], np.append(steps, high), side="right")
        if np.abs(edges - steps[::_LOOKUP_PER_CELL]).max() < _EQUAL_CELLS * (high - low):
            lookup = lookup[:0]
        return CellSeries(Grid(edges, np.column_stack([middle, 1 / half]), lookup), series, errors)


def _edges(design: Design, low: float, high: float, fineness: int, most: int) -> Array | None:
    model = design.model
    widths = [feature.cell_width() for feature, _ in model.features if len(model.inputs) == 1]
    if len(model.inputs) != 1 or None in widths or not low < high:
        return None
    degree = max(model.layout.column_degrees)
    width = min((w for w in widths if w is not None), default=high - low) / degree
    if degree > 1:
        width = min(width, (high - low) / (_CELLS_PER_SQUARED_DEGREE * degree**2))
    inside = {b for feature, _ in model.features for b in feature.breakpoints() if low < b < high}
    breaks = np.array([low, *sorted(inside), high])
    counts = np.maximum(np.ceil(np.diff(breaks) * fineness / width), _CELLS_PER_PIECE * fineness)
    if counts.sum() > most:
        return None
    positions = np.append(0, np.cumsum(counts))
    edges = np.interp(np.arange(positions[-1] + 1), positions, breaks)
    spacing = np.spacing(np.maximum(abs(edges[:-1]), abs(edges[1:])))
    return edges if (np.diff(edges) > _LEAST_FLOATS_PER_CELL * spacing).all() else None


def _interpolate(t: Array, values: Array) -> tuple[Array, Array]:
    """Björck and Pereyra's method (1970), in place: divided differences, then powers."""
    for level in range(1, ORDER + 1):
        for i in range(ORDER, level - 1, -1):
            values[i] -= values[i - 1]
            values[i] /= t[i] - t[i - level]
    errors = np.abs(values[ORDER] * np.prod(t[ORDER] - t[:ORDER], axis=0))
    for level in range(ORDER - 2, -1, -1):
        for i in range(level, ORDER - 1):
            values[i] -= t[level] * values[i + 1]
    return values[:ORDER], errors
