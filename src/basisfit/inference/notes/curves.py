"""A curve or an interaction that the model lacks."""

from collections.abc import Iterator
from itertools import combinations, product

import numpy as np

from basisfit.inference.notes.residuals import (
    FALSE_ALARM,
    FITTED,
    WeightedResiduals,
    orthonormal,
    span_of,
)
from basisfit.numerics import Array
from basisfit.numerics.linalg import nonzero, norms

Bend = tuple[str, ...]  # The axis of a curve, or the two inputs of an interaction.

_DEGREES = 24
_LEAST_SHARE = 0.02  # Of the residuals' squares, for a curve to matter.
_MOST_CROSSED = 8  # Inputs, and levels of a category.
_FLEXIBLE_TERMS = 12


def find_bend(rows: WeightedResiduals) -> Bend:
    """Where a few more terms would explain the most, if beyond chance; otherwise empty."""
    if rows.span is None or not rows.axes:
        return ()
    residuals = unexplained(rows.span, rows.values)
    least = FALSE_ALARM
    found: Bend = ()
    for bend, terms, allowance in _candidates(rows):
        # A curve in the fitted value is the vaguest cause, so any other comes before it.
        if bend == (FITTED,) and found not in ((), bend):
            continue
        span = orthonormal(terms, 1e-6)
        spare = len(residuals) - rows.span.shape[1] - span.shape[1]
        if (p_value := allowance * _p_value(span, residuals, spare)) < least:
            least = p_value
            found = bend
    return found


def _candidates(rows: WeightedResiduals) -> Iterator[tuple[Bend, Array, float]]:
    """Each with its terms, and Bonferroni's allowance for its kind."""
    numbers = [name for name in rows.axes if name != FITTED][:_MOST_CROSSED]
    few = [name for name, codes in rows.categories.items() if np.ptp(codes) < _MOST_CROSSED]
    pairs = [*combinations(numbers, 2), *product(numbers, few[:_MOST_CROSSED])]
    for pair in pairs:
        yield pair, further_terms(rows, pair, 1), 2 * len(pairs)
    for name in rows.axes:
        terms = further_terms(rows, (name,), _DEGREES)
        for count in (1, 4):
            yield (name,), terms[:, :count], 2 * len(rows.axes)


def _p_value(span: Array, residuals: Array, spare: int) -> float:
    from scipy.special import fdtrc

    scores = span.T @ residuals
    if spare < 3 or scores @ scores <= _LEAST_SHARE * (residuals @ residuals):
        return 1.0
    # The larger of the classical and a robust variance, so that uneven noise is no curve.
    rest = np.square(residuals - span @ scores)
    noise = max(rest.sum(), float(np.mean(np.square(span).T @ rest)) * len(rest)) / spare
    return float(fdtrc(span.shape[1], spare, scores @ scores / span.shape[1] / noise))


def further_terms(rows: WeightedResiduals, bend: Bend, degrees: int) -> Array:
    """What the model lacks of a product, or of the Chebyshev polynomials from degree 2 upwards."""
    assert rows.span is not None
    values = rows.axes[bend[0]]
    if not np.ptp(values):
        return rows.span[:, :0]
    if len(bend) == 1:
        angles = np.arccos(np.clip(2 * (values - values.min()) / np.ptp(values) - 1, -1, 1))
        extra = np.cos(np.outer(angles, np.arange(2, 2 + degrees)))
    elif (other := rows.axes.get(bend[1])) is not None:
        extra = ((values - values.mean()) * (other - other.mean()))[:, None]
    else:
        codes = rows.categories[bend[1]]
        extra = (values - values.mean())[:, None] * (codes[:, None] == np.unique(codes)[1:])
    extra = extra * rows.roots[:, None]
    extra = unexplained(rows.span, extra / nonzero(norms(extra, 0)))
    return extra[:, norms(extra, 0) > 1e-4]


def flexible_span(rows: WeightedResiduals, bend: Bend) -> Array:
    """The model's span, and as many further terms as the rows can bear."""
    assert rows.span is not None
    count = min(_FLEXIBLE_TERMS, (len(rows.values) - rows.span.shape[1]) // 4)
    terms = further_terms(rows, bend, _DEGREES)[:, : max(count, 1)]
    return np.column_stack([rows.span, span_of(terms)])


def unexplained(span: Array, values: Array) -> Array:
    return values - span @ (span.T @ values)
