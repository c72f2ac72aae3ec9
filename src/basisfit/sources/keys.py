"""Which group each row is in. A key is a label, or a tuple of them for several columns."""

import re
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from basisfit.numerics import Array
from basisfit.sources.cells import Coded, is_number, labelled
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
    for labels in [keys] if count == 1 else zip(*keys, strict=True):
        joined = "\n".join(labels)
        if re.fullmatch(r"(?:(?:0|-?[1-9][0-9]{0,17})(?:\n|$))*+", joined) and joined.count(
            "\n"
        ) < len(labels):
            columns.append(np.array(list(map(int, labels))))
        elif all(is_number(label) and key_of(float(label)) == label for label in labels):
            columns.append(np.array(labels, float))
        else:
            columns.append(np.array(labels))
    return columns
