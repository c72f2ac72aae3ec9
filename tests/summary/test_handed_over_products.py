import numpy as np
import pytest
from numpy.testing import assert_allclose

import basisfit as bf
from basisfit.summary import sparse_columns


@pytest.mark.filterwarnings("ignore::basisfit.BasisfitWarning")
def test_a_surface_with_empty_corners_reuses_the_compiled_products(rng, monkeypatch):
    count = 60_000
    x = rng.gamma(3, 1.7, count)
    z = rng.normal(size=count) - 0.6 * x
    weights = rng.uniform(0.5, 2, count)
    y = np.sqrt(x) + np.sin(z) + rng.normal(0, 0.1, count)
    y[10_000:40_000] = np.nan  # A whole block has no usable row.
    monkeypatch.delattr(sparse_columns, "reduce_sparse")
    inputs = np.column_stack([x, z])
    fit = bf.fit(inputs, y, bf.Surface(12), weights=weights, noise="constant")
    summary = fit.internals.summary
    assert summary.reducers == {"sparse columns"}

    kept = ~np.isnan(y)
    roots = np.sqrt(weights[kept])
    coef = fit.internals.solution.working
    residuals = (y - summary.offset)[kept] - summary.design.columns(inputs[kept]) @ coef[:, 0]
    assert_allclose(fit.rss, np.square(residuals * roots).sum(), rtol=1e-11)
    columns = summary.design.columns(inputs[kept], roots)
    factor = summary.reduced.factor
    assert_allclose(factor.T @ factor, columns.T @ columns, atol=1e-13 * count)
