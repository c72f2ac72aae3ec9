"""Sines and cosines."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from basisfit.bases.base import Basis, Feature, Names, Survey
from basisfit.bases.basis import Size
from basisfit.bases.domain import checked_period
from basisfit.bases.expression import Expression, Number, call, product
from basisfit.checks import AUTO, size_or_auto
from basisfit.numerics import EPSILON, Array

_MAX_ORDER = 5000
_AUTO_ORDERS = (*range(1, 13), 15, 20, 25)
_ROUNDINGS = 4  # How often x and the period may have been rounded, as when hours become days.
_DECIMAL_STEPS = 1e9
_MOST_DECIMAL_SNAP = 3e-12  # In periods: enough for calendar years.
_MOST_SNAP = 1e-7  # The furthest that a phase is moved, in periods.
_ERROR_PER_HARMONIC = 2e-15  # Rounding that each step of the recurrence adds.


@dataclass(frozen=True, repr=False)
class Fourier(Feature):
    """sin(2π k x / period) and cos(2π k x / period), for k = 1 … order.

    Parameters
    ----------
    order : int or "auto"
        The number of harmonics. With "auto", the fit chooses it.
    period : float or str
        In the units of x. For dates, which are counted in days, it may be text such as "1y",
        "1w" or "12h".

    Examples
    --------
    >>> hour = np.arange(48.0)
    >>> y = 10 + 3 * np.sin(2 * np.pi * hour / 24) + np.cos(2 * np.pi * hour / 24)
    >>> bf.fit(hour, y, bf.Fourier(1, period=24)).coef.round(6).tolist()
    [10.0, 3.0, 1.0]
    """

    order: Size
    period: float | str

    formula_name = "fourier"
    formula_arguments = ("order", "period")
    size_name = "order"
    extrapolates_badly = False

    def __post_init__(self) -> None:
        self._settle(
            order=size_or_auto("order", self.order, 1, _MAX_ORDER),
            period=checked_period(self.period),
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
        return list(_AUTO_ORDERS) if self.order == AUTO else []

    def learn(self, inputs: Names, survey: Survey) -> Basis:
        return self._on_each(inputs, survey) if len(inputs) > 1 else self

    def values(self, x: Array) -> Array:
        angles = 2 * np.pi * self._phases(x[:, 0])
        harmonics = self._harmonics()
        values = np.empty((len(harmonics), 2, len(x)))
        sine, cosine = values[0] = np.sin(angles), np.cos(angles)
        for k in range(1, len(harmonics)):  # By the angle-sum identities.
            last_sine, last_cosine = values[k - 1]
            values[k, 0] = last_sine * cosine + last_cosine * sine
            values[k, 1] = last_cosine * cosine - last_sine * sine
        # At whole fractions of the period a sine is 0, and its rounding must not pass for a signal.
        values[np.abs(values) < _ERROR_PER_HARMONIC * harmonics[:, None, None]] = 0.0
        return values.reshape(self.size, len(x)).T

    def differentiate(self, x: Array, wrt: int, order: int) -> Array:
        # Each derivative multiplies cos + i sin by i times the angular frequency.
        values = self.values(x)
        factors = 1j**order * (2 * np.pi / float(self.period) * self._harmonics()) ** order
        waves = (values[:, 1::2] + 1j * values[:, ::2]) * factors
        return np.stack([waves.imag, waves.real], axis=-1).reshape(values.shape)

    def expression(self, index: int, inputs: Sequence[Expression], tolerance: float) -> Expression:
        period = float(self.period)
        angular_frequency = Number(2 * np.pi / period * (index // 2 + 1))
        within = call("remainder", inputs[0], Number(period))
        return call("cos" if index % 2 else "sin", product(angular_frequency, within))

    def highest_frequency(self) -> float:
        return int(self.order) / float(self.period)

    def _harmonics(self) -> Array:
        return np.arange(1, int(self.order) + 1)

    def _phases(self, x: Array) -> Array:
        """The fraction of a period, snapped to j / m where only the rounding of x keeps it off.

        At m samples a period, harmonics from m / 2 up are aliased. Their columns must then be
        dependent, and not differ by rounding noise that a huge coefficient would fit.
        """
        period = float(self.period)
        phases = np.fmod(x, period) / period  # fmod is exact.
        rounding = np.minimum(np.abs(x) * (_ROUNDINGS * EPSILON / period), _MOST_SNAP)
        snapped = phases.copy()

        def snap(samples: float, reach: Array) -> None:
            nearest = np.rint(phases * samples) / samples
            np.copyto(snapped, nearest, where=np.abs(phases - nearest) <= reach)

        # Times written to a few decimals recur too, but a coarse x is near such a time by chance.
        snap(period * _DECIMAL_STEPS, np.where(rounding < _MOST_DECIMAL_SNAP, rounding, 0.0))
        for samples in range(int(self.order) + 1, self.size + 1):  # Any smaller m divides one.
            snap(samples, rounding)
        return snapped

    def value_names(self, term: str) -> list[str]:
        return [f"{term}[{wave}{k}]" for k in self._harmonics() for wave in ("sin", "cos")]
