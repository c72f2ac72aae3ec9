"""Working columns of categories and splines, of which each row touches only a few."""

from itertools import product
from math import prod
from typing import Any, NamedTuple

import numpy as np

from basisfit.bases.base import LocalFeature
from basisfit.model.design import Design
from basisfit.model.model import Model
from basisfit.numerics import Array


class Entries(NamedTuple):
    """`dense` is (dense columns, rows). `indices` and `values` are (slots, rows), for the others."""

    dense: Array
    indices: Array
    values: Array


def is_sparse(model: Model) -> bool:
    """Whether skipping the zeros outweighs the loss of vector arithmetic."""
    if not model.layout.fixed:
        return False
    return 5 * _slots(model) < model.width and model.width > 40


def _slots(model: Model) -> int:
    """How many entries a row has outside the dense columns."""
    reaches = [1, *(f.reach if isinstance(f, LocalFeature) else 0 for f, _ in model.features)]
    return sum(prod(reaches[piece] for piece in pieces) for _, pieces in _groups(model) if pieces)


def _groups(model: Model) -> dict[tuple[tuple[int, ...], tuple[int, ...]], Array]:
    """Columns by (the steps of their dense factors, their local features), each as a lookup table.

    A table has an axis for each local feature, indexed from its left-out value. -1 is no column.
    """
    if model.sparse_groups is None:
        layout = model.layout
        steps = {(v, level): step for step, (v, level) in enumerate(layout.steps[:, 2:].tolist())}
        groups: dict[Any, Array] = {}
        for column, factors in enumerate(layout.column_factors):
            local = [layout.homes[v] for v, _ in factors if v in layout.fixed]
            pieces = tuple(piece for piece, _ in local)
            key: Any = tuple(steps[f] for f in factors if f[0] not in layout.fixed), pieces
            place = tuple(i + 1 for _, i in local)
            while key in groups and groups[key][place] >= 0:  # A repeated column has its own group.
                key = (*key[0], -1), pieces
            if key not in groups:
                groups[key] = np.full([model.piece_widths[piece] + 1 for piece in pieces], -1)
            groups[key][place] = column
        model.sparse_groups = groups
    return model.sparse_groups


class SparseDesign:
    def __init__(self, design: Design) -> None:
        self.design, self.groups = design, _groups(design.model)
        self.dense_columns = np.array(
            [table for (_, pieces), table in self.groups.items() if not pieces], int
        )
        self.slots = _slots(design.model)

    def entries(self, x: Array, root_weights: Array | None) -> Entries:
        design, layout = self.design, self.design.model.layout
        pieces: list[Any] = [x]
        for feature, used in design.model.features:
            evaluate = feature.local_values if isinstance(feature, LocalFeature) else feature.values
            pieces.append(evaluate(x[:, used]))
        dense, indices, values = [], [], []
        for (steps, local), table in self.groups.items():
            common = root_weights
            for step in (step for step in steps if step >= 0):
                piece, i = layout.homes[layout.variables[step]]
                factor = (pieces[piece][:, i] - design.shifts[step]) * design.scales[step]
                common = factor if common is None else common * factor
            if not local:
                dense.append(np.ones(len(x)) if common is None else common)
                continue
            for shifts in product(*(range(len(pieces[piece][1])) for piece in local)):
                chosen = list(zip(local, shifts, strict=True))
                indices.append(
                    table[tuple(pieces[piece][0] + (shift + 1) for piece, shift in chosen)]
                )
                factors = [pieces[piece][1][shift] for piece, shift in chosen] + [common] * (
                    common is not None
                )
                values.append(factors[0] if len(factors) == 1 else np.prod(factors, axis=0))
        return Entries(
            np.array(dense).reshape(len(dense), len(x)), np.array(indices), np.array(values)
        )

    def matrix(self, x: Array) -> Any:
        """The working columns as SciPy's sparse array."""
        from scipy.sparse import csr_array

        dense, indices, values = self.entries(x, None)
        values = np.vstack([dense, np.where(indices < 0, 0.0 * values, values)]).T
        columns = np.vstack(
            [np.tile(self.dense_columns[:, None], len(x)), np.maximum(indices, 0)]
        ).T
        starts = np.arange(len(x) + 1) * values.shape[1]
        return csr_array(
            (values.ravel(), columns.ravel(), starts), shape=(len(x), self.design.model.width)
        )
