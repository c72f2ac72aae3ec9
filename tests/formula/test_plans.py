"""One formula on tables that look alike gives each its own fit."""

import pytest
from numpy.testing import assert_allclose

import basisfit as bf


def test_the_same_names_with_other_kinds_and_levels():
    y = [1.0, 2, 4, 5]
    tables = {
        "x": [1, 2, 3, 4],
        "x[b]": ["a", "a", "b", "b"],
        "x[q]": ["p", "q", "p", "q"],
    }
    for _ in range(2):
        for name, x in tables.items():
            assert bf.lm("y ~ x", {"x": x, "y": y}).names == ["Intercept", name]
    dated = {"x": ["2020-01-01", "2020-01-03", "2020-01-05", "2020-01-07"], "y": y}
    assert_allclose(bf.lm("y ~ x", dated).coef[1], 0.7)
    assert_allclose(bf.lm("y ~ x", {"x": [1, 2, 3, 4], "y": y}, intercept=False).coef, 37 / 30)
    with pytest.raises(bf.BasisfitError, match="holds text"):
        bf.lm("y ~ x", {"x": [1, 2, 3, 4], "y": list("abcd")})
