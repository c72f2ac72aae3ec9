"""One input in constant work per row: local moments in each cell stand in for its rows."""

import numpy as np

from basisfit.io.rows import Rows, Tally, added_up
from basisfit.model.cells import ORDER, Cells
from basisfit.model.design import Design
from basisfit.numerics import EPSILON, Array
from basisfit.numerics.linalg import column_squares, nonzero, norms
from basisfit.numerics.threads import in_order, spans
from basisfit.summary.guide import Attempt, Guide, survives_cancellation
from basisfit.summary.summary import Reduced

_TASK_ROWS = 1 << 18
_HANKEL = np.add.outer(np.arange(ORDER), np.arange(ORDER))


def reduce_by_cells(
    rows: Rows, design: Design, offset: Array, extent: Array, rough: Reduced
) -> tuple[Reduced, Tally | None]:
    """A summary and its tally; or, where cells cannot give every digit, a better rough summary."""
    low, high = extent[:, 0]
    cells, refined = Cells.of(design, low, high, rows.count), False
    for _ in range(3):
        found = cells and _attempt(rows, design, offset, cells, rough)
        if not found:
            break
        (rough, fine_enough, rss_holds, _), tally = found
        if fine_enough and rss_holds:
            return rough, tally
        if not fine_enough:
            cells, refined = None if refined else Cells.of(design, low, high, rows.count, 4), True
    return rough, None


def _attempt(
    rows: Rows, design: Design, offset: Array, cells: Cells, rough: Reduced
) -> tuple[Attempt, Tally] | None:
    guide = Guide.orthogonalising(rough)
    assert guide.mixing is not None and guide.pilot is not None
    series = np.ascontiguousarray(cells.series.transpose(1, 0, 2))
    pilot = series @ (guide.mixing @ guide.pilot)
    # Where the sample had no rows, its fit can be wild. No pilot is better there.
    tame = np.abs(pilot).sum(axis=1) <= 10 * np.sqrt(
        column_squares(rough.targets) + rough.residual_ss
    )
    pilot = np.where(tame[:, None], pilot, 0.0)
    noise = rough.residual_ss / max(rough.factor[0, 0] ** 2, 1e-300)
    straight = (
        design.model.intercept and (np.square(pilot[:, 2:]).sum(axis=1).mean(axis=0) < noise).all()
    )
    if straight:  # The bends are lost in the noise, and a line is quicker.
        pilot[:, 2:] = 0.0
    moments, squares, tally = _moments(
        rows, offset, cells, pilot[:, : 2 if straight else ORDER].transpose(2, 0, 1)
    )
    occupied = moments[0, :, 0] > 0
    moments, series, pilot = moments[:, occupied], series[occupied], pilot[occupied]
    weights = moments[0, :, 0]
    factored = _local_factors(moments[0][:, _HANKEL] / weights[:, None, None])
    if factored is None or not np.isfinite(moments).all():
        return None
    lower, shift = factored
    lower *= np.sqrt(weights)[:, None, None]
    residuals = np.linalg.solve(lower, moments[:, :, 16:24].transpose(1, 2, 0)).reshape(
        -1, len(offset)
    )
    upper = lower.transpose(0, 2, 1)
    columns = (upper @ series).reshape(-1, design.model.width)
    targets = residuals + (upper @ pilot).reshape(residuals.shape)
    reduced = Reduced.of(columns, targets, squares - column_squares(residuals))
    rss_holds = survives_cancellation(reduced.residual_ss, squares, reduced.targets, 300)
    fine_enough = _fine_enough(
        design, reduced.factor, np.sqrt(weights)[:, None], series, cells.errors[occupied], shift
    )
    reduced = reduced._replace(residual_ss=np.maximum(reduced.residual_ss, 0.0))
    return Attempt(reduced, fine_enough, rss_holds), tally


def _fine_enough(
    design: Design, factor: Array, roots: Array, series: Array, errors: Array, shift: float
) -> bool:
    lengths = nonzero(norms(factor, 0))
    sizes = lengths
    if design.model.layout.is_flat:  # The values were rounded before they were centred.
        sizes = np.hypot(
            lengths, np.append([0.0] * design.model.intercept, design.shifts) * norms(roots, 0)
        )
    if not (norms(roots * errors, 0) <= 40 * EPSILON * sizes).all():
        return False
    # Rounding in the moments counts for as much as a unit combination of columns varies in a cell.
    _, singular, right = np.linalg.svd(factor / lengths, full_matrices=False)
    singular = np.hypot(singular, 1e-13)
    unit = right.T / singular / lengths[:, None]
    variation = (series[:, 1:] * roots[:, :, None]).reshape(-1, len(unit)) @ unit
    return bool(shift * column_squares(variation).max() <= max(1e-13, EPSILON / 4 / singular[-1]))


def _moments(rows: Rows, offset: Array, cells: Cells, series: Array) -> tuple[Array, Array, Tally]:
    """The moments, each target's sum of squares about its pilot `series`, and the tally."""
    from basisfit.numerics.cell_kernels import add_moments
    from basisfit.numerics.compiled import aligned_zeros, vector

    pilot = aligned_zeros(*series.shape)
    pilot[:] = series

    def work(span: slice) -> tuple[Array, Array, Tally]:
        block = rows.clean(span)
        x, weights = vector(block.x), vector(block.weights)
        moments = aligned_zeros(len(offset), pilot.shape[1], 3 * ORDER)
        squares = [
            add_moments(x, vector(y), offset[k], weights, *cells.grid, pilot[k], moments[k])
            for k, y in enumerate(block.y.T)
        ]
        return moments, np.array(squares), Tally.of(len(x), block.weights, block.dropped)

    return added_up(in_order(work, spans(rows.count, _TASK_ROWS), 32 * _TASK_ROWS))


def _local_factors(hankel: Array) -> tuple[Array, float] | None:
    """Cholesky factors. A cell with few distinct x is singular, so the least workable shift is added."""
    beyond_constant = np.diag([0.0] + [1.0] * (ORDER - 1))
    for shift in (4e-15, 4e-14, 4e-13, 4e-12, 4e-11):
        try:
            return np.linalg.cholesky(hankel + shift * beyond_constant), shift
        except np.linalg.LinAlgError:
            continue
    return None
