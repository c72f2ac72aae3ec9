"""The leaves of arithmetic: all that is read from a table, and not computed from other numbers.

They are columns, the parts of a date such as hour(t), a category's codes C(g), and the test for a
level, C(g) == "b".
"""

from collections.abc import Callable, Iterable

import numpy as np

from basisfit.formula.syntax import Node
from basisfit.numerics import Array

_THURSDAY = 3  # The first day of 1970, where Monday is 0.

# Each takes the times that the local clock showed, and gives whole numbers below CALENDAR_VALUES.
CALENDAR: dict[str, Callable[[Array], Array]] = {
    "hour": lambda clock: _count(clock, "h") % 24,
    "weekday": lambda clock: (_count(clock, "D") + _THURSDAY) % 7,
    "month": lambda clock: _count(clock, "M") % 12 + 1,
}
CALENDAR_VALUES = 24


def _count(clock: Array, unit: str) -> Array:
    return clock.astype(f"datetime64[{unit}]").view(np.int64)


def calendar_part(function: str, clock: Array) -> Array:
    return np.where(np.isnat(clock), np.nan, CALENDAR[function](clock))


def is_calendar(node: Node) -> bool:
    return node.kind == "call" and node.text in CALENDAR


def is_level_test(node: Node) -> bool:
    return node.kind == "comparison" and node.children[0].is_call("C")


def is_reading(node: Node) -> bool:
    return node.kind == "name" or node.is_call("C", *CALENDAR) or is_level_test(node)


def key_of(reading: Node) -> str:
    """What its values are filed under."""
    return reading.text if reading.kind == "name" else str(reading)


def readings_in(*nodes: Node) -> dict[str, Node]:
    """By their keys, in the order of the text."""
    found: dict[str, Node] = {}
    for node in nodes:
        found |= {key_of(node): node} if is_reading(node) else readings_in(*node.children)
    return found


def category_of(node: Node) -> str | None:
    """The g of C(g), or the month(t) of C(month(t))."""
    return key_of(node.children[0]) if node.is_call("C") else None


def column_of(reading: Node) -> tuple[Node, bool]:
    """And whether its levels are read, and not its numbers or dates."""
    path = reading.walk()
    depth = next(place for place, node in enumerate(path) if node.kind == "name")
    return path[depth], depth > 0 and path[depth - 1].is_call("C")


def columns_read(nodes: Iterable[Node], *, as_levels: bool) -> dict[str, Node]:
    columns = map(column_of, readings_in(*nodes).values())
    return {column.text: column for column, by_level in columns if by_level == as_levels}


def calendar_columns(nodes: Iterable[Node]) -> list[Node]:
    return [part.children[0] for node in nodes for part in node.walk() if is_calendar(part)]


def as_text(reading: Node) -> str:
    """An expression that gives its values."""
    return str(reading.inside("I") if is_level_test(reading) else reading)
