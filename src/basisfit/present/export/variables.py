"""A model's inputs, as expressions in the user's own columns."""

import re
from datetime import UTC, datetime, timedelta

from basisfit.bases.expression import (
    Argument,
    Chain,
    Expression,
    Number,
    call,
)
from basisfit.formula.arithmetic import columns_in
from basisfit.formula.reader import FormulaReader
from basisfit.formula.readings import category_of
from basisfit.formula.syntax import Node
from basisfit.io.cells.numbers import is_number


def arguments_of(reader: FormulaReader, nodes: list[Node]) -> dict[str, Argument]:
    """The columns that these inputs use, in order of first appearance."""
    quantities = {c.text for node in nodes if not category_of(node) for c in columns_in(node)}
    categories = set(map(category_of, nodes))

    def argument(name: str) -> Argument:
        labels = reader.levels[name].labels if name in categories else ()
        numeric = name in categories and reader.levels[name].matching.numeric
        kind = reader.kinds[name].name if name in quantities else None
        zoned = name in quantities and reader.kinds[name].zoned
        # Numeric levels are printed without quotes, so a saved model's word is not taken for it.
        numeric = numeric and all(map(is_number, labels))
        moments = _moments(labels)
        words = reader.indexes[name].words() if labels and not moments else frozenset()
        return Argument(name, kind, zoned, labels, numeric, moments, words)

    names = dict.fromkeys(column.text for node in nodes for column in columns_in(node))
    return {name: argument(name) for name in names}


def _moments(labels: tuple[str, ...]) -> tuple[int, ...]:
    """Levels that are distinct dates are matched as dates, as each program spells them its own way."""
    if not all(re.match(r"[0-9]{4}-[0-9]{2}-[0-9]{2}(?:[ T][0-9]{2}:|$)", each) for each in labels):
        return ()
    try:
        times = [datetime.fromisoformat(label) for label in labels]
    except ValueError:
        return ()
    epoch = datetime(1970, 1, 1, tzinfo=UTC)
    spans = (time.replace(tzinfo=time.tzinfo or UTC) - epoch for time in times)
    moments = tuple(span // timedelta(microseconds=1) for span in spans)
    return moments if len(set(moments)) == len(moments) else ()


def input_expression(node: Node, arguments: dict[str, Argument]) -> Expression:
    if node.kind == "name":
        return arguments[node.text]
    if node.kind == "number":
        return Number(float(node.text))
    operands = tuple(input_expression(child, arguments) for child in node.children)
    if node.kind in ("sum", "product"):
        return Chain(node.text[1:], operands)
    if node.kind == "power":
        return call("power", *operands)
    if node.text in ("I", "C", "+"):
        return operands[0]
    return call("negative" if node.kind == "signed" else node.text, *operands)
