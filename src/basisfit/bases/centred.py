"""Gaussian and sigmoid functions, placed by their centres and a width."""

import warnings
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from basisfit.bases.base import Basis, Feature, Names, Survey
from basisfit.bases.basis import MAX_COLUMNS, Size
from basisfit.bases.domain import Domain, checked_domain, domain_of, finite_numbers
from basisfit.bases.expression import Chain, Expression, Number, call, product, shifted, total
from basisfit.checks import positive_number, size_or_auto
from basisfit.errors import BasisfitError
from basisfit.numerics import Array
from basisfit.numerics.linalg import nonzero, norms


@dataclass(frozen=True, repr=False)
class _Centred(Feature):
    n: Size | None = None
    _: KW_ONLY
    centers: ArrayLike | None = None
    width: float | Sequence[float] | Array | None = None
    domain: Domain | None = None

    formula_arguments = ("n",)
    formula_keywords = ("width",)

    def __post_init__(self) -> None:
        kind = type(self).__name__
        if self.centers is None and self.n is None:
            raise BasisfitError(f"{kind} needs a count, as in {kind}(10), or centers=.")
        if self.centers is not None:
            centers = np.atleast_1d(finite_numbers("centers", self.centers))
            if centers.ndim > 2 or str(self.n) not in ("None", str(len(centers))):
                raise BasisfitError(
                    f"centers has shape {centers.shape} and n is {self.n!r}; "
                    "give one number, or one row, per function, and leave n out."
                )
            rows = centers.reshape(len(centers), -1).tolist()
            frozen = tuple(row[0] if len(row) == 1 else tuple(row) for row in rows)
            self._settle(n=len(frozen), centers=frozen)
        self._settle(
            n=size_or_auto("n", self.n, 1, MAX_COLUMNS), domain=checked_domain(self.domain)
        )
        if isinstance(self.width, list | tuple | np.ndarray) and np.ndim(self.width):
            self._settle(width=tuple(positive_number("width", each) for each in self.width))
        elif self.width is not None:
            self._settle(width=positive_number("width", self.width))

    @property
    def label(self) -> str:
        return type(self).__name__.lower()

    @property
    def size(self) -> int:
        return int(self.n or 0)

    def cell_width(self) -> float:
        # Chebyshev interpolation errs by 2 (h/4)^8 |f^(8)| / 8!, and |f^(8)| <= 105 / width^8.
        return self._widths(1)[0] / 12

    def learn(self, inputs: Names, survey: Survey) -> Basis:
        if len(inputs) > 1:
            return self._on_each(inputs, survey)
        self._check_shapes(1)
        if self.centers is not None:
            return replace(self, width=self.width or _spacing(np.array(self.centers)[:, None]))
        low, high = domain_of(inputs[0], self.domain, survey)
        centers = np.linspace(low, high, self.size) if self.size > 1 else [(low + high) / 2]
        return replace(
            self, centers=centers, width=self.width or (high - low) / max(self.size - 1, 1)
        )

    def _check_shapes(self, inputs: int) -> None:
        row = (inputs,) if inputs > 1 else ()
        if self.centers is not None and np.shape(self.centers)[1:] != row:
            raise BasisfitError(
                f"centers has shape {np.shape(self.centers)}, but this basis needs "
                f"{(self.n, *row)}. Give centres of that shape, or pick inputs with .on()."
            )
        if np.array(self.width).shape not in ((), row):
            raise BasisfitError(
                f"width is {self.width!r}; give one number, or one per input of a radial Gaussian."
            )

    def _widths(self, inputs: int) -> list[float]:
        return np.full(inputs, self.width).tolist()

    def _distances(self, x: Array, column: int = 0) -> Array:
        """(x - centre) / width along one input, a row per centre."""
        centers = np.array(self.centers).reshape(self.size, -1)
        distances = np.ascontiguousarray(x[:, column]) - centers[:, column, None]
        distances *= 1.0 / self._widths(x.shape[1])[column]
        return distances

    def _distance_expressions(
        self, index: int, inputs: Sequence[Expression], tolerance: float
    ) -> list[Expression]:
        """(x - centre) / width along each input."""
        centre = np.array(self.centers).reshape(self.size, -1)[index].tolist()
        return [
            Chain("/", (shifted(x, at, tolerance * width), Number(width, tolerance * width)))
            for x, at, width in zip(inputs, centre, self._widths(len(inputs)), strict=True)
        ]


@dataclass(frozen=True, repr=False)
class Gaussian(_Centred):
    """exp(-(x - centre)² / (2 width²)), radial on several inputs.

    On several inputs, the centres come from k-means on the standardised rows, and each input has
    a width of its own.

    Parameters
    ----------
    n : int or "auto", optional
        The number of functions, with centres evenly spaced over the data.
    centers : array_like, optional
        The centres, in place of n: a number or a row for each function.
    width : float or one for each input, optional
        By default the spacing of the centres.
    domain : (float, float), optional
        The range for the centres, in place of the data's.

    Examples
    --------
    >>> x = np.linspace(0, 4, 30)
    >>> bf.fit(x, np.sin(x), bf.Gaussian(3)).basis
    Gaussian(n=3, centers=(0.0, 2.0, 4.0), width=2.0)
    """

    formula_name = "gaussian"

    def values(self, x: Array) -> Array:
        if x.shape[1] == 1:
            squares = self._distances(x)
            squares *= squares
        else:
            from scipy.spatial.distance import cdist

            # Powers of two take the units out, and leave the differences exact.
            widths, powers = np.frexp(self._widths(x.shape[1]))
            centers = np.ldexp(np.array(self.centers), -powers)
            squares = cdist(centers, np.ldexp(x, -powers), "sqeuclidean", w=widths**-2)
        squares *= -0.5
        return np.exp(squares, out=squares).T

    def differentiate(self, x: Array, wrt: int, order: int) -> Array:
        # Rodrigues' formula for the probabilists' Hermite polynomials.
        hermite = np.polynomial.HermiteE.basis(order)(self._distances(x, wrt).T)
        return hermite * self.values(x) / (-self._widths(x.shape[1])[wrt]) ** order

    def expression(self, index: int, inputs: Sequence[Expression], tolerance: float) -> Expression:
        distances = self._distance_expressions(index, inputs, tolerance)
        squares = total(call("power", distance, Number(2.0)) for distance in distances)
        return call("exp", product(Number(-0.5), squares))

    def estimated_width(self, inputs: Names) -> int:
        return self.size

    def learn(self, inputs: Names, survey: Survey) -> Basis:
        if len(inputs) == 1:
            return super().learn(inputs, survey)
        self._check_shapes(len(inputs))
        if self.centers is not None:
            return replace(self, width=self.width or _spacing(np.array(self.centers)))
        sample = survey.sample(inputs)
        mean = sample[0] + (sample - sample[0]).mean(axis=0)
        std = nonzero(norms(sample - mean, 0) / np.sqrt(len(sample)))
        centers = _cluster((sample - mean) / std, self.size)
        width = self.width or std * (_spacing(centers) if self.size > 1 else len(inputs) ** 0.5)
        return replace(self, centers=centers * std + mean, width=width)


@dataclass(frozen=True, repr=False)
class Sigmoid(_Centred):
    """1 / (1 + exp(-(x - centre) / width)), on each input in turn.

    Parameters
    ----------
    n : int or "auto", optional
        The number of functions, with centres evenly spaced over the data.
    centers : array_like, optional
        The centres, in place of n.
    width : float, optional
        By default the spacing of the centres.
    domain : (float, float), optional
        The range for the centres, in place of the data's.

    Examples
    --------
    >>> x = np.linspace(0, 4, 30)
    >>> bf.fit(x, np.sin(x), bf.Sigmoid(3)).basis
    Sigmoid(n=3, centers=(0.0, 2.0, 4.0), width=2.0)
    """

    formula_name = "sigmoid"

    def values(self, x: Array) -> Array:
        values = self._distances(x)
        np.exp(np.negative(values, out=values), out=values)
        values += 1.0
        return np.reciprocal(values, out=values).T

    def differentiate(self, x: Array, wrt: int, order: int) -> Array:
        # As s' = s (1 - s), each derivative is a polynomial in s.
        s = polynomial = np.polynomial.Polynomial([0.0, 1.0])
        for _ in range(order):
            polynomial = polynomial.deriv() * s * (1 - s)
        # The lower tail keeps its digits, and gives the upper one by symmetry.
        distances = self._distances(x).T
        tail = np.exp(-np.abs(distances))
        signs = np.where(distances > 0, (-1) ** (order + 1), 1)
        return signs * polynomial(tail / (1 + tail)) / self._widths(1)[0] ** order

    def expression(self, index: int, inputs: Sequence[Expression], tolerance: float) -> Expression:
        return call("sigmoid", *self._distance_expressions(index, inputs, tolerance))


def _spacing(centers: Array) -> float:
    """The mean gap along one input, or the mean distance to the nearest centre on several."""
    distinct = np.unique(centers, axis=0)
    if len(distinct) < 2:
        raise BasisfitError("One centre has no spacing to serve as its width; give width=.")
    if centers.shape[1] == 1:
        return float(np.ptp(distinct)) / (len(distinct) - 1)
    from scipy.spatial import KDTree

    return float(KDTree(distinct).query(distinct, k=2)[0][:, 1].mean())


def _cluster(points: Array, count: int) -> Array:
    """The centres of k-means, seeded by k-means++ (Arthur and Vassilvitskii, 2007)."""
    from scipy.cluster.vq import kmeans2

    distinct = np.unique(points, axis=0)
    if len(distinct) < count:
        raise BasisfitError(
            f"{count:,} Gaussians need as many distinct rows to place them, but "
            f"{len(distinct):,} were found. Use fewer, or give centers=."
        )
    # SciPy's own k-means++ takes time quadratic in the count.
    generator = np.random.default_rng(0)
    seeds = []
    nearest = np.ones(len(distinct))  # Each point's squared distance to a seed.
    for index in range(count):
        seeds.append(distinct[generator.choice(len(distinct), p=nearest / nearest.sum())])
        squares = np.square(distinct - seeds[-1]).sum(axis=1)
        nearest = np.minimum(nearest, squares) if index else squares
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "One of the clusters is empty")  # It keeps its centre.
        return kmeans2(points, np.array(seeds), minit="matrix")[0]
