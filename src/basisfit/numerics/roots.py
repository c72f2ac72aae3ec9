"""Roots and minima of many functions at once, each in a bracket of its own.

SciPy's `elementwise` does the same, but each of its steps takes longer than a whole small fit.
"""

from collections.abc import Callable

import numpy as np

from basisfit.numerics import EPSILON, Array

_MOST_STEPS = 100
_ZOOM = np.linspace(0, 1, 33)
_ZOOMS = 5  # Each narrows a bracket 16-fold.


def roots(function: Callable[[Array, Array], Array], ends: Array, values: Array) -> Array:
    """By the method of Chandrupatla (1997), after one secant step.

    `ends` and their `values` are (2, functions). `function` takes points, and the numbers of the
    functions that they belong to. Where both values have one sign, the nearer end is returned.
    """
    new, other = ends
    at_new, at_other = values
    found = np.where(np.abs(at_new) <= np.abs(at_other), new, other)
    active = np.flatnonzero(np.sign(at_new) * np.sign(at_other) < 0)
    new, other, at_new, at_other = np.concatenate([ends, values])[:, active]
    last_step = np.abs(other - new)
    least_size = last_step * (new * other <= 0)  # A root near 0 has no digits of its own.
    share = at_new / (at_new - at_other)
    x = new + np.where(np.isnan(share), 0.5, share) * (other - new)
    for _ in range(_MOST_STEPS):
        if not len(active):
            break
        at_x = function(x, active)
        same = (at_x > 0) == (at_new > 0)
        dropped = np.where(same, [new, at_new], [other, at_other])
        other, at_other = np.where(same, [other, at_other], [new, at_new])
        new = x
        at_new = at_x
        width = other - new
        share, is_smooth = _inverse_quadratic(new, at_new, other, at_other, *dropped)
        step = np.where(is_smooth, share, 0.5 * (at_new != 0)) * width
        found[active] = x = new + step
        step = np.abs(step)
        # Where the steps shrink fast, their ratio tells the size of the next.
        error = np.where(is_smooth, np.minimum(step / last_step, 1.0), 1.0) * step
        last_step = step
        going = error > EPSILON * np.maximum(np.abs(x), least_size)
        if not going.all():
            active = active[going]
            state = np.array([x, new, other, at_new, at_other, last_step, least_size])
            x, new, other, at_new, at_other, last_step, least_size = state[:, going]
    return found


def _inverse_quadratic(
    a: Array, at_a: Array, b: Array, at_b: Array, c: Array, at_c: Array
) -> tuple[Array, Array]:
    """The root's share of the way from a to b, and whether the three points vouch for it."""
    rise = at_a - at_b
    whole_rise = at_c - at_b
    along = (a - b) / (c - b)
    up = rise / whole_rise
    is_smooth = np.abs(up - along) < up * (1 - up)
    share = at_a / whole_rise * (at_c / rise + (c - a) / (b - a) * at_b / (at_c - at_a))
    return share, is_smooth


def minima(function: Callable[[Array], Array], low: Array, high: Array) -> Array:
    """By finer and finer grids. `function` takes a row of points for each bracket."""
    for _ in range(_ZOOMS):
        spacing = (high - low) * _ZOOM[1]
        points = low[:, None] + (high - low)[:, None] * _ZOOM
        best = low + spacing * function(points).argmin(axis=1).clip(1, len(_ZOOM) - 2)
        low = best - spacing
        high = best + spacing
    return best
