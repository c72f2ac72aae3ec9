"""A bicubic spline as products of |u - knot|³, which fit in a spreadsheet's formula."""

from math import floor, log10
from typing import NamedTuple

import numpy as np

from basisfit.bases.expression import Expression, Sheet, Side, shifted
from basisfit.numerics import Array

_MOST_CANCELLATION = 1e6  # The size of the terms, in heights of the surface. Leaves 9 digits of 15.


class Cubes(NamedTuple):
    """|u - knot|³ for each knot, continued as straight lines outside (low, high).

    Four knots are at or beyond the ends, where their functions span the cubic polynomials.
    """

    operand: Expression  # u
    low: float
    high: float
    knots: Array


def as_cubes(sheet: Sheet) -> tuple[Cubes, Cubes, Array] | None:
    """Each direction's functions, and the weights of their products. None if too many digits cancel."""
    (down, rows, left), (across, columns, right) = map(_collocated, sheet.sides)
    weights = np.linalg.solve(right, np.linalg.solve(left, sheet.on_grid(rows, columns)).T).T
    size = np.sqrt(np.square(left) @ np.square(weights) @ np.square(right).T).max()
    return (down, across, weights) if size <= _MOST_CANCELLATION * sheet.height else None


def _collocated(side: Side) -> tuple[Cubes, Array, Array]:
    """The functions, Greville's points, which determine a spline, and the functions' values there."""
    breaks = np.array(side.breaks)
    width = breaks[-1] - breaks[0]
    origin = round(float(breaks[0] + width / 2), 2 - floor(log10(width)))
    moved = breaks - origin
    knots = np.array([moved[0] - width, *moved, moved[-1] + width])
    points = origin + np.convolve(np.pad(moved, 2, mode="edge"), np.ones(3) / 3, mode="valid")
    cubes = Cubes(shifted(side.operand, origin), moved[0], moved[-1], knots)
    return cubes, points, np.abs((points - origin)[:, None] - knots) ** 3
