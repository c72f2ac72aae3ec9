"""The summaries of many groups, each centred on its own rows."""

from collections import Counter, defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property, reduce

import numpy as np

from basisfit.errors import BasisfitError
from basisfit.io.rows import Tally
from basisfit.model.conversion import shifted_by
from basisfit.model.design import Design
from basisfit.model.model import Model
from basisfit.model.nodes import Nodes
from basisfit.numerics import EPSILON, TINY, Array
from basisfit.numerics.stacked import inflations, inverted, triangles_by_group
from basisfit.summary.summary import EXACT_FIT_ROUNDINGS, MAX_ENTRIES, Reduced, Summary
from basisfit.summary.thresholds import GROUP_INFLATION

ARRAYS = ("factors", "centres", "tallies", "ranges")  # A stack has these for each group.
N, DROPPED, WEIGHT, LOG_WEIGHT = range(4)  # The columns of `tallies`, as in a `Tally`.


@dataclass
class Stack:
    """Each array has a row for each of `keys`.

    A factor is of [working columns, targets]. It has a row for each working column, and then one with
    the root of each target's residual sum of squares.
    """

    model: Model
    keys: list[Hashable]
    factors: Array
    centres: Array  # Of the variables, then the targets' offsets.
    tallies: Array
    ranges: Array  # (groups, 2, inputs)
    ungrouped: int = 0  # Rows dropped for a missing group.
    compiled: bool = False  # Its rows were worth compiling for, so its merges are too.

    @property
    def counts(self) -> Array:
        """Of each group's usable rows."""
        return self.tallies[:, N]

    @property
    def dropped(self) -> Array:
        return self.tallies[:, DROPPED]

    @property
    def weights(self) -> Array:
        """The sum of each group's."""
        return self.tallies[:, WEIGHT]

    @property
    def variables(self) -> int:
        return sum(self.model.piece_widths)

    @property
    def offsets(self) -> Array:
        return self.centres[:, self.variables :]

    @cached_property
    def roots(self) -> Array:
        """The inverse of each group's factor of the working columns."""
        return inverted(self.factors[:, :-1, : self.model.width].transpose(1, 2, 0))

    @cached_property
    def inflation(self) -> Array:
        """For each group, an upper bound of 1 / (least singular value) of its unit columns."""
        return inflations(self.factors[:, :-1, : self.model.width], self.roots)

    @property
    def residual_ss(self) -> Array:
        return np.square(self.factors[:, -1, self.model.width :])

    def total_squares(self, *, centred: bool = True) -> Array:
        """As `Summary.total_squares`."""
        model = self.model
        targets = self.factors[:, :, model.width :]
        total = np.square(targets[:, model.intercept :]).sum(axis=1)
        if model.intercept and not centred:
            total += np.square(targets[:, 0] + self.factors[:, :1, 0] * self.offsets)
        return total

    def rounding_squares(self) -> Array:
        """As `Summary.rounding_squares`."""
        roundings = (EXACT_FIT_ROUNDINGS * EPSILON) ** 2
        return np.maximum(roundings * self.total_squares(centred=False), TINY)

    def doubtful(self) -> Array:
        """The groups whose products may have lost digits that their own Leja nodes would keep.

        A stack takes all of a group's powers about one centre, which suits only evenly spread rows.
        """
        if self.model.layout.is_flat:
            return np.empty(0, np.intp)
        return np.flatnonzero((self.inflation > GROUP_INFLATION) & (self.counts > 2))

    def summary(self, group: int) -> Summary:
        model = self.model
        width = model.width
        factor = self.factors[group]
        centres = self.centres[group]
        n, dropped, weight, log_weight = self.tallies[group].tolist()
        nodes = {
            variable: Nodes(
                [float(centres[variable])] * (degree + 1), [1.0] * (degree + 1), [1.0] * degree
            )
            for variable, degree in model.layout.curved.items()
        }
        design = Design(model, centres[: self.variables], nodes)
        reduced = Reduced(
            factor[:width, :width],
            factor[:width, width:],
            np.square(factor[width:, width:]).sum(axis=0),
        )
        tally = Tally(int(n), int(dropped), weight, log_weight)
        return Summary(design, reduced, centres[self.variables :], tally, None, self.ranges[group])

    def taken(self, groups: Array) -> "Stack":
        if len(groups) == len(self.keys) and (np.diff(groups) == 1).all():
            return self
        arrays = {name: getattr(self, name).take(groups, axis=0) for name in ARRAYS}
        return replace(self, keys=list(map(self.keys.__getitem__, groups.tolist())), **arrays)

    def renamed(self, keys: list[Hashable]) -> "Stack":
        """Groups that now share a key are merged, and the rows of those with None are dropped."""
        if keys is self.keys or keys == self.keys:
            return self
        layers: defaultdict[int, list[int]] = defaultdict(list)  # No key is twice in one.
        seen: Counter[Hashable] = Counter()
        for group, key in enumerate(keys):
            seen[key] += 1
            layers[0 if key is None else seen[key]].append(group)
        lost = int(self.tallies[layers.pop(0, []), N : DROPPED + 1].sum())
        whole = replace(self, keys=keys)
        parts = [whole.taken(np.array(layer, np.intp)) for layer in [*layers.values()] or [[]]]
        return replace(reduce(Stack.merge, parts), ungrouped=self.ungrouped + lost)

    def merge(self, other: "Stack") -> "Stack":
        position = {key: group for group, key in enumerate(self.keys)}
        theirs = np.array([position.setdefault(key, len(position)) for key in other.keys], np.intp)
        check_stack_size(len(position), *self.factors.shape[1:])
        new = other.taken(np.flatnonzero(theirs >= len(self.keys)))
        merged = replace(self, keys=list(position))
        for name in ARRAYS:
            setattr(merged, name, np.concatenate([getattr(self, name), getattr(new, name)]))
        merged.ungrouped += other.ungrouped
        merged.compiled |= other.compiled
        shared = np.flatnonzero(theirs < len(self.keys))
        both = theirs[shared]
        added = other.taken(shared)
        mine = self.taken(both)
        tallies = mine.tallies + added.tallies
        share = (added.weights / np.maximum(tallies[:, WEIGHT], TINY))[:, None]
        between = mine.centres + share * (added.centres - mine.centres)
        centres = np.where(share < 1, between, added.centres)
        stacked = np.concatenate([mine._recentred(centres), added._recentred(centres)], axis=1)
        _, height, size = stacked.shape
        groups = np.repeat(np.arange(len(both)), height)
        merged.factors[both] = triangles_by_group(
            stacked.reshape(-1, size), groups, len(both), self.model.width, compiled=merged.compiled
        )
        merged.centres[both] = centres
        merged.tallies[both] = tallies
        merged.ranges[both, 0] = np.minimum(mine.ranges[:, 0], added.ranges[:, 0])
        merged.ranges[both, 1] = np.maximum(mine.ranges[:, 1], added.ranges[:, 1])
        return merged

    def _recentred(self, centres: Array) -> Array:
        width = self.model.width
        moves = centres - self.centres
        factors = self.factors.copy()
        factors[:, :, width:] -= factors[:, :, :1] * moves[:, None, self.variables :]
        factors[:, :, :width] = factors[:, :, :width] @ shifted_by(self.model, moves)
        return factors


def check_stack_size(groups: int, height: int, size: int) -> None:
    if (entries := groups * height * size) > MAX_ENTRIES:
        raise BasisfitError(
            f"{groups:,} groups of {size:,} columns need {entries * 8 / 1e9:,.1f} GB, and the "
            f"limit is {MAX_ENTRIES * 8 / 1e9:.1f} GB. Use a smaller model or fewer groups."
        )
