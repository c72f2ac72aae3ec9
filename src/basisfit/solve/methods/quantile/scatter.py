"""How the rows lie about a quantile curve: one shape, at a size that follows the inputs."""

from dataclasses import dataclass, replace

import numpy as np

from basisfit.checks import AUTO
from basisfit.errors import TooFewRows
from basisfit.io.rows import Block
from basisfit.model.model import Model, model_of
from basisfit.model.specification import Specification
from basisfit.numerics import Array
from basisfit.solve.data import OneSummary, usable
from basisfit.solve.mean import fit_mean
from basisfit.solve.noise import Scatter
from basisfit.solve.problem import Problem
from basisfit.solve.solution import Solution
from basisfit.summary.block import summarise_block

_LEAST_ROWS = 20  # Fewer show no change in size.
_MOST_ROWS = 4000
_MOST_SIZE = 4.0  # Of a residual, relative to its expected size, so that outliers do not count.
_LISTED = 200


@dataclass(frozen=True, eq=False)
class ResidualScatter(Scatter):
    """`values` are quantiles of the standardised residuals, and `scores` those of a Gaussian."""

    log_size: Solution | None
    log_range: Array  # Sizes stay within those that were seen.
    unit: float  # The size at which the noise has the fit's variance.
    scores: Array
    values: Array

    def sizes(self, x: Array) -> Array:
        if self.log_size is None:
            return np.full(len(x), 1 / self.unit)
        return np.exp(np.clip(_fitted(self.log_size, x), *self.log_range)) / self.unit

    def quantiles(self, shares: Array) -> Array:
        from scipy.special import ndtri

        if len(self.scores) < 2:
            return np.full(len(shares), np.nan)
        scores = ndtri(shares)
        beyond = scores - np.clip(scores, self.scores[0], self.scores[-1])
        slope = np.ptp(self.values) / np.ptp(self.scores)
        return np.interp(scores, self.scores, self.values) + slope * beyond

    def __str__(self) -> str:
        return "as the residuals are"


def scatter_of(model: Model, x: Array, residuals: Array, variance: float) -> ResidualScatter:
    """From residuals at weight 1, without those that the fit itself made zero."""
    from scipy.special import ndtri

    off = np.flatnonzero(residuals)
    off = off[:: len(off) // _MOST_ROWS + 1]
    log_size = _log_size(model, x[off], np.abs(residuals[off]))
    logs = np.zeros(len(x)) if log_size is None else _fitted(log_size, x)
    log_range = np.array([logs[off].min(), logs[off].max()]) if len(off) else np.zeros(2)
    values = np.sort(residuals / np.exp(np.clip(logs, *log_range)))
    deviation = float(values.std(ddof=1)) if len(values) > 1 else 0.0
    unit = (variance**0.5 / deviation if deviation else 0.0) or 1.0
    scores = ndtri(np.arange(1, len(values) + 1) / (len(values) + 1))
    values = values / (deviation or 1.0)
    if len(values) > _LISTED:
        listed = np.linspace(scores[0], scores[-1], _LISTED)
        scores, values = listed, np.interp(listed, scores, values)
    return ResidualScatter(log_size, log_range, unit, scores, values)


def _log_size(model: Model, x: Array, sizes: Array) -> Solution | None:
    """A penalised fit to the logarithms, and then a scoring step of the gamma model."""
    if len(sizes) < _LEAST_ROWS or not model.inputs:
        return None
    model = model if model.intercept else model_of(model.basis, model.scope, True)
    spec = Specification(model.basis, penalty=AUTO)

    def fit(targets: Array) -> Solution:
        summary = usable(summarise_block(Block(x, targets[:, None]), model))
        return fit_mean(Problem(spec, model.scope, OneSummary(summary))).solution

    try:
        logs = _fitted(fit(np.log(sizes)), x)
        ratios = sizes / np.exp(logs)
        ratios = np.minimum(ratios / np.median(ratios), _MOST_SIZE)
        solution = fit(logs + ratios / ratios.mean())
    except TooFewRows:
        return None
    return replace(solution.without_rows(), penalties=())


def _fitted(solution: Solution, x: Array) -> Array:
    summary = solution.summary
    return summary.design.columns(x) @ solution.working[:, 0] + summary.offset[0]
