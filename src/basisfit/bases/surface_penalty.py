"""A surface's penalty, which is diagonal in the products of its margins' modes.

Each direction has a strength for its squared second derivative, as in mgcv's te(), and one for a
steeper penalty, which suits very smooth surfaces. Each pair of directions has a strength for bending
in both at once, and one for any interaction, so that an additive truth costs little. Planes are free.
"""

from collections.abc import Sequence
from functools import lru_cache, reduce
from itertools import combinations
from typing import NamedTuple

import numpy as np

from basisfit.bases.base import Feature, Roughness
from basisfit.numerics import Array

_POINTS_PER_INTERVAL = 4
_STEEP_POWER = 1.5  # As for the third derivative.
_LINE_ROUGHNESS = 0.08  # The gentlest curve has 1, and a line about half its frequency.
# These only bring the penalties to a like size, where the search for their strengths starts.
_STEEP_SCALE = 5
_TWIST_SCALE = 30


class Modes(NamedTuple):
    """A margin's Demmler-Reinsch basis: the constant, any line, and then ever rougher curves.

    They are orthonormal where each knot interval has the same weight, which is near to the data's.
    """

    matrix: Array  # From B-spline weights to those of the modes.
    roughness: Array

    @staticmethod
    @lru_cache(maxsize=32)
    def of(margin: Feature) -> "Modes":
        breaks = np.array(margin.breakpoints())
        points, shares = np.polynomial.legendre.leggauss(_POINTS_PER_INTERVAL)
        x = breaks[:-1, None] + np.diff(breaks)[:, None] * (points + 1) / 2
        roots = np.sqrt(np.resize(shares, x.size) / (2 * len(x)))
        factor = np.linalg.qr(margin.values(x.reshape(-1, 1)) * roots[:, None]).R
        root = margin.penalties()[0].root
        _, singular, right = np.linalg.svd(root @ np.linalg.inv(factor))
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
    """A column for each strength. REML mixes them, and so finds the penalty's shape as well."""
    places = np.indices([len(each.matrix) for each in modes]).reshape(len(modes), -1)
    roughness = [each.roughness[at] for each, at in zip(modes, places, strict=True)]
    columns = [*roughness, *(each**_STEEP_POWER / _STEEP_SCALE for each in roughness)]
    for i, j in combinations(range(len(modes)), 2):
        interacts = (places[i] > 0) & (places[j] > 0)
        twist = np.maximum(roughness[i], _LINE_ROUGHNESS) * np.maximum(
            roughness[j], _LINE_ROUGHNESS
        )
        columns += [interacts * twist / _TWIST_SCALE, interacts * (1 + roughness[i] + roughness[j])]
    return np.column_stack(columns)
