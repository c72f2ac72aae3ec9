"""The threaded pass that forms cross products: in compiled tiles if narrow, else by BLAS."""

import numpy as np

from basisfit.io.rows import Block, Rows, Tally, added_up
from basisfit.model.design import Design
from basisfit.model.tiles import Tiles, in_fours, padded
from basisfit.numerics import Array
from basisfit.numerics.threads import in_order
from basisfit.summary.preconditioner import Preconditioner, Products
from basisfit.summary.thresholds import suits_tiles

_Part = tuple[Array, Array, Array, Tally]  # The fields of `Products`, and their rows' tally.

_TILE_TASK_ENTRIES = 1 << 20
_BLAS_TASK_ENTRIES = 1 << 17
_MOST_TILE_TASK_ENTRIES = 6_000_000
_MOST_BLAS_TASK_ENTRIES = 4 << 20
_LEAST_TASK_WORK = 60_000_000  # Multiplications: about half a millisecond, which pays for a thread.
_FILL_WORK = 40  # Filling an entry of a tile takes as long as this many multiplications.


def cross_products(
    rows: Rows, design: Design, offset: Array, preconditioner: Preconditioner
) -> tuple[Products, Tally]:
    tiled = suits_tiles(design, rows, len(offset), mixed=preconditioner.mixing is not None)
    work = (_TilePass if tiled else _BlasPass)(rows, design, offset, preconditioner)
    parts = in_order(work, rows.tasks(work.task_rows), work.task_bytes)
    gram, cross, squares, tally = added_up(parts)
    if tiled:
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


class _BlasPass:
    def __init__(
        self, rows: Rows, design: Design, offset: Array, preconditioner: Preconditioner
    ) -> None:
        self.rows = rows
        self.design = design
        self.offset = offset
        self.preconditioner = preconditioner
        width = design.model.width
        entries = design.model.layout.total_width + len(offset)
        # Long enough that adding up the results costs little beside forming them.
        length = max(_BLAS_TASK_ENTRIES // entries, min(4 * width, 4096), 256)
        self.task_rows = max(min(length, _MOST_BLAS_TASK_ENTRIES // entries), width)
        self.task_bytes = 16 * self.task_rows * entries

    def __call__(self, span: slice) -> _Part:
        block = self.rows.clean(span)
        columns, targets = weighted_rows(block, self.design, self.offset)
        mixing, _, coef = self.preconditioner
        if mixing is not None:
            columns = columns @ mixing
        if coef is not None:
            targets -= columns @ coef
        return *Products.of(columns, targets), Tally.of(len(targets), block.weights, block.dropped)


class _TilePass:
    """Gives only the upper triangle of the Gram matrix."""

    def __init__(
        self, rows: Rows, design: Design, offset: Array, preconditioner: Preconditioner
    ) -> None:
        self.rows = rows
        self.model = model = design.model
        self.tiles = Tiles.of(design, offset)
        self.size = model.width + len(offset)
        coef = preconditioner.coef
        if coef is None:
            coef = np.zeros((model.width, len(offset)))
        self.residuals = np.ascontiguousarray(np.hstack([-coef.T, np.eye(len(offset))]))
        mixing = None
        if preconditioner.mixing is not None:
            mixing = np.eye(self.size)
            mixing[: model.width, : model.width] = preconditioner.mixing.T
        self.mixing = in_fours(mixing)
        # Otherwise a missing input shows in the residual, and the kernel skips its row.
        self.clean_first = not model.layout.reads_only(len(model.inputs))

        entries = model.layout.total_width + len(offset)
        in_place = not self.clean_first and rows.is_float64()
        length = _TILE_TASK_ENTRIES * (4 if in_place else 1) // entries
        if model.features:  # Their values need scratch arrays.
            length //= 4
        length = max(length, min(6 * entries, _MOST_TILE_TASK_ENTRIES // entries))
        worth_a_thread = _LEAST_TASK_WORK // (entries * (entries + _FILL_WORK))
        self.task_rows = min(length, max(-(-rows.count // 4), worth_a_thread))
        self.task_bytes = self.task_rows * (32 if in_place else 8 * entries)

    def __call__(self, span: slice) -> _Part:
        from basisfit.numerics import compiled, tile_kernels

        dropped = 0
        if self.clean_first:
            x, y, weights, dropped = self.rows.clean(span)
            pieces = [*self.model.variables(x), y]
        else:
            x_pieces, y_pieces, weights = self.rows.unchecked(span)
            pieces = x_pieces + y_pieces
        count = len(pieces[0])
        gram = np.zeros((padded(self.size),) * 2)
        skipped = np.empty(count, np.int64)
        skips = tile_kernels.add_gram(
            places=compiled.locate(pieces),
            rows=count,
            weights=compiled.vector(weights),
            steps=self.tiles.steps,
            maps=self.tiles.maps,
            shape=self.tiles.shape,
            mixing=self.mixing,
            residuals=self.residuals,
            gram=gram,
            skipped=skipped,
        )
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
        tally = Tally.of(count - skips if weights is None else len(weights), weights, dropped)
        columns = slice(self.model.width)
        targets = slice(self.model.width, self.size)
        squares = gram.diagonal()[targets].copy()
        return gram[columns, columns], gram[columns, targets], squares, tally
