"""Wide models of categories and splines, against closed forms and dense least squares."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.interpolate import make_lsq_spline

import basisfit as bf
from basisfit.model import conversion
from basisfit.solve.methods.ar1 import method, whitening
from basisfit.solve.penalised import penalties
from basisfit.summary import sparse_columns


def reducers_of(fit):
    return fit.internals.summary.reducers


@pytest.mark.parametrize("held", [0, 10**7])
def test_nested_categories_fit_the_means_of_the_finer(rng, monkeypatch, held):
    """One whole block of the rows is missing."""
    monkeypatch.setattr(sparse_columns, "_HELD_ENTRIES", held)
    town = rng.integers(0, 200, 40_000)
    y = 1e6 + town + rng.normal(size=len(town))
    y[16_000:33_000] = np.nan
    w = rng.uniform(0.5, 2, len(y))
    table = {"town": town, "county": town % 10, "y": y}
    with pytest.warns(UserWarning):
        fit = bf.lm("y ~ C(town) + C(county)", table, weights=w)
    assert reducers_of(fit) == {"sparse columns"}
    assert (fit.rank, fit.n) == (200, 23_000)
    kept = ~np.isnan(y)
    town, y, w = town[kept], y[kept] - 1e6, w[kept]
    means = np.bincount(town, w * y) / np.bincount(town, w)
    towns = {"town": np.arange(200), "county": np.arange(200) % 10}
    assert_allclose(fit.predict(towns), 1e6 + means, rtol=1e-15)
    assert_allclose(fit.rss, w @ (y - means[town]) ** 2, rtol=1e-12)


@pytest.mark.parametrize(("rows", "reducer"), [(1200, "sparse columns"), (2100, "sparse")])
def test_few_rows_for_each_level(rng, rows, reducer):
    g = rng.permutation(np.arange(rows) % 700)
    y = rng.normal(size=rows)
    fit = bf.lm("y ~ C(g)", {"g": g, "y": y}, noise="constant")
    assert reducers_of(fit) == {reducer}
    counts = np.bincount(g)
    means = np.bincount(g, y) / counts
    assert_allclose(fit.coef, np.append(means[0], means[1:] - means[0]), rtol=0, atol=1e-12)
    assert_allclose(fit.stderr[1:] / fit.sigma, np.sqrt(1 / counts[1:] + 1 / counts[0]), rtol=1e-12)


def test_more_splines_than_cells_can_hold(rng):
    x = np.sort(rng.random(30_000))
    y = np.sin(60 * x) + rng.normal(size=len(x))
    knots = np.linspace(0, 1, 402)
    fit = bf.fit(x, y, bf.Spline(knots=knots))
    assert reducers_of(fit) == {"sparse"}
    exact = make_lsq_spline(x, y, np.r_[0, 0, 0, knots, 1, 1, 1])
    assert_allclose(fit.predict(x), exact(x), rtol=0, atol=1e-12)


@pytest.mark.parametrize("rho", [0.5, 0.99])
def test_sparse_whitening_is_generalised_least_squares(rng, monkeypatch, rho):
    t = np.cumsum(rng.choice([1.0, 1.0, 1.0, 3.0], 5000))
    g = rng.integers(0, 150, len(t))
    w = rng.uniform(0.5, 2, len(t))
    y = np.cumsum(rng.normal(size=len(t))) + g
    # The dense route would fail.
    monkeypatch.delattr(whitening.LaggedProducts, "_orthonormal_rows")
    table = {"t": t, "g": g, "y": y}
    fit = bf.lm("y ~ t + C(g)", table, weights=w, noise=bf.AR1(rho=rho, time="t"))
    rows = np.column_stack([np.ones(len(t)), t, np.eye(150)[g, 1:], y]) * np.sqrt(w)[:, None]
    phi = rho ** np.diff(t)[:, None]
    rows[1:] = (rows[1:] - phi * rows[:-1]) / np.sqrt(1 - phi**2)
    triangle = np.linalg.qr(rows).R
    inverse = np.linalg.inv(triangle[:-1, :-1])
    assert_allclose(fit.coef, inverse @ triangle[:-1, -1], rtol=1e-11)
    assert_allclose(fit.stderr / fit.sigma, np.linalg.norm(inverse, axis=1), rtol=1e-10)


@pytest.mark.parametrize("is_sorted", [False, True])
def test_many_levels_cast_no_suspicion_on_white_noise(rng, monkeypatch, is_sorted):
    monkeypatch.delattr(method, "rich_fit")
    g = rng.integers(0, 200, 2000)
    table = {"a": rng.random(2000), "g": np.sort(g) if is_sorted else g}
    table["y"] = np.sin(6 * table["a"]) + table["g"] + rng.normal(size=2000)
    assert bf.lm("y ~ s(a) + C(g)", table).internals.noise.correlation is None


def test_correlated_noise_is_still_found_beside_many_levels(rng):
    noise = rng.normal(size=2000)
    for i in range(1, len(noise)):
        noise[i] += 0.4 * noise[i - 1]
    table = {"a": rng.random(2000), "g": rng.integers(0, 200, 2000)}
    table["y"] = np.sin(6 * table["a"]) + table["g"] + noise
    found = bf.lm("y ~ s(a) + C(g)", table).internals.noise.correlation
    assert found.rho == pytest.approx(0.4, abs=0.07)


@pytest.mark.parametrize("options", [{"kind": "HC3"}, {"kind": "HC0"}, {"cluster": "firm"}])
def test_a_sandwich_of_many_levels(rng, options):
    g = rng.permutation(np.arange(5000) % 150)
    x = rng.normal(size=5000)
    w = rng.uniform(0.5, 2, 5000)
    y = g + x + rng.normal(size=5000) * (1 + g % 7)
    table = {"g": g, "x": x, "y": y, "w": w, "firm": rng.integers(0, 400, 5000)}
    fit = bf.lm("y ~ x + C(g)", table, weights="w", noise="constant").robust(table, **options)
    columns = np.column_stack([np.ones(5000), x, np.eye(150)[g, 1:]]) * np.sqrt(w)[:, None]
    inverse = np.linalg.pinv(columns)
    residuals = y * np.sqrt(w) - columns @ (inverse @ (y * np.sqrt(w)))
    if options.get("kind") == "HC3":
        residuals /= 1 - np.einsum("ij,ji->i", columns, inverse)
    scores = inverse * residuals
    if "cluster" in options:
        scores = scores @ np.eye(400)[table["firm"]] * np.sqrt(400 / 399 * 4999 / (5000 - 151))
    assert_allclose(fit.stderr, np.linalg.norm(scores, axis=1), rtol=1e-11)


def test_a_smooth_beside_many_levels_needs_no_contrasts(rng, monkeypatch):
    table = {"x": rng.random(4000), "g": rng.integers(0, 700, 4000)}
    table["y"] = np.sin(6 * table["x"]) + table["g"] + rng.normal(size=4000)
    fit = bf.lm("y ~ C(g) + s(x)", table, noise="constant")
    monkeypatch.setattr(penalties, "_CLEARLY_INDEPENDENT", 0)
    monkeypatch.setattr(conversion, "_SPARSE_SHARE", 0)
    general = bf.lm("y ~ C(g) + s(x)", table, noise="constant")
    assert_allclose(fit.coef, general.coef, atol=1e-6)
    assert_allclose(fit.stderr, general.stderr, rtol=1e-6)
    assert_allclose(fit.log_evidence, general.log_evidence, rtol=1e-9)
