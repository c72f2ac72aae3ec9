"""The warnings of a rolling fit, which may be given out in parts."""

import numpy as np

from basisfit.api.windows.reading import TableStretch, WindowedTable
from basisfit.errors import counted, dropped_rows, listing, warn
from basisfit.inference.windows.results import Estimates

_LISTED_ROWS = 5


class Troubles:
    """Gathers what one warning says of all the windows."""

    def __init__(self, table: WindowedTable) -> None:
        self._table = table
        self._rows = 0
        self._flagged = 0
        self._first: list[int] = []
        self._any_fit = False

    def note(self, rows: TableStretch, estimates: Estimates) -> None:
        table = self._table
        flagged = estimates.flagged(known_noise=table.labels.weights_are_std)
        flagged = flagged[rows.placed[flagged]]  # The others are reported as dropped.
        if table.window.expands:  # Its first fit never has a spare row.
            flagged = flagged[estimates.rank[flagged] < table.model.width]
        self._first += (self._rows + flagged[: _LISTED_ROWS - len(self._first)]).tolist()
        self._flagged += len(flagged)
        self._rows += len(estimates.n)
        self._any_fit |= bool(np.any(estimates.rank > 0))

    def report(self) -> None:
        if self._table.dropped:
            warn(dropped_rows(self._table.dropped))
        if self._flagged:
            more = " and more" if self._flagged > len(self._first) else ""
            warn(
                f"The data do not determine a whole fit in {counted(self._flagged, 'window')}, at "
                f"rows {listing(self._first)}{more} (counting from 0). See the flag column."
            )
        elif not self._any_fit:
            warn(
                f"The rows are too few to fill {self._table.window.text}, so every result is NaN. "
                "Give more rows, or a window that needs fewer."
            )
