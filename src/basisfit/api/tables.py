"""`lm`, for formulas on tables and files."""

from typing import Any

from basisfit.api.pipeline import fit_source
from basisfit.checks import one_of
from basisfit.options import Options, Prior
from basisfit.result.fit import Fit


def lm(
    formula: str,
    data: Any,
    *,
    intercept: bool = True,
    weights: Any = None,
    y_std: Any = None,
    penalty: Any = 0.0,
    penalize_intercept: bool = False,
    prior: Prior | None = None,
    criterion: Any = "evidence",
    missing: str = "drop",
) -> Fit:
    """Fit a formula, such as "y ~ poly(x, 3) + z", to a file, a data frame or a dict of columns.

    The options are those of `fit`; `weights` and `y_std` name a column.
    """
    # Polars and the parser take longer to import than all that arrays need.
    from basisfit.formula.arithmetic import columns_in
    from basisfit.formula.binding import bind, parsed
    from basisfit.sources.cells import ReadOptions
    from basisfit.sources.opening import open_table

    options = Options.checked(intercept, penalty, penalize_intercept, prior, criterion)
    one_of("missing", missing, ("drop", "raise"))
    table = open_table(data, ReadOptions(), [column.text for column in columns_in(parsed(formula))])
    basis, intercept, source = bind(
        formula,
        table,
        intercept=options.intercept,
        weights=weights,
        y_std=y_std,
        refuse_missing=missing == "raise",
    )
    return fit_source(
        source, basis, source.labels.inputs, source.reader, options._replace(intercept=intercept)
    )
