"""A table's columns as a formula's numeric inputs, by rules frozen at the fit."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from basisfit.errors import BasisfitError, Note, listing
from basisfit.formula import arithmetic
from basisfit.formula.syntax import Node, parse, quoted
from basisfit.io.alignment import aligned, first_index
from basisfit.io.clusters import cluster_names, with_labels
from basisfit.io.columns import CATEGORY, NUMBER, WEIGHT, Coded, Kind, Times
from basisfit.io.dask.tables import DaskTable
from basisfit.io.levels.keys import grouping, respelled
from basisfit.io.levels.labels import MISSING, LabelIndex, Matching, note_spellings, settle
from basisfit.io.memory.arrays import row_weights
from basisfit.io.opening import open_table
from basisfit.io.options import ReadOptions
from basisfit.io.rows import EVERY_ROW, SERIES, TIME, Labels, Part, Rows, Source
from basisfit.io.table import Batch, Requests, Spelling, Table
from basisfit.numerics import Array

_HEAVIEST = np.float64(1e300)


class Levels(NamedTuple):
    labels: tuple[str, ...]
    matching: Matching


@dataclass(frozen=True, eq=False)
class FormulaReader:
    """`inputs` and `targets` are expressions in the formula language; C(g) stands for g's codes."""

    formula: str
    labels: Labels
    inputs: tuple[str, ...]
    targets: tuple[str, ...]
    kinds: dict[str, Kind]  # Of the columns that are used as numbers or dates.
    levels: dict[str, Levels]
    origin: str | None  # Dates are days since this one.
    weights: str | None  # The column of weights, or of y_std.
    options: ReadOptions
    notes: Sequence[str] = ()  # What was inferred about the table; like `paths`, not saved.
    paths: tuple[str, ...] = ()
    keys: tuple[Matching, ...] = ()  # Of the columns that make groups.
    side: dict[str, str] = field(default_factory=dict)  # Expressions that only the noise reads.
    series: str | None = None  # The column that tells series apart.
    weighs_new_rows: bool = True  # Whether `weights` holds for new rows; not so in format 1.

    @property
    def scope(self) -> tuple[str, ...]:
        return self.labels.inputs

    @property
    def single_target(self) -> bool:
        return len(self.targets) == 1

    @cached_property
    def input_nodes(self) -> list[Node]:
        return [parse(text, "sum") for text in self.inputs]

    @cached_property
    def target_nodes(self) -> list[Node]:
        return [parse(text, "sum") for text in self.targets]

    @property
    def side_names(self) -> list[str]:
        return [*self.side, SERIES] if self.series else [*self.side]

    @cached_property
    def side_nodes(self) -> dict[str, Node]:
        return {name: parse(text, "sum") for name, text in self.side.items()}

    @cached_property
    def indexes(self) -> dict[str, LabelIndex]:
        return {name: LabelIndex(*levels, self.options) for name, levels in self.levels.items()}

    @property
    def dates(self) -> list[int]:
        """For each column of dates, an input made of it alone: the column itself if it is one."""
        found: dict[str, int] = {}
        for index, node in enumerate(self.input_nodes if self.origin else ()):
            name, *others = {column.text for column in arithmetic.columns_in(node)}
            dated = not others and not category_of(node) and self.kinds[name].name == "date"
            if dated and (name not in found or node.kind == "name"):
                found[name] = index
        return list(found.values())

    @property
    def time_is_date(self) -> bool:
        node = self.side_nodes.get(TIME)
        return node is not None and node.kind == "name" and self.kinds[node.text].name == "date"

    def day_zero(self) -> np.datetime64:
        return np.datetime64(self.origin or "1970-01-01")

    def check(self) -> None:
        """For one that was loaded: raises unless every expression and column is sound."""
        if (len(self.inputs), len(self.targets)) != (
            len(self.labels.inputs),
            len(self.labels.targets),
        ):
            raise ValueError("its inputs disagree")
        for node in [*self.input_nodes, *self.target_nodes, *self.side_nodes.values()]:
            if category_of(node) is not None:
                known = (
                    category_of(node) in self.levels
                    and len(node.children) == 1
                    and node.children[0].kind == "name"
                )
            else:
                arithmetic.check(node)
                kinds = [self.kinds[column.text] for column in arithmetic.columns_in(node)]
                known = bool(kinds) and all(kind.name in ("number", "date") for kind in kinds)
            if not known:
                raise ValueError(f"{node} is not described")
        optional = [
            self.origin,
            self.weights,
            self.series,
            self.options.date_format,
            *(k.date_format for k in self.kinds.values()),
        ]
        if not all(text is None or isinstance(text, str) for text in optional):
            raise ValueError("a name or a format is not text")
        self.day_zero()

    def describe(self, index: int, value: float) -> str:
        node = self.input_nodes[index]
        if name := category_of(node):
            return f"{name} = {self.levels[name].labels[int(value)]!r}"
        if node.kind == "name" and self.kinds[node.text].name == "date":
            moment = self.day_zero() + np.timedelta64(round(value * 86_400), "s")
            return f"{node.text} = {str(moment).removesuffix('T00:00:00')}"
        return f"{self.labels.inputs[index]} = {value:.10g}"

    def remarks(self, target: int) -> list[Note]:
        remarks = []
        if self.origin:
            zone = " UTC" if any(kind.zoned for kind in self.kinds.values()) else ""
            remarks.append(Note("dates", f"Dates are days since {self.origin}{zone}"))
        if self.target_nodes[target].kind != "name":
            name = self.labels.targets[target]
            remarks.append(Note("scale", f"Predictions and intervals are on the scale of {name}"))
        return remarks

    def read_again(
        self, x: Any, y: Any, weights: Any, y_std: Any, cluster: Any = None, by: Sequence[str] = ()
    ) -> Source:
        if weights is None and y_std is None:
            weights, y_std = self._own_weights()
        names = cluster_names(cluster)
        source = self.read(
            x, y, weights, y_std, targets=True, side=self.side_names, by=(*by, *names)
        )
        source.fitting = True  # A level that only a dropped row has is no error.
        if cluster is None or names:
            return source
        index = source.table.row_index or first_index({"weights": weights, "y_std": y_std})
        return with_labels(source, cluster, index, in_memory=source.table.in_memory)

    def read(
        self,
        x: Any,
        y: Any = None,
        weights: Any = None,
        y_std: Any = None,
        *,
        targets: bool = False,
        side: Sequence[str] = (),
        by: Sequence[str] = (),
    ) -> "TableSource":
        if y is not None:
            raise BasisfitError("A formula fit takes one table that holds both inputs and targets.")
        nodes = self.input_nodes + (self.target_nodes if targets else [])
        source = TableSource(
            self._opened(x, nodes, by), self, weights, y_std, with_targets=targets, side=side, by=by
        )
        if targets:  # Clusters and series have no keys from the fit to be matched with.
            source.settle_keys()
        return source

    def read_new(
        self, x: Any, weights: Any, y_std: Any, columns: Sequence[str] = (), by: Sequence[str] = ()
    ) -> "TableSource":
        table = self._opened(x, self.input_nodes, by)
        if weights is None and y_std is None and self.weights and self.weighs_new_rows:
            with suppress(BasisfitError):  # The table need not have them.
                numeric_expression(self.weights, table)
                weights, y_std = self._own_weights()
        side = [name for name in columns if name in self.side]
        return self.read(table, None, weights, y_std, side=side, by=by)

    def evaluated(self, expressions: Sequence[str], row: Mapping[str, object]) -> Array:
        """The values of these, in place of the inputs, for one row of the user's columns."""
        if not expressions:
            return np.empty(0)
        texts = tuple(expressions)
        source = replace(self, inputs=texts, labels=Labels(texts)).read(row)
        return np.hstack(next(source.batches()).unchecked(EVERY_ROW)[0])[0]

    def read_with(self, x: Any, columns: Sequence[str]) -> "TableSource":
        """New rows, with these of the user's own columns as their side."""
        return replace(self, side={name: quoted(name) for name in columns}).read(x, side=columns)

    def weights_at(self, inputs: Mapping[str, Array]) -> Array | None:
        if not (self.weights and self.weighs_new_rows):
            return None
        with suppress(BasisfitError, KeyError):
            node = parse(self.weights, "sum")
            arithmetic.check(node)
            values = arithmetic.evaluate(node, inputs, None)
            return values**-2.0 if self.labels.weights_are_std else values
        return None

    def _own_weights(self) -> tuple[str | None, str | None]:
        """As the arguments weights and y_std."""
        return (None, self.weights) if self.labels.weights_are_std else (self.weights, None)

    def _opened(self, data: Any, nodes: list[Node], by: Sequence[str]) -> Table:
        wanted = [column.text for node in nodes for column in arithmetic.columns_in(node)]
        return open_table(data, self.options, [*wanted, *by])


def numeric_expression(text: str, table: Table) -> Node:
    """A column by its name, or else arithmetic on columns."""
    try:
        table.find(text)
    except BasisfitError:
        if not (node := arithmetic.written_as(text)):
            raise
        for column in arithmetic.columns_in(node):
            table.find(column.text)
        return node
    return Node("name", text)


def as_formula_reader(reader: Any) -> FormulaReader:
    """A fit to arrays reads a table's columns by the names of its inputs."""
    if isinstance(reader, FormulaReader):
        return reader
    inputs, targets = (tuple(map(quoted, names)) for names in reader.labels[:2])
    kinds = dict.fromkeys(reader.labels.inputs + reader.labels.targets, NUMBER)
    return FormulaReader("", reader.labels, inputs, targets, kinds, {}, None, None, ReadOptions())


def category_of(node: Node) -> str | None:
    return node.children[0].text if node.kind == "call" and node.text == "C" else None


class TableSource:
    """The `Source` for a table. When `fitting`, a level that no usable row has counts as missing."""

    def __init__(
        self,
        table: Table,
        reader: FormulaReader,
        weights: Any,
        y_std: Any,
        *,
        with_targets: bool,
        fitting: bool = False,
        side: Sequence[str] = (),
        by: Sequence[str] = (),
    ) -> None:
        if weights is not None and y_std is not None:
            row_weights(weights, y_std, 0)
        self.table, self.reader, self.fitting = table, reader, fitting
        self._first: Batch | None = None
        self._first_rows: Rows | None = None
        self._read_through = False
        self._has_series = SERIES in side
        keys = [*by, reader.series or ""] if self._has_series else by
        self._by = tuple((table.find(name), CATEGORY) for name in keys)
        self._side = {name: reader.side_nodes[name] for name in side if name != SERIES}
        what, given = ("y_std", y_std) if weights is None else ("weights", weights)
        self.weights = aligned(given, what, table.row_index)
        self.key_spellings = [table.spelling(name) for name, _ in self._by]
        self._renamed: dict[int, dict[str, str | None]] = {}  # By place among the columns.
        self._spellings: dict[str, Spelling] = {}
        self.targets = reader.target_nodes if with_targets else []
        targets = reader.labels.targets if with_targets else ()
        refuse = fitting and reader.labels.refuse_missing
        self.labels = Labels(reader.labels.inputs, targets, y_std is not None, refuse)
        self.requests: dict[tuple[str, bool], tuple[str, Kind]] = {}
        for node in [*reader.input_nodes, *self.targets, *self._side.values()]:
            for name in (column.text for column in arithmetic.columns_in(node)):
                found = table.find(name)
                if category_of(node):
                    self.requests[name, True] = found, CATEGORY
                    self._spellings[name] = table.spelling(found)
                else:
                    self.requests[name, False] = found, table.kind_like(found, reader.kinds[name])
        if isinstance(self.weights, str):
            self.weights = numeric_expression(self.weights, table)
            kind = WEIGHT if self.weights.kind == "name" and y_std is None else NUMBER
            for name in (column.text for column in arithmetic.columns_in(self.weights)):
                self.requests.setdefault((name, False), (table.find(name), kind))
        elif np.ndim(self.weights) and not table.in_memory:
            raise BasisfitError(
                "With a file or a lazy frame, weights and y_std name a column. Add them to it."
            )

    @property
    def all_requests(self) -> Requests:
        """Those of the formula, then the columns that make groups."""
        return (*self.requests.values(), *self._by)

    def settle_keys(self, first: int = 0) -> None:
        """Read the keys from the `first` on as C() reads levels, which takes a look at all of them."""
        for place, request in enumerate(self._by[first:], first - len(self._by)):
            seen: set[Any] = self.table.fold(
                (request,), lambda batch: set(grouping(batch.columns[0]).keys), set.union
            )
            if renamed := settle(self.table, request[0], seen, dict).renamed:
                self._renamed[place] = renamed

    def fold(self, work: Callable[[Rows], Part], merge: Callable[[Part, Part], Part]) -> Part:
        def of_batch(batch: Batch) -> Part:
            if self._first is not batch:
                return work(self.rows(batch))
            rows = self._first_rows = self._first_rows or self.rows(batch)
            return work(rows)

        return self.fold_batches(of_batch, merge)

    def fold_batches(
        self, work: Callable[[Batch], Part], merge: Callable[[Part, Part], Part]
    ) -> Part:
        """A table that proves to have a single batch is read only once."""
        if self._first is not None and self._read_through:
            return work(self._first)

        def noting(batch: Batch) -> Part:
            self._respell_keys(batch)
            self._first, self._first_rows = (
                batch if not batch.index and batch.share == 1 else None,
                None,
            )
            return work(batch)

        result = self.table.fold(self.all_requests, noting, merge)
        self._read_through = True
        return result

    def batches(self) -> Iterator[Rows]:
        with self.table.streamed(self.all_requests) as batches:
            for batch in batches:
                self._respell_keys(batch)
                yield self.rows(batch)

    def _respell_keys(self, batch: Batch) -> None:
        for place, renamed in self._renamed.items():
            column = batch.columns[place]
            assert isinstance(column, Coded)
            batch.columns[place] = respelled(column, renamed, self.reader.options)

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
        self.reader, self._first_rows = replace(self.reader, **changes), None

    def __getstate__(self) -> dict[str, Any]:
        """Workers are sent the rules, and never the table."""
        return self.__dict__ | {"table": None, "_first": None, "_first_rows": None}

    def rows(self, batch: Batch) -> Rows:
        numbers, categories = {}, {}
        for (name, _), column in zip(self.requests, batch.columns, strict=False):
            if isinstance(column, Coded):
                categories[name] = self._codes(name, column, batch)
            else:
                numbers[name] = self._days(name, column) if isinstance(column, Times) else column

        def values(node: Node) -> Array:
            name = category_of(node)
            return categories[name] if name else arithmetic.evaluate(node, numbers, batch.place)

        with np.errstate(all="ignore"):
            x = [values(node)[:, None] for node in self.reader.input_nodes]
            y = [values(node)[:, None] for node in self.targets]
            side = {name: np.asarray(values(node), float) for name, node in self._side.items()}
            given = self.weights
            if isinstance(given, Node) and self.targets:
                given = values(given)
            elif isinstance(given, Node):  # 1/x^2 at a new x of 0 means no noise, and is no fault.
                given = np.minimum(arithmetic.evaluate(given, numbers, None), _HEAVIEST)
        weights = row_weights(given, None, batch.count)
        x = x or [np.empty((batch.count, 0))]
        rows = Rows(x, y, weights, self.labels, batch.count, batch.place, batch.index, batch.share)
        rows.file_rows = batch.file_rows
        groups = list(map(grouping, batch.columns[len(self.requests) :]))
        if self._has_series:
            side[SERIES] = groups.pop().as_numbers()
        rows.groups = tuple(groups)
        return rows.with_side(side) if side else rows

    def _days(self, name: str, times: Times) -> Array:
        if times.zoned != self.reader.kinds[name].zoned and not np.isnat(times.values).all():
            here, there = ("have", "had none") if times.zoned else ("have no", "had one")
            raise BasisfitError(
                f"The times in {name!r} {here}{' a' * times.zoned} time zone, but those in the fit {there}. "
                "Give both a time zone, or neither."
            )
        return (times.values - self.reader.day_zero()) / np.timedelta64(1, "D")

    def _codes(self, name: str, column: Coded, batch: Batch) -> Array:
        levels = self.reader.levels.get(name)
        if levels is None:  # The levels are still being looked for.
            return np.where(column.codes < 0, np.nan, column.codes)
        index, spelling = self.reader.indexes[name], self._spellings[name]
        found = [MISSING if each is None else index.find(each, spelling) for each in column.labels]
        unseen = np.nan if self.fitting else -1.0
        codes = np.array(
            [unseen if at is None else np.nan if at == MISSING else at for at in [*found, MISSING]],
            float,
        )
        if not self.fitting and not levels.matching.numeric:
            others = {
                label: levels.labels[at]
                for label, at in zip(column.labels, found, strict=True)
                if label and at is not None and at != MISSING and label != levels.labels[at]
            }
            self.note_spellings(name, others)
        values = codes[column.codes]
        if (codes < 0).any() and (values < 0).any():
            row = int((values < 0).argmax())
            raise BasisfitError(
                f"The column {name!r} has the level {column.labels[column.codes[row]]!r} at "
                f"{batch.place(row)}, "
                f"which the fit never saw. Its levels are {listing(levels.labels, 20)}."
            )
        return values
