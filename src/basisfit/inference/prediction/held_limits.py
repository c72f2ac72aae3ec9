"""Limits that respect a fit's shapes and bounds."""

from dataclasses import replace

import numpy as np

from basisfit.numerics import Array
from basisfit.numerics.threads import serial_blas
from basisfit.solve.constraints.draws import OneSided, Projection
from basisfit.solve.solution import Solution

_ROUNDING = 1e-7  # Of the usual interval. A limit this near a bound, or 0, is on it.
_KEPT_LEVELS = 4


class HeldLimits:
    """Of a constrained solution. `variance` is each target's, of the noise."""

    def __init__(self, solution: Solution, variance: Array) -> None:
        self._solution = solution
        with np.errstate(all="ignore"), serial_blas():
            sigmas = np.sqrt(variance).tolist()
            self._targets = [Projection(solution, k, sigma) for k, sigma in enumerate(sigmas)]
        self._known: dict[bytes, list[Array | None]] = {}

    def _draws(self, scales: Array) -> list[Array | None]:
        """Each target's, over its scale. They take a moment, so the last few are kept."""
        key = scales.tobytes()
        if (draws := self._known.get(key)) is None:
            with np.errstate(all="ignore"), serial_blas():
                draws = [
                    each.deviations(scale) / scale if each.matters(scale) else None
                    for each, scale in zip(self._targets, scales.tolist(), strict=True)
                ]
            self._known = dict([*self._known.items(), (key, draws)][-_KEPT_LEVELS:])
        return draws

    def sides(self, scales: Array) -> tuple[Solution, Solution] | None:
        """For limits `scales` unit deviations out; None where the usual ones break no constraint."""
        above = self._draws(scales)
        if all(each is None for each in above):
            return None
        below = [None if each is None else -each for each in above]
        solution = self._solution
        lower, upper = (OneSided.of(solution.covariance, draws) for draws in (below, above))
        return replace(solution, covariance=lower), replace(solution, covariance=upper)

    def of_coefficients(self, usual: Array, scales: Array) -> Array:
        """In place of the usual (coefficients, 2, targets) limits."""
        solution = self._solution
        assert solution.constraints is not None
        limits = usual.copy()
        for k, target in enumerate(self._targets):
            with np.errstate(all="ignore"), serial_blas():
                margins = target.coefficient_margins(float(scales[k]))
            if margins is not None:
                found = solution.coef[:, [k]] + np.clip(margins, [-np.inf, 0], [0, np.inf])
                limits[..., k] = np.where(usual[:, :1, k] < usual[:, 1:, k], found, usual[..., k])
        bounds = solution.constraints.bounds.T[:, :, None]
        rounding = _ROUNDING * np.ptp(usual, axis=1, keepdims=True)
        for exact in (0.0, bounds):
            limits = np.where(np.abs(limits - exact) <= rounding, exact, limits)
        return np.clip(limits, bounds[:, :1], bounds[:, 1:])

    def wald_factors(self, functions: Array, values: Array) -> Array:
        """Each target's, for functions of the working coefficients that have these values."""
        with np.errstate(all="ignore"), serial_blas():
            pairs = zip(self._targets, values.T, strict=True)
            return np.array([target.wald_factor(functions, own) for target, own in pairs])

    def projected(self, deviations: Array, k: int) -> Array:
        """(working columns, draws) deviations from the fit, made to meet the constraints."""
        if not np.isfinite(deviations).all():
            return deviations
        with np.errstate(all="ignore"), serial_blas():
            return self._targets[k].projected(deviations)
