"""What a penalty measures: the reported coefficients, or each term's natural size."""

from itertools import product
from math import prod
from typing import NamedTuple

import numpy as np

from basisfit.design.conversion import (
    Matrix,
    change_of_design,
    dense,
    from_entries,
    identity,
    to_user,
)
from basisfit.design.design import Design
from basisfit.design.layout import ANCHORED
from basisfit.design.nodes import Nodes
from basisfit.numerics import Array
from basisfit.numerics.linalg import nonzero, norms
from basisfit.summary.summary import Summary


class PenaltyShape(NamedTuple):
    """Coefficients are `working` @ u, or `user` @ u, and the penalty is strength * |u[free:]|²."""

    working: Matrix
    user: Matrix
    free: int
    measure: Matrix | None  # u[free:] from working coefficients; None where u is the user's.
    graded: bool  # Raw powers make rows and columns of hugely different sizes.


def on_coefficients(design: Design, penalize_intercept: bool) -> PenaltyShape:
    model = design.model
    free = int(model.intercept and not penalize_intercept)
    working = change_of_design(design, Design.raw(model))
    return PenaltyShape(working, identity(model.width), free, None, bool(model.layout.curved))


def natural(summary: Summary) -> PenaltyShape:
    """Orthonormal polynomials on the mapped range, and other columns at unit variance.

    None of these depends on units or origins.
    """
    design, factor = summary.design, summary.reduced.factor
    width, free = design.model.width, int(design.model.intercept)
    diagonal = np.arange(width)
    flat = design.model.layout.is_flat
    directions, settled = (
        (identity(width), diagonal < free) if flat else _orthogonal_products(summary)
    )
    deviations = norms((factor if flat else factor @ directions)[free:], 0) / np.sqrt(
        summary.tally.weight
    )
    for term, columns in zip(design.model.terms, design.model.term_columns, strict=True):
        # A bump that no row reaches would be blown up to unit variance, and ruin predictions there.
        if term.is_bounded and term.columns:
            deviations[columns] = np.maximum(deviations[columns], 0.03 * deviations[columns].max())
    scales = np.where(settled, 1.0, nonzero(deviations))
    directions = directions @ from_entries(width, diagonal, diagonal, 1 / scales)
    measure = (
        from_entries(width, diagonal, diagonal, scales)
        if flat
        else np.linalg.inv(dense(directions))
    )
    graded = bool(design.model.layout.curved) and width <= 128
    return PenaltyShape(directions, to_user(design) @ directions, free, measure[free:], graded)


def _orthogonal_products(summary: Summary) -> tuple[Matrix, Array]:
    """Each column with Legendre polynomials and centred variables for its factors.

    Also, which columns are of unit size already.
    """
    design, top = summary.design, summary.reduced.factor[0]
    model, columns = design.model, design.model.layout.column_factors
    place = {factors: column for column, factors in reversed(list(enumerate(columns)))}
    tables = {
        factors[0][0]: np.array([[1.0, -top[column] / top[0]], [0.0, 1.0]])
        for factors, column in place.items()
        if model.intercept and len(factors) == 1 and factors[0][0] not in design.nodes
    }
    legendre = {
        v for v in design.nodes if v < len(model.inputs) and np.ptp(summary.ranges()[:, v]) > 0
    }
    tables |= {v: _legendre(design.nodes[v], *summary.ranges()[:, v]) for v in legendre}
    entries, settled = [], []
    for column, factors in enumerate(columns):
        degrees = {v: level + 1 for v, level in factors if v in tables and level != ANCHORED}
        for lower in product(*(range(degree + 1) for degree in degrees.values())):
            kept = dict(zip(degrees, lower, strict=True))
            part = tuple((v, level) for v, level in factors if level < kept.get(v, level + 1))
            if part in place:
                value = prod(tables[v][kept[v], degree] for v, degree in degrees.items())
                entries.append((column if part == factors else place[part], column, value))
        settled.append(all(v in legendre and level != ANCHORED for v, level in factors))
    return from_entries(model.width, *map(np.array, zip(*entries, strict=True))), np.array(settled)


def _legendre(nodes: Nodes, low: float, high: float) -> Array:
    """Column m holds the Newton coefficients of the orthonormal polynomial of degree m."""
    size, half = len(nodes.points), (high - low) / 2
    times_t = np.diag((np.array(nodes.points) - low) / half - 1) + np.diag(
        1 / half / np.array(nodes.scales), -1
    )
    table = np.eye(size)
    for m in range(1, size):
        table[:, m] = (
            (2 * m - 1) * times_t @ table[:, m - 1] - (m - 1) * table[:, max(m - 2, 0)]
        ) / m
    return table * np.sqrt(2 * np.arange(size) + 1)
