"""The exact minimum: of all the rows at once if they are few, and otherwise by pooling."""

from dataclasses import replace
from operator import add
from typing import NamedTuple

import numpy as np

from basisfit.io.rows import Block, Source
from basisfit.io.sampling import sample_of
from basisfit.numerics import Array
from basisfit.solve.methods.quantile import pooling
from basisfit.solve.methods.quantile.frame import OrthonormalBasis
from basisfit.solve.methods.quantile.pooling import Minimum
from basisfit.solve.solution import Solution


class QuantileFit(NamedTuple):
    """An exact minimum, in the frame of a least-squares fit."""

    guide: Solution
    frame: OrthonormalBasis
    minimum: Minimum
    sample: Block
    functions: Array  # This and the rest are of the sample.
    residuals: Array  # Weighted, and 0 on the curve.
    rounding: float

    @property
    def edf(self) -> float:
        return self.guide.edf

    def free_rows(self) -> Array:
        """A mask without the rows that the curve meets only because it was fitted to them."""
        free = np.full(len(self.residuals), True)
        free[np.flatnonzero(self.residuals == 0)[: round(self.edf)]] = False
        return free

    def solution(self) -> Solution:
        working = self.frame.root @ self.minimum.coef[:, None]
        return replace(self.guide, working=working)


def exact_curve(guide: Solution, source: Source, q: float, weight: float = 1.0) -> QuantileFit:
    """With the columns and the penalty of `guide`, whose rows had the further factor `weight`."""
    frame = OrthonormalBasis.of(guide, weight)
    count = guide.summary.tally.n
    size = pooling.sample_size(count, len(frame.start), q)
    minimum = None
    while minimum is None:
        if size < count and len(frame.start):
            sample = _sample(source, guide, size)
            if len(sample.x):
                minimum = pooling.by_pooling(frame, source, sample, count, q)
            size *= 2
        else:
            sample = Block.join(source.fold(lambda rows: [rows.clean()], add))
            minimum = pooling.of_block(frame, sample, q)
    columns, targets = frame.working_rows(sample)
    functions = frame.functions(columns)
    residuals = targets - functions @ minimum.coef
    rounding = frame.rounding(sample, pooling.typical_size(residuals))
    residuals[np.abs(residuals) <= rounding] = 0.0
    return QuantileFit(
        guide, frame, minimum, sample, functions, residuals, float(np.median(rounding))
    )


def _sample(source: Source, guide: Solution, size: int) -> Block:
    tally = guide.summary.tally
    return sample_of(source, size * (tally.n + tally.dropped) // tally.n).clean()
