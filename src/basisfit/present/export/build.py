"""A fit as one tree for each target, in the centred form that `predict` itself uses."""

from collections import Counter, defaultdict
from functools import reduce
from math import prod
from typing import NamedTuple

import numpy as np

from basisfit.bases.base import Feature, SummedFeature
from basisfit.bases.category import Category
from basisfit.bases.expression import (
    Argument,
    Choice,
    Equations,
    Expression,
    Lookup,
    Number,
    call,
    plus,
    product,
    shifted,
    total,
)
from basisfit.formula.reader import as_formula_reader
from basisfit.formula.syntax import Node
from basisfit.inference.statistics import Statistics
from basisfit.numerics.linalg import norms
from basisfit.present.export.powers import plain_coefficients
from basisfit.present.export.variables import arguments_of, input_expression
from basisfit.solve.solution import Solution

_ROUNDING = 3e-14  # What shortened numbers may cost, relative to the fitted values' size.
_CURVE_HEIGHT = 4  # The most that a curve's height counts for, relative to the same.
_DEEPEST_NEST = 24  # Parsers limit the depth of brackets.
_SAFE_SCALE = 1e100


class _Factor(NamedTuple):
    """(variable - node) * scale."""

    variable: int
    node: float
    scale: float


class _Home(NamedTuple):
    """Where a variable comes from: a feature of some inputs, or with no feature an input itself."""

    feature: Feature | None
    inputs: tuple[int, ...]


_Term = tuple[tuple[_Factor, ...], float]


def fit_arguments(fit: Statistics) -> list[Argument]:
    reader = as_formula_reader(fit.internals.reader)
    return list(arguments_of(reader, _input_nodes(fit) + reader.offset_nodes).values())


def build(fit: Statistics, targets: list[int], *, for_reading: bool = False) -> Equations:
    """An equation `for_reading` is in plain powers and rounded, where that is safe."""
    reader = as_formula_reader(fit.internals.reader)
    arguments = {argument.name: argument for argument in fit_arguments(fit)}
    inputs = [input_expression(node, arguments) for node in _input_nodes(fit)]
    offsets = [input_expression(node, arguments) for node in reader.offset_nodes]

    def expression(k: int) -> Expression:
        builder = _Builder(fit.internals.solution, k, inputs)
        coef = plain_coefficients(fit.internals, k) if for_reading else None
        terms = builder.expression() if coef is None else builder.in_powers(coef)
        return reduce(plus, offsets, terms)

    return Equations(
        tuple(arguments.values()),
        {fit.targets[k]: expression(k) for k in targets},
        reader.day_zero(),
    )


def _input_nodes(fit: Statistics) -> list[Node]:
    reader = as_formula_reader(fit.internals.reader)
    nodes = dict(zip(reader.labels.inputs, reader.input_nodes, strict=True))
    return [nodes[name] for name in fit.internals.model.inputs]


class _Builder:
    """One target's equation, nested by a multivariate form of Horner's rule."""

    def __init__(self, solution: Solution, target: int, inputs: list[Expression]) -> None:
        summary = solution.summary
        self.design = summary.design
        self.inputs = inputs
        self.working = solution.working[:, target]
        self.offset = float(summary.offset[target])
        model = self.design.model
        self.homes = [(_Home(None, (i,)), 0) for i in range(len(inputs))] + [
            (_Home(feature, tuple(used)), index)
            for feature, used in model.features
            for index in range(feature.size)
        ]
        low, high = summary.ranges()
        self.spans = (high - low).tolist()
        columns = summary.reduced.factor / np.sqrt(summary.tally.weight)
        self.fitted_rms = float(np.hypot.reduce(columns @ self.working, initial=0.0))
        size = float(np.hypot.reduce(norms(columns, 0) * self.working, initial=0.0))
        # The more that terms cancel, the more digits count. Only an intercept centres the fit.
        self.tolerance = _ROUNDING * self.fitted_rms / size if size and model.intercept else 0.0

    def expression(self) -> Expression:
        layout = self.design.model.layout
        factors: dict[int, tuple[_Factor, ...]] = {layout.constant: ()}
        for (column, parent, variable, _), node, scale in zip(
            layout.steps.tolist(), self.design.shifts.tolist(), self.design.scales, strict=True
        ):
            factors[column] = (*factors[parent], _Factor(variable, node, float(scale)))
        terms = [
            (tuple(sorted(factors[column], key=self._depth)), coefficient)
            for column, coefficient in enumerate(self.working.tolist())
        ]
        constant = sum(coefficient for rest, coefficient in terms if not rest) + self.offset
        varying = self._parts([term for term in terms if term[0]], 1.0)
        return total([Number(constant, _ROUNDING * self.fitted_rms), *varying])

    def in_powers(self, coef: list[float]) -> Expression:
        return self._powers(list(zip(self.design.model.monomials, coef, strict=True)))

    def _powers(self, terms: list[tuple[tuple[int, ...], float]]) -> Expression:
        """Each term is its variables and its coefficient. Every feature is a category."""
        parts = []
        levels: dict[_Home, dict[int, list[tuple[tuple[int, ...], float]]]] = {}
        for variables, coefficient in terms:
            level = next((each for each in variables if self.homes[each][0].feature), None)
            if level is None:
                factors = (
                    call("power", self.inputs[i], Number(float(n))) if n > 1 else self.inputs[i]
                    for i, n in Counter(variables).items()
                )
                parts.append(product(Number(coefficient), *factors))
                continue
            home, index = self.homes[level]
            rest = tuple(each for each in variables if each != level)
            levels.setdefault(home, {}).setdefault(index, []).append((rest, coefficient))
        lookups = (
            self._lookup(home, {index: self._powers(rest) for index, rest in branches.items()})
            for home, branches in levels.items()
        )
        return total([*parts, *lookups])

    def _depth(self, factor: _Factor) -> int:
        """Categories go outermost, to be looked up once; splines innermost, to add up to a curve."""
        feature = self.homes[factor.variable][0].feature
        return isinstance(feature, SummedFeature) - bool(feature and feature.is_categorical)

    def _parts(self, terms: list[_Term], scale: float) -> list[Expression]:
        """Expressions that add up to the terms times `scale`, with shared factors taken out."""
        constant = 0.0
        groups: dict[tuple[_Factor, ...], list[_Term]] = defaultdict(list)
        levels: dict[_Home, dict[int, list[_Term]]] = defaultdict(lambda: defaultdict(list))
        curves: dict[_Home, dict[int, float]] = defaultdict(lambda: defaultdict(float))
        for factors, coefficient in terms:
            if not factors:
                constant += coefficient * scale
                continue
            home, index = self.homes[factors[0].variable]
            if home.feature and home.feature.is_categorical:
                levels[home][index].append((factors[1:], coefficient))
            elif isinstance(home.feature, SummedFeature) and len(factors) == 1:
                curves[home][index] += coefficient * scale
            else:
                shared = _DEEPEST_NEST if len(factors) > _DEEPEST_NEST else 1
                groups[factors[:shared]].append((factors[shared:], coefficient))
        return [
            *(self._product(shared, rest, scale) for shared, rest in groups.items()),
            *(self._curve(home, weights) for home, weights in curves.items()),
            *(
                self._lookup(
                    home, {i: total(self._parts(rest, scale)) for i, rest in branches.items()}
                )
                for home, branches in levels.items()
            ),
            Number(constant, self.tolerance * abs(constant)),
        ]

    def _product(self, shared: tuple[_Factor, ...], rest: list[_Term], scale: float) -> Expression:
        # Scales are powers of two, so the coefficients absorb them exactly unless they overflow.
        joined = scale * prod(factor.scale for factor in shared)
        if 1 / _SAFE_SCALE < joined < _SAFE_SCALE:
            return product(total(self._parts(rest, joined)), *map(self._centred, shared))
        scaled = (product(self._centred(factor), Number(factor.scale)) for factor in shared)
        return product(total(self._parts(rest, scale)), *scaled)

    def _centred(self, factor: _Factor) -> Expression:
        home, index = self.homes[factor.variable]
        inputs = [self.inputs[i] for i in home.inputs]
        if home.feature is None:
            return shifted(inputs[0], factor.node, self.tolerance * self.spans[factor.variable])
        if isinstance(home.feature, SummedFeature):
            return self._curve(home, {index: 1.0})
        value = home.feature.expression(index, inputs, self.tolerance)
        return shifted(value, factor.node, self.tolerance * abs(factor.node))

    def _curve(self, home: _Home, weights: dict[int, float]) -> Expression:
        spline = home.feature
        assert isinstance(spline, SummedFeature)
        return spline.summed(
            [weights.get(index, 0.0) for index in range(spline.size)],
            [self.inputs[i] for i in home.inputs],
            _CURVE_HEIGHT * self.fitted_rms,
        )

    def _lookup(self, home: _Home, branches: dict[int, Expression]) -> Expression:
        category = home.feature
        operand = self.inputs[home.inputs[0]]
        assert isinstance(category, Category)
        levels = operand.levels if isinstance(operand, Argument) else category.levels
        labels = levels[-category.size :]  # A baseline level has no column.
        found = {labels[i]: branch for i, branch in branches.items()}
        if isinstance(operand, Argument):
            return Lookup(operand, tuple(found.items()))
        every = ((int(level), found.get(level, Number(0.0))) for level in levels)
        return Choice(operand, tuple(every))
