"""A Gaussian prior on every weight. The evidence sets the precisions that are left out (MacKay 1992)."""

from dataclasses import replace

import numpy as np

from basisfit.errors import BasisfitError, warn
from basisfit.numerics import Array
from basisfit.solve.choice.criteria import Scores
from basisfit.solve.choice.grid import global_minimum, strength_grid
from basisfit.solve.penalised import penalties
from basisfit.solve.penalised.spectrum import Spectrum
from basisfit.solve.problem import Outcome, Problem, Solver
from basisfit.solve.solution import Solution
from basisfit.solve.solvers.ridge import GRID_STEP, assess
from basisfit.summary.summary import Summary


def _run(summary: Summary, problem: Problem) -> Outcome:
    assert problem.spec.prior is not None
    alpha = problem.spec.prior.alpha
    beta = problem.spec.prior.beta
    if problem.known_variance is not None:
        if beta is not None:
            raise BasisfitError(
                "y_std, x_std and y_cov fix the noise, so leave beta out of the prior: bf.Prior(alpha)."
            )
        beta = 1.0
    targets = len(summary.offset)
    spectrum = Spectrum.of(summary, penalties.on_coefficients(summary.design, True))
    known_variance = None if beta is None else np.full(targets, 1 / beta)
    if alpha is not None and (beta is not None or alpha == np.inf):
        strengths = np.array([alpha / (beta or 1.0)])
    else:
        strengths = _at_most_evidence(spectrum, alpha, known_variance)
    variance = known_variance
    if beta is None and alpha is not None and alpha < np.inf:
        variance = strengths / alpha

    def solve() -> Solution:
        if alpha is None and np.isinf(strengths).any():
            warn(
                "The evidence is greatest at alpha = infinity, which makes every coefficient 0: this "
                'prior finds no signal that it can explain. Give alpha, or use penalty="auto".'
            )
        return unchecked()

    def unchecked() -> Solution:
        noise = _best_variance(spectrum, strengths) if variance is None else variance
        alphas = strengths / noise if alpha is None else np.full(targets, alpha)
        betas = 1 / noise if beta is None else np.full(targets, beta)
        solution = spectrum.solve(strengths, variance)
        return replace(
            solution, known_variance=known_variance, precisions=np.array([alphas, betas])
        )

    def scores() -> Scores:
        each = np.broadcast_to(strengths, targets)
        return assess(summary, spectrum, problem.criterion, each, variance).at(np.arange(targets))

    return Outcome(solve, scores, unchecked=unchecked)


def _at_most_evidence(spectrum: Spectrum, alpha: float | None, variance: Array | None) -> Array:
    """Each target's alpha / beta."""
    summary = spectrum.summary
    if alpha is None:
        grid = strength_grid(spectrum.powers, GRID_STEP)
    else:  # The noise lies between that of the closest fit and the targets' own size.
        squares = np.append(spectrum.residual_ss, summary.total_squares(centred=False))
        grid = strength_grid(spectrum.powers, GRID_STEP, *(alpha * squares / summary.tally.n))
        variance = grid[:, None] / alpha
    evidence = spectrum.path(grid, variance).evidence
    assert evidence is not None
    best = global_minimum(grid, -evidence)[1]
    return np.clip(best, grid[0], np.inf if alpha is None else grid[-1])


def _best_variance(spectrum: Spectrum, strengths: Array) -> Array:
    penalised = spectrum.path(strengths, None).lost * np.square(spectrum.scores)
    squares = spectrum.residual_ss + penalised.sum(axis=0)
    return np.maximum(squares, spectrum.summary.rounding_squares()) / spectrum.summary.tally.n


SOLVER = Solver(lambda spec, scope: spec.prior is not None, _run)
