"""The one path: rows, summary, solution, Fit."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np

from basisfit.api.fit import Fit
from basisfit.bases.base import Basis, Names
from basisfit.bases.polynomial import Linear
from basisfit.errors import BasisfitError, counted, listing, warn
from basisfit.inference.fitted import Reader
from basisfit.io.rows import Block, Rows, Source, Tally, surely_finite
from basisfit.model.model import Model, learned, model_of
from basisfit.model.specification import Holdout, Options
from basisfit.numerics.threads import serial_blas
from basisfit.solve.choice.criteria import Judge
from basisfit.solve.choice.sizes import Data
from basisfit.solve.driver import choose
from basisfit.solve.least_squares import least_squares
from basisfit.solve.solution import Solution
from basisfit.summary.summarise import summarise
from basisfit.summary.summary import Partial, Summary, merge
from basisfit.summary.survey import SourceSurvey, no_usable_rows

_LINEAR = Linear()
_UNTHREADED_ENTRIES = 8000  # BLAS starts no threads on so little.


def checked_basis(basis: Any) -> Basis:
    if basis is None:
        return _LINEAR
    if not isinstance(basis, Basis):
        raise BasisfitError(f"basis is {basis!r}; give one such as bf.Polynomial(3).")
    return basis


class SourceData:
    """Rows that can be read as often as a fit needs."""

    def __init__(self, source: Source, scope: Names, intercept: bool, flat: bool = True) -> None:
        self.source, self.scope, self.intercept = source, scope, intercept
        self.survey = SourceSurvey(source, flat)

    def model(self, basis: Basis) -> Model:
        return model_of(
            learned(basis, self.scope, self.intercept, self.survey), self.scope, self.intercept
        )

    def summaries(self, models: Sequence[Model]) -> list[Summary]:
        parts = self.source.fold(
            lambda rows: [summarise(rows, model) for model in models],
            lambda a, b: list(map(merge, a, b)),
        )
        return list(map(usable, parts))

    def read_rows(self) -> Block:
        blocks = self.source.fold(lambda rows: [rows.clean()], list.__add__)
        return blocks[0] if len(blocks) == 1 else Block.join(blocks)


def check_used(options: Options, basis: Basis, scope: Names) -> None:
    """An option that would change nothing is more likely a mistake than a wish."""
    if options.penalize_intercept and not options.intercept:
        raise BasisfitError("penalize_intercept is set, but there is no intercept. Leave it out.")
    if options.criterion == "evidence" or not isinstance(options.penalty, float):
        return
    if not any(leaf.smooths or leaf.auto_sizes(names) for leaf, names in basis.leaves(scope)):
        raise BasisfitError(
            f"criterion is {options.criterion_name!r}, but there is nothing for it to choose. Leave "
            'it out, or give "auto" as a size or as the penalty.'
        )


def fit_source(
    source: Source, basis: Basis, scope: Names, reader: Reader, options: Options, flat: bool = True
) -> Fit:
    check_used(options, basis, scope)
    data = SourceData(source, scope, options.intercept, flat)
    tiny = (
        basis is _LINEAR
        and type(source) is Rows
        and source.count * (len(scope) + 1 + len(source.labels.targets)) < _UNTHREADED_ENTRIES
    )
    with np.errstate(all="ignore"), nullcontext() if tiny and len(scope) < 64 else serial_blas():
        return fit_data(data, basis, scope, reader, options)


def fit_data(data: Data, basis: Basis, scope: Names, reader: Reader, options: Options) -> Fit:
    variance = np.ones(len(reader.labels.targets)) if reader.labels.weights_are_std else None
    leaves = basis.leaves(scope)
    if (
        options.penalty
        or options.prior
        or any(leaf.smooths or leaf.auto_sizes(names) for leaf, names in leaves)
    ):
        judge = Judge(options, data.survey, lambda: _holdout_rows(options, reader), variance)
        solution, selection = choose(data, basis, scope, options, judge)
    else:
        solution, selection = (
            least_squares(data.summaries([data.model(basis)])[0], data.read_rows),
            None,
        )
    if variance is not None:
        solution = replace(solution, known_variance=variance)
    if selection is not None:
        selection = replace(selection, single_target=reader.single_target)
    _report(solution)
    return Fit(solution, reader, selection)


def _holdout_rows(options: Options, reader: Reader) -> Source:
    assert isinstance(options.criterion, Holdout)
    return reader.read(
        options.criterion.x, options.criterion.y, options.criterion.weights, targets=True
    )


def usable(summary: Partial) -> Summary:
    if isinstance(summary, Tally):
        raise no_usable_rows(summary.dropped)
    _, targets, residual_ss = summary.reduced
    if (
        min(rests := residual_ss.tolist()) > 1e-270
        and max(rests) < 1e300
        and surely_finite(targets)
    ):
        return summary
    for scores, rest in zip(np.abs(targets).max(axis=0).tolist(), rests, strict=True):
        if not (scores < 1e150 and rest < 1e300) or (0 < scores < 1e-135 and rest < 1e-270):
            raise BasisfitError(
                "The targets' weighted sum of squares is outside 1e-270 to 1e300, which float64 "
                "needs. Rescale y or the weights."
            )
    return summary


def _report(solution: Solution) -> None:
    if not surely_finite(solution.coef) and not np.isfinite(solution.coef).all():
        raise BasisfitError("The coefficients overflow float64 in these units. Rescale x or y.")
    tally, model = solution.summary.tally, solution.summary.design.model
    if tally.dropped:
        warn(
            f"Dropped {counted(tally.dropped, 'row')} of {tally.n + tally.dropped:,} for missing "
            'values. Pass missing="raise" to refuse such rows.'
        )
    if solution.undetermined is not None:
        names = [model.names[j] for j in np.flatnonzero(solution.undetermined.coefficients)]
        cause = "the columns are dependent"
        if tally.n < model.width:
            cause = f"there are {model.width:,} columns and only {counted(tally.n, 'row')}"
        warn(
            f"The data cannot determine the coefficients of {listing(names)}: {cause} (rank "
            f"{solution.rank:,} of {model.width:,}). They are the minimum-norm solution, with NaN "
            "errors. Remove a column, or give a penalty."
        )
