"""The predictive distribution, y = mean + scale * t, and Student's t for intervals and tests.

Infinite degrees of freedom give the Gaussian.
"""

from dataclasses import dataclass, field
from typing import TypeAlias, overload

import numpy as np
from numpy.typing import ArrayLike

from basisfit.checks import confidence_level, whole_number
from basisfit.errors import BasisfitError
from basisfit.io.alignment import RowIndex, aligned
from basisfit.io.memory.arrays import floats
from basisfit.numerics import Array

Seed: TypeAlias = "int | np.random.Generator | None"

# A penalty can leave a sliver of a degree of freedom, at which Student's quantiles are astronomical.
_LEAST_DOF = 0.5


@overload
def usable_dof(dof: Array) -> Array: ...
@overload
def usable_dof(dof: float) -> float: ...
def usable_dof(dof: float | Array) -> float | Array:
    """The degrees of freedom, or NaN where there are too few for an interval."""
    if isinstance(dof, int | float):
        return dof if dof >= _LEAST_DOF else np.nan
    return np.where(dof >= _LEAST_DOF, dof, np.nan)


def critical_value(level: float, dof: float | Array) -> Array:
    """The t with `level` of the probability between -t and t. NaN at no degrees of freedom."""
    from scipy.special import stdtrit

    return -stdtrit(dof, (1 - confidence_level(level)) / 2)


def two_sided_p(t: Array, dof: float | Array) -> Array:
    from scipy.special import stdtr

    return 2 * stdtr(dof, -np.abs(t))


def generator(seed: Seed) -> np.random.Generator:
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError):
        raise BasisfitError(f"seed is {seed!r}; give a whole number of at least 0.") from None


def t_stretch(dof: float | Array, shape: tuple[int, ...], random: np.random.Generator) -> Array:
    """Random factors that turn Gaussian draws into Student's t."""
    usable = np.where((dof > 0) & np.isfinite(dof), dof, 1.0)
    with np.errstate(divide="ignore", over="ignore"):
        stretch = np.sqrt(usable / random.chisquare(usable, shape))
    return np.where(np.isinf(dof), 1.0, np.where(dof > 0, stretch, np.nan))


@dataclass(frozen=True, eq=False)
class Predictive:
    """The distribution of a new observation at each row, as `Fit.predictive` gives it.

    Attributes
    ----------
    mean : ndarray
        The prediction at each row.
    scale : ndarray
        The scale of Student's t about the mean, from the noise and the error of the coefficients.
    dof : float or ndarray
        Its degrees of freedom, for all targets or for each. Infinite for a Gaussian.

    Examples
    --------
    >>> fit = bf.fit([1, 2, 3, 4, 5], [1.1, 1.9, 3.2, 3.9, 4.8])
    >>> new = fit.predictive([3.0])
    >>> new.mean.round(2), new.scale.round(2), new.dof
    (array([2.98]), array([0.17]), 3)
    """

    mean: Array
    scale: Array
    dof: float | Array
    _index: RowIndex | None = field(default=None, repr=False)

    @property
    def std(self) -> Array:
        """The standard deviation, which exceeds `scale` under Student's t.

        Returns
        -------
        ndarray
            In the shape of `mean`. Infinite at two degrees of freedom or fewer.

        Examples
        --------
        >>> fit = bf.fit([1, 2, 3, 4, 5], [1.1, 1.9, 3.2, 3.9, 4.8])
        >>> fit.predictive([3.0]).std.round(2)
        array([0.29])
        """
        with np.errstate(all="ignore"):
            return self.scale / np.sqrt(np.maximum(1 - 2 / np.asarray(self.dof, float), 0.0))

    def logpdf(self, y: ArrayLike) -> Array:
        """The log density of observations.

        Parameters
        ----------
        y : array_like
            Values that broadcast with `mean`.

        Returns
        -------
        ndarray
            The log density of each value.

        Examples
        --------
        >>> fit = bf.fit([1, 2, 3, 4, 5], [1.1, 1.9, 3.2, 3.9, 4.8])
        >>> fit.predictive([3.0]).logpdf([3.0]).round(2)
        array([0.76])
        """
        from scipy.special import betaln

        values = floats(aligned(y, "y", self._index), "y")
        try:
            np.broadcast_shapes(values.shape, self.mean.shape)
        except ValueError:
            raise BasisfitError(
                f"y has shape {values.shape}; give one that broadcasts with {self.mean.shape}."
            ) from None
        dof = np.asarray(self.dof, float)
        with np.errstate(all="ignore"):
            squares = np.square((values - self.mean) / self.scale)
            gaussian = -(squares + np.log(2 * np.pi)) / 2
            kernel = -(dof + 1) / 2 * np.log1p(squares / dof)
            student = kernel - betaln(dof / 2, 0.5) - np.log(dof) / 2
            return np.where(np.isinf(dof), gaussian, student) - np.log(self.scale)

    def sample(self, n: int = 1, seed: Seed = None) -> Array:
        """Random observations, drawn independently for each row.

        Parameters
        ----------
        n : int
            The number of draws for each row.
        seed : int or numpy.random.Generator, optional
            Makes the draws repeatable.

        Returns
        -------
        ndarray
            The draws along a new first axis, (n, *mean.shape).

        Examples
        --------
        >>> fit = bf.fit([1, 2, 3, 4, 5], [1.1, 1.9, 3.2, 3.9, 4.8])
        >>> fit.predictive([2.0, 3.0]).sample(100, seed=0).shape
        (100, 2)
        """
        random = generator(seed)
        shape = (whole_number("n", n, 0), *self.mean.shape)
        draws = random.standard_normal(shape) * t_stretch(np.asarray(self.dof), shape, random)
        return self.mean + self.scale * draws
