"""The compiled pass that updates one small triangular factor per group."""

import numpy as np

from basisfit.numerics import Array
from basisfit.numerics.compiled import kernel


@kernel("contract")
def absorb(columns: Array, groups: Array, factors: Array) -> None:
    """Rotate each row, a column of `columns`, into its group's factor (Givens)."""
    size = len(columns)
    row = np.empty(size)
    for i in range(len(groups)):
        group = np.uint64(groups[i])
        for j in range(size):
            row[j] = columns[j, i]
        for j in range(size):
            pivot, entry = factors[group, j, j], row[j]
            length = np.sqrt(pivot * pivot + entry * entry)
            if not 1e-150 < length < 1e150:
                length = np.hypot(pivot, entry)
                if length == 0:
                    continue
            factors[group, j, j] = length
            inverse = 1 / length
            cosine, sine = pivot * inverse, entry * inverse
            for k in range(j + 1, size):
                above = factors[group, j, np.uint64(k)]
                factors[group, j, np.uint64(k)] = cosine * above + sine * row[np.uint64(k)]
                row[np.uint64(k)] = cosine * row[np.uint64(k)] - sine * above
