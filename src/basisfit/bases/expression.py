"""The expression tree that bases build, and that every style of export prints."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from decimal import Context, Decimal
from math import comb
from typing import NamedTuple, TypeAlias

import numpy as np

from basisfit.numerics import Array

PRECISE = Context(prec=60)  # For a spline's pieces, so that they can be regrouped without loss.
_LONGEST_SUM = 100  # Python and SQLite limit a tree's depth, and each + adds a level.


@dataclass(frozen=True, eq=False)
class Argument:
    """One of the user's columns. It may serve both as a quantity and as a category."""

    name: str
    kind: str | None  # "number", "date", or None where it is only a category.
    zoned: bool = False
    levels: tuple[str, ...] = ()
    numeric_levels: bool = False
    moments: tuple[int, ...] = ()  # Where the levels are dates: each, in microseconds since 1970.
    words: frozenset[str] = frozenset()  # Levels that match whatever their case or final dot.
    clock: bool = False  # Whether a part of it, such as the hour, is read from its local clock.
    utc_offset: "Argument | None" = None  # In hours, for styles whose times have no zone.

    @property
    def is_text(self) -> bool:
        return bool(self.levels) and not self.numeric_levels

    def milliseconds(self, level: str) -> int:
        return self.moments[self.levels.index(level)] // 1000

    @property
    def is_flag(self) -> bool:
        """Each program has its own spelling of true and false."""
        return sorted(level.lower() for level in self.levels) == ["false", "true"]


@dataclass(frozen=True)
class Number:
    value: float
    slack: float = 0.0  # How far it may be rounded, in a style that cannot hold every digit.


@dataclass(frozen=True)
class Chain:
    """Worked from the left. `operators` go between the operands: all of + -, or all of * /."""

    operators: str
    operands: tuple["Expression", ...]

    @property
    def is_sum(self) -> bool:
        return self.operators[0] in "+-"


@dataclass(frozen=True)
class Call:
    """A formula's function or comparison, or negative, power, sigmoid, remainder or modulo.

    The last is never negative. min and max take two operands, and a comparison gives 1 or 0.
    """

    function: str
    operands: tuple["Expression", ...]


@dataclass(frozen=True)
class Lookup:
    """The branch for the argument's level; 0 for a level that has none."""

    argument: Argument
    branches: tuple[tuple[str, "Expression"], ...]


@dataclass(frozen=True)
class DatePart:
    """The hour, weekday or month that a date's local clock showed."""

    function: str
    argument: Argument


@dataclass(frozen=True)
class Choice:
    """The branch for the operand's value; missing for a value that has none."""

    operand: "Expression"
    branches: tuple[tuple[int, "Expression"], ...]


class Piece(NamedTuple):
    """A polynomial in x - origin, lowest power first."""

    origin: float
    coefficients: tuple[Decimal, ...]

    def about(self, origin: float) -> tuple[Decimal, ...]:
        """The same polynomial's coefficients about another origin: a Taylor shift."""
        step = Decimal(origin) - Decimal(self.origin)
        old = self.coefficients
        return tuple(
            sum((comb(e, k) * old[e] * step ** (e - k) for e in range(k + 1, len(old))), old[k])
            for k in range(len(old))
        )


@dataclass(frozen=True, eq=False)
class Curve:
    """A spline: a piece below each break, and one above the last. The outer two are straight."""

    operand: "Expression"
    breaks: tuple[float, ...]
    pieces: tuple[Piece, ...]
    height: float  # What its rounding errors are measured against.

    @staticmethod
    def of(
        operand: "Expression", breaks: Iterable[float], pieces: Iterable[Piece], most_height: float
    ) -> "Curve":
        pieces = tuple(pieces)
        height = float(np.ptp([float(piece.coefficients[0]) for piece in pieces]))
        return Curve(operand, tuple(breaks), pieces, min(height, most_height))


class Side(NamedTuple):
    """One direction of a `Sheet`. Its cubic splines have these breaks, and are straight outside."""

    operand: "Expression"
    breaks: tuple[float, ...]


@dataclass(frozen=True, eq=False)
class Sheet:
    """A bicubic spline: as products of curves, and as a function for styles with a shorter form."""

    expanded: "Expression"
    sides: tuple[Side, Side]
    on_grid: Callable[[Array, Array], Array]  # Its values at each pair of two lists of points.
    height: float


Expression: TypeAlias = (
    Argument | Number | Chain | Call | Lookup | DatePart | Choice | Curve | Sheet
)


class Equations(NamedTuple):
    arguments: tuple[Argument, ...]
    targets: dict[str, Expression]
    origin: np.datetime64  # A date stands for the days since this one.

    @property
    def origin_seconds(self) -> int:
        return int(self.origin.astype("datetime64[s]").astype(np.int64))


def call(function: str, *operands: Expression) -> Call:
    """One of abs, cos, exp, log, log10, modulo, negative, power, remainder, sigmoid, sin and sqrt."""
    return Call(function, operands)


def total(terms: Iterable[Expression]) -> Expression:
    """The sum, with a - b in place of a + -b."""
    kept = [term for term in terms if not is_zero(term)]
    if len(kept) > _LONGEST_SUM:
        return total(total(kept[i : i + _LONGEST_SUM]) for i in range(0, len(kept), _LONGEST_SUM))
    if len(kept) < 2:
        return kept[0] if kept else Number(0.0)
    signs, rest = zip(*map(_signed, kept[1:]), strict=True)
    return Chain("".join(signs), (kept[0], *rest))


def plus(expression: Expression, term: Expression) -> Expression:
    """As one more of its terms, if it is a sum."""
    if isinstance(expression, Chain) and expression.is_sum:
        return Chain(expression.operators + "+", (*expression.operands, term))
    return total([expression, term])


def product(*factors: Expression) -> Expression:
    first, *rest = factors
    if not rest or is_zero(first):
        return first
    if isinstance(first, Chain) and not first.is_sum:
        return Chain(first.operators + "*" * len(rest), (*first.operands, *rest))
    return Chain("*" * len(rest), factors)


def shifted(x: Expression, origin: float, slack: float = 0.0) -> Expression:
    """x - origin."""
    return total([x, Number(-origin, slack)])


def horner(x: Expression, coefficients: list[Number]) -> Expression:
    """A polynomial by Horner's rule, from its coefficients with the lowest power first."""
    result: Expression = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        result = total([product(result, x), coefficient])
    return result


def is_zero(expression: Expression) -> bool:
    return isinstance(expression, Number) and expression.value == 0


def _signed(term: Expression) -> tuple[str, Expression]:
    if isinstance(term, Number) and term.value < 0:
        return "-", Number(-term.value, term.slack)
    if isinstance(term, Chain) and not term.is_sum:
        sign, first = _signed(term.operands[0])
        return sign, Chain(term.operators, (first, *term.operands[1:]))
    return "+", term
