"""What a formula asks of a table, settled from the names and kinds of its columns alone."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from basisfit.bases.base import Basis, Names
from basisfit.errors import BasisfitError, listing
from basisfit.formula import arithmetic
from basisfit.formula.dialects import refuse_foreign
from basisfit.formula.effects import without_effects
from basisfit.formula.factors import checked_input, keyword_of
from basisfit.formula.literals import spelled_out, with_pi
from basisfit.formula.reader import FormulaReader
from basisfit.formula.readings import calendar_columns, category_of, columns_read, is_level_test
from basisfit.formula.right_side import RightSide, data_columns, input_label
from basisfit.formula.rules import Levels
from basisfit.formula.source import numeric_expression
from basisfit.formula.syntax import Node, parse
from basisfit.formula.terms import Terms, expand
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


def parsed(formula: Any) -> Node:
    if not isinstance(formula, str):
        raise BasisfitError(
            f'The formula is a {type(formula).__name__}; give text such as "y ~ x", then the data.'
        )
    return parse(formula)


class _Settled(NamedTuple):
    spec: Specification  # With its basis, and that of the noise's terms.
    reader_fields: dict[str, Any]


@dataclass(frozen=True, eq=False)
class Plan:
    """All that follows from a formula, the options, and the names and kinds of a table's columns."""

    spec: Specification
    reader: FormulaReader
    mean: RightSide
    noise: RightSide | None
    written: _Expressions
    kept: _Expressions
    label_of: dict[Node, str]

    _last: list[tuple[object, _Settled]] = field(default_factory=list)

    def settled(self, table: Table, learned: FormulaReader) -> _Settled:
        """Once the levels and the first date are known. A loop over tables often repeats them."""
        key = (learned.levels, learned.origin)
        for earlier, settled in self._last:
            if earlier == key:
                return settled
        factors = [*self.mean.factors, *(self.noise.factors if self.noise else ())]
        levels = _with_baselines(factors, learned)
        tested = _tested_levels(self.kept.nodes, learned)
        basis = self.mean.basis(levels, self.label_of, learned.origin)
        spec = self.spec._replace(basis=basis, intercept=self.mean.terms.intercept)
        if self.noise and spec.noise:
            varying = Varying(self.noise.basis(levels, self.label_of, learned.origin))
            spec = spec._replace(noise=spec.noise._replace(varying=varying))
        fields = {}
        if learned.levels or learned.origin:
            kept = self.written.spelled_out(table, learned.origin, tested)
            fields = {"levels": levels, **kept.as_text()}
        self._last[:] = [(key, _Settled(spec, fields))]
        return _Settled(spec, fields)


def plan_of(
    table: Table,
    formula: str,
    spec: Specification,
    given: RowOptions,
    by: Sequence[str],
    aside: Sequence[str],
    with_effects: bool,
) -> Plan:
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
    mean = RightSide.of(terms._replace(intercept=terms.intercept and spec.intercept), table)
    inputs = mean.inputs
    for node in set(targets) & set(inputs):
        raise node.error(f"{node} is both a target and an input. Take it out of the terms.")
    varying, ar1, _ = spec.noise or CONSTANT_NOISE
    noise = _noise_terms(varying, table)
    label_of = dict(zip(inputs, _labels(inputs), strict=True))
    side = {
        input_label(node): node for node in (noise.inputs if noise else ()) if node not in label_of
    }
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
    return Plan(spec, reader, mean, noise, written, kept, label_of)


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


def _noise_terms(varying: Varying | None, table: Table) -> RightSide | None:
    if varying is None or not isinstance(varying.terms, str):
        return None
    right = parse(varying.terms, "sum")
    refuse_foreign(right, table)
    right = with_pi(right, table)
    for node in right.walk():
        if node.kind == "dot":
            raise node.error("Name each column that the noise varies with.")
    for node in data_columns(right):
        _found(node, table)
    return RightSide.of(expand(right, [])._replace(intercept=True), table)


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


def _numeric_kinds(nodes: list[Node], table: Table) -> dict[str, Kind]:
    columns = columns_read(nodes, as_levels=False)
    for column in calendar_columns(nodes):
        if table.kind(table.find(column.text)).name != "date":
            raise column.error(
                f"The column {column.text!r} does not hold dates. Use it as it is, or say how its "
                "dates are written with date_format= (--date-format)."
            )
    return {name: _numeric_kind(column, table) for name, column in columns.items()}


def _targets(left: Node) -> list[Node]:
    if left.kind == "sum" and "-" in left.text:
        raise left.error(f"On the left, + lists several targets. For arithmetic, write I({left}).")
    return list(dict.fromkeys(map(checked_input, left.children if left.kind == "sum" else [left])))


def _terms(table: Table, left: Node, right: Node, reserved: list[str]) -> Terms:
    # `.` uses the formula's own spelling of a name, so that `. - x` removes a column headed X.
    spelling = {_found(node, table): node for side in (left, right) for node in data_columns(side)}
    taken = {_found(node, table) for node in data_columns(left)} | set(map(table.find, reserved))
    dot = next((node for node in right.walk() if node.kind == "dot"), None)
    names = [name for name in table.data_names if name not in taken] if dot else []
    return expand(
        right,
        [
            spelling.get(name, Node("name", name, (), right.source, dot.start if dot else 0))
            for name in names
        ],
    )


def _found(node: Node, table: Table) -> str:
    try:
        return table.find(node.text)
    except BasisfitError as error:
        raise node.error(str(error)) from None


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


def _labels(nodes: list[Node]) -> tuple[str, ...]:
    """Names without backticks, unless a column is named like an expression beside it."""
    labels = tuple(map(input_label, nodes))
    return labels if len(set(labels)) == len(labels) else tuple(map(str, nodes))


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
