"""An offset is a part of the mean that is known, and so moves every answer and widens none."""

import io

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from formula.additions import TABLE
from numpy.testing import assert_allclose

import basisfit as bf
from basisfit.cli import main

LESS = TABLE.assign(y=TABLE.y - TABLE.z)


def lm(formula, data=TABLE, **options):
    return bf.lm(formula, data, **{"noise": "constant"} | options)


def test_r_squared_and_tests_are_of_what_the_terms_explain():
    """R's anova() of nested models, AIC(), and the R² of y - z."""
    fit = lm("y ~ x + offset(z)")
    assert fit.r2 == pytest.approx(9.2464247934e-04)
    assert fit.aic == pytest.approx(143.614077)
    assert fit.anova().overall.f == pytest.approx(0.032220805936 / (34.814551493 / 58))
    assert bf.compare(lm("y ~ offset(z)"), fit).f[0] == pytest.approx(fit.anova().overall.f)
    assert bf.compare(fit, lm("y ~ x + z")).f[0] == pytest.approx(15.24772, abs=1e-5)
    assert np.isnan(bf.compare(fit, lm("y ~ x + w")).f[0])
    assert "y - z" in str(fit)


@pytest.mark.parametrize(
    ("terms", "options"),
    [
        ("x", {"weights": "w"}),
        ("s(x) + g", {}),
        ("poly(x, 3)", {"loss": "huber"}),
        ("x", {"loss": bf.Quantile(0.3)}),
        ("x", {"noise": "ar1"}),
        ("s(x, shape='increasing')", {}),
        ("poly(x, 4)", {"penalty": "auto"}),
    ],
)
def test_results_for_rows(terms, options):
    fit = lm(f"y ~ {terms} + offset(z)", **options)
    plain = lm(f"y ~ {terms}", LESS, **options)
    z = TABLE.z.to_numpy()
    assert_allclose(fit.predict(TABLE), plain.predict(LESS) + z)
    assert_allclose(fit.residuals(TABLE), plain.residuals(LESS))
    assert_allclose(fit.interval(TABLE), np.array(plain.interval(LESS)) + z)
    assert_allclose(fit.mean(TABLE).upper, plain.mean(LESS).upper + z)


def test_second_looks():
    fit = lm("y ~ C(w) + offset(z)")
    plain = lm("y ~ C(w)", LESS)
    assert_allclose(fit.robust(TABLE).stderr, plain.robust(LESS).stderr)
    assert_allclose(fit.diagnostics(TABLE), plain.diagnostics(LESS))
    assert_allclose(fit.predictive(TABLE).mean, fit.predict(TABLE))
    lacking = lm("y ~ w + offset(z)").lack_of_fit(TABLE)
    assert lacking.f == pytest.approx(lm("y ~ w", LESS).lack_of_fit(LESS).f)


def test_a_rate_comes_back_on_its_own_scale():
    found = lm("log(y + 1) ~ x + offset(log(z))").interval(TABLE, original=True)
    rates = lm("log(y) ~ x", TABLE.assign(y=(TABLE.y + 1) / TABLE.z))
    assert_allclose(found, np.array(rates.interval(TABLE, original=True)) * TABLE.z.to_numpy() - 1)


def test_terms_leave_it_out_unless_it_is_named():
    fit = lm("y ~ x + w + offset(z)")
    plain = lm("y ~ x + w", LESS)
    assert_allclose(fit.mean(TABLE, terms="x").value, plain.mean(LESS, terms="x").value)
    assert_allclose(fit.mean(TABLE, terms=["x", "w", "offset(z)"]).value, fit.predict(TABLE))


def test_questions():
    """The offset is a parabola in x, so the whole curve has a closed form."""
    fit = lm("y ~ x + offset(z - (x - 5)^2)", TABLE.assign(y=TABLE.y - (TABLE.x - 5) ** 2))
    plain = lm("y ~ x", LESS)
    a, b = plain.coef
    given = {"z": 2.0}
    rows = {"x": np.array([1.0, 7.0]), "z": np.array([2.0, 3.0])}
    assert_allclose(fit.derivative(rows).value, b - 2 * (rows["x"] - 5))
    assert_allclose(fit.derivative(rows).stderr, plain.stderr[1])
    assert_allclose(fit.derivative(rows, order=2).value, -2)
    assert_allclose(fit.derivative(rows, wrt="z").upper, 1)
    assert fit.derivative(rows, average=True).value == pytest.approx(b + 2)
    area = fit.integral(2, 5, given=given)
    assert area.value == pytest.approx(3 * (a + 2) + 10.5 * b - 9)
    assert area.stderr == pytest.approx(plain.integral(2, 5).stderr)
    peak = fit.peak(given=given)
    assert peak.x.value == pytest.approx(5 + b / 2)
    assert peak.y.value == pytest.approx(a + 2 + 5 * b + b**2 / 4)
    assert_allclose(fit.difference(rows, {"x": [1], "z": [2]}).value, [0, 6 * b + 1 + 12])
    reading = fit.predict({"x": [3.0], "z": [2.0]})
    assert_allclose(fit.invert(reading, given=given, within=(0, 5)).x, 3)
    with pytest.raises(bf.BasisfitError, match="depends on 'z' too"):
        fit.integral(2, 5)


def test_calibration():
    fit = lm("y ~ x + offset(z)", TABLE.assign(y=TABLE.y + 3 * TABLE.x))
    plain = lm("y ~ x", LESS.assign(y=LESS.y + 3 * TABLE.x))
    assert_allclose(fit.invert([12, 20], given={"z": 2}), plain.invert([10, 18]))
    limit = fit.detection_limit(given={"z": 2})
    assert limit.detection == pytest.approx(plain.detection_limit().detection)
    assert limit.reading == pytest.approx(plain.detection_limit().reading + 2)


def test_noise_that_grows_with_the_offset_is_found():
    random = np.random.default_rng(3)
    x, z = random.uniform(1, 30, (2, 600))
    table = {"x": x, "z": z, "y": x / 10 + z * random.normal(1, 0.1, 600)}
    fit = bf.lm("y ~ x + offset(z)", table, noise="auto")
    assert_allclose(fit.noise_std({"x": [9, 9], "z": [3, 25]}), [0.3, 2.5], rtol=0.2)
    assert fit.plot().axes[0].get_ylabel() == "y - z"
    assert np.isfinite(fit.invert(1.0, given={"z": 0}).lower)


def test_a_fixed_point_is_on_the_whole_curve():
    assert_allclose(lm("y ~ x + offset(2 * x)", through=[(1, 4)]).predict({"x": [1]}), 4)
    with pytest.raises(bf.BasisfitError, match="'x', 'z'"):
        lm("y ~ x + offset(z)", through=[(1, 4)])


def test_errors_in_x_cannot_move_it():
    with pytest.raises(bf.BasisfitError, match="offset that depends on x"):
        bf.lm("y ~ x + offset(2 * x)", TABLE, x_std=0.1, y_std=1.0)


def test_the_commands_terms_add_up_and_its_readings_come_back(tmp_path):
    fit = lm("y ~ x + hour(t) + offset(z + 2 * x)", TABLE.assign(y=TABLE.y + 3 * TABLE.x))
    fit.save(model := tmp_path / "fit.json")

    def run(command, table, *options):
        table.to_csv(data := tmp_path / "rows.csv", index=False)
        result = CliRunner().invoke(main, [command, str(model), str(data), *options])
        assert result.exit_code == 0, result.output
        return pd.read_csv(io.StringIO(result.stdout))

    found = run("predict", TABLE, "--terms", "--slope", "x")
    assert_allclose(
        found[["baseline", "offset", "term_x", "term_hour(t)"]].sum(axis=1), found.prediction
    )
    assert_allclose(found.slope_x, fit.coef[1] + 2)
    readings = TABLE[["z", "t"]].assign(y=found.prediction)[:4]
    assert_allclose(run("invert", readings).x, TABLE.x[:4], atol=1e-9)


def test_pictures_say_that_it_is_taken_off():
    fit = lm("y ~ x + offset(z)")
    ax = fit.plot().axes[0]
    assert ax.get_ylabel() == "y - z"
    assert_allclose(np.sort(ax.collections[0].get_offsets()[:, 1]), np.sort(LESS.y))
