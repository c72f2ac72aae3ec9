"""The passes over a fit's residuals: their scale, their sums, and the working rows they give."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial, reduce
from typing import NamedTuple, TypeVar

import numpy as np

from basisfit.io.rows import EVERY_ROW, Labels, Mapped, Rows, Source, surely_finite
from basisfit.numerics import Array
from basisfit.numerics.threads import in_order, spans
from basisfit.solve.methods.m_estimate.losses import OUTLYING, Psi
from basisfit.solve.methods.m_estimate.median import order_statistic
from basisfit.solve.methods.s_estimate import (
    BREAKDOWN_TUNING,
    MEDIAN_DEVIATION,
    bisquare_slack,
    mean_loss,
)
from basisfit.solve.passes import fixed_point, means_at
from basisfit.solve.solution import Solution

Part = TypeVar("Part")

_MOST_BATCH_ROWS = 1 << 20
_TASK_ROWS = 1 << 15  # Their scratch arrays stay in the cache.
_LEAST_SLOPE = 0.5
_SCALE_TOLERANCE = 1e-8


class Batched(NamedTuple):
    """Many rows in memory, as a source of batches, so that a pass holds few residuals at once."""

    rows: Rows

    @property
    def labels(self) -> Labels:
        return self.rows.labels

    def fold(self, work: Callable[[Rows], Part], merge: Callable[[Part, Part], Part]) -> Part:
        return reduce(merge, map(work, self.batches()))

    def batches(self) -> Iterator[Rows]:
        rows = self.rows
        for number, span in enumerate(spans(rows.count, _MOST_BATCH_ROWS)):
            yield Rows(
                [piece[span] for piece in rows.x],
                [piece[span] for piece in rows.y],
                None if rows.weights is None else rows.weights[span],
                rows.labels,
                span.stop - span.start,
                partial(_place, rows.place, span.start),
                batch=number,
            )


def _place(place: Callable[[int], str], first: int, row: int) -> str:
    return place(first + row)


def in_batches(source: Source) -> Source:
    is_long = isinstance(source, Rows) and source.count > _MOST_BATCH_ROWS
    return Batched(source) if isinstance(source, Rows) and is_long else source


def changed(source: Source, change: Callable[[Rows], Rows]) -> Source:
    """Rows in memory are changed once, and others on every pass. Any y_std become weights."""
    labels = source.labels._replace(weights_are_std=False)
    return change(source) if isinstance(source, Rows) else Mapped(source, change, labels)


def with_targets(rows: Rows, targets: Array, factors: Array | None = None) -> Rows:
    """With each row's weight times its factor."""
    weights = replace(rows, x=[], y=[]).unchecked(EVERY_ROW)[2]
    if factors is not None:
        weights = factors if weights is None else weights * factors
    labels = rows.labels._replace(weights_are_std=False)
    return replace(rows, y=[targets[:, None]], weights=weights, labels=labels, complete=False)


def targets_of(rows: Rows) -> Array:
    return replace(rows, x=[], weights=None).unchecked(EVERY_ROW)[1][0][:, 0]


class Sums(NamedTuple):
    """Over the rows, of functions of u."""

    slopes: float
    slope_squares: float
    psi_squares: float
    presence: float
    squares: float
    outliers: float

    @property
    def mean_slope(self) -> float:
        """Of the rows that are present."""
        return max(self.slopes / self.presence, _LEAST_SLOPE)


class Residuals(NamedTuple):
    """`source` has the fit's rows, with each residual in place of its target."""

    source: Source
    solution: Solution

    @staticmethod
    def of(source: Source, solution: Solution) -> "Residuals":
        return Residuals(changed(source, partial(_residual_rows, solution)), solution)

    def median_scale(self, n: int, edf: float, guess: float | None) -> float:
        """The MAD. It passes over the zeros that a fit with few rows for each parameter can make."""
        skipped = round(min(max(2 * edf - n / 2, 0), edf, n - 1))
        place = (n - 1 + skipped) / 2
        median = order_statistic(self.source, _sizes, place, guess and guess * MEDIAN_DEVIATION)
        return median / MEDIAN_DEVIATION

    def breakdown_scale(self, n: int, edf: float, start: float, least: float) -> float:
        """The scale that the S-estimate minimises, by Newton's method on its logarithm."""

        def step(point: Array) -> tuple[Array, float]:
            scale = float(np.exp(point[0]))
            squares, cubes = self._total(_slack_powers, scale) / n
            excess = 1 - cubes - mean_loss(n, edf)
            scale *= np.exp(excess / max(6 * (squares - cubes), abs(excess), _SCALE_TOLERANCE))
            return np.log([max(scale, least)]), max(float(scale), least)

        failure = 'The residuals have no clear scale. Use loss="huber".'
        return fixed_point(step, np.log([max(start, least)]), _SCALE_TOLERANCE**0.5, failure)

    def sums(self, psi: Psi, scale: float) -> Sums:
        return Sums(*self._total(partial(_sums, psi), scale).tolist())

    def _total(self, sums: Callable[[Array], Array], scale: float) -> Array:
        return self.source.fold(partial(_total_of_rows, sums, scale), np.add)


def standardised(rows: Rows, scale: float, span: slice = EVERY_ROW) -> Array:
    """u for the rows of `Residuals.source`; NaN where a row is not fitted."""
    u = rows.y[0][span, 0] / scale
    if rows.weights is not None:
        u *= np.sqrt(np.where(rows.weights[span] > 0, rows.weights[span], np.nan))
    return u


def over_spans(rows: Rows, work: Callable[[slice], Array]) -> Array:
    return reduce(np.add, in_order(work, spans(rows.count, _TASK_ROWS) or [EVERY_ROW]))


def working_rows(solution: Solution, psi: Psi, scale: float, slope: float, rows: Rows) -> Rows:
    """Rows on which least squares is Newton's step, with `slope` for psi' where a row is present.

    No outlier is left in them, so every criterion can judge a model by them (Oh, Nychka and Lee, 2007).
    """
    means = means_at(solution, rows)
    rows = with_targets(rows, targets_of(rows) - means)
    weights = psi.weights(standardised(rows, scale))
    factors = slope * psi.presence(weights)
    pulls = rows.y[0][:, 0] * weights / np.where(factors > 0, factors, 1.0)
    return with_targets(rows, means + pulls, factors)


def _residual_rows(solution: Solution, rows: Rows) -> Rows:
    means = means_at(solution, rows)
    return with_targets(rows, np.subtract(targets_of(rows), means, out=means))


def _fitted(u: Array) -> Array:
    return u if surely_finite(u) else u[~np.isnan(u)]


def _sizes(rows: Rows) -> Array:
    u = _fitted(standardised(rows, 1.0))
    return np.abs(u, out=u)


def _total_of_rows(sums: Callable[[Array], Array], scale: float, rows: Rows) -> Array:
    return over_spans(rows, lambda span: sums(_fitted(standardised(rows, scale, span))))


def _slack_powers(u: Array) -> Array:
    slack = bisquare_slack(u, BREAKDOWN_TUNING)
    return np.array([slack @ slack, np.square(slack) @ slack])


def _sums(psi: Psi, u: Array) -> Array:
    weights = psi.weights(u)
    slopes = psi.slopes(u)
    pulls = u * weights
    sums = Sums(
        slopes=slopes.sum(),
        slope_squares=slopes @ slopes,
        psi_squares=pulls @ pulls,
        presence=psi.presence(weights).sum(),
        squares=u @ u,
        outliers=np.count_nonzero(np.abs(u) > OUTLYING),
    )
    return np.array(sums)
