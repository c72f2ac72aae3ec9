"""A surface's penalty, which is diagonal in the products of its margins' modes."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from basisfit.bases.base import Feature, Roughness
from basisfit.numerics import Array

_POINTS_PER_INTERVAL = 4


class Modes(NamedTuple):
    """A margin's Demmler-Reinsch basis: the constant, any line, and then ever rougher curves.

    They are orthonormal where each knot interval has the same weight, which is near to the data's.
    """

    matrix: Array  # From B-spline weights to those of the modes.
    roughness: Array

    @staticmethod
    def of(margin: Feature) -> "Modes":
        breaks = np.array(margin.breakpoints())
        points, shares = np.polynomial.legendre.leggauss(_POINTS_PER_INTERVAL)
        x = breaks[:-1, None] + np.diff(breaks)[:, None] * (points + 1) / 2
        roots = np.sqrt(np.resize(shares, x.size) / (2 * len(x)))
        factor = np.linalg.qr(margin.values(x.reshape(-1, 1)) * roots[:, None], mode="r")
        root = margin.penalties()[0].root
        _, singular, right = np.linalg.svd(np.linalg.solve(factor.T, root.T).T)
        free = margin.size - len(root)
        # The B-splines sum to 1, so the constant's weights are all 1.
        turn = np.linalg.qr(right[-free:] @ factor.sum(axis=1, keepdims=True), mode="complete").Q
        rows = np.vstack([turn.T @ right[-free:], right[:-free][::-1]])
        return Modes(rows @ factor, np.pad(np.square(singular[::-1] / singular[-1]), (free, 0)))


def surface_roughness(modes: Sequence[Modes], with_constant: bool) -> Roughness:
    first = int(not with_constant)
    matrix = reduce(np.kron, (each.matrix for each in modes))[first:, first:]
    loadings = _loadings(modes)[first:]
    totals = loadings.sum(axis=1, keepdims=True)
    rough = totals[:, 0] > 0
    return Roughness(
        root=np.sqrt(totals[rough]) * matrix[rough],
        free=matrix[~rough],
        loadings=loadings[rough] / totals[rough],
    )


def _loadings(modes: Sequence[Modes]) -> Array:
    places = np.indices([len(each.matrix) for each in modes]).reshape(len(modes), -1)
    return np.column_stack([each.roughness[at] for each, at in zip(modes, places, strict=True)])
