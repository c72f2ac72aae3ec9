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
