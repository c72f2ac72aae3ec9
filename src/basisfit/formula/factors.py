"""What each factor of a term asks for: a basis, and the inputs that it applies to."""

import re
from collections.abc import Callable
from difflib import get_close_matches
from typing import Any, NamedTuple

import numpy as np

from basisfit.bases.base import Basis
from basisfit.bases.centred import Gaussian, Sigmoid
from basisfit.bases.fourier import Fourier
from basisfit.bases.polynomial import MAX_DEGREE, Linear, Polynomial, Power
from basisfit.bases.spline import Smooth, Spline
from basisfit.errors import BasisfitError, listing
from basisfit.formula import arithmetic
from basisfit.formula.syntax import Node

# Each function's basis, the arguments that follow its inputs, and those given by name only.
_BASES: dict[str, tuple[Callable[..., Basis], tuple[str, ...], tuple[str, ...]]] = {
    "poly": (Polynomial, ("degree",), ()),
    "gaussian": (Gaussian, ("n",), ("width",)),
    "sigmoid": (Sigmoid, ("n",), ("width",)),
    "spline": (Spline, ("n",), ("degree",)),
    "s": (Smooth, ("n",), ()),
    "fourier": (Fourier, ("order", "period"), ()),
}


class Factor(NamedTuple):
    """No basis means a category. A bare column is `Linear` until its cells prove to be text."""

    basis: Basis | None
    inputs: tuple[Node, ...]


def interpret(node: Node) -> Factor:
    if node.kind == "call" and node.text == "C":
        if len(node.children) != 1 or node.children[0].kind != "name":
            raise node.error("C() takes one column, as in C(group).")
        return Factor(None, node.children)
    if node.kind == "call" and node.text in _BASES:
        return _basis_call(node)
    if node.kind == "call" and node.text not in arithmetic.FUNCTIONS:
        known = [*_BASES, "C", *arithmetic.FUNCTIONS]
        close = get_close_matches(node.text.lower(), known, n=1)
        hint = f" Did you mean {close[0]}()?" if close else ""
        raise node.error(
            f"There is no function {node.text}().{hint} There are {listing(known, 20)}."
        )
    if node.kind == "power" and node.children[0].kind in ("sum", "dot"):
        raise node.error(
            f"^ is a power, not R's crossing. Write I({node}), or a*b for an interaction."
        )
    power = (
        node.children[0]
        if node.kind == "call" and node.text == "I" and len(node.children) == 1
        else node
    )
    if power.kind == "power" and power.children[1].kind == "number":
        exponent = float(power.children[1].text)
        if (
            exponent.is_integer() and 1 <= exponent <= MAX_DEGREE
        ):  # Then it keeps a polynomial's accuracy.
            base = power.children[0]
            plain = (
                base
                if base.kind in ("name", "call")
                else Node("call", "I", (base,), base.source, base.start)
            )
            return Factor(Power(int(exponent)), (checked_input(plain),))
    return Factor(Linear(), (checked_input(node),))


def checked_input(node: Node) -> Node:
    arithmetic.check(node)
    if not arithmetic.columns_in(node):
        raise node.error(f"{node} uses no column. Give a column, or arithmetic on columns.")
    return node


def _basis_call(node: Node) -> Factor:
    make, positional, named = _BASES[node.text]
    inputs = [c for c in node.children if c.kind != "keyword" and arithmetic.columns_in(c)]
    values = [c for c in node.children if c.kind != "keyword" and not arithmetic.columns_in(c)]
    usage = f"{node.text}(x, {', '.join(positional)})"
    if not inputs or len(values) > len(positional) or tuple(inputs) != node.children[: len(inputs)]:
        raise node.error(f"Write this as {usage}, with the columns first.")
    arguments = dict(zip(positional, values, strict=False))
    for keyword in (child for child in node.children if child.kind == "keyword"):
        if keyword.text not in positional + named or keyword.text in arguments:
            raise keyword.error(
                f"{node.text}() takes {listing(positional + named)}, each at most once."
            )
        arguments[keyword.text] = keyword.children[0]
    if positional[0] not in arguments:
        arguments[positional[0]] = Node("auto", "auto")
    settings = {name: _constant(value) for name, value in arguments.items()}
    try:
        basis = make(**settings)
    except TypeError:
        raise node.error(f"An argument is missing. Write this as {usage}.") from None
    except BasisfitError as error:
        raise node.error(str(error)) from None
    return Factor(basis, tuple(dict.fromkeys(map(checked_input, inputs))))


def _constant(node: Node) -> Any:
    if node.kind in ("string", "auto"):
        return node.text
    arithmetic.check(node)
    if arithmetic.columns_in(node):
        raise node.error("This must be a number, not a column.")
    with np.errstate(all="ignore"):
        value = float(arithmetic.evaluate(node, {}, str))
    return int(value) if value.is_integer() and re.fullmatch(r"-?\d{1,15}", str(node)) else value
