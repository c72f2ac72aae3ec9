"""`loss="huber"` and `"mm"`, against R's figures, their own equations and dense formulas."""

import json

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from commands import run
from numpy.testing import assert_allclose, assert_array_equal
from statsmodels.datasets import stackloss

import basisfit as bf
from basisfit.io.rows import Labels, Rows
from basisfit.sklearn import BasisRegressor
from basisfit.solve import passes
from basisfit.solve.methods.m_estimate import median, residuals

both = pytest.mark.parametrize("loss", ["huber", "mm"])

# Rousseeuw and Leroy (1987): Belgian calls from 1950, and the stars of the cluster CYG OB1.
CALLS = "4.4 4.7 4.7 5.9 6.6 7.3 8.1 8.8 10.6 12 13.5 14.9 16.1 21.2 119 124 142 159 182 212 43 24 27 29"
HEAT = """437 456 426 456 430 446 384 457 426 437 349 443 448 401 429 442 423 442 423 349 429 429 442 449
438 442 429 438 422 348 438 456 445 349 423 462 453 445 453 443 438 445 450 445 455 445 442"""
LIGHT = """523 574 493 574 519 546 465 527 557 512 573 545 542 405 426 458 394 418 418 589 438 422 442 485
502 466 466 490 439 605 442 510 522 629 434 562 510 522 518 557 462 506 534 534 554 498 450"""


def numbers(text):
    return np.array(text.split(), float)


def wave(x):
    return 5 * np.sin(8 * x)


@pytest.fixture
def table(rng):
    """A line and a wave, each with a tenth of its rows far off."""
    n = 200
    x = rng.uniform(size=n)
    sd = rng.uniform(0.5, 1.5, n)
    bad = rng.permutation(n) < n // 10
    noise = np.where(bad, rng.choice([-1, 1], n) * rng.uniform(30, 300, n), rng.normal(0, sd))
    columns = {"x": x, "y": 1 + 4 * x + noise, "wave": wave(x) + noise, "sd": sd, "bad": bad}
    return pd.DataFrame(columns | {"w": sd**-2, "g": rng.choice(list("abc"), n)})


def weights_and_slopes(loss, u):
    if loss == "huber":
        return np.minimum(1, 1.345 / np.abs(u)), 1.0 * (np.abs(u) < 1.345)
    share = np.minimum((u / 4.685061) ** 2, 1)
    return (1 - share) ** 2, (1 - share) * (1 - 5 * share)


def test_stackloss_as_rlm():
    fit = bf.lm("STACKLOSS ~ .", stackloss.load().data, loss="huber")
    assert_allclose(fit.coef, [-41.02648537, 0.82938577, 0.92605942, -0.12784632], rtol=1e-6)
    assert_allclose(fit.stderr, [9.806872, 0.1111750, 0.3033934, 0.1288463], rtol=1e-5)
    assert_allclose(fit.sigma, 2.440489, rtol=1e-6)


@pytest.mark.parametrize(
    ("x", "y", "coef", "sigma", "errors", "sandwich", "r2"),
    [
        (np.arange(50, 74), numbers(CALLS), [-52.42350, 1.100957], 2.128950, 0.04666, 0.04307, 0.97),
        (numbers(HEAT) / 100, numbers(LIGHT) / 100, [-4.969388, 2.253161], 0.471458, 0.454, 0.769, 0.37),
    ],
)  # fmt: skip
def test_phones_and_stars_as_lmrob(x, y, coef, sigma, errors, sandwich, r2):
    """The slope's errors are those of `.vcov.w`, and of the default `.vcov.avar1`."""
    fit = bf.fit(x, y, loss="mm")
    assert_allclose([*fit.coef, fit.sigma], [*coef, sigma], rtol=1e-5)
    assert_allclose(fit.stderr[1], errors, rtol=0.05)
    assert_allclose(fit.robust(x, y, "HC0").stderr[1], sandwich, rtol=0.05)
    assert_allclose(fit.r2, r2, atol=0.03)


@both
@pytest.mark.parametrize("penalty", [None, 3.0])
def test_the_estimating_equations_hold(table, loss, penalty):
    fit = bf.lm("y ~ x + sd", table, weights="w", loss=loss, penalty=penalty)
    left = table.y - fit.predict(table)
    weights = weights_and_slopes(loss, left / table.sd / fit.sigma)[0]
    pull = fit.design(table).T @ (table.w * weights * left)
    assert_allclose(pull, (penalty or 0) * np.append(0, fit.coef[1:]), atol=1e-4)
    assert_allclose(fit.diagnostics(table).weight, weights, atol=1e-9)
    assert_array_equal(weights < 0.2, table.bad)


@both
def test_sandwiches_match_the_dense_formula(table, loss):
    table["firm"] = np.arange(200) // 5
    fit = bf.lm("y ~ x + g", table, weights="w", loss=loss)
    columns = fit.design(table) / table.sd.to_numpy()[:, None]
    left = ((table.y - fit.predict(table)) / table.sd).to_numpy()
    weights, slopes = weights_and_slopes(loss, left / fit.sigma)
    scores = (columns * (weights * left)[:, None]) @ np.linalg.inv((columns.T * slopes) @ columns)
    assert_allclose(fit.robust(table, "HC0").cov, scores.T @ scores, rtol=1e-5)
    neighbours = scores[1:].T @ scores[:-1] / 2
    serial = scores.T @ scores + neighbours + neighbours.T
    assert_allclose(fit.robust(table, lags=1).cov, serial, rtol=1e-5)
    sums = scores.reshape(40, 5, -1).sum(axis=1)
    clustered = bf.lm("y ~ x + g", table, weights="w", loss=loss, cluster="firm")
    assert_allclose(clustered.cov, sums.T @ sums * 40 / 39 * 199 / 196, rtol=1e-5)
    assert_allclose(fit.anova()["x"].f, fit.tvalues[1] ** 2)
    with pytest.raises(bf.BasisfitError, match="not the rows"):
        fit.robust(table.assign(y=table.wave**2))


@both
@pytest.mark.filterwarnings("ignore::basisfit.BasisfitWarning")
@pytest.mark.parametrize(
    ("term", "options"),
    [
        ("s(x)", {}),
        ("s(x)", {"y_std": "sd"}),
        ("poly(x, auto)", {}),
        ("spline(x, auto)", {}),
        ("poly(x, auto)", {"criterion": bf.KFold(4)}),
        ("spline(x, 12)", {"penalty": "auto"}),
    ],
)
def test_a_chosen_curve_is_as_if_the_outliers_were_absent(table, loss, term, options):
    fit = bf.lm(f"wave ~ {term}", table, loss=loss, **options)
    ideal = bf.lm(f"wave ~ {term}", table[~table.bad], noise="constant", **options)
    error, least = (np.std(each.predict(table) - wave(table.x)) for each in (fit, ideal))
    assert error < (1.5 if loss == "mm" else 2.5) * least  # Outliers still pull at Huber's.
    assert_allclose(fit.diagnostics(table).leverage.sum(), fit.edf, rtol=0.02)
    bands = [each.interval(table, kind="mean") for each in (fit, fit.robust(table))]
    assert_allclose(*(np.ptp(band, axis=0).mean() for band in bands), rtol=0.25)


def test_mm_chooses_with_a_third_of_the_rows_on_one_side(rng):
    x = rng.uniform(size=300)
    sound = rng.random(300) > 0.3
    y = wave(x) + rng.normal(size=300) + ~sound * rng.uniform(100, 500, 300)
    fit = bf.fit(x, y, bf.Polynomial("auto"), loss="mm")
    ideal = bf.fit(x[sound], y[sound], bf.Polynomial("auto"), noise="constant")
    assert fit.edf == ideal.edf
    assert_allclose(fit.predict(x), ideal.predict(x), atol=0.1)
    assert fit.sigma < 2


def test_a_run_of_outliers_does_not_raise_the_degree():
    year = np.arange(50, 74)
    fit = bf.fit(year, numbers(CALLS), bf.Polynomial("auto"), loss="mm")
    assert fit.edf <= 4
    assert fit.predict(year).max() < 32


def test_mm_keeps_a_narrow_peak(rng):
    x = rng.uniform(size=300)
    peak = 15 * np.exp(-(((x - 0.5) / 0.03) ** 2))
    fit = bf.fit(x, peak + rng.normal(size=300), bf.Smooth(), loss="mm")
    assert np.abs(fit.predict(x) - peak).max() < 3


@pytest.mark.parametrize("n", [100, 6000])
def test_mm_withstands_bad_leverage_points(rng, n):
    x = rng.normal(size=(n, 3))
    y = x.sum(axis=1) + 0.1 * rng.normal(size=n)
    x[::3] += 1e6
    assert_allclose(bf.fit(x, y, loss="mm").coef, [0, 1, 1, 1], atol=0.05)


def test_mm_fits_levels_that_its_sample_misses(rng):
    level = np.where(np.arange(20_000) < 150, np.arange(20_000) // 5, 30)
    y = 50.0 * level + rng.normal(size=20_000)
    y[::5] += 1000
    data = {"y": y, "level": level}
    fit = bf.lm("y ~ C(level)", data, loss="mm")
    assert np.abs(fit.predict(data) - 50 * level).max() < 2.5


@both
def test_how_far_an_outlier_lies_does_not_matter(table, loss):
    fit = bf.lm("y ~ x", table, loss=loss)
    farther = bf.lm("y ~ x", table.assign(y=table.y * np.where(table.bad, 1e37, 1)), loss=loss)
    assert_allclose([farther.coef, farther.stderr], [fit.coef, fit.stderr], rtol=1e-5)
    rescaled = bf.lm("y ~ x", table.assign(y=1e-30 * (table.y + 7 * table.x)), loss=loss)
    assert_allclose(1e30 * rescaled.coef, fit.coef + np.array([0, 7]), rtol=1e-5)


@both
def test_exact_fits(table, loss):
    line = 1 + 4 * table.x
    for y, coef in [(line, [1, 4]), (0 * line, [0, 0]), (line + 50 * table.bad, [1, 4])]:
        fit = bf.fit(table.x, y, loss=loss)
        assert_allclose([*fit.coef, *fit.stderr, fit.sigma], [*coef, 0, 0, 0], atol=1e-11)
        assert ("lie exactly" in str(fit)) == (y.max() > 50)
    assert np.isnan(bf.fit([1, 2], [3, 5], loss=loss).stderr).all()


@both
def test_rows_that_do_not_count_change_nothing(table, loss):
    fit = bf.lm("y ~ x", table, weights="w", loss=loss)
    more = pd.concat([table, table[:9].assign(w=0), table[:2].assign(x=np.nan)], ignore_index=True)
    with pytest.warns(bf.BasisfitWarning, match="Dropped 2 rows"):
        same = bf.lm("y ~ x", more, weights="w", loss=loss)
    assert_allclose([same.coef, same.stderr], [fit.coef, fit.stderr], rtol=1e-6)
    assert_allclose(same.robust(more).stderr, fit.robust(table).stderr, rtol=1e-6)


@both
def test_intervals_are_those_of_the_sound_rows(rng, loss):
    x = rng.uniform(size=20_000)
    y = x + rng.normal(size=20_000) + (rng.random(20_000) < 0.1) * rng.choice([-50, 50], 20_000)
    fit = bf.fit(x, y, loss=loss)
    assert_allclose(np.ravel(fit.interval([0.5])), [0.5 - 1.96, 0.5 + 1.96], atol=0.06)
    assert_allclose(fit.invert(0.5, within=(-9, 9))[:3], [0.5, 0.5 - 1.96, 0.5 + 1.96], atol=0.25)
    stated = bf.fit(x, y, y_std=2, loss=loss)
    assert_allclose(stated.stderr, 2 * fit.stderr, rtol=0.03)


@both
@pytest.mark.parametrize("formula", ["y ~ x + g", "wave ~ s(x)"])
def test_every_route_agrees(table, tmp_path, loss, formula):
    options = {"y_std": "sd", "loss": loss}
    fit = bf.lm(formula, table, **options)
    for part in range(2):
        table[100 * part : 100 * part + 100].to_parquet(tmp_path / f"{part}.parquet")
    groups = bf.lm_by(formula, table.assign(k=1), "k", **options)
    assert_allclose([groups.sigma[0], groups.r2[0]], [fit.sigma, fit.r2], rtol=1e-5)
    fit.save(tmp_path / "fit.json")
    others = [groups[1], bf.load(tmp_path / "fit.json")]
    others.append(bf.lm(formula, str(tmp_path / "*.parquet"), **options))
    if "s(x)" not in formula:
        others.append(bf.lm(formula, dd.from_pandas(table, npartitions=2), **options))
    for other in others:
        assert_allclose(other.interval(table), fit.interval(table), atol=1e-5)
        assert str(other.noise) == str(fit.noise)


@both
def test_the_commands_and_scikit_learn(table, tmp_path, loss):
    fit = bf.lm("y ~ x", table, loss=loss)
    table.to_csv(path := tmp_path / "table.csv", index=False)
    printed = json.loads(run("fit", path, "y ~ x", "--loss", loss, "--json").stdout)
    assert_allclose([printed["coef"], printed["stderr"]], [fit.coef, fit.stderr], rtol=1e-6)
    assert printed["aic"] is None
    assert_allclose(BasisRegressor(loss=loss).fit(table[["x"]], table.y).coef_, fit.coef[1:])
    far = np.count_nonzero(np.abs(fit.residuals(table)) > 4 * fit.sigma)
    assert f"{far} rows over 4 sigma" in str(fit)


@both
def test_uneven_noise_is_noted(table, rng, loss):
    assert "attention" not in str(bf.lm("y ~ x", table, weights="w", loss=loss))
    fan = np.where(table.bad, table.y, table.x**2 * rng.normal(size=200))
    assert "noise is uneven" in str(bf.fit(table.x, fan, loss=loss))


def test_the_report_names_the_method(table, tmp_path):
    bf.lm("y ~ x", table, loss="mm").report(tmp_path / "report.html")
    assert "MM-estimate on 2 columns" in (tmp_path / "report.html").read_text()


@both
def test_batches_give_the_same_fit(table, monkeypatch, loss):
    fit = bf.lm("y ~ x", table, weights="w", loss=loss)
    monkeypatch.setattr(residuals, "_MOST_BATCH_ROWS", 100)
    assert_allclose(bf.lm("y ~ x", table, weights="w", loss=loss).cov, fit.cov, rtol=1e-6)


@pytest.mark.parametrize("guess", [0.0, 1e-9, 0.7, 1e9])
@pytest.mark.parametrize("decimals", [0, 9])
def test_the_median_is_exact_in_little_memory(rng, monkeypatch, guess, decimals):
    monkeypatch.setattr(median, "_MOST_KEPT", 5)
    monkeypatch.setattr(median, "_TASK_ROWS", 30)
    values = np.abs(rng.normal(size=100)).round(decimals)
    rows = Rows([], [values[:, None]], None, Labels(()), 100)
    for place in [0, 49, 49.5, np.count_nonzero(values < 0.5) - 0.5, 99]:
        found = median.order_statistic(rows, lambda _, span: values[span].copy(), place, guess)
        assert found == pytest.approx(np.quantile(values, place / 99), rel=1e-13)


def test_hard_small_tables_converge():
    """Near breakdown the loss has plateaus, on which Anderson's acceleration alone stalls."""
    rng = np.random.default_rng(4)
    for _ in range(40):
        x = rng.uniform(size=15)
        y = wave(x) + rng.normal(size=15) + (rng.random(15) < 0.3) * rng.uniform(150, 450, 15)
        data = {"x": x, "y": y, "g": rng.permutation(15) % 4}
        fit = bf.lm("y ~ x + C(g)", data, loss="huber")
        pulls = np.clip((y - fit.predict(data)) / fit.sigma, -1.345, 1.345)
        assert_allclose(fit.design(data).T @ pulls, 0, atol=1e-4)


@both
def test_not_converging_is_an_error(table, monkeypatch, loss):
    monkeypatch.setattr(passes, "_MOST_PASSES", 2)
    with pytest.raises(bf.BasisfitError, match="did not converge"):
        bf.lm("y ~ x", table, loss=loss)


def test_refusals(table):
    with pytest.raises(bf.BasisfitError, match="noise= cannot be combined with loss="):
        bf.lm("y ~ x", table, loss="mm", noise="ar1")
    with pytest.raises(bf.BasisfitError, match="loss= reads the rows again"):
        bf.Accumulator().update(table.x, table.y).solve(loss="huber")
    fit = bf.lm("y ~ x", table, loss="mm")
    for name in ["aic", "bic", "log_likelihood", "log_evidence", "beta_ml"]:
        with pytest.raises(bf.BasisfitError, match='under loss="mm"'):
            getattr(fit, name)


def test_the_scale_of_a_smooth_of_few_rows_does_not_implode():
    rng = np.random.default_rng(3)
    x = np.linspace(0, 1, 12)
    targets = np.sin(6 * x) + rng.normal(0, 0.2, (9, 12))
    sigmas = [bf.fit(x, y, bf.Smooth(), loss="mm").sigma for y in targets]
    assert 0.03 < min(sigmas) < 0.1 < np.median(sigmas) < max(sigmas) < 0.4


@pytest.mark.parametrize("kind", ["binary", "rounded"])
def test_a_smooth_that_would_step_between_ties_is_refused(kind):
    random = np.random.default_rng(2)
    x = random.uniform(0, 10, 100)
    y = np.sin(x) + random.normal(0, 0.3, 100)
    with pytest.raises(bf.BasisfitError, match="Many targets equal"):
        bf.fit(x, 1.0 * (y > 0) if kind == "binary" else y.round(), bf.Smooth(), loss="mm")
