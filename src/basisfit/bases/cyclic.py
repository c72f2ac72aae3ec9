"""The cyclic smooth, which `Smooth(period=...)` becomes when it is learned."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from basisfit.bases.base import Basis, Names, Roughness, SummedFeature, Survey
from basisfit.bases.constant import OmitsConstant
from basisfit.bases.domain import checked_period
from basisfit.bases.expression import Curve, Expression, Number, Piece, call
from basisfit.bases.spline import MAX_SPLINES, Spline
from basisfit.checks import whole_number
from basisfit.errors import BasisfitError
from basisfit.numerics import Array

FIRST_SIZE = 47  # With the constant, 48: knots then fall on whole hours, months and quarters.
_LEAST_SIZE = 11
_MOST_SIZE = 383
_ROWS_PER_FUNCTION = 3
_PHASE_DIGITS = 6  # Phases that agree to these are one.


@dataclass(frozen=True, repr=False)
class Cyclic(OmitsConstant, SummedFeature):
    """n + 1 B-splines on even knots round a circle. The first gives way to the intercept."""

    n: int
    period: float
    degree: int = 3
    with_constant: bool = field(default=False, repr=False)
    is_open: bool = field(default=False, repr=False)  # n was left to the fit.

    smooths = True
    extrapolates_badly = False

    def __post_init__(self) -> None:
        self._settle(
            n=whole_number("n", self.n, Spline(self.degree, self.degree).degree, MAX_SPLINES),
            period=checked_period(self.period),
        )

    @staticmethod
    def suited_to(values: Array, period: float, most: int) -> "Cyclic":
        """With no more functions than the rows afford, and no knots closer than the phases are."""
        phases = np.unique(np.round(values / period % 1, _PHASE_DIGITS) % 1)
        if len(phases) == 1:
            raise BasisfitError(
                f"Every row falls at the same point of the period {period:g}, so no cycle can be "
                "seen. Give the period in the input's own units, which for dates are days."
            )
        resolved = round(1 / np.diff(phases, append=phases[0] + 1).min()) - 1
        affordable = max(len(values) // _ROWS_PER_FUNCTION, _LEAST_SIZE)
        return Cyclic(max(min(most, affordable, resolved), 3), period, is_open=True)

    @property
    def label(self) -> str:
        return "cycle"

    @property
    def size(self) -> int:
        return self.n + self.with_constant

    @property
    def reach(self) -> int:
        return self.degree + 1

    @cached_property
    def _unrolled(self) -> Spline:
        """Its knots pass both ends of a period, so that its B-splines within it are all alike."""
        steps = np.arange(-self.degree, self.n + self.degree + 2)
        knots = steps / (self.n + 1) * self.period
        return Spline(degree=self.degree, knots=knots, with_constant=True)

    @cached_property
    def _columns(self) -> Array:
        """Our column for each of the unrolled spline's."""
        return np.arange(self._unrolled.size) % (self.n + 1) - (not self.with_constant)

    def term_name(self, inputs: Names) -> str:
        return f"s({inputs[0]}, period={self.period:g})"

    def full_name(self, inputs: Names) -> str:
        return f"s({inputs[0]}, {self.n}, period={self.period:g})"

    def value_names(self, term: str) -> list[str]:
        return [f"{term}[{index}]" for index in range(1 - self.with_constant, self.n + 1)]

    def grown(self, inputs: Names, survey: Survey) -> Basis:
        if not self.is_open:
            return self
        most = min(2 * self.n + 1, _MOST_SIZE)
        larger = Cyclic.suited_to(survey.sample(inputs)[:, 0], self.period, most)
        return replace(self, n=max(self.n, larger.n))

    def entries(self, x: Array) -> tuple[Array, Array]:
        columns, values = self._unrolled.entries(np.mod(x, self.period))
        return self._columns[columns], values

    def differentiate(self, x: Array, wrt: int, order: int) -> Array:
        unrolled = self._unrolled.differentiate(np.mod(x, self.period), wrt, order)
        return unrolled @ (self._columns[:, None] == np.arange(self.size))

    def highest_frequency(self) -> float:
        return (self.n + 1) / 2 / self.period

    def breakpoints(self) -> tuple[float, ...]:
        """Those of the first period."""
        return self._unrolled.breakpoints()[self.degree : -self.degree]

    def penalties(self) -> list[Roughness]:
        """Squared second differences round the circle: Eilers and Marx (1996), Stat. Sci. 11.

        They are circulant, so Hartley's waves, cos + sin, make them diagonal.
        """
        count = self.n + 1
        angles = 2 * np.pi / count * np.arange(count)
        phases = np.outer(angles, np.arange(count - self.size, count))
        waves = (np.cos(phases) + np.sin(phases)) / count
        gains = np.square(np.sin(angles[1:] / 2) / np.sin(np.pi / count))
        return [Roughness(gains[:, None] * waves[1:], waves[: int(self.with_constant)])]

    def summed(
        self, weights: Sequence[float], inputs: Sequence[Expression], most_height: float
    ) -> Expression:
        unrolled = self._unrolled.pieces(np.append(weights, 0.0)[self._columns].tolist())
        first, *inner, after = unrolled[self.degree + 1 : -self.degree]
        ends = [Piece(piece.origin, piece.coefficients[:2]) for piece in (first, after)]
        phase = call("modulo", inputs[0], Number(self.period))
        return Curve.of(phase, self.breakpoints(), [ends[0], first, *inner, ends[1]], most_height)
