"""Small inputs that other tools get wrong, through each interface."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from reference import wobble

import basisfit as bf

i = np.arange(20.0)


@pytest.fixture(params=["arrays", "frame", "stream", "formula", "file"])
def fitter(request, tmp_path):
    """Fits named columns, all linear, or a polynomial of the one column."""

    def fit(columns, y, degree=1, weights=None, **options):
        basis, frame = bf.Polynomial(degree), pd.DataFrame(columns)
        if request.param == "arrays":
            return bf.fit(columns, y, basis, weights=weights, **options)
        if request.param == "frame":
            return bf.fit(frame, pd.Series(y), basis, weights=weights, **options)
        if request.param == "stream":
            stream = bf.Accumulator(basis, intercept=options.pop("intercept", True))
            for row in range(len(y)):
                one = slice(row, row + 1)
                stream.update(frame[one], y[one], None if weights is None else weights[one])
            return stream.solve(**options)
        data = pl.DataFrame({**columns, "y": y} | ({} if weights is None else {"w": weights}))
        if request.param == "file":
            data.write_csv(tmp_path / "data.csv")
            data = tmp_path / "data.csv"
        formula = f"y ~ poly({', '.join(columns)}, {degree})"
        return bf.lm(formula, data, weights=None if weights is None else "w", **options)

    return fit


def test_scale_is_not_lost_rank(fitter):
    fit = fitter({"a": 1e7 * i, "b": wobble(20)}, 5 + i + 3 * wobble(20))
    assert_allclose(fit.coef, [5, 1e-7, 3], rtol=1e-15)


def test_offset_is_not_lost_rank(fitter):
    x = np.arange(2000.0, 2021)
    fit = fitter({"x": x}, (x - 2010) ** 3, 3)
    assert fit.coef.tolist() == [-8120601000, 12120300, -6030, 1]
    assert_allclose(fit.predict({"x": x}), (x - 2010) ** 3, rtol=0, atol=1e-10)
    assert fitter({"x": 1.7e9 + i}, 10 + 2 * i).coef.tolist() == [-3399999990, 2]


def test_offset_is_not_lost_rank_in_products_or_custom_columns():
    a, b = 1.7e9 + i, 3e8 + wobble(20)
    y = i * wobble(20) + i**2
    new = {"a": 1.7e9 + 5, "b": 3e8 + 2}
    assert_allclose(
        bf.lm("y ~ a*b + a^2", {"a": a, "b": b, "y": y}).predict({k: [v] for k, v in new.items()}),
        35,
    )
    assert bf.fit(i, 2 * i, bf.Custom(lambda x: x + 1e15)).coef.tolist() == [-2e15, 2]


def test_arithmetic_is_not_in_the_inputs_type(fitter):
    x = np.arange(1000, 8001, 1000, dtype=np.int32)
    assert fitter({"x": x}, x.astype(float) ** 3, 3).coef.tolist() == [0, 0, 0, 1]


def test_dependent_columns(fitter):
    a = np.repeat([1.0, 0.0], 8)
    with pytest.warns(bf.BasisfitWarning, match="'Intercept', 'a', 'b'"):
        fit = fitter({"a": a, "b": 1 - a}, 10 + wobble(16))
    assert_allclose(fit.predict({"a": a, "b": 1 - a}), 10)
    assert_allclose(fit.coef, [10, 0, 0], atol=1e-14)
    assert np.isnan(fit.stderr).all()
    assert (fit.rank, fit.dof) == (2, 14)
    with pytest.warns(bf.BasisfitWarning, match="do not determine the prediction for 1 row"):
        lower, _ = fit.interval({"a": [1, 1], "b": [0, 1]})
    assert np.isnan(lower).tolist() == [False, True]


def test_constant_column(fitter):
    with pytest.warns(bf.BasisfitWarning, match="'steady'"):
        fit = fitter({"x": i, "steady": np.full(20, 0.1)}, 1 + 2 * i + wobble(20))
    assert_allclose(fit.coef, [1, 2, 0])
    assert np.isnan(fit.stderr).tolist() == [True, False, True]


def test_zero_weights(fitter):
    x = np.arange(40.0)
    fit = fitter({"x": x}, np.where(x < 8, 1 + 2 * x + wobble(40), 987), weights=(x < 8) * 1.0)
    assert_allclose([*fit.coef, fit.dof, fit.stderr[1]], [1, 2, 6, 0.17817416])


def test_meaning_of_weights(fitter):
    fit = fitter({"x": i[:4]}, np.array([0, 0, 0, 6.0]), weights=np.array([1, 1, 1, 4.0]))
    assert_allclose(fit.coef[1], 2.32258065)


def test_the_intercept_is_not_shrunk(fitter):
    x = np.arange(8) - 3.5
    assert_allclose(fitter({"x": x}, 1000 + 2 * x, penalty=42).coef, [1000, 1], rtol=1e-14)


def test_coefficients_are_of_the_users_variable(fitter):
    x = i[:11]
    assert fitter({"x": x}, 1 + 2 * x + 3 * x**2, 2).coef.tolist() == [1, 2, 3]


def test_r2_conventions(fitter):
    fit = fitter({"x": i[1:9]}, 100 + wobble(8), intercept=False)
    assert fit.r2 == pytest.approx(0.79404, abs=1e-5)
    assert "Uncentred" in str(fit)
    assert np.isnan(fitter({"x": i[:7]}, np.full(7, 0.1)).r2)


def test_columns_reordered_at_prediction(fitter):
    fit = fitter({"a": i[:8], "b": wobble(8)}, i[:8] + 100 * wobble(8))
    assert_allclose(fit.predict(pd.DataFrame({"b": [1], "note": ["unused"], "a": [5]})), 105)


def test_prediction_does_not_depend_on_its_batch(fitter):
    assert_allclose(fitter({"x": i[:8]}, 1 + 2 * i[:8]).predict({"x": [5]}), 11)


def test_missing_values(fitter):
    y = np.where(i[:8] == 3, np.nan, 1 + 2 * i[:8])
    with pytest.warns(bf.BasisfitWarning, match="Dropped 1 row of 8") as caught:
        fit = fitter({"x": i[:8]}, y)
    assert [warning.filename for warning in caught] == [__file__]
    assert (fit.coef.tolist(), fit.n, fit.n_dropped) == ([1, 2], 7, 1)
    assert_allclose(fit.predict({"x": [1, np.nan, 3]}), [3, np.nan, 7])


def test_a_level_without_a_slope_leaves_the_others_determined_far_from_the_origin(rng):
    level = np.arange(60) % 5
    t = 1.7e9 + 1e3 * np.where(level == 3, 0.5, rng.normal(size=60))
    with pytest.warns(bf.BasisfitWarning, match="cannot determine"):
        fit = bf.lm("y ~ 0 + t*C(m)", {"m": level, "t": t, "y": rng.normal(size=60)})
    assert list(np.isnan(fit.stderr)) == ["[3]" in name for name in fit.names]
