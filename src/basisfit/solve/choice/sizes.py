"""The degrees and counts marked "auto", chosen one at a time until none changes."""

from functools import partial
from typing import NamedTuple

import numpy as np

from basisfit.bases.base import Basis, Names, Survey
from basisfit.errors import BasisfitError, warn
from basisfit.model.model import Model, model_of
from basisfit.numerics import Array
from basisfit.solve.choice.criteria import Scores, tie_margin
from basisfit.solve.choice.pinning import Pinning
from basisfit.solve.choice.selection import Selection, Trials
from basisfit.solve.choice.widening import excess_variance, widening
from basisfit.solve.problem import Problem, Solver
from basisfit.solve.solution import Solution
from basisfit.solve.unpenalised.nested import nested_path
from basisfit.summary.summary import Summary

_WIDEST = 600  # Columns that the open sizes may add together.
_FIRST_COUNT = 3  # Which of its candidates a count starts from.
_MOST_SWEEPS = 5
_FEWEST_SIZES = 3  # That a limit on the columns leaves to any slot.

Slot = tuple[Basis, Names]  # The same basis on the same inputs has one size wherever it appears.
Sizes = dict[Slot, int]


class _Ladder(NamedTuple):
    """One slot's sizes, each with its model and a summary that holds that model's columns."""

    name: str
    slot: Slot
    sizes: list[int]
    models: list[Model]
    wholes: list[Summary]


class _Choice(NamedTuple):
    size: int
    trials: Trials
    excess_variance: Array
    remark: str | None


def open_slots(basis: Basis, scope: Names) -> dict[Slot, list[int]]:
    """The sizes to try, in rising order."""
    return {
        (leaf, names): sizes
        for leaf, names in basis.leaves(scope)
        if (sizes := leaf.auto_sizes(names))
    }


def with_sizes(basis: Basis, scope: Names, sizes: Sizes) -> Basis:
    return basis.mapped(
        scope,
        lambda leaf, names: leaf.sized(sizes[leaf, names]) if (leaf, names) in sizes else leaf,
    )


def candidates(
    basis: Basis, scope: Names, intercept: bool, survey: Survey | None
) -> dict[Slot, list[int]]:
    """`open_slots`, without the sizes that the rows could not place or that cost too much."""
    slots = open_slots(basis, scope)
    for (leaf, names), sizes in slots.items():
        if not leaf.is_nested and survey is not None:
            sample = survey.sample(names)
            limit = min(len(np.unique(sample, axis=0)) - 1, len(sample) * 2 // 3)
            sizes[:] = [size for size in sizes if size <= limit] or sizes[:1]
        elif not intercept and not sizes[0]:  # Degree 0 could leave no column at all.
            del sizes[0]

    def width(end: int) -> int:
        return with_sizes(
            basis, scope, {slot: sizes[end] for slot, sizes in slots.items()}
        ).estimated_width(scope)

    # Products of open terms multiply their widths, so the largest sizes give way.
    while (
        slots
        and width(-1) - width(0) > _WIDEST
        and len(longest := max(slots.values(), key=len)) > _FEWEST_SIZES
    ):
        longest.pop()
    return slots


def largest_model(basis: Basis, scope: Names, intercept: bool) -> Model:
    """For one pass: with each "auto" degree at its highest, so that it holds all the lower ones."""
    sizes = {slot: each[-1] for slot, each in candidates(basis, scope, intercept, None).items()}
    return model_of(with_sizes(basis, scope, sizes), scope, intercept)


def refuse_open_counts(basis: Basis, scope: Names) -> None:
    if not all(leaf.is_nested for leaf, _ in open_slots(basis, scope)):
        raise BasisfitError(
            'An "auto" count tries other functions for each size, which needs the rows again. Give '
            'a generous count, and solve with penalty="auto".'
        )


def search_sizes(problem: Problem, solver: Solver) -> tuple[Summary, Selection]:
    """Coordinate descent over the open sizes. Gives the summary for the winners."""
    basis = problem.spec.basis
    criterion = problem.criterion
    slots = candidates(basis, problem.scope, problem.spec.intercept, problem.data.survey)
    largest = {slot: each[-1] for slot, each in slots.items() if slot[0].is_nested}
    for (leaf, names), size in largest.items():
        if _is_straight(leaf, size):
            warn(
                f"The search stopped at degree 1: degree 2 on {len(names):,} inputs has too many "
                "columns to try. Write the degree, or let fewer inputs curve."
            )

    def model(sizes: Sizes) -> Model:
        return problem.data.model(with_sizes(basis, problem.scope, sizes))

    sizes = {
        slot: each[min(1 if slot[0].is_nested else _FIRST_COUNT, len(each) - 1)]
        for slot, each in slots.items()
    }
    known: dict[Model, Summary] = {}
    choices: dict[Slot, _Choice] = {}
    settled = 0
    for slot in list(slots) * _MOST_SWEEPS:
        leaf, names = slot
        trials = [sizes | {slot: size} for size in slots[slot]]
        # With every nested size at its largest, one summary holds all the smaller ones.
        wholes = [model(each | largest) for each in trials]
        if new := [whole for whole in dict.fromkeys(wholes) if whole not in known]:
            known |= zip(new, problem.data.summaries(new), strict=True)
        name = leaf.size_name + (f" on {', '.join(names)}" if len(slots) > 1 else "")
        ladder = _Ladder(
            name, slot, slots[slot], list(map(model, trials)), [known[w] for w in wholes]
        )
        choices[slot] = choice = _choose(problem, solver, ladder)
        settled = settled + 1 if sizes[slot] == choice.size else 1
        sizes[slot] = choice.size
        if settled >= len(slots):
            break
    criterion.whole = model(sizes | largest)
    selection = Selection(
        criterion=criterion.name,
        trials=tuple(each.trials for each in choices.values()),
        widening=widening([each.excess_variance for each in choices.values()]),
        remarks=tuple(each.remark for each in choices.values() if each.remark),
    )
    return known[criterion.whole].restricted(model(sizes)), selection


def _choose(problem: Problem, solver: Solver, ladder: _Ladder) -> _Choice:
    """The best size among those that the rows pin down."""
    name, (leaf, names), sizes, models, wholes = ladder
    scores = _assess(problem, solver, models, wholes)
    losses = scores.losses.sum(axis=1)
    if not (losses < np.inf).any():
        raise problem.criterion.cannot_apply(wholes[0])

    def solved(index: int) -> Solution:
        problem.criterion.whole = wholes[index].design.model
        return solver.run(wholes[index].restricted(models[index]), problem).trial()

    smallest = int(np.argmax(losses < np.inf))
    pinning = Pinning(wholes[-1], names, partial(solved, smallest))
    best = favourite = _first_least(losses)
    while not (best == smallest or _is_straight(leaf, sizes[best]) or pinning.holds(solved(best))):
        losses[best] = np.inf
        best = _first_least(losses)
    remark = None
    if best != favourite:
        remark = f"Passed over {name} {sizes[favourite]}: the rows do not pin that curve down between them"
    elif best == len(sizes) - 1 or (leaf.is_nested and len(sizes) <= _FEWEST_SIZES):
        remark = f"The search stopped at {name} {sizes[-1]}; write a larger one to try it"
    fixed = len(problem.spec.through or ())
    excess = excess_variance(scores, best, wholes[best].tally, problem.known_variance, fixed)
    return _Choice(sizes[best], _record(name, np.array(sizes), scores, best), excess, remark)


def _first_least(losses: Array) -> int:
    return int(np.argmax(losses <= losses.min() + tie_margin(losses.min())))


def _is_straight(leaf: Basis, size: int) -> bool:
    return leaf.size_name == "degree" and size == 1


def _assess(problem: Problem, solver: Solver, models: list[Model], wholes: list[Summary]) -> Scores:
    criterion = problem.criterion
    criterion.whole = wholes[0].design.model
    shared = wholes[0] is wholes[-1] and not problem.spec.is_penalised(problem.scope)
    if shared and (
        additions := _additions(models, criterion.whole)
    ):  # One decomposition serves all.
        path = partial(nested_path, additions=additions, variance=problem.known_variance)
        return criterion.assess(wholes[0], path)
    parts = []
    for model, whole in zip(models, wholes, strict=True):
        criterion.whole = whole.design.model
        parts.append(solver.run(whole.restricted(model), problem).scores())
    return Scores.stacked(parts)


def _additions(models: list[Model], whole: Model) -> list[Array] | None:
    """The working columns of `whole` that each model adds; None if they are not simply some of them."""
    place = {factors: column for column, factors in enumerate(whole.layout.column_factors)}
    additions = []
    seen: set[int] = set()
    for model in models:
        columns = {place.get(factors, -1) for factors in model.layout.column_factors}
        if -1 in columns or not seen <= columns:
            return None
        additions.append(np.array(sorted(columns - seen), np.intp))
        seen = columns
    return additions


def _record(name: str, values: Array, scores: Scores, best: int) -> Trials:
    """Leaves out sizes that could not be scored, or that add nothing that the rows can tell apart."""
    chosen = np.zeros(scores.losses.shape, bool)
    chosen[best] = True
    shown = scores.losses.max(axis=1) < np.inf
    shown[1:] &= (np.diff(scores.losses, axis=0) != 0).any(axis=1) | chosen[1:, 0]
    return scores.taken(shown).as_trials(name, values[shown], chosen[shown])
