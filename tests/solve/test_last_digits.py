"""Small fits against certified values and exact arithmetic."""

import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from reference import NIST, digits, exact_fit, read_nist

import basisfit as bf

seeds = st.integers(0, 2**32)


@pytest.mark.parametrize("name", NIST)
def test_nist(name):
    degree, intercept, ceiling = NIST[name]
    data = read_nist(name)
    fit = bf.fit(data.x, data.y, bf.Polynomial(degree), intercept=intercept)
    assert digits(fit.coef, data.coef) >= ceiling - 0.3
    assert digits(fit.stderr, data.stderr) >= 13
    assert digits(fit.sigma, data.sigma) >= 13
    assert digits(fit.r2, data.r2) >= 13


@given(
    seeds, st.integers(1, 10), st.sampled_from([0, 3, 2010, 1.7e9]), st.booleans(), st.booleans()
)
def test_polynomials_have_13_digits(seed, degree, origin, intercept, weighted):
    rng = np.random.default_rng(seed)
    t = rng.choice([rng.uniform(-1, 1, 60), rng.lognormal(0, 1, 60)])
    x, y = origin + 10 * t, np.cos(t) + 10.0 ** rng.integers(-12, 2) * rng.normal(size=60)
    weights = rng.lognormal(0, 2, 60) if weighted else None
    coef, rss, errors = exact_fit(x, y, degree, intercept, weights)
    fit = bf.fit(x, y, bf.Polynomial(degree), intercept=intercept, weights=weights)
    assert_allclose(fit.coef, coef, rtol=1e-13)
    assert_allclose(fit.rss, rss, rtol=1e-12)
    assert_allclose(fit.stderr / fit.sigma, errors, rtol=1e-11)


@given(
    seeds,
    st.sampled_from([0, 0, 1, 2, 4, 6, 8, 10, 11.7]),
    st.sampled_from([(12, 2), (90, 6), (700, 24)]),
)
def test_linear_fits_have_13_digits(seed, log_condition, shape):
    rng = np.random.default_rng(seed)
    n, p = shape
    left = np.linalg.qr(np.column_stack([np.ones(n), rng.normal(size=shape)]))[0][:, 1:]
    x = (left * np.logspace(0, -log_condition, p)) @ np.linalg.qr(rng.normal(size=(p, p)))[0]
    y = x @ rng.normal(size=p) + 10.0 ** rng.integers(-14, 1) * rng.normal(size=n)
    x = (x + rng.normal(size=p)) * 10.0 ** rng.integers(-8, 8, p)
    coef, rss, _ = exact_fit(x, y)
    fit = bf.fit(x, y)
    assert_allclose(fit.coef, coef, rtol=1e-13)
    assert_allclose(fit.rss, rss, rtol=1e-11)


def test_the_largest_refined_size(rng):
    x = rng.uniform(1990, 2020, 25_000)
    y = np.sin(x / 7) + rng.normal(size=len(x))
    assert_allclose(bf.fit(x, y, bf.Polynomial(4)).coef, exact_fit(x, y, 4)[0], rtol=1e-13)


def test_each_of_several_targets_is_refined(rng):
    x = np.arange(2000.0, 2021)
    y = np.column_stack([(x - 2010) ** 3, rng.normal(size=21), np.full(21, 0.1)])
    fit = bf.fit(x, y, bf.Polynomial(3))
    assert fit.coef[:, 0].tolist() == [-8120601000, 12120300, -6030, 1]
    assert_allclose(fit.coef[:, 1], exact_fit(x, y[:, 1], 3)[0], rtol=1e-13)
    assert fit.coef[:, 2].tolist() == [0.1, 0, 0, 0]


def test_an_outlier_does_not_hide_the_other_rows(rng):
    x = np.append(rng.uniform(0, 1, 50), [1e4, -3e5])
    y = rng.normal(size=52)
    assert_allclose(bf.fit(x, y, bf.Polynomial(6)).coef, exact_fit(x, y, 6)[0], rtol=1e-13)


@pytest.mark.parametrize("size", [1e-200, 1e200])
@pytest.mark.parametrize("n", [30, 200_000])
def test_extreme_units(rng, size, n):
    x, y = rng.normal(size=(n, 3)), rng.normal(size=n)
    plain, scaled = bf.fit(x, y), bf.fit(x * [size, 1, 1], y)
    assert_allclose(scaled.coef * [1, size, 1, 1], plain.coef, rtol=1e-10)
    assert_allclose(scaled.stderr * [1, size, 1, 1], plain.stderr, rtol=1e-12)


@pytest.mark.parametrize("penalize_intercept", [False, True])
@pytest.mark.parametrize("penalty", [1e-12, 1e-3, 50.0, 1e14])
@pytest.mark.parametrize(
    ("origin", "degree", "n"), [(0, 9, 10), (0, 12, 8), (2000, 4, 20), (1.7e9, 3, 20)]
)
def test_ridge_on_raw_powers(rng, origin, degree, n, penalty, penalize_intercept):
    x = origin + np.linspace(0, 20 if origin else 1, n)
    y = 3 + rng.normal(size=n)
    coef, rss, errors = exact_fit(
        x, y, degree, penalty=penalty, penalize_intercept=penalize_intercept
    )
    fit = bf.fit(
        x, y, bf.Polynomial(degree), penalty=penalty, penalize_intercept=penalize_intercept
    )
    assert_allclose(fit.coef, coef, rtol=1e-8, atol=1e-28)
    assert_allclose([fit.rss, np.sum(fit.residuals(x, y) ** 2)], rss, rtol=1e-7)
    assert_allclose(fit.stderr / fit.sigma, errors, rtol=1e-8)


def test_ridge_on_columns_of_very_different_sizes(rng):
    x, y = rng.normal(size=(80, 30)) * np.logspace(-9, 12, 30), rng.normal(size=80)
    assert_allclose(bf.fit(x, y, penalty=1e-3).coef, exact_fit(x, y, penalty=1e-3)[0], rtol=1e-10)


@pytest.mark.parametrize("seed", range(8))
def test_refinement_converges_near_the_limit_of_conditioning(seed):
    rng = np.random.default_rng(seed)
    a = rng.random(25)
    x, y = np.column_stack([a, a + 8e-4 * rng.random(25)]), a**3 + rng.normal(size=25)
    fit = bf.fit(x, y, bf.Polynomial(3))
    assert fit.condition > 1e10
    with mpmath.workdps(100):
        powers = [(0, 0), (1, 0), (0, 1), (2, 0), (1, 1), (0, 2), (3, 0), (2, 1), (1, 2), (0, 3)]
        design = mpmath.matrix(
            [[mpmath.mpf(u) ** i * mpmath.mpf(v) ** j for i, j in powers] for u, v in x.tolist()]
        )
        coef = mpmath.lu_solve(design, mpmath.matrix(y.tolist()))
    assert_allclose(fit.coef, [float(each) for each in coef], rtol=1e-13)


@pytest.mark.parametrize("degree", [7, 9])
def test_ridge_with_an_outlier(degree):
    x = np.append(np.linspace(0, 1, 29), 1000)
    y = np.sin(6 * x)
    coef, rss, _ = exact_fit(x, y, degree, penalty=1e-3)
    fit = bf.fit(x, y, bf.Polynomial(degree), penalty=1e-3)
    assert_allclose([*fit.coef, fit.rss, *fit.predict([0])], [*coef, rss, coef[0]], rtol=1e-9)


@pytest.mark.parametrize(
    "basis",
    [
        bf.Gaussian(80),
        bf.Sigmoid(40),
        bf.Gaussian(50) + bf.Polynomial(2),
        bf.Gaussian(50) * bf.Linear(),
    ],
)
def test_penalised_bumps_are_tame_in_a_gap(rng, basis):
    x = np.append(rng.random(200), rng.random(200) + 3)
    y, gap = np.sin(x) + 0.1 * rng.normal(size=400), np.linspace(1, 3, 9)
    fit = bf.fit(x, y, basis, penalty=1)
    design, rows = fit.design(x), fit.design(gap)
    inverse = np.linalg.inv(design.T @ design + np.diag([0] + [1] * (design.shape[1] - 1)))
    assert_allclose(fit.predict(gap), rows @ inverse @ design.T @ y, atol=1e-9)
    assert_allclose(fit.stderr, fit.sigma * np.sqrt(inverse.diagonal()))
    assert_allclose(
        (fit.predictive(gap).scale / fit.sigma) ** 2, 1 + np.sum(rows @ inverse * rows, axis=1)
    )
    assert np.abs(bf.fit(x, y, basis, penalty="auto").predict(gap)).max() < 5
