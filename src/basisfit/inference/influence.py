"""How much each row weighs on the fit."""

from typing import Any, NamedTuple

import numpy as np

from basisfit.numerics import Array
from basisfit.solve.covariance import CovarianceFactor
from basisfit.solve.rank import find_rank
from basisfit.solve.solution import Solution


class Diagnostics(NamedTuple):
    """A value for each input row, NaN where it was not fitted; with a last axis for several targets."""

    leverage: Array
    studentized: Array  # The residual over its standard error from the other rows.
    cooks_distance: Array
    loo_residual: Array  # From the fit to the other rows.


def influence(
    solution: Solution, residuals: Array, leverage: Array, weights: Array | None
) -> Diagnostics:
    """`leverage` is for weight 1. Known noise is used as it is, not estimated from the other rows."""
    squares, dof = residuals * residuals, solution.dof
    if weights is not None:
        weights = np.where(weights > 0, weights, np.nan)[:, None]
        squares, leverage = squares * weights, leverage * weights
    leverage = leverage + 0 * squares
    slack = 1 - leverage
    slack[slack < 1e-10] = np.nan  # The fit passes through such a row whatever its value.
    squares /= slack
    noise: Any = solution.known_variance
    others = noise
    if noise is None:
        noise, others = (
            solution.rss / dof,
            np.maximum(solution.rss - squares, 0.0) / np.where(dof > 1, dof - 1, np.nan),
        )
    studentized = np.copysign(np.sqrt(squares / others), residuals)
    cooks = squares * leverage / slack / (noise * (solution.summary.tally.n - dof))
    return Diagnostics(leverage, studentized, cooks, residuals / slack)


def of_sample(solution: Solution) -> tuple[Array, Array, Diagnostics]:
    """The working columns, residuals and diagnostics of the rows that the fit keeps."""
    summary, sample = solution.summary, solution.summary.sample
    assert sample is not None
    columns = summary.design.columns(sample.x)
    residuals = sample.y - summary.offset - columns @ solution.working
    return (
        columns,
        residuals,
        influence(solution, residuals, hat_covariance(solution).variances(columns), sample.weights),
    )


def hat_covariance(solution: Solution) -> CovarianceFactor:
    """Robust errors change the covariance, but not the leverage."""
    if solution.sandwich is None:
        return solution.covariance
    return CovarianceFactor(find_rank(solution.summary).root)
