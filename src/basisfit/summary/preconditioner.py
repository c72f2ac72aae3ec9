"""From cross products to a triangular factor, with a check that no digits were lost.

A Gram matrix squares the condition number, and loses the rss when R² is near 1. So a pilot factor
makes the columns near orthogonal first, and its fit is subtracted from the targets.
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
from basisfit.summary import thresholds
from basisfit.summary.summary import Reduced

_FLOOR = 2e-15  # Rounding noise in a unit column; far below what counts as lost rank.
_SIGNIFICANT = 50 * _FLOOR  # A singular value below this would put only noise into a fit.
_SHIFT_PER_COLUMN = 1e-14  # Lets an ill-conditioned Gram matrix factor, to precondition again.
_EXACT_FIT = 1e-28  # An rss below this share of the fitted squares is rounding error.
_SAFE_LENGTH = 1e100  # Columns within this factor of 1 can be squared without scaling.
_MAGNIFIED = 2.0**400  # For a column that the pilot missed, lest tiny values square to nothing.
_UNDERFLOW = 1e-240  # A sum of squares below this may have lost terms.


class Products(NamedTuple):
    """B'B, B'r and each r'r, for preconditioned columns B and residuals r."""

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
    inflation: float = 1.0  # 1 / (least singular value) of the preconditioned unit columns.


class Preconditioner(NamedTuple):
    """B = columns @ mixing, and r = targets - B @ coef. None leaves a step out."""

    mixing: Array | None = None
    unmixing: Array | None = None  # The inverse of `mixing`.
    coef: Array | None = None

    @staticmethod
    def from_pilot(pilot: Reduced) -> "Preconditioner":
        """The cheapest that should pass the check."""
        factor, targets, residual_ss = pilot
        lengths = norms(factor, 0)
        safe = lengths.min() > 1 / _SAFE_LENGTH and lengths.max() < _SAFE_LENGTH
        if not (safe and inverse_norm(factor / lengths) < thresholds.PRECONDITION_FROM_INFLATION):
            return Preconditioner.orthogonalising(pilot)
        cheap = targets.shape[1] <= thresholds.PILOT_FIT_MOST_TARGETS
        cancels = column_squares(targets) > thresholds.PILOT_FIT_CANCELLATION * residual_ss
        return Preconditioner(coef=solve_upper(factor, targets) if cheap or cancels.any() else None)

    @staticmethod
    def orthogonalising(pilot: Reduced) -> "Preconditioner":
        """By the SVD: unlike a triangular inverse, it is backward stable for dependent columns."""
        factor, targets, _ = pilot
        lengths = norms(factor, 0)
        width = len(lengths)
        live = np.flatnonzero(lengths)
        mixing = np.eye(width) * _MAGNIFIED
        unmixing = np.eye(width) / _MAGNIFIED
        coef = np.zeros((width, targets.shape[1]))
        if len(live):
            square = np.zeros((width, len(live)))
            square[: len(factor)] = factor[:, live] / lengths[live]
            left, singular, right = np.linalg.svd(square, full_matrices=False)
            singular = np.hypot(singular, _FLOOR)
            mixing[np.ix_(live, live)] = right.T / singular / lengths[live, None]
            unmixing[np.ix_(live, live)] = singular[:, None] * right * lengths[live]
            coef[live] = (left[: len(factor)] * (singular > _SIGNIFICANT)).T @ targets
        return Preconditioner(mixing, unmixing, coef)

    def reduce(
        self,
        products: Products,
        *,
        most_inflation: float = thresholds.CHOLESKY_INFLATION,
        allow_empty: bool = False,
        may_shift: bool = True,
    ) -> Attempt | None:
        """None where the products overflowed or underflowed. `allow_empty` admits zero columns.

        `may_shift` asks for a factor that can precondition another pass, should this one fail.
        """
        gram, cross, squares = products
        if not np.isfinite(gram.trace() + squares.sum()):
            return None
        if self.mixing is not None and self.unmixing is not None:
            gram = gram + _noise_floor(gram, self.mixing, self.unmixing)
        else:
            diagonal = gram.diagonal()
            if diagonal.min(where=diagonal > 0 if allow_empty else True, initial=1) < _UNDERFLOW:
                return None
        lengths = np.sqrt(gram.diagonal())
        scales = nonzero(lengths)
        factor = _unit_cholesky(gram, scales, 0.0)
        inflation = np.inf if factor is None else inverse_norm(factor)
        trusted = inflation < most_inflation
        if not trusted and may_shift:
            factor = _unit_cholesky(gram, scales, _SHIFT_PER_COLUMN * len(gram))
        if factor is None:
            return None
        inverse = invert_upper(factor) if trusted and cross.shape[1] > len(factor) else None
        if inverse is None:
            targets = solve_upper(factor, cross / scales[:, None], transposed=True)
        else:
            targets = matmul(inverse.T / scales, cross)
        residual_ss = squares - column_squares(targets)
        factor *= lengths
        if self.coef is not None:
            targets += matmul(factor, self.coef)
        holds = survives_cancellation(
            residual_ss, squares, targets, thresholds.CHOLESKY_CANCELLATION
        )
        reduced = Reduced(factor, targets, np.maximum(residual_ss, 0.0))
        if self.unmixing is not None:
            reduced = Reduced.of(factor @ self.unmixing, targets, reduced.residual_ss)
        return Attempt(reduced, trusted, holds, inflation)


def _unit_cholesky(gram: Array, scales: Array, shift: float) -> Array | None:
    unit = gram / scales
    unit /= scales[:, None]
    np.fill_diagonal(unit, 1 + shift)
    return cholesky(unit.T if unit.flags.c_contiguous else unit, overwrite=True)


def survives_cancellation(residual_ss: Array, squares: Array, targets: Array, most: float) -> bool:
    """Whether an rss found by subtracting from `squares` kept its digits, or the fit is exact."""
    exact = squares <= _EXACT_FIT * column_squares(targets)
    return bool(((residual_ss * most >= squares) | exact).all())


def _noise_floor(gram: Array, mixing: Array, unmixing: Array) -> Array:
    """A ridge at the size of rounding error, which keeps dependent columns factorable."""
    sizes = nonzero(np.abs(unmixing).max(axis=0))
    shapes = unmixing / sizes
    lengths = sizes * np.sqrt(np.abs(np.einsum("ij,ij->j", shapes, gram @ shapes)))
    rows = _FLOOR * lengths[:, None] * mixing
    return rows.T @ rows
