"""From stretches of rows to the fits of their windows, keeping only the rows still needed."""

from collections.abc import Iterator

import numpy as np

from basisfit.api.windows.reading import TableStretch, WindowedTable
from basisfit.inference.windows.results import NOT_FULL, Estimates
from basisfit.inference.windows.solver import WindowSolver
from basisfit.io.rows import Block
from basisfit.io.windows import Bounds
from basisfit.numerics import Array
from basisfit.numerics.threads import serial_blas, spans
from basisfit.summary.summary import Summary
from basisfit.summary.windows.runs import KeyedRows, Windows

_STREAMED_ENTRIES = 1 << 18  # Of the coefficients that are given out at a time.

Rolled = tuple[TableStretch, Estimates]


class OutOfOrder(Exception):
    """A row belongs in a window that has been given out already."""


def all_at_once(table: WindowedTable) -> Rolled:
    """For rows in any order."""
    rows = TableStretch.join(list(table.stretches()))
    return rows, _Roller(table).advance(rows, last=True)


def streamed(table: WindowedTable) -> Iterator[Rolled]:
    """For rows that are in order of time within each group. Raises `OutOfOrder` for others."""
    roller = _Roller(table)
    length = _STREAMED_ENTRIES // (table.model.width * len(table.labels.targets))
    waiting: list[TableStretch] = []
    for stretch in table.stretches():
        for span in spans(len(stretch.x), length) or [slice(0)]:
            waiting.append(stretch.taken(span))
            # The rows kept are sorted again each time, so as many new ones must pay for that.
            if sum(len(each.x) for each in waiting) < max(roller.kept, 1):
                continue
            rows = TableStretch.join(waiting)
            ready = _settled(rows)
            waiting = [rows.taken(slice(ready, None))]
            if ready:
                rows = rows.taken(slice(ready))
                yield rows, roller.advance(rows, last=False)
    rows = TableStretch.join(waiting)
    yield rows, roller.advance(rows, last=True)


def _settled(rows: TableStretch) -> int:
    """How many rows come before those of the last time, which the next stretch may go on with."""
    if rows.times is None or not rows.placed.any():
        return len(rows.x)
    places = np.flatnonzero(rows.placed)
    others = places[rows.times[places] != rows.times[places[-1]]]
    return int(others[-1]) + 1 if len(others) else 0


class _Roller:
    """`_tail` has the rows that later windows may hold, and `_earlier` a summary of older ones."""

    def __init__(self, table: WindowedTable) -> None:
        self._table = table
        self._tail: list[TableStretch] = []
        self._earlier: dict[int, Summary] = {}  # By group, for an expanding window.

    @property
    def kept(self) -> int:
        return sum(len(each.x) for each in self._tail)

    def advance(self, new: TableStretch, *, last: bool) -> Estimates:
        table = self._table
        rows = TableStretch.join([*self._tail, new])
        order = _order(rows)
        if order is not None:
            rows = rows.taken(order)
        places = (np.arange(len(rows.x)) if order is None else order) - self.kept
        heads = _heads(rows)
        if self._tail:
            self._check_order(rows, heads, places >= 0)
        bounds = table.window.bounds(heads, rows.times)
        starts, stops, full = bounds
        usable = rows
        if not rows.usable.all():
            usable = rows.taken(rows.usable)
            before = np.append(0, rows.usable.cumsum())
            starts, stops = before[starts], before[stops]
        n = stops - starts
        earlier = {}
        for span, group in self._summarised(rows, heads):
            earlier[int(starts[span.start])] = self._earlier[group]
            n[span] += self._earlier[group].tally.n
        if table.window.expands:
            full = n >= table.model.width
        block = Block(usable.x, usable.y, usable.weights)
        series = KeyedRows(block, table.model, table.labels, earlier, table.file_rows)
        windows = Windows(starts, stops, places)
        with np.errstate(all="ignore"), serial_blas():
            estimates = self._solved(series, windows, n, full, len(new.x))
            if not last:
                self._keep(rows, heads, bounds, series, windows)
        return estimates

    def _solved(
        self, series: KeyedRows, windows: Windows, n: Array, full: Array, count: int
    ) -> Estimates:
        """The windows of the tail's rows have negative places, and are passed over."""
        if self._tail:
            new = windows.places >= 0
            windows, n, full = windows.taken(new), n[new], full[new]
        starts, stops, places = windows
        counts = np.zeros(count, int)
        counts[places] = n
        estimates = Estimates.unfilled(counts, series.model.width, len(series.labels.targets))
        estimates.blank(np.flatnonzero(counts == 0), 0)
        estimates.blank(places[~full], NOT_FULL)
        wanted = full & (n > 0)
        repeats = np.zeros(len(n), bool)
        repeats[1:] = wanted[1:] & wanted[:-1] & (starts[1:] == starts[:-1])
        repeats[1:] &= stops[1:] == stops[:-1]
        distinct = wanted & ~repeats
        first = int(distinct.argmax()) if len(distinct) else 0
        chosen = slice(first, None) if distinct[first:].all() else distinct
        WindowSolver(series, estimates, self._table.compiled).solve(windows.taken(chosen))
        if repeats.any():
            originals = places[distinct][distinct.cumsum()[repeats] - 1]
            estimates.copy(originals, places[repeats])
        return estimates

    def _check_order(self, rows: TableStretch, heads: Array, new: Array) -> None:
        early = new[:-1] & ~new[1:]
        if rows.times is not None and not self._table.window.rows:
            early |= ~new[:-1] & new[1:] & (rows.times[1:] == rows.times[:-1])
        if (early & (heads[1:] == heads[:-1])).any():
            raise OutOfOrder

    def _summarised(self, rows: TableStretch, heads: Array) -> Iterator[tuple[slice, int]]:
        """The rows of each group that has a summary of earlier ones."""
        for group in self._earlier:
            head = 0 if rows.groups is None else int(np.searchsorted(rows.groups, group))
            yield slice(head, int(np.searchsorted(heads, head, "right"))), group

    def _keep(
        self, rows: TableStretch, heads: Array, bounds: Bounds, series: KeyedRows, windows: Windows
    ) -> None:
        """Each group's last window, and the row before it, which shows that the window is full."""
        ends = np.flatnonzero(np.diff(heads, append=-1))
        firsts = bounds.starts[ends] - 1
        if self._table.window.expands:  # All but the last usable row give way to their summary.
            usable = np.flatnonzero(rows.usable)
            lengths = windows.stops[ends] - windows.starts[ends]
            for at in np.flatnonzero(lengths > series.longest_edge).tolist():
                start, stop = (int(each[ends[at]]) for each in windows[:2])
                group = 0 if rows.groups is None else int(rows.groups[ends[at]])
                self._earlier[group] = series.summary(start, stop - 1, self._earlier.get(group))
                firsts[at] = usable[stop - 1]
        needed = np.arange(len(heads)) >= np.repeat(firsts, np.diff(ends, prepend=-1))
        self._tail = [rows.taken(needed)]


def _order(rows: TableStretch) -> Array | None:
    """The rows that have a place, by group and time; None if all have and are in that order."""
    order = None if rows.placed.all() else np.flatnonzero(rows.placed)
    for key in (rows.times, rows.groups):
        values = key if key is None or order is None else key[order]
        if values is not None and (values[1:] < values[:-1]).any():
            if key is rows.groups:  # Short integers are sorted in linear time.
                values = values.astype(np.min_scalar_type(values.max()))
            step = np.argsort(values, kind="stable")
            order = step if order is None else order[step]
    return order


def _heads(rows: TableStretch) -> Array:
    """For each of the ordered rows, the first row of its group."""
    if rows.groups is None:
        return np.zeros(len(rows.x), int)
    firsts = np.flatnonzero(np.diff(rows.groups, prepend=-1))
    return np.repeat(firsts, np.diff(firsts, append=len(rows.x)))
