"""Small statistics of arrays in memory."""

import numpy as np

from basisfit.numerics import Array

MEDIAN_DEVIATION = 0.6745  # The median absolute value of a standard Gaussian.


def robust_scale(values: Array) -> float:
    """The median absolute deviation from 0, as a Gaussian's standard deviation."""
    return float(np.median(np.abs(values))) / MEDIAN_DEVIATION


def doubled_ranks(values: Array) -> Array:
    """From 1 to 2n - 1, and alike for ties."""
    ordered = np.sort(values)
    return np.searchsorted(ordered, values) + np.searchsorted(ordered, values, "right")


def neighbour_correlation(values: Array) -> float:
    """Of each value with the next, about 0."""
    total = values @ values
    return float(values[1:] @ values[:-1] / total) if total else 0.0


def extent_of(points: Array) -> Array:
    """Each column's least and greatest value, (2, columns)."""
    return np.array([points.min(axis=0), points.max(axis=0)])
