"""A long column as it was decoded, in pieces. To join them would take longer than to fit them."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from basisfit.numerics import Array


class Chunked(NDArrayOperatorsMixin):
    """Stands for `np.concatenate(chunks)`, which is made only for what the chunks cannot do."""

    def __init__(self, chunks: Sequence[Array]) -> None:
        self.chunks = chunks
        self.edges = np.cumsum([0, *map(len, chunks)])
        self._joined: Array | None = None

    def __len__(self) -> int:
        return int(self.edges[-1])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if self._joined is None:
            self._joined = np.concatenate(self.chunks)
        return np.array(self._joined, dtype, copy=copy)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        joined = (np.asarray(each) if isinstance(each, Chunked) else each for each in inputs)
        return getattr(ufunc, method)(*joined, **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(np.asarray(self), name)

    def __getitem__(self, key: Any) -> Any:
        if type(key) is tuple and len(key) == 2 and key[1] is None and key[0] == slice(None):
            return Chunked([chunk[key] for chunk in self.chunks])
        if isinstance(key, slice) and key.step is None:
            start, stop, _ = key.indices(len(self))
            index = int(self.edges[:-1].searchsorted(start, "right")) - 1
            if start < stop <= self.edges[index + 1]:
                return self.chunks[index][start - self.edges[index] : stop - self.edges[index]]
        elif _is_sample(key, len(self)):
            parts = zip(
                self.chunks, self.edges, pairwise(key.searchsorted(self.edges)), strict=False
            )
            return np.concatenate([chunk[key[a:b] - first] for chunk, first, (a, b) in parts])
        return np.asarray(self)[key]


def _is_sample(key: Any, count: int) -> bool:
    """Whether it is the numbers of some rows, in order."""
    if not (isinstance(key, np.ndarray) and key.ndim == 1 and key.dtype.kind == "i" and len(key)):
        return False
    return bool(key[0] >= 0 and key[-1] < count and (key[1:] >= key[:-1]).all())


def chunks_of(column: Any) -> Sequence[Array]:
    return column.chunks if isinstance(column, Chunked) else [np.asarray(column)]
