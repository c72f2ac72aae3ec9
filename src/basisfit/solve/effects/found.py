"""What a fit keeps of its effects."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from basisfit.io.rows import Block, Rows, Selection
from basisfit.model.effects import EffectTerms
from basisfit.numerics import Array
from basisfit.solve.effects.rows import usable_rows
from basisfit.solve.noise import NoisePart


@dataclass(frozen=True, eq=False)
class Effects(NoisePart):
    """Arrays have a row for each slot. A row's mean is that of its columns less their loadings,
    plus the loadings of its targets; so it follows any coefficients.
    """

    names: tuple[str, ...]
    sizes: tuple[int, ...]
    counts: Array  # Of rows.
    loadings: Array  # The effects on each working column, then on each target.
    diagonal: Array  # With `root` and `is_exact`, the `EffectCovariance`.
    root: Array
    is_exact: bool
    total_squares: Array  # Of each target, before the effects.
    # Of fixed effects
    absorbed: int = 0  # Their rank, less one for the intercept.
    partners: tuple[int, ...] = ()  # With `sets`, each later factor's `Link`.
    sets: tuple[Array | None, ...] = ()  # None where all the levels are connected.
    singleton_slots: Array | None = None  # Those of the levels that have only singletons.
    singletons: int = 0
    # Of random intercepts
    ratios: Array | None = None  # Of each factor's variance to the noise's at weight 1.
    log_determinant: float = 0.0  # What they add to that of the rows' covariance.
    dofs: Array | None = None  # Of each coefficient.

    def __str__(self) -> str:
        return self.terms.title

    @cached_property
    def terms(self) -> EffectTerms:
        return EffectTerms(self.names, self.sizes, self.ratios is not None)

    @cached_property
    def sizes_of_loadings(self) -> Array:
        return np.abs(self.loadings).max(axis=0)

    @property
    def are_fixed(self) -> bool:
        return self.ratios is None

    def levels(self) -> list[int]:
        """How many each factor has."""
        return [int(np.count_nonzero(self.counts[span])) for span in self.terms.spans]

    def values(self, working: Array) -> Array:
        """(slots, targets) effects, at these working coefficients."""
        return self.loadings[:, len(working) :] - self.loadings[:, : len(working)] @ working

    def at(self, slots: Array) -> Array:
        """The sum of each row's loadings."""
        return sum(self.loadings.take(own, axis=0) for own in slots)  # type: ignore[return-value]

    def are_unknown(self, slots: Array) -> Array:
        """Which rows lack a level, or have one that has no fixed effect."""
        if self.are_fixed:
            return (self.counts[slots] == 0).any(axis=0)
        return (slots == np.cumsum(self.sizes)[:, None] - 1).any(axis=0)

    def are_unlinked(self, slots: Array) -> Array:
        """Which rows join levels that the data do not connect."""
        found = np.zeros(slots.shape[1], bool)
        for own, partner, sets in zip(slots[1:], self.partners, self.sets, strict=False):
            if sets is not None:
                found |= sets[own] != sets[slots[partner]]
        return found

    def leverage(self, slots: Array) -> Array:
        """The variance of the sum of each row's effects, given the coefficients, at unit noise."""
        shared = sum(self.root.take(own, axis=0) for own in slots)
        return self.diagonal[slots].sum(axis=0) + np.einsum("ij,ij->i", shared, shared)

    def removed(self, rows: Rows, selection: Selection, working: Array) -> Block:
        """The usable rows, with their effects taken from the targets."""
        block, slots = usable_rows(rows, selection)
        loadings = self.at(slots)
        width = len(working)
        moved = block._replace(y=block.y - loadings[:, width:] + loadings[:, :width] @ working)
        known = ~self.are_unknown(slots)
        return moved if known.all() else moved.take(np.flatnonzero(known))
