"""Squared errors on rows that a candidate did not see."""

from collections.abc import Callable
from functools import reduce
from itertools import accumulate

import numpy as np

from basisfit.errors import BasisfitError
from basisfit.io.rows import Rows, Source, Tally, merge_pairwise
from basisfit.model.model import Model
from basisfit.model.specification import KFold
from basisfit.numerics import Array
from basisfit.numerics.linalg import column_squares
from basisfit.numerics.threads import in_order, spans
from basisfit.solve.path import Path
from basisfit.summary.products import weighted_rows
from basisfit.summary.summarise import summarise
from basisfit.summary.summary import Partial, Summary, merge
from basisfit.summary.survey import SourceSurvey

Split = tuple[Summary | None, Summary]  # Training rows (None: all of them), and test rows.

_LEAVE_ONE_OUT_ENTRIES = 1 << 16
_FOLD_ENTRIES = 1 << 22


def leave_one_out(source: Source, path: Path) -> Array:
    """Exact, in one pass: each residual over one minus its leverage."""
    design, offset = path.summary.design, path.summary.offset
    root, scores, lost = path.root, path.scores, path.lost

    def of_rows(rows: Rows) -> Array:
        def work(span: slice) -> Array:
            columns, residuals = weighted_rows(rows.clean(span), design, offset)
            components = columns @ root
            residuals -= components @ scores
            squares = np.square(components)
            slack = 1 - squares.sum(axis=1)
            alone = slack < 1e-10  # The unpenalised fit passes through such a row.
            slack[alone], residuals[alone] = 0.0, 0.0
            inflation = squares @ lost
            inflation += slack[:, None]
            np.reciprocal(inflation, out=inflation)
            totals = np.empty((lost.shape[1], len(offset)))
            for k in range(len(offset)):
                misses = components @ (lost * scores[:, k, None])
                misses += residuals[:, k, None]
                misses *= inflation
                totals[:, k] = column_squares(misses)
            return totals

        length = max(_LEAVE_ONE_OUT_ENTRIES // max(*root.shape, lost.shape[1]), 128)
        parts = in_order(work, spans(rows.count, length), 64 * _LEAVE_ONE_OUT_ENTRIES)
        return reduce(np.add, parts, np.zeros((lost.shape[1], len(offset))))

    return source.fold(of_rows, np.add)


def squares_on(path: Path, test: Summary) -> Array:
    factor, targets, residual_ss = test.moved_to(path.summary.design, path.summary.offset).reduced
    components = factor @ path.root
    misses = (targets - (components * kept) @ path.scores for kept in path.kept.T)
    return residual_ss + np.array([column_squares(each) for each in misses])


def fold_splits(survey: SourceSurvey, model: Model, folds: KFold) -> list[Split]:
    """One pass makes each fold's summary, and the training summaries are merged from them."""
    firsts, total = survey.usable_firsts()
    if total < folds.k:
        raise BasisfitError(
            f"KFold({folds.k}) needs at least {folds.k} rows, and there are {total:,}. Use fewer folds."
        )

    def merge_each(first: list[Partial], second: list[Partial]) -> list[Partial]:
        return list(map(merge, first, second))

    def of_rows(rows: Rows) -> list[Partial]:
        position = firsts[rows.batch]

        def work(span: slice) -> list[Partial]:
            nonlocal position
            block = rows.clean(span)
            dealt = _deal(position, len(block.x), folds)
            position += len(block.x)
            parts = (block.take(np.flatnonzero(dealt == fold)) for fold in range(folds.k))
            return [summarise(Rows.of(part, rows.labels, rows.file_rows), model) for part in parts]

        length = _FOLD_ENTRIES // (len(rows.labels.inputs) + len(rows.labels.targets))
        return merge_pairwise(map(work, spans(rows.count, length) or [slice(0, 0)]), merge_each)

    tests = survey.source.fold(of_rows, merge_each)
    combine: Callable[[Partial, Partial], Partial] = merge
    before = [Tally(), *accumulate(tests[:-1], combine)]
    after = [*reversed(list(accumulate(tests[:0:-1], combine))), Tally()]
    pairs = zip(map(merge, before, after), tests, strict=True)
    return [
        (train, test)
        for train, test in pairs
        if isinstance(train, Summary) and isinstance(test, Summary)
    ]


def _deal(first: int, count: int, folds: KFold) -> Array:
    """The fold of each row, from its position alone: its run of k rows is turned by a hashed amount."""
    start = first // folds.k
    runs = np.arange(start, (first + count) // folds.k + 1, dtype=np.uint64)
    mixed = (runs + np.uint64(1) + np.uint64(folds.seed * 0x632BE59BD9B4E019 % 2**64)) * np.uint64(
        0x9E3779B97F4A7C15
    )
    mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    turns = ((mixed >> np.uint64(33)) % np.uint64(folds.k)).astype(np.int16)
    dealt = (turns[:, None] + np.arange(folds.k, dtype=np.int16)) % folds.k
    return dealt.ravel()[first - start * folds.k :][:count]
