"""A formula joined to a table: the basis to fit, and the source of its rows."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from basisfit.bases.base import Basis, Sum
from basisfit.bases.category import Category
from basisfit.bases.interaction import Interaction
from basisfit.errors import BasisfitError
from basisfit.formula import arithmetic
from basisfit.formula.factors import Factor, checked_input, interpret
from basisfit.formula.levels import learn_levels
from basisfit.formula.reader import FormulaReader, TableSource, category_of
from basisfit.formula.syntax import Node, parse
from basisfit.formula.terms import Coding, Factors, Terms, codings, expand
from basisfit.io.cells.kinds import NotNumbers, without_category
from basisfit.io.cells.numbers import is_number
from basisfit.io.columns import CATEGORY, Coded, Kind
from basisfit.io.rows import Labels
from basisfit.io.table import Table


class Bound(NamedTuple):
    basis: Basis
    intercept: bool
    source: TableSource


def parsed(formula: Any) -> Node:
    if not isinstance(formula, str):
        raise BasisfitError(
            f'The formula is a {type(formula).__name__}; give text such as "y ~ x", then the data.'
        )
    return parse(formula)


def bind(
    formula: str,
    table: Table,
    *,
    intercept: bool,
    weights: Any,
    y_std: Any,
    refuse_missing: bool,
    by: Sequence[str] = (),
    reserved: Sequence[str] = (),
) -> Bound:
    """The `by` and `reserved` columns, like the targets and the weights, are no part of `.`."""
    left, right = parsed(formula).children
    targets = _targets(left)
    weight_name = next((name for name in (weights, y_std) if isinstance(name, str)), None)
    terms = _terms(table, left, right, [*by, *reserved, *filter(None, [weight_name])])
    terms = terms._replace(intercept=terms.intercept and intercept)
    factors = {node: _factor(node, table) for term in terms.terms for node in term}
    terms = terms._replace(terms=_with_spline_margins(terms.terms, factors))
    inputs = list(dict.fromkeys(node for factor in factors.values() for node in factor.inputs))
    numeric = {
        c.text: c
        for node in inputs + targets
        if not category_of(node)
        for c in arithmetic.columns_in(node)
    }
    kinds = {name: _numeric_kind(node, table) for name, node in numeric.items()}
    for node in factors:
        timed = any(part.kind == "string" for part in node.walk())  # Only a period can be text.
        if timed and not any(kinds[column.text].name == "date" for column in _columns(node)):
            raise node.error(
                "A period with a unit needs a column of dates. Give it as a number, in x's units."
            )
    for node in set(targets) & set(inputs):
        raise node.error(f"{node} is both a target and an input. Take it out of the terms.")
    labels = Labels(_labels(inputs), _labels(targets), y_std is not None, refuse_missing)
    texts = tuple(map(str, inputs)), tuple(map(str, targets))
    reader = FormulaReader(
        formula.strip(), labels, *texts, kinds, {}, None, weight_name, table.options.lasting()
    )
    source = TableSource(table, reader, weights, y_std, with_targets=True, fitting=True, by=by)
    learn_levels(source)
    source.with_reader(notes=table.notes, paths=table.paths)
    label_of = dict(zip(inputs, labels.inputs, strict=True))

    def applied(node: Node, coding: Coding) -> Basis:
        basis, operands = factors[node]
        if basis is None:
            name = operands[0].children[0].text
            basis = Category(name, source.reader.levels[name].labels, coding[node])
        return basis.on([label_of[operand] for operand in operands])

    def term_basis(term: Factors, blocks: list[Coding]) -> Basis:
        parts = (
            tuple(applied(n, block) for n in term if factors[n].basis or n in block)
            for block in blocks
        )
        return Interaction(":".join(map(_label, term)), tuple(parts))

    coded = codings(terms, lambda node: factors[node].basis is None)
    return Bound(Sum(tuple(map(term_basis, terms.terms, coded))), terms.intercept, source)


def _with_spline_margins(terms: list[Factors], factors: dict[Node, Factor]) -> list[Factors]:
    """`s(x):g` brings `g`. Without it, the levels' curves would be pinned together at the least x."""

    def inputs(term: Factors) -> frozenset[Node]:
        return frozenset(node for factor in term for node in factors[factor].inputs)

    present = set(map(inputs, terms))

    def with_margins(term: Factors) -> Iterator[Factors]:
        for spline in term if len(term) > 1 else ():
            margin = tuple(factor for factor in term if factor != spline)
            basis = factors[spline].basis
            if basis and basis.omits_constant and inputs(margin) not in present:
                present.add(inputs(margin))
                yield from with_margins(margin)
        yield term

    return [each for term in terms for each in with_margins(term)]


def _targets(left: Node) -> list[Node]:
    if left.kind == "sum" and "-" in left.text:
        raise left.error(f"On the left, + lists several targets. For arithmetic, write I({left}).")
    return list(dict.fromkeys(map(checked_input, left.children if left.kind == "sum" else [left])))


def _terms(table: Table, left: Node, right: Node, reserved: list[str]) -> Terms:
    # `.` uses the formula's own spelling of a name, so that `. - x` removes a column headed X.
    spelling = {_found(node, table): node for side in (left, right) for node in _columns(side)}
    taken = {_found(node, table) for node in _columns(left)} | set(map(table.find, reserved))
    dot = next((node for node in right.walk() if node.kind == "dot"), None)
    names = [name for name in table.data_names if name not in taken] if dot else []
    return expand(
        right,
        [
            spelling.get(name, Node("name", name, (), right.source, dot.start if dot else 0))
            for name in names
        ],
    )


def _columns(side: Node) -> list[Node]:
    """Names given to keywords are values, and are refused elsewhere with a better message."""
    values = {id(child) for node in side.walk() if node.kind == "keyword" for child in node.walk()}
    return [node for node in arithmetic.columns_in(side) if id(node) not in values]


def _found(node: Node, table: Table) -> str:
    try:
        return table.find(node.text)
    except BasisfitError as error:
        raise node.error(str(error)) from None


def _factor(node: Node, table: Table) -> Factor:
    factor = interpret(node)
    if factor.basis is None:
        return Factor(None, (node,))
    if node.kind == "name" and table.kind(table.find(node.text)).name == "text":
        return Factor(None, (Node("call", "C", (node,)),))
    return factor


def _numeric_kind(node: Node, table: Table) -> Kind:
    name = table.find(node.text)
    try:
        kind = table.kind(name, numeric=True)
    except NotNumbers as error:
        raise NotNumbers(without_category(error, name)) from None
    if kind.name == "text":
        raise node.error(
            f"The column {node.text!r} holds text, such as {_a_word(table, name)!r}, "
            "and numbers are needed here. Text can only stand as a category among the terms."
        )
    return kind


def _a_word(table: Table, name: str) -> str:
    """Of 0, 1 and 3+, the last shows why they are not numbers."""
    example = str(table.example(name))
    if not is_number(example):
        return example
    (column,) = next(table.batches(((name, CATEGORY),))).columns
    assert isinstance(column, Coded)
    return next((label for label in column.labels if label and not is_number(label)), example)


def _label(node: Node) -> str:
    return node.text if node.kind == "name" else str(node)


def _labels(nodes: list[Node]) -> tuple[str, ...]:
    """Names without backticks, unless a column is named like an expression beside it."""
    labels = tuple(map(_label, nodes))
    return labels if len(set(labels)) == len(labels) else tuple(map(str, nodes))
