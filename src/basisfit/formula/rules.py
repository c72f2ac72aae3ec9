"""What a fit freezes about its table, so that new rows are read as its own were."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from basisfit.errors import Note
from basisfit.formula import arithmetic
from basisfit.formula.readings import category_of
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
