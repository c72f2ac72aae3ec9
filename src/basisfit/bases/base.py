"""`Feature`: a basis that computes its own values, and all that a new one is written with."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import numpy as np

from basisfit.bases.basis import (
    Basis,
    Monomial,
    Names,
    On,
    Sum,
    Survey,
    Term,
    Variables,
    check_width,
)
from basisfit.bases.differences import central_differences
from basisfit.bases.expression import Curve, Expression, Piece
from basisfit.checks import AUTO, whole_number
from basisfit.errors import BasisfitError
from basisfit.numerics import Array

__all__ = [
    "Basis",
    "Feature",
    "LocalFeature",
    "Monomial",
    "Names",
    "On",
    "PiecewiseFeature",
    "Roughness",
    "SparseFeature",
    "Sum",
    "SummedFeature",
    "Survey",
    "Term",
    "Variables",
    "check_width",
]

AUTO_COUNTS = (*range(2, 13), 14, 17, 20, 24, 28, 33, 40, 50, 64, 80, 100)


class Roughness(NamedTuple):
    """A quadratic penalty on a feature's weights w: the sum of the squares of `root @ w`.

    Parameters
    ----------
    root : ndarray of shape (rows, size)
        A square root of the penalty matrix, which is `root.T @ root`.
    free : ndarray, optional
        Rows that complete `root` to an invertible matrix, and so give coordinates to its null
        space. By default they are orthonormal.
    log_widths : ndarray, optional
        Where the rows of `root` run along x: the logarithm of the stretch that each covers, less
        their mean. The fit may then vary the rows' weights along x. It needs `free`.
    walk : ndarray of shape (rows, steps), optional
        With `log_widths`: `root @ w` for each independent step of a random walk along x. The fit
        may then add such a walk to the curve.
    loadings : ndarray of shape (rows, strengths), optional
        For several strengths on one `root`: the share of each row's square that each multiplies.
        It needs `free`, and must be the feature's only penalty.
    """

    root: Array
    free: Array | None = None
    log_widths: Array | None = None
    walk: Array | None = None
    loadings: Array | None = None


class Feature(Basis):
    """A basis that computes its own values: the class to extend for a new basis.

    Write a frozen dataclass with `label`, `size` and `values`. Defining it registers it, so that
    it can be saved and, given a `formula_name`, written in formulas. The rest is optional.

    Examples
    --------
    >>> from dataclasses import dataclass
    >>> @dataclass(frozen=True, repr=False)
    ... class Decay(bf.Feature):
    ...     rate: float
    ...     label = "decay"
    ...     size = 1
    ...     def values(self, x):
    ...         return np.exp(-self.rate * x)
    >>> x = np.linspace(0, 3, 20)
    >>> bf.fit(x, 1 + 5 * np.exp(-2 * x), Decay(2.0)).coef.round(6).tolist()
    [1.0, 5.0]
    """

    extrapolates_badly: ClassVar[bool] = True

    @property
    @abstractmethod
    def label(self) -> str:
        """The word that names its terms, as "spline" does in "spline(x)"."""

    @property
    @abstractmethod
    def size(self) -> int:
        """The number of its functions."""

    @abstractmethod
    def values(self, x: Array) -> Array:
        """Evaluate the functions of a learned basis. Each row depends on its own point alone.

        Parameters
        ----------
        x : ndarray of shape (rows, inputs)
            The points.

        Returns
        -------
        ndarray of shape (rows, size)
            A column for each function.

        Examples
        --------
        >>> bf.Sigmoid(centers=[0], width=1).values(np.array([[0.0]])).tolist()
        [[0.5]]
        """

    def derivative(self, x: Array, wrt: int = 0, order: int = 1) -> Array:
        """Differentiate the functions of a learned basis with respect to one input.

        The built-in bases are exact. Others use central differences, which evaluate them at
        points around x, unless they define `differentiate`.

        Parameters
        ----------
        x : ndarray of shape (rows, inputs)
            The points.
        wrt : int, default 0
            The column of x that varies.
        order : int, default 1
            How many times to differentiate.

        Returns
        -------
        ndarray of shape (rows, size)
            A column for each function.

        Examples
        --------
        >>> bf.Sigmoid(centers=[0], width=1).derivative(np.array([[0.0]])).tolist()
        [[0.25]]
        """
        x = np.asarray(x, np.float64)
        if x.ndim != 2:
            raise BasisfitError(f"x has shape {x.shape}; give (rows, inputs), as by x[:, None].")
        wrt = whole_number("wrt", wrt, 0, x.shape[1] - 1)
        return self.differentiate(x, wrt, whole_number("order", order, 1))

    def differentiate(self, x: Array, wrt: int, order: int) -> Array:
        """Compute `derivative`, once its arguments are checked. Override it with a formula.

        Parameters
        ----------
        x : ndarray of shape (rows, inputs)
            The points.
        wrt, order : int
            As for `derivative`.

        Returns
        -------
        ndarray of shape (rows, size)
            By default, central differences.

        Examples
        --------
        >>> bf.Gaussian(centers=[0], width=1).differentiate(np.array([[0.0]]), 0, 2).tolist()
        [[-1.0]]
        """
        return central_differences(self.values, x, [wrt], order)

    def penalties(self) -> list[Roughness]:
        """The penalties on a learned basis's weights. Each gets a strength of its own.

        They always apply if `smooths` is set, and otherwise under the fit's `penalty="auto"`.

        Returns
        -------
        list of Roughness
            By default none, or the sum of the squared weights if `smooths` is set.

        Examples
        --------
        >>> [penalty.root.shape for penalty in bf.Spline(knots=[0, 1, 2]).penalties()]
        [(3, 4)]
        """
        return [Roughness(np.eye(self.size))] if self.smooths else []

    def refined(self, inputs: Names, survey: Survey, crowded: Array) -> Basis:
        """Give a learned smooth more functions in places. The fit calls it if the basis `can_grow`.

        Parameters
        ----------
        inputs, survey
            As for `learn`.
        crowded : ndarray of bool
            For each function, whether the penalty leaves it nearly free. One that gave way to the
            intercept comes first.

        Returns
        -------
        Basis
            By default, this one.

        Examples
        --------
        >>> bf.Spline(5).refined(("x",), None, np.ones(6, bool)).size
        5
        """
        return self

    def expression(self, index: int, inputs: Sequence[Expression], tolerance: float) -> Expression:
        """Write one function as a tree, which `Fit.equation` prints in every style.

        Parameters
        ----------
        index : int
            Which function, from 0.
        inputs : sequence of Expression
            The inputs, to be combined with the functions of `basisfit.bases.expression`.
        tolerance : float
            The relative error that a style with few digits may make in the tree's numbers.

        Returns
        -------
        Expression
            The equivalent of column `index` of `values`.

        Examples
        --------
        >>> from basisfit.bases.expression import Number
        >>> bf.Fourier(1, period=24).expression(0, [Number(6.0)], 0.0).function
        'sin'
        """
        raise BasisfitError(
            f"The {type(self).__name__} basis {self.label!r} is Python code, which has no equation. "
            "Write it as a formula, as in y ~ I(1 / x), compute its columns first and fit to those, "
            "or subclass Feature with an expression method."
        )

    def highest_frequency(self) -> float:
        """The fastest cycle of a basis that repeats. It sets the grid of a search along x.

        Returns
        -------
        float
            Cycles per unit of x; by default 0.

        Examples
        --------
        >>> bf.Fourier(2, period=8).highest_frequency()
        0.25
        """
        return 0.0

    def cell_width(self) -> float | None:
        """The width over which a polynomial of degree 7 matches each function to rounding error.

        Returns
        -------
        float or None
            By default None, for unknown. A known width speeds up a fit to many rows.

        Examples
        --------
        >>> bf.Gaussian(centers=[0], width=1).cell_width() < 1
        True
        """
        return None

    def breakpoints(self) -> Sequence[float]:
        """The points at which the functions are not smooth.

        Returns
        -------
        sequence of float
            In rising order; by default none.

        Examples
        --------
        >>> [float(point) for point in bf.Spline(knots=[0, 1, 2]).breakpoints()]
        [0.0, 1.0, 2.0]
        """
        return ()

    def term_name(self, inputs: Names) -> str:
        """The name of its term in tables and plots.

        Parameters
        ----------
        inputs : tuple of str
            The names of its inputs.

        Returns
        -------
        str

        Examples
        --------
        >>> bf.Fourier(1, period=24).term_name(("hour",))
        'fourier(hour)'
        """
        return f"{self.label}({', '.join(inputs)})"

    def full_name(self, inputs: Names) -> str:
        """The name that is used where `term_name` would not tell two terms apart.

        Parameters
        ----------
        inputs : tuple of str
            The names of its inputs.

        Returns
        -------
        str

        Examples
        --------
        >>> bf.Gaussian(centers=[0, 1], width=1).full_name(("x",))
        'gaussian(x, 2)'
        """
        return f"{self.label}({', '.join(inputs)}, {self.size})"

    def value_names(self, term: str) -> list[str]:
        """The names of its coefficients.

        Parameters
        ----------
        term : str
            The name of its term.

        Returns
        -------
        list of str
            One for each function.

        Examples
        --------
        >>> bf.Gaussian(centers=[0, 1], width=1).value_names("bumps")
        ['bumps[1]', 'bumps[2]']
        """
        return [f"{term}[{index}]" for index in range(1, self.size + 1)]

    def terms(self, inputs: Names, variables: Variables) -> list[Term]:
        name = self.term_name(inputs)
        if name in variables.ambiguous:
            name = self.full_name(inputs)
        numbers = variables.of_feature(self, inputs, self.size)
        columns: list[Monomial] = [(number,) for number in numbers]
        return [Term(name, inputs, columns, self.value_names(name), self.extrapolates_badly)]

    def estimated_width(self, inputs: Names) -> int:
        return self.size * len(inputs)

    def auto_sizes(self, inputs: Names) -> list[int]:
        return list(AUTO_COUNTS) if getattr(self, "n", None) == AUTO else []

    def _on_each(self, inputs: Names, survey: Survey) -> Basis:
        """An additive model: a copy is learned on each input."""
        return Sum(tuple(On(self.learn((name,), survey), (i,)) for i, name in enumerate(inputs)))


class SparseFeature(Feature):
    """A feature of which each row has only `reach` values that are not 0."""

    @property
    @abstractmethod
    def reach(self) -> int:
        """The most functions that are not 0 at any one point."""

    @abstractmethod
    def entries(self, x: Array) -> tuple[Array, Array]:
        """Evaluate only the functions that are not 0 at each point.

        Parameters
        ----------
        x : ndarray of shape (rows, inputs)
            The points.

        Returns
        -------
        columns, values : ndarray of shape (reach, rows)
            Column -1 is a function that the basis leaves out.

        Examples
        --------
        >>> columns, values = bf.Spline(degree=1, knots=[0, 1, 2]).entries(np.array([[1.25]]))
        >>> columns.tolist(), values.tolist()
        ([[0], [1]], [[0.75], [0.25]])
        """

    def values(self, x: Array) -> Array:
        columns, values = self.entries(x)
        matrix = np.zeros((self.size + 1, len(x)))
        matrix[columns + 1, np.arange(len(x))] = values
        return matrix[1:].T


class SummedFeature(SparseFeature):
    """A feature whose weighted sum is exported whole, and not function by function."""

    @abstractmethod
    def summed(
        self, weights: Sequence[float], inputs: Sequence[Expression], most_height: float
    ) -> Expression:
        """Write a weighted sum of the functions as a tree.

        Parameters
        ----------
        weights : sequence of float
            One for each function.
        inputs : sequence of Expression
            The inputs.
        most_height : float
            The most that the sum's size counts for, when its rounding errors are judged.

        Returns
        -------
        Expression

        Examples
        --------
        >>> from basisfit.bases.expression import Number
        >>> bf.Spline(degree=1, knots=[0, 1, 2]).summed([1.0, 3.0], [Number(0.5)], 10.0).height
        3.0
        """


class LocalFeature(SparseFeature):
    """A sparse feature whose values in each row are adjacent."""

    @abstractmethod
    def local_values(self, x: Array) -> tuple[Array, Array]:
        """Evaluate only the functions that are not 0 at each point.

        Parameters
        ----------
        x : ndarray of shape (rows, inputs)
            The points.

        Returns
        -------
        first : ndarray of shape (rows,)
            The column where each row's values start. -1 is a function that the basis leaves out.
        values : ndarray of shape (reach, rows)
            The values from that column on.

        Examples
        --------
        >>> first, values = bf.Spline(degree=1, knots=[0, 1, 2]).local_values(np.array([[1.25]]))
        >>> first.tolist(), values.tolist()
        ([0], [[0.75], [0.25]])
        """

    def entries(self, x: Array) -> tuple[Array, Array]:
        first, values = self.local_values(x)
        return first + np.arange(len(values))[:, None], values


class PiecewiseFeature(LocalFeature, SummedFeature):
    """Polynomials between its `breakpoints`, so that any weighted sum is exported as one curve."""

    def summed(
        self, weights: Sequence[float], inputs: Sequence[Expression], most_height: float
    ) -> Expression:
        return Curve.of(inputs[0], self.breakpoints(), self.pieces(weights), most_height)

    @abstractmethod
    def pieces(self, weights: Sequence[float]) -> tuple[Piece, ...]:
        """Write a weighted sum of the functions as polynomials.

        Parameters
        ----------
        weights : sequence of float
            One for each function.

        Returns
        -------
        tuple of Piece
            The polynomial below each breakpoint, and the one above the last.

        Examples
        --------
        >>> len(bf.Spline(degree=1, knots=[0, 1, 2]).pieces([1.0, 3.0]))
        4
        """
