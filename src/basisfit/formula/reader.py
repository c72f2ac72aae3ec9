"""The `Reader` of a formula: it opens new data, and reads them by the rules of the fit."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from basisfit.errors import BasisfitError, listing
from basisfit.formula import arithmetic
from basisfit.formula.rules import Rules
from basisfit.formula.source import TableSource, numeric_expression
from basisfit.formula.syntax import Node, parse, quoted
from basisfit.io.alignment import first_index
from basisfit.io.clusters import cluster_names, with_labels
from basisfit.io.columns import NUMBER
from basisfit.io.opening import open_table
from basisfit.io.options import ReadOptions
from basisfit.io.rows import EVERY_ROW, Labels, Source
from basisfit.io.table import Table, loosely
from basisfit.numerics import Array


@dataclass(frozen=True, eq=False)
class FormulaReader(Rules):
    def read_again(
        self, x: Any, y: Any, weights: Any, y_std: Any, cluster: Any = None, by: Sequence[str] = ()
    ) -> Source:
        if weights is None and y_std is None:
            weights, y_std = self.own_weights()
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
    ) -> "FormulaSource":
        if y is not None:
            raise BasisfitError("A formula fit takes one table that holds both inputs and targets.")
        nodes = self.mean_nodes + (self.target_nodes if targets else [])
        table = self._opened(x, nodes, by)
        try:
            source = TableSource(
                table, self, weights, y_std, with_targets=targets, side=side, by=by
            )
        except BasisfitError as error:
            self._name_all_lacking(table, error)
            raise
        if targets:  # Clusters and series have no keys from the fit to be matched with.
            source.settle_keys()
        return source

    def _name_all_lacking(self, table: Table, error: BasisfitError) -> None:
        """So that they need not be found one at a time."""
        levels = list(self.effects.labels) if self.effects else []
        lacking = _lacking(table, [*_columns_of(self.mean_nodes), *levels])
        if not any(str(error).startswith(f"There is no column {name!r}") for name in lacking):
            return
        more = f" In all, the table lacks {listing(lacking)}." * (len(lacking) > 1)
        if self.effects and self.effects.random and set(levels) & set(lacking):
            more += " For the population's mean, give a level that the fit never saw."
        if more:
            raise BasisfitError(f"{error}{more}") from None

    def opened(self, x: Any) -> Any:
        """A `Table`, which may stand for x from then on."""
        return self._opened(x, self.mean_nodes, ())

    def absent_inputs(self, table: Any) -> set[int]:
        """Those of which the table has no column at all."""
        columns = (_columns_of([node]) for node in self.input_nodes)
        return {i for i, names in enumerate(columns) if _lacking(table, names) == names}

    def has_only_inputs(self, table: Any) -> bool:
        return set(map(loosely, table.names)) <= set(map(loosely, _columns_of(self.mean_nodes)))

    def holding(self, values: Mapping[int, float]) -> "FormulaReader":
        """With these inputs constant, so that their columns are not read."""
        texts = (repr(values[i]) if i in values else text for i, text in enumerate(self.inputs))
        return replace(self, inputs=tuple(texts))

    def read_new(
        self, x: Any, weights: Any, y_std: Any, columns: Sequence[str] = (), by: Sequence[str] = ()
    ) -> "FormulaSource":
        table = self._opened(x, self.mean_nodes, by)
        if weights is None and y_std is None and self.weights and self.weighs_new_rows:
            with suppress(BasisfitError):  # The table need not have them.
                numeric_expression(self.weights, table)
                weights, y_std = self.own_weights()
        side = [name for name in columns if name in self.side]
        return self.read(table, None, weights, y_std, side=side, by=by)

    def evaluated(self, expressions: Sequence[str], row: Mapping[str, object]) -> Array:
        """The values of these, in place of the inputs, for one row of the user's columns."""
        if not expressions:
            return np.empty(0)
        texts = tuple(expressions)
        source = replace(self, inputs=texts, labels=Labels(texts), offset=None, effects=None).read(
            row
        )
        return np.hstack(next(source.batches()).unchecked(EVERY_ROW)[0])[0]

    def read_with(self, x: Any, side: dict[str, str]) -> "FormulaSource":
        """New rows, with these expressions as their side."""
        return replace(self, side=side).read(x, side=list(side))

    def names_levels(self, x: Any) -> bool:
        """Whether the table has any column of the effects."""
        names = set(map(loosely, self.opened(x).names))
        return self.effects is not None and not names.isdisjoint(map(loosely, self.effects.labels))

    def weights_at(self, inputs: Mapping[str, Array]) -> Array | None:
        if not (self.weights and self.weighs_new_rows):
            return None
        with suppress(BasisfitError, KeyError):
            node = parse(self.weights, "sum")
            arithmetic.check(node)
            values = arithmetic.evaluate(node, inputs, None)
            return values**-2.0 if self.labels.weights_are_std else values
        return None

    def own_weights(self) -> tuple[str | None, str | None]:
        """As the arguments weights and y_std."""
        return (None, self.weights) if self.labels.weights_are_std else (self.weights, None)

    def _opened(self, data: Any, nodes: list[Node], by: Sequence[str]) -> Table:
        wanted = _columns_of(nodes)
        wanted += self.effects.labels if self.effects else ()
        return open_table(data, self.options, [*wanted, *by])


def _columns_of(nodes: list[Node]) -> list[str]:
    return list(dict.fromkeys(each.text for node in nodes for each in arithmetic.columns_in(node)))


def _lacking(table: Table, names: list[str]) -> list[str]:
    present = set(map(loosely, table.names))
    return [name for name in dict.fromkeys(names) if loosely(name) not in present]


FormulaSource = TableSource[FormulaReader]


def as_formula_reader(reader: Any) -> FormulaReader:
    """A fit to arrays reads a table's columns by the names of its inputs."""
    if isinstance(reader, FormulaReader):
        return reader
    inputs = tuple(map(quoted, reader.labels.inputs))
    targets = tuple(map(quoted, reader.labels.targets))
    kinds = dict.fromkeys(reader.labels.inputs + reader.labels.targets, NUMBER)
    return FormulaReader("", reader.labels, inputs, targets, kinds, {}, None, None, ReadOptions())
