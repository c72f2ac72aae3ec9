"""Notes name the true cause, and a remedy that works as it is typed."""

import re
import shlex

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from commands import run
from scipy.signal import lfilter

import basisfit as bf
from basisfit.inference.notes import concerns

N = 150


def topics(fit):
    return [note.topic for note in concerns(fit.internals, 1)[0]]


def said(fit):
    return " ".join(note.text for note in concerns(fit.internals, 1)[0])


def correlated(noise, rho=0.8):
    return lfilter([1], [1, -rho], noise)


def among(rng, count):
    return rng.permutation(N) < count


# What is added to a line, from x and white noise.
CAUSES = {
    "correlation": ("serial", lambda rng, x, e: correlated(e)),
    "a fan": ("uneven", lambda rng, x, e: (1 + x) * e),
    "a noisy middle": ("uneven", lambda rng, x, e: (0.15 + np.exp(-((x - 5) ** 2) / 4)) * e),
    "noisy ends": ("uneven", lambda rng, x, e: (0.3 + abs(x - 5)) * e),
    "one outlier": ("outliers", lambda rng, x, e: e + 10 * among(rng, 1)),
    "a quarter outlying": ("outliers", lambda rng, x, e: e + 12 * among(rng, N // 4)),
    "a run of outliers": ("outliers", lambda rng, x, e: e + 15 * ((x > 7) & (x < 8.5))),
    "a parabola": ("curve", lambda rng, x, e: e + 0.2 * x**2),
    "a fast wave": ("curve", lambda rng, x, e: e + 4 * np.sin(3 * x)),
    "a peak": ("curve", lambda rng, x, e: e + 8 * np.exp(-((x - 6) ** 2))),
}


def table_with(cause, seed=0):
    rng = np.random.default_rng(seed)
    x = np.sort(rng.uniform(0, 10, N))
    return pd.DataFrame({"x": x, "y": x + CAUSES[cause][1](rng, x, rng.normal(size=N))})


@pytest.mark.parametrize("cause", CAUSES)
def test_the_cause_is_named_and_no_other(cause):
    tables = (table_with(cause, seed) for seed in range(10))
    found = [topics(bf.fit(table.x, table.y)) for table in tables]
    assert found.count([CAUSES[cause][0]]) >= 9


def test_noise_that_grows_along_a_skewed_input_is_no_curve_and_no_outlier(rng):
    inputs = rng.lognormal(size=(20, N))
    found = [topics(bf.fit(x, x * rng.normal(1, 0.1, N))) for x in inputs]
    assert found.count(["uneven"]) >= 17


def test_sound_fits_to_a_skewed_input_are_quiet(rng):
    inputs = rng.lognormal(size=(60, N))
    alarms = [topics(bf.fit(x, rng.normal(x), bf.Polynomial(3))) for x in inputs]
    assert alarms.count([]) >= 57


def test_an_interaction_is_named(rng):
    a, b, noise = rng.normal(size=(3, N))
    data = {"a": a, "b": b, "g": among(rng, 60), "y": a * b + noise}
    assert said(bf.lm("y ~ a + b", data)).startswith("The effect of a changes with b.")
    data["y"] = 2 * b * data["g"] + noise
    assert re.match(r"The effect of b changes with \S*g", said(bf.lm("y ~ a + b + C(g)", data)))
    assert not topics(bf.lm("y ~ a + b*C(g)", data))


def test_a_close_call_names_both_causes(rng):
    series = correlated(rng.normal(size=(40, 30)))
    texts = [text for y in series if (text := said(bf.fit(np.arange(30), y)))]
    assert np.mean(['noise="ar1"' in text for text in texts]) > 0.8


def test_the_outliers_of_stackloss_hide_each_other():
    data = sm.datasets.stackloss.load_pandas().data
    text = said(bf.lm("STACKLOSS ~ AIRFLOW + WATERTEMP + ACIDCONC", data))
    assert text.startswith("4 points may be outliers")
    assert 'loss="mm"' in text


def test_remote_rows_that_fit_are_not_named_with_those_that_do_not(rng):
    x = rng.normal(size=(75, 3))
    x[:10] += [10, 20, 30]
    x[10:14] += [11, 25, 36]
    y = rng.normal(size=75) / 2 + 10 * (np.arange(75) < 10)
    assert said(bf.fit(x, y)).startswith("10 points are outliers, and decide much of the fit")


@pytest.mark.parametrize("cause", ["correlation", "a fan", "a quarter outlying"])
def test_the_advice_works_as_typed(cause, tmp_path):
    table = table_with(cause)
    table.to_csv(path := tmp_path / "data.csv", index=False)
    name, value, flag = re.search(
        r'(\w+)="(\w+)" \((--.*?)\)', said(bf.lm("y ~ x", table))
    ).groups()
    mended = bf.lm("y ~ x", table, **{name: value})
    assert not topics(mended)
    assert run("fit", path, "y ~ x", *shlex.split(flag)).stdout.strip() == str(mended)


def test_several_series_are_told_apart(rng):
    days = np.datetime64("2024-01-01") + np.arange(N)
    table = pd.DataFrame({"day": np.tile(days, 2), "g": np.repeat(["a", "b"], N)})
    table["y"] = correlated(rng.normal(size=(2, N))).ravel()
    table = table.sample(frac=1, random_state=0)
    assert 'noise=bf.AR1(by="g")' in said(bf.lm("y ~ day + g", table))
    assert not topics(bf.lm("y ~ day + g", table, noise=bf.AR1(by="g")))


def test_stated_noise_is_judged_by_chi_squared(rng):
    t = np.linspace(0, 6, N)
    x = rng.normal(t, 0.6)
    y = rng.normal(2 * t, 0.3)
    assert not topics(bf.fit(x, y, x_std=0.6, y_std=0.3))
    assert "as x_std and y_std allow" in said(bf.fit(x, y, x_std=0.2, y_std=0.3))
    cov = 0.01 * np.eye(N) + np.exp(-np.square(t[:, None] - t))
    y = rng.multivariate_normal(t, cov, method="cholesky")
    assert not topics(bf.fit(t, y, y_cov=cov))
    assert "as y_cov allows" in said(bf.fit(t, y, y_cov=cov / 4))


def test_the_printed_fit_says_which_noise_and_why(rng):
    x = np.linspace(1, 10, N)
    table = {"x": x, "y": rng.normal(x, 0.1), "sd": 0.1 + x / 1000}
    for formula, options, words in [
        ("y ~ x", {}, "Noise: constant and independent (assumed)"),
        ("y ~ s(x)", {}, "Noise: constant and independent (no other model"),
        ("y ~ x", {"noise": "ar1"}, "(as asked)"),
        ("y ~ x", {"weights": "1/x"}, "1 / weight (assumed)\nNew rows: weights from 1/x"),
        ("y ~ x", {"y_std": "sd"}, "y_std from sd if given, or else noise as a function of x"),
    ]:
        assert words in str(bf.lm(formula, table, **options))


def calibration_topics(signal):
    conc = np.repeat([1.0, 2, 5, 10, 20, 50, 100], 3)
    noises = np.random.default_rng(11).normal(size=(12, len(conc)))
    return [topics(bf.lm("y ~ conc", {"conc": conc, "y": signal(conc, e)})) for e in noises]


def test_the_top_standards_of_a_curved_calibration_are_no_outliers():
    found = calibration_topics(lambda conc, e: conc * (1 - conc / 600) * (1 + 0.01 * e))
    assert all("curve" in each and "outliers" not in each for each in found)


@pytest.mark.parametrize("wrong", [[20], [9], [18, 19, 20]])
def test_a_wrong_reading_or_standard_is_still_named(wrong):
    found = calibration_topics(lambda conc, e: conc + 0.2 * e + 5 * np.isin(range(21), wrong))
    assert sum("outliers" in each for each in found) >= 11


def test_the_rows_that_are_said_to_decide_a_fit_do():
    """Sizes over six decades, with noise in proportion: weights would make a small row look worst."""
    named = 0
    for seed in range(12):
        rng = np.random.default_rng(seed)
        x = np.exp(rng.normal(0, 3.2, 56)).round(3) + 0.005
        y = (0.01 * x**0.75 * np.exp(rng.normal(0, 0.7, 56))).round(5)
        cooks = sm.OLS(y, sm.add_constant(x)).fit().get_influence().cooks_distance[0]
        for text in re.findall(r"One point decides much of the fit: x = (\S+)", said(bf.fit(x, y))):
            named += 1
            assert cooks[np.abs(x - float(text)).argmin()] > 0.5
    assert named


def test_holidays_are_named_beside_a_curve():
    day = np.arange(365)
    found = []
    for seed in range(8):
        y = 0.4 * np.sin(day / 25) + np.random.default_rng(seed).normal(0, 0.4, 365)
        y[[148, 184, 246, 326]] -= 4
        found.append(said(bf.lm("y ~ poly(day, 4)", {"day": day, "y": y})))
    assert all("day = 184" in text for text in found)


def test_a_smooth_is_not_advised_where_there_is_one(rng):
    x = rng.uniform(0, 10, 400)
    y = np.sin(2.5 * x) + rng.normal(0, 0.3, 400)
    assert "its smooth does not follow" in said(bf.lm("y ~ s(x, 5)", {"x": x, "y": y}))
