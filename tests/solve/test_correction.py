"""The quick correction gives 13 digits wherever it says that it does."""

from fractions import Fraction

import numpy as np
import pytest

import basisfit as bf
from basisfit.solve.unpenalised import refine


def exactly(columns, y, weights):
    """Coefficients and rss, by Gauss-Jordan elimination in fractions."""
    vectors = [*columns, list(map(Fraction, y))]
    weights = list(map(Fraction, weights))
    table = [
        [sum(w * p * q for w, p, q in zip(weights, a, b, strict=True)) for b in vectors]
        for a in vectors
    ]
    for j in range(len(columns)):
        pivot = [value / table[j][j] for value in table[j]]
        table = [[a - row[j] * b for a, b in zip(row, pivot, strict=True)] for row in table]
        table[j] = pivot
    return [float(row[-1]) for row in table[:-1]], float(table[-1][-1])


@pytest.fixture
def full_refinements(monkeypatch):
    calls = []
    original = refine.refine
    monkeypatch.setattr(refine, "refine", lambda *a: (calls.append(1), original(*a)))
    return calls


def test_random_problems_have_13_digits_and_most_need_no_more(full_refinements):
    trials = 150
    for seed in range(trials):
        rng = np.random.default_rng(seed)
        count = int(rng.integers(12, 60))
        degree = int(rng.integers(1, 5))
        u = rng.lognormal(size=count) if seed % 3 == 0 else rng.uniform(0, 1, count)
        x = (u + rng.choice([0, 0, -0.5, 3, 100])) * 10.0 ** rng.integers(-6, 6)
        z = rng.normal(size=count)
        weights = 10 ** rng.uniform(-3, 3, count) if seed % 2 else None
        y = 1 + u + u**2 * (degree > 1) + rng.normal(size=count) * 10 ** rng.uniform(-8, -1)
        fit = bf.lm(f"y ~ poly(x, {degree}) + z", {"x": x, "z": z, "y": y}, weights=weights)
        powers = [[Fraction(each) ** power for each in x] for power in range(degree + 1)]
        ones = np.ones(count)
        coef, rss = exactly([*powers, [*map(Fraction, z)]], y, ones if weights is None else weights)
        np.testing.assert_allclose(fit.coef, coef, rtol=1e-13, err_msg=f"seed {seed}")
        assert fit.rss == pytest.approx(rss, rel=1e-13, abs=0)
    assert 0 < len(full_refinements) < trials / 2


@pytest.mark.parametrize("unit", [1e-150, 1e150])
def test_the_digits_hold_in_any_units_of_the_weights(unit):
    for seed in range(20):
        rng = np.random.default_rng(seed)
        x = rng.uniform(1990, 2025, 12)
        y = (x**2 + 1e3 * rng.normal(size=12)) * unit**0.4
        weights = rng.uniform(0.5, 2, 12) * unit
        fit = bf.fit(x, y, bf.Polynomial(3), weights=weights)
        powers = [[Fraction(each) ** power for each in x] for power in range(4)]
        np.testing.assert_allclose(fit.coef, exactly(powers, y, weights)[0], rtol=1e-13)


@pytest.mark.parametrize("degree", [3, 7])
def test_many_rows_agree_with_the_full_refinement(rng, monkeypatch, full_refinements, degree):
    x = rng.uniform(0, 1, 14_000)
    y = 1 + x + rng.normal(0, 0.01, len(x))
    quick = bf.fit(x, y, bf.Polynomial(degree))
    assert not full_refinements
    monkeypatch.setattr(refine, "_MOST_QUICK_TARGETS", 0)
    np.testing.assert_allclose(quick.coef, bf.fit(x, y, bf.Polynomial(degree)).coef, rtol=1e-13)
    assert full_refinements
