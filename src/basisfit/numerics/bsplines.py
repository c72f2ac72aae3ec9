"""B-splines on given breakpoints, with the end knots repeated."""

from functools import cache

import numpy as np

from basisfit.numerics import Array

_TABLE_STEPS = 2048
_STEPS_PER_BREAK = 16  # So that few steps hold a knot.
_gauss_rule = cache(np.polynomial.legendre.leggauss)


def local_values(breaks: Array, degree: int, x: Array) -> tuple[Array, Array]:
    """The first B-spline that is not zero at each x, and the (degree + 1, rows) values from it on.

    Outside the breakpoints they continue as straight lines.
    """
    inside = np.clip(x, breaks[0], breaks[-1])
    first = _intervals(breaks, inside)
    knots = np.pad(breaks, degree, mode="edge")
    behind = [inside - knots[degree - j :].take(first) for j in range(degree)]
    ahead = [knots[degree + 1 + j :].take(first) - inside for j in range(degree)]
    values = np.zeros((degree + 1, len(x)))
    values[0] = 1.0
    # The recurrence of Cox and de Boor (1972), from the right so as to work in place.
    for level in range(1, degree + 1):
        for j in range(level - 1, -1, -1):
            share = values[j] / (ahead[j] + behind[level - 1 - j])
            values[j + 1] += behind[level - 1 - j] * share
            np.multiply(ahead[j], share, out=values[j])
    beyond = x - inside
    if degree and beyond.any():
        left = np.minimum(beyond, 0.0) * (degree / (breaks[1] - breaks[0]))
        right = np.maximum(beyond, 0.0) * (degree / (breaks[-1] - breaks[-2]))
        values[:2] += [-left, left]
        values[-2:] += [-right, right]
    return first, values


def _intervals(breaks: Array, x: Array) -> Array:
    """As np.searchsorted gives them, but mostly by a table: unsorted x make a search mispredict."""
    if len(x) < 2 * _TABLE_STEPS:
        return np.searchsorted(breaks[1:-1], x, side="right")
    steps = max(_TABLE_STEPS, min(_STEPS_PER_BREAK * len(breaks), len(x) // 2))
    per_unit = steps / (breaks[-1] - breaks[0])
    # The same rounding as for x, so that a step with no knot in it has one interval.
    knot_steps = ((breaks[1:-1] - breaks[0]) * per_unit).astype(np.intp)
    counts = np.bincount(knot_steps, minlength=steps + 1)
    table = np.where(counts > 0, -1, counts.cumsum())
    found = table.take(((x - breaks[0]) * per_unit).astype(np.intp), mode="clip")
    doubtful = np.flatnonzero(found < 0)
    found[doubtful] = np.searchsorted(breaks[1:-1], x[doubtful], side="right")
    return found


def dense_values(first: Array, values: Array, count: int) -> Array:
    """Local values as a (rows, count) matrix."""
    matrix = np.zeros((count, len(first)))
    matrix[first + np.arange(len(values))[:, None], np.arange(len(first))] = values
    return matrix.T


def roughness(breaks: Array, degree: int) -> tuple[Array, int]:
    """A square K for the coefficients after the first, which is 0, and how many of its rows are free.

    The other rows of K @ coef have the mean square of the curve's second derivative as their sum
    of squares, on a range mapped to [-1, 1]; or of its slope, where the degree is 1.
    """
    mapped = (breaks - breaks[0]) / (breaks[-1] - breaks[0]) * 2 - 1
    order = min(degree, 2)
    count = len(breaks) + degree - 1
    derivatives = [np.eye(count)[:, 1:]]
    for lowered in range(degree, degree - order, -1):
        knots = np.pad(mapped, lowered - 1, mode="edge")
        gaps = knots[lowered:] - knots[:-lowered]
        derivatives.append(np.diff(derivatives[-1], axis=0) * (lowered / gaps)[:, None])
    points, shares = _gauss_rule(degree)
    half = np.diff(mapped)[:, None] / 2
    x = (mapped[:-1, None] + half * (points + 1)).ravel()
    design = dense_values(*local_values(mapped, degree - order, x), count - order)
    # The symmetric root gives each row its own stretch of x, whichever way x runs.
    design *= np.sqrt(half * shares / 2).reshape(-1, 1)
    sizes = np.linalg.norm(design, axis=0)
    design /= sizes  # Then B-splines are well conditioned on any knots.
    squares, axes = np.linalg.eigh(design.T @ design)
    root = (axes * np.sqrt(squares)) @ axes.T * sizes
    # Scaled so that a parabola, or a line, of variance 1 has roughness 1.
    rough = root @ derivatives[-1] / np.sqrt(45 if order == 2 else 3)
    return np.vstack([derivatives[1][: order - 1], rough]), order - 1


def walk(breaks: Array, degree: int) -> Array:
    """The coefficients after the first, for each independent step of a Brownian motion.

    The steps at the two ends are left out, so that its slope there is 0.
    """
    knots = np.pad(breaks, degree - 1, mode="edge")
    widths = (knots[degree:] - knots[:-degree]) / (breaks[-1] - breaks[0])
    return (np.tri(len(widths)) * np.sqrt(widths))[:, 1:-1]
