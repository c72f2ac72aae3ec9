"""The `basisfit` command. Results go to standard output, and all else to standard error."""

import atexit
import gc
import io
import sys
import warnings
from contextlib import suppress
from typing import Any

import click

from basisfit import __version__
from basisfit.cli.compare import compare
from basisfit.cli.diagnose import diagnose
from basisfit.cli.export import export
from basisfit.cli.fit import fit
from basisfit.cli.invert import invert
from basisfit.cli.predict import predict
from basisfit.errors import BasisfitError, BasisfitWarning
from basisfit.io.outputs import Stopped, unwinding_when_stopped

_COLLECT_EVERY = 20_000  # New objects. Python's 700 suits no process that is mostly imports.


class _Refusal(click.ClickException):
    exit_code = 2


def _say_error(message: str) -> None:
    with suppress(OSError):  # Standard error may be on the same disk, or the same lost terminal.
        click.echo(f"Error: {message}.", err=True)


class _Commands(click.Group):
    def main(self, *arguments: Any, **options: Any) -> Any:
        """Click ends quietly on a closed pipe. Globs reach the commands whole, on Windows too."""
        options["windows_expand_args"] = False
        try:
            with unwinding_when_stopped():
                return super().main(*arguments, **options)
        except Stopped as stop:
            _say_error(f"Stopped by {stop.name}")
            raise
        except OSError as error:
            what = f"use {error.filename}" if error.filename else "write the output"
            _say_error(f"Cannot {what}: {error.strerror or error}")
            with suppress(OSError):  # Or Python would try again at exit, and print a second error.
                sys.stdout.close()
            sys.exit(_Refusal.exit_code)

    def invoke(self, ctx: click.Context) -> Any:
        with warnings.catch_warnings():
            warnings.simplefilter("always", BasisfitWarning)
            warnings.showwarning = lambda message, *_: click.echo(f"Warning: {message}", err=True)
            try:
                return super().invoke(ctx)
            except BasisfitError as error:
                raise _Refusal(str(error)) from None


@click.group(
    cls=_Commands,
    commands=[fit, predict, invert, compare, export, diagnose],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, prog_name="basisfit")
def main() -> None:
    """Linear basis-function regression: exact, fast and at any size."""
    # A name that the terminal cannot show is no error.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    atexit.register(gc.freeze)  # Collecting SciPy's and Polars's objects at exit takes 60 ms.
    gc.set_threshold(_COLLECT_EVERY)
