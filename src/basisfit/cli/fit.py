"""`basisfit fit`."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import click

from basisfit.api.tables import lm, table_for
from basisfit.checks import AUTO, one_of
from basisfit.cli.common import plain, reading_options, say_inferred, take_reading
from basisfit.errors import BasisfitError
from basisfit.options import KFold
from basisfit.outputs import check_output, whole_file
from basisfit.result.fit import Fit

_REPORTED = """formula targets names coef stderr tvalues pvalues sigma rss r2 r2_adjusted n n_dropped rank
edf dof penalty log_likelihood aic bic""".split()  # noqa: SIM905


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
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object, at full precision.")
@click.option("--save", metavar="MODEL", help="Save the model, for predict, invert and export.")
@click.option("--plot", metavar="PNG", help="Draw the fit; also as .svg or .pdf.")
@reading_options
def fit(data: str, formula: str | None, target: str | None, as_json: bool, **options: Any) -> None:
    """Fit FORMULA, such as "y ~ poly(x, 3)", to DATA: a file, a quoted glob, or - for standard input.

    With no formula, a model is chosen and its formula printed.
    """
    if formula is not None and target is not None:
        raise BasisfitError(
            "Both a formula and --target were given. The formula names its own target."
        )
    outputs = {name: path for name in _WRITERS if (path := options.pop(name)) is not None}
    reserved = [name for name in (options["weights"], options["y_std"]) if name is not None]
    table = table_for(formula, data, take_reading(options), [target, *reserved])
    for name, path in outputs.items():
        check_output(
            path, [*table.paths, *(other for key, other in outputs.items() if key != name)]
        )
    if "plot" in outputs:
        _picture_format(outputs["plot"])
    remarks: list[str] = []
    if formula is None:
        from basisfit.api.suggestion import suggest

        trial = partial(lm, data=table, weights=options["weights"], y_std=options["y_std"])
        formula, remarks = suggest(table, target, reserved, trial)
        remarks.append(f"Chose the formula: {formula}")
    result = lm(formula, table, **options)
    say_inferred(table.notes)
    for remark in remarks:
        click.echo(remark, err=True)
    for name, path in outputs.items():
        _WRITERS[name](result, path)
    fields = {name: plain(getattr(result, name)) for name in _REPORTED} if as_json else None
    click.echo(json.dumps(fields, allow_nan=False) if as_json else result)


def _picture_format(path: str) -> str:
    suffix = Path(path).suffix.lower()[1:] or "png"
    one_of("The picture's ending", suffix, ("png", "svg", "pdf", "jpg", "jpeg"))
    return suffix


def _write_plot(result: Fit, path: str) -> None:
    import matplotlib

    matplotlib.use("agg")
    with whole_file(path) as file:
        result.plot().savefig(file, format=_picture_format(path), dpi=150)


_WRITERS: dict[str, Callable[[Fit, str], None]] = {"plot": _write_plot, "save": Fit.save}
