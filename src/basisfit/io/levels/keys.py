"""Which group each row is in. A key is a label, or a tuple of them for several columns."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import cached_property, partial
from operator import itemgetter
from typing import Any, cast

import numpy as np

from basisfit.io.cells.numbers import is_number
from basisfit.io.columns import CATEGORY, Coded, Column, Integers
from basisfit.io.levels.codes import labelled
from basisfit.io.levels.labels import (
    MISSING,
    LabelIndex,
    Matching,
    are_numbers,
    are_plain_integers,
    settle,
)
from basisfit.io.memory.frames import FrameTable
from basisfit.io.options import ReadOptions
from basisfit.io.rows import Grouping
from basisfit.io.table import Spelling, Table
from basisfit.numerics import Array


def grouping(column: Column) -> Grouping:
    """Without labels that no row has, or that differ only in their padding."""
    assert isinstance(column, Coded)
    labels: list[Any] = column.labels
    if isinstance(labels, Integers):
        return Grouping(column.codes, labels)
    if not column.declared and None not in labels and len(set(labels)) == len(labels):
        return Grouping(column.codes, labels)
    used = np.bincount(column.codes[column.codes >= 0], minlength=len(labels)) > 0
    position: dict[Hashable, int] = {}
    codes = [
        position.setdefault(label, len(position)) if seen else -1
        for label, seen in zip(labels, used, strict=True)
    ]
    return Grouping(np.array([*codes, -1])[column.codes], list(position))


def key_of(value: object) -> Hashable:
    """The key for a group as a user names it."""
    if isinstance(value, tuple):
        return tuple(map(key_of, value)) if len(value) != 1 else key_of(value[0])
    # As a column holds them: a time with a zone in UTC, and a duration in days.
    if isinstance(value, np.datetime64):
        value = value.astype("datetime64[us]").item()
    elif isinstance(value, datetime) and value.tzinfo is not None:
        value = value.astimezone(UTC).replace(tzinfo=None)
    elif isinstance(value, np.timedelta64):
        value = value / np.timedelta64(1, "D")
    elif isinstance(value, timedelta):
        value = value / timedelta(days=1)
    return labelled(np.empty(0, int), [value], False, ReadOptions()).labels[0]


def typed_columns(keys: Sequence[Any], matchings: Sequence[Matching]) -> list[Array]:
    """For each grouping column its labels, as numbers where they are numbers and print alike."""
    return [
        _as_numbers(labels) if matching.numeric else np.array(labels)
        for labels, matching in zip(_by_column(keys, len(matchings)), matchings, strict=True)
    ]


def _as_numbers(labels: Sequence[str]) -> Array:
    if isinstance(labels, Integers) and np.can_cast(labels.values.dtype, np.int64):
        return labels.values.astype(np.int64)
    if are_plain_integers(labels):
        for integer in (np.int64, np.uint64):
            with suppress(OverflowError):
                return np.fromiter(map(int, labels), integer, len(labels))
    elif all(is_number(label) and key_of(float(label)) == label for label in labels):
        return np.array(labels, float)
    return np.array(labels)


def _by_column(keys: Sequence[Any], count: int) -> Iterable[Sequence[str]]:
    return [keys] if count == 1 else [list(map(itemgetter(i), keys)) for i in range(count)]


def settled_keys(
    table: Table, by: Sequence[str], keys: list[Any], counts: Array
) -> tuple[list[Any], tuple[Matching, ...]]:
    """All of a table's keys as their levels, or None if missing; and how each column matches."""
    columns: list[Sequence[str | None]] = []
    matchings = []
    changed = False
    for name, labels in zip(by, _by_column(keys, len(by)) if keys else (), strict=False):
        distinct = labels if len(by) == 1 else set(labels)
        rows = partial(_rows, labels, counts)
        matching, renamed = settle(table, table.find(name), distinct, rows)
        columns.append([renamed.get(label, label) for label in labels] if renamed else labels)
        matchings.append(matching)
        changed |= bool(renamed)
    if not changed:
        return keys, tuple(matchings)
    if len(columns) == 1:
        return list(columns[0]), tuple(matchings)
    return [None if None in key else key for key in zip(*columns, strict=True)], tuple(matchings)


def _rows(labels: Sequence[str], counts: Array) -> Counter[str]:
    rows: Counter[str] = Counter()
    for label, count in zip(labels, counts.tolist(), strict=True):
        rows[label] += count
    return rows


def evident_matchings(keys: list[Any], count: int, options: ReadOptions) -> tuple[Matching, ...]:
    """For a saved file that does not say how its keys match."""
    return tuple(Matching(are_numbers(labels, options)) for labels in _by_column(keys, count))


def respelled(column: Coded, renamed: dict[str, str | None], options: ReadOptions) -> Coded:
    labels = [(label and renamed.get(label, label)) or "" for label in column.labels]
    return labelled(column.codes, labels, column.declared, options)


def clusters_of(labels: object) -> Grouping:
    """The `grouping` of an array of labels, as if they were a column of a frame."""
    table = FrameTable({"cluster": labels}, ReadOptions())
    (column,) = table.batch((("cluster", CATEGORY),), 0).columns
    codes, keys = grouping(column)
    renamed = settle(table, "cluster", cast(list[str], keys), dict).renamed
    if not renamed:
        return Grouping(codes, keys)
    return grouping(respelled(cast(Coded, column), renamed, table.options))


class KeyIndex:
    """Finds keys among the groups of a fit."""

    def __init__(
        self, keys: list[Any], matchings: Sequence[Matching], options: ReadOptions
    ) -> None:
        self._keys = keys
        self._matchings = matchings
        self._options = options
        self._exact = {key: position for position, key in enumerate(keys)}

    def find(self, key: Hashable, spellings: Sequence[Spelling] = ()) -> int | None:
        """The key's position; MISSING; or None if it is unknown. Labels are exact by default."""
        if (position := self._exact.get(key)) is not None:
            return position
        labels = key if isinstance(key, tuple) else (key,)
        if len(labels) != len(self._matchings) or not all(isinstance(x, str) for x in labels):
            return None
        found = [
            index.find(label, spellings[i] if spellings else "exact")
            for i, (label, index) in enumerate(zip(labels, self._indexes, strict=True))
        ]
        if MISSING in found:
            return MISSING
        levels = tuple(
            None if at is None else each[at] for at, each in zip(found, self._levels, strict=True)
        )
        return self._exact.get(levels if len(levels) > 1 else levels[0])

    def respellings(
        self, keys: Sequence[Any], found: Sequence[int | None], column: int
    ) -> dict[str, str]:
        """The words of one column that were found in another spelling, with that spelling."""
        if self._matchings[column].numeric:
            return {}
        pairs = [
            (key, self._keys[at])
            for key, at in zip(keys, found, strict=True)
            if at is not None and at != MISSING and key != self._keys[at]
        ]
        if len(self._matchings) > 1:
            pairs = [(key[column], known[column]) for key, known in pairs]
        return {label: level for label, level in pairs if label != level}

    @cached_property
    def _levels(self) -> list[list[str]]:
        return [list(set(labels)) for labels in _by_column(self._keys, len(self._matchings))]

    @cached_property
    def _indexes(self) -> list[LabelIndex]:
        return [
            LabelIndex(levels, matching, self._options)
            for levels, matching in zip(self._levels, self._matchings, strict=True)
        ]
