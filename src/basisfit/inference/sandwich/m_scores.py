"""The sandwich of an M-estimate: its meat is that of least squares on the working rows.

Its bread sums psi' row by row. The fit's own errors take the mean of psi', which holds only for
noise of one size.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from basisfit.inference.same_rows import Fingerprint, check_same_rows
from basisfit.inference.sandwich.scores import RowScores, over_components
from basisfit.io.rows import Rows, Tally
from basisfit.numerics import Array
from basisfit.solve.methods.m_estimate.losses import MLoss
from basisfit.solve.methods.m_estimate.residuals import (
    ResidualRows,
    standardised,
    without_gaps,
)
from basisfit.solve.passes import reweighted

_REJECTED = 1e-100  # A weight that keeps a row's place among lags and clusters.
_LEAST_CURVATURE = 0.1  # Of its mean. The few rows of a rare level can give none at all.


def of_m_estimate(scores: RowScores, loss: MLoss) -> tuple[RowScores, Array]:
    """From the scores of the fit's rows, those of its working rows, and the bread."""
    solution = scores.solution
    (components,) = scores.components
    residuals = ResidualRows.of(scores.source, solution, with_means=True)
    check_same_rows(solution, *residuals.source.fold(_fingerprint, Fingerprint.plus))
    work = partial(_curvature, loss)
    curvature = over_components(solution, components.root, residuals.source, work)
    values, vectors = np.linalg.eigh(curvature + np.diag(1 - components.kept))
    bread = vectors / np.maximum(values, _LEAST_CURVATURE) @ vectors.T
    working = residuals.working_rows(loss.psi, loss.scale, loss.mean_slope, _REJECTED)
    source = reweighted(working, partial(_alike, 1 / loss.inflation))
    variance = loss.scale**2 if solution.known_variance is None else solution.known_variance[0]
    solution = replace(solution, rss=np.array([variance * solution.dof]))
    return RowScores(solution, scores.components, source, are_checked=True), bread


def _fingerprint(rows: Rows) -> Fingerprint:
    block = rows.clean()
    scaled = without_gaps(standardised(rows, 1.0))
    return Fingerprint(Tally.of(len(block.y), block.weights), scaled @ scaled)


def _curvature(loss: MLoss, rows: Rows, span: slice, components: Array) -> Array:
    slopes = loss.psi.slopes(without_gaps(standardised(rows, loss.scale, span)))
    return (components.T * slopes) @ components / loss.inflation


def _alike(factor: float, rows: Rows) -> Array:
    return np.full(rows.count, factor)
