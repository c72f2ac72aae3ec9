"""rho by restricted maximum likelihood (Patterson and Thompson, 1971), with an unpenalised mean.

-2 log L = (n - p) log rss + log |X'V⁻¹X| + log |V|
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from basisfit.numerics import Array
from basisfit.numerics.linalg import invert_upper
from basisfit.solve.methods.ar1.whitening import LaggedProducts, Whitened
from basisfit.solve.passes import NotConverged

_GRID_STEP = 0.75
_DIFFERENCE = 1e-3  # For derivatives.
_TOLERANCE = 1e-4  # Of a Newton step, which leaves an error of about its square.
_MOST_STEPS = 60
_LONGEST_MEMORY = 10  # In durations. The data cannot tell a longer one from a random walk.
_LEAST_UNEVEN = -3.0  # Here rho is 1e-175.
_LEAST_CURVATURE = 2.0  # The likelihood is flat towards rho = 1, where it is far from a parabola.
_LEAST_DOF = 2.0


class RhoEstimate(NamedTuple):
    rho: float
    deviance: float  # -2 log L, less its value for independent noise.
    dof: float  # Of intervals.


class RhoLikelihood:
    """It is searched on a scale where it is nearly a parabola: Fisher's z for even steps.

    A `rich` mean hides slow noise, so that the likelihood may rise all the way to rho = 1. A prior
    density of √(1 - rho²) then holds rho back.
    """

    def __init__(self, products: LaggedProducts, variance: Array | None, *, rich: bool) -> None:
        self.products = products
        self._variance = None if variance is None else float(variance[0])
        self._rich = rich
        self._is_even = products.series.clock.is_even
        self._dof = products.summary.tally.n - products.rank
        self._independent = 0.0
        self._independent = float(self.deviances([0.0])[0])

    def _rhos(self, points: Array) -> list[float]:
        return (np.tanh(points) if self._is_even else np.exp(-np.exp(-2 * points))).tolist()

    def deviances(self, rhos: Sequence[float]) -> Array:
        return np.array(list(map(self._deviance, rhos, self.products.at(rhos))))

    def _deviance(self, rho: float, whitened: Whitened) -> float:
        pivots = np.square(whitened.triangle.diagonal())
        rss = pivots[-1]
        misfit = self._dof * np.log(rss) if self._variance is None else rss / self._variance
        prior = -np.log1p(-rho * rho) if self._rich else 0.0
        volume = np.log(pivots[:-1]).sum() + whitened.log_determinant
        return misfit + volume + prior - self._independent

    def maximum(self) -> RhoEstimate:
        """A grid brackets it, and Newton's method finds it, or else bisection."""
        top = np.log(2 * _LONGEST_MEMORY * max(self.products.duration, 1)) / 2
        bottom = -top if self._is_even else _LEAST_UNEVEN
        grid = np.linspace(bottom, top, int((top - bottom) / _GRID_STEP) + 2)
        best = int(np.nanargmin(self.deviances(self._rhos(grid))))
        low = grid[max(best - 1, 0)]
        high = grid[min(best + 1, len(grid) - 1)]
        point = grid[best]
        for _ in range(_MOST_STEPS):
            rhos = self._rhos(point + _DIFFERENCE * np.arange(-1, 2))
            around = self.products.at(rhos)
            before, here, after = map(self._deviance, rhos, around)
            gradient = (after - before) / (2 * _DIFFERENCE)
            curvature = (after - 2 * here + before) / _DIFFERENCE**2
            if gradient > 0:
                high = point
            else:
                low = point
            target = point - gradient / curvature if curvature > 0 else np.nan
            if not low <= target <= high:
                target = (low + high) / 2
            if abs(target - point) < _TOLERANCE:
                if here > 0 and not self._is_even:  # This scale never reaches 0.
                    return RhoEstimate(0.0, 0.0, self._dof)
                (rho,) = self._rhos(np.array([target]))
                return RhoEstimate(rho, here, self._satterthwaite(around, curvature))
            point = target
        raise NotConverged("The search for rho did not converge. Give it, as in bf.AR1(rho=0.5).")

    def _satterthwaite(self, around: list[Whitened], curvature: float) -> float:
        """2 / Var(log v), where v is the variance of the fitted terms (Satterthwaite, 1946)."""
        before, _, after = map(self._log_variance, around)
        gradient = (after - before) / (2 * _DIFFERENCE)
        of_rho = gradient**2 * 2 / max(curvature, _LEAST_CURVATURE)
        of_scale = 2 / self._dof if self._variance is None else 0.0
        return float(max(2 / np.float64(of_rho + of_scale), min(_LEAST_DOF, self._dof)))

    def _log_variance(self, whitened: Whitened) -> float:
        triangle = whitened.triangle
        scale = triangle[-1, -1] ** 2 if self._variance is None else 1.0
        inverse = invert_upper(triangle[:-1, :-1]) if len(triangle) > 1 else None
        if inverse is None:
            return np.log(scale)
        terms = inverse[int(self.products.summary.design.model.intercept and len(inverse) > 1) :]
        return np.log(scale * np.square(terms).sum())
