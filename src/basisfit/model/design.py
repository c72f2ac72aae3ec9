"""A model's working columns, placed on the data."""

from dataclasses import dataclass

import numpy as np

from basisfit.bases.base import SparseFeature
from basisfit.model.layout import ANCHORED
from basisfit.model.model import Model
from basisfit.model.nodes import Nodes, centre_of, inverse_power_of_two
from basisfit.numerics import Array, extended

_CENTRE_ROWS = 1024
_MANY_INPUTS = 16  # Beyond this, keeping the inputs' row-major order is quicker than transposing.


@dataclass(eq=False)
class Design:
    """`centres` and `nodes` are per variable. `shifts` and `scales` follow, per step of the layout."""

    model: Model
    centres: Array
    nodes: dict[int, Nodes]

    def __post_init__(self) -> None:
        layout = self.model.layout
        self.shifts = self.centres[layout.variables]
        self.scales = [1.0] * len(self.shifts)
        if len(layout.anchored):
            self.shifts[layout.anchored] = 0.0
        for number, step in layout.curved_steps if self.nodes else ():
            nodes = self.nodes[step.variable]
            if step.level == ANCHORED:
                # Nodes that all coincide tell nothing of the variable's size.
                if len(set(nodes.points)) > 1:
                    self.scales[number] = inverse_power_of_two(max(map(abs, nodes.points)))
            else:
                self.shifts[number] = nodes.points[step.level]
                self.scales[number] = nodes.scales[step.level]

    @staticmethod
    def placed_on(model: Model, x: Array, weights: Array | None) -> "Design":
        if not model.features:
            pieces = [x]
            centres = centre_of(x, weights)
        else:  # Local features are never shifted, so their values are not needed.
            if weights is None and not model.layout.curved:
                x = x[:: len(x) // _CENTRE_ROWS + 1]  # A centre need only be roughly right.
            pieces = [x] + [
                np.empty((0, f.size)) if isinstance(f, SparseFeature) else f.values(x[:, used])
                for f, used in model.features
            ]
            centres = np.concatenate(
                [centre_of(p, weights) if len(p) else np.zeros(p.shape[1]) for p in pieces]
            )
        if not model.layout.curved:
            return Design(model, centres, {})
        roots = None if weights is None else np.sqrt(weights)
        nodes = {}
        for variable, degree in model.layout.curved.items():
            piece, column = model.layout.homes[variable]
            nodes[variable] = Nodes.choose(
                pieces[piece][:, column], roots, centres[variable], degree
            )
        return Design(model, centres, nodes)

    @staticmethod
    def raw(model: Model) -> "Design":
        """The user's own columns."""
        return Design(model, np.zeros(sum(model.piece_widths)), {})

    def joined(self, other: "Design", others_share: float) -> "Design":
        """A design that suits the rows of both."""
        centres = self.centres + others_share * (other.centres - self.centres)
        nodes = {v: mine.joined(other.nodes[v], centres[v]) for v, mine in self.nodes.items()}
        return Design(self.model, centres, nodes)

    def columns(
        self, x: Array, root_weights: Array | None = None, centres: Array | None = None
    ) -> Array:
        """The (rows, width) working columns, each row times its root weight.

        (variables, rows) `centres` give each row nodes of its own.
        """
        layout = self.model.layout
        pieces = self.model.variables(x) if self.model.features else [x]
        if x.shape[1] > _MANY_INPUTS and layout.is_flat and x.strides[1] == x.itemsize:
            table = np.empty((len(x), layout.total_width)).T
        else:
            table = np.empty((layout.total_width, len(x)))
        table[layout.constant] = 1.0 if root_weights is None else root_weights
        shifts = self.shifts[:, None]
        if centres is not None:
            shifts = centres[layout.variables]
            shifts[layout.anchored] = 0.0
        for steps, columns, parent, piece, variables, scaled in layout.runs:
            part = table[columns]
            # NumPy takes longer to broadcast than to work through a few hundred rows.
            is_lone = len(part) == 1 and centres is None
            shift = self.shifts[steps.start] if is_lone else shifts[steps]
            np.subtract(pieces[piece].T[variables], shift, part)
            if scaled:
                part *= (
                    self.scales[steps.start] if is_lone else np.array(self.scales[steps])[:, None]
                )
            if root_weights is not None or parent != layout.constant:
                part *= table[parent : parent + 1]
        return table[: layout.width].T

    def extended_columns(self, x: Array) -> extended.Pair:
        """The working columns to about 32 digits."""
        layout = self.model.layout
        pieces = self.model.variables(x)
        high, low = np.empty((2, layout.total_width, len(x)))
        high[layout.constant] = 1.0
        low[layout.constant] = 0.0
        for steps, columns, parent, piece, variables, scaled in layout.runs:
            values = np.ascontiguousarray(pieces[piece].T[variables])
            part = extended.two_sum(values, -self.shifts[steps, None])
            if scaled:
                scales = np.array(self.scales[steps])[:, None]
                part = part[0] * scales, part[1] * scales
            if parent != layout.constant:
                part = extended.multiply(part, (high[parent], low[parent]))
            high[columns], low[columns] = part
        return high[: layout.width].T, low[: layout.width].T
