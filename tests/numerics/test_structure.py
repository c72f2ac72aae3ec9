"""Factorisations that use low rank or zeros agree with LAPACK's dense ones."""

import numpy as np
import pytest
import scipy.linalg

import basisfit as bf
from basisfit.numerics import hierarchical, linalg

WIDTH = 700


def gram_with(dense: int, band: int, seed: int) -> np.ndarray:
    """Of a banded design with an intercept and some full columns anywhere, in mixed units."""
    rng = np.random.default_rng(seed)
    design = np.zeros((3 * WIDTH, WIDTH))
    rows = np.arange(len(design))
    for shift in range(band):
        design[rows, (rows // 3 + shift).clip(0, WIDTH - 1)] = rng.uniform(0.2, 1, len(rows))
    design[:, rng.choice(WIDTH, dense, replace=False)] = rng.normal(size=(len(rows), dense))
    design[:, 0] = 1.0
    design *= 10.0 ** rng.uniform(-20, 20, WIDTH)
    return design.T @ design


@pytest.mark.parametrize(("dense", "band"), [(0, 1), (3, 1), (12, 4), (300, 1)])
def test_factor_and_inverse_have_lapacks_backward_error(dense, band):
    gram = gram_with(dense, band, seed=dense)
    lengths = np.sqrt(gram.diagonal())
    top, bottom = hierarchical.halves(WIDTH)
    thin = hierarchical.low_rank(gram[top, bottom], lengths[top], lengths[bottom])
    assert (thin is None) == (dense == 300)
    factor = linalg.cholesky(gram)
    assert not np.tril(factor, -1).any()
    assert np.abs((factor.T @ factor - gram) / lengths / lengths[:, None]).max() < 2e-14
    inverse = linalg.invert_upper(factor) * lengths[:, None]
    expected = scipy.linalg.solve_triangular(factor / lengths, np.eye(WIDTH))
    assert np.linalg.norm(inverse - expected) < 1e-12 * np.linalg.norm(expected)


def test_an_indefinite_matrix_has_no_factor():
    matrix = np.eye(WIDTH) - 1.01 / WIDTH
    assert linalg.cholesky(matrix) is None


def test_a_triangle_with_moved_and_empty_columns_is_triangularised():
    rng = np.random.default_rng(1)
    triangle = np.triu(rng.normal(size=(300, 300)))
    triangle[:, 70] = triangle[70] = 0.0
    columns = np.vstack([triangle[:, np.r_[0:40, 45:300, 40:45]], triangle[100:]])
    targets = rng.normal(size=(len(columns), 2))
    factor, rotated, rest = linalg.triangularise(columns.copy(), targets.copy())
    assert factor.shape == (300, 300)
    assert not np.tril(factor, -1).any()
    np.testing.assert_allclose(factor.T @ factor, columns.T @ columns, atol=1e-11)
    np.testing.assert_allclose(factor.T @ rotated, columns.T @ targets, atol=1e-11)
    np.testing.assert_allclose((rotated**2).sum(axis=0) + rest, (targets**2).sum(axis=0))


def levels(count: int, rows: int) -> dict[str, np.ndarray]:
    rng = np.random.default_rng(count)
    a = rng.permutation(np.arange(rows) % count)
    x = rng.uniform(size=rows)
    noise = rng.normal(size=rows) * (0.2 + x)
    return {"a": a, "nest": a // 70, "x": x, "y": rng.normal(size=count)[a] + np.sin(5 * x) + noise}


def within(data: dict[str, np.ndarray], name: str) -> np.ndarray:
    means = np.bincount(data["a"], data[name]) / np.bincount(data["a"])
    return data[name] - means[data["a"]]


@pytest.mark.filterwarnings("ignore:The data cannot determine")
@pytest.mark.parametrize("terms", ["C(a)", "C(a) + C(nest)", "C(nest) + C(a)"])
def test_many_levels_give_the_within_estimator(terms):
    data = levels(630, 3150)
    fit = bf.lm(f"y ~ x + {terms}", data)
    x, y = within(data, "x"), within(data, "y")
    slope = x @ y / (x @ x)
    residuals = y - slope * x
    assert fit.rank == 631
    assert fit.coef[1] == pytest.approx(slope, rel=1e-12)
    variance = residuals @ residuals / (3150 - 631)
    assert fit.stderr[1] == pytest.approx(np.sqrt(variance / (x @ x)), rel=1e-11)
    np.testing.assert_allclose(fit.predict(data), data["y"] - residuals, atol=1e-10)
    scores = x * residuals / (1 - 1 / 5 - x * x / (x @ x))
    hc3 = np.sqrt(scores @ scores) / (x @ x)
    assert fit.robust(data, kind="HC3").stderr[1] == pytest.approx(hc3, rel=1e-10)


def test_a_smooth_beside_many_levels_is_the_same_in_either_order_and_without_structure(monkeypatch):
    data = levels(560, 2800)
    formulas = ["y ~ C(a) + s(x)", "y ~ s(x) + C(a)"]
    new = {name: values[:40] for name, values in data.items()}
    found = [bf.lm(formula, data, noise="constant").interval(new) for formula in formulas]
    monkeypatch.setattr(hierarchical, "FROM_WIDTH", 10**6)
    monkeypatch.setattr(linalg, "_STAIRCASE_FROM_WIDTH", 10**6)
    expected = bf.lm(formulas[0], data, noise="constant").interval(new)
    np.testing.assert_allclose(found, [expected] * 2, atol=1e-6)


@pytest.mark.parametrize("gap", [1.0, 1e-3, 1e-5])
def test_hc3_of_many_levels_keeps_its_digits_beside_close_columns(gap):
    data = levels(200, 4000)
    data["step"] = gap * np.random.default_rng(3).normal(size=4000)
    data["z"] = data["x"] + data["step"]
    data["step"] = data["z"] - data["x"]
    # The coefficient of z beside x is that of their difference.
    found, expected = (
        bf.lm(f"y ~ x + {name} + C(a)", data).robust(data).stderr[2] for name in ("z", "step")
    )
    assert found == pytest.approx(expected, rel=1e-9)  # The sparse factor keeps nine digits.
