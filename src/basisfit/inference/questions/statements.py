"""Wald's test of linear statements about the coefficients, such as "a = 2*b"."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from basisfit.errors import BasisfitError, listing
from basisfit.formula import arithmetic
from basisfit.formula.syntax import Node, parse
from basisfit.inference.anova import f_p_value, mahalanobis
from basisfit.inference.fitted import FittedModel, Moments
from basisfit.inference.questions.estimate import JointTest, estimate_of
from basisfit.numerics import Array
from basisfit.numerics.linalg import nonzero, norms

_RANK_TOLERANCE = 1e-13
_EXAMPLE = '"a = 2*b"'


def joint_test(fitted: FittedModel, statements: Sequence[str], level: float) -> JointTest:
    if not statements or not all(isinstance(each, str) for each in statements):
        raise BasisfitError(f"Give one or more statements as text, such as {_EXAMPLE}.")
    found = [pair for each in statements for pair in _equations(each, fitted.model.names)]
    texts = tuple(text for text, _ in found)
    table = np.array([row for _, row in found])
    if table[:, : fitted.reported.start].any():
        raise BasisfitError(
            "The fixed effects take the intercept's place. Test other coefficients."
        )
    table_rank, rank = (_rank(each) for each in (table, table[:, :-1]))
    if table_rank > rank:
        raise BasisfitError(f"The statements {listing(texts)} cannot all hold. Leave one out.")
    # The coefficients are those of the size that was chosen.
    fitted = replace(fitted, selection=None)
    solution = fitted.solution
    functions = np.asarray(table[:, :-1] @ solution.to_user())
    value, variance = fitted.linear(functions)
    value += table[:, -1:]
    if solution.constraints is not None and solution.constraints.has_equalities:
        left_free = table[:, :-1] @ solution.coef_covariance.full_root()
        if not left_free.any(axis=1).all():
            raise BasisfitError(
                f"through= or bounds= has fixed one of {listing(texts)}, so there is nothing to "
                "test. Fit without it, or compare the two fits."
            )
    if solution.sandwich is not None and solution.sandwich.unassessed is not None:
        variance[table[:, :-1][:, solution.sandwich.unassessed].any(axis=1)] = np.nan
    roots = (functions @ solution.covariance.full_root(k) for k in range(value.shape[1]))
    wald = [mahalanobis(root, value[:, [k]], _RANK_TOLERANCE) for k, root in enumerate(roots)]
    # Robust errors may have too few degrees of freedom for so many statements.
    f = np.array([each[0] / rank if own_rank >= rank else np.nan for each, own_rank in wald])
    f = np.where(np.isnan(variance).any(axis=0), np.nan, f / fitted.noise_variance)
    if held := fitted.held_limits:
        f = f * held.wald_factors(functions, value)
    whole = estimate_of(fitted, Moments(value, variance), level)
    test = JointTest(
        f=fitted.by_target(f),
        df=rank,
        dof=fitted.test_dof,
        p=fitted.by_target(f_p_value(f, rank, fitted.test_dof)),
        statements=texts,
        value=whole.value,
        stderr=whole.stderr,
        lower=whole.lower,
        upper=whole.upper,
        estimates=tuple(
            estimate_of(fitted, Moments(*row), level) for row in zip(value, variance, strict=True)
        ),
    )
    return fitted.styled(test)


def _rank(table: Array) -> int:
    table = table / nonzero(norms(table, 0))
    return int(np.linalg.matrix_rank(table / nonzero(norms(table, 1))[:, None]))


def _equations(statement: str, names: Sequence[str]) -> list[tuple[str, Array]]:
    """Each as its text, and a row of the coefficients' multiples and then the constant."""
    # Names hold brackets, powers and even signs, so they are replaced before anything is parsed.
    spelled = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    pattern = rf"`({spelled})`|(?<![\w.])({spelled})(?![\w.\[(])"
    place = {name: index for index, name in enumerate(names)}
    masked = re.sub(pattern, lambda match: f" __{place[match[1] or match[2]]} ", statement)
    sides = re.split("==?", masked)
    if len(sides) == 1:
        sides.append("0")
    equations = []
    for left, right in pairwise(sides):
        text = re.sub(r" __(\d+) ", lambda match: names[int(match[1])], f"{left}={right}").strip()
        try:
            row = np.subtract(*(_linear(parse(side, "sum"), len(names)) for side in (left, right)))
        except (BasisfitError, ValueError):
            row = np.zeros(1)
        if not (row[:-1].any() and np.isfinite(row).all()):
            raise BasisfitError(
                f"{statement!r} is no linear statement about the coefficients. Write one such as "
                f"{_EXAMPLE}, with the names {listing(names, 20)}."
            )
        equations.append((text, row))
    return equations


def _linear(node: Node, count: int) -> Array:
    """Raises ValueError for anything but a sum of multiples of the coefficients and a constant."""
    row = np.zeros(count + 1)
    if not arithmetic.columns_in(node):
        arithmetic.check(node)
        row[-1] = arithmetic.evaluate(node, {}, None)
        return row
    if (
        node.kind == "name"
        and (match := re.fullmatch(r"__(\d+)", node.text))
        and int(match[1]) < count
    ):
        row[int(match[1])] = 1.0
        return row
    parts = [_linear(child, count) for child in node.children]
    if node.kind in ("sum", "signed"):
        return np.array([-1.0 if sign == "-" else 1.0 for sign in node.text]) @ parts
    varied = [index for index, part in enumerate(parts) if part[:-1].any()]
    if node.kind != "product" or len(varied) != 1 or node.text[varied[0]] == "/":
        raise ValueError(node)
    row = parts[varied[0]]
    for index, (operator, part) in enumerate(zip(node.text, parts, strict=True)):
        if index != varied[0]:
            row = row * part[-1] if operator == "*" else row / part[-1]
    return row
