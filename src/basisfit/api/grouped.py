"""`lm_by`, for one fit per group."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from basisfit.api.one_pass import largest_model, refuse_open_counts
from basisfit.api.pipeline import check_used
from basisfit.api.tables import table_for
from basisfit.checks import one_of
from basisfit.errors import BasisfitError
from basisfit.inference.decisions import own_rows
from basisfit.io.clusters import cluster_names
from basisfit.io.memory.series import is_pandas
from basisfit.io.rows import Grouping
from basisfit.model.model import Model, learned
from basisfit.model.specification import Options, Prior
from basisfit.numerics.threads import serial_blas
from basisfit.summary.survey import SourceSurvey, no_usable_rows

if TYPE_CHECKING:
    from basisfit.api.groups.fits import Fits
    from basisfit.formula.reader import TableSource
    from basisfit.summary.stack import Stack


def lm_by(
    formula: str,
    data: Any,
    by: str | Sequence[str],
    *,
    intercept: bool = True,
    weights: Any = None,
    y_std: Any = None,
    penalty: Any = None,
    penalize_intercept: bool = False,
    prior: Prior | None = None,
    criterion: str = "evidence",
    missing: str = "drop",
    cluster: str | Sequence[str] | None = None,
    **reading: Any,
) -> "Fits":
    """Fit a formula to each group of rows that share their value in the column, or columns, `by`.

    The options are those of `lm`. Knots, centres and levels are learned from all the rows, so
    that coefficients compare across groups. A degenerate group is flagged and stops nothing.
    """
    from basisfit.api.groups.solver import GroupSolver
    from basisfit.formula.binding import bind

    options = Options.checked(intercept, penalty, penalize_intercept, prior, criterion)
    one_of("missing", missing, ("drop", "raise"))
    one_of("For groups, criterion", criterion, ("evidence", "gcv", "aic", "bic"))
    names = (by,) if isinstance(by, str) else tuple(by) if isinstance(by, list | tuple) else ()
    if not names or not all(isinstance(name, str) for name in names):
        raise BasisfitError(f"by is {by!r}; give a column's name, or a list of names.")
    names = tuple(dict.fromkeys(names))
    clusters = cluster_names(cluster)
    if cluster is not None and not clusters:
        raise BasisfitError("For groups, cluster names one column, or two. Give it so.")
    table = table_for(formula, data, reading, [weights, y_std, *names, *clusters])
    basis, intercept, source = bind(
        formula,
        table,
        intercept=options.intercept,
        weights=weights,
        y_std=y_std,
        refuse_missing=missing == "raise",
        by=names,
        reserved=clusters,
    )
    scope = source.labels.inputs
    refuse_open_counts(basis, scope)
    options = options._replace(intercept=intercept)
    check_used(options, basis, scope)
    with np.errstate(all="ignore"), serial_blas():
        basis = learned(basis, scope, intercept, SourceSurvey(source))
        stack = _stack_of(source, names, largest_model(basis, scope, intercept))
        solver = GroupSolver(stack, names, basis, source.reader, options)
        solver.refit_doubtful(source)
        if clusters:
            grouped = own_rows(source.reader, table, None, weights, y_std, by=names + clusters)
            solver.cluster(grouped, len(clusters))
        fits = solver.fits(as_pandas=is_pandas(data))
    fits._report()
    return fits


def _stack_of(source: "TableSource", by: tuple[str, ...], model: Model) -> "Stack":
    from basisfit.io.levels.keys import settled_keys
    from basisfit.summary.stack import Stack, stack_of

    stack = source.fold(
        lambda rows: stack_of(rows, Grouping.crossed(rows.groups), model), Stack.merge
    )
    # Whether a column holds numbers is known only once all its keys have been seen.
    keys, matchings = settled_keys(source.table, by, stack.keys, stack.tallies[:, 0])
    source.with_reader(keys=matchings)
    if source.labels.refuse_missing and None in keys:
        raise BasisfitError(
            f"The group is missing in the rows marked {stack.keys[keys.index(None)]!r}. "
            'Fill it in, or pass missing="drop".'
        )
    stack = stack.renamed(keys)
    if not stack.tallies[:, 0].any():
        raise no_usable_rows(int(stack.tallies[:, 1].sum()) + stack.ungrouped)
    return stack
