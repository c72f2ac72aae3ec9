"""`basisfit predict` and `basisfit diagnose`: a table written back with more columns."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import IO, TYPE_CHECKING, Any, cast

import click
import numpy as np

from basisfit.cli.common import (
    destination,
    given,
    load_fit,
    load_model,
    output_option,
    reading_options,
    say_inferred,
    say_scale,
)
from basisfit.errors import BasisfitError
from basisfit.inference.fitted import IntervalKind, check_new_row_options
from basisfit.inference.influence import Diagnostics, diagnostics_job, fingerprint_of
from basisfit.inference.same_rows import Fingerprint
from basisfit.io.options import File
from basisfit.io.rows import Rows
from basisfit.numerics import Array
from basisfit.solve.evaluate import Cautions

if TYPE_CHECKING:
    from basisfit.formula.reader import FormulaSource


@click.command()
@click.argument("model")
@click.argument("data")
@click.option("--level", type=float, default=0.95, show_default=True, help="Of the interval.")
@click.option(
    "--kind",
    type=click.Choice(["prediction", "mean"]),
    default="prediction",
    help="An interval for a new observation (the default), or for the curve.",
)
@click.option("--weights", metavar="COL", help="The new rows' weights, in place of the fit's own.")
@click.option("--y-std", metavar="COL", help="Their standard deviations: a column, or one number.")
@output_option
@reading_options
def predict(
    model: str, data: str, level: float, kind: IntervalKind, output: str, **options: Any
) -> None:
    """Write DATA as CSV, with the prediction of the saved MODEL and its interval on each row."""
    from basisfit.formula.reader import as_formula_reader

    fit = load_model(model)
    by = getattr(fit, "by", ())
    weights, y_std = (_number_or_text(options.pop(name)) for name in ("weights", "y_std"))
    check_new_row_options(kind, weights, y_std)
    reader = as_formula_reader(fit.internals.reader)
    rows = File(data, **given(options))
    if kind == "mean":
        source = reader.read(rows, by=by)
    else:
        columns = fit.internals.noise_columns if y_std is None else ()
        source = reader.read_new(rows, weights, y_std, columns, by)
    job = fit.internals.limits_job(source, level, kind, with_mean=True)

    def results(rows: Rows) -> tuple[list[Array], Cautions]:
        (lower, upper, mean), cautions = job.of_rows(rows)
        return [mean, lower, upper], cautions

    with _destination(output, model, source) as file:
        _write(file, source, ("prediction", "lower", "upper"), results)
    say_scale(fit.internals.reader)


@click.command()
@click.argument("model")
@click.argument("data")
@output_option
@reading_options
def diagnose(model: str, data: str, output: str, **options: Any) -> None:
    """Write the DATA that MODEL was fitted to as CSV, with each row's leverage and influence."""
    from basisfit.formula.reader import as_formula_reader

    fit = load_fit(model)
    reader = as_formula_reader(fit.internals.reader)
    own = reader.read_again(File(data, **given(options)), None, None, None)
    source = cast("FormulaSource", own)  # Only cluster labels would make it another kind.
    weigh = fit.internals.weighted_by_noise
    job = diagnostics_job(fit.internals.solution, fit.noise)
    found = Fingerprint()

    def results(rows: Rows) -> tuple[list[Array], Cautions]:
        nonlocal found
        outputs, cautions = job.of_rows(cast(Rows, weigh(rows)))
        found = found.plus(fingerprint_of(outputs))
        return outputs[: len(Diagnostics._fields)], cautions

    with _destination(output, model, source) as file:
        _write(file, source, Diagnostics._fields, results)
        found.check(fit.internals.solution, fit.noise)


def _number_or_text(text: str | None) -> float | str | None:
    try:
        return text and float(text)
    except ValueError:
        return text


def _destination(
    output: str, model: str, source: "FormulaSource"
) -> AbstractContextManager[IO[bytes]]:
    if output.lower().endswith((".xlsx", ".xls", ".parquet", ".gz")):
        raise BasisfitError(
            f"The output is CSV, which {output} would misname. End the name with .csv."
        )
    return destination(output, [model, *source.table.paths])


def _write(
    file: IO[bytes],
    source: "FormulaSource",
    names: tuple[str, ...],
    results: Callable[[Rows], tuple[list[Array], Cautions]],
) -> None:
    import polars as pl

    from basisfit.cli.csv_output import write_csv

    targets = source.reader.labels.targets
    total = Cautions()
    order: list[str] = []  # The first batch's columns.
    with source.table.streamed(source.all_requests, whole=True) as batches:
        for batch in batches:
            values, cautions = results(source.rows(batch))
            columns = batch.original()
            total += cautions
            order = order or [name for name, _ in columns]
            columns = _in_order(columns, order)
            for k, target in enumerate(targets):
                for name, each in zip(names, values, strict=True):
                    heading = _unused(f"{name}_{target}" if len(targets) > 1 else name, order)
                    columns.append((heading, pl.Series(np.ascontiguousarray(each[:, k]))))
            write_csv(file, columns, header=not batch.index)
    say_inferred(source.table.notes)
    total.report()


def _in_order(columns: list[tuple[str, Any]], order: list[str]) -> list[tuple[str, Any]]:
    """A later file may have its columns in another order than the first."""
    from basisfit.io.table import loosely

    if [name for name, _ in columns] == order:
        return columns
    found = {loosely(name): series for name, series in columns}
    blank = columns[0][1].clear(len(columns[0][1]))
    return [(name, found.get(loosely(name), blank)) for name in order]


def _unused(name: str, taken: list[str]) -> str:
    while name in taken:
        name += "_new"
    return name
