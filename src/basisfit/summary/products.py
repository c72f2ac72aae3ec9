"""The threaded pass that forms guided cross products: compiled tiles if narrow, else BLAS."""

from collections.abc import Callable
from functools import partial

import numpy as np

from basisfit.io.rows import Block, Rows, Tally, added_up
from basisfit.model.design import Design
from basisfit.model.tiles import Tiles, in_fours, padded, suits_tiles
from basisfit.numerics import Array
from basisfit.numerics.threads import in_order, spans
from basisfit.summary.guide import Guide, Products

_Part = tuple[Products, Tally]

_TILE_TASK_ENTRIES = 1 << 20
_LEAST_TASK_WORK = 60_000_000  # About half a millisecond, which pays for a thread.
_BLAS_TASK_ENTRIES = 1 << 17


def guided_products(rows: Rows, design: Design, offset: Array, guide: Guide) -> _Part:
    model = design.model
    width = model.layout.total_width + len(offset)
    work: Callable[[slice], _Part]
    if suits_tiles(design, rows.count, len(offset), mixed=guide.mixing is not None):
        work = _TilePass(rows, design, offset, guide)
        in_place = not work.clean_first and rows.is_float64()
        length = (_TILE_TASK_ENTRIES << 2 if in_place else _TILE_TASK_ENTRIES) // width
        length = length // 4 if model.features else length
        length = min(
            max(length, min(6 * width, 6_000_000 // width)),
            max(-(-rows.count // 4), _LEAST_TASK_WORK // (width * (width + 40))),
        )
        scratch = 32 * length if in_place else 8 * length * width
    else:
        work = partial(_blas_products, rows, design, offset, guide)
        # Long enough that adding up the results costs little beside forming them.
        length = max(_BLAS_TASK_ENTRIES // width, min(4 * model.width, 4096), 256)
        length = max(min(length, (4 << 20) // width), model.width)
        scratch = 16 * length * width
    parts = in_order(work, spans(rows.count, length), scratch)
    gram, cross, squares, tally = added_up((*products, tally) for products, tally in parts)
    if isinstance(work, _TilePass):
        gram += np.triu(gram, 1).T
    return Products(gram, cross, squares), tally


def weighted_rows(block: Block, design: Design, offset: Array) -> tuple[Array, Array]:
    """New matrices of working columns and of offset targets, each row times its root weight."""
    targets = block.y - offset
    if block.weights is None:
        return design.columns(block.x), targets
    roots = np.sqrt(block.weights)
    targets *= roots[:, None]
    return design.columns(block.x, roots), targets


def _blas_products(rows: Rows, design: Design, offset: Array, guide: Guide, span: slice) -> _Part:
    block = rows.clean(span)
    columns, targets = weighted_rows(block, design, offset)
    if guide.mixing is not None:
        columns = columns @ guide.mixing
    if guide.pilot is not None:
        targets -= columns @ guide.pilot
    return Products.of(columns, targets), Tally.of(len(targets), block.weights, block.dropped)


class _TilePass:
    def __init__(self, rows: Rows, design: Design, offset: Array, guide: Guide) -> None:
        from basisfit.numerics import compiled, tile_kernels

        self.compiled, self.add_gram = compiled, tile_kernels.add_gram
        self.rows, self.model, self.tiles = rows, design.model, Tiles.of(design, offset)
        width, targets = self.model.width, len(offset)
        self.size = width + targets
        pilot = np.zeros((width, targets)) if guide.pilot is None else guide.pilot
        self.residuals = np.ascontiguousarray(np.hstack([-pilot.T, np.eye(targets)]))
        mixing = None
        if guide.mixing is not None:
            mixing = np.eye(self.size)
            mixing[:width, :width] = guide.mixing.T
        self.mixing = in_fours(mixing)
        self.clean_first = not self.model.layout.reads_only(len(self.model.inputs))

    def __call__(self, span: slice) -> _Part:
        dropped = 0
        if self.clean_first:
            x, y, weights, dropped = self.rows.clean(span)
            pieces = [*self.model.variables(x), y]
        else:
            x_pieces, y_pieces, weights = self.rows.unchecked(span)
            pieces = x_pieces + y_pieces
        count = len(pieces[0])
        gram, skipped = np.zeros((padded(self.size),) * 2), np.empty(count, np.int64)
        arguments = (count, self.compiled.vector(weights), *self.tiles, self.mixing, self.residuals)
        skips = self.add_gram(self.compiled.locate(pieces), *arguments, gram, skipped)
        if skips:
            skipped = np.sort(skipped[:skips])
            if self.clean_first or len((block := self.rows.clean(span.start + skipped)).x):
                gram[:] = np.nan  # The rows are sound, so the basis or its products overflowed.
            else:
                dropped = block.dropped
            if weights is not None:
                weights = np.delete(weights, skipped)
        if weights is not None and not weights.all():
            weights = weights[weights > 0]
        width, size = self.model.width, self.size
        squares = gram.diagonal()[width:size].copy()
        products = Products(gram[:width, :width], gram[:width, width:size], squares)
        return products, Tally.of(
            count - skips if weights is None else len(weights), weights, dropped
        )
