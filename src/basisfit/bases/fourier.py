"""Sines and cosines."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from basisfit.bases.base import Basis, Feature, Names, Survey
from basisfit.checks import AUTO, positive_number, size_or_auto
from basisfit.errors import BasisfitError, listing
from basisfit.numerics import EPSILON, Array

_ROUNDINGS = 4  # Of x and the period, as when hours are counted in days.
_MOST_DOUBT = 1e-7  # Of a period.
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

    def full_name(self, inputs: Names) -> str:
        return f"fourier({', '.join(inputs)}, {self.order}, period={self.period:g})"

    def auto_sizes(self, inputs: Names) -> list[int]:
        return [*range(1, 13), 15, 20, 25] if self.order == AUTO else []

    def learn(self, inputs: Names, survey: Survey) -> Basis:
        return self._on_each(inputs, survey) if len(inputs) > 1 else self

    def values(self, x: Array) -> Array:
        angles = 2 * np.pi * self._phases(x[:, 0])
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

    def _phases(self, x: Array) -> Array:
        """The fraction of a period, snapped to j / m where only the rounding of x keeps it off.

        At m samples a period, harmonics from m / 2 up are aliased. Their columns must then be
        dependent, and not differ by rounding noise that a huge coefficient would fit.
        """
        phases = np.fmod(x, self.period) / self.period  # fmod is exact.
        doubt = np.minimum(np.abs(x) * (_ROUNDINGS * EPSILON / self.period), _MOST_DOUBT)
        for samples in range(self.order + 1, 2 * self.order + 1):  # Any smaller m divides one.
            nearest = np.rint(phases * samples) / samples
            np.copyto(phases, nearest, where=np.abs(phases - nearest) <= doubt)
        return phases

    def value_names(self, term: str) -> list[str]:
        return [f"{term}[{wave}{k}]" for k in range(1, self.order + 1) for wave in ("sin", "cos")]
