"""The usable rows in order of series and time, and the steps between them."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from threading import Lock
from typing import NamedTuple

import numpy as np

from basisfit.errors import BasisfitError
from basisfit.io.rows import SERIES, TIME, Block, Labels, Rows, Source
from basisfit.io.spool import SortedRows, sorted_rows
from basisfit.numerics import Array
from basisfit.numerics.threads import spans

_CLOCK_ROWS = 20_000  # Their gaps decide what one step is.
_CALENDAR_SLACK = 0.09  # Of a step. February is 8% shorter than the mean month.
_DRIFT = 0.01  # The slack grows by this with each step of a gap.
_NEAR_LEAST = 1.2
_LATTICE_SLACK = 1e-4
_SPARSEST_LATTICE = 12  # The median gap, in steps.
_RUNS = 10
_SCAN_ROWS = 1 << 18


class RepeatedTimes(BasisfitError):
    """Two rows of one series at one time."""


class Order(NamedTuple):
    """The inputs or side columns that order the rows. With no time, their position does."""

    time: str | None = None
    by: tuple[str, ...] = ()


class Clock(NamedTuple):
    """The length of one step, and whether the gaps are whole numbers of steps."""

    step: float = 1.0
    is_even: bool = True

    @staticmethod
    def of(gaps: Array) -> "Clock":
        gaps = gaps[gaps < np.inf]
        if not len(gaps):
            return Clock()
        least = gaps.min()
        median = float(np.median(gaps))
        if median < _SPARSEST_LATTICE * least and _are_whole(gaps / least, _LATTICE_SLACK).all():
            return Clock(float(least))
        typical = float(gaps[gaps < _NEAR_LEAST * least].mean())
        if median < _NEAR_LEAST * least and _are_whole(gaps / typical, _CALENDAR_SLACK).all():
            return Clock(typical)
        return Clock(median, is_even=False)

    def steps(self, gaps: Array) -> Array:
        steps = gaps / self.step
        if not self.is_even or (steps == 1).all():
            return steps
        return np.where(_are_whole(steps, _CALENDAR_SLACK), np.rint(steps), steps)


def _are_whole(steps: Array, slack: float) -> Array:
    whole = np.maximum(np.rint(steps), 1)
    return np.abs(steps - whole) <= slack + min(slack, _DRIFT) * (whole - 1)


class Stretch(NamedTuple):
    """Consecutive rows, with the time and the series of each."""

    block: Block
    times: Array
    series: Array | None

    def gaps(self) -> Array:
        """From each row to the next; infinite where a new series starts."""
        gaps = np.diff(self.times)
        if self.series is not None:
            gaps[self.series[1:] != self.series[:-1]] = np.inf
        if not gaps.all():
            raise RepeatedTimes(
                "Two rows of one series have the same time, which AR(1) noise cannot have. Name "
                "the column that tells series apart, as in bf.AR1(by=...), or average such rows."
            )
        return gaps


@dataclass
class Series:
    """Rows that are all usable and in order. Any times and series are in their side columns."""

    rows: Rows | SortedRows
    count: int
    _reading: Lock = field(default_factory=Lock)  # A spool has one file position.

    def stretch(self, start: int, stop: int) -> Stretch:
        if isinstance(self.rows, Rows):
            parts = [(self.rows, slice(start, stop))]
        else:
            with self._reading:
                batches = self.rows.between(start, stop).batches()
                parts = [(rows, slice(None)) for rows in batches]

        def side(name: str) -> Array | None:
            found = [rows.side[name][span] for rows, span in parts if name in rows.side]
            return np.concatenate(found) if found else None

        blocks = [rows.clean(span) for rows, span in parts]
        times = side(TIME)
        return Stretch(
            blocks[0] if len(blocks) == 1 else Block.join(blocks),
            np.arange(start, stop, dtype=float) if times is None else times,
            side(SERIES),
        )

    @cached_property
    def clock(self) -> Clock:
        return Clock.of(self.stretch(0, min(self.count, _CLOCK_ROWS)).gaps())

    def runs(self, size: int) -> "Series":
        """About `size` rows, in evenly spread runs that keep each row beside its neighbours."""
        if self.count <= size:
            return self
        length = size // _RUNS
        starts = np.linspace(0, self.count - length, _RUNS).astype(int).tolist()
        blocks, times, series = zip(*(self.stretch(at, at + length) for at in starts), strict=True)
        rows = Rows.of(Block.join(blocks), self.rows.labels)
        rows.side[TIME] = np.concatenate(times)
        if series[0] is not None:
            rows.side[SERIES] = np.concatenate(series)
        sample = Series(rows, rows.count)
        sample.clock = self.clock
        return sample


def series_of(source: Source, order: Order) -> Series:
    """Rows in memory that are in order already are not copied."""
    source = getattr(source, "only_batch", None) or source
    timed = _Timed(source, order)
    if isinstance(source, Rows) and not order.by:
        rows = replace(source, side={}) if order.time is None else timed.placed(source, 0)
        if all(_is_ready(rows, span) for span in spans(rows.count, _SCAN_ROWS)):
            return Series(replace(rows, complete=True), rows.count)
    spool, _ = sorted_rows(
        timed,  # type: ignore[arg-type]
        lambda block, side, groups: [side[name] for name in (SERIES, TIME) if name in side],
    )
    return Series(spool, spool.stop)


def _is_ready(rows: Rows, span: slice) -> bool:
    if TIME in rows.side:
        times = rows.side[TIME][max(span.start - 1, 0) : span.stop]
        if not (times[1:] > times[:-1]).all():
            return False
    return rows.complete or isinstance(rows.kept(span), slice)


class _Timed(NamedTuple):
    """Batches whose only side columns are the time and any series."""

    source: Source
    order: Order

    @property
    def labels(self) -> Labels:
        return self.source.labels

    def batches(self) -> Iterator[Rows]:
        first = 0
        for rows in self.source.batches():
            yield self.placed(rows, first)
            first += rows.count

    def placed(self, rows: Rows, first: int) -> Rows:
        time, by = self.order
        if time is None:  # Rows that are left out still count, as gaps.
            places = np.arange(first, first + rows.count, dtype=float)
            side = {TIME: rows.side.get(TIME, places)}  # A group's rows come with theirs.
        else:
            side = {TIME: rows.columns([time])[time]}
        if by:
            (side[SERIES],) = rows.columns(by).values()
        return replace(rows, side=side, groups=())
