"""How the rows link the levels: connected sets, which decide the rank of D, and singletons."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from basisfit.numerics import Array
from basisfit.numerics.threads import spans
from basisfit.solve.effects.incidence import Incidence
from basisfit.solve.effects.rows import has_any

_LEAST_SPAN_ROWS = 1 << 16
_ROWS_PER_LEVEL = 8  # About as many as link up levels that are drawn at random.


class Link(NamedTuple):
    """A factor against an earlier one. In each connected set, one effect is redundant."""

    partner: int
    number: int  # Of sets.
    sets: Array  # Of each slot of those two factors; -1 for other slots, and for empty ones.


def links_of(incidence: Incidence) -> list[Link]:
    """For each factor but the first, that with the most sets (Abowd, Creecy and Kramarz, 2002)."""
    return [
        max((_link(incidence, each, own) for each in range(own)), key=lambda link: link.number)
        for own in range(1, len(incidence.spans))
    ]


def _link(incidence: Incidence, partner: int, own: int) -> Link:
    """Each of the partner's levels joins every level that it meets to one of them, its anchor."""
    from scipy.sparse.csgraph import connected_components

    span = incidence.spans[own]
    used = incidence.counts[span] > 0
    anchors = np.zeros(incidence.size, np.int32)
    for slots, _ in incidence:
        anchors[slots[partner]] = slots[own] - span.start
    sets = np.arange(len(used))
    length = max(_LEAST_SPAN_ROWS, _ROWS_PER_LEVEL * len(used))
    blocks = (slots[:, rows] for slots, _ in incidence for rows in spans(slots.shape[1], length))
    for slots in blocks:
        one = sets[anchors[slots[partner]]]
        other = sets[slots[own] - span.start]
        if (apart := one != other).any():
            edges = np.ones(np.count_nonzero(apart)), (one[apart], other[apart])
            sets = connected_components(sparse.csr_array(edges, (len(used),) * 2), False)[1][sets]
        if not np.ptp(sets[used]):
            break
    distinct, sets[used] = np.unique(sets[used], return_inverse=True)
    found = np.full(incidence.size, -1)
    found[span] = sets
    found[incidence.spans[partner]] = sets[anchors[incidence.spans[partner]]]
    found[incidence.counts == 0] = -1
    return Link(partner, len(distinct), found)


class Singletons(NamedTuple):
    """Rows that are alone in a level, or become so once others are set aside (Correia, 2015)."""

    slots: Array  # A mask of the levels that have only such rows.
    rows: int


def singletons_of(incidence: Incidence) -> Singletons:
    counts = incidence.counts.copy()
    emptied = np.zeros(incidence.size, bool)
    rows = 0
    while (alone := counts == 1).any():
        for slots, _ in incidence:
            found = np.flatnonzero(has_any(alone, slots))
            found = found[~has_any(emptied, slots[:, found])]
            np.subtract.at(counts, slots[:, found].ravel(), 1)
            rows += len(found)
        emptied |= alone
    return Singletons((counts == 0) & (incidence.counts > 0), rows)
