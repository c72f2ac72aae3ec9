"""rho beside a curve that basisfit chooses.

One likelihood for both rho and the smoothness can take the whole signal for noise. So rho comes
from a mean that is too rich to miss the signal: unpenalised splines. The richer they are, the less
precise rho is, so their number is halved while rho stays plausible to every richer mean (Lepski, 1991).
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from basisfit.bases.base import Basis, Names
from basisfit.bases.fourier import Fourier
from basisfit.bases.spline import Smooth
from basisfit.model.model import Model
from basisfit.solve.choice.sizes import open_slots
from basisfit.solve.data import SourceData
from basisfit.solve.methods.ar1.likelihood import RhoEstimate, RhoLikelihood
from basisfit.solve.methods.ar1.series import Series
from basisfit.solve.methods.ar1.whitening import LaggedProducts
from basisfit.solve.problem import Problem
from basisfit.solve.solution import Solution

SAMPLE_ROWS = 20_000
_RICHEST_SIZE = 120  # Unless the classical fit needs more.
_SPARE = 1.25  # Functions for each of that fit's effective parameters.
_LEAST_SIZE = 12
_CUBIC_SIZE = 3
_ROWS_PER_COLUMN = 3
_MOST_COLUMNS = 600
_PLAUSIBLE = 3.84  # A rise in the deviance: the edge of a 95% interval.


class RichFit(NamedTuple):
    estimate: RhoEstimate
    products: LaggedProducts  # Of the mean that gave it.
    richest: RhoEstimate
    strain: float  # The most by which this rho raises the deviance of a richer mean.
    richer: "RichFit | None"  # With twice the functions, if that was tried.


def rich_fit(problem: Problem, classical: Solution, series: Series) -> RichFit | None:
    """None where the mean leaves no noise to look at."""
    sample = series.runs(SAMPLE_ROWS)
    data = SourceData(sample.rows, problem.scope, problem.spec.intercept)
    tried: list[tuple[RhoLikelihood, RhoEstimate]] = []
    found = None
    for model in _means(problem, classical, sample.count):
        (summary,) = data.summaries([model])
        products = LaggedProducts(sample, summary)
        if not has_noise(products):
            break
        likelihood = RhoLikelihood(products, problem.known_variance, rich=True)
        estimate = likelihood.maximum()
        rises = (each.deviances([estimate.rho])[0] - own.deviance for each, own in tried)
        strain = max(rises, default=0.0)
        if strain > _PLAUSIBLE:
            break
        tried.append((likelihood, estimate))
        found = RichFit(estimate, products, tried[0][1], strain, found)
    return found


def has_noise(products: LaggedProducts) -> bool:
    """Whether the residuals can show both a variance and a correlation."""
    summary = products.summary
    is_exact = summary.reduced.residual_ss[0] <= summary.rounding_squares()[0]
    return summary.tally.n - products.rank > 1 and products.duration > 0 and not is_exact


def _means(problem: Problem, classical: Solution, rows: int) -> Iterator[Model]:
    """The classical fit's model, with splines for each curve of one input: the richest first."""
    scope = problem.scope
    summary = classical.summary
    basis = summary.design.model.basis
    slots = {
        (type(leaf), name) for leaf, on in open_slots(problem.spec.basis, scope) for name in on
    }
    varies = dict(zip(problem.source.labels.inputs, np.ptp(summary.ranges(), axis=0), strict=True))

    def is_curve(leaf: Basis, names: Names) -> bool:
        if len(names) != 1 or isinstance(leaf, Fourier) or not varies[names[0]]:
            return False
        return isinstance(leaf, Smooth) or (type(leaf), names[0]) in slots

    def with_splines(size: int) -> Basis:
        return basis.mapped(scope, lambda leaf, on: Smooth(size) if is_curve(leaf, on) else leaf)

    if not any(is_curve(leaf, on) for leaf, on in basis.leaves(scope)):
        yield summary.design.model
        return
    size = _RICHEST_SIZE
    while size < _SPARE * classical.edf:
        size *= 2
    most = min(rows // _ROWS_PER_COLUMN, _MOST_COLUMNS)
    while size > _CUBIC_SIZE and with_splines(size).estimated_width(scope) > most:
        size = size * 9 // 10
    yield problem.data.model(with_splines(size))
    while (size := size // 2) >= _LEAST_SIZE:
        yield problem.data.model(with_splines(size))
