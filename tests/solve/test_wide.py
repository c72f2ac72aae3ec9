"""Penalised fits with far more columns than rows, against dense formulas."""

import numpy as np
import pytest
import scipy.linalg

import basisfit as bf

ROWS = 24
WIDTH = 600


def wide_data(kind: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    rng = np.random.default_rng(len(kind))
    x = rng.normal(size=(ROWS, WIDTH))
    if kind.startswith("condition"):
        turn = np.linalg.qr(rng.normal(size=(ROWS, ROWS))).Q
        x = turn * np.logspace(0, -int(kind.split()[1]), ROWS) @ x
    if kind == "long columns":
        x[:, :3] *= [1e5, 1e7, 1e9]
    if kind == "repeated rows":
        x[1] = x[0]
    y = x[:, 3:40] @ rng.normal(size=(37, 2)) + 0.3 * rng.normal(size=(ROWS, 2))
    return x + rng.normal(size=WIDTH), y + 5, rng.uniform(0.5, 2, ROWS)


def by_qr(x, y, weights, penalty):
    """The coefficients and their variances at unit noise, from the rows stacked on the penalty."""
    roots = np.sqrt(weights)[:, None]
    rows = np.column_stack([np.ones(len(x)), x]) * roots
    stacked = np.vstack([rows, np.sqrt(penalty) * np.eye(WIDTH + 1)[1:]])
    rotation, triangle = scipy.linalg.qr(stacked, mode="economic")
    inverse = scipy.linalg.solve_triangular(triangle, np.eye(WIDTH + 1))
    return inverse @ (rotation[: len(x)].T @ (y * roots)), (inverse**2).sum(axis=1)


@pytest.mark.parametrize(
    "kind", ["plain", "condition 3", "condition 6", "condition 10", "long columns", "repeated rows"]
)
def test_coefficients_and_errors(kind):
    x, y, weights = wide_data(kind)
    fit = bf.fit(x, y, weights=weights, penalty=0.5)
    coef, variances = by_qr(x, y, weights, 0.5)
    assert np.linalg.norm(fit.coef - coef) < 1e-11 * np.linalg.norm(coef)
    expected = np.sqrt(variances)[:, None] * fit.sigma
    shown = slice(4 if kind == "long columns" else 0, None)
    np.testing.assert_allclose(fit.stderr[shown], expected[shown], rtol=1e-9)


@pytest.mark.filterwarnings("ignore:The best penalty")
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("kind", ["plain", "condition 4", "repeated rows"])
def test_leave_one_out_equals_refitting(kind, intercept):
    x, y, weights = wide_data(kind)
    penalties = [3.0, 300.0]
    options = {"intercept": intercept}
    fit = bf.fit(x, y, weights=weights, penalty=penalties, criterion="loo", **options)
    for penalty, candidate in zip(penalties, fit.selection, strict=True):
        errors = np.empty(y.shape)
        for row, kept in enumerate(~np.eye(ROWS, dtype=bool)):
            shares = intercept * weights[kept] / weights[kept].sum()
            columns, targets = x - shares @ x[kept], y - shares @ y[kept]
            kernel = columns[kept] @ columns[kept].T + np.diag(penalty / weights[kept])
            dual = np.linalg.solve(kernel, targets[kept])
            errors[row] = targets[row] - columns[row] @ columns[kept].T @ dual
        expected = np.sqrt(weights @ errors**2 / weights.sum())
        np.testing.assert_allclose(candidate.held_out_rms, expected, rtol=1e-8)


@pytest.mark.filterwarnings("ignore:The best penalty")
@pytest.mark.parametrize("kind", ["plain", "condition 4"])
@pytest.mark.parametrize(
    "options",
    [
        {"penalty": "auto"},
        {"penalty": [1.0, 1e2, 1e4], "criterion": bf.KFold(3)},
        {"penalty": 2.0, "penalize_intercept": True},
    ],
)
def test_errors_agree_with_the_covariance_and_survive_saving(kind, options, tmp_path):
    x, y, _ = wide_data(kind)
    fit = bf.fit(x, y, **options)
    variances = np.einsum("iik->ik", fit.cov)
    np.testing.assert_allclose(fit.stderr, np.sqrt(variances), rtol=1e-8)
    fit.save(tmp_path / "wide.json")
    loaded = bf.load(tmp_path / "wide.json")
    np.testing.assert_array_equal(loaded.stderr, fit.stderr)
    np.testing.assert_array_equal(loaded.interval(x + 0.1), fit.interval(x + 0.1))


@pytest.mark.parametrize("width", [200, WIDTH])
@pytest.mark.parametrize("penalty", [1.0, 1e-14])
def test_errors_of_coefficients_that_the_rows_decide_alone(width, penalty):
    """The other columns repeat in pairs of rows, so the first is seen whatever the penalty."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(ROWS, width))
    x[1] = x[0]
    x[:, 0] = 0.0
    x[:2, 0] = 5, -5
    fit = bf.fit(x, rng.normal(size=ROWS), y_std=1.0, penalty=penalty)
    assert fit.stderr[1] == pytest.approx((50 + penalty) ** -0.5, rel=1e-11)
