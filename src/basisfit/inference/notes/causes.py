"""Which of the patterns in the residuals are causes, and which only follow from another."""

from typing import NamedTuple

import numpy as np

from basisfit.inference.notes.curves import bent_along, unexplained
from basisfit.inference.notes.outliers import (
    Outliers,
    beyond_their_neighbours,
    find_outliers,
    on_a_curve,
)
from basisfit.inference.notes.residuals import FITTED, Residuals
from basisfit.inference.notes.serial import Series, correlation, is_curve
from basisfit.inference.notes.uneven import Uneven, uneven_noise
from basisfit.numerics import Array
from basisfit.numerics.linalg import column_squares

_ALONG_TIME = 0.9  # The correlation of an input's neighbouring values, if it can pass for time.
_MOST_CURVES_TRIED = 2


class Causes(NamedTuple):
    bent: str | None = None
    rho: float | None = None
    uneven: Uneven | None = None
    outliers: Outliers | None = None


def find_causes(
    rows: Residuals, hat_root: Array, dates: Array | None, *, with_outliers: bool
) -> Causes:
    """The hat matrix is `hat_root` times its transpose."""
    if hat_root is rows.span:
        rows = rows._replace(values=unexplained(hat_root, rows.values))
    slack = 1 - column_squares(hat_root.T)
    whole = _patterns(rows, slack, dates)
    outliers = find_outliers(rows, hat_root) if with_outliers else None
    if outliers is None:
        return whole
    others = np.delete(np.arange(len(slack)), outliers.rows)
    rest = _patterns(
        rows._replace(values=outliers.residuals).taken(others),
        slack[others],
        None if dates is None else dates[others],
    )
    # A curve can pass through any rows that stand apart, so only the others can vouch for it.
    alone = outliers.remote or len(outliers.rows) == 1
    if whole.bent and (rest.bent or not alone) and on_a_curve(outliers, rows, whole.bent):
        return whole
    if uneven := rest.uneven or whole.uneven:
        far = beyond_their_neighbours(outliers, (rows.axes | rows.categories)[uneven.along])
        if 2 * len(far) <= len(outliers.rows) and not outliers.remote:
            return whole._replace(uneven=None if whole.bent else uneven)
        if rest.uneven and len(far):
            outliers = outliers._replace(rows=far)
    if rest.rho and not _sudden(outliers, Series.of(len(slack), dates, rows.categories)):
        return whole
    return rest._replace(outliers=outliers)


def _sudden(outliers: Outliers, series: Series) -> bool:
    """Whether the series jumps to them, as correlated noise does not."""
    before, after = series.pairs(outliers.residuals)
    steps = np.abs(after - before)
    return bool(steps.max() > 10 * np.median(steps))


def _patterns(rows: Residuals, slack: Array, dates: Array | None) -> Causes:
    bent = bent_along(rows)
    series = Series.of(len(slack), dates, rows.categories)
    if rho := correlation(series, rows.values):
        # A curve along time and correlated noise each look like the other.
        timelike = [name for name, values in rows.axes.items() if _follows_time(series, values)]
        suspects = [bent] if bent else [name for name in timelike if name != FITTED]
        if rows.span is not None:
            tried = suspects[:_MOST_CURVES_TRIED]
            bent = next((name for name in tried if is_curve(rows, name, series, rho)), None)
        if bent:
            rho = None
    if bent:
        return Causes(bent)
    standardised = rows.values / np.sqrt(np.where(slack > 1e-8, slack, np.nan))
    if rho:  # The sizes of correlated noise drift, but not those of its innovations.
        later = series.order[1:][series.follows]
        before, after = series.pairs(standardised)
        standardised = np.full(len(slack), np.nan)
        standardised[later] = after - rho * before
    standardised /= np.sqrt(np.nanmean(np.square(standardised)))
    return Causes(None, rho, uneven_noise(rows.axes, rows.categories, standardised))


def _follows_time(series: Series, values: Array) -> bool:
    return bool(np.corrcoef(*series.pairs(values))[0, 1] > _ALONG_TIME)
