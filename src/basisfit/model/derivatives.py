"""Derivatives of a model's columns, as some of its inputs move together."""

from collections.abc import Mapping
from math import factorial

import numpy as np

from basisfit.bases.base import Feature
from basisfit.bases.differences import central_differences
from basisfit.model.design import Design
from basisfit.model.model import Model
from basisfit.numerics import Array, taylor
from basisfit.numerics.taylor import Jet

Motion = Mapping[int, Jet]  # For each input that moves, its jet along the path.


def along_input(x: Array, wrt: int, order: int) -> Motion:
    return {wrt: [x[:, wrt], 1.0, *[0.0] * (order - 1)]}


def column_derivatives(design: Design, x: Array, wrt: int, order: int = 1) -> Array:
    """The (rows, width) derivatives of the working columns with respect to column `wrt` of x."""
    derivatives = np.zeros((design.model.width, len(x)))
    moving, values = moving_columns(design, x, along_input(x, wrt, order))
    derivatives[moving] = values.T
    return derivatives.T


def moving_columns(design: Design, x: Array, motion: Motion) -> tuple[Array, Array]:
    """Which working columns move, and their (rows, columns) derivatives of the jets' last order.

    Each column is an earlier one times (variable - node) * scale, so Leibniz's rule gives its jet
    from those of the two factors. `Design.raw` gives those of the reported columns.
    """
    model = design.model
    layout = model.layout
    if not motion:
        return np.empty(0, np.intp), np.empty((len(x), 0))
    length = len(next(iter(motion.values())))
    moves = np.zeros(layout.total_width, bool)
    variables = _Variables(model, x, motion, length)
    steps = layout.steps.tolist()
    for column, parent, variable, _ in steps:
        moves[column] = moves[parent] or variables.moves(variable)
    needed = moves.copy()
    for column, parent, *_ in reversed(steps):
        needed[parent] |= needed[column]
    jets: dict[int, Jet] = {layout.constant: [1.0, *[0.0] * (length - 1)]}
    for (column, parent, variable, _), node, scale in zip(
        steps, design.shifts, design.scales, strict=True
    ):
        if needed[column]:
            value, *rest = variables.jet(variable)
            factor: Jet = [value - node if node else value, *rest]
            factor = factor if scale == 1 else [scale * each for each in factor]
            jets[column] = (
                factor if parent == layout.constant else taylor.product(factor, jets[parent])
            )
    moving = np.flatnonzero(moves[: layout.width])
    values = np.empty((len(moving), len(x)))
    for row, column in zip(values, moving.tolist(), strict=True):
        row[:] = jets[column][-1]
    return moving, values.T


class _Variables:
    """The jets of the inputs and of each feature's values, worked out when they are first needed."""

    def __init__(self, model: Model, x: Array, motion: Motion, length: int) -> None:
        self._model = model
        self._x = x
        self._motion = motion
        self._still = [0.0] * (length - 1)
        self._features: dict[int, Jet] = {}

    def moves(self, variable: int) -> bool:
        piece, place = self._model.layout.homes[variable]
        used = self._model.features[piece - 1][1] if piece else [place]
        return any(index in self._motion for index in used)

    def jet(self, variable: int) -> Jet:
        piece, place = self._model.layout.homes[variable]
        if not piece:
            return self._motion.get(place) or [self._x[:, place], *self._still]
        if piece not in self._features:
            own = self._model.feature_variables[piece - 1]
            products = (each for each in self._model.monomials if len(each) > 1)
            is_factor = any(variable in own for each in products for variable in each)
            self._features[piece] = self._of_feature(*self._model.features[piece - 1], is_factor)
        return [
            each[place] if isinstance(each, np.ndarray) else each for each in self._features[piece]
        ]

    def _of_feature(self, feature: Feature, used: list[int], is_factor: bool) -> Jet:
        """(functions, rows) each."""
        x = self._x[:, used]
        # Only a product's derivative involves its factors' values.
        values = feature.values(x).T if is_factor else 0.0
        moving = {
            place: self._motion[index] for place, index in enumerate(used) if index in self._motion
        }
        orders = range(1, len(self._still) + 1)
        if not moving:
            return [values, *self._still]
        if len(moving) == 1:
            ((place, inner),) = moving.items()
            outer = [values, *(feature.derivative(x, place, k).T for k in orders)]
            return outer if _is_identity(inner) else taylor.composed(outer, inner)

        # Features give no mixed derivatives, so follow the inputs' own Taylor polynomials.
        def on_path(step: Array) -> Array:
            moved = x.copy()
            for place, jet in moving.items():
                moved[:, place] += sum(jet[k] * step[:, 0] ** k / factorial(k) for k in orders)
            return feature.values(moved)

        return [values, *(central_differences(on_path, 0 * x[:, :1], [0], k).T for k in orders)]


def _is_identity(jet: Jet) -> bool:
    return all(np.ndim(each) == 0 and each == (k == 1) for k, each in enumerate(jet) if k)
