"""B-splines, with and without a roughness penalty of their own."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from decimal import Decimal, localcontext
from itertools import pairwise
from math import inf
from typing import ClassVar, cast

import numpy as np

from basisfit.bases.base import AUTO_COUNTS, Basis, Names, PiecewiseFeature, Roughness, Survey
from basisfit.bases.basis import Size
from basisfit.bases.constant import OmitsConstant
from basisfit.bases.domain import Domain, checked_domain, checked_period, domain_of, finite_numbers
from basisfit.bases.expression import PRECISE, Piece
from basisfit.bases.shapes import Shapes, checked_shape
from basisfit.checks import AUTO, size_or_auto, whole_number
from basisfit.errors import BasisfitError
from basisfit.numerics import Array, bsplines

MAX_SPLINES = 5000
_MAX_DEGREE = 7
_FIRST_SMOOTH_SIZE = 60
_LEAST_SMOOTH_SIZE = 10  # However few the rows, if they have that many distinct values.
_MOST_SMOOTH_SIZE = 480
_ROWS_PER_FUNCTION = 3
_VALUES_PER_HALF = 2  # The fewest distinct values in each half of an interval that is split.
_GAP_RATIO = 4.5  # Over 4, so that the knots put in from a gap's two ends cannot meet.
_EVEN_SHARE = 0.3  # Of a smooth's knots; the rest follow the data.
_GAP_SHARE = 0.4  # The most of a knot interval that one gap in the data may count for.


@dataclass(frozen=True, repr=False)
class Spline(OmitsConstant, PiecewiseFeature):
    """B-splines on evenly spaced knots, continued as a straight line outside them.

    The B-spline at the left end is left out, as the intercept takes its place. In a model with
    nothing else to carry the constant, it is kept.

    Parameters
    ----------
    n : int or "auto", optional
        The number of functions. With "auto", the fit chooses it.
    degree : int, default 3
        From 1 to 7.
    domain : (float, float), optional
        The range for evenly spaced knots, in place of the data's. A stream needs it.
    knots : array_like, optional
        The breakpoints, both ends included, in place of n.
    shape : {"increasing", "decreasing", "convex", "concave"} or a list of two, optional
        What the curve is held to, everywhere in the data's range.

    Examples
    --------
    >>> x = np.linspace(0, 6, 50)
    >>> bf.fit(x, np.sin(x), bf.Spline(5)).basis.knots
    (0.0, 2.0, 4.0, 6.0)
    """

    n: Size | None = None
    degree: int = 3
    _: KW_ONLY
    domain: Domain | None = None
    knots: Sequence[float] | Array | None = None
    shape: Shapes = None
    with_constant: bool = field(default=False, repr=False)  # Set by the model, not by the user.

    formula_name = "spline"
    formula_arguments = ("n",)
    formula_keywords: ClassVar[tuple[str, ...]] = ("degree", "shape")
    takes_shape = True

    def __post_init__(self) -> None:
        self._settle(degree=whole_number("degree", self.degree, 1, _MAX_DEGREE))
        self._settle(domain=checked_domain(self.domain), shape=checked_shape(self.shape))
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
        first = 0 if self.with_constant else 1
        return [f"{term}[{index}]" for index in range(first, first + self.size)]

    def auto_sizes(self, inputs: Names) -> list[int]:
        return sorted({*range(1, self.degree), *AUTO_COUNTS}) if self.n == AUTO else []

    def sized(self, size: int) -> Basis:
        # Where the rows pin down no cubic, a parabola or a line is the spline that is left.
        return replace(self, n=size, degree=min(self.degree, size))

    def learn(self, inputs: Names, survey: Survey) -> Basis:
        if len(inputs) > 1:
            return self._on_each(inputs, survey)
        if self.knots is not None:
            return self
        low, high = domain_of(inputs[0], self.domain, survey)
        return self._with_knots(np.linspace(low, high, self.size - self.degree + 2))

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
        return cast(tuple[float, ...], self.knots)

    def differentiate(self, x: Array, wrt: int, order: int) -> Array:
        from scipy.interpolate import BSpline

        breaks = self.breakpoints()
        inside = np.clip(x[:, 0], breaks[0], breaks[-1])
        knots = np.pad(breaks, self.degree, mode="edge")
        splines = BSpline(knots, np.eye(len(breaks) + self.degree - 1), self.degree)
        derivatives = splines(inside, nu=order)[:, -self.size :]
        if order > 1:  # Outside the knots they are straight lines.
            derivatives[(x[:, 0] < breaks[0]) | (x[:, 0] > breaks[-1])] = 0.0
        return derivatives

    def penalties(self) -> list[Roughness]:
        """The integrated squared second derivative: O'Sullivan (1986), Statistical Science 1."""
        rows, free = bsplines.roughness(np.array(self.knots), self.degree)
        walk = rows[free:] @ bsplines.walk(np.array(self.knots), self.degree) if free else None
        if self.with_constant:
            # The B-splines sum to 1, so the first weight is a constant beneath the others' curve.
            above_first = np.hstack([-rows.sum(axis=1, keepdims=True), rows])
            rows = np.vstack([np.eye(1, self.size), above_first])
            free += 1
        return [Roughness(rows[free:], rows[:free], self._log_widths(), walk)]

    def _log_widths(self) -> Array:
        """The penalty has a row for each B-spline of the derivative: the mean gap around each."""
        window = np.convolve(np.ones(max(self.degree - 1, 1)), np.ones(3))
        gaps = np.pad(np.diff(self.breakpoints()), len(window) - 2, mode="edge")
        logs = np.log(np.convolve(gaps, window, mode="valid"))
        return logs - logs.mean()

    def pieces(self, weights: Sequence[float]) -> tuple[Piece, ...]:
        breaks = self.breakpoints()
        degree = self.degree
        knots = [Decimal(knot) for knot in np.pad(breaks, degree, mode="edge").tolist()]
        heights = [Decimal(c) for c in [0.0] * (not self.with_constant) + [*weights]]
        with localcontext(PRECISE):
            inner = [
                Piece(
                    start, _de_boor(knots[i + 1 : i + 2 * degree + 1], heights[i : i + degree + 1])
                )
                for i, start in enumerate(breaks[:-1])
            ]
            left = Piece(breaks[0], inner[0].coefficients[:2])
            right = Piece(breaks[-1], inner[-1].about(breaks[-1])[:2])
        return left, *inner, right


@dataclass(frozen=True, repr=False)
class Smooth(Spline):
    """A spline whose roughness is penalised, by a strength that the evidence (REML) chooses.

    It may bend sharply in places and stay stiff elsewhere, where the evidence for that is clear.
    Knots follow the data. On several inputs it is additive, with a strength for each.

    Parameters
    ----------
    n : int, optional
        The number of functions. By default it grows until it no longer limits the curve.
    degree : int, default 3
        From 1 to 7.
    domain : (float, float), optional
        The range for evenly spaced knots, in place of the data's. A stream needs it.
    knots : array_like, optional
        The breakpoints, both ends included, in place of n.
    shape : {"increasing", "decreasing", "convex", "concave"} or a list of two, optional
        What the curve is held to, everywhere in the data's range.
    period : float or str, optional
        Makes it cyclic. For dates it may be text such as "1y", as for `Fourier`.

    Examples
    --------
    >>> x = np.linspace(0, 6, 200)
    >>> y = np.sin(x) + np.random.default_rng(0).normal(0, 0.1, 200)
    >>> bool(abs(bf.fit(x, y, bf.Smooth()).predict(x) - np.sin(x)).max() < 0.1)
    True
    """

    _: KW_ONLY
    period: float | str | None = None
    # False in format 1, whose penalty it then keeps.
    centred: bool = field(default=True, repr=False)

    formula_name = "s"
    formula_keywords = ("period", "shape")
    smooths = True

    def __post_init__(self) -> None:
        if isinstance(self.n, str) and self.n == AUTO:
            self._settle(n=None)
        if self.period is not None:
            if self.knots is not None:
                raise BasisfitError("With a period the knots are even. Give n in place of knots.")
            if self.shape:
                raise BasisfitError("Only a flat cycle has a shape. Leave out shape or period.")
            self._settle(period=checked_period(self.period))
        super().__post_init__()

    @property
    def label(self) -> str:
        return "s"

    def learn(self, inputs: Names, survey: Survey) -> Basis:
        if len(inputs) > 1 or self.knots is not None or self.domain is not None:
            return super().learn(inputs, survey)
        sample = survey.sample(inputs)[:, 0]
        values = np.unique(np.append(sample, domain_of(inputs[0], None, survey)))
        affordable = max(len(sample) // _ROWS_PER_FUNCTION, _LEAST_SMOOTH_SIZE)
        size = int(self.n or min(self.size, affordable))
        if self.n is None and len(values) <= size + 1:
            return self._with_knots(_graded(values))
        intervals = max(size - self.degree + 1, 1)
        gaps = np.diff(values)
        shares = (1 - _EVEN_SHARE) / len(gaps) + _EVEN_SHARE * gaps / gaps.sum()
        # A wide gap holds at most part of an interval, so that every B-spline has data under it.
        edges = np.append(
            0, np.minimum(shares, max(_GAP_SHARE / intervals, 1 / len(gaps))).cumsum()
        )
        return self._with_knots(np.interp(np.linspace(0, edges[-1], intervals + 1), edges, values))

    def can_grow(self) -> bool:
        return self == Smooth(period=self.period, shape=self.shape)

    def grown(self, inputs: Names, survey: Survey) -> Basis:
        if self.domain:
            return self
        count = self.size - self.with_constant
        larger = min(2 * count, _MOST_SMOOTH_SIZE)
        values = np.unique(np.append(survey.sample(inputs), domain_of(inputs[0], None, survey)))
        if len(values) <= larger + 1:
            return self if count > len(values) else self._with_knots(_graded(values))
        return Smooth(larger, shape=self.shape).learn(inputs, survey) if larger > count else self

    def refined(self, inputs: Names, survey: Survey, crowded: Array) -> Basis:
        """Halve the intervals under the crowded B-splines, where they hold enough distinct values."""
        if self.domain:
            return self
        knots = np.array(self.knots)
        values = np.unique(survey.sample(inputs))
        under = np.convolve(crowded, np.ones(self.reach), mode="valid") > 0
        first = np.searchsorted(values, knots[:-1], side="right")
        counts = np.searchsorted(values, knots[1:]) - first
        split = under & (counts >= 2 * _VALUES_PER_HALF)
        if self.size + split.sum() > _MOST_SMOOTH_SIZE:
            return self
        twice = (2 * first + counts - 1)[split]  # Twice the place of each interval's median.
        medians = (values[twice // 2] + values[(twice + 1) // 2]) / 2
        return self._with_knots(np.append(knots, medians))


def _graded(values: Array) -> Array:
    """A knot at each value, as a smoothing spline has, and one in each gap that dwarfs a neighbour.

    Without those, the slope over the short gap would carry into the long one, whatever the penalty.
    """
    gaps = np.diff(values)
    means = np.sqrt(gaps[:-1]) * np.sqrt(gaps[1:])
    after = (values[1:-1] + means)[gaps[1:] > _GAP_RATIO * gaps[:-1]]
    before = (values[1:-1] - means)[gaps[:-1] > _GAP_RATIO * gaps[1:]]
    return np.concatenate([values, after, before])


def _de_boor(knots: list[Decimal], heights: list[Decimal]) -> tuple[Decimal, ...]:
    """De Boor's (1972) recurrence on polynomials in x - start, where the middle interval starts."""
    degree = len(heights) - 1
    zero = Decimal(0)
    start = knots[degree - 1]
    rows = [[height] for height in heights]
    for level in range(degree):
        blended = []
        for (left, right), low, high in zip(
            pairwise(rows), knots[level:], knots[degree:], strict=False
        ):
            slopes = [(b - a) / (high - low) for a, b in zip(left, right, strict=True)]
            terms = zip([*left, zero], [*slopes, zero], [zero, *slopes], strict=True)
            blended.append([a + (start - low) * slope + raised for a, slope, raised in terms])
        rows = blended
    return tuple(rows[0])
