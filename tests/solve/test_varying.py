"""Noise whose size is a fitted function, and the gate that keeps it by default."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from reference import shared
from scipy.special import ndtr

import basisfit as bf

# R's cars.
SPEED = """4 4 7 7 8 9 10 10 10 11 11 12 12 12 12 13 13 13 13 14 14 14 14 15 15 15 16 16 17 17 17 18 18
18 18 19 19 19 20 20 20 20 20 22 23 24 24 24 24 25"""
DISTANCE = """2 10 4 22 16 10 18 26 34 17 28 14 20 24 28 26 34 34 46 26 36 60 80 20 26 54 32 40 32 40 50
42 56 76 84 36 46 68 32 48 52 56 64 66 54 70 92 93 120 85"""
CARS = pd.DataFrame({"speed": SPEED.split(), "distance": DISTANCE.split()}).astype(float)
X = np.linspace(0, 1, 300)
SINE = np.sin(2 * np.pi * X)
SIZES = {
    "growing": 0.04 * 15**X,
    "a hump": 0.04 + 0.5 * np.exp(-(((X - 0.5) / 0.15) ** 2)),
    "falling 100-fold": 0.5 * 100**-X,
}


def test_a_power_agrees_with_nlme():
    """gls(dist ~ speed, cars, weights = varPower(form = ~speed)), whose REML is exact."""
    fit = bf.lm("distance ~ speed", CARS, noise=bf.Varying("log(speed)"))
    assert_allclose([fit.coef, fit.stderr], [[-10.7483, 3.46861], [3.86252, 0.308667]], rtol=1e-3)
    slow, fast = fit.noise_std({"speed": [5, 20]})
    assert np.log(fast / slow) / np.log(4) == pytest.approx(0.8003, abs=0.002)


def test_the_fit_is_weighted_least_squares_with_the_noise_that_it_reports():
    fit = bf.lm("distance ~ speed", CARS, noise="varying")
    weights = fit.noise.variance({"speed": CARS.speed.to_numpy()}, fit.predict(CARS)) ** -1
    expected = sm.WLS(CARS.distance, sm.add_constant(CARS.speed), weights).fit()
    assert_allclose([fit.coef, fit.stderr], [expected.params, expected.bse], rtol=1e-9)
    assert_allclose(fit.noise_std(CARS), np.sqrt(expected.scale / weights), rtol=1e-9)
    assert np.diff(fit.conf_int(), axis=-1).ravel()[1] > np.ptp(expected.conf_int().iloc[1])


@pytest.mark.parametrize("shape", SIZES)
def test_by_default_new_rows_are_covered_in_each_fifth(shape):
    rng = np.random.default_rng(0)
    size = SIZES[shape]
    fits = [bf.fit(X, SINE + size * rng.normal(size=300), bf.Smooth()) for _ in range(12)]
    shares = [np.diff(ndtr((fit.interval(X) - SINE) / size), axis=0) for fit in fits]
    assert_allclose(np.reshape(shares, (12, 5, -1)).mean(axis=(0, 2)), 0.95, atol=0.03)


def test_the_band_of_mcycle_follows_its_noise():
    fit = bf.lm("accel ~ s(times)", shared("real/mcycle.csv"))
    lower, upper = fit.interval({"times": [8, 30]})
    before, after = upper - lower
    assert before < 12
    assert 80 < after < 170
    assert "Noise: varying" in str(fit)


def test_written_terms_may_read_columns_that_the_mean_does_not(tmp_path):
    rng = np.random.default_rng(1)
    data = pd.DataFrame({"x": rng.random(2000), "t": rng.random(2000)})
    data["site"] = rng.choice(["north", "south"], 2000)
    size = np.exp(np.sin(5 * data.t)) * np.where(data.site == "south", 3, 1)
    data["y"] = data.x + size * rng.normal(size=2000)
    fit = bf.lm("y ~ x", data, noise=bf.Varying("s(t) + site"))
    assert np.abs(np.log(fit.noise_std(data) / size)).mean() < 0.06
    assert "with s(t) + site" in str(fit.noise)
    data.to_parquet(tmp_path / "rows.parquet")
    bf.lm("y ~ x", tmp_path / "rows.parquet", noise=bf.Varying("s(t) + site")).save(tmp_path / "m")
    assert_allclose(bf.load(tmp_path / "m").interval(data), fit.interval(data), atol=1e-8)


def test_files_larger_than_the_sample_give_the_answer_in_memory(tmp_path):
    rng = np.random.default_rng(2)
    x = rng.uniform(1, 10, 30_000)
    data = pd.DataFrame({"x": x, "y": 3 * x * (1 + 0.1 * rng.normal(size=len(x)))})
    for part in range(3):
        data[10_000 * part : 10_000 * (part + 1)].to_parquet(tmp_path / f"{part}.parquet")
    fit = bf.lm("y ~ x", str(tmp_path / "*.parquet"), noise="auto")
    assert_allclose(fit.stderr, bf.lm("y ~ x", data, noise="auto").stderr, rtol=1e-8)
    assert_allclose(fit.noise_std({"x": [2, 9]}), [0.6, 2.7], rtol=0.03)


@pytest.mark.parametrize(
    "kind", ["white", "heavy tails", "an outlier", "rounded", "exact", "level"]
)
def test_sound_fits_stay_classical(kind):
    rng = np.random.default_rng(3)
    white = 0.2 * rng.normal(size=300)
    y = {
        "white": SINE + white,
        "heavy tails": SINE + 0.2 * rng.standard_t(3, 300),
        "an outlier": SINE + white + 5 * (X == 1),
        "rounded": np.round(np.exp(X), 3),
        "exact": 2 * X,
        "level": np.ones(300),
    }[kind]
    assert bf.fit(X, y, bf.Smooth()).noise.is_classical


def test_weights_do_not_give_up_a_rise_as_noise():
    rng = np.random.default_rng(4)
    year = np.arange(40.0)
    for _ in range(8):
        y = np.exp(0.2 * year + 0.1 * rng.normal(size=40).cumsum())
        fit = bf.fit(year, y, bf.Smooth())
        assert np.std(y - fit.predict(year)) < 0.35 * np.std(y)
        assert np.isfinite(fit.interval(year)).all()


def test_a_model_written_in_full_stays_classical():
    y = SINE + SIZES["growing"] * np.random.default_rng(5).normal(size=300)
    assert bf.fit(X, y, bf.Polynomial(5)).noise.is_classical
    assert not bf.fit(X, y, bf.Polynomial("auto")).noise.is_classical


def test_terms_that_cannot_be_fitted_are_refused():
    with pytest.raises(bf.BasisfitError, match="no automatic size"):
        bf.lm("distance ~ speed", CARS, noise=bf.Varying("poly(speed, auto)"))
    with pytest.raises(bf.BasisfitError, match="sped"):
        bf.lm("distance ~ speed", CARS, noise=bf.Varying("sped"))


def test_replicates_show_proportional_noise_in_a_small_calibration():
    x = np.repeat([1, 2, 5, 10, 20, 50, 100, 200.0], 3)
    found = []
    for seed in range(12):
        noise = np.random.default_rng(100 + seed).normal(0, 0.03, 24)
        fits = (bf.fit(x, y, bf.Polynomial("auto")) for y in (x * (1 + noise), x + noise))
        found.append([fit.noise.variance is not None for fit in fits])
    proportional, constant = np.sum(found, axis=0)
    assert proportional >= 10
    assert constant == 0


@pytest.mark.parametrize("seed", range(12))
def test_a_smooth_does_not_swing_to_reach_lone_noisy_rows(seed):
    rng = np.random.default_rng([7, seed])
    x = rng.lognormal(0, 2, 60)
    y = x**0.75 * rng.lognormal(0, 0.3, 60)
    fit = bf.fit(x, y, bf.Smooth())
    curve = fit.predict(np.linspace(x.min(), x.max(), 300))
    assert "Varying" in str(fit.noise)
    assert -0.2 * y.max() < curve.min() < curve.max() < 2 * y.max()
