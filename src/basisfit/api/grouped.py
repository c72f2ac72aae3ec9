"""`lm_by`, for one fit per group."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Unpack

from basisfit.api.tables import Request, TableOptions
from basisfit.errors import BasisfitError
from basisfit.io.memory.series import is_pandas
from basisfit.io.reader import TableData
from basisfit.model.specification import takes

if TYPE_CHECKING:
    from basisfit.api.groups.fits import Fits


@takes(TableOptions)
def lm_by(
    formula: str, data: TableData, by: str | Sequence[str], **options: Unpack[TableOptions]
) -> "Fits":
    """Fit a formula to each group of rows.

    Knots, centres and levels are learned from all the rows, so that coefficients compare across
    groups. A degenerate group is flagged, and stops nothing. So is one whose smooth needs knots of
    its own, which it then gets.

    Parameters
    ----------
    formula, data
        As for `lm`.
    by : str or list of str
        The columns whose values make the groups.

    Returns
    -------
    Fits
        A mapping from each group to its `Fit`.

    Examples
    --------
    >>> data = {"g": list("aaabbb"), "x": [0, 1, 2] * 2, "y": [1, 3, 5, 0, 5, 10]}
    >>> bf.lm_by("y ~ x", data, by="g")["b"].coef.round(9) + 0
    array([0., 5.])
    """
    from basisfit.api.groups.fits import fit_groups

    request = Request.of(options, group_columns(by))
    return fit_groups(formula, request.open(formula, data), request, as_pandas=is_pandas(data))


def group_columns(by: object) -> tuple[str, ...]:
    names = (by,) if isinstance(by, str) else tuple(by) if isinstance(by, list | tuple) else ()
    if not names or not all(isinstance(name, str) for name in names):
        raise BasisfitError(f"by is {by!r}; give a column's name, or a list of names.")
    return tuple(dict.fromkeys(names))
