"""Orthogonal distance regression (Boggs, Byrd and Schnabel, 1987, SIAM J. Sci. Stat. Comput. 8).

It minimises the sum of (y - f(x + shift))² / y_std² + shift² / x_std². Given the curve, each row's
shift is a problem of its own. A Gauss-Newton step for the curve is then a weighted fit, at the
shifted inputs, to y + slope * shift with the variances y_std² + slope² * x_std².
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from basisfit.errors import BasisfitError
from basisfit.io.rows import EVERY_ROW, X_STD, Block, Rows, side_by_side
from basisfit.io.sampling import sample_of
from basisfit.model.conversion import change_of_design
from basisfit.model.derivatives import column_derivatives
from basisfit.model.design import Design
from basisfit.numerics import EPSILON, Array
from basisfit.numerics.linalg import nonzero, norms
from basisfit.numerics.threads import cache_spans
from basisfit.solve.constraints.hold import constrained
from basisfit.solve.noise import Loss, Noise
from basisfit.solve.passes import fixed_point, mapped
from basisfit.solve.problem import Inner, Problem, Result
from basisfit.solve.solution import Solution
from basisfit.solve.variance.weights import SAMPLE_ROWS, learn_weights

_CHOICES = (False, True, True)  # Whether the rows are shifted, each time that sizes are chosen.
_STARTS = np.linspace(-4, 4, 17)  # Shifts, in x_std.
_SLIGHT_SAG = 0.02  # Of a row's noise: how far the curve may leave its tangent within x_std.
_LEAST_Y_STD = 0.1  # Of that sag. Below it, a row at a turn would pin the curve and stall the fit.
_MOST_NEWTON_STEPS = 100
_MOST_DESCENTS = 60
_NEARLY_THERE = 1e-3  # What a step promises to take off chi-squared.
_SHIFT_TOLERANCE = 1e-10  # Of x_std.
_TRUSTED_STEP = 1e-5  # Of x_std. Rounding hides what a shorter step gains.
_LEAST_CURVATURE = 0.1  # As a share of Gauss and Newton's.
# In standard errors. A strength that is chosen anew at each step is only so accurate.
_TOLERANCE = 1e-7
_PENALISED_TOLERANCE = 1e-3
_ROUNDINGS = 1e4
_FAILURE = "x_std is large beside the curve's bends. Use a smaller basis, or check x_std and y_std."


@dataclass(frozen=True)
class OrthogonalDistance(Loss):
    """A new row's x is taken as exact."""

    no_second_look = "x_std"

    def weights(self, residuals: Array) -> Array:
        return np.ones(residuals.shape)

    def __str__(self) -> str:
        return "in x as well as y, by orthogonal distance regression"


@dataclass(frozen=True, eq=False)
class _Curve:
    design: Design
    working: Array
    offset: float

    @staticmethod
    def of(solution: Solution) -> "_Curve":
        summary = solution.summary
        return _Curve(summary.design, solution.working[:, 0], float(summary.offset[0]))

    @property
    def is_curved(self) -> bool:
        return bool(self.design.model.curved_inputs or self.design.model.features)

    def residuals(self, x: Array, y: Array) -> Array:
        return y - self.offset - self.design.columns(x[:, None]) @ self.working

    def derivative(self, x: Array, order: int) -> Array:
        return column_derivatives(self.design, x[:, None], 0, order) @ self.working

    def working_in(self, other: "_Curve") -> Array:
        """The coefficients for the columns and offset of another curve of the same model."""
        working = change_of_design(other.design, self.design) @ self.working
        working[0] += self.offset - other.offset
        return working


def _nearest(
    curve: _Curve, x: Array, y: Array, x_std: Array, weights: Array
) -> tuple[Array, Array]:
    """Each row's shift to the curve, by Newton's method with step halving; and the slope there."""
    ratios = weights * x_std**2
    shifts = np.zeros(len(x))
    residuals = curve.residuals(x, y)
    slopes = curve.derivative(x, 1)
    if curve.is_curved:
        # Near a turn of the curve a row has a nearest point on either side.
        sagging = np.abs(curve.derivative(x, 2)) * x_std**2
        own = np.flatnonzero(sagging > _SLIGHT_SAG * np.hypot(weights**-0.5, slopes * x_std))
        if len(own):
            shifts[own], residuals[own] = _best_start(
                curve, x[own], y[own], x_std[own], ratios[own]
            )
            slopes[own] = curve.derivative(x[own] + shifts[own], 1)
    damping = np.ones(len(x))
    moving = np.flatnonzero(ratios > 0)
    for _ in range(_MOST_NEWTON_STEPS):
        pulls = ratios[moving] * residuals[moving]
        curvature = 1 + ratios[moving] * slopes[moving] ** 2
        if curve.is_curved:
            second = curve.derivative(x[moving] + shifts[moving], 2)
            curvature = np.fmax(curvature - pulls * second, _LEAST_CURVATURE * curvature)
        steps = damping[moving] * (pulls * slopes[moving] - shifts[moving]) / curvature
        unsettled = np.abs(steps) > _SHIFT_TOLERANCE * x_std[moving] + EPSILON * np.abs(x[moving])
        moving = moving[unsettled]
        if not len(moving):
            break
        steps = steps[unsettled]
        tried = shifts[moving] + steps
        left = curve.residuals(x[moving] + tried, y[moving])
        gain = shifts[moving] ** 2 - tried**2 + ratios[moving] * (residuals[moving] ** 2 - left**2)
        short = (np.abs(steps) < _TRUSTED_STEP * x_std[moving]) & (damping[moving] == 1)
        better = (gain > 0) | (short & np.isfinite(gain))
        damping[moving] = np.minimum(damping[moving] * np.where(better, 2, 0.25), 1)
        moved = moving[better]
        shifts[moved] = tried[better]
        residuals[moved] = left[better]
        if len(moved):
            slopes[moved] = curve.derivative(x[moved] + shifts[moved], 1)
    # At a corner of the curve, the slope that counts is that at right angles to the shift.
    pulls = ratios * residuals
    cornered = (np.abs(pulls * slopes - shifts) > _TRUSTED_STEP * x_std) & (damping < 1)
    return shifts, np.divide(shifts, pulls, out=slopes, where=cornered & (pulls != 0))


def _best_start(
    curve: _Curve, x: Array, y: Array, x_std: Array, ratios: Array
) -> tuple[Array, Array]:
    """The best shift of a few, and its residual. The curve is taken as straight around each."""
    shifts = np.outer(_STARTS, x_std)
    left = np.array([curve.residuals(x + each, y) for each in shifts])
    slopes = -np.gradient(left, axis=0) / np.gradient(shifts, axis=0)
    steps = (ratios * left * slopes - shifts) / (1 + ratios * slopes**2)
    reach = (_STARTS[1] - _STARTS[0]) / 2 * x_std
    steps = np.clip(steps, -reach, reach)
    distances = (shifts + steps) ** 2 + ratios * (left - slopes * steps) ** 2
    best = np.nan_to_num(distances, nan=np.inf).argmin(axis=0), np.arange(len(x))
    return shifts[best], left[best]


def _linearised(curve: _Curve, rows: Rows, *, shifted: bool = True) -> Rows:
    """The rows whose weighted fit is a step from this curve. Unusable rows stay as they are.

    Unless `shifted`, they keep their places and get only the variance that x adds to y.
    """
    inputs, targets, given = rows.unchecked(EVERY_ROW)
    assert given is not None
    x = side_by_side(inputs)[:, 0].copy()
    y = side_by_side(targets)[:, 0].copy()
    weights = given.copy()
    x_std = rows.side[X_STD]
    if (x_std < 0).any():
        row = int((x_std < 0).argmax())
        raise BasisfitError(f"x_std is {x_std[row]} at {rows.place(row)}. Each must be 0 or more.")
    usable = np.arange(rows.count)[rows.kept()]
    for span in cache_spans(len(usable), curve.design.model.width):
        own = usable[span]
        if not shifted:
            added = np.square(curve.derivative(x[own], 1) * x_std[own])
            added += np.square(curve.derivative(x[own], 2) * x_std[own] ** 2) / 2
            weights[own] = 1 / (1 / weights[own] + added)
            continue
        shifts, slopes = _nearest(curve, x[own], y[own], x_std[own], weights[own])
        x[own] += shifts
        y[own] += slopes * shifts
        weights[own] = 1 / (1 / weights[own] + np.square(slopes * x_std[own]))
    labels = rows.labels._replace(weights_are_std=False)
    return replace(
        rows, x=[x[:, None]], y=[y[:, None]], weights=weights, labels=labels, extremes=None
    )


def _loosened(curve: _Curve, rows: Rows) -> Rows:
    """With no y_std that is negligible beside the curve's sag. Unusable rows stay as they are."""
    inputs, _, given = rows.unchecked(EVERY_ROW)
    assert given is not None
    x = side_by_side(inputs)[:, 0]
    weights = given.copy()
    usable = np.arange(rows.count)[rows.kept()]
    for span in cache_spans(len(usable), curve.design.model.width):
        own = usable[span]
        least = _LEAST_Y_STD * curve.derivative(x[own], 2) * np.square(rows.side[X_STD][own])
        weights[own] /= np.fmax(weights[own] * np.square(least), 1)
    return replace(rows, weights=weights, labels=rows.labels._replace(weights_are_std=False))


def _step(problem: Problem, inner: Inner, curve: _Curve, *, shifted: bool = True) -> Result:
    change = partial(_linearised, curve, shifted=shifted)
    return inner(problem.on(mapped(problem.source, change)))


def _descended(problem: Problem, inner: Inner, curve: _Curve) -> _Curve:
    """Steps that each lower the sum of squares, since faster ones may settle on a saddle."""
    best = curve
    least = np.inf
    for _ in range(_MOST_DESCENTS):
        solution = _step(problem, inner, curve).solution
        proposed = _Curve.of(solution)
        move = proposed.working - curve.working_in(proposed)
        promised = float(np.square(solution.summary.reduced.factor @ move).sum())
        if (squares := solution.rss[0] + promised) < least:
            best = curve
            least = squares
            curve = replace(best, working=proposed.working_in(best))
            if promised < _NEARLY_THERE:
                return curve
        else:
            curve = replace(best, working=(best.working + curve.working) / 2)
    return best


def _converged(problem: Problem, inner: Inner, start: Solution) -> Result:
    """With the sizes of the start."""
    problem = replace(problem, spec=problem.spec._replace(basis=start.model.basis))
    first = _Curve.of(start) if start.penalties else _descended(problem, inner, _Curve.of(start))
    lengths = nonzero(norms(start.summary.reduced.factor, 0))

    def step(point: Array) -> tuple[Array, Result]:
        result = _step(problem, inner, replace(first, working=point / lengths))
        return _Curve.of(result.solution).working_in(first) * lengths, result

    tolerance = _PENALISED_TOLERANCE if start.penalties else _TOLERANCE
    rounding = _ROUNDINGS * EPSILON * float(start.summary.total_squares(centred=False)[0]) ** 0.5
    return fixed_point(step, first.working * lengths, max(tolerance, rounding), _FAILURE)


def run(problem: Problem, inner: Inner) -> Result:
    chooses = problem.spec.chooses_curve(problem.scope)
    # With y_std alone as the noise, that in x would be taken for detail of the curve.
    chosen = inner(replace(problem, known_variance=None) if chooses else problem)
    summary = chosen.solution.summary
    if summary.rounding_squares()[0] > summary.tally.n:
        raise BasisfitError(
            "y_std is below the rounding error of y, so no distance to the curve can be measured. "
            "Check its units; if only x has noise, fit x to y."
        )
    extent = summary.extent
    sample = sample_of(problem.source, SAMPLE_ROWS)
    as_read = sample.clean()
    start = _Curve.of(chosen.solution)
    loosened = _loosened(start, sample) if start.is_curved else sample
    if np.any(loosened.clean().weights != as_read.weights):
        problem = problem.on(mapped(problem.source, partial(_loosened, start)))
        sample = loosened
    if chooses:
        for shifted in _CHOICES:
            chosen = _step(problem, inner, _Curve.of(chosen.solution), shifted=shifted)
    problem = replace(problem, extent=extent)
    result = constrained(_converged(problem, inner, chosen.solution), problem)
    if result.solution.is_held:
        result = _converged(
            problem, lambda rows: constrained(inner(rows), problem), result.solution
        )
    solution = result.solution
    effective = _linearised(_Curve.of(solution), sample).clean().weights
    summary = replace(
        solution.summary,
        sample=Block(as_read.x, as_read.y, effective),
        extent=extent,
    )
    noise = Noise(loss=OrthogonalDistance(), of_weights=learn_weights(as_read, solution))
    return Result(replace(solution, summary=summary), chosen.selection, noise)
