"""The leaves of arithmetic: all that is read from a table, and not computed from other numbers."""

from basisfit.formula.syntax import Node


def category_of(node: Node) -> str | None:
    return node.children[0].text if node.kind == "call" and node.text == "C" else None
