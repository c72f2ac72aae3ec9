"""Robust errors and diagnostics of a fit that found its noise to be correlated."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import basisfit as bf


@pytest.fixture
def series(rng):
    noise = rng.normal(size=300)
    for row in range(1, 300):
        noise[row] += 0.8 * noise[row - 1]
    x = np.linspace(0, 1, 300)
    return {"x": x, "y": 40 * x**2 + noise}


def test_diagnostics_are_of_each_rows_own_residual(series):
    fit = bf.lm("y ~ poly(x, 2)", series, noise="ar1")
    design = fit.design(series)
    inverse = np.linalg.inv(fit.noise.rho ** np.abs(np.subtract.outer(*[np.arange(300)] * 2)))
    leverage = np.diag(design @ np.linalg.solve(design.T @ inverse @ design, design.T))
    found = fit.diagnostics(series)
    assert_allclose(found.leverage, leverage)
    assert_allclose(
        found.studentized, fit.residuals(series) / fit.sigma / np.sqrt(1 - leverage), rtol=0.03
    )


def test_robust_errors_take_the_place_of_the_correlation(series):
    fit = bf.lm("y ~ poly(x, auto)", series)
    assert fit.noise.rho > 0.6
    robust = fit.robust(series, lags=9)
    plain = bf.lm(f"y ~ poly(x, {len(fit.coef) - 1})", series).robust(series, lags=9)
    assert_allclose([robust.coef, robust.stderr], [plain.coef, plain.stderr])
    assert "took the place of AR(1)" in str(robust)
    with pytest.raises(bf.BasisfitError, match='noise="constant"'):
        bf.lm("y ~ s(x)", series, noise="ar1").robust(series)
