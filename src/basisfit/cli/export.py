"""`basisfit export`."""

from typing import Any, get_args

import click

from basisfit.cli.common import destination, given_values, load_fit, output_option, say_scale
from basisfit.present.options import Dialect, Style


@click.command()
@click.argument("model")
@click.option("--style", type=click.Choice(get_args(Style)), default="text", show_default=True)
@click.option("--target", metavar="NAME", help="One of several targets.")
@click.option("--cells", metavar="A2,B2", help="For excel: each column's cell, in order.")
@click.option(
    "--dialect", type=click.Choice(get_args(Dialect)), help="For sql with dates; sqlite by default."
)
@click.option("--exact", is_flag=True, help="For text and latex: centred, with every digit.")
@click.option("--inverse", is_flag=True, help="For c and python: add invert(reading).")
@click.option(
    "--within",
    nargs=2,
    type=float,
    metavar="LOW HIGH",
    help="The inverse's range; by default the data's.",
)
@click.option(
    "--given", multiple=True, metavar="NAME=VALUE", help="For the inverse: another input."
)
@click.option("--original", is_flag=True, help="For the inverse of log(y): readings are of y.")
@output_option
def export(model: str, style: Style, given: tuple[str, ...], output: str, **options: Any) -> None:
    """Write the saved MODEL as an equation, a spreadsheet formula or code."""
    from basisfit.present.export import cell_notes, equation

    fit = load_fit(model)
    text = equation(fit, style, given=given_values(fit.internals.reader, given), **options)
    with destination(output, [model]) as file:
        file.write(f"{text}\n".encode())
    notes = cell_notes(fit, options["cells"]) if style == "excel" else []
    if style == "excel" and options["target"] is None and len(fit.targets) > 1:
        notes += [f"Line {line} predicts {name!r}" for line, name in enumerate(fit.targets, 1)]
    if options["inverse"]:
        notes.append(
            "invert gives NaN outside its range, which its comment states and --within sets"
        )
    if not options["original"]:
        say_scale(fit.internals.reader)
    for note in notes:
        click.echo(f"{note}.", err=True)
