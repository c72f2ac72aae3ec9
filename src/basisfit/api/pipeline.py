"""The one path: rows, summary, solution, Fit."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from basisfit.bases.base import Basis, Names
from basisfit.bases.polynomial import Linear
from basisfit.design.model import model_of
from basisfit.errors import BasisfitError, counted, listing, warn
from basisfit.numerics.threads import serial_blas
from basisfit.options import Options
from basisfit.result.estimates import Reader
from basisfit.result.fit import Fit
from basisfit.rows import Block, Rows, Source, Tally, surely_finite
from basisfit.solve.least_squares import least_squares
from basisfit.solve.solution import Solution
from basisfit.solve.spectrum import PenaltyShape, Spectrum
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


def fit_source(
    source: Source, basis: Basis, scope: Names, reader: Reader, options: Options, flat: bool = True
) -> Fit:
    with np.errstate(all="ignore"):
        model = model_of(basis.learn(scope, SourceSurvey(source, flat)), scope, options.intercept)
        entries = source.count * (model.width + len(source.y)) if type(source) is Rows else np.inf
        with nullcontext() if entries < _UNTHREADED_ENTRIES else serial_blas():
            summary = source.fold(partial(summarise, model=model), merge)
            return fit_summary(summary, reader, options, lambda: gather(source))


def gather(source: Source) -> Block:
    blocks = source.fold(lambda rows: [rows.clean()], list.__add__)
    return blocks[0] if len(blocks) == 1 else Block.join(blocks)


def fit_summary(
    summary: Partial, reader: Reader, options: Options, read_rows: Callable[[], Block] | None
) -> Fit:
    if isinstance(summary, Tally):
        raise no_usable_rows(summary.dropped)
    _check_representable(summary)
    if options.penalty:
        shape = PenaltyShape.on_coefficients(summary.design, options.penalize_intercept)
        solution = Spectrum(summary, shape).solve(np.array([options.penalty]))
    else:
        solution = least_squares(summary, read_rows)
    if reader.labels.weights_are_std:
        solution = replace(solution, known_variance=np.ones(len(solution.rss)))
    _report(solution)
    return Fit(solution, reader, options)


def _check_representable(summary: Summary) -> None:
    _, targets, leftover = summary.reduced
    if min(rests := leftover.tolist()) > 1e-270 and max(rests) < 1e300 and surely_finite(targets):
        return
    for scores, rest in zip(np.abs(targets).max(axis=0).tolist(), rests, strict=True):
        if not (scores < 1e150 and rest < 1e300) or (0 < scores < 1e-135 and rest < 1e-270):
            raise BasisfitError(
                "The targets' weighted sum of squares is outside 1e-270 to 1e300, which float64 "
                "needs. Rescale y or the weights."
            )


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
