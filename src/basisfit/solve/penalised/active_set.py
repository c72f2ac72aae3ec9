"""The elastic net's exact minimum, by an active-set method (Osborne, Presnell and Turlach, 2000).

It minimises |target - columns @ coef|² / 2 + sum(bounds * |coef|) + sum(ridges * coef²) / 2. Given
which coefficients are not 0, and their signs, that is one linear system. A column leaves when its
coefficient reaches 0, and enters when its slope exceeds its bound. Unlike coordinate descent, this
ends in a finite number of steps however the columns are correlated.
"""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import lapack

from basisfit.errors import BasisfitError
from basisfit.numerics import EPSILON, Array
from basisfit.numerics.linalg import cholesky, solve_upper

_LEAST_PIVOT = 1e-3  # Of a column of length 1. Below it, cross products lose too many digits.
_DEPENDENT = 1e-11  # A column this near the span of the others lies in it.
_TIE = 1e-10  # A slope within this share of its bound does not exceed it.
_ROUNDINGS = 16
_LEAST_ENTERING = 32
_REFINEMENTS = 2
_STEPS_PER_COLUMN = 50
_PANEL = 16


class ActiveSet:
    """Each solution is the start of the next. The columns have lengths of about 1 or less.

    The rows come in `blocks`, which folds share, and each has the target as its last column.
    """

    def __init__(self, blocks: Sequence[Array]) -> None:
        self.blocks = blocks
        self.width = blocks[0].shape[1] - 1
        self.active = np.empty(0, np.intp)
        self.values = np.empty(0)  # The active columns' coefficients.
        self.factor = np.empty((0, 0), order="F")  # Of their cross products plus their ridges.
        self._signs = np.empty(0)
        self._ridges = np.zeros(self.width)
        self._is_delicate = False  # Nearly dependent columns are active, so residuals are needed.
        products = np.sum([block[:, -1] @ block for block in blocks], axis=0)
        self.first_slopes = products[:-1]
        self._length = np.sqrt(products[-1])
        self._products = np.empty((0, self.width))  # Only of columns that came near to entering.
        self._places = np.full(self.width, -1)

    def coef(self) -> Array:
        coef = np.zeros(self.width)
        coef[self.active] = self.values
        return coef

    def inverse_factor(self) -> Array:
        return solve_upper(self.factor, np.eye(len(self.active)))

    def edf(self) -> float:
        """The trace of the hat matrix (Zou, Hastie and Tibshirani, 2007)."""
        ridges = self._ridges[self.active]
        shrunk = (ridges @ np.square(self.inverse_factor())).sum() if ridges.any() else 0.0
        return float(len(self.active) - shrunk)

    def solve(self, bounds: Array, ridges: Array | None, *, refined: bool = False) -> None:
        """`refined` corrects the solution from its residuals, for the last digits."""
        if ridges is not None:
            self._ridges = ridges
            self._factor_again()
        barred = np.zeros(self.width, bool)  # Those whose excess proved to be rounding error.
        for _ in range(_STEPS_PER_COLUMN * (self.width + 1)):
            self._descend(bounds, refined)
            slopes = self._slopes(refined)
            noise = _ROUNDINGS * EPSILON * (self._length + np.abs(self.values).sum())
            excess = np.abs(slopes) - (1 + _TIE) * bounds
            excess[self.active] = excess[barred] = -np.inf
            count = np.count_nonzero(excess > noise)
            if not count:
                return
            # Single precision makes repeated columns tie, so that the first of them is taken.
            order = np.argsort(-(excess / self._length).astype(np.float32), kind="stable")
            entering = order[: min(count, max(_LEAST_ENTERING, len(self.active)))]
            self._learn_products(entering, order)
            before = self.active
            if not self._enter(entering, np.sign(slopes[entering])):
                self._enter_dependent(entering[0], np.sign(slopes[entering[0]]), bounds)
                self._descend(bounds, refined)
                barred[entering[0]] = np.array_equal(before, self.active)
        raise BasisfitError(
            "The lasso did not converge, as its columns are too nearly dependent. "
            "Give a larger alpha, or an l1_ratio below 1."
        )

    def _descend(self, bounds: Array, refined: bool) -> None:
        """To the minimum over the active columns, less those that reach 0 on the way."""
        while len(self.active):
            pull = bounds[self.active] * self._signs
            goal = self._solved(self.first_slopes[self.active] - pull)
            for _ in range(_REFINEMENTS if refined or self._is_delicate else 0):
                slopes = self._residual_slopes(goal)[0][self.active]
                goal += self._solved(slopes - self._ridges[self.active] * goal - pull)
            crossing = goal * self._signs <= 0
            if not crossing.any():
                self.values = goal
                return
            self._advance(goal - self.values, crossing)

    def _advance(self, direction: Array, falling: Array) -> float:
        """Until the first of the `falling` coefficients reaches 0 and leaves. Gives the distance."""
        distances = np.full(len(direction), np.inf)
        distances[falling] = np.nan_to_num(-self.values[falling] / direction[falling])
        distance = max(distances.min(), 0.0)
        kept = distances > distance
        self.values = (self.values + distance * direction)[kept]
        self.active = self.active[kept]
        self._signs = self._signs[kept]
        columns = self.factor[:, kept]
        self.factor = np.asfortranarray(columns[kept])
        if kept.any():  # The rows that leave are rotated into the triangle.
            panel = min(_PANEL, len(self.active))
            self.factor = lapack.dtpqrt(0, panel, self.factor, columns[~kept], overwrite_a=1)[0]
        return distance

    def _solved(self, right: Array) -> Array:
        return lapack.dpotrs(self.factor, right)[0]

    def _slopes(self, refined: bool) -> Array:
        if refined or self._is_delicate:
            return self._residual_slopes(self.values)[0]
        spread = np.zeros(len(self._products))
        spread[self._places[self.active]] = self.values
        return self.first_slopes - spread @ self._products

    def _residual_slopes(self, values: Array, target: int = -1) -> tuple[Array, float]:
        """Each column's product with the residuals of one of them, and their sum of squares."""
        weights = np.zeros(self.width + 1)
        weights[self.active] = -values
        weights[target] = 1.0
        residuals = [block @ weights for block in self.blocks]
        slopes = [each @ block for each, block in zip(residuals, self.blocks, strict=True)]
        return np.sum(slopes, axis=0)[:-1], sum(each @ each for each in residuals)

    def _learn_products(self, needed: Array, order: Array) -> None:
        """Many at a time, in the `order` in which columns are likely to enter."""
        unknown = self._places < 0
        if count := np.count_nonzero(unknown[needed]):
            known = len(self._products)
            new = order[unknown[order]][: max(count, known // 4, _LEAST_ENTERING)]
            products = np.zeros((len(new), self.width + 1))
            for block in self.blocks:
                products += block[:, new].T @ block
            self._places[new] = known + np.arange(len(new))
            self._products = np.vstack([self._products, products[:, :-1]])

    def _enter(self, entering: Array, signs: Array) -> bool:
        """Those that are clearly independent, by pivoted Cholesky. False if none is."""
        if self._is_delicate:
            return False
        products = self._products[self._places[entering]]
        above = solve_upper(self.factor, products[:, self.active].T, transposed=True)
        rest = products[:, entering] + np.diag(self._ridges[entering]) - above.T @ above
        if not rest.diagonal().max() > _LEAST_PIVOT**2:
            return False
        preference = 1 - _TIE * np.arange(len(entering))  # Breaks ties between pivots.
        rest *= np.outer(preference, preference)
        corner, pivots, rank, _ = lapack.dpstrf(rest, tol=_LEAST_PIVOT**2)
        taken = pivots[:rank] - 1
        size = len(self.active)
        factor = np.zeros((size + rank, size + rank), order="F")
        factor[:size, :size] = self.factor
        factor[:size, size:] = above[:, taken]
        factor[size:, size:] = np.triu(corner[:rank, :rank]) / preference[taken]
        self.factor = factor
        self._append(entering[taken], signs[taken])
        return rank > 0

    def _append(self, columns: Array, signs: Array) -> None:
        self.active = np.concatenate([self.active, columns])
        self._signs = np.concatenate([self._signs, signs])
        self.values = np.concatenate([self.values, np.zeros(len(columns))])

    def _enter_dependent(self, column: int, sign: float, bounds: Array) -> None:
        """One that is near the span of the active columns, or in it and so must replace one."""
        ridges = self._ridges[self.active]
        weights = np.zeros(len(self.active))
        for _ in range(_REFINEMENTS + 1 if len(weights) else 0):
            slopes = self._residual_slopes(weights, column)[0]
            weights += self._solved(slopes[self.active] - ridges * weights)
        squares = self._residual_slopes(weights, column)[1]
        entering = np.array([column]), np.array([sign])
        if squares + ridges @ weights**2 + self._ridges[column] > _DEPENDENT**2:
            self._append(*entering)
            self._factor_by_qr()
            return
        direction = -sign * weights * (np.abs(weights) > _DEPENDENT)
        saving = -(bounds[self.active] * self._signs) @ direction
        if saving > (1 + _TIE) * bounds[column]:
            distance = self._advance(direction, direction * self._signs < 0)
            if not self._enter(*entering):
                self._append(*entering)
                self._factor_by_qr()
            self.values[-1] = sign * distance

    def _factor_again(self) -> None:
        if not len(self.active):
            return
        products = self._products[self._places[self.active]][:, self.active]
        factor = cholesky(products + np.diag(self._ridges[self.active]))
        if self._is_delicate or factor is None or factor.diagonal().min() < _LEAST_PIVOT:
            self._factor_by_qr()
        else:
            self.factor = factor

    def _factor_by_qr(self) -> None:
        rows = [block[:, self.active] for block in self.blocks]
        rows.append(np.diag(np.sqrt(self._ridges[self.active])))
        self.factor = np.asfortranarray(np.linalg.qr(np.vstack(rows), mode="r"))
        self._is_delicate = bool(np.abs(self.factor.diagonal()).min() < _LEAST_PIVOT)
