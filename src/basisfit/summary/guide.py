"""Gram-matrix speed with QR's accuracy.

A Gram matrix squares the condition number, and loses the rss when R² is near 1. So a rough earlier
summary guides the pass: it makes the columns near orthogonal, and takes a pilot fit from the
targets. The result is trusted only if it turns out that the guidance worked.
"""

from typing import NamedTuple

import numpy as np

from basisfit.numerics import Array
from basisfit.numerics.linalg import (
    cholesky,
    column_squares,
    gram_of,
    inverse_norm,
    invert_upper,
    nonzero,
    norms,
    solve_upper,
)
from basisfit.numerics.threads import matmul
from basisfit.summary.summary import Reduced

_MIX_ABOVE = 25.0  # Of 1 / (least singular value), for unit columns.
_TRUST_BELOW = 40.0
_MOST_CANCELLATION = 3000.0
_FLOOR = 2e-15  # Rounding noise in a unit column; far below what counts as lost rank.


class Products(NamedTuple):
    """B'B, B'r and each r'r, for guided columns B and residuals r."""

    gram: Array
    cross: Array
    squares: Array

    @staticmethod
    def of(columns: Array, residuals: Array) -> "Products":
        return Products(gram_of(columns), columns.T @ residuals, column_squares(residuals))


class Attempt(NamedTuple):
    """A summary, and whether its factor and its rss are as accurate as QR's."""

    reduced: Reduced
    factor_holds: bool
    rss_holds: bool
    inflation: float = 1.0  # 1 / (least singular value) of the guided unit columns.


class Guide(NamedTuple):
    """B = columns @ mixing, and r = targets - B @ pilot. None leaves a step out."""

    mixing: Array | None = None
    unmixing: Array | None = None
    pilot: Array | None = None

    @staticmethod
    def from_rough(rough: Reduced) -> "Guide":
        factor, targets, residual_ss = rough
        lengths = norms(factor, 0)
        moderate = lengths.min() > 1e-100 and lengths.max() < 1e100
        if moderate and inverse_norm(factor / lengths) < _MIX_ABOVE:
            needed = targets.shape[1] < 16 or (column_squares(targets) > 1000 * residual_ss).any()
            return Guide(pilot=solve_upper(factor, targets) if needed else None)
        return Guide.orthogonalising(rough)

    @staticmethod
    def orthogonalising(rough: Reduced) -> "Guide":
        """By the SVD: unlike a triangular inverse, it is backward stable for dependent columns."""
        factor, targets, _ = rough
        lengths = norms(factor, 0)
        width, live = len(lengths), np.flatnonzero(lengths)
        mixing, unmixing, pilot = np.eye(width), np.eye(width), np.zeros((width, targets.shape[1]))
        if len(live):
            square = np.zeros((width, len(live)))
            square[: len(factor)] = factor[:, live] / lengths[live]
            left, singular, right = np.linalg.svd(square, full_matrices=False)
            singular = np.hypot(singular, _FLOOR)
            mixing[np.ix_(live, live)] = right.T / singular / lengths[live, None]
            unmixing[np.ix_(live, live)] = singular[:, None] * right * lengths[live]
            # A direction at rounding level would put only noise into the pilot.
            pilot[live] = (left[: len(factor)] * (singular > 50 * _FLOOR)).T @ targets
        return Guide(mixing, unmixing, pilot)

    def reduce(
        self, products: Products, *, trust_below: float = _TRUST_BELOW, allow_empty: bool = False
    ) -> Attempt | None:
        """None where the products overflowed or underflowed."""
        gram, cross, squares = products
        if not np.isfinite(gram.trace() + squares.sum()):
            return None
        if self.mixing is not None and self.unmixing is not None:
            gram = gram + _noise_floor(gram, self.mixing, self.unmixing)
        elif (
            gram.diagonal().min(where=gram.diagonal() > 0 if allow_empty else True, initial=1)
            < 1e-240
        ):
            # Zeros here may be underflow.
            return None
        lengths = np.sqrt(gram.diagonal())
        scales = nonzero(lengths)
        unit = gram / scales
        unit /= scales[:, None]
        np.fill_diagonal(unit, 1.0)
        factor = cholesky(unit)
        inflation = np.inf if factor is None else inverse_norm(factor)
        trusted = inflation < trust_below
        if not trusted:
            np.fill_diagonal(unit, 1 + 1e-14 * len(unit))
            factor = cholesky(unit)
        if factor is None:
            return None
        inverse = invert_upper(factor) if trusted and cross.shape[1] > len(factor) else None
        if inverse is None:
            targets = solve_upper(factor, cross / scales[:, None], transposed=True)
        else:
            targets = matmul(inverse.T / scales, cross)
        residual_ss = squares - column_squares(targets)
        factor *= lengths
        if self.pilot is not None:
            targets += matmul(factor, self.pilot)
        holds = survives_cancellation(residual_ss, squares, targets)
        reduced = Reduced(factor, targets, np.maximum(residual_ss, 0.0))
        if self.unmixing is not None:
            reduced = Reduced.of(factor @ self.unmixing, targets, reduced.residual_ss)
        return Attempt(reduced, trusted, holds, inflation)


def survives_cancellation(
    residual_ss: Array, squares: Array, targets: Array, most: float = _MOST_CANCELLATION
) -> bool:
    """Whether an rss found by subtracting from `squares` kept its digits, or the fit is exact."""
    exact = squares <= 1e-28 * column_squares(targets)
    return bool(((residual_ss * most >= squares) | exact).all())


def _noise_floor(gram: Array, mixing: Array, unmixing: Array) -> Array:
    """A ridge at the size of rounding error, which keeps dependent columns factorable."""
    sizes = nonzero(np.abs(unmixing).max(axis=0))
    shapes = unmixing / sizes
    lengths = sizes * np.sqrt(np.abs(np.einsum("ij,ij->j", shapes, gram @ shapes)))
    rows = _FLOOR * lengths[:, None] * mixing
    return rows.T @ rows
