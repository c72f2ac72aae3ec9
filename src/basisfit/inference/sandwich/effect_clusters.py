"""The rows of a sandwich beside fixed effects, and their degrees of freedom as fixest counts them."""

from collections.abc import Hashable
from dataclasses import replace
from functools import partial

import numpy as np

from basisfit.io.rows import Grouping, Mapped, Rows, Source
from basisfit.numerics import Array
from basisfit.solve.effects.found import Effects
from basisfit.solve.effects.rows import has_any
from basisfit.solve.solution import Solution

_FIRST_ROWS = 10_000  # These show at once that most factors are not nested.


def counted_as_in_fixest(solution: Solution, source: Source, ways: int) -> tuple[Solution, Source]:
    """Effects that are nested in the clusters cost no degrees of freedom.

    A singleton has no residual, so it is no row of its cluster. All of them go into one more
    cluster, which is not to be counted.
    """
    effects = solution.effects
    assert effects is not None and effects.singleton_slots is not None
    lone = np.zeros(len(effects.counts), bool)
    lone[effects.singleton_slots.astype(int)] = True
    absorbed = effects.absorbed - effects.singletons
    counted = absorbed
    if (nested := _nested(effects, source, ways, lone)).any():
        levels = np.array(effects.levels()) - [lone[span].sum() for span in effects.terms.spans]
        counted = min(absorbed, int((levels - 1)[~nested].sum()))
    if effects.singletons:
        source = Mapped(source, partial(_set_aside, lone), source.labels)
    return replace(solution, dof=solution.dof + absorbed - counted), source


def _set_aside(lone: Array, rows: Rows) -> Rows:
    assert rows.slots is not None
    alone = has_any(lone, rows.slots)
    groups = (
        Grouping(np.where(alone, np.intp(len(keys)), codes), [*keys, None])
        for codes, keys in rows.groups
    )
    return replace(rows, groups=tuple(groups))


def _nested(effects: Effects, source: Source, ways: int, lone: Array) -> Array:
    """For each factor, whether each of its levels lies within one cluster, in either way."""
    nested = np.ones((ways, len(effects.names)), bool)
    owners = np.full((ways, len(effects.counts)), -1, np.int32)
    numbers: list[dict[Hashable, int]] = [{} for _ in range(ways)]
    earlier = None
    for rows in source.batches():
        assert rows.slots is not None
        kept = np.zeros(rows.count, bool)
        kept[rows.kept()] = True
        if effects.singletons:
            kept &= ~has_any(lone, rows.slots)
        for way, (codes, keys) in enumerate(rows.groups[:ways]):
            if earlier is not None:  # The first batch's codes serve as the clusters' numbers.
                known = numbers[way] = numbers[way] or {k: i for i, k in enumerate(earlier[way])}
                codes = np.array([*(known.setdefault(key, len(known)) for key in keys), -1])[codes]
            for factor in np.flatnonzero(nested[way]):
                nested[way, factor] = _agree(owners[way], rows.slots[factor][kept], codes[kept])
        earlier = earlier or [keys for _, keys in rows.groups]
        if not nested.any():
            break
    return np.logical_or.reduce(nested)


def _agree(owners: Array, slots: Array, clusters: Array) -> bool:
    """Whether each slot keeps to one cluster, which `owners` then holds."""
    for part in (slice(_FIRST_ROWS), slice(_FIRST_ROWS, None)):
        before = owners.copy()
        owners[slots[part]] = clusters[part]
        if ((before != owners) & (before >= 0)).any() or (
            owners[slots[part]] != clusters[part]
        ).any():
            return False
    return True
