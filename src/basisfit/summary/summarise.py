"""Picks the way from rows to their summary. Every way gives QR's accuracy."""

from collections.abc import Iterator

import numpy as np

from basisfit.design.cells import Cells
from basisfit.design.design import Design
from basisfit.design.model import Model
from basisfit.design.nodes import exact_mean
from basisfit.design.tiles import worth_compiling
from basisfit.errors import BasisfitError
from basisfit.numerics import Array
from basisfit.numerics.linalg import inverse_norm, nonzero, norms
from basisfit.numerics.threads import in_order, spans
from basisfit.rows import Block, Labels, Rows, Tally, merge_pairwise, spread_out, surely_finite
from basisfit.summary.guide import Guide
from basisfit.summary.moments import reduce_by_cells
from basisfit.summary.products import guided_products, weighted_rows
from basisfit.summary.summary import (
    Partial,
    Reduced,
    Summary,
    check_size,
    merge,
    sample_size,
    span_of,
)
from basisfit.summary.survey import block_extremes

_BLOCK_ENTRIES = 1 << 17


def summarise(rows: Rows, model: Model) -> Partial:
    width = model.width + len(rows.labels.targets)
    check_size(rows.count, model.width)
    if rows.count * width <= _BLOCK_ENTRIES or rows.count <= 4 * model.width:
        return _of_block(rows.clean(), model, rows.labels)
    return _guided(rows, model) or _by_blocks(rows, model)


def _of_block(block: Block, model: Model, labels: Labels) -> Partial:
    """For rows few enough that their columns can exist at once."""
    count = len(block.x)
    if not count:
        return Tally(dropped=block.dropped)
    design, offset = Design.placed_on(model, block.x, block.weights), _offset(block, model)
    reduced = _reduce_block(block, design, offset, labels)
    sample = block.take(spread_out(count, sample_size(block.x.shape[1] + len(offset))))
    extent = span_of(np.asfortranarray(block.x)) if model.curved_inputs else None
    return Summary(design, reduced, offset, Tally.of(count, block.weights, block.dropped), sample, extent)


def _offset(block: Block, model: Model) -> Array:
    if not model.intercept:
        return np.zeros(block.y.shape[1])
    some = spread_out(len(block.y), 512 if block.weights is None else len(block.y))
    return exact_mean(block.y[some], block.weights)


def _reduce_block(block: Block, design: Design, offset: Array, labels: Labels) -> Reduced:
    count, width = len(block.x), design.model.width
    if width > 12 and count > 2 * width and count * width * (width + len(offset)) > 400_000:
        found = _by_products(Rows.of(block, labels), design, offset, Guide(), retry_mixed=False)
        if found is not None:
            return found[0]
    reduced = Reduced.of(*weighted_rows(block, design, offset))
    if not surely_finite(reduced.factor) and not np.isfinite(reduced.factor).all():
        check_defined(block.x, design.model)
        raise BasisfitError("The basis overflows float64 on these rows. Rescale x or the weights.")
    return reduced


def _guided(rows: Rows, model: Model) -> Summary | None:
    """One pass at full speed, guided by a sample. None where the sample proves misleading."""
    targets = len(rows.labels.targets)
    kept = sample_size(len(model.inputs) + targets)
    wanted = max(min(rows.count // 32, 4096), 2 * model.width + 64)
    sample = rows.clean(spread_out(rows.count, max(wanted, kept)))
    if len(sample.x) < model.width + 8:
        return None
    pilot = sample.take(spread_out(len(sample.x), wanted))
    points, weights, extent = pilot.x, pilot.weights, None
    if model.curved_inputs:
        extremes = block_extremes(rows)
        extent = span_of(extremes)
        if model.layout.curved:
            points = np.vstack([points, extremes])
            if weights is not None:
                weights = np.append(weights, np.full(len(extremes), weights.mean()))
    design, offset = Design.placed_on(model, points, weights), _offset(pilot, model)
    rough = _reduce_block(pilot, design, offset, rows.labels)
    found = None
    if extent is not None and targets <= 8 and worth_compiling(rows.count, model.width):
        cells = Cells.of(design, extent[0, 0], extent[1, 0], rows.count)
        found = cells and reduce_by_cells(rows, design, offset, cells, rough)
    found = found or _by_products(rows, design, offset, Guide.from_rough(rough), retry_mixed=True)
    if found is None:
        return None
    sample = sample.take(spread_out(len(sample.x), kept))
    summary = Summary(design, found[0], offset, found[1], sample, extent)
    return None if _missed_outliers(summary) else summary


def _by_products(
    rows: Rows, design: Design, offset: Array, guide: Guide, *, retry_mixed: bool
) -> tuple[Reduced, Tally] | None:
    """A pass that is not trusted is still a far better guide for a second."""
    for last in (False, True):
        products, tally = guided_products(rows, design, offset, guide)
        reduced, trusted = guide.reduce(products)
        if reduced is not None and trusted:
            return reduced, tally
        if reduced is None or last or not (retry_mixed or _spread(reduced) < 25):
            break
        guide = Guide.from_rough(reduced)
    return None


def _spread(reduced: Reduced) -> float:
    return inverse_norm(reduced.factor / nonzero(norms(reduced.factor, 0)))


def _missed_outliers(summary: Summary) -> bool:
    """Rows far from every node swamp the higher powers, which then tell nothing of the rest."""
    layout = summary.design.model.layout
    if not layout.curved:
        return False
    # Products of curved variables alone are near 1 at most on the rows that placed the nodes.
    bounded = {layout.constant}
    for _, step in layout.curved_steps:
        if step.parent in bounded:
            bounded.add(step.column)
    powers = [column for column in bounded if column < layout.width]
    lengths = norms(summary.reduced.factor[:, powers], 0)
    return bool((lengths > 8 * np.sqrt(summary.tally.weight)).any()) and _spread(summary.reduced) > 1e3


def _by_blocks(rows: Rows, model: Model) -> Partial:
    """The sure way: each block finds its own working columns, and their summaries merge."""
    width = model.width + len(rows.labels.targets)
    length = max(4 * _BLOCK_ENTRIES // width, 2 * model.width)

    def work(span: slice) -> Partial:
        return _of_block(rows.clean(span), model, rows.labels)

    parts: Iterator[Partial] = in_order(work, spans(rows.count, length), 24 * length * width)
    return merge_pairwise(parts, merge)


def check_defined(x: Array, model: Model) -> None:
    faults = np.argwhere(~np.isfinite(Design.raw(model).columns(x)))
    if len(faults):
        row, column = faults[0]
        where = ", ".join(f"{n} = {v}" for n, v in zip(model.inputs[:8], x[row], strict=False))
        raise BasisfitError(
            f"The column {model.names[column]!r} is not finite where {where}. "
            "Leave out such rows, or use a basis that is defined there."
        )
