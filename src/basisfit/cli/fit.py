"""`basisfit fit`."""

import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import click

from basisfit.api.fit import Fit
from basisfit.api.tables import Request, fit_table
from basisfit.checks import one_of
from basisfit.cli.common import (
    fit_options,
    given,
    number_or_text,
    plain,
    reading_options,
    say_inferred,
)
from basisfit.cli.scheduler import cluster_at
from basisfit.errors import BasisfitError
from basisfit.inference.anova import OVERALL
from basisfit.io.outputs import check_output, whole_file

if TYPE_CHECKING:
    import polars as pl

    from basisfit.api.groups.fits import Fits

_REPORTED = """formula targets names coef stderr tvalues pvalues sigma rss r2 r2_adjusted n n_dropped rank
edf dof penalty log_likelihood aic bic""".split()  # noqa: SIM905
_REPORTED_BY_GROUP = "formula by targets names coef stderr sigma r2 n n_dropped flags".split()  # noqa: SIM905
_OUTPUTS = ("plot", "report", "save")


def _lags(text: str) -> int | str:
    """Other text is left for `Fit.robust` to take or refuse."""
    return int(text) if text.removeprefix("-").isdecimal() else text.lower()


@click.command()
@click.argument("data")
@click.argument("formula", required=False)
@click.option(
    "--target", metavar="COL", help="With no formula: what to fit. Default: the last number column."
)
@fit_options
@click.option(
    "--by", metavar="COL", multiple=True, help="One fit for each value of this column. Writes CSV."
)
@click.option(
    "--window",
    metavar="SIZE",
    help="A fit at each row, to so many rows, a span such as 30d, or expanding. Writes CSV.",
)
@click.option("--time", metavar="COL", help="The dates or numbers that order the rows of windows.")
@click.option(
    "--scheduler", metavar="ADDRESS", help="Read and sum on a Dask cluster; local starts one."
)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object, at full precision.")
@click.option("--save", metavar="MODEL", help="Save the model, for predict, invert and export.")
@click.option("--plot", metavar="PNG", help="Draw the fit; also as .svg or .pdf.")
@click.option("--report", metavar="HTML", help="Write one page to hand on.")
@click.option("--anova", is_flag=True, help="Also print an F test of each term.")
@click.option(
    "--robust",
    type=click.Choice(["HC0", "HC1", "HC2", "HC3"], case_sensitive=False),
    help="Errors for uneven noise.",
)
@click.option(
    "--lags",
    type=_lags,
    metavar="L",
    help="Errors for noise that is correlated over L rows, or auto.",
)
@reading_options
def fit(
    data: str,
    formula: str | None,
    target: str | None,
    by: tuple[str, ...],
    as_json: bool,
    anova: bool,
    **options: Any,
) -> None:
    """Fit FORMULA, such as "y ~ poly(x, 3)", to DATA: a file, a quoted glob, or - for standard input.

    With no formula, a model is chosen and its formula printed.
    """
    if formula is not None and target is not None:
        raise BasisfitError(
            "Both a formula and --target were given. The formula names its own target."
        )
    options = given(options)
    if options.keys() & {"window", "time"}:
        from basisfit.cli.windows import write_windows

        switches = given({"json": as_json or None, "anova": anova or None})
        write_windows(data, formula, by, options | switches)
        return
    outputs = {name: options.pop(name) for name in _OUTPUTS if name in options}
    sandwich = given({"kind": options.pop("robust", None), "lags": options.pop("lags", None)})
    address = options.pop("scheduler", None)
    if sandwich and "cluster" in options:
        raise BasisfitError("--robust, --cluster and --lags each choose a covariance. Give one.")
    if by and (outputs.keys() - {"save"} or sandwich or anova):
        raise BasisfitError(
            "Pictures, reports, tests, --robust and --lags are of one fit. Leave out --by, "
            "or use fits[group] in Python."
        )
    request = Request.of(options, tuple(dict.fromkeys(by)))
    table = request.open(formula, data, [target] if target else [], on_workers=address is not None)
    request = _with_numbers_as_std(request, table.names)
    _check_outputs(outputs, table.paths)
    remarks: list[str] = []
    result: Any
    with cluster_at(address):
        if formula is None:
            from basisfit.api.suggestion import suggest

            formula, request, remarks = suggest(table, target, request, allows_random=not sandwich)
            click.echo("\n".join(remarks), err=True)
        if by:
            from basisfit.api.groups.fits import fit_groups

            result = fit_groups(formula, table, request)
        else:
            result = fit_table(formula, table, request)
            found = result.noise.variance or result.noise.correlation
            if remarks and "noise" not in options and found:
                # A formula that is written out in full would stay classical.
                remarks.append("Chose the noise too: to repeat this fit, add --noise auto.")
                click.echo(remarks[-1], err=True)
            result = result.robust(table, **sandwich) if sandwich else result
    say_inferred(table.notes)
    _write(result, outputs, remarks)
    if by:
        _print_groups(result, as_json)
    else:
        _print_fit(result, as_json, anova)


def _with_numbers_as_std(request: Request, columns: Sequence[str]) -> Request:
    """A deviation that is a number, and names no column, stands for all the rows."""
    x_std, y_std = (
        text if text in columns else number_or_text(text)
        for text in (request.given.x_std, request.given.y_std)
    )
    return request._replace(given=request.given._replace(x_std=x_std, y_std=y_std))


def _check_outputs(outputs: dict[str, str], inputs: tuple[str, ...]) -> None:
    """Before the fit, which may take long."""
    for name, path in outputs.items():
        check_output(path, [*inputs, *(other for key, other in outputs.items() if key != name)])
    if "plot" in outputs:
        _picture_format(outputs["plot"])


def _picture_format(path: str) -> str:
    suffix = Path(path).suffix.lower()[1:] or "png"
    one_of("The picture's ending", suffix, ("png", "svg", "pdf", "jpg", "jpeg"))
    return suffix


def _write(result: Fit, outputs: dict[str, str], remarks: list[str]) -> None:
    if "plot" in outputs:
        import matplotlib

        matplotlib.use("agg")
        with whole_file(outputs["plot"]) as file:
            result.plot().savefig(file, format=_picture_format(outputs["plot"]), dpi=150)
    if "report" in outputs:
        from basisfit.present.report import write_report

        write_report(result, outputs["report"], remarks)
    if "save" in outputs:
        result.save(outputs["save"])


def _print_fit(result: Fit, as_json: bool, anova: bool) -> None:
    if not as_json:
        click.echo(f"{result}\n\n{result.anova()}" if anova else result)
        return
    lacking = ["r2", "r2_adjusted"] if result.internals.quantile else []
    lacking += ["log_likelihood", "aic", "bic"] if result.internals.m_loss else []
    fields = {name: None if name in lacking else plain(getattr(result, name)) for name in _REPORTED}
    fields["noise"] = str(result.noise)
    if result.effects:
        fields["effects"] = {
            name: {"levels": each.levels.tolist(), "values": plain(each.values), "std": each.std}
            for name, each in result.effects.items()
        }
    if result.chi2 is not None:
        fields |= {"chi2": plain(result.chi2), "reduced_chi": fields["sigma"]}
    if held := result.internals.solution.constraints:
        fields["binding"] = held.binding[0] if len(result.targets) == 1 else held.binding
    if anova:
        table = result.anova()
        tests = {OVERALL: table.overall, **table}
        fields["anova"] = {
            term: dict(zip(test._fields, map(plain, test), strict=True))
            for term, test in tests.items()
        }
    click.echo(json.dumps(fields, allow_nan=False))


def _print_groups(fits: "Fits", as_json: bool) -> None:
    from basisfit.cli.csv_output import write_csv

    if as_json:
        fields = {name: plain(getattr(fits, name)) for name in _REPORTED_BY_GROUP}
        click.echo(json.dumps(fields | {"groups": list(fits)}, allow_nan=False))
    else:
        table = cast("pl.DataFrame", fits.table())  # The command reads no pandas data.
        write_csv(sys.stdout.buffer, [(name, table[name]) for name in table.columns], header=True)
