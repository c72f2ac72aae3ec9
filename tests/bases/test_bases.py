"""One contract for every basis, and each one's formula."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import dense_fit
from scipy.special import expit

import basisfit as bf
from basisfit.model.derivatives import column_derivatives
from basisfit.model.design import Design
from basisfit.model.model import model_of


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
    # Sorted, and too long to be kept as rows.
    order = np.tile(x[:, 0].argsort(), (700, 1)).T.ravel()
    for half, rows in zip(halves, np.split(order, 2), strict=True):
        half.update(x[rows], y[rows])
    assert_allclose(halves[0].merge(halves[1]).solve().coef, fit.coef, rtol=1e-8)


@pytest.mark.parametrize("wrt", [0, 1])
@pytest.mark.parametrize(
    "basis",
    [*BASES, bf.Gaussian(3).on(0) * bf.Fourier(1, 5).on(0), bf.Gaussian(3).on(0, 0)],
    ids=lambda basis: repr(basis).split(" at 0x")[0],
)
def test_derivatives_match_those_of_a_local_interpolant(rng, basis, wrt):
    x = rng.uniform(1, 4, (300, 2))
    fit = bf.fit(x, rng.normal(size=300), basis, penalty=1.0)
    model = model_of(fit.basis, ("x0", "x1"), True)
    used = [("x0", "x1").index(name) for name in model.inputs]
    if wrt not in used:
        return
    placed = Design.placed_on(model, x[:, used], None)
    offsets = 0.1 * np.polynomial.chebyshev.chebpts1(14)
    for point in np.array([[1.3, 2.2], [3.6, 3.4], [0.7, 4.3]]):  # Clear of the knots.
        nearby = point + np.outer(offsets, np.eye(2)[wrt])
        for design in (Design.raw(model), placed):
            values = design.columns(nearby[:, used])
            powers = np.polynomial.polynomial.polyfit(offsets, values, 13)
            for order, factorial in [(1, 1), (2, 2), (3, 6)]:
                found = column_derivatives(design, point[None, used], used.index(wrt), order)
                assert_allclose(found[0], factorial * powers[order], atol=10.0 ** (order - 10))


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize(("origin", "unit"), [(0, 1), (0, 1e-6), (0, 1e9), (2000, 1), (1e6, 10)])
@pytest.mark.parametrize(
    "make",
    [
        lambda at, unit: bf.Gaussian(centers=[at, at + 2 * unit], width=unit / 2),
        lambda at, unit: bf.Sigmoid(centers=[at, at + 2 * unit], width=unit / 2),
        lambda at, unit: bf.Fourier(3, period=4 * unit),
    ],
)
def test_central_differences_find_any_scale(make, origin, unit, order):
    basis = make(origin, unit)
    x = origin + unit * np.linspace(-3, 3, 61)[:, None]
    exact = basis.derivative(x, order=order)
    found = bf.Custom(basis.values, count=basis.size).derivative(x, order=order)
    assert_allclose(found, exact, rtol=0, atol=1e-8 * np.abs(exact).max())


@pytest.mark.parametrize(
    ("function", "order", "x", "expected"),
    [
        (np.log, 1, [1e-5, 1, 1e8], [1e5, 1, 1e-8]),
        (lambda x: 1 - np.cos(x), 2, [0, 1e-17], [1, 1]),
        (lambda x: np.exp(x) - 1, 1, [0, 1e-3, np.nan], np.exp([0, 1e-3, np.nan])),
        (lambda x: np.maximum(x - 1, 0), 1, [0.999, 1.001], [0, 1]),
        (lambda x: x + np.exp(-((x - 999) ** 2)), 1, [1000], [1 - 2 / np.e]),
    ],
)
def test_central_differences_of_awkward_functions(function, order, x, expected):
    found = bf.Custom(function, count=1).derivative(np.array(x)[:, None], order=order)
    assert_allclose(found[:, 0], expected, rtol=1e-8)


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
