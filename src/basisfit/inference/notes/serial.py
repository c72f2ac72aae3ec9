"""Residuals that follow their neighbours, and whether a missed curve is the cause."""

from typing import NamedTuple

import numpy as np

from basisfit.inference.notes.curves import Bend, further_terms, unexplained
from basisfit.inference.notes.residuals import FALSE_ALARM, WeightedResiduals
from basisfit.numerics import Array
from basisfit.numerics.statistics import robust_scale

_LEAST_RHO = 0.2  # Below this, the errors are within a fifth of the truth.
_LEAST_PAIRS = 10
_CLIP = 3.0  # In standard deviations, so that a pair of outliers is no correlation.
_ROBUST_Z = 2.3
_MOST_DEGREES = 60
_ROWS_PER_DEGREE = 6
_CURVE_ODDS = 6.0  # In BIC, for a curve on top of correlated noise.
_SMOOTH_GROWTH = 2.5  # Of squared differences, from one step to two. AR(1) noise stays below 2.


class ResidualSeries(NamedTuple):
    """Rows in order of time."""

    order: Array
    follows: Array  # For each row but the first: whether it is next in the series of the last.
    by: str | None = None  # The category that tells the series apart.
    repeats: bool = False  # Whether dates repeat within a series.

    @staticmethod
    def of(count: int, dates: Array | None, categories: dict[str, Array]) -> "ResidualSeries":
        follows = np.ones(max(count - 1, 0), bool)
        if dates is None:
            return ResidualSeries(np.arange(count), follows)
        order = np.argsort(dates, kind="stable")
        if np.diff(dates[order]).all():
            return ResidualSeries(order, follows)
        for name, levels in categories.items():
            within = np.lexsort((dates, levels))
            same = np.diff(levels[within]) == 0
            if np.diff(dates[within])[same].all() and same.mean() > 0.5:
                return ResidualSeries(within, same, name)
        return ResidualSeries(order, follows, repeats=True)

    def closest(self, dates: Array, share: float) -> "ResidualSeries":
        """With only that share of the pairs whose dates are the nearest."""
        gaps = np.diff(dates[self.order])
        near = gaps <= np.quantile(gaps[self.follows], share)
        return self._replace(follows=self.follows & near)

    def pairs(self, values: Array) -> tuple[Array, Array]:
        return values[self.order[:-1][self.follows]], values[self.order[1:][self.follows]]


def correlation(series: ResidualSeries, residuals: Array, *, if_clear: bool = True) -> float | None:
    """That of neighbours, if it is positive and large enough to matter; `if_clear`, beyond chance."""
    from scipy.special import ndtri

    centred = residuals - residuals.mean()
    limit = _CLIP * robust_scale(centred)
    clipped = np.clip(centred, -limit, limit)
    before, after = series.pairs(clipped - clipped.mean())
    if len(before) < _LEAST_PAIRS:
        return None
    products = before * after
    rho = products.sum() / np.sqrt((before @ before) * (after @ after))
    # The second test is the weaker, but uneven noise does not mislead it.
    strong = rho * np.sqrt(len(products)) > -ndtri(FALSE_ALARM)
    clear = strong and products.sum() > _ROBUST_Z * np.linalg.norm(products)
    return float(rho) if (clear or not if_clear) and rho > _LEAST_RHO else None


def curve_odds(rows: WeightedResiduals, bend: Bend, series: ResidualSeries, rho: float) -> float:
    """How much lower the BIC is with further terms than with correlated noise alone."""
    assert rows.span is not None
    count, width = rows.span.shape
    residuals = unexplained(rows.span, rows.values)
    terms = further_terms(rows, bend, min(_MOST_DEGREES, (count - width) // _ROWS_PER_DEGREE + 1))
    if not terms.size:
        return -np.inf
    if _too_smooth(residuals[series.order]):
        return np.inf
    matrix = np.column_stack([rows.span, terms, residuals])[series.order]
    starts = np.append(True, ~series.follows)

    def bics(rho: float) -> Array:
        """For each count of further terms, from none."""
        whitened = matrix - rho * np.roll(matrix, 1, axis=0)
        whitened[starts] = np.sqrt(1 - rho**2) * matrix[starts]
        factor = np.asarray(np.linalg.qr(whitened, "r"))
        rss = np.cumsum(np.square(factor[width:, -1])[::-1])[::-1]
        parameters = np.arange(len(rss)) + bool(rho)
        return count * np.log(rss) - starts.sum() * np.log(1 - rho**2) + parameters * np.log(count)

    rho = min(rho, 0.999)
    correlated = np.min([bics(each) for each in (rho / 2, rho**2, rho, rho**0.5)], axis=0)
    with_curve = min(bics(0.0)[1:].min(), correlated[1:].min() + _CURVE_ODDS)
    return float(correlated[0] - with_curve)


def _too_smooth(values: Array) -> bool:
    one_step = np.square(values[1:] - values[:-1]).mean()
    return bool(np.square(values[2:] - values[:-2]).mean() > _SMOOTH_GROWTH * one_step)
