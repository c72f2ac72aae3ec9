"""Each group's own rows, in flat memory."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from basisfit.api.side import with_side_arrays
from basisfit.api.tables import Request
from basisfit.formula.reader import FormulaSource
from basisfit.inference.groups.index import GroupIndex
from basisfit.io.clusters import cluster_names
from basisfit.io.rows import TIME, Grouping, Mapped, Rows
from basisfit.io.sampling import sample_of
from basisfit.io.spool import SortedRows, sorted_rows
from basisfit.numerics import Array

_RUN_ENTRIES = 1 << 18


class GroupRows:
    """`counts` are of usable rows. The source's last `ways` groupings are clusters."""

    def __init__(
        self, source: FormulaSource, index: GroupIndex, counts: Array, request: Request
    ) -> None:
        self.counts = counts.astype(int)
        self.ways = ways = len(cluster_names(request.given.cluster))
        seen = np.zeros(len(counts) + 1)  # The last counts the rows without a group.

        def located(rows: Rows) -> Rows:
            codes = index.of_rows(rows, source)
            # Unusable rows are about to go, and AR(1) noise counts them as gaps.
            side = {TIME: _places_in_groups(codes, seen)} | rows.side
            own = Grouping(codes, range(len(counts)))
            return replace(rows, groups=(*rows.groups[len(rows.groups) - ways :], own), side=side)

        mapped = Mapped(source, located, source.labels)
        whole = with_side_arrays(mapped, request.spec, request.given, None, in_memory=False)
        self._spool = sorted_rows(whole, lambda block, side, of: [of[-1]])[0]
        # Rows without a group come first.
        self._stops = self._spool.stop - self.counts.sum() + self.counts.cumsum()

    def of(self, first: int, last: int | None = None) -> SortedRows:
        """Those of one group, or of all from `first` to `last`."""
        stop = self._stops[first if last is None else last]
        return self._spool.between(self._stops[first] - self.counts[first], stop)

    def runs(self, groups: Array, width: int) -> Iterator[tuple[Array, Rows]]:
        """A few of these small, rising groups at a time, with all the rows from first to last."""
        stretches = self._stops[groups] * width // _RUN_ENTRIES
        for run in np.split(groups, np.flatnonzero(np.diff(stretches)) + 1) if len(groups) else ():
            rows = self.of(run[0], run[-1])
            yield run, sample_of(rows, rows.stop - rows.start)


def _places_in_groups(codes: Array, seen: Array) -> Array:
    """Each row's position in its group. `seen` counts each group's earlier rows, and is updated."""
    order = codes.argsort(kind="stable")
    rising = codes[order]
    places = np.empty(len(codes))
    places[order] = seen[rising] + np.arange(len(codes)) - rising.searchsorted(rising)
    np.add.at(seen, codes, 1)
    return places
