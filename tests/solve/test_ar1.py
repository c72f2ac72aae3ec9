"""AR(1) noise, beside nlme::gls and the dense formula, and the gate that keeps it by default."""

import json

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from commands import run
from numpy.testing import assert_allclose
from scipy.signal import lfilter

import basisfit as bf
from basisfit.sklearn import BasisRegressor

# R's LakeHuron, in hundredths of a foot above 570.
LEVELS = """1038 1186 1097 1080 979 1039 1042 1082 1140 1132 1144 1168 1117 1053 1001 991 914 916 955
967 844 824 910 909 935 882 932 901 900 980 983 972 989 1001 937 869 819 867 955 892 809 937 1013
1014 951 924 866 886 805 779 675 675 782 864 1058 948 738 690 694 624 684 685 690 779 818 751 723 842
961 905 926 922 938 910 795 812 975 1085 1041 996 961 876 818 721 713 910 825 791 689 596 680 768 838
852 974 931 989 996"""
ROW = np.arange(1, 99)
LAKE = pd.DataFrame({"y": 570 + np.array(LEVELS.split(), float) / 100, "t": 1874 + ROW})
LAKE = LAKE.assign(u=LAKE.t + 0.4 * np.sin(ROW), g=(ROW - 1) // 25)
KEPT = (ROW % 7 != 3) & (ROW % 11 != 5)
X = np.linspace(0, 1, 400)
SINE = np.sin(2 * np.pi * X)


def correlated(rng, rho, count):
    return lfilter([1], [1, -rho], np.sqrt(1 - rho**2) * rng.normal(size=count + 200))[200:]


GAPS = [-0.02057349652, 0.01145264541, 1.243384307, 0.7815530699]
NLME = {  # The slope, its error, sigma and the correlation over one year, by REML.
    "rows": ("t", LAKE, "ar1", [-0.01943458997, 0.01266413852, 1.260553999, 0.8247674129]),
    "gaps": ("t", LAKE[KEPT], bf.AR1("t"), GAPS),
    "missing": ("t", LAKE.assign(y=LAKE.y.where(KEPT)), "ar1", GAPS),
    "uneven": ("u", LAKE, bf.AR1("u"), [-0.02006856452, 0.01169122991, 1.218117292, 0.7996107619]),
    "shuffled series": (
        "t",
        LAKE.sample(frac=1, random_state=0),
        bf.AR1("t", by="g"),
        [-0.01978016852, 0.01139888912, 1.224267058, 0.8132876833],
    ),
}


@pytest.mark.filterwarnings("ignore:Dropped")
@pytest.mark.parametrize("case", NLME)
def test_lake_huron_agrees_with_nlme(case):
    time, data, noise, expected = NLME[case]
    fit = bf.lm(f"y ~ {time}", data, noise=noise)
    yearly = fit.noise.rho ** (1 / fit.noise.correlation.step)
    assert_allclose([fit.coef[1], fit.stderr[1], fit.sigma, yearly], expected, rtol=2e-5)


@pytest.mark.parametrize(("rho", "jitter"), [(0.7, 0.4), (0.99, 0), (-0.6, 0)])
def test_a_given_rho_gives_the_dense_answer(rho, jitter):
    rng = np.random.default_rng(0)
    time = rng.permutation(80)[:60] + jitter * rng.random(60)
    series = rng.integers(3, size=60)
    x, y, weights = rng.normal(size=(60, 2)), rng.normal(size=60), rng.uniform(1, 3, 60)
    fit = bf.fit(x, y, weights=weights, noise=bf.AR1(time, series, rho))
    steps = np.abs(time - time[:, None]) / fit.noise.correlation.step
    covariance = rho**steps * (series == series[:, None]) / np.sqrt(np.outer(weights, weights))
    columns = np.column_stack([np.ones(60), x])
    inverse = np.linalg.inv(columns.T @ np.linalg.solve(covariance, columns))
    coef = inverse @ columns.T @ np.linalg.solve(covariance, y)
    residuals = y - columns @ coef
    variance = residuals @ np.linalg.solve(covariance, residuals) / 57
    assert_allclose([fit.coef, fit.stderr], [coef, np.sqrt(variance * inverse.diagonal())], 1e-8)


def test_a_slopes_interval_allows_for_the_estimate_of_rho():
    rng = np.random.default_rng(1)
    x = np.arange(200.0)
    fits = (bf.fit(x, correlated(rng, 0.8, 200), noise="ar1") for _ in range(300))
    assert 0.91 < np.mean([fit.pvalues[1] > 0.05 for fit in fits]) < 0.98


def test_by_default_a_smooth_does_not_follow_correlated_noise():
    rng = np.random.default_rng(2)
    fits = [bf.fit(X, SINE + 0.3 * correlated(rng, 0.8, 400), bf.Smooth()) for _ in range(12)]
    lower, upper = np.transpose([fit.interval(X, kind="mean") for fit in fits], (1, 0, 2))
    assert np.mean((lower < SINE) & (upper > SINE)) > 0.8
    assert np.median([fit.edf for fit in fits]) < 11
    assert "AR(1) with rho = 0." in str(fits[0])


def test_white_noise_about_a_hard_curve_stays_classical():
    rng = np.random.default_rng(3)
    for curve in (np.sin(40 * X**2), np.exp(-(((X - 0.4) / 0.01) ** 2)), 1.0 * (X > 0.5)):
        y = curve + 0.1 * rng.normal(size=400)
        classical = bf.fit(X, y, bf.Smooth(), noise="constant")
        assert (bf.fit(X, y, bf.Smooth()).coef == classical.coef).all()


def test_a_table_in_groups_keeps_its_curve():
    """y falls with x between the groups and rises within each, which whitening would fit."""
    rng = np.random.default_rng(4)
    group = np.repeat([0.0, 1, 2], 60)
    within = rng.normal(size=180)
    x, y = 2 * group + within, within - 4 * group + 0.3 * rng.normal(size=180)
    fit = bf.fit(x, y, bf.Polynomial(1), noise="auto")
    assert fit.noise.rho is None
    assert fit.coef[1] < 0
    assert "fits the rows worse" in str(fit.noise)


def test_noise_that_drifts_too_slowly_is_not_whitened_by_default():
    y = np.random.default_rng(5).normal(size=400).cumsum()
    fit = bf.fit(X, y, noise="auto")
    assert (fit.coef == bf.fit(X, y).coef).all()
    assert "drift too slowly" in str(fit.noise)


def test_repeated_times_are_an_error_only_where_ar1_was_asked_for():
    dates = pd.date_range("2020-01-01", periods=200).repeat(2)
    data = pd.DataFrame({"date": dates, "y": SINE + correlated(np.random.default_rng(6), 0.6, 400)})
    assert bf.lm("y ~ s(date)", data).noise.rho is None
    with pytest.raises(bf.BasisfitError, match="same time"):
        bf.lm("y ~ s(date)", data, noise="ar1")


def test_an_exact_fit_has_no_correlation():
    fit = bf.fit(X, 1 + 2 * X, noise="ar1")
    assert fit.noise.rho == 0
    assert_allclose(fit.coef, [1, 2])


@pytest.mark.parametrize("noise", ["auto", "ar1", "varying", "varying,ar1"])
def test_every_route_gives_one_answer(noise, tmp_path):
    y = SINE + 0.1 * 6**X * correlated(np.random.default_rng(7), 0.6, 400)
    data = pd.DataFrame({"x": X, "y": y})
    option = noise.split(",") if "," in noise else noise
    fit = bf.lm("y ~ s(x, 20)", data, noise=option)
    assert (fit.noise.rho is None) == (noise == "varying")
    assert (fit.noise.variance is None) == (noise == "ar1")
    for part in range(2):
        data[200 * part : 200 * part + 200].to_csv(tmp_path / f"{part}.csv", index=False)
    files = str(tmp_path / "*.csv")
    fit.save(tmp_path / "model")
    groups = pd.concat([data.assign(g="a"), data.assign(g="b", y=-y)]).sort_values("x")
    for other in (
        bf.lm("y ~ s(x, 20)", files, noise=option),
        bf.lm("y ~ s(x, 20)", dd.from_pandas(data, npartitions=3), noise=option),
        bf.lm_by("y ~ s(x, 20)", groups, "g", noise=option)["a"],
        bf.load(tmp_path / "model"),
    ):
        assert_allclose(other.interval(data[["x"]]), fit.interval(data[["x"]]), atol=1e-5)
        assert str(other.noise) == str(fit.noise)
    estimator = BasisRegressor(bf.Smooth(20), noise=option).fit(X[:, None], y)
    assert_allclose(estimator.predict(X[:, None]), fit.predict(data), atol=1e-5)
    printed = json.loads(run("fit", files, "y ~ s(x, 20)", "--json", "--noise", noise).stdout)
    assert_allclose(printed["stderr"], fit.stderr, rtol=1e-4)
    assert printed["noise"] == str(fit.noise)


@pytest.mark.parametrize("noise", ["ar1", ["varying", "ar1"]])
def test_a_missing_row_is_a_gap_in_a_group_too(noise):
    rng = np.random.default_rng(4)
    data = pd.DataFrame({"x": np.arange(160.0), "g": np.tile(["a", "b"], 80)})
    data["y"] = rng.normal(size=160).cumsum()
    data.loc[[10, 12, 14, 61, 90], "y"] = np.nan
    with pytest.warns(bf.BasisfitWarning, match="Dropped"):
        group = bf.lm_by("y ~ x", data, "g", noise=noise)["a"]
        alone = bf.lm("y ~ x", data[::2], noise=noise)
    assert group.noise.rho == pytest.approx(alone.noise.rho)
    assert group.stderr == pytest.approx(alone.stderr)


def test_a_smooth_of_two_values_is_their_line():
    rng = np.random.default_rng(8)
    x = rng.uniform(0, 1, 20).round()
    y = rng.normal(size=20)
    smooth, line = (bf.fit(x, y, basis, noise=bf.AR1(rho=0.4)) for basis in (bf.Smooth(), None))
    assert smooth.predict([0, 1]) == pytest.approx(line.predict([0, 1]))


@pytest.mark.parametrize("seed", [9, 10, 11, 31, 44])
def test_correlation_is_found_where_the_noise_also_grows(seed):
    """On these draws a classical smooth follows the loud stretch, and leaves little sign of it."""
    day = np.arange(500)
    noise = np.random.default_rng(seed).normal(size=len(day))
    for row in day[1:]:
        noise[row] = 0.75 * noise[row - 1] + np.sqrt(1 - 0.75**2) * noise[row]
    truth = 20 + day / 120 + 1.2 * np.sin(day / 55)
    y = np.round(truth + noise * (0.12 + 0.9 * (day / len(day)) ** 2), 2)
    fit = bf.fit(day, y, bf.Smooth())
    assert fit.noise.variance is not None
    assert fit.noise.rho > 0.6
