"""High-breakdown residuals of a block in memory."""

import numpy as np
import pytest

from basisfit.solve.methods.s_estimate import s_estimate


@pytest.mark.parametrize("distance", [10, 1e9])
def test_a_cluster_of_bad_leverage_points_is_unmasked(distance):
    rng = np.random.default_rng(1)
    x = rng.normal(size=(200, 3))
    y = x.sum(axis=1) + 0.1 * rng.normal(size=200)
    x[:70] += distance
    found = s_estimate(np.column_stack([np.ones(200), x]), y)
    assert (np.abs(found.residuals) > 4 * found.scale).tolist() == [True] * 70 + [False] * 130


def test_rare_levels_and_dependent_columns():
    rng = np.random.default_rng(2)
    levels = np.repeat(np.arange(30), 7)
    columns = np.column_stack([np.ones(210), np.eye(30)[levels]])
    y = levels + 0.1 * rng.normal(size=210)
    y[::7] += 50
    found = s_estimate(columns, y)
    assert np.flatnonzero(np.abs(found.residuals) > 1).tolist() == list(range(0, 210, 7))
