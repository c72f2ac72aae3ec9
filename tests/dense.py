"""Regression by the textbook's dense formulas, for small problems. It uses nothing of basisfit."""

from dataclasses import dataclass, replace
from itertools import combinations, product
from typing import NamedTuple

import numpy as np
from scipy import linalg, optimize

HUBER = 1.345
BISQUARE = 4.685061
MAD = 0.6745
STEPS = 500


class Linear(NamedTuple):
    """rows @ coef, beside values."""

    rows: np.ndarray
    values: np.ndarray

    def plus(self, rows, values):
        return Linear(np.vstack([self.rows, rows]), np.append(self.values, values))


@dataclass(frozen=True)
class Problem:
    """Minimise r' inv(noise) r + coef' penalty coef, where r = y - design @ coef."""

    design: np.ndarray
    y: np.ndarray
    noise: np.ndarray  # The rows' covariance, up to a factor unless it is known.
    is_known: bool
    penalty: np.ndarray
    equal: Linear
    at_least: Linear

    def whitened(self):
        root = np.linalg.cholesky(self.noise)
        both = linalg.solve_triangular(root, np.column_stack([self.design, self.y]), lower=True)
        return both[:, :-1], both[:, -1]

    def normal_equations(self):
        x, y = self.whitened()
        return x.T @ x + self.penalty, x.T @ y

    def residuals(self, coef):
        x, y = self.whitened()
        return y - x @ coef

    def cost(self, coef):
        return np.sum(self.residuals(coef) ** 2) + coef @ self.penalty @ coef

    def reweighted(self, weights):
        return replace(self, noise=np.diag(self.noise.diagonal() / np.maximum(weights, 1e-300)))

    def without_inequalities(self):
        return replace(self, at_least=Linear(self.design[:0], self.y[:0]))


class Answer(NamedTuple):
    coef: np.ndarray
    cov: np.ndarray
    variance: float  # Of a new row's noise, over its entry in `Problem.noise`.
    dof: float


def inverse_within(matrix, rows):
    """The inverse on the directions that keep rows @ coef as it is."""
    free = linalg.null_space(rows) if len(rows) else np.eye(len(matrix))
    return free @ np.linalg.inv(free.T @ matrix @ free) @ free.T


def minimum(problem):
    """The best coefficients and the constraints that bind, by trying every set of them."""
    matrix, vector = problem.normal_equations()
    rows, values = problem.at_least
    found = []
    for count in range(len(rows) + 1):
        for chosen in map(list, combinations(range(len(rows)), count)):
            held = problem.equal.plus(rows[chosen], values[chosen])
            coef = np.linalg.pinv(held.rows) @ held.values
            coef += inverse_within(matrix, held.rows) @ (vector - matrix @ coef)
            if np.allclose(held.rows @ coef, held.values) and all(rows @ coef > values - 1e-10):
                found.append((coef @ (matrix @ coef - 2 * vector), coef, held.rows))
    return min(found, key=lambda each: each[0])[1:] if found else (None, None)


def effective_parameters(problem, held):
    matrix, _ = problem.normal_equations()
    return np.trace(inverse_within(matrix, held) @ (matrix - problem.penalty))


def least_squares(problem):
    """The covariance is the posterior's, given the equalities."""
    coef, held = minimum(problem)
    dof = len(problem.y) - effective_parameters(problem, held)
    variance = 1.0 if problem.is_known else np.sum(problem.residuals(coef) ** 2) / dof
    unit = inverse_within(problem.normal_equations()[0], problem.equal.rows)
    return Answer(coef, variance * unit, variance, np.inf if problem.is_known else dof)


def restricted_deviance(problem):
    """-2 ln evidence, less a constant. An equality counts as a row with no noise."""
    problem = problem.without_inequalities()
    matrix, _ = problem.normal_equations()
    rows = problem.equal.rows
    free = linalg.null_space(rows) if len(rows) else np.eye(len(matrix))
    prior = np.linalg.eigvalsh(problem.penalty)
    proper = prior[prior > 1e-12 * prior.max()]  # The other directions have a flat prior.
    misfit = problem.cost(minimum(problem)[0])
    if not problem.is_known:
        misfit = (len(problem.y) + len(rows) - len(prior) + len(proper)) * np.log(misfit)
    volume = np.linalg.slogdet(free.T @ matrix @ free)[1] + np.linalg.slogdet(problem.noise)[1]
    return misfit + volume - np.log(proper).sum()


def with_pull_limited(problem, variance):
    """With rows whose free fit lies at most one deviation beyond each inequality that binds."""
    free, _ = minimum(problem.without_inequalities())
    coef, held = minimum(problem)
    matrix, _ = problem.normal_equations()
    pull = free - coef
    reach = np.sqrt(pull @ matrix @ pull / max(len(held) - len(problem.equal.rows), 1) / variance)
    x, _ = problem.whitened()
    gradient = matrix @ pull * (1 - 1 / max(reach, 1))
    return replace(problem, y=problem.y - problem.design @ np.linalg.solve(x.T @ x, gradient))


def profile_rise(problem, j, value):
    """What it adds to the least cost to hold coefficient j at this value."""
    held = replace(problem, equal=problem.equal.plus(np.eye(len(problem.penalty))[j], value))
    coef, _ = minimum(held)
    return np.inf if coef is None else problem.cost(coef) - problem.cost(minimum(problem)[0])


def clustered(problem, answer, clusters, pulls=None, slopes=1.0):
    """CR1. A penalty keeps its share of the covariance, and an M-estimate gives psi and psi'."""
    x, _ = problem.whitened()
    pulls = problem.residuals(answer.coef) if pulls is None else pulls
    sums = np.array([pulls[clusters == each] @ x[clusters == each] for each in np.unique(clusters)])
    n, count = len(x), len(sums)
    dof = n - effective_parameters(problem, minimum(problem)[1])
    meat = count / (count - 1) * (n - 1) / dof * sums.T @ sums + answer.variance * problem.penalty
    bread = inverse_within((x.T * slopes) @ x + problem.penalty, problem.equal.rows)
    return answer._replace(cov=bread @ meat @ bread, dof=count - 1)


def with_plain_levels(robust, plain, slopes):
    """Robust errors for the `slopes`, and plain ones for each level's mean given them."""
    follows = plain.cov[:, slopes] @ np.linalg.inv(plain.cov[slopes, slopes])
    change = follows @ (robust.cov - plain.cov)[slopes, slopes] @ follows.T
    return robust._replace(cov=plain.cov + change)


def mixed(problem, width):
    """Columns past `width` are random. The noise is that of generalised least squares on the rest."""
    levels = problem.design[:, width:]
    none = Linear(problem.design[:0, :width], problem.y[:0])
    noise = problem.noise + levels @ np.linalg.solve(problem.penalty[width:, width:], levels.T)
    marginal = replace(problem, design=problem.design[:, :width], noise=noise)
    marginal = replace(marginal, penalty=problem.penalty[:width, :width], equal=none, at_least=none)
    _, _, variance, dof = least_squares(marginal)
    unit = np.linalg.inv(problem.normal_equations()[0])
    return Answer(minimum(problem)[0], variance * unit, variance, dof)


def huber(u):
    """psi(u) / u, and psi'(u)."""
    return HUBER / np.maximum(np.abs(u), HUBER), 1.0 * (np.abs(u) <= HUBER)


def bisquare(u):
    slack = np.maximum(1 - (u / BISQUARE) ** 2, 0)
    return slack**2, slack * (5 * slack - 4)


def m_estimate(problem, psi, scale=None, clusters=None):
    """By reweighting, with Huber's covariance (Robust Statistics, 7.6). The scale is the MAD's,
    unless one is given.
    """
    coef = minimum(problem)[0] if scale is None else m_estimate(problem, huber).coef
    for _ in range(STEPS):
        residuals = problem.residuals(coef)
        size = scale or np.median(np.abs(residuals)) / MAD
        weights, slopes = psi(residuals / size)
        before, (coef, held) = coef, minimum(problem.reweighted(weights))
        if np.allclose(before, coef, rtol=1e-10):
            break
    pulls = weights * residuals
    presence = np.minimum(4 * weights, 1) if psi is bisquare else np.ones(len(pulls))
    count = presence.sum()
    slope = slopes.sum() / count
    working = problem.reweighted(slope * presence)
    edf = effective_parameters(working, held)
    dof = len(pulls) - edf
    slope_variance = (slopes @ slopes - slopes.sum() ** 2 / count) / (count - 1)
    correction = 1 + edf * slope_variance / (count * slope**2)
    spread = pulls @ pulls / (count - edf) * correction**2 / slope
    sound = np.abs(residuals) <= 4 * size
    variance = np.sum(residuals[sound] ** 2) / (dof - np.sum(~sound))
    if problem.is_known:
        spread, variance = spread / variance, 1.0
    unit = inverse_within(working.normal_equations()[0], problem.equal.rows)
    answer = Answer(coef, spread * unit, spread, np.inf if problem.is_known else dof)
    if clusters is not None:
        answer = clustered(problem, answer, clusters, pulls, slopes)
    return answer._replace(variance=variance)


def quantile(problem, q):
    """The coefficients of least check loss plus penalty. A row's noise divides its loss."""
    sizes = problem.noise.diagonal() ** (0.5 if problem.is_known else 1.0)
    x, y = problem.design / sizes[:, None], problem.y / sizes
    n, width = x.shape
    gradient = np.r_[np.zeros(width), np.full(n, q), np.full(n, 1 - q)]
    rows = np.hstack([x, np.eye(n), -np.eye(n)])
    bounds = [(None, None)] * width + [(0, None)] * (2 * n)
    found = optimize.linprog(gradient, A_eq=rows, b_eq=y, bounds=bounds).x
    if problem.penalty.any():
        matrix = linalg.block_diag(problem.penalty, np.zeros((2 * n, 2 * n)))
        found = optimize.minimize(
            lambda point: (point @ (gradient + matrix @ point), gradient + 2 * matrix @ point),
            found,
            jac=True,
            method="SLSQP",
            bounds=bounds,
            constraints=optimize.LinearConstraint(rows, y, y),
            tol=1e-13,
        ).x
    return found[:width]


def lasso(problem, alpha, shrunk):
    """scikit-learn's, by trying every sign of the `shrunk` columns."""
    matrix, vector = problem.normal_equations()
    strength = alpha * np.sum(1 / problem.noise.diagonal())
    found = []
    for signs in map(np.array, product(*[(-1, 0, 1) if each else (0,) for each in shrunk])):
        inverse = inverse_within(matrix, np.eye(len(signs))[shrunk & (signs == 0)])
        coef = inverse @ (vector - strength * signs)
        found.append(
            (problem.cost(coef) / 2 + strength * np.abs(coef[shrunk]).sum(), coef, inverse)
        )
    _, coef, inverse = min(found, key=lambda each: each[0])
    dof = len(problem.y) - np.trace(inverse @ matrix)
    variance = np.sum(problem.residuals(coef) ** 2) / dof
    return Answer(coef, variance * inverse, variance, dof)


def at_nearest_points(problem, powers, x, x_std):
    """Orthogonal distance regression of a polynomial, linearised about its solution."""
    shifts = np.zeros(len(x))
    coef = minimum(problem)[0]
    for _ in range(STEPS):
        places = (x + shifts)[:, None]
        slopes = powers * places ** (powers - 1.0) @ coef
        variances = problem.noise.diagonal() + (slopes * x_std) ** 2
        y = problem.y + slopes * shifts
        step = replace(problem, design=places**powers, y=y, noise=np.diag(variances))
        coef = minimum(step)[0]
        before, shifts = shifts, slopes * x_std**2 * (y - step.design @ coef) / variances
        if np.allclose(before, shifts, rtol=0, atol=1e-11):
            break
    return step
