"""The words of each note, with a remedy that this kind of fit accepts."""

import json

import numpy as np

from basisfit.errors import Note
from basisfit.inference.fitted import FittedModel
from basisfit.inference.notes.causes import Causes
from basisfit.inference.notes.outliers import DECIDING_PULL, Outliers
from basisfit.inference.notes.residuals import FITTED
from basisfit.inference.notes.serial import ResidualSeries
from basisfit.inference.notes.uneven import Uneven

_MOST_INPUTS_SHOWN = 4
_MOST_POINTS_SHOWN = 4
_LONGEST_LIST = 180  # In characters.

_AR1 = 'noise="ar1" (--noise ar1)'
_VARYING = 'noise="varying" (--noise varying)'
_BOTH = 'noise=["varying", "ar1"] (--noise varying,ar1)'
_MM = 'loss="mm" (--loss mm)'


def curve_note(fitted: FittedModel, causes: Causes) -> Note:
    axis, *other = causes.bend
    if other:
        text = f"The effect of {axis} changes with {other[0]}. Try their interaction."
    elif axis == FITTED:
        text = f"The residuals still curve with {axis}. Try a transform of the target, or an interaction."
    elif any(axis in term.inputs for term in filter(fitted.model.is_smooth, fitted.model.terms)):
        text = (
            f"The residuals still curve with {axis}, in ways that its smooth does not follow. "
            'Look for a step, a peak or a cycle with plot("residuals"), and give it a term.'
        )
    else:
        text = f"The residuals still curve with {axis}. Try a higher degree, or a smooth."
    if causes.close_call and not fitted.noise.correlation:
        text += f" In a time series, serial correlation may be the cause: {_refit(fitted, _AR1)}."
    return Note("curve", text)


def serial_note(
    fitted: FittedModel, rho: float, date: str | None, series: ResidualSeries, *, close_call: bool
) -> Note:
    lags = 'robust(..., lags="auto") (--lags auto)'
    if fitted.quantile:
        fix = "a quantile's errors cannot allow for it, though its curve is still sound"
    elif fitted.m_loss:
        fix = f"use {lags}"
    elif series.repeats:
        fix = f"the dates repeat, so use {lags}"
    elif series.by:
        fix = f"{_refit(fitted, f'noise=bf.AR1(by={json.dumps(series.by)})')}, or use {lags}"
    else:
        fix = _refit(fitted, _BOTH if fitted.noise.variance else _AR1)
    order = f"in order of {date}" if date else "from row to row"
    text = f"The noise has serial correlation, {rho:.2f} {order}, so the errors are too small."
    text += f" {fix[0].upper()}{fix[1:]}."
    if close_call:
        text += " A curve that the model lacks would look much the same."
    elif date is None and not fitted.quantile:
        text += " For rows that come in groups, give cluster= (--cluster)."
    return Note("serial", text)


def uneven_note(fitted: FittedModel, uneven: Uneven, *, correlated: bool) -> Note:
    fix = _refit(fitted, _BOTH if correlated else _VARYING)
    fold = f"{uneven.ratio:.1f}" if uneven.ratio < 10 else f"{uneven.ratio:,.0f}"
    if fitted.m_loss:
        fix = "use robust() (--robust HC3) for the errors"
    own = "check y_std" if fitted.reader.labels.weights_are_std else "give weights"
    fix = f"{fix[0].upper()}{fix[1:]}, or {own}"
    return Note(
        "uneven",
        f"The noise is uneven: it changes {fold}-fold with {uneven.along}, so the "
        f"errors and intervals may mislead. {fix}.",
    )


def understated_note(fitted: FittedModel, ratio: float) -> Note:
    stated = {"x_std": "x_std and y_std allow", "y_cov": "y_cov allows", None: "y_std allows"}
    text = (
        f"The residuals are {ratio:.1f} times as large as {stated[fitted.stated_by]}, "
        "so the errors are too small."
    )
    if fitted.stated_by:
        text += ' Look for a curve or outliers with plot("residuals").'
    return Note("y_std", text)


def outliers_note(fitted: FittedModel, k: int, outliers: Outliers) -> Note:
    count = len(outliers.rows)
    points = [_point(fitted, k, row) for row in outliers.rows[:_MOST_POINTS_SHOWN]]
    while len(points) > 1 and sum(map(len, points)) > _LONGEST_LIST:
        points.pop()
    where = "; ".join(points) + (f"; and {count - len(points):,} more" * (count > len(points)))
    deciding = outliers.pull > DECIDING_PULL
    if count == 1:
        verdict = "decides much of the fit" if deciding else "is far off the fit"
        text = f"One point {verdict}: {where}. Check this outlier"
    else:
        sample = fitted.summary.sample
        assert sample is not None
        among = f" of {len(sample.x):,} sampled" * (len(sample.x) < fitted.summary.tally.n)
        pull = ", and decide much of the fit" * deciding
        verb = "are" if outliers.certain else "may be"
        text = f"{count:,} points{among} {verb} outliers{pull}: {where}. Check them"
    return Note("outliers", f"{text}, or {_refit(fitted, _MM)}.")


def unseen_outliers_note(fitted: FittedModel) -> Note:
    return Note(
        "outliers",
        "A few rows with very large residuals make up most of the error. Find these outliers with "
        f"diagnostics, or {_refit(fitted, _MM)}.",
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
    what = "target less offset" if fitted.reader.offset else "target"
    return f"{where} with {what} {sample.y[row, k]:.6g}"


def _refit(fitted: FittedModel, option: str) -> str:
    """Each of these options takes one target, and excludes some others."""
    alone = " this target alone" if len(fitted.solution.rss) > 1 else ""
    noise = fitted.noise
    excluded = None
    if fitted.solution.precisions is not None:
        excluded = "the prior"
    elif fitted.solution.sparsity:
        excluded = "the lasso"
    elif option.startswith("noise") and noise.loss:
        excluded = "the loss"
    elif option.startswith("loss") and (noise.variance or noise.correlation):
        excluded = "the noise model"
    return f"fit{alone} with {option}" + (f" in place of {excluded}" if excluded else "")
