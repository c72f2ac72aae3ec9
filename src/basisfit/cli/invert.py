"""`basisfit invert`."""

import json
from typing import Any

import click
import numpy as np

from basisfit.cli.common import load_fit, plain, say_scale
from basisfit.errors import BasisfitError
from basisfit.inference.axis import axis_of


def _numbers(
    context: click.Context, option: click.Parameter, text: str | None
) -> list[float] | None:
    if text is None:
        return None
    try:
        return [float(part) for part in text.split(",")]
    except ValueError:
        raise click.BadParameter(f"{text!r} is not a number, or numbers with commas.") from None


# Unknown options pass, so that a reading can be negative.
@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("model")
@click.argument("readings", metavar="READING...", nargs=-1, required=True, type=float)
@click.option("--level", type=float, default=0.95, show_default=True, help="Of the interval.")
@click.option(
    "--within", nargs=2, metavar="LOW HIGH", help="Where to look, if several x give a reading."
)
@click.option(
    "--replicates", type=int, default=1, metavar="M", help="Each reading is the mean of M."
)
@click.option(
    "--weights",
    callback=_numbers,
    metavar="W",
    help="The readings' weight, or one each with commas.",
)
@click.option(
    "--y-std", callback=_numbers, metavar="S", help="Their standard deviation, in the same way."
)
@click.option("--target", metavar="NAME", help="One of several targets.")
@click.option(
    "--json", "as_json", is_flag=True, help="Print one JSON object, with null for no limit."
)
def invert(
    model: str, readings: tuple[float, ...], within: Any, as_json: bool, **options: Any
) -> None:
    """Write CSV with the x that explains each READING under the saved MODEL, and its interval."""
    fit = load_fit(model)
    with np.errstate(all="ignore"):
        dated = axis_of(fit.internals.reader, fit.internals.summary.ranges()).origin
    try:
        within = within if dated or within is None else tuple(map(float, within))
    except ValueError:
        raise BasisfitError(f"--within is {' '.join(within)}; give two numbers.") from None
    result = fit.invert(list(readings), within=within, **options)
    columns = {"reading": np.array(readings), **result._asdict()}
    say_scale(fit.internals.reader)
    if as_json:
        fields = {
            name: plain(values) if values.dtype.kind == "f" else values.astype(str).tolist()
            for name, values in columns.items()
        }
        click.echo(json.dumps(fields))
        return
    click.echo(",".join(columns))
    for row in zip(*(values.astype(str) for values in columns.values()), strict=True):
        click.echo(",".join("" if cell in ("nan", "NaT") else cell for cell in row))
