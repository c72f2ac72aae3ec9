"""A formula joined to a table: the basis to fit, and the source of its rows."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from basisfit.bases.base import Basis, Names, Sum
from basisfit.bases.by_level import ByLevel
from basisfit.bases.category import Category
from basisfit.bases.interaction import Interaction
from basisfit.errors import BasisfitError
from basisfit.formula import arithmetic
from basisfit.formula.factors import Factor, by_of, checked_input, interpret, is_by
from basisfit.formula.levels import learn_levels
from basisfit.formula.reader import FormulaReader, FormulaSource
from basisfit.formula.readings import category_of
from basisfit.formula.rules import Levels
from basisfit.formula.smooths import with_by_factors, with_surfaces
from basisfit.formula.source import numeric_expression
from basisfit.formula.syntax import Node, parse
from basisfit.formula.terms import Coding, Factors, Terms, codings, expand
from basisfit.io.cells.kinds import NotNumbers, without_category
from basisfit.io.cells.numbers import is_number
from basisfit.io.clusters import cluster_names
from basisfit.io.columns import CATEGORY, Coded, Kind
from basisfit.io.memory.frames import FrameTable
from basisfit.io.options import ReadOptions
from basisfit.io.rows import TIME, X_STD, Labels
from basisfit.io.table import Table
from basisfit.model.noise import CONSTANT_NOISE, Varying
from basisfit.model.specification import RowOptions, Specification


class Bound(NamedTuple):
    spec: Specification  # With its basis, and that of the noise's terms.
    source: FormulaSource


class _RightSide(NamedTuple):
    """The terms of a formula, or of a model of its noise."""

    terms: Terms
    factors: dict[Node, Factor]

    @staticmethod
    def of(terms: Terms, table: Table) -> "_RightSide":
        written = with_by_factors(terms.terms)
        factors = {node: _factor(node, table) for term in written for node in term}
        final = _with_spline_margins(with_surfaces(written, factors), factors)
        return _RightSide(terms._replace(terms=final), factors)

    @property
    def inputs(self) -> list[Node]:
        return list(dict.fromkeys(node for each in self.factors.values() for node in each.inputs))

    def check_periods(self, kinds: dict[str, Kind]) -> None:
        for node in self.factors:
            timed = self.factors[node].basis is not None and _has_timed_period(node)
            columns = (c for each in self.factors[node].inputs for c in _columns(each))
            if timed and not any(kinds[column.text].name == "date" for column in columns):
                raise node.error(
                    "A period with a unit needs a column of dates. Give it as a number, in x's units."
                )

    def basis(self, levels: dict[str, Levels], label_of: dict[Node, str]) -> Basis:
        def applied(node: Node, coding: Coding) -> Basis:
            basis, operands = self.factors[node]
            if basis is None:
                name = operands[0].children[0].text
                basis = Category(name, levels[name].labels, coding[node])
            return basis.on([label_of[operand] for operand in operands])

        def term_label(node: Node) -> str:
            if node.kind == "colon":  # A product of smooths that became a surface.
                return f"s({', '.join(map(_label, self.factors[node].inputs))})"
            if by_of(node):  # That is a factor of its own.
                node = replace(node, children=tuple(c for c in node.children if not is_by(c)))
            return _label(node)

        def term_basis(term: Factors, blocks: list[Coding]) -> Basis:
            parts = (
                tuple(applied(n, block) for n in term if self.factors[n].basis or n in block)
                for block in blocks
            )
            if by_of(term[0]) and self.factors[term[1]].basis is None:
                return ByLevel(*next(parts))
            return Interaction(":".join(map(term_label, term)), tuple(parts))

        coded = codings(self.terms, lambda node: self.factors[node].basis is None)
        return Sum(tuple(map(term_basis, self.terms.terms, coded)))


def _has_timed_period(node: Node) -> bool:
    """Of a basis's arguments, only a period may be text without being named."""
    if node.kind == "call" or (node.kind == "keyword" and node.text == "period"):
        return any(part.kind == "string" or _has_timed_period(part) for part in node.children)
    return False


def parsed(formula: Any) -> Node:
    if not isinstance(formula, str):
        raise BasisfitError(
            f'The formula is a {type(formula).__name__}; give text such as "y ~ x", then the data.'
        )
    return parse(formula)


def bind(
    formula: str, table: Table, spec: Specification, given: RowOptions, by: Sequence[str] = ()
) -> Bound:
    """Columns that the options name are, like the targets, no part of `.`."""
    left, right = parsed(formula).children
    targets = _targets(left)
    # A column may be named like arithmetic, as "1/x" is.
    texts = [text for text in (given.weights, given.y_std) if isinstance(text, str)]
    reserved = [*by, *named_columns(spec, given), *(text for text in texts if text in table.names)]
    terms = _terms(table, left, right, reserved)
    mean = _RightSide.of(terms._replace(intercept=terms.intercept and spec.intercept), table)
    inputs = mean.inputs
    for node in set(targets) & set(inputs):
        raise node.error(f"{node} is both a target and an input. Take it out of the terms.")
    varying, ar1, _ = spec.noise or CONSTANT_NOISE
    noise = _noise_terms(varying, table)
    label_of = dict(zip(inputs, _labels(inputs), strict=True))
    side = {_label(node): node for node in (noise.inputs if noise else ()) if node not in label_of}
    label_of |= {node: name for name, node in side.items()}
    for name, text in ((X_STD, given.x_std), (TIME, ar1 and ar1.time)):
        if isinstance(text, str):
            side[name] = numeric_expression(text, table)
    kinds = _numeric_kinds([*inputs, *targets, *side.values()], table)
    for each in filter(None, (mean, noise)):
        each.check_periods(kinds)
    reader = FormulaReader(
        formula=formula.strip(),
        labels=Labels(
            _labels(inputs), _labels(targets), given.y_std is not None, given.missing == "raise"
        ),
        inputs=tuple(map(str, inputs)),
        targets=tuple(map(str, targets)),
        kinds=kinds,
        levels={},
        origin=None,
        weights=next(
            (text for text in (given.weights, given.y_std) if isinstance(text, str)), None
        ),
        options=table.options.lasting(),
        side={name: str(node) for name, node in side.items()},
        series=ar1.by if ar1 and isinstance(ar1.by, str) else None,
    )
    source = FormulaSource(
        table,
        reader,
        given.weights,
        given.y_std,
        with_targets=True,
        fitting=True,
        side=reader.side_names,
        by=by,
    )
    source.settle_keys(first=len(by))
    learn_levels(source)
    source.with_reader(notes=table.notes, paths=table.paths)
    levels = source.reader.levels
    spec = spec._replace(basis=mean.basis(levels, label_of), intercept=mean.terms.intercept)
    if noise and spec.noise:
        spec = spec._replace(
            noise=spec.noise._replace(varying=Varying(noise.basis(levels, label_of)))
        )
    return Bound(spec, source)


def named_columns(spec: Specification, given: RowOptions) -> list[str]:
    """Those that the options name outright, and not through arithmetic."""
    ar1 = spec.noise and spec.noise.ar1
    values = (given.weights, given.y_std, given.x_std, ar1 and ar1.by)
    names = [text for text in values if isinstance(text, str) and not arithmetic.written_as(text)]
    return [*names, *cluster_names(given.cluster)]


def basis_of_terms(varying: Varying, inputs: Names) -> Basis | None:
    """For a fit to arrays, whose noise can have terms in the model's inputs alone."""
    noise = _noise_terms(varying, FrameTable(dict.fromkeys(inputs, (0.0,)), ReadOptions()))
    for node in noise.inputs if noise else ():
        if node.kind != "name" or node.text not in inputs:
            raise node.error(
                "With arrays, the noise's terms take the inputs as they are. Use bf.lm."
            )
    return noise and noise.basis({}, {node: node.text for node in noise.inputs})


def _noise_terms(varying: Varying | None, table: Table) -> _RightSide | None:
    if varying is None or not isinstance(varying.terms, str):
        return None
    right = parse(varying.terms, "sum")
    for node in right.walk():
        if node.kind == "dot":
            raise node.error("Name each column that the noise varies with.")
    for node in _columns(right):
        _found(node, table)
    return _RightSide.of(expand(right, [])._replace(intercept=True), table)


def _numeric_kinds(nodes: list[Node], table: Table) -> dict[str, Kind]:
    numeric = (node for node in nodes if not category_of(node))
    columns = {column.text: column for node in numeric for column in arithmetic.columns_in(node)}
    return {name: _numeric_kind(column, table) for name, column in columns.items()}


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
    keywords = (node for node in side.walk() if node.kind == "keyword" and not is_by(node))
    values = {id(child) for node in keywords for child in node.walk()}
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
