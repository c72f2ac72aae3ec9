"""A fit's residuals on a sample of rows, as evidence about the size of the noise."""

from typing import NamedTuple

import numpy as np

from basisfit.io.rows import Rows
from basisfit.numerics import Array
from basisfit.solve.evaluate import Evaluated, evaluate
from basisfit.solve.solution import Solution

_LEAST_SHARE = 0.02  # A row that the fit all but passes through says nothing of its noise.
_LEAST_SQUARE = 1e-14  # Of the mean square.
# A value that this many rows share, and this share of them, is a floor or a ceiling of y.
_HEAP_ROWS = 5
_HEAP_SHARE = 0.05
_HEAP_SQUARE = 1e-3  # Of the mean square.


class Residuals(NamedTuple):
    mean: Array
    scaled: Array  # Times the root of the weight that the row was given.
    leverage: Array

    @staticmethod
    def of(solution: Solution, rows: Rows, precisions: Array | float = 1.0) -> "Residuals":
        """`precisions` are the factors by which the fit multiplied the rows' weights."""
        mean, leverage = np.empty((2, rows.count))

        def keep(block: Evaluated) -> None:
            assert block.leverage is not None
            mean[block.span] = block.mean[:, 0]
            leverage[block.span] = block.leverage[:, 0]

        evaluate(solution, rows, keep, with_leverage=True)
        weights = 1.0 if rows.weights is None else rows.weights
        scaled = (rows.y[0][:, 0] - mean) * np.sqrt(weights)
        return Residuals(mean, scaled, np.fmin(leverage * weights * precisions, 1.0))

    @property
    def shares(self) -> Array:
        """Of a residual degree of freedom."""
        shares = 1 - self.leverage
        return np.where(shares < _LEAST_SHARE, 0.0, shares)

    @property
    def studentised(self) -> Array:
        return self.scaled / np.sqrt(np.maximum(1 - self.leverage, _LEAST_SHARE))

    @property
    def left_out(self) -> Array:
        """What each would be in a fit without its row."""
        return self.scaled / np.maximum(1 - self.leverage, _LEAST_SHARE)


def square_floors(rows: Rows, residuals: Residuals) -> Array:
    """A floor for each squared residual, so that rows which tie cannot claim to have no noise."""
    typical = np.mean(np.square(residuals.scaled))
    floors = np.full(rows.count, _LEAST_SQUARE * typical)
    values, which, counts = np.unique(rows.y[0][:, 0], return_inverse=True, return_counts=True)
    if not 1 < len(values) < rows.count:
        return floors
    gaps = np.diff(values)
    steps = np.minimum(np.append(gaps, np.inf), np.append(np.inf, gaps))
    rounding = np.where(counts > 1, steps * steps / 12, 0.0)[which]
    if rows.weights is not None:
        rounding *= rows.weights
    heaped = counts >= max(_HEAP_ROWS, _HEAP_SHARE * rows.count)
    return floors + np.clip(rounding, _HEAP_SQUARE * typical * heaped[which], typical)
