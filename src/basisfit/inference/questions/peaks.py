"""Where the curve is highest or lowest.

The place's interval inverts the test that the slope there is 0, which for a parabola is Fieller's
(1954) exact one. Its standard error is the delta method's: the slope's, over the curvature.
"""

from collections.abc import Callable
from typing import Any, Literal, TypeAlias, get_args

import numpy as np
from numpy.typing import ArrayLike

from basisfit.checks import one_of
from basisfit.errors import BasisfitError, warn
from basisfit.inference.fitted import FittedModel, Moments
from basisfit.inference.prediction.predictive import critical_value
from basisfit.inference.questions.axis import Axis, Given, axis_of, grid_size
from basisfit.inference.questions.blocks import cautions_at, in_blocks
from basisfit.inference.questions.estimate import Estimate, Peak, estimate_of, within_constraints
from basisfit.model.derivatives import moving_columns
from basisfit.numerics import Array

PeakKind: TypeAlias = Literal["max", "min"]

_LEVEL = 1e-7  # Of the curve's range: how closely a shape is met.


def peak(
    fitted: FittedModel,
    kind: PeakKind,
    *,
    within: ArrayLike | None,
    wrt: str | int | None,
    given: Given | None,
    level: float,
) -> Peak:
    one_of("kind", kind, get_args(PeakKind))
    axis = axis_of(fitted.reader, fitted.summary.ranges(), wrt, given)
    ends = axis.read(within) or axis.span()
    cautions_at(fitted, axis.inputs(np.array(ends))).report()
    targets = len(fitted.summary.offset)
    criticals = np.broadcast_to(critical_value(level, fitted.test_dof), targets)
    sides = fitted.sides(criticals)
    search = _Search(fitted, sides, axis, 1.0 if kind == "max" else -1.0, ends)
    value, stderr, lower, upper = np.transpose(
        [search.place(k, criticals[k]) for k in range(targets)]
    )
    if np.isin(value, ends).any():
        warn(
            f"The curve is {'highest' if kind == 'max' else 'lowest'} at an end of the range, so it has "
            "no peak there. Give within=(low, high) around one."
        )

    def height(side: FittedModel) -> Estimate:
        moments = search.at(value, 0, side)
        return estimate_of(fitted, Moments(*(each.diagonal() for each in moments)), level)

    def own(values: Array) -> Any:
        return (
            fitted.by_target(values)
            if values.dtype.kind == "f"
            else values[0 if fitted.reader.single_target else ...]
        )

    place = Estimate(
        own(axis.shown(value)), own(stderr), own(axis.shown(lower)), own(axis.shown(upper))
    )
    return fitted.styled(Peak(fitted.styled(place), within_constraints(fitted, criticals, height)))


class _Search:
    """`sign` makes the peak a maximum. A slope is clear where `sides`, if any, find it so too."""

    def __init__(
        self,
        fitted: FittedModel,
        sides: tuple[FittedModel, FittedModel] | None,
        axis: Axis,
        sign: float,
        ends: tuple[float, float],
    ) -> None:
        self._fitted = fitted
        self._sides = sides
        self._axis = axis
        self._sign = sign
        self._grid = np.linspace(*ends, grid_size(fitted.model, ends))
        self._heights = sign * self.at(self._grid, 0).estimate
        self._slopes = self.at(self._grid, 1)
        if not np.isfinite(self._heights).all():
            raise BasisfitError(
                "The curve is not defined over all of that range. Give a narrower within."
            )

    def at(self, x: Array, order: int, side: FittedModel | None = None) -> Moments:
        fitted = side or self._fitted
        design = fitted.summary.design

        def work(span: slice) -> Moments:
            inputs = self._axis.inputs(x[span])
            if not order:
                return fitted.linear(design.columns(inputs))
            columns, functions = moving_columns(design, inputs, self._axis.motion(x[span], order))
            return fitted.linear(functions, columns)

        moments = in_blocks(fitted, len(x), work, design.model.width)
        return moments.plus(self._axis.offset(x, order))

    def _errors(self, x: Array, usual: Moments, shift: int) -> Array:
        """Of the rise, downwards for a `shift` of -1 and upwards for 1."""
        if self._sides is None:
            return np.sqrt(usual.variance)
        side = self._sides[int(shift * self._sign > 0)]
        return np.sqrt(np.maximum(usual.variance, self.at(x, 1, side).variance))

    def place(self, k: int, critical: float) -> tuple[float, float, float, float]:
        """With its standard error and its limits. A limit that the data do not bound is infinite."""
        grid = self._grid
        rises = self._sign * self._slopes.estimate[:, k]
        below, above = (critical * self._errors(grid, self._slopes, way)[:, k] for way in (-1, 1))

        def rise(x: float, shift: int = 0) -> float:
            point = np.array([x])
            slope = self.at(point, 1)
            margin = shift and shift * critical * self._errors(point, slope, shift)[0, k]
            return self._sign * slope.estimate[0, k] + margin

        heights = self._heights[:, k]
        best = int(heights.argmax())
        end = 0 if heights[0] > heights[-1] else len(grid) - 1
        # A monotone shape that levels off has no peak.
        is_level = self._sides and heights[best] - heights[end] <= _LEVEL * np.ptp(heights)
        best = end if is_level else best
        cell = best if rises[best] > 0 else best - 1
        is_inside = 0 <= cell < len(grid) - 1 and not is_level
        x = _root(rise, grid[cell], grid[cell + 1]) if is_inside else grid[best]
        if np.isnan(below).all():
            return x, np.nan, np.nan, np.nan
        stderr = np.nan
        if is_inside:
            point = np.array([x])
            curvature = abs(self.at(point, 2).estimate[0, k])
            stderr = np.sqrt(self.at(point, 1).variance[0, k]) / curvature if curvature else np.nan
        before = np.flatnonzero((grid < x) & (rises > below))
        after = np.flatnonzero((grid > x) & (rises < -above))
        lower = -np.inf
        upper = np.inf
        if len(before):
            lower = _root(lambda at: rise(at, -1), grid[before[-1]], min(grid[before[-1] + 1], x))
        if len(after):
            upper = _root(lambda at: rise(at, 1), max(grid[after[0] - 1], x), grid[after[0]])
        return x, stderr, lower, upper


def _root(function: Callable[[float], float], low: float, high: float) -> float:
    """Or the nearer end, where the function does not fall through 0 between them."""
    from scipy.optimize import brentq

    if not function(low) > 0:
        return low
    if not function(high) < 0:
        return high
    return float(brentq(function, low, high, xtol=1e-14 * (high - low), disp=False))
