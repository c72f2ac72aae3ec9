"""Sines and cosines."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from basisfit.bases.base import Basis, Feature, Names, Survey
from basisfit.checks import AUTO, positive_number, size_or_auto
from basisfit.errors import BasisfitError, listing
from basisfit.numerics import Array

_DAYS = {
    "y": 365.25,
    "mo": 365.25 / 12,
    "w": 7,
    "d": 1,
    "h": 1 / 24,
    "min": 1 / 1440,
    "s": 1 / 86400,
}


@dataclass(frozen=True, repr=False)
class Fourier(Feature):
    """sin(2π k x / period) and cos(2π k x / period), for k = 1 … order.

    For dates, which are counted in days, the period may be text such as "1y", "1w" or "12h".
    """

    order: Any
    period: Any

    size_name = "order"
    extrapolates_badly = False

    def __post_init__(self) -> None:
        period = self.period
        if isinstance(period, str):
            match = re.fullmatch(rf"([0-9]*\.?[0-9]+) ?({'|'.join(_DAYS)})", period)
            if match is None:
                raise BasisfitError(
                    f"period is {period!r}; give a number, with one of {listing(_DAYS)} for dates."
                )
            period = float(match[1]) * _DAYS[match[2]]
        self._settle(
            order=size_or_auto("order", self.order, 1, 5000),
            period=positive_number("period", period),
        )

    @property
    def label(self) -> str:
        return "fourier"

    @property
    def size(self) -> int:
        return int(2 * self.order)

    def auto_sizes(self, inputs: Names) -> list[int]:
        return [*range(1, 13), 15, 20, 25] if self.order == AUTO else []

    def learn(self, inputs: Names, survey: Survey) -> Basis:
        return self._on_each(inputs, survey) if len(inputs) > 1 else self

    def values(self, x: Array) -> Array:
        angles = np.fmod(x[:, 0], self.period) * (2 * np.pi / self.period)  # fmod is exact.
        values = np.empty((self.order, 2, len(x)))
        sine, cosine = values[0] = np.sin(angles), np.cos(angles)
        for k in range(1, self.order):
            last_sine, last_cosine = values[k - 1]
            values[k] = (
                last_sine * cosine + last_cosine * sine,
                last_cosine * cosine - last_sine * sine,
            )
        # At whole fractions of the period a sine is 0, and its rounding must not pass for a signal.
        values[np.abs(values) < 2e-15 * np.arange(1, self.order + 1)[:, None, None]] = 0.0
        return values.reshape(self.size, len(x)).T

    def value_names(self, term: str) -> list[str]:
        return [f"{term}[{wave}{k}]" for k in range(1, self.order + 1) for wave in ("sin", "cos")]
