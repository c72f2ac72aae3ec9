"""A formula joined to a table: the basis to fit, and the source of its rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

from basisfit.bases.base import Basis, Names, Sum
from basisfit.bases.by_level import ByLevel
from basisfit.bases.category import Category
from basisfit.bases.interaction import Interaction
from basisfit.bases.knotted import Knotted
from basisfit.errors import BasisfitError, listing
from basisfit.formula import arithmetic
from basisfit.formula.dialects import refuse_foreign
from basisfit.formula.effects import learn_effects, without_effects
from basisfit.formula.factors import Factor, by_of, checked_input, interpret, is_by, keyword_of
from basisfit.formula.levels import learn_levels
from basisfit.formula.literals import EPOCH, days_of, spelled_out, with_pi
from basisfit.formula.plans import remembered
from basisfit.formula.reader import FormulaReader, FormulaSource
from basisfit.formula.readings import calendar_columns, category_of, columns_read, is_level_test
from basisfit.formula.rules import Levels
from basisfit.formula.smooths import with_by_factors, with_surfaces
from basisfit.formula.source import numeric_expression
from basisfit.formula.syntax import Node, parse
from basisfit.formula.terms import Coding, Factors, Terms, codings, expand
from basisfit.io.cells.kinds import NotNumbers, without_category
from basisfit.io.cells.numbers import is_number
from basisfit.io.clusters import cluster_names
from basisfit.io.columns import CATEGORY, Coded, Kind
from basisfit.io.levels.labels import MISSING
from basisfit.io.memory.frames import FrameTable
from basisfit.io.options import ReadOptions
from basisfit.io.rows import TIME, X_STD, Labels
from basisfit.io.table import Table
from basisfit.model.noise import CONSTANT_NOISE, Varying
from basisfit.model.specification import RowOptions, Specification


class Bound(NamedTuple):
    spec: Specification  # With its basis, and that of the noise's terms.
    source: FormulaSource


class _Expressions(NamedTuple):
    """All that is computed from a table's columns."""

    inputs: list[Node]
    targets: list[Node]
    side: dict[str, Node]
    offset: Node | None

    @property
    def nodes(self) -> list[Node]:
        return [*self.inputs, *self.targets, *self.side.values(), *filter(None, [self.offset])]

    def spelled_out(
        self, table: Table, origin: str | None = None, labels: dict[Node, str] | None = None
    ) -> "_Expressions":
        spell = partial(spelled_out, table=table, origin=origin, labels=labels)
        return _Expressions(
            list(map(spell, self.inputs)),
            list(map(spell, self.targets)),
            {name: spell(node) for name, node in self.side.items()},
            self.offset and spell(self.offset),
        )

    def as_text(self) -> dict[str, Any]:
        """The reader's fields."""
        return {
            "inputs": tuple(map(str, self.inputs)),
            "targets": tuple(map(str, self.targets)),
            "side": {name: str(node) for name, node in self.side.items()},
            "offset": self.offset and str(self.offset),
        }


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


def _has_dated_knots(node: Node) -> bool:
    knots = keyword_of(node, "knots")
    return knots is not None and any(part.kind == "string" for part in knots.walk())


def parsed(formula: Any) -> Node:
    if not isinstance(formula, str):
        raise BasisfitError(
            f'The formula is a {type(formula).__name__}; give text such as "y ~ x", then the data.'
        )
    return parse(formula)


@dataclass(frozen=True, eq=False)
class _Plan:
    """All that follows from a formula, the options, and the names and kinds of a table's columns."""

    spec: Specification
    reader: FormulaReader
    mean: _RightSide
    noise: _RightSide | None
    written: _Expressions
    kept: _Expressions
    label_of: dict[Node, str]

    def model(self, levels: dict[str, Levels], origin: str | None) -> Specification:
        basis = self.mean.basis(levels, self.label_of, origin)
        spec = self.spec._replace(basis=basis, intercept=self.mean.terms.intercept)
        if self.noise and spec.noise:
            varying = Varying(self.noise.basis(levels, self.label_of, origin))
            spec = spec._replace(noise=spec.noise._replace(varying=varying))
        return spec

    @cached_property
    def of_numbers(self) -> Specification:
        return self.model({}, None)


def bind(
    formula: str,
    table: Table,
    spec: Specification,
    given: RowOptions,
    by: Sequence[str] = (),
    aside: Sequence[str] = (),
    *,
    with_effects: bool = False,
) -> Bound:
    """Columns that the options name are, like the targets, no part of `.`."""
    parsed(formula)
    arguments = (formula, spec, given, tuple(by), tuple(aside), with_effects)
    # Other options may hold the user's arrays, which must not be kept.
    options = (*given, spec.noise, spec.criterion, spec.bounds, spec.through)
    is_text = all(each is None or isinstance(each, str) for each in options)
    plan = remembered(_plan, table, arguments) if is_text else _plan(table, *arguments)
    source = FormulaSource(
        table,
        plan.reader,
        given.weights,
        given.y_std,
        with_targets=True,
        fitting=True,
        side=plan.reader.side_names,
        by=by,
    )
    source.settle_keys(first=len(by))
    effects = learn_effects(source)
    learn_levels(source)
    learned = source.reader
    if learned.levels or learned.origin:
        factors = [*plan.mean.factors, *(plan.noise.factors if plan.noise else ())]
        levels = _with_baselines(factors, learned)
        tested = _tested_levels(plan.kept.nodes, learned)
        kept = plan.written.spelled_out(table, learned.origin, tested)
        source.with_reader(levels=levels, **kept.as_text())
        spec = plan.model(levels, learned.origin)
    else:
        spec = plan.of_numbers
    source.with_reader(notes=table.notes, paths=table.paths)
    return Bound(spec if effects is None else spec._replace(effects=effects), source)


def _plan(
    table: Table,
    formula: str,
    spec: Specification,
    given: RowOptions,
    by: Sequence[str],
    aside: Sequence[str],
    with_effects: bool,
) -> _Plan:
    refuse_foreign(parsed(formula), table)
    left, right = with_pi(parsed(formula), table).children
    right, effects = without_effects(right, left)
    if effects is not None:
        effects.check(spec, given, one_fit=with_effects)
    targets = _targets(left)
    # A column may be named like arithmetic, as "1/x" is.
    texts = [text for text in (given.weights, given.y_std) if isinstance(text, str)]
    reserved = [*by, *aside, *named_columns(spec, given)]
    reserved += [text for text in texts if text in table.names]
    reserved += effects.columns if effects else ()
    terms, offset = _without_offsets(_terms(table, left, right, reserved), right)
    if effects is not None and not effects.random:  # They hold a constant, whatever is written.
        terms = terms._replace(intercept=True)
        spec = spec._replace(intercept=True)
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
    written = _Expressions(inputs, targets, side, offset)
    kept = written.spelled_out(table)
    kinds = _numeric_kinds(kept.nodes, table)
    for each in filter(None, (mean, noise)):
        each.check_periods(kinds)
        each.check_knots(kinds)
    reader = FormulaReader(
        formula=formula.strip(),
        labels=Labels(
            _labels(inputs), _labels(targets), given.y_std is not None, given.missing == "raise"
        ),
        kinds=kinds,
        levels={},
        origin=None,
        weights=next(
            (text for text in (given.weights, given.y_std) if isinstance(text, str)), None
        ),
        options=table.options.lasting(),
        series=ar1.by if ar1 and isinstance(ar1.by, str) else None,
        effects=effects and effects.unlearned(table),
        **kept.as_text(),
    )
    return _Plan(spec, reader, mean, noise, written, kept, label_of)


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
    refuse_foreign(right, table)
    right = with_pi(right, table)
    for node in right.walk():
        if node.kind == "dot":
            raise node.error("Name each column that the noise varies with.")
    for node in _columns(right):
        _found(node, table)
    return _RightSide.of(expand(right, [])._replace(intercept=True), table)


def _without_offsets(terms: Terms, right: Node) -> tuple[Terms, Node | None]:
    """The other terms, and the sum of the offsets."""
    if not (written := [node for node in right.walk() if node.is_call("offset")]):
        return terms, None
    calls = [term[0] for term in terms.terms if len(term) == 1 and term[0] in written]
    for node in written:
        if node not in calls or len(node.children) != 1:
            raise node.error(
                "offset() takes one value, and is added as a term of its own, as in "
                "y ~ x + offset(z). To subtract it, write + offset(-z)."
            )
    parts = tuple(checked_input(call.children[0]) for call in calls)
    total = Node("sum", "+" * len(parts), parts, right.source, parts[0].start)
    others = [term for term in terms.terms if term[0] not in calls or len(term) > 1]
    return terms._replace(terms=others), total if len(parts) > 1 else parts[0]


def _level_of(name: str, value: Node, reader: FormulaReader) -> str:
    """The fit's own spelling of a level that the formula names."""
    labels = reader.levels[name].labels
    text = value.text if value.kind == "string" else str(value)
    place = reader.indexes[name].find(text, "exact")
    if place is None or place == MISSING:
        raise value.error(
            f"No fitted row of {name!r} has this level. Its levels are {listing(labels, 20)}."
        )
    return labels[place]


def _tested_levels(nodes: list[Node], reader: FormulaReader) -> dict[Node, str]:
    tests = (part for node in nodes for part in node.walk() if is_level_test(part))
    return {t: _level_of(str(category_of(t.children[0])), t.children[1], reader) for t in tests}


def _with_baselines(factors: list[Node], reader: FormulaReader) -> dict[str, Levels]:
    """The level that C(g, ref=) names goes first, in every term, as after R's relevel()."""
    levels = dict(reader.levels)
    baselines: dict[str, str] = {}
    for node in factors:
        if (name := category_of(node)) and (reference := keyword_of(node, "ref")):
            label = _level_of(name, reference, reader)
            if baselines.setdefault(name, label) != label:
                raise reference.error(f"{name!r} has the baseline {baselines[name]!r} already.")
            labels = tuple(dict.fromkeys([label, *levels[name].labels]))
            levels[name] = levels[name]._replace(labels=labels)
    return levels


def _numeric_kinds(nodes: list[Node], table: Table) -> dict[str, Kind]:
    columns = columns_read(nodes, as_levels=False)
    for column in calendar_columns(nodes):
        if table.kind(table.find(column.text)).name != "date":
            raise column.error(
                f"The column {column.text!r} does not hold dates. Use it as it is, or say how its "
                "dates are written with date_format= (--date-format)."
            )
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
    if node.kind == "name" and table.kind(table.find(node.text)).name == "text":
        return Factor(None, (node.inside("C"),))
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
            "and numbers are needed here. Text can stand as a category among the terms, or be "
            'compared with a level in quotes, as in I(g == "b").'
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
