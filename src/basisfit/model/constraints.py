"""The options `through` and `bounds`: as they are given, checked, and typed on the command line."""

from collections.abc import Mapping, Sequence
from datetime import date
from math import inf, isfinite
from numbers import Real
from typing import Any, TypeAlias

import numpy as np

from basisfit.errors import BasisfitError

Point: TypeAlias = tuple[float | str, float]  # A date is text.
Limits: TypeAlias = tuple[float | None, float | None]
Bounds: TypeAlias = Limits | Mapping[str, Limits]


def checked_through(name: str, through: Any) -> tuple[Point, ...]:
    if isinstance(through, np.ndarray):
        through = through.tolist()
    points = [through] if _is_point(through) else through
    if not isinstance(points, list | tuple) or not all(map(_is_point, points)):
        raise BasisfitError(f"{name} is {through!r}; give finite points (x, y), as in [(0, 0)].")
    return tuple((float(x) if isinstance(x, Real) else str(x), float(y)) for x, y in points)


def _is_point(point: Any) -> bool:
    if not _is_pair(point):
        return False
    x, y = point
    return (_is_finite(x) or isinstance(x, str | date | np.datetime64)) and _is_finite(y)


def _is_pair(value: object) -> bool:
    return isinstance(value, list | tuple | np.ndarray) and len(value) == 2


def _is_finite(value: object) -> bool:
    return isinstance(value, Real) and isfinite(value)


def checked_bounds(name: str, bounds: Any) -> Bounds:
    """With None for an open end."""
    if isinstance(bounds, list | tuple) and bounds and all(isinstance(b, Mapping) for b in bounds):
        bounds = {key: limits for each in bounds for key, limits in each.items()}
    if isinstance(bounds, Sequence) and len(bounds) == 1 and _is_pair(bounds[0]):
        bounds = bounds[0]  # The command line repeats its flag.
    if not isinstance(bounds, Mapping):
        return _limits(name, bounds)
    return {str(key): _limits(f"{name}[{key!r}]", limits) for key, limits in bounds.items()}


def _limits(name: str, limits: Any) -> Limits:
    if _is_pair(limits) and all(end is None or isinstance(end, Real) for end in limits):
        low, high = closed(limits)
        if low <= high and low < inf and high > -inf:
            return low if isfinite(low) else None, high if isfinite(high) else None
    raise BasisfitError(
        f"{name} is {limits!r}; give (low, high) with None for an open end, as in (0, None), "
        'or such pairs by name, as in {"x": (0, 1)}.'
    )


def closed(limits: Limits) -> tuple[float, float]:
    low, high = limits
    return -inf if low is None else float(low), inf if high is None else float(high)


def parsed_point(text: str) -> Point:
    """X,Y"""
    x, y = text.split(",")
    try:
        return float(x), float(y)
    except ValueError:
        return x.strip(), float(y)


def parsed_bounds(text: str) -> Bounds:
    """LOW,HIGH or NAME=LOW,HIGH, where an end may be left empty."""
    name, _, ends = text.rpartition("=")
    low, high = (float(end) if end.strip() else None for end in ends.split(","))
    return {name.strip(): (low, high)} if name else (low, high)
