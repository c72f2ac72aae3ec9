"""Running the command line in this process."""

from click.testing import CliRunner

from basisfit.cli import main


def run(*arguments, stdin=None, code=0):
    result = CliRunner().invoke(
        main, list(map(str, arguments)), input=stdin, catch_exceptions=False
    )
    assert result.exit_code == code, result.output
    return result
