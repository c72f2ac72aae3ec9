"""The compiled pass that updates one small triangular factor per group."""

import numpy as np

from basisfit.numerics import Array
from basisfit.numerics.compiled import kernel

_BATCH = 64


@kernel("contract")
def absorb(columns: Array, groups: Array, factors: Array) -> None:
    """Rotate each row, a column of `columns`, into its group's factor (Givens). `columns` is used up.

    Each rotation waits on a square root, so a batch of rows takes every pivot in turn.
    """
    size = np.uint64(len(columns))
    for first in range(0, len(groups), _BATCH):
        for j in range(size):
            for i in range(np.uint64(first), np.uint64(min(first + _BATCH, len(groups)))):
                group = np.uint64(groups[i])
                pivot, entry = factors[group, j, j], columns[j, i]
                length = np.sqrt(pivot * pivot + entry * entry)
                if not 1e-150 < length < 1e150:
                    length = np.hypot(pivot, entry)
                    if length == 0:
                        continue
                factors[group, j, j] = length
                inverse = 1 / length
                cosine, sine = pivot * inverse, entry * inverse
                k = np.uint64(j) + np.uint64(1)
                while k < size:
                    above, below = factors[group, j, k], columns[k, i]
                    factors[group, j, k] = cosine * above + sine * below
                    columns[k, i] = cosine * below - sine * above
                    k += np.uint64(1)
