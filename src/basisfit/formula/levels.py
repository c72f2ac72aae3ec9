"""The first pass over a table: each category's levels, and the origin of its dates."""

from typing import NamedTuple
from unicodedata import normalize

import numpy as np

from basisfit.errors import BasisfitError, listing, warn
from basisfit.formula.reader import Levels, TableSource
from basisfit.rows import EVERY_ROW, Selection, all_positive, side_by_side, surely_finite
from basisfit.sources.cells import Coded, Times, all_numbers, number_label
from basisfit.sources.options import ReadOptions
from basisfit.sources.table import Batch
from basisfit.summary.survey import no_usable_rows

MAX_LEVELS = 5000


class _Seen(NamedTuple):
    labels: dict[str, dict[str, None]]  # Sets that keep their order.
    declared: dict[str, list[str | None]]  # The order of levels, where every batch states the same.
    earliest: list[np.datetime64]

    def plus(self, other: "_Seen") -> "_Seen":
        labels = {
            name: _limited(name, mine | other.labels[name]) for name, mine in self.labels.items()
        }
        return _Seen(
            labels,
            {
                name: order
                for name, order in self.declared.items()
                if other.declared.get(name) == order
            },
            sorted(self.earliest + other.earliest)[:1],
        )


def learn_levels(source: TableSource) -> None:
    """Only usable rows count, so that a dropped row leaves no trace."""
    if all(kind.name == "number" for _, kind in source.requests.values()):
        return
    seen = source.fold_batches(lambda batch: _look(source, batch), _Seen.plus)
    options = source.reader.options
    levels = {
        name: _ordered(list(labels), seen.declared.get(name), options)
        for name, labels in seen.labels.items()
    }
    for name, found in levels.items():
        _mention_lookalikes(name, found.labels)
    origin = str(seen.earliest[0].astype("datetime64[D]")) if seen.earliest else None
    source.with_reader(levels=levels, origin=origin)


def _look(source: TableSource, batch: Batch) -> _Seen:
    rows = source.rows(batch)
    x, y, weights = rows.unchecked(EVERY_ROW)
    kept: Selection = EVERY_ROW
    if not (all(map(surely_finite, x + y)) and all_positive(weights)):
        kept = rows.usable(EVERY_ROW, side_by_side(x), side_by_side(y), weights)[0]
    declared: dict[str, list[str | None]] = {}
    labels, earliest = {}, []
    for (name, _), column in zip(source.requests, batch.columns, strict=False):
        if isinstance(column, Coded):
            used = np.flatnonzero(np.bincount(column.codes[kept]))
            labels[name] = _limited(name, dict.fromkeys(str(column.labels[code]) for code in used))
            declared |= {name: column.labels} if column.declared else {}
        elif isinstance(column, Times) and len(times := column.values[kept]):
            earliest.append(times.min())
    return _Seen(labels, declared, sorted(earliest)[:1])


def _limited(name: str, labels: dict[str, None]) -> dict[str, None]:
    if len(labels) > MAX_LEVELS:
        raise BasisfitError(
            f"The column {name!r} has more than {MAX_LEVELS:,} levels, the limit for a category: "
            f"{listing(labels, 4)}. If it identifies rows, leave it out of the formula."
        )
    return labels


def _mention_lookalikes(name: str, labels: tuple[str, ...]) -> None:
    """They cannot be merged unasked: Aa and AA are different genotypes."""
    first: dict[str, str] = {}
    for label in labels:
        plain = " ".join(normalize("NFKC", label).casefold().rstrip(".").split())
        if (other := first.setdefault(plain, label)) != label:
            warn(
                f"The column {name!r} has both {other!r} and {label!r}, which count as different "
                "levels. If they are one, spell them alike."
            )
            return


def _ordered(labels: list[str], declared: list[str | None] | None, options: ReadOptions) -> Levels:
    if declared:
        used = set(labels)
        labels = [label for label in dict.fromkeys(declared) if label in used]
    numbers = [number for label in labels if (number := number_label(label, options)) is not None]
    numeric = bool(numbers) and all_numbers(labels, options)
    if numeric:
        labels = list(dict.fromkeys(numbers))
    if not labels:
        raise no_usable_rows()
    if not declared:  # Text sorts as in a dictionary, which is R's order.
        labels.sort(key=float if numeric else lambda label: (label.casefold(), label.swapcase()))
    return Levels(tuple(labels), numeric)
