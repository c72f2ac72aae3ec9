"""Shapes, fixed points and bounds, against general optimisers and exact conditions."""

import json
import pickle
import warnings
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from commands import run
from matplotlib.figure import Figure
from scipy.optimize import lsq_linear, minimize, nnls

import basisfit as bf
from basisfit.bases.shapes import SHAPES
from basisfit.sklearn import BasisFeatures, BasisRegressor

GRID = np.linspace(0, 1, 4001)
RISING = bf.Spline(8, shape="increasing")


def bend(seed=0, n=80, noise=0.1):
    """Flat, and then rising."""
    x = np.linspace(0, 1, n)
    return x, 4 * np.maximum(x - 0.5, 0) ** 2 + np.random.default_rng(seed).normal(0, noise, n)


def assert_shaped(values, shape, slack=1e-11):
    for name in [shape] if isinstance(shape, str) else shape:
        order, sign = SHAPES[name]
        assert (sign * np.diff(values, order)).min() >= -slack


def by_slsqp(design, y, rows, equal=None):
    """The least sum of squares with rows @ coef >= 0, in orthonormal columns."""
    q, r = np.linalg.qr(design)
    inverse = np.linalg.inv(r)
    rows = rows @ inverse
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    conditions = [{"type": "ineq", "fun": lambda u: rows @ u, "jac": lambda u: rows}]
    if equal is not None:
        conditions.append({"type": "eq", "fun": lambda u: equal[0] @ inverse @ u - equal[1]})
    found = minimize(
        lambda u: (np.square(u - q.T @ y).sum(), 2 * (u - q.T @ y)),
        np.zeros(len(r)),
        jac=True,
        method="SLSQP",
        constraints=conditions,
        options={"ftol": 1e-13, "maxiter": 500},
    )
    return design @ inverse @ found.x


@pytest.mark.parametrize(
    "basis",
    [
        bf.Polynomial(6, shape="increasing"),
        bf.Polynomial(5, shape="convex"),
        bf.Polynomial(4, shape=["increasing", "concave"]),
        bf.Spline(9, shape="increasing"),
        bf.Spline(9, shape=["increasing", "convex"]),
        bf.Spline(7, degree=1, shape="convex"),
        bf.Spline(7, degree=2, shape="increasing"),
        bf.Spline(9, degree=5, shape="convex"),
    ],
    ids=repr,
)
def test_a_shape_gives_the_best_curve_that_has_it_everywhere(basis):
    x, y = bend()
    fit = bf.fit(x, y, basis)
    assert_shaped(fit.predict(GRID), basis.shape)
    dense = fit.design(GRID[::4])
    rows = np.vstack(
        [SHAPES[s].sign * np.diff(dense, SHAPES[s].order, axis=0) for s in basis.shape]
    )
    expected = by_slsqp(fit.design(x), y, rows[np.abs(rows).max(axis=1) > 1e-12])
    assert fit.predict(x) == pytest.approx(expected, abs=3e-4)
    assert fit.rss == pytest.approx(np.square(y - fit.predict(x)).sum(), rel=1e-10)
    assert fit.rss == pytest.approx(np.square(y - expected).sum(), rel=1e-3)


def test_a_cubic_that_touches_its_limit_meets_the_kkt_conditions():
    x = np.linspace(-1, 1, 41)
    y = x**3 - 0.3 * x + 0.2 * x**2
    fit = bf.fit(x, y, bf.Polynomial(3, shape="increasing"))
    _, b, c, d = fit.coef
    contact = -c / (3 * d)
    assert b + 2 * c * contact + 3 * d * contact**2 == pytest.approx(0, abs=1e-11)
    gradient = fit.gradient(fit.coef)
    assert gradient[1] > 0
    assert gradient / gradient[1] == pytest.approx([0, 1, 2 * contact, 3 * contact**2], abs=1e-5)
    assert fit.dof == 41 - 3


def test_a_penalised_fit_meets_the_kkt_conditions():
    x, y = bend(1)
    fit = bf.fit(x, y, bf.Smooth(12, shape="convex"), noise="constant")
    ((spline, _),) = fit.internals.model.features
    knots = np.array(spline.knots)[:, None]
    rows = np.column_stack([0 * knots, spline.derivative(knots, order=2)])
    active = rows[rows @ fit.coef < 1e-8]
    gradient = fit.gradient(fit.coef)
    assert len(active)
    assert nnls(active.T, gradient)[1] < 1e-8 * np.linalg.norm(gradient)


@pytest.mark.parametrize("seed", range(15))
def test_random_shapes_hold_between_the_rows(seed):
    rng = np.random.default_rng(seed)
    x = np.append([0, 1], rng.random(rng.integers(15, 200)) ** rng.choice([1, 3]))
    y = np.sin(rng.uniform(1, 12) * x + rng.uniform(0, 6)) + rng.normal(
        0, 10 ** -rng.uniform(0.5, 6), len(x)
    )
    shape = [str(rng.choice(["increasing", "decreasing"])), str(rng.choice(["convex", "concave"]))]
    shape = [shape, shape[:1], shape[1:]][seed % 3]
    free = [
        bf.Smooth(),
        bf.Polynomial("auto"),
        bf.Spline("auto"),
        bf.Polynomial(9),
        bf.Smooth(9, 2),
    ]
    origin, unit = [(0, 1), (2000, 20), (0, 1e-7)][rng.integers(3)]
    fit = bf.fit(origin + unit * x, y, replace(free[seed % 5], shape=shape), noise="constant")
    assert_shaped(fit.predict(origin + unit * GRID), shape, 1e-9)
    assert fit.rss <= np.square(y - y.mean()).sum() * (1 + 1e-9)


@pytest.mark.parametrize(
    "options", [{}, {"noise": "varying"}, {"noise": "ar1"}, {"loss": "huber"}, {"loss": "mm"}]
)
@pytest.mark.parametrize("free", [bf.Polynomial(3), bf.Smooth(), bf.Spline("auto")], ids=repr)
def test_what_does_not_bind_changes_no_bit(free, options):
    x = np.linspace(0, 1, 60)
    y = np.exp(x) + np.random.default_rng(2).normal(0, 0.01, 60)
    plain = bf.fit(x, y, free, **options)
    held = bf.fit(x, y, replace(free, shape="increasing"), bounds=(-50, 50), **options)
    assert np.array_equal(held.coef, plain.coef)
    assert held.dof == plain.dof
    assert np.array_equal(held.interval(x), plain.interval(x))
    assert "do not bind: increasing in x" in str(held)


def test_a_spline_whose_weights_dip_but_which_rises_is_left_alone():
    free = bf.Spline(knots=[0, 1])
    x = np.linspace(0, 1, 20)
    y = (x - 0.5) ** 3 + 0.01 * x
    plain = bf.fit(x, y, free)
    assert np.diff(plain.coef[1:]).min() < 0
    assert np.array_equal(bf.fit(x, y, replace(free, shape="increasing")).coef, plain.coef)


@pytest.mark.parametrize("rows", [60, 8])
def test_bounds_agree_with_lsq_linear(rows):
    rng = np.random.default_rng(3)
    x = (rng.normal(size=(rows, 6)) + rng.normal(size=(rows, 1))) * [1, 1e3, 1e-3, 1, 1, 1] + 5
    y = rng.normal(size=rows) + x[:, 0] - x[:, 3]
    weights = rng.uniform(0.5, 2, rows)
    design = np.column_stack([np.ones(rows), x]) * np.sqrt(weights)[:, None]
    low = np.array([-np.inf, *[0.0] * 6])
    high = np.array([np.inf, *[0.5] * 6])
    expected = lsq_linear(design, y * np.sqrt(weights), (low, high), method="bvls", tol=1e-14)
    fit = bf.fit(x, y, weights=weights, bounds=(0, 0.5))
    assert fit.coef == pytest.approx(expected.x, rel=1e-8, abs=1e-12)
    assert set(fit.coef[expected.active_mask != 0]) <= {0.0, 0.5}
    assert fit.dof == rows - (expected.active_mask == 0).sum()
    for values in (fit.conf_int().T, fit.sample_coef(50, seed=0)):
        assert ((low <= values) & (values <= high)).all()


def test_bounds_with_a_penalty_several_targets_and_too_few_rows():
    rng = np.random.default_rng(4)
    x = rng.normal(size=(12, 20))
    y = rng.normal(size=(12, 2))
    ridge = bf.fit(x, y, intercept=False, penalty=2.0, bounds=(0, None))
    with pytest.warns(bf.BasisfitWarning, match="cannot determine"):
        plain = bf.fit(x, y, intercept=False, bounds=(0, None))
    for k in range(2):
        expected = nnls(np.vstack([x, np.sqrt(2) * np.eye(20)]), np.append(y[:, k], np.zeros(20)))
        assert ridge.coef[:, k] == pytest.approx(expected[0], abs=1e-10)
        assert plain.rss[k] == pytest.approx(nnls(x, y[:, k])[1] ** 2, abs=1e-7)
    assert (ridge.conf_int() >= 0).all()


def test_a_bound_on_the_intercept_is_on_the_one_that_is_reported():
    x, y = bend()
    fit = bf.fit(x, y + 3, bf.Smooth(), bounds={"Intercept": (None, 3.1)}, noise="constant")
    assert fit.coef[0] == 3.1
    assert fit.predict(x).mean() == pytest.approx(3.1)
    assert fit.design(x) @ fit.coef == pytest.approx(fit.predict(x))


def test_through_the_origin_is_the_fit_without_an_intercept():
    x, y = bend()
    fit = bf.fit(x + 1, y, bf.Polynomial(3), through=[(0, 0)])
    plain = bf.fit(x + 1, y, bf.Polynomial(3), intercept=False)
    assert (fit.coef[0], fit.stderr[0], fit.dof) == (0, 0, plain.dof)
    assert fit.coef[1:] == pytest.approx(plain.coef, rel=1e-10)
    assert fit.conf_int()[1:] == pytest.approx(plain.conf_int(), rel=1e-10)
    assert fit.aic == pytest.approx(plain.aic)
    assert fit.anova().overall.f == pytest.approx(plain.anova().overall.f)
    assert fit.robust(x + 1, y).stderr[1:] == pytest.approx(plain.robust(x + 1, y).stderr)
    assert fit.diagnostics(x + 1, y).leverage == pytest.approx(plain.diagnostics(x + 1, y).leverage)
    again = bf.fit(x + 1, y, bf.Polynomial(3), intercept=False, through=[(0, 0)])
    assert again.dof == plain.dof


def test_fixed_points_on_calendar_years_keep_their_digits():
    years = np.arange(1990, 2021)
    y = np.random.default_rng(5).integers(0, 100, len(years))
    fit = bf.fit(years, y, bf.Polynomial(3), through=[(1990, 10), (2020, 70), (2005, 30)])
    # The curves through them are one parabola, plus any multiple of a cubic that is 0 at all three.
    parabola = [10 + Fraction(4 * t, 3) + Fraction(2 * t * (t - 15), 45) for t in range(31)]
    cubic = [t * (t - 15) * (t - 30) for t in range(31)]
    share = sum(c * (int(v) - p) for c, v, p in zip(cubic, y, parabola, strict=True))
    share /= sum(c * c for c in cubic)
    exact = [float(p + share * c) for p, c in zip(parabola, cubic, strict=True)]
    assert fit.predict(years) == pytest.approx(exact, rel=1e-13)
    assert fit.dof == 30
    lower, upper = fit.interval([1990, 2005, 2020], kind="mean")
    assert upper - lower == pytest.approx(0, abs=1e-11)


@pytest.mark.parametrize("basis", [bf.Smooth(), bf.Polynomial("auto"), bf.Spline("auto")], ids=repr)
def test_a_choice_allows_for_the_fixed_points(basis):
    x = np.linspace(0.3, 0.7, 40)
    y = x + np.random.default_rng(6).normal(0, 0.01, 40)
    fit = bf.fit(x, y, basis, through=[(0.28, 0.27), (0.5, 0.5), (0.72, 0.73), (0.6, 0.6)])
    assert fit.predict([0.28, 0.5, 0.72]) == pytest.approx([0.27, 0.5, 0.73], abs=1e-12)
    assert fit.sigma < 0.015
    assert fit.rss == pytest.approx(np.square(fit.residuals(x, y)).sum())
    assert fit.edf == pytest.approx(fit.diagnostics(x, y).leverage.sum(), abs=0.01)


def test_one_standard_and_the_origin_make_a_calibration():
    fit = bf.fit([5, 5, 5], [9.9, 10.0, 10.4], through=[(0, 0)])
    assert fit.coef == pytest.approx([0, 2.02])
    assert fit.dof == 2
    assert fit.stderr[1] == pytest.approx(np.std([9.9, 10.0, 10.4], ddof=1) / 5 / np.sqrt(3))


def test_fixed_points_and_a_shape_together():
    x, y = bend()
    points = [(0.0, 0.0), (0.3, 0.0), (1.0, 1.0)]
    fit = bf.fit(x, y, RISING, through=points)
    assert fit.predict([0, 0.1, 0.2, 0.3, 1]) == pytest.approx([0, 0, 0, 0, 1], abs=1e-8)
    lower, upper = fit.interval(GRID[::10], kind="mean")
    assert_shaped(lower, "increasing", 1e-8)
    assert_shaped(upper, "increasing", 1e-8)
    assert (upper - lower)[[0, -1]] == pytest.approx(0, abs=1e-10)
    assert (upper - lower)[300] > 0.03


def test_through_reads_dates_and_transforms():
    days = pd.date_range("2024-01-01", periods=30)
    data = {"day": days, "x": np.arange(1.0, 31), "y": np.sqrt(np.arange(30.0))}
    fit = bf.lm("y ~ poly(day, 2)", data, through=[("2024-01-11", 3)])
    assert fit.predict({"day": days[10:11]}) == pytest.approx([3])
    fit = bf.lm("y ~ x + log(x)", data, through=(4, 2))
    assert fit.predict({"x": [4]}) == pytest.approx([2])


def test_generalised_least_squares_through_a_point():
    x, y = bend(n=30)
    cov = 0.01 * 0.6 ** np.abs(np.subtract.outer(np.arange(30), np.arange(30)))
    fit = bf.fit(x, y, bf.Polynomial(3, shape="convex"), y_cov=cov, through=[(0, 0.3)])
    white = np.linalg.inv(np.linalg.cholesky(cov))
    rows = np.array([[0, 0, 2, 0], [0, 0, 2, 6.0]])
    expected = by_slsqp(white @ fit.design(x), white @ y, rows, (np.eye(1, 4), 0.3))
    assert white @ fit.predict(x) == pytest.approx(expected, abs=1e-5)


def test_huber_meets_its_kkt_conditions():
    rng = np.random.default_rng(7)
    x = rng.normal(size=(100, 3)) + rng.normal(size=(100, 1))
    y = x @ [1, -0.3, 0.5] + rng.standard_t(2, 100) / 4
    fit = bf.fit(x, y, loss="huber", bounds=(0, None))
    pulls = fit.design(x).T @ np.clip(fit.residuals(x, y) / fit.sigma, -1.345, 1.345)
    assert fit.coef[2] == 0
    assert pulls[2] < -1
    assert pulls[[0, 1, 3]] == pytest.approx(0, abs=1e-4)


def test_an_mm_estimate_under_a_shape_that_the_rows_deny():
    x = np.linspace(0, 1, 60)
    y = np.sin(3 * x) + np.random.default_rng(0).normal(0, 1e-4, 60)
    y[5:10] += 50
    fit = bf.fit(x, y, bf.Spline(6, shape="increasing"), loss="mm")
    assert_shaped(fit.predict(GRID), "increasing")
    assert np.abs(fit.predict(x) - np.sin(3 * x))[:15].max() < 0.1


@pytest.mark.parametrize(("basis", "loss"), [(bf.Smooth(), "squared"), (bf.Spline(7), "huber")])
def test_a_shape_holds_where_the_rows_leave_the_curve_open(basis, loss):
    x = np.repeat([0.0, 1.0], 4)
    y = x + np.random.default_rng(0).normal(0, 0.01, 8)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", bf.BasisfitWarning)
        fit = bf.fit(x, y, replace(basis, shape="decreasing"), through=[(0, 0)], loss=loss)
        assert fit.predict(GRID) == pytest.approx(0, abs=1e-6)


def test_orthogonal_distance_through_the_origin_is_total_least_squares():
    rng = np.random.default_rng(8)
    x, y = np.outer([1, 2], np.linspace(1, 5, 30)) + rng.normal(0, 0.3, (2, 30))
    fit = bf.fit(x, y, x_std=0.3, y_std=0.3, through=[(0, 0)])
    across, up = np.linalg.svd(np.column_stack([x, y]))[2][0]
    assert fit.coef == pytest.approx([0, up / across], rel=1e-7)


@pytest.mark.parametrize(
    "options",
    [
        {"noise": ["varying", "ar1"]},
        {"loss": "mm"},
        {"loss": "huber"},
        {"y_std": 0.1, "x_std": 0.01},
    ],
)
def test_methods_hold_a_smooth(options):
    x, y = bend()
    fit = bf.fit(x, y, bf.Smooth(12, shape="increasing"), through=[(0, 0)], **options)
    assert_shaped(fit.predict(GRID), "increasing")
    assert fit.predict([0]) == pytest.approx([0], abs=1e-12)
    assert np.abs(fit.predict(x) - bend(noise=0)[1]).max() < 0.15


@pytest.mark.parametrize(
    "terms",
    [
        's(x, 8, by=g, shape="increasing") + z',
        'g * poly(x, 4, shape="increasing") + z',
        'g:spline(x, 6, shape="increasing") + z - 1',
    ],
)
def test_each_level_has_the_shape(terms):
    x, y = np.hstack([bend(1), bend(2)])
    data = {"x": x, "g": ["a"] * 80 + ["b"] * 80, "z": np.cos(np.arange(160))}
    fit = bf.lm(f"y ~ {terms}", data | {"y": y * np.repeat([1, -0.3], 80) + data["z"]})
    for level in "ab":
        assert_shaped(fit.predict({"x": GRID, "g": level, "z": 0.0}), "increasing")
    assert np.ptp(fit.predict({"x": GRID, "g": "a", "z": 0.0})) > 0.8


def test_a_trend_keeps_its_shape_beside_a_season():
    x, y = bend(n=200)
    data = {"x": x, "y": y + np.sin(20 * np.pi * x)}
    fit = bf.lm('y ~ poly(x, 5, shape="increasing") + fourier(x, 1, period=0.1)', data)
    trend = fit.mean({"x": GRID[::20]}, terms=0)
    for values in (trend.value, trend.lower, trend.upper):
        assert_shaped(values, "increasing")
    assert fit.sigma < 0.12


def test_limits_respect_a_shape():
    x, y = bend()
    fit = bf.fit(x, y, RISING)
    at = GRID[::8]
    mean = fit.mean(at)
    whole = fit.mean(at, simultaneous=True)
    assert np.array([mean.lower, mean.upper]) == pytest.approx(
        np.array(fit.interval(at, kind="mean"))
    )
    for limits in (
        fit.interval(at, 0.999, "mean"),
        fit.interval(at),
        (whole.lower, whole.upper),
        fit.robust(x, y).interval(at, kind="mean"),
    ):
        assert_shaped(np.array(limits), "increasing")
        assert ((limits[0] < mean.value) & (mean.value < limits[1])).all()
    assert fit.derivative(at).lower.min() == pytest.approx(0, abs=1e-9)
    assert fit.difference([0.3], [0.1]).lower == pytest.approx([0], abs=1e-9)
    assert_shaped(fit.sample_coef(20, seed=0) @ fit.design(at).T, "increasing")


def test_limits_cover_a_flat_truth_and_a_coefficient_on_its_bound():
    x = np.linspace(0, 1, 30)
    curve = []
    slope = []
    for seed in range(40):
        y = np.random.default_rng(seed).normal(size=30)
        lower, upper = bf.fit(x, y, bf.Polynomial(2, shape="increasing")).interval(x, kind="mean")
        curve.append((lower <= 0) & (upper >= 0))
        slope.append(bf.fit(x, y, bounds=(0, None)).conf_int()[1, 0] == 0)
    assert np.mean(curve) > 0.9
    assert np.mean(slope) > 0.92


@pytest.mark.parametrize("sign", [1, -1])
def test_a_weighted_monotone_calibration_inverts(sign):
    x = np.repeat(np.linspace(0, 1, 15), 3)
    y_std = 0.02 + 0.03 * x
    y = 4 * np.maximum(x - 0.5, 0) ** 2 - 0.05 * x + np.random.default_rng(0).normal(0, y_std)
    shape = ["convex", "increasing"] if sign > 0 else ["concave", "decreasing"]
    fit = bf.fit(x, sign * y, bf.Spline(8, shape=shape), y_std=y_std)
    readings = fit.predict([0.75, 0.9])
    found = fit.invert(readings, y_std=[0.03, 0.04])
    assert found.x == pytest.approx([0.75, 0.9])
    ends = np.array([found.upper, found.lower])[::sign]
    for side, end in enumerate(ends):
        assert fit.interval(end, y_std=[0.03, 0.04])[side] == pytest.approx(readings)
    floor = fit.predict([0.1])[0]
    blanks = fit.invert([floor, floor - sign * 0.01])
    assert ((blanks.x > 0) & (blanks.x < 0.5)).all()
    assert (blanks.lower < 0).all()
    assert ((blanks.upper > 0.45) & (blanks.upper < 0.7)).all()
    with pytest.warns(bf.BasisfitWarning, match="does not reach"):
        assert np.isnan(fit.invert(floor - sign).x)


def test_every_route_agrees(tmp_path):
    x, y = bend()
    options = {"through": [(1, 1)], "bounds": {"x": (0.1, None)}}
    basis = bf.Polynomial(4, shape="increasing")
    formula = 'y ~ poly(x, 4, shape="increasing")'
    fit = bf.fit(x, y, basis, **options)
    path = tmp_path / "rows.csv"
    pd.DataFrame({"x": x, "y": y, "g": "a"}).to_csv(path, index=False)
    fit.save(tmp_path / "fit.json")
    bf.lm_by(formula, path, "g", **options).save(tmp_path / "groups.json")
    groups = bf.load(tmp_path / "groups.json")
    stream = bf.Accumulator(basis).update(x[:30], y[:30]).update(x[30:], y[30:])
    printed = run("fit", path, formula, "--through", "1,1", "--bounds", "x=0.1,", "--json").stdout
    assert json.loads(printed)["coef"] == pytest.approx(fit.coef, abs=1e-4)
    assert json.loads(printed)["binding"] == ["x >= 0.1", "increasing in x"]
    assert groups.coef[0] == pytest.approx(fit.coef, abs=1e-4)
    for other in (
        bf.lm(formula, path, **options),
        groups["a"],
        stream.solve(**options),
        BasisRegressor(basis, **options).fit(x[:, None], y).fit_,
    ):
        rows = {"x": x} if other.formula else x[:, None]
        assert other.predict(rows) == pytest.approx(fit.predict(x), abs=1e-6)
        assert np.array(other.interval(rows)) == pytest.approx(np.array(fit.interval(x)), abs=1e-5)
    for same in (bf.load(tmp_path / "fit.json"), pickle.loads(pickle.dumps(fit))):
        assert np.array_equal(same.interval(x, kind="mean"), fit.interval(x, kind="mean"))
        assert "Fixed: through (1, 1)\nConstraints that bind: x >= 0.1; increasing" in str(same)


@pytest.mark.parametrize(
    ("terms", "options", "message"),
    [
        ("x", {"through": [(0, 0), (1, 1), (2, 5)]}, "cannot be met"),
        ("s(x)", {"through": [(0, 0), (0, 1)]}, "cannot be met"),
        ("x - 1", {"through": [(0, 1)]}, "cannot be met"),
        ('s(x, shape="increasing")', {"through": [(0, 1), (1, 0)]}, "cannot be met"),
        ('poly(x, 4, shape="convex")', {"through": [(0, 0), (0.5, 1), (1, 0)]}, "cannot be met"),
        ('poly(x, 1, shape="decreasing")', {"bounds": (1, 2)}, "cannot be met"),
        ("x", {"through": [(0, 0)], "bounds": {"Intercept": (1, None)}}, "cannot be met"),
        ("x", {"bounds": (2, 1)}, "low, high"),
        ("x", {"bounds": (0, np.nan)}, "low, high"),
        ("x", {"bounds": {"w": (0, 1)}}, "no coefficient"),
        ("x", {"through": [(0, np.nan)]}, "finite points"),
        ("x", {"through": [("2024-01-01", 0)]}, "must be a number"),
        ("x + z", {"through": [(0, 0)]}, "one numeric input"),
        ("log(z)", {"through": [(0, 0)]}, "not defined"),
        ("x", {"bounds": (0, 1), "loss": bf.Quantile(0.5)}, "bounds= cannot be combined"),
        ('s(x, shape="up")', {}, "give one of"),
        ('s(x, shape=["convex", "concave"])', {}, "opposites"),
        ('s(x, shape="convex", period=1)', {}, "shape or period"),
        ('s(x, z, shape="convex")', {}, "for a curve"),
        ('s(x, shape="convex"):s(z)', {}, "for a curve"),
        ('poly(x, z, 2, shape="convex")', {}, "another factor"),
        ('s(x, by=z, shape="convex")', {}, "another factor"),
    ],
)
def test_refusals(terms, options, message):
    x, y = bend()
    with pytest.raises(bf.BasisfitError, match=message):
        bf.lm(f"y ~ {terms}", {"x": x, "y": y, "z": 2 + np.cos(np.arange(80))}, **options)


def test_a_bounded_fit_has_profile_likelihood_limits():
    rng = np.random.default_rng(9)
    x = rng.normal(size=(30, 3)) + rng.normal(size=(30, 1))
    y = x @ [1, 0.1, -0.1]
    fit = bf.fit(x, y, intercept=False, y_std=1.0, bounds=(0, None))
    assert fit.coef[2] == 0
    for j, limits in enumerate(fit.conf_int()):
        for limit in limits[limits > 0]:
            rss = nnls(np.delete(x, j, axis=1), y - limit * x[:, j])[1] ** 2
            assert rss - fit.rss == pytest.approx(1.96**2, rel=0.01)


def test_tests_of_what_is_constrained():
    x, y = bend()
    free = bf.fit(x, y, bf.Polynomial(3))
    fixed = bf.fit(x, y, bf.Polynomial(3), through=[(0, 0)])
    assert bf.compare(fixed, free).p == pytest.approx([free.pvalues[0]])
    assert np.isnan(bf.compare(bf.fit(x, y, bf.Polynomial(3, shape="concave")), free).p).all()
    with pytest.raises(bf.BasisfitError, match="nothing to test"):
        fixed.test("Intercept = 0")


def test_a_shape_that_would_be_ignored_is_refused():
    x, y = bend()
    with pytest.raises(bf.BasisfitError, match="no shape"):
        bf.fit(x, y, noise=bf.Varying('s(x, shape="increasing")'))
    with pytest.raises(bf.BasisfitError, match="cannot hold a shape"):
        BasisFeatures(RISING).fit(x[:, None])


def test_pictures_show_the_fixed_points_and_the_held_band():
    x, y = bend()
    fit = bf.fit(x + 1, y, RISING, through=[(0.9, 0)])
    (ax,) = fit.plot(fig=Figure(), samples=2).axes
    lines = {line.get_label(): line.get_xydata() for line in ax.lines}
    assert lines["fixed"].tolist() == [[0.9, 0]]
    assert lines["fit"][0] == pytest.approx([0.9, 0])
    assert_shaped(lines["sampled curves"][:, 1], "increasing")
    (band,) = (each for each in ax.collections if each.get_label() == "95% for the mean")
    assert band.get_paths()[0].vertices[:, 1].min() == pytest.approx(0, abs=1e-12)


@pytest.mark.parametrize(
    "term", ["spline(x, 8, shape='increasing')", "poly(x, 6, shape='increasing')"]
)
def test_a_group_has_the_limits_of_its_own_fit(term):
    x, y = bend()
    own = pd.DataFrame({"x": x, "y": y, "g": "a"})
    both = pd.concat([own, own.assign(y=y[::-1], g="b")], ignore_index=True)
    group = bf.lm_by(f"y ~ {term}", both, "g")["a"]
    alone = bf.lm(f"y ~ {term}", own)
    assert np.allclose(group.interval(own, kind="mean"), alone.interval(own, kind="mean"))


def test_the_evidence_of_a_line_through_a_point_depends_on_the_point():
    x = np.arange(1.0, 19.0)
    y = 3 * x + np.sin(x * x)
    right, wrong = (bf.fit(x, y, through=[(0, at)]).log_evidence for at in (0, 5))
    assert right > bf.fit(x, y).log_evidence > wrong > bf.fit(x, y, bf.Polynomial(0)).log_evidence


def test_p_values_under_bounds_are_the_likelihood_ratios(rng):
    from scipy import stats

    x = rng.normal(size=(40, 4)) + 2 * rng.normal(size=(40, 1))
    y = x @ [1, 0.3, 0, 0.2] + rng.normal(size=40)
    y -= (bf.fit(x, y, intercept=False).coef[2] + 0.05) * x[:, 2]  # Just beyond its bound.
    fit = bf.fit(x, y, intercept=False, bounds=(0, None))
    rises = np.array([nnls(np.delete(x, j, axis=1), y)[1] ** 2 for j in range(4)]) - fit.rss
    expected = stats.f.sf(np.maximum(rises, 0) / fit.sigma**2, 1, fit.dof)
    np.testing.assert_allclose(fit.pvalues, expected, rtol=1e-3)
    assert fit.test(f"{fit.names[1]} = 0").p == pytest.approx(expected[1], rel=1e-3)
    assert fit.anova()[fit.names[1]].p == pytest.approx(expected[1], rel=1e-3)
    assert np.isnan(bf.fit(x, y, bounds=(0.5, None)).pvalues[1:]).all()


def test_a_peak_and_a_detection_limit_respect_the_shape(rng):
    x = np.repeat(np.arange(11.0), 3)
    y = np.tanh(np.maximum(x - 3, 0) / 2) - 0.04 * np.maximum(x - 7, 0) + rng.normal(0, 0.05, 33)
    fit = bf.fit(x, y, bf.Spline(8, shape="increasing"))
    with pytest.warns(bf.BasisfitWarning, match="no peak"):
        top = fit.peak()
    assert (top.x.value, top.x.upper) == (10, np.inf)
    np.testing.assert_allclose([[top.y.lower], [top.y.upper]], fit.interval([10], kind="mean"))
    limit = fit.detection_limit()
    lower, upper = fit.interval([0, limit.detection], level=0.9)
    np.testing.assert_allclose([upper[0], lower[1]], limit.reading)


def test_robust_errors_do_not_drop_the_constraints_of_a_correlated_fit(rng):
    x = np.arange(40.0)
    y = 5 + x + rng.normal(size=40)
    with pytest.raises(bf.BasisfitError, match=r"AR\(1\)"):
        bf.fit(x, y, noise="ar1", through=[(0, 0)]).robust(x, y)


def test_a_fixed_point_leaves_the_training_errors_to_the_rows(rng):
    x = np.linspace(0, 1, 30)
    fit = bf.fit(x, np.sin(6 * x) + rng.normal(0, 0.1, 30), bf.Polynomial("auto"), through=[(0, 0)])
    (chosen,) = (each for each in fit.selection if each.chosen)
    assert chosen.training_rms == pytest.approx(np.sqrt(fit.rss / 30), rel=1e-3)
