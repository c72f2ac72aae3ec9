"""The numbers of a fit, against statsmodels, scikit-learn, SciPy and simulation."""

import pickle

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.linear_model import Ridge

import basisfit as bf


@pytest.fixture
def data(rng):
    x = rng.normal(3, 2, (40, 3))
    return x, x @ [1, -2, 0.1] + rng.normal(size=40), rng.uniform(0.2, 3, 40)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("weighted", [True, False])
def test_against_statsmodels(data, intercept, weighted):
    x, y, weights = data
    fit = bf.fit(x, y, intercept=intercept, weights=weights if weighted else None)
    design = sm.add_constant(x) if intercept else x
    theirs = sm.WLS(y, design, weights=weights if weighted else 1).fit()
    assert_allclose(fit.design(x), design)
    for ours, expected in [
        (fit.coef, theirs.params),
        (fit.stderr, theirs.bse),
        (fit.cov, theirs.cov_params()),
        (fit.tvalues, theirs.tvalues),
        (fit.pvalues, theirs.pvalues),
        (fit.conf_int(0.9), theirs.conf_int(0.1)),
        ([fit.rss, fit.sigma**2, fit.beta_ml], [theirs.ssr, theirs.scale, 40 / theirs.ssr]),
        (
            [fit.r2, fit.r2_adjusted, fit.dof],
            [theirs.rsquared, theirs.rsquared_adj, theirs.df_resid],
        ),
        (
            [fit.log_likelihood, fit.aic, fit.bic],
            [theirs.llf, theirs.aic + 2, theirs.bic + np.log(40)],
        ),
        (fit.residuals(x, y), theirs.resid),
    ]:
        assert_allclose(ours, expected, rtol=1e-10)
    prediction = theirs.get_prediction(design, weights=weights)
    assert_allclose(
        fit.interval(x, 0.8, weights=weights), prediction.conf_int(obs=True, alpha=0.2).T
    )
    assert_allclose(fit.interval(x, kind="mean"), prediction.conf_int().T)


def test_the_size_of_the_weights_changes_no_interval(data):
    x, y, weights = data
    small, large = bf.fit(x, y, weights=weights), bf.fit(x, y, weights=1e12 * weights)
    assert_allclose(large.stderr, small.stderr)
    assert_allclose(large.interval(x), small.interval(x, weights=1 / np.mean(1 / weights)))
    assert_allclose(large.rss, 1e12 * small.rss)


def test_known_deviations_give_absolute_errors(data):
    x, y, deviations = data
    fit = bf.fit(x[:, 0], y, bf.Polynomial(2), y_std=deviations)
    coef, cov = np.polyfit(x[:, 0], y, 2, w=1 / deviations, cov="unscaled")
    assert_allclose(fit.cov, cov[::-1, ::-1])
    assert_allclose(fit.chi2, np.sum(((y - np.polyval(coef, x[:, 0])) / deviations) ** 2))
    assert_allclose(
        fit.log_likelihood, stats.norm.logpdf(y, fit.predict(x[:, 0]), deviations).sum()
    )
    row = fit.design([1.0])[0]
    half = stats.norm.ppf(0.975) * np.sqrt(row @ fit.cov @ row + 0.25)
    assert_allclose(fit.interval([1.0], y_std=0.5)[1], row @ fit.coef + half)
    assert bf.fit(x, y).chi2 is None


def test_predictive_distribution(data):
    x, y, _ = data
    fit = bf.fit(x[:12], y[:12])
    predictive = fit.predictive(x)
    student = stats.t(fit.dof, predictive.mean, predictive.scale)
    assert_allclose(student.interval(0.95), fit.interval(x))
    assert_allclose(predictive.std, student.std())
    assert_allclose(predictive.logpdf(y), student.logpdf(y))
    draws = predictive.sample(20_000, seed=1)
    assert stats.kstest(student.cdf(draws)[:, 0], "uniform").pvalue > 0.01
    assert (draws == predictive.sample(20_000, seed=1)).all()
    plug_in = fit.predictive(x, plug_in=True)
    assert_allclose(plug_in.logpdf(y), stats.norm.logpdf(y, fit.predict(x), fit.beta_ml**-0.5))


def test_intervals_cover(rng):
    x, new, trials = np.linspace(0, 1, 9), np.array([0.05, 0.6]), 20_000
    weights = rng.uniform(0.5, 4, 9)
    y = (1 - 3 * x**2)[:, None] + rng.normal(size=(9, trials)) / np.sqrt(weights)[:, None]
    fit = bf.fit(x, y, bf.Polynomial(2), weights=weights)
    truth = (1 - 3 * new**2)[:, None]
    for values, (lower, upper) in [
        (np.array([[1], [0], [-3]]), fit.conf_int().transpose(1, 0, 2)),
        (truth, fit.interval(new, kind="mean")),
        (truth + rng.normal(size=(2, trials)) / 2, fit.interval(new, weights=4)),
    ]:
        assert_allclose(((lower < values) & (values < upper)).mean(axis=1), 0.95, atol=0.01)


def test_targets_are_fitted_as_if_alone(data):
    x, y, other = data
    both = bf.fit(x, np.column_stack([y, other]), penalty=2.0)
    for k, alone in enumerate(bf.fit(x, each, penalty=2.0) for each in (y, other)):
        for name in ("coef", "stderr", "cov", "pvalues", "sigma", "r2", "aic"):
            assert_allclose(getattr(both, name)[..., k], getattr(alone, name))
        assert_allclose(np.array(both.interval(x))[..., k], alone.interval(x))
    assert bf.fit(x, y[:, None]).coef.shape == (4, 1)


@pytest.mark.parametrize("shape", [(40, 5), (10, 30), (12, 700)])
@pytest.mark.parametrize("intercept", [True, False])
def test_ridge(rng, shape, intercept):
    x, y, weights = rng.normal(1, 1, shape), rng.normal(size=shape[0]), rng.uniform(1, 2, shape[0])
    fit = bf.fit(x, y, penalty=3, weights=weights, intercept=intercept)
    theirs = Ridge(3, fit_intercept=intercept).fit(x, y, sample_weight=weights)
    assert_allclose(fit.coef[intercept:], theirs.coef_, atol=1e-13)
    design = fit.design(x)
    gram = design.T * weights @ design
    inverse = np.linalg.inv(gram + 3 * np.diag([1.0 - intercept] + [1.0] * (len(gram) - 1)))
    assert_allclose(fit.edf, np.trace(inverse @ gram))
    assert_allclose(fit.cov, fit.sigma**2 * inverse, atol=1e-10)
    assert_allclose(fit.stderr**2, fit.cov.diagonal())
    new = rng.normal(size=shape)
    rows = fit.design(new)
    variance = fit.sigma**2 * np.mean(1 / weights) + np.sum(rows @ fit.cov * rows, axis=1)
    assert_allclose(fit.predictive(new).scale ** 2, variance)


@pytest.mark.parametrize("shape", [(1, 2), (6, 9), (10, 900)])
def test_more_columns_than_rows(rng, shape):
    x, y = rng.normal(size=shape) * rng.lognormal(size=shape[1]) + 5, rng.normal(size=shape[0])
    with pytest.warns(bf.BasisfitWarning, match="only"):
        fit = bf.fit(x, y)
    slopes = np.linalg.pinv(x - x.mean(axis=0), rcond=1e-10) @ (y - y.mean())
    assert_allclose(fit.coef, [y.mean() - x.mean(axis=0) @ slopes, *slopes], atol=1e-11)
    assert_allclose(fit.predict(x), y)
    assert (fit.rank, fit.dof) == (shape[0], 0)
    assert np.isnan(fit.stderr).all()


def test_minimum_norm_is_in_the_users_units(rng):
    a, b = rng.normal(size=(2, 30))
    with pytest.warns(bf.BasisfitWarning, match="of 'x0', 'x1':"):
        fit = bf.fit(np.column_stack([1e7 * a, 2e7 * a, 1e-7 * b]), 5 * a + b)
    assert_allclose(fit.coef[1:], [1e-7, 2e-7, 1e7])


def test_more_powers_than_distinct_points():
    x, y = np.array([0, 0, 1, 1, 3, 3.0]), np.array([1, 3, 0, 2, 5, 7.0])
    with pytest.warns(bf.BasisfitWarning, match="rank 3 of 6"):
        fit = bf.fit(x, y, bf.Polynomial(5))
    assert_allclose(fit.coef, [2, *np.linalg.pinv(fit.design(x)[:, 1:]) @ (y - 2)])
    assert_allclose(fit.stderr, [1] + [np.nan] * 5)


def test_a_fit_with_no_spare_rows_stands():
    fit = bf.fit([0, 1, 2], [1, 0, 3], bf.Polynomial(2))
    assert fit.coef.tolist() == [1, -3, 2]
    assert np.isnan([fit.sigma, *fit.stderr, *fit.pvalues, *fit.interval([1])[0]]).all()
    assert "0 degrees of freedom" in str(fit)


def test_extrapolation_warns_once_for_curves_only():
    x = np.arange(11.0)
    with pytest.warns(bf.ExtrapolationWarning, match="2 rows: 'x'") as caught:
        bf.fit(x, x**2, bf.Polynomial(2)).predict([-1, 11, 11.1, -5, np.nan])
    assert len(caught) == 1
    assert_allclose(bf.fit(x, x).predict(1000), 1000)


def test_a_fit_is_immutable_and_holds_no_rows_when_pickled(rng):
    fits = [bf.fit(*rng.normal(size=(2, n)), bf.Gaussian(4)) for n in (200, 200_000)]
    small, large = map(pickle.dumps, fits)
    assert abs(len(small) - len(large)) < 20
    assert_allclose(pickle.loads(large).interval([0.3]), fits[1].interval([0.3]), rtol=0)
    with pytest.raises(AttributeError):
        fits[0].coef = 0
    with pytest.raises(ValueError, match="read-only"):
        fits[0].coef[0] = 0


def test_the_table_escapes_names_and_stays_short(rng):
    fit = bf.fit({"<b>x</b>": rng.normal(size=9)}, rng.normal(size=9))
    assert "<b>" not in fit._repr_html_()
    assert "&lt;b&gt;x" in fit._repr_html_()
    wide = str(bf.fit(rng.normal(size=(400, 300)), rng.normal(size=(400, 50))))
    assert "246 more" in wide
    assert "44 more targets" in wide
