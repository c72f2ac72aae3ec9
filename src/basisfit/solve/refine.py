"""The last digits: corrections from residuals and gradients in extra precision."""

from math import log2
from typing import NamedTuple

import numpy as np

from basisfit.io.rows import Block
from basisfit.model.conversion import to_user_exactly
from basisfit.numerics import EPSILON, Array, extended
from basisfit.numerics.linalg import column_squares
from basisfit.numerics.threads import spans
from basisfit.solve.rank import Rank
from basisfit.summary.summary import Summary

MAX_ENTRIES = 100_000
_MOST_TARGET_ENTRIES = 8_000_000  # Refinement holds a copy of the rows.
_WANTED = 1e-13
_MOST_BITS = 56
_MOST_STEPS = 12


class Estimate(NamedTuple):
    """Coefficients and rss, which refinement improves in place."""

    working: Array
    coef: Array
    rss: Array


def is_small(summary: Summary) -> bool:
    model = summary.design.model
    rows = summary.tally.n
    return (
        rows * max(model.width - model.intercept, 1) <= MAX_ENTRIES
        and rows * len(summary.offset) <= _MOST_TARGET_ENTRIES
    )


def shortfall(rank: Rank, estimate: Estimate, sensitivity: Array) -> Array:
    """For each target, the estimated relative error over the wanted one.

    `sensitivity` is how far each coefficient moves for a unit change in the targets.
    """
    sizes = np.sqrt(np.square(rank.lengths) @ np.square(estimate.working) + estimate.rss)
    worst = np.fmax(
        np.maximum.reduce(sensitivity / np.abs(estimate.coef)), 0.1 * estimate.rss**-0.5
    )
    return sizes * worst * (2 * EPSILON * max(rank.inflation, 1.0) / _WANTED)


def refine(
    summary: Summary,
    rank: Rank,
    block: Block,
    estimate: Estimate,
    sensitivity: Array,
    lacking: Array,
) -> None:
    targets = np.flatnonzero(~(lacking <= 1))
    worst = lacking[targets].max()
    # Eleven more bits take the error from what is wanted to the last digit.
    bits = min(log2(worst) + 11, _MOST_BITS) if worst < np.inf else _MOST_BITS
    columns = extended.SlicedMatrix(summary.design.extended_columns(block.x), bits)
    for span in spans(len(targets), max(1, MAX_ENTRIES // len(block.x))):
        some = targets[span]
        y = extended.two_sum(block.y[:, some], -summary.offset[some])
        allowed = EPSILON / 4 * (np.abs(estimate.coef[:, some]) / sensitivity).min(axis=0)
        working, rss, floor = _iterate(
            columns, rank, y, block.weights, estimate.working[:, some], allowed
        )
        coef = to_user_exactly(summary.design, working, summary.offset[some])
        exact = rss <= floor**2
        if exact.any():
            rss[exact] = 0.0
            coef[exact & (np.abs(coef) <= floor * sensitivity)] = 0.0
        estimate.working[:, some], estimate.coef[:, some], estimate.rss[some] = (
            working[0],
            coef,
            rss,
        )


def _iterate(
    columns: extended.SlicedMatrix,
    rank: Rank,
    y: extended.Pair,
    weights: Array | None,
    start: Array,
    allowed: Array,
) -> tuple[extended.Pair, Array, Array]:
    """Coefficients, rss, and the size below which a residual is rounding error."""
    working = start, np.zeros(start.shape)
    contraction = min(16 * EPSILON * rank.inflation**2, 0.1)
    floor = 1e-30 * np.sqrt(column_squares(start * rank.lengths[:, None]))
    previous = np.full(len(floor), np.inf)
    for _ in range(_MOST_STEPS):
        fitted = columns.times(working)
        residuals = pulls = extended.add(y, (-fitted[0], -fitted[1]))
        if weights is not None:
            pulls = extended.multiply(residuals, (weights[:, None], np.zeros((1, 1))))
        step = rank.root.T @ np.add(*columns.transposed_times(pulls))
        working = extended.two_sum(working[0], working[1] + rank.root @ step)
        energy = column_squares(step)
        rss = np.einsum("ij,ij->j", residuals[0], pulls[0]) - energy
        size = np.sqrt(energy)
        converged = (contraction * size <= allowed) & (contraction * energy <= EPSILON * rss)
        if (converged | (size <= floor) | (size > previous / 2)).all():
            break
        previous = size
    return working, np.maximum(rss, 0.0), floor
