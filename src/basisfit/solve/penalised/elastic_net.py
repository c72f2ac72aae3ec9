"""The lasso and the elastic net (Tibshirani, 1996; Zou and Hastie, 2005), on a summary's few rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from basisfit.errors import BasisfitError
from basisfit.model.conversion import change_of_design
from basisfit.model.design import Design
from basisfit.numerics import Array
from basisfit.numerics.linalg import nonzero, norms
from basisfit.solve.penalised.active_set import ActiveSet
from basisfit.solve.solution import Sparsity
from basisfit.solve.unpenalised.rank import TOLERANCE
from basisfit.summary.summary import Reduced, Summary

_WARM_STEP = 0.5  # Between the strengths that lead down to a given one.
_MOST_WARM_STEPS = 60
_PATH_POINTS = 120
_PATH_MARGIN = 1.3  # A path starts this far above the first column's entry,
_PATH_BEYOND = 10  # and ends this far below the fit.
_ROUNDING = 1e-15  # Of a constant column's length, as left by centring it.


class Standardised(NamedTuple):
    """A summary in the reported columns, centred and scaled, with the targets beside them."""

    top: Array  # With an intercept, its row: the root of the weight times 1 and the means.
    rest: Array  # The other rows, without the intercept's column.
    residual_ss: Array
    weight: float

    def of_target(self, k: int) -> "Standardised":
        count = len(self.residual_ss)
        if count == 1:
            return self
        top, rest = (np.column_stack([m[:, :-count], m[:, k - count]]) for m in self[:2])
        return Standardised(top, rest, self.residual_ss[[k]], self.weight)


class UnitColumns:
    """The reported columns of a summary, less their means under an intercept, at length 1."""

    def __init__(self, summary: Summary) -> None:
        self.summary = summary
        model = summary.design.model
        self.free = free = int(model.intercept)
        self.to_working = change_of_design(summary.design, Design.raw(model))
        columns = summary.reduced.factor @ self.to_working
        if not np.isfinite(columns).all():
            raise BasisfitError("The penalised columns overflow float64 in these units. Rescale x.")
        lengths = norms(columns[free:, free:], 0)
        least = np.maximum(
            TOLERANCE * norms(summary.reduced.factor, 0), _ROUNDING * norms(columns, 0)
        )
        self.lengths = np.where(lengths > least[free:], lengths, np.inf)  # Constants become 0.
        self.whole = self.part(summary)

    def part(self, rows: Summary) -> Standardised:
        """Other rows, on the same scale."""
        free = self.free
        factor, targets, residual_ss = rows.moved_to(rows.design, self.summary.offset).reduced
        if rows is not self.summary:
            factor = factor @ change_of_design(rows.design, self.summary.design)
        # The constant is left out of each column, since it would only cancel again.
        columns = factor[:, free:] @ self.to_working[free:, free:] / self.lengths
        top = np.hstack([factor[:free, :free], columns[:free], targets[:free]])
        return Standardised(
            top, np.hstack([columns[free:], targets[free:]]), residual_ss, rows.tally.weight
        )


class ElasticNet:
    """The solutions for one target on some parts of the rows, as alpha falls."""

    def __init__(
        self, columns: UnitColumns, parts: Sequence[Standardised], sparsity: Sparsity, target: int
    ) -> None:
        self.columns = columns
        self.parts = parts
        blocks = [part.rest for part in parts]
        self._means = np.zeros(blocks[0].shape[1])
        if columns.free:  # The parts' own means differ, which makes a few more rows.
            tops = np.vstack([part.top for part in parts])
            first, others, _ = Reduced.of(tops[:, :1].copy("F"), tops[:, 1:].copy("F"))
            self._means = others[0] / first[0, 0]
            blocks += [tops[:, 1:] - tops[:, :1] * self._means] * (len(parts) > 1)
        self.solver = ActiveSet(blocks)
        whole = columns.summary.tally.weight
        weight = sum(part.weight for part in parts)
        # What the penalty measures, for a coefficient of 1 on a column of length 1.
        self.sizes = np.where(columns.lengths < np.inf, 1 / columns.lengths, 1.0)
        spread = 1.0
        if sparsity.standardised:  # As in glmnet, the target's units then matter no more than x's.
            self.sizes = np.full(len(self.sizes), whole**-0.5)
            spread = float(nonzero(np.sqrt(columns.summary.total_squares()[target] / whole)))
        self._bounds = weight * sparsity.l1_ratio * self.sizes
        self.ridge = weight * (1 - sparsity.l1_ratio) / spread  # Times alpha and a size squared.

    def largest_alpha(self) -> float:
        """The least at which every coefficient is 0; infinite for a pure ridge."""
        slopes = np.abs(self.solver.first_slopes)
        return float(np.max(slopes / self._bounds, where=slopes > 0, initial=0.0))

    def move_to(self, alpha: float, *, refined: bool = False) -> None:
        ridges = alpha * self.ridge * np.square(self.sizes) if self.ridge else None
        self.solver.solve(alpha * self._bounds, ridges, refined=refined)

    def descend_to(self, alpha: float) -> None:
        """From no columns at all, by way of stronger penalties, which keeps the active set small."""
        start = self.largest_alpha()
        for step in _WARM_STEP ** np.arange(1, _MOST_WARM_STEPS):
            if alpha < start * step < np.inf:
                self.move_to(start * step)
        self.move_to(alpha, refined=True)

    def along(self, alphas: Array) -> tuple[Array, Array]:
        """The unit columns' coefficients at each strength, and their effective number."""
        coef, edf = [], []
        for alpha in alphas.tolist():
            self.move_to(alpha)
            coef.append(self.solver.coef())
            edf.append(self.edf())
        return np.array(coef), np.array(edf)

    def edf(self) -> float:
        return self.columns.free + self.solver.edf()

    def squares_on(self, part: Standardised, coef: Array) -> Array:
        """The residual sum of squares for each row of `coef`, with the intercept that it implies."""
        used = np.append(np.flatnonzero(coef.any(axis=0)), -1)
        weights = np.column_stack([-coef, np.ones(len(coef))])[:, used]
        top = part.top[:, self.columns.free :] - part.top[:, :1] * self._means
        rows = np.vstack([top[:, used], part.rest[:, used]])
        return part.residual_ss + np.square(weights @ rows.T).sum(axis=1)


def net_of(columns: UnitColumns, sparsity: Sparsity, target: int) -> ElasticNet:
    """On all the rows."""
    return ElasticNet(columns, [columns.whole.of_target(target)], sparsity, target)


def coefficient_path(
    summary: Summary, sparsity: Sparsity, target: int, alpha: float
) -> tuple[Array, Array]:
    """Falling strengths, `alpha` among them, and the coefficients of columns of variance 1."""
    net = net_of(UnitColumns(summary), sparsity, target)
    largest = net.largest_alpha()
    first = max(largest, alpha) * _PATH_MARGIN if largest < np.inf else alpha * _PATH_BEYOND**2
    last = min(largest or alpha, alpha) / _PATH_BEYOND
    alphas = np.union1d(np.geomspace(first, last, _PATH_POINTS), [alpha])[::-1]
    return alphas, net.along(alphas)[0] / np.sqrt(summary.tally.weight)
