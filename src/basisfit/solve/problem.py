"""What a solver is given, and what it gives back."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from basisfit.bases.base import Names
from basisfit.io.rows import Source
from basisfit.model.specification import Specification
from basisfit.numerics import Array
from basisfit.solve.choice.criteria import Criterion, Scores
from basisfit.solve.choice.selection import Selection
from basisfit.solve.data import Data
from basisfit.solve.solution import Solution
from basisfit.summary.summary import Summary


@dataclass
class Problem:
    """A model's description, joined to its rows."""

    spec: Specification
    scope: Names  # The names of the inputs that the basis may pick from.
    data: Data
    known_variance: Array | None = None  # Of each target's noise at weight 1.
    holdout: Source | None = None

    @cached_property
    def criterion(self) -> Criterion:
        return Criterion(self.spec, self.data.survey, self.holdout, self.known_variance)


class Outcome(NamedTuple):
    """A search over sizes asks only for `scores`, so the solution is put off until it is wanted."""

    solve: Callable[[], Solution]
    scores: Callable[[], Scores]
    selection: Selection | None = None


class Solver(NamedTuple):
    applies: Callable[[Specification, Names], bool]
    run: Callable[[Summary, Problem], Outcome]
