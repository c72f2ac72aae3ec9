"""Derivatives of a function that is known only by its values."""

from collections.abc import Callable, Iterator
from math import comb, log

import numpy as np

from basisfit.numerics import EPSILON, Array

_STEP_RATIO = 2.2360679  # No simple fraction, so that a wave cannot alias at successive steps.
_SHORTEST_STEP = 1e-14
_EXTRAPOLATIONS = 3  # Each cancels one more even power of the step.
_CONVERGED = 1e-7  # A relative error.
_CONTRADICTION = 1e3  # In multiples of an estimate's error.


def central_differences(
    function: Callable[[Array], Array], x: Array, columns: list[int], order: int
) -> Array:
    """The derivative of each value as the `columns` of x move together.

    The function's scale is unknown, so steps of all sizes are tried and each entry keeps the
    estimate of least error, as in Ridders (1982), Advances in Engineering Software 4, 75-76.
    """
    with np.errstate(all="ignore"):
        estimates = _extrapolated(function, x, columns, order)
        earlier, _ = next(estimates)
        last, _ = next(estimates)
        best = np.full(last.shape, np.nan)
        least_error = np.full(last.shape, np.inf)
        for estimate, rounding in estimates:
            error = np.maximum(np.abs(estimate - last), np.abs(last - earlier)) + rounding
            # Long steps can agree with each other and yet stride over a narrow bump.
            better = (error < least_error) | (np.abs(estimate - best) > _CONTRADICTION * error)
            # Short steps can agree on exactly 0, where the function's own rounding hides its change.
            had_converged = least_error < _CONVERGED * np.abs(best)
            better &= ~had_converged | (error < _CONVERGED * np.abs(estimate))
            np.copyto(best, estimate, where=better)
            np.copyto(least_error, error, where=better)
            earlier = last
            last = estimate
    return best


def _extrapolated(
    function: Callable[[Array], Array], x: Array, columns: list[int], order: int
) -> Iterator[tuple[Array, Array]]:
    """Richardson's extrapolation to a step of 0, and its rounding error, at ever shorter steps."""
    size = np.abs(x[:, columns[:1]])
    direction = np.isin(np.arange(x.shape[1]), columns)
    weights = [(-1) ** k * comb(order, k) for k in range(order + 1)]
    steps: list[Array] = []
    row: list[Array] = []  # Of Neville's tableau.
    longest = size.max(initial=1.0, where=np.isfinite(size))
    for level in range(int(log(longest, _STEP_RATIO) - log(_SHORTEST_STEP, _STEP_RATIO))):
        # Adding x and taking it away gives a step that x can take without rounding.
        step = (size + longest * _STEP_RATIO**-level) - size
        values = np.array(
            [function(x + (order - 2 * k) * step * direction) for k in range(order + 1)]
        )
        previous = row[:_EXTRAPOLATIONS]
        row = [np.tensordot(weights, values, 1) / (2 * step) ** order]
        for coarse, longer in zip(previous, reversed(steps), strict=False):
            row.append(row[-1] + (row[-1] - coarse) / ((longer / step) ** 2 - 1))
        steps.append(step)
        slope = np.ptp(values, axis=0) / step
        yield row[-1], EPSILON * (np.abs(values).max(axis=0) + size * slope) / step**order
