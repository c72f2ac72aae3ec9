"""Published data sets, as they stand."""

import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from commands import run
from numpy.testing import assert_allclose
from reference import shared

import basisfit as bf

FILES = {
    "Auto.csv": 392,
    "ENB2012_data.xlsx": 768,
    "co2-ppm-daily.csv": 18304,
    "co2_mm_mlo.txt": 787,
    "esl_table_3_2.csv": 9,
    "mcycle.csv": 133,
    "prostate.data": 97,
    "type_k_long.csv": 1643,
    "winequality-red.csv": 1599,
}


@pytest.mark.parametrize("name", FILES)
def test_each_file_fits_and_its_chosen_formula_reproduces_the_fit(name):
    path = shared(f"real/{name}")
    options = ["--json", "--keep=-9.99", "--keep=-0.99"]  # Codes in the monthly CO2 file.
    printed = run("fit", path, *options)
    chosen = json.loads(printed.stdout)
    if "add --noise auto" in printed.stderr:
        options += ["--noise", "auto"]
    assert chosen["n"] == FILES[name]
    assert None not in chosen["stderr"]
    again = json.loads(run("fit", path, chosen["formula"], *options).stdout)
    assert again.pop("noise").split(" (")[0] == chosen.pop("noise").split(" (")[0]
    assert again == chosen


def test_the_prostate_table():
    data = pd.read_csv(path := shared("real/prostate.data"), sep="\t", index_col=0)
    published = pd.read_csv(shared("real/esl_table_3_2.csv"))
    assert_allclose(bf.lm("lpsa ~ .", path).coef, bf.lm("lpsa ~ .", data).coef)
    inputs = data.columns[:8]
    data[inputs] = (data[inputs] - data[inputs].mean()) / data[inputs].std()
    fit = bf.lm("lpsa ~ . - train", data[data.train == "T"])
    assert_allclose([fit.coef, fit.stderr, fit.tvalues], published.iloc[:, 1:].T, atol=0.0051)
    assert np.mean(fit.residuals(data[data.train == "F"]) ** 2) == pytest.approx(0.5213, abs=1e-4)


def test_the_energy_workbooks_dependent_columns_are_named():
    with pytest.warns(bf.BasisfitWarning, match="of 'X2', 'X3', 'X4':"):
        assert bf.lm("Y1 + Y2 ~ .", shared("real/ENB2012_data.xlsx")).coef.shape == (9, 2)


def test_mcycle_is_close_to_mgcv():
    path = shared("real/mcycle.csv")
    for formula, slack in (("accel ~ s(times, 19)", 1), ("accel ~ s(times)", 2)):
        fit = bf.lm(formula, path, noise="constant")
        assert fit.edf == pytest.approx(12.03, abs=slack)
        assert fit.sigma == pytest.approx(22.64, abs=0.15)


def test_trend_and_season_of_daily_co2():
    path = shared("real/co2-ppm-daily.csv")
    fit = bf.lm('value ~ poly(date, 2) + fourier(date, 1, period="1y")', path)
    data = pd.read_csv(path, parse_dates=["date"])
    data["t"] = (data.date - data.date.min()).dt.days / 365.25
    expected = smf.ols("value ~ t + I(t**2) + np.sin(2*np.pi*t) + np.cos(2*np.pi*t)", data).fit()
    assert_allclose(fit.coef * [1, 365.25, 365.25**2, 1, 1], expected.params)
    smooth = bf.lm('value ~ s(date) + fourier(date, 3, period="1y")', path)
    assert smooth.sigma < 0.7
    assert_allclose(smooth.coef[-6:-4], fit.coef[-2:], atol=0.1)


def test_autos_markers_and_wines_semicolons():
    with pytest.warns(bf.BasisfitWarning, match="Dropped 5 rows"):
        fit = bf.lm("mpg ~ horsepower", path := shared("real/Auto.csv"))
    assert_allclose(
        fit.coef, smf.ols("mpg ~ horsepower", pd.read_csv(path, na_values="?")).fit().params
    )
    wine = pd.read_csv(path := shared("real/winequality-red.csv"), sep=";")
    assert_allclose(bf.lm("quality ~ .", path).coef, bf.fit(wine.iloc[:, :-1], wine.quality).coef)


def test_a_degree_beside_a_smooth_stays_modest():
    with pytest.warns(bf.BasisfitWarning, match="Dropped"):
        fit = bf.lm("mpg ~ poly(horsepower, auto) + s(weight) + C(origin)", shared("real/Auto.csv"))
    assert "horsepower^2" in fit.names
    assert "horsepower^4" not in fit.names
