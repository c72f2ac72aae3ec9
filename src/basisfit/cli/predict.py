"""`basisfit predict`."""

import sys
from typing import Any

import click

from basisfit.cli.common import load_fit, reading_options, say_inferred, take_reading
from basisfit.errors import BasisfitError
from basisfit.outputs import whole_file, whole_output
from basisfit.result.evaluate import Cautions
from basisfit.sources.options import File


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
@click.option(
    "-o", "--output", metavar="FILE", default="-", help="Write here, not to standard output."
)
@reading_options
def predict(model: str, data: str, level: float, kind: str, output: str, **options: Any) -> None:
    """Write DATA as CSV, with the prediction of the saved MODEL and its interval on each row."""
    import polars as pl

    from basisfit.cli.csv_output import write_csv
    from basisfit.formula.reader import as_formula_reader

    if output.lower().endswith((".xlsx", ".xls", ".parquet", ".gz")):
        raise BasisfitError(
            f"predict writes CSV, which {output} would misname. End the name with .csv."
        )
    fit = load_fit(model, or_groups=True)
    by = getattr(fit, "by", ())
    source = as_formula_reader(fit._reader).read(File(data, **take_reading(options)), by=by)
    job = None if by else fit._limits_job(level, kind, absolute=False, with_mean=True)
    table, cautions, order = source.table, Cautions(), None
    destination = (
        whole_output(sys.stdout.buffer)
        if output == "-"
        else whole_file(output, [model, *table.paths])
    )
    with destination as file, table.streamed(source.all_requests, whole=True) as batches:
        for batch in batches:
            if job is None:
                (mean, lower, upper), more = fit._of_batch(source, batch, level, kind)
            else:
                (lower, upper, mean), more = job.of_rows(source.rows(batch))
            cautions, columns = cautions + more, batch.original()
            columns, order = _in_order(columns, order), order or [name for name, _ in columns]
            for k, target in enumerate(fit.targets):
                suffix = f"_{target}" * (len(fit.targets) > 1)
                for name, values in (("prediction", mean), ("lower", lower), ("upper", upper)):
                    columns.append((_unused(name + suffix, order), pl.Series(values[:, k])))
            write_csv(file, columns, header=not batch.index)
    say_inferred(table.notes)
    for remark in dict.fromkeys(
        r for k in range(len(fit.targets)) for r in fit._reader.remarks(k) if "scale" in r
    ):
        click.echo(f"{remark}.", err=True)
    cautions.report()


def _in_order(columns: list[tuple[str, Any]], order: list[str] | None) -> list[tuple[str, Any]]:
    """A later file may have its columns in another order than the first."""
    from basisfit.sources.table import loosely

    if order is None or [name for name, _ in columns] == order:
        return columns
    found = {loosely(name): series for name, series in columns}
    blank = columns[0][1].clear(len(columns[0][1]))
    return [(name, found.get(loosely(name), blank)) for name in order]


def _unused(name: str, taken: list[str]) -> str:
    while name in taken:
        name += "_new"
    return name
