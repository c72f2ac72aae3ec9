"""The words of each note, with a remedy that this kind of fit accepts."""

import json

import numpy as np

from basisfit.errors import Note
from basisfit.inference.fitted import FittedModel
from basisfit.inference.notes.outliers import Outliers
from basisfit.inference.notes.residuals import FITTED
from basisfit.inference.notes.serial import Series
from basisfit.inference.notes.uneven import Uneven

_MOST_INPUTS_SHOWN = 4
_MOST_POINTS_SHOWN = 4
_LONGEST_LIST = 180  # In characters.
_DECIDING_PULL = 0.5  # Of Cook's distance.


def curve_note(axis: str) -> Note:
    fix = "a transform of the target, or an interaction"
    if axis != FITTED:
        fix = "a higher degree, or a smooth"
    return Note("curve", f"The residuals still curve with {axis}. Try {fix}.")


def serial_note(fitted: FittedModel, rho: float, date: str | None, series: Series) -> Note:
    lags = 'robust(..., lags="auto") (--lags auto)'
    if series.repeats:
        fix = f"The dates repeat, so use {lags}."
    elif series.by:
        fix = f"{_refit(fitted, f'noise=bf.AR1(by={json.dumps(series.by)})')}, or use {lags}."
    elif fitted.noise.variance:
        fix = _refit(fitted, 'noise=["varying", "ar1"] (--noise varying,ar1)') + "."
    else:
        fix = _refit(fitted, 'noise="ar1" (--noise ar1)') + "."
    if date is None:
        fix += " For rows that come in groups, give cluster= (--cluster)."
    order = f"in order of {date}" if date else "from row to row"
    return Note(
        "serial",
        f"The noise has serial correlation, {rho:.2f} {order}, so the errors are too small. {fix}",
    )


def uneven_note(fitted: FittedModel, uneven: Uneven, *, correlated: bool) -> Note:
    option = 'noise="varying" (--noise varying)'
    if correlated:
        option = 'noise=["varying", "ar1"] (--noise varying,ar1)'
    fix = "Give" if fitted.noise.loss else f"{_refit(fitted, option)}, or give"
    return Note(
        "uneven",
        f"The noise is uneven: it changes {uneven.ratio:.1f}-fold with {uneven.along}, so the "
        f"errors and intervals may mislead. {fix} weights.",
    )


def outliers_note(fitted: FittedModel, k: int, outliers: Outliers) -> Note:
    count = len(outliers.rows)
    points = [_point(fitted, k, row) for row in outliers.rows[:_MOST_POINTS_SHOWN]]
    while len(points) > 1 and sum(map(len, points)) > _LONGEST_LIST:
        points.pop()
    where = "; ".join(points) + (f"; and {count - len(points):,} more" * (count > len(points)))
    deciding = outliers.pull > _DECIDING_PULL
    if count == 1:
        verdict = "decides much of the fit" if deciding else "is far off the fit"
        text = f"One point {verdict}: {where}. Check this outlier"
    else:
        sample = fitted.summary.sample
        assert sample is not None
        among = f" of {len(sample.x):,} sampled" * (len(sample.x) < fitted.summary.tally.n)
        pull = ", and decide much of the fit" * deciding
        text = f"{count:,} points{among} are outliers{pull}: {where}. Check them"
    return Note("outliers", f"{text}, or {_resist(fitted)}.")


def unseen_outliers_note(fitted: FittedModel) -> Note:
    return Note(
        "outliers",
        "A few rows with very large residuals make up most of the error. Find these outliers with "
        f"diagnostics, or {_resist(fitted)}.",
    )


def leverage_note(fitted: FittedModel, k: int, row: int) -> Note:
    return Note(
        "leverage",
        f"One point decides much of the fit: {_point(fitted, k, row)}. Check it, or fit without it.",
    )


def _point(fitted: FittedModel, k: int, row: int | np.intp) -> str:
    sample = fitted.summary.sample
    assert sample is not None
    inputs = sample.x[row].tolist()
    shown = [fitted.reader.describe(*each) for each in enumerate(inputs[:_MOST_INPUTS_SHOWN])]
    where = ", ".join(shown + ["…"] * (len(inputs) > len(shown))) or "the row"
    return f"{where} with target {sample.y[row, k]:.6g}"


def _resist(fitted: FittedModel) -> str:
    advice = _refit(fitted, 'loss="mm" (--loss mm)')
    return advice[0].lower() + advice[1:]


def _refit(fitted: FittedModel, option: str) -> str:
    """Each of these options takes one target, and excludes some others."""
    alone = " this target alone" if len(fitted.solution.rss) > 1 else ""
    noise = fitted.noise
    excluded = None
    if fitted.solution.precisions is not None:
        excluded = "the prior"
    elif option.startswith("noise") and noise.loss:
        excluded = "the loss"
    elif option.startswith("loss") and (noise.variance or noise.correlation):
        excluded = "the noise model"
    return f"Fit{alone} with {option}" + (f" in place of {excluded}" if excluded else "")
