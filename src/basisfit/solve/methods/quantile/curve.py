"""The exact minimum: of all the rows at once if they are few, and otherwise by pooling."""

from dataclasses import replace
from operator import add
from typing import NamedTuple

import numpy as np

from basisfit.io.rows import Block, Source
from basisfit.io.sampling import sample_of
from basisfit.numerics import Array
from basisfit.solve.methods.quantile import pooling
from basisfit.solve.methods.quantile.basis import OrthonormalBasis
from basisfit.solve.methods.quantile.pooling import Minimum
from basisfit.solve.solution import Solution


class QuantileFit(NamedTuple):
    """An exact minimum, with the columns and the penalty of a least-squares fit."""

    ls_fit: Solution
    basis: OrthonormalBasis
    minimum: Minimum
    sample: Block
    functions: Array  # This and the rest are of the sample.
    residuals: Array  # Weighted, and 0 on the curve.
    rounding: float

    @property
    def edf(self) -> float:
        return self.ls_fit.edf

    def free_rows(self) -> Array:
        """A mask without the rows that the curve meets only because it was fitted to them."""
        free = np.full(len(self.residuals), True)
        free[np.flatnonzero(self.residuals == 0)[: round(self.edf)]] = False
        return free

    def solution(self) -> Solution:
        working = self.basis.root @ self.minimum.coef[:, None]
        return replace(self.ls_fit, working=working)


def exact_curve(ls_fit: Solution, source: Source, q: float, weight: float = 1.0) -> QuantileFit:
    """With the columns and the penalty of `ls_fit`, whose rows had the further factor `weight`."""
    basis = OrthonormalBasis.of(ls_fit, weight)
    count = ls_fit.summary.tally.n
    size = pooling.sample_size(count, len(basis.start), q)
    minimum = None
    while minimum is None:
        if size < count and len(basis.start):
            sample = _sample(source, ls_fit, size)
            if len(sample.x):
                minimum = pooling.by_pooling(basis, source, sample, count, q)
            size *= 2
        else:
            sample = Block.join(source.fold(lambda rows: [rows.clean()], add))
            minimum = pooling.of_block(basis, sample, q)
    columns, targets = basis.working_rows(sample)
    functions = basis.functions(columns)
    residuals = targets - functions @ minimum.coef
    rounding = basis.rounding(sample, pooling.typical_size(residuals))
    residuals[np.abs(residuals) <= rounding] = 0.0
    return QuantileFit(
        ls_fit, basis, minimum, sample, functions, residuals, float(np.median(rounding))
    )


def _sample(source: Source, ls_fit: Solution, size: int) -> Block:
    tally = ls_fit.summary.tally
    return sample_of(source, size * (tally.n + tally.dropped) // tally.n).clean()
