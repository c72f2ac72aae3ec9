"""The factor of every window of some runs, in NumPy. Windows are the last axis here."""

import numpy as np

from basisfit.numerics import Array
from basisfit.summary.windows.runs import Runs, empty_factors


def window_factors(runs: Runs) -> Array:
    """(width + 1, size, windows)."""
    count, height, size = runs.seeds.shape
    width = height - 1
    factors = _running_factors(runs, runs.seeds, runs.rights, leftwards=False)
    suffixes = _running_factors(runs, empty_factors(count, width, size), runs.lefts, leftwards=True)
    for j in range(width):
        rotate(factors, suffixes[j], j)
    factors[width] += suffixes[width]
    return factors


def rotate(factors: Array, rows: Array, first: int) -> None:
    """Rotate a row, which is zero before `first`, into each factor. `rows` is overwritten."""
    width = len(factors) - 1
    for j in range(first, width):
        above = factors[j, j + 1 :]
        below = rows[j + 1 :]
        length = np.sqrt(np.square(factors[j, j]) + np.square(rows[j]))
        cosine = factors[j, j] / length
        sine = rows[j] / length
        factors[j, j] = length
        above[:], below[:] = cosine * above + sine * below, cosine * below - sine * above
    factors[width, width:] += np.square(rows[width:])


def _running_factors(runs: Runs, seeds: Array, counts: Array, *, leftwards: bool) -> Array:
    """Each window's seed, with `counts` rows of one edge rotated in (Givens, 1958).

    A pivot times its row of the factor is a running sum over the rows that reach it, so the
    rotations of all the rows on one pivot take a few array operations.
    """
    width = seeds.shape[1] - 1
    steps = np.arange(counts.max() + 1)  # Step 0 is the seed. Those past an edge are never read.
    places = runs.middles[:, None] + (-steps if leftwards else steps - 1)
    rows = runs.columns.take(places, axis=1, mode="clip")
    wanted = runs.by_window(np.arange(len(seeds)) * len(steps)) + counts
    factors = np.zeros((*seeds.shape[1:], len(counts)))
    for j in range(width):
        tops = rows[j] * rows[j:]
        tops[:, :, 0] = seeds[:, j, j] * seeds[:, j, j:].T
        tops.cumsum(axis=2, out=tops)
        lengths = np.sqrt(tops[0])
        tops /= lengths
        factors[j, j:] = tops.reshape(len(tops), -1).take(wanted, axis=1)
        below = rows[j + 1 :, :, 1:]
        below *= lengths[:, :-1] / lengths[:, 1:]
        below -= rows[j, :, 1:] / lengths[:, 1:] * tops[1:, :, :-1]
    squares = np.square(rows[width:])
    squares[:, :, 0] = seeds[:, width, width:].T
    factors[width, width:] = squares.cumsum(axis=2).reshape(len(squares), -1).take(wanted, axis=1)
    return factors
