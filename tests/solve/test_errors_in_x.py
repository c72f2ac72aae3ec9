"""`x_std=`, against published values and a general minimiser of the orthogonal distance."""

import numpy as np
import pandas as pd
import pytest
from commands import run
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import least_squares

import basisfit as bf


@pytest.fixture
def table():
    rng = np.random.default_rng(1)
    x = np.linspace(0, 6, 60)
    sx = rng.uniform(0.05, 0.15, 60)
    sy = rng.uniform(0.05, 0.1, 60)
    return pd.DataFrame(
        {"x": rng.normal(x, sx), "y": rng.normal(2 * np.sin(x), sy), "sx": sx, "sy": sy}
    )


def test_pearson_and_york():
    x = [0, 0.9, 1.8, 2.6, 3.3, 4.4, 5.2, 6.1, 6.5, 7.4]
    y = [5.9, 5.4, 4.4, 4.6, 3.5, 3.7, 2.8, 2.8, 2.4, 1.5]
    x_std = np.array([1000, 1000, 500, 800, 200, 80, 60, 20, 1.8, 1]) ** -0.5
    y_std = np.array([1, 1.8, 4, 8, 20, 20, 70, 70, 100, 500]) ** -0.5
    fit = bf.fit(x, y, x_std=x_std, y_std=y_std)
    assert_allclose(fit.coef, [5.479910, -0.480533], atol=1e-6)
    assert_allclose([*fit.stderr, fit.chi2], [0.29497, 0.057985, 11.8664], rtol=2e-5)
    assert "orthogonal distance" in str(fit)


@pytest.mark.filterwarnings("ignore::basisfit.ExtrapolationWarning")
@pytest.mark.parametrize("basis", [bf.Polynomial(5), bf.Spline(7), bf.Fourier(2, period=6.3)])
def test_curves_reach_the_minimum(table, basis):
    x, y, sx, sy = table.to_numpy().T
    fit = bf.fit(x, y, basis, x_std=sx, y_std=sy)
    width = len(fit.coef)

    def distances(unknowns):
        coef, shifts = np.split(unknowns, [width])
        return np.append((y - fit.design(x + shifts) @ coef) / sy, shifts / sx)

    start = np.append(bf.fit(x, y, basis).coef, np.zeros(len(x)))
    best = least_squares(distances, start, "3-point", method="trf", xtol=1e-14, ftol=1e-14)
    assert_allclose(fit.chi2, 2 * best.cost, rtol=1e-8)
    assert_allclose((fit.coef - best.x[:width]) / fit.stderr, 0, atol=1e-4)
    errors = np.sqrt(np.linalg.inv(best.jac.T @ best.jac).diagonal()[:width])
    assert_allclose(fit.stderr, errors, rtol=1e-4)


@pytest.mark.parametrize("formula", ["y ~ s(x)", "y ~ poly(x, auto)"])
def test_a_chosen_curve_is_close(table, formula):
    fit = bf.lm(formula, table, x_std="sx", y_std="sy")
    grid = np.linspace(0.3, 5.7, 20)
    assert_allclose(fit.predict({"x": grid}), 2 * np.sin(grid), atol=0.25)
    assert fit.edf < 13
    assert 0.5 < fit.chi2 / fit.dof < 1.5


@pytest.mark.filterwarnings("ignore::basisfit.ExtrapolationWarning")
def test_a_smooth_does_not_follow_large_noise_in_x():
    rng = np.random.default_rng(1)
    t = np.linspace(0, 6, 100)
    x = rng.normal(t, 0.3)
    fit = bf.fit(x, rng.normal(2 * np.sin(t), 0.1), bf.Smooth(), x_std=0.3, y_std=0.1)
    assert fit.edf < 11
    assert np.std(fit.predict(t) - 2 * np.sin(t)) < 0.2


def test_every_route_agrees(table, tmp_path):
    options = {"x_std": "sx", "y_std": "sy"}
    formula = "y ~ poly(x, 3)"
    fit = bf.lm(formula, table, **options)
    for part in range(3):
        table[part::3].to_csv(tmp_path / f"{part}.csv", index=False)
    assert_allclose(bf.lm(formula, str(tmp_path / "*.csv"), **options).coef, fit.coef, rtol=1e-6)
    grouped = bf.lm_by(formula, pd.concat([table.assign(g=1), table.assign(g=2)]), "g", **options)
    assert_allclose(grouped.coef, [fit.coef] * 2, rtol=1e-6)
    gaps = pd.concat([table, table[:2].assign(sx=[np.nan, 1], y=[1, np.nan])], ignore_index=True)
    with pytest.warns(bf.BasisfitWarning, match="Dropped 2 rows"):
        assert_allclose(bf.lm(formula, gaps, **options).coef, fit.coef, rtol=1e-6)
    fit.save(tmp_path / "fit.json")
    assert_array_equal(bf.load(tmp_path / "fit.json").interval(table), fit.interval(table))


def test_exact_inputs_and_exact_fits(table):
    plain = bf.lm("y ~ x", table, y_std="sy")
    assert_allclose(bf.lm("y ~ x", table, x_std=0, y_std="sy").cov, plain.cov)
    for y, coef in [(1 + 2 * table.x, [1, 2]), (0 * table.x + 3, [3, 0])]:
        assert_allclose(bf.fit(table.x, y, x_std=1, y_std=1).coef, coef, atol=1e-12)


@pytest.mark.parametrize(
    ("formula", "options", "words"),
    [
        ("y ~ x", {"x_std": "sx"}, "needs y_std"),
        ("y ~ x + sy", {"x_std": "sx", "y_std": 1}, "one input"),
        ("y ~ exp(x)", {"x_std": "sx", "y_std": 1}, r"the input is exp\(x\)"),
        ("y ~ x", {"x_std": -1, "y_std": 1}, "0 or more"),
    ],
)
def test_refusals(table, formula, options, words):
    with pytest.raises(bf.BasisfitError, match=words):
        bf.lm(formula, table, **options)


def test_the_command_takes_one_deviation_for_all_rows(tmp_path):
    data = pd.DataFrame({"x": [1, 2, 3, 4, 5.0], "y": [1.9, 4.3, 5.8, 8.4, 9.7]})
    data.to_csv(path := tmp_path / "line.csv", index=False)
    run("fit", path, "y ~ x", "--x-std", 0.2, "--y-std", 0.1, "--save", tmp_path / "line.json")
    wanted = bf.fit(data.x, data.y, x_std=0.2, y_std=0.1)
    assert bf.load(tmp_path / "line.json").stderr == pytest.approx(wanted.stderr)


def test_a_smooth_is_the_same_in_any_units_of_y():
    x = np.linspace(0, 10, 40)
    y = np.sin(x / 3) + 0.05 * np.cos(7 * x * x)
    plain, huge = (bf.fit(x, k * y, bf.Smooth(), x_std=0.1, y_std=0.05 * k) for k in (1, 1e120))
    assert_allclose(huge.stderr / 1e120, plain.stderr, rtol=1e-4)
    with pytest.raises(bf.BasisfitError, match="below the rounding error"):
        bf.fit(x, 1e120 * y, bf.Smooth(), x_std=0.1, y_std=1.0)


def test_one_x_std_serves_all_groups(rng):
    x = rng.normal(size=20)
    data = {"x": x, "y": 2 * x + rng.normal(size=20), "g": np.arange(20) // 10}
    fits = bf.lm_by("y ~ x", data, "g", x_std=0.3, y_std=1.0)
    alone = bf.fit(x[10:], data["y"][10:], x_std=0.3, y_std=1.0)
    assert_allclose([fits.coef[1], fits.stderr[1]], [alone.coef, alone.stderr], rtol=1e-6)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("basis", [bf.Smooth(), bf.Spline(7)], ids=["smooth", "spline"])
def test_a_curve_that_turns_is_fitted_where_y_is_nearly_exact(basis, seed):
    rng = np.random.default_rng(seed)
    true = rng.uniform(-3, 3, 100)
    fit = bf.fit(true + rng.normal(0, 0.2, 100), 3 * np.sin(true), basis, x_std=0.2, y_std=1e-6)
    grid = np.linspace(-2.5, 2.5, 21)
    found = fit.mean(grid)
    assert np.abs((found.value - 3 * np.sin(grid)) / found.stderr).max() < 3.5
