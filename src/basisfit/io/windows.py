"""How far a window reaches back, and which rows it then holds."""

import re
from datetime import timedelta
from fractions import Fraction
from numbers import Integral
from typing import NamedTuple, TypeAlias

import numpy as np

from basisfit.errors import BasisfitError
from basisfit.numerics import Array

WindowOption: TypeAlias = int | str | timedelta | np.timedelta64 | None

_SECOND = 10**9  # In nanoseconds.
_DAY = 86_400 * _SECOND
_NANOSECONDS = {"ns": 1, "us": 10**3, "ms": 10**6, "s": _SECOND, "m": 60 * _SECOND}
_NANOSECONDS |= {"min": 60 * _SECOND, "h": 3600 * _SECOND, "d": _DAY, "w": 7 * _DAY}
_MONTHS = {"mo": 1, "q": 3, "y": 12}
_PART = re.compile(r"(\d{1,18}\.?\d*|\.\d+)\s*([a-zA-Z]*)\s*")
_OWN_UNITS = ("", "i")
_LONGEST = 250 * 365 * _DAY  # Nanoseconds in 64 bits reach a little further.
_ROUNDINGS = 2  # So that 0.3 - 0.1 is not taken to lie before 0.2.


class Bounds(NamedTuple):
    """Of each row's window, among the ordered rows."""

    starts: Array
    stops: Array
    full: Array


class Window(NamedTuple):
    """At most one of its lengths is given. With none, it expands."""

    text: str  # As results describe it.
    rows: int = 0
    span: float = 0.0  # In the units of a column of numbers.
    nanoseconds: int = 0
    months: int = 0

    @staticmethod
    def of(given: object) -> "Window":
        if given is None:
            return Window("an expanding window")
        window = None
        if isinstance(given, timedelta | np.timedelta64):
            window = _of_duration(given)
        elif isinstance(given, Integral) and not isinstance(given, bool):
            window = Window(f"windows of {int(given):,} rows", rows=min(int(given), 1 << 62))
        elif isinstance(given, str):
            window = _of_text(given.strip())
        if window is None or max(window[1:]) <= 0:
            raise BasisfitError(
                f'window is {given!r}; give a count of rows, a span such as "30d", or None to '
                f"expand. The units are {', '.join([*_NANOSECONDS, *_MONTHS])}, and i for those "
                "of a column of numbers."
            )
        if window.nanoseconds + window.months * 30 * _DAY > _LONGEST:
            raise BasisfitError(f"window is {given!r}; give at most 250 years, or None to expand.")
        return window

    @property
    def needs_dates(self) -> bool:
        return bool(self.nanoseconds or self.months)

    @property
    def is_span(self) -> bool:
        return bool(self.span) or self.needs_dates

    @property
    def expands(self) -> bool:
        return not (self.rows or self.is_span)

    def bounds(self, heads: Array, times: Array | None) -> Bounds:
        """The rows are in order of group and time. `heads` has the first row of each one's group.

        A span holds the times in (time - span, time]. Unless rows are counted, those that share a
        time share a window.
        """
        stops = np.arange(1, len(heads) + 1)
        if self.rows:
            starts = stops - self.rows
            return Bounds(np.maximum(starts, heads), stops, starts >= heads)
        if times is not None:
            last = np.ones(len(heads), bool)
            last[:-1] = (times[1:] != times[:-1]) | (heads[1:] != heads[:-1])
            stops = stops[last][last.cumsum() - last]
        if times is None or self.expands:
            return Bounds(heads, stops, np.ones(len(heads), bool))
        if not heads.any():
            starts = np.searchsorted(times, self._before(times), "right")
        else:  # A group and a time's rank make one key, so that one search serves all groups.
            distinct, ranks = np.unique(times, return_inverse=True)
            passed = np.searchsorted(distinct, self._before(distinct), "right")
            keys = heads * len(distinct)
            starts = np.searchsorted(keys + ranks, keys + passed[ranks])
        return Bounds(starts, stops, starts > heads)

    def _before(self, times: Array) -> Array:
        """The latest time that is outside each one's window."""
        if self.span:
            slack = _ROUNDINGS * np.spacing(np.abs(times) + self.span)
            edges = np.minimum(times - self.span + slack, np.nextafter(times, -np.inf))
            return np.maximum.accumulate(edges)
        tick = np.timedelta64(1, "ns" if times.dtype == "M8[ns]" else "us")
        if self.months:  # A day that the earlier month lacks stands for that month's end.
            month = times.astype("M8[M]")
            earlier = month - np.timedelta64(self.months, "M")
            end = earlier + np.timedelta64(1, "M") - tick
            times = np.minimum(earlier + (times - month), end)
        return times + tick * (np.timedelta64(-self.nanoseconds, "ns") // tick)


def _of_duration(given: timedelta | np.timedelta64) -> Window | None:
    if isinstance(given, timedelta):
        length = given // timedelta(microseconds=1) * 1000 + getattr(given, "nanoseconds", 0)
        return Window(f"windows of {given}", nanoseconds=length)
    unit = {"M": "mo"}.get(name := np.datetime_data(given.dtype)[0], name)
    return _of_text(f"{given.astype(np.int64)}{unit}")


def _of_text(text: str) -> Window | None:
    parts = _PART.findall(text)
    if not parts or _PART.sub("", text):
        return None
    window = Window(f"windows of {text}")
    if len(parts) == 1 and parts[0][1] in _OWN_UNITS:
        return window._replace(span=float(parts[0][0]))
    for number, spelling in parts:
        unit = spelling if spelling == "M" else spelling.lower()  # M may be minutes or months.
        if unit in _MONTHS and number.isdecimal():
            window = window._replace(months=window.months + int(number) * _MONTHS[unit])
        elif unit in _NANOSECONDS:
            length = round(Fraction(number) * _NANOSECONDS[unit])
            window = window._replace(nanoseconds=window.nanoseconds + length)
        else:
            return None
    return window
