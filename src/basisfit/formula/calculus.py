"""Derivatives of a formula's arithmetic, with respect to one column."""

from collections.abc import Callable, Mapping
from functools import partial, reduce
from itertools import combinations
from math import factorial

import numpy as np
from numpy.polynomial import Polynomial

from basisfit.formula.arithmetic import EXTREMES, evaluate
from basisfit.formula.readings import is_calendar, is_reading, key_of
from basisfit.formula.syntax import Node
from basisfit.numerics import Array, taylor
from basisfit.numerics.taylor import Jet

_CORNER_GRID = 4097
_BISECTIONS = 60


def _by_derivatives(derivative: Callable[[Array, int], Array]) -> Callable[[Jet], Jet]:
    """`derivative` gives the function's kth at u, and its value where k is 0."""
    return lambda u: taylor.composed([derivative(np.asarray(u[0]), k) for k in range(len(u))], u)


def _scaled(jet: Jet, factor: Array | float) -> Jet:
    return [factor * each for each in jet]


def _tanh_derivative(u: Array, k: int) -> Array:
    """Each is sech² times a polynomial in tanh, a form that keeps its digits in the tails."""
    if not k:
        return np.tanh(u)
    factor = Polynomial([1.0])
    for _ in range(k - 1):
        factor = (factor * Polynomial([1.0, 0.0, -1.0])).deriv()
    return factor(np.tanh(u)) / np.cosh(u) ** 2


def _chosen(prefers: Callable[..., Array], first: Jet, second: Jet) -> Jet:
    """At a tie, the first."""
    taken = prefers(second[0], first[0]) | np.isnan(second[0])
    return [np.where(taken, b, a) for a, b in zip(first, second, strict=True)]


_exp = _by_derivatives(lambda u, k: np.exp(u))
_log = _by_derivatives(lambda u, k: -factorial(k - 1) / (-u) ** k if k else np.log(u))

# For each of `arithmetic.FUNCTIONS`: the jet of its result, from those of its arguments.
JETS: dict[str, Callable[..., Jet]] = {
    "I": lambda u: u,
    "log": _log,
    "log2": lambda u: _scaled(_log(u), 1 / np.log(2)),
    "log1p": lambda u: [np.log1p(u[0]), *_log([1 + u[0], *u[1:]])[1:]],
    "log10": lambda u: _scaled(_log(u), 1 / np.log(10)),
    "exp": _exp,
    "sqrt": lambda u: taylor.power(u, 0.5),
    "abs": lambda u: _scaled(u, np.sign(u[0])),
    "sin": _by_derivatives(lambda u, k: (-1) ** (k // 2) * (np.cos if k % 2 else np.sin)(u)),
    "cos": _by_derivatives(lambda u, k: (-1) ** ((k + 1) // 2) * (np.sin if k % 2 else np.cos)(u)),
    "tanh": _by_derivatives(_tanh_derivative),
    "min": lambda *jets: reduce(partial(_chosen, np.less), jets),
    "max": lambda *jets: reduce(partial(_chosen, np.greater), jets),
}


def reads(node: Node, name: str) -> bool:
    """`name` is a column's, or the key of a part of a date."""
    parts = (part for part in node.walk() if part.kind == "name" or is_calendar(part))
    return any(key_of(part) == name for part in parts)


def jet_of(node: Node, columns: Mapping[str, Array], wrt: str, order: int) -> Jet:
    """Comparisons, and the parts of a date, are flat between their steps."""
    if is_reading(node) or node.kind == "comparison" or not reads(node, wrt):
        is_varied = is_reading(node) and key_of(node) == wrt
        return [evaluate(node, columns, None), float(is_varied), *[0.0] * (order - 1)]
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


def corners(
    node: Node, columns_at: Callable[[Array], Mapping[str, Array]], low: float, high: float
) -> list[float]:
    """The places along one column at which a comparison, an extreme or abs() changes sides."""
    pairs: list[tuple[Node, Node]] = []
    for part in node.walk():
        if part.is_call("abs"):
            pairs.append((part.children[0], Node("number", "0")))
        elif part.is_call(*EXTREMES) or (part.kind == "comparison" and not is_reading(part)):
            pairs += combinations(part.children, 2)

    def is_below(pair: tuple[Node, Node], x: Array) -> Array:
        left, right = (evaluate(side, columns_at(x), None) for side in pair)
        return np.broadcast_to(left < right, x.shape)

    grid = np.linspace(low, high, _CORNER_GRID)
    found: list[float] = []
    for pair in pairs:
        sides = is_below(pair, grid)
        cells = np.flatnonzero(np.diff(sides))
        before = grid[cells]
        after = grid[cells + 1]
        for _ in range(_BISECTIONS if len(cells) else 0):
            middle = before + (after - before) / 2
            unchanged = is_below(pair, middle) == sides[cells]
            before = np.where(unchanged, middle, before)
            after = np.where(unchanged, after, middle)
        found += after.tolist()
    return found
