"""Derivatives of a model's columns with respect to one input."""

from math import comb

import numpy as np

from basisfit.bases.differences import central_differences
from basisfit.model.design import Design
from basisfit.model.model import Model
from basisfit.numerics import Array


def column_derivatives(design: Design, x: Array, wrt: int, order: int = 1) -> Array:
    """The (rows, width) derivatives of the working columns with respect to column `wrt` of x.

    Each column is an earlier one times (variable - node) * scale, so Leibniz's rule gives its
    derivatives from those of the two factors. `Design.raw` gives those of the reported columns.
    """
    layout = design.model.layout
    variables = [_variable_derivatives(design.model, x, wrt, k) for k in range(order + 1)]
    table = np.zeros((order + 1, layout.total_width, len(x)))
    table[0, layout.constant] = 1.0
    for (column, parent, variable, _), node, scale in zip(
        layout.steps.tolist(), design.shifts, design.scales, strict=True
    ):
        factor = [each[variable] for each in variables]
        factor[0] = factor[0] - node
        for k in range(order + 1):
            terms = (comb(k, j) * factor[j] * table[k - j, parent] for j in range(k + 1))
            table[k, column] = scale * sum(terms)
    return table[order, : layout.width].T


def _variable_derivatives(model: Model, x: Array, wrt: int, order: int) -> Array:
    """A row for each variable: the inputs, then each feature's values."""
    if order == 0:
        return np.hstack(model.variables(x)).T
    pieces = [np.zeros(x.shape)]
    pieces[0][:, wrt] = order == 1
    for feature, used in model.features:
        places = [place for place, column in enumerate(used) if column == wrt]
        if not places:
            pieces.append(np.zeros((len(x), feature.size)))
        elif len(places) == 1:
            pieces.append(feature.derivative(x[:, used], places[0], order))
        else:  # The input was picked twice, as by .on(0, 0).
            pieces.append(central_differences(feature.values, x[:, used], places, order))
    return np.hstack(pieces).T
