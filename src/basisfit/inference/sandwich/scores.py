"""The passes of a sandwich: sums of the rows' scores, and the directions that no score shows."""

import zlib
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from basisfit.errors import BasisfitError
from basisfit.inference.influence import FITTED_EXACTLY
from basisfit.inference.same_rows import check_same_rows
from basisfit.inference.sandwich.components import Components
from basisfit.inference.sandwich.meat import Meat, RowMeat
from basisfit.io.rows import Block, Grouping, Rows, Source, Tally
from basisfit.model.conversion import Matrix
from basisfit.model.sparse import SparseDesign
from basisfit.numerics import Array
from basisfit.numerics.linalg import column_squares, gram_of, norms, root_times
from basisfit.numerics.threads import CACHE_ENTRIES, in_order, spans
from basisfit.solve.effects.rows import partialled, usable_rows
from basisfit.solve.solution import Solution
from basisfit.summary.products import weighted_rows
from basisfit.summary.sparse_inputs import SparseBlock
from basisfit.summary.thresholds import suits_sparse_matrix

_SPARSE_BLOCK_ENTRIES = 1 << 22
_SPARSE_BLOCK_ROWS = 1 << 15
_ONE_SIDED_CANCELLATION = 1e3  # Sums with sparse columns on one side lose this factor in accuracy,
_TWO_SIDED_CANCELLATION = 150  # and with them on both, the square of this.
_LEAST_KEPT = 1e-8  # Of a component that the rows still see.


class _Sums(NamedTuple):
    meats: list[list[Any]]  # For each meat and each target.
    tally: Tally
    rss: Array


class RowScores(NamedTuple):
    """Each row's weighted residual times its components."""

    solution: Solution
    components: list[Components]
    source: Source
    are_checked: bool = False  # Whether the rows are known to be the fit's.

    def summed(self, meats: Sequence[Meat[Any]], leverage_power: float = 0.0) -> list[list[Any]]:
        """For each meat and each target."""
        roots = [each.root for each in self.components]
        work = partial(_of_rows, self.solution, roots, meats, leverage_power)
        totals, tally, rss = self.source.fold(work, partial(_added, [meat.merge for meat in meats]))
        if not self.are_checked:
            check_same_rows(self.solution, tally, rss)
        return totals

    def blind(self, components: Components, ways: int) -> Array:
        """A root of the classical variance along the directions whose noise no residual shows."""
        kept = components.kept
        seen = kept > _LEAST_KEPT
        if not ways:
            return _of_one_row(self.solution, components.root, self.source)
        lengths = np.sqrt(kept[seen])
        within = _within_one_cluster(
            self.solution, components.root[:, seen] / lengths, self.source, ways
        )
        # The residuals do show a direction that the penalty mostly removes.
        shares, axes = np.linalg.eigh((within.T * kept[seen]) @ within)
        root = np.zeros((len(kept), np.count_nonzero(shares > 0.5)))
        root[seen] = lengths[:, None] * within @ axes[:, shares > 0.5]
        return root


def _added(merges: list[Callable[[Any, Any], Any]], first: _Sums, second: _Sums) -> _Sums:
    parts = zip(merges, first.meats, second.meats, strict=True)
    meats = [list(map(merge, mine, theirs)) for merge, mine, theirs in parts]
    return _Sums(meats, first.tally.plus(second.tally), first.rss + second.rss)


def _is_sparse(solution: Solution, rows: Rows) -> bool:
    model = solution.model
    return solution.effects is None and suits_sparse_matrix(model, rows.count)


def _cancellation(solution: Solution, root: Array) -> float:
    """How much of the unit working columns cancels in a component, at the most."""
    lengths = norms(solution.summary.reduced.factor, 0)
    return float(norms(root * lengths[:, None], 0).max())


def _weighted(solution: Solution, rows: Rows, span: slice) -> tuple[Block, Matrix, Array]:
    """The usable rows, with their `weighted_rows` once any effects are partialled out."""
    summary = solution.summary
    if _is_sparse(solution, rows):
        block = rows.clean(span)
        matrix = SparseDesign(summary.design).matrix(block.x)
        return block, *SparseBlock.weighted(matrix, block.y - summary.offset, block.weights)
    if solution.effects is None:
        block = rows.clean(span)
        return block, *weighted_rows(block, summary.design, summary.offset)
    block, table = partialled(summary, solution.effects.loadings, rows, span)
    columns, targets = np.hsplit(table.T, [len(solution.working)])
    return block, columns, targets


def _leverage_of_levels(solution: Solution, rows: Rows, span: slice) -> Array | float:
    if solution.effects is None:
        return 0.0
    block, slots = usable_rows(rows, span)
    return solution.effects.leverage(slots) * (1.0 if block.weights is None else block.weights)


def _of_rows(
    solution: Solution,
    roots: list[Array],
    meats: Sequence[Meat[Any]],
    leverage_power: float,
    rows: Rows,
) -> _Sums:
    width = len(solution.working)
    pooled = np.sqrt(solution.rss / solution.dof)
    groupings = [meat.grouping(rows) for meat in meats]
    is_sparse = _is_sparse(solution, rows)
    # One side of each product, or both, may stay in sparse columns and become components at the end.
    may_wait = is_sparse and all(isinstance(meat, RowMeat) for meat in meats)
    cancellation = max(_cancellation(solution, root) for root in roots) if may_wait else np.inf
    waits = cancellation < _ONE_SIDED_CANCELLATION
    stays_sparse = cancellation < _TWO_SIDED_CANCELLATION
    if is_sparse:
        roots = list(map(np.ascontiguousarray, roots))  # SciPy would copy them for each block.
    hats = [root_times(root, root.T) for root in roots] if stays_sparse and leverage_power else []

    def work(span: slice) -> _Sums:
        block, columns, residuals = _weighted(solution, rows, span)
        residuals -= columns @ solution.working
        rss = column_squares(residuals)
        sums: list[list[Any]] = [[] for _ in meats]
        codes = [group and _codes(rows, span, group, len(block.x)) for group in groupings]
        for k, target in enumerate(residuals.T):
            if k < len(hats):
                slack = 1 - _quadratic_forms(columns, hats[k])
            elif k < len(roots) and not stays_sparse:  # One root serves all the targets.
                components = roots[k].T @ columns.T
                if leverage_power:
                    slack = 1 - np.einsum("ij,ij->j", components, components)
                    slack -= _leverage_of_levels(solution, rows, span)
            if leverage_power:
                target /= slack if leverage_power == 1 else np.sqrt(slack)
                target[slack < FITTED_EXACTLY] = pooled[k]  # Not 0 / 0.
            sparse: Matrix = columns.multiply(target[:, None]) if waits else None
            scores = sparse if stays_sparse else (components * target).T
            for meat, own, clusters in zip(meats, sums, codes, strict=True):
                own.append(sparse.T @ scores if waits else meat.of_block(scores, block, clusters))
        return _Sums(sums, Tally.of(len(block.x), block.weights), rss)

    keys = [group.keys if group else () for group in groupings]
    least = max(meats[0].least_rows, min(len(keys[-1]), (1 << 22) // width))
    length = max((_SPARSE_BLOCK_ENTRIES if is_sparse else CACHE_ENTRIES) // width, least)
    tasks = spans(rows.count, _SPARSE_BLOCK_ROWS if stays_sparse else length) or [slice(0, 0)]
    parts = in_order(work, tasks, 32 * length * width)
    total = reduce(partial(_added, [meat.merge_in_batch for meat in meats]), parts)
    for sums in total.meats if waits else ():
        for k, products in enumerate(sums):
            root = roots[k % len(roots)]
            matrix = root_times(
                root, products @ root if stays_sparse else products, transposed=True
            )
            sums[k] = (matrix + matrix.T) / 2
    finished = [
        [meat.of_batch(each, own_keys) for each in sums]
        for meat, sums, own_keys in zip(meats, total.meats, keys, strict=True)
    ]
    return total._replace(meats=finished)


def _quadratic_forms(rows: Matrix, matrix: Array) -> Array:
    """r' matrix r for each sparse row r, from the pairs of its entries alone."""
    counts = np.diff(rows.indptr)
    steps = np.arange(counts.max(initial=0))[:, None]
    places = np.minimum(rows.indptr[:-1] + steps, rows.nnz - 1)
    columns, values = rows.indices[places], rows.data[places] * (steps < counts)
    forms = np.zeros(len(counts))
    for own, entries in zip(columns, values, strict=True):
        forms += entries * np.einsum("ij,ij->j", matrix[own, columns], values)
    return forms


def _codes(rows: Rows, span: slice, grouping: Grouping, usable: int) -> Array:
    codes = grouping.codes[span]
    if usable < len(codes):
        codes = codes[rows.kept(span)]
    if codes.min(initial=0) < 0:
        raise BasisfitError("A row of the fit has no cluster. Give every row one, or leave it out.")
    return codes


def over_components(
    solution: Solution, root: Array, source: Source, work: Callable[[Rows, slice, Array], Array]
) -> Array:
    """The sum of `work` on each block's (rows, components)."""

    def of_rows(rows: Rows) -> Array:
        def of_span(span: slice) -> Array:
            return work(rows, span, _weighted(solution, rows, span)[1] @ root)

        length = max(CACHE_ENTRIES // len(root), len(root))
        tasks = spans(rows.count, length) or [slice(0, 0)]
        return reduce(np.add, in_order(of_span, tasks, 32 * length * len(root)))

    return source.fold(of_rows, np.add)


def _of_one_row(solution: Solution, root: Array, source: Source) -> Array:
    """Orthonormal directions that are each fitted to one row alone."""

    def work(rows: Rows, span: slice, components: Array) -> Array:
        slack = 1 - column_squares(components.T) - _leverage_of_levels(solution, rows, span)
        return gram_of(components[slack < FITTED_EXACTLY])

    values, vectors = np.linalg.eigh(over_components(solution, root, source, work))
    return vectors[:, values > 0.5]


def _within_one_cluster(solution: Solution, root: Array, source: Source, ways: int) -> Array:
    """Orthonormal directions spanned by columns that are each 0 outside one cluster.

    Just these stay within the model's span when every cluster's rows get a factor of their own.
    """

    def work(way: int, rows: Rows, span: slice, components: Array) -> Array:
        grouping = rows.groups[way]
        used, codes = np.unique(_codes(rows, span, grouping, len(components)), return_inverse=True)
        factors = np.array([zlib.crc32(str(grouping.keys[code]).encode()) for code in used]) / 2**32
        scaled = components * factors[codes, None]
        return np.array([components.T @ scaled, gram_of(scaled)])

    found = []
    for way in range(ways):
        projected, squares = over_components(solution, root, source, partial(work, way))
        values, vectors = np.linalg.eigh(squares - projected @ projected)
        found.append(vectors[:, values < FITTED_EXACTLY])
    left, singular, _ = np.linalg.svd(np.hstack(found), full_matrices=False)
    return left[:, singular > 1e-6]
