"""How much each row weighs on the fit."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from basisfit.errors import BasisfitError
from basisfit.inference.fitted import FittedModel
from basisfit.inference.prediction.rowwise import BlockJob, run
from basisfit.inference.same_rows import Fingerprint
from basisfit.io.rows import Source, Tally, side_by_side
from basisfit.numerics import Array
from basisfit.solve.covariance import CovarianceFactor
from basisfit.solve.evaluate import Evaluated
from basisfit.solve.noise import CLASSICAL, Noise
from basisfit.solve.solution import Solution
from basisfit.solve.unpenalised.rank import find_rank
from basisfit.tabulate import Parts, Tabular

FITTED_EXACTLY = 1e-10  # Of one minus the leverage: the fit passes through such a row.


class _Diagnostics(NamedTuple):
    leverage: Array
    studentized: Array  # The residual over its standard error from the other rows.
    cooks_distance: Array
    loo_residual: Array  # From the fit to the other rows.
    weight: Array  # That the loss gave the row: 1 under least squares, and near 0 for an outlier.


class Diagnostics(Tabular, _Diagnostics):
    """How much each row weighs on the fit, as `Fit.diagnostics` gives it.

    Each array has a value for each row, NaN where the row was not fitted, and a last axis for
    several targets.

    Attributes
    ----------
    leverage : ndarray
        The diagonal of the hat matrix: how far the row's fitted value follows its own target.
    studentized : ndarray
        The residual over its standard error, as estimated from the other rows.
    cooks_distance : ndarray
        How far the coefficients move when the row is left out.
    loo_residual : ndarray
        The row's residual from the fit to the other rows.

    Examples
    --------
    >>> x = [1, 2, 3, 4, 10]
    >>> y = [1.1, 1.9, 3.2, 3.9, 2.0]
    >>> int(bf.fit(x, y).diagnostics(x, y).cooks_distance.argmax())
    4
    """

    def _parts(self) -> Parts:
        return {}, self._asdict()


def influence(
    solution: Solution,
    residuals: Array,
    leverage: Array,
    weights: Array | None,
    noise: Noise = CLASSICAL,
) -> Diagnostics:
    """`leverage` is for weight 1. Known noise and a loss's own scale are not estimated afresh."""
    dof = solution.dof
    squares = residuals * residuals
    if weights is not None:
        weights = np.where(weights > 0, weights, np.nan)[:, None]
        squares *= weights
        leverage = leverage * weights
    leverage = leverage + 0 * squares  # NaN wherever the residual is.
    loss_weights = 1 + 0 * squares
    variance = without_row = solution.known_variance
    if noise.loss is not None:
        scaled = np.copysign(np.sqrt(squares), residuals)[:, 0]
        loss_weights *= noise.loss.weights(scaled)[:, None]
        leverage *= noise.loss.hat_weights(scaled)[:, None]
        variance = without_row = noise.scale if variance is None else variance
    slack = 1 - leverage
    slack[slack < FITTED_EXACTLY] = np.nan
    squares /= slack
    if variance is None or without_row is None:
        variance = solution.rss / dof
        without_row = np.maximum(solution.rss - squares, 0.0) / np.where(dof > 1, dof - 1, np.nan)
    studentized = np.copysign(np.sqrt(squares / without_row), residuals)
    cooks = squares * leverage / slack / (variance * (solution.summary.tally.n - dof))
    pull = np.minimum(loss_weights, 1.0)  # The share of its residual by which a row moves the fit.
    loo_residuals = (
        residuals / slack if noise.loss is None else residuals * (1 + pull * leverage / slack)
    )
    return Diagnostics(leverage, studentized, cooks * pull**2, loo_residuals, loss_weights)


def diagnostics_job(solution: Solution, noise: Noise) -> BlockJob:
    """Its outputs are the diagnostics, then each row's weight and weighted squared residual."""
    if (effects := solution.effects) and not (effects.are_fixed and effects.is_exact):
        cause = "several factors of this many levels" if effects.are_fixed else effects
        raise BasisfitError(f"diagnostics is not available with {cause}. Look at residuals().")
    solution = replace(solution.without_rows(), covariance=hat_covariance(solution, noise))
    outputs = len(Diagnostics._fields) + 2
    return BlockJob(solution, partial(_fill, solution, noise), outputs, with_leverage=True)


def _fill(solution: Solution, noise: Noise, block: Evaluated, *outputs: Array) -> None:
    assert block.leverage is not None
    residuals = side_by_side(block.y) - block.mean
    results = influence(solution, residuals, block.leverage, block.weights, noise)
    weights = 1.0 if block.weights is None else block.weights[:, None]
    for out, values in zip(outputs, [*results, weights, weights * residuals**2], strict=True):
        out[:] = values
    if len(solution.rss) > 1:  # A row with any target missing was dropped for them all.
        dropped = np.isnan(results.leverage).any(axis=1)
        for out in outputs:
            out[dropped] = np.nan


def fingerprint_of(outputs: list[Array]) -> Fingerprint:
    """From the outputs of a `diagnostics_job`."""
    leverage, *_, weights, squares = (
        each.reshape(len(each), -1) if each.size else np.empty((0, 1)) for each in outputs
    )
    fitted = ~np.isnan(leverage[:, 0])
    tally = Tally(int(fitted.sum()), 0, float(weights[:, 0].sum(where=fitted)))
    return Fingerprint(tally, squares.sum(axis=0, where=fitted[:, None]))


def diagnostics(fitted: FittedModel, source: Source) -> Diagnostics:
    job = diagnostics_job(fitted.solution, fitted.noise)
    outputs = run(job, source, fitted.reader)
    if isinstance(outputs[0], np.ndarray):
        found = fingerprint_of(outputs)
    else:  # No lazy part can tell that others are missing, so the check takes a pass of its own.
        found = source.fold(lambda rows: fingerprint_of(job.of_rows(rows)[0]), Fingerprint.plus)
    found.check(fitted.solution, fitted.noise)
    return fitted.styled(Diagnostics(*outputs[:-2]))


def hat_covariance(solution: Solution, noise: Noise = CLASSICAL) -> CovarianceFactor:
    """Robust errors and other losses change the covariance, but not the leverage."""
    if noise.loss is not None and not solution.penalties:
        return CovarianceFactor(find_rank(solution.summary).root)
    if noise.loss is not None and solution.sandwich is None:
        # The leverages add up to the effective parameters.
        excess = solution.column_edf().sum() / (solution.summary.tally.n - solution.dof)
        return CovarianceFactor(solution.covariance.full_root() / np.sqrt(excess))
    if solution.sandwich is None:
        return solution.covariance
    return solution.sandwich.posterior or CovarianceFactor(find_rank(solution.summary).root)
