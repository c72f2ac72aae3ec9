"""A polynomial's coefficients for reading: of plain powers, with the digits that they need."""

from math import floor, log10

import numpy as np

from basisfit.inference.fitted import FittedModel
from basisfit.model.conversion import dense
from basisfit.numerics.linalg import norms

_MOST_COLUMNS = 200
# Beyond this ratio of the terms' size to their sum's, a digit that a reader drops ruins the curve.
_MOST_CANCELLATION = 1e4
# Rounding moves the curve by less than these shares of its standard error, and of its spread.
_OF_ERROR = 0.01
_OF_SPREAD = 1e-4
_ROUNDING = 1e-13  # Of the fitted values: what is less is no part of an exact fit.
_LEAST_DIGITS = 4


def plain_coefficients(fitted: FittedModel, target: int) -> list[float] | None:
    """None unless the model has only powers and categories, and its terms do not cancel."""
    model = fitted.model
    if model.width > _MOST_COLUMNS or not all(each.is_categorical for each, _ in model.features):
        return None
    summary = fitted.summary
    coef = fitted.solution.coef[:, target]
    factor = summary.reduced.factor
    root_weight = np.sqrt(summary.tally.weight)
    with np.errstate(all="ignore"):
        try:  # Sizes here are root mean squares over the rows, as they were weighted.
            plain = np.linalg.solve(dense(fitted.solution.to_user()).T, factor.T)
        except np.linalg.LinAlgError:
            return None
        sizes = norms(plain, 1) / root_weight
        varying = factor @ fitted.solution.working[:, target] / root_weight
        whole = np.hypot.reduce(varying) + abs(summary.offset[target])
        spread = np.hypot.reduce(varying[int(model.intercept) :], initial=0.0) or whole
        terms = np.abs(coef) @ sizes
        nothing = _ROUNDING * whole / sizes
        if not (
            terms <= _MOST_CANCELLATION * whole and (np.isfinite(nothing) & (nothing > 0)).all()
        ):
            return None
        # A change d in the coefficients moves the curve by at most |R d| / sigma standard errors.
        error = np.sqrt(fitted.noise_variance[target]) / root_weight
        by_error = _OF_ERROR * error / sizes / model.width
        by_spread = _OF_SPREAD * spread * np.maximum(np.abs(coef) / terms, 1 / sizes / model.width)
        slack = np.fmax(np.minimum(by_error, by_spread), nothing)
    return list(map(_rounded, coef.tolist(), slack, nothing))


def _rounded(value: float, slack: float, nothing: float) -> float:
    if abs(value) <= nothing:
        return 0.0
    return round(value, max(-floor(log10(2 * slack)), _LEAST_DIGITS - 1 - floor(log10(abs(value)))))
