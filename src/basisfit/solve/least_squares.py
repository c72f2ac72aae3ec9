"""The unpenalised fit."""

from collections.abc import Callable

from basisfit.io.rows import Block
from basisfit.model.conversion import to_user
from basisfit.numerics.linalg import norms
from basisfit.solve import refine
from basisfit.solve.covariance import CovarianceFactor
from basisfit.solve.minimum_norm import find_undetermined, shorten
from basisfit.solve.rank import find_rank
from basisfit.solve.solution import Solution
from basisfit.summary.summary import Summary


def least_squares(summary: Summary, read_rows: Callable[[], Block] | None = None) -> Solution:
    """`read_rows` is called only for a small fit whose last digits are in doubt."""
    rank, conversion = find_rank(summary), to_user(summary.design)
    working = rank.root @ rank.reduced.targets
    coef, coef_root, rss = (
        conversion @ working,
        conversion @ rank.root,
        rank.reduced.residual_ss.copy(),
    )
    coef[0] += summary.offset
    if read_rows is not None and refine.is_small(summary) and rank.root.shape[1]:
        estimate, sensitivity = refine.Estimate(working, coef, rss), norms(coef_root, 1)[:, None]
        lacking = refine.shortfall(rank, estimate, sensitivity)
        if not lacking.max() <= 1:
            refine.refine(summary, rank, read_rows(), estimate, sensitivity, lacking)
    undetermined = None
    if rank.pivoted is not None:
        working, coef = shorten(summary, rank.pivoted, rank.lengths, conversion, working, coef)
        undetermined = find_undetermined(summary, rank.pivoted, rank.lengths, conversion)
    count = rank.root.shape[1]
    spreads = CovarianceFactor(rank.root), CovarianceFactor(coef_root)
    return Solution(
        summary,
        working,
        spreads[0],
        coef,
        spreads[1],
        rss,
        count,
        summary.tally.n - count,
        0.0,
        undetermined,
    )
