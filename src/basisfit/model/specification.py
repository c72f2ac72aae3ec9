"""The choices that a user makes for a fit, checked once."""

from dataclasses import dataclass
from math import inf
from typing import Any, NamedTuple

import numpy as np

from basisfit.checks import AUTO, flag, positive_number, whole_number
from basisfit.errors import BasisfitError, listing

CRITERIA = ("evidence", "gcv", "loo", "aic", "bic")
MAX_FOLDS = 1000


@dataclass(frozen=True)
class Prior:
    """Every weight, w0 too, is N(0, 1 / alpha), and the noise has precision beta.

    Whichever is left out is set at the global maximum of the evidence.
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
    """Cross-validation. Each run of k usable rows is dealt among the k folds by a seeded shuffle."""

    k: int = 5
    seed: int = 0

    def __post_init__(self) -> None:
        object.__setattr__(self, "k", whole_number("k", self.k, 2, MAX_FOLDS))
        object.__setattr__(self, "seed", whole_number("seed", self.seed, 0, 2**63))


@dataclass(frozen=True, eq=False, repr=False)
class Holdout:
    """Scores candidates on other rows. For a formula, give one table that holds x and y."""

    x: Any
    y: Any = None
    weights: Any = None


class Options(NamedTuple):
    intercept: bool = True
    penalty: Any = 0.0  # A number, a tuple of them, or AUTO.
    penalize_intercept: bool = False
    prior: Prior | None = None
    criterion: str | KFold | Holdout = "evidence"

    @staticmethod
    def checked(
        intercept: Any, penalty: Any, penalize_intercept: Any, prior: Any, criterion: Any
    ) -> "Options":
        if penalty is None:
            if flag("penalize_intercept", penalize_intercept) and prior is None:
                raise BasisfitError("penalize_intercept is set, but there is no penalty. Give one.")
            penalty = 0.0
        if type(penalty) is not float or penalty:
            penalty = _checked_penalty(penalty)
        if prior is not None and not isinstance(prior, Prior):
            raise BasisfitError(f"prior is {prior!r}; give bf.Prior(alpha, beta).")
        if prior is not None and penalty:
            raise BasisfitError(
                "Both prior and penalty were given. Give one: penalty = alpha / beta."
            )
        if not (
            criterion in CRITERIA
            if isinstance(criterion, str)
            else isinstance(criterion, KFold | Holdout)
        ):
            raise BasisfitError(
                f"criterion is {criterion!r}; give one of {listing(CRITERIA)}, "
                "bf.KFold(k) or bf.Holdout(x, y)."
            )
        penalize_intercept = flag("penalize_intercept", penalize_intercept)
        if penalize_intercept and penalty == AUTO:
            raise BasisfitError(
                'penalty="auto" leaves the intercept free. To shrink it too, give prior=bf.Prior(), '
                "or a list of penalties."
            )
        return Options(flag("intercept", intercept), penalty, penalize_intercept, prior, criterion)

    @property
    def criterion_name(self) -> str:
        if isinstance(self.criterion, KFold):
            return f"{self.criterion.k}-fold"
        return "holdout" if isinstance(self.criterion, Holdout) else self.criterion


def _checked_penalty(penalty: Any) -> Any:
    if isinstance(penalty, str):
        if penalty != AUTO:
            raise BasisfitError(
                f'penalty is {penalty!r}; give a number, a list of them, or "auto".'
            )
        return AUTO
    if isinstance(penalty, np.ndarray):
        penalty = penalty.tolist()
    if not isinstance(penalty, list | tuple | range):
        return positive_number("penalty", penalty, or_zero=True)
    if not penalty:
        raise BasisfitError("The list of penalties is empty. Give at least one.")
    return tuple(positive_number("A penalty", each, or_zero=True) for each in penalty)
