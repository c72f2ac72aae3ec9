"""Folds beside other options, against refitting without each fold."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import basisfit as bf
from basisfit.solve.choice.folds import _deal

pytestmark = pytest.mark.filterwarnings("ignore:The best penalty")

FOLDS = bf.KFold(3)
PENALTIES = [3.0, 3000.0]
COUNTS = [90, 1500]  # The folds of many rows are merged, in place of another pass.


def rows(count):
    rng = np.random.default_rng(count)
    x = rng.lognormal(size=(count, 3)) + np.array([0, 2000, 0])
    y = x @ [1, 0.5, 0] + rng.standard_t(3, count)
    return x, y, 10 ** rng.uniform(-1, 1, count)


def refitted_rms(x, y, weights, folds, *basis, **options):
    squares = 0.0
    for out in folds == np.unique(folds)[:, None]:
        fit = bf.fit(x[~out], y[~out], *basis, weights=weights[~out], **options)
        squares += weights[out] @ fit.residuals(x[out], y[out]) ** 2
    return np.sqrt(squares / weights.sum())


@pytest.mark.filterwarnings("ignore:Dropped")
@pytest.mark.parametrize("count", COUNTS)
def test_rows_that_are_left_out_belong_to_no_fold(count):
    x, y, weights = rows(count)
    x[::7, 1] = np.nan
    weights[::5] = 0.0
    used = (weights > 0) & ~np.isnan(x[:, 1])
    fit = bf.fit(x, y, weights=weights, penalty=PENALTIES, criterion=FOLDS)
    folds = _deal(0, used.sum(), FOLDS)
    for penalty, candidate in zip(PENALTIES, fit.selection, strict=True):
        expected = refitted_rms(x[used], y[used], weights[used], folds, penalty=penalty)
        assert candidate.held_out_rms == pytest.approx(expected, rel=1e-10)
    direct = bf.fit(x, y, weights=weights, penalty=fit.penalty)
    assert (fit.n, fit.n_dropped) == (direct.n, direct.n_dropped)
    assert_allclose([fit.coef, fit.stderr], [direct.coef, direct.stderr], rtol=1e-10)


@pytest.mark.parametrize("count", COUNTS)
def test_a_lasso_on_merged_folds_is_the_plain_one_at_its_alpha(count):
    x, y, weights = rows(count)
    fit = bf.fit(x, y, weights=weights, penalty=bf.Lasso(), criterion=FOLDS)
    centred = x - np.average(x, axis=0, weights=weights)
    scales = np.sqrt(np.average(centred**2, axis=0, weights=weights))
    direct = bf.fit(x / scales, y, weights=weights, penalty=bf.Lasso(fit.penalty))
    assert_allclose(fit.coef * [1, *scales], direct.coef, rtol=1e-8)


@pytest.mark.parametrize("count", COUNTS)
def test_each_fold_is_fitted_through_the_fixed_points(count):
    """A line through a point off the rows fits badly, which only such folds can show."""
    rng = np.random.default_rng(1)
    x = rng.uniform(1, 2, count)
    y = 3 + x + 0.05 * rng.normal(size=count)
    ones = np.ones(count)
    options = {"through": (0, 0), "noise": "constant"}
    folds = _deal(0, count, FOLDS)
    fit = bf.fit(x, y, bf.Polynomial("auto"), criterion=FOLDS, **options)
    assert np.std(fit.residuals(x, y)) < 0.06
    for degree in (1, 2, 3):
        expected = refitted_rms(x, y, ones, folds, bf.Polynomial(degree), **options)
        assert list(fit.selection)[degree].held_out_rms == pytest.approx(expected, rel=0.01)
    fit = bf.fit(x, y, bf.Polynomial(2), penalty=PENALTIES, criterion=FOLDS, **options)
    for penalty, candidate in zip(PENALTIES, fit.selection, strict=True):
        expected = refitted_rms(x, y, ones, folds, bf.Polynomial(2), penalty=penalty, **options)
        assert candidate.held_out_rms == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize("count", COUNTS)
def test_a_robust_fit_chosen_by_folds_is_the_plain_one_at_its_penalty(count):
    x, y, weights = rows(count)
    options = {"weights": weights, "loss": "huber"}
    fit = bf.fit(x, y, penalty=PENALTIES, criterion=FOLDS, **options)
    assert_allclose(fit.coef, bf.fit(x, y, penalty=fit.penalty, **options).coef, rtol=1e-5)


@pytest.mark.parametrize(
    ("formula", "noise"), [("y ~ x | g", None), ("y ~ x + (1 | g)", None), ("y ~ x", "ar1")]
)
def test_folds_of_rows_that_depend_on_each_other_are_refused(formula, noise):
    x, y, _ = rows(COUNTS[-1])
    data = {"x": x[:, 0], "y": y, "g": np.arange(len(y)) % 9}
    with pytest.raises(bf.BasisfitError, match="'3-fold'"):
        bf.lm(formula, data, penalty=PENALTIES, criterion=FOLDS, noise=noise)
