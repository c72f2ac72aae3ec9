"""Least squares from the factors of many windows, with the figures that say if it can be trusted."""

from typing import NamedTuple

import numpy as np

from basisfit.model.layout import ANCHORED
from basisfit.model.model import Model
from basisfit.numerics import Array
from basisfit.numerics.linalg import nonzero
from basisfit.numerics.stacked import inverted
from basisfit.solve.unpenalised.rank import TOLERANCE
from basisfit.summary.thresholds import WINDOW_FAINT, WINDOW_FLOOR, WINDOW_OFF_CENTRE
from basisfit.summary.windows.runs import Runs
from basisfit.summary.windows.scan import rotate, window_factors


class SolvedWindows(NamedTuple):
    """Windows come first and targets last. The intercept lacks the targets' offset."""

    coef: Array
    variances: Array  # Of the coefficients, at unit noise. NaN for one that is not determined.
    rss: Array
    squared_inflation: Array  # As `Stack.inflation`, of the independent columns.
    doubt: Array  # From 1 on, a column is too far from its centre, or too faint to be squared.
    rank: Array


def by_kernel(runs: Runs, model: Model) -> SolvedWindows:
    """Takes every window to have full rank. Any other shows a huge inflation."""
    from basisfit.numerics.compiled import aligned_zeros
    from basisfit.numerics.simd import LANES
    from basisfit.numerics.window_kernels import SCRATCH_FACTORS, solve_runs

    count = len(runs.lefts)
    size = len(runs.columns)
    targets = size - model.width
    shapes = (model.width, targets), (model.width,), (targets,), (), ()
    coef, variances, rss, inflation, doubt = (np.empty((count, *shape)) for shape in shapes)
    scratch = aligned_zeros(SCRATCH_FACTORS + runs.lefts.max(), model.width + 1, size, LANES)
    results = coef, variances, rss, inflation, doubt
    solve_runs(runs[:-1], _centred(model, size), WINDOW_FLOOR, WINDOW_FAINT**2, scratch, results)
    return SolvedWindows(*results, np.full(count, model.width))


def by_arrays(runs: Runs, model: Model) -> SolvedWindows:
    """Dependent columns get the minimum-norm solution, as in a single fit."""
    width = model.width
    factors = window_factors(runs)
    below = np.einsum("ijw,ijw->jw", factors[1:width], factors[1:width]) + factors[width]
    levels = np.square(factors[0])
    lengths = np.sqrt(below + levels)[:width].T
    doubt = _centred(model, len(levels)) @ (levels / (below + WINDOW_FAINT**2))
    dependent = _set_aside(factors, lengths, runs, model)
    roots = inverted(factors[:width, :width])
    conversions = runs.by_window(runs.conversions)
    degenerate = np.flatnonzero(dependent.any(axis=1))
    # With its row of the factor set aside, a dependent column's part of the inverse fits nothing.
    null = roots[degenerate] * dependent[degenerate, None]
    roots[degenerate] -= null
    squares = np.einsum("wjk,wjk->wj", roots, roots)
    inflation = np.einsum("wj,wj->w", squares, np.square(lengths))
    doubt += squares.sum(axis=1) * WINDOW_FAINT**2
    user_roots = conversions @ roots
    coef = user_roots @ factors[:width, width:].transpose(2, 0, 1)
    variances = np.einsum("wjk,wjk->wj", user_roots, user_roots)
    if len(degenerate):
        noise = TOLERANCE * np.sqrt(inflation[degenerate, None, None])
        null = _in_user_columns(null, lengths[degenerate], conversions[degenerate], noise)
        variances[degenerate] = np.where(null.any(axis=2), np.nan, variances[degenerate])
        coef[degenerate] = _shortest(coef[degenerate], null, int(model.intercept))
    rank = width - dependent.sum(axis=1)
    return SolvedWindows(coef, variances, factors[width, width:].T, inflation, doubt, rank)


def _centred(model: Model, size: int) -> Array:
    """For each column, what its squared mean over its variance adds to the doubt."""
    shifted = [
        any(level != ANCHORED for _, level in factors) for factors in model.layout.column_factors
    ]
    flags = np.array(shifted + [True] * (size - model.width)) & model.intercept
    return flags / WINDOW_OFF_CENTRE**2


def _set_aside(factors: Array, lengths: Array, runs: Runs, model: Model) -> Array:
    """Which columns depend on earlier ones. Their rows are rotated into the rows below."""
    dependent = np.zeros(lengths.shape, bool)
    for j, own in enumerate(model.layout.column_factors):
        # A power may only seem dependent, for want of nodes at the outliers.
        if all(level < 1 for _, level in own):
            dependent[:, j] = factors[j, j] < TOLERANCE * lengths[:, j]
        empty = lengths[:, j] < 2 * WINDOW_FLOOR
        if empty.any():
            sizes = np.abs(np.append(runs.columns[j], runs.seeds[:, :j, j]))
            dependent[:, j] |= empty & (sizes.min(initial=1.0, where=sizes > 0) > WINDOW_FAINT)
        if dependent[:, j].any():
            part = factors[:, :, dependent[:, j]]
            rotate(part, part[j].copy(), j + 1)
            part[j] = 0.0
            part[j, j] = 1.0
            factors[:, :, dependent[:, j]] = part
    return dependent


def _in_user_columns(null: Array, lengths: Array, conversions: Array, noise: Array) -> Array:
    """Null vectors, with exact zeros for the columns that take no part in a dependence."""
    null[np.abs(null) * lengths[:, :, None] < noise * lengths[:, None]] = 0.0
    converted = conversions @ null
    converted[np.abs(converted) <= noise * (np.abs(conversions) @ np.abs(null))] = 0.0
    return converted


def _shortest(coef: Array, null: Array, free: int) -> Array:
    """By modified Gram-Schmidt on the null vectors. The first `free` coefficients do not count."""
    used = np.flatnonzero(null.any(axis=(0, 1)))
    vectors = np.concatenate([null[:, :, used], coef], axis=2)
    for j in range(len(used)):
        unit = vectors[:, :, j] / nonzero(np.linalg.norm(vectors[:, free:, j], axis=1))[:, None]
        rest = vectors[:, :, j + 1 :]
        rest -= unit[:, :, None] * (unit[:, None, free:] @ rest[:, free:])
    return vectors[:, :, len(used) :]
