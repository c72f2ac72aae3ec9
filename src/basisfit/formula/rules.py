"""What a fit freezes about its table, so that new rows are read as its own were."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from basisfit.errors import Note
from basisfit.formula import arithmetic
from basisfit.formula.readings import (
    CALENDAR,
    calendar_columns,
    category_of,
    column_of,
    columns_read,
    is_level_test,
    readings_in,
)
from basisfit.formula.slots import EffectLevels
from basisfit.formula.syntax import Node, parse
from basisfit.io.columns import Kind
from basisfit.io.levels.labels import LabelIndex, Matching
from basisfit.io.options import ReadOptions
from basisfit.io.rows import SERIES, TIME, Labels


class Levels(NamedTuple):
    labels: tuple[str, ...]
    matching: Matching


@dataclass(frozen=True, eq=False)
class Rules:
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
    effects: EffectLevels | None = None
    weighs_new_rows: bool = True  # Whether `weights` holds for new rows; not so in format 1.
    offset: str | None = None  # The part of the mean that is known. Rows hold the targets less it.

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

    @cached_property
    def offset_nodes(self) -> list[Node]:
        """One, or none."""
        return [parse(self.offset, "sum")] if self.offset else []

    @property
    def mean_nodes(self) -> list[Node]:
        """All that a prediction reads."""
        return self.input_nodes + self.offset_nodes

    @cached_property
    def mean_readings(self) -> dict[str, Node]:
        return readings_in(*self.mean_nodes)

    def less_offset(self, target: int) -> str:
        """What the terms explain, by name."""
        name = self.labels.targets[target]
        if not self.offset:
            return name
        return str(Node("sum", "+-", (self.target_nodes[target], *self.offset_nodes)))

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
            dated = not others and not _has_steps(node) and self.kinds[name].name == "date"
            if dated and (name not in found or node.kind == "name"):
                found[name] = index
        return list(found.values())

    @property
    def time_is_date(self) -> bool:
        node = self.side_nodes.get(TIME)
        return node is not None and node.kind == "name" and self.kinds[node.text].name == "date"

    @property
    def _counts_days(self) -> bool:
        nodes = [*self.mean_nodes, *self.target_nodes, *self.side_nodes.values()]
        columns = (node.text for node in readings_in(*nodes).values() if node.kind == "name")
        return any(self.kinds[name].name == "date" for name in columns)

    def day_zero(self) -> np.datetime64:
        return np.datetime64(self.origin or "1970-01-01")

    def check(self) -> None:
        """For one that was loaded: raises unless every expression and column is sound."""
        if (len(self.inputs), len(self.targets)) != (
            len(self.labels.inputs),
            len(self.labels.targets),
        ):
            raise ValueError("its inputs disagree")
        for node in [*self.mean_nodes, *self.target_nodes, *self.side_nodes.values()]:
            if not self._describes(node):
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

    def _describes(self, node: Node) -> bool:
        if node.is_call("C"):
            if len(node.children) != 1 or category_of(node) not in self.levels:
                return False
            node = node.children[0]
            if node.kind == "name":
                return True
        arithmetic.check(node)
        readings = readings_in(node).values()
        tests = list(filter(is_level_test, readings))
        texts = [part for part in node.walk() if part.kind == "string"]
        kinds = {name: self.kinds[name].name for name in columns_read([node], as_levels=False)}
        return (
            bool(readings)
            and len(set(texts)) <= len(tests)
            and all(t.children[1].text in self.levels[column_of(t)[0].text].labels for t in tests)
            and set(kinds.values()) <= {"number", "date"}
            and all(kinds[column.text] == "date" for column in calendar_columns([node]))
        )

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
        if self.offset:
            text = f"Predictions include the offset; R-squared and tests are of {self.less_offset(target)}"
            remarks.append(Note("offset", text))
        if self.origin and self._counts_days:
            zone = " UTC" if any(kind.zoned for kind in self.kinds.values()) else ""
            remarks.append(Note("dates", f"Dates are days since {self.origin}{zone}"))
        if self.target_nodes[target].kind != "name":
            name = self.labels.targets[target]
            remarks.append(Note("scale", f"Predictions and intervals are on the scale of {name}"))
        return remarks


def _has_steps(node: Node) -> bool:
    """Whether many times give it one value, so that it cannot put rows in order."""
    flat = ("C", *CALENDAR, *arithmetic.EXTREMES)
    return any(part.kind == "comparison" or part.is_call(*flat) for part in node.walk())
