"""Bases whose columns are products of the inputs themselves."""

from collections import Counter
from dataclasses import KW_ONLY, dataclass
from itertools import combinations_with_replacement
from math import comb, inf

from basisfit.bases.basis import Basis, Names, Size, Term, Variables, check_width
from basisfit.bases.shapes import Shapes, checked_shape
from basisfit.checks import AUTO, size_or_auto

MAX_DEGREE = 100
_MOST_AUTO_DEGREE = 20
_MOST_AUTO_COLUMNS = 300
_MOST_QUADRATIC_COLUMNS = 1400  # Degree 2 is the only way to find that many inputs curve at all.


@dataclass(frozen=True, repr=False)
class Linear(Basis):
    """The inputs as they are: the default basis.

    Examples
    --------
    >>> bf.fit([0, 1, 2], [1, 3, 5], bf.Linear()).coef.round(6).tolist()
    [1.0, 2.0]
    """

    def terms(self, inputs: Names, variables: Variables) -> list[Term]:
        return [Term(name, (name,), [(variables.of_input[name],)], [name]) for name in inputs]


@dataclass(frozen=True, repr=False)
class Polynomial(Basis):
    """x, x², … up to a degree; on several inputs, every monomial up to that total degree.

    Parameters
    ----------
    degree : int or "auto"
        From 0 to 100. With "auto", the fit chooses it.
    shape : {"increasing", "decreasing", "convex", "concave"} or a list of two, optional
        What the curve is held to, everywhere in the data's range.

    Examples
    --------
    >>> x = np.arange(6.0)
    >>> bf.fit(x, 1 + 2 * x + 3 * x**2, bf.Polynomial(2)).coef.round(6).tolist()
    [1.0, 2.0, 3.0]
    """

    degree: Size
    _: KW_ONLY
    shape: Shapes = None

    formula_name = "poly"
    formula_arguments = ("degree",)
    formula_keywords = ("shape",)
    takes_shape = True
    size_name = "degree"
    is_nested = True

    def __post_init__(self) -> None:
        self._settle(degree=size_or_auto("degree", self.degree, 0, MAX_DEGREE))
        self._settle(shape=checked_shape(self.shape))

    def estimated_width(self, inputs: Names) -> int:
        return comb(len(inputs) + int(self.degree), len(inputs)) - 1

    def auto_sizes(self, inputs: Names) -> list[int]:
        degrees = range(_MOST_AUTO_DEGREE + 1 if self.degree == AUTO else 0)
        most = {0: inf, 1: inf, 2: _MOST_QUADRATIC_COLUMNS}
        return [d for d in degrees if comb(len(inputs) + d, d) <= most.get(d, _MOST_AUTO_COLUMNS)]

    def terms(self, inputs: Names, variables: Variables) -> list[Term]:
        if self.degree == 0:
            return []
        width = self.estimated_width(inputs)
        check_width(width, f"A polynomial of degree {self.degree} on {len(inputs):,} inputs")
        products = [
            factors
            for degree in range(1, int(self.degree) + 1)
            for factors in combinations_with_replacement(inputs, degree)
        ]
        columns = [tuple(sorted(variables.of_input[name] for name in p)) for p in products]
        name = f"poly({', '.join(inputs)}, {self.degree})"
        return [Term(name, inputs, columns, [_product_name(p) for p in products])]


@dataclass(frozen=True, repr=False)
class Power(Basis):
    """One power of each input, as a formula's x^2 is."""

    exponent: int

    def terms(self, inputs: Names, variables: Variables) -> list[Term]:
        names = [_product_name((name,) * self.exponent) for name in inputs]
        return [
            Term(label, (name,), [(variables.of_input[name],) * self.exponent], [label])
            for name, label in zip(inputs, names, strict=True)
        ]


def _product_name(factors: Names) -> str:
    powers = Counter(factors).items()
    return ":".join(name if power == 1 else f"{name}^{power}" for name, power in powers)
