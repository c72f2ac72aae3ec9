"""Gaussian and sigmoid functions, placed by their centres and a width."""

import warnings
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np

from basisfit.bases.base import MAX_COLUMNS, Basis, Feature, Names, Survey
from basisfit.bases.domain import Domain, checked_domain, domain_of, finite_numbers
from basisfit.checks import positive_number, size_or_auto
from basisfit.errors import BasisfitError
from basisfit.numerics import Array
from basisfit.numerics.linalg import nonzero, norms


@dataclass(frozen=True, repr=False)
class _Centred(Feature):
    n: Any = None
    _: KW_ONLY
    centers: Any = None
    width: Any = None
    domain: Domain | None = None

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
        return int(self.n)

    def cell_width(self) -> float:
        # Chebyshev interpolation errs by 2 (h/4)^8 |f^(8)| / 8!, and |f^(8)| <= 105 / width^8.
        return float(self.width) / 12

    def learn(self, inputs: Names, survey: Survey) -> Basis:
        if len(inputs) > 1:
            return self._on_each(inputs, survey)
        self._check_shapes(1)
        centers, width = self.centers, self.width
        if centers is None:
            low, high = domain_of(inputs[0], self.domain, survey)
            centers = np.linspace(low, high, self.n) if self.n > 1 else [(low + high) / 2]
            width = width or (high - low) / max(self.n - 1, 1)
        return replace(self, centers=centers, width=width or _spacing(np.array(centers)[:, None]))

    def _check_shapes(self, inputs: int) -> None:
        row = (inputs,) if inputs > 1 else ()
        if self.centers is not None and np.shape(self.centers)[1:] != row:
            raise BasisfitError(
                f"centers has shape {np.shape(self.centers)}, but this basis needs "
                f"{(self.n, *row)}. Give centres of that shape, or pick inputs with .on()."
            )
        if np.shape(self.width) not in ((), row):
            raise BasisfitError(
                f"width is {self.width!r}; give one number, or one per input of a radial Gaussian."
            )

    def _distances(self, x: Array) -> Array:
        """(x - centre) / width along a single input, a row per centre."""
        distances = np.ascontiguousarray(x[:, 0]) - np.array(self.centers)[:, None]
        distances *= 1.0 / self.width
        return distances


@dataclass(frozen=True, repr=False)
class Gaussian(_Centred):
    """exp(-(x - mu)² / (2 width²)), radial on several inputs.

    `Gaussian(n)` spreads n centres evenly over the data, or over `domain`, with their spacing as
    the width. On several inputs it clusters the standardised rows, and learns a width per input.
    """

    def values(self, x: Array) -> Array:
        if x.shape[1] == 1:
            squares = self._distances(x)
            squares *= squares
        else:
            from scipy.spatial.distance import cdist

            # Powers of two take the units out, and leave the differences exact.
            widths, powers = np.frexp(np.broadcast_to(self.width, x.shape[1]))
            centers, x = np.ldexp(self.centers, -powers), np.ldexp(x, -powers)
            squares = cdist(centers, x, "sqeuclidean", w=widths**-2)
        squares *= -0.5
        return np.exp(squares, out=squares).T

    def rough_width(self, inputs: Names) -> int:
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
        centers = _cluster((sample - mean) / std, self.n)
        width = self.width or std * (_spacing(centers) if self.n > 1 else len(inputs) ** 0.5)
        return replace(self, centers=centers * std + mean, width=width)


@dataclass(frozen=True, repr=False)
class Sigmoid(_Centred):
    """1 / (1 + exp(-(x - mu) / width)), on each input in turn.

    `Sigmoid(n)` spreads n centres evenly over the data, or over `domain`, with their spacing as
    the width.
    """

    def values(self, x: Array) -> Array:
        values = self._distances(x)
        np.exp(np.negative(values, out=values), out=values)
        values += 1.0
        return np.reciprocal(values, out=values).T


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
    from scipy.cluster.vq import kmeans2

    distinct = np.unique(points, axis=0)
    if len(distinct) < count:
        raise BasisfitError(
            f"{count:,} Gaussians need as many distinct rows to place them, but "
            f"{len(distinct):,} were found. Use fewer, or give centers=."
        )
    # Seeds by k-means++, which SciPy's own version takes quadratic time for.
    generator = np.random.default_rng(0)
    seeds, nearest = [], np.ones(len(distinct))
    for index in range(count):
        seeds.append(distinct[generator.choice(len(distinct), p=nearest / nearest.sum())])
        squares = np.square(distinct - seeds[-1]).sum(axis=1)
        nearest = np.minimum(nearest, squares) if index else squares
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "One of the clusters is empty")  # It keeps its centre.
        return kmeans2(points, np.array(seeds), minit="matrix")[0]
