"""The scikit-learn estimators."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler
from sklearn.utils import estimator_checks

import basisfit as bf
from basisfit.sklearn import BasisFeatures, BasisRegressor

ESTIMATORS = [
    BasisRegressor(),
    BasisRegressor(bf.Polynomial(2), penalty=0.1),
    BasisFeatures(),
    BasisFeatures(bf.Polynomial(2)),
]


@pytest.mark.filterwarnings("ignore::basisfit.BasisfitWarning")
@estimator_checks.parametrize_with_checks(ESTIMATORS)
def test_conventions(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "name",
    [
        "dataframe_column_names_consistency",
        "transformer_get_feature_names_out",
        "transformer_get_feature_names_out_pandas",
        "set_output_transform_pandas",
        "set_output_transform_polars",
    ],
)
def test_names_and_frames(name):
    getattr(estimator_checks, f"check_{name}")("BasisFeatures", BasisFeatures(bf.Spline(3)))


def test_a_penalty_is_ridges_alpha(rng):
    x, y, weights = rng.normal(size=(50, 4)), rng.normal(size=(50, 2)), rng.uniform(size=50)
    for target in (y, y[:, 0]):
        ours, theirs = (
            model.fit(x, target, sample_weight=weights)
            for model in (BasisRegressor(penalty=3), Ridge(3))
        )
        assert_allclose(ours.coef_, theirs.coef_, strict=True)
        assert_allclose(ours.intercept_, theirs.intercept_, strict=True)
        assert_allclose(
            ours.predict(x, return_std=True), [theirs.predict(x), ours.fit_.predictive(x).std]
        )


def test_partial_fit_is_exact(rng):
    x, y = rng.normal(size=(90, 2)), rng.normal(size=90)
    whole = BasisRegressor(bf.Polynomial(3), penalty="auto").fit(x, y + x[:, 0] ** 3)
    for start in ("fit", "partial_fit"):
        model = getattr(BasisRegressor(bf.Polynomial(3), penalty="auto"), start)(
            x[:30], (y + x[:, 0] ** 3)[:30]
        )
        for rows in (slice(30, 31), slice(31, None)):
            model.partial_fit(x[rows], (y + x[:, 0] ** 3)[rows])
        assert_allclose(model.coef_, whole.coef_, rtol=1e-9)


def test_a_grid_search_sets_parts_of_a_basis(rng):
    frame = pd.DataFrame(rng.uniform(-1, 1, (200, 2)), columns=["a", "b"])
    y = frame.a**3 + np.sin(9 * frame.b)
    basis = bf.Polynomial(1).on("a") + bf.Spline(3).on("b")
    pipeline = make_pipeline(StandardScaler().set_output(transform="pandas"), BasisRegressor(basis))
    grid = {"basisregressor__basis__0__degree": [1, 3], "basisregressor__basis__1__n": [3, 20]}
    best = GridSearchCV(pipeline, grid, cv=3).fit(frame, y).best_estimator_[-1]
    assert best.basis == bf.Polynomial(3).on("a") + bf.Spline(20).on("b")
    assert pipeline[-1].basis is basis
    assert (
        BasisFeatures(bf.Polynomial(2)).set_params(basis__degree=4).get_params()["basis__degree"]
        == 4
    )
    with pytest.raises(ValueError, match="no parameter 'order'"):
        best.set_params(basis__0__order=2)


def test_features(rng):
    frame = pd.DataFrame(rng.normal(size=(30, 2)), columns=["a", "b"])
    features = (
        BasisFeatures(bf.Polynomial("auto"))
        .set_output(transform="pandas")
        .fit_transform(frame, frame.a * frame.b)
    )
    assert list(features) == ["a", "b", "a^2", "a:b", "b^2"]
    assert_allclose(features, PolynomialFeatures(2, include_bias=False).fit_transform(frame))


@pytest.mark.filterwarnings("ignore::basisfit.BasisfitWarning")
def test_partial_fit_keeps_rows_until_they_can_be_solved(rng):
    x, y = rng.normal(size=(20, 2)), rng.normal(size=20)
    y += x[:, 0]
    model = BasisRegressor(penalty="auto").partial_fit(x, y, np.zeros(20))
    with pytest.raises(ValueError, match="no rows to fit"):
        model.predict(x)
    for row in range(20):
        model.partial_fit(x[[row]], y[[row]])
    assert_allclose(model.coef_, BasisRegressor(penalty="auto").fit(x, y).coef_, rtol=1e-6)


def test_a_refused_partial_fit_changes_nothing(rng):
    x, y = rng.normal(size=(20, 1)), rng.normal(size=20)
    model = BasisRegressor()
    for n in (20, 40):
        with pytest.raises(bf.BasisfitError, match="penalty is 'bad'"):
            model.set_params(penalty="bad").partial_fit(x, y)
        assert model.set_params(penalty=0.0).partial_fit(x, y).fit_.n == n
    model = BasisRegressor(bf.Polynomial("auto")).fit(x, x[:, 0] + 0.1 * y)
    with pytest.raises(bf.BasisfitError, match="cannot choose again"):
        model.partial_fit(x, y)
    assert model.set_params(basis=model.fit_.basis).partial_fit(x, y).fit_.n == 40
