"""What every basis is, and the three ways to combine bases.

Each column of a model is a product of variables. A variable is an input, or one of the values
that a `Feature` computes from inputs.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from itertools import product
from numbers import Integral
from typing import Any, ClassVar, Literal, NamedTuple, Protocol, TypeAlias

from basisfit.bases.registry import register
from basisfit.errors import BasisfitError, listing, no_such_column
from basisfit.numerics import Array

MAX_COLUMNS = 200_000

Names: TypeAlias = tuple[str, ...]
Size: TypeAlias = int | Literal["auto"]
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
        """A representative sample of the rows."""

    def example(self, names: Names) -> Array:
        """Any few rows."""


class Variables:
    """Numbers the variables of one model: its inputs first, then each feature's values."""

    def __init__(self, inputs: Names, ambiguous: Container[str] = ()) -> None:
        self.ambiguous = ambiguous  # Short names that would stand for more than one term.
        self.of_input = {name: number for number, name in enumerate(inputs)}
        self.features: dict[tuple[Any, Names], range] = {}  # Keyed by a `Feature`.
        self.count = len(inputs)

    def of_feature(self, feature: Basis, inputs: Names, count: int) -> range:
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
    """A set of functions of the inputs, which become a model's columns.

    Bases are immutable values. `a + b` joins two, `a * b` is their tensor product, and
    `a.on(column)` picks inputs. To write a new one, subclass `Feature`.

    Attributes
    ----------
    size_name : str
        The argument that may be "auto".
    smooths : bool
        Whether its penalties always apply, at a strength that REML chooses.
    formula_name : str or None
        Its function in formulas. A subclass does not inherit it.
    formula_arguments, formula_keywords : tuple of str
        The arguments that follow the columns in a formula, and those given only by name.

    Examples
    --------
    >>> bf.Polynomial(2).on("a") + bf.Linear().on("b")
    (Polynomial(degree=2).on('a') + Linear().on('b'))
    """

    size_name: ClassVar[str] = "n"
    smooths: ClassVar[bool] = False
    formula_name: ClassVar[str | None] = None
    formula_arguments: ClassVar[tuple[str, ...]] = ()
    formula_keywords: ClassVar[tuple[str, ...]] = ()
    is_nested: ClassVar[bool] = False  # Each size has all the columns of the smaller ones.
    is_categorical: ClassVar[bool] = False  # Its columns are indicators of a category's levels.
    takes_shape: ClassVar[bool] = False  # It is piecewise polynomial, and has a field `shape`.
    omits_constant: ClassVar[bool] = False  # It leaves out one function, for the intercept.

    @property
    def has_baseline(self) -> bool:
        """Whether it compares a category's levels with the first, which no penalty is to favour."""
        return False

    def __init_subclass__(cls, **options: object) -> None:
        super().__init_subclass__(**options)
        register(cls, vars(cls).get("formula_name"))

    @abstractmethod
    def terms(self, inputs: Names, variables: Variables) -> list[Term]:
        """Lay out the columns of a learned basis. A `Feature` need not define it.

        Parameters
        ----------
        inputs : tuple of str
            The names of the inputs that it applies to.
        variables : Variables
            The model's numbering of its variables, to which a feature adds its own.

        Returns
        -------
        list of Term
            The columns, in the groups that are tested and plotted together.

        Examples
        --------
        >>> from basisfit.bases.base import Variables
        >>> [term.name for term in bf.Linear().terms(("a", "b"), Variables(("a", "b")))]
        ['a', 'b']
        """

    def learn(self, inputs: Names, survey: Survey) -> Basis:
        """Fill in what the basis takes from the data, such as its knots.

        Parameters
        ----------
        inputs : tuple of str
            The names of the inputs that it applies to.
        survey : Survey
            Answers questions about the rows: `range(name)`, `sample(names)` and
            `example(names)`.

        Returns
        -------
        Basis
            A learned copy. A basis that has learned already returns itself.

        Examples
        --------
        >>> x = np.linspace(0, 4, 9)
        >>> bf.fit(x, x**2, bf.Gaussian(3)).basis.centers
        (0.0, 2.0, 4.0)
        """
        return self

    def leaves(self, inputs: Names) -> list[tuple[Basis, Names]]:
        """The simple bases within this one.

        Parameters
        ----------
        inputs : tuple of str
            The names of the inputs that the whole basis applies to.

        Returns
        -------
        list of (Basis, tuple of str)
            Each with its own inputs.

        Examples
        --------
        >>> (bf.Polynomial(2).on("a") + bf.Linear()).leaves(("a", "b"))
        [(Polynomial(degree=2), ('a',)), (Linear(), ('a', 'b'))]
        """
        return [(self, inputs)]

    def factors_by_term(self, inputs: Names) -> list[list[Basis]]:
        """The `leaves`, in their order, grouped by the product that they stand in.

        Parameters
        ----------
        inputs : tuple of str
            The names of the inputs that the whole basis applies to.

        Returns
        -------
        list of list of Basis

        Examples
        --------
        >>> (bf.Linear() * bf.Linear() + bf.Polynomial(2)).factors_by_term(("x",))
        [[Linear(), Linear()], [Polynomial(degree=2)]]
        """
        return [[leaf for leaf, _ in self.leaves(inputs)]]

    def children(self) -> Sequence[Basis]:
        """The bases that this one is directly made of.

        Returns
        -------
        sequence of Basis
            Empty for a simple basis.

        Examples
        --------
        >>> (bf.Linear() + bf.Polynomial(2)).children()
        (Linear(), Polynomial(degree=2))
        """
        return ()

    def mapped(self, inputs: Names, change: Change) -> Basis:
        """Change each of the `leaves`.

        Parameters
        ----------
        inputs : tuple of str
            The names of the inputs that the whole basis applies to.
        change : callable
            Takes a leaf and its inputs, and returns the basis to put in its place.

        Returns
        -------
        Basis
            A copy, combined in the same way.

        Examples
        --------
        >>> bf.Polynomial(2).on("a").mapped(("a",), lambda leaf, inputs: bf.Linear())
        Linear().on('a')
        """
        return change(self, inputs)

    def estimated_width(self, inputs: Names) -> int:
        """Estimate the number of columns, before anything is learned.

        Parameters
        ----------
        inputs : tuple of str
            The names of the inputs that it applies to.

        Returns
        -------
        int

        Examples
        --------
        >>> bf.Linear().estimated_width(("a", "b"))
        2
        """
        return len(inputs)

    def auto_sizes(self, inputs: Names) -> list[int]:
        """The sizes to try, where the argument that `size_name` names is "auto".

        Parameters
        ----------
        inputs : tuple of str
            The names of the inputs that it applies to.

        Returns
        -------
        list of int
            In rising order; empty where the size is fixed.

        Examples
        --------
        >>> bf.Gaussian("auto").auto_sizes(("x",))[:3]
        [2, 3, 4]
        """
        return []

    def sized(self, size: int) -> Basis:
        """Put a number in place of "auto".

        Parameters
        ----------
        size : int
            The value for the argument that `size_name` names.

        Returns
        -------
        Basis
            A copy of that size.

        Examples
        --------
        >>> bf.Polynomial("auto").sized(3)
        Polynomial(degree=3)
        """
        return replace(self, **{self.size_name: size})  # type: ignore[type-var]

    def can_grow(self) -> bool:
        """Whether this smooth, before it has learned, leaves its number of functions to the fit.

        Returns
        -------
        bool

        Examples
        --------
        >>> bf.Smooth().can_grow(), bf.Smooth(10).can_grow()
        (True, False)
        """
        return False

    def grown(self, inputs: Names, survey: Survey) -> Basis:
        """Give a learned smooth more functions. The fit calls it if the basis `can_grow`.

        Parameters
        ----------
        inputs, survey
            As for `learn`.

        Returns
        -------
        Basis
            A larger learned copy, or this basis if it can have no more.

        Examples
        --------
        >>> bf.Polynomial(2).grown(("x",), survey=None)
        Polynomial(degree=2)
        """
        return self

    def spans_constant(self) -> bool:
        """Whether its columns sum to 1, and so repeat an intercept.

        Returns
        -------
        bool

        Examples
        --------
        >>> bf.Polynomial(2).spans_constant()
        False
        """
        return False

    def carrying_constant(self, carries: bool) -> Basis:
        """Put back, or leave out, the function that a basis with `omits_constant` drops.

        Parameters
        ----------
        carries : bool
            True where the basis must stand in for an intercept.

        Returns
        -------
        Basis
            A copy, or this basis if it drops no function.

        Examples
        --------
        >>> spline = bf.Spline(knots=[0, 1, 2])
        >>> spline.size, spline.carrying_constant(True).size
        (4, 5)
        """
        return self

    def saved_arguments(self) -> dict[str, object]:
        """The keyword arguments that make this basis again: its form in a model file.

        Returns
        -------
        dict
            By default the dataclass's fields. Each value is None, text, a finite number, a
            basis, or a tuple of those.

        Examples
        --------
        >>> bf.Polynomial(3).saved_arguments()
        {'degree': 3, 'shape': None}
        """
        if not is_dataclass(self):
            raise unsaveable(self)
        return {field.name: getattr(self, field.name) for field in fields(self) if field.init}

    def on(self, *columns: str | int | Sequence[str | int]) -> Basis:
        """Apply the basis to some of the inputs alone.

        Parameters
        ----------
        *columns : str, int or a list of them
            The inputs, by name or by position from 0.

        Returns
        -------
        Basis
            The same functions, of those inputs.

        Examples
        --------
        >>> table = {"a": [1, 2, 3, 4], "b": [5, 3, 8, 1]}
        >>> bf.fit(table, [2, 3, 9, 15], bf.Polynomial(2).on("a")).names
        ['Intercept', 'a', 'a^2']
        """
        picked: list[Any] = []
        for column in columns:
            picked += list(column) if isinstance(column, list | tuple | range) else [column]
        return On(self, tuple(picked))

    def __add__(self, other: Basis) -> Basis:
        sides = (self, _checked(other, "+"))
        left, right = (side.parts if isinstance(side, Sum) else (side,) for side in sides)
        return Sum(left + right)

    def __mul__(self, other: Basis) -> Basis:
        return Product(self, _checked(other, "*"))

    def _settle(self, **values: object) -> None:
        """Store the checked form of a frozen dataclass's arguments."""
        for name, value in values.items():
            object.__setattr__(self, name, value)

    def __repr__(self) -> str:
        given = [(f.name, getattr(self, f.name), f.default) for f in fields(self) if f.repr]  # type: ignore[arg-type]
        shown = ", ".join(f"{name}={value!r}" for name, value, usual in given if value != usual)
        return f"{type(self).__name__}({shown})"


def unsaveable(basis: Basis) -> BasisfitError:
    """The refusal to save a basis whose arguments are not plain data."""
    return BasisfitError(
        f"A {type(basis).__name__} basis is code, which a model file never holds. Compute its "
        "columns beforehand, write them in a formula, or subclass Feature as a dataclass whose "
        "fields are finite numbers, text and tuples."
    )


def _checked(other: object, operator: str) -> Basis:
    if not isinstance(other, Basis):
        raise BasisfitError(f"{operator} combines two bases, but was given {other!r}.")
    return other


class Composite(Basis):
    """A basis made of others."""

    def learn(self, inputs: Names, survey: Survey) -> Basis:
        return self.mapped(inputs, lambda leaf, names: leaf.learn(names, survey))


@dataclass(frozen=True, repr=False)
class Sum(Composite):
    """The columns of each part, side by side: `a + b`."""

    parts: tuple[Basis, ...]

    def children(self) -> Sequence[Basis]:
        return self.parts

    def terms(self, inputs: Names, variables: Variables) -> list[Term]:
        return [term for part in self.parts for term in part.terms(inputs, variables)]

    def leaves(self, inputs: Names) -> list[tuple[Basis, Names]]:
        return [leaf for part in self.parts for leaf in part.leaves(inputs)]

    def factors_by_term(self, inputs: Names) -> list[list[Basis]]:
        return [factors for part in self.parts for factors in part.factors_by_term(inputs)]

    def mapped(self, inputs: Names, change: Change) -> Basis:
        return Sum(tuple(part.mapped(inputs, change) for part in self.parts))

    def estimated_width(self, inputs: Names) -> int:
        return sum(part.estimated_width(inputs) for part in self.parts)

    def __repr__(self) -> str:
        return f"({' + '.join(map(repr, self.parts))})"


@dataclass(frozen=True, repr=False)
class Product(Composite):
    """The tensor product: each column of one side times each of the other, `a * b`."""

    left: Basis
    right: Basis

    def children(self) -> Sequence[Basis]:
        return self.left, self.right

    def terms(self, inputs: Names, variables: Variables) -> list[Term]:
        left = self.left.terms(inputs, variables)
        right = self.right.terms(inputs, variables)
        width = sum(len(a.columns) for a in left) * sum(len(b.columns) for b in right)
        check_width(width, "The tensor product")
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
        return type(self)(self.left.mapped(inputs, change), self.right.mapped(inputs, change))

    def estimated_width(self, inputs: Names) -> int:
        return self.left.estimated_width(inputs) * self.right.estimated_width(inputs)

    def __repr__(self) -> str:
        return f"({self.left!r} * {self.right!r})"


@dataclass(frozen=True, repr=False)
class On(Composite):
    """A basis on some of the inputs: `a.on(column)`."""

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

    def factors_by_term(self, inputs: Names) -> list[list[Basis]]:
        return self.basis.factors_by_term(self.picked(inputs))

    def mapped(self, inputs: Names, change: Change) -> Basis:
        return On(self.basis.mapped(self.picked(inputs), change), self.columns)

    def estimated_width(self, inputs: Names) -> int:
        return self.basis.estimated_width(self.picked(inputs))

    def __repr__(self) -> str:
        return f"{self.basis!r}.on({', '.join(map(repr, self.columns))})"
