"""Numbers computed from columns: `I(...)`, powers and the named functions."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from basisfit.errors import BasisfitError, listing
from basisfit.formula.syntax import Node, parse
from basisfit.io.rows import surely_finite
from basisfit.numerics import Array

FUNCTIONS: dict[str, Callable[[Array], Array]] = {
    "I": lambda values: values,
    "log": np.log,
    "log10": np.log10,
    "exp": np.exp,
    "sqrt": np.sqrt,
    "abs": np.abs,
    "sin": np.sin,
    "cos": np.cos,
}
_OPERATORS = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "^": np.power}


def check(expression: Node) -> None:
    for node in expression.walk():
        if node.kind == "call" and node.text not in FUNCTIONS:
            raise node.error(
                f"{node.text}() cannot be used here. The functions are {listing(FUNCTIONS)}."
            )
        if node.kind == "call" and len(node.children) != 1:
            raise node.error(f"{node.text}() takes one argument.")
        if node.kind == "string":
            raise node.error(
                f"Quotes mark text. Write a column's name in backticks: `{node.text}`."
            )
        if node.kind in ("colon", "dot", "keyword", "auto", "list"):
            raise node.error("Arithmetic takes columns, numbers, functions and + - * / ^ only.")


def columns_in(expression: Node) -> list[Node]:
    return [node for node in expression.walk() if node.kind == "name"]


def evaluate(node: Node, columns: Mapping[str, Array], place: Callable[[int], str] | None) -> Any:
    """Missing values stay missing.

    Any other result that is not finite is refused, if there is a `place` to name its row.
    """
    if node.kind == "name":
        return columns[node.text]
    if node.kind == "number":
        return np.float64(node.text)
    operands = [np.asarray(evaluate(child, columns, place), np.float64) for child in node.children]
    if node.kind == "call":
        result = FUNCTIONS[node.text](operands[0])
    elif node.kind == "signed":
        result = -operands[0] if node.text == "-" else operands[0]
    else:
        result = operands[0]
        for operator, operand in zip(node.text[1:], operands[1:], strict=True):
            result = _OPERATORS[operator](result, operand)
    if place is None or all(surely_finite(np.asarray(values)) for values in (result, *operands)):
        return result
    result, *operands = np.broadcast_arrays(np.atleast_1d(result), *operands)
    missing = np.isnan(operands).any(axis=0)
    faults = np.isinf(operands).any(axis=0) | ~(missing | np.isfinite(result))
    if faults.any():
        row = int(faults.argmax())
        given = ", ".join(
            f"{c} is {v[row]:g}"
            for c, v in zip(node.children, operands, strict=True)
            if columns_in(c)
        )
        where = f" at {place(row)}, where {given}" if given else ""
        raise BasisfitError(
            f"{node} is not a finite number{where}. Correct the data, or use another transform."
        )
    return np.where(missing, np.nan, result)


def written_as(text: str) -> Node | None:
    """The arithmetic on columns that the text spells; None for a bare name, or any other text."""
    try:
        check(node := parse(text, "sum"))
    except BasisfitError:
        return None
    return node if node.kind != "name" and columns_in(node) else None
