"""`basisfit fit`."""

import json
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import click

from basisfit.api.grouped import lm_by
from basisfit.api.tables import lm, table_for
from basisfit.checks import AUTO, one_of
from basisfit.cli.common import plain, reading_options, say_inferred, take_reading
from basisfit.cli.scheduler import cluster_at
from basisfit.errors import BasisfitError
from basisfit.options import KFold
from basisfit.outputs import check_output, whole_file
from basisfit.result.fit import Fit

_REPORTED = """formula targets names coef stderr tvalues pvalues sigma rss r2 r2_adjusted n n_dropped rank
edf dof penalty log_likelihood aic bic""".split()  # noqa: SIM905
_REPORTED_BY_GROUP = (
    "formula",
    "by",
    "targets",
    "names",
    "coef",
    "stderr",
    "sigma",
    "r2",
    "n",
    "n_dropped",
    "flags",
)


def _penalty(text: str) -> Any:
    if text == AUTO:
        return text
    numbers = list(map(float, text.split(",")))
    return numbers if len(numbers) > 1 else numbers[0]


def _criterion(text: str) -> Any:
    return KFold(int(text)) if text.isdecimal() else text


@click.command()
@click.argument("data")
@click.argument("formula", required=False)
@click.option(
    "--target", metavar="COL", help="With no formula: what to fit. Default: the last number column."
)
@click.option(
    "--penalty",
    type=_penalty,
    default="0",
    metavar="X",
    help="A ridge penalty, several with commas to choose from, or auto.",
)
@click.option(
    "--criterion",
    type=_criterion,
    default="evidence",
    metavar="NAME",
    help="For auto: evidence, gcv, loo, aic, bic, or a number of folds.",
)
@click.option("--weights", metavar="COL", help="The column of relative weights.")
@click.option("--y-std", metavar="COL", help="The column of known standard deviations.")
@click.option(
    "--missing",
    type=click.Choice(["drop", "raise"]),
    default="drop",
    help="Rows with a missing value.",
)
@click.option(
    "--by", metavar="COL", multiple=True, help="One fit for each value of this column. Writes CSV."
)
@click.option(
    "--scheduler", metavar="ADDRESS", help="Read and sum on a Dask cluster; local starts one."
)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object, at full precision.")
@click.option("--save", metavar="MODEL", help="Save the model, for predict, invert and export.")
@click.option("--plot", metavar="PNG", help="Draw the fit; also as .svg or .pdf.")
@reading_options
def fit(
    data: str,
    formula: str | None,
    target: str | None,
    by: tuple[str, ...],
    as_json: bool,
    **options: Any,
) -> None:
    """Fit FORMULA, such as "y ~ poly(x, 3)", to DATA: a file, a quoted glob, or - for standard input.

    With no formula, a model is chosen and its formula printed.
    """
    if formula is not None and target is not None:
        raise BasisfitError(
            "Both a formula and --target were given. The formula names its own target."
        )
    outputs = {name: path for name in _WRITERS if (path := options.pop(name)) is not None}
    if by and outputs.keys() - {"save"}:
        raise BasisfitError(
            "A picture or a report shows one fit. Leave out --by, or use fits[group] in Python."
        )
    reserved = [*by, *(name for name in (options["weights"], options["y_std"]) if name is not None)]
    address = options.pop("scheduler")
    table = table_for(
        formula, data, take_reading(options) | {"cluster": address is not None}, [target, *reserved]
    )
    for name, path in outputs.items():
        check_output(
            path, [*table.paths, *(other for key, other in outputs.items() if key != name)]
        )
    if "plot" in outputs:
        _picture_format(outputs["plot"])
    with cluster_at(address):
        if formula is None:
            from basisfit.api.suggestion import suggest

            trial = partial(lm, data=table, weights=options["weights"], y_std=options["y_std"])
            smooths = options["criterion"] == "evidence" and options["penalty"] in (0, AUTO)
            formula, remarks = suggest(table, target, reserved, trial, smooths=smooths)
            for remark in [*remarks, f"Chose the formula: {formula}"]:
                click.echo(remark, err=True)
        result: Any = lm_by(formula, table, by, **options) if by else lm(formula, table, **options)
    say_inferred(table.notes)
    for name, path in outputs.items():
        _WRITERS[name](result, path)
    if as_json:
        fields = {
            name: plain(getattr(result, name)) for name in (_REPORTED_BY_GROUP if by else _REPORTED)
        }
        click.echo(json.dumps(fields | ({"groups": list(result)} if by else {}), allow_nan=False))
    elif by:
        from basisfit.cli.csv_output import write_csv

        write_csv(
            sys.stdout.buffer, [(series.name, series) for series in result.table()], header=True
        )
    else:
        click.echo(result)


def _picture_format(path: str) -> str:
    suffix = Path(path).suffix.lower()[1:] or "png"
    one_of("The picture's ending", suffix, ("png", "svg", "pdf", "jpg", "jpeg"))
    return suffix


def _write_plot(result: Fit, path: str) -> None:
    import matplotlib

    matplotlib.use("agg")
    with whole_file(path) as file:
        result.plot().savefig(file, format=_picture_format(path), dpi=150)


_WRITERS: dict[str, Callable[[Fit, str], None]] = {
    "plot": _write_plot,
    "save": lambda result, path: result.save(path),
}
