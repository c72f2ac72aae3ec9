"""The noise of a new observation."""

from dataclasses import dataclass

import numpy as np

from basisfit.io.reader import Reader
from basisfit.io.rows import Rows, side_by_side
from basisfit.numerics import Array
from basisfit.solve.evaluate import Evaluated
from basisfit.solve.noise import Scatter, VarianceFunction


def stated_weights(reader: Reader, rows: Rows, span: slice, own: Array | None) -> Array | None:
    """The rows' `own`, or else those of the fit's arithmetic on their inputs."""
    if own is not None or reader.weights is None:
        return own
    return reader.weights_at(rows.columns(reader.labels.inputs, span))


def with_stated_std(variance: Array, rows: Rows, weights: Array | None) -> Array:
    """A row's own y_std overrides all that the fit knows."""
    if weights is None or not rows.labels.weights_are_std:
        return variance
    stated = 1 / weights[:, None]
    return np.where(np.isnan(stated), variance, stated)


@dataclass(frozen=True)
class NewRowVariance:
    """A row's weight is the first that exists of its own, the fit's arithmetic and `of_weights`."""

    variance: Array  # Each target's, at weight 1.
    reader: Reader
    of_weights: VarianceFunction
    function: VarianceFunction | None  # It multiplies the variance that the weight gives.
    as_estimated: bool = False  # Without the allowance for having estimated the function.

    def __call__(self, block: Evaluated) -> Array:
        """(rows, targets), or (targets,) where all rows are alike."""
        relative = self._of_weight(block)
        if self.function is not None:
            relative = relative * self._applied(self.function, block)
        variance = np.multiply.outer(relative, self.variance)
        assert block.rows is not None
        if self.function is not None and self.reader.labels.weights_are_std:
            return variance  # The function corrects a new row's y_std, as it did the fitted ones'.
        return with_stated_std(variance, block.rows, block.weights)

    def _of_weight(self, block: Evaluated) -> Array | float:
        assert block.rows is not None
        weights = stated_weights(self.reader, block.rows, block.span, block.weights)
        if weights is None:
            return self._applied(self.of_weights, block)
        if (missing := np.isnan(weights)).any():
            return np.where(missing, self._applied(self.of_weights, block), 1 / weights)
        return 1 / weights

    def _applied(self, function: VarianceFunction, block: Evaluated) -> Array | float:
        assert block.rows is not None
        apply = function if self.as_estimated else function.for_new_rows
        return apply(block.rows.columns(function.columns, block.span), block.mean[:, 0])


def scattered_variance(scatter: Scatter, of_row: NewRowVariance, block: Evaluated) -> Array:
    """Times the change in size that the residuals showed."""
    assert block.rows is not None
    sizes = scatter.sizes(side_by_side(block.rows.unchecked(block.span)[0]))
    return of_row(block) * np.square(sizes)[:, None]
