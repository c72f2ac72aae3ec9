"""`y_cov=`, against statsmodels and against fits that must be the same."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import basisfit as bf


@pytest.fixture
def data():
    rng = np.random.default_rng(1)
    x = np.sort(rng.uniform(0, 6, 60))
    sd = 0.1 + 0.03 * x
    cov = np.outer(sd, sd) * (0.7 * np.exp(-np.abs(x[:, None] - x) / 0.3) + 0.3 * np.eye(60))
    return x, np.sin(x) + rng.multivariate_normal(np.zeros(60), cov, method="cholesky"), cov


def test_it_agrees_with_statsmodels(data, tmp_path):
    x, y, cov = data
    fit = bf.fit(x, y, bf.Polynomial(3), y_cov=cov)
    theirs = sm.GLS(y, np.vander(x, 4, increasing=True), sigma=cov).fit()
    assert_allclose(fit.coef, theirs.params)
    assert_allclose(fit.cov, theirs.normalized_cov_params)
    assert_allclose([fit.chi2, fit.r2], [theirs.ssr, theirs.rsquared])
    assert_allclose(fit.log_likelihood, stats.multivariate_normal.logpdf(y, fit.predict(x), cov))
    assert_allclose(fit.noise_std(x), np.sqrt(cov.diagonal()), rtol=0.01)
    assert "generalised least squares" in str(fit)
    fit.save(tmp_path / "fit.json")
    loaded = bf.load(tmp_path / "fit.json")
    assert_array_equal(loaded.interval(x), fit.interval(x))
    assert loaded.chi2 == fit.chi2


@pytest.mark.parametrize("formula", ["y ~ s(x)", "y ~ poly(x, auto)", "y ~ 0 + x"])
def test_a_diagonal_matrix_is_y_std(data, formula):
    x, y, cov = data
    table = {"x": x, "y": y}
    fit = bf.lm(formula, table, y_cov=np.diag(cov.diagonal()))
    same = bf.lm(formula, table, y_std=np.sqrt(cov.diagonal()))
    assert_allclose(fit.interval(table), same.interval(table), rtol=1e-5)
    assert_allclose([fit.aic, fit.log_evidence], [same.aic, same.log_evidence], rtol=1e-5)
    lower, upper = bf.lm(formula, table, y_cov=cov).interval(table, kind="mean")
    assert formula == "y ~ 0 + x" or np.mean((lower < np.sin(x)) & (np.sin(x) < upper)) > 0.8


def test_rows_are_dropped_and_paired_by_label(data):
    x, y, cov = data
    table = pd.DataFrame({"x": x, "y": y}, index=np.arange(60) + 100)
    table.loc[100, "y"] = np.nan
    frame = pd.DataFrame(cov, table.index, table.index).iloc[::-1, np.roll(np.arange(60), 7)]
    expected = bf.fit(x[1:], y[1:], y_cov=cov[1:, 1:]).coef
    with pytest.warns(bf.BasisfitWarning, match="Dropped 1 row"):
        assert_allclose(bf.lm("y ~ x", table, y_cov=frame).coef, expected)
    with pytest.warns(bf.BasisfitWarning, match="Dropped 1 row"):
        assert_allclose(bf.fit(table.x, table.y, y_cov=frame).coef, expected)


@pytest.mark.parametrize(
    ("matrix", "words"),
    [
        (np.eye(3), "4 by 4"),
        (np.ones(4), "give y_std="),
        (np.tril(np.ones((4, 4))), "not symmetric"),
        (np.ones((4, 4)), "not positive definite"),
        (2 - np.eye(4), "not positive definite"),
        (np.diag([1, 0, 1, 1]), "not positive definite"),
        (np.diag([1, np.nan, 1, 1]), "finite"),
    ],
)
def test_a_bad_matrix_is_refused(matrix, words):
    with pytest.raises(bf.BasisfitError, match=words):
        bf.fit([1, 2, 3, 4], [1, 3, 2, 5], y_cov=matrix)


def test_what_needs_independent_rows_is_refused(data):
    x, y, cov = data
    with pytest.raises(bf.BasisfitError, match="y_cov= cannot be combined with the criterion"):
        bf.fit(x, y, bf.Smooth(), y_cov=cov, criterion="loo")
    with pytest.raises(bf.BasisfitError, match="y_cov="):
        bf.fit(x, y, y_cov=cov).robust(x, y)
    with pytest.raises(bf.BasisfitError, match="at most 10,000 rows"):
        bf.fit(np.arange(10_001), np.arange(10_001), y_cov=cov)
