"""The prediction band along a grid, and where it first leaves a reading."""

from typing import NamedTuple

import numpy as np

from basisfit.numerics import Array

_FEW_READINGS = 24  # To scan the grid for each is quicker than to build tables.


class Readings(NamedTuple):
    values: Array
    variances: Array  # Relative to that of the band's noise.

    def at(self, rows: Array | slice) -> "Readings":
        return Readings(self.values[rows], self.variances[rows])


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

    def side(self, signs: Array, variances: Array) -> Array:
        """The lower limit, the mean or the upper limit, for a sign of -1, 0 or 1."""
        margin = np.where(signs < 0, self.below, self.above)
        half = np.sqrt(margin**2 + self.noise_margin**2 * variances)
        return np.where(signs, self.mean + signs * np.fmin(half, np.inf), self.mean)

    def at(self, points: Array | slice) -> "Band":
        return Band(*(each[points] for each in self))


def exits(band: Band, readings: Readings, cells: Array) -> Array:
    """(2, readings): the nearest points below and above each one's cell at which it is outside.

    They are -1 and the length of the grid where there is none.
    """
    size = len(band.mean)
    if len(cells) <= _FEW_READINGS:
        found = np.empty((2, len(cells)), np.intp)
        outside = np.ones(size + 2, bool)
        for row, (value, variance, cell) in enumerate(zip(*readings, cells, strict=True)):
            lower, upper = band.limits(variance)
            np.logical_or(value < lower, value > upper, out=outside[1:-1])
            found[0, row] = cell - outside[cell + 1 :: -1].argmax()
            found[1, row] = cell + 1 + outside[cell + 2 :].argmax()
        return found
    below = _first_outside(band.at(slice(None, None, -1)), readings, size - 1 - cells)
    return np.array([size - 1 - below, _first_outside(band, readings, cells + 1)])


def _first_outside(band: Band, readings: Readings, starts: Array) -> Array:
    """The first point from each start at which its reading is outside; the length if there is none."""
    if np.ptp(readings.variances):
        return _by_own_bands(band, readings, starts)
    return _by_one_band(*band.limits(readings.variances[0]), readings.values, starts)


def _by_one_band(lower: Array, upper: Array, readings: Array, starts: Array) -> Array:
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


def _by_own_bands(band: Band, readings: Readings, starts: Array) -> Array:
    """Where each reading has a band of its own width.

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
