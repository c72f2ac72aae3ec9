"""The area under the curve, by adaptive Gauss-Legendre quadrature of its working columns.

Panels end at a spline's knots, so each holds polynomials, for which the rule is exact.
"""

import numpy as np
from numpy.typing import ArrayLike

from basisfit.checks import confidence_level
from basisfit.errors import BasisfitError
from basisfit.inference.fitted import FittedModel, Moments
from basisfit.inference.questions.axis import Axis, Given, axis_of
from basisfit.inference.questions.blocks import cautions_at
from basisfit.inference.questions.estimate import Estimate, estimate_of
from basisfit.numerics import EPSILON, Array
from basisfit.numerics.threads import spans

_POINTS = 12
# Over the data, and one more for each column, so that no bump lies between points.
_FIRST_PANELS = 16
_TOLERANCE = 1e-13  # Of the integral of a column's size.
_ROUNDINGS = 8
_NARROW = 1e-11  # Of the range. Only at a pole does such a panel hold the next share of the size.
_POLE_SHARE = 1e-3
_MOST_GROWTH = 1.05
_MOST_HALVINGS = 100
_MOST_PANELS = 1_000_000
_BLOCK_ENTRIES = 1 << 20
_LIMITS_AT_A_TIME = 20_000


def integral(
    fitted: FittedModel,
    low: ArrayLike,
    high: ArrayLike,
    *,
    wrt: str | int | None,
    given: Given | None,
    level: float,
) -> Estimate:
    confidence_level(level)
    axis = axis_of(fitted.reader, fitted.summary.ranges(), wrt, given)
    limits = [axis.numbers(low, "low"), axis.numbers(high, "high")]
    try:
        ends = np.array(np.broadcast_arrays(*limits))
    except ValueError:
        raise BasisfitError(
            f"low has the shape {limits[0].shape} and high {limits[1].shape}. Give as many of each, or one."
        ) from None
    if not ends.size or not np.isfinite(ends).all():
        raise BasisfitError(
            "low and high must be finite, and not empty. Give the limits of the area."
        )
    pairs = ends.reshape(2, -1)
    cautions_at(fitted, axis.inputs(np.array([pairs.min(), pairs.max()]))).report()
    parts = [
        _areas(fitted, axis, pairs[:, span]) for span in spans(pairs.shape[1], _LIMITS_AT_A_TIME)
    ]
    moments = Moments(*map(np.concatenate, zip(*parts, strict=True)))
    return estimate_of(fitted, moments, level, ends.shape[1:])


def _areas(fitted: FittedModel, axis: Axis, pairs: Array) -> Moments:
    edges = np.union1d(pairs, _inner_edges(fitted, axis, pairs.min(), pairs.max()))
    running = np.cumsum(_integrated(fitted, axis, edges), axis=0)
    running = np.pad(running, ((1, 0), (0, 0)))
    low, high = running[np.searchsorted(edges, pairs)]
    areas = high - low
    return fitted.linear(areas[:, :-1]).plus(areas[:, -1])


def _inner_edges(fitted: FittedModel, axis: Axis, low: float, high: float) -> Array:
    own = [feature for feature, used in fitted.model.features if used == [axis.plain]]
    waves = (high - low) * max((feature.highest_frequency() for feature in own), default=0)
    if waves > _MOST_PANELS / 4:
        raise BasisfitError(
            f"The range holds {waves:.2g} waves, too many to integrate. Give a shorter one."
        )
    local = sum(feature.size for feature, _ in fitted.model.features if not feature.is_categorical)
    candidates = np.concatenate(
        [
            np.linspace(low, high, int(waves) + 2),
            np.linspace(*(axis.extent or (low, high)), _FIRST_PANELS + local),
            *(feature.breakpoints() for feature in own),
            axis.path.corners(low, high) if axis.path else (),
        ]
    )
    return candidates[(low < candidates) & (candidates < high)]


def _integrated(fitted: FittedModel, axis: Axis, edges: Array) -> Array:
    """For each panel, of each column and then the offset. One is halved until none changes."""
    totals = np.zeros((len(edges) - 1, fitted.model.width + 1))
    owners = np.arange(len(totals))
    low = edges[:-1]
    high = edges[1:]
    whole, sizes, _ = _by_gauss(fitted, axis, low, high)
    total_sizes = sizes.sum(axis=0)
    allowed = _TOLERANCE * total_sizes
    narrow = _NARROW * (edges[-1] - edges[0])
    for _ in range(_MOST_HALVINGS):
        if not len(low):
            return totals
        at_poles = (high - low < narrow)[:, None] & (sizes > _POLE_SHARE * total_sizes)
        whole = np.where(at_poles, np.inf, whole)
        if len(low) > _MOST_PANELS or not np.isfinite(whole).all():
            break
        middle = low + (high - low) / 2
        low = np.r_[low, middle]
        high = np.r_[middle, high]
        halves, half_sizes, rounding = _by_gauss(fitted, axis, low, high)
        better = np.add(*np.split(halves, 2))
        done = (np.abs(better - whole) <= allowed + np.add(*np.split(rounding, 2))).all(axis=1)
        # The two sides of a pole may cancel, but their size keeps growing.
        growth = np.add(*np.split(half_sizes, 2)) - _MOST_GROWTH * sizes
        done &= (growth <= _POLE_SHARE * total_sizes).all(axis=1)
        np.add.at(totals, owners[done], better[done])
        going = np.tile(~done, 2)
        owners = np.tile(owners, 2)[going]
        low = low[going]
        high = high[going]
        whole = halves[going]
        sizes = half_sizes[going]
    place = axis.shown(low[np.isfinite(whole).all(axis=1).argmin()])
    raise BasisfitError(
        f"The curve has no finite area there: it is undefined or unbounded near {axis.name} = "
        f"{place}. Give other limits."
    )


def _by_gauss(fitted: FittedModel, axis: Axis, low: Array, high: Array) -> Array:
    """For each panel and column: the integral, that of its size, and what rounding can change it by."""
    points, weights = np.polynomial.legendre.leggauss(_POINTS)
    width = fitted.model.width + 1
    found = np.empty((3, len(low), width))
    for span in spans(len(low), max(_BLOCK_ENTRIES // (_POINTS * width), 1)):
        half = (high[span] - low[span])[:, None] / 2
        x = low[span, None] + half * (1 + points)
        columns = fitted.summary.design.columns(axis.inputs(x.ravel()))
        values = np.column_stack([columns, axis.offset(x.ravel())]).reshape(*x.shape, width)
        found[0, span] = half * (weights @ values)
        found[1, span] = half * (weights @ np.abs(values))
        found[2, span] = (
            _ROUNDINGS * EPSILON * np.abs(x).max(axis=1, keepdims=True) * np.ptp(values, axis=1)
        )
    return found
