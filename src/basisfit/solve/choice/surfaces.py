"""Enough knots in each direction of a surface."""

from collections import defaultdict
from functools import reduce
from math import prod

import numpy as np

from basisfit.bases.base import Basis, Names, Survey
from basisfit.bases.cyclic import Cyclic
from basisfit.bases.surface import ROWS_PER_FUNCTION, Surface, enlarged
from basisfit.bases.surface_penalty import Modes
from basisfit.io.rows import spread_out
from basisfit.numerics import Array
from basisfit.solve.solution import Solution

_MOST_COLUMNS = 1000  # Of one surface, with its copies for levels.
_GROWTH = 1.5
_LEAST_GROWTH = 1.2  # Of the columns. Less is not worth another pass.
_ROUGHEST_MODES = 2
_CROWDED = 0.5  # The share of the roughest modes that the penalty may keep.
_PROBE_ROWS = 2000
_PROBE_REACH = 4  # The fastest wave that is looked for, in multiples of the size.
_PROBE_ACROSS = 4  # The slow waves in another direction that multiply it.
_PROBE_LIMIT = 25  # A squared z score, which one in ten thousand surfaces passes by chance.


def with_finer_surfaces(asked: Basis, solution: Solution, survey: Survey) -> Basis | None:
    """The fit's basis with more functions in each direction that limits a surface of open size."""
    model = solution.summary.design.model
    open_inputs = {name for leaf, on in asked.leaves(model.scope) if leaf.can_grow() for name in on}
    finer: dict[tuple[Basis, Names], Basis] = {}
    for (surface, used), variables in zip(model.features, model.feature_variables, strict=True):
        names = tuple(model.inputs[i] for i in used)
        if not isinstance(surface, Surface) or open_inputs.isdisjoint(names):
            continue
        kept, copies = _kept_shares(surface, variables, solution)
        crowded = [_GROWTH * size * _is_crowded(kept, i) for i, size in enumerate(surface.shape)]
        wanted = np.max(
            [surface.shape, crowded, _for_missed_waves(surface, used, solution)], axis=0
        )
        most = min(_MOST_COLUMNS, solution.summary.tally.n / ROWS_PER_FUNCTION) / copies
        while wanted.prod() > most and (wanted > surface.shape).any():
            wanted = np.maximum(wanted - 1, surface.shape)
        larger = enlarged(surface, wanted.astype(int).tolist(), names, survey)
        if prod(larger.shape) >= _LEAST_GROWTH * prod(surface.shape):
            finer[surface, names] = larger
    if not finer:
        return None
    return model.basis.mapped(model.scope, lambda leaf, on: finer.get((leaf, on), leaf))


def _kept_shares(surface: Surface, variables: range, solution: Solution) -> tuple[Array, int]:
    """The most of each mode that any term or target keeps, and the number of the surface's copies."""
    model = solution.summary.design.model
    first = int(not surface.with_constant)
    matrix = reduce(np.kron, (Modes.of(each).matrix for each in surface.margins))[first:, first:]
    root, gains, seen = solution.smoother()
    gains = np.ones((root.shape[1], 1)) if gains is None else gains
    kept = np.zeros(prod(surface.shape))
    count = 0
    for term, columns in zip(model.terms, model.term_columns, strict=True):
        copies = defaultdict(list)
        for column, monomial in enumerate(term.columns, columns.start):
            others = tuple(v for v in monomial if v not in variables)
            if len(others) == len(monomial) - 1:
                copies[others].append(column)
        shares = [
            ((matrix @ root[own]) * np.linalg.solve(matrix.T, seen[own])) @ gains
            for own in copies.values()
        ]
        if shares:
            kept[first:] = np.maximum(kept[first:], np.mean(shares, axis=0).max(axis=1))
            count += len(shares)
    return kept.reshape(surface.shape), max(count, 1)


def _is_crowded(kept: Array, direction: int) -> bool:
    roughest = np.moveaxis(kept, direction, 0)[-_ROUGHEST_MODES:]
    return bool(roughest.mean(axis=0).max() > _CROWDED)


def _for_missed_waves(surface: Surface, used: list[int], solution: Solution) -> list[float]:
    """The size that each direction needs for a wave in the residuals that is too fast for its knots.

    Such a wave passes for noise, so the penalty gives no sign of it.
    """
    summary = solution.summary
    sizes = [0.0] * len(used)
    if summary.sample is None:
        return sizes
    rows = summary.sample.take(spread_out(len(summary.sample.x), _PROBE_ROWS))
    residuals = rows.y - summary.offset - summary.design.columns(rows.x) @ solution.working
    if rows.weights is not None:
        residuals *= np.sqrt(rows.weights)[:, None]
    waves = [
        np.cos(np.pi * np.outer(share, np.arange(_PROBE_REACH * size)))
        for share, size in zip(_positions(surface, rows.x[:, used]), surface.shape, strict=True)
    ]
    for i, size in enumerate(surface.shape):
        slow = np.hstack([each[:, :_PROBE_ACROSS] for j, each in enumerate(waves) if j != i])
        probes = (slow[:, :, None] * residuals[:, None]).reshape(len(slow), -1)
        scores = np.square(waves[i].T @ probes) / (np.square(waves[i]).T @ np.square(probes))
        strongest = np.nan_to_num(scores).max(axis=1)
        if strongest.max() > _PROBE_LIMIT:
            sizes[i] = _GROWTH * max(size, int(strongest.argmax()))
    return sizes


def _positions(surface: Surface, x: Array) -> list[Array]:
    """Each input on the scale from 0 to 1 on which its knots are even."""
    positions = []
    for values, margin in zip(x.T, surface.margins, strict=True):
        breaks = margin.breakpoints()
        within = values % margin.period if isinstance(margin, Cyclic) else values
        positions.append(np.interp(within, breaks, np.linspace(0, 1, len(breaks))))
    return positions
