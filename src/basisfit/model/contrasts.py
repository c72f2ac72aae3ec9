"""Categories in orthonormal contrasts, in which a penalty treats every level alike.

The reported columns compare each level with the first, so shrinking them would favour that one. In
orthonormal contrasts a ridge measures the levels' effects about their mean, and each simpler term at
the average of the levels, whatever their order.
"""

from collections import defaultdict
from functools import lru_cache, reduce
from itertools import combinations, product
from typing import NamedTuple

import numpy as np

from basisfit.bases.base import Monomial
from basisfit.model.conversion import Matrix, change_of_design, dense, from_entries, to_user
from basisfit.model.design import Design
from basisfit.model.model import Model
from basisfit.model.spans import span_of_model
from basisfit.numerics import Array

_DENSE_SHARE = 0.1  # Of its columns. Past this, a dense matrix multiplies faster.


class Contrasts(NamedTuple):
    """The columns in contrasts are the model's @ `matrix`."""

    matrix: Matrix
    inverse: Matrix
    groups: list[Array]  # Columns that differ only in their contrasts.

    def pooled(self, sizes: Array) -> Array:
        """Each group's root mean square, which unlike a single contrast's is free of the order."""
        sizes = sizes.copy()
        for group in self.groups:
            sizes[group] = np.hypot.reduce(sizes[group]) / np.sqrt(len(group))
        return sizes


@lru_cache(maxsize=4)
def user_contrasts(model: Model) -> Contrasts | None:
    """None if no category has a baseline."""
    coded = {
        v: variables
        for (feature, _), variables in zip(model.features, model.feature_variables, strict=True)
        if feature.has_baseline
        for v in variables
    }
    if not coded:
        return None
    keys = {
        (tuple(v for v in column if v not in coded), tuple(coded[v] for v in column if v in coded))
        for column in model.monomials
    }
    blocks = [block for rest, each in sorted(keys, key=str) if (block := _block(model, rest, each))]
    if not blocks:
        return None
    touched = np.unique(np.concatenate([rows for _, parts in blocks for rows, _ in parts]))
    change = np.eye(len(touched))
    for columns, parts in blocks:
        own = np.searchsorted(touched, columns)
        change[own, own] = 0.0
        for rows, values in parts:
            change[np.ix_(np.searchsorted(touched, rows), own)] += values
    matrix, inverse = (_embedded(model.width, touched, m) for m in (change, np.linalg.inv(change)))
    return Contrasts(matrix, inverse, [columns for columns, _ in blocks])


def working_contrasts(design: Design) -> Contrasts | None:
    """The same for the working columns."""
    found = user_contrasts(design.model)
    if found is None or _shifts_alike(design.model, found):
        return found
    forth = dense(to_user(design))
    back = dense(change_of_design(design, Design.raw(design.model)))
    return Contrasts(back @ (found.matrix @ forth), back @ (found.inverse @ forth), found.groups)


def _shifts_alike(model: Model, contrasts: Contrasts) -> bool:
    """Whether columns that the contrasts mix have the same shifts. In x + x:g, only x is shifted."""
    layout = model.layout
    kinds: dict[object, int] = defaultdict(lambda: len(kinds))
    moving = [tuple(f for f in each if f[0] not in layout.fixed) for each in layout.column_factors]
    numbers = np.array([kinds[each] for each in moving])
    rows, columns = contrasts.matrix.nonzero()
    return bool((numbers[rows] == numbers[columns]).all())


def _block(
    model: Model, rest: Monomial, categories: tuple[range, ...]
) -> tuple[Array, list[tuple[Array, Array]]] | None:
    """The columns of `rest` times the categories, and the rows and weights that make them contrasts.

    Of L levels, contrast k is (level k) - shrink * (levels after the first) - (the first) / √L: a
    column of Householder's reflection. The first level is 1 less the others.
    """
    span = span_of_model(model)

    def products(kept: tuple[range, ...]) -> list[Monomial]:
        return [tuple(sorted(rest + levels)) for levels in product(*kept)]

    if not categories or not all(each in span.place for each in products(categories)):
        return None
    parts = []
    for count in range(len(categories) + 1):
        for kept in combinations(categories, count):
            if (found := span.of(products(kept))) is None:
                return None
            weights = reduce(np.kron, (_weights(len(each), each in kept) for each in categories))
            parts.append((found[0], weights if count == len(categories) else found[1] @ weights))
    return parts[-1][0], parts


def _weights(count: int, of_levels: bool) -> Array:
    """The contrasts' weights on the `count` levels after the first, or else on the constant."""
    first = 1 / np.sqrt(count + 1)
    return (
        np.eye(count) + (first - (1 - first) / count) if of_levels else np.full((1, count), -first)
    )


def _embedded(width: int, touched: Array, block: Array) -> Matrix:
    """The identity, but for this block."""
    if len(touched) > _DENSE_SHARE * width:
        matrix = np.eye(width)
        matrix[np.ix_(touched, touched)] = block
        return matrix
    others = np.setdiff1d(np.arange(width), touched)
    rows, columns = (np.append(others, touched[each]) for each in block.nonzero())
    return from_entries(width, rows, columns, np.append(np.ones(len(others)), block[block != 0]))
