"""Noise whose size is a fitted function, learned on a sample in turn with the mean."""

from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from basisfit.bases.base import Basis, Names
from basisfit.io.rows import OFFSET, SERIES, TIME, Rows
from basisfit.io.sampling import sample_of
from basisfit.model.model import Model
from basisfit.numerics import Array
from basisfit.numerics.statistics import neighbour_correlation
from basisfit.solve.mean import fit_mean
from basisfit.solve.passes import NotConverged, fixed_point, reweighted
from basisfit.solve.problem import Inner, Problem, Result
from basisfit.solve.solution import Solution
from basisfit.solve.variance import gate
from basisfit.solve.variance.forms import CategoryForm, Form, FormulaForm, PowerForm, SplineForm
from basisfit.solve.variance.function import LogVariance, error_variances
from basisfit.solve.variance.gate import Variable
from basisfit.solve.variance.regression import CAP, Squares, VarianceFit, estimate, estimate_again
from basisfit.solve.variance.residuals import Residuals, square_floors

GATE_ROWS = 2000
_SAMPLE_ROWS = 20_000
_SAMPLE_ENTRIES = 2_000_000
_LEAST_DOF = 4
LEAST_GATE_DOF = 10
_MOST_LEVELS = 200
_WIDE_COLUMNS = 150  # A wider fit is too slow to make each choice again.
_MOST_VARIABLES = 3  # Beside the mean, that are tried in full.
_MOST_CORRELATION = 0.95
_MOST_MEAN_ERROR_VARIANCE = 0.2  # More comes from a few rows, and must not widen every interval.
_LEAST_FOLD = 1.3
# In mean square. Past it, the weights have given up a part of the curve as noise.
_MOST_LOSS = 1.15
_GREAT_FOLD = 20  # Intervals of one width are then useless, and a few rows make the mean square.
_MOST_GREAT_LOSS = 1.4
_CLEAR_LOSS = 2.0  # In standard errors, which takes over four rows.
_LONE_LEVERAGE = 0.75
_TOLERANCE = 0.05  # In a log variance, at the worst row; well within its standard error.
_FAILURE = 'The mean and the size of its noise did not settle together. Give noise="constant".'


def run(problem: Problem, inner: Inner) -> Result:
    plain = inner(problem)
    if problem.noise.on_evidence:
        return _on_evidence(problem, inner, plain)
    if not _has_noise(plain.solution, _LEAST_DOF):
        return plain.with_reason("too little noise is left to tell how its size varies")
    return _weighted(problem, inner, plain, _Learner(problem, inner, plain).function())


def _has_noise(solution: Solution, least_dof: int) -> bool:
    return bool(np.min(solution.dof) >= least_dof and not solution.is_exact)


def _on_evidence(problem: Problem, inner: Inner, plain: Result) -> Result:
    p_value = _clear_p_value(problem, plain.solution)
    if p_value is None:
        return plain
    try:
        learner = _Learner(problem, inner, plain)
        function = learner.function()
    except NotConverged:
        return plain.with_reason("its size seems to vary, but no function of it settled")
    if function.fold < _LEAST_FOLD:
        return plain
    if learner.predicts_worse(_MOST_LOSS if function.fold < _GREAT_FOLD else _MOST_GREAT_LOSS):
        return plain.with_reason("its size seems to vary, but weights predict the rows worse")
    shown = f"= {p_value:.1g}" if p_value > 1e-6 else "< 1e-06"
    return _weighted(problem, inner, plain, function).with_reason(f"a constant size has p {shown}")


def _clear_p_value(problem: Problem, solution: Solution) -> float | None:
    if not _has_noise(solution, LEAST_GATE_DOF):
        return None
    rows = _usable_sample(problem, GATE_ROWS)
    if rows.count < LEAST_GATE_DOF:
        return None
    residuals = Residuals.of(solution, rows)
    variables = variables_of(solution.model, rows, residuals.mean)
    return evidence_in(residuals, variables, weighted=rows.weights is not None)


def evidence_in(residuals: Residuals, variables: list[Variable], *, weighted: bool) -> float | None:
    """The p-value of a constant size; None unless the evidence against that is clear."""
    told = residuals.shares > 0
    if not told.all():
        variables = [each._replace(values=each.values[told]) for each in variables]
    p_value = gate.clear_p_value(residuals.studentised[told], variables)
    if p_value is None and not weighted:
        return gate.replicates_p_value(residuals.studentised[told], variables[0].values)
    return p_value


def _usable_sample(problem: Problem, size: int) -> Rows:
    rows = sample_of(problem.source, size)
    kept = rows.kept()
    return rows if isinstance(kept, slice) else rows.taken(np.flatnonzero(kept))


def variables_of(model: Model, rows: Rows, mean: Array) -> list[Variable]:
    """The mean, then the inputs and any offset."""
    levels = {model.inputs[i]: category.size + 1 for i, category in model.categories.items()}
    inputs = [
        Variable(name, values, levels.get(name, 0))
        for name, values in rows.columns([*rows.labels.inputs, OFFSET]).items()
    ]
    return [Variable(None, mean), *(each for each in inputs if each.levels <= _MOST_LEVELS)]


class _Found(NamedTuple):
    """A function, and the fit from whose residuals it was estimated."""

    form: Form
    estimate: VarianceFit
    result: Result
    residuals: Residuals


def _is_wide(result: Result) -> bool:
    return result.solution.model.width > _WIDE_COLUMNS


def _with_basis_of(result: Result, problem: Problem) -> Problem:
    basis = result.solution.model.basis
    return replace(problem, spec=problem.spec._replace(basis=basis))


def _weighted(problem: Problem, inner: Inner, plain: Result, function: LogVariance) -> Result:
    weighted = problem.on(reweighted(problem.source, partial(_precisions, function)))
    is_slow = _is_wide(plain) and plain.solution.summary.tally.n > GATE_ROWS
    result = None if problem.noise.on_evidence and is_slow else inner(weighted)
    # Weights free a smooth to follow quiet noise too, which may then hide a clear correlation.
    if result is None or (plain.noise.correlation and not result.noise.correlation):
        fit = inner if plain.noise.correlation else fit_mean
        held = replace(weighted, correlation=plain.noise.correlation)
        result = fit(held)._replace(noise=plain.noise)
    # Satterthwaite's degrees of freedom, for a variance that has this further error.
    left = max(float(np.min(result.solution.dof)) - function.edf, _LEAST_DOF)
    dof = 1 / (1 / min(left, result.noise.dof or left) + function.mean_error_variance / 2)
    return result._replace(noise=replace(result.noise, variance=function, dof=dof))


def _precisions(function: LogVariance, rows: Rows) -> Array:
    """The function has a mean of its own, if it reads one."""
    return 1 / function(rows.columns(function.columns), np.zeros(rows.count))


class _Learner:
    """Fits the mean and the function in turn, on rows that are all usable."""

    def __init__(self, problem: Problem, inner: Inner, plain: Result) -> None:
        size = min(_SAMPLE_ROWS, _SAMPLE_ENTRIES // len(problem.source.labels.inputs))
        self.rows = rows = _usable_sample(problem, max(size, GATE_ROWS))
        # Rows that were picked far apart have lost any correlation.
        correlated = plain.noise.correlation and rows.count == plain.solution.summary.tally.n
        self.fit = inner if correlated else fit_mean
        self.problem = replace(problem, correlation=plain.noise.correlation)
        self.plain = plain
        self.columns = rows.columns([*rows.labels.inputs, *rows.side])
        self.first = Residuals.of(plain.solution, rows)
        self.floors = square_floors(rows, self.first)
        self.dispersion = 1.0

    @cached_property
    def settled(self) -> _Found:
        """Choices are made twice and then held, because they could flip back and forth for ever."""
        rough = self._chosen(self.plain, self.first)
        first = _with_basis_of(self.plain, self.problem) if _is_wide(self.plain) else self.problem
        result, residuals = self._refit(first, self._logs(rough.estimate))
        self.dispersion = self._dispersion(residuals, rough.estimate)
        chosen = self._chosen(result, residuals)
        if _is_wide(result):  # Two steps are as efficient as many, in large samples.
            return chosen
        held = _with_basis_of(result, self.problem)

        def step(logs: Array) -> tuple[Array, _Found]:
            result, residuals = self._refit(held, logs)
            design = chosen.form.design(self.columns, residuals.mean)
            again = estimate_again(design, chosen.estimate, self._squares(residuals))
            return self._logs(again), _Found(chosen.form, again, result, residuals)

        return fixed_point(step, self._logs(chosen.estimate), _TOLERANCE, _FAILURE)

    def predicts_worse(self, most_ratio: float) -> bool:
        """Than the plain fit, in the mean square at rows that are left out one at a time.

        A plain curve that was tuned to pass through a lone noisy row seems to predict it, and may
        swing far on the way there. The loss must then be clear, and not that of a row or two.
        """
        weighted, plain = np.square([self.settled.residuals.left_out, self.first.left_out])
        if weighted.sum() <= most_ratio * plain.sum():
            return False
        losses = weighted - plain
        is_clear = losses.sum() > _CLEAR_LOSS * np.linalg.norm(losses)
        return bool(is_clear or self.first.leverage.max() < _LONE_LEVERAGE)

    def function(self) -> LogVariance:
        form, fitted, result, residuals = self.settled
        covariance = fitted.covariance[1:, 1:]
        design = form.design(self.columns, residuals.mean) - fitted.centres
        weights = residuals.leverage + np.finfo(float).tiny
        error = float(np.average(error_variances(design, covariance), weights=weights))
        logs = self._logs(fitted)
        pilot: Solution | None = result.solution.without_rows() if form.reads_mean else None
        return LogVariance(
            form=form,
            level=self._level(fitted),
            centres=fitted.centres,
            coef=fitted.coef[1:],
            covariance=covariance,
            span=np.array([logs.min(), logs.max()]),
            edf=fitted.edf,
            mean_error_variance=min(error, _MOST_MEAN_ERROR_VARIANCE),
            pilot=pilot,
        )

    def _level(self, fitted: VarianceFit) -> float:
        """The fit's sigma carries it, unless the noise was stated."""
        return 0.0 if self.problem.known_variance is None else float(fitted.coef[0])

    def _logs(self, fitted: VarianceFit) -> Array:
        return fitted.fitted - fitted.coef[0] + self._level(fitted)

    def _refit(self, problem: Problem, logs: Array) -> tuple[Result, Residuals]:
        precisions = np.exp(-logs)
        result = self.fit(problem.on(reweighted(self.rows, lambda rows: precisions)))
        return result, Residuals.of(result.solution, self.rows, precisions)

    def _squares(self, residuals: Residuals) -> Squares:
        logs = np.log(np.maximum(np.square(residuals.studentised), self.floors))
        return Squares(logs, residuals.shares / self.dispersion)

    def _dispersion(self, residuals: Residuals, fitted: VarianceFit) -> float:
        """How much less the squares say than those of independent Gaussian noise would."""
        bound = np.sqrt(CAP)
        standard = np.clip(residuals.studentised * np.exp(-fitted.fitted / 2), -bound, bound)
        squares = standard * standard
        tails = squares.var() / (2 * squares.mean() ** 2) if squares.any() else 1.0
        orders = (np.argsort(column, kind="stable") for column in self.columns.values())
        alike = max(map(neighbour_correlation, [standard, *(standard[each] for each in orders)]))
        rho = np.clip(alike, 0.0, _MOST_CORRELATION)
        return float(max(tails, 1.0) * (1 + rho * rho) / (1 - rho * rho))

    def _chosen(self, result: Result, residuals: Residuals) -> _Found:
        squares = self._squares(residuals)

        def tried(form: Form) -> _Found:
            design = form.design(self.columns, residuals.mean)
            return _Found(form, estimate(design, form.priors(design), squares), result, residuals)

        found = map(tried, self._forms(result.solution.model, residuals))
        return max(found, key=lambda each: each.estimate.log_evidence)

    def _forms(self, model: Model, residuals: Residuals) -> list[Form]:
        assert self.problem.noise.varying is not None
        if isinstance(terms := self.problem.noise.varying.terms, Basis):
            return [FormulaForm.placed_on(terms, self._scope(), self.columns)]
        mean, *inputs = variables_of(model, self.rows, residuals.mean)
        if len(inputs) > _MOST_VARIABLES:
            ranking = gate.p_values(residuals.studentised, inputs).argsort(kind="stable")
            inputs = [inputs[index] for index in ranking[:_MOST_VARIABLES]]
        forms: list[Form | None] = []
        for name, values, levels in [*inputs, mean]:
            if levels:
                forms.append(CategoryForm(name, levels))
            else:
                forms += [PowerForm.placed_on(name, values), SplineForm.placed_on(name, values)]
        return [form for form in forms if form] or [CategoryForm(None, 1)]

    def _scope(self) -> Names:
        side = (name for name in self.rows.side if name not in (TIME, SERIES, OFFSET))
        return tuple(dict.fromkeys([*self.problem.scope, *side]))
