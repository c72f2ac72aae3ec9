"""What each factor of a term asks for: a basis, and the inputs that it applies to."""

import re
from difflib import get_close_matches
from typing import NamedTuple

import numpy as np

from basisfit.bases.base import Basis
from basisfit.bases.polynomial import MAX_DEGREE, Linear, Power
from basisfit.bases.registry import formula_bases
from basisfit.bases.spline import Smooth
from basisfit.bases.surface import MOST_INPUTS, Surface
from basisfit.errors import BasisfitError, listing
from basisfit.formula import arithmetic
from basisfit.formula.syntax import Node


class Factor(NamedTuple):
    """No basis means a category. A bare column is `Linear` until its cells prove to be text."""

    basis: Basis | None
    inputs: tuple[Node, ...]


def by_of(node: Node) -> Node | None:
    """The g of s(x, by=g)."""
    is_smooth = node.kind == "call" and node.text == Smooth.formula_name
    return next((c.children[0] for c in node.children if is_smooth and is_by(c)), None)


def is_by(node: Node) -> bool:
    return node.kind == "keyword" and node.text == "by"


def _smooth(node: Node) -> Factor:
    """s() of several columns is a surface. `by` becomes a factor of its own."""
    smooth, inputs = _basis_call(node, Smooth, extra=("by",))
    assert isinstance(smooth, Smooth)
    if by := by_of(node):
        if by.kind not in ("name", "call") or not arithmetic.columns_in(by) or by in inputs:
            raise by.error("by= takes one other column, as in by=g, by=C(g) or by=I(a*b).")
        if by.kind == "call" and by.text not in ("C", *arithmetic.FUNCTIONS):
            raise by.error(f"by= takes a column. For a product of bases, write s(x):{by}.")
    if len(inputs) == 1:
        return Factor(smooth, inputs)
    if smooth.shape:
        raise node.error("shape= is for a curve. For a curve in each column, write s(a) + s(b).")
    if smooth.period:
        raise node.error("Say which input has the period, as in s(hour, period=24)*s(x).")
    if len(inputs) > MOST_INPUTS:
        raise node.error(
            f"A surface takes up to {MOST_INPUTS} columns. For a curve in each, write s(a) + s(b)."
        )
    try:
        return Factor(Surface(int(smooth.n) if smooth.n else None), inputs)
    except BasisfitError as error:
        raise node.error(str(error)) from None


def interpret(node: Node) -> Factor:
    if node.kind == "call" and node.text == Smooth.formula_name:
        return _smooth(node)
    if node.kind == "call" and node.text == "C":
        if len(node.children) != 1 or node.children[0].kind != "name":
            raise node.error("C() takes one column, as in C(group).")
        return Factor(None, node.children)
    if node.kind == "call" and node.text not in arithmetic.FUNCTIONS:
        bases = formula_bases()
        if node.text in bases:
            return _basis_call(node, bases[node.text])
        known = [*sorted(bases), "C", *arithmetic.FUNCTIONS]
        close = get_close_matches(node.text.lower(), known, n=1)
        hint = f" Did you mean {close[0]}()?" if close else ""
        raise node.error(
            f"There is no function {node.text}().{hint} There are {listing(known, 20)}."
        )
    if node.kind == "power" and node.children[0].kind in ("sum", "dot"):
        raise node.error(
            f"^ is a power, not R's crossing. Write I({node}), or a*b for an interaction."
        )
    return _whole_power(node) or Factor(Linear(), (checked_input(node),))


def _whole_power(node: Node) -> Factor | None:
    """x^3 or I(x^3) as a power of the input x, which keeps a polynomial's accuracy."""
    if node.kind == "call" and node.text == "I" and len(node.children) == 1:
        node = node.children[0]
    if node.kind != "power" or node.children[1].kind != "number":
        return None
    exponent = float(node.children[1].text)
    if not (exponent.is_integer() and 1 <= exponent <= MAX_DEGREE):
        return None
    base = node.children[0]
    if base.kind not in ("name", "call"):
        base = Node("call", "I", (base,), base.source, base.start)
    return Factor(Power(int(exponent)), (checked_input(base),))


def checked_input(node: Node) -> Node:
    arithmetic.check(node)
    if not arithmetic.columns_in(node):
        raise node.error(f"{node} uses no column. Give a column, or arithmetic on columns.")
    return node


def _basis_call(node: Node, kind: type[Basis], extra: tuple[str, ...] = ()) -> Factor:
    """`extra` keywords are allowed, and left to the caller."""
    positional = kind.formula_arguments
    named = kind.formula_keywords + extra
    inputs = [c for c in node.children if c.kind != "keyword" and arithmetic.columns_in(c)]
    values = [c for c in node.children if c.kind != "keyword" and not arithmetic.columns_in(c)]
    usage = f"{node.text}({', '.join(['x', *positional])})"
    if not inputs or len(values) > len(positional) or tuple(inputs) != node.children[: len(inputs)]:
        raise node.error(f"Write this as {usage}, with the columns first.")
    arguments = dict(zip(positional, values, strict=False))
    for keyword in (child for child in node.children if child.kind == "keyword"):
        if keyword.text not in positional + named or keyword.text in arguments:
            raise keyword.error(
                f"{node.text}() takes {listing(positional + named)}, each at most once."
            )
        arguments[keyword.text] = keyword.children[0]
    if kind.size_name in positional:
        arguments.setdefault(kind.size_name, Node("auto", "auto"))
    settings = {name: _constant(value) for name, value in arguments.items() if name not in extra}
    try:
        basis = kind(**settings)
    except TypeError:
        raise node.error(f"An argument is missing. Write this as {usage}.") from None
    except BasisfitError as error:
        raise node.error(str(error)) from None
    return Factor(basis, tuple(dict.fromkeys(map(checked_input, inputs))))


def _constant(node: Node) -> object:
    """A number, text, or a tuple of these."""
    if node.kind == "list":
        return tuple(map(_constant, node.children))
    if node.kind in ("string", "auto"):
        return node.text
    arithmetic.check(node)
    if arithmetic.columns_in(node):
        raise node.error("This must be a number, not a column.")
    with np.errstate(all="ignore"):
        value = float(arithmetic.evaluate(node, {}, str))
    return int(value) if value.is_integer() and re.fullmatch(r"-?\d{1,15}", str(node)) else value
