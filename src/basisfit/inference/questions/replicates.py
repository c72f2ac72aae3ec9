"""The test for lack of fit: the residuals' means at each input, against the pure error."""

from functools import partial
from typing import NamedTuple

import numpy as np

from basisfit.errors import BasisfitError
from basisfit.inference.anova import FTest, f_p_value
from basisfit.inference.fitted import FittedModel
from basisfit.inference.same_rows import check_same_rows
from basisfit.io.rows import Rows, Source, Tally
from basisfit.numerics import Array
from basisfit.solve.evaluate import Evaluated, evaluate
from basisfit.solve.solution import Solution

_LEAST_DF = 0.5


class _Sets(NamedTuple):
    """A row for each distinct row of inputs."""

    x: Array
    weights: Array
    means: Array  # Of the residuals, for each target.
    pure_ss: Array  # The sum of squares within the sets.
    rows: int


def lack_of_fit(fitted: FittedModel, source: Source) -> FTest:
    noise = fitted.noise
    if noise.correlation or noise.loss:
        raise BasisfitError(
            "The test for lack of fit needs least squares on independent rows, and this fit's noise is "
            f"{noise.correlation or noise.loss}. Add a term, and use its anova."
        )
    solution = fitted.solution
    sets = source.fold(partial(_sets_of, solution.without_rows()), _merged)
    lack_of_fit_ss = sets.weights @ np.square(sets.means)
    check_same_rows(
        solution, Tally(n=sets.rows, weight=sets.weights.sum()), lack_of_fit_ss + sets.pure_ss
    )
    dof = sets.rows - len(sets.x)
    df = np.broadcast_to(solution.dof - dof, lack_of_fit_ss.shape)
    if not dof:
        raise BasisfitError(
            "No two rows have the same inputs, so there are no replicates to judge the fit by. "
            "Compare it with a larger model, by bf.compare."
        )
    if df.max() < _LEAST_DF:
        raise BasisfitError(
            f"The model has a parameter for each of the {len(sets.x):,} distinct rows of inputs, so it "
            "cannot lack fit. Use a smaller one."
        )
    f = lack_of_fit_ss / df / (sets.pure_ss / dof)
    f, p, df = map(fitted.by_target, (f, f_p_value(f, df, dof), df.astype(np.float64)))
    return fitted.styled(FTest(df=df, dof=dof, f=f, p=p))


def _sets_of(solution: Solution, rows: Rows) -> _Sets:
    block = rows.clean()
    residuals = np.empty(block.y.shape)

    def keep(part: Evaluated) -> None:
        residuals[part.span] = block.y[part.span] - part.mean

    evaluate(solution, Rows.of(block, rows.labels), keep, with_leverage=False)
    weights = np.ones(len(block.x)) if block.weights is None else block.weights
    return _pooled(_Sets(block.x, weights, residuals, np.zeros(block.y.shape[1]), len(block.x)))


def _row_codes(x: Array) -> Array:
    """Equal for equal rows, and counted from 0. Sorting whole rows would take ten times as long."""
    codes = np.zeros(len(x), np.intp)
    for column in x.T:
        values, own = np.unique(column, return_inverse=True)
        codes = np.unique(codes * len(values) + own, return_inverse=True)[1] if codes.any() else own
    return codes


def _pooled(sets: _Sets) -> _Sets:
    codes = _row_codes(sets.x)
    weights = np.bincount(codes, sets.weights)
    x = np.empty((len(weights), sets.x.shape[1]))
    x[codes] = sets.x
    shares = sets.weights / weights[codes]
    means = np.column_stack([np.bincount(codes, column * shares) for column in sets.means.T])
    pure_ss = sets.pure_ss + sets.weights @ np.square(sets.means - means[codes])
    return _Sets(x, weights, means, pure_ss, sets.rows)


def _merged(first: _Sets, second: _Sets) -> _Sets:
    x, weights, means = (np.concatenate(pair) for pair in zip(first[:3], second[:3], strict=True))
    return _pooled(
        _Sets(x, weights, means, first.pure_ss + second.pure_ss, first.rows + second.rows)
    )
