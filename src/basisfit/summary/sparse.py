"""Cross products for many categories or splines, in work that follows the entries that are not 0."""

import numpy as np

from basisfit.io.rows import Rows, Tally, added_up
from basisfit.model.sparse import SparseDesign
from basisfit.numerics import EPSILON, Array
from basisfit.numerics.linalg import column_squares, gram_of, solve_upper
from basisfit.numerics.threads import in_order, spans, spans_within
from basisfit.summary import cells, thresholds
from basisfit.summary.job import Job
from basisfit.summary.preconditioner import Preconditioner, Products, survives_cancellation
from basisfit.summary.summary import Reduced, Summary

_BLOCK_ROWS = 1 << 15
_BLOCK_ENTRIES = 1 << 20
_BLOCK_BYTES = 32 * _BLOCK_ENTRIES


def applies(job: Job) -> bool:
    return job.may_compile() and thresholds.suits_sparse(job.model) and job.pilot is not None


def precedes_cells(job: Job) -> bool:
    few_rows = job.rows.count < thresholds.CELL_ROWS_PER_SQUARED_WIDTH * job.model.width**2
    return few_rows and applies(job)


def follows_cells(job: Job) -> bool:
    return not precedes_cells(job) and applies(job)


def run(job: Job) -> Summary | None:
    """Cholesky QR, then if need be a pass on its residuals. Hands over nearly dependent columns."""
    assert job.pilot is not None
    sparse = SparseDesign(job.pilot.design)
    products, tally = _products(job.rows, sparse, job.pilot.offset, None)
    is_narrow = job.model.width < thresholds.SPARSE_LOOSE_CURVE_WIDTH
    is_strict = is_narrow and cells.is_one_curve(job.model)
    most = thresholds.SPARSE_INPUTS_INFLATION if is_strict else thresholds.SPARSE_INFLATION
    attempt = Preconditioner().reduce(
        products, most_inflation=most, allow_empty=True, may_shift=False
    )
    if attempt is None or not attempt.factor_holds:
        job.products = products, tally
        return None
    del products
    if attempt.rss_holds and EPSILON * attempt.inflation**2 < thresholds.one_pass_error(job.model):
        return job.accept(attempt.reduced, tally)
    factor, targets, _ = attempt.reduced
    empty = np.flatnonzero(factor.diagonal() == 0)
    factor[empty, empty] = 1.0
    coef = solve_upper(factor, targets)
    (_, cross, squares), _ = _products(job.rows, sparse, job.pilot.offset, coef)
    correction = solve_upper(factor, cross, transposed=True)
    factor[empty, empty] = 0.0
    targets = factor @ coef + correction
    rss = squares - column_squares(correction)
    if not survives_cancellation(rss, squares, targets, thresholds.CHOLESKY_CANCELLATION):
        return None
    return job.accept(Reduced(factor, targets, np.maximum(rss, 0.0)), tally)


def _products(
    rows: Rows, sparse: SparseDesign, offset: Array, coef: Array | None
) -> tuple[Products, Tally]:
    """Of the columns and the targets; or with no Gram matrix, of the residuals from `coef`."""
    from basisfit.numerics import sparse_kernels

    width = sparse.design.model.width
    dense_columns = sparse.dense_columns
    size = len(dense_columns) + len(offset)
    block_rows = min(_BLOCK_ROWS, _BLOCK_ENTRIES // (size + sparse.slots))

    def work(task: slice) -> tuple[Array, Array, Array, Tally]:
        pairs = np.zeros((width + 1 if coef is None else 0,) * 2)
        cross = np.zeros((width + 1, size))
        among_dense = np.zeros((size, size))
        tally = Tally()
        for span in spans_within(task, block_rows):
            x, y, weights, dropped = rows.clean(span)
            roots = None if weights is None else np.sqrt(weights)
            dense, indices, values = sparse.entries(x, roots)
            targets = (y - offset).T
            targets = np.ascontiguousarray(targets if roots is None else targets * roots)
            if coef is not None:
                targets -= coef[dense_columns].T @ dense
                sparse_kernels.subtract_fit(indices, values, np.ascontiguousarray(coef), targets)
            dense = np.vstack([dense, targets])
            sparse_kernels.add_products(indices, values, dense, pairs, cross)
            among_dense += gram_of(dense.T)
            tally = tally.plus(Tally.of(len(x), weights, dropped))
        return pairs[1:, 1:], cross[1:], among_dense, tally

    # Each task has a Gram matrix of its own, so it must be long enough to pay for adding that up.
    task_rows = max(4 * _BLOCK_ROWS, width * width // 8)
    parts = in_order(work, spans(rows.count, task_rows), 8 * width * width + _BLOCK_BYTES)
    gram, cross, among_dense, tally = added_up(parts)
    of_columns = slice(len(dense_columns))
    of_targets = slice(len(dense_columns), None)
    if coef is None:
        gram[:, dense_columns] += cross[:, of_columns]
        places = np.divmod(np.flatnonzero(gram != 0), width)
        gram.T[places] += gram[places]
        gram[np.ix_(dense_columns, dense_columns)] = among_dense[of_columns, of_columns]
    cross[dense_columns] = among_dense[of_columns]
    return Products(gram, cross[:, of_targets], among_dense.diagonal()[of_targets]), tally
