"""How the rows lie about a quantile curve: one shape, at a size that follows the inputs."""

from dataclasses import dataclass, replace

import numpy as np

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
_LISTED = 200  # Quantiles of the residuals.
_GRID = 50
_LEAST_LOG_RANGE = 0.5  # Over less, an exponential is all but straight.
_KNOTS = (2, 3, 5)
_KNOT_COST = 0.7  # In log likelihood.
_EXPONENTIAL_COST = 2.0  # It runs wild at a far input, so it must be the clear winner.
_LINK_STEPS = 15


@dataclass(frozen=True, eq=False)
class ResidualScatter(Scatter):
    """`values` are quantiles of the standardised residuals, and `scores` those of a Gaussian."""

    index: Solution | None  # Sizes are a broken line in this, and level beyond its knots.
    knots: Array
    heights: Array
    unit: float  # The size at which the noise has the fit's variance.
    scores: Array
    values: Array

    def sizes(self, x: Array) -> Array:
        return np.interp(_fitted(self.index, x), self.knots, self.heights) / self.unit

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
    sizes = np.abs(residuals[off])
    index = _log_size(model, x[off], sizes)
    indices = _fitted(index, x)
    knots, heights = (np.zeros(1), np.ones(1)) if index is None else _link(indices[off], sizes)
    values = np.sort(residuals / np.interp(indices, knots, heights))
    deviation = float(values.std(ddof=1)) if len(values) > 1 else 0.0
    unit = (variance**0.5 / deviation if deviation else 0.0) or 1.0
    scores = ndtri(np.arange(1, len(values) + 1) / (len(values) + 1))
    values = values / (deviation or 1.0)
    if len(values) > _LISTED:
        listed = np.linspace(scores[0], scores[-1], _LISTED)
        scores, values = listed, np.interp(listed, scores, values)
    return ResidualScatter(index, knots, heights, unit, scores, values)


def _log_size(model: Model, x: Array, sizes: Array) -> Solution | None:
    """A penalised fit to the logarithms, and then a scoring step of the gamma model."""
    if len(sizes) < _LEAST_ROWS or not model.inputs:
        return None
    model = model if model.intercept else model_of(model.basis, model.scope, True)
    spec = Specification(model.basis, penalty="auto")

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


def _link(logs: Array, sizes: Array) -> tuple[Array, Array]:
    """The knots and heights of the best broken line, of which one follows exp(logs).

    The usual rival is a straight one, since noise in proportion to an input is not exponential.
    """

    def cost(line: tuple[Array, Array]) -> float:
        """The deviance of a gamma model, in which a ratio beyond the limit has no further pull."""
        expected = np.interp(logs, *line)
        ratios = sizes / expected
        pulls = np.minimum(ratios, _MOST_SIZE)
        return float(np.sum(np.log(expected) + pulls * (1 + np.log(ratios / pulls))))

    grid = np.linspace(logs.min(), logs.max(), _GRID)
    best = grid, np.exp(grid) * np.minimum(sizes / np.exp(logs), _MOST_SIZE).mean()
    if np.ptp(logs) < _LEAST_LOG_RANGE:
        return best
    least = cost(best) + _EXPONENTIAL_COST
    for count in _KNOTS:
        knots = np.unique(np.quantile(logs, np.linspace(0, 1, count)))
        hats = np.array([np.interp(logs, knots, unit) for unit in np.eye(len(knots))])
        heights = np.interp(knots, *best)
        for _ in range(_LINK_STEPS):  # Steps that multiply keep the heights positive.
            expected = heights @ hats
            pulls = np.minimum(sizes / expected, _MOST_SIZE)
            heights *= (hats @ (pulls / expected)) / (hats @ (1 / expected))
        score = cost((knots, heights)) + _KNOT_COST * (len(knots) - 1)
        if score < least:
            best = (knots, heights)
            least = score
    return best


def _fitted(solution: Solution | None, x: Array) -> Array:
    return np.zeros(len(x)) if solution is None else solution.mean_at(x)
