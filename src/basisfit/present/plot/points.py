"""The rows that a picture shows: few enough to draw, however many there are."""

from contextlib import suppress
from functools import partial
from math import ceil
from typing import NamedTuple

import numpy as np

from basisfit.errors import BasisfitError
from basisfit.inference.statistics import Statistics
from basisfit.io.reader import AnyData
from basisfit.io.rows import Block, Rows, spread_out
from basisfit.solve.solution import Solution

MOST_POINTS = 5000


class Points(NamedTuple):
    block: Block
    total: int  # The rows that these stand for.


def points_of(
    fit: Statistics, x: AnyData | None, y: AnyData | None, data: AnyData | None
) -> Points:
    """Those given, or else the fit's own sample. A loaded fit has none."""
    if x is not None and data is not None:
        raise BasisfitError("Both x and data were given. Give one.")
    x = data if x is None else x
    if x is None:
        if y is not None:
            raise BasisfitError("x is missing. Pass both x and y.")
        nothing = Block(np.empty((0, len(fit.inputs))), np.empty((0, len(fit.targets))))
        return Points(fit.internals.summary.sample or nothing, fit.n)
    if y is None and fit.formula is None:
        y = data  # Its columns are matched by name.
    reader = fit.internals.reader
    thinned = partial(_thinned, fit.internals.solution)
    with np.errstate(all="ignore"):
        if reader.weights is not None and (fit.noise.is_classical or fit.internals.m_loss):
            with suppress(BasisfitError):  # The table need not have the fit's weights.
                return reader.read_again(x, y, None, None).fold(thinned, _merged)
        return reader.read(x, y, targets=True).fold(thinned, _merged)


def _thinned(solution: Solution, rows: Rows) -> Points:
    chosen = spread_out(rows.count, MOST_POINTS)
    effects = solution.effects
    block = effects.removed(rows, chosen, solution.working) if effects else rows.clean(chosen)
    return Points(block, len(block.x) if rows.count <= MOST_POINTS else rows.count)


def _merged(first: Points, second: Points) -> Points:
    total = first.total + second.total
    shares = [
        block.take(spread_out(len(block.x), ceil(MOST_POINTS * count / max(total, 1))))
        for block, count in (first, second)
    ]
    return Points(Block.join(shares), total)
