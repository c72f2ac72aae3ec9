"""The last digits, by iterative refinement of the seminormal equations.

    b += (R'R)⁻¹ X'W (y - X b)

The residuals and the gradient X'W (y - X b) are taken in extra precision, and R is the summary's
triangular factor (Björck 1987, Linear Algebra Appl. 88/89, 31-48).
"""

from math import inf, log2
from typing import NamedTuple

import numpy as np

from basisfit.io.rows import Block
from basisfit.model.conversion import to_user_exactly
from basisfit.numerics import EPSILON, Array, extended
from basisfit.numerics.linalg import column_squares
from basisfit.numerics.threads import spans
from basisfit.solve.unpenalised.correction import SPARE, SplitColumns
from basisfit.solve.unpenalised.rank import Rank
from basisfit.summary.summary import Summary

MAX_ENTRIES = 100_000
_MOST_TARGET_ENTRIES = 8_000_000  # Refinement holds a copy of the rows.
_WANTED_ERROR = 1e-13
_QUICK_ERROR = _WANTED_ERROR / 2
_MOST_QUICK_SHORTFALL = 64 / SPARE  # The shortfall is estimated less sharply than the error left.
_MOST_QUICK_TARGETS = 3  # It takes them one at a time.
_SPARE_BITS = 11  # These take the error from what is wanted to the last digit.
_MOST_BITS = 56
_MOST_STEPS = 12
_PAIR_ROUNDING = 1e-30  # The relative error of a residual held in two floats.


class Iterate(NamedTuple):
    """Coefficients and rss, which refinement improves in place."""

    working: Array
    coef: Array
    rss: Array


def is_small(summary: Summary) -> bool:
    """Whether the rows are few enough to refine on."""
    model = summary.design.model
    rows = summary.tally.n
    return (
        rows * max(model.width - model.intercept, 1) <= MAX_ENTRIES
        and rows * len(summary.offset) <= _MOST_TARGET_ENTRIES
    )


def shortfall(rank: Rank, iterate: Iterate, sensitivity: Array) -> list[float]:
    """For each target, the estimated relative error over the wanted one.

    `sensitivity` is how far each coefficient moves for a unit change in the targets.
    """
    squares = np.square(rank.lengths).dot(np.square(iterate.working)).tolist()
    of_coef = np.maximum.reduce(sensitivity / np.abs(iterate.coef)).tolist()
    factor = 2 * EPSILON * max(rank.inflation, 1.0) / _WANTED_ERROR
    # In floats, since NumPy's calls would take a tenth of a small fit. A NaN in `own` is passed over.
    return [
        (square + rss) ** 0.5 * max(0.1 * rss**-0.5 if rss else inf, own) * factor
        for square, own, rss in zip(squares, of_coef, iterate.rss.tolist(), strict=True)
    ]


def corrected(
    summary: Summary,
    rank: Rank,
    block: Block,
    iterate: Iterate,
    coef_root: Array,
    sensitivity: Array,
    shortfalls: list[float],
) -> list[float]:
    """Try the quick correction on `iterate`. Returns the shortfalls, with 0 for each that it met."""
    targets = [k for k, each in enumerate(shortfalls) if 1 < each < _MOST_QUICK_SHORTFALL]
    if rank.pivoted is not None or not 0 < len(targets) <= _MOST_QUICK_TARGETS:
        return shortfalls
    columns = SplitColumns(summary.design.model, block.x)
    left = shortfalls.copy()
    for k in targets:
        coef, rss, error = columns.corrected(
            block, k, iterate.coef[:, k], coef_root, max(rank.inflation, 1.0)
        )
        of_coef = np.maximum.reduce(sensitivity[:, 0] / np.abs(coef))
        if error * of_coef <= _QUICK_ERROR and error * error < _QUICK_ERROR**2 * rss:
            iterate.coef[:, k] = coef
            iterate.rss[k] = rss
            left[k] = 0.0
    return left


def refine(
    summary: Summary,
    rank: Rank,
    block: Block,
    iterate: Iterate,
    sensitivity: Array,
    shortfalls: Array,
) -> None:
    """Improve `iterate` for the targets whose shortfall is over 1, or unknown."""
    targets = np.flatnonzero(~(shortfalls <= 1))
    worst = shortfalls[targets].max()
    bits = min(log2(worst) + _SPARE_BITS, _MOST_BITS) if worst < np.inf else _MOST_BITS
    columns = extended.SlicedMatrix(summary.design.extended_columns(block.x), bits)
    for span in spans(len(targets), max(1, MAX_ENTRIES // len(block.x))):
        chunk = targets[span]
        y = extended.two_sum(block.y[:, chunk], -summary.offset[chunk])
        allowed = EPSILON / 4 * (np.abs(iterate.coef[:, chunk]) / sensitivity).min(axis=0)
        working, rss, floor = _converge(
            columns, rank, y, block.weights, iterate.working[:, chunk], allowed
        )
        coef = to_user_exactly(summary.design, working, summary.offset[chunk])
        exact = rss <= floor**2
        if exact.any():  # What is left of an exact fit's rss and zero coefficients is rounding.
            rss[exact] = 0.0
            coef[exact & (np.abs(coef) <= floor * sensitivity)] = 0.0
        iterate.working[:, chunk] = working[0]
        iterate.coef[:, chunk] = coef
        iterate.rss[chunk] = rss


def _converge(
    columns: extended.SlicedMatrix,
    rank: Rank,
    y: extended.Pair,
    weights: Array | None,
    start: Array,
    allowed: Array,
) -> tuple[extended.Pair, Array, Array]:
    """Coefficients, rss, and the size below which a residual is rounding error."""
    working = start, np.zeros(start.shape)
    contraction = min(16 * EPSILON * rank.inflation**2, 0.1)  # Of the error, at each step.
    floor = _PAIR_ROUNDING * np.sqrt(column_squares(start * rank.lengths[:, None]))
    previous = np.full(len(floor), np.inf)
    for _ in range(_MOST_STEPS):
        fitted = columns.times(working)
        residuals = weighted = extended.add(y, (-fitted[0], -fitted[1]))
        if weights is not None:
            weighted = extended.multiply(residuals, (weights[:, None], np.zeros((1, 1))))
        gradient = np.add(*columns.transposed_times(weighted))
        step = rank.root.T @ gradient
        working = extended.two_sum(working[0], working[1] + rank.root @ step)
        decrease = column_squares(step)
        rss = np.einsum("ij,ij->j", residuals[0], weighted[0]) - decrease
        size = np.sqrt(decrease)
        converged = (contraction * size <= allowed) & (contraction * decrease <= EPSILON * rss)
        if (converged | (size <= floor) | (size > previous / 2)).all():
            break
        previous = size
    return working, np.maximum(rss, 0.0), floor
