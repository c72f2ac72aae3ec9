"""A fit remembers its weights, and gives new rows the noise that they would have had."""

import io
import pickle

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose, assert_array_equal

import basisfit as bf
from basisfit.cli.invert import invert
from basisfit.cli.predict import predict
from basisfit.sklearn import BasisRegressor

NEW = np.array([1.5, 20.0, 90.0])


@pytest.fixture
def table():
    rng = np.random.default_rng(1)
    x = rng.permutation(np.tile(np.geomspace(1, 100, 40), 3))
    sd = 0.03 * x
    y = 2 + x + sd * rng.normal(size=len(x))
    return pd.DataFrame({"x": x, "y": y, "sd": sd, "g": rng.choice(list("abc"), len(x))})


def test_a_weighted_calibration_covers():
    rng = np.random.default_rng(2)
    x = np.tile([1.0, 2, 5, 10, 20, 50, 100], 2)
    covered = []
    for _ in range(150):
        fit = bf.fit(x, x * rng.normal(1, 0.03, len(x)), weights=1 / x**2)
        readings = 90 * rng.normal(1, 0.03, 50)
        lower, upper = fit.interval([90])
        found = fit.invert(readings)
        inverted = (found.lower < 90) & (found.upper > 90)
        covered.append([np.mean((lower < readings) & (readings < upper)), inverted.mean()])
    assert_allclose(np.mean(covered, axis=0), 0.95, atol=0.015)


def test_a_power_is_learned_exactly(table):
    x, y = table.x, table.y
    beyond = np.append(NEW, 300)
    fit = bf.fit(x, y, weights=x**-1.5)
    assert_allclose(fit.interval(beyond), fit.interval(beyond, weights=beyond**-1.5))
    for sizes in (y, fit.predict(x)):
        of_mean = bf.fit(x, y, y_std=0.03 * sizes)
        assert_allclose(of_mean.noise_std(NEW), 0.03 * of_mean.predict(NEW), rtol=0.02)


def test_a_curve_is_learned_and_is_level_outside(table):
    fit = bf.fit(table.x, table.y, y_std=np.hypot(0.2, table.sd))
    assert_allclose(fit.noise_std(NEW), np.hypot(0.2, 0.03 * NEW), rtol=0.01)
    assert_allclose(fit.noise_std([-1e6, 0, 1e6]), fit.noise_std([1, 1, 100]))


def test_levels_and_inputs_multiply(table):
    sizes = {"a": 1.0, "b": 9.0, "c": 0.5}
    fit = bf.lm("y ~ x + g", table, y_std=(table.sd * table.g.map(sizes)).to_numpy())
    found = fit.noise_std({"x": NEW, "g": list(sizes)})
    assert_allclose(found, 0.03 * NEW * list(sizes.values()), rtol=1e-3)


def test_the_input_that_matters_is_found_among_many():
    rng = np.random.default_rng(3)
    x = rng.uniform(-1, 1, (500, 30))
    fit = bf.fit(x, rng.normal(size=500), y_std=1 + 4 * x[:, 17] ** 2)
    assert_allclose(fit.noise_std(x / 2), 1 + x[:, 17] ** 2, rtol=0.01)


def test_weights_that_follow_no_input_give_their_mean_variance(table):
    sd = np.random.default_rng(4).uniform(1, 5, len(table))
    assert_allclose(bf.fit(table.x, table.y, y_std=sd).noise_std(NEW) ** 2, np.mean(sd**2))


def test_the_argument_comes_first_then_the_column_then_the_function(table):
    fit = bf.lm("y ~ x", table, y_std="sd")
    new = {"x": NEW, "sd": [5, np.nan, 7]}
    assert_allclose(fit.noise_std(new), [5, 0.6, 7])
    assert_allclose(fit.interval(new, y_std=2), fit.interval({"x": NEW}, y_std=2))
    written = bf.lm("y ~ x", table, weights="1/(1 + x)^2")
    assert_allclose(written.noise_std({"x": [0, 999]}), written.sigma * np.array([1, 1000]))
    assert_allclose(written.interval({"x": [written.invert(50).upper]})[0], 50)


@pytest.mark.parametrize("floor", [0, 0.2])
def test_the_function_is_saved(table, tmp_path, floor):
    sd = floor + table.sd
    fit = bf.fit(table.x, table.y, y_std=sd)
    fit.save(tmp_path / "fit.json")
    for copy in (bf.load(tmp_path / "fit.json"), pickle.loads(pickle.dumps(fit))):
        assert_array_equal(copy.interval(NEW), fit.interval(NEW))
    stream = bf.Accumulator().update(table.x[:110], table.y[:110], y_std=sd[:110])
    stream.save(tmp_path / "stream.json")
    for each in (stream, bf.load(tmp_path / "stream.json")):
        each.update(table.x[110:], table.y[110:], y_std=sd[110:])
        assert_allclose(each.solve().noise_std(NEW), floor + 0.03 * NEW, rtol=0.01)


@pytest.mark.parametrize("option", ["weights", "y_std"])
def test_each_reading_has_its_own_noise(table, option):
    fit = bf.fit(table.x, table.y, bf.Polynomial(2), weights=1 / table.sd**2)
    readings = np.linspace(30, 70, 9)
    values = np.geomspace(0.01, 10, 9)
    found = fit.invert(readings, **{option: values})
    assert_allclose(fit.interval(found.lower, **{option: values})[1], readings)
    assert_allclose(fit.interval(found.upper, **{option: values})[0], readings)
    backwards = fit.invert(pd.Series(readings), **{option: pd.Series(values)[::-1]})
    assert_array_equal(backwards, found)
    for bad, words in [([1, 2], "one for each reading"), (-values, "above 0")]:
        with pytest.raises(bf.BasisfitError, match=words):
            fit.invert(readings, **{option: bad})


def test_readings_agree_singly_and_together_where_limits_are_infinite():
    x = np.arange(12.0)
    fit = bf.fit(x, 0.1 * x + np.resize([1, -1, -1, 1], 12))
    deviations = np.geomspace(0.01, 3, 8)
    readings = np.linspace(-3, 4, 8)
    singly = [fit.invert(y, y_std=sd) for y, sd in zip(readings, deviations, strict=True)]
    assert_allclose(np.transpose(fit.invert(readings, y_std=deviations)), singly)


@pytest.mark.parametrize("formula", ["y ~ x", "y ~ poly(x, auto)"])
@pytest.mark.parametrize("options", [{"y_std": "sd"}, {"weights": "1/x^2"}, {"weights": "w"}])
def test_groups_have_the_bands_of_single_fits(table, tmp_path, formula, options):
    table["w"] = np.where(table.g == "a", 1 / (1 + table.x), np.resize([1, 2, 7], len(table)))
    fits = bf.lm_by(formula, table, "g", **options)
    new = pd.DataFrame({"x": NEW, "g": list("abc")})
    for given in ({}, {"weights": 3.0}, {"y_std": 2.0}):
        limits = np.array(fits.interval(new, **given))
        for row, group in enumerate("abc"):
            alone = bf.lm(formula, table[table.g == group], **options)
            for fit in (alone, fits[group]):
                assert_allclose(np.array(fit.interval(new, **given))[:, row], limits[:, row])
    bf.lm_by(formula, table, "g", **options).save(tmp_path / "groups.json")
    for copy in (bf.load(tmp_path / "groups.json"), pickle.loads(pickle.dumps(fits))):
        assert_allclose(copy.interval(new), fits.interval(new), rtol=1e-12)


def test_groups_learn_alike_from_several_files(table, tmp_path):
    table["sd"] *= table.g.map({"a": 1, "b": 5, "c": 0.5})
    table.loc[0, "g"] = None
    for part, rows in enumerate([table[table.g == "c"], table[table.g != "c"][::-1]] * 2):
        rows.to_csv(tmp_path / f"{part}.csv", index=False)
    with pytest.warns(bf.BasisfitWarning):
        fits = bf.lm_by("y ~ x", str(tmp_path / "*.csv"), "g", y_std="sd")
    for group, size in {"a": 1, "b": 5, "c": 0.5}.items():
        assert_allclose(fits[group].noise_std({"x": NEW}), 0.03 * size * NEW)


def test_the_commands_use_the_noise(table, tmp_path):
    model, rows = (str(tmp_path / name) for name in ("fit.json", "new.csv"))
    fit = bf.lm("y ~ x", table, y_std="sd")
    fit.save(model)
    new = pd.DataFrame({"x": NEW, "sd": [4, 5, 6], "other": [1, 2, 3]})
    new.to_csv(rows, index=False)

    def upper(command, *arguments):
        output = CliRunner().invoke(command, [model, *arguments], catch_exceptions=False).stdout
        return pd.read_csv(io.StringIO(output)).upper

    for flags, sd in [([], new.sd), (["--y-std", "other"], new.other), (["--y-std", "2"], 2)]:
        assert_allclose(upper(predict, rows, *flags), fit.interval(new[["x"]], y_std=sd)[1])
    assert_allclose(upper(invert, "9", "50"), fit.invert([9, 50]).upper)
    expected = fit.invert([9, 50], y_std=[1, 2]).upper
    assert_allclose(upper(invert, "9", "50", "--y-std", "1,2"), expected)
    assert_allclose(upper(invert, "9", "50", "--weights", "1,0.25"), expected)


def test_return_std_follows_the_sample_weights(table):
    model = BasisRegressor().fit(table[["x"]].to_numpy(), table.y, sample_weight=table.sd**-2)
    assert_allclose(model.predict(NEW[:, None], return_std=True)[1], 0.03 * NEW, rtol=0.2)


def test_residual_plots_are_standardised(table):
    fit = bf.lm("y ~ x", table, y_std="sd")
    for options in ({}, {"data": table}, {"data": table[["x", "y"]]}):
        ax = fit.plot("fitted", **options).axes[0]
        assert ax.get_ylabel() == "standardised residual"
        assert_allclose(ax.collections[0].get_offsets()[:, 1], fit.residuals(table) / table.sd)
