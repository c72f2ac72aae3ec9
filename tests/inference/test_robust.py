"""Sandwich errors: clusters as an option, rows in time order, and what no residual can show."""

import json

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.formula.api as smf
from commands import run
from numpy.testing import assert_allclose
from scipy.signal import lfilter

import basisfit as bf
from basisfit.io import spool
from basisfit.io.text import chunks


@pytest.fixture
def panel(rng):
    firm, year = (each.ravel() for each in np.indices((12, 20)))
    x = rng.normal(size=240) + rng.normal(size=12)[firm]
    y = 2 * x + rng.normal(size=12)[firm] + rng.normal(size=20)[year] + rng.normal(size=240)
    frame = pd.DataFrame({"firm": firm, "year": year, "x": x, "y": y, "half": year % 2})
    return frame.sample(frac=1, random_state=0, ignore_index=True)


@pytest.fixture(params=["frame", "CSV", "Dask"])
def route(request, tmp_path, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 900)
    monkeypatch.setattr(spool, "RUN_ENTRIES", 256)

    def given_as(frame):
        if request.param == "CSV":
            pl.from_pandas(frame).write_csv(tmp_path / "rows.csv")
            return tmp_path / "rows.csv"
        return dd.from_pandas(frame, 4) if request.param == "Dask" else frame

    return given_as


def clustered(data, column):
    return smf.ols("y ~ x", data).fit(cov_type="cluster", cov_kwds={"groups": data[column]})


def test_cluster_is_an_option(panel, route):
    expected = clustered(panel, "firm").bse
    assert_allclose(bf.lm("y ~ x", route(panel), cluster="firm").stderr, expected)
    assert_allclose(
        bf.lm("y ~ .", route(panel[["x", "y", "firm"]]), cluster="firm").stderr, expected
    )
    with pytest.raises(bf.BasisfitError, match="no column 'nonsense'"):
        bf.lm("y ~ x", route(panel), cluster="nonsense")


def test_clusters_as_labels(panel):
    expected = clustered(panel, "firm").bse
    assert_allclose(bf.fit(panel.x, panel.y, cluster=panel.firm).stderr, expected)
    assert_allclose(bf.lm("y ~ x", panel, cluster=panel.firm.tolist()).stderr, expected)


def test_two_ways(panel, route):
    design = np.column_stack([np.ones(240), panel.x])
    fit = bf.lm("y ~ x", route(panel), cluster=["firm", "year"])
    scores = design * fit.residuals(panel)[:, None]
    firm, year = (np.equal.outer(*[panel[name].to_numpy()] * 2) for name in ("firm", "year"))
    bread = np.linalg.inv(design.T @ design)
    expected = bread @ scores.T @ (firm | year) @ scores @ bread * 12 / 11 * 239 / 238
    assert_allclose(fit.cov, expected)
    assert "CR1 over 12 and 20 clusters" in str(fit)


def test_clusters_within_groups(panel, route, tmp_path):
    fits = bf.lm_by("y ~ x", route(panel), "half", cluster="firm")
    fits.save(tmp_path / "fits.json")
    for half in (0, 1):
        rows = panel[panel.half == half]
        alone = bf.lm("y ~ x", rows, cluster="firm")
        for each in (fits, bf.load(tmp_path / "fits.json")):
            assert_allclose(
                [each.stderr[half], each[half].stderr], [clustered(rows, "firm").bse] * 2
            )
            assert_allclose(each.interval(rows), alone.interval(rows))


def test_clusters_within_groups_on_the_command_line(panel, tmp_path):
    panel.to_csv(path := tmp_path / "rows.csv", index=False)
    result = run("fit", path, "y ~ x", "--by", "half", "--cluster", "firm", "--json")
    expected = clustered(panel[panel.half == 1], "firm").bse
    assert_allclose(json.loads(result.stdout)["stderr"][1], expected)


@pytest.mark.parametrize("x", ["x", "year"])
@pytest.mark.parametrize("cluster", ["firm", ["firm", "year"]])
def test_a_term_nested_in_the_clusters_has_no_error(panel, tmp_path, x, cluster):
    formula = f"y ~ {x} + C(firm)"
    with pytest.warns(bf.BasisfitWarning, match="rests on a single cluster"):
        fit = bf.lm(formula, panel, cluster=cluster)
    fit.save(tmp_path / "fit.json")
    theirs = smf.ols(formula, panel).fit(cov_type="cluster", cov_kwds={"groups": panel.firm})
    for each in (fit, bf.load(tmp_path / "fit.json")):
        assert np.isnan(np.delete(each.pvalues, 1)).all()
        assert cluster != "firm" or np.isclose(each.stderr[1], theirs.bse[x])
        tests = each.anova()
        assert np.isnan([tests["firm"].f, tests.overall.f]).all()
        assert_allclose(tests[x].f, each.tvalues[1] ** 2)
        assert "rests on a single cluster" in str(tests)
        assert "rests on a single" in str(each)


def test_too_few_clusters_test_no_wide_term(panel):
    tests = bf.lm("y ~ x + C(year)", panel, cluster="firm").anova()
    assert np.isnan(tests["year"].f) and tests["x"].p < 0.001
    assert "more coefficients than" in str(tests)


@pytest.mark.parametrize("options", [{"kind": "HC0"}, {"kind": "HC1"}, {"lags": 2}])
def test_a_row_alone_in_its_level_has_the_pooled_noise(rng, options):
    data = {"g": ["a"] + ["b"] * 30, "y": rng.normal(size=31)}
    fit = bf.lm("y ~ g", data)
    assert_allclose(fit.robust(data, **options).stderr[0], fit.sigma)


@pytest.fixture
def series(rng):
    noise = np.convolve(rng.normal(size=309), np.ones(10), "valid")
    dates = pd.date_range("2020-01-01", periods=300)
    return pd.DataFrame({"date": dates, "t": np.arange(300), "y": np.arange(300) / 50 + noise})


@pytest.mark.parametrize("order", ["shuffled", "falling"])
def test_lags_follow_the_date(series, route, order):
    expected = smf.ols("y ~ t", series).fit(cov_type="HAC", cov_kwds={"maxlags": 10}).bse
    data = route(series.sample(frac=1, random_state=0) if order == "shuffled" else series[::-1])
    assert_allclose(bf.lm("y ~ date", data).robust(data, lags=10).stderr, expected)


@pytest.mark.parametrize("lags", [0, 3])
@pytest.mark.parametrize("by_date", [False, True])
def test_rows_of_one_date_are_one_period(panel, route, lags, by_date):
    panel["date"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(panel.year, "D")
    data = route(panel.sort_values("date", ignore_index=True) if by_date else panel)
    fit = bf.lm("y ~ x + date", data)
    design = fit.design(panel)
    scores = design * fit.residuals(panel)[:, None]
    kernel = np.maximum(1 - abs(np.subtract.outer(*[panel.year.to_numpy()] * 2)) / (lags + 1), 0)
    bread = np.linalg.inv(design.T @ design)
    assert_allclose(fit.robust(data, lags=lags).cov, bread @ scores.T @ kernel @ scores @ bread)
    with pytest.raises(bf.BasisfitError, match="20 dates, too few for 15 lags"):
        fit.robust(data, lags=15)


def test_two_dates_need_the_rows_in_order(series, rng):
    series["born"] = rng.permutation(series.date)
    series["age"] = (series.born - series.date[0]).dt.days
    expected = bf.lm("y ~ age + t", series).robust(series, lags=4).stderr
    fit = bf.lm("y ~ born + date", series)
    assert_allclose(fit.robust(series, lags=4).stderr, expected)
    with pytest.raises(bf.BasisfitError, match="follow none of the dates"):
        fit.robust(series.sample(frac=1, random_state=0), lags=4)


@pytest.mark.parametrize("targets", ["y", "y + year"])
@pytest.mark.parametrize("options", [{"kind": "HC3"}, {"cluster": "year"}, {"lags": 2}])
@pytest.mark.parametrize("model", [{"penalty": 200.0}, {"penalty": "auto"}, {}])
def test_a_penalised_fit_keeps_the_priors_share(panel, tmp_path, targets, options, model):
    panel = panel.assign(x=panel.x.rank() / 60)
    panel = panel.assign(y=panel.y + 2 * np.sin(2 * panel.x))
    formula = f"{targets} ~ {'poly(x, 3)' if model else 's(x)'} + half"
    fit = bf.lm(formula, panel, noise="constant", **model)

    def first(values):
        return values if targets == "y" else values[..., 0]

    design = fit.design(panel)
    variance = first(fit.sigma) ** 2
    bread = first(fit.cov) / variance
    scores = design * first(fit.residuals(panel))[:, None]
    if "kind" in options:
        scores /= 1 - ((design @ bread) * design).sum(axis=1, keepdims=True)
        kernel = np.eye(240)
    elif "lags" in options:
        kernel = np.maximum(1 - abs(np.subtract.outer(*[np.arange(240)] * 2)) / 3, 0)
    else:
        dof = np.ravel(fit.dof)[0]
        kernel = np.equal.outer(*[panel.year.to_numpy()] * 2) * 20 / 19 * 239 / dof
    prior = variance * (bread - bread @ design.T @ design @ bread)
    robust = fit.robust(panel, **options)
    expected = bread @ scores.T @ kernel @ scores @ bread + prior
    assert_allclose(first(robust.cov), expected, atol=1e-7 * expected.max())
    assert np.ravel(robust.anova().overall.p)[0] < 1e-3
    assert_allclose(robust.anova().overall.df, fit.anova().overall.df)
    robust.save(tmp_path / "fit.json")
    loaded = bf.load(tmp_path / "fit.json")
    assert_allclose(loaded.interval(panel), robust.interval(panel))
    assert_allclose(loaded.diagnostics(panel).leverage, fit.diagnostics(panel).leverage)


def test_very_wide_data_keep_the_prior_that_no_row_sees(rng):
    x = rng.normal(size=(20, 600))
    y = rng.normal(size=20)
    fit = bf.fit(x, y, penalty=300.0)
    design = fit.design(x)
    bread = np.linalg.inv(design.T @ design + np.diag([0] + [300] * 600))
    change = (design.T * (fit.residuals(x, y) ** 2 - fit.sigma**2)) @ design
    expected = np.diag(fit.sigma**2 * bread + bread @ change @ bread)
    assert_allclose(fit.robust(x, y, "HC0").stderr ** 2, expected)


def test_a_smooth_takes_clusters_by_every_route(panel, route):
    expected = bf.lm("y ~ s(x)", panel).robust(panel, cluster="firm")
    assert_allclose(bf.lm("y ~ s(x)", route(panel), cluster="firm").stderr, expected.stderr, 1e-4)
    groups = bf.lm_by("y ~ s(x)", route(panel), "half", cluster="firm")
    alone = bf.lm("y ~ s(x)", panel[panel.half == 1], cluster="firm")
    assert_allclose(*(fit.interval({"x": [0]}, kind="mean") for fit in (groups[1], alone)), 0.05)


def test_a_clusters_own_coefficient_beside_a_smooth_has_no_error(panel):
    with pytest.warns(bf.BasisfitWarning, match="rests on a single cluster"):
        tests = bf.lm("y ~ s(x) + C(firm)", panel, cluster="firm").anova()
    assert tests["s(x)"].p < 1e-3
    assert np.isnan(tests["firm"].p)


def test_automatic_lags_agree_with_r(route):
    """R's sandwich: bwAndrews on the scores of orthonormal columns, and NeweyWest at that lag."""
    t = np.arange(400)
    noise = lfilter([1], [1, -0.7], np.sin(t**2 % 1009))
    data = pd.DataFrame({"t": t, "y": 0.01 * t + noise})
    fit = bf.lm("y ~ t", route(data)).robust(route(data), lags="auto")
    assert "HAC with 15 lags (chosen" in str(fit)
    assert_allclose(fit.stderr, [0.170210267, 0.000712343311], rtol=1e-6)
    with pytest.raises(bf.BasisfitError, match='a whole number, or "auto"'):
        bf.lm("y ~ t", data).robust(data, lags="many")


@pytest.mark.parametrize("formula", ["y ~ x", "y ~ x | g"])
@pytest.mark.parametrize("cluster", ["g", ["g", "t"]])
def test_clustered_errors_where_the_first_file_has_no_complete_row(tmp_path, formula, cluster):
    rng = np.random.default_rng(15)
    frame = pd.DataFrame(rng.normal(size=(300, 2)), columns=["x", "y"])
    frame = frame.assign(g=rng.integers(20, size=300), t=rng.integers(12, size=300))
    frame.loc[:99, "y"] = np.nan
    for start in (0, 100, 200):
        frame[start : start + 100].to_parquet(tmp_path / f"{start}.parquet")
    with pytest.warns(bf.BasisfitWarning, match="Dropped"):
        fit = bf.lm(formula, str(tmp_path / "*.parquet"), cluster=cluster)
    expected = bf.lm(formula, frame[100:], cluster=cluster)
    assert_allclose(fit.stderr, expected.stderr, rtol=1e-10)
