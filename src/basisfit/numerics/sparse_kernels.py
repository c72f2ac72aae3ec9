"""The compiled pass over rows that each touch a few of many columns."""

import numpy as np

from basisfit.numerics import Array
from basisfit.numerics.compiled import kernel


@kernel("contract")
def subtract_fit(indices: Array, values: Array, coef: Array, targets: Array) -> None:
    """targets is (k, rows). An index of -1 is no column."""
    for k in range(len(targets)):
        for slot in range(len(indices)):
            for i in range(indices.shape[1]):
                if indices[slot, i] >= 0:
                    targets[k, i] -= values[slot, i] * coef[np.uint64(indices[slot, i]), k]


@kernel("contract")
def add_products(indices: Array, values: Array, dense: Array, pairs: Array, cross: Array) -> None:
    """Adds each pair of a row's entries to `pairs` once, and each entry times `dense` to `cross`.

    Both outputs have a first row, and `pairs` a first column, that takes the indices of -1.
    A square counts half, so that pairs + pairs' is the Gram matrix. Empty `pairs` are left out.
    """
    slots = len(indices)
    columns = np.empty(slots, np.uint64)
    entries = np.empty(slots)
    for i in range(indices.shape[1]):
        for a in range(slots):
            columns[a] = indices[a, i] + 1
            entries[a] = values[a, i]
        for a in range(slots):
            row = columns[a]
            value = entries[a]
            if len(pairs):
                pairs[row, row] += 0.5 * value * value
                for b in range(a):
                    pairs[row, columns[b]] += value * entries[b]
            for j in range(len(dense)):
                cross[row, j] += value * dense[j, i]
