"""`fit`, for arrays and frames of numbers."""

from typing import Any

import numpy as np

from basisfit.api.fit import Fit
from basisfit.api.pipeline import checked_basis, fit_source
from basisfit.bases.base import Basis
from basisfit.checks import one_of
from basisfit.errors import BasisfitError
from basisfit.io.array_reader import ArrayReader
from basisfit.io.dask.arrays import described
from basisfit.io.memory.arrays import Columns, any_lazy, columns_of
from basisfit.io.rows import Labels
from basisfit.model.model import inputs_used
from basisfit.model.specification import Options, Prior


def fit(
    x: Any,
    y: Any,
    basis: Basis | None = None,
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
) -> Fit:
    """Fit y = w0 + sum_j w_j phi_j(x) + noise.

    Args:
        x: (n,) or (n, d) numbers, a series or a frame. Named columns are matched by name later.
            Arguments with a pandas index are paired by its labels.
        y: (n,), or (n, k) for k targets, which share the basis and the rows.
        basis: The functions phi; `Linear()` by default.
        intercept: Whether the model has w0.
        weights: Relative precisions: minimise sum(w * r**2). Weight 0 is an absent row.
        y_std: Known standard deviations of y, in place of weights. Errors are then absolute.
        penalty: Adds penalty * sum(coef**2), as scikit-learn's alpha does. A list picks one by
            `criterion`, and "auto" searches all strengths of each term's natural penalty.
        penalize_intercept: Whether that sum includes w0.
        prior: A `Prior`, for a Bayesian fit in place of a penalty.
        criterion: What scores automatic choices: "evidence", "gcv", "loo", "aic", "bic",
            a `KFold` or a `Holdout`.
        missing: "drop" rows with a missing value, with one warning, or "raise".
        cluster: A label for each row, or two, for errors that allow for noise shared within them.
    """
    basis, options = (
        checked_basis(basis),
        Options.checked(intercept, penalty, penalize_intercept, prior, criterion),
    )
    plain = type(x) is type(y) is np.ndarray and weights is y_std
    if not plain and any_lazy(x, y, weights, y_std):
        reader = reader_for(
            inputs := described(x, "x"), described(y, "y"), basis, y_std is not None, missing
        )
        source = reader.read(x, y, weights, y_std, targets=True)
    else:
        inputs = columns_of(x, "x")
        targets = columns_of(y, "y")
        reader = reader_for(inputs, targets, basis, y_std is not None, missing)
        source = rows = reader.rows(inputs, targets, weights, y_std)
        if not rows.count:
            raise BasisfitError("x and y are empty. Give at least one row.")
    result = fit_source(
        source, basis, reader.scope, reader, options, inputs.flat or inputs.width > 1
    )
    if cluster is None:
        return result
    return result.robust(x, y, cluster=cluster, weights=weights, y_std=y_std)


def reader_for(x: Columns, y: Columns, basis: Basis, has_std: bool, missing: str) -> ArrayReader:
    one_of("missing", missing, ("drop", "raise"))
    scope = x.names_or("x")
    labels = Labels(inputs_used(basis, scope), y.names_or("y"), has_std, missing == "raise")
    return ArrayReader(scope, x.names is not None, labels, y.flat)
