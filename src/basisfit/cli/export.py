"""`basisfit export`."""

import click

from basisfit.cli.common import destination, load_fit, output_option, say_scale
from basisfit.present.export import DIALECTS, STYLES, cell_notes, equation
from basisfit.present.options import Dialect, Style


@click.command()
@click.argument("model")
@click.option("--style", type=click.Choice(STYLES), default="text", show_default=True)
@click.option("--target", metavar="NAME", help="One of several targets.")
@click.option("--cells", metavar="A2,B2", help="For excel: each column's cell, in order.")
@click.option(
    "--dialect", type=click.Choice(DIALECTS), help="For sql with dates; sqlite by default."
)
@output_option
def export(
    model: str,
    style: Style,
    target: str | None,
    cells: str | None,
    dialect: Dialect | None,
    output: str,
) -> None:
    """Write the saved MODEL as an equation, a spreadsheet formula or code."""
    fit = load_fit(model)
    text = equation(fit, style, target=target, cells=cells, dialect=dialect)
    with destination(output, [model]) as file:
        file.write(f"{text}\n".encode())
    notes = cell_notes(fit, cells) if style == "excel" else []
    if style == "excel" and target is None and len(fit.targets) > 1:
        notes += [f"Line {line} predicts {name!r}" for line, name in enumerate(fit.targets, 1)]
    say_scale(fit.internals.reader)
    for note in notes:
        click.echo(f"{note}.", err=True)
