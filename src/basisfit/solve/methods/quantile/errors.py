"""The covariance of a quantile fit: a sandwich, whose bread is the rows' density at the curve."""

from typing import NamedTuple

import numpy as np

from basisfit.numerics import Array
from basisfit.solve.methods.quantile.interior import weighted_gram

_Z = 1.959964  # The bandwidth is the best for 95% intervals.
_LEAST_WINDOW = 2  # Rows to each side of the quantile.
_TRUSTED_ROWS = 20  # In the window near a row, at which they count as much as the fitted size.
_UNSEEN = 1e-6


class Window(NamedTuple):
    """The residuals that lie nearest to their quantile."""

    low: float
    high: float
    share: float  # Of the rows.

    @staticmethod
    def of(residuals: Array, q: float) -> "Window":
        """At the bandwidth of Hall and Sheather (1988), widened until it is not all ties."""
        from scipy.special import ndtri

        count = len(residuals)
        if count < 2:
            return Window(0.0, 0.0, 1.0)
        score = ndtri(q)
        density = np.exp(-(score**2) / 2) / np.sqrt(2 * np.pi)
        half = (1.5 * (_Z * density) ** 2 / (2 * score**2 + 1) / count) ** (1 / 3)
        half = max(half, _LEAST_WINDOW / count)
        while True:
            ends = np.clip([q - half, q + half], 0, 1)
            low, high = np.quantile(residuals, ends, method="weibull")
            if high > low or half >= 1:
                return Window(low, high, ends[1] - ends[0])
            half *= 2

    @property
    def sparsity(self) -> float:
        """The reciprocal of the density."""
        return (self.high - self.low) / self.share


def covariance_root(
    functions: Array, standardised: Array, sizes: Array, window: Window, ridge: Array, q: float
) -> Array:
    """(H + P)⁻¹ (J + k P) (H + P)⁻¹, as a root; J is q (1 - q) I, and k P allows for the bias.

    The rows may be a sample. Each one's weighted residual is `standardised` times its size.
    """
    width = len(ridge)
    if not window.sparsity or not width:
        return np.zeros((width, width))
    squares, axes = np.linalg.eigh(functions.T @ functions + _UNSEEN * np.eye(width))
    whitening = axes / np.sqrt(squares) @ axes.T
    # Powell's count of the rows in the window needs no model of the noise, but it needs many rows.
    whitened = whitening @ functions.T
    leverage = np.einsum("ij,ij->j", whitened, whitened)
    trust = window.share / (window.share + _TRUSTED_ROWS * leverage)
    inside = (window.low <= standardised) & (standardised <= window.high)
    counted = inside / inside.mean() if inside.any() else 1.0
    densities = (1 + trust * (counted - 1)) / (window.sparsity * sizes)
    typical = 1 / (window.sparsity * sizes.mean())
    bread = weighted_gram(whitened.T, densities) + _UNSEEN * typical * whitening @ whitening
    meat = q * (1 - q) * (1 + ridge / typical)
    scales = 1 / np.sqrt(bread.diagonal() + ridge)
    inverse = np.linalg.pinv((bread + np.diag(ridge)) * np.outer(scales, scales), hermitian=True)
    return inverse * np.outer(scales, scales * np.sqrt(meat))
