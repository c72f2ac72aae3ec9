"""Cross products for many categories or splines, in work that follows the entries that are not 0."""

import numpy as np

from basisfit.io.rows import Rows, Tally, added_up
from basisfit.model.design import Design
from basisfit.model.sparse import SparseDesign
from basisfit.numerics import EPSILON, Array
from basisfit.numerics.linalg import gram_of, nonzero, norms, solve_upper
from basisfit.numerics.threads import in_order, spans
from basisfit.summary.guide import Guide, Products
from basisfit.summary.summary import Reduced

_BLOCK_ROWS = 1 << 15
_TRUST_BELOW = 3000.0  # Mixing columns would fill in the zeros, so a second pass mends the rest.


def reduce_sparsely(rows: Rows, design: Design, offset: Array) -> tuple[Reduced, Tally] | None:
    """None where the columns are too near dependent."""
    sparse, guide = SparseDesign(design), Guide()
    for _ in range(2):
        products, tally = _products(rows, sparse, offset, guide.pilot)
        attempt = guide.reduce(products, trust_below=_TRUST_BELOW, allow_empty=True)
        if attempt is None or not attempt.factor_holds:
            return None
        factor, targets, _ = attempt.reduced
        lengths = norms(factor, 0)
        if attempt.rss_holds and (
            guide.pilot is not None or 10 * EPSILON * attempt.inflation**2 < 1e-11
        ):
            return attempt.reduced, tally
        guide = Guide(pilot=solve_upper(factor + np.diag(nonzero(lengths) - lengths), targets))
    return None


def _products(
    rows: Rows, sparse: SparseDesign, offset: Array, pilot: Array | None
) -> tuple[Products, Tally]:
    from basisfit.numerics import sparse_kernels

    width, kept = sparse.design.model.width, sparse.dense_columns
    size = len(kept) + len(offset)

    block_rows = min(_BLOCK_ROWS, (1 << 20) // (size + sparse.slots))

    def work(span: slice) -> tuple[Array, Array, Array, Tally]:
        pairs, cross, tally = np.zeros((width + 1, width + 1)), np.zeros((width + 1, size)), Tally()
        among_dense = np.zeros((size, size))
        for part in spans(span.stop - span.start, block_rows):
            x, y, weights, dropped = rows.clean(
                slice(span.start + part.start, span.start + part.stop)
            )
            roots = None if weights is None else np.sqrt(weights)
            dense, indices, values = sparse.entries(x, roots)
            targets = np.ascontiguousarray(
                (y - offset).T if roots is None else (y - offset).T * roots
            )
            if pilot is not None:
                targets -= pilot[kept].T @ dense
                sparse_kernels.subtract_fit(indices, values, np.ascontiguousarray(pilot), targets)
            dense = np.vstack([dense, targets])
            sparse_kernels.add_products(indices, values, dense, pairs, cross)
            among_dense += gram_of(dense.T)
            tally = tally.plus(Tally.of(len(x), weights, dropped))
        return pairs[1:, 1:], cross[1:], among_dense, tally

    length = max(4 * _BLOCK_ROWS, width * width // 8)
    parts = in_order(work, spans(rows.count, length), 8 * width * width + (32 << 20))
    gram, cross, among_dense, tally = added_up(parts)
    gram[:, kept] += cross[:, : len(kept)]
    gram = gram + gram.T
    gram[np.ix_(kept, kept)], cross[kept] = (
        among_dense[: len(kept), : len(kept)],
        among_dense[: len(kept)],
    )
    return Products(gram, cross[:, len(kept) :], among_dense.diagonal()[len(kept) :]), tally
