"""Uncertainty that respects inequalities: Gaussian draws, each moved to the nearest allowed curve.

This is the projection posterior (Lin and Dunson 2014, Biometrika 101, 303-317). A quantile of curves
that all rise rises too, and one of coefficients within bounds is within them.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from basisfit.numerics import Array
from basisfit.numerics.least_distance import shortest
from basisfit.numerics.linalg import norms
from basisfit.solve.constraints.hold import open_directions
from basisfit.solve.constraints.region import Region
from basisfit.solve.covariance import CovarianceFactor
from basisfit.solve.solution import Solution

_DRAWS = 1000
_TAIL = 25  # The limit is this draw from the end.
_TAIL_POINT = 1.9685  # Of the Gaussian, at (_TAIL - 1/2) / _DRAWS.
_BLOCK_ROWS = 256


class Projection:
    """For target k of a constrained solution, whose noise has the standard deviation `sigma`."""

    def __init__(self, solution: Solution, k: int, sigma: float) -> None:
        held = solution.constraints
        assert held is not None
        self._root = solution.covariance.full_root(k)
        # Robust errors change how the draws scatter, but not how the fit is held.
        metric = (solution.sandwich and solution.sandwich.posterior) or solution.covariance
        self._metric = np.hstack([metric.full_root(k), open_directions(solution)])
        self._binds = bool(held.binding[k])
        # Data far beyond a limit would put every draw on it, and claim no uncertainty at all.
        self._centre = held.pull[:, k] * (1.0 if held.reach[k] <= sigma else sigma / held.reach[k])
        conditions = Region(solution, held, k).sufficient()
        normals, lengths = conditions.seen_by(self._metric)
        movable = lengths > 0
        self._normals = normals[movable]
        self._rows = conditions.rows[movable] / lengths[movable, None]
        self._needs = conditions.shortfalls(solution.working[:, k])[movable] / lengths[movable]

    def matters(self, scale: float) -> bool:
        """Whether any curve within `scale` unit deviations of the fit breaks a constraint."""
        if not 0 < scale < np.inf:
            return False
        margins = scale * norms(self._rows @ self._root, 1)
        return self._binds or bool((self._needs + margins > 0).any())

    def projected(self, deviations: Array) -> Array:
        """(working columns, draws) deviations from the fit, made to meet the constraints."""
        deviations = deviations + self._centre[:, None]
        needs = self._needs - (self._rows @ deviations).T
        steps = np.zeros((len(needs), self._metric.shape[1]))
        for draw in np.flatnonzero((needs > 0).any(axis=1)):
            if found := shortest(self._normals, needs[draw], polish=False):
                steps[draw] = found.vector
            else:  # The constraints leave next to no room, and the fit itself is in it.
                deviations[:, draw] = 0.0
        return deviations + self._metric @ steps.T

    def deviations(self, scale: float) -> Array:
        """Draws whose `_TAIL`-th from each end would be `scale` unit deviations out, if none moved."""
        return self.projected(self._unit_draws * (scale / _TAIL_POINT))

    @cached_property
    def _unit_draws(self) -> Array:
        """In opposite pairs, and with exactly the right covariance where they are enough for that."""
        count = _DRAWS // 2
        root = self._root
        normal = np.random.default_rng(0).standard_normal((root.shape[1], count))
        if len(normal) < count:
            normal = np.linalg.solve(np.linalg.cholesky(normal @ normal.T / count), normal)
        half = root @ normal
        return np.hstack([half, -half])


class OneSided(CovarianceFactor):
    """Stands in for a covariance, with the variances that put a usual limit at that of the draws.

    `drawn` has each target's, pointing to this side and scaled to a critical value of 1 at unit
    noise; or None where no constraint is near.
    """

    drawn: list[Array | None]

    @staticmethod
    def of(covariance: CovarianceFactor, draws: list[Array | None]) -> "OneSided":
        sided = OneSided(*covariance)
        sided.drawn = draws
        return sided

    def mapped(self, change: Callable[[Array], Array]) -> "OneSided":
        draws = [None if each is None else change(each) for each in self.drawn]
        return OneSided.of(super().mapped(change), draws)

    def shared_root(self) -> None:
        return None

    def variances(self, rows: Array) -> Array:
        variances = np.empty((rows.shape[0], len(self.drawn)))
        if any(each is None for each in self.drawn):
            variances[:] = super().variances(rows)
        for k, draws in enumerate(self.drawn):
            for start in range(0, len(variances), _BLOCK_ROWS) if draws is not None else ():
                block = slice(start, start + _BLOCK_ROWS)
                variances[block, k] = np.square(margins_of(rows[block] @ draws))
        return variances


def margins_of(values: Array) -> Array:
    """From (functions, draws) values, which are reordered. The limit never excludes the fit."""
    values.partition(-_TAIL, axis=1)
    return np.maximum(values[:, -_TAIL], 0.0)
