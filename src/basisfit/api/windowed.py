"""`lm_rolling`, for one fit per window."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Unpack

from numpy.typing import ArrayLike

from basisfit.api.grouped import group_columns
from basisfit.api.tables import Request, TableOptions
from basisfit.errors import BasisfitError
from basisfit.io.memory.series import is_pandas
from basisfit.io.options import ReadingOptions
from basisfit.io.reader import TableData
from basisfit.io.windows import Window, WindowOption
from basisfit.model.specification import Missing, check_known, takes

if TYPE_CHECKING:
    from basisfit.api.windows.reading import WindowedTable
    from basisfit.api.windows.rolling import Rolling


class WindowOptions(ReadingOptions, total=False):
    """Those that hold in a window."""

    intercept: bool
    weights: ArrayLike | str | None
    y_std: ArrayLike | str | None
    missing: Missing


@takes(WindowOptions)
def lm_rolling(
    formula: str,
    data: TableData,
    window: WindowOption,
    by: str | Sequence[str] | None = None,
    time: str | None = None,
    **options: Unpack[WindowOptions],
) -> "Rolling":
    """Fit a formula by least squares to the window that ends at each row.

    Each fit is that of its window alone, whatever came before. Knots, centres and levels are
    learned from all the rows. A degenerate window is flagged, and stops nothing.

    Parameters
    ----------
    formula, data
        As for `lm`. The options of `File` override what is inferred about the data.
    window : int, str, timedelta or None
        A count of rows, those with a missing value among them. Or a span of `time`, such as
        ``"30d"``, ``"1h30m"`` or ``"6mo"``, or ``"2.5i"`` in the units of a column of numbers.
        None expands from the first row.
    by : str or list of str, optional
        The columns whose values make groups, each with windows of its own.
    time : str, optional
        The column of dates or numbers that orders the rows; by default their position does. Unless
        `window` counts rows, those that share a time share a window.

    Returns
    -------
    Rolling
        Stacked results, with a row for each input row in the input's order.

    Examples
    --------
    >>> data = {"x": [0, 1, 2, 3, 4], "y": [0, 1, 2, 7, 12]}
    >>> bf.lm_rolling("y ~ x", data, window=3).coef[:, 1]
    array([nan, nan,  1.,  3.,  5.])
    """
    from basisfit.api.windows.roller import all_at_once
    from basisfit.api.windows.rolling import Rolling
    from basisfit.api.windows.troubles import Troubles

    table = windowed_table(formula, data, window, by, time, options)
    rows, estimates = all_at_once(table)
    troubles = Troubles(table)
    troubles.note(rows, estimates)
    troubles.report()
    return Rolling(table, rows, estimates, as_pandas=is_pandas(data))


def windowed_table(
    formula: str, data: object, window: object, by: object, time: object, options: Mapping[str, Any]
) -> "WindowedTable":
    from basisfit.api.windows.reading import WindowedTable

    if not isinstance(time, str | None):
        raise BasisfitError(f"time is a {type(time).__name__}; give a column's name.")
    extent = Window.of(window)
    if not options.keys() <= TableOptions.__annotations__.keys():
        check_known(options, WindowOptions)
    request = Request.of(options, () if by is None else group_columns(by))
    table = request.open(formula, data, [time] if time else [])
    return WindowedTable(formula, table, request, extent, time)
