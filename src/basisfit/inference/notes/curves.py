"""A curve that the model lacks."""

import numpy as np

from basisfit.inference.notes.residuals import FALSE_ALARM, FITTED, Residuals, orthonormal
from basisfit.numerics import Array
from basisfit.numerics.linalg import nonzero, norms

_DEGREES = 24
_LEAST_SHARE = 0.02  # Of the residuals' squares, for a curve to matter.


def bent_along(rows: Residuals) -> str | None:
    """The axis along which a few more polynomial terms would explain the most, if beyond chance."""
    from scipy.special import fdtrc

    if rows.span is None or not rows.axes:
        return None
    residuals = unexplained(rows.span, rows.values)
    least = FALSE_ALARM / len(rows.axes)
    bent = None
    for name in rows.axes:
        new = further_terms(rows, name, _DEGREES)
        for count in (1, 4):
            span = orthonormal(new[:, :count], 1e-6)
            spare = len(residuals) - rows.span.shape[1] - span.shape[1]
            scores = span.T @ residuals
            if spare < 3 or scores @ scores <= _LEAST_SHARE * (residuals @ residuals):
                continue
            # The larger of the classical and a robust variance, so that uneven noise is no curve.
            rest = np.square(residuals - span @ scores)
            noise = max(rest.sum(), float(np.mean(np.square(span).T @ rest)) * len(rest)) / spare
            chance = 2 * fdtrc(span.shape[1], spare, scores @ scores / span.shape[1] / noise)
            if chance < least and not (name == FITTED and bent):
                least = chance
                bent = name
    return bent


def further_terms(rows: Residuals, axis: str, degrees: int) -> Array:
    """What the model lacks of the Chebyshev polynomials from degree 2 on, lowest first."""
    assert rows.span is not None
    values = rows.axes[axis]
    if not np.ptp(values):
        return rows.span[:, :0]
    angles = np.arccos(np.clip(2 * (values - values.min()) / np.ptp(values) - 1, -1, 1))
    extra = np.cos(np.outer(angles, np.arange(2, 2 + degrees))) * rows.roots[:, None]
    extra = unexplained(rows.span, extra / nonzero(norms(extra, 0)))
    return extra[:, norms(extra, 0) > 1e-4]


def unexplained(span: Array, values: Array) -> Array:
    return values - span @ (span.T @ values)
