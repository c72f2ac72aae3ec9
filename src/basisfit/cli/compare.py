"""`basisfit compare`."""

import json
import os
from dataclasses import fields, replace
from typing import Any

import click

from basisfit.api import questions
from basisfit.api.fit import Fit
from basisfit.api.tables import Request, fit_table
from basisfit.cli.common import fit_options, given, load_fit, plain, reading_options, say_inferred
from basisfit.errors import BasisfitError


@click.command()
@click.argument("arguments", metavar="MODEL MODEL... | DATA FORMULA FORMULA...", nargs=-1)
@fit_options
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object, at full precision.")
@reading_options
def compare(arguments: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Compare saved models, or formulas fitted to DATA: AIC, BIC, evidence and F tests.

    Each is tested against the one before it, where one of them is nested in the other.
    """
    options = given(options)
    formulas = [each for each in arguments if "~" in each and not os.path.exists(each)]
    if len(formulas or arguments) < 2 or (formulas and tuple(formulas) != arguments[1:]):
        raise BasisfitError(
            "Give two or more saved models, or the data and then two or more formulas, as in: "
            'basisfit compare data.csv "y ~ x" "y ~ poly(x, 2)".'
        )
    if formulas:
        result = questions.compare(*_fitted(arguments[0], formulas, options))
    elif options:
        flag = "--" + next(iter(options)).replace("_", "-")
        raise BasisfitError(f"{flag} is for fitting formulas, and these are saved. Leave it out.")
    else:
        fits = list(map(load_fit, arguments))
        result = questions.compare(*fits)
        names = tuple(map(": ".join, zip(arguments, result.models, strict=True)))
        result = fits[0].internals.styled(replace(result, models=names))
    if as_json:
        figures = {each.name: plain(getattr(result, each.name)) for each in fields(result)}
        click.echo(json.dumps(figures, allow_nan=False))
    else:
        click.echo(result)


def _fitted(data: str, formulas: list[str], options: dict[str, Any]) -> list[Fit]:
    """The table is opened once, since it may be standard input."""
    from basisfit.formula.arithmetic import columns_in
    from basisfit.formula.plan import parsed

    request = Request.of(options)
    named = [column.text for formula in formulas for column in columns_in(parsed(formula))]
    table = request.open(None, data, named)
    fits = [fit_table(formula, table, request) for formula in formulas]
    say_inferred(table.notes)
    return fits
