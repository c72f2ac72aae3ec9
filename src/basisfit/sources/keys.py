"""Which group each row is in. A key is a label, or a tuple of them for several columns."""

import re
from collections.abc import Hashable, Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from basisfit.numerics import Array
from basisfit.sources.cells import Coded, all_numbers, is_number, labelled, number_label
from basisfit.sources.options import ReadOptions


def grouping(columns: Sequence[Any]) -> tuple[Array, list[Hashable]]:
    """Each row's position among the keys, or -1; and the keys, of which each has a row."""
    codes = np.zeros(1, np.int64)
    keys: list[Any] = [()]
    for column in columns:
        assert isinstance(column, Coded)
        own, labels = _distinct(column)
        if len(columns) == 1:
            return own, labels
        pairs = np.where((codes < 0) | (own < 0), -1, codes * len(labels) + own)
        seen, codes = np.unique(np.append(pairs, -1), return_inverse=True)
        keys = [
            (*keys[pair // len(labels)], labels[pair % len(labels)]) for pair in seen[1:].tolist()
        ]
        codes = codes[:-1] - 1
    return codes, keys


def _distinct(column: Coded) -> tuple[Array, list[Hashable]]:
    """Without labels that no row has, or that differ only in their padding."""
    labels: list[Any] = column.labels
    if not column.declared and None not in labels and len(set(labels)) == len(labels):
        return column.codes, labels
    used = np.bincount(column.codes[column.codes >= 0], minlength=len(labels)) > 0
    position: dict[Hashable, int] = {}
    codes = [
        position.setdefault(label, len(position)) if seen else -1
        for label, seen in zip(labels, used, strict=True)
    ]
    return np.array([*codes, -1])[column.codes], list(position)


def key_of(value: Any) -> Hashable:
    """The key for a group as a user names it."""
    if isinstance(value, tuple):
        return tuple(map(key_of, value)) if len(value) != 1 else key_of(value[0])
    return labelled(np.empty(0, int), [value], False, ReadOptions()).labels[0]


def typed_columns(keys: Sequence[Any], count: int) -> list[Array]:
    """For each grouping column its labels, as numbers where they are all spelled as numbers print."""
    columns = []
    for labels in _by_column(keys, count):
        if _plain_integers(labels):
            columns.append(np.array(list(map(int, labels))))
        elif all(is_number(label) and key_of(float(label)) == label for label in labels):
            columns.append(np.array(labels, float))
        else:
            columns.append(np.array(labels))
    return columns


def _by_column(keys: Sequence[Any], count: int) -> Iterable[Sequence[str]]:
    return [keys] if count == 1 else zip(*keys, strict=True)


def _plain_integers(labels: Sequence[str]) -> bool:
    joined = "\n".join(labels)
    matched = re.fullmatch(r"(?:(?:0|-?[1-9][0-9]{0,17})(?:\n|$))*+", joined)
    return bool(matched) and joined.count("\n") < len(labels)


def settled(keys: list[Any], count: int, options: ReadOptions) -> list[Any]:
    """All of a table's keys as C() reads levels: one spelling for each number, None if missing."""
    columns = [_settled(labels, options) for labels in _by_column(keys, count)]
    if count == 1:
        return list(columns[0])
    return [None if None in key else key for key in zip(*columns, strict=True)]


def _settled(labels: Sequence[str], options: ReadOptions) -> Sequence[str | None]:
    if len(set(map(len, labels))) == 1 and "".join(labels).isdigit():
        return labels  # Codes of one width have one spelling each.
    if _plain_integers(labels) or not all_numbers(distinct := set(labels), options):
        return labels
    numbers = {label: number_label(label, options) for label in sorted(distinct)}
    # A code such as 007 is shown with its zeros.
    codes = {n: label for label, n in numbers.items() if n and re.fullmatch("0[0-9]+", label)}
    shown = {label: n and codes.get(n, n) for label, n in numbers.items()}
    return list(map(shown.__getitem__, labels)) if any(shown.values()) else labels


def respelled(column: Coded, spellings: dict[str, str | None], options: ReadOptions) -> Coded:
    labels = [spellings.get(label or "") or "" for label in column.labels]
    return labelled(column.codes, labels, column.declared, options)


class KeyIndex:
    """Finds a key however its numbers and truths are spelled, as files and frames differ in that."""

    def __init__(self, keys: list[Any], count: int, options: ReadOptions) -> None:
        self._keys, self._count, self._options = keys, count, options
        self._exact = {key: position for position, key in enumerate(keys)}

    def find(self, key: Any) -> int | None:
        """The key's position; -1 if it marks a missing value, and None if it is unknown."""
        if (position := self._exact.get(key)) is not None:
            return position
        if (len(key) if isinstance(key, tuple) else 1) != self._count:
            return None
        loose = self._loosely(key)
        return -1 if None in loose else self._loose.get(loose)

    def _loosely(self, key: Any) -> tuple[str | None, ...]:
        return tuple(
            number_label(label, self._options) if numeric and isinstance(label, str) else label
            for label, numeric in zip(key if self._count > 1 else [key], self._numeric, strict=True)
        )

    @cached_property
    def _numeric(self) -> list[bool]:
        return [
            all(is_number(number_label(label, self._options) or "") for label in set(labels))
            for labels in _by_column(self._keys, self._count)
        ]

    @cached_property
    def _loose(self) -> dict[Any, int]:
        return {self._loosely(key): position for key, position in self._exact.items()}
