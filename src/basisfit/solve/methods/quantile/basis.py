"""The coordinates in which a quantile is solved, and the rows in them."""

from collections.abc import Callable
from functools import reduce
from typing import NamedTuple, TypeVar

import numpy as np

from basisfit.io.rows import Block, Rows, Source
from basisfit.model.design import Design
from basisfit.numerics import EPSILON, Array
from basisfit.numerics.threads import cache_spans, in_order
from basisfit.solve.solution import Solution

Part = TypeVar("Part")

_LEAST_GAIN = 1e-10  # A function that the penalty shrinks further is left out.
_ROUNDINGS = 256
_RESOLUTION = 1e-10  # Of the solver, relative to a typical residual.


class OrthonormalBasis(NamedTuple):
    """Functions that are orthonormal on the weighted rows, and in which the penalty is diagonal.

    A row's weight here is the square of its weight in the loss.
    """

    design: Design
    offset: float
    root: Array  # Each function's working coefficients.
    user_root: Array
    used: Array  # Their places among the least-squares fit's functions.
    kept: Array  # The share of each that the penalty leaves.
    ridge: Array  # The penalty's second derivatives.
    start: Array  # The least-squares fit.

    @staticmethod
    def of(fit: Solution, weight: float) -> "OrthonormalBasis":
        """`weight` is a factor that the fit's rows had, beyond their own weights."""
        root, gains = fit.covariance.root, fit.covariance.gains
        kept = np.ones(fit.rank) if gains is None else gains[: fit.rank, 0]
        used = np.flatnonzero(kept > _LEAST_GAIN)
        factor = fit.summary.reduced.factor
        start = (factor @ root[:, used]).T @ (factor @ fit.working[:, 0])
        stretch = weight**0.5
        return OrthonormalBasis(
            design=fit.summary.design,
            offset=float(fit.summary.offset[0]),
            root=root[:, used] * stretch,
            user_root=fit.coef_covariance.root[:, used] * stretch,
            used=used,
            kept=kept[used],
            ridge=2 * weight * (1 / kept[used] - 1),
            start=start / stretch,
        )

    def working_rows(self, block: Block) -> tuple[Array, Array]:
        """The working columns and the targets, times each row's weight in the loss."""
        targets = block.y[:, 0] - self.offset
        if block.weights is None:
            return self.design.columns(block.x), targets
        roots = np.sqrt(block.weights)
        return self.design.columns(block.x, roots), targets * roots

    def functions(self, columns: Array) -> Array:
        return (self.root.T @ columns.T).T  # By columns in memory, which the solver is quicker on.

    def rounding(self, block: Block, typical: float) -> Array:
        """For each row, the weighted residual below which it lies on the curve."""
        sizes = _ROUNDINGS * EPSILON * (np.abs(block.y[:, 0]) + abs(self.offset))
        if block.weights is not None:
            sizes *= np.sqrt(block.weights)
        return sizes + _RESOLUTION * typical


def over_blocks(
    source: Source, width: int, work: Callable[[Block], Part], merge: Callable[[Part, Part], Part]
) -> Part:
    """A pass that never holds more than a few blocks' columns."""

    def of_batch(rows: Rows) -> Part:
        tasks = cache_spans(rows.count, width) or [slice(0)]
        with np.errstate(all="ignore"):
            return reduce(merge, in_order(lambda span: work(rows.clean(span)), tasks))

    return source.fold(of_batch, merge)
