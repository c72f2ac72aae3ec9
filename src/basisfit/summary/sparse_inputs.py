"""The summary of a SciPy sparse matrix, in work that follows the entries that are not 0.

Cholesky QR factors the columns that are clearly independent. The targets, and the columns that are
nearly dependent, such as the last of a full set of indicators, are regressed on those. What is left
of them is computed from the rows and factored by Householder QR. That is block Gram-Schmidt with
reorthogonalisation (Barlow and Smoktunowicz, 2013).
"""

from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy.linalg import lapack

from basisfit.io.rows import EVERY_ROW, Tally, side_by_side, spread_out
from basisfit.io.sparse import rows_at_once
from basisfit.model.design import Design
from basisfit.model.nodes import centre_of
from basisfit.model.sparse import is_plain, plain_columns
from basisfit.numerics import EPSILON, Array
from basisfit.numerics.linalg import cholesky, column_squares, inverse_norm, solve_upper
from basisfit.numerics.threads import in_order, spans
from basisfit.summary import thresholds
from basisfit.summary.job import Job
from basisfit.summary.summary import Reduced, Summary, sample_size

if TYPE_CHECKING:
    from scipy.sparse import csr_array

BLOCK_ROWS = 1 << 14
_TASK_BYTES = 1 << 25
_FILLED = 0.5  # A column with more than this share of its entries is centred.
_SAFE = 1e100  # Values within this factor of 1 can be squared and summed.
_SHIFT = 1e-10  # Of unit cross products. It lets Cholesky pass over dependent columns.
_NOISE = 4 * EPSILON  # Of a unit column.
_SHORTENING = 0.9  # Of the independent columns, until they are well conditioned.


class SparseBlock(NamedTuple):
    """Working columns and offset targets, each row times its root weight."""

    columns: "csr_array"
    targets: Array

    @staticmethod
    def weighted(columns: "csr_array", targets: Array, weights: Array | None) -> "SparseBlock":
        """Both matrices are overwritten."""
        if weights is not None:
            roots = np.sqrt(weights)
            columns.data *= np.repeat(roots, np.diff(columns.indptr))
            targets *= roots[:, None]
        return SparseBlock(columns, targets)

    def can_be_squared(self) -> bool:
        sizes = np.abs(self.columns.data)
        return bool(((sizes <= _SAFE) & ((sizes == 0) | (sizes >= 1 / _SAFE))).all())


def applies(job: Job) -> bool:
    inputs = job.rows.sparse
    count = job.rows.count
    width = job.model.width
    if inputs is None or count <= width or count * job.size <= thresholds.BLOCK_ENTRIES:
        return False
    products = np.square(np.diff(inputs.matrix.indptr), dtype=float).sum()
    return is_plain(job.model) and thresholds.SPARSE_PRODUCT_COST * products < count * width**2


def run(job: Job) -> Summary | None:
    """Hands over values too large or too small to square, and fewer usable rows than columns."""
    rows = job.rows
    model = job.model
    assert rows.sparse is not None
    kept, dropped = rows.usable_mask()
    members = np.flatnonzero(kept)
    if len(members) <= model.width:
        return None
    sample = rows.clean(members[spread_out(len(members), sample_size(model, job.targets))])
    x = rows.sparse.matrix
    is_filled = np.bincount(x.indices, minlength=x.shape[1]) > _FILLED * rows.count
    design = Design(model, centre_of(sample.x, sample.weights) * is_filled, {})
    _, pieces, weights = rows.unchecked(EVERY_ROW, keep_sparse=True)
    y = side_by_side(pieces)
    tally = Tally.of(len(members), None if weights is None else weights[members], dropped)
    offset = centre_of(y[members], None if weights is None else weights[members]) * model.intercept

    def block_of(span: slice) -> SparseBlock:
        own = members[span]
        own_weights = None if weights is None else weights[own]
        return SparseBlock.weighted(plain_columns(design, x[own]), y[own] - offset, own_weights)

    blocks = list(in_order(block_of, spans(len(members), BLOCK_ROWS), _TASK_BYTES))
    if not all(block.can_be_squared() for block in blocks):
        return None
    return Summary(design, reduce_sparse(blocks), offset, tally, sample)


def reduce_sparse(blocks: Sequence[SparseBlock]) -> Reduced:
    crossed = sum(block.columns.T @ block.targets for block in blocks)
    return reduce_from_products(blocks, _gram(blocks), np.asarray(crossed))


def reduce_from_products(blocks: Sequence[SparseBlock], gram: Array, crossed: Array) -> Reduced:
    """Given the columns' products with each other and with the targets."""
    width, count = crossed.shape
    basic, triangle = _independent(gram)
    others = np.setdiff1d(np.flatnonzero(gram.diagonal()), basic)
    right = np.hstack([gram[np.ix_(basic, others)], crossed[basic]])
    del gram

    def left_after(coef: Array, factored: int) -> tuple[Array, Reduced]:
        mixing = np.zeros((width, coef.shape[1]))
        mixing[basic] = -coef
        mixing[others, np.arange(len(others))] = 1.0
        products, rest = _residual_pass(blocks, mixing, factored)
        return solve_upper(triangle, products[basic], transposed=True), rest

    coef = solve_upper(triangle, solve_upper(triangle, right, transposed=True))
    coef += solve_upper(triangle, left_after(coef, 0)[0])
    correction, rest = left_after(coef, len(others))
    beside = triangle @ coef + correction
    overlaps, rotated = np.hsplit(beside, [len(others)])
    # A column that depends on earlier ones alone leaves the factor triangular.
    later = overlaps * (basic[:, None] > others)
    overlaps -= later * (column_squares(later) < _NOISE**2 * len(basic) * column_squares(overlaps))
    factor = np.zeros((width, width), order="F")
    targets = np.zeros((width, count), order="F")
    factor[_square(basic)] = triangle
    factor[np.ix_(basic, others)], targets[basic] = overlaps, rotated
    factor[np.ix_(others, others)], targets[others] = rest.factor, rest.targets
    if len(others) or (np.diff(basic) < 0).any():
        return Reduced.of(factor, targets, rest.residual_ss)
    return Reduced(factor, targets, rest.residual_ss)


def _square(places: Array) -> tuple[Any, ...]:
    """These rows and columns of a matrix; by slices where they are its first, which is quicker."""
    if np.array_equal(places, np.arange(len(places))):
        return (slice(len(places)),) * 2
    return np.ix_(places, places)


def _over(blocks: Sequence[SparseBlock], work: Callable[[SparseBlock], Any]) -> Iterator[Any]:
    return in_order(lambda span: work(blocks[span.start]), spans(len(blocks), 1), _TASK_BYTES)


def _gram(blocks: Sequence[SparseBlock]) -> Array:
    gram = np.zeros((blocks[0].columns.shape[1],) * 2)
    for part in _over(blocks, lambda block: (block.columns.T @ block.columns).tocoo()):
        gram[part.col, part.row] += part.data
    return gram


def _independent(gram: Array) -> tuple[Array, Array]:
    """Columns so well conditioned that cross products keep their digits, and their factor."""
    basic = np.flatnonzero(gram.diagonal())
    lengths = np.sqrt(gram.diagonal())
    unit = gram[_square(basic)] / lengths[basic]
    unit /= lengths[basic, None]
    most = thresholds.SPARSE_INPUTS_INFLATION
    factor = cholesky(unit.T) if len(basic) else unit
    if factor is not None and (not len(basic) or inverse_norm(factor) < most):
        return basic, np.multiply(factor, lengths[basic], out=factor)
    # Leaving out the dependent columns where they stand keeps the others' order and structure.
    shifted = unit.copy()
    np.fill_diagonal(shifted, 1 + _SHIFT)
    if (factor := cholesky(shifted.T, overwrite=True)) is not None:
        kept = np.flatnonzero(factor.diagonal() > 1 / most)
        factor = cholesky(unit[_square(kept)].T)
    if factor is not None and inverse_norm(factor) < most:
        basic = basic[kept]
    else:
        factor, pivots, rank, _ = lapack.dpstrf(unit.T, tol=(4 / most) ** 2, overwrite_a=1)
        while not inverse_norm(factor[:rank, :rank]) < most:
            rank = int(_SHORTENING * rank)
        basic = basic[pivots[:rank] - 1]
        factor = np.triu(factor[:rank, :rank])
    return basic, np.asfortranarray(factor * lengths[basic])


def _residual_pass(
    blocks: Sequence[SparseBlock], mixing: Array, factored: int
) -> tuple[Array, Reduced]:
    """The residuals are columns @ mixing, with the targets added to the last of them.

    Gives the columns' products with them, and a reduction with the first `factored` as its columns.
    """
    size = mixing.shape[1]

    def together(
        first: tuple[Array, Reduced], second: tuple[Array, Reduced]
    ) -> tuple[Array, Reduced]:
        if factored:
            return first[0] + second[0], first[1].merge(second[1])
        squares = first[1].residual_ss + second[1].residual_ss
        return first[0] + second[0], first[1]._replace(residual_ss=squares)

    def of_span(block: SparseBlock, span: slice) -> tuple[Array, Reduced]:
        columns = block.columns if span == slice(0, len(block.targets)) else block.columns[span]
        residuals = columns @ mixing
        residuals[:, -block.targets.shape[1] :] += block.targets[span]
        products = columns.T @ residuals
        if factored:
            return products, Reduced.of(*np.hsplit(np.asfortranarray(residuals), [factored]))
        return products, Reduced(np.empty((0, 0)), np.empty((0, size)), column_squares(residuals))

    def work(block: SparseBlock) -> tuple[Array, Reduced] | None:
        pieces = spans(len(block.targets), max(rows_at_once(size), size))
        return reduce(together, (of_span(block, span) for span in pieces)) if pieces else None

    return reduce(together, filter(None, _over(blocks, work)))
