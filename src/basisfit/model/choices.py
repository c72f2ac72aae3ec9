"""Values that users give as options."""

from dataclasses import dataclass
from math import inf
from typing import Any

from basisfit.checks import positive_number, whole_number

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
