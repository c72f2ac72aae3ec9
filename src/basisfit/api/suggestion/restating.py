"""Inputs that only restate the target: its other units, its logarithm, its classes, or its parts."""

import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from basisfit.api.suggestion.columns import Profile
from basisfit.api.suggestion.screening import Screen, squares
from basisfit.errors import listing
from basisfit.numerics import Array
from basisfit.numerics.statistics import doubled_ranks

_ROWS = 400  # An identity shows in few rows.
_LEAST_SPARE_ROWS = 5
_CLOSE = 1e-3  # The share of the target's variance that a rounded identity may leave.
_ROUNDING = 0.75  # Of the last digit: half of it, and some for the error of the fitted line.
_SINGLE_PRECISION = 2e-6
_MOST_DECIMALS = 10
_MONOTONE = 0.9  # A rank correlation that makes a transform worth trying.
_KIN = 0.97  # One that, between namesakes, is enough.
_MATERIAL = 0.02  # The least share of the target's deviation that one of its parts has.
_SAME_COEFFICIENT = 0.03
_LEAST_ROWS_TO_CUT = 20
# A gap between classes that passes either of these is an effect, and no cut.
_WIDEST_CUT = 0.2  # Of their range.
_CUT_SPACINGS = 5  # Of their rows.


def _same(values: Array) -> Array:
    return values


_TRANSFORMS: tuple[Callable[[Array], Array], ...] = (
    _same,
    np.log,
    np.log1p,
    np.exp,
    np.expm1,
    np.sqrt,
    np.square,
    np.reciprocal,
)


class Restatements(NamedTuple):
    reasons: dict[str, str]  # Why each such input is one.
    is_sure: bool  # One is so plain that it cannot be the relation that the table was made to find.


def restatements(target: Profile, inputs: list[Profile]) -> Restatements:
    """All of the columns have every row."""
    rows = np.unique(np.linspace(0, len(target.values) - 1, _ROWS + len(inputs)).astype(np.intp))
    y = target.values[rows]
    reasons: dict[str, str] = {}
    is_sure = False
    if not np.ptp(y):
        return Restatements(reasons, is_sure)
    numbers = {p.name: p.values[rows] for p in inputs if not p.is_category}
    ranks = _ranks(y)
    for name, x in numbers.items():
        agreement = abs(_ranks(x) @ ranks)
        if agreement > _MONOTONE:
            is_exact = _is_transform(y, x)
            is_kin = _are_namesakes(name, target.name)
            if is_exact or (is_kin and agreement > _KIN):
                reasons[name] = f"restates {target.name}"
                is_sure |= is_exact and is_kin
    for p in inputs:
        if p.name not in reasons and _is_cut(p, target):
            reasons[p.name] = f"sorts {target.name} into classes"
    while found := _parts(y, {name: x for name, x in numbers.items() if name not in reasons}):
        why = f"is one of {listing(found.names)}, from which {target.name} is worked out"
        reasons |= dict.fromkeys(found.names, why)
        is_sure |= found.is_sure
    return Restatements(reasons, is_sure)


def _ranks(values: Array) -> Array:
    """Centred and of unit length, so that two have Spearman's correlation for their product."""
    ranks = doubled_ranks(values)
    centred = ranks - ranks.mean()
    return centred / (np.linalg.norm(centred) or 1)


def _are_namesakes(first: str, second: str) -> bool:
    """Such as wage and lwage, or height_cm and height_in."""
    words = [re.findall(r"[^\W_]+", name.casefold()) or [name] for name in (first, second)]
    short, long = sorted(map("".join, words), key=len)
    shares_stem = words[0][0] == words[1][0] and len(words[0][0]) > 2
    return shares_stem or (len(short) > 1 and short in long)


def _last_digit(values: Array) -> float:
    for decimals in range(_MOST_DECIMALS):
        if (values.round(decimals) == values).all():
            return 10.0**-decimals
    return 0.0


def _is_exact(y: Array, residuals: Array) -> bool:
    """To the digits that y was written with. A calibration is close, but not so close."""
    allowed = _ROUNDING * _last_digit(y) + _SINGLE_PRECISION * np.abs(y).max()
    return _is_close(y, residuals) and bool(np.abs(residuals).max() <= allowed)


def _is_close(y: Array, residuals: Array) -> bool:
    return squares(residuals) < _CLOSE * squares(y - y.mean())


def _is_transform(y: Array, x: Array) -> bool:
    """Whether either is a straight function of a usual transform of the other."""
    if len(y) < 2 + _LEAST_SPARE_ROWS:
        return False
    for transform in _TRANSFORMS:
        for result, source in ((y, transform(x)), (x, transform(y))):
            source = source - source.mean()
            centred = result - result.mean()
            residuals = centred - source * (source @ centred / (source @ source))
            if _is_exact(result, residuals) and (result is y or _is_rounded(x, residuals)):
                return True
    return False


def _is_rounded(values: Array, residuals: Array) -> bool:
    """Rounding fills its last digit. A calibration's round standards are far closer than that."""
    return bool(np.abs(residuals).max() >= _last_digit(values) / 4 or not _last_digit(values))


def _is_cut(each: Profile, target: Profile) -> bool:
    """Whether its values name the target's, or mark off ranges of it that touch without overlapping."""
    y = target.values
    if len(y) < max(_LEAST_ROWS_TO_CUT, 4 * each.distinct):
        return False
    codes = each.codes
    lows = np.full(each.distinct, np.inf)
    highs = -lows
    np.minimum.at(lows, codes, y)
    np.maximum.at(highs, codes, y)
    if (lows == highs).all():
        return each.is_category
    order = np.lexsort((highs, lows))
    gaps = lows[order][1:] - highs[order][:-1]
    reaches = ((highs - lows) * np.minimum(_WIDEST_CUT, _CUT_SPACINGS / np.bincount(codes)))[order]
    allowed = np.maximum(np.maximum(reaches[1:], reaches[:-1]), np.diff(target.levels).min())
    return bool((gaps >= 0).all() and np.median(gaps / allowed) <= 1 + 1e-9)


class _Parts(NamedTuple):
    names: list[str]
    is_sure: bool


def _parts(y: Array, numbers: dict[str, Array]) -> _Parts | None:
    """Those of which y is the sum, the mean, the product or the ratio, or its logarithm is."""
    logs = {name: np.log(x) for name, x in numbers.items() if x.min() > 0}
    forms = [(y, numbers), (y, logs)]
    if y.min() > 0:
        forms.append((np.log(y), logs))
    for result, columns in forms:
        if len(columns) < 2:
            continue
        screen = Screen([(x - x.mean())[:, None] for x in columns.values()], len(y))
        residuals = screen.residuals(result)
        if screen.dof < _LEAST_SPARE_ROWS or not _is_close(result, residuals):
            continue
        names = np.array(list(columns))[screen.kept]
        sizes = np.abs(screen.coef(result))
        material = sizes * [columns[name].std() for name in names] > _MATERIAL * result.std()
        sizes = sizes[material]
        if len(sizes) < 2:
            continue
        plain = [1, 1 / len(sizes)] if columns is numbers else [sizes.round().clip(1, 2)]
        is_plain = any((np.abs(sizes / each - 1) < _SAME_COEFFICIENT).all() for each in plain)
        is_exact = _is_exact(result, residuals)
        if is_plain or is_exact:
            return _Parts(names[material].tolist(), is_plain and is_exact)
    return None
