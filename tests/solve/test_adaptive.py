"""Smooths whose penalty follows the curve: sharp features, gaps, ties and rough trends."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from reference import shared

import basisfit as bf
from basisfit.solve.smoothing.restricted import Family, Regression, RestrictedLikelihood


def peak(x):
    return x + 2 * np.exp(-(((x - 0.5) / 0.02) ** 2))


def squared_error(fit, x, truth):
    return np.mean((fit.predict(x) - truth) ** 2)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("known_noise", [False, True])
def test_the_likelihood_matches_a_dense_formula_and_its_differences(rng, sign, known_noise):
    design, target = rng.normal(size=(7, 7)), rng.normal(size=7)
    loadings, features = rng.uniform(size=(7, 2)), rng.normal(size=(7, 2))
    family = Family(loadings, features, np.full(4, -9), np.full(4, 9), np.arange(4.0), sign)
    likelihood = RestrictedLikelihood(Regression(design, target, 3.0, 20, known_noise), family)
    at = rng.normal(size=4)
    variances = (loadings @ np.exp(at[:2])) ** -sign * np.exp(-features @ at[2:])
    marginal = np.eye(7) + design * variances @ design.T
    squares = 3 + target @ np.linalg.solve(marginal, target)
    loss = (squares if known_noise else 20 * np.log(squares)) + np.linalg.slogdet(marginal)[1]
    here = likelihood.at(at)
    assert here.loss == pytest.approx(loss + np.arange(4) @ at**2)
    for step, slope, curvatures in zip(1e-5 * np.eye(4), here.gradient, here.hessian, strict=True):
        above, below = likelihood.at(at + step), likelihood.at(at - step)
        assert (above.loss - below.loss) / 2e-5 == pytest.approx(slope, abs=1e-6)
        assert_allclose((above.gradient - below.gradient) / 2e-5, curvatures, atol=1e-6)


@pytest.mark.parametrize(
    "curve",
    [peak, lambda x: x + (x > 0.63), lambda x: np.exp(-30 * x)],
    ids=["peak", "jump", "decay"],
)
def test_sharp_features_beat_one_stiffness_everywhere(rng, curve):
    ours, even, covered = [], [], []
    for _ in range(4):
        x = rng.uniform(size=500)
        truth = curve(x)
        y = truth + 0.1 * truth.std() * rng.normal(size=500)
        fit = bf.fit(x, y, bf.Smooth())
        lower, upper = fit.interval(x, kind="mean")
        covered.append(np.mean((lower < truth) & (truth < upper)))
        ours.append(squared_error(fit, x, truth))
        even.append(squared_error(bf.fit(x, y, bf.Smooth(100), criterion="gcv"), x, truth))
    assert np.mean(ours) < 0.5 * np.mean(even)
    assert np.mean(covered) > 0.88


def test_knots_are_added_only_at_the_jump(rng):
    x = rng.uniform(size=1000)
    knots = np.array(bf.fit(x, (x > 0.3) + 0.05 * rng.normal(size=1000), bf.Smooth()).basis.knots)
    assert len(knots) < 100
    assert np.sum(abs(knots - 0.3) < 0.03) > 3 * np.sum(abs(knots - 0.7) < 0.03)


def test_an_adapted_fit_solves_its_own_penalised_problem_in_any_units(rng):
    x = rng.uniform(size=400)
    y = peak(x) + 0.1 * rng.normal(size=400)
    fit = bf.fit(x, y, bf.Smooth())
    scale = np.abs(fit.gradient(0 * fit.coef)).max()
    assert_allclose(fit.gradient(fit.coef) / scale, 0, atol=1e-6)
    moved = bf.fit(5 - 1e3 * x, 1e-4 * y + 2, bf.Smooth())
    assert_allclose((moved.predict(5 - 1e3 * x) - 2) * 1e4, fit.predict(x), atol=1e-4)


def test_each_smooth_and_each_target_adapts_on_its_own(rng):
    x = rng.uniform(size=(800, 2))
    truths = np.column_stack([peak(x[:, 0]) + np.sin(6 * x[:, 1]), x[:, 0] ** 2 + peak(x[:, 1])])
    y = truths + 0.1 * rng.normal(size=(800, 2))
    both = bf.fit(x, y, bf.Smooth(80))
    assert np.mean((both.predict(x) - truths) ** 2, axis=0).max() < 0.01 * 30 / 800
    alone = bf.fit(x, y[:, 1], bf.Smooth(80), noise="constant")
    assert_allclose(both.predict(x)[:, 1], alone.predict(x), atol=1e-7)


def test_every_route_adapts_alike(rng, tmp_path):
    x, weights = rng.uniform(size=600), rng.uniform(0.5, 2, 600)
    y = peak(x) + 0.1 * rng.normal(size=600) / np.sqrt(weights)
    data = pd.DataFrame({"x": x, "y": y, "w": weights, "g": "a"})
    data.to_csv(tmp_path / "data.csv", index=False)
    options = {"weights": "w", "noise": "constant"}
    fit = bf.fit(x, y, bf.Smooth(), weights=weights, noise="constant")
    fit.save(tmp_path / "fit.json")
    expected = fit.predict(x)
    assert_allclose(bf.load(tmp_path / "fit.json").predict(x), expected)
    for source in (data, tmp_path / "data.csv", dd.from_pandas(data, 3)):
        assert_allclose(bf.lm("y ~ s(x)", source, **options).predict(data), expected, atol=1e-6)
    assert_allclose(
        bf.lm_by("y ~ s(x, 90)", data, "g", **options).predict(data),
        bf.lm("y ~ s(x, 90)", data, **options).predict(data),
        atol=1e-6,
    )
    stream = bf.Accumulator(bf.Smooth(knots=fit.basis.knots))
    for part in np.split(np.arange(600), 3):
        stream.update(x[part], y[part], weights=weights[part])
    assert_allclose(stream.solve().predict(x), expected, atol=1e-6)


@pytest.mark.parametrize("repeats", [1, 3])
@pytest.mark.parametrize("seed", range(5))
def test_a_dilution_series_is_calm_between_its_levels(seed, repeats):
    x, grid = np.repeat([0, 1, 3, 10, 30, 100], repeats), np.linspace(0, 100, 400)
    y = 2 * x / (5 + x) + np.random.default_rng(seed).normal(0, 0.02, len(x))
    assert_allclose(bf.fit(x, y, bf.Smooth()).predict(grid), 2 * grid / (5 + grid), atol=0.15)


def test_levels_a_decade_apart_are_calm(rng):
    x, grid = np.repeat(np.logspace(-9, -1, 9), 3), np.logspace(-9, -1, 400)
    y = x / (1e-7 + x) + rng.normal(0, 0.02, len(x))
    assert_allclose(bf.fit(x, y, bf.Smooth()).predict(grid), grid / (1e-7 + grid), atol=0.2)


@pytest.mark.parametrize("beside", ["", " + s(z)"])
@pytest.mark.parametrize("seed", range(3))
def test_an_effect_at_each_distinct_x_is_noise(seed, beside):
    rng = np.random.default_rng(seed)
    x, z = np.repeat(rng.uniform(0, 10, 60), 6), rng.uniform(size=360)
    y = np.repeat(rng.normal(size=60), 6) + bool(beside) * np.sin(6 * z) + rng.normal(0, 0.05, 360)
    fit = bf.lm("y ~ s(x)" + beside, {"x": x, "y": y, "z": z})
    between = fit.predict({"x": np.linspace(x.min(), x.max(), 3000), "z": np.full(3000, 0.5)})
    assert y.min() < between.min()
    assert between.max() < y.max()


def test_a_few_rows_leave_the_noise_a_degree_of_freedom(rng):
    for rows in (3, 6, 8, 12):
        x = np.sort(rng.uniform(size=rows))
        fit = bf.fit(x, np.sin(6 * x) + rng.normal(0, 0.01, rows), bf.Smooth())
        assert fit.dof > 0.98
        assert np.isfinite(fit.interval(x)).all()


@pytest.mark.filterwarnings("ignore::basisfit.ExtrapolationWarning")
def test_a_random_walk_goes_on_at_its_drift(rng):
    x = np.arange(300.0)
    for _ in range(3):
        y = np.cumsum(0.2 + rng.normal(size=300))
        fit = bf.fit(x, y, bf.Smooth(100), noise="constant")
        assert np.diff(fit.predict([300, 301]))[0] == pytest.approx(0.2, abs=0.3)


@pytest.mark.filterwarnings("ignore::basisfit.ExtrapolationWarning")
@pytest.mark.parametrize("cut", [2005, 2010, 2015, 2020])
def test_daily_co2_three_years_ahead(cut):
    data = pd.read_csv(shared("real/co2-ppm-daily.csv"), parse_dates=["date"])
    year = data.date.dt.year
    formula = 'value ~ s(date, 240) + fourier(date, 4, period="1y")'
    fit = bf.lm(formula, data[year < cut], noise="constant")
    assert np.sqrt(np.mean(fit.residuals(data[year.between(cut, cut + 2)]) ** 2)) < 3


@pytest.mark.parametrize(
    ("basis", "options"),
    [
        (bf.Smooth(), {}),
        (bf.Smooth(), {"criterion": "gcv"}),
        (bf.Spline(12), {"penalty": "auto"}),
    ],
)
def test_the_evidence_against_a_line_is_free_of_units(rng, basis, options):
    x = rng.uniform(size=200)
    y = np.sin(3 * x) + 0.3 * rng.normal(size=200)
    gains = [
        bf.fit(x * across, y * up, basis, **options).log_evidence
        - bf.fit(x * across, y * up).log_evidence
        for across, up in [(1, 1), (1, 1e6), (1e4, 1e-6)]
    ]
    assert gains[0] > 0
    assert_allclose(gains, gains[0], atol=1e-5)


def test_a_straight_smooth_has_a_lines_evidence():
    x = np.arange(40.0)
    y = x + (-1) ** x
    assert bf.fit(x, y, bf.Smooth(), noise="constant").log_evidence == pytest.approx(
        bf.fit(x, y).log_evidence, abs=1e-3
    )


@pytest.mark.parametrize("distinct", [12, 150])
@pytest.mark.parametrize("options", [{}, {"y_std": 0.2}])
def test_many_targets_get_the_curves_that_each_would_alone(rng, distinct, options):
    x = np.resize(rng.uniform(size=distinct), 150)
    means = [x, np.sin(6 * x), np.sin(30 * x), peak(x), x > 0.6] * 2
    y = np.column_stack(means) + rng.normal(0, 0.2, (150, len(means)))
    together = bf.fit(x, y, bf.Smooth(25), **options)
    for k, target in enumerate(y.T):
        alone = bf.fit(x, target, bf.Smooth(25), noise="constant", **options)
        assert_allclose(together.predict(x)[:, k], alone.predict(x), atol=1e-6)
        assert_allclose(together.stderr[:, k], alone.stderr, rtol=1e-4)


@pytest.mark.parametrize("formula", ["y ~ s(x)", "y ~ s(x) - 1", "y ~ s(x) + z", "y ~ s(x) * C(g)"])
def test_knots_do_not_depend_on_the_direction_of_x(rng, formula):
    x, z, noise = rng.normal(size=(3, 400))
    data = {"x": x, "z": z + 50, "g": rng.integers(0, 2, 400), "y": np.exp(x) + 0.02 * noise}
    forth, back = (bf.lm(formula, data | {"x": each}, noise="constant") for each in (x, -x))
    assert len(forth.coef) == len(back.coef) > 62
    assert_allclose(forth.predict(data), back.predict(data | {"x": -x}), atol=1e-5)


def test_thin_tails_are_no_reason_for_more_knots(rng):
    x, noise = rng.normal(size=(2, 10, 400))
    y = np.sin(2 * x) + 0.2 * noise
    assert {len(bf.fit(*each, bf.Smooth()).coef) for each in zip(x, y, strict=True)} == {61}
    data = {"g": np.arange(40).repeat(100), "x": x.ravel(), "y": y.ravel()}
    assert len(bf.lm_by("y ~ s(x)", data, "g", noise="constant").internals.own) < 5
