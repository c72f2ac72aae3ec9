"""Values that users give as options."""

from dataclasses import dataclass
from math import inf
from typing import Literal

from numpy.typing import ArrayLike

from basisfit.checks import AUTO, positive_number, whole_number
from basisfit.errors import BasisfitError
from basisfit.io.reader import AnyData, ArrayData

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
class Lasso:
    """The lasso or the elastic net, for the option `penalty`. It sets some coefficients to 0.

    The fit minimises half the weighted mean of the squared residuals, plus
    ``alpha * (l1_ratio * sum(abs(coef)) + (1 - l1_ratio) * sum(coef**2) / 2)``.
    The intercept is free. Coefficients have no errors, but prediction intervals hold.

    Parameters
    ----------
    alpha : float or "auto", default "auto"
        A number is scikit-learn's `alpha`, on the reported columns. "auto" standardises them and
        chooses by five folds, or by `criterion`. Streams and groups choose by "gcv".
    l1_ratio : float, default 1.0
        From 0 to 1. Below 1 it is the elastic net, which keeps correlated columns together.

    Examples
    --------
    >>> x = [[-1, 1], [0, -2], [1, 1]]
    >>> bf.fit(x, [-2, 1, 4.1], penalty=bf.Lasso(0.1)).coef.round(2)
    array([1.03, 2.9 , 0.  ])
    """

    alpha: float | Literal["auto"] = "auto"
    l1_ratio: float = 1.0

    def __post_init__(self) -> None:
        is_auto = isinstance(self.alpha, str) and self.alpha == AUTO
        if not is_auto:
            object.__setattr__(self, "alpha", positive_number("alpha", self.alpha))
        ratio = positive_number("l1_ratio", self.l1_ratio, or_zero=True)
        object.__setattr__(self, "l1_ratio", ratio)
        if ratio > 1:
            raise BasisfitError(f"l1_ratio is {ratio!r}; give a number from 0 to 1.")
        if is_auto and not ratio:
            raise BasisfitError('l1_ratio is 0, which is ridge regression. Give penalty="auto".')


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

    x: AnyData
    y: ArrayData | None = None
    weights: ArrayLike | str | None = None
