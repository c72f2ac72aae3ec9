"""Numbers computed from columns: `I(...)`, powers and the named functions."""

from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import numpy as np

from basisfit.errors import BasisfitError, listing
from basisfit.formula.readings import CALENDAR, is_calendar, is_level_test, is_reading, key_of
from basisfit.formula.syntax import Node, parse
from basisfit.io.rows import surely_finite
from basisfit.numerics import Array

FUNCTIONS: dict[str, Callable[..., Array]] = {
    "I": lambda values: values,
    "log": np.log,
    "log2": np.log2,
    "log10": np.log10,
    "log1p": np.log1p,
    "exp": np.exp,
    "sqrt": np.sqrt,
    "abs": np.abs,
    "sin": np.sin,
    "cos": np.cos,
    "tanh": np.tanh,
    "min": lambda *values: reduce(np.minimum, values),
    "max": lambda *values: reduce(np.maximum, values),
}
EXTREMES = ("min", "max")
COMPARISONS = {
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "==": np.equal,
    "!=": np.not_equal,
}
NAMES = (*FUNCTIONS, *CALENDAR)
_OPERATORS = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "^": np.power}


def check(node: Node) -> None:
    if node.kind == "comparison" and any(side.kind == "string" for side in node.children):
        (column, *_) = [side for side in node.children if side.kind != "string"] or [node]
        if is_level_test(node) and len(column.children) == 1:
            column = column.children[0]
        if column.kind != "name":
            raise node.error('Text is compared with a column itself, as in I(g == "b").')
        return
    if node.kind == "call":
        _check_call(node)
    elif node.kind == "string":
        raise node.error(f"Quotes mark text. Write a column's name in backticks: `{node.text}`.")
    elif node.kind in ("colon", "dot", "keyword", "auto", "list", "random"):
        raise node.error(
            "Arithmetic takes columns, numbers, functions, comparisons and + - * / ^ only."
        )
    for child in node.children:
        check(child)


def _check_call(node: Node) -> None:
    if node.text not in NAMES:
        raise node.error(
            f"{node.text}() cannot be used here. The functions are {listing(NAMES, len(NAMES))}."
        )
    if node.text in EXTREMES:
        if len(node.children) < 2:
            raise node.error(
                f"{node.text}() works within each row, on two or more values, as in "
                f"{node.text}(x, 0). Write a column's own extreme as a number."
            )
    elif len(node.children) != 1:
        raise node.error(f"{node.text}() takes one argument.")
    elif is_calendar(node) and node.children[0].kind != "name":
        raise node.error(f"{node.text}() takes a column of dates, as in {node.text}(date).")


def columns_in(expression: Node) -> list[Node]:
    return [node for node in expression.walk() if node.kind == "name"]


def evaluate(node: Node, columns: Mapping[str, Array], place: Callable[[int], str] | None) -> Any:
    """`columns` holds the values of its readings. Missing values stay missing.

    Any other result that is not finite is refused, if there is a `place` to name its row.
    """
    if is_reading(node):
        return columns[key_of(node)]
    if node.kind == "pi":
        return np.float64(np.pi)
    if node.kind == "number":
        return np.float64(node.text)
    operands = [np.asarray(evaluate(child, columns, place), np.float64) for child in node.children]
    if node.kind == "call":
        result = FUNCTIONS[node.text](*operands)
    elif node.kind == "comparison":
        left, right = operands
        holds = COMPARISONS[node.text](left, right)
        result = np.where(np.isnan(left) | np.isnan(right), np.nan, holds)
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
    if any(is_calendar(part) or part.kind == "string" for part in node.walk()):
        return None
    return node if node.kind != "name" and columns_in(node) else None
