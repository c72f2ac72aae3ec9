"""Student's t, or the Gaussian as its limit."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from basisfit.checks import confidence_level, whole_number
from basisfit.errors import BasisfitError
from basisfit.io.alignment import RowIndex, aligned
from basisfit.io.memory.arrays import numbers
from basisfit.numerics import Array

# A penalty can leave a sliver of a degree of freedom, at which Student's quantiles are astronomical.
_LEAST_DOF = 0.5


def usable_dof(dof: Any) -> Any:
    """NaN where there are none to speak of."""
    if isinstance(dof, int | float):
        return dof if dof >= _LEAST_DOF else np.nan
    return np.where(dof >= _LEAST_DOF, dof, np.nan)


def critical_value(level: float, dof: Any) -> Any:
    """The t with `level` of the probability between -t and t. NaN at no degrees of freedom."""
    from scipy.special import stdtrit

    return -stdtrit(dof, (1 - confidence_level(level)) / 2)


def two_sided_p(t: Array, dof: Any) -> Array:
    from scipy.special import stdtr

    return 2 * stdtr(dof, -np.abs(t))


def generator(seed: Any) -> np.random.Generator:
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError):
        raise BasisfitError(f"seed is {seed!r}; give a whole number of at least 0.") from None


def t_stretch(dof: Any, shape: tuple[int, ...], random: np.random.Generator) -> Array:
    """Random factors that turn Gaussian draws into Student's t."""
    usable = np.where((dof > 0) & np.isfinite(dof), dof, 1.0)
    with np.errstate(divide="ignore", over="ignore"):
        stretch = np.sqrt(usable / random.chisquare(usable, shape))
    return np.where(np.isinf(dof), 1.0, np.where(dof > 0, stretch, np.nan))


@dataclass(frozen=True, eq=False)
class Predictive:
    """mean + scale * t for each row, with `dof` degrees of freedom; infinite for a Gaussian."""

    mean: Array
    scale: Array
    dof: Any
    _index: RowIndex | None = field(default=None, repr=False)

    @property
    def std(self) -> Array:
        """The standard deviation, which exceeds `scale` under Student's t."""
        with np.errstate(all="ignore"):
            return self.scale / np.sqrt(np.maximum(1 - 2 / np.asarray(self.dof, float), 0.0))

    def logpdf(self, y: Any) -> Array:
        from scipy.special import betaln

        values = np.ma.filled(numbers(aligned(y, "y", self._index), "y").astype(np.float64), np.nan)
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
            student = (
                -(dof + 1) / 2 * np.log1p(squares / dof) - betaln(dof / 2, 0.5) - np.log(dof) / 2
            )
            return np.where(np.isinf(dof), gaussian, student) - np.log(self.scale)

    def sample(self, n: int = 1, seed: Any = None) -> Array:
        """n draws for each row, along a new first axis. The rows are drawn independently."""
        random, shape = generator(seed), (whole_number("n", n, 0), *self.mean.shape)
        draws = random.standard_normal(shape) * t_stretch(np.asarray(self.dof), shape, random)
        return self.mean + self.scale * draws
