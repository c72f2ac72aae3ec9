"""Least squares for every model in a growing sequence of columns, from one QR factorisation.

With the columns in the order of their addition, a model of rank r keeps the first r entries of Q'y.
The squares of the others add to its residual sum of squares. Pivoting stays within each addition.
"""

from collections.abc import Sequence

import numpy as np
import scipy.linalg

from basisfit.numerics import Array
from basisfit.numerics.linalg import column_squares, nonzero, norms, solve_upper
from basisfit.solve.choice.evidence import g_prior_evidence
from basisfit.solve.choice.path import ShrinkagePath
from basisfit.solve.unpenalised.rank import TOLERANCE
from basisfit.summary.summary import Summary


def nested_path(
    summary: Summary, additions: Sequence[Array], variance: Array | None
) -> ShrinkagePath:
    """Candidate i is the least-squares fit on the columns of the first i + 1 additions."""
    factor, targets, residual_ss = summary.reduced
    lengths = nonzero(norms(factor, 0))
    unit = factor / lengths
    scores = targets.copy()
    basic: list[int] = []
    ranks = []
    for added in additions:
        rank = len(basic)
        if len(added) and rank < len(unit):
            rotation, triangle, order = scipy.linalg.qr(
                unit[rank:, added], pivoting=True, check_finite=False
            )
            unit[rank:] = rotation.T @ unit[rank:]
            scores[rank:] = rotation.T @ scores[rank:]
            basic += added[order[: (np.abs(triangle.diagonal()) > TOLERANCE).sum()]].tolist()
        ranks.append(len(basic))
    rank = len(basic)
    root = np.zeros((len(lengths), rank))
    root[basic] = solve_upper(unit[:rank, basic], np.eye(rank)) / lengths[basic, None]
    kept = (np.arange(rank)[:, None] < ranks).astype(np.float64)
    residual_ss = residual_ss + column_squares(scores[rank:])
    path = ShrinkagePath(
        summary,
        lambda columns: columns @ root,
        scores[:rank],
        residual_ss,
        kept=kept,
        lost=1 - kept,
    )
    rss = path.rss()
    explained = np.maximum(summary.total_squares() - rss, 0.0)
    intercept = summary.design.model.intercept
    counts = np.array(ranks)[:, None]
    evidence = g_prior_evidence(rss, explained, counts, summary.tally, intercept, variance)
    return path._replace(evidence=evidence)
