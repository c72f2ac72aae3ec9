"""What a term means beside the others: its constant, its aliases and its name."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import basisfit as bf


@pytest.fixture
def data(rng):
    x, g = np.linspace(10, 20, 120), np.resize(["a", "b", "c"], 120)
    y = 20 + np.sin(x) + 5 * (g == "b") + rng.normal(0, 0.1, 120)
    return pd.DataFrame({"x": x, "z": rng.normal(size=120), "g": g, "y": y})


@pytest.mark.parametrize(
    "terms", ["spline(x, 4)", "s(x)", "z + s(x)", "s(x) + s(z)", "s(x) + g", "spline(x, 5):g"]
)
def test_a_spline_carries_the_constant(data, tmp_path, terms):
    fit, usual = bf.lm(f"y ~ {terms} - 1", data), bf.lm(f"y ~ {terms}", data)
    assert "Intercept" not in fit.names and len(fit.names) == len(usual.names)
    fit.save(tmp_path / "fit.json")
    for each in (fit, bf.load(tmp_path / "fit.json")):
        assert_allclose(each.interval(data), usual.interval(data), rtol=1e-5)
    exec(fit.equation("python"), exported := {})
    columns = [name for name in dict.fromkeys(terms) if name in "xzg"]
    assert_allclose(exported["predict"](*(data[name] for name in columns)), fit.predict(data))


def test_a_spline_carries_the_constant_by_every_route(data):
    x, y, basis = data.x.to_numpy(), data.y.to_numpy(), bf.Spline(50, domain=(10, 20))
    expected = bf.fit(x, y, basis).predict(x)
    fit = bf.fit(x, y, basis, intercept=False)
    fits = [
        fit,
        bf.fit(x, y, fit.basis),
        bf.fit(np.tile(x, 2000), np.tile(y, 2000), basis, intercept=False),
        bf.Accumulator(basis, intercept=False).update(x, y).solve(),
    ]
    assert_allclose([each.predict(x) for each in fits], [expected] * 4)
    groups = bf.lm_by("y ~ spline(x, 50) - 1", data.assign(site=1), "site")
    assert_allclose(groups.predict(data.assign(site=1)), expected)


@pytest.mark.parametrize("other", ["g", "z"])
def test_a_product_with_a_spline_is_not_pinned_at_the_least_x(data, other):
    fit = bf.lm(f"y ~ spline(x, 5):{other}", data)
    assert_allclose(fit.coef, bf.lm(f"y ~ {other} + spline(x, 5):{other}", data).coef)


@pytest.mark.parametrize(("hours", "order"), [(2, 6), (2, 8), (24 / 7, 4), (1, 12)])
def test_aliased_harmonics_are_dependent(rng, hours, order):
    steps = np.arange(5000)
    y, samples = rng.normal(size=5000), round(24 / hours)
    with pytest.warns(bf.BasisfitWarning, match="cannot determine"):
        whole = bf.fit(steps, y, bf.Fourier(order, samples))
        fits = [bf.fit(steps * hours / 24, y, bf.Fourier(order, 1))]
        if hours % 1 == 0:
            times = np.datetime64("2020-01-01") + steps * np.timedelta64(hours, "h")
            fits.append(bf.lm(f'y ~ fourier(t, {order}, period="1d")', {"t": times, "y": y}))
    for fit in fits:
        assert fit.rank == samples
        assert_allclose(fit.coef, whole.coef, atol=1e-12)


@pytest.mark.parametrize("decimals", [3, 6, 8])
def test_times_written_to_a_few_decimals_alias_too(rng, decimals):
    with pytest.warns(bf.BasisfitWarning, match="rank 12 of 13"):
        fit = bf.fit((np.arange(240) / 12).round(decimals), rng.normal(size=240), bf.Fourier(6, 1))
    assert np.abs(fit.coef).max() < 1


@pytest.mark.filterwarnings("ignore::basisfit.BasisfitWarning")
@pytest.mark.parametrize(
    ("terms", "names"),
    [
        ("n + C(n)", ["n", "C(n)"]),
        ("gaussian(x, 3) + gaussian(x, 5)", ["gaussian(x, 3)", "gaussian(x, 5)"]),
        ("sigmoid(x, 3) + sigmoid(x, 3, width=1)", ["sigmoid(x)", "sigmoid(x) #2"]),
        (
            "fourier(x, 1, 3) + fourier(x, 1, 7)",
            ["fourier(x, 1, period=3)", "fourier(x, 1, period=7)"],
        ),
        ("x + poly(x, 2) + Intercept", ["x", "poly(x, 2)", "Intercept"]),
    ],
)
def test_terms_and_columns_have_distinct_names(data, terms, names):
    fit = bf.lm(f"y ~ {terms}", data.assign(n=data.index % 4, Intercept=data.z))
    assert list(fit.anova()) == names
    assert len(set(fit.names)) == len(fit.names)


@pytest.mark.parametrize("options", [{}, {"penalty": 1e-9}, {"penalty": 0.01}])
def test_no_degrees_of_freedom_give_no_limits(options):
    data = {"x": [0, 1, 2], "y": [1, 3, 4], "g": [0, 0, 0]}
    fit = bf.lm("y ~ poly(x, 2)", data, **options)
    assert np.isnan([*fit.interval(data), *fit.conf_int().T, fit.pvalues]).all()
    assert np.isnan(fit.invert(2.0).lower)
    with pytest.warns(bf.BasisfitWarning, match="flag"):
        assert np.isnan(bf.lm_by("y ~ poly(x, 2)", data, "g", penalty=1e-9).interval(data)).all()
