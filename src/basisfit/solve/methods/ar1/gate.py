"""Whether the evidence for serial correlation is clear.

A curve that misses a peak, a step or the last digits of a table also leaves residuals that follow
each other. Such a miss is local, or smooth, or no larger than rounding; serial noise is none of these.

Even a clear correlation may be no noise: a table in groups, or a series that wanders. Whitening then
fits the changes between neighbours, and the curve leaves the rows. `objection` looks for that.
"""

from collections.abc import Iterator

import numpy as np

from basisfit.io.rows import Block, Rows
from basisfit.numerics import Array
from basisfit.numerics.statistics import neighbour_correlation, robust_scale
from basisfit.solve.methods.ar1.rich_mean import RichFit
from basisfit.solve.methods.ar1.series import Order
from basisfit.solve.methods.ar1.whitening import correlations
from basisfit.solve.passes import means_at
from basisfit.solve.problem import Problem
from basisfit.solve.solution import Solution
from basisfit.solve.unpenalised.least_squares import least_squares

LEAST_ROWS = 30
_SCREEN_ROWS = 2000
SCREEN_SCORE = 2.0  # Standard deviations.
# Well under _LEAST_RHO. A false alarm takes ten times as long as the fit.
_SCREEN_LEAST_RHO = 0.065
# A fit with this many parameters may have taken up the correlated noise, and left no sign of it.
_GREEDY_SHARE = 0.1
_LEAST_GREEDY = 40
_FEW_LEVELS = 20  # So few move the correlation of the residuals too little to matter.
_CLEAR_DEVIANCE = 10.8  # Chi-squared passes it once in a thousand.
_RICHEST_DEVIANCE = 1.0  # The richest mean leaves little of the noise to judge by.
_LEAST_RHO = 0.1  # A weaker correlation changes errors by under a tenth.
_SEGMENTS = 9
_WIDESPREAD_SCORE = 2.0
_MEDIAN_EFFICIENCY = 0.67  # Of nine normal values.
_SMOOTH_INNOVATIONS = 0.7  # Their own correlation, which is 0 for AR(1) noise.
_ROUNDING_QUANTA = 0.6  # The difference of two rounding errors has a deviation of 0.41 quanta.
_SORTED_SHARE = 0.9
_LEAST_INDEPENDENT = 12  # Rows' worth of noise, to tell it from a curve in time.
_MOST_SCATTER = 1.5  # About a curve in time, in variances of the noise that was found.
_MOST_LOSS = 1.04  # In mean square, beside the classical fit, where no input is the time.


def orders(problem: Problem, classical: Solution) -> Iterator[Order]:
    """As one series, then with each category of the model as the series."""
    model = classical.model
    time = problem.source.labels.inputs[problem.dates[0]] if problem.dates else None
    yield Order(time)
    for i in model.categories if time else ():
        yield Order(time, (model.inputs[i],))


def is_suspect(problem: Problem, classical: Solution) -> bool:
    """A cheap first look at the classical residuals of the earliest rows, which clears most fits."""
    summary = classical.summary
    count = summary.tally.n
    if count < LEAST_ROWS or classical.is_exact:
        return False
    block = _earliest(problem, count)
    for time, by in orders(problem, classical):
        if time is not None:
            keys = block.x[:, [summary.design.model.inputs.index(name) for name in (time, *by)]]
            order = np.lexsort(keys.T)
            if not np.diff(keys[order], axis=0).any(axis=1).all():
                continue
            block = block.take(order)
        shared = _shared_parameters(problem, classical, block)
        if is_greedy(shared, count):
            return True
        if len(block.x) < LEAST_ROWS:
            return False
        residuals = _residuals(problem, classical, block)
        found = neighbour_correlation(residuals)
        # Fitting makes neighbours' residuals differ in sign, by up to this much.
        bias = fitting_bias(count, count - shared)
        limit = max(SCREEN_SCORE / np.sqrt(len(residuals)), _SCREEN_LEAST_RHO)
        return bool(abs(found + bias) > limit)
    return is_greedy(classical.edf, count)


def is_greedy(parameters: float, count: int) -> bool:
    return bool(parameters > max(_GREEDY_SHARE * count, _LEAST_GREEDY))


def _shared_parameters(problem: Problem, classical: Solution, block: Block) -> float:
    """The parameters that can take up what neighbours have in common.

    Those of a category's levels count only as often as neighbours are of one level.
    """
    model = classical.model
    parameters = classical.edf
    places = {model.inputs[i]: i for i in model.categories}
    if len(block.x) < LEAST_ROWS:
        return parameters
    apart = np.zeros(model.width)
    for term, columns in zip(model.terms, model.term_columns, strict=True):
        if len(term.columns) > _FEW_LEVELS and places.keys() >= set(term.inputs):
            levels = block.x[:, [places[name] for name in term.inputs]]
            apart[columns] = np.diff(levels, axis=0).any(axis=1).mean()
    if not apart.any():
        return parameters
    if problem.spec.penalty or problem.spec.prior or classical.rank < model.width:
        apart *= classical.column_edf()[:, 0]
    return parameters - float(apart.sum())


def _earliest(problem: Problem, count: int) -> Block:
    """The first rows; or if those are not in order of the date, about as many of the earliest."""
    blocks = []
    wanted = _SCREEN_ROWS
    for rows in problem.source.batches():
        blocks.append(rows.clean(slice(0, wanted)))
        wanted -= rows.count
        if wanted <= 0:
            break
    head = blocks[0] if len(blocks) == 1 else Block.join(blocks)
    if not problem.dates or len(head.x) in (0, count):
        return head
    date = problem.dates[0]
    rises = np.mean(np.diff(head.x[:, date]) >= 0)
    if max(rises, 1 - rises) > _SORTED_SHARE:
        return head
    name = problem.source.labels.inputs[date]
    last = np.quantile(head.x[:, date], min(_SCREEN_ROWS / count, 1))

    def early(rows: Rows) -> list[Block]:
        return [rows.clean(np.flatnonzero(rows.columns([name])[name] <= last))]

    blocks = problem.source.fold(early, list.__add__)
    return Block.join(blocks)


def _residuals(problem: Problem, solution: Solution, block: Block) -> Array:
    residuals = block.y[:, 0] - means_at(solution, Rows.of(block, problem.source.labels))
    return residuals if block.weights is None else residuals * np.sqrt(block.weights)


def fitting_bias(count: int, dof: float) -> float:
    """Minus the correlation that is left in white noise when a fit takes its lowest frequencies."""
    return float(np.sin(np.pi * (1 - dof / count)) / np.pi * count / dof)


def is_clear(problem: Problem, found: RichFit) -> bool:
    rho, deviance, _ = found.estimate
    # The less a richer mean agrees, the likelier that this rho is the plain mean's own miss.
    needed = _CLEAR_DEVIANCE * max(found.strain, 1.0)
    if -deviance < needed or -found.richest.deviance < _RICHEST_DEVIANCE:
        return False
    series = found.products.series
    stretch = series.stretch(0, series.count)
    steps = series.clock.steps(stretch.gaps())
    linked = steps < np.inf
    phi, _ = correlations(rho, steps[linked])
    if np.abs(phi).mean() < _LEAST_RHO or linked.sum() < LEAST_ROWS - 1:
        return False
    solution = least_squares(found.products.summary)
    residuals = _residuals(problem, solution, stretch.block)
    later = residuals[1:][linked]
    earlier = residuals[:-1][linked]
    innovations = later - phi * earlier
    return (
        _is_widespread(later, earlier, rho, fitting_bias(series.count, solution.dof))
        and neighbour_correlation(np.sign(innovations)) < _SMOOTH_INNOVATIONS
        and not _is_rounding(stretch.block, innovations)
        and not _is_sorted_by_target(stretch.block)
    )


def _is_widespread(later: Array, earlier: Array, rho: float, bias: float) -> bool:
    """Whether the median segment shows the correlation."""
    starts = np.arange(_SEGMENTS) * len(later) // _SEGMENTS
    products = np.add.reduceat(later * earlier, starts)
    squares = np.add.reduceat(later * later + earlier * earlier, starts) / 2
    excess = (np.median(products / squares) + bias) * np.sign(rho)
    return bool(excess * np.sqrt(_MEDIAN_EFFICIENCY * len(later)) > _WIDESPREAD_SCORE)


def _is_rounding(block: Block, innovations: Array) -> bool:
    """Whether most targets are multiples of a power of ten that would explain the innovations."""
    deviation = robust_scale(innovations)
    if block.weights is not None:
        deviation /= np.sqrt(np.median(block.weights))
    multiples = block.y / 10 ** np.ceil(np.log10(deviation / _ROUNDING_QUANTA))
    return bool(not deviation or np.median(np.abs(multiples - np.rint(multiples))) < 0.01)


def _is_sorted_by_target(block: Block) -> bool:
    """As in a ranking. Neighbours are then alike because of their noise, and not in time."""
    changes = np.diff(np.hstack([block.y, block.x]), axis=0)
    rises = (changes > 0).sum(axis=0) / (changes != 0).sum(axis=0)
    is_sorted = np.maximum(rises, 1 - rises) > _SORTED_SHARE
    return bool(is_sorted[0] and not is_sorted[1:].any())


def objection(problem: Problem, found: RichFit, classical: Solution, whitened: Solution) -> str:
    """Why the whitened fit should not stand in for the classical one; empty if it should."""
    series = found.products.series
    stretch = series.stretch(0, series.count)
    steps = series.clock.steps(stretch.gaps())
    linked = steps < np.inf
    count = classical.summary.tally.n

    def scatter(solution: Solution) -> float:
        squares = np.square(_residuals(problem, solution, stretch.block))
        return float(squares.mean() * count / solution.dof)

    directions = np.sign(np.diff(stretch.block.x, axis=0)[linked]).mean(axis=0)
    if np.abs(directions).max() < _SORTED_SHARE:
        allowed = _MOST_LOSS * scatter(classical) * count / classical.dof
        return "" if scatter(whitened) <= allowed else "whitening them fits the rows worse"
    # Along time the classical curve follows the noise, so its scatter is no yardstick.
    phi, _ = correlations(found.estimate.rho, steps[linked])
    independent = (np.sum((1 - phi) / (1 + phi)) + series.count - len(phi)) * count / series.count
    is_slow = independent < max(_LEAST_INDEPENDENT, (count - whitened.dof) / 2)
    if is_slow or scatter(whitened) > _MOST_SCATTER * whitened.rss[0] / whitened.dof:
        return "they drift too slowly to tell from the curve"
    return ""
