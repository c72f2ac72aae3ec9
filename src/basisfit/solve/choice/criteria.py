"""Scores for the candidates on a path, by any criterion."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from basisfit.errors import BasisfitError, TooFewRows
from basisfit.io.rows import Source
from basisfit.model.model import Model
from basisfit.model.specification import Holdout, KFold, Options
from basisfit.numerics import Array
from basisfit.solve.choice.cross_validation import Split, fold_splits, leave_one_out, squares_on
from basisfit.solve.evidence import gaussian_log_density
from basisfit.solve.path import Path
from basisfit.summary.summarise import summarise
from basisfit.summary.summary import Summary, merge
from basisfit.summary.survey import SourceSurvey


class Scores(NamedTuple):
    """(candidates, targets). `losses` are on the scale of minus a log-likelihood, so they add up.

    A candidate that the criterion cannot score has an infinite loss.
    """

    losses: Array
    scores: Array
    training_rms: Array
    held_out_rms: Array | None

    def at(self, rows: Array) -> "Scores":
        """One candidate for each target."""
        picked = (t if t is None else np.take_along_axis(t, rows[None], 0) for t in self)
        return Scores(*picked)  # type: ignore[arg-type]

    @staticmethod
    def stacked(parts: "list[Scores]") -> "Scores":
        tables = zip(*parts, strict=True)
        return Scores(*(None if t[0] is None else np.vstack(t) for t in tables))  # type: ignore[arg-type]


class Judge:
    """`survey` is None for a stream. `variance` is the noise's, where it is known."""

    def __init__(
        self,
        options: Options,
        survey: SourceSurvey | None,
        holdout: Callable[[], Source],
        variance: Array | None,
    ) -> None:
        self.criterion, self.name, self.survey = options.criterion, options.criterion_name, survey
        self.holdout, self.variance = holdout, variance
        self.holds_out = self.criterion == "loo" or not isinstance(self.criterion, str)
        self.whole: Model | None = None  # A model that holds every candidate's columns.
        self._splits: dict[Model, list[Split]] = {}

    def assess(self, summary: Summary, make: Callable[[Summary], Path]) -> Scores:
        """`make` gives the same candidates on any rows, in the working columns of `summary`."""
        path, tally = make(summary), summary.tally
        n, rss, dof, held_out = tally.n, path.rss(), path.dof(), None
        usable = dof > (0 if self.variance is None else -1)
        if self.holds_out:
            squares, weight = self._held_out(summary, path, make)
            floor = 100 * summary.rounding_squares() / tally.weight
            held_out = scores = np.sqrt(np.maximum(squares / weight, floor))
            losses, usable = n * np.log(scores), np.full(dof.shape, True)
        elif self.criterion == "evidence":
            assert path.evidence is not None
            scores, losses = path.evidence, -path.evidence
        elif self.criterion == "gcv":
            scores = n * n * rss / tally.weight / np.square(dof)
            losses = n / 2 * np.log(scores)
        else:
            parameters = n - dof + (self.variance is None)
            deviance = -2 * gaussian_log_density(rss, n, self.variance) - tally.log_weight
            scores = deviance + parameters * (2 if self.criterion == "aic" else np.log(n))
            losses = scores / 2
        losses = np.where(usable & ~np.isnan(losses), losses, np.inf)
        return Scores(
            losses, np.where(usable, scores, np.nan), np.sqrt(rss / tally.weight), held_out
        )

    def cannot_apply(self, summary: Summary) -> BasisfitError:
        return TooFewRows(
            f"The criterion {self.name!r} can score no candidate on these {summary.tally.n:,} rows: there "
            "are too few, or one row alone decides a coefficient. Add rows, use another criterion, "
            "or fix the model yourself."
        )

    def _held_out(
        self, summary: Summary, path: Path, make: Callable[[Summary], Path]
    ) -> tuple[Array, float]:
        if self.criterion == "loo":
            return leave_one_out(self._second_pass().source, path), summary.tally.weight
        design = summary.design
        whole = self.whole or design.model
        if whole not in self._splits:
            self._splits = {whole: self._split(whole)}
        splits = self._splits[whole]
        paths = (
            path if train is None else make(train.moved_to(design, summary.offset))
            for train, _ in splits
        )
        squares = [squares_on(each, test) for each, (_, test) in zip(paths, splits, strict=True)]
        return np.sum(squares, axis=0), sum(test.tally.weight for _, test in splits)

    def _split(self, model: Model) -> list[Split]:
        if isinstance(self.criterion, KFold):
            return fold_splits(self._second_pass(), model, self.criterion)
        assert isinstance(self.criterion, Holdout)
        test = self.holdout().fold(partial(summarise, model=model), merge)
        if not isinstance(test, Summary):
            raise BasisfitError("The holdout has no complete rows. Give at least one.")
        return [(None, test)]

    def _second_pass(self) -> SourceSurvey:
        if self.survey is None:
            raise BasisfitError(
                f"The criterion {self.name!r} reads the rows again, and a stream is seen only once. Use "
                '"evidence", "gcv" or bf.Holdout, or fit a file or an array.'
            )
        return self.survey


def tie_margin(losses: Array) -> Array:
    return 1e-9 + 1e-14 * np.abs(losses)
