"""Calibration: from readings back to x, by inverting the curve and its prediction band.

The estimate solves mean(x) = y. The inversion interval (Fieller 1954, JRSS B 16, 175-185) is the
stretch around it where |mean(x) - y| <= half_width(x). A grid brackets each root, which is then refined.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from basisfit.errors import BasisfitError, ExtrapolationWarning, counted, warn
from basisfit.inference.calibration.band import Band, Readings, exits
from basisfit.numerics import Array
from basisfit.numerics.roots import minima, roots
from basisfit.numerics.threads import spans
from basisfit.tabulate import Parts, Tabular

_OUTSIDE = np.geomspace(1e-4, 1e12, 700)  # The grid beyond each end, in ranges of the data.
_TOWARDS_EDGE = np.geomspace(1e-12, 1, 240)[:-1]  # As shares of the way from a domain's edge.
_EDGE_POINTS = 256
_EDGE_ROUNDS = 7  # They place the edge to the last digit.
_FAR = 0.6  # From the middle of the data, in ranges: a tenth of the range outside.
_READINGS_AT_ONCE = 1 << 14
_FLAT = 1e-10  # Of a monotone curve's rise: a smaller change is the solver's rounding.
_ROUNDING = 1e-15
_STALLED = 1e-6  # Of its mean slope.


class _Inversion(NamedTuple):
    x: Array
    lower: Array
    upper: Array


class Inversion(Tabular, _Inversion):
    """The x behind each reading, as `Fit.invert` gives it. Each array has the readings' shape.

    Attributes
    ----------
    x : ndarray
        Where the curve equals the reading. NaN where it never does.
    lower, upper : ndarray
        The ends of the stretch around `x` whose prediction band holds the reading. An end is
        infinite where the band never leaves the reading.

    Examples
    --------
    >>> fit = bf.fit([1, 2, 3, 4, 5], [1.1, 1.9, 3.2, 3.9, 4.8])
    >>> np.round(fit.invert(3.0), 1)
    array([3. , 2.4, 3.6])
    """

    def _parts(self) -> Parts:
        return {}, self._asdict()


@dataclass(frozen=True)
class Misses:
    """Readings that deserve a warning, counted over any number of curves and batches."""

    unmet: int = 0
    far: int = 0

    def __add__(self, other: "Misses") -> "Misses":
        return Misses(self.unmet + other.unmet, self.far + other.far)

    def report(self) -> None:
        if self.unmet:
            warn(
                f"The curve does not reach {counted(self.unmet, 'reading')} in this range, "
                "so x is NaN there."
            )
        if self.far:
            warn(
                f"Extrapolating a curve for {counted(self.far, 'reading')}, "
                "more than a tenth of its range outside the data.",
                ExtrapolationWarning,
            )


class _Piece(NamedTuple):
    """A stretch of the grid over which the curve is monotone."""

    start: int
    sign: int
    rising: Array  # The curve there, times the sign.

    @staticmethod
    def of(values: Array, start: int, stop: int) -> "_Piece":
        sign = 1 if values[stop] >= values[start] else -1
        return _Piece(start, sign, sign * values[start : stop + 1])

    def cells(self, readings: Array) -> Array:
        """The grid cell of each reading, or -1."""
        wanted = self.sign * readings
        met = (self.rising[0] <= wanted) & (wanted <= self.rising[-1]) & (len(self.rising) > 1)
        return np.where(met, self.start + self.rising[1:].searchsorted(wanted), -1)


@dataclass
class Calibration:
    """A curve of one input to invert: over the data's range, or only `within` another."""

    mean: Callable[[Array], Array]
    band: Callable[[Array], Band]
    low: float  # Of the data.
    high: float
    curved: bool
    within: tuple[float, float] | None
    detail: int  # Grid points over the data.
    direction: int = 0  # 1 or -1 for a curve that is held to rise or to fall over the data.

    @cached_property
    def _grid(self) -> Array:
        """Over the data and far beyond, with the curve's turning points among its points."""
        width = self.high - self.low
        ranges = filter(None, [(self.low, self.high), self.within])
        inside = [np.linspace(*ends, self.detail) for ends in ranges]
        outside = width * _OUTSIDE
        grid = np.unique(np.concatenate([self.low - outside, *inside, self.high + outside]))
        values = self.mean(grid)
        if len(edges := np.flatnonzero(np.diff(np.isfinite(values)))):
            near = [self._towards_edge(*grid[k : k + 2]) for k in edges[[0, -1]][: len(edges)]]
            grid = np.union1d(grid, np.concatenate(near))
            values = self.mean(grid)
        defined = np.isfinite(values)
        grid = grid[defined]
        slopes = np.sign(np.diff(values[defined]))
        turns = np.flatnonzero(slopes[:-1] * slopes[1:] < 0)
        if self.direction:  # Further out, the rounding in a flat end's slope would tell.
            return grid[np.abs(grid - self.low) < width / _STALLED]
        if not len(turns):
            return grid
        signs = slopes[turns + 1, None]
        return np.union1d(grid, minima(lambda x: signs * self.mean(x), *grid[[turns, turns + 2]]))

    def _towards_edge(self, left: float, right: float) -> Array:
        """Points that close in on where the curve ceases, as log(x) does at 0, between these two."""
        from_left = np.isfinite(self.mean(np.array([left])))[0]
        start, beyond = (left, right) if from_left else (right, left)
        edge = start
        for _ in range(_EDGE_ROUNDS):
            points = np.linspace(edge, beyond, _EDGE_POINTS)
            first_beyond = max(int(np.isfinite(self.mean(points)).argmin()), 1)
            edge, beyond = points[first_beyond - 1 : first_beyond + 1]
        return edge + (start - edge) * _TOWARDS_EDGE

    @cached_property
    def _on_grid(self) -> Band:
        """An unknown margin holds every reading."""
        mean, *margins = self.band(self._grid)
        return Band(mean, *np.fmin(margins, np.inf))

    @cached_property
    def _has_limits(self) -> bool:
        return bool(np.isfinite(self._on_grid.limits(1.0)).any())

    @cached_property
    def _ends(self) -> tuple[int, int]:
        """The first and last grid points of the stretch that is searched."""
        low, high = self.within or (self.low, self.high)
        return int(self._grid.searchsorted(low)), int(self._grid.searchsorted(high, "right")) - 1

    @cached_property
    def _pieces(self) -> list[_Piece]:
        first, last = self._ends
        values = self._on_grid.mean
        slopes = np.sign(np.diff(values[first : last + 1]))
        moving = np.flatnonzero(slopes)
        if not len(moving):
            raise _flat_curve()
        turns = moving[1:][np.diff(slopes[moving]) != 0] + first
        return [_Piece.of(values, *ends) for ends in pairwise([first, *turns, last])]

    @cached_property
    def _continuations(self) -> tuple[_Piece, _Piece]:
        """On each side of the data, as far as the curve keeps its direction."""
        first, last = self._ends
        values = self._on_grid.mean
        slopes = np.sign(np.diff(values))
        before = np.flatnonzero(slopes[:first] != slopes[first])
        after = np.flatnonzero(slopes[last:] != slopes[last - 1])
        start = before[-1] + 1 if len(before) else 0
        stop = last + after[0] if len(after) else len(values) - 1
        return _Piece.of(values, start, first), _Piece.of(values, last, stop)

    def invert(self, readings: Readings) -> Array:
        """(3, readings): x and its lower and upper limits."""
        found = np.full((3, len(readings.values)), np.nan)
        low, high = self.within or (self.low, self.high)
        is_held = self.direction and self.low <= low and high <= self.high
        for span in spans(len(readings.values), _READINGS_AT_ONCE):
            some = readings.at(span)
            cells, middles = (
                self._on_monotone(some) if is_held else (self._cells(some.values), None)
            )
            met = np.flatnonzero(cells >= 0)
            x, lower, upper = self._solve(some.at(met), cells[met])
            if middles is not None:
                x = np.where(np.isnan(middles[met]), x, middles[met])
            found[:, span.start + met] = x, np.minimum(lower, x), np.maximum(upper, x)
        if not self._has_limits:
            found[1:] = np.nan
        return found

    def _solve(self, readings: Readings, cells: Array) -> Array:
        """Where each reading meets the mean in its cell, and the band's edge on either side."""
        grid = self._grid
        below, above = exits(self._on_grid, readings, cells)
        # For each root, a grid point beyond it and one before it.
        outer = np.array([cells, below, above])
        bounded = (outer >= 0) & (outer < len(grid))
        inner = np.array([cells + 1, below + 1, above - 1])[bounded]
        kinds, rows = bounded.nonzero()
        points = np.array([outer[bounded], inner])
        values, variances = readings.at(rows)
        at_ends = self._on_grid.at(points)
        # The estimate lies on the mean, and a limit on the edge that the reading passes.
        signs = np.sign(values - at_ends.mean[0]) * (kinds > 0)

        def gap(x: Array, which: Array) -> Array:
            return self.band(x).side(signs[which], variances[which]) - values[which]

        found = np.where(outer < 0, -np.inf, np.inf)
        found[bounded] = roots(gap, grid[points], at_ends.side(signs, variances) - values)
        return found

    def _on_monotone(self, readings: Readings) -> tuple[Array, Array]:
        """Each reading's cell; and the middle of a flat stretch at its level, or NaN.

        One past the curve's reach gives the nearest end, or the middle of a flat stretch there, if
        the band holds it: half the blanks of a calibration that starts flat are such readings.
        """
        grid = self._grid
        first, last = self._ends
        values = self._on_grid.mean
        rising = self.direction * values
        wanted = self.direction * readings.values
        rise = rising[last] - rising[first]
        slack = _FLAT * rise + _ROUNDING * np.abs(values[[first, last]]).max()
        if not rise > slack:
            raise _flat_curve()
        if self.within is None:  # Beyond the data, for as long as the curve goes on rising.
            slopes = np.diff(rising) / np.diff(grid)
            stalls = np.flatnonzero(slopes <= _STALLED * rise / (self.high - self.low))
            first = int(stalls[stalls < first].max(initial=-1)) + 1
            last = int(stalls[stalls >= last].min(initial=len(grid) - 1))
        levels = np.maximum.accumulate(rising[first : last + 1])
        reached = np.clip(wanted, levels[0], levels[-1])
        start = first + np.searchsorted(levels, reached - slack)
        stop = first + np.searchsorted(levels, reached + slack, "right") - 1
        cells = np.where(stop > start, -1, _Piece(first, 1, levels).cells(wanted))
        middles = np.full(len(cells), np.nan)
        rest = np.flatnonzero((cells < 0) & ~np.isnan(wanted))
        if len(rest):
            x = (grid[start[rest]] + grid[stop[rest]]) / 2
            held = ~(self.band(x).excess(*readings.at(rest)) > slack)
            middles[rest[held]] = x[held]
            cells[rest[held]] = grid.searchsorted(x[held]).clip(1) - 1
        return cells, middles

    def _cells(self, readings: Array) -> Array:
        """The one grid cell where the curve meets each reading, or -1."""
        grid = self._grid
        first, *others = self._pieces
        cells = first.cells(readings)
        for piece in others:
            here = piece.cells(readings)
            # A reading at a turning point is one root, though two pieces share it.
            twice = (here >= 0) & (cells >= 0) & (piece.sign * readings != piece.rising[0])
            if twice.any():
                row = twice.argmax()
                raise BasisfitError(
                    f"The curve gives {readings[row]:g} at several x, such as {grid[cells[row]]:.4g} and "
                    f"{grid[here[row]]:.4g}. Pick one with within=(low, high) (--within)."
                )
            cells = np.maximum(cells, here)
        if self.within is None and (unmet := cells < 0).any():
            left, right = (piece.cells(readings[unmet]) for piece in self._continuations)
            if len(both := readings[unmet][(left >= 0) & (right >= 0)]):
                raise BasisfitError(
                    f"The curve gives {both[0]:g} on both sides of the data. "
                    "Pick one with within=(low, high) (--within)."
                )
            cells[unmet] = np.maximum(left, right)
        return cells

    def misses(self, readings: Array, x: Array) -> Misses:
        far = np.abs(x - (self.low + self.high) / 2) > _FAR * (self.high - self.low)
        unmet = np.isnan(x) & ~np.isnan(readings)
        return Misses(int(np.count_nonzero(unmet)), self.curved * int(np.count_nonzero(far)))


def _flat_curve() -> BasisfitError:
    return BasisfitError("The curve is flat over this range, so a reading says nothing about x.")
