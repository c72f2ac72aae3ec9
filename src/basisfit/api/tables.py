"""`lm`, for formulas on tables and files."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from basisfit.api.fit import Fit
from basisfit.api.pipeline import fit_source
from basisfit.checks import one_of
from basisfit.errors import BasisfitError, listing
from basisfit.io.clusters import cluster_names
from basisfit.io.options import ReadOptions
from basisfit.model.specification import Options, Prior
from basisfit.summary.survey import NoRows

if TYPE_CHECKING:
    from basisfit.io.table import Table


def lm(
    formula: str,
    data: Any,
    *,
    intercept: bool = True,
    weights: Any = None,
    y_std: Any = None,
    penalty: Any = None,
    penalize_intercept: bool = False,
    prior: Prior | None = None,
    criterion: Any = "evidence",
    missing: str = "drop",
    cluster: Any = None,
    **reading: Any,
) -> Fit:
    """Fit a formula, such as "y ~ poly(x, 3) + s(z) + group", to a table.

    `data` is a path, a glob, a folder or a list of paths; a dict of columns; or a pandas, Polars,
    Arrow or Dask table. The options are those of `fit`, where `weights` and `y_std` name a column.
    `na`, `keep`, `date_format`, `sep`, `decimal`, `encoding`, `header`, `skip` and `sheet` override what
    is inferred about the table.
    """
    # Polars and the parser take longer to import than all that arrays need.
    from basisfit.formula.binding import bind

    options = Options.checked(intercept, penalty, penalize_intercept, prior, criterion)
    one_of("missing", missing, ("drop", "raise"))
    table = table_for(formula, data, reading, [weights, y_std, *cluster_names(cluster)])
    try:
        basis, intercept, source = bind(
            formula,
            table,
            intercept=options.intercept,
            weights=weights,
            y_std=y_std,
            refuse_missing=missing == "raise",
            reserved=cluster_names(cluster),
        )
        fit = fit_source(
            source,
            basis,
            source.labels.inputs,
            source.reader,
            options._replace(intercept=intercept),
        )
    except NoRows as error:
        empty = [name for name in table.data_names if table.example(name) is None]
        if not 0 < len(empty) < len(table.data_names):
            raise
        raise BasisfitError(f"{error} The table has no values in {listing(empty)}.") from None
    if cluster is None:
        return fit
    return fit.robust(table, cluster=cluster, weights=weights, y_std=y_std)


def table_for(
    formula: str | None,
    data: Any,
    reading: dict[str, Any],
    also: Sequence[Any] = (),
    *,
    on_workers: bool = False,
) -> "Table":
    """Opens the data, knowing which columns the formula and the other options name."""
    from basisfit.formula.arithmetic import columns_in
    from basisfit.formula.binding import parsed
    from basisfit.io.opening import open_table

    named = [] if formula is None else [column.text for column in columns_in(parsed(formula))]
    named += [name for name in also if isinstance(name, str)]
    return open_table(data, ReadOptions.of(reading), named, on_workers=on_workers)
