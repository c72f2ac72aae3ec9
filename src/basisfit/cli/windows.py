"""`basisfit fit --window`: the fit of each row's window, as CSV."""

from collections.abc import Iterable
from typing import IO, TYPE_CHECKING, Any, cast

import numpy as np

from basisfit.api.tables import TableOptions
from basisfit.api.windowed import windowed_table
from basisfit.api.windows.reading import TableStretch, WindowedTable
from basisfit.api.windows.roller import OutOfOrder, Rolled, all_at_once, streamed
from basisfit.api.windows.rolling import Rolling
from basisfit.api.windows.troubles import Troubles
from basisfit.cli.common import destination, say_inferred
from basisfit.cli.csv_output import write_csv
from basisfit.errors import BasisfitError
from basisfit.numerics.threads import spans

if TYPE_CHECKING:
    import polars as pl

_WRITTEN_ENTRIES = 1 << 18


def write_windows(
    data: str, formula: str | None, by: tuple[str, ...], options: dict[str, Any]
) -> None:
    """`options` has all else that the command was given."""
    window = options.pop("window", None)
    time = options.pop("time", None)
    if window is None:
        raise BasisfitError("--time orders the rows of windows. Give --window too.")
    if formula is None:
        raise BasisfitError('--window needs a formula, such as "y ~ x".')
    if others := [name for name in options if name not in TableOptions.__annotations__]:
        flag = others[0].replace("_", "-")
        raise BasisfitError(f"--{flag} cannot be combined with --window. Leave one out.")
    extent = None if window == "expanding" else int(window) if window.isdecimal() else window
    table = windowed_table(formula, data, extent, by or None, time, options)
    with destination("-", []) as file:
        try:
            troubles = _write(file, table, streamed(table))
        except OutOfOrder:  # Nothing has been passed on yet.
            file.seek(0)
            file.truncate()
            troubles = _write(file, table, [all_at_once(table)])
    say_inferred(table.table.notes)
    troubles.report()


def _write(file: IO[bytes], table: WindowedTable, parts: Iterable[Rolled]) -> Troubles:
    troubles = Troubles(table)
    header = True
    for rows, estimates in parts:
        troubles.note(rows, estimates)
        for span in spans(len(rows.x), _WRITTEN_ENTRIES // table.model.width):
            part = Rolling(table, _plainly_timed(rows.taken(span)), estimates.taken(span))
            frame = cast("pl.DataFrame", part.table())
            write_csv(file, [(each.name, each) for each in frame], header=header)
            header = False
    return troubles


def _plainly_timed(rows: TableStretch) -> TableStretch:
    """Whole days are written without a time of day, and whole numbers without a point."""
    if rows.times is None:
        return rows
    is_date = rows.times.dtype.kind == "M"
    with np.errstate(invalid="ignore"):
        whole = rows.times.astype("M8[D]" if is_date else np.int64)
    alike = np.array_equal(whole, rows.times, equal_nan=is_date)
    return rows._replace(times=whole) if alike else rows
