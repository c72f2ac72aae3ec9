"""Rows as people type them: a list of records, or a dict in which one value stands for every row."""

from collections.abc import Mapping
from numbers import Number
from typing import Any

import numpy as np


def as_columns(data: Any) -> Any:
    """A dict of columns of one length, if `data` is either of these; otherwise `data` itself."""
    if isinstance(data, list | tuple) and data and all(isinstance(row, Mapping) for row in data):
        names = dict.fromkeys(name for row in data for name in row)
        return {name: [row.get(name) for row in data] for name in names}
    if not isinstance(data, Mapping) or not any(map(_is_scalar, data.values())):
        return data
    count = next((len(each) for each in data.values() if not _is_scalar(each)), 1)
    return {
        name: _repeated(each, count) if _is_scalar(each) else each for name, each in data.items()
    }


def _is_scalar(value: object) -> bool:
    return (
        isinstance(value, str | bytes)
        or not hasattr(value, "__len__")
        or getattr(value, "ndim", 1) == 0
    )


def _repeated(value: Any, count: int) -> Any:
    return (
        np.asarray(value).repeat(count)
        if isinstance(value, Number | np.generic | np.ndarray)
        else [value] * count
    )
