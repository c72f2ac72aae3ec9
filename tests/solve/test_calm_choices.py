"""Automatic sizes: never wild between the rows, and with a band that allows for the choice."""

import numpy as np
import pytest

import basisfit as bf

AUTO = bf.Polynomial("auto")


def degree(fit):
    return len(fit.coef) - 1


def skewed(seed):
    random = np.random.default_rng(seed)
    x = random.lognormal(0, 2, 60)
    return x, x**0.75 * random.lognormal(0, 0.3, 60)


@pytest.mark.parametrize(
    "options",
    [{}, {"noise": "constant"}, {"criterion": "bic"}, {"criterion": "gcv"}, {"penalty": "auto"}],
)
def test_a_polynomial_stays_near_skewed_data(options):
    for seed in range(8):
        x, y = skewed(seed)
        curve = bf.fit(x, y, AUTO, **options).predict(np.linspace(x.min(), x.max(), 500))
        assert np.abs(curve).max() < 3 * y.max()


@pytest.mark.parametrize("basis", [bf.Spline("auto"), bf.Gaussian("auto"), bf.Sigmoid("auto")])
def test_so_does_a_count(basis):
    for seed in range(4):
        x, y = skewed(seed)
        curve = bf.fit(x, y, basis, noise="constant").predict(np.linspace(x.min(), x.max(), 500))
        assert np.abs(curve).max() < 3 * y.max()


def test_so_does_a_stream():
    x, y = skewed(1)
    stream = bf.Accumulator(AUTO)
    for part in np.array_split(np.arange(60), 4):
        stream.update(x[part], y[part])
    assert degree(stream.solve()) == degree(bf.fit(x, y, AUTO, noise="constant"))


@pytest.mark.parametrize("replicates", [1, 3, 200])
def test_a_dilution_series(replicates):
    x = np.repeat([0, 1, 3, 10, 30, 100.0], replicates)
    y = 2 * x / (5 + x) + np.random.default_rng(0).normal(0, 0.02, len(x))
    fit = bf.fit(x, y, AUTO)
    grid = np.linspace(0, 100, 300)
    assert np.abs(fit.predict(grid) - 2 * grid / (5 + grid)).max() < np.ptp(y)


def test_a_size_that_was_passed_over_is_named(tmp_path):
    x = np.repeat([0, 1, 3, 10, 30, 100.0], 3)
    fit = bf.fit(x, 2 * x / (5 + x) + np.tile([-0.02, 0, 0.02], 6), AUTO)
    fit.save(tmp_path / "fit.json")
    assert "do not pin that curve down" in str(bf.load(tmp_path / "fit.json"))


@pytest.mark.parametrize("true", [2, 3, 5])
def test_a_clear_degree_is_found_across_a_gap(true):
    random = np.random.default_rng(true)
    x = np.r_[random.uniform(-1, -0.4, 40), random.uniform(0.4, 1, 40)]
    y = np.cos(true * np.arccos(x)) + random.normal(0, 0.01, 80)
    assert degree(bf.fit(x, y, AUTO)) == true


def test_an_order_that_monthly_rows_resolve():
    random = np.random.default_rng(0)
    t = (np.arange(240) + 0.5 + random.normal(0, 0.01, 240)) / 12
    season = random.normal(0, 1, 12)
    y = 0.1 * t**2 + np.tile(season, 20) + random.normal(0, 0.1, 240)
    fit = bf.lm("y ~ s(t) + fourier(t, period=1)", {"t": t, "y": y})
    (order,) = [each.value for each in fit.selection if each.chosen]
    grid = np.linspace(1, 19, 2000)
    assert order <= 6
    assert np.abs(fit.predict({"t": grid}) - 0.1 * grid**2).max() < 2 * np.abs(season).max()


def test_many_inputs_still_try_degree_2_and_say_where_the_search_stopped():
    random = np.random.default_rng(0)
    x = random.normal(size=(1000, 24))
    fit = bf.fit(x, np.square(x).sum(axis=1) + random.normal(size=1000), AUTO)
    assert len(fit.coef) == 325
    assert "The search stopped at degree 2" in str(fit)


def test_a_limit_that_hides_every_curve_warns():
    x = np.random.default_rng(0).normal(size=(200, 60))
    with pytest.warns(bf.BasisfitWarning, match="stopped at degree 1"):
        bf.fit(x, np.square(x).sum(axis=1), AUTO)


@pytest.mark.parametrize("curve", [lambda x: np.sin(2 * np.pi * x), lambda x: np.log(x + 0.05)])
def test_the_band_allows_for_the_choice(curve):
    covered = []
    for seed in range(80):
        random = np.random.default_rng(5000 + seed)
        x = random.uniform(0, 1, 50)
        fit = bf.fit(x, curve(x) + random.normal(0, 0.2, 50), AUTO, noise="constant")
        lower, upper = fit.interval(x, kind="mean")
        covered.append(np.mean((lower < curve(x)) & (curve(x) < upper)))
    assert np.mean(covered) > 0.92


def test_the_allowance_is_saved_and_leaves_the_coefficients_alone(tmp_path):
    random = np.random.default_rng(1)
    x = random.uniform(0, 1, 40)
    y = np.exp(2 * x) + random.normal(0, 0.3, 40)
    chosen = bf.fit(x, y, AUTO)
    written = bf.fit(x, y, bf.Polynomial(degree(chosen)))
    chosen.save(tmp_path / "fit.json")
    bands = (each.interval(x, kind="mean") for each in (bf.load(tmp_path / "fit.json"), written))
    wide, narrow = (upper - lower for lower, upper in bands)
    assert 1 < chosen.selection.widening[0] <= 1.6**2
    np.testing.assert_allclose(wide / narrow, np.sqrt(chosen.selection.widening[0]))
    np.testing.assert_allclose(chosen.stderr, written.stderr)


def test_the_band_allows_for_a_clear_bias():
    covered = []
    for seed in range(12):
        random = np.random.default_rng(7000 + seed)
        x = random.uniform(0, 3, 200)
        y = np.exp(x) + random.normal(0, 0.1, 200)
        lower, upper = bf.fit(x, y, bf.Gaussian("auto"), noise="constant").interval(x, kind="mean")
        covered.append(np.mean((lower < np.exp(x)) & (np.exp(x) < upper)))
    assert np.mean(covered) > 0.92
