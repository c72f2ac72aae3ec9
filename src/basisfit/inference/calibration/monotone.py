"""Whether a curve keeps its direction, so that a reading has only one x."""

from typing import NamedTuple

import numpy as np

from basisfit.errors import BasisfitError
from basisfit.inference.calibration.inversion import first_turn, mean_along
from basisfit.inference.fitted import FittedModel
from basisfit.inference.questions.axis import Axis, grid_size

_ROUNDING = 1e-14  # Of the curve's values.


class Monotone(NamedTuple):
    """A stretch of a curve, by its ends."""

    low: float
    high: float
    at_low: float
    at_high: float
    is_straight: bool


def monotone(fitted: FittedModel, target: int, axis: Axis, ends: tuple[float, float]) -> Monotone:
    """Refuses a curve that turns, is flat or has a gap between these ends. It may pause."""
    low, high = ends
    size = grid_size(fitted.model, ends)
    grid = np.linspace(low, high, size)
    if low * high > 0:  # Standards that span decades have their detail at the small end.
        grid = np.union1d(grid, np.geomspace(low, high, size))
    with np.errstate(all="ignore"):
        values = mean_along(fitted, target, axis, grid)
    if not np.isfinite(values).all():
        place = grid[np.isfinite(values).argmin()]
        raise BasisfitError(f"The curve has no value at {axis.name} = {place:.6g}.")
    rounding = _ROUNDING * np.abs(values).max()
    if np.ptp(values) <= rounding:
        raise BasisfitError(f"The curve is flat, so a reading says nothing about {axis.name}.")
    if (turn := first_turn(values)) is not None:
        raise BasisfitError(
            f"The curve is not monotone: it turns at {axis.name} = {grid[turn]:.4g}, "
            f"so some readings have more than one {axis.name}."
        )
    line = np.interp(grid, ends, values[[0, -1]])
    is_straight = bool(np.abs(values - line).max() <= rounding)
    return Monotone(float(low), float(high), float(values[0]), float(values[-1]), is_straight)
