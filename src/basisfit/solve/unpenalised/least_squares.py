"""Least squares from the QR factors: b = R⁻¹ Q'y, with covariance R⁻¹ R⁻ᵀ at unit noise."""

from collections.abc import Callable

import numpy as np

from basisfit.io.rows import Block
from basisfit.model.conversion import to_user
from basisfit.numerics.linalg import norms
from basisfit.solve.covariance import CovarianceFactor
from basisfit.solve.solution import Solution
from basisfit.solve.unpenalised import refine
from basisfit.solve.unpenalised.minimum_norm import find_undetermined, shorten
from basisfit.solve.unpenalised.rank import find_rank
from basisfit.summary.summary import Summary


def least_squares(summary: Summary, read_rows: Callable[[], Block] | None = None) -> Solution:
    """`read_rows` is called only for a small fit whose last digits are in doubt."""
    rank = find_rank(summary)
    conversion = to_user(summary.design)
    working = rank.root.dot(rank.reduced.targets)  # On small matrices, twice as quick as @.
    coef = conversion.dot(working)
    coef[0] += summary.offset
    coef_root = conversion.dot(rank.root)
    rss = rank.reduced.residual_ss.copy()
    independent = rank.root.shape[1]
    # Wide rows are met exactly already, and shortening would round away any further digits.
    is_wide = rank.pivoted is not None and independent == summary.tally.n
    if read_rows is not None and refine.is_small(summary) and independent and not is_wide:
        iterate = refine.Iterate(working, coef, rss)
        sensitivity = norms(coef_root, 1)[:, None]
        shortfalls = refine.shortfall(rank, iterate, sensitivity)
        if not all(each <= 1 for each in shortfalls):
            block = read_rows()
            shortfalls = refine.corrected(
                summary, rank, block, iterate, coef_root, sensitivity, shortfalls
            )
        if not all(each <= 1 for each in shortfalls):
            refine.refine(summary, rank, block, iterate, sensitivity, np.array(shortfalls))
    undetermined = None
    if rank.pivoted is not None:
        working, coef = shorten(summary, rank.pivoted, rank.lengths, conversion, working, coef)
        undetermined = find_undetermined(summary, rank.pivoted, rank.lengths, conversion)
    return Solution(
        summary=summary,
        working=working,
        covariance=CovarianceFactor(rank.root),
        coef=coef,
        coef_covariance=CovarianceFactor(coef_root),
        rss=rss,
        rank=independent,
        dof=summary.tally.n - independent,
        undetermined=undetermined,
    )
