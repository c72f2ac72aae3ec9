"""Calibration: from readings back to x, by inverting the curve and its prediction band.

The estimate solves mean(x) = y. The inversion interval (Fieller 1954, JRSS B 16, 175-185) is the
stretch around it where |mean(x) - y| <= half_width(x). A grid brackets each root, which is then refined.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from basisfit.errors import BasisfitError, ExtrapolationWarning, counted, warn
from basisfit.numerics import Array
from basisfit.tabulate import Parts, Tabular

_OUTSIDE = np.geomspace(1e-4, 1e12, 700)  # The grid beyond each end, in ranges of the data.
_FAR = 0.6  # From the middle of the data, in ranges: a tenth of the range outside.
_MOST_STEPS = 80
_FLAT = 1e-10  # Of a monotone curve's rise: a smaller change is the solver's rounding.
_ROUNDING = 1e-15
_STALLED = 1e-6  # Of its mean slope.


class Band(NamedTuple):
    """The prediction band at each x, for a reading whose relative variance is yet to be given."""

    mean: Array
    below: Array  # The margins of the curve, which differ where it is constrained.
    above: Array
    noise_margin: Array  # At a relative variance of 1.

    def limits(self, variances: Array | float) -> tuple[Array, Array]:
        noise = self.noise_margin**2 * variances
        return self.mean - np.sqrt(self.below**2 + noise), self.mean + np.sqrt(
            self.above**2 + noise
        )

    def excess(self, readings: Array, variances: Array) -> Array:
        """How far each reading is outside; negative within."""
        lower, upper = self.limits(variances)
        return np.maximum(lower - readings, readings - upper)

    def reversed(self) -> "Band":
        return Band(*(each[::-1] for each in self))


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


class _Readings(NamedTuple):
    values: Array
    variances: Array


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
        from scipy.optimize.elementwise import find_minimum

        width = self.high - self.low
        ranges = filter(None, [(self.low, self.high), self.within])
        inside = [np.linspace(*ends, self.detail) for ends in ranges]
        outside = width * _OUTSIDE
        grid = np.unique(np.concatenate([self.low - outside, *inside, self.high + outside]))
        values = self.mean(grid)
        defined = np.isfinite(values)
        grid = grid[defined]
        slopes = np.sign(np.diff(values[defined]))
        turns = np.flatnonzero(slopes[:-1] * slopes[1:] < 0)
        if self.direction:  # Further out, the rounding in a flat end's slope would tell.
            return grid[np.abs(grid - self.low) < width / _STALLED]
        if not len(turns):
            return grid
        brackets = grid[turns], grid[turns + 1], grid[turns + 2]
        found = find_minimum(
            lambda x, sign: sign * self.mean(x), brackets, args=(slopes[turns + 1],)
        )
        return np.union1d(grid, found.x[found.success])

    def invert(self, readings: Array, variances: Array) -> Inversion:
        """`variances` has each reading's, relative to that of the band's noise."""
        grid = self._grid
        band = self.band(grid)
        values = band.mean
        low, high = self.within or (self.low, self.high)
        first = int(np.searchsorted(grid, low))
        last = int(np.searchsorted(grid, high, "right")) - 1
        if self.direction and self.low <= low and high <= self.high:
            x = self._on_monotone(values, _Readings(readings, variances), first, last)
            cells = np.where(np.isnan(x), -1, np.searchsorted(grid, x).clip(1) - 1)
        else:
            cells = self._cells(grid, values, readings, first, last)
            if self.within is None:
                cells = np.where(cells < 0, _continued(values, readings, first, last), cells)
            x = self._crossings(cells, readings)
        found = np.flatnonzero(cells >= 0)
        targets = readings[found]
        cells = cells[found]
        x = x[found]
        result = Inversion(*np.full((3, len(readings)), np.nan))
        result.x[found] = x
        if len(found) and np.isfinite(band.limits(1.0)).any():
            band = Band(values, *(np.where(np.isnan(each), np.inf, each) for each in band[1:]))
            met = _Readings(targets, variances[found])
            result.upper[found] = self._limit(grid, band, met, x, cells + 1)
            result.lower[found] = self._limit(
                grid[::-1], band.reversed(), met, x, len(grid) - 1 - cells
            )
        return result

    def _crossings(self, cells: Array, readings: Array) -> Array:
        """Where the curve meets each reading in its grid cell; NaN for the cell -1."""
        x = np.full(len(cells), np.nan)
        met = cells >= 0
        ends = self._grid[cells[met]], self._grid[cells[met] + 1]
        x[met] = _roots(lambda x, y: self.mean(x) - y, *ends, readings[met])
        return x

    def _on_monotone(self, values: Array, readings: _Readings, first: int, last: int) -> Array:
        """A reading at the level of a flat stretch gives its middle.

        One past the curve's reach gives the nearest end, or the middle of a flat stretch there, if
        the band holds it: half the blanks of a calibration that starts flat are such readings.
        """
        grid = self._grid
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
        is_flat = stop > start
        cells = _in_monotone(levels, wanted, 0, len(levels) - 1)
        x = self._crossings(np.where((cells < 0) | is_flat, -1, first + cells), readings.values)
        rest = np.flatnonzero(np.isnan(x) & ~np.isnan(wanted))
        if len(rest):
            middles = (grid[start[rest]] + grid[stop[rest]]) / 2
            outside = self.band(middles).excess(*(each[rest] for each in readings)) > slack
            x[rest] = np.where(outside, np.nan, middles)
        return x

    def _cells(self, grid: Array, values: Array, readings: Array, first: int, last: int) -> Array:
        """The one grid cell in this stretch where the curve meets each reading, or -1."""
        slopes = np.sign(np.diff(values[first : last + 1]))
        moving = np.flatnonzero(slopes)
        if not len(moving):
            raise _flat_curve()
        turns = moving[1:][np.diff(slopes[moving]) != 0] + first
        cells = np.full(len(readings), -1)
        for start, stop in zip([first, *turns], [*turns, last], strict=True):
            here = _in_monotone(values, readings, start, stop)
            # A reading at a turning point is one root, though two pieces share it.
            twice = np.flatnonzero((here >= 0) & (cells >= 0) & (readings != values[start]))
            if len(twice):
                row = twice[0]
                raise BasisfitError(
                    f"The curve gives {readings[row]:g} at several x, such as {grid[cells[row]]:.4g} and "
                    f"{grid[here[row]]:.4g}. Pick one with within=(low, high) (--within)."
                )
            cells = np.maximum(cells, here)
        return cells

    def _limit(
        self, grid: Array, band: Band, readings: _Readings, x: Array, starts: Array
    ) -> Array:
        """Where the band first leaves each reading, going from x along the grid."""
        if np.ptp(readings.variances):
            exits = _first_outside_own(band, readings, starts)
        else:
            exits = _first_outside(*band.limits(readings.variances[0]), readings.values, starts)
        limits = np.full(len(x), np.inf * np.sign(grid[-1] - grid[0]))
        bounded = exits < len(grid)
        exits = exits[bounded]

        def beyond(x: Array, y: Array, variances: Array) -> Array:
            return self.band(x).excess(y, variances)

        inner = np.where(exits == starts[bounded], x[bounded], grid[exits - 1])
        limits[bounded] = _roots(beyond, inner, grid[exits], *(each[bounded] for each in readings))
        return limits

    def misses(self, readings: Array, x: Array) -> Misses:
        far = np.abs(x - (self.low + self.high) / 2) > _FAR * (self.high - self.low)
        return Misses(int((np.isnan(x) & ~np.isnan(readings)).sum()), self.curved * int(far.sum()))


def _flat_curve() -> BasisfitError:
    return BasisfitError("The curve is flat over this range, so a reading says nothing about x.")


def _in_monotone(values: Array, readings: Array, start: int, stop: int) -> Array:
    """The grid cell of each reading in a monotone piece of the curve, or -1."""
    sign = 1 if values[stop] >= values[start] else -1
    piece = sign * values[start : stop + 1]
    wanted = sign * readings
    cells = start + np.clip(np.searchsorted(piece, wanted) - 1, 0, max(stop - start - 1, 0))
    return np.where((piece[0] <= wanted) & (wanted <= piece[-1]) & (stop > start), cells, -1)


def _continued(values: Array, readings: Array, first: int, last: int) -> Array:
    """Cells beyond the data, as far as the curve keeps its direction; -1 unless just one side has one."""
    slopes = np.sign(np.diff(values))
    before = np.flatnonzero(slopes[:first] != slopes[first])
    after = np.flatnonzero(slopes[last:] != slopes[last - 1])
    left = _in_monotone(values, readings, before[-1] + 1 if len(before) else 0, first)
    right = _in_monotone(values, readings, last, last + after[0] if len(after) else len(values) - 1)
    if len(both := np.flatnonzero((left >= 0) & (right >= 0))):
        raise BasisfitError(
            f"The curve gives {readings[both[0]]:g} on both sides of the data. "
            "Pick one with within=(low, high) (--within)."
        )
    return np.maximum(left, right)


def _first_outside_own(band: Band, readings: _Readings, starts: Array) -> Array:
    """As `_first_outside`, where each reading has a band of its own width.

    A reading skips a run of points if the narrowest band over the run holds it. The run doubles
    after a skip and halves otherwise, until a single point stops it.
    """
    size = len(band.mean)
    # For 2**level points from each: the least mean, curve's and noise's margins, and -mean.
    tables = [np.pad([*band, -band.mean], ((0, 0), (0, 1)), constant_values=np.inf)]
    while (step := 2 ** (len(tables) - 1)) < size:
        ahead = np.minimum(np.arange(size + 1) + step, size)
        tables.append(np.minimum(tables[-1], tables[-1][:, ahead]))
    least = np.hstack(tables).T.copy()
    exits = starts.copy()
    moving = np.flatnonzero(starts < size)
    levels = np.zeros(len(moving), np.intp)
    while len(moving):
        low, *margins, minus_high = least[levels * (size + 1) + exits[moving]].T
        y = readings.values[moving]
        variances = readings.variances[moving]
        lower = Band(-minus_high, *margins).limits(variances)[0]
        upper = Band(low, *margins).limits(variances)[1]
        held = (lower <= y) & (y <= upper)
        exits[moving] = np.minimum(exits[moving] + (held << levels), size)
        levels = np.minimum(levels + np.where(held, 1, -1), len(tables) - 1)
        going = (levels >= 0) & (exits[moving] < size)
        moving = moving[going]
        levels = levels[going]
    return exits


def _first_outside(lower: Array, upper: Array, readings: Array, starts: Array) -> Array:
    """The first index from each start at which its reading is outside; the length if there is none."""
    # A sparse table: level i holds the tightest limits over the next 2**i points.
    tables = [(np.append(lower, np.inf), np.append(upper, -np.inf))]
    while (step := 2 ** (len(tables) - 1)) < len(lower):
        ahead = np.minimum(np.arange(len(lower) + 1) + step, len(lower))
        lows, highs = tables[-1]
        tables.append((np.maximum(lows, lows[ahead]), np.minimum(highs, highs[ahead])))
    index = starts.copy()
    for level, (lows, highs) in reversed(list(enumerate(tables))):
        index += ((lows[index] <= readings) & (readings <= highs[index])).astype(np.intp) << level
    return index


def _roots(function: Callable[..., Array], one: Array, other: Array, *readings: Array) -> Array:
    """For each reading, the x between `one` and `other` where function(x, *reading) is 0."""
    from scipy.optimize.elementwise import find_root

    if not len(one):
        return one
    bracket = np.minimum(one, other), np.maximum(one, other)
    found = find_root(function, bracket, args=readings, maxiter=_MOST_STEPS)
    # Rounding can put a root at a bracket's end just outside it.
    nearer = np.where(np.abs(found.f_bracket[0]) <= np.abs(found.f_bracket[1]), *found.bracket)
    return np.where(np.isnan(found.x), nearer, found.x)
