"""Enough knots in each direction of a surface."""

from math import prod

import numpy as np

from basisfit.bases.base import Basis, Names, Survey
from basisfit.bases.cyclic import Cyclic
from basisfit.bases.surface import ROWS_PER_FUNCTION, Surface, enlarged
from basisfit.bases.surface_penalty import Modes
from basisfit.io.rows import spread_out
from basisfit.numerics import Array
from basisfit.numerics.linalg import column_squares
from basisfit.solve.choice.knots import copies_of
from basisfit.solve.solution import Solution

_MOST_COLUMNS = 1000  # Of one surface, with its copies for levels.
_EXACT = 1e-20  # Of the total sum of squares. What is left is rounding, where any mode stands out.
_GROWTH = 1.5
_LEAST_GROWTH = 1.2  # Of the columns. Less is not worth another pass.
_ROUGHEST_ONE_IN = 3  # The share of a direction's modes that count as its roughest.
_CROWDED = 1.5  # Their sum of squares, over the noise variance times the effective parameters.
_PROBE_ROWS = 2000
_PROBE_REACH = 4  # The fastest wave that is looked for, in multiples of the size.
_PROBE_ACROSS = 4  # The slow waves in another direction that multiply it.
_PROBE_LIMIT = 25  # A squared z score, which one in ten thousand surfaces passes by chance.


def with_finer_surfaces(asked: Basis, solution: Solution, survey: Survey) -> Basis | None:
    """The fit's basis with more functions in each direction that limits a surface of open size."""
    model = solution.model
    open_inputs = {name for leaf, on in asked.leaves(model.scope) if leaf.can_grow() for name in on}
    if (solution.rss <= _EXACT * solution.summary.total_squares()).all():
        return None
    finer: dict[tuple[Basis, Names], Basis] = {}
    for (surface, used), variables in zip(model.features, model.feature_variables, strict=True):
        names = tuple(model.inputs[i] for i in used)
        if not isinstance(surface, Surface) or open_inputs.isdisjoint(names):
            continue
        if not len(copies := copies_of(model, variables)):
            continue
        crowded = _GROWTH * _crowded(surface, copies, solution) * surface.sizes
        missed = _for_missed_waves(surface, used, solution)
        wanted = np.maximum(np.maximum(crowded, missed), surface.sizes)
        most = min(_MOST_COLUMNS, solution.summary.tally.n / ROWS_PER_FUNCTION) / len(copies)
        while wanted.prod() > most and (wanted > surface.sizes).any():
            wanted = np.maximum(wanted - 1, surface.sizes)
        larger = enlarged(surface, wanted.astype(int).tolist(), names, survey)
        if prod(larger.sizes) >= _LEAST_GROWTH * prod(surface.sizes):
            finer[surface, names] = larger
    if not finer:
        return None
    return model.basis.mapped(model.scope, lambda leaf, on: finer.get((leaf, on), leaf))


def _crowded(surface: Surface, copies: Array, solution: Solution) -> Array:
    """Whether each direction's roughest modes hold more of the fit than all its noise amounts to.

    What lies beyond the knots' reach is then likely to matter too.
    """
    factor = solution.summary.reduced.factor
    model = solution.model
    first = int(not surface.with_constant)
    weights = np.pad(solution.working[copies], ((0, 0), (first, 0), (0, 0)))
    weights = weights.reshape(len(copies), *surface.sizes, -1)
    # Leaving out the first function moves each part by a constant, which these columns take up.
    plain = [0] * model.intercept + [
        column
        for term, columns in zip(model.terms, model.term_columns, strict=True)
        if not model.is_smooth(term)
        for column in range(columns.start, columns.stop)
    ]
    others = np.linalg.qr(factor[:, plain]).Q
    noise = np.maximum(solution.rss, solution.summary.rounding_squares()) / solution.dof
    limit = _CROWDED * noise * solution.column_edf()[copies.ravel()].sum(axis=0)
    crowded = []
    for axis, margin in enumerate(surface.margins, start=1):
        modes = Modes.of(margin).matrix
        roughest = slice(-(len(modes) // _ROUGHEST_ONE_IN), None)
        projection = np.linalg.inv(modes)[:, roughest] @ modes[roughest]
        rough = np.moveaxis(np.tensordot(projection, weights, (1, axis)), 0, axis)
        rough = rough.reshape(len(copies), -1, weights.shape[-1])
        rough = rough[:, first:] - first * rough[:, :1]
        fitted = factor[:, copies.ravel()] @ rough.reshape(copies.size, -1)
        crowded.append((column_squares(fitted - others @ (others.T @ fitted)) > limit).any())
    return np.array(crowded)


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
        for share, size in zip(_positions(surface, rows.x[:, used]), surface.sizes, strict=True)
    ]
    for i, size in enumerate(surface.sizes):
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
