"""Moving between working columns."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import basisfit as bf
from basisfit.model.conversion import change_of_design, dense
from basisfit.model.design import Design
from basisfit.model.model import Model


@pytest.mark.parametrize("origin", [0.0, 2000.0])
@pytest.mark.parametrize("is_raw", [False, True])
def test_one_variable_at_a_time_agrees_with_back_substitution(rng, origin, is_raw):
    x = origin + rng.normal(size=(200, 3)) * [1, 1e-3, 50]
    old = bf.fit(x, rng.normal(size=200), bf.Polynomial(6)).internals.summary.design
    model = old.model
    new = Design.raw(model) if is_raw else Design.placed_on(model, x[:90], None)
    twin = Design(Model(model.basis, model.scope, model.intercept), new.centres, new.nodes)
    change = dense(change_of_design(old, new))
    assert_allclose(change, dense(change_of_design(old, twin)), rtol=3e-16, atol=1e-100)
    columns = new.columns(x)
    sizes = np.abs(columns).max(axis=0)
    assert_allclose(old.columns(x) @ change / sizes, columns / sizes, atol=1e-10)


def test_a_polynomial_much_wider_than_its_rows_is_the_shortest(rng):
    x = rng.uniform(-1, 1, (20, 3))
    y = rng.normal(size=20)
    with pytest.warns(bf.BasisfitWarning):
        fit = bf.fit(x, y, bf.Polynomial(13))
    monomials = fit.internals.summary.design.model.monomials[1:]
    raw = np.column_stack([x[:, list(monomial)].prod(axis=1) for monomial in monomials])
    shortest = np.linalg.pinv(raw - raw.mean(axis=0)) @ (y - y.mean())
    assert_allclose(fit.coef[1:], shortest, atol=1e-9)
