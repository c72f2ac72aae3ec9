"""No penalised result depends on which level of a category sorts first."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import basisfit as bf


def table(rng, n=150):
    g, h = rng.choice(4, n, p=[0.1, 0.2, 0.3, 0.4]), rng.integers(3, size=n)
    x, z = rng.uniform(2, 5, n), rng.normal(size=n)
    y = 1 + g * (0.3 + np.sin(2 * x)) + h * z / 3 + 0.5 * rng.normal(size=n)
    return {"g": np.array(list("abcd"))[g], "h": np.array(list("uvw"))[h], "x": x, "z": z, "y": y}


def renamed(data):
    names = dict(zip("abcduvw", "dacbwuv", strict=True))
    return data | {name: np.array([names[each] for each in data[name]]) for name in "gh"}


def assert_alike(formula, data, tolerance, **options):
    other = renamed(data)
    first, second = bf.lm(formula, data, **options), bf.lm(formula, other, **options)
    assert_allclose(first.interval(data), second.interval(other), atol=tolerance)
    assert_allclose(first.log_evidence, second.log_evidence, atol=tolerance)
    # By level the terms are renamed too; without an intercept, g is the level at the first of h.
    if "by=" not in formula and first.has_intercept:
        tests = [[*fit.anova().values()] for fit in (first, second)]
        assert_allclose(*tests, rtol=100 * tolerance, atol=tolerance)


@pytest.mark.parametrize(
    "options", [{"penalty": "auto"}, {"penalty": 3.0}, {"prior": bf.Prior(2.0, 4.0)}], ids=str
)
@pytest.mark.parametrize(
    "terms",
    ["g", "g*h", "g + g:h", "0 + g + h", "x*g + z", "x + x:g", "poly(x, 2)*g", "spline(x, 4)*g"],
)
def test_penalties_and_priors(rng, terms, options):
    assert_alike(f"y ~ {terms}", table(rng), 1e-7, **options)


@pytest.mark.parametrize("terms", ["s(x)*g", "s(x):g", "s(x, by=g)", "s(x) + s(x, by=g)"])
def test_smooths(rng, terms):
    assert_alike(f"y ~ {terms}", table(rng), 1e-3, noise="constant")


def test_a_ridge_is_that_on_an_indicator_for_every_level(rng):
    data = table(rng)
    columns = np.column_stack([data["x"], data["g"][:, None] == np.array(list("abcd"))])
    columns -= columns.mean(axis=0)
    weights = np.linalg.solve(columns.T @ columns + 7 * np.eye(5), columns.T @ data["y"])
    fit = bf.lm("y ~ x + g", data, penalty=7)
    assert_allclose(fit.predict(data), data["y"].mean() + columns @ weights)
    assert_allclose(fit.coef[2:], weights[2:] - weights[1])
    assert_allclose(2 * fit.cost(fit.coef), fit.rss + 7 * weights @ weights)
    assert_allclose(fit.gradient(fit.coef), 0, atol=1e-9)


def test_a_category_beside_hundreds_of_columns_in_mixed_units(rng):
    x = rng.normal(size=(40, 300)) * np.append(1e9, np.ones(299))
    data = table(rng, 40) | {f"v{j}": column for j, column in enumerate(x.T)}
    assert_alike("y ~ .", data, 1e-6, penalty=50.0)


def test_a_smooth_that_adapts_and_takes_more_knots(rng):
    data = table(rng, 900)
    data["y"] = (1 + (data["h"] == "v")) * 3 * (data["x"] > 3.2) + 0.1 * rng.normal(size=900)
    assert_alike("y ~ s(x)*h", data, 1e-3, noise="constant")
