"""Many categories or splines, by the method of `sparse_inputs`.

It needs no compiled kernel, and takes dependent columns, such as those of nested categories.
"""

from collections.abc import Sequence
from typing import Any

from basisfit.io.rows import Rows, Tally
from basisfit.model.sparse import SparseDesign
from basisfit.numerics import Array
from basisfit.numerics.threads import spans
from basisfit.summary import thresholds
from basisfit.summary.job import Job
from basisfit.summary.sparse_inputs import (
    BLOCK_ROWS,
    SparseBlock,
    reduce_from_products,
    reduce_sparse,
)
from basisfit.summary.summary import Summary

_SAFE_SQUARES = 1e200
_HELD_ENTRIES = 4_000_000  # More are evaluated again for each pass.


def applies(job: Job) -> bool:
    return thresholds.suits_sparse_matrix(job.model, job.rows.count) and job.pilot is not None


def run(job: Job) -> Summary | None:
    """Hands over values too large or too small to square."""
    assert job.pilot is not None
    blocks = _Blocks(job.rows, SparseDesign(job.pilot.design), job.pilot.offset)
    if job.products is not None and _kept_range(job.products[0].gram.diagonal()):
        (gram, cross, _), tally = job.products
        job.products = None
        blocks.defer(spans(job.rows.count, BLOCK_ROWS))
        return job.accept(reduce_from_products(blocks, gram, cross), tally)
    tally = Tally()
    for span in spans(job.rows.count, BLOCK_ROWS):
        block, own = blocks.read(span)
        if not block.can_be_squared():
            return None
        tally = tally.plus(own)
        if own.n:
            blocks.add(span, block)
    return job.accept(reduce_sparse(blocks), tally)


def _kept_range(squares: Array) -> bool:
    return bool(
        ((squares < _SAFE_SQUARES) & ((squares == 0) | (squares > 1 / _SAFE_SQUARES))).all()
    )


class _Blocks(Sequence[SparseBlock]):
    """The first few are held, and the rest are remembered by their spans."""

    def __init__(self, rows: Rows, sparse: SparseDesign, offset: Array) -> None:
        self._rows = rows
        self._sparse = sparse
        self._offset = offset
        self._parts: list[SparseBlock | slice] = []
        self._room = _HELD_ENTRIES

    def read(self, span: slice) -> tuple[SparseBlock, Tally]:
        x, y, weights, dropped = self._rows.clean(span)
        block = SparseBlock.weighted(self._sparse.matrix(x), y - self._offset, weights)
        return block, Tally.of(len(x), weights, dropped)

    def add(self, span: slice, block: SparseBlock) -> None:
        self._room -= block.columns.nnz + block.targets.size
        self._parts.append(block if self._room >= 0 else span)

    def defer(self, spans: list[slice]) -> None:
        self._parts += spans

    def __len__(self) -> int:
        return len(self._parts)

    def __getitem__(self, index: Any) -> Any:
        part = self._parts[index]
        return self.read(part)[0] if isinstance(part, slice) else part
