"""Short batches as one, so that many small files cost no more to fit than one large file."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from basisfit.io.columns import Coded, Column, Times, in_succession
from basisfit.io.table import Batch

JOINED_ENTRIES = 2_000_000


def short_ones_joined(batches: Iterable[Batch]) -> Iterator[Batch]:
    """They lose their `original` columns."""
    waiting: list[Batch] = []
    rows = 0
    for batch in batches:
        rows += batch.count
        most = JOINED_ENTRIES // max(len(batch.columns), 1)
        if waiting and (rows > most or _traits(batch) != _traits(waiting[0])):
            yield _joined(waiting)
            waiting = []
            rows = batch.count
        waiting.append(replace(batch, original=list))
        if 2 * rows > most:  # Long enough to be worth no copy, and no wait for the next.
            yield _joined(waiting)
            waiting = []
            rows = 0
    if waiting:
        yield _joined(waiting)


def _traits(batch: Batch) -> list[object]:
    """What the columns of one batch cannot differ in: a time zone, or declared levels."""
    return [
        column.zoned if isinstance(column, Times) else column.declared and column.labels
        for column in batch.columns
        if isinstance(column, Times | Coded)
    ]


def _joined(batches: list[Batch]) -> Batch:
    if len(batches) == 1:
        return batches[0]
    counts = [batch.count for batch in batches]
    return replace(
        batches[-1],
        columns=list(map(_stacked, zip(*(batch.columns for batch in batches), strict=True))),
        count=sum(counts),
        place=in_succession([batch.place for batch in batches], counts),
    )


def _stacked(parts: tuple[Any, ...]) -> Column:
    first = parts[0]
    if isinstance(first, Times):
        values = np.concatenate([part.values for part in parts])
        return Times(values, first.zoned, lambda: np.concatenate([part.clock() for part in parts]))
    if not isinstance(first, Coded):
        return np.concatenate(parts)
    known: dict[str | None, int] = {}
    codes = [
        np.array([*(known.setdefault(label, len(known)) for label in labels), -1])[own]
        for own, labels, _ in parts
    ]
    return Coded(np.concatenate(codes), list(known), first.declared)
