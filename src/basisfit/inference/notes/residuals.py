"""One target's residuals on the rows that a fit keeps, in the form that the checks share."""

from typing import NamedTuple

import numpy as np

from basisfit.numerics import Array
from basisfit.numerics.linalg import nonzero, norms

FALSE_ALARM = 1e-3
FITTED = "the fitted value"


class WeightedResiduals(NamedTuple):
    """The values and the columns are times each row's root weight."""

    values: Array
    roots: Array
    columns: Array
    span: Array | None  # An orthonormal basis of the columns, unless they are too many.
    axes: dict[str, Array]  # The inputs that are numbers, and perhaps `FITTED`.
    categories: dict[str, Array]

    def taken(self, rows: Array) -> "WeightedResiduals":
        columns = self.columns[rows]
        return WeightedResiduals(
            self.values[rows],
            self.roots[rows],
            columns,
            None if self.span is None else span_of(columns),
            {name: values[rows] for name, values in self.axes.items()},
            {name: values[rows] for name, values in self.categories.items()},
        )

    def divided(self, sizes: Array) -> "WeightedResiduals":
        """As they would be had the fit known that each row's noise is of this size."""
        columns = self.columns / sizes[:, None]
        return self._replace(
            values=self.values / sizes,
            roots=self.roots / sizes,
            columns=columns,
            span=None if self.span is None else span_of(columns),
        )


def span_of(columns: Array) -> Array:
    return orthonormal(columns / nonzero(norms(columns, 0)), 1e-10)


def orthonormal(matrix: Array, tolerance: float) -> Array:
    left, singular, _ = np.linalg.svd(matrix, full_matrices=False)
    return left[:, singular > tolerance]
