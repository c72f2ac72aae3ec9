"""From readings back to x."""

import json

import numpy as np
import pytest
from commands import run
from numpy.testing import assert_allclose
from reference import read_nist, shared
from scipy import stats

import basisfit as bf


@pytest.mark.parametrize("replicates", [1, 4])
def test_norris_against_fiellers_formula(replicates):
    data = read_nist("Norris")
    x, readings = data.x[:, 0], np.array([0.1, 500, 2000])
    (intercept, slope), t = np.array(data.coef, float), stats.t.ppf(0.975, 34) * float(data.sigma)
    squares, centred = np.sum((x - x.mean()) ** 2), (readings - intercept) / slope - x.mean()
    g = t**2 / (slope**2 * squares)
    half = t / slope * np.sqrt((1 - g) * (1 / replicates + 1 / 36) + centred**2 / squares)
    expected = x.mean() + np.array(
        [centred, (centred - half) / (1 - g), (centred + half) / (1 - g)]
    )
    fit = bf.fit(x, data.y)
    assert_allclose(fit.invert(readings, replicates=replicates), expected, rtol=1e-10)
    assert_allclose(
        fit.invert(readings[:, None] + np.linspace(-1, 1, replicates) * (replicates > 1)),
        expected,
        rtol=1e-10,
    )
    assert fit.invert(500).x == pytest.approx(expected[0, 1])


def test_pontius_against_the_quadratic_formula():
    data = read_nist("Pontius")
    (c, b, a), fit = np.array(data.coef, float), bf.fit(data.x, data.y, bf.Polynomial(2))
    x, lower, upper = fit.invert(data.y)
    assert_allclose(x, 2 * (data.y - c) / (b + np.sqrt(b * b + 4 * a * (data.y - c))), rtol=1e-12)
    assert_allclose([fit.interval(lower)[1], fit.interval(upper)[0]], [data.y] * 2, rtol=1e-12)


def test_type_k_from_the_command_line(tmp_path):
    run("fit", shared("real/type_k_long.csv"), "emf_mV ~ s(temp_C)", "--save", tmp_path / "k")
    header, *rows = run("invert", tmp_path / "k", -3.554, 4.096, 41.276).stdout.splitlines()
    _, x, lower, upper = np.array([row.split(",") for row in rows], float).T
    assert header == "reading,x,lower,upper"
    assert_allclose(x, [-100, 100, 1000], atol=0.02)
    assert (lower < [-100, 100, 1000]).all()
    assert_allclose(
        json.loads(run("invert", tmp_path / "k", -3.554, "--within", -200, 0, "--json").stdout)[
            "upper"
        ],
        upper[:1],
    )


def test_intervals_cover(rng):
    x, covered = np.linspace(0, 10, 12), []
    for _ in range(250):
        fit, truth = (
            bf.fit(x, x + 0.05 * x**2 + 0.2 * rng.normal(size=12), bf.Polynomial(2)),
            rng.uniform(1, 9, 40),
        )
        _, lower, upper = fit.invert(
            (truth + 0.05 * truth**2)[:, None] + 0.2 * rng.normal(size=(40, 3))
        )
        covered.append((lower < truth) & (truth < upper))
    assert 0.935 < np.mean(covered) < 0.965


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ log(x)",
        "y ~ poly(I(1/x), 3)",
        "y ~ x + sqrt(x)",
        "y ~ spline(x, 5)",
        "y ~ sigmoid(x, 4)",
        "y ~ gaussian(x, 5)",
    ],
)
def test_any_basis_of_one_column(rng, formula):
    x = np.linspace(2, 9, 40)
    fit = bf.lm(formula, {"x": x, "y": -np.log(x) + 0.003 * rng.normal(size=40)})
    truth = np.array([2.5, np.nan, 7])
    found, lower, upper = fit.invert(readings := fit.predict({"x": truth}))
    assert_allclose(found, truth, rtol=1e-10)
    assert_allclose(
        [fit.interval({"x": lower})[0], fit.interval({"x": upper})[1]], [readings] * 2, rtol=1e-10
    )


def test_dates():
    fit = bf.lm(
        "y ~ day", {"day": np.datetime64("2024-01-01") + np.arange(5), "y": [0, 1, 2, 3, 4]}
    )
    assert fit.invert(2.5, within=("2024-01-01", "2024-02-01")).x == np.datetime64(
        "2024-01-03T12:00"
    )


def test_several_roots_no_root_and_no_bound(rng):
    x = np.linspace(-2, 2, 30)
    fit = bf.fit(x, x**2 + 0.01 * rng.normal(size=30), bf.Polynomial(2))
    with pytest.raises(bf.BasisfitError, match=r"several x, such as -0\.99\d and 0\.99\d.*within="):
        fit.invert(1)
    assert fit.invert(1, within=(-2, 0)).x == pytest.approx(-1, abs=0.01)
    with pytest.warns(bf.BasisfitWarning, match="does not reach 1 reading"):
        assert np.isnan(fit.invert(-1).x)
    with pytest.warns(bf.ExtrapolationWarning):
        assert fit.invert(9, within=(0, 5)).x == pytest.approx(3, abs=0.02)
    assert bf.fit(x, 0.01 * x + np.resize([1, -1, -1, 1], 30)).invert(0)[1:] == (-np.inf, np.inf)
    with pytest.raises(bf.BasisfitError, match="one numeric input"):
        bf.fit(np.eye(3, 2), [1, 2, 3]).invert(1)


@pytest.mark.parametrize(("term", "sign", "edge"), [("log(x)", 1, 0), ("log(-x)", -1, 0)])
def test_readings_are_followed_to_the_edge_of_a_logarithm(rng, term, sign, edge):
    logs = np.linspace(-5, 8, 30)
    y = logs + rng.normal(0, 0.5, 30)
    fit = bf.lm(f"y ~ {term}", {"x": edge + sign * np.exp(logs), "y": y})
    readings = [-4.8, -6.0, -12.0]
    found = np.array(fit.invert(readings))
    expected = edge + sign * np.exp(bf.fit(logs, y).invert(readings))
    np.testing.assert_allclose(np.sort(found - edge, 0), np.sort(expected - edge, 0), rtol=1e-6)
