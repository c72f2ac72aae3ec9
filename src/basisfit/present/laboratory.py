"""What a laboratory hands in with a small calibration, as text and tables."""

from collections.abc import Callable
from itertools import groupby
from math import floor, isfinite, log10
from typing import NamedTuple

import numpy as np

from basisfit.errors import BasisfitError
from basisfit.inference.calibration.standards import Standards, back_calculated, standards_of
from basisfit.inference.questions.detection import detection_limit
from basisfit.inference.questions.replicates import lack_of_fit
from basisfit.inference.statistics import Statistics
from basisfit.numerics import Array
from basisfit.present.table import fixed, significant
from basisfit.tabulate import of_target

_Table = list[list[str]]

_LEAST_R2 = 0.8  # Below it, a reading says too little about x for the fit to be a calibration.
_WORST_RECOVERY = 25  # In percent, off the stated value.
_NEAR_BLANK = 0.5  # The lowest standard, as a share of the highest, for a detection limit.
_CHANCE = 0.05
_MOST_CORRELATED = 12
_MOST_DECIMALS = 12


class Laboratory(NamedTuple):
    standards: Standards
    found: Array | None  # The back-calculated x, if the curve is monotone.
    results: list[str]  # Lack of fit and detection limits, or why there are none.
    concerns: list[str]
    levels: _Table  # A row for each set of replicates, if there are any.
    rows: _Table
    correlation: _Table


def laboratory(fit: Statistics, k: int) -> Laboratory | None:
    """None unless the fit is a small calibration."""
    standards = standards_of(fit.internals, k)
    if (
        standards is None
        or fit.internals.solution.sparsity
        or not of_target(fit.r2, k) >= _LEAST_R2
    ):
        return None
    verdict, lacks_fit = _lack_of_fit(fit, k, standards)
    try:
        found = back_calculated(fit.internals, k, standards)
        results = [verdict, *_detection_limits(fit, k, standards)]
    except BasisfitError as error:
        found = None
        results = [verdict, f"Nothing is back-calculated. {error}".removesuffix(".")]
    if found is not None and not _has_replicates(standards) and _recovers_badly(standards, found):
        return None
    return Laboratory(
        standards=standards,
        found=found,
        results=results,
        concerns=[f"{verdict}. Try a more flexible curve, or a narrower range."] * lacks_fit,
        levels=[] if found is None else _levels(standards, found),
        rows=[] if found is None else _rows(standards, found, fit.targets[k]),
        correlation=_correlation(fit, k),
    )


def _recovers_badly(standards: Standards, found: Array) -> bool:
    """On logarithms, a survey's loose relation can have the R-squared of a calibration."""
    misses = np.abs(recovery(standards, found) - 100)
    return bool(standards.x.min() > 0 and np.mean(misses > _WORST_RECOVERY) > 1 / 2)


def _lack_of_fit(fit: Statistics, k: int, standards: Standards) -> tuple[str, bool]:
    if not _has_replicates(standards):
        return "No test for lack of fit: no standard has replicates", False
    if fit.noise.correlation or fit.noise.loss:
        return "No test for lack of fit: it needs least squares on independent rows", False
    try:
        with np.errstate(all="ignore"):
            test = lack_of_fit(fit.internals, standards.rows)
    except BasisfitError as error:
        return f"No test for lack of fit. {error}".removesuffix("."), False
    df, dof, f, p = (of_target(each, k) for each in test)
    if np.isnan(p):
        return "No test for lack of fit: the replicates do not differ", False
    chance = "p < 0.001" if p < 0.001 else f"p = {p:.3f}"
    figures = f"F = {f:.3g} on {df:.3g} and {dof:g} degrees of freedom, {chance}"
    if p < _CHANCE:
        return f"Lack of fit: the curve misses the replicates' means ({figures})", True
    return f"No evidence of lack of fit ({figures})", False


def _has_replicates(standards: Standards) -> bool:
    return len(set(zip(standards.setting, standards.x, strict=True))) < len(standards.x)


def _detection_limits(fit: Statistics, k: int, standards: Standards) -> list[str]:
    if not 0 <= standards.x.min() <= _NEAR_BLANK * standards.x.max():
        return []
    lines = []
    for given in standards.settings:
        try:
            with np.errstate(all="ignore"):
                limit = detection_limit(
                    fit.internals, _CHANCE, _CHANCE, replicates=1, given=given, target=k
                )
        except BasisfitError as error:
            return [f"No detection limit. {error}".removesuffix(".")]
        decision, detection = (
            f"{standards.name} = {significant(x, 3)}"
            if isfinite(x)
            else "past the highest standard"
            for x in (limit.decision, limit.detection)
        )
        where = "".join(f", at {name} = {level}" for name, level in given.items())
        lines.append(f"Decision limit {decision}; detection limit {detection}{where}")
    blank = " The noise of a blank is taken to be the lowest standard's." * bool(standards.x.min())
    method = (
        f"These limits are for one reading, from the prediction band, with a {_CHANCE:.0%} chance of "
        f"each error.{blank}"
    )
    return [*lines, method.removesuffix(".")]


def recovery(standards: Standards, found: Array) -> Array:
    """In percent. A blank has none."""
    return 100 * found / np.where(standards.x == 0, np.nan, standards.x)


def _to_the_scatter(misses: Array) -> Callable[[float], str]:
    """Writes a value down to the second digit of the smaller misses."""
    sizes = np.abs(misses[np.isfinite(misses) & (misses != 0)])
    decimals = 1 - floor(log10(np.quantile(sizes, 0.25))) if len(sizes) else 0
    if decimals > _MOST_DECIMALS:
        return lambda value: significant(value, 6)
    return lambda value: fixed(value, max(decimals, 0))


def _labels(standards: Standards, row: int) -> list[str]:
    return [*standards.settings[standards.setting[row]].values(), f"{standards.x[row]:.10g}"]


def _rows(standards: Standards, found: Array, target: str) -> _Table:
    as_y = _to_the_scatter(standards.residuals)
    as_x = _to_the_scatter(found - standards.x)
    shares = recovery(standards, found)
    header = [target, "fitted", "residual", "back-calculated", "recovery, %"]
    body = (
        [
            *_labels(standards, row),
            f"{y:.8g}",
            as_y(y - residual),
            as_y(residual),
            as_x(found[row]),
            fixed(shares[row], 1),
        ]
        for row, (y, residual) in enumerate(zip(standards.y, standards.residuals, strict=True))
    )
    return [[*standards.settings[0], standards.name, *header], *body]


def _levels(standards: Standards, found: Array) -> _Table:
    if not _has_replicates(standards):
        return []
    as_x = _to_the_scatter(found - standards.x)
    shares = recovery(standards, found)
    header = ["replicates", "mean back-calculated", "mean recovery, %", "CV, %"]
    table = [[*standards.settings[0], standards.name, *header]]
    for labels, run in groupby(range(len(found)), lambda row: _labels(standards, row)):
        rows = list(run)
        mean_share = shares[rows].mean()
        variation = 100 * shares[rows].std(ddof=1) / abs(mean_share) if len(rows) > 1 else np.nan
        figures = [as_x(found[rows].mean()), fixed(mean_share, 1), fixed(variation, 1)]
        table.append([*labels, str(len(rows)), *figures])
    return table


def _correlation(fit: Statistics, k: int) -> _Table:
    if fit.internals.model.smooths or not 1 < len(fit.names) <= _MOST_CORRELATED:
        return []
    cov = np.atleast_3d(fit.cov)[..., k]
    with np.errstate(all="ignore"):
        errors = np.sqrt(np.diag(cov))
        matrix = cov / errors / errors[:, None]
    gaps = 1 - np.abs(np.tril(matrix, -1))
    if not (gaps > 0).all():
        return []
    # With enough digits to tell each from 1.
    decimals = min(max(3, 1 - floor(log10(gaps.min()))), _MOST_DECIMALS)
    body = (
        [name, *(fixed(value, decimals) if j <= i else "" for j, value in enumerate(matrix[i]))]
        for i, name in enumerate(fit.names)
    )
    return [["", *fit.names], *body]
