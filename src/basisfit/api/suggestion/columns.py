"""A sample of every column of a table, and what each column's name and values say it is for."""

import re
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from basisfit.formula.syntax import quoted
from basisfit.io.columns import CATEGORY, Coded, Column, Times
from basisfit.io.table import Batch, Table
from basisfit.numerics import Array

MOST_LEVELS = 100
_MOST_ROWS = 20_000
_LEAST_ROWS = 2000
_MOST_ENTRIES = 2_000_000
_EVEN = 1e-9
_LEAST_NUMBERED = 10
_MANY_REPEATS = 1000  # A sample of a large panel has few rows of each unit.
_MOST_NUMBERS = 1.25  # For each unit, since some of those that were numbered drop out.
EPOCH = np.datetime64("2000-01-01")


def _ending_in(words: str) -> re.Pattern[str]:
    """A name whose last word is one of these."""
    return re.compile(rf"(?i:(.*[\W_])?({words})\.?)|.*[a-z](?=[A-Z])(?i:{words})")


_ROW_NAME = _ending_in("index|idx|rows?|rowid|rownames?|no|nr|num|key|serial|obs|#|unnamed.*")
_LABEL = _ending_in(
    "id|subject|subj|patient|participant|person|individual|firm|household|cluster|block|plot|"
    "batch|site|group|region|state|county|zip|fips|[a-z]*code|[a-z]{2,}[dkjnstwy]id"
)
# These may as well be sizes or counts, so they name levels only where their values number them.
_UNIT = _ending_in(
    "run|lot|wafer|tray|plate|litter|tree|animal|mouse|rat|operator|machine|lab|center|centre|"
    "clinic|location|station|sector|industry|occupation|stratum"
)
_CALENDAR = _ending_in("year|yr|quarter|month|week|day|date|period|wave|visit|trial|rep|replicate")
_CLOCK = _ending_in("time|year|date|decimal")
_YEARS = (1500, 2200)


@dataclass(frozen=True, eq=False)
class Profile:
    """`values` are numbers, days or the codes of levels, with NaN where one is missing."""

    name: str
    kind: str
    values: Array
    counts_rows: bool  # It is 0, 1, 2, … or 1, 2, 3, …
    holds_codes: bool = False  # Its numbers were found to name levels, whatever its name.

    def on(self, rows: Array) -> "Profile":
        return replace(self, values=self.values[rows])

    @cached_property
    def filled(self) -> Array:
        return ~np.isnan(self.values)

    @cached_property
    def present(self) -> int:
        return int(np.count_nonzero(self.filled))

    @cached_property
    def levels(self) -> Array:
        return np.unique(self.values[self.filled])

    @property
    def distinct(self) -> int:
        return len(self.levels)

    @cached_property
    def is_whole(self) -> bool:
        return self.kind == "number" and bool((self.levels == self.levels.round()).all())

    @cached_property
    def is_category(self) -> bool:
        is_named_so = self.is_whole and bool(_LABEL.fullmatch(self.name))
        return self.kind == "text" or self.holds_codes or is_named_so or self._numbers_units

    @property
    def _numbers_units(self) -> bool:
        if not (self.is_whole and _UNIT.fullmatch(self.name) and self.repeats):
            return False
        return bool(self.levels[0] == 1 and self.levels[-1] <= _MOST_NUMBERS * self.distinct)

    @property
    def names_units(self) -> bool:
        """Such as subjects or lots, which stand for others of their kind, as weekdays do not."""
        is_named_so = _LABEL.fullmatch(self.name) or _UNIT.fullmatch(self.name)
        return self.holds_codes or (self.is_category and bool(is_named_so))

    @property
    def repeats(self) -> bool:
        return self.distinct > 1 and self.present - self.distinct >= min(
            self.present / 2, _MANY_REPEATS
        )

    @cached_property
    def codes(self) -> Array:
        return np.searchsorted(self.levels, self.values)

    @property
    def is_calendar(self) -> bool:
        return self.is_whole and bool(_CALENDAR.fullmatch(self.name))

    @property
    def is_decimal_year(self) -> bool:
        is_named_so = self.kind == "number" and not self.is_whole and _CLOCK.fullmatch(self.name)
        return bool(is_named_so and _YEARS[0] < self.levels[0] < self.levels[-1] < _YEARS[1])

    @property
    def is_identifier(self) -> bool:
        """It names rows, or too many groups of them to fit a level to each."""
        if self.is_category:
            return self.distinct > min(MOST_LEVELS, max(self.present // 2, 2))
        is_unique = self.is_whole and self.distinct == self.present
        return is_unique and bool(_ROW_NAME.fullmatch(self.name))

    @property
    def was_set(self) -> bool:
        """It was laid down and not measured: a label, a calendar, a count of runs, or a design."""
        if self.is_category or self.is_identifier or self.is_calendar or self.is_decimal_year:
            return True
        values = self.values[self.filled]
        if self.is_whole and np.isin(np.diff(values), (0, 1)).all():
            return True
        _, firsts, _, uses = np.unique_all(values)
        is_numbering = (
            self.is_whole and (np.diff(firsts) > 0).all() and (np.diff(self.levels) == 1).all()
        )
        if is_numbering and self.distinct >= _LEAST_NUMBERED:  # Each newcomer took the next number.
            return True
        steps = np.diff(self.levels)
        is_even = len(steps) > 1 and np.ptp(steps) <= _EVEN * steps[0]
        return bool(np.ptp(uses) == 0 and (uses[0] > 1 or is_even))

    @property
    def term(self) -> str:
        name = quoted(self.name)
        return f"C({name})" if self.is_category and self.kind != "text" else name

    @cached_property
    def design(self) -> Array:
        """Its centred columns in a straight fit, where it has no missing value."""
        if self.is_category:
            columns = (self.values[:, None] == self.levels[1:]).astype(np.float64)
        else:
            columns = self.values[:, None]
        return columns - columns.mean(axis=0)


class _Sample(NamedTuple):
    """The rows of least priority, in their order. Priorities are random, so no cycle is missed."""

    columns: list[Array]
    positions: Array
    priorities: Array
    total: int


def profiles_of(table: Table, names: list[str]) -> dict[str, Profile]:
    """From one pass."""
    kinds = [table.kind(name) for name in names]
    requests = tuple(
        (name, CATEGORY if kind.name == "text" else kind)
        for name, kind in zip(names, kinds, strict=True)
    )
    size = int(np.clip(_MOST_ENTRIES // max(len(names), 1), _LEAST_ROWS, _MOST_ROWS))
    sample = table.fold(requests, partial(_sampled, size), partial(_merged, size))
    profiles = {}
    for name, kind, values in zip(names, kinds, sample.columns, strict=True):
        if kind.name == "text":
            codes = {None: np.nan}
            values = np.array([codes.setdefault(label, len(codes)) for label in values], np.float64)
        starts_count = (
            kind.name == "number" and len(values) > 2 and values[0] <= sample.positions[0] + 1
        )
        counts_rows = starts_count and values[0] >= 0 and not np.ptp(values - sample.positions)
        profiles[name] = Profile(name, kind.name, values, bool(counts_rows))
    return profiles


def _least(priorities: Array, size: int) -> Array | slice:
    if len(priorities) <= size:
        return slice(None)
    return np.sort(np.argpartition(priorities, size)[:size])


def _sampled(size: int, batch: Batch) -> _Sample:
    priorities = np.random.default_rng(batch.index).random(batch.count)
    rows = _least(priorities, size)
    columns = [_values(column, rows) for column in batch.columns]
    return _Sample(columns, np.arange(batch.count)[rows], priorities[rows], batch.count)


def _values(column: Column, rows: Array | slice) -> Array:
    if isinstance(column, Coded):
        return np.array([*column.labels, None], object)[column.codes[rows]]
    if isinstance(column, Times):
        return (column.values[rows] - EPOCH) / np.timedelta64(1, "D")
    values = np.asarray(column[rows], np.float64)
    # The fit itself refuses an infinite value, and names its place.
    return np.where(np.isinf(values), np.nan, values)


def _merged(size: int, first: _Sample, second: _Sample) -> _Sample:
    priorities = np.r_[first.priorities, second.priorities]
    rows = _least(priorities, size)
    return _Sample(
        columns=[
            np.concatenate(pair)[rows] for pair in zip(first.columns, second.columns, strict=True)
        ],
        positions=np.r_[first.positions, second.positions + first.total][rows],
        priorities=priorities[rows],
        total=first.total + second.total,
    )
