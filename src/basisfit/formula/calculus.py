"""Derivatives of a formula's arithmetic, with respect to one column."""

from collections.abc import Callable, Mapping
from math import factorial

import numpy as np

from basisfit.formula.arithmetic import columns_in, evaluate
from basisfit.formula.syntax import Node
from basisfit.numerics import Array, taylor
from basisfit.numerics.taylor import Jet


def _by_derivatives(derivative: Callable[[Array, int], Array]) -> Callable[[Jet], Jet]:
    """`derivative` gives the function's kth at u, and its value where k is 0."""
    return lambda u: taylor.composed([derivative(np.asarray(u[0]), k) for k in range(len(u))], u)


def _scaled(jet: Jet, factor: Array | float) -> Jet:
    return [factor * each for each in jet]


_exp = _by_derivatives(lambda u, k: np.exp(u))
_log = _by_derivatives(lambda u, k: -factorial(k - 1) / (-u) ** k if k else np.log(u))

# For each of `arithmetic.FUNCTIONS`: the jet of its result, from those of its arguments.
JETS: dict[str, Callable[..., Jet]] = {
    "I": lambda u: u,
    "log": _log,
    "log10": lambda u: _scaled(_log(u), 1 / np.log(10)),
    "exp": _exp,
    "sqrt": lambda u: taylor.power(u, 0.5),
    "abs": lambda u: _scaled(u, np.sign(u[0])),
    "sin": _by_derivatives(lambda u, k: (-1) ** (k // 2) * (np.cos if k % 2 else np.sin)(u)),
    "cos": _by_derivatives(lambda u, k: (-1) ** ((k + 1) // 2) * (np.sin if k % 2 else np.cos)(u)),
}


def reads(node: Node, name: str) -> bool:
    return any(column.text == name for column in columns_in(node))


def jet_of(node: Node, columns: Mapping[str, Array], wrt: str, order: int) -> Jet:
    if node.kind == "name" or not reads(node, wrt):
        return [evaluate(node, columns, None), float(reads(node, wrt)), *[0.0] * (order - 1)]
    result, *others = (jet_of(child, columns, wrt, order) for child in node.children)
    if node.kind == "call":
        return JETS[node.text](result, *others)
    if node.kind == "signed":
        return _scaled(result, -1.0 if node.text == "-" else 1.0)
    for operator, other, child in zip(node.text[1:], others, node.children[1:], strict=True):
        if operator in "+-":
            sign = 1.0 if operator == "+" else -1.0
            result = [a + sign * b for a, b in zip(result, other, strict=True)]
        elif operator in "*/":
            result = taylor.product(result, other if operator == "*" else taylor.power(other, -1.0))
        elif reads(child, wrt):
            result = _exp(taylor.product(other, _log(result)))
        else:
            result = taylor.power(result, other[0])
    return result
