"""Whether the rows pin a candidate's curve down across their range.

A criterion sees the rows alone, so it rewards a curve that reaches a few lone rows by swinging far
away between them. The curve's variance between neighbouring rows shows that, and needs no pass.
"""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from basisfit.bases.base import Names
from basisfit.numerics import Array
from basisfit.solve.solution import Solution
from basisfit.summary.summary import Summary

_PROBES = 200
_LEAST_PROBES = 10  # Along each input.
_GOLDEN = (5**0.5 - 1) / 2  # Its multiples fall in step with no period of the rows.
# A probe's standard error over that at the rows beside it: the Lebesgue function, in the 2-norm.
CALM = 2.0
# Past that, in ranges of what the term has to explain:
_MOST_ERROR = 0.1  # The standard error, of a curve that stays among the rows' values.
_MARGIN = 0.1  # How far beyond those values it may then go.
_EXACT = 0.005  # The amplified scatter, of a curve that the rows follow so closely that it may leave them.


class _Curve(NamedTuple):
    """At some points, (points, targets)."""

    mean: Array
    leverage: Array  # Infinite where dependent columns leave the mean open.

    @staticmethod
    def of(solution: Solution, points: Array) -> "_Curve":
        columns = solution.summary.design.columns(points)
        leverage = solution.covariance.variances(columns)
        if solution.undetermined is not None:
            leverage[solution.undetermined.leaves_open(columns)] = np.inf
        return _Curve(columns @ solution.working + solution.summary.offset, leverage)


class Pinning:
    """For the sizes of one term on `names`. `smallest` solves the model with the least of them."""

    def __init__(self, whole: Summary, names: Names, smallest: Callable[[], Solution]) -> None:
        self._whole = whole
        self._names = names
        self._solve_smallest = smallest

    def holds(self, solution: Solution) -> bool:
        points = self._inputs_of(solution, self._points)
        curve = _Curve.of(solution, points)
        probes, before, after = np.split(curve.leverage, 3)
        beside = np.maximum(before, after)
        if (probes <= CALM**2 * beside).all():
            return True
        base = self._base
        loose = probes > CALM**2 * np.maximum(beside, np.split(base.leverage, 3)[0])
        added, *added_beside = np.split(curve.mean - base.mean, 3)
        values = np.vstack([*added_beside, self._unexplained])
        low = values.min(axis=0)
        high = values.max(axis=0)
        span = high - low
        spare = solution.dof > 0
        variance = np.where(spare, solution.rss / np.where(spare, solution.dof, 1), np.inf)
        among = (low - _MARGIN * span <= added) & (added <= high + _MARGIN * span)
        precise = among & (probes * variance <= (_MOST_ERROR * span) ** 2)
        mean_square = variance * solution.summary.tally.n / solution.summary.tally.weight
        exact = (probes / beside * mean_square <= (_EXACT * span) ** 2) & self._is_tested(solution)
        return bool((~loose | precise | exact).all())

    def _is_tested(self, solution: Solution) -> Array:
        """A curve through every distinct row lies close to them whatever the truth."""
        sample = self._whole.sample
        distinct = len(np.unique(sample.x, axis=0)) if sample else self._whole.tally.n
        return solution.summary.tally.n - solution.dof < distinct

    def _inputs_of(self, solution: Solution, points: Array) -> Array:
        own = solution.model.inputs
        inputs = self._whole.design.model.inputs
        return points if own == inputs else points[:, [inputs.index(name) for name in own]]

    @cached_property
    def _smallest(self) -> Solution:
        return self._solve_smallest()

    @cached_property
    def _base(self) -> _Curve:
        return _Curve.of(self._smallest, self._inputs_of(self._smallest, self._points))

    @cached_property
    def _unexplained(self) -> Array:
        """The smallest size's residuals; where no rows were kept, two that are typical."""
        sample = self._whole.sample
        if sample is None:
            return np.outer([-1, 1], np.sqrt(self._smallest.rss / self._whole.tally.weight))
        return sample.y - _Curve.of(self._smallest, self._inputs_of(self._smallest, sample.x)).mean

    @cached_property
    def _points(self) -> Array:
        """The probes, then the row before each, then the row after."""
        model = self._whole.design.model
        ranges = self._whole.ranges()
        rows = ranges if self._whole.sample is None else self._whole.sample.x
        levels = list(model.categories)
        count = max(_PROBES // len(self._names), _LEAST_PROBES)
        steps = np.arange(1, count + 1)
        shares = (steps - steps * _GOLDEN % 1) / count
        parts = []
        for along in map(model.inputs.index, self._names):
            low, high = ranges[:, along]
            order = rows[:, along].argsort()
            order = np.r_[order[0], order, order[-1]]
            # A sample may lack the rows at the ends.
            places = np.r_[low, rows[order[1:-1], along], high]
            wanted = low + shares * (high - low)
            right = np.searchsorted(places, wanted).clip(1, len(places) - 1)
            before = rows[order[right - 1]]
            after = rows[order[right]]
            before[:, along] = places[right - 1]
            after[:, along] = places[right]
            gaps = places[right] - places[right - 1]
            onward = (wanted - places[right - 1]) / np.where(gaps > 0, gaps, 1)
            probes = before + onward[:, None] * (after - before)
            probes[:, levels] = before[:, levels]
            parts.append([probes, before, after])
        return np.concatenate(parts, axis=1).reshape(-1, len(model.inputs))
