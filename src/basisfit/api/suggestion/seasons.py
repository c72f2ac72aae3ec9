"""A daily, weekly or yearly season in a date column.

Each harmonic's power is compared with that at the frequencies beside it, as in Whittle's (1952) test.
Noise that drifts has as much power there, so it is not taken for a season.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import fdtrc

from basisfit.api.suggestion.columns import Profile
from basisfit.api.suggestion.screening import Screen, powers, squares
from basisfit.numerics import Array

_LEAST_CYCLES = 1.9
_LEAST_STEPS = 3  # From one row's time to the next, in a cycle.
_NEIGHBOURS = 10
_SEASON_LEVEL = 1e-3
_HARMONIC_LEVEL = 1e-2
_MOST_TREND = 3  # The degree that is taken out first.
_RESOLVED = 0.05  # The least mean square of any mix of the harmonics; even phases give 0.5.


class _Period(NamedTuple):
    text: str
    length: float  # In the column's units.
    most_order: int


# The seventh harmonic of a week is a day.
_OF_DATES = (_Period('"1d"', 1.0, 8), _Period('"7d"', 7.0, 6), _Period('"1y"', 365.25, 6))
_OF_YEARS = (_Period("1", 1.0, 6),)


class Season(NamedTuple):
    term: str
    columns: Array


def seasons(date: Profile, others: list[Array], y: Array, most_columns: int) -> list[Season]:
    """`others` are the centred columns of the other terms, which may explain the season already."""
    times = date.values - date.values.min()
    step = np.median(np.diff(date.levels))
    found: list[Season] = []
    for period in _OF_DATES if date.kind == "date" else _OF_YEARS:
        turns = times / period.length
        if turns.max() < _LEAST_CYCLES or period.length < _LEAST_STEPS * step:
            continue
        trend = powers(date, int(np.clip(turns.max() - 1, 1, _MOST_TREND)))
        known = Screen([*others, trend, *(each.columns for each in found)], len(y))
        most = min(period.most_order, most_columns // 2)
        waves = [_wave(order * turns) for order in range(1, most + 1)]
        if order := _order(_resolved(waves, known), known.residuals(y), turns):
            term = f"fourier({date.term}, {order}, period={period.text})"
            found.append(Season(term, np.hstack(waves[:order])))
            most_columns -= 2 * order
    return found


def _wave(turns: Array) -> Array:
    columns = np.column_stack([np.sin(2 * np.pi * turns), np.cos(2 * np.pi * turns)])
    return columns - columns.mean(axis=0)


def _resolved(waves: list[Array], known: Screen) -> list[Array]:
    """What the other terms leave of each harmonic, up to the first that the rows cannot tell apart."""
    harmonics: list[Array] = []
    for wave in map(known.residuals, waves):
        columns = np.hstack([*harmonics, wave])
        if np.linalg.eigvalsh(columns.T @ columns)[0] < _RESOLVED * len(wave):
            break
        harmonics.append(wave)
    return harmonics


def _order(harmonics: list[Array], rest: Array, turns: Array) -> int:
    """0 where there is no season."""
    if not harmonics:
        return 0
    waves = np.hstack(harmonics)
    coef = np.linalg.lstsq(waves, rest)[0]
    noise = rest - waves @ coef
    cycles = turns.max()
    # Whole turns over the span, but for those that fall on another harmonic or on the trend.
    steps = np.arange(1, 4 * _NEIGHBOURS) / cycles
    steps = steps[np.abs(steps - steps.round()) * cycles > 0.5]
    offsets = np.column_stack([-steps, steps]).ravel()
    p_values = []
    for order, wave in enumerate(harmonics, 1):
        power = squares(wave @ coef[2 * order - 2 : 2 * order])
        beside = (order + offsets[(order + offsets) * cycles > 0.5])[:_NEIGHBOURS]
        background = np.mean([_power(_wave(each * turns), noise) for each in beside])
        p_values.append(fdtrc(2, 2 * len(beside), power / background))
    if not np.min(p_values) < _SEASON_LEVEL / len(p_values):
        return 0
    return int(np.flatnonzero(np.less(p_values, _HARMONIC_LEVEL))[-1]) + 1


def _power(wave: Array, values: Array) -> float:
    return squares(wave @ np.linalg.lstsq(wave, values)[0])
