"""Centring a solution's smooths on its rows, once the fit is made."""

import operator
from dataclasses import replace
from functools import partial

import numpy as np

from basisfit.bases.base import SparseFeature
from basisfit.io.rows import Block, Rows
from basisfit.model.centring import centred_features, centring
from basisfit.model.model import Model
from basisfit.model.spans import span_of_model
from basisfit.numerics import Array
from basisfit.numerics.threads import spans
from basisfit.solve.problem import Problem, Result
from basisfit.solve.solution import Solution
from basisfit.summary.summary import Summary

_BLOCK_ROWS = 1 << 14


def centred(result: Result, problem: Problem) -> Solution:
    """Means are under the user's weights, and not those of a noise model or a loss."""
    solution = result.solution
    summary = solution.summary
    model = summary.design.model
    if solution.means is not None or not centred_features(model):
        return solution
    is_plain = result.noise.is_classical and problem.y_cov is None and not problem.has_x_std
    is_plain &= problem.spec.loss == "squared" and solution.effects is None
    means = means_in(summary) if is_plain else None
    if means is None:
        if problem.data.survey is not None:
            sums = problem.source.fold(partial(_sums, model), operator.add)
        elif summary.sample is not None:
            sums = _block_sums(model, summary.sample)
        else:
            return solution
        means = sums[1:] / sums[0]
    change = centring(model, means)
    return replace(
        solution,
        coef=change @ solution.coef,
        coef_covariance=solution.coef_covariance.times(lambda matrix: change @ matrix),
        means=means,
    )


def means_in(summary: Summary) -> Array | None:
    """Of each smooth's functions. None unless the columns span them and the constant."""
    model = summary.design.model
    variables = [v for place in centred_features(model) for v in model.feature_variables[place]]
    if not variables:
        return None
    span = span_of_model(model)
    constant = span.of([()])
    functions = span.of([(v,) for v in variables])
    if constant is None or functions is None:
        return None
    factor = summary.reduced.factor  # None of these columns is shifted.
    ones = factor[:, constant[0]] @ constant[1][:, 0]
    means = np.zeros(sum(model.piece_widths))
    means[variables] = (ones @ factor)[functions[0]] @ functions[1] / (ones @ ones)
    return means


def _sums(model: Model, rows: Rows) -> Array:
    parts = (_block_sums(model, rows.clean(span)) for span in spans(rows.count, _BLOCK_ROWS))
    return sum(parts, np.zeros(1 + sum(model.piece_widths)))


def _block_sums(model: Model, block: Block) -> Array:
    """The sum of the weights, and then each variable's weighted sum."""
    weights = np.ones(len(block.x)) if block.weights is None else block.weights
    sums = np.zeros(sum(model.piece_widths))
    for place in centred_features(model):
        feature, used = model.features[place]
        assert isinstance(feature, SparseFeature)
        columns, values = feature.entries(block.x[:, used])
        own = np.bincount(columns.ravel() + 1, (values * weights).ravel(), feature.size + 1)[1:]
        sums[model.feature_variables[place]] = own
    return np.append(weights.sum(), sums)
