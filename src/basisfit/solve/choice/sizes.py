"""The degrees and counts marked "auto", chosen one at a time until none changes."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np

from basisfit.bases.base import Basis, Names, Survey
from basisfit.io.rows import Block
from basisfit.model.model import Model
from basisfit.numerics import Array
from basisfit.solve.choice.criteria import Judge, Scores, tie_margin
from basisfit.solve.choice.selection import Selection, Trials
from basisfit.solve.nested import nested_path
from basisfit.summary.summary import Summary
from basisfit.summary.survey import SourceSurvey

_WIDEST = 600
_MOST_SWEEPS = 5

Slot = tuple[Basis, Names]  # The same basis on the same inputs has one size wherever it appears.
Sizes = dict[Slot, int]


class Data(Protocol):
    """The rows of a fit."""

    @property
    def read_rows(self) -> Callable[[], Block] | None: ...

    @property
    def survey(self) -> SourceSurvey | None:
        """None where the rows cannot be read again."""

    def model(self, basis: Basis) -> Model:
        """The model of a basis whose sizes are all given."""

    def summaries(self, models: Sequence[Model]) -> list[Summary]:
        """From one pass."""


def open_slots(basis: Basis, scope: Names) -> dict[Slot, list[int]]:
    """The sizes to try, in rising order."""
    return {
        (leaf, names): sizes
        for leaf, names in basis.leaves(scope)
        if (sizes := leaf.auto_sizes(names))
    }


def with_sizes(basis: Basis, scope: Names, sizes: Sizes) -> Basis:
    return basis.mapped(
        scope,
        lambda leaf, names: leaf.sized(sizes[leaf, names]) if (leaf, names) in sizes else leaf,
    )


def candidates(
    basis: Basis, scope: Names, intercept: bool, survey: Survey | None
) -> dict[Slot, list[int]]:
    """`open_slots`, without the sizes that the rows could not place or that cost too much."""
    slots = open_slots(basis, scope)
    for (leaf, names), sizes in slots.items():
        if not leaf.is_nested and survey is not None:
            sample = survey.sample(names)
            limit = min(len(np.unique(sample, axis=0)) - 1, len(sample) * 2 // 3)
            sizes[:] = [size for size in sizes if size <= limit] or sizes[:1]
        elif not intercept and not sizes[0]:  # Degree 0 could leave no column at all.
            del sizes[0]

    def width(end: int) -> int:
        return with_sizes(
            basis, scope, {slot: sizes[end] for slot, sizes in slots.items()}
        ).rough_width(scope)

    # Products of open terms multiply their widths, so the largest sizes give way.
    while (
        slots
        and width(-1) - width(0) > _WIDEST
        and len(longest := max(slots.values(), key=len)) > 3
    ):
        longest.pop()
    return slots


class Search(NamedTuple):
    basis: Basis
    scope: Names
    intercept: bool
    data: Data

    def model(self, sizes: Sizes) -> Model:
        return self.data.model(with_sizes(self.basis, self.scope, sizes))

    def whole(self, sizes: Sizes, slots: dict[Slot, list[int]]) -> Model:
        """With every nested size at its largest, so that its summary holds all the smaller ones."""
        return self.model(
            sizes | {slot: each[-1] for slot, each in slots.items() if slot[0].is_nested}
        )

    def run(
        self, judge: Judge, assess: Callable[[Summary], Scores] | None
    ) -> tuple[Summary, Selection]:
        """`assess` scores a penalised model. Without it, all nested sizes share one decomposition."""
        slots = candidates(self.basis, self.scope, self.intercept, judge.survey)
        sizes = {
            slot: each[min(1 if slot[0].is_nested else 3, len(each) - 1)]
            for slot, each in slots.items()
        }
        known: dict[Model, Summary] = {}
        records: dict[Slot, Trials] = {}
        settled = 0
        for slot in list(slots) * _MOST_SWEEPS:
            trials = [sizes | {slot: size} for size in slots[slot]]
            wholes = [self.whole(each, slots) for each in trials]
            new = [model for model in dict.fromkeys(wholes) if model not in known]
            known |= zip(new, self.data.summaries(new) if new else [], strict=True)
            verdicts = _assess(
                judge, assess, list(map(self.model, trials)), [known[w] for w in wholes]
            )
            losses = verdicts.losses.sum(axis=1)
            if not (losses < np.inf).any():
                raise judge.cannot_apply(known[wholes[0]])
            best = int(np.argmax(losses <= losses.min() + tie_margin(losses.min())))
            settled = settled + 1 if sizes[slot] == slots[slot][best] else 1
            sizes[slot] = slots[slot][best]
            name = slot[0].size_name + (f" on {', '.join(slot[1])}" if len(slots) > 1 else "")
            records[slot] = _record(name, np.array(slots[slot]), verdicts, best)
            if settled >= len(slots):
                break
        whole = known[self.whole(sizes, slots)]
        judge.whole = whole.design.model
        return whole.restricted(self.model(sizes)), Selection(judge.name, tuple(records.values()))


def _assess(
    judge: Judge,
    assess: Callable[[Summary], Scores] | None,
    models: list[Model],
    wholes: list[Summary],
) -> Scores:
    def unpenalised(summary: Summary, additions: list[Array]) -> Scores:
        return judge.assess(
            summary, partial(nested_path, additions=additions, variance=judge.variance)
        )

    judge.whole = wholes[0].design.model
    if (
        assess is None
        and wholes[0] is wholes[-1]
        and (additions := _additions(models, judge.whole))
    ):
        return unpenalised(wholes[0], additions)
    parts = []
    for model, whole in zip(models, wholes, strict=True):
        judge.whole, summary = whole.design.model, whole.restricted(model)
        parts.append(assess(summary) if assess else unpenalised(summary, [np.arange(model.width)]))
    return Scores.stacked(parts)


def _additions(models: list[Model], whole: Model) -> list[Array] | None:
    """The working columns of `whole` that each model adds; None if they are not simply some of them."""
    place = {factors: column for column, factors in enumerate(whole.layout.column_factors)}
    additions, seen = [], set[int]()
    for model in models:
        columns = {place.get(factors, -1) for factors in model.layout.column_factors}
        if -1 in columns or not seen <= columns:
            return None
        additions.append(np.array(sorted(columns - seen), np.intp))
        seen = columns
    return additions


def _record(name: str, values: Array, verdicts: Scores, best: int) -> Trials:
    """Leaves out sizes that could not be scored, or that add nothing that the rows can tell apart."""
    chosen = np.zeros(verdicts.losses.shape, bool)
    chosen[best] = True
    shown = verdicts.losses.max(axis=1) < np.inf
    shown[1:] &= (np.diff(verdicts.losses, axis=0) != 0).any(axis=1) | chosen[1:, 0]
    tables = [table if table is None else table[shown] for table in verdicts[1:]]
    return Trials(name, values[shown], *tables, chosen[shown])  # type: ignore[call-arg, arg-type]
