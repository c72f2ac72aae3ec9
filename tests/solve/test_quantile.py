"""Quantile regression, against linear programmes, quantreg's figures and known truths."""

import json

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from click.testing import CliRunner
from numpy.testing import assert_allclose
from scipy.optimize import linprog, lsq_linear
from scipy.special import ndtr, ndtri

import basisfit as bf
from basisfit.cli import main
from basisfit.sklearn import BasisRegressor
from basisfit.solve.methods.quantile import interior, pooling

UPPER = bf.Quantile(0.9)


def check_loss(residuals, q, weights=1.0):
    return np.sum(weights * np.maximum(q * residuals, (q - 1) * residuals))


def least_loss(design, y, q, weights):
    """From the dual programme."""
    bounds = np.outer(weights, [q - 1, q])
    return -linprog(-y, A_eq=design.T, b_eq=np.zeros(design.shape[1]), bounds=bounds).fun


def hard_case(name, n):
    """Inputs, targets, options, and columns of the same span."""
    rng = np.random.default_rng(n)
    x = rng.normal(size=(n, 3))
    noise = rng.normal(size=n)
    y = x.sum(axis=1) + noise
    options = {}
    if name == "heavy tails":
        x, y = rng.standard_cauchy((n, 3)), rng.standard_cauchy(n)
    elif name == "ties":
        x = rng.integers(0, 3, (n, 3)) * 1.0
        y = np.round(x.sum(axis=1) + noise)
    elif name == "censored":
        y = np.maximum(y - 2, 0)
    elif name == "rare levels":
        levels = np.minimum(rng.geometric(0.5, n), 12)
        x = 1.0 * (levels[:, None] == np.unique(levels)[1:])
    elif name == "weights":
        options["weights"] = np.exp(2 * rng.normal(size=n))
    elif name == "dependent":
        x = np.column_stack([x, x[:, 0] + x[:, 1]])
    elif name == "years":
        x = rng.integers(1950, 2020, n) * 1.0
        design = np.polynomial.chebyshev.chebvander((x - 1985) / 35, 6)
        return x, np.sin(x / 9) + noise, {"basis": bf.Polynomial(6)}, design
    elif name == "steps":
        x = rng.uniform(size=n)
        y = np.round(np.sin(6 * x) + (0.1 + x) * noise)
        return x, y, {"basis": bf.Spline(6)}, bf.fit(x, y, bf.Spline(6)).design(x)
    return x, y, options, sm.add_constant(x)


def uneven_table(rng, n):
    x = rng.uniform(size=n)
    y = np.sin(6 * x) + (0.1 + 0.4 * x) * rng.normal(size=n)
    return pd.DataFrame(
        {"x": x, "y": y, "g": rng.choice(list("abc"), n), "w": rng.uniform(0.5, 2, n)}
    )


@pytest.fixture
def table(rng):
    return uneven_table(rng, 400)


@pytest.fixture
def early_pooling(monkeypatch):
    """Records the rows of each programme that is solved."""
    sizes = []

    def minimise(program, *rest):
        sizes.append(len(program.targets))
        return interior.minimise(program, *rest)

    monkeypatch.setattr(pooling, "_LEAST_SAMPLE", 100)
    monkeypatch.setattr(pooling, "minimise", minimise)
    return sizes


def test_engel_is_as_in_quantreg():
    fit = bf.lm("foodexp ~ income", sm.datasets.engel.load().data, loss=UPPER)
    assert_allclose(fit.coef, [67.35087, 0.686299], rtol=1e-6)
    assert_allclose(fit.stderr, [22.395, 0.028491], rtol=0.25)  # Its se="nid".
    lower, _ = fit.interval({"income": [4950]})
    assert lower > 0  # The noise grows in proportion to income, not exponentially.
    assert "Quantile 0.9, with check loss 3391.98" in str(fit)


@pytest.mark.filterwarnings("ignore::basisfit.BasisfitWarning")
@pytest.mark.parametrize(("n", "q"), [(60, 0.5), (150, 0.002), (3000, 0.8)])
@pytest.mark.parametrize(
    "name",
    ["heavy tails", "ties", "censored", "rare levels", "weights", "dependent", "years", "steps"],
)
def test_the_minimum_is_a_linear_programmes(name, n, q, early_pooling):
    x, y, options, design = hard_case(name, n)
    weights = options.get("weights", np.ones(n))
    fit = bf.fit(x, y, loss=bf.Quantile(q), **options)
    losses = [check_loss(y - fit.predict(x), q, weights), fit.noise.loss.total]
    assert_allclose(losses, least_loss(design, y, q, weights), rtol=1e-10, atol=1e-12)
    assert n < 1000 or max(early_pooling) < n


@pytest.mark.parametrize("name", ["plain", "censored", "steps"])
def test_the_rows_held_do_not_grow_with_the_data(name, early_pooling, monkeypatch):
    x, y, options, _ = hard_case(name, 60_000)
    expected = bf.fit(x, y, loss=UPPER, **options).noise.loss.total
    early_pooling.clear()
    monkeypatch.setattr(pooling, "_HELD_ENTRIES", 50_000)
    assert_allclose(bf.fit(x, y, loss=UPPER, **options).noise.loss.total, expected, rtol=1e-12)
    assert max(early_pooling) < 4000


def test_a_weight_repeats_a_row_and_y_std_divides_its_loss(table, rng):
    counts = rng.integers(0, 4, len(table))
    repeated = bf.lm("y ~ x", table.loc[table.index.repeat(counts)], loss=UPPER)
    assert_allclose(bf.lm("y ~ x", table, loss=UPPER, weights=counts).coef, repeated.coef)
    divided = bf.lm("y ~ x", table, loss=UPPER, weights="1/w")
    assert_allclose(bf.lm("y ~ x", table, loss=UPPER, y_std="w").coef, divided.coef)


def test_a_penalty_is_added_to_the_check_loss(rng):
    x = rng.normal(size=(80, 6))
    y = x.sum(axis=1) + rng.normal(size=80)
    fit = bf.fit(x, y, loss=UPPER, penalty=3.0)
    residuals = y - fit.predict(x)
    on = np.abs(residuals) < 1e-7
    design = sm.add_constant(x)
    # Scores within [q - 1, q] at the rows on the curve must balance the rest of the gradient.
    rest = 6 * np.append(0, fit.coef[1:]) - (0.9 - (residuals[~on] < 0)) @ design[~on]
    assert lsq_linear(design[on].T, rest, (-0.1, 0.9), method="bvls").cost < 1e-12


def test_intervals_cover_under_uneven_noise():
    rng = np.random.default_rng(5)
    new = np.array([0.1, 0.5, 0.9])
    curve, rows = [], []
    for _ in range(200):
        x = rng.uniform(size=400)
        fit = bf.fit(x, (0.1 + x) * rng.normal(size=400), loss=bf.Quantile(0.75))
        lower, upper = np.divide(fit.interval(new, kind="mean"), 0.1 + new)
        curve.append((lower < ndtri(0.75)) & (ndtri(0.75) < upper))
        rows.append(np.diff(ndtr(np.divide(fit.interval(new), 0.1 + new)), axis=0))
    assert 0.93 < np.mean(curve) < 0.975
    assert_allclose(np.mean(rows, axis=0), 0.95, atol=0.015)


@pytest.mark.parametrize("power", [0, -0.5])
def test_errors_hold_for_survey_weights_and_for_precisions(power, rng):
    x = rng.normal(size=4000)
    weights = np.exp(rng.normal(size=4000))
    sizes = weights**power
    fit = bf.fit(x, sizes * rng.normal(size=4000), weights=weights, loss=bf.Quantile(0.5))
    bread = np.sum(weights / sizes * x**2) / np.sqrt(2 * np.pi)
    assert_allclose(fit.stderr[1], np.linalg.norm(weights * x) / 2 / bread, rtol=0.15)


@pytest.mark.parametrize("term", ["s(x)", "poly(x, auto)"])
@pytest.mark.parametrize("wild", [0, -1e9])
def test_a_chosen_curve_follows_the_quantile(table, term, wild):
    table.loc[0, "y"] += wild
    fit = bf.lm(f"y ~ {term}", table, loss=UPPER)
    x = np.linspace(0.05, 0.95, 19)
    errors = fit.predict({"x": x}) - np.sin(6 * x) - (0.1 + 0.4 * x) * ndtri(0.9)
    assert np.sqrt(np.mean(errors**2)) < 0.13
    assert fit.edf < 12


def test_ties_do_not_make_a_smooth_chase_the_rows(table):
    fit = bf.fit(table.x, 1.0 * (table.y > 0.9), bf.Smooth(), loss=UPPER)
    assert fit.edf < 30
    assert len(fit.coef) < 130
    assert "tied" in str(bf.fit(table.x, table.y > -5, loss=UPPER).noise)


def test_each_term_has_its_own_effective_parameters(table):
    fit = bf.lm("y ~ s(x) + g", table, loss=UPPER, weights="w")
    tests = fit.anova()
    assert_allclose([tests["g"].df, tests.overall.df + 1], [2, fit.edf], rtol=0.01)
    assert tests["s(x)"].p < 1e-6 < tests["g"].p
    assert_allclose(fit.diagnostics(table).leverage.sum(), fit.edf, rtol=0.01)


def test_the_band_is_wide_where_there_are_no_rows(table):
    ends = table[(table.x - 0.5).abs() > 0.25]
    fit = bf.fit(ends.x, ends.y, bf.Gaussian(40), penalty="auto", loss=UPPER)
    lower, upper = fit.interval([0.1, 0.5], kind="mean")
    assert upper[1] - lower[1] > 5 * (upper[0] - lower[0])


def test_too_few_rows_give_no_errors():
    assert np.isnan(bf.fit([0, 1, 2], [0, 2, 1], loss=UPPER).stderr).all()


@pytest.mark.parametrize("formula", ["y ~ poly(x, 3) + g", "y ~ s(x)"])
def test_every_route_gives_one_answer(formula, rng, tmp_path, early_pooling):
    table = uneven_table(rng, 2000)
    options = {"loss": UPPER, "weights": "w"}
    fit = bf.lm(formula, table, **options)
    paths = [tmp_path / f"{k}.csv" for k in range(2)]
    table[:900].to_csv(paths[0], index=False)
    table[900:].to_csv(paths[1], index=False)
    fit.save(tmp_path / "model.json")
    for other in (
        bf.lm(formula, paths, **options),
        bf.lm(formula, dd.from_pandas(table, 3), **options),
        bf.load(tmp_path / "model.json"),
    ):
        assert_allclose(other.interval(table[:5]), fit.interval(table[:5]), rtol=1e-4)
        assert_allclose(other.anova().overall, fit.anova().overall, rtol=1e-3, atol=1e-12)


def test_groups_the_command_and_scikit_learn_agree(table, tmp_path):
    own = table[table.g == "a"]
    fit = bf.lm("y ~ x", own, loss=UPPER)
    fits = bf.lm_by("y ~ x", table, "g", loss=UPPER)
    assert_allclose(fits.interval(own), fit.interval(own))
    assert_allclose(fits.sigma[list(fits).index("a")], fit.sigma)
    assert np.isnan(fits.r2).all()
    assert_allclose(BasisRegressor(loss=UPPER).fit(own[["x"]], own.y).coef_, fit.coef[1:])
    own.to_csv(path := tmp_path / "rows.csv")
    result = CliRunner().invoke(main, ["fit", str(path), "y ~ x", "--loss", "0.9", "--json"])
    assert_allclose(json.loads(result.stdout)["stderr"], fit.stderr)


def test_what_needs_a_mean_is_refused_by_name(table):
    fit = bf.lm("y ~ x", table, loss=UPPER)
    for name, call in {
        "robust": lambda: fit.robust(table),
        "cluster": lambda: bf.lm("y ~ x", table, loss=UPPER, cluster="g"),
        "noise=": lambda: bf.lm("y ~ x", table, loss=UPPER, noise="ar1"),
        "invert": lambda: fit.invert(0.5),
        "R-squared": lambda: fit.r2,
    }.items():
        with pytest.raises(bf.BasisfitError, match=name):
            call()


def test_a_fit_that_does_not_converge_is_an_error(table, monkeypatch):
    monkeypatch.setattr(interior, "_MOST_STEPS", 2)
    with pytest.raises(bf.BasisfitError, match="did not converge"):
        bf.lm("y ~ x", table, loss=UPPER)
