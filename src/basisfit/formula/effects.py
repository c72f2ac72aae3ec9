"""`| firm + year` and `(1 | g)`: taken out of a formula, checked, and their levels learned."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import prod
from typing import Any, NamedTuple

import numpy as np

from basisfit.errors import BasisfitError, no_usable_rows
from basisfit.formula.reader import FormulaSource
from basisfit.formula.slots import EffectLevels, Factor
from basisfit.formula.syntax import Node
from basisfit.io.levels.keys import grouping
from basisfit.io.levels.labels import Matching, settle
from basisfit.io.table import Batch, Table
from basisfit.model.effects import EffectTerms, title_of
from basisfit.model.noise import CONSTANT_NOISE
from basisfit.model.specification import RowOptions, Specification
from basisfit.numerics import Array

MAX_EFFECT_LEVELS = 10_000_000
_MOST_COMBINATIONS = 2**62
# Any other field of the specification must have its default.
_WORK_WITH_EFFECTS = ("basis", "intercept", "penalty", "criterion", "noise", "effects")
_CRITERIA = ("evidence", "gcv", "aic", "bic")


class Written(NamedTuple):
    """The effects, as a formula has them."""

    factors: tuple[Factor, ...]
    random: bool

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(name for factor in self.factors for name in factor))

    def refusal(self, what: str, advice: str = "Leave it out") -> BasisfitError:
        return BasisfitError(
            f"{what} cannot be combined with {title_of(self.random)}. {advice}, or write the "
            f"levels as a category, as in C({self.columns[0]})."
        )

    def check(self, spec: Specification, given: RowOptions, *, one_fit: bool) -> None:
        """Refuses each option that would read the rows without their levels."""
        if not one_fit:
            raise self.refusal("A fit for each group or window", "Use bf.lm on each")
        for name, default in Specification._field_defaults.items():
            if name not in _WORK_WITH_EFFECTS and getattr(spec, name) != default:
                raise self.refusal(f"{name}=")
        for name in ("x_std", "y_cov", *["cluster"] * self.random):
            if getattr(given, name) is not None:
                raise self.refusal(f"{name}=")
        if spec.noise not in (None, CONSTANT_NOISE):
            advice = (
                "Give weights=" if self.random else "Give cluster= for errors that allow for it"
            )
            raise self.refusal("noise=", advice)
        if not isinstance(spec.penalty, float | str) and type(spec.penalty) is not tuple:
            raise self.refusal(f"penalty=bf.{type(spec.penalty).__name__}")
        if spec.criterion not in _CRITERIA:
            advice = 'Use "evidence", "gcv", "aic" or "bic"'
            raise self.refusal(f"The criterion {spec.criterion_name!r}", advice)

    def unlearned(self, table: Table) -> EffectLevels:
        labels = dict.fromkeys(self.columns, ())
        return EffectLevels(self.factors, self.random, labels, {}, table.options.lasting(), {})


def without_effects(right: Node, left: Node) -> tuple[Node, Written | None]:
    """The other terms of a formula's right side, and its effects."""
    fixed: list[Factor] = []
    random: list[Factor] = []
    if right.kind == "absorbed":
        right, absorbed = right.children
        fixed = list(_factors(absorbed))
    signed = zip(right.text, right.children, strict=True) if right.kind == "sum" else [("+", right)]
    others = []
    for sign, term in signed:
        if term.kind != "random" or sign != "+":
            others.append((sign, term))
            continue
        varying, groups = term.children
        if (varying.kind, varying.text) != ("number", "1"):
            raise varying.error(
                "Only the intercept can vary at random, as in (1 | g). For a slope at each level, "
                "write x:C(g)."
            )
        if fixed:
            raise term.error(
                "Random intercepts cannot be combined with fixed effects after a |. Write those as "
                "categories, as in y ~ x + C(year) + (1 | g)."
            )
        random += _factors(groups)
    elsewhere = (node for term in (left, *(term for _, term in others)) for node in term.walk())
    for node in (node for node in elsewhere if node.kind == "random"):
        raise node.error("A random intercept is added as a term of its own, as in y ~ x + (1 | g).")
    if random:
        signs, terms = zip(
            ("+", replace(right, kind="number", text="1", children=())), *others, strict=True
        )
        right = replace(right, kind="sum", text="".join(signs), children=terms)
    distinct: dict[frozenset[str], Factor] = {}
    for factor in fixed or random:
        distinct.setdefault(frozenset(factor), factor)
    return right, Written(tuple(distinct.values()), bool(random)) if distinct else None


def _factors(node: Node) -> Iterator[Factor]:
    """a:b, or a^b, has a level for each combination; a/b is a + a:b."""
    if node.kind == "sum" and "-" not in node.text:
        for child in node.children:
            yield from _factors(child)
    elif node.kind == "product" and "*" not in node.text[1:]:
        for depth in range(len(node.children)):
            yield _columns(node.children[: depth + 1])
    else:
        yield _columns([node])


def _columns(nodes: Sequence[Node]) -> Factor:
    names: list[str] = []
    for node in nodes:
        is_category = (node.kind, node.text, len(node.children)) == ("call", "C", 1)
        if node.kind == "name":
            names.append(node.text)
        elif node.kind in ("colon", "power") or is_category:
            names += _columns(node.children)
        else:
            raise node.error("After a |, name columns of levels: firm + year, firm:year or a/b.")
    return tuple(dict.fromkeys(names))


def learn_effects(source: FormulaSource) -> EffectTerms | None:
    """From every row, so a level that only dropped rows have is kept, and stays empty."""
    found = source.reader.effects
    if found is None:
        return None
    names = list(found.labels)

    def labels_in(batch: Batch) -> list[Any]:
        return [grouping(column).keys for column in source.effect_columns(batch)]

    def joined(first: list[Any], second: list[Any]) -> list[Any]:
        parts = zip(names, first, second, strict=True)
        return [_limited(name, list(dict.fromkeys(one + other))) for name, one, other in parts]

    seen = zip(names, source.fold_batches(labels_in, joined), strict=True)
    labels, matchings = zip(*(_settled(source.table, *each) for each in seen), strict=True)
    levels = replace(
        found,
        labels=dict(zip(names, labels, strict=True)),
        matchings=dict(zip(names, matchings, strict=True)),
    )
    levels = replace(levels, combinations=_combinations(source, levels))
    order = sorted(levels.factors, key=levels.count, reverse=True)
    levels = replace(levels, factors=tuple(order))
    source.with_reader(effects=levels)
    return levels.terms


def _settled(table: Table, name: str, labels: list[str]) -> tuple[list[str], Matching]:
    matching, renamed = settle(table, table.find(name), _limited(name, labels), dict)
    if renamed:
        shown = dict.fromkeys(renamed.get(label, label) for label in labels)
        labels = [label for label in shown if label]
    if not labels:
        raise no_usable_rows()
    return labels, matching


def _combinations(source: FormulaSource, levels: EffectLevels) -> dict[Factor, Array]:
    crossed = [factor for factor in levels.factors if len(factor) > 1]
    if not crossed:
        return {}
    for factor in crossed:
        if prod(len(levels.labels[name]) for name in factor) > _MOST_COMBINATIONS:
            raise BasisfitError(
                f"{':'.join(factor)} has too many possible combinations. Join its columns into one."
            )

    def keys_in(batch: Batch) -> list[Array]:
        codes = levels.codes(source.effect_columns(batch), source.effect_spellings)
        found = (levels.keys(factor, codes) for factor in crossed)
        return [np.unique(keys[keys >= 0]) for keys in found]

    found = source.fold_batches(keys_in, lambda one, other: list(map(np.union1d, one, other)))
    if not all(map(len, found)):
        raise no_usable_rows()
    return {
        factor: _limited(":".join(factor), keys)
        for factor, keys in zip(crossed, found, strict=True)
    }


def _limited(name: str, levels: Any) -> Any:
    if len(levels) > MAX_EFFECT_LEVELS:
        raise BasisfitError(
            f"{name!r} has more than {MAX_EFFECT_LEVELS:,} levels, the limit for effects. "
            "If it identifies rows, leave it out of the formula."
        )
    return levels
