"""One step of refinement with about 24 spare bits, which is all that most small fits need.

It works on the reported columns and coefficients, so nothing has to be converted exactly afterwards.
Each factor of a product is split into a part of 26 bits and the rest. Sums of products of the short
parts are exact (Ozaki, Ogita, Oishi and Rump, 2012), and the other terms are too small to matter.
"""

from math import sqrt
from typing import NamedTuple

import numpy as np
from scipy.linalg.blas import dnrm2

from basisfit.io.rows import Block, side_by_side
from basisfit.model.model import Model
from basisfit.numerics import EPSILON, Array
from basisfit.numerics.extended import power_of_two_above

SPARE = 2.0**-24
_MANY_ROWS = 6000
# To add one of these and take it off again rounds a number to a multiple of a power of two.
_UNIT_ROUNDER = 1.5 * 2.0**26  # For a column within 1.
_SUM_ROUNDER = 2.0**28  # For a vector, times the sum of its sizes.


class Correction(NamedTuple):
    coef: Array
    rss: float
    # What is left, as a change in the targets: a coefficient's is its sensitivity times.
    error: float


class SplitColumns:
    """The reported columns as `sizes` × (`short` + `rest`), with a row for each."""

    def __init__(self, model: Model, x: Array) -> None:
        layout = model.layout
        variables = np.ascontiguousarray(side_by_side(model.variables(x)).T)
        bounds = power_of_two_above(np.maximum.reduce(np.abs(variables), 1))
        whole = variables / bounds[:, None]
        high = whole + _UNIT_ROUNDER
        high -= _UNIT_ROUNDER
        low = whole - high
        short, rest = np.empty((2, layout.total_width, len(x)))
        sizes = np.empty(layout.total_width)
        short[layout.constant] = sizes[layout.constant] = 1.0
        rest[layout.constant] = 0.0
        for steps, columns, parent, *_ in layout.runs:
            first = layout.variables[steps.start]
            own = slice(first, first + steps.stop - steps.start)
            if parent == layout.constant:
                short[columns] = high[own]
                rest[columns] = low[own]
                sizes[columns] = bounds[own]
                continue
            lower = short[parent : parent + 1]
            left = np.multiply(high[own], lower, out=rest[columns])
            rounded = np.add(left, _UNIT_ROUNDER, out=short[columns])
            rounded -= _UNIT_ROUNDER
            left -= rounded
            left += low[own] * lower
            left += whole[own] * rest[parent : parent + 1]
            sizes[columns] = bounds[own] * sizes[parent]
        self.short = short[: layout.width]
        self.rest = rest[: layout.width]
        self.sizes = sizes[: layout.width]

    def corrected(
        self, block: Block, target: int, coef: Array, root: Array, inflation: float
    ) -> Correction:
        """`root` @ `root`.T is the inverse of the weighted columns' cross products."""
        count = len(block.x)
        terms = coef * self.sizes
        reach = float(np.add.reduce(np.abs(terms)))
        rounded = _rounded(terms, reach)
        residuals = block.y[:, target] - rounded.dot(self.short)
        residuals -= (terms - rounded).dot(self.short) + terms.dot(self.rest)
        weighted = residuals if block.weights is None else residuals * block.weights
        squares = residuals * weighted
        total = sqrt(count) * dnrm2(weighted)  # Under tiny weights, their squares underflow.
        rounded = _rounded(weighted, total)
        left = weighted - rounded
        gradient = self.short.dot(rounded)
        if (
            count > _MANY_ROWS
        ):  # A long sum leaves its short terms few bits, so the next are exact too.
            rounded = _rounded(left, SPARE * total * count)
            left -= rounded
            gradient += self.short.dot(rounded)
            total *= SPARE * count + 1 / count
        gradient += self.short.dot(left) + self.rest.dot(weighted)
        scaled = root.T * self.sizes
        step = scaled.dot(gradient)
        decrease = float(step.dot(step))
        heaviest = 1.0 if block.weights is None else sqrt(block.weights.max())
        flat = scaled.ravel("K")
        of_residuals = sqrt(np.maximum.reduce(squares)) + SPARE * reach * heaviest
        of_gradient = SPARE * total + sqrt(decrease) * heaviest * inflation
        error = EPSILON * (of_residuals + sqrt(count * flat.dot(flat)) * of_gradient)
        return Correction(coef + root.dot(step), float(np.add.reduce(squares)) - decrease, error)


def _rounded(values: Array, total: float) -> Array:
    rounder = total * _SUM_ROUNDER
    result = values + rounder
    result -= rounder
    return result
