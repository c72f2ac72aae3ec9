"""One input in constant work per row: local moments in each cell stand in for its rows."""

import numpy as np

from basisfit.design.cells import ORDER, Cells
from basisfit.design.design import Design
from basisfit.numerics import EPSILON, Array
from basisfit.numerics.linalg import column_squares, nonzero, norms
from basisfit.numerics.threads import in_order, spans
from basisfit.rows import Rows, Tally
from basisfit.summary.guide import Guide, survives_cancellation
from basisfit.summary.summary import Reduced

_TASK_ROWS = 1 << 17
_HANKEL = np.add.outer(np.arange(ORDER), np.arange(ORDER))


def reduce_by_cells(
    rows: Rows, design: Design, offset: Array, cells: Cells, rough: Reduced
) -> tuple[Reduced, Tally] | None:
    """None where the error bounds show that these cells were too coarse for these rows."""
    guide = Guide.orthogonalising(rough)
    assert guide.mixing is not None and guide.pilot is not None
    series = np.ascontiguousarray(cells.series.transpose(1, 0, 2))
    pilot = series @ (guide.mixing @ guide.pilot)
    moments, tally = _moments(rows, offset, cells, np.ascontiguousarray(pilot.transpose(2, 0, 1)))
    occupied = moments[0, :, 0] > 0
    moments, series, pilot = moments[:, occupied], series[occupied], pilot[occupied]
    weights = moments[0, :, 0]
    factored = _local_factors(moments[0][:, _HANKEL] / weights[:, None, None])
    if factored is None or not np.isfinite(moments).all():
        return None
    lower, shift = factored
    lower *= np.sqrt(weights)[:, None, None]
    residuals = np.linalg.solve(lower, moments[:, :, 16:24].transpose(1, 2, 0)).reshape(-1, len(offset))
    squares = moments[:, :, 24].sum(axis=1)
    upper = lower.transpose(0, 2, 1)
    columns = (upper @ series).reshape(-1, design.model.width)
    targets = residuals + (upper @ pilot).reshape(residuals.shape)
    reduced = Reduced.of(columns, targets, squares - column_squares(residuals))
    if not survives_cancellation(reduced.leftover, squares, reduced.targets):
        return None
    roots = np.sqrt(weights)[:, None]
    lengths = nonzero(norms(reduced.factor, 0))
    if not (norms(roots * cells.errors[occupied], 0) <= 40 * EPSILON * lengths).all():
        return None
    # Rounding in the moments counts for as much as a unit combination of columns varies in a cell.
    _, singular, right = np.linalg.svd(reduced.factor / lengths, full_matrices=False)
    unit = right.T / np.hypot(singular, 1e-13) / lengths[:, None]
    variation = (series[:, 1:] * roots[:, :, None]).reshape(-1, len(unit)) @ unit
    if shift * column_squares(variation).max() > 1e-13:
        return None
    return reduced._replace(leftover=np.maximum(reduced.leftover, 0.0)), tally


def _moments(rows: Rows, offset: Array, cells: Cells, pilot: Array) -> tuple[Array, Tally]:
    from basisfit.numerics.cell_kernels import add_moments
    from basisfit.numerics.compiled import vector

    def work(span: slice) -> tuple[Array, Tally]:
        block = rows.clean(span)
        x, weights = vector(block.x), vector(block.weights)
        moments = np.zeros((len(offset), pilot.shape[1], 4 * ORDER))
        for k, y in enumerate(block.y.T):
            add_moments(x, vector(y), offset[k], weights, *cells.grid, pilot[k], moments[k])
        return moments, Tally.of(len(x), block.weights, block.dropped)

    parts = in_order(work, spans(rows.count, _TASK_ROWS), 32 * _TASK_ROWS)
    total, tally = next(parts)
    for moments, more in parts:
        total += moments
        tally = tally.plus(more)
    return total, tally


def _local_factors(hankel: Array) -> tuple[Array, float] | None:
    """Cholesky factors. A cell with few distinct x is singular, so the least workable shift is added."""
    beyond_constant = np.diag([0.0] + [1.0] * (ORDER - 1))
    for shift in (4e-15, 4e-14, 4e-13, 4e-12, 4e-11):
        try:
            return np.linalg.cholesky(hankel + shift * beyond_constant), shift
        except np.linalg.LinAlgError:
            continue
    return None
