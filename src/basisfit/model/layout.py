"""Which working column stands in for each of the user's columns.

Raw powers of calendar years are nearly parallel. So x^e is replaced by the Newton product
(x - z0)(x - z1)…, with nodes z taken from the data. That spans the same space only where the lower
powers are in the model too; elsewhere some factors stay anchored at zero. Either way, each working
column is an earlier one times (variable - node) * scale, which is one `Step`.
"""

from collections import Counter
from collections.abc import Sequence
from itertools import product
from math import prod
from typing import NamedTuple

import numpy as np

from basisfit.bases.base import Monomial
from basisfit.errors import BasisfitError

ANCHORED = -1
_MAX_EXPANSION = 5_000_000

_Factors = tuple[tuple[int, int], ...]  # (variable, level) pairs


class Step(NamedTuple):
    column: int
    parent: int
    variable: int
    level: int  # Which of the variable's nodes, or ANCHORED.


class Run(NamedTuple):
    """Steps with one parent, on adjacent columns and variables: one array operation."""

    steps: slice
    columns: slice
    parent: int
    piece: int
    variables: slice
    scaled: bool


class Layout:
    """Columns past `width` are scratch: parents that the model itself does not have.

    `fixed` variables are mostly 0, and are never shifted so that they stay so.
    """

    def __init__(
        self, monomials: Sequence[Monomial], piece_widths: Sequence[int], fixed: set[int]
    ) -> None:
        self.width = len(monomials)
        self.fixed = fixed
        self.column_degrees = [len(monomial) for monomial in monomials]
        powers = [Counter(monomial) for monomial in monomials]
        if sum(prod(e + 1 for e in each.values()) for each in powers) > _MAX_EXPANSION:
            raise BasisfitError(
                f"The model's {self.width:,} columns hold products of too high an order to expand. "
                "Use a lower degree, or fewer inputs in each product."
            )
        self.curved: dict[int, int] = {}  # The highest power of each variable that has one above 1.
        for each in powers:
            self.curved |= {
                v: e for v, e in each.items() if e > self.curved.get(v, 1) and v not in fixed
            }
        present = set(monomials)
        self.column_factors = [_newton_factors(each, present, fixed) for each in powers]
        steps = self._plan(list(self.column_factors))
        self.steps = np.array(steps, dtype=np.int64).reshape(-1, 4)
        self.variables = self.steps[:, 2].copy()
        self.anchored = np.flatnonzero(self.steps[:, 3] == ANCHORED)
        self.curved_steps = [(i, s) for i, s in enumerate(steps) if s.variable in self.curved]
        self.is_flat = max(self.column_degrees) <= 1
        # Each variable's piece, and its position there.
        self.homes = [(piece, i) for piece, width in enumerate(piece_widths) for i in range(width)]
        self.runs = self._group(steps)
        self._expand(steps, monomials)

    def reads_only(self, inputs: int) -> bool:
        """Whether the variables are just the inputs, all used: a bad input then spoils a column."""
        return set(self.variables.tolist()) == set(range(inputs))

    def _plan(self, columns: list[_Factors]) -> list[Step]:
        place = {factors: column for column, factors in reversed(list(enumerate(columns)))}
        for factors in columns[: self.width]:
            for length in range(len(factors)):
                if factors[:length] not in place:
                    place[factors[:length]] = len(columns)
                    columns.append(factors[:length])
        self.total_width = len(columns)
        self.constant = place[()]
        by_depth = sorted(enumerate(columns), key=lambda item: len(item[1]))
        return [Step(column, place[f[:-1]], *f[-1]) for column, f in by_depth if f]

    def _group(self, steps: list[Step]) -> list[Run]:
        homes = self.homes
        keys = [
            (s.parent, homes[s.variable][0], s.column - i, s.variable - i)
            for i, s in enumerate(steps)
        ]
        starts = [i for i, key in enumerate(keys) if i == 0 or key != keys[i - 1]]
        runs = []
        for start, stop in zip(starts, [*starts[1:], len(steps)], strict=False):
            first = steps[start]
            length = stop - start
            piece, offset = homes[first.variable]
            scaled = any(step.variable in self.curved for step in steps[start:stop])
            columns = slice(first.column, first.column + length)
            variables = slice(offset, offset + length)
            runs.append(Run(slice(start, stop), columns, first.parent, piece, variables, scaled))
        return runs

    def _expand(self, steps: list[Step], monomials: Sequence[Monomial]) -> None:
        """Plan the multiplying out of every working column into the user's columns.

        Values 0 and 1 are the numbers 0 and 1. Each (step, a, b) in `expansion` appends the value
        scale * (values[a] - node * values[b]). Each (user column, working column, index) in
        `entries` says where a value belongs.
        """
        self.expansion: list[tuple[int, int, int]] = []
        support: dict[int, dict[Monomial, int]] = {self.constant: {(): 1}}
        for number, step in enumerate(steps):
            lower = support[step.parent]
            raised = {tuple(sorted((*term, step.variable))): at for term, at in lower.items()}
            same = {} if step.level == ANCHORED else lower
            support[step.column] = {}
            for term in raised | same:
                support[step.column][term] = len(self.expansion) + 2
                self.expansion.append((number, raised.get(term, 0), same.get(term, 0)))
        first = {monomial: column for column, monomial in reversed(list(enumerate(monomials)))}
        self.entries = [
            (column if term == monomial else first[term], column, index)
            for column, monomial in enumerate(monomials)
            for term, index in support[column].items()
        ]
        self.entry_arrays = tuple(np.array(self.entries).T.copy())


def _newton_factors(powers: Counter[int], present: set[Monomial], fixed: set[int]) -> _Factors:
    """Shift each factor whose multiplying out gives only columns that the model has."""
    floors = dict(powers)
    for variable in powers:
        while floors[variable] and variable not in fixed:
            choices = [
                [(v,) * (floors[v] - 1)]
                if v == variable
                else [(v,) * e for e in range(floors[v], powers[v] + 1)]
                for v in powers
            ]
            if not all(sum(parts, ()) in present for parts in product(*choices)):
                break
            floors[variable] -= 1
    return tuple(
        (variable, max(level, ANCHORED))
        for variable, power in powers.items()
        for level in range(-floors[variable], power - floors[variable])
    )
