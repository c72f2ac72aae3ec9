"""Splines, Fourier terms and smooths."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from reference import dense_fit, scaled_error
from scipy.integrate import quad
from scipy.interpolate import BSpline, make_lsq_spline

import basisfit as bf
from basisfit.summary import cholesky_qr


def scipy_knots(basis):
    return np.pad(basis.knots, basis.degree, mode="edge")


@pytest.mark.parametrize("degree", [1, 2, 3, 5])
@pytest.mark.parametrize("n", [80, 150_000])
def test_splines_match_scipy(rng, degree, n):
    x = np.sort(rng.uniform(-2, 5, n))
    y = np.sin(x) + rng.normal(size=n)
    fit = bf.fit(x, y, bf.Spline(9, degree))
    theirs = make_lsq_spline(x, y, scipy_knots(fit.basis), degree)
    assert len(fit.coef) == 10
    assert_allclose(fit.predict(x), theirs(x), atol=1e-11)
    for end, step in ((x[0], -0.5), (x[-1], 0.5)):
        assert_allclose(fit.predict(end + step), theirs(end) + step * theirs(end, 1))


def test_splines_continue_as_a_line():
    fit = bf.fit(np.arange(11), 2 * np.arange(11), bf.Spline(5))
    with pytest.warns(bf.ExtrapolationWarning):
        assert_allclose(fit.predict([20]), 40)


def test_a_splines_natural_penalty_is_its_roughness(rng):
    x = np.linspace(-1, 1, 50)
    y = np.sin(3 * x) + 0.1 * rng.normal(size=50)
    fit, coef = bf.fit(x, y, bf.Spline(8), penalty="auto"), rng.normal(size=9)
    curve = BSpline(scipy_knots(fit.basis), np.append(0, coef[1:]), 3)
    roughness = quad(lambda t: curve(t, 2) ** 2, -1, 1, points=fit.basis.knots[1:-1])[0] / 2 / 45
    assert_allclose(
        2 * fit.cost(coef), np.sum((y - fit.design(x) @ coef) ** 2) + fit.penalty * roughness
    )


def test_fourier_columns():
    x = 1.7e9 + np.arange(0, 50, 0.25)
    fit = bf.fit(x, x, bf.Fourier(3, 10))
    angles = 2 * np.pi * np.outer(x % 10, [1, 2, 3]) / 10
    assert_allclose(fit.design(x)[:, 1::2], np.sin(angles), atol=1e-14)
    assert_allclose(fit.design(x)[:, 2::2], np.cos(angles), atol=1e-14)
    assert_allclose(fit.predict([0.0]), fit.predict([1e12]))
    assert bf.Fourier(1, "1y") == bf.Fourier(1, 365.25)
    with pytest.warns(bf.BasisfitWarning, match=r"of 'fourier\(x\)\[sin6\]':"):
        bf.fit(np.arange(48), np.arange(48), bf.Fourier(6, 12))


def additive(rng, n=300):
    x = rng.uniform(size=(n, 3))
    truth = np.sin(6 * x[:, 0]) + np.exp(-40 * (x[:, 1] - 0.5) ** 2) + x[:, 2]
    return x, truth + 0.3 * rng.normal(size=n), truth


def test_each_smooths_strength_maximises_the_dense_evidence(rng):
    x, y, _ = additive(rng, 120)
    fit = bf.fit(x[:, :2], y, bf.Smooth(12))
    design, unit = fit.design(x[:, :2]), np.eye(len(fit.coef))
    penalty = fit.gradient(unit) - fit.gradient(0 * unit) - design.T @ design
    assert_allclose(np.linalg.solve(design.T @ design + penalty, design.T @ y), fit.coef, atol=1e-6)
    assert_allclose(fit.cov, fit.sigma**2 * np.linalg.inv(design.T @ design + penalty), atol=1e-6)

    def evidence(first, second):
        scales = np.repeat([1, first, second], [1, 12, 12])
        precision = design.T @ design + penalty * scales
        squares = y @ y - y @ design @ np.linalg.solve(precision, design.T @ y)
        return (
            -117 * np.log(squares) - np.linalg.slogdet(precision)[1] + 11 * np.log(first * second)
        )

    for factors in [(1.05, 1), (0.95, 1), (1, 1.05), (1, 0.95)]:
        assert evidence(*factors) < evidence(1, 1)
    assert fit.penalty.shape == (2,)


def test_smooth_bands_cover(rng):
    covered = []
    for _ in range(60):
        x, y, truth = additive(rng)
        lower, upper = bf.fit(x, y, bf.Smooth(20)).interval(x, kind="mean")
        covered.append(np.mean((lower < truth) & (truth < upper)))
    assert 0.93 < np.mean(covered) < 0.98


@given(st.integers(0, 2**32), st.sampled_from([1, 3]))
def test_smooths_do_not_depend_on_units_or_origins(seed, inputs):
    x, y, _ = additive(np.random.default_rng(seed), 60)
    x = x[:, :inputs]
    moved = x * [-1e-4, 50, 1e7][:inputs] + [0.01, 2000, 0][:inputs]
    expected = bf.fit(x, y, bf.Smooth()).interval(x)
    assert_allclose(
        np.array(bf.fit(moved, 1e5 * (y + 9), bf.Smooth()).interval(moved)) / 1e5 - 9,
        expected,
        atol=1e-4,
    )


@pytest.mark.parametrize(
    ("draw", "curve"),
    [
        (lambda rng: rng.uniform(size=5000), lambda x: np.sin(200 * x)),
        (lambda rng: rng.lognormal(0, 1.5, 5000), np.log1p),
        (lambda rng: rng.integers(0, 4, 5000), np.sin),
        (lambda rng: rng.integers(0, 2, 5000), np.sin),
        (lambda rng: rng.normal(30 * rng.integers(0, 2, 5000)), np.sin),
    ],
)
def test_a_smooth_finds_enough_knots(rng, draw, curve):
    x = draw(rng)
    fit = bf.fit(x, curve(x) + 0.1 * rng.normal(size=len(x)), bf.Smooth())
    assert np.sqrt(np.mean((fit.predict(x) - curve(x)) ** 2)) < 0.025


def test_exact_lines_and_constants_stay_exact():
    x = np.arange(30.0)
    for y in (1 + 2 * x, 0 * x + 0.1):
        fit = bf.fit(x, y, bf.Smooth())
        assert_allclose(fit.predict(x), y, atol=1e-12)
        assert fit.edf == pytest.approx(2, abs=1e-3)


def test_each_target_and_a_stream_get_their_own_smooth(rng):
    x, y, _ = additive(rng)
    basis, targets = bf.Smooth(15, domain=(0, 1)), np.column_stack([y, x[:, 0] ** 2 + 0.1 * y])
    both = bf.Accumulator(bf.Smooth(15), domain=(0, 1)).update(x, targets).solve()
    for k in range(2):
        assert_allclose(
            np.array(both.interval(x))[..., k],
            bf.fit(x, targets[:, k], basis).interval(x),
            atol=1e-9,
        )


def test_smooths_combine_with_other_terms(rng):
    x, y, truth = additive(rng, 600)
    data = {"a": x[:, 0], "b": x[:, 1], "c": x[:, 2], "g": rng.choice(["u", "v"], 600), "y": y}
    for formula, options in [
        ("y ~ s(a, 10)*g + s(b) + c", {}),
        ("y ~ s(a, 8)*s(b, 8) + c", {}),
        ("y ~ s(a) + s(b) + poly(c, 4)", {"penalty": "auto"}),
        ("y ~ s(a, 10) + s(b, 10) + poly(c, auto)", {}),
    ]:
        assert np.std(bf.lm(formula, data, **options).predict(data) - truth) < 0.08
    with pytest.warns(bf.BasisfitWarning, match="dependent"):
        twice = bf.lm("y ~ s(a) + a", data)
    assert_allclose(twice.interval(data), bf.lm("y ~ s(a)", data).interval(data), atol=1e-6)
    with pytest.raises(bf.BasisfitError, match="own penalty"):
        bf.lm("y ~ s(a)", data, penalty=1)


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ a + g",
        "y ~ g*a + h",
        "y ~ spline(a, 30) + spline(b, 30) + poly(c, 2) + h",
        "y ~ 0 + g + a",
    ],
)
@pytest.mark.parametrize("noise", [1, 1e-6])
def test_the_sparse_pass_matches_a_dense_solve(rng, monkeypatch, formula, noise):
    n = 30_000
    data = {name: rng.uniform(size=n) for name in "abcw"} | {"h": rng.choice(["u", "v", "w"], n)}
    data["g"] = np.char.add(
        "level ", np.where(np.arange(n) < 3, 0, rng.integers(1, 60, n)).astype(str)
    )
    data["y"] = 3 * data["a"] + noise * rng.normal(size=n)
    monkeypatch.setattr(cholesky_qr, "cross_products", None)
    fit = bf.lm(formula, data, weights="w")
    design = fit.design(data)
    dense = dense_fit(design, data["y"], data["w"])
    assert scaled_error(fit.coef, dense.coef, dense.lengths) < 1e-11
    assert_allclose(fit.rss, dense.rss, rtol=1e-9)
    assert_allclose(
        fit.cov, fit.sigma**2 * dense.unit_cov, rtol=1e-7, atol=1e-9 * fit.stderr.min() ** 2
    )
    assert_allclose(fit.predict(data), design @ fit.coef, atol=1e-12)
    few = {name: values[:50] for name, values in data.items()}
    assert_allclose(np.array(fit.interval(data))[:, :50], fit.interval(few))


@pytest.mark.parametrize("seed", range(12))
def test_a_smooth_does_not_swing_across_gaps(seed):
    rng = np.random.default_rng(seed)
    x = rng.lognormal(0, 1.5, 300)
    fit, grid = (
        bf.fit(x, np.log(x) + 0.3 * rng.normal(size=300), bf.Smooth()),
        np.linspace(1, x.max()),
    )
    assert np.abs(fit.predict(grid) - np.log(grid)).max() < 3


def test_a_products_margins_have_a_strength_each(rng):
    a, b = rng.uniform(size=(2, 800))
    data = {"a": a, "b": b, "y": np.sin(9 * a) * (b - 0.5) + 0.05 * rng.normal(size=800)}
    along_a, along_b = bf.lm("y ~ s(a, 10)*s(b, 10)", data).penalty[-2:]
    assert along_b > 1000 * along_a


@pytest.mark.filterwarnings("ignore:The data cannot determine")
@pytest.mark.parametrize("rare", [[20.0], [1.0, 1.0, 0.4, 1.0]])
def test_a_level_that_shows_no_curve_leaves_the_others_alone(rare):
    rng = np.random.default_rng(5)
    x = np.r_[rng.uniform(0, 4, 40), rare]
    data = {
        "x": x,
        "y": np.sin(x) + rng.normal(0, 0.2, len(x)),
        "g": ["a"] * 40 + ["b"] * len(rare),
    }
    fit = bf.lm("y ~ s(x, by=g)", data)
    assert fit.edf < 10
    assert np.abs(fit.predict(data) - np.sin(x))[:40].max() < 0.3
    assert np.ptp(fit.interval(data), axis=0).max() < 2


def test_a_known_variance_is_not_taken_for_one(rng):
    from basisfit.solve.penalised.penalties import natural
    from basisfit.solve.smoothing.reml import tune

    x = np.linspace(0, 10, 80)
    y = np.sin(x) + rng.normal(0, 0.2, 80)
    summary = bf.fit(x, y, bf.Smooth(12), noise="constant").internals.summary
    (tuned,) = tune(summary, natural(summary, smooths_only=True), np.array([0.04]))
    stated = bf.fit(x, y, bf.Smooth(12), y_std=0.2)
    assert_allclose(tuned.strengths, 0.04 * stated.penalty, rtol=1e-3)
