"""The compiled pass that updates one small triangular factor per group."""

import numpy as np

from basisfit.numerics import Array
from basisfit.numerics.compiled import kernel

_BATCH = 64
_SAFE_LENGTH = 1e150  # Lengths within this factor of 1 can be squared.


@kernel("contract")
def absorb(columns: Array, groups: Array, factors: Array) -> None:
    """Rotate each row, a column of `columns`, into its group's factor (Givens, 1958).

    `columns` is overwritten.
    Each rotation waits on a square root, so a batch of rows takes every pivot in turn.
    """
    size = np.uint64(len(columns))
    for first in range(0, len(groups), _BATCH):
        for j in range(size):
            for i in range(np.uint64(first), np.uint64(min(first + _BATCH, len(groups)))):
                group = np.uint64(groups[i])
                pivot = factors[group, j, j]
                entry = columns[j, i]
                length = np.sqrt(pivot * pivot + entry * entry)
                if not 1 / _SAFE_LENGTH < length < _SAFE_LENGTH:
                    length = np.hypot(pivot, entry)
                    if length == 0:
                        continue
                factors[group, j, j] = length
                inverse = 1 / length
                cosine = pivot * inverse
                sine = entry * inverse
                k = np.uint64(j) + np.uint64(1)
                while k < size:
                    above = factors[group, j, k]
                    below = columns[k, i]
                    factors[group, j, k] = cosine * above + sine * below
                    columns[k, i] = cosine * below - sine * above
                    k += np.uint64(1)
