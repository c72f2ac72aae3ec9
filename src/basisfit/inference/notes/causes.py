"""Which of the patterns in the residuals are causes, and which only follow from another."""

from typing import NamedTuple

import numpy as np

from basisfit.inference.notes.curves import Bend, find_bend, flexible_span, unexplained
from basisfit.inference.notes.outliers import Outliers, find_outliers, in_the_fit, on_a_curve
from basisfit.inference.notes.residuals import FALSE_ALARM, FITTED, WeightedResiduals
from basisfit.inference.notes.serial import ResidualSeries, correlation, curve_odds
from basisfit.inference.notes.uneven import Uneven, uneven_noise
from basisfit.numerics import Array
from basisfit.numerics.linalg import column_squares
from basisfit.numerics.statistics import robust_scale

_ALONG_TIME = 0.8  # The correlation of an input's neighbouring values, if it can pass for time.
_MOST_CURVES_TRIED = 2
# In BIC, for a curve over correlated noise. A short series of such noise often looks like a curve.
_CLOSE_ODDS = (-6.0, 16.0)
_RIVAL_LEVEL = 0.02  # Uneven noise needs less evidence where it may explain another alarm.
_LOCALLY_OFF = 6.0  # In a row's own noise, which is itself only estimated.
_SUDDEN = 10.0  # In median steps of a series.
_ONE_SIDED = 0.7
_MUCH_OF_A_LEVEL = 0.25
_LEAST_SLACK = 1e-8
_TELLING_SLACK = 0.1  # A row that further terms pass through says little about its noise.


class Causes(NamedTuple):
    bend: Bend = ()
    rho: float | None = None
    close_call: bool = False  # Between a curve and correlated noise.
    uneven: Uneven | None = None
    outliers: Outliers | None = None


def find_causes(
    rows: WeightedResiduals, hat_root: Array, dates: Array | None, *, with_outliers: bool
) -> Causes:
    """The hat matrix is `hat_root` times its transpose.

    Uneven noise passes for outliers and for curves. So where there is a sign of it, the rows are
    weighted by it and judged again.
    """
    refitted = hat_root is rows.span
    if refitted:
        rows = rows._replace(values=unexplained(hat_root, rows.values))
    plain = _of_even_noise(rows, hat_root, dates, with_outliers)
    uneven = _uneven_beside(plain, rows, hat_root, dates)
    if uneven is None or not (plain.bend or plain.outliers):
        return plain._replace(uneven=uneven)
    evened, even_root = _evened(rows, hat_root, uneven)
    if refitted:
        span = flexible_span(evened, plain.bend) if plain.bend else even_root
        left = _standardised(unexplained(span, evened.values), span, _TELLING_SLACK)
        uneven = uneven.refined(evened, left)
        evened, even_root = _evened(rows, hat_root, uneven)
    again = _of_even_noise(evened, even_root, dates, with_outliers)
    outliers = again.outliers and _still_far(again.outliers)
    outliers = outliers and in_the_fit(outliers, plain.outliers, rows, hat_root)
    if plain.bend and again.bend:
        return plain._replace(outliers=plain.outliers and outliers)
    if (outliers or again.bend) and uneven.p_value > FALSE_ALARM:
        return plain
    return again._replace(uneven=uneven, outliers=outliers)


def _evened(
    rows: WeightedResiduals, hat_root: Array, uneven: Uneven
) -> tuple[WeightedResiduals, Array]:
    evened = rows.divided(uneven.sizes)
    if hat_root is not rows.span or evened.span is None:
        return evened, hat_root
    return evened._replace(values=unexplained(evened.span, evened.values)), evened.span


def _standardised(values: Array, hat_root: Array, least_slack: float) -> Array:
    slack = 1 - column_squares(hat_root.T)
    return values / np.sqrt(np.where(slack > least_slack, slack, np.nan))


def _of_even_noise(
    rows: WeightedResiduals, hat_root: Array, dates: Array | None, with_outliers: bool
) -> Causes:
    whole = _curve_or_correlation(rows, dates)
    outliers = find_outliers(rows, hat_root) if with_outliers else None
    if outliers is None or (not outliers.certain and (whole.bend or whole.rho)):
        return whole
    others = np.delete(np.arange(len(rows.values)), outliers.rows)
    rest = _curve_or_correlation(
        rows._replace(values=outliers.residuals).taken(others),
        None if dates is None else dates[others],
    )
    # A curve can pass through any rows that stand apart, so only the others can vouch for it.
    alone = outliers.remote or len(outliers.rows) == 1
    if whole.bend and (rest.bend or not alone) and on_a_curve(outliers, rows, whole.bend):
        return whole
    if rest.rho and not _sudden(
        outliers, ResidualSeries.of(len(rows.values), dates, rows.categories)
    ):
        return whole
    return rest._replace(outliers=outliers)


def _sudden(outliers: Outliers, series: ResidualSeries) -> bool:
    """Whether the series jumps to them, as correlated noise does not."""
    before, after = series.pairs(outliers.residuals)
    steps = np.abs(after - before)
    return bool(steps.max() > _SUDDEN * np.median(steps))


def _curve_or_correlation(rows: WeightedResiduals, dates: Array | None) -> Causes:
    """A curve along time and correlated noise each look like the other."""
    bend = find_bend(rows)
    series = ResidualSeries.of(len(rows.values), dates, rows.categories)
    rho = correlation(series, rows.values)
    if bend and _follows_time(series, rows.axes[bend[0]]):
        rho = correlation(series, rows.values, if_clear=False)
    if rho is None or rows.span is None:
        return Causes(bend, rho)
    timelike = [name for name, values in rows.axes.items() if _follows_time(series, values)]
    suspects = [bend] if bend else [(name,) for name in timelike if name != FITTED]
    odds = {each: curve_odds(rows, each, series, rho) for each in suspects[:_MOST_CURVES_TRIED]}
    if not odds:
        return Causes(rho=rho)
    best = max(odds, key=odds.__getitem__)
    close_call = _CLOSE_ODDS[0] < odds[best] < _CLOSE_ODDS[1]
    return Causes(best, None, close_call) if odds[best] > 0 else Causes((), rho, close_call)


def _follows_time(series: ResidualSeries, values: Array) -> bool:
    return bool(np.corrcoef(*series.pairs(values))[0, 1] > _ALONG_TIME)


def _uneven_beside(
    causes: Causes, rows: WeightedResiduals, hat_root: Array, dates: Array | None
) -> Uneven | None:
    """In what is left of the residuals once the other causes have had their share."""
    outliers = causes.outliers
    values = rows.values
    least_slack = _LEAST_SLACK
    if causes.bend:
        hat_root = flexible_span(rows, causes.bend)
        values = unexplained(hat_root, values)
        least_slack = _TELLING_SLACK
    elif outliers:
        values = outliers.residuals
    standardised = _standardised(values, hat_root, least_slack)
    if outliers and _is_shifted(outliers) and not _fill_a_level(outliers, rows):
        standardised[outliers.rows] = np.nan
    if causes.rho:  # The sizes of correlated noise drift, but not those of its innovations.
        series = ResidualSeries.of(len(values), dates, rows.categories)
        before, after = series.pairs(standardised)
        standardised = np.full(len(values), np.nan)
        standardised[series.order[1:][series.follows]] = after - causes.rho * before
    alarmed = causes.bend or (outliers and outliers.certain)
    return uneven_noise(rows, standardised, _RIVAL_LEVEL if alarmed else FALSE_ALARM)


def _is_shifted(outliers: Outliers) -> bool:
    """Whether they lie together on one side, as the rows of a noisy stretch do not."""
    own = outliers.residuals[outliers.rows]
    return len(own) > 2 and abs(np.sign(own).mean()) > _ONE_SIDED


def _fill_a_level(outliers: Outliers, rows: WeightedResiduals) -> bool:
    """A resistant fit may side with a part of a noisy level, which leaves the rest on one side."""
    for codes in rows.categories.values():
        own = codes[outliers.rows]
        level = np.median(own)
        count = (own == level).sum()
        if count > _ONE_SIDED * len(own) and count > _MUCH_OF_A_LEVEL * (codes == level).sum():
            return True
    return False


def _still_far(outliers: Outliers) -> Outliers | None:
    sizes = np.abs(outliers.residuals)
    far = outliers.rows[sizes[outliers.rows] > _LOCALLY_OFF * robust_scale(sizes)]
    return outliers._replace(rows=far) if len(far) else None
