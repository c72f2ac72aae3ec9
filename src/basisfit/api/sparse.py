"""What a fit to a sparse matrix can take."""

from basisfit.bases.base import Basis
from basisfit.bases.polynomial import Linear
from basisfit.errors import BasisfitError
from basisfit.io.memory.arrays import Columns
from basisfit.io.sparse import SparseInputs
from basisfit.model.noise import CONSTANT_NOISE
from basisfit.model.specification import RowOptions, Specification

MAX_COLUMNS = 10_000  # A square matrix of so many takes 0.8 GB, and a fit holds several.


def check_columns(x: Columns, basis: Basis) -> None:
    """Before any work is done."""
    if not isinstance(x.matrix, SparseInputs):
        return
    if x.width > MAX_COLUMNS:
        raise BasisfitError(
            f"x is sparse with {x.width:,} columns, and the limit is {MAX_COLUMNS:,}, since a fit "
            "holds matrices of columns by columns. Leave out the rarest columns, or use an "
            "iterative solver such as scikit-learn's."
        )
    for leaf, _ in basis.leaves(x.names_or("x")):
        if not isinstance(leaf, Linear):
            raise BasisfitError(
                f"x is sparse, and {leaf!r} would make it dense. Leave the basis out and put the "
                "columns that you want into x, or pass x.toarray()."
            )


def check_options(x: Columns, spec: Specification, given: RowOptions) -> None:
    """These methods work on dense samples of the rows."""
    in_use = {
        "noise": spec.noise not in (None, CONSTANT_NOISE),
        "loss": spec.loss != "squared",
        "x_std": given.x_std is not None,
        "y_cov": given.y_cov is not None,
    }
    if isinstance(x.matrix, SparseInputs) and any(in_use.values()):
        name = next(name for name, used in in_use.items() if used)
        raise BasisfitError(
            f"{name}= cannot be combined with a sparse x. Leave it out, or pass x.toarray()."
        )
