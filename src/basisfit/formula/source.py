"""A table's columns as the rows of a formula."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Generic, TypeVar

import numpy as np

from basisfit.errors import BasisfitError, listing
from basisfit.formula import arithmetic
from basisfit.formula.literals import spelled_out, with_pi
from basisfit.formula.readings import (
    CALENDAR_VALUES,
    calendar_part,
    category_of,
    column_of,
    is_calendar,
    is_level_test,
    key_of,
    readings_in,
)
from basisfit.formula.rules import Rules
from basisfit.formula.syntax import Node
from basisfit.io.alignment import aligned
from basisfit.io.columns import CATEGORY, NUMBER, WEIGHT, Coded, Column, Kind, Times
from basisfit.io.dask.tables import DaskTable
from basisfit.io.levels.keys import grouping, respelled
from basisfit.io.levels.labels import MISSING, note_spellings, settle
from basisfit.io.memory.arrays import refuse_both, row_weights
from basisfit.io.rows import OFFSET, SERIES, Labels, Part, Rows, merge_pairwise
from basisfit.io.table import Batch, Requests, Spelling, Table
from basisfit.numerics import Array

_MOST_KEPT_ENTRIES = 16_000_000  # Of the columns that are read, and those computed from them.
_LABEL_ENTRIES = 8  # A label takes the room of this many numbers.
_HEAVIEST = np.float64(1e300)
_Rules = TypeVar("_Rules", bound=Rules)


def numeric_expression(text: str, table: Table) -> Node:
    """A column by its name, or else arithmetic on columns."""
    try:
        table.find(text)
    except BasisfitError:
        if not (node := arithmetic.written_as(text)):
            raise
        node = spelled_out(with_pi(node, table), table)
        for column in arithmetic.columns_in(node):
            table.find(column.text)
        return node
    return Node("name", text)


def _part_of_date(call: Node, times: Column) -> Array:
    assert isinstance(times, Times)
    return calendar_part(call.text, times.clock())


class TableSource(Generic[_Rules]):
    """The `Source` for a table. When `fitting`, a level that no usable row has counts as missing."""

    def __init__(
        self,
        table: Table,
        reader: _Rules,
        weights: Any,
        y_std: Any,
        *,
        with_targets: bool,
        fitting: bool = False,
        side: Sequence[str] = (),
        by: Sequence[str] = (),
    ) -> None:
        refuse_both(weights, y_std)
        self.table = table
        self.reader = reader
        self.fitting = fitting
        self._kept: list[Batch] = []
        self._kept_rows: dict[int, Rows] = {}
        self._is_kept_whole = False
        self._counts: dict[int, int] = {}
        # The rows of each, once a pass here has seen them all.
        self.batch_counts: dict[int, int] = {}
        self._has_series = SERIES in side
        keys = [*by, reader.series or ""] if self._has_series else by
        self._by = tuple((table.find(name), CATEGORY) for name in keys)
        levels = [table.find(name) for name in (reader.effects.labels if reader.effects else ())]
        self._effects = tuple((name, CATEGORY) for name in levels)
        self.effect_spellings = list(map(table.spelling, levels))
        self._side = [name for name in side if name != SERIES]
        if weights is None:
            self.weights = aligned(y_std, "y_std", table.row_index)
        else:
            self.weights = aligned(weights, "weights", table.row_index)
        self.key_spellings = [table.spelling(name) for name, _ in self._by]
        self._renamed: dict[int, dict[str, str | None]] = {}  # By place among the columns.
        self._spellings: dict[str, Spelling] = {}
        self._with_targets = with_targets
        self._readings = self._all_readings()
        targets = reader.labels.targets if with_targets else ()
        refuse = fitting and reader.labels.refuse_missing
        self.labels = Labels(reader.labels.inputs, targets, y_std is not None, refuse)
        self.requests: dict[tuple[str, bool], tuple[str, Kind]] = {}
        for reading in self._readings.values():
            column, as_levels = column_of(reading)
            name = column.text
            found = table.find(name)
            if as_levels:
                self.requests[name, True] = found, CATEGORY
                self._spellings[name] = table.spelling(found)
            elif (name, False) not in self.requests:
                self.requests[name, False] = found, table.kind_like(found, reader.kinds[name])
        if isinstance(self.weights, str):
            self.weights = numeric_expression(self.weights, table)
            kind = WEIGHT if self.weights.kind == "name" and y_std is None else NUMBER
            for name in (column.text for column in arithmetic.columns_in(self.weights)):
                self.requests.setdefault((name, False), (table.find(name), kind))
        elif not table.in_memory and np.ndim(self.weights):
            raise BasisfitError(
                "With a file or a lazy frame, weights and y_std name a column. Add them to it."
            )

    @property
    def targets(self) -> list[Node]:
        return self.reader.target_nodes if self._with_targets else []

    def _all_readings(self) -> dict[str, Node]:
        if not (self._with_targets or self._side):
            return self.reader.mean_readings
        side = (self.reader.side_nodes[name] for name in self._side)
        return readings_in(*self.reader.mean_nodes, *self.targets, *side)

    @property
    def all_requests(self) -> Requests:
        """Those of the formula and of its effects, then the columns that make groups."""
        return (*self.requests.values(), *self._effects, *self._by)

    def effect_columns(self, batch: Batch) -> list[Any]:
        return batch.columns[len(self.requests) :][: len(self._effects)]

    def settle_keys(self, first: int = 0) -> None:
        """Read the keys from the `first` on as C() reads levels, which takes a look at all of them."""
        for place, request in enumerate(self._by[first:], first - len(self._by)):
            seen: Any = self.table.fold(
                (request,), lambda batch: grouping(batch.columns[0]).keys, lambda a, b: [*{*a, *b}]
            )
            if renamed := settle(self.table, request[0], seen, dict).renamed:
                self._renamed[place] = renamed

    def fold(self, work: Callable[[Rows], Part], merge: Callable[[Part, Part], Part]) -> Part:
        return self.fold_batches(lambda batch: work(self._rows_once(batch)), merge)

    def fold_batches(
        self, work: Callable[[Batch], Part], merge: Callable[[Part, Part], Part]
    ) -> Part:
        if self._is_kept_whole:
            return merge_pairwise(map(work, self._kept), merge)
        self._forget()
        self._counts = {}
        result = self.table.fold(self.all_requests, lambda batch: work(self._taken(batch)), merge)
        self._is_kept_whole = bool(self._kept)
        self.batch_counts = self._counts
        return result

    def batches(self) -> Iterator[Rows]:
        if self._is_kept_whole:
            yield from map(self._rows_once, self._kept)
            return
        with self.table.streamed(self.all_requests) as batches:
            for batch in batches:
                self._respell_keys(batch)
                yield self.rows(batch)

    @property
    def only_batch(self) -> Rows | None:
        """All the rows, once a pass has shown that they come in one piece."""
        is_lone = self._is_kept_whole and len(self._kept) == 1
        return self._rows_once(self._kept[0]) if is_lone else None

    def _taken(self, batch: Batch) -> Batch:
        """A table of one batch, or a fit's of a modest size, is kept, so that it is read only once."""
        self._respell_keys(batch)
        if batch.share == 1 and batch.index == len(self._counts):
            self._counts[batch.index] = batch.count
        if batch.share == 1 and batch.index == len(self._kept):
            rows = max(batch.file_rows or 0, sum(self._counts.values()))
            labels = sum(len(each.labels) for each in batch.columns if isinstance(each, Coded))
            width = len(batch.columns) + _LABEL_ENTRIES * labels / max(batch.count, 1)
            width += sum(node.kind != "name" for node in [*self.reader.mean_nodes, *self.targets])
            if not batch.index or (self.fitting and rows * width <= _MOST_KEPT_ENTRIES):
                self._kept.append(replace(batch, original=list))  # That holds the text as read.
                return self._kept[-1]
        self._forget()
        return batch

    def _forget(self) -> None:
        self._kept = []
        self._kept_rows = {}

    def _rows_once(self, batch: Batch) -> Rows:
        if not any(each is batch for each in self._kept[batch.index :][:1]):
            return self.rows(batch)
        if batch.index not in self._kept_rows:
            self._kept_rows[batch.index] = self.rows(batch)
        return self._kept_rows[batch.index]

    def _respell_keys(self, batch: Batch) -> None:
        for place, renamed in self._renamed.items():
            column = batch.columns[place]
            assert isinstance(column, Coded)
            batch.columns[place] = respelled(column, renamed, self.reader.options)

    @property
    def is_lazy(self) -> bool:
        return isinstance(self.table, DaskTable)

    def lazily(
        self, work: Callable[[Rows], list[Any]], outputs: int, targets: int | None
    ) -> list[Any] | None:
        """Results that Dask computes when asked, if the table is a Dask data frame."""
        return self.lazy_batches(lambda batch: work(self.rows(batch)), outputs)

    def lazy_batches(self, work: Callable[[Batch], list[Any]], outputs: int) -> list[Any] | None:
        if not isinstance(self.table, DaskTable):
            return None
        return self.table.lazily(self.all_requests, work, outputs, self.reader.labels.targets)

    def note_spellings(self, name: str, renamed: dict[str, str]) -> None:
        if self.table is not None:  # A worker has none.
            note_spellings(self.table, name, renamed)

    def with_reader(self, **changes: Any) -> None:
        self.reader = replace(self.reader, **changes)
        if "inputs" in changes:
            self._readings = self._all_readings()
        self._kept_rows = {}

    def __getstate__(self) -> dict[str, Any]:
        """Workers are sent the rules, and never the table."""
        return self.__dict__ | {
            "table": None,
            "_kept": [],
            "_kept_rows": {},
            "_is_kept_whole": False,
        }

    def categories(self, batch: Batch) -> dict[str, Coded]:
        """The columns that are read as levels, and the parts of dates that are."""
        columns = dict(zip(self.requests, batch.columns, strict=False))
        found = {}
        for reading in self._readings.values():
            column, as_levels = column_of(reading)
            if isinstance(coded := columns[column.text, as_levels], Coded):
                found[column.text] = coded
            elif name := category_of(reading):
                values = _part_of_date(reading.children[0], coded)
                codes = np.nan_to_num(values, nan=-1).astype(np.intp)
                found[name] = Coded(codes, [*map(str, range(CALENDAR_VALUES))])
        return found

    def _values_read(self, batch: Batch) -> dict[str, Array]:
        """Of each reading, by its key."""
        columns = dict(zip(self.requests, batch.columns, strict=False))
        found = {
            name: self._days(name, column) if isinstance(column, Times) else column
            for (name, _), column in columns.items()
            if not isinstance(column, Coded)
        }
        codes = {name: self._codes(name, c, batch) for name, c in self.categories(batch).items()}
        for key, reading in self._readings.items():
            if is_calendar(reading):
                found[key] = _part_of_date(reading, columns[reading.children[0].text, False])
            elif is_level_test(reading):
                found[key] = self._has_level(reading, codes)
            elif name := category_of(reading):
                found[key] = codes[name]
        return found

    def _has_level(self, test: Node, categories: dict[str, Array]) -> Array:
        category, level = test.children
        name = key_of(category.children[0])
        codes = categories[name]
        labels = self.reader.levels[name].labels if name in self.reader.levels else ()
        # While the levels are being looked for, only the missing rows matter.
        code = labels.index(level.text) if level.text in labels else -1
        return np.where(np.isnan(codes), np.nan, arithmetic.COMPARISONS[test.text](codes, code))

    def rows(self, batch: Batch) -> Rows:
        numbers = self._values_read(batch)

        def values(node: Node) -> Array:
            return arithmetic.evaluate(node, numbers, batch.place)

        def as_column(found: Array) -> Array:
            return found[:, None] if found.ndim else np.full((batch.count, 1), found)

        with np.errstate(all="ignore"):
            x = [as_column(values(node)) for node in self.reader.input_nodes]
            y = [values(node)[:, None] for node in self.targets]
            nodes = self.reader.side_nodes
            side = {name: np.asarray(values(nodes[name]), float) for name in self._side}
            for node in self.reader.offset_nodes:
                side[OFFSET] = values(node.inside("I"))  # That refuses an infinite one.
                y = [target - side[OFFSET][:, None] for target in y]
            given = self.weights
            if isinstance(given, Node) and self.targets:
                given = values(given)
            elif isinstance(given, Node):  # 1/x^2 at a new x of 0 means no noise, and is no fault.
                given = np.minimum(arithmetic.evaluate(given, numbers, None), _HEAVIEST)
        weights = row_weights(given, None, batch.count)
        x = x or [np.empty((batch.count, 0))]
        rows = Rows(x, y, weights, self.labels, batch.count, batch.place, batch.index, batch.share)
        rows.file_rows = batch.file_rows
        groups = list(map(grouping, batch.columns[len(self.requests) + len(self._effects) :]))
        if self._has_series:
            side[SERIES] = groups.pop().as_numbers()
        rows.groups = tuple(groups)
        if (effects := self.reader.effects) is not None:
            columns = self.effect_columns(batch)
            rows = effects.placed(rows, columns, self.effect_spellings, fitting=self.fitting)
        return rows.with_side(side) if side else rows

    def _days(self, name: str, times: Times) -> Array:
        if times.zoned != self.reader.kinds[name].zoned and not np.isnat(times.values).all():
            here = "have a" if times.zoned else "have no"
            there = "had none" if times.zoned else "had one"
            raise BasisfitError(
                f"The times in {name!r} {here} time zone, but those in the fit {there}. "
                "Give both a time zone, or neither."
            )
        return (times.values - self.reader.day_zero()) / np.timedelta64(1, "D")

    def _codes(self, name: str, column: Coded, batch: Batch) -> Array:
        levels = self.reader.levels.get(name)
        if levels is None:  # The levels are still being looked for.
            return np.where(column.codes < 0, np.nan, column.codes)
        index = self.reader.indexes[name]
        spelling = self._spellings.get(name, "exact")
        found = [MISSING if each is None else index.find(each, spelling) for each in column.labels]
        unseen = np.nan if self.fitting else -1.0
        codes = [unseen if at is None else np.nan if at == MISSING else at for at in found]
        if not self.fitting and not levels.matching.numeric:
            others = {
                label: levels.labels[at]
                for label, at in zip(column.labels, found, strict=True)
                if label and at is not None and at != MISSING and label != levels.labels[at]
            }
            if others:
                self.note_spellings(name, others)
        values = np.array([*codes, np.nan])[column.codes]
        if None in found and (values < 0).any():
            row = int((values < 0).argmax())
            raise BasisfitError(
                f"The column {name!r} has the level {column.labels[column.codes[row]]!r} at "
                f"{batch.place(row)}, "
                f"which the fit never saw. Its levels are {listing(levels.labels, 20)}."
            )
        return values
