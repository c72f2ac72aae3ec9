"""`basisfit predict`."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import click
import numpy as np

from basisfit.api.fit import Fit
from basisfit.cli.common import (
    given,
    level_option,
    load_fit,
    load_model,
    number_or_text,
    output_option,
    reading_options,
    say_scale,
)
from basisfit.cli.table_output import (
    AddedColumns,
    table_destination,
    write_extended,
)
from basisfit.errors import BasisfitError
from basisfit.inference.fitted import FittedModel, IntervalKind, Moments, check_new_row_options
from basisfit.inference.prediction.predictive import critical_value
from basisfit.inference.questions.estimate import Estimate, estimate_of, within_constraints
from basisfit.inference.questions.means import mean_job, part_of
from basisfit.inference.questions.slopes import Slope, slopes_at
from basisfit.io.options import File
from basisfit.io.rows import EVERY_ROW, Rows
from basisfit.solve.evaluate import Cautions

if TYPE_CHECKING:
    pass


@click.command()
@click.argument("model")
@click.argument("data")
@level_option
@click.option(
    "--kind",
    type=click.Choice(["prediction", "mean"]),
    default="prediction",
    help="An interval for a new observation (the default), or for the curve.",
)
@click.option("--weights", metavar="COL", help="The new rows' weights, in place of the fit's own.")
@click.option("--y-std", metavar="COL", help="Their standard deviations: a column, or one number.")
@click.option(
    "--slope", metavar="COL", multiple=True, help="Add the slope along this column, with limits."
)
@click.option("--terms", is_flag=True, help="Add each term's part of the prediction, with limits.")
@click.option("--original", is_flag=True, help="For a target such as log(y): on the scale of y.")
@output_option
@reading_options
def predict(
    model: str,
    data: str,
    level: float,
    kind: IntervalKind,
    slope: tuple[str, ...],
    terms: bool,
    original: bool,
    output: str,
    **options: Any,
) -> None:
    """Write DATA as CSV, with the prediction of the saved MODEL and its interval on each row."""
    from basisfit.formula.reader import as_formula_reader
    from basisfit.inference.prediction.original_scale import check_undoable, undo_in_place

    if original and (slope or terms):
        raise BasisfitError(
            "--slope and --terms are on the fitted scale, so they cannot go with --original. "
            "Run the command once for each."
        )
    fit = load_fit(model) if slope or terms else load_model(model)
    by = getattr(fit, "by", ())
    weights, y_std = (number_or_text(options.pop(name)) for name in ("weights", "y_std"))
    check_new_row_options(kind, weights, y_std)
    slopes = [Slope.of(fit.internals.reader, name, 1) for name in dict.fromkeys(slope)]
    side = {name: text for each in slopes for name, text in each.columns.items()}
    reader = as_formula_reader(fit.internals.reader)
    reader = replace(reader, side=reader.side | side)
    transforms = reader.target_nodes if original else []
    check_undoable(transforms)
    rows = File(data, **given(options))
    if kind == "mean":
        source = reader.read(rows, side=[*side], by=by)
    else:
        columns = fit.internals.noise_columns(y_std)
        source = reader.read_new(rows, weights, y_std, [*columns, *side], by)
    job = fit.internals.limits_job(source, level, kind, with_mean=True)
    questions = []
    if isinstance(fit, Fit):
        questions += [_slope_columns(fit.internals, each, level) for each in slopes]
        questions += _term_columns(fit.internals, level) if terms else []

    def results(rows: Rows) -> tuple[AddedColumns, Cautions]:
        (lower, upper, mean), cautions = job.of_rows(rows)
        undo_in_place(transforms, mean, lower, upper, mean)
        answers = [column for question in questions for column in question(rows)]
        return [("prediction", mean), ("lower", lower), ("upper", upper), *answers], cautions

    with table_destination(output, [model, *source.table.paths]) as file:
        write_extended(file, source, results)
    if not original:
        say_scale(fit.internals.reader)


def _answering(
    fitted: FittedModel,
    name: str,
    moments: Callable[[FittedModel, Rows], Moments],
    level: float,
    *,
    of_change: bool = False,
) -> Callable[[Rows], AddedColumns]:
    """A question's value and limits, as `Fit` gives them, for a batch at a time."""
    critical = critical_value(level, fitted.test_dof)

    def columns(rows: Rows) -> AddedColumns:
        def ask(side: FittedModel) -> Estimate:
            return estimate_of(side, moments(side, rows), level)

        with np.errstate(all="ignore"):
            found = within_constraints(fitted, critical, ask, of_change=of_change)
        figures = {name: found.value, f"{name}_lower": found.lower, f"{name}_upper": found.upper}
        shape = (rows.count, len(fitted.summary.offset))
        return [(heading, each.reshape(shape)) for heading, each in figures.items()]

    return columns


def _slope_columns(
    fitted: FittedModel, slope: Slope, level: float
) -> Callable[[Rows], AddedColumns]:
    def moments(side: FittedModel, rows: Rows) -> Moments:
        return slopes_at(side, slope, rows)[0]

    return _answering(fitted, f"slope_{slope.name}", moments, level, of_change=True)


def _term_columns(fitted: FittedModel, level: float) -> Iterator[Callable[[Rows], AddedColumns]]:
    """The overall mean and each term about it, which add up to the prediction."""
    centred = fitted.model.intercept
    targets = len(fitted.reader.labels.targets)

    def moments(place: int, side: FittedModel, rows: Rows) -> Moments:
        value, stderr = mean_job(part_of(side, place, centred=centred)).of_rows(rows)[0]
        return Moments(value, np.square(stderr))

    if centred:
        baseline = mean_job(part_of(fitted, [], centred=False))
        yield lambda rows: [("baseline", baseline.of_rows(rows)[0][0])]
    if fitted.reader.offset:
        yield lambda rows: [("offset", rows.with_offset(np.zeros((1, targets)), EVERY_ROW))]
    for place, term in enumerate(fitted.model.terms):
        yield _answering(fitted, f"term_{term.name}", partial(moments, place), level)
