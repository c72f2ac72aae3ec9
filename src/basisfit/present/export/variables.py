"""A model's inputs, as expressions in the user's own columns."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from basisfit.bases.expression import (
    Argument,
    Chain,
    DatePart,
    Expression,
    Lookup,
    Number,
    call,
)
from basisfit.formula.arithmetic import EXTREMES, columns_in
from basisfit.formula.reader import FormulaReader
from basisfit.formula.readings import calendar_columns, columns_read, is_calendar, is_level_test
from basisfit.formula.syntax import Node
from basisfit.io.cells.numbers import is_number


def arguments_of(reader: FormulaReader, nodes: list[Node]) -> dict[str, Argument]:
    """The columns that these inputs use, in order of first appearance."""
    quantities = columns_read(nodes, as_levels=False)
    categories = columns_read(nodes, as_levels=True)
    clocks = {column.text for column in calendar_columns(nodes)}

    def argument(name: str) -> Argument:
        labels = reader.levels[name].labels if name in categories else ()
        numeric = name in categories and reader.levels[name].matching.numeric
        kind = reader.kinds[name].name if name in quantities else None
        zoned = name in quantities and reader.kinds[name].zoned
        # Numeric levels are printed without quotes, so a saved model's word is not taken for it.
        numeric = numeric and all(map(is_number, labels))
        moments = _moments(labels)
        words = reader.indexes[name].words() if labels and not moments else frozenset()
        clock = name in clocks
        hours = Argument(f"UTC offset of {name} in hours", "number") if clock and zoned else None
        return Argument(name, kind, zoned, labels, numeric, moments, words, clock, hours)

    names = dict.fromkeys(column.text for node in nodes for column in columns_in(node))
    return {name: argument(name) for name in names}


def with_utc_offsets(arguments: Sequence[Argument]) -> tuple[Argument, ...]:
    """Where a time is a plain number in UTC, the local clock takes one more argument."""
    return (*arguments, *(each.utc_offset for each in arguments if each.utc_offset))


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
    if is_calendar(node):
        return DatePart(node.text, arguments[node.children[0].text])
    if is_level_test(node):
        category, level = node.children
        holds = Lookup(arguments[category.children[0].text], ((level.text, Number(1.0)),))
        return holds if node.text == "==" else Chain("-", (Number(1.0), holds))
    operands = tuple(input_expression(child, arguments) for child in node.children)
    if node.kind in ("sum", "product"):
        return Chain(node.text[1:], operands)
    if node.kind == "power":
        return call("power", *operands)
    if node.text in EXTREMES:
        return _in_pairs(node.text, operands)
    if node.text in ("I", "C", "+"):
        return operands[0]
    return call("negative" if node.kind == "signed" else node.text, *operands)


def _in_pairs(function: str, operands: tuple[Expression, ...]) -> Expression:
    """A balanced tree, since some styles write each operand more than once."""
    if not (half := len(operands) // 2):
        return operands[0]
    return call(
        function, _in_pairs(function, operands[:half]), _in_pairs(function, operands[half:])
    )
