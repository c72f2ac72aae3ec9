"""A transformed target, such as log(y), on the scale of its own column.

A monotone transform carries quantiles over, so the fitted mean becomes the median, and limits stay limits.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from basisfit.errors import BasisfitError
from basisfit.formula import arithmetic, has_formula
from basisfit.formula.syntax import Node
from basisfit.inference.prediction.rowwise import BlockJob
from basisfit.io.reader import Reader
from basisfit.numerics import Array
from basisfit.solve.evaluate import Evaluated

_INVERSES: dict[str, Callable[[Array], Array]] = {
    "I": lambda u: u,
    "log": np.exp,
    "log2": np.exp2,
    "log10": lambda u: 10.0**u,
    "log1p": np.expm1,
    "exp": lambda u: np.log(np.maximum(u, 0.0)),
    "sqrt": lambda u: np.square(np.maximum(u, 0.0)),
    "tanh": lambda u: np.arctanh(np.clip(u, -1.0, 1.0)),
}


class _Limits(NamedTuple):
    lower: Array
    middle: Array
    upper: Array

    def through(self, function: Callable[[Array], Array], rises: bool = True) -> "_Limits":
        lower, middle, upper = map(function, self if rises else self[::-1])
        # Past a pole, the function comes back from the other side.
        return _Limits(
            np.where(lower > middle, -np.inf, lower),
            middle,
            np.where(upper < middle, np.inf, upper),
        )


def _refusal(node: Node) -> BasisfitError:
    return BasisfitError(
        f"original needs a monotone transform of one column, and {node} cannot be undone. Leave it out."
    )


def column_of(node: Node) -> str:
    name, *others = {column.text for column in arithmetic.columns_in(node)}
    if others:
        raise _refusal(node)
    return name


def _constant(node: Node) -> float | None:
    return None if arithmetic.columns_in(node) else float(arithmetic.evaluate(node, {}, None))


def _as_fraction(node: Node) -> tuple[Array, Array, Node | None] | None:
    """As a ratio of two polynomials in one inner expression, lowest power first; None if it has two."""
    polynomial = np.polynomial.polynomial
    one: Array = np.ones(1)
    if (value := _constant(node)) is not None:
        return np.array([value]), one, None
    if node.kind not in ("sum", "product", "signed"):
        return np.array([0.0, 1.0]), one, node
    top = np.array([float(node.kind == "product")])
    bottom = one
    inner = None
    for operator, child in zip(node.text, node.children, strict=True):
        if (part := _as_fraction(child)) is None or (inner and part[2] and inner != part[2]):
            return None
        above, below = part[1::-1] if operator == "/" else part[:2]
        inner = inner or part[2]
        if operator in "+-":
            join = polynomial.polyadd if operator == "+" else polynomial.polysub
            top = join(polynomial.polymul(top, below), polynomial.polymul(above, bottom))
        else:
            top = polynomial.polymul(top, above)
        bottom = polynomial.polymul(bottom, below)
    return top, bottom, inner


def _undone(node: Node, limits: _Limits) -> _Limits:
    if node.kind == "name":
        return limits
    if node.kind == "call" and node.text in _INVERSES:
        return _undone(node.children[0], limits.through(_INVERSES[node.text]))
    if node.kind == "power":
        base, exponent = node.children
        if power := _constant(exponent):
            is_odd = power % 2 == 1
            return _undone(base, limits.through(partial(_root, power, is_odd), power > 0))
        if (radix := _constant(base)) is not None and 0 < radix != 1:
            return _undone(
                exponent, limits.through(lambda u: _INVERSES["exp"](u) / np.log(radix), radix > 1)
            )
    elif (
        (fraction := _as_fraction(node))
        and fraction[2] not in (None, node)
        and max(map(len, fraction[:2])) == 2
    ):
        (b, a), (d, c) = (np.pad(each, (0, 2 - len(each))) for each in fraction[:2])
        # A Möbius map, (a y + b) / (c y + d), which covers shifts, reciprocals and odds.
        if a * d != b * c:
            assert fraction[2] is not None
            return _undone(fraction[2], limits.through(partial(_solved, a, b, c, d), a * d > b * c))
    raise _refusal(node)


def _root(power: float, is_odd: bool, u: Array) -> Array:
    return np.sign(u) * np.abs(u) ** (1 / power) if is_odd else np.maximum(u, 0.0) ** (1 / power)


def _solved(a: float, b: float, c: float, d: float, u: Array) -> Array:
    if not c:
        return (d * u - b) / a
    return np.where(np.isinf(u), -d / c, (d * u - b) / (a - c * u))


def on_original_scale(reader: Reader, job: BlockJob) -> BlockJob:
    """For a job whose outputs are the mean; or the lower and the upper limits, then any mean."""
    if not has_formula(reader):
        return job
    check_undoable(reader.target_nodes)
    return job._replace(fill=partial(_fill, job.fill, reader.target_nodes))


def check_undoable(nodes: list[Node]) -> None:
    """Refuses now, and not in the middle of the rows."""
    for node in nodes:
        undone(node, np.ones(1))


def undone(node: Node, values: Array) -> Array:
    """The column's own values, from those of this transform of it."""
    column_of(node)
    with np.errstate(all="ignore"):
        return _undone(node, _Limits(values, values, values)).middle


def _fill(inner: Callable[..., None], nodes: list[Node], block: Evaluated, *outputs: Array) -> None:
    inner(block, *outputs)
    undo_in_place(nodes, block.prediction, *outputs)


def undo_in_place(nodes: list[Node], mean: Array, *outputs: Array) -> None:
    """The outputs are as for `on_original_scale`."""
    lower, upper = outputs[:2] if len(outputs) > 1 else outputs * 2
    for k, node in enumerate(nodes):
        with np.errstate(all="ignore"):
            found = _undone(node, _Limits(lower[:, k], mean[:, k], upper[:, k]))
        results = [found.middle] if len(outputs) == 1 else [found.lower, found.upper, found.middle]
        for out, values in zip(outputs, [each.copy() for each in results], strict=False):
            out[:, k] = values


def on_fitted_scale(
    reader: Reader, target: int, readings: Array, place: Callable[[int], str] | None = None
) -> Array:
    if not has_formula(reader):
        return readings
    node = reader.target_nodes[target]
    place = place or (lambda row: f"reading {row + 1}")
    with np.errstate(all="ignore"):
        found = arithmetic.evaluate(node, {column_of(node): readings.ravel()}, place)
    return np.reshape(found, readings.shape)
