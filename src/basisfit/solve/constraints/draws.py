"""Uncertainty that respects inequalities, as a set of curves that all meet them.

Some are Gaussian draws, each moved to the nearest allowed curve: the projection posterior (Lin and
Dunson 2014, Biometrika 101, 303-317). Their quantiles serve any linear function, but cover too little
where the truth is flat. The others go as far as the likelihood ratio allows, at points along each
shaped curve. A limit is the wider of the two kinds. If all the curves rise, so do their quantiles
and their envelope. A coefficient's limits are those of the likelihood ratio alone.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from basisfit.model.conversion import dense
from basisfit.numerics import Array
from basisfit.numerics.least_distance import shortest, shortest_of_many
from basisfit.numerics.linalg import column_squares, nonzero, norms
from basisfit.solve.constraints.curves import points_along
from basisfit.solve.constraints.hold import open_directions, usable_shares
from basisfit.solve.constraints.region import Region
from basisfit.solve.covariance import CovarianceFactor
from basisfit.solve.solution import Solution

_DRAWS = 400
_TAIL = 10  # The limit is this draw from the end.
_TAIL_POINT = 1.982  # Of the Gaussian, at (_TAIL - 1/2) / _DRAWS.
_BLOCK_ROWS = 256
_SPARSE_SHARE = 0.15
_MOST_DIRECTIONS = 160
_MOST_PUSHES = 6
_HARDEST_PUSH = 30.0  # In radii. A curve that this does not move far enough is against a limit.
_NEAR_ENOUGH = 0.003
_SLACK = 1e-6  # A hypothesis may leave the constraints no room at all, as a flat curve does.
_MOST_COEFFICIENTS = 120  # With more, the work grows too fast, and the usual limits are clipped.


class Projection:
    """For target k of a constrained solution, whose noise has the standard deviation `sigma`."""

    def __init__(self, solution: Solution, k: int, sigma: float) -> None:
        held = solution.constraints
        assert held is not None
        self._solution = solution
        # Robust errors change how the draws scatter, but not how the fit is held.
        metric = (solution.sandwich and solution.sandwich.posterior) or solution.covariance
        roots = (each.full_root(k) for each in (solution.covariance, metric))
        self._root, held_by = (root * usable_shares(solution, root) for root in roots)
        self._metric = np.hstack([held_by, open_directions(solution)])
        self._extent = held.extent
        self._binds = bool(held.binding[k])
        self._pull = held.pull[:, k]
        # Data far beyond a limit would put every draw on it, and claim no uncertainty at all.
        self._centre = held.pull[:, k] * (1.0 if held.reach[k] <= sigma else sigma / held.reach[k])
        region = Region(solution, held, k)
        self._is_too_wide = not region.conditions and len(self._root) > _MOST_COEFFICIENTS
        conditions = region.sufficient()
        normals, lengths = conditions.normals_in(self._metric)
        movable = lengths > 0
        self._normals = normals[movable]
        self._rows = conditions.rows[movable] / lengths[movable, None]
        self._needs = conditions.shortfalls(solution.working[:, k])[movable] / lengths[movable]

    def matters(self, scale: float) -> bool:
        """Whether any curve within `scale` unit deviations of the fit breaks a constraint."""
        if self._is_too_wide or not 0 < scale < np.inf:
            return False
        margins = scale * norms(self._rows @ self._root, 1)
        return self._binds or bool((self._needs + margins > 0).any())

    def projected(self, deviations: Array) -> Array:
        """(working columns, draws) deviations from the fit, made to meet the constraints."""
        deviations = deviations + self._centre[:, None]
        steps = self._steps(deviations)
        # Where the constraints leave next to no room, the fit itself is still in it.
        return np.nan_to_num(deviations + self._metric @ steps)

    def _steps(self, deviations: Array) -> Array:
        """The shortest in the metric that bring each within the constraints; NaN where none does."""
        return shortest_of_many(self._normals, self._needs - (self._rows @ deviations).T).T

    def deviations(self, scale: float) -> Array:
        """The draws and then the extreme curves, for limits that are usually `scale` deviations out."""
        drawn = self.projected(self._unit_draws * (scale / _TAIL_POINT))
        design = self._solution.summary.design
        points = points_along(design.model, self._extent, _MOST_DIRECTIONS)
        if not len(points):
            return np.hstack([drawn, self._extremes(dense(self._solution.to_user()), scale)])
        return np.hstack([drawn, self._extremes(design.columns(points), scale)])

    def coefficient_margins(self, scale: float) -> Array | None:
        """(coefficients, 2) from the estimates to their limits; None where the usual ones serve."""
        if len(self._root) > _MOST_COEFFICIENTS or not self.matters(scale):
            return None
        functions = dense(self._solution.to_user())
        curves = self._extremes(functions, scale).reshape(len(functions), 2, -1)
        return np.einsum("jw,wsj->js", functions, curves)

    def wald_factor(self, functions: Array, values: Array) -> float:
        """What turns Wald's statistic that these are 0 into the likelihood ratio's.

        It is NaN where the constraints rule that out. With many coefficients it gives the lesser of
        Wald's with and without the inequalities, which errs towards no effect.
        """
        if not (self._pull.any() and values.any()):
            return 1.0
        projected = functions @ self._metric
        lengths = nonzero(norms(projected, 1))
        inverse = np.linalg.pinv(projected / lengths[:, None]) / lengths
        wald = float(np.square(inverse @ values).sum())
        if not wald:
            return 1.0
        if len(self._root) > _MOST_COEFFICIENTS:
            return min(
                float(np.square(inverse @ (values + functions @ self._pull)).sum()) / wald, 1.0
            )
        onto = -inverse @ (values + functions @ self._centre)
        needs = self._needs - self._rows @ self._centre - self._normals @ onto
        needs -= _SLACK * np.linalg.norm(onto)
        within = self._normals - self._normals @ inverse @ projected
        sizes = norms(within, 1)
        movable = sizes > _SLACK
        onward = shortest(within[movable] / sizes[movable, None], needs[movable] / sizes[movable])
        if onward is None or (needs[~movable] > 0).any():
            return np.nan
        least = column_squares(self._steps(self._centre[:, None]))[0]
        return float(max(onto @ onto + onward.vector @ onward.vector - least, 0.0) / wald)

    def _extremes(self, functions: Array, scale: float) -> Array:
        """The allowed curves that make each function least, then greatest, for scale² more in the squares.

        Each is the projection of a push that way, whose length is found by rescaling.
        """
        directions = (functions @ self._metric).T
        lengths = norms(directions, 0)
        own = norms(functions @ self._root, 1)
        used = (own > 0) & (lengths < _HARDEST_PUSH * own)  # Not fixed, nor left open by the data.
        directions = np.hstack([-directions, directions]) / np.tile(nonzero(lengths), 2)
        radii = np.tile(scale * own / nonzero(lengths), 2)
        centre = self._centre[:, None]
        least = column_squares(self._steps(centre))
        pushes = radii.copy()
        moves = np.zeros(directions.shape)
        reached = np.zeros(len(radii))
        used = np.tile(used, 2)
        going = np.flatnonzero(used)
        for _ in range(_MOST_PUSHES):
            free = directions[:, going] * pushes[going]
            steps = self._steps(centre + self._metric @ free)
            moves[:, going] = free + steps
            reached[going] = np.sqrt(np.maximum(column_squares(free + steps) - least, 0.0))
            ratios = radii / np.maximum(reached, radii / _HARDEST_PUSH)
            harder = np.minimum(pushes * ratios, _HARDEST_PUSH * radii)
            going = np.flatnonzero(used & (np.abs(harder / pushes - 1) > _NEAR_ENOUGH))
            pushes[going] = harder[going]
        # Any share of the way from the fit to an allowed curve is allowed too.
        shares = np.where(used, np.minimum(radii / reached, 1.0), 0.0)
        return np.nan_to_num((centre + self._metric @ moves) * shares)

    @cached_property
    def _unit_draws(self) -> Array:
        """In opposite pairs, and with exactly the right covariance where they are enough for that."""
        count = _DRAWS // 2
        # A triangular root gives the same curves however the columns were factored, shifted or scaled.
        triangle = np.asarray(np.linalg.qr(self._root[::-1].T, mode="r"))
        root = triangle.T[::-1] * np.copysign(1.0, triangle.diagonal())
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
        sided = OneSided(covariance.root, covariance.gains, covariance.null_space)
        sided.drawn = draws
        return sided

    def mapped(self, change: Callable[[Array], Array]) -> "OneSided":
        draws = [None if each is None else change(each) for each in self.drawn]
        return OneSided.of(super().mapped(change), draws)

    def shared_root(self) -> None:
        return None

    def variances(self, rows: Array) -> Array:
        if isinstance(rows, np.ndarray) and np.count_nonzero(rows) < _SPARSE_SHARE * rows.size:
            from scipy.sparse import csr_array

            rows = csr_array(rows)
        variances = np.empty((rows.shape[0], len(self.drawn)))
        if any(each is None for each in self.drawn):
            variances[:] = super().variances(rows)
        for k, draws in enumerate(self.drawn):
            for start in range(0, len(variances), _BLOCK_ROWS) if draws is not None else ():
                block = slice(start, start + _BLOCK_ROWS)
                variances[block, k] = np.square(_margins(rows[block] @ draws))
        return variances


def _margins(values: Array) -> Array:
    """From their values on `Projection.deviations`, which are reordered. None excludes the fit."""
    drawn = values[:, :_DRAWS]
    drawn.partition(-_TAIL, axis=1)
    return np.maximum(drawn[:, -_TAIL], values[:, _DRAWS:].max(axis=1, initial=0.0))
