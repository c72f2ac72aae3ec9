"""The rows of a fit, as the driver and the solvers see them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from basisfit.bases.base import Basis, Names
from basisfit.errors import BasisfitError, no_usable_rows
from basisfit.io.rows import Block, Source, Tally, surely_finite
from basisfit.model.model import Model, learned, model_of
from basisfit.summary.summarise import summarise
from basisfit.summary.summary import Partial, Summary, merge
from basisfit.summary.survey import SourceSurvey

# Sums of squares outside these lose digits to underflow, or overflow in later steps.
_LEAST_SQUARES = 1e-270
_MOST_SQUARES = 1e300


class Data(Protocol):
    @property
    def read_rows(self) -> Callable[[], Block] | None:
        """All the rows at once, for refining a small fit; None where they are gone."""

    @property
    def survey(self) -> SourceSurvey | None:
        """None where the rows cannot be read again."""

    def model(self, basis: Basis) -> Model:
        """The model of a basis whose sizes are all given."""

    def summaries(self, models: Sequence[Model]) -> list[Summary]:
        """From one pass."""


class SourceData:
    """Rows that can be read as often as a fit needs."""

    def __init__(self, source: Source, scope: Names, intercept: bool, flat: bool = True) -> None:
        self.source = source
        self.scope = scope
        self.intercept = intercept
        self.survey = self._learns_from = SourceSurvey(source, flat)

    def on(self, source: Source) -> "SourceData":
        """Other rows, with knots and ranges still learned from these."""
        other = SourceData(source, self.scope, self.intercept, self.survey.flat)
        other._learns_from = self._learns_from
        return other

    def model(self, basis: Basis) -> Model:
        basis = learned(basis, self.scope, self.intercept, self._learns_from)
        return model_of(basis, self.scope, self.intercept)

    def summaries(self, models: Sequence[Model]) -> list[Summary]:
        parts = self.source.fold(
            lambda rows: [summarise(rows, model) for model in models],
            lambda first, second: list(map(merge, first, second)),
        )
        return list(map(usable, parts))

    def read_rows(self) -> Block:
        blocks = self.source.fold(lambda rows: [rows.clean()], list.__add__)
        return blocks[0] if len(blocks) == 1 else Block.join(blocks)


@dataclass
class DerivedData:
    """The rows and knots of `plain`. A subclass summarises them in its own way."""

    plain: Data

    @property
    def read_rows(self) -> None:
        return None

    @property
    def survey(self) -> SourceSurvey | None:
        return self.plain.survey

    def model(self, basis: Basis) -> Model:
        return self.plain.model(basis)


@dataclass
class OneSummary:
    """A stream's or a group's rows: one summary, made before any choice, and no second look."""

    summary: Summary
    read_rows: Callable[[], Block] | None = None
    survey: None = None

    def model(self, basis: Basis) -> Model:
        whole = self.summary.design.model
        return whole if basis == whole.basis else model_of(basis, whole.scope, whole.intercept)

    def summaries(self, models: Sequence[Model]) -> list[Summary]:
        return list(map(self.summary.restricted, models))


def usable(summary: Partial) -> Summary:
    """Refuses a summary of no rows, or of targets whose squares float64 cannot hold."""
    if isinstance(summary, Tally):
        raise no_usable_rows(summary.dropped)
    _, targets, residual_ss = summary.reduced
    sums = residual_ss.tolist()
    if min(sums) > _LEAST_SQUARES and max(sums) < _MOST_SQUARES and surely_finite(targets):
        return summary
    largest = np.abs(targets).max(axis=0)
    fits = (largest < _MOST_SQUARES**0.5) & (residual_ss < _MOST_SQUARES)
    underflows = (largest > 0) & (largest < _LEAST_SQUARES**0.5) & (residual_ss < _LEAST_SQUARES)
    if not fits.all() or underflows.any():
        raise BasisfitError(
            "The targets' weighted sum of squares is outside 1e-270 to 1e300, which float64 "
            "needs. Rescale y or the weights."
        )
    return summary
