"""What only the table can settle: `pi`, and whether text in a comparison is a level or a date."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from math import pi

from basisfit.errors import BasisfitError
from basisfit.formula.syntax import Node
from basisfit.io.table import Table

_MIRRORED = str.maketrans("<>", "><")
EPOCH = "1970-01-01"


def with_pi(tree: Node, table: Table) -> Node:
    """`pi` is the constant, unless the table has a column of that name."""

    def is_pi(node: Node) -> bool:
        return node.kind == "name" and node.text == "pi"

    if not any(map(is_pi, tree.walk())):
        return tree
    with suppress(BasisfitError):
        table.find("pi")
        return tree
    return tree.rewritten(lambda node: replace(node, kind="pi") if is_pi(node) else node)


def _moment(text: Node) -> datetime:
    try:
        return datetime.fromisoformat(text.text)
    except ValueError:
        raise text.error(
            'Write a date as "2024-03-01" or "2024-03-01 14:30", and a number without quotes.'
        ) from None


def days_of(text: Node, origin: str = EPOCH) -> float:
    moment = _moment(text)
    start = datetime.fromisoformat(origin).replace(tzinfo=UTC if moment.tzinfo else None)
    return (moment - start) / timedelta(days=1)


def spelled_out(
    tree: Node, table: Table, origin: str | None = None, labels: Mapping[Node, str] | None = None
) -> Node:
    """As a fit keeps it, which means the same in any table.

    `pi` and dates become numbers, and g == "b" becomes C(g) == "b". `labels` respells such levels.
    """

    def change(node: Node) -> Node:
        if node.kind == "pi":
            return replace(node, kind="number", text=repr(pi))
        if node.kind != "comparison" or all(side.kind != "string" for side in node.children):
            return node
        if node.children[0].kind == "string":
            node = replace(node, text=node.text.translate(_MIRRORED), children=node.children[::-1])
        column, text = node.children
        if column.kind == "name" and (kind := table.kind(table.find(column.text))).name == "date":
            if kind.zoned != bool(_moment(text).tzinfo):
                raise text.error(
                    f"Give both {column} and this date a time zone, or neither. One with a zone "
                    'is written as "2024-03-01T00:00+01:00".'
                )
            days = replace(text, kind="number", text=repr(days_of(text, origin or EPOCH)))
            return replace(node, children=(column, days))
        if node.text not in ("==", "!="):
            raise node.error(
                "A level is compared by == or != alone. Write a number without quotes."
            )
        test = replace(
            node, children=(column.inside("C") if column.kind == "name" else column, text)
        )
        label = (labels or {}).get(test, text.text)
        return replace(test, children=(test.children[0], replace(text, text=label)))

    if any(node.kind in ("pi", "string") for node in tree.walk()):
        tree = tree.rewritten(change)
    return tree.inside("I") if tree.kind == "comparison" else tree
