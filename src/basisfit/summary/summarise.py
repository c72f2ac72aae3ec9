"""Picks the way from rows to their summary. Every way gives QR's accuracy."""

from collections.abc import Iterator
from typing import NoReturn

import numpy as np

from basisfit.errors import BasisfitError
from basisfit.io.rows import Block, Rows, Tally, merge_pairwise, spread_out, surely_finite
from basisfit.model.design import Design
from basisfit.model.model import Model
from basisfit.model.nodes import centre_of
from basisfit.model.sparse import is_sparse
from basisfit.model.tiles import worth_compiling
from basisfit.numerics import Array
from basisfit.numerics.linalg import (
    column_squares,
    inflation_of,
    inverse_norm,
    invert_upper,
    nonzero,
    norms,
)
from basisfit.numerics.threads import in_order, spans
from basisfit.summary.guide import Guide, Products
from basisfit.summary.moments import reduce_by_cells
from basisfit.summary.products import guided_products, weighted_rows
from basisfit.summary.sparse_products import reduce_sparsely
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

_MOST_COMPILED_TARGETS = 16
_BLOCK_ENTRIES = 700_000  # About a millisecond's work, which threads do not shorten.


def summarise(rows: Rows, model: Model) -> Partial:
    summary = _summarised(rows, model)
    if rows.share < 1 and isinstance(summary, Summary) and summary.sample is not None:
        count, summary.extent = len(summary.sample.x), summary.ranges()
        wanted = sample_size(len(model.inputs) + len(summary.offset)) * rows.share
        summary.sample = summary.sample.take(spread_out(count, int(wanted) + 1))
    return summary


def _summarised(rows: Rows, model: Model) -> Partial:
    width = model.width + len(rows.labels.targets)
    check_size(rows.count, model.width)
    if rows.count * width <= _BLOCK_ENTRIES or rows.count <= 3 * model.width:
        return _of_block(rows.clean(), model)
    return _guided(rows, model) or _by_blocks(rows, model)


def _of_block(block: Block, model: Model) -> Partial:
    """For rows few enough that their columns can exist at once."""
    count = len(block.x)
    if not count:
        return Tally(dropped=block.dropped)
    design, offset = Design.placed_on(model, block.x, block.weights), _offset(block, model)
    reduced = _reduce_block(block, design, offset)
    sample = block.take(spread_out(count, sample_size(block.x.shape[1] + len(offset))))
    extent = span_of(np.asfortranarray(block.x)) if model.curved_inputs else None
    return Summary(
        design, reduced, offset, Tally.of(count, block.weights, block.dropped), sample, extent
    )


def _offset(block: Block, model: Model) -> Array:
    return centre_of(block.y, block.weights) if model.intercept else np.zeros(block.y.shape[1])


def _reduce_block(block: Block, design: Design, offset: Array) -> Reduced:
    columns, targets = weighted_rows(block, design, offset)
    count, width = columns.shape
    if count > 2 * width and count * width * (width + len(offset)) > 200_000:
        attempt = Guide().reduce(Products.of(columns, targets))
        if attempt is not None and attempt.factor_holds:
            return _corrected(attempt.reduced, columns, targets)
    if count <= max(200, width):
        reduced = Reduced.of(columns, targets)
    else:
        reduced = _corrected(Reduced.of(columns.copy("F"), targets.copy("F")), columns, targets)
    if not surely_finite(reduced.factor) and not np.isfinite(reduced.factor).all():
        refuse_overflow(block.x, design.model)
    return reduced


def _corrected(reduced: Reduced, columns: Array, targets: Array) -> Reduced:
    """One step from the residuals, which undoes a cancelled rss and the rounding of long sums."""
    factor, scores, _ = reduced
    root = invert_upper(factor)
    if root is None or not inflation_of(root, norms(factor, 0)) < 1e3:
        return reduced
    targets -= columns @ (root @ scores)
    correction = root.T @ (columns.T @ targets)
    residual_ss = np.maximum(column_squares(targets) - column_squares(correction), 0.0)
    return Reduced(factor, scores + correction, residual_ss)


def _guided(rows: Rows, model: Model) -> Summary | None:
    """One pass at full speed, guided by a sample. None where the sample proves misleading."""
    targets = len(rows.labels.targets)
    kept = sample_size(len(model.inputs) + targets)
    wanted = max(min(rows.count // 64, 4096), 2 * model.width + 64)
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
    found = _one_pass(rows, design, offset, Rows.of(pilot, rows.labels), extent)
    if found is None:
        return None
    sample = sample.take(spread_out(len(sample.x), kept))
    summary = Summary(design, found[0], offset, found[1], sample, extent)
    return None if _missed_outliers(summary) else summary


def _one_pass(
    rows: Rows, design: Design, offset: Array, pilot: Rows, extent: Array | None
) -> tuple[Reduced, Tally] | None:
    model = design.model
    compiled = len(offset) <= _MOST_COMPILED_TARGETS and worth_compiling(rows.count, model.width)
    by_cells = compiled and extent is not None and len(model.inputs) == 1
    if (
        compiled
        and not by_cells
        and is_sparse(model)
        and (found := reduce_sparsely(rows, design, offset))
    ):
        return found
    rough, tally = _rough(pilot, design, offset), None
    if by_cells and extent is not None:
        rough, tally = reduce_by_cells(rows, design, offset, extent, rough)
    return (rough, tally) if tally else _by_products(rows, design, offset, rough)


def _rough(pilot: Rows, design: Design, offset: Array) -> Reduced:
    attempt = Guide().reduce(guided_products(pilot, design, offset, Guide())[0])
    if attempt is not None and attempt.factor_holds:
        return attempt.reduced
    return _reduce_block(pilot.clean(), design, offset)


def _by_products(
    rows: Rows, design: Design, offset: Array, rough: Reduced
) -> tuple[Reduced, Tally] | None:
    """A pass that is not trusted is still a far better guide for the next."""
    for _ in range(3):
        guide, size = Guide.from_rough(rough), column_squares(rough.targets) + rough.residual_ss
        products, tally = guided_products(rows, design, offset, guide)
        attempt = guide.reduce(products)
        if attempt is None:
            break
        rough = attempt.reduced
        if attempt.factor_holds and attempt.rss_holds:
            return rough, tally
        # After a wild pilot, the targets hold only its rounding error.
        rough.targets[:, products.squares > 1e20 * size] = 0.0
    return None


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
    if not (lengths > 8 * np.sqrt(summary.tally.weight)).any():
        return False
    factor = summary.reduced.factor
    return inverse_norm(factor / nonzero(norms(factor, 0))) > 1e3


def _by_blocks(rows: Rows, model: Model) -> Partial:
    """The sure way: each block finds its own working columns, and their summaries merge."""
    width = model.width + len(rows.labels.targets)
    length = max(_BLOCK_ENTRIES // width, 2 * model.width)

    def work(span: slice) -> Partial:
        return _of_block(rows.clean(span), model)

    parts: Iterator[Partial] = in_order(work, spans(rows.count, length), 24 * length * width)
    return merge_pairwise(parts, merge)


def refuse_overflow(x: Array, model: Model) -> NoReturn:
    check_defined(x, model)
    raise BasisfitError("The basis overflows float64 on these rows. Rescale x or the weights.")


def check_defined(x: Array, model: Model) -> None:
    faults = np.argwhere(~np.isfinite(Design.raw(model).columns(x)))
    if len(faults):
        row, column = faults[0]
        where = ", ".join(f"{n} = {v}" for n, v in zip(model.inputs[:8], x[row], strict=False))
        raise BasisfitError(
            f"The column {model.names[column]!r} is not finite where {where}. "
            "Leave out such rows, or use a basis that is defined there."
        )
