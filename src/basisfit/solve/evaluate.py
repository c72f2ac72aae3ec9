"""The fitted mean and its variance at new rows, a block at a time."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from basisfit.errors import ExtrapolationWarning, counted, listing, warn
from basisfit.io.rows import Rows, all_positive, side_by_side, surely_finite
from basisfit.io.sparse import SparseInputs, rows_at_once
from basisfit.model.cells import ORDER, CellSeries
from basisfit.model.conversion import Matrix
from basisfit.model.derivatives import column_derivatives
from basisfit.model.design import Design
from basisfit.model.model import Model
from basisfit.model.sparse import SparseDesign, is_plain, plain_columns
from basisfit.model.tiles import Tiles, in_fours
from basisfit.numerics import EPSILON, Array
from basisfit.numerics.linalg import norms
from basisfit.numerics.threads import in_order, spans
from basisfit.solve.effects.found import Effects
from basisfit.solve.solution import Solution
from basisfit.summary.summary import Summary
from basisfit.summary.thresholds import entries_of_work, suits_sparse, suits_tiles, worth_compiling

_BLAS_TASK_ENTRIES = 1 << 17
_COMPILED_TASK_ROWS = 1 << 17
_TASK_ENTRIES = 1 << 20
_SPARSE_TASK_ROWS = 1 << 14
_LEAST_TASK_ROWS = 256
_SPARSE_FROM_ROWS = 1000  # Fewer do not repay building a sparse matrix.
_MOST_CELL_TARGETS = 8  # Each takes a pass of its own.
_EXTRAPOLATION_MARGIN = 0.1
# A cell may err by this many roundings of the direct sum, or by this share of the result's size.
_CELL_ULPS = 100
_CELL_TOLERANCE = 1e-12
_ABSORBED = 1e-9  # Of a column's largest loading.

_Moments = tuple[Array, Array | None]


class Evaluated(NamedTuple):
    """One block. `leverage` is the mean's variance for noise of variance 1; NaN where it is open."""

    span: slice
    mean: Array
    leverage: Array | None
    y: list[Array]
    weights: Array | None
    rows: Rows | None = None  # That the span is of.

    @property
    def prediction(self) -> Array:
        """The mean with any offset of the rows, which `mean` and `y` both leave out."""
        return self.mean if self.rows is None else self.rows.with_offset(self.mean, self.span)


@dataclass(frozen=True)
class Cautions:
    """Rows that deserve a warning, counted over all blocks."""

    far: int = 0
    far_inputs: frozenset[str] = frozenset()
    open: int = 0

    def __add__(self, other: "Cautions") -> "Cautions":
        return Cautions(
            self.far + other.far, self.far_inputs | other.far_inputs, self.open + other.open
        )

    def report(self) -> None:
        if self.far:
            warn(
                f"Extrapolating a curve for {counted(self.far, 'row')}: {listing(sorted(self.far_inputs))} "
                "lies more than a tenth of its range outside the data.",
                ExtrapolationWarning,
            )
        if self.open:
            warn(
                f"The data do not determine the prediction for {counted(self.open, 'row')}, where "
                "columns that were dependent in the fit differ. "
                "It is the minimum-norm value, with no interval."
            )


def evaluate(
    solution: Solution, rows: Rows, consume: Callable[[Evaluated], None], *, with_leverage: bool
) -> Cautions:
    """Hand each block's results to `consume`, from any thread."""
    summary = solution.summary
    undetermined = solution.undetermined
    model = summary.design.model
    count = len(summary.offset)
    coef = solution.working
    if undetermined is not None:
        coef = np.hstack([coef, undetermined.probes])
    keep_sparse = rows.sparse is not None and is_plain(model)
    if keep_sparse:
        columns = partial(_of_sparse_inputs, summary.design)
        engine: Callable[[list[Array]], _Moments]
        engine = partial(_by_blas, solution, columns, coef, with_leverage)
        length = rows_at_once(model.width)
    else:
        engine, length = _engine(solution, coef, rows, with_leverage)
    slots = None if solution.effects is None else rows.slots
    if slots is not None:
        length = max(_BLAS_TASK_ENTRIES // model.width, _LEAST_TASK_ROWS)
    hides_faults = not model.layout.reads_only(len(model.inputs))

    def work(span: slice) -> Cautions:
        x, y, weights = rows.unchecked(span, keep_sparse=keep_sparse)
        if slots is None:
            mean, leverage = engine(x)
        else:
            mean, leverage = _with_effects(solution, coef, with_leverage, x, slots[:, span])
        checked = [*(x if hides_faults else [mean]), *y]
        if not (all(map(surely_finite, checked)) and all_positive(weights)):
            inputs = np.asarray(side_by_side(x))
            rows.usable(span, inputs, side_by_side(y) if y else inputs[:, :0], weights)
            mean[np.isnan(inputs).any(axis=1)] = np.nan
        cautions = far_rows(model, x, *summary.ranges()) if model.curved_inputs else Cautions()
        if undetermined is not None:
            is_open = (np.abs(mean[:, count:]) > 1).any(axis=1)
            mean = mean[:, :count]
            cautions = replace(cautions, open=int(is_open.sum()))
            if leverage is not None:
                leverage[is_open] = np.nan
        if solution.effects is not None and slots is not None:
            cautions += _unlinked(solution.effects, slots[:, span], mean, leverage)
        mean += summary.offset
        consume(Evaluated(span, mean, leverage, y, weights, rows))
        return cautions

    return sum(in_order(work, spans(rows.count, length), 16 * _BLAS_TASK_ENTRIES), Cautions())


def _of_sparse_inputs(design: Design, x: SparseInputs) -> Matrix:
    return plain_columns(design, x.matrix)


def _with_effects(
    solution: Solution, coef: Array, with_leverage: bool, x: list[Array], slots: Array
) -> _Moments:
    effects = solution.effects
    assert effects is not None
    loadings = effects.at(slots)
    columns = solution.summary.design.columns(side_by_side(x))
    within = columns - loadings[:, : len(coef)]
    if solution.undetermined is not None:  # An absorbed column must come to exactly 0.
        within[np.abs(within) <= _ABSORBED * effects.sizes_of_loadings[: len(coef)]] = 0.0
    mean = within @ coef
    mean[:, : len(solution.rss)] += loadings[:, len(coef) :]
    mean[effects.are_unknown(slots)] = np.nan
    if not with_leverage:
        return mean, None
    return mean, solution.covariance.variances(within) + effects.leverage(slots)[:, None]


def _unlinked(effects: Effects, slots: Array, mean: Array, leverage: Array | None) -> Cautions:
    """The data leave the sum of two effects open if no rows connect their levels."""
    apart = effects.are_unlinked(slots) & ~np.isnan(mean[:, 0])
    if leverage is not None:
        leverage[apart] = np.nan
    return Cautions(open=int(apart.sum()))


def far_rows(model: Model, pieces: list[Array], low: Array, high: Array) -> Cautions:
    """`low` and `high` are each input's range in the fit: one for all rows, or one for each."""
    columns = [column for piece in pieces for column in piece.T]
    outside = {}
    for i in model.curved_inputs:
        margin = (high[i] - low[i]) * _EXTRAPOLATION_MARGIN
        least = low[i] - margin
        greatest = high[i] + margin
        if least.ndim or not least <= columns[i].min() <= columns[i].max() <= greatest:
            outside[model.inputs[i]] = (columns[i] < least) | (columns[i] > greatest)
    if not outside:
        return Cautions()
    names = frozenset(name for name, rows in outside.items() if rows.any())
    return Cautions(int(np.any(list(outside.values()), axis=0).sum()), names)


def _engine(
    solution: Solution, coef: Array, rows: Rows, with_leverage: bool
) -> tuple[Callable[[list[Array]], _Moments], int]:
    """The fastest way for this model and this many rows, and the rows that it takes at a time."""
    design = solution.summary.design
    model = design.model
    sparse = rows.count > _SPARSE_FROM_ROWS and suits_sparse(model)
    columns = SparseDesign(design).matrix if sparse else design.columns
    plain = partial(_by_blas, solution, columns, coef, with_leverage)
    root = solution.covariance.shared_root() if with_leverage else None
    if with_leverage == (root is not None) and worth_compiling(rows, entries_of_work(model)):
        if model.curved_inputs and coef.shape[1] <= _MOST_CELL_TARGETS:
            low, high = solution.summary.ranges()[:, 0]
            cells = CellSeries.of(design, low, high, rows.count)
            if cells is not None:
                summary = solution.summary
                sizes = np.sqrt(summary.total_squares() / summary.tally.weight)
                return _CellEngine(cells, coef, root, sizes, plain), _COMPILED_TASK_ROWS
        if suits_tiles(design, rows, coef.shape[1], mixed=with_leverage) and not model.features:
            task_rows = min(_COMPILED_TASK_ROWS, _TASK_ENTRIES // model.width)
            return _TileEngine(solution, coef, root), task_rows
    if sparse and with_leverage:
        return plain, max(_TASK_ENTRIES // model.width, _LEAST_TASK_ROWS)
    if sparse:
        return plain, _SPARSE_TASK_ROWS
    least = min(_LEAST_TASK_ROWS, 2 * _TASK_ENTRIES // model.width)
    return plain, max(_BLAS_TASK_ENTRIES // (model.width + coef.shape[1]), least)


def slope_engine(
    solution: Solution, rows: Rows, order: int
) -> Callable[[list[Array]], _Moments] | None:
    """A derivative and its leverage by cells, for many rows of one input."""
    summary = solution.summary
    root = solution.covariance.shared_root()
    is_simple = root is not None and solution.undetermined is None
    if not is_simple or len(summary.offset) > _MOST_CELL_TARGETS:
        return None
    if (cells := _slope_cells(summary, rows, order)) is None:
        return None
    span = np.ptp(cells.grid.edges)
    sizes = np.sqrt(summary.total_squares() / summary.tally.weight) / span**order
    columns = partial(column_derivatives, summary.design, wrt=0, order=order)
    plain = partial(_by_blas, solution, columns, solution.working, True)
    return _CellEngine(cells, solution.working, root, sizes, plain)


def summed_slopes(summary: Summary, rows: Rows, x: Array, order: int) -> Array | None:
    """Each column's derivative summed over many rows of one input, from their moments in each cell."""
    low, high = summary.ranges()[:, 0]
    cells = _slope_cells(summary, rows, order)
    if cells is None or not low <= x.min() <= x.max() <= high:
        return None
    if (cells.errors > _CELL_TOLERANCE * np.abs(cells.series[0]).max(axis=0)).any():
        return None
    from basisfit.numerics import cell_kernels, compiled

    count = len(cells.errors)
    values = compiled.vector(x)
    moments = compiled.aligned_zeros(count, 3 * ORDER)
    no_pilot = compiled.aligned_zeros(count, 2)
    cell_kernels.add_moments(
        values, values, 0.0, compiled.vector(None), *cells.grid, no_pilot, moments
    )
    return np.tensordot(moments[:, :ORDER].T, cells.series, 2)


def _slope_cells(summary: Summary, rows: Rows, order: int) -> CellSeries | None:
    design = summary.design
    if not worth_compiling(rows, entries_of_work(design.model)):
        return None
    low, high = summary.ranges()[:, 0]
    columns = partial(column_derivatives, design, wrt=0, order=order)
    return CellSeries.of(design, low, high, rows.count, columns=columns)


def _by_blas(
    solution: Solution,
    columns: Callable[[Any], Array],
    coef: Array,
    with_leverage: bool,
    x: list[Array],
) -> _Moments:
    rows = columns(side_by_side(x))
    return rows @ coef, solution.covariance.variances(rows) if with_leverage else None


class _TileEngine:
    def __init__(self, solution: Solution, coef: Array, root: Array | None) -> None:
        self.tiles = Tiles.of(solution.summary.design, np.empty(0))
        self.coef = np.ascontiguousarray(coef.T)
        self.mixing = in_fours(None if root is None else root.T)

    def __call__(self, x: list[Array]) -> _Moments:
        from basisfit.numerics import compiled, tile_kernels

        count = len(x[0])
        mean = np.empty((len(self.coef), count))
        leverage = np.empty(count)
        tile_kernels.evaluate(
            compiled.locate(x), *self.tiles, self.coef, self.mixing, mean, leverage
        )
        return mean.T, leverage[:, None] if len(self.mixing) else None


class _CellEngine:
    """The mean and the leverage as a polynomial in each cell.

    Rows outside the cells, or in one whose polynomial would cost digits, go the plain way.
    """

    def __init__(
        self,
        cells: CellSeries,
        coef: Array,
        root: Array | None,
        target_sizes: Array,
        plain: Callable[[list[Array]], _Moments],
    ) -> None:
        self.grid = cells.grid
        self.plain = plain
        self.means = np.ascontiguousarray((cells.series @ coef).transpose(2, 1, 0))
        # Each column's error in each cell, and the least that evaluating it directly would give.
        sizes = np.abs(cells.series)
        error = cells.errors + EPSILON * sizes.sum(axis=0)
        allowed = _CELL_ULPS * EPSILON * np.maximum(_least_in_cell(sizes), 0.0)
        slack = np.zeros(coef.shape[1])
        slack[: len(target_sizes)] = _CELL_TOLERANCE * target_sizes
        trusted = ((error - allowed) @ np.abs(coef) <= slack).all(axis=1)
        self.leverage = None
        if root is not None:
            mixed = (cells.series @ root).transpose(1, 0, 2)
            products = mixed @ mixed.transpose(0, 2, 1)
            self.leverage = np.zeros((len(products), 2 * ORDER))
            for power in range(ORDER):
                self.leverage[:, power : power + ORDER] += products[:, power]
            # The square of a series cancels where the leverage dips within the cell.
            least = _least_in_cell(np.abs(self.leverage.T))
            trusted &= EPSILON * np.abs(products).sum(axis=(1, 2)) <= _CELL_TOLERANCE * least
            excess = (error - allowed) @ norms(root, 1)
            trusted &= excess <= _CELL_TOLERANCE * np.sqrt(np.abs(least))
        self.means[:, ~trusted] = np.nan

    def __call__(self, pieces: list[Array]) -> _Moments:
        from basisfit.numerics import cell_kernels, compiled

        x = compiled.vector(pieces[0])
        means = np.empty((len(self.means), len(x)))
        for series, out in zip(self.means, means, strict=True):
            cell_kernels.evaluate(x, *self.grid, series, out)
        mean = means.T
        leverage = None
        if self.leverage is not None:
            leverage = np.empty((len(x), 1))
            cell_kernels.evaluate(x, *self.grid, self.leverage, leverage.reshape(-1))
        if not surely_finite(means[0]):
            rest = np.flatnonzero(np.isnan(means[0]))
            for span in spans(len(rest), 4096):
                mean[rest[span]], more = self.plain([x[rest[span], None]])
                if leverage is not None:
                    leverage[rest[span]] = more
        return mean, leverage


def _least_in_cell(sizes: Array) -> Array:
    """A lower bound on |polynomial| over [-1, 1], from its coefficients' sizes along axis 0."""
    return sizes[0] - sizes[1:].sum(axis=0)
