"""`basisfit diagnose`."""

from typing import TYPE_CHECKING, Any, cast

import click

from basisfit.cli.common import (
    given,
    load_fit,
    output_option,
    reading_options,
)
from basisfit.cli.table_output import AddedColumns, table_destination, write_extended
from basisfit.inference.influence import Diagnostics, diagnostics_job, fingerprint_of
from basisfit.inference.same_rows import Fingerprint
from basisfit.io.options import File
from basisfit.io.rows import Rows
from basisfit.solve.evaluate import Cautions

if TYPE_CHECKING:
    from basisfit.formula.reader import FormulaSource


@click.command()
@click.argument("model")
@click.argument("data")
@output_option
@reading_options
def diagnose(model: str, data: str, output: str, **options: Any) -> None:
    """Write the DATA that MODEL was fitted to as CSV, with each row's leverage and influence."""
    from basisfit.formula.reader import as_formula_reader

    fit = load_fit(model)
    reader = as_formula_reader(fit.internals.reader)
    own = reader.read_again(File(data, **given(options)), None, None, None)
    source = cast("FormulaSource", own)  # Only cluster labels would make it another kind.
    weigh = fit.internals.weighted_by_noise
    job = diagnostics_job(fit.internals.solution, fit.noise)
    found = Fingerprint()

    def results(rows: Rows) -> tuple[AddedColumns, Cautions]:
        nonlocal found
        outputs, cautions = job.of_rows(cast(Rows, weigh(rows)))
        found = found.plus(fingerprint_of(outputs))
        return list(zip(Diagnostics._fields, outputs, strict=False)), cautions

    with table_destination(output, [model, *source.table.paths]) as file:
        write_extended(file, source, results)
        found.check(fit.internals.solution, fit.noise)
