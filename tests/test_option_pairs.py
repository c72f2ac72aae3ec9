"""Every pair of options equals the dense answer, or is refused by name.

A pair that works gives the same numbers when saved, exported, and fitted by group or by window, or
else that route refuses it by name. The table in docs/reference.md says which pairs work.
"""

import re
from dataclasses import replace
from functools import cache
from itertools import combinations, product
from pathlib import Path
from typing import NamedTuple

import dense
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pytest import approx
from scipy import linalg, stats

import basisfit as bf

ROWS = 60
LEVELS = 5
LOW, HIGH = 1.0, 9.0
POINT = (2.0, 5.8)
LEAST_SQUARE = -0.2  # The bound on the coefficient of x^2.
RIDGE = 3.0
LASSO = 0.05
QUANTILE = 0.71


def synthetic(seed):
    """A parabola that turns down before its end, with noise of every kind and two outliers."""
    rng = np.random.default_rng(seed)
    x = np.linspace(LOW, HIGH, ROWS)
    level = np.arange(ROWS) % LEVELS
    sd = 0.15 + 0.08 * x
    noise = rng.normal(size=(2, ROWS))
    for row in range(1, ROWS):
        noise[:, row] += 0.5 * noise[:, row - 1]
    noise[:, [17, 41]] += 6
    y, y2 = 0.5 + 3.3 * x - 0.25 * x**2 + 0.4 * (level - 2) + sd * noise
    table = {"x": x, "y": y, "y2": y2, "sd": sd, "w": rng.uniform(0.5, 2, ROWS)}
    table |= {"x_sd": rng.uniform(0.05, 0.15, ROWS), "z": rng.uniform(0, 0.3, ROWS)}
    return table | {"level": level, "batch": np.arange(ROWS) // 6, "group": np.full(ROWS, seed)}


DATA = synthetic(0)
GROUPS = {name: np.append(DATA[name], column) for name, column in synthetic(1).items()}
SOME = slice(3, None, 11)
NEW = {name: column[SOME] for name, column in DATA.items()}
LAGS = np.abs(np.subtract.outer(np.arange(ROWS), np.arange(ROWS)))
Y_COV = np.outer(DATA["sd"], DATA["sd"]) * (0.4**LAGS + 0.2)


class Option(NamedTuple):
    called: str  # What a refusal calls it.
    arguments: dict = {}  # noqa: RUF012
    term: str = ""


OPTIONS = {
    "weights": Option("weights", {"weights": "w"}),
    "y_std": Option("y_std", {"y_std": "sd"}),
    "x_std": Option("x_std", {"x_std": "x_sd", "y_std": "sd"}),
    "y_cov": Option("y_cov", {"y_cov": Y_COV}),
    "cluster": Option("cluster", {"cluster": "batch"}),
    "varying": Option("noise", {"noise": "varying"}),
    "ar1": Option("noise", {"noise": "ar1"}),
    "huber": Option("loss", {"loss": "huber"}),
    "mm": Option("loss", {"loss": "mm"}),
    "quantile": Option("loss", {"loss": bf.Quantile(QUANTILE)}),
    "ridge": Option("penalty", {"penalty": RIDGE}),
    "auto": Option("penalty", {"penalty": "auto"}),
    "lasso": Option("Lasso|penalty", {"penalty": bf.Lasso(LASSO)}),
    "prior": Option("prior", {"prior": bf.Prior()}),
    "shape": Option("shape"),
    "through": Option("through", {"through": [POINT]}),
    "bounds": Option("bounds", {"bounds": {"x^2": (LEAST_SQUARE, None)}}),
    "offset": Option("offset", term=" + offset(z)"),
    "targets": Option("target"),
    "no intercept": Option("intercept", {"intercept": False}),
    "fixed": Option("fixed effects", term=" | level"),
    "random": Option("random intercepts", term=" + (1 | level)"),
}
IN_WINDOWS = {"weights", "y_std", "offset", "targets", "no intercept"}
SPELLINGS = {  # In the manual.
    "varying": '"varying"',
    "ar1": '"ar1"',
    "huber": '"huber"',
    "mm": '"mm"',
    "quantile": "Quantile",
    "ridge": "penalty",
    "auto": "penalty",
    "lasso": "Lasso",
    "offset": "offset(z)",
    "targets": "y + y2 ~",
    "fixed": r"\| g",
    "random": r"(1 \| g)",
}
RIVALS = [{"huber", "mm", "quantile"}, {"ridge", "auto", "lasso"}]  # Values of one argument.
PAIRS = [(name,) for name in OPTIONS] + [
    pair for pair in combinations(OPTIONS, 2) if not any(each >= set(pair) for each in RIVALS)
]


def among(pair, *names):
    return any(name in pair for name in names)


def call_of(pair):
    """The formula and the keywords."""
    left = "y + y2" if "targets" in pair else "y"
    curve = 'poly(x, 2, shape="increasing")' if "shape" in pair else "poly(x, 2)"
    terms = sorted(OPTIONS[name].term for name in pair)
    arguments = {key: value for name in pair for key, value in OPTIONS[name].arguments.items()}
    if pair == ("varying", "ar1"):
        arguments["noise"] = list(pair)
    return f"{left} ~ {curve}{''.join(terms)}", arguments


def attempt(call, *called):
    """Its result; or None for a refusal, which must name all of these and then give advice."""
    try:
        return call()
    except bf.BasisfitError as error:
        assert all(re.search(each, str(error), re.IGNORECASE) for each in called), error
        assert re.search(r"\. [A-Z]", str(error)), error
        return None


@cache
def fit_of(pair):
    formula, arguments = call_of(pair)
    called = (OPTIONS[name].called for name in pair)
    return attempt(lambda: bf.lm(formula, DATA, **arguments), *called)


def powers_of(pair):
    return np.arange("no intercept" in pair and "fixed" not in pair, 3)


def columns_of(pair, table):
    """The powers of x, and then any levels. Fixed ones have the first as their baseline."""
    first = {"fixed": 1, "random": 0}.get(pair[-1], LEVELS)
    levels = table["level"][:, None] == np.arange(first, LEVELS)
    return np.hstack([table["x"][:, None] ** powers_of(pair), levels])


def variances_of(pair, fit):
    """Of the rows, over the noise's at weight 1."""
    if "varying" in pair:
        return fit.noise_std(DATA) ** 2 / (1 if "y_std" in pair else fit.sigma**2)
    if "y_cov" in pair:
        return Y_COV.diagonal()
    if among(pair, "y_std", "x_std"):
        return DATA["sd"] ** 2
    return 1 / DATA["w"] if "weights" in pair else np.ones(ROWS)


def natural_penalty(pair, variances):
    """On Legendre polynomials; or with no intercept, on x times them, at unit mean square."""
    powers = powers_of(pair)
    x = np.linspace(LOW, HIGH, ROWS)
    legendre = np.polynomial.legendre.legvander(np.linspace(-1, 1, ROWS), len(powers) - 1)
    if powers[0] == 0:
        columns, shrunk = legendre * np.sqrt(2 * powers + 1), powers > 0
    else:
        columns, shrunk = x[:, None] * legendre, powers > 0
        columns /= np.sqrt(np.average(columns**2, axis=0, weights=1 / variances))
    measure = np.linalg.lstsq(columns, x[:, None] ** powers)[0][shrunk]
    return measure.T @ measure


def estimates_of(pair, fit, k):
    """What the fit found out about target k, and the dense answer takes as given."""
    found = {}
    if "ar1" in pair:
        found["rho"] = fit.noise.rho
    if "auto" in pair:
        found["strength"] = np.ravel(fit.penalty)[k]
    if "prior" in pair:
        prior = fit.prior[k] if "targets" in pair else fit.prior
        found["strength"] = prior.alpha / prior.beta
    if "random" in pair:
        found["shrinkage"] = ((1 if "y_std" in pair else fit.sigma) / fit.effects["level"].std) ** 2
    return found


def problem_of(pair, variances, y, rho=0.0, strength=RIDGE, shrinkage=0.0):
    design = columns_of(pair, DATA)
    powers = powers_of(pair)
    spare = design.shape[1] - len(powers)
    noise = np.sqrt(np.outer(variances, variances)) * rho**LAGS
    shape = np.diag((powers > 0) | ("prior" in pair))
    if "auto" in pair:
        shape = natural_penalty(pair, variances)
    strength *= among(pair, "ridge", "auto", "prior")
    equal = at_least = dense.Linear(design[:0], y[:0])
    if "through" in pair:
        equal = equal.plus(POINT[0] ** powers, POINT[1])
    if "shape" in pair:
        at_least = at_least.plus([powers * x ** (powers - 1.0) for x in (LOW, HIGH)], [0, 0])
    if "bounds" in pair:
        at_least = at_least.plus(powers == 2, LEAST_SQUARE)
    return dense.Problem(
        design=design,
        y=y - DATA["z"] * ("offset" in pair),
        noise=Y_COV if "y_cov" in pair else noise,
        is_known=among(pair, "y_std", "x_std", "y_cov"),
        penalty=linalg.block_diag(strength * shape, shrinkage * np.eye(spare)),
        equal=equal,
        at_least=at_least,
    )


def answer_to(pair, problem, fit):
    clusters = DATA["batch"] if "cluster" in pair else None
    width = len(powers_of(pair))
    if "huber" in pair:
        return dense.m_estimate(problem, dense.huber, None, clusters)
    if "mm" in pair:
        return dense.m_estimate(problem, dense.bisquare, fit.noise.loss.scale, clusters)
    if "lasso" in pair:
        return dense.lasso(problem, LASSO, powers_of(pair) > 0)
    if "random" in pair:
        return dense.mixed(problem, width)
    answer = dense.least_squares(problem)
    if clusters is None:
        return answer
    robust = dense.clustered(problem, answer, clusters)
    return dense.with_plain_levels(robust, answer, slice(1, width)) if "fixed" in pair else robust


class Target:
    """One target of a pair's fit, beside its dense answer."""

    def __init__(self, pair, k):
        self.pair = pair
        self.fit = fit = fit_of(pair)
        self.own = lambda values: np.asarray(values)[..., k] if "targets" in pair else values
        self.y = DATA[fit.targets[k]]
        self.variances = variances_of(pair, fit)
        self.estimates = estimates_of(pair, fit, k)
        self.problem = problem_of(pair, self.variances, self.y, **self.estimates)
        if "x_std" in pair:
            powers = powers_of(pair)
            self.problem = dense.at_nearest_points(self.problem, powers, DATA["x"], DATA["x_sd"])
        self.answer = answer_to(pair, self.problem, fit)
        # A strength that is chosen anew at each step settles less closely.
        self.is_rough = among(pair, "auto", "prior") and among(pair, "x_std", "huber", "mm")

    def close(self, ours, theirs):
        tolerance = 1e-3 if self.is_rough else 1e-5
        assert_allclose(self.own(ours), theirs, rtol=tolerance, atol=tolerance)

    def check_coefficients(self):
        reported = slice("fixed" in self.pair, len(powers_of(self.pair)))
        self.close(self.fit.coef, self.answer.coef[reported])
        errors = np.sqrt(self.answer.cov.diagonal()[reported])
        if "lasso" in self.pair:
            assert np.isnan(self.fit.stderr).all()
        else:  # One row that crosses Huber's corner in the last step moves them by 2%.
            assert_allclose(self.own(self.fit.stderr), errors, rtol=0.03 if self.is_rough else 1e-5)

    def check_intervals(self):
        pair = self.pair
        coef, cov, variance, dof = self.answer
        rows = columns_of(pair, NEW)
        mean = rows @ coef + NEW["z"] * ("offset" in pair)
        self.close(self.fit.predict(NEW), mean)
        if among(pair, "shape", "bounds"):
            self.check_held_limits()
            return
        of_mean = np.sum(rows @ cov * rows, axis=1)
        squares = {"mean": of_mean, "prediction": of_mean + variance * self.variances[SOME]}
        if among(pair, "ar1", "varying") and "cluster" not in pair:  # Satterthwaite's.
            assert 5 < self.fit.noise.dof < dof
            dof = self.fit.noise.dof
        for kind in ["prediction"] if "lasso" in pair else squares:
            lower, upper = self.fit.interval(NEW, kind=kind)
            self.close((upper + lower) / 2, mean)
            ratio = self.own(upper - lower) / 2 / stats.t.ppf(0.975, dof) / np.sqrt(squares[kind])
            if kind == "prediction" and "varying" in pair:  # It allows for the function's error.
                assert all(ratio > 1 - 1e-5) and all(ratio < 1.1)
            else:  # A new row's variance is learned from the diagonal of y_cov.
                assert_allclose(
                    ratio, 1, rtol=0.03 if self.is_rough else 1e-5 + 1e-3 * ("y_cov" in pair)
                )

    def check_held_limits(self):
        """A coefficient's limits are the likelihood ratio's, and its p-value agrees with them."""
        lower, upper = map(self.own, self.fit.interval(DATA, kind="mean"))
        mean = self.own(self.fit.predict(DATA))
        assert all(lower < mean + 1e-9) and all(mean < upper + 1e-9)
        if "shape" in self.pair:
            offset = DATA["z"] * ("offset" in self.pair)
            assert np.diff([lower - offset, upper - offset]).min() > -1e-7
        limits = self.own(self.fit.conf_int())
        assert "bounds" not in self.pair or limits[-1, 0] >= LEAST_SQUARE
        assert_array_equal(self.own(self.fit.pvalues) < 0.05, limits.prod(axis=1) > 0)
        if among(self.pair, "cluster", "huber", "mm"):
            return
        _, _, variance, dof = self.answer
        problem = dense.with_pull_limited(self.problem, variance)
        critical = stats.t.ppf(0.975, self.fit.noise.dof or dof)
        for limit in limits[0]:
            assert dense.profile_rise(problem, 0, limit) == approx(critical**2 * variance, rel=0.02)

    def check_estimates(self):
        """Each maximises the restricted likelihood, which leaves out the inequalities."""
        if among(self.pair, "huber", "mm"):  # They choose on working rows.
            return

        def deviance(**changed):
            estimates = self.estimates | changed
            problem = problem_of(self.pair, self.variances, self.y, **estimates)
            if "x_std" in self.pair:
                problem = replace(self.problem, penalty=problem.penalty)
            if "rho" in changed:  # It is that of a free curve.
                none = problem.without_inequalities().at_least
                problem = replace(problem, penalty=0 * problem.penalty, equal=none)
            return dense.restricted_deviance(problem)

        for name, value in self.estimates.items():
            step = 1.3 if self.is_rough else 1.03
            below, here, above = (deviance(**{name: value * step**power}) for power in (-1, 0, 1))
            assert here < min(below, above), name
        if "varying" in self.pair:
            plain = variances_of(tuple(set(self.pair) - {"varying"}), self.fit)
            constant = problem_of(self.pair, plain, self.y, **self.estimates)
            assert deviance() < dense.restricted_deviance(constant)


def results(fit):
    return [fit.coef, fit.stderr, fit.predict(NEW), *fit.interval(NEW)]


def assert_same(ours, theirs):
    for one, other in zip(ours, theirs, strict=True):
        assert_allclose(one, other, rtol=1e-6, atol=1e-8)


def exported(pair):
    equation = attempt(lambda: fit_of(pair).equation("python"), "equation", called_either(pair))
    if equation is None:
        return None
    code = {}
    exec(equation, code)
    return code["predict"](NEW["x"], *[NEW["z"]] * ("offset" in pair))


def called_either(pair):
    return "|".join(OPTIONS[name].called for name in pair)


def by_group(pair):
    formula, arguments = call_of(pair)
    return attempt(
        lambda: bf.lm_by(formula, GROUPS, "group", **arguments), "group", called_either(pair)
    )


def by_window(pair):
    formula, arguments = call_of(pair)
    return attempt(
        lambda: bf.lm_rolling(formula, DATA, ROWS, **arguments),
        "window|rolling",
        called_either(pair),
    )


@cache
def documented():
    """The pairs of names that the manual says are refused."""
    page = (Path(__file__).parents[1] / "docs/reference.md").read_text()
    section = page.partition("## What combines")[2].partition("\n## ")[0]
    refused = set()
    for row in re.findall(r"^\| (.*) \| (.*) \|$", section, re.MULTILINE):
        left, right = (re.findall(r"`(.+?)`", cell) for cell in row)
        refused |= {frozenset(each) for each in product(left, right)}
    return refused


def is_documented_as_refused(names):
    spelled = [SPELLINGS.get(name, name) for name in names]
    return any(frozenset(each) in documented() for each in combinations(spelled, 2))


each_pair = pytest.mark.parametrize("pair", PAIRS, ids=" + ".join)


@each_pair
def test_a_pair_equals_the_dense_answer_or_is_refused_by_name(pair):
    fit = fit_of(pair)
    assert (fit is None) == is_documented_as_refused(pair)
    if fit is None:
        return
    if "quantile" in pair:  # Its errors have no formula; test_quantile.py has their coverage.
        problem = problem_of(pair, variances_of(pair, fit), DATA["y"], **estimates_of(pair, fit, 0))
        assert_allclose(fit.coef, dense.quantile(problem, QUANTILE), rtol=1e-5)
        return
    for k in range(len(fit.targets)):
        target = Target(pair, k)
        target.check_coefficients()
        target.check_intervals()
        target.check_estimates()


WORKING = [pair for pair in PAIRS if not is_documented_as_refused(pair)]
each_working_pair = pytest.mark.parametrize("pair", WORKING, ids=" + ".join)


@each_working_pair
def test_a_pair_is_saved_and_exported(pair, tmp_path):
    fit = fit_of(pair)
    fit.save(tmp_path / "fit.json")
    assert_same(results(bf.load(tmp_path / "fit.json")), results(fit))
    values = exported(pair)
    assert (values is None) == is_documented_as_refused([*pair, "equation"])
    if values is not None:
        assert_allclose(values, fit.predict(NEW), rtol=1e-10)


@each_working_pair
def test_a_pair_holds_in_groups_and_windows(pair, tmp_path):
    fit = fit_of(pair)
    fits = by_group(pair)
    assert (fits is None) == is_documented_as_refused([*pair, "lm_by"])
    if fits is not None:
        fits.save(tmp_path / "fits.json")
        for each in (fits, bf.load(tmp_path / "fits.json")):
            assert_same(results(each[0]), results(fit))
            stacked = [each.coef[0], each.stderr[0], each.predict(NEW), *each.interval(NEW)]
            assert_same(stacked, results(fit))
    rolling = by_window(pair)
    assert (rolling is not None) == (set(pair) <= IN_WINDOWS)
    if rolling is not None:
        assert_same([rolling.coef[-1], rolling.stderr[-1]], [fit.coef, fit.stderr])
