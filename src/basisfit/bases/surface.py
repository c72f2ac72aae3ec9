"""Tensor-product smooths of several inputs: Wood (2006), Biometrics 62, 1025-1036."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from math import prod
from typing import Any, TypeAlias

import numpy as np

from basisfit.bases.base import Basis, Names, Roughness, SummedFeature, Survey
from basisfit.bases.constant import OmitsConstant
from basisfit.bases.cyclic import Cyclic
from basisfit.bases.domain import Domain, checked_domain, checked_period, finite_numbers
from basisfit.bases.expression import Expression, Sheet, Side, product, total
from basisfit.bases.spline import Smooth, Spline
from basisfit.bases.surface_penalty import Modes, surface_roughness
from basisfit.checks import AUTO, whole_number
from basisfit.errors import BasisfitError, counted, listing
from basisfit.numerics import Array

Margin: TypeAlias = Spline | Cyclic

LEAST_SIZE = 4  # One cubic.
MOST_INPUTS = 4
_MOST_SIZE = 70
_MOST_COLUMNS = 5000
_FIRST_SIZES = {2: 12, 3: 6, 4: 4}  # In each direction, by the number of directions.
ROWS_PER_FUNCTION = 1.5


@dataclass(frozen=True, repr=False)
class Surface(OmitsConstant, SummedFeature):
    """A smooth function of two to four inputs, with its own smoothness in each direction.

    It is `s(a, b)` in formulas. Its functions are the products of each input's cubic B-splines,
    and it does not depend on the inputs' units.

    Parameters
    ----------
    n : int or sequence of int, optional
        The number of B-splines in each direction, from 4. By default it suits the number of rows,
        and grows in any direction where it limits the surface.
    domain : (float, float), or one for each input, optional
        The range for evenly spaced knots, in place of the data's. A stream needs it.
    period : sequence of float, str or None, optional
        For each input, its period if the surface is cyclic in it, and otherwise None.

    Examples
    --------
    >>> x = np.random.default_rng(0).uniform(size=(400, 2))
    >>> y = np.sin(3 * x[:, 0] * x[:, 1])
    >>> bf.fit(x, y, bf.Surface()).predict([[0.5, 0.5]]).round(2).tolist()
    [0.68]
    """

    n: int | Sequence[int | None] | None = None
    _: KW_ONLY
    domain: Domain | Sequence[Domain] | None = None
    period: Sequence[float | str | None] | None = None
    margins: tuple[Margin, ...] = field(default=(), repr=False)  # Learned.
    with_constant: bool = field(default=False, repr=False)

    smooths = True

    def __post_init__(self) -> None:
        def size(n: object) -> int | None:
            is_open = n is None or (isinstance(n, str) and n == AUTO)
            return None if is_open else whole_number("n", n, LEAST_SIZE, _MOST_SIZE)

        self._settle(n=tuple(map(size, self.n)) if _is_list(self.n) else size(self.n))  # type: ignore[arg-type]
        if self.domain is not None:
            ends = finite_numbers("domain", self.domain)
            each = tuple(map(checked_domain, ends.tolist())) if ends.ndim == 2 else None
            self._settle(domain=each or checked_domain(self.domain))
        if self.period is not None:
            if not _is_list(self.period):
                raise BasisfitError(
                    f"period is {self.period!r}; give one for each input, such as (24, None)."
                )
            self._settle(period=tuple(p if p is None else checked_period(p) for p in self.period))

    @property
    def label(self) -> str:
        return "s"

    @property
    def sizes(self) -> tuple[int, ...]:
        """The number of B-splines in each direction, once it has learned."""
        return tuple(margin.size for margin in self.margins)

    @property
    def size(self) -> int:
        return prod(self.sizes) - (not self.with_constant)

    @property
    def reach(self) -> int:
        return prod(margin.reach for margin in self.margins)

    def estimated_width(self, inputs: Names) -> int:
        return self.size if self.margins else _FIRST_SIZES[2] ** 2

    def full_name(self, inputs: Names) -> str:
        return f"s({', '.join(inputs)}, {'x'.join(map(str, self.sizes))})"

    def value_names(self, term: str) -> list[str]:
        names = [f"{term}[{','.join(map(str, place))}]" for place in np.ndindex(self.sizes)]
        return names[not self.with_constant :]

    def can_grow(self) -> bool:
        return not self.margins and self.domain is None and not isinstance(self.n, int)

    def learn(self, inputs: Names, survey: Survey) -> Basis:
        return shared_by(self, 1, _MOST_COLUMNS, inputs, survey)

    def entries(self, x: Array) -> tuple[Array, Array]:
        columns, values = self.margins[0].entries(x[:, :1])
        for i, margin in enumerate(self.margins[1:], start=1):
            own_columns, own_values = margin.entries(x[:, i : i + 1])
            own_columns -= not self.with_constant and i == len(self.margins) - 1
            shape = len(values) * margin.reach, len(x)
            columns = ((columns * margin.size)[:, None] + own_columns).reshape(shape)
            values = (values[:, None] * own_values).reshape(shape)
        return columns, values

    def differentiate(self, x: Array, wrt: int, order: int) -> Array:
        result = np.ones((len(x), 1))
        for i, margin in enumerate(self.margins):
            own = (
                margin.differentiate(x[:, [i]], 0, order) if i == wrt else margin.values(x[:, [i]])
            )
            width = result.shape[1] * margin.size
            result = (result[:, :, None] * own[:, None]).reshape(len(x), width)
        return result[:, -self.size :]

    def penalties(self) -> list[Roughness]:
        return [surface_roughness(list(map(Modes.of, self.margins)), self.with_constant)]

    def summed(
        self, weights: Sequence[float], inputs: Sequence[Expression], most_height: float
    ) -> Expression:
        table = np.append([0.0] * (not self.with_constant), weights).reshape(self.sizes)
        expanded = _nested(self.margins, table, inputs, most_height)
        if len(self.margins) > 2 or any(isinstance(margin, Cyclic) for margin in self.margins):
            return expanded
        down, across = self.margins

        def on_grid(rows: Array, columns: Array) -> Array:
            return down.values(rows[:, None]) @ table @ across.values(columns[:, None]).T

        sides = Side(inputs[0], down.breakpoints()), Side(inputs[1], across.breakpoints())
        return Sheet(expanded, sides, on_grid, min(float(np.abs(table).max()), most_height))

    def __repr__(self) -> str:
        return Basis.__repr__(replace(self, n=self.sizes) if self.margins else self)


def surface_for_product(smooths: Sequence[Smooth]) -> Surface | None:
    """What a product of smooths stands for, if the size of one is open."""
    if not 1 < len(smooths) <= MOST_INPUTS or not any(each.can_grow() for each in smooths):
        return None
    if any(each.shape for each in smooths):
        raise BasisfitError("shape= is for a curve, and a product of smooths is a surface.")
    sizes = [max(int(each.n) + 1, LEAST_SIZE) if each.n else None for each in smooths]
    periods = [each.period for each in smooths]
    return Surface(sizes if any(sizes) else None, period=periods if any(periods) else None)


def shared_by(surface: Surface, copies: int, most: int, inputs: Names, survey: Survey) -> Surface:
    """Learned, where that many copies share the rows and each is to have at most `most` columns."""
    if not 2 <= len(inputs) <= MOST_INPUTS or len(surface.margins) not in (0, len(inputs)):
        raise BasisfitError(
            f"A surface takes {len(surface.margins) or f'2 to {MOST_INPUTS}'} inputs, and was given "
            f"{listing(inputs)}. For a curve in each, write s(a) + s(b), or use Smooth()."
        )
    if surface.margins:
        return surface
    size = _FIRST_SIZES[len(inputs)]
    sizes = _each("n", surface.n, len(inputs))
    if surface.domain is None and None in sizes:
        affordable = min(len(survey.sample(inputs)) / copies / ROWS_PER_FUNCTION, most)
        size = max(min(size, round(affordable ** (1 / len(inputs)))), LEAST_SIZE)
    if (width := prod(n or size for n in sizes)) > _MOST_COLUMNS:
        raise BasisfitError(
            f"This surface has {width:,} functions, and the limit is {_MOST_COLUMNS:,}. "
            "n counts those in each direction: give fewer, or leave it out."
        )
    margins = [_margin(surface, i, inputs, sizes[i] or size, survey) for i in range(len(inputs))]
    return replace(surface, margins=tuple(margins))


def enlarged(surface: Surface, sizes: Sequence[int], inputs: Names, survey: Survey) -> Surface:
    """With up to these sizes, in the directions whose size was left open."""
    given = _each("n", surface.n, len(inputs))
    margins = list(surface.margins)
    for i, size in enumerate(sizes):
        if given[i] is None and size > margins[i].size:
            larger = _margin(surface, i, inputs, min(size, _MOST_SIZE), survey)
            margins[i] = max(margins[i], larger, key=lambda margin: margin.size)
    return replace(surface, margins=tuple(margins))


def _margin(surface: Surface, direction: int, inputs: Names, size: int, survey: Survey) -> Margin:
    name = (inputs[direction],)
    period = _each("period", surface.period, len(inputs))[direction]
    domain = surface.domain
    if domain and _is_list(domain[0]):
        domain = _each("domain", domain, len(inputs))[direction]
    if domain is None and _each("n", surface.n, len(inputs))[direction] is None:
        values = survey.sample(name)[:, 0]
        if period:
            return replace(Cyclic.suited_to(values, period, size - 1), with_constant=True)
        size = max(min(size, len(np.unique(values))), LEAST_SIZE)
    if period:
        return Cyclic(size - 1, period, with_constant=True)
    placed = Smooth(size - 1, domain=domain).learn(name, survey)  # type: ignore[arg-type]
    assert isinstance(placed, Spline)
    return Spline(knots=placed.knots, with_constant=True)


def _nested(
    margins: Sequence[Margin], table: Array, inputs: Sequence[Expression], most_height: float
) -> Expression:
    """Each B-spline of the first input, times a spline in the others."""
    first, *rest = margins
    if not rest:
        return first.summed(table.tolist(), inputs, most_height)
    return total(
        product(first.summed(unit, inputs, 1.0), _nested(rest, part, inputs[1:], most_height))
        for unit, part in zip(np.eye(len(table)).tolist(), table, strict=True)
    )


def _is_list(value: object) -> bool:
    return isinstance(value, list | tuple) or np.ndim(value) > 0  # type: ignore[arg-type]


def _each(name: str, value: Any, count: int) -> tuple[Any, ...]:
    """An argument's value for each direction."""
    if not _is_list(value):
        return (value,) * count
    if len(value) != count:
        raise BasisfitError(
            f"{name} has {counted(len(value), 'value')}, and the surface has {count} inputs. "
            "Give one for each."
        )
    return tuple(value)
