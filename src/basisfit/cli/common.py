"""What the commands share."""

import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import IO, TYPE_CHECKING, Any

import click
import numpy as np

from basisfit.api.accumulator import Accumulator
from basisfit.api.fit import Fit
from basisfit.api.loading import load
from basisfit.errors import BasisfitError
from basisfit.io.outputs import whole_file, whole_output
from basisfit.io.reader import Reader
from basisfit.model.specification import OPTIONS

if TYPE_CHECKING:
    from basisfit.api.groups.fits import Fits

_READING = [
    click.option(
        "--na", multiple=True, metavar="TEXT", help="More text that marks a missing value."
    ),
    click.option(
        "--keep",
        multiple=True,
        type=float,
        metavar="NUMBER",
        help="Fit this, though it looks like a code.",
    ),
    click.option("--date-format", metavar="F", help="As in strftime, such as %d/%m/%Y."),
    click.option("--sep", metavar="CHAR", help="The separator: one character, tab or space."),
    click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark."),
    click.option("--encoding", metavar="NAME", help="Such as utf-8 or cp1252."),
    click.option("--header/--no-header", default=None, help="Whether the columns have names."),
    click.option("--skip", type=int, metavar="N", help="Lines to skip at the top."),
    click.option("--sheet", metavar="NAME", help="A workbook's sheet, by name or number from 1."),
]


output_option = click.option(
    "-o", "--output", metavar="FILE", default="-", help="Write here, not to standard output."
)


level_option = click.option(
    "--level", type=float, default=0.95, show_default=True, help="Of the interval."
)


def destination(output: str, inputs: list[str]) -> AbstractContextManager[IO[bytes]]:
    if output == "-" and sys.stdout is None:
        raise BasisfitError("Standard output is closed. Give a file with -o.")
    return whole_output(sys.stdout.buffer) if output == "-" else whole_file(output, inputs)


def reading_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_READING):
        command = option(command)
    return command


def fit_options(command: Callable[..., None]) -> Callable[..., None]:
    for name, option in reversed(OPTIONS.items()):
        if flag := option.flag:
            settings: dict[str, Any] = {"type": flag.parse, "multiple": flag.repeats}
            spelling = "--" + name.replace("_", "-")
            declare = click.option(spelling, metavar=flag.metavar, help=flag.help, **settings)
            command = declare(command)
    return command


def given(options: dict[str, Any]) -> dict[str, Any]:
    """Without the options that were left out."""
    return {name: value for name, value in options.items() if value is not None and value != ()}


def number_or_text(text: str | None) -> float | str | None:
    try:
        return text and float(text)
    except ValueError:
        return text


def given_values(reader: Reader, settings: Sequence[str]) -> dict[str, object]:
    """Those of --given NAME=VALUE. A name without a value has None."""
    from basisfit.formula.reader import as_formula_reader

    kinds = as_formula_reader(reader).kinds
    values: dict[str, object] = {}
    for setting in settings:
        name, equals, text = (part.strip() for part in setting.partition("="))
        if name in values:
            raise BasisfitError(f"--given has {name!r} twice. Give it one value.")
        values[name] = text if equals else None
        if equals and name in kinds and kinds[name].name == "number":
            values[name] = number_or_text(text)
            if not isinstance(values[name], float):
                raise BasisfitError(f"--given has {setting}, but {name!r} is a number. Give one.")
    return values


def within_values(within: tuple[str, str] | None, *, dated: bool = False) -> Any:
    try:
        return within if dated or within is None else tuple(map(float, within))
    except ValueError:
        raise BasisfitError(f"--within is {' '.join(within or ())}; give two numbers.") from None


def say_inferred(notes: Sequence[str]) -> None:
    if notes:
        click.echo(f"Read as: {'; '.join(notes)}.", err=True)


def load_model(path: str) -> "Fit | Fits":
    loaded = load(path)
    if isinstance(loaded, Accumulator):
        raise BasisfitError(
            f"{path} holds an accumulator. Load it in Python, and save what solve() returns."
        )
    return loaded


def load_fit(path: str) -> Fit:
    loaded = load_model(path)
    if not isinstance(loaded, Fit):
        raise BasisfitError(
            f"{path} holds a fit for each group. In Python, save one with fits[group].save(...)."
        )
    return loaded


def plain(value: object) -> object:
    """JSON has no NaN or infinity, so they become null."""
    if not isinstance(value, np.ndarray | float):
        return value
    return np.where(np.isfinite(value), np.asarray(value, object), np.array(None)).tolist()


def say_scale(reader: Reader) -> None:
    """Results for log(y) are on the log scale."""
    notes = (note for k in range(len(reader.labels.targets)) for note in reader.remarks(k))
    for note in dict.fromkeys(notes):
        if note.topic == "scale":
            click.echo(f"{note.text}.", err=True)


def say_reading_scale(reader: Reader, target: int) -> None:
    if any(note.topic == "scale" for note in reader.remarks(target)):
        name = reader.labels.targets[target]
        click.echo(f"Readings are taken as {name}. For raw ones, add --original.", err=True)
