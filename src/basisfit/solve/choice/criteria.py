"""Scores for the candidates on a path, by any criterion."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from basisfit.errors import BasisfitError, TooFewRows
from basisfit.io.rows import Source
from basisfit.model.choices import KFold, Lasso
from basisfit.model.model import Model
from basisfit.model.specification import Specification
from basisfit.numerics import Array
from basisfit.numerics.threads import in_order
from basisfit.solve.choice.cross_validation import (
    Split,
    leave_one_out,
    squares_on,
    with_complements,
)
from basisfit.solve.choice.evidence import gaussian_log_density
from basisfit.solve.choice.folds import fold_summaries, whole_of
from basisfit.solve.choice.path import ShrinkagePath
from basisfit.solve.choice.selection import Trials
from basisfit.summary.summarise import summarise
from basisfit.summary.summary import Summary, merge
from basisfit.summary.survey import SourceSurvey

_THREADED_ENTRIES = 10_000  # Of a factor. Decomposing a smaller one does not repay a thread.
_COPIES = 8  # Of a factor, that a decomposition holds at once.
_HELD_OUT_ROUNDING = 100  # Rounding errors are larger on rows that were not fitted.


class Scores(NamedTuple):
    """(candidates, targets). `losses` are on the scale of minus a log-likelihood, so they add up.

    A candidate that the criterion cannot score has an infinite loss.
    """

    losses: Array
    scores: Array
    training_rms: Array
    held_out_rms: Array | None
    edf: Array

    def at(self, rows: Array) -> "Scores":
        """One candidate for each target."""
        return self._each(lambda table: np.take_along_axis(table, rows[None], 0))

    def taken(self, rows: Array) -> "Scores":
        return self._each(lambda table: table[rows])

    def as_trials(self, parameter: str, values: Array, chosen: Array) -> Trials:
        return Trials(parameter, values, self.scores, self.training_rms, self.held_out_rms, chosen)

    def _each(self, change: Callable[[Array], Array]) -> "Scores":
        held_out = None if self.held_out_rms is None else change(self.held_out_rms)
        return Scores(
            losses=change(self.losses),
            scores=change(self.scores),
            training_rms=change(self.training_rms),
            held_out_rms=held_out,
            edf=change(self.edf),
        )

    @staticmethod
    def stacked(parts: "list[Scores]") -> "Scores":
        losses, scores, training, held_out, edf = zip(*parts, strict=True)
        return Scores(
            losses=np.vstack(losses),
            scores=np.vstack(scores),
            training_rms=np.vstack(training),
            held_out_rms=None if held_out[0] is None else np.vstack(held_out),
            edf=np.vstack(edf),
        )


class Criterion:
    """`survey` is None for a stream. `variance` is the noise's, where it is known.

    `with_points` adds the fixed points to some of the rows, as the summary of all has them.
    """

    def __init__(
        self,
        spec: Specification,
        survey: SourceSurvey | None,
        holdout: Source | None,
        variance: Array | None,
        with_points: Callable[[Summary], Summary] | None = None,
    ) -> None:
        if isinstance(spec.penalty, Lasso) and spec.criterion == "evidence":  # It has none.
            spec = spec._replace(criterion=KFold() if survey else "gcv")
        self.name = spec.criterion_name
        self.holds_out = spec.criterion == "loo" or not isinstance(spec.criterion, str)
        self.whole: Model | None = None  # A model that holds every candidate's columns.
        self._folds = spec.criterion if isinstance(spec.criterion, KFold) else None
        self._survey = survey
        self._holdout = holdout
        self._variance = variance
        self._with_points = with_points or (lambda summary: summary)
        self._splits: dict[Model, list[Split]] = {}
        self._tests: dict[Model, list[Summary]] = {}

    def assess(self, summary: Summary, make: Callable[[Summary], ShrinkagePath]) -> Scores:
        """`make` gives the same candidates on any rows, in the working columns of `summary`."""
        path = make(summary)
        tested = self._held_out(summary, path, make) if self.holds_out else None
        return self.scored(summary, path.rss(), path.dof(), tested, path.evidence)

    def scored(
        self,
        summary: Summary,
        rss: Array,
        dof: Array,
        tested: tuple[Array, float] | None,
        evidence: Array | None = None,
    ) -> Scores:
        """`tested` holds the sums of squares on held-out rows, and those rows' weight."""
        tally = summary.tally
        held_out = None
        usable = dof > (0 if self._variance is None else -1)
        if tested is not None:
            squares, weight = tested
            floor = _HELD_OUT_ROUNDING * summary.rounding_squares() / tally.weight
            held_out = scores = np.sqrt(np.maximum(squares / weight, floor))
            losses = tally.n * np.log(scores)
            usable = np.full(dof.shape, True)
        elif self.name == "evidence":
            assert evidence is not None
            scores = evidence
            losses = -scores
        elif self.name == "gcv":
            scores = tally.n * tally.n * rss / tally.weight / np.square(dof)
            losses = tally.n / 2 * np.log(scores)
        else:
            parameters = tally.n - dof + (self._variance is None)
            deviance = -2 * gaussian_log_density(rss, tally.n, self._variance) - tally.log_weight
            scores = deviance + parameters * (2 if self.name == "aic" else np.log(tally.n))
            losses = scores / 2
        losses = np.where(usable & ~np.isnan(losses), losses, np.inf)
        return Scores(
            losses=losses,
            scores=np.where(usable, scores, np.nan),
            training_rms=np.sqrt(rss / tally.weight),
            held_out_rms=held_out,
            edf=np.broadcast_to(tally.n - dof, rss.shape),
        )

    def cannot_apply(self, summary: Summary) -> BasisfitError:
        return TooFewRows(
            f"The criterion {self.name!r} can score no candidate on these {summary.tally.n:,} rows: "
            "there are too few, or one row alone decides a coefficient. Add rows, use another "
            "criterion, or fix the model yourself."
        )

    def _held_out(
        self, summary: Summary, path: ShrinkagePath, make: Callable[[Summary], ShrinkagePath]
    ) -> tuple[Array, float]:
        """The candidates' sums of squares on rows that they did not see, and those rows' weight."""
        if self.name == "loo":
            return leave_one_out(self._second_pass().source, path), summary.tally.weight
        whole = self.whole or summary.design.model
        if whole not in self._splits:
            self._splits = {whole: self._split(whole)}

        def tested(split: Split) -> Array:
            train, test = split
            own = path if train is None else make(train.moved_to(summary.design, summary.offset))
            return squares_on(own, test)

        factor = summary.reduced.factor
        if factor.size < _THREADED_ENTRIES:
            squares = list(map(tested, self._splits[whole]))
        else:
            squares = list(in_order(tested, self._splits[whole], _COPIES * factor.nbytes))
        return np.sum(squares, axis=0), sum(test.tally.weight for _, test in self._splits[whole])

    def _split(self, model: Model) -> list[Split]:
        tests = self.held_out_summaries(model)
        if not self._folds:
            return [(None, tests[0])]
        return [
            (train and self._with_points(train), test) for train, test in with_complements(tests)
        ]

    def held_out_summaries(self, model: Model) -> list[Summary]:
        """That of each fold, or the one of the holdout."""
        if model in self._tests:
            return self._tests[model]
        if self._folds:
            tests = fold_summaries(self._second_pass(), model, self._folds)
        else:
            assert self._holdout is not None
            test = self._holdout.fold(partial(summarise, model=model), merge)
            if not isinstance(test, Summary):
                raise BasisfitError("The holdout has no complete rows. Give at least one.")
            tests = [test]
        self._tests = {model: tests}
        return tests

    def summary_from_folds(self, model: Model) -> Summary | None:
        """That of all the rows, where merging the folds is quicker than another pass."""
        if not (self._folds and self._survey):
            return None
        return whole_of(self._survey.source, self._folds, model, self.held_out_summaries)

    def _second_pass(self) -> SourceSurvey:
        if self._survey is None:
            raise BasisfitError(
                f"The criterion {self.name!r} reads the rows again, and a stream is seen only once. "
                'Use "evidence", "gcv" or bf.Holdout, or fit a file or an array.'
            )
        return self._survey


def tie_margin(losses: Array) -> Array:
    """Losses closer than this differ only by rounding."""
    return 1e-9 + 1e-14 * np.abs(losses)
