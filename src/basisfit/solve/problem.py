"""What solvers and methods are given, and what they give back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from basisfit.bases.base import Names
from basisfit.io.rows import Source
from basisfit.model.model import Model
from basisfit.model.noise import CONSTANT_NOISE, NoiseRequest
from basisfit.model.specification import Specification
from basisfit.numerics import Array
from basisfit.solve.choice.criteria import Criterion, Scores
from basisfit.solve.choice.selection import Selection
from basisfit.solve.data import Data, SourceData
from basisfit.solve.noise import CLASSICAL, Correlation, Noise
from basisfit.solve.solution import Solution
from basisfit.summary.summary import Summary


class FixedPoints(NamedTuple):
    """Those of `through`."""

    points: Array  # The model's inputs at each.
    heights: Array
    texts: tuple[str, ...]


@dataclass
class Problem:
    """A model's description, joined to its rows."""

    spec: Specification
    scope: Names  # The names of the inputs that the basis may pick from.
    data: Data
    known_variance: Array | None = None  # Of each target's noise at weight 1.
    holdout: Source | None = None
    noise: NoiseRequest = CONSTANT_NOISE  # With the default settled.
    dates: Sequence[int] = ()  # The inputs that hold a date.
    side: Sequence[str] = ()  # The side columns that the table gives.
    time_is_date: bool = False  # Then the side column TIME counts days.
    has_x_std: bool = False  # Then the rows have the side column X_STD.
    y_cov: Array | None = None
    correlation: Correlation | None = None  # That an earlier fit found, and this one holds.
    through: FixedPoints | None = None
    with_points: Callable[[Summary], Summary] | None = None  # Where `data` has added them.
    extent: Array | None = None  # Of the inputs as they were read, where a method moves the rows.

    @property
    def source(self) -> Source:
        """The rows, for a method that reads them again."""
        assert self.data.survey is not None
        return self.data.survey.source

    def on(self, source: Source) -> "Problem":
        """The same model and knots on other rows, such as a sample, or these with other weights."""
        assert isinstance(self.data, SourceData)
        return replace(self, data=self.data.on(source))

    @cached_property
    def criterion(self) -> Criterion:
        return Criterion(
            self.spec, self.data.survey, self.holdout, self.known_variance, self.with_points
        )


class Outcome(NamedTuple):
    """A search over sizes asks only for `scores`, so the solution is put off until it is wanted."""

    solve: Callable[[], Solution]
    scores: Callable[[], Scores]
    selection: Selection | None = None
    unchecked: Callable[[], Solution] | None = None  # Where `solve` refines or warns, without that.

    def trial(self) -> Solution:
        """For a candidate that may not be kept."""
        return (self.unchecked or self.solve)()


class Solver(NamedTuple):
    applies: Callable[[Specification, Names], bool]
    run: Callable[[Summary, Problem], Outcome]
    # A short cut.
    summarise: Callable[[Problem, Model], Summary | None] = lambda problem, model: None


class Result(NamedTuple):
    """The summary's sample holds rows as they were read, weighted by their noise but by no loss."""

    solution: Solution
    selection: Selection | None = None
    noise: Noise = CLASSICAL

    def with_reason(self, reason: str) -> "Result":
        """With one more cause of its noise model, ahead of those of the fit that it builds on."""
        return self._replace(noise=replace(self.noise, reasons=(reason, *self.noise.reasons)))


Inner = Callable[[Problem], Result]  # The fit that a method builds on.
