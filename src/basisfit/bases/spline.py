"""B-splines, with and without a roughness penalty of their own."""

from dataclasses import KW_ONLY, dataclass, field, replace
from math import inf
from typing import Any

import numpy as np

from basisfit.bases.base import AUTO_COUNTS, Basis, LocalFeature, Names, Survey
from basisfit.bases.domain import Domain, checked_domain, domain_of, finite_numbers
from basisfit.checks import AUTO, size_or_auto, whole_number
from basisfit.errors import BasisfitError
from basisfit.numerics import Array, bsplines

MAX_SPLINES = 5000
_FIRST_SMOOTH_SIZE = 60
_EVEN_SHARE = 0.3  # Of a smooth's knots; the rest follow the data.


@dataclass(frozen=True, repr=False)
class Spline(LocalFeature):
    """n B-splines on evenly spaced knots, continued as a straight line outside them.

    The B-spline at the left end is left out, as the intercept takes its place. In a model with
    nothing else to carry the constant, it is kept.
    `knots` gives the breakpoints, both ends included, in place of n.
    """

    n: Any = None
    degree: int = 3
    _: KW_ONLY
    domain: Domain | None = None
    knots: Any = None
    with_constant: bool = field(default=False, repr=False)  # Set by the model, not by the user.

    def __post_init__(self) -> None:
        self._settle(
            degree=whole_number("degree", self.degree, 1, 7), domain=checked_domain(self.domain)
        )
        if self.knots is not None:
            knots = finite_numbers("knots", self.knots)
            count = knots.size + self.degree - 2
            if (
                knots.ndim != 1
                or len(knots) < 2
                or (np.diff(knots) <= 0).any()
                or str(self.n) not in ("None", str(count))
            ):
                raise BasisfitError(
                    f"knots is {self.knots!r}; give two or more rising numbers, and leave n out."
                )
            self._settle(n=count, knots=tuple(knots.tolist()))
        if self.n is not None or not self.smooths:
            self._settle(n=size_or_auto("n", self.n, self.degree, MAX_SPLINES))

    @property
    def label(self) -> str:
        return "spline"

    @property
    def size(self) -> int:
        return int(self.n or _FIRST_SMOOTH_SIZE) + self.with_constant

    def full_name(self, inputs: Names) -> str:
        return f"{self.label}({', '.join(inputs)}, {self.n})"

    def value_names(self, term: str) -> list[str]:
        return [f"{term}[{index}]" for index in range(not self.with_constant, self.n + 1)]

    def auto_sizes(self, inputs: Names) -> list[int]:
        return [count for count in AUTO_COUNTS if count >= self.degree and self.n == AUTO]

    def learn(self, inputs: Names, survey: Survey) -> Basis:
        if len(inputs) > 1:
            return self._on_each(inputs, survey)
        if self.knots is not None:
            return self
        return self._with_knots(
            np.linspace(*domain_of(inputs[0], self.domain, survey), self.size - self.degree + 2)
        )

    def _with_knots(self, knots: Array) -> Basis:
        return replace(self, n=None, knots=np.unique(knots))

    def local_values(self, x: Array) -> tuple[Array, Array]:
        first, values = bsplines.local_values(
            np.array(self.knots), self.degree, np.ascontiguousarray(x[:, 0])
        )
        return first - (not self.with_constant), values

    @property
    def reach(self) -> int:
        return self.degree + 1

    def cell_width(self) -> float:
        return inf

    def breakpoints(self) -> tuple[float, ...]:
        return tuple(self.knots)

    def roughness(self) -> tuple[Array, int]:
        root, free = bsplines.roughness(np.array(self.knots), self.degree)
        if not self.with_constant:
            return root, free
        # The B-splines sum to 1, so the first coefficient is a constant beneath the others' curve.
        above_first = np.hstack([-root.sum(axis=1, keepdims=True), root])
        return np.vstack([np.eye(1, self.size), above_first]), free + 1


@dataclass(frozen=True, repr=False)
class Smooth(Spline):
    """A cubic spline whose roughness is penalised, by a strength that the evidence chooses.

    Knots follow the data, and without `n` their number grows until it no longer limits the curve.
    With a `domain` they are evenly spaced, so that a stream can use them.
    """

    smooths = True

    def __post_init__(self) -> None:
        if isinstance(self.n, str) and self.n == AUTO:
            self._settle(n=None)
        super().__post_init__()

    @property
    def label(self) -> str:
        return "s"

    def learn(self, inputs: Names, survey: Survey) -> Basis:
        if len(inputs) > 1 or self.knots is not None or self.domain is not None:
            return super().learn(inputs, survey)
        sample = survey.sample(inputs)[:, 0]
        values = np.unique(np.append(sample, domain_of(inputs[0], None, survey)))
        size = self.n or min(self.size, max(len(sample) // 3, 10), len(values) - 1)
        intervals = max(size - self.degree + 1, 1)
        gaps = np.diff(values)
        shares = (1 - _EVEN_SHARE) / len(gaps) + _EVEN_SHARE * gaps / gaps.sum()
        # A wide gap holds at most part of an interval, so that every B-spline has data under it.
        edges = np.append(0, np.minimum(shares, max(0.4 / intervals, 1 / len(gaps))).cumsum())
        return self._with_knots(np.interp(np.linspace(0, edges[-1], intervals + 1), edges, values))
