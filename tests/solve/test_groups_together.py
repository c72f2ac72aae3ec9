"""Groups that are solved together get the answers of single fits."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import basisfit as bf
from basisfit.api.groups import solver

pytestmark = pytest.mark.filterwarnings("ignore::basisfit.BasisfitWarning")


@pytest.fixture
def table(rng):
    g = np.repeat(np.arange(120), rng.integers(1, 9, 120))
    x, z, y, v = rng.normal(size=(4, len(g)))
    x = np.where(g % 2, x, 0.1 * g)
    z = np.where(g % 3, z, g % 9)
    z = np.where(g % 10 == 1, 2 * x, z)
    y[g == 7] = np.nan
    w = rng.uniform(0.5, 2, len(g))
    return {"g": g, "x": x, "z": z, "y": y, "v": v, "w": w, "c": rng.integers(0, 3, len(g))}


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ x",
        "y ~ x + z",
        "y ~ z + C(c)",
        "y + v ~ x + z",
        "y ~ poly(x, 3)",
        "y ~ x*z",
        "y ~ x + z - 1",
    ],
)
@pytest.mark.parametrize("options", [{}, {"weights": "w"}, {"y_std": "w"}])
def test_groups_that_lack_rank(table, monkeypatch, formula, options):
    fits = bf.lm_by(formula, table, "g", **options)
    assert sum("rank" in flag for flag in fits.flags) > 30 and len(fits.internals.own) < 5
    monkeypatch.setattr(solver, "solved_together", lambda *_, **__: [])
    alone = bf.lm_by(formula, table, "g", **options)
    assert fits.flags == alone.flags
    for name in ("coef", "stderr", "sigma", "r2"):
        assert_allclose(getattr(fits, name), getattr(alone, name), rtol=1e-9, atol=1e-11)
    assert_allclose(fits.internals.results.test_dof, alone.internals.results.test_dof)
    new = table | {"x": np.roll(table["x"], 1)}
    assert_allclose(pickle.loads(pickle.dumps(fits)).predict(new), alone.predict(new))
    assert_allclose(fits.interval(new), alone.interval(new))


def test_a_constant_x_leaves_the_mean():
    fits = bf.lm_by(
        "y ~ x", {"g": list("aaabbb"), "x": [0, 0, 0, 5, 5, 5], "y": [1, 2, 3] * 2}, "g"
    )
    assert_allclose(fits.coef, [[2, 0], [2, 0]])
    assert_allclose(fits.stderr, [[3**-0.5, np.nan], [np.nan, np.nan]])
    assert fits.flags == ["rank 1 of 2"] * 2


def curves(rng, rows, groups=12):
    """Gentle ones, a step, a peak, and noise that is uneven or correlated."""
    g = np.arange(groups).repeat(rows)
    x, w = rng.uniform(size=(2, len(g)))
    z, noise, v = rng.normal(size=(3, len(g)))
    mean = np.select([g == 0, g == 1, g == 2], [x, x > 0.5, np.exp(-400 * (x - 0.4) ** 2)])
    mean += (g > 2) * np.sin(5 * x + g)
    noise = np.where(g == 3, 8 * x**2 * noise, noise)
    noise = np.where(g == 4, np.convolve(noise, np.ones(4) / 2, "same"), noise)
    return {"g": g, "x": x, "z": z, "y": mean + 0.15 * noise, "v": v, "w": 0.1 + 0.1 * w}


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ s(x)", {}),
        ("y ~ s(x) + z", {"weights": "w"}),
        ("y ~ s(x, 12)", {"y_std": "w"}),
        ("y + v ~ s(x)", {}),
        ("y ~ poly(x, auto)", {}),
        ("y ~ poly(x, auto)", {"y_std": "w"}),
        ("y + v ~ poly(x, 4) + z", {"penalty": "auto"}),
        ("y ~ spline(x, 5)", {"penalty": "auto", "y_std": "w"}),
    ],
)
def test_choices_are_those_of_single_fits(rng, monkeypatch, tmp_path, formula, options):
    data = curves(rng, 90)
    data["x"] = np.tan(2.6 * data["x"] - 1.3) if "z" in formula else data["x"]  # Thin at the ends.
    fits = bf.lm_by(formula, data, "g", **options)
    assert len(fits.internals.own) < 8
    fits.save(tmp_path / "fits.json")
    loaded = bf.load(tmp_path / "fits.json")
    monkeypatch.setattr(solver, "solved_together", lambda *_, **__: [])
    alone = bf.lm_by(formula, data, "g", **options)
    for each in (fits, loaded):
        assert each.flags == alone.flags
        for name in ("coef", "stderr", "sigma", "r2"):
            assert_allclose(getattr(each, name), getattr(alone, name), rtol=1e-4, atol=1e-5)
        for kind in ("mean", "prediction"):
            assert_allclose(
                each.interval(data, kind=kind), alone.interval(data, kind=kind), atol=1e-5
            )
        for group in range(3, 8):
            assert_allclose(each[group].coef, alone[group].coef, atol=1e-5)
            assert str(each[group].noise) == str(alone[group].noise)


def test_a_degree_by_group_is_that_of_lm(rng):
    data = curves(rng, 40)
    data["x"] = np.where(data["g"] % 2, data["x"].round(1), data["x"] ** 3)
    fits = bf.lm_by("y ~ poly(x, auto)", data, "g")
    for group in fits:
        alone = bf.lm("y ~ poly(x, auto)", {k: v[data["g"] == group] for k, v in data.items()})
        assert_allclose(np.trim_zeros(fits.coef[group], "b"), alone.coef, rtol=1e-8)


@pytest.mark.parametrize("options", [{}, {"noise": "constant"}])
@pytest.mark.parametrize("apart", [0, 3])
def test_a_group_that_needs_more_knots_gets_its_own(rng, tmp_path, apart, options):
    g = np.arange(4).repeat(600)
    t, z = rng.uniform(size=(2, len(g)))
    peak = 3 * np.exp(-(((t - 0.37) / 0.005) ** 2))
    mean = np.choose(g, [t, np.sin(3 * t), np.sin(190 * t), peak]) + z
    data = {"g": g, "x": t + apart * g, "z": z, "y": mean + rng.normal(0, 0.1, len(g))}
    fits = bf.lm_by("y ~ s(x) + z", data, "g", **options)
    assert fits.flags == ["", "", "knots of its own", "knots of its own"]
    fits.save(tmp_path / "fits.json")
    predicted = bf.load(tmp_path / "fits.json").predict(data)
    assert np.sqrt(np.mean((predicted - mean) ** 2)) < 0.05
    for group in (2, 3):
        rows = {name: each[g == group] for name, each in data.items()}
        alone = bf.lm("y ~ s(x) + z", rows, **options)
        assert_allclose(predicted[g == group], alone.predict(rows), atol=1e-6)
        assert_allclose(fits.coef[group, [0, -1]], alone.coef[[0, -1]], atol=1e-6)
        assert np.isnan(fits.coef[group, 1:-1]).all()
