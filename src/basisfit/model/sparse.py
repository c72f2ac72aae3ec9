"""Working columns of categories and splines, of which each row touches only a few."""

from functools import lru_cache, reduce
from math import prod
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from basisfit.bases.base import SparseFeature
from basisfit.model.design import Design
from basisfit.model.model import Model
from basisfit.numerics import Array

if TYPE_CHECKING:
    from scipy.sparse import csr_array


class Entries(NamedTuple):
    """`dense` is (dense columns, rows). `indices` and `values` are (slots, rows), for the others."""

    dense: Array
    indices: Array
    values: Array


class _Group(NamedTuple):
    """Columns that differ only in which value of each local feature they take."""

    steps: tuple[int, ...]  # Of their dense factors.
    pieces: tuple[int, ...]  # Of their local features.
    repeat: int = 0  # A column that the model has twice goes in a further group.


def entries_per_row(model: Model) -> int:
    """How many entries a row has outside the dense columns."""
    reaches = [1, *(f.reach if isinstance(f, SparseFeature) else 0 for f, _ in model.features)]
    local = [group.pieces for group in _groups(model) if group.pieces]
    return sum(prod(reaches[piece] for piece in pieces) for pieces in local)


def dense_width(model: Model) -> int:
    """How many columns have no local feature."""
    return sum(not group.pieces for group in _groups(model))


@lru_cache(maxsize=64)
def _groups(model: Model) -> dict[_Group, Array]:
    """Each group's column numbers, with -1 for none.

    A table has an axis for each local feature, indexed from its left-out value.
    """
    layout = model.layout
    step_of = {(v, level): step for step, (v, level) in enumerate(layout.steps[:, 2:].tolist())}
    groups: dict[_Group, Array] = {}
    for column, factors in enumerate(layout.column_factors):
        local = [layout.homes[v] for v, _ in factors if v in layout.fixed]
        group = _Group(
            steps=tuple(step_of[v, level] for v, level in factors if v not in layout.fixed),
            pieces=tuple(piece for piece, _ in local),
        )
        place = tuple(i + 1 for _, i in local)
        while group in groups and groups[group][place] >= 0:
            group = group._replace(repeat=group.repeat + 1)
        if group not in groups:
            groups[group] = np.full([model.piece_widths[piece] + 1 for piece in group.pieces], -1)
        groups[group][place] = column
    return groups


def _stacked(parts: list[Array]) -> Array:
    return np.ascontiguousarray(parts[0]) if len(parts) == 1 else np.concatenate(parts)


class SparseDesign:
    """A design's columns in the form that the sparse kernels and SciPy take."""

    def __init__(self, design: Design) -> None:
        self.design = design
        self.groups = _groups(design.model)
        dense = [table for group, table in self.groups.items() if not group.pieces]
        self.dense_columns = np.array(dense, int)
        self.slots = entries_per_row(design.model)

    def entries(self, x: Array, root_weights: Array | None) -> Entries:
        design = self.design
        layout = design.model.layout
        dense_values = {0: x}
        places: dict[int, Array] = {}
        local_values: dict[int, Array] = {}
        for piece, (feature, used) in enumerate(design.model.features, start=1):
            if isinstance(feature, SparseFeature):
                columns, local_values[piece] = feature.entries(x[:, used])
                places[piece] = np.add(columns, 1, out=columns)
            else:
                dense_values[piece] = feature.values(x[:, used])
        dense, indices, values = [], [], []
        for group, table in self.groups.items():
            common = root_weights
            for step in group.steps:
                piece, i = layout.homes[layout.variables[step]]
                factor = (dense_values[piece][:, i] - design.shifts[step]) * design.scales[step]
                common = factor if common is None else common * factor
            if not group.pieces:
                dense.append(np.ones(len(x)) if common is None else common)
                continue
            # An axis for each feature's slots, and the rows last.
            axes = [(slice(None), *[None] * later) for later in reversed(range(len(group.pieces)))]
            chosen = list(zip(group.pieces, axes, strict=True))
            factors = [local_values[piece][axis] for piece, axis in chosen]
            products = reduce(np.multiply, factors if common is None else [*factors, common])
            shape = prod(products.shape[:-1]), len(x)
            values.append(products.reshape(shape))
            indices.append(
                table[tuple(places[piece][axis] for piece, axis in chosen)].reshape(shape)
            )
        dense_matrix = np.array(dense).reshape(len(dense), len(x))
        return Entries(dense_matrix, _stacked(indices), _stacked(values))

    def matrix(self, x: Array) -> "csr_array":
        """The working columns as SciPy's sparse array."""
        from scipy.sparse import csr_array

        dense, indices, values = self.entries(x, None)
        values = np.vstack([dense, np.where(indices < 0, 0.0 * values, values)]).T  # Keeps NaN.
        dense_indices = np.tile(self.dense_columns[:, None], len(x))
        columns = np.vstack([dense_indices, np.maximum(indices, 0)]).T
        starts = np.arange(len(x) + 1) * values.shape[1]
        shape = len(x), self.design.model.width
        return csr_array((values.ravel(), columns.ravel(), starts), shape=shape)


def is_plain(model: Model) -> bool:
    """Whether its columns, after any intercept, are just its inputs."""
    inputs = [(i,) for i in range(len(model.inputs))]
    return not model.features and model.monomials[model.intercept :] == inputs


def plain_columns(design: Design, x: "csr_array") -> "csr_array":
    """A plain model's working columns, from sparse inputs. Those that are shifted fill in."""
    from scipy.sparse import csr_array

    if not design.model.intercept:
        return x
    count = x.shape[0]
    width = design.model.width
    row = np.append(1.0, -design.shifts)
    filled = np.flatnonzero(row)
    starts = np.arange(count + 1) * len(filled)
    constant = csr_array(
        (np.tile(row[filled], count), np.tile(filled, count), starts), (count, width)
    )
    return constant + csr_array((x.data, x.indices + 1, x.indptr), (count, width))
