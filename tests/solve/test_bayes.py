"""Priors, evidence and densities against dense formulas, and the tables of Bishop's book."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import shared
from scipy import optimize, stats

import basisfit as bf


@pytest.fixture
def book():
    return np.loadtxt(shared("prml/curvefitting.txt")).T


def table(name):
    return np.genfromtxt(shared(f"prml/{name}.csv"), delimiter=",", skip_header=1)[:, 1:].T


def test_table_1_1(book):
    for degree, printed in zip([0, 1, 3, 9], table("table_1_1"), strict=True):
        coef = bf.fit(*book, bf.Polynomial(degree)).coef
        assert_allclose(coef, printed[: degree + 1], atol=0.005, rtol=1.5e-5 * (degree == 9))


@pytest.mark.parametrize(("column", "penalty"), [(1, 1.0374e-7), (2, 10.0)])
def test_table_1_2_at_the_penalties_that_reproduce_it(book, column, penalty):
    fit = bf.fit(*book, bf.Polynomial(9), penalty=penalty, penalize_intercept=True)
    assert_allclose(fit.coef, table("table_1_2")[column], atol=0.011)


def test_the_books_points_have_degree_3_and_no_finite_alpha(book):
    assert bf.fit(*book, bf.Polynomial("auto")).basis == bf.Polynomial(3)
    with pytest.warns(bf.BasisfitWarning, match="alpha = infinity"):
        fit = bf.fit(*book, bf.Polynomial(9), prior=bf.Prior())
    assert fit.prior.alpha == np.inf
    assert not fit.coef.any()
    assert_allclose(fit.prior.beta, 1 / np.mean(book[1] ** 2))


def marginal(design, y, alpha, beta, weights=1.0):
    covariance = np.eye(len(y)) / (beta * weights) + design @ design.T / alpha
    return stats.multivariate_normal(cov=covariance).logpdf(y)


@pytest.mark.parametrize(
    ("basis", "n", "d"), [(bf.Polynomial(5), 30, 1), (bf.Gaussian(9), 6, 1), (None, 15, 600)]
)
def test_posterior_and_evidence(rng, basis, n, d):
    x, y, weights = rng.uniform(size=(n, d)), 2 + rng.normal(size=n), rng.uniform(1, 2, n)
    fit = bf.fit(x, y, basis, prior=bf.Prior(0.3, 11), weights=weights)
    design = fit.design(x)
    cov = np.linalg.inv(0.3 * np.eye(design.shape[1]) + 11 * design.T * weights @ design)
    mean = 11 * cov @ design.T @ (weights * y)
    assert_allclose(fit.coef, mean, atol=1e-9)
    assert_allclose(fit.cov, cov, atol=1e-9)
    assert_allclose(fit.log_evidence, marginal(design, y, 0.3, 11, weights))
    assert_allclose(
        fit.coef,
        bf.fit(x, y, basis, penalty=0.3 / 11, penalize_intercept=True, weights=weights).coef,
    )
    predictive = fit.predictive(x, weights=1)
    assert_allclose(predictive.std**2, 1 / 11 + np.sum(design @ cov * design, axis=1))
    assert_allclose(
        fit.interval(x, weights=1), stats.norm.interval(0.95, predictive.mean, predictive.std)
    )
    draws = fit.sample_coef(4000, seed=0)
    assert_allclose(draws.std(axis=0), fit.stderr, rtol=0.06)
    assert_allclose((draws @ design.T).std(axis=0), np.sqrt(predictive.std**2 - 1 / 11), rtol=0.06)
    points = draws[:3]
    likelihood, prior, posterior = (
        fit.log_density(points, of=of) for of in ("likelihood", "prior", "posterior")
    )
    assert_allclose(
        likelihood, stats.norm.logpdf(y, points @ design.T, (11 * weights) ** -0.5).sum(axis=1)
    )
    assert_allclose(prior, stats.norm.logpdf(points, 0, 0.3**-0.5).sum(axis=1))
    assert_allclose(posterior, likelihood + prior - fit.log_evidence)
    other = (
        fit.log_density(points, 2.0, "likelihood") + prior - marginal(design, y, 0.3, 2, weights)
    )
    assert_allclose(fit.log_density(points, 2.0), other)


@pytest.mark.parametrize("given", [{}, {"alpha": 0.02}, {"beta": 4.0}])
def test_precisions_maximise_the_evidence(rng, given):
    x = rng.uniform(size=60)
    y = np.column_stack([np.sin(6 * x), 30 * x]) + 0.3 * rng.normal(size=(60, 2))
    fit = bf.fit(x, y, bf.Gaussian(7), prior=bf.Prior(**given))
    free = [name for name in ("alpha", "beta") if name not in given]
    for k, prior in enumerate(fit.prior):

        def loss(logs, k=k):
            return -marginal(
                fit.design(x), y[:, k], **given, **dict(zip(free, np.exp(logs), strict=True))
            )

        best = optimize.minimize(loss, np.zeros(len(free)), method="Nelder-Mead", tol=1e-10)
        assert_allclose([getattr(prior, name) for name in free], np.exp(best.x), rtol=1e-5)
        assert_allclose(fit.log_evidence[k], -best.fun)
        assert_allclose(
            fit.cov[..., k], bf.fit(x, y[:, k], bf.Gaussian(7), prior=prior).cov, rtol=1e-5
        )


def test_sequential_updates_give_the_batch_posterior(rng):
    x, y, prior = rng.normal(size=5), rng.normal(size=5), bf.Prior(2, 25)
    stream = bf.Accumulator()
    for n in range(1, 6):
        step, batch = (
            stream.update(x[n - 1], y[n - 1]).solve(prior=prior),
            bf.fit(x[:n], y[:n], prior=prior),
        )
        design = np.column_stack([np.ones(n), x[:n]])
        assert_allclose(
            [step.cov, batch.cov], [np.linalg.inv(2 * np.eye(2) + 25 * design.T @ design)] * 2
        )


def test_intervals_cover_truths_drawn_from_the_prior(rng):
    x, new, trials, basis = (
        rng.uniform(size=8),
        np.array([0.1, 0.5]),
        20_000,
        bf.Gaussian(9, domain=(0, 1)),
    )
    design = bf.fit(x, x, basis, penalty=1).design
    truth = rng.normal(size=(10, trials)) / np.sqrt(2)
    fit = bf.fit(
        x, design(x) @ truth + rng.normal(size=(8, trials)) / 5, basis, prior=bf.Prior(2, 25)
    )
    curve = design(new) @ truth
    for values, (lower, upper) in [
        (truth, fit.conf_int().transpose(1, 0, 2)),
        (curve, fit.interval(new, kind="mean")),
        (curve + rng.normal(size=curve.shape) / 5, fit.interval(new)),
    ]:
        assert_allclose(((lower < values) & (values < upper)).mean(axis=1), 0.95, atol=0.01)


@pytest.mark.parametrize("penalty", [0.0, 2.0, "auto"])
def test_cost_and_gradient(rng, penalty):
    x = rng.uniform(1, 3, 25)
    y = x**2 + rng.normal(size=25)
    fit = bf.fit(x, y, bf.Polynomial(3), penalty=penalty)
    points = rng.normal(size=(5, 2, 4))
    rss = np.sum((y - points @ fit.design(x).T) ** 2, axis=-1)
    if penalty == "auto":  # The curve's variance over the range.
        t, shares = np.polynomial.legendre.leggauss(6)
        values = points @ fit.design(x.min() + np.ptp(x) * (t + 1) / 2).T
        size = (values - (values @ shares / 2)[..., None]) ** 2 @ shares / 2
    else:
        size = np.sum(points[..., 1:] ** 2, axis=-1)
    assert_allclose(fit.cost(points), (rss + fit.penalty * size) / 2)
    assert_allclose(fit.gradient(fit.coef), 0, atol=1e-9)
    steps = 1e-3 * np.eye(4)
    assert_allclose(
        fit.gradient(points[0, 0]),
        (fit.cost(points[0, 0] + steps) - fit.cost(points[0, 0] - steps)) / 2e-3,
    )
    if not penalty:
        assert_allclose(fit.design(x).T @ fit.residuals(x, y), 0, atol=1e-11)
        assert_allclose(fit.log_density(fit.coef, of="likelihood"), fit.log_likelihood)
