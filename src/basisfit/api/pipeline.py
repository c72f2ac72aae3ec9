"""The one path: rows, summary, solution, fitted model."""

from dataclasses import replace

import numpy as np

from basisfit.errors import BasisfitError, counted, listing, warn
from basisfit.inference.fitted import FittedModel
from basisfit.inference.questions.axis import axis_of, days_since, used_columns
from basisfit.io.memory.arrays import numbers
from basisfit.io.reader import Reader
from basisfit.io.rows import Rows, Source, surely_finite
from basisfit.model.choices import Holdout
from basisfit.model.constraints import Point
from basisfit.model.specification import RowOptions, Specification
from basisfit.numerics.threads import serial_blas
from basisfit.solve.data import Data, SourceData
from basisfit.solve.driver import solve
from basisfit.solve.problem import FixedPoints, Problem
from basisfit.solve.solution import Solution

_NOTHING = RowOptions()
_UNTHREADED_WIDTH = 64


def fit_source(
    spec: Specification, source: Source, reader: Reader, given: RowOptions, *, flat: bool = True
) -> FittedModel:
    """`flat` says that a lone input was given as a vector."""
    spec.check_used(reader.scope)
    with (
        np.errstate(all="ignore"),
        serial_blas(_entries(spec, source, reader)),
    ):
        return fit_data(spec, SourceData(source, reader.scope, spec.intercept, flat), reader, given)


def _entries(spec: Specification, source: Source, reader: Reader) -> float:
    """Of the largest matrix, where a plain and narrow fit lets that be known."""
    if type(source) is not Rows or spec.penalty or spec.prior or spec.chooses_curve(reader.scope):
        return np.inf
    width = spec.basis.estimated_width(reader.scope) + len(source.labels.targets) + 1
    return source.count * width if width < _UNTHREADED_WIDTH else np.inf


def fit_data(
    spec: Specification, data: Data, reader: Reader, given: RowOptions = _NOTHING
) -> FittedModel:
    problem = Problem(spec, reader.scope, data, dates=reader.dates, side=reader.side_names)
    problem.time_is_date = reader.time_is_date
    if spec.through:
        problem.through = _fixed_points(spec.through, reader)
    if given.x_std is not None:
        _check_x_std(reader)
        problem.has_x_std = True
    if given.y_cov is not None:
        problem.y_cov = numbers(given.y_cov, "y_cov")
    known = reader.labels.weights_are_std or problem.has_x_std or given.y_cov is not None
    if known:
        problem.known_variance = np.ones(len(reader.labels.targets))
    if spec.noise is not None or (data.survey and len(reader.labels.targets) == 1):
        problem.noise = spec.noise_for(reader.scope, known=known)
    if given.cluster is not None:  # The clusters stand for any correlation.
        problem.noise = problem.noise._replace(ar1=None)
    if isinstance(held := spec.criterion, Holdout):
        problem.holdout = reader.read(held.x, held.y, held.weights, targets=True)
    solution, selection, noise = solve(problem)
    if selection is not None:
        selection = replace(selection, single_target=reader.single_target)
    _report(solution)
    return FittedModel(solution, reader, selection, noise)


def _fixed_points(through: tuple[Point, ...], reader: Reader) -> FixedPoints:
    """x is in the column's own units, and y on the scale that is fitted."""
    try:
        axis = axis_of(reader, np.zeros((2, len(reader.labels.inputs))))
    except BasisfitError:
        with_offset = ", counting those of its offset" * bool(reader.offset)
        raise BasisfitError(
            "through= is for the curve of one numeric input, and this fit has "
            f"{listing(used_columns(reader)) or 'none'}{with_offset}. "
            "Use bounds=, or fit groups by bf.lm_by."
        ) from None
    places, heights = zip(*through, strict=True)
    if any(isinstance(x, str) != bool(axis.origin) for x in places):
        wanted = 'a date such as "2024-03-01"' if axis.origin else "a number"
        raise BasisfitError(f"Each x in through must be {wanted}, as {axis.name} is.")
    x = days_since(axis.origin, places, "through") if axis.origin else np.array(places)
    points = axis.inputs(x)
    texts = tuple(f"({x if axis.origin else format(x, '.12g')}, {y:.12g})" for x, y in through)
    with np.errstate(all="ignore"):
        less_offset = np.array(heights) - axis.offset(x)
    for text, point, height in zip(texts, points, less_offset, strict=True):
        if not np.isfinite([*point, height]).all():
            raise BasisfitError(
                f"The model's terms are not defined at {text}. Take it out of through."
            )
    return FixedPoints(points, less_offset, texts)


def _check_x_std(reader: Reader) -> None:
    inputs = reader.labels.inputs
    if len(inputs) != 1:
        raise BasisfitError(
            f"x_std= is for a fit to one input, and this has {listing(inputs) or 'none'}. "
            "Fit one input, and write any powers of it as poly(x, 2)."
        )
    if any(node.kind != "name" for node in getattr(reader, "input_nodes", ())):
        raise BasisfitError(
            f"x_std= is for a column of numbers, and the input is {inputs[0]}. "
            "Put its values in a column, and their standard deviations in another."
        )
    offset = (leaf for node in getattr(reader, "offset_nodes", ()) for leaf in node.walk())
    if any(leaf.kind == "name" and leaf.text == inputs[0] for leaf in offset):
        raise BasisfitError(
            f"x_std= cannot go with an offset that depends on {inputs[0]}. Make it a term instead."
        )
    if not reader.labels.weights_are_std:
        raise BasisfitError(
            "x_std= needs y_std= too, since their ratio decides the fit. One number may stand for "
            "all the rows."
        )


def _report(solution: Solution) -> None:
    if not surely_finite(solution.coef) and not np.isfinite(solution.coef).all():
        raise BasisfitError("The coefficients overflow float64 in these units. Rescale x or y.")
    tally = solution.summary.tally
    model = solution.summary.design.model
    if tally.dropped:
        warn(
            f"Dropped {counted(tally.dropped, 'row')} of {tally.n + tally.dropped:,} for missing "
            'values. Pass missing="raise" (--missing raise) to refuse such rows.'
        )
    if solution.undetermined is not None:
        names = [model.names[j] for j in np.flatnonzero(solution.undetermined.coefficients)]
        cause = "the columns are dependent"
        if solution.effects is not None and solution.effects.are_fixed:
            names = [name for name in names if name != model.names[0]]
            cause = "the fixed effects absorb them, or the columns are dependent"
        if tally.n < model.width:
            cause = f"there are {model.width:,} columns and only {counted(tally.n, 'row')}"
        warn(
            f"The data cannot determine the coefficients of {listing(names)}: {cause} (rank "
            f"{solution.rank:,} of {model.width:,}). They are the minimum-norm solution, with NaN "
            "errors. Remove a column, or give a penalty."
        )
