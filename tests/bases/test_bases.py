"""One contract for every basis, and each one's formula."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import dense_fit
from scipy.special import expit

import basisfit as bf


def waves(x):
    return np.column_stack([np.sin(x), np.cos(x)])


BASES = [
    bf.Linear(),
    bf.Polynomial(0),
    bf.Polynomial(3),
    bf.Gaussian(5),
    bf.Sigmoid(4),
    bf.Custom(waves),
    bf.Spline(6),
    bf.Spline(3, degree=1),
    bf.Fourier(2, 3.5),
    bf.Spline(3).on(0) * bf.Linear().on(-1),
    bf.Gaussian(3).on(0) + bf.Polynomial(2).on(-1),
    bf.Polynomial(2).on(0) * bf.Sigmoid(2).on(-1),
    bf.Polynomial(2).on(0) + bf.Linear().on(0) * bf.Gaussian(2).on(-1),
]


@pytest.mark.parametrize("inputs", [1, 2])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("basis", BASES, ids=lambda basis: repr(basis).split(" at 0x")[0])
def test_contract(rng, basis, inputs, intercept):
    x, y = rng.uniform(1, 4, (300, inputs)), rng.normal(size=300)
    x.flags.writeable = y.flags.writeable = False
    intercept |= basis == bf.Polynomial(0)
    fit = bf.fit(x, y, basis, intercept=intercept)
    design = fit.design(x)
    assert design.shape == (300, len(set(fit.names)))
    dense = dense_fit(design, y)
    assert_allclose(fit.coef, dense.coef, rtol=1e-8)
    assert_allclose(fit.cov, fit.sigma**2 * dense.unit_cov, rtol=1e-7)
    assert_allclose(fit.predict(x[:1]), design[0] @ fit.coef)
    assert {pickle.loads(pickle.dumps(fit.basis))} == {fit.basis}
    assert bf.fit(x[:99], y[:99], fit.basis, intercept=intercept).basis == fit.basis
    halves = [bf.Accumulator(fit.basis, intercept=intercept) for _ in range(2)]
    order = np.tile(
        x[:, 0].argsort(), (700, 1)
    ).T.ravel()  # Sorted, and too long to be kept as rows.
    for half, rows in zip(halves, np.split(order, 2), strict=True):
        half.update(x[rows], y[rows])
    assert_allclose(halves[0].merge(halves[1]).solve().coef, fit.coef, rtol=1e-8)


def columns(basis, x):
    fit = bf.fit(x, np.arange(len(x)), basis, penalty=1.0)
    return fit.design(x)[:, 1:], fit


def test_centres_span_the_data_and_the_width_is_their_spacing():
    x = np.array([2, 3, 7.5, 10])
    distances = (x[:, None] - [2, 4, 6, 8, 10]) / 2
    design, fit = columns(bf.Gaussian(5), x)
    assert fit.basis == bf.Gaussian(centers=[2, 4, 6, 8, 10], width=2)
    assert_allclose(design, np.exp(-(distances**2) / 2))
    assert_allclose(columns(bf.Sigmoid(5), x)[0], expit(distances))
    assert_allclose(
        columns(bf.Sigmoid(centers=[0, 5], width=1e-3), x)[0], [[1, 0], [1, 0], [1, 1], [1, 1]]
    )
    assert columns(bf.Gaussian(3, domain=(0, 20)), x)[1].basis.centers == (0, 10, 20)


def test_radial_gaussians(rng):
    x = rng.normal(size=(200, 2))
    design, _ = columns(bf.Gaussian(centers=[[0, 1], [2, 3]], width=2), x)
    assert_allclose(design[:, 1], np.exp(-np.sum((x - [2, 3]) ** 2, axis=1) / 8))
    assert_allclose(
        columns(bf.Gaussian(6), x * [1e6, 1e-3] + 7)[0], columns(bf.Gaussian(6), x)[0], atol=1e-9
    )


def test_names_and_order():
    table = {"a": [2, 1], "b": [3, 1], "unused": [np.inf, np.nan]}
    for basis, names, first_row in [
        (bf.Polynomial(2).on("a", "b"), ["a", "b", "a^2", "a:b", "b^2"], [2, 3, 4, 6, 9]),
        (bf.Polynomial(2).on(0) * bf.Linear().on("b"), ["a:b", "a^2:b"], [6, 12]),
        (bf.Custom(np.square).on("b") + bf.Linear().on(0), ["square(b)[1]", "a"], [9, 2]),
    ]:
        fit = bf.fit(table, [0, 1], basis, penalty=1)
        assert fit.names == ["Intercept", *names]
        assert fit.design(table)[0].tolist() == [1, *first_row]


def test_a_custom_function_cannot_change_the_input():
    x = np.arange(5.0)
    bf.fit(x, x, bf.Custom(lambda v: np.multiply(v, 2, out=v)))
    assert x.tolist() == [0, 1, 2, 3, 4]
