"""The terms of a formula as factors on a table's columns, and the basis that they make."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from basisfit.bases.base import Basis, Sum
from basisfit.bases.by_level import ByLevel
from basisfit.bases.category import Category
from basisfit.bases.interaction import Interaction
from basisfit.bases.knotted import Knotted
from basisfit.formula import arithmetic
from basisfit.formula.factors import Factor, by_of, interpret, is_by, keyword_of
from basisfit.formula.literals import EPOCH, days_of
from basisfit.formula.readings import category_of
from basisfit.formula.rules import Levels
from basisfit.formula.smooths import with_by_factors, with_surfaces
from basisfit.formula.syntax import Node
from basisfit.formula.terms import Coding, Factors, Terms, codings
from basisfit.io.columns import Kind
from basisfit.io.table import Table


class RightSide(NamedTuple):
    """The terms of a formula, or of a model of its noise."""

    terms: Terms
    factors: dict[Node, Factor]

    @staticmethod
    def of(terms: Terms, table: Table) -> "RightSide":
        written = with_by_factors(terms.terms)
        factors = {node: _factor(node, table) for term in written for node in term}
        final = _with_spline_margins(with_surfaces(written, factors), factors)
        return RightSide(terms._replace(terms=final), factors)

    @property
    def inputs(self) -> list[Node]:
        return list(dict.fromkeys(node for each in self.factors.values() for node in each.inputs))

    def check_periods(self, kinds: dict[str, Kind]) -> None:
        for node in self.factors:
            timed = self.factors[node].basis is not None and _has_timed_period(node)
            columns = (c for each in self.factors[node].inputs for c in data_columns(each))
            if timed and not any(kinds[column.text].name == "date" for column in columns):
                raise node.error(
                    "A period with a unit needs a column of dates. Give it as a number, in x's units."
                )

    def check_knots(self, kinds: dict[str, Kind]) -> None:
        for node in filter(_has_dated_knots, self.factors):
            inputs = self.factors[node].inputs
            if any(each.kind != "name" or kinds[each.text].name != "date" for each in inputs):
                raise node.error("Knots in quotes need a column of dates. Write numbers without.")

    def basis(
        self, levels: dict[str, Levels], label_of: dict[Node, str], origin: str | None = None
    ) -> Basis:
        def applied(node: Node, coding: Coding) -> Basis:
            basis, operands = self.factors[node]
            if basis is None:
                name = str(category_of(operands[0]))
                basis = Category(name, levels[name].labels, coding[node])
            elif isinstance(basis, Knotted) and _has_dated_knots(node):
                basis = basis.measured_from(days_of(Node("string", origin or EPOCH)))
            return basis.on([label_of[operand] for operand in operands])

        def term_label(node: Node) -> str:
            if node.kind == "colon":  # A product of smooths that became a surface.
                return f"s({', '.join(map(input_label, self.factors[node].inputs))})"
            if by_of(node):  # That is a factor of its own.
                node = replace(node, children=tuple(c for c in node.children if not is_by(c)))
            return input_label(node)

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


def _has_dated_knots(node: Node) -> bool:
    knots = keyword_of(node, "knots")
    return knots is not None and any(part.kind == "string" for part in knots.walk())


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


def data_columns(side: Node) -> list[Node]:
    """Names given to keywords are values, and are refused elsewhere with a better message."""
    keywords = (node for node in side.walk() if node.kind == "keyword" and not is_by(node))
    values = {id(child) for node in keywords for child in node.walk()}
    return [node for node in arithmetic.columns_in(side) if id(node) not in values]


def _factor(node: Node, table: Table) -> Factor:
    factor = interpret(node)
    if node.kind == "name" and table.kind(table.find(node.text)).name == "text":
        return Factor(None, (node.inside("C"),))
    return factor


def input_label(node: Node) -> str:
    return node.text if node.kind == "name" else str(node)
