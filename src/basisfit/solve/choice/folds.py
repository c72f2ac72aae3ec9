"""The rows dealt into folds, and the summary of each."""

from collections.abc import Callable

import numpy as np

from basisfit.errors import BasisfitError
from basisfit.io.rows import Rows, Source, merge_pairwise, spread_out
from basisfit.model.choices import KFold
from basisfit.model.model import Model
from basisfit.numerics import Array
from basisfit.solve.data import usable
from basisfit.summary.summarise import summarise
from basisfit.summary.summary import HEAD_ROWS, Partial, Summary, merge, sample_size
from basisfit.summary.survey import SourceSurvey

_MERGE_FROM_ROWS = 20  # For each column, in each fold. With fewer, a pass costs less than merging.

# Constants of the SplitMix64 hash (Steele, Lea and Flood 2014), and one that spreads the seeds.
_GOLDEN_GAMMA = np.uint64(0x9E3779B97F4A7C15)
_MIXER = np.uint64(0xBF58476D1CE4E5B9)
_SEED_STRIDE = 0x632BE59BD9B4E019


def fold_summaries(survey: SourceSurvey, model: Model, folds: KFold) -> list[Summary]:
    """From one pass, after that which counts the usable rows."""
    firsts, total = survey.usable_firsts()
    if total < folds.k:
        raise BasisfitError(
            f"KFold({folds.k}) needs at least {folds.k} rows, and there are {total:,}. Use fewer folds."
        )
    counts = dict(zip(firsts, np.diff([*firsts.values(), total]).tolist(), strict=True))

    def of_rows(rows: Rows) -> list[Partial]:
        count = counts[rows.batch]
        kept = None if count == rows.count else np.flatnonzero(rows.usable_mask()[0])
        dealt = _deal(firsts[rows.batch], count, folds)
        places = (np.flatnonzero(dealt == fold) for fold in range(folds.k))
        return [summarise(rows.view(own if kept is None else kept[own]), model) for own in places]

    parts = survey.source.fold(of_rows, lambda first, second: list(map(merge, first, second)))
    first, *others = (part for part in parts if isinstance(part, Summary))
    if model.layout.curved:  # One fold's nodes may not suit another's rows.
        return [first, *others]
    return [first, *(each.moved_to(first.design, each.offset) for each in others)]


def whole_of(
    rows: Source, folds: KFold, model: Model, summaries: Callable[[Model], list[Summary]]
) -> Summary | None:
    """The folds merged, for many rows in memory. Its sample is taken again, to keep their order."""
    if not isinstance(rows, Rows) or rows.sparse is not None:
        return None
    if rows.count < _MERGE_FROM_ROWS * folds.k * model.width + 2 * HEAD_ROWS:
        return None
    parts: list[Partial] = [*summaries(model)]
    whole = usable(merge_pairwise(parts, merge))
    if whole.tally.n < rows.count:
        whole.tally = whole.tally._replace(dropped=rows.usable_mask()[1])
    sample = rows.clean(spread_out(rows.count, sample_size(model, len(whole.offset))))
    head = rows.clean(slice(HEAD_ROWS))
    if min(len(sample.x), len(head.x)) < 2:
        return None
    whole.sample = sample.take(slice(None))
    whole.head = head.take(slice(None))
    return whole


def _deal(first: int, count: int, folds: KFold) -> Array:
    """The fold of each row, from its position alone: each run of k rows is rotated by a hash."""
    start = first // folds.k
    runs = np.arange(start, (first + count) // folds.k + 1, dtype=np.uint64)
    mixed = (runs + np.uint64(1) + np.uint64(folds.seed * _SEED_STRIDE % 2**64)) * _GOLDEN_GAMMA
    mixed = (mixed ^ (mixed >> np.uint64(30))) * _MIXER
    turns = ((mixed >> np.uint64(33)) % np.uint64(folds.k)).astype(np.int16)
    dealt = (turns[:, None] + np.arange(folds.k, dtype=np.int16)) % folds.k
    return dealt.ravel()[first - start * folds.k :][:count]
