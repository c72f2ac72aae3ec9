"""Cross-validation: each candidate's squared errors on rows that it was not fitted to.

Leave-one-out needs no refits. It is Σ (residual / (1 - leverage))², the PRESS statistic (Allen 1974,
Technometrics 16, 125-127). K folds need one summary for each fold.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import accumulate

import numpy as np

from basisfit.io.rows import Rows, Source, Tally
from basisfit.numerics import Array
from basisfit.numerics.linalg import column_squares
from basisfit.numerics.threads import in_order, spans
from basisfit.solve.choice.path import ShrinkagePath
from basisfit.summary.products import weighted_rows
from basisfit.summary.summary import Partial, Summary, merge

Split = tuple[Summary | None, Summary]  # Training rows (None: all of them), and test rows.

_LEAVE_ONE_OUT_ENTRIES = 1 << 16
_LEAST_SPAN = 128
_INTERPOLATED = 1e-10  # Of 1 - leverage, below which the unpenalised fit passes through a row.


def leave_one_out(source: Source, path: ShrinkagePath) -> Array:
    """PRESS in one pass, (candidates, targets)."""
    if path.on_own_rows is not None:
        return _press(path, path.on_own_rows, path.on_own_rows @ path.scores)
    summary = path.summary
    candidates = path.lost.shape[1]
    length = max(_LEAVE_ONE_OUT_ENTRIES // max(summary.design.model.width, candidates), _LEAST_SPAN)

    def of_rows(rows: Rows) -> Array:
        def work(span: slice) -> Array:
            columns, targets = weighted_rows(rows.clean(span), summary.design, summary.offset)
            return _press(path, path.values(columns), targets)

        parts = in_order(work, spans(rows.count, length), 64 * _LEAVE_ONE_OUT_ENTRIES)
        return reduce(np.add, parts, np.zeros((candidates, len(path.summary.offset))))

    return source.fold(of_rows, np.add)


def _press(path: ShrinkagePath, basis: Array, targets: Array) -> Array:
    """Each candidate's residuals and 1 - leverage are the unpenalised fit's, plus what it shrinks."""
    residuals = np.subtract(targets, basis @ path.scores, out=targets)
    squares = np.square(basis)
    complement = 1 - squares.sum(axis=1)
    interpolated = complement < _INTERPOLATED
    complement[interpolated] = residuals[interpolated] = 0.0
    inflation = squares @ path.lost
    inflation += complement[:, None]
    np.reciprocal(inflation, out=inflation)
    totals = np.empty((path.lost.shape[1], residuals.shape[1]))
    for k in range(residuals.shape[1]):
        errors = basis @ (path.lost * path.scores[:, k, None])
        errors += residuals[:, k, None]
        errors *= inflation
        totals[:, k] = column_squares(errors)
    return totals


def squares_on(path: ShrinkagePath, test: Summary) -> Array:
    """Each candidate's residual sum of squares on the test rows, (candidates, targets)."""
    factor, targets, residual_ss = test.moved_to(path.summary.design, path.summary.offset).reduced
    basis = path.values(factor)
    if targets.shape[1] < path.kept.shape[1]:
        by_target = zip(targets.T, path.scores.T, strict=True)
        residuals = (y[:, None] - (basis * scores) @ path.kept for y, scores in by_target)
        return residual_ss + np.column_stack(list(map(column_squares, residuals)))
    residuals = (targets - (basis * kept) @ path.scores for kept in path.kept.T)
    return residual_ss + np.array(list(map(column_squares, residuals)))


def with_complements(tests: Sequence[Partial]) -> list[Split]:
    """Each fold beside the merger of all the others, by prefix and suffix sums."""
    combine: Callable[[Partial, Partial], Partial] = merge
    before = [Tally(), *accumulate(tests[:-1], combine)]
    after = [*reversed(list(accumulate(tests[:0:-1], combine))), Tally()]
    pairs = zip(map(merge, before, after), tests, strict=True)
    return [
        (train, test)
        for train, test in pairs
        if isinstance(train, Summary) and isinstance(test, Summary)
    ]
