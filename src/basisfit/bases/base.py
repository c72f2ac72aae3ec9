"""What every basis is, and the three ways to combine bases.

Each column of a model is a product of variables. A variable is an input, or one of the values
that a `Feature` computes from inputs.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, fields, replace
from itertools import product
from numbers import Integral
from typing import Any, ClassVar, NamedTuple, Protocol, TypeAlias

from basisfit.checks import AUTO
from basisfit.errors import BasisfitError, listing, no_such_column
from basisfit.numerics import Array
from basisfit.numerics.bsplines import spread_out_values

MAX_COLUMNS = 200_000
AUTO_COUNTS = (*range(2, 13), 14, 17, 20, 24, 28, 33, 40, 50, 64, 80, 100)

Names: TypeAlias = tuple[str, ...]
Monomial: TypeAlias = tuple[int, ...]  # Sorted variable numbers: (0, 0, 1) is v0 * v0 * v1.
Change: TypeAlias = Callable[["Basis", Names], "Basis"]


class Term(NamedTuple):
    """Columns that are tested and plotted together."""

    name: str
    inputs: Names
    columns: list[Monomial]
    column_names: list[str]
    is_bounded: bool = False  # Its columns are bumps of one height.


class Survey(Protocol):
    """What a basis may ask about the usable rows. Nothing is read until it asks."""

    flat: bool  # The one input was given as a vector.

    def range(self, name: str) -> tuple[float, float]: ...

    def sample(self, names: Names) -> Array:
        """Rows that stand for them all."""

    def example(self, names: Names) -> Array:
        """Any few rows."""


class Variables:
    """Numbers the variables of one model: its inputs first, then each feature's values."""

    def __init__(self, inputs: Names, ambiguous: Container[str] = ()) -> None:
        self.ambiguous = ambiguous  # Short names that would stand for more than one term.
        self.of_input = {name: number for number, name in enumerate(inputs)}
        self.features: dict[tuple[Feature, Names], range] = {}
        self.count = len(inputs)

    def of_feature(self, feature: Feature, inputs: Names, count: int) -> range:
        if (feature, inputs) not in self.features:
            self.features[feature, inputs] = range(self.count, self.count + count)
            self.count += count
        return self.features[feature, inputs]


def check_width(count: int, what: str) -> None:
    if count > MAX_COLUMNS:
        raise BasisfitError(
            f"{what} has {count:,} columns, and the limit is {MAX_COLUMNS:,}. "
            "Use a lower degree, fewer functions or fewer inputs."
        )


class Basis(ABC):
    """`a + b` joins bases, `a * b` is their tensor product, and `a.on(column)` picks inputs."""

    size_name: ClassVar[str] = "n"
    smooths: ClassVar[bool] = False  # It has a roughness penalty of its own.
    is_nested: ClassVar[bool] = False  # Each size has all the columns of the smaller ones.

    @abstractmethod
    def terms(self, inputs: Names, variables: Variables) -> list[Term]:
        """The columns of a learned basis."""

    def learn(self, inputs: Names, survey: Survey) -> Basis:
        """This basis with all that it takes from the data filled in."""
        return self

    def leaves(self, inputs: Names) -> list[tuple[Basis, Names]]:
        """The simple bases within this one, each with its inputs."""
        return [(self, inputs)]

    def children(self) -> Sequence[Basis]:
        """The bases that this one is made of."""
        return ()

    def mapped(self, inputs: Names, change: Change) -> Basis:
        """With each of the `leaves` changed."""
        return change(self, inputs)

    def rough_width(self, inputs: Names) -> int:
        """About how many columns there will be, before anything is learned."""
        return len(inputs)

    def auto_sizes(self, inputs: Names) -> list[int]:
        """The sizes to try, if `size_name` is "auto"."""
        return []

    def sized(self, size: int) -> Basis:
        return replace(self, **{self.size_name: size})  # type: ignore[type-var]

    def on(self, *columns: str | int | Sequence[str | int]) -> Basis:
        """Apply the basis to these inputs alone, given by name or by position from 0."""
        picked: list[Any] = []
        for column in columns:
            picked += list(column) if isinstance(column, list | tuple | range) else [column]
        return On(self, tuple(picked))

    def __add__(self, other: Basis) -> Basis:
        sides = (self, _checked(other, "+"))
        return Sum(tuple(p for s in sides for p in (s.parts if isinstance(s, Sum) else (s,))))

    def __mul__(self, other: Basis) -> Basis:
        return Product(self, _checked(other, "*"))

    def _settle(self, **values: Any) -> None:
        """Store the checked form of a frozen dataclass's arguments."""
        for name, value in values.items():
            object.__setattr__(self, name, value)

    def __repr__(self) -> str:
        given = [(f.name, getattr(self, f.name), f.default) for f in fields(self) if f.repr]  # type: ignore[arg-type]
        shown = ", ".join(f"{name}={value!r}" for name, value, usual in given if value != usual)
        return f"{type(self).__name__}({shown})"


def _checked(other: object, operator: str) -> Basis:
    if not isinstance(other, Basis):
        raise BasisfitError(f"{operator} combines two bases, but was given {other!r}.")
    return other


class Feature(Basis):
    """A basis that computes its own values. A new one needs `label`, `size` and `values`."""

    extrapolates_badly: ClassVar[bool] = True

    @property
    @abstractmethod
    def label(self) -> str: ...

    @property
    @abstractmethod
    def size(self) -> int: ...

    @abstractmethod
    def values(self, x: Array) -> Array:
        """The (rows, size) values at the (rows, inputs) points."""

    def cell_width(self) -> float | None:
        """The width over which degree 7 matches each value to rounding error, if one is known."""
        return None

    def breakpoints(self) -> Sequence[float]:
        """Where the values are not smooth."""
        return ()

    def term_name(self, inputs: Names) -> str:
        return f"{self.label}({', '.join(inputs)})"

    def full_name(self, inputs: Names) -> str:
        """The name where `term_name` would not tell it from another term."""
        return f"{self.label}({', '.join(inputs)}, {self.size})"

    def value_names(self, term: str) -> list[str]:
        return [f"{term}[{index}]" for index in range(1, self.size + 1)]

    def terms(self, inputs: Names, variables: Variables) -> list[Term]:
        name = self.term_name(inputs)
        if name in variables.ambiguous:
            name = self.full_name(inputs)
        numbers = variables.of_feature(self, inputs, self.size)
        return [
            Term(
                name,
                inputs,
                [(number,) for number in numbers],
                self.value_names(name),
                self.extrapolates_badly,
            )
        ]

    def rough_width(self, inputs: Names) -> int:
        return self.size * len(inputs)

    def auto_sizes(self, inputs: Names) -> list[int]:
        return list(AUTO_COUNTS) if getattr(self, "n", None) == AUTO else []

    def _on_each(self, inputs: Names, survey: Survey) -> Basis:
        return Sum(tuple(On(self.learn((name,), survey), (i,)) for i, name in enumerate(inputs)))


class LocalFeature(Feature):
    """A feature of which each row has only `reach` adjacent values that are not 0."""

    @property
    @abstractmethod
    def reach(self) -> int: ...

    @abstractmethod
    def local_values(self, x: Array) -> tuple[Array, Array]:
        """Each row's first such value's number, and the (reach, rows) values. Number -1 is left out."""

    def values(self, x: Array) -> Array:
        first, values = self.local_values(x)
        return spread_out_values(first + 1, values, self.size + 1)[:, 1:]


class Composite(Basis):
    """A basis made of others."""

    def learn(self, inputs: Names, survey: Survey) -> Basis:
        return self.mapped(inputs, lambda leaf, names: leaf.learn(names, survey))


@dataclass(frozen=True, repr=False)
class Sum(Composite):
    parts: tuple[Basis, ...]

    def children(self) -> Sequence[Basis]:
        return self.parts

    def terms(self, inputs: Names, variables: Variables) -> list[Term]:
        return [term for part in self.parts for term in part.terms(inputs, variables)]

    def leaves(self, inputs: Names) -> list[tuple[Basis, Names]]:
        return [leaf for part in self.parts for leaf in part.leaves(inputs)]

    def mapped(self, inputs: Names, change: Change) -> Basis:
        return Sum(tuple(part.mapped(inputs, change) for part in self.parts))

    def rough_width(self, inputs: Names) -> int:
        return sum(part.rough_width(inputs) for part in self.parts)

    def __repr__(self) -> str:
        return f"({' + '.join(map(repr, self.parts))})"


@dataclass(frozen=True, repr=False)
class Product(Composite):
    left: Basis
    right: Basis

    def children(self) -> Sequence[Basis]:
        return self.left, self.right

    def terms(self, inputs: Names, variables: Variables) -> list[Term]:
        left, right = self.left.terms(inputs, variables), self.right.terms(inputs, variables)
        left_width, right_width = (
            sum(len(term.columns) for term in side) for side in (left, right)
        )
        check_width(left_width * right_width, "The tensor product")
        return [
            Term(
                f"{a.name}:{b.name}",
                tuple(dict.fromkeys(a.inputs + b.inputs)),
                [tuple(sorted(u + v)) for u, v in product(a.columns, b.columns)],
                [f"{u}:{v}" for u, v in product(a.column_names, b.column_names)],
                (a.is_bounded or len(a.columns) == 1) and (b.is_bounded or len(b.columns) == 1),
            )
            for a, b in product(left, right)
        ]

    def leaves(self, inputs: Names) -> list[tuple[Basis, Names]]:
        return self.left.leaves(inputs) + self.right.leaves(inputs)

    def mapped(self, inputs: Names, change: Change) -> Basis:
        return Product(self.left.mapped(inputs, change), self.right.mapped(inputs, change))

    def rough_width(self, inputs: Names) -> int:
        return self.left.rough_width(inputs) * self.right.rough_width(inputs)

    def __repr__(self) -> str:
        return f"({self.left!r} * {self.right!r})"


@dataclass(frozen=True, repr=False)
class On(Composite):
    basis: Basis
    columns: tuple[str | int, ...]

    def children(self) -> Sequence[Basis]:
        return (self.basis,)

    def __post_init__(self) -> None:
        if not self.columns or not all(isinstance(c, str | Integral) for c in self.columns):
            raise BasisfitError(
                f".on() was given {listing(self.columns) or 'nothing'}; "
                "give column names, or positions from 0."
            )

    def picked(self, inputs: Names) -> Names:
        for column in self.columns:
            if isinstance(column, str):
                if column not in inputs:
                    raise BasisfitError(no_such_column(column, inputs))
            elif not -len(inputs) <= column < len(inputs):
                raise BasisfitError(
                    f".on({column}) is past the last input; positions are 0 to {len(inputs) - 1}."
                )
        return tuple(c if isinstance(c, str) else inputs[c] for c in self.columns)

    def terms(self, inputs: Names, variables: Variables) -> list[Term]:
        return self.basis.terms(self.picked(inputs), variables)

    def leaves(self, inputs: Names) -> list[tuple[Basis, Names]]:
        return self.basis.leaves(self.picked(inputs))

    def mapped(self, inputs: Names, change: Change) -> Basis:
        return On(self.basis.mapped(self.picked(inputs), change), self.columns)

    def rough_width(self, inputs: Names) -> int:
        return self.basis.rough_width(self.picked(inputs))

    def __repr__(self) -> str:
        return f"{self.basis!r}.on({', '.join(map(repr, self.columns))})"
