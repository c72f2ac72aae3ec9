"""`basisfit invert`."""

import json
from typing import Any

import click
import numpy as np

from basisfit.api.fit import Fit
from basisfit.cli.common import (
    given,
    given_values,
    level_option,
    load_fit,
    output_option,
    plain,
    reading_options,
    say_inferred,
    say_reading_scale,
    within_values,
)
from basisfit.cli.table_output import Writer, table_destination
from basisfit.errors import BasisfitError
from basisfit.inference.calibration.inversion import target_position
from basisfit.inference.questions.axis import axis_of
from basisfit.io.options import File, ReadingOptions


def _numbers(parts: list[str] | tuple[str, ...]) -> list[float] | None:
    try:
        return list(map(float, parts))
    except ValueError:
        return None


# Unknown options pass, so that a reading can be negative.
@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("model")
@click.argument("readings", metavar="READING... | DATA", nargs=-1, required=True)
@level_option
@click.option(
    "--within", nargs=2, metavar="LOW HIGH", help="Where to look, if several x give a reading."
)
@click.option(
    "--given",
    "settings",
    multiple=True,
    metavar="NAME=VALUE",
    help="Another input's value. DATA may hold it as a column; NAME alone asks for that.",
)
@click.option("--original", is_flag=True, help="For a target such as log(y): readings are of y.")
@click.option(
    "--replicates", metavar="M", help="Each reading is the mean of M: a number, or a column."
)
@click.option(
    "--weights", metavar="W", help="The readings' weight: one, one each with commas, or a column."
)
@click.option("--y-std", metavar="S", help="Their standard deviation, in the same way.")
@click.option(
    "--reading",
    multiple=True,
    metavar="COL",
    help="The column of readings; by default the target's. Repeat it for replicates side by side.",
)
@click.option("--sample", metavar="COL", help="Rows that share this column's value are replicates.")
@click.option("--target", metavar="NAME", help="One of several targets.")
@click.option(
    "--json", "as_json", is_flag=True, help="Print one JSON object, with null for no limit."
)
@output_option
@reading_options
def invert(
    model: str,
    readings: tuple[str, ...],
    settings: tuple[str, ...],
    as_json: bool,
    output: str,
    **options: Any,
) -> None:
    """Write CSV with the x that explains each reading under the saved MODEL, and its interval.

    Give the readings as numbers, or a file of them, whose other columns are carried through.
    """
    fit = load_fit(model)
    options = given(options) | {"given": given_values(fit.internals.reader, settings)}
    if (values := _numbers(readings)) is not None:
        text = _of_numbers(fit, values, as_json, options)
        with table_destination(output, [model]) as file:
            file.write(f"{text}\n".encode())
        return
    for word in readings:
        if _numbers([word]) is None and word.startswith("-") and word != "-":
            raise click.NoSuchOption(word)
    if len(readings) > 1:
        word = next(each for each in readings if _numbers([each]) is None)
        raise BasisfitError(f"{word!r} is not a number. Give numbers, or one file of readings.")
    from basisfit.cli.readings import ReadingsFile

    layout = {name: options.pop(name) for name in ReadingOptions.__annotations__ if name in options}
    job = ReadingsFile(fit.internals, File(readings[0], **layout), **options)
    with table_destination(output, [model, *job.table.paths]) as file:
        job.write(Writer(file, as_json=as_json))
    say_inferred(job.table.notes)


def _of_numbers(fit: Fit, readings: list[float], as_json: bool, options: dict[str, Any]) -> str:
    fitted = fit.internals
    of_files = [
        name for name in ("reading", "sample", *ReadingOptions.__annotations__) if name in options
    ]
    of_files += [f"given {name}" for name, value in options["given"].items() if value is None]
    if of_files:
        raise BasisfitError(
            f"--{of_files[0].replace('date_', 'date-')} is for a file of readings, and these are "
            "numbers. Leave it out, or give --given a value, as in run=3."
        )
    for name in {"replicates", "weights", "y_std"} & options.keys():
        text = options[name]
        options[name] = _numbers(text.split(","))
        if options[name] is None:
            raise BasisfitError(
                f"--{name.replace('_', '-')} is {text!r}; give a number, or numbers with commas."
            )
    with np.errstate(all="ignore"):
        dated = axis_of(fitted.reader, fitted.summary.ranges(), given=options["given"]).origin
    options["within"] = within_values(options.get("within"), dated=bool(dated))
    columns = {"reading": np.array(readings), **fit.invert(readings, **options)._asdict()}
    if not options["original"]:
        say_reading_scale(fitted.reader, target_position(fitted, options.get("target")))
    if as_json:
        fields = {
            name: plain(values) if values.dtype.kind == "f" else values.astype(str).tolist()
            for name, values in columns.items()
        }
        return json.dumps(fields)
    rows = zip(*(values.astype(str) for values in columns.values()), strict=True)
    lines = (",".join("" if cell in ("nan", "NaT") else cell for cell in row) for row in rows)
    return "\n".join([",".join(columns), *lines])
