"""Surfaces, curves by level, cyclic smooths, and the centring of smooths."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose
from scipy.interpolate import BSpline

import basisfit as bf
from basisfit.cli import main
from basisfit.sklearn import BasisRegressor

FORMULAS = [
    "y ~ s(a, b)",
    "y ~ s(a, by=g)",
    "y ~ s(b) + s(a, by=z)",
    "y ~ s(a, period=1) + g",
    "y ~ s(a, 5, period=1)*s(b)",
]


def table(rng, truth=lambda d: np.sin(5 * d.a * d.b), n=400, noise=0.1):
    data = pd.DataFrame(rng.uniform(size=(n, 3)), columns=list("abz"))
    data["g"] = rng.choice(list("uvw"), n)
    data["truth"] = truth(data)
    return data.assign(y=data.truth + noise * rng.normal(size=n))


def error(fit, data):
    return np.sqrt(np.mean((fit.predict(data) - data.truth) ** 2))


def learned(fit):
    return fit.internals.model.features[-1][0]


def test_a_surfaces_columns_are_centred_products_of_b_splines(rng):
    data = table(rng)
    fit = bf.lm("y ~ s(a, b, 6)", data)
    down, across = (
        BSpline.design_matrix(data[name], np.pad(margin.knots, 3, mode="edge"), 3).toarray()
        for name, margin in zip("ab", learned(fit).margins, strict=True)
    )
    products = np.einsum("ij,ik->ijk", down, across).reshape(len(data), -1)[:, 1:]
    assert_allclose(fit.design(data)[:, 1:], products - products.mean(axis=0), atol=1e-13)


def test_a_surface_has_its_own_smoothness_in_each_direction_and_no_units(rng):
    data = table(rng, lambda d: np.sin(14 * d.a) + d.b)
    fit = bf.lm("y ~ s(a, b)", data, noise="constant")
    assert error(fit, data) < 0.03
    assert fit.edf < 20
    moved = data.assign(a=2000 - 1e4 * data.a, b=1e-5 * data.b)
    other = bf.lm("y ~ s(b, a)", moved, noise="constant")
    assert_allclose(other.interval(moved), fit.interval(data), atol=1e-3)


@pytest.mark.parametrize("cycles", [3, 8])
def test_a_surface_grows_only_where_it_must(rng, cycles):
    data = table(rng, lambda d: np.sin(2 * np.pi * cycles * d.a) * (d.b - 0.5), 3000, 0.03)
    fit = bf.lm("y ~ s(a, b)", data, noise="constant")
    assert learned(fit).sizes[0] > 12 == learned(fit).sizes[1]
    assert error(fit, data) < 0.012


def test_a_product_of_open_smooths_is_the_surface(rng):
    data = table(rng)
    expected = bf.lm("y ~ s(a, b)", data)
    assert error(expected, data) < 0.04
    product = bf.Smooth().on("a") * bf.Smooth().on("b")
    for fit in (bf.lm("y ~ s(a)*s(b)", data), bf.fit(data[["a", "b"]], data.y, product)):
        assert list(fit.anova()) == ["s(a, b)"]
        assert_allclose(fit.coef, expected.coef)
    assert list(bf.fit(data[["a", "b"]], data.y, bf.Smooth()).anova()) == ["s(a)", "s(b)"]


def test_three_inputs_and_inputs_with_few_values(rng):
    data = table(rng, lambda d: d.a * d.b * d.z + d.a**2)
    assert error(bf.lm("y ~ s(a, b, z)", data), data) < 0.03
    data = data.assign(b=data.b.round(), y=data.a**2 * data.b.round() + data.y - data.truth)
    assert error(bf.lm("y ~ s(a, b)", data), data.assign(truth=data.a**2 * data.b)) < 0.03


def test_each_level_has_its_own_smoothness(rng):
    data = table(rng, lambda d: np.where(d.g == "u", np.sin(20 * d.a), d.a), 600)
    fit = bf.lm("y ~ s(a, by=g)", data)
    assert_allclose(fit.mean(data, terms=["g", "s(a):g"]).value, fit.predict(data))
    tests = fit.anova()
    assert list(tests) == ["g", "s(a):g[u]", "s(a):g[v]", "s(a):g[w]"]
    assert tests["s(a):g[u]"].df > 10 > 3 > tests["s(a):g[v]"].df


def test_a_varying_coefficient_is_centred_on_its_mean(rng):
    data = table(rng, lambda d: d.z * np.exp(2 * d.a))
    fit = bf.lm("y ~ s(a, by=z)", data)
    slopes = fit.predict(data.assign(z=1.0)) - fit.predict(data.assign(z=0.0))
    assert_allclose(slopes, np.exp(2 * data.a), atol=0.15)
    assert_allclose(fit.coef[fit.names.index("z")], slopes.mean())


@pytest.mark.parametrize("terms", ["g + s(a):g", "s(a)*g", "s(a, by=g)", "s(a) + s(a, by=g)"])
@pytest.mark.parametrize("options", [{}, {"weights": "z"}, {"loss": "huber"}], ids=str)
def test_a_level_beside_its_smooth_is_the_mean_gap(rng, terms, options):
    data = table(rng, lambda d: np.sin(5 * d.a) + (d.g == "v") * 4 * d.a**2, 200)
    fit = bf.lm(f"y ~ {terms}", data, **options)
    weights = data.z if "weights" in options else None
    first, second = (np.average(fit.predict(data.assign(g=g)), weights=weights) for g in "uv")
    assert_allclose(fit.coef[[0, fit.names.index("g[v]")]], [first, second - first])
    assert_allclose(fit.design(data) @ fit.coef, fit.predict(data), atol=1e-10)


@pytest.mark.parametrize("formula", [*FORMULAS, "y ~ 0 + s(a) + s(b)", "y ~ s(a, 5)*s(b, 5)"])
def test_the_centred_columns_agree_with_the_errors_and_the_cost(rng, formula, tmp_path):
    data = table(rng, n=200)
    bf.lm(formula, data, noise="constant").save(tmp_path / "model.json")
    fit = bf.load(tmp_path / "model.json")
    design = fit.design(data)
    assert_allclose(design @ fit.coef, fit.predict(data), atol=1e-10)
    lower, upper = fit.interval(data, kind="mean")
    ratios = (upper - lower) / np.sqrt(np.einsum("ij,jk,ik->i", design, fit.cov, design))
    assert_allclose(ratios, 2 * 1.975, rtol=0.003)
    step = np.append(0.1, np.zeros(len(fit.coef) - 1))
    if fit.has_intercept:
        assert_allclose(fit.cost(fit.coef + step) - fit.cost(fit.coef), 200 * 0.1**2 / 2, rtol=1e-4)


def test_the_intercept_beside_smooths_is_the_mean(rng):
    data = table(rng)
    fit = bf.lm("y ~ s(a, b) + s(z, period=1)", data, noise="constant")
    assert_allclose([fit.coef[0], fit.stderr[0]], [data.y.mean(), fit.sigma / 20])


def test_a_cyclic_smooth_joins_up_and_repeats(rng):
    data = table(rng, lambda d: np.exp(np.sin(2 * np.pi * d.a)))
    fit = bf.fit(
        24 * data.a.to_numpy() + 24 * rng.integers(-3, 9, 400), data.y, bf.Smooth(period=24)
    )
    hours = np.linspace(0, 24, 97)
    assert_allclose(fit.predict(hours), np.exp(np.sin(np.pi * hours / 12)), atol=0.06)
    assert_allclose(fit.predict(hours - 24e3), fit.predict(hours), atol=1e-9)
    for order in (1, 2):
        before, after = learned(fit).derivative([[-1e-9], [1e-9]], order=order)
        assert_allclose(before, after, atol=1e-6)


@pytest.mark.parametrize("terms", ["s(a, period=1)", "s(b, a, 6)", "s(b)*s(a, period=1)"])
def test_derivatives_match_differences(rng, terms):
    feature = learned(bf.lm(f"y ~ {terms}", table(rng, n=100)))
    x = rng.uniform(-0.2, 1.2, (20, 1 + ("b" in terms)))
    step = 1e-6 * np.eye(x.shape[1])[-1]
    expected = (feature.values(x + step) - feature.values(x - step)) / 2e-6
    assert_allclose(feature.derivative(x, x.shape[1] - 1), expected, atol=1e-6)


def test_a_trend_and_a_yearly_cycle_on_dates(rng):
    days = np.arange(0, 2500, 5)
    truth = days / 1000 + np.cos(2 * np.pi * days / 365.25) ** 3
    dates = pd.Timestamp("2015-02-01") + pd.to_timedelta(days, "D")
    data = pd.DataFrame({"date": dates, "truth": truth, "y": truth + 0.1 * rng.normal(size=500)})
    fit = bf.lm('y ~ s(date) + s(date, period="1y")', data)
    assert list(fit.anova()) == ["s(date)", "s(date, period=365.25)"]
    assert error(fit, data) < 0.03


@pytest.mark.parametrize("formula", FORMULAS)
def test_every_route_gives_the_same_fit(rng, formula, tmp_path):
    data = table(rng, n=200)
    expected = bf.lm(formula, data).coef
    data.to_csv(path := tmp_path / "rows.csv", index=False)
    saved = tmp_path / "model.json"
    result = CliRunner().invoke(main, ["fit", str(path), formula, "--save", str(saved)])
    assert "effective parameters" in result.output
    group = bf.lm_by(formula, data.assign(site="x"), by="site")["x"]
    for fit in (bf.load(saved), bf.lm(formula, dd.from_pandas(data, 3)), group):
        assert_allclose(fit.coef, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("basis", "inputs"),
    [(bf.Surface(7, domain=(0, 1)), ["a", "b"]), (bf.Smooth(9, period=1), ["a"])],
)
def test_streams_estimators_and_the_sparse_pass(rng, basis, inputs):
    data = table(rng, n=20_000)
    x, y = data[inputs].to_numpy(), data.y.to_numpy()
    fit = bf.fit(x, y, basis, noise="constant")
    stream = bf.Accumulator(basis)
    for start in range(0, len(x), 1000):
        stream.update(x[start : start + 1000], y[start : start + 1000])
    assert_allclose(stream.solve().coef, fit.coef, atol=1e-6)
    estimator = BasisRegressor(basis, noise="constant").fit(x, y)
    assert_allclose(estimator.predict(x), fit.design(x) @ fit.coef, atol=1e-9)


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("s(a, b, period=1)", "which input has the period"),
        ("s(a, b, 2)", "n is 2"),
        ("s(a, b, z, 30)", "27,000 functions"),
        ("s(a, by=a)", "one other column"),
        ("s(a, by=2)", "one other column"),
        ("s(a, by=gg)", "no column"),
        ("s(a, by=g):z", "stands alone"),
        ("s(a, by=poly(b, 2))", "product of bases"),
        ('s(a, period="1y")', "column of dates"),
        ("s(a, period=0)", "period is 0"),
        ("s(I(0*a + 7), period=1)", "same point of the period"),
        ("s(a, g)", "holds text"),
    ],
)
def test_refusals(rng, terms, message):
    with pytest.raises(bf.BasisfitError, match=message):
        bf.lm(f"y ~ {terms}", table(rng, n=50))


def test_refusals_on_arrays(rng):
    x = rng.uniform(size=(50, 2))
    with pytest.raises(bf.BasisfitError, match="2 to 4 inputs"):
        bf.fit(x[:, 0], x[:, 1], bf.Surface())
    with pytest.raises(bf.BasisfitError, match="one for each"):
        bf.fit(x, x[:, 1], bf.Surface((5, 5, 5)))
    with pytest.raises(bf.BasisfitError, match="domain="):
        bf.Accumulator(bf.Surface()).update(x, x[:, 1])
