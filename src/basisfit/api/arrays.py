"""`fit`, for arrays and frames of numbers."""

from typing import Unpack

from basisfit.api import sparse
from basisfit.api.fit import Fit, framed_like
from basisfit.api.pipeline import fit_source
from basisfit.api.side import for_arrays, with_side_arrays
from basisfit.bases.base import Basis
from basisfit.errors import BasisfitError
from basisfit.io.alignment import aligned_square
from basisfit.io.array_reader import ArrayReader
from basisfit.io.dask.arrays import described
from basisfit.io.memory.arrays import Columns, any_lazy, columns_of
from basisfit.io.reader import ArrayData
from basisfit.io.rows import Labels
from basisfit.model.model import inputs_used
from basisfit.model.specification import FitOptions, RowOptions, specify, takes


@takes(FitOptions)
def fit(
    x: ArrayData, y: ArrayData, basis: Basis | None = None, **options: Unpack[FitOptions]
) -> Fit:
    """Fit y = w0 + sum_j w_j phi_j(x) + noise.

    Parameters
    ----------
    x : array_like, series, frame or SciPy sparse matrix
        (n,) or (n, d) numbers. Named columns are matched by name at prediction, and arguments with
        a pandas index are paired by its labels.
    y : array_like, series or frame
        (n,), or (n, k) for k targets, which share the basis and the rows.
    basis : Basis, optional
        The functions phi; `Linear()` by default.

    Returns
    -------
    Fit

    Examples
    --------
    >>> x = np.arange(5)
    >>> bf.fit(x, 1 + x**2, bf.Polynomial(2)).coef
    array([1., 0., 1.])
    """
    spec, given = specify(basis, options)
    lazy = any_lazy(x, y, given.weights, given.y_std)
    inputs = described(x, "x") if lazy else columns_of(x, "x")
    targets = described(y, "y") if lazy else columns_of(y, "y")
    reader = reader_for(inputs, targets, spec.basis, given)
    if lazy:
        source = reader.read(x, y, given.weights, given.y_std, targets=True)
    else:
        source = rows = reader.rows(inputs, targets, given.weights, given.y_std)
        if not rows.count:
            raise BasisfitError("x and y are empty. Give at least one row.")
    if spec.noise or spec.loss != "squared" or given.x_std is not None or given.y_cov is not None:
        sparse.check_options(inputs, spec, given)
        spec = for_arrays(spec, given, inputs, reader.labels.inputs)
        index = inputs.row_index or targets.row_index
        source = with_side_arrays(source, spec, given, index, not lazy)
        given = given._replace(y_cov=aligned_square(given.y_cov, "y_cov", index))
    result = Fit(fit_source(spec, source, reader, given, flat=inputs.flat or inputs.width > 1))
    result = framed_like(x, result)
    if given.cluster is None:
        return result
    return result.robust(x, y, cluster=given.cluster, weights=given.weights, y_std=given.y_std)


def reader_for(x: Columns, y: Columns, basis: Basis, given: RowOptions) -> ArrayReader:
    sparse.check_columns(x, basis)
    scope = x.names_or("x")
    has_std = given.y_std is not None
    labels = Labels(inputs_used(basis, scope), y.names_or("y"), has_std, given.missing == "raise")
    return ArrayReader(scope, x.names is not None, labels, y.flat)
