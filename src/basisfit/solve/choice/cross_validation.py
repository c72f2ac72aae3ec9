"""Cross-validation: each candidate's squared errors on rows that it was not fitted to.

Leave-one-out needs no refits. It is Σ (residual / (1 - leverage))², the PRESS statistic (Allen 1974,
Technometrics 16, 125-127). K folds need one summary for each fold.
"""

from collections.abc import Callable
from functools import partial, reduce
from itertools import accumulate

import numpy as np

from basisfit.errors import BasisfitError
from basisfit.io.rows import Rows, Source, Tally, merge_pairwise
from basisfit.model.choices import KFold
from basisfit.model.model import Model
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
_LEAST_SPAN = 128
_FOLD_ENTRIES = 1 << 22
_INTERPOLATED = 1e-10  # Of 1 - leverage, below which the unpenalised fit passes through a row.

# Constants of the SplitMix64 hash (Steele, Lea and Flood 2014), and one that spreads the seeds.
_GOLDEN_GAMMA = np.uint64(0x9E3779B97F4A7C15)
_MIXER = np.uint64(0xBF58476D1CE4E5B9)
_SEED_STRIDE = 0x632BE59BD9B4E019


def leave_one_out(source: Source, path: Path) -> Array:
    """PRESS in one pass, (candidates, targets)."""
    candidates = path.lost.shape[1]
    length = max(_LEAVE_ONE_OUT_ENTRIES // max(*path.root.shape, candidates), _LEAST_SPAN)

    def of_rows(rows: Rows) -> Array:
        work = partial(_press, path, rows)
        parts = in_order(work, spans(rows.count, length), 64 * _LEAVE_ONE_OUT_ENTRIES)
        return reduce(np.add, parts, np.zeros((candidates, len(path.summary.offset))))

    return source.fold(of_rows, np.add)


def _press(path: Path, rows: Rows, span: slice) -> Array:
    """Each candidate's residuals and 1 - leverage are the unpenalised fit's, plus what it shrinks."""
    columns, residuals = weighted_rows(rows.clean(span), path.summary.design, path.summary.offset)
    basis = columns @ path.root
    residuals -= basis @ path.scores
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


def squares_on(path: Path, test: Summary) -> Array:
    """Each candidate's residual sum of squares on the test rows, (candidates, targets)."""
    factor, targets, residual_ss = test.moved_to(path.summary.design, path.summary.offset).reduced
    basis = factor @ path.root
    residuals = (targets - (basis * kept) @ path.scores for kept in path.kept.T)
    return residual_ss + np.array([column_squares(each) for each in residuals])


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

    return _with_complements(survey.source.fold(of_rows, merge_each))


def _with_complements(tests: list[Partial]) -> list[Split]:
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


def _deal(first: int, count: int, folds: KFold) -> Array:
    """The fold of each row, from its position alone: each run of k rows is rotated by a hash."""
    start = first // folds.k
    runs = np.arange(start, (first + count) // folds.k + 1, dtype=np.uint64)
    mixed = (runs + np.uint64(1) + np.uint64(folds.seed * _SEED_STRIDE % 2**64)) * _GOLDEN_GAMMA
    mixed = (mixed ^ (mixed >> np.uint64(30))) * _MIXER
    turns = ((mixed >> np.uint64(33)) % np.uint64(folds.k)).astype(np.int16)
    dealt = (turns[:, None] + np.arange(folds.k, dtype=np.int16)) % folds.k
    return dealt.ravel()[first - start * folds.k :][:count]
