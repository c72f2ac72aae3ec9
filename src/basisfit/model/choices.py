"""Values that users give as options."""

from dataclasses import dataclass
from math import inf

from numpy.typing import ArrayLike

from basisfit.checks import positive_number, whole_number

MAX_FOLDS = 1000


@dataclass(frozen=True)
class Prior:
    """A Gaussian prior on the weights, for the option `prior`.

    Whichever precision is left out is set at the global maximum of the evidence.

    Parameters
    ----------
    alpha : float, optional
        The prior's precision: every weight, the intercept too, is N(0, 1 / alpha).
    beta : float, optional
        The noise's precision, which is 1 / its variance.

    Examples
    --------
    >>> bf.fit([-1, 0, 1], [1, 2, 3], prior=bf.Prior(alpha=1, beta=1)).coef.round(2)
    array([1.5 , 0.67])
    """

    alpha: float | None = None
    beta: float | None = None

    def __post_init__(self) -> None:
        if self.alpha is not None and not (isinstance(self.alpha, float) and self.alpha == inf):
            object.__setattr__(self, "alpha", positive_number("alpha", self.alpha))
        if self.beta is not None:
            object.__setattr__(self, "beta", positive_number("beta", self.beta))


@dataclass(frozen=True)
class KFold:
    """Cross-validation in k folds, for the option `criterion`.

    Each run of k usable rows is dealt among the folds by a seeded shuffle.

    Parameters
    ----------
    k : int, default 5
        The number of folds, from 2 to 1,000.
    seed : int, default 0
        The shuffle's seed.

    Examples
    --------
    >>> x = np.linspace(0, 1, 40)
    >>> y = x**2 + 0.01 * np.cos(99 * x)
    >>> bf.fit(x, y, bf.Polynomial("auto"), criterion=bf.KFold(10)).basis
    Polynomial(degree=2)
    """

    k: int = 5
    seed: int = 0

    def __post_init__(self) -> None:
        object.__setattr__(self, "k", whole_number("k", self.k, 2, MAX_FOLDS))
        object.__setattr__(self, "seed", whole_number("seed", self.seed, 0, 2**63))


@dataclass(frozen=True, eq=False, repr=False)
class Holdout:
    """Other rows on which to score the candidates, for the option `criterion`.

    Parameters
    ----------
    x : array_like, table or path
        Their inputs. For a formula, one table that holds the targets too.
    y : array_like, optional
        Their targets. Leave it out for a formula.
    weights : array_like or str, optional
        Their weights in the score; for a formula, a column's name.

    Examples
    --------
    >>> x = np.linspace(0, 1, 40)
    >>> y = x**2 + 0.01 * np.cos(99 * x)
    >>> held = bf.Holdout(x[1::2], y[1::2])
    >>> fit = bf.fit(x[::2], y[::2], bf.Polynomial("auto"), criterion=held)
    >>> min(each.held_out_rms for each in fit.selection) < 0.02
    True
    """

    x: object
    y: object = None
    weights: ArrayLike | str | None = None
