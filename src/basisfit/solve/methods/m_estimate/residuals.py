"""The passes over a fit's residuals: their scale, their sums, and the working rows they give."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial, reduce
from typing import NamedTuple, TypeVar

import numpy as np

from basisfit.io.rows import EVERY_ROW, Labels, Rows, Source, surely_finite
from basisfit.numerics import TINY, Array
from basisfit.numerics.statistics import MEDIAN_DEVIATION
from basisfit.numerics.threads import in_order, spans
from basisfit.solve.evaluate import Evaluated, evaluate
from basisfit.solve.methods.m_estimate.losses import OUTLYING, Psi
from basisfit.solve.methods.m_estimate.median import order_statistic
from basisfit.solve.methods.s_estimate import BREAKDOWN_TUNING, bisquare_slack, mean_loss
from basisfit.solve.passes import fixed_point, mapped, targets_of, with_targets
from basisfit.solve.solution import Solution

Part = TypeVar("Part")

_MOST_BATCH_ROWS = 1 << 20
_TASK_ROWS = 1 << 15  # Their scratch arrays stay in the cache.
_LEAST_SLOPE = 0.5
_SCALE_TOLERANCE = 1e-8
_MEAN = "the fitted mean"  # A side column.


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


class LossSums(NamedTuple):
    """Over the rows, of functions of u."""

    slopes: float
    slope_squares: float
    psi_squares: float
    presence: float
    squares: float
    outliers: float
    inlying_squares: float

    @property
    def mean_slope(self) -> float:
        """Of the rows that are present."""
        return max(self.slopes / self.presence, _LEAST_SLOPE)


class ResidualRows(NamedTuple):
    """`source` has the fit's rows, with each residual in place of its target."""

    source: Source

    @staticmethod
    def of(source: Source, solution: Solution, *, with_means: bool = False) -> "ResidualRows":
        return ResidualRows(mapped(source, partial(_residual_rows, solution, with_means)))

    def working_rows(self, psi: Psi, scale: float, slope: float, least: float = 0.0) -> Source:
        """Rows on which least squares is Newton's step, with `slope` for psi'. They need the means.

        No outlier is left in them, so every criterion can judge a model by them (Oh, Nychka and Lee,
        2007). A rejected row's weight is multiplied by `least`.
        """
        return mapped(self.source, partial(_working_rows, psi, scale, slope, least))

    def median_scale(self, n: int, edf: float, guess: float) -> float:
        """The MAD. With under three rows for each parameter it passes over zeros that a fit makes."""
        skipped = round(min(max(3 * edf - n, 0), edf, n - 1))
        place = (n - 1 + skipped) / 2
        median = order_statistic(self.source, _sizes, place, guess * MEDIAN_DEVIATION)
        return median / MEDIAN_DEVIATION

    def breakdown_scale(self, n: int, edf: float, start: float, least: float) -> float:
        """The scale that the S-estimate minimises, by Newton's method on its logarithm."""

        def step(point: Array) -> tuple[Array, float]:
            scale = float(np.exp(point[0]))
            squares, cubes = self.total(_slack_powers, scale) / n
            excess = 1 - cubes - mean_loss(n, edf)
            scale *= np.exp(excess / max(6 * (squares - cubes), abs(excess), _SCALE_TOLERANCE))
            return np.log([max(scale, least)]), max(float(scale), least)

        failure = 'The residuals have no clear scale. Use loss="huber".'
        return fixed_point(step, np.log([max(start, least)]), _SCALE_TOLERANCE**0.5, failure)

    def sums(self, psi: Psi, scale: float) -> LossSums:
        return LossSums(*self.total(partial(_sums, psi), scale).tolist())

    def total(self, sums: Callable[[Array], Array], scale: float) -> Array:
        return self.source.fold(partial(_total_of_rows, sums, scale), np.add)


def standardised(rows: Rows, scale: float, span: slice = EVERY_ROW) -> Array:
    """u for the rows of `ResidualRows.source`; NaN where a row is not fitted."""
    u = rows.y[0][span, 0] * (1 / scale)
    if rows.weights is not None:
        u *= np.sqrt(np.where(rows.weights[span] > 0, rows.weights[span], np.nan))
    return u


def over_spans(rows: Rows, work: Callable[[slice], Array]) -> Array:
    return reduce(np.add, in_order(work, spans(rows.count, _TASK_ROWS) or [EVERY_ROW]))


def _residual_rows(solution: Solution, with_means: bool, rows: Rows) -> Rows:
    targets = targets_of(rows)
    residuals = np.empty(rows.count)
    side = {_MEAN: np.empty(rows.count)} if with_means else {}

    def keep(block: Evaluated) -> None:
        np.subtract(targets[block.span], block.mean[:, 0], out=residuals[block.span])
        if with_means:
            side[_MEAN][block.span] = block.mean[:, 0]

    evaluate(solution, replace(rows, y=[], weights=None), keep, with_leverage=False)
    return replace(with_targets(rows, residuals), side=rows.side | side)


def _working_rows(psi: Psi, scale: float, slope: float, least: float, rows: Rows) -> Rows:
    targets = np.empty(rows.count)
    factors = np.empty(rows.count)

    def work(span: slice) -> Array:
        weights = psi.weights(standardised(rows, scale, span))
        own = factors[span] = np.maximum(slope * psi.presence(weights), least)
        pulls = rows.y[0][span, 0] * weights / np.maximum(own, TINY)
        targets[span] = rows.side[_MEAN][span] + pulls
        return np.empty(0)

    over_spans(rows, work)
    return with_targets(rows, targets, factors)


def without_gaps(u: Array) -> Array:
    return u if surely_finite(u) else u[~np.isnan(u)]


def _sizes(rows: Rows, span: slice) -> Array:
    u = without_gaps(standardised(rows, 1.0, span))
    return np.abs(u, out=u)


def _total_of_rows(sums: Callable[[Array], Array], scale: float, rows: Rows) -> Array:
    return over_spans(rows, lambda span: sums(without_gaps(standardised(rows, scale, span))))


def _slack_powers(u: Array) -> Array:
    slack = bisquare_slack(u, BREAKDOWN_TUNING)
    return np.array([slack @ slack, np.square(slack) @ slack])


def _sums(psi: Psi, u: Array) -> Array:
    weights = psi.weights(u)
    slopes = psi.slopes(u)
    pulls = u * weights
    inlying = u[np.abs(u) <= OUTLYING]
    sums = LossSums(
        slopes=slopes.sum(),
        slope_squares=float(slopes @ slopes),
        psi_squares=float(pulls @ pulls),
        presence=psi.presence(weights).sum(),
        squares=float(u @ u),
        outliers=len(u) - len(inlying),
        inlying_squares=float(inlying @ inlying),
    )
    return np.array(sums)
