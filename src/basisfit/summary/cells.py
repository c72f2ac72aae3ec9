"""One input in constant work per row: local moments in each cell stand in for its rows."""

import numpy as np

from basisfit.io.rows import Rows, Tally, added_up
from basisfit.model.cells import ORDER, CellSeries
from basisfit.model.design import Design
from basisfit.model.model import Model
from basisfit.numerics import EPSILON, TINY, Array
from basisfit.numerics.linalg import column_squares, nonzero, norms
from basisfit.numerics.threads import in_order, spans
from basisfit.summary import thresholds
from basisfit.summary.job import Job, Pilot
from basisfit.summary.preconditioner import Attempt, Preconditioner, survives_cancellation
from basisfit.summary.summary import Reduced, Summary

_TASK_ROWS = 1 << 18
_HANKEL = np.add.outer(np.arange(ORDER), np.arange(ORDER))  # The moments that form a Gram matrix.
_LINE = 2  # The terms of a series that make a straight line.
_SHIFTS = (4e-15, 4e-14, 4e-13, 4e-12, 4e-11)
_LEAST_SINGULAR = 1e-13  # Below this, a direction counts as lost rank.


def is_one_curve(model: Model) -> bool:
    return len(model.inputs) == 1 and bool(model.curved_inputs)


def applies(job: Job) -> bool:
    """Each target takes a pass, which is about what each column would cost BLAS."""
    return is_one_curve(job.model) and job.may_compile(job.model.width) and job.pilot is not None


def run(job: Job) -> Summary | None:
    """Hands over where the cells, even once refined, cannot give every digit."""
    pilot = job.pilot
    assert pilot is not None and pilot.extent is not None
    low, high = pilot.extent[:, 0]
    candidates = (
        CellSeries.of(pilot.design, low, high, job.rows.count, fineness)
        for fineness in (1, thresholds.CELL_REFINEMENT)
    )
    cells = next(candidates)
    for _ in range(thresholds.CELL_PASSES):
        if cells is None or (found := _attempt(job.rows, pilot, cells)) is None:
            break
        attempt, tally = found
        if attempt.factor_holds and attempt.rss_holds:
            return job.accept(attempt.reduced, tally)
        pilot.reduced = attempt.reduced
        if not attempt.factor_holds:
            cells = next(candidates, None)
    return None


def _pilot_fit(pilot: Pilot, series: Array) -> tuple[Array, int]:
    """The pilot's fit as (cells, ORDER, targets) series, and how many of their terms are in use."""
    mixing, _, coef = Preconditioner.orthogonalising(pilot.reduced)
    assert mixing is not None and coef is not None
    fit = series @ (mixing @ coef)
    bound = thresholds.CELL_WILD_PILOT * np.sqrt(pilot.reduced.target_squares())
    fit = np.where((np.abs(fit).sum(axis=1) <= bound)[:, None], fit, 0.0)
    noise = pilot.reduced.residual_ss / max(pilot.reduced.factor[0, 0] ** 2, TINY)
    curvature = np.square(fit[:, _LINE:]).sum(axis=1).mean(axis=0)
    if pilot.design.model.intercept and (curvature < noise).all():
        fit[:, _LINE:] = 0.0  # A line leaves residuals nearly as small, and is quicker.
        return fit, _LINE
    return fit, ORDER


def _attempt(rows: Rows, pilot: Pilot, cells: CellSeries) -> tuple[Attempt, Tally] | None:
    """The Cholesky factor of each cell's moments turns its rows into ORDER rows, for one QR."""
    series = np.ascontiguousarray(cells.series.transpose(1, 0, 2))
    fit, terms = _pilot_fit(pilot, series)
    moments, squares, tally = _moments(rows, pilot.offset, cells, fit[:, :terms].transpose(2, 0, 1))
    occupied = moments[0, :, 0] > 0
    moments = moments[:, occupied]
    series = series[occupied]
    weights = moments[0, :, 0]
    factored = _local_factors(moments[0][:, _HANKEL] / weights[:, None, None])
    if factored is None or not np.isfinite(moments).all():
        return None
    lower, shift = factored
    roots = np.sqrt(weights)[:, None]
    lower *= roots[:, None]
    residual_moments = moments[:, :, 2 * ORDER :].transpose(1, 2, 0)
    residuals = np.linalg.solve(lower, residual_moments).reshape(-1, len(squares))
    upper = lower.transpose(0, 2, 1)
    columns = (upper @ series).reshape(len(residuals), -1)
    targets = residuals + (upper @ fit[occupied]).reshape(residuals.shape)
    factor, targets, residual_ss = Reduced.of(columns, targets, squares - column_squares(residuals))
    attempt = Attempt(
        Reduced(factor, targets, np.maximum(residual_ss, 0.0)),
        factor_holds=_series_hold(pilot.design, factor, roots, cells.errors[occupied])
        and _moments_hold(factor, roots, series, shift),
        rss_holds=survives_cancellation(
            residual_ss, squares, targets, thresholds.CELL_CANCELLATION
        ),
    )
    return attempt, tally


def _series_hold(design: Design, factor: Array, roots: Array, errors: Array) -> bool:
    """Whether each column's series match it to rounding. `roots` are of the cells' weights."""
    sizes = nonzero(norms(factor, 0))
    if design.model.layout.is_flat:  # The values were rounded before they were centred.
        centres = np.append([0.0] * design.model.intercept, design.shifts)
        sizes = np.hypot(sizes, centres * norms(roots, 0))
    return bool((norms(roots * errors, 0) <= thresholds.CELL_ROUNDINGS * EPSILON * sizes).all())


def _moments_hold(factor: Array, roots: Array, series: Array, shift: float) -> bool:
    """Whether an error of `shift` in the moments is harmless, or no worse than QR's own.

    It is multiplied by how much an orthonormal combination of the columns varies within the cells.
    """
    lengths = nonzero(norms(factor, 0))
    _, singular, right = np.linalg.svd(factor / lengths, full_matrices=False)
    singular = np.hypot(singular, _LEAST_SINGULAR)
    orthonormal = right.T / singular / lengths[:, None]
    variation = (series[:, 1:] * roots[:, :, None]).reshape(-1, len(lengths)) @ orthonormal
    allowed = max(thresholds.CELL_TOLERANCE, EPSILON / 4 / singular[-1])
    return bool(shift * column_squares(variation).max() <= allowed)


def _moments(
    rows: Rows, offset: Array, cells: CellSeries, series: Array
) -> tuple[Array, Array, Tally]:
    """The moments, each target's sum of squares about its pilot `series`, and the tally."""
    from basisfit.numerics.cell_kernels import add_moments
    from basisfit.numerics.compiled import aligned_zeros, vector

    pilot = aligned_zeros(*series.shape)
    pilot[:] = series

    def work(span: slice) -> tuple[Array, Array, Tally]:
        block = rows.clean(span)
        x = vector(block.x)
        weights = vector(block.weights)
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
    for shift in _SHIFTS:
        try:
            return np.linalg.cholesky(hankel + shift * beyond_constant), shift
        except np.linalg.LinAlgError:
            continue
    return None
