"""What each factor of a term asks for: a basis, and the inputs that it applies to."""

import re
from difflib import get_close_matches
from typing import NamedTuple

import numpy as np

from basisfit.bases.base import Basis
from basisfit.bases.knotted import Knotted
from basisfit.bases.polynomial import MAX_DEGREE, Linear, Power
from basisfit.bases.registry import formula_bases
from basisfit.bases.spline import Smooth, Spline
from basisfit.bases.surface import MOST_INPUTS, Surface
from basisfit.checks import AUTO
from basisfit.errors import BasisfitError, listing
from basisfit.formula import arithmetic
from basisfit.formula.literals import days_of
from basisfit.formula.readings import is_calendar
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
        if by.kind == "call" and by.text not in ("C", *arithmetic.NAMES):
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


def keyword_of(call: Node, name: str) -> Node | None:
    named = (c for c in call.children if c.kind == "keyword" and c.text == name)
    return next((keyword.children[0] for keyword in named), None)


def _category(node: Node) -> Factor:
    """Its input is C(g), whatever the baseline."""
    reference = keyword_of(node, "ref")
    count = 2 if reference else 1
    if len(node.children) != count or not (
        node.children[0].kind == "name" or is_calendar(node.children[0])
    ):
        raise node.error(
            "C() takes one column or a part of a date, and perhaps its baseline, as in C(group), "
            'C(month(date)) or C(group, ref="b").'
        )
    if reference and reference.kind != "string" and arithmetic.columns_in(reference):
        raise reference.error(f'ref is a level. Put it in quotes: ref="{reference}".')
    return Factor(None, (checked_input(node.children[0]).inside("C"),))


def _spline(node: Node) -> Factor:
    """Knots that are dates count from 1970, until the fit's origin is known."""
    factor = _basis_call(node, Spline, extra=("knots",))
    if not (knots := keyword_of(node, "knots")):
        return factor
    assert isinstance(factor.basis, Spline)
    if factor.basis.n != AUTO:
        raise node.error("The knots decide a spline's size. Give n or knots, and not both.")
    items = knots.children if knots.kind == "list" else (knots,)
    if len({item.kind == "string" for item in items}) > 1:
        raise knots.error("The knots must be all numbers or all dates.")
    breaks = tuple(days_of(item) if item.kind == "string" else _constant(item) for item in items)
    try:
        return factor._replace(basis=Knotted(**vars(factor.basis), breaks=breaks))  # type: ignore[arg-type]
    except BasisfitError as error:
        raise knots.error(str(error)) from None


def interpret(node: Node) -> Factor:
    if node.kind == "call" and node.text == Smooth.formula_name:
        return _smooth(node)
    if node.is_call("C"):
        return _category(node)
    if node.is_call("offset"):
        raise node.error("offset() is a term of its own in the model, as in y ~ x + offset(z).")
    if node.is_call(Spline.formula_name):
        return _spline(node)
    if node.kind == "call" and node.text not in arithmetic.NAMES:
        bases = formula_bases()
        if node.text in bases:
            return _basis_call(node, bases[node.text])
        known = [*sorted(bases), "C", "offset", *arithmetic.NAMES]
        close = get_close_matches(node.text.lower(), known, n=1)
        hint = f" Did you mean {close[0]}()?" if close else ""
        raise node.error(
            f"There is no function {node.text}().{hint} There are {listing(known, len(known))}."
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
        base = base.inside("I")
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
