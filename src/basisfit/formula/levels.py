"""The first pass over a table: each category's levels, and the origin of its dates."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from basisfit.errors import BasisfitError, listing, no_usable_rows
from basisfit.formula.reader import FormulaSource
from basisfit.formula.rules import Levels
from basisfit.io.columns import Coded, Times
from basisfit.io.levels.labels import MAX_LEVELS, Matching, Settled, in_order, number_label, settle
from basisfit.io.options import ReadOptions
from basisfit.io.rows import EVERY_ROW, Selection, all_positive, side_by_side, surely_finite
from basisfit.io.table import Batch

_PART_OF_DATE = Settled(Matching(numeric=True), {})


class _Labels(NamedTuple):
    """Those of one column."""

    counts: Counter[str]  # Of usable rows.
    dropped: list[str]  # Of other rows; no more than MAX_LEVELS, so that memory stays flat.
    declared: list[str | None] | None  # The order of levels, where every batch states the same.

    def plus(self, other: "_Labels", name: str) -> "_Labels":
        counts = _limited(name, self.counts + other.counts)
        dropped = sorted({*self.dropped, *other.dropped} - counts.keys())[:MAX_LEVELS]
        # A part with no rows, such as an empty file, has no say in the order.
        orders = [part.declared for part in (self, other) if part.counts] or [self.declared]
        return _Labels(counts, dropped, orders[0] if orders[0] == orders[-1] else None)


class _Seen(NamedTuple):
    labels: dict[str, _Labels]
    earliest: list[np.datetime64]

    def plus(self, other: "_Seen") -> "_Seen":
        labels = {name: mine.plus(other.labels[name], name) for name, mine in self.labels.items()}
        return _Seen(labels, sorted(self.earliest + other.earliest)[:1])


def learn_levels(source: FormulaSource) -> None:
    """Only usable rows count, so that a dropped row adds no column and moves no origin."""
    if all(kind.name == "number" for _, kind in source.requests.values()):
        return
    table = source.table
    options = source.reader.options
    seen = source.fold_batches(lambda batch: _look(source, batch), _Seen.plus)
    settled = {
        name: settle(table, table.find(name), labels.counts, labels.counts.copy)
        if (name, True) in source.requests
        else _PART_OF_DATE
        for name, labels in seen.labels.items()
    }

    def adopt(seen: _Seen) -> None:
        levels = {name: _levels(seen.labels[name], settled[name], options) for name in settled}
        origin = str(seen.earliest[0].astype("datetime64[D]")) if seen.earliest else None
        source.with_reader(levels=levels, origin=origin)

    adopt(seen)
    newly_missing = any(each.matching.dropped for each in settled.values())
    if newly_missing and (len(settled) > 1 or seen.earliest):
        # Those rows may have been the only ones with another column's level, or the first date.
        adopt(source.fold_batches(lambda batch: _look(source, batch), _Seen.plus))


def _look(source: FormulaSource, batch: Batch) -> _Seen:
    rows = source.rows(batch)
    x, y, weights = rows.unchecked(EVERY_ROW)
    kept: Selection = EVERY_ROW
    if not (all(map(surely_finite, x + y)) and all_positive(weights)):
        kept = rows.usable(EVERY_ROW, side_by_side(x), side_by_side(y), weights)[0]
    labels = {}
    for name, column in source.categories(batch).items():
        counts = _limited(name, _counted(column, kept))
        present = counts if kept is EVERY_ROW else _counted(column, column.codes >= 0)
        dropped = sorted(present.keys() - counts.keys())[:MAX_LEVELS]
        labels[name] = _Labels(counts, dropped, column.labels if column.declared else None)
    dates = (column.values[kept] for column in batch.columns if isinstance(column, Times))
    earliest = [times.min() for times in dates if len(times)]
    return _Seen(labels, sorted(earliest)[:1])


def _counted(column: Coded, rows: Selection) -> Counter[str]:
    by_code = np.bincount(column.codes[rows])
    counts: Counter[str] = Counter()
    for code in np.flatnonzero(by_code).tolist():
        counts[str(column.labels[code])] += int(by_code[code])
    return counts


def _limited(name: str, counts: Counter[str]) -> Counter[str]:
    if len(counts) > MAX_LEVELS:
        raise BasisfitError(
            f"The column {name!r} has more than {MAX_LEVELS:,} levels, the limit for a category: "
            f"{listing(counts, 4)}. Absorb it as fixed effects, as in y ~ x | {name}, or fit random "
            f"intercepts with (1 | {name}). If it identifies rows, leave it out of the formula."
        )
    return counts


def _levels(seen: _Labels, settled: Settled, options: ReadOptions) -> Levels:
    matching, renamed = settled
    used = [label for label in seen.declared or seen.counts if label in seen.counts]
    shown = [renamed.get(label, label) for label in used if label]
    if matching.numeric:
        shown = [label and number_label(label, options) for label in shown]
    labels = list(dict.fromkeys(label for label in shown if label))
    if not labels:
        raise no_usable_rows()
    dropped = tuple(sorted({*matching.dropped, *seen.dropped} - {*labels}))
    ordered = labels if seen.declared else in_order(labels)
    return Levels(tuple(ordered), matching._replace(dropped=dropped))
