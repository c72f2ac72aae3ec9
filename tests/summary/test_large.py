"""Every fast path against a dense solve, on rows chosen to mislead a sample."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from reference import dense_fit, scaled_error

import basisfit as bf
from basisfit.summary import cholesky_qr

SPREADS = {
    "uniform": lambda rng, n: rng.uniform(-1, 1, n),
    "sorted": lambda rng, n: np.sort(rng.normal(size=n)),
    "skewed": lambda rng, n: rng.lognormal(size=n),
    "clustered": lambda rng, n: rng.normal(rng.integers(0, 4, n), 0.1),
    "tied": lambda rng, n: rng.integers(0, 70, n) / 7,
    "outlying": lambda rng, n: np.where(np.arange(n) % 997 == 17, 2, 1) * rng.uniform(1, 2, n),
}


def polished(design, y, weights=None):
    """QR's answer, and that answer corrected by residuals in extended precision."""
    qr = dense_fit(design, y, weights)
    wide, coef = design.astype(np.longdouble), qr.coef.astype(np.longdouble)
    w = np.ones(len(y)) if weights is None else weights
    root = (
        np.linalg.inv(np.linalg.qr(design * np.sqrt(w)[:, None] / qr.lengths, "r"))
        / qr.lengths[:, None]
    )
    for _ in range(3):
        coef += root @ (root.T @ (wide.T @ (w * (y - wide @ coef))).astype(float))
    return qr, coef.astype(float), float(w @ (y - wide @ coef) ** 2)


def assert_as_good_as_qr(fit, design, y, weights=None):
    qr, coef, rss = polished(design, y, weights)
    # Near singularity QR's error is one random number, which a lucky row order makes tiny.
    orders = (slice(None, None, -1), np.random.default_rng(0).permutation(len(y)))
    qrs = [qr] + [
        dense_fit(design[order], y[order], None if weights is None else weights[order])
        for order in (orders if fit.condition > 1e6 else ())
    ]
    allowed = max(1e-11, *(10 * scaled_error(each.coef, coef, qr.lengths) for each in qrs))
    assert scaled_error(fit.coef, coef, qr.lengths) < allowed
    rounding = 1e-16 * max(np.sqrt(y @ y / rss), 10 * fit.condition / len(y))
    assert_allclose(
        fit.rss, rss, rtol=max(1e-11, rounding, *(10 * abs(each.rss / rss - 1) for each in qrs))
    )
    assert_allclose(
        fit.stderr / fit.sigma, np.sqrt(qr.unit_cov.diagonal()), rtol=1e-10 + 1e-14 * fit.condition
    )


def with_ones(x):
    return np.column_stack([np.ones(len(x)), x])


@settings(max_examples=30)
@given(
    st.integers(0, 2**32),
    st.sampled_from([(3000, 30), (9000, 20), (60_000, 3), (200_000, 3), (40_000, 21), (5000, 210)]),
    st.sampled_from([0, 1.3, 2, 5, 8, 10]),
    st.sampled_from([1.0, 1e-3, 1e-9]),
    st.booleans(),
)
def test_linear(seed, shape, log_condition, noise, weighted):
    rng = np.random.default_rng(seed)
    n, p = shape
    x = (rng.normal(size=shape) * np.logspace(0, -log_condition, p)) @ np.linalg.qr(
        rng.normal(size=(p, p))
    )[0]
    y = x @ rng.normal(size=p) + noise * rng.normal(size=n)
    weights = rng.lognormal(size=n) if weighted else None
    assert_as_good_as_qr(bf.fit(x, y, weights=weights), with_ones(x), y, weights)


@pytest.mark.parametrize("spread", SPREADS)
@pytest.mark.parametrize(
    "basis", [bf.Polynomial(7), bf.Gaussian(12), bf.Sigmoid(12), bf.Gaussian(5) + bf.Linear()]
)
@pytest.mark.parametrize("noise", [1.0, 1e-7])
def test_one_input(rng, spread, basis, noise):
    x = SPREADS[spread](rng, 100_000)
    weights = rng.uniform(0.5, 2, len(x)) if noise == 1 else None
    design = bf.fit(x, x, basis).design(x)
    y = design @ (
        rng.normal(size=design.shape[1]) / design.std(axis=0).clip(0.1)
    ) + noise * rng.normal(size=len(x))
    assert_as_good_as_qr(bf.fit(x, y, basis, weights=weights), design, y, weights)


@pytest.mark.parametrize("basis", [bf.Gaussian(30), bf.Sigmoid(30)])
@pytest.mark.parametrize("spread", ["uniform", "tied"])
def test_smooth_bases_take_constant_work_per_row(rng, monkeypatch, basis, spread):
    x = 1.7e9 + 1e4 * SPREADS[spread](rng, 150_000)
    y = rng.normal(size=(len(x), 2))
    monkeypatch.setattr(cholesky_qr, "cross_products", None)
    fit = bf.fit(x, y, basis)
    dense = dense_fit(fit.design(x), y)
    assert scaled_error(fit.coef, dense.coef, dense.lengths) < 1e-10


@pytest.mark.parametrize("n", [30_000, 300_000])
@pytest.mark.parametrize(
    "trap", ["outlier", "rare", "nearly dependent", "wild target", "few weights"]
)
def test_rows_that_a_sample_misses(rng, n, trap):
    x, weights = rng.normal(size=(n, 6)), None
    if trap == "outlier":
        x[n // 3] = 1e7
    if trap == "rare":
        x[:, 1:3] = 0
        x[[5, 77], 1] = x[901, 2] = 1
    if trap == "nearly dependent":
        x[:, 1] = x[:, 0]
        x[[11, 12], 1] += 1e-3
    if trap == "few weights":
        weights = np.zeros(n)
        weights[1000:1040] = 1
    y = x @ np.arange(6) + 1e-3 * rng.normal(size=n)
    if trap == "wild target":
        y[1] = 1e9
    assert_as_good_as_qr(bf.fit(x, y, weights=weights), with_ones(x), y, weights)


def test_heavy_tails_keep_a_polynomial_at_full_rank(rng):
    x = rng.uniform(size=300_000)
    x[[10, 11, 12]] = 1e3, 2e3, 3e3
    y = np.where(x < 2, x**2, 0) + 0.01 * rng.normal(size=len(x))
    fit = bf.fit(x, y, bf.Polynomial(7))
    assert fit.rank == 8
    assert_allclose(fit.predict([0.2, 0.9, 2e3]), [0.04, 0.81, y[11]], atol=1e-3)


@pytest.mark.parametrize("n", [2000, 20_000, 200_000])
def test_dependent_columns(rng, n):
    groups = np.eye(4)[rng.integers(0, 4, n)]
    x = np.column_stack([rng.normal(size=(n, 9)), groups, np.full(n, 0.1)])
    x[:, 2] = x[:, 0] - 3 * x[:, 1]
    y = x @ rng.normal(size=14) + rng.normal(size=n)
    with pytest.warns(bf.BasisfitWarning, match="rank 12 of 15"):
        fit = bf.fit(x, y)
    centred = np.column_stack([x[:, :-1] - x[:, :-1].mean(axis=0), np.zeros(n)])
    assert_allclose(
        fit.coef[1:], np.linalg.lstsq(centred, y - y.mean(), rcond=1e-10)[0], atol=1e-11
    )
    assert np.flatnonzero(np.isfinite(fit.stderr)).tolist() == [4, 5, 6, 7, 8, 9]
    assert_allclose(np.sum(fit.residuals(x, y) ** 2), fit.rss, rtol=1e-12)


@pytest.mark.parametrize("basis", [bf.Linear(), bf.Polynomial(4), bf.Gaussian(9), bf.Polynomial(0)])
def test_missing_and_weightless_rows(rng, basis):
    n = 400_000
    x, y, weights = rng.uniform(size=n), rng.normal(size=n), rng.uniform(size=n)
    x[::7], y[3::1001], weights[5::13], weights[4::5000] = np.nan, np.nan, 0, np.nan
    x[[5, 3]] = 1e300, -50
    kept = np.isfinite(x + y) & (weights > 0)
    with pytest.warns(bf.BasisfitWarning, match="Dropped"):
        fit = bf.fit(x, y, basis, weights=weights)
    clean = bf.fit(x[kept], y[kept], basis, weights=weights[kept])
    assert (fit.n, fit.n_dropped) == (kept.sum(), (~kept & (weights != 0)).sum())
    assert fit.basis == clean.basis
    assert_allclose(fit.coef, clean.coef, rtol=1e-9)
    assert_allclose(fit.log_likelihood, clean.log_likelihood, rtol=1e-12)


@pytest.mark.parametrize("basis", [bf.Linear(), bf.Polynomial(3), bf.Gaussian(9)])
def test_infinity_deep_in_the_rows_is_named(rng, basis):
    x, y = rng.uniform(size=(2, 500_000))
    fit = bf.fit(x, y, basis)
    x[345_678] = -np.inf
    for call in (lambda: bf.fit(x, y, basis), lambda: fit.predict(x)):
        with pytest.raises(bf.BasisfitError, match="'x' is -inf at row 345678"):
            call()


@pytest.mark.parametrize(
    "arrange",
    [
        np.asfortranarray,
        lambda x: x.astype(np.float32),
        lambda x: x.astype(">f8"),
        lambda x: np.repeat(x, 2, axis=1)[:, ::2],
        lambda x: x[::-1].copy()[::-1],
        lambda x: np.ma.masked_array(x, np.zeros(x.shape, bool)),
        lambda x: {f"x{j}": column for j, column in enumerate(x.T.astype(np.int16))},
    ],
)
def test_any_layout_gives_the_same_fit(rng, arrange):
    x, y = rng.integers(0, 999, (150_000, 5)).astype(float), rng.normal(size=(150_000, 2))
    plain, fit = bf.fit(x, y), bf.fit(arrange(x), y)
    assert_allclose(fit.coef, plain.coef, rtol=1e-11)
    assert_allclose(fit.interval(arrange(x)), plain.interval(x), rtol=1e-11)


def test_many_targets(rng):
    x = rng.normal(size=(9000, 20))
    y = x @ rng.normal(size=(20, 40)) + rng.normal(size=(9000, 40)) * np.logspace(1, -5, 40)
    fit, dense = bf.fit(x, y), dense_fit(with_ones(x), y)
    assert_allclose(fit.coef, dense.coef, atol=1e-13)
    assert_allclose(fit.rss, dense.rss, rtol=1e-10)


@pytest.mark.parametrize("penalty", [0.0, 0.5])
@pytest.mark.parametrize(
    ("basis", "d", "intercept"),
    [
        (bf.Linear(), 7, False),
        (bf.Polynomial(3), 3, True),
        (bf.Polynomial(5), 1, False),
        (bf.Gaussian(15), 1, True),
        (bf.Sigmoid(6) * bf.Linear(), 1, True),
        (bf.Gaussian(12), 2, True),
        (bf.Sigmoid(3).on(0) * bf.Polynomial(2).on(1), 2, True),
    ],
)
def test_predictions_match_the_design(rng, basis, d, intercept, penalty):
    x, y = rng.uniform(size=(120_000, d)), rng.normal(size=120_000)
    fit = bf.fit(x, y, basis, intercept=intercept, penalty=penalty)
    design = fit.design(x)
    gram = design.T @ design + penalty * np.diag([1.0 - intercept] + [1.0] * (design.shape[1] - 1))
    assert_allclose(gram @ fit.coef, design.T @ y, atol=1e-7)
    new = rng.uniform(-0.05, 1.05, x.shape)
    new[7] = np.nan
    design, predictive = fit.design(new), fit.predictive(new)
    assert_allclose(predictive.mean, design @ fit.coef, atol=1e-10)
    assert_allclose(fit.predict(new), predictive.mean, atol=1e-13)
    lower, upper = fit.interval(new, kind="mean")
    some = slice(0, None, 700)
    assert_allclose((lower[some], upper[some]), fit.interval(new[some], kind="mean"), atol=1e-12)
    assert_allclose(
        predictive.scale**2, fit.sigma**2 + np.sum(design @ fit.cov * design, axis=1), rtol=1e-8
    )
