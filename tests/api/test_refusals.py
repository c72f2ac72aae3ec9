"""Bad input gets an error that names the cause."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

import basisfit as bf

x = np.arange(6.0)
fit = bf.fit({"a": x, "b": x**2}, np.sin(x))

REFUSALS = {
    "empty": lambda: bf.fit([], []),
    "y has 5 rows but x has 6": lambda: bf.fit(x, x[:5]),
    "weights has 2 rows": lambda: bf.fit(x, x, weights=[1, 2]),
    "'weights' is -1.0 at row 0": lambda: bf.fit(x, x, weights=x - 1),
    "'weights' is inf at row 5": lambda: bf.fit(x, x, weights=[1] * 5 + [np.inf]),
    "'y_std' is 0.0 at row 0": lambda: bf.fit(x, x, y_std=x),
    "'y_std' is -2.0": lambda: bf.fit(x, x, y_std=-2),
    "Both weights and y_std": lambda: bf.fit(x, x, weights=x, y_std=x),
    "'x1' is inf at row 1": lambda: bf.fit([[0, 1], [1, np.inf]], [1, 2]),
    "'y' is -inf at row 1": lambda: bf.fit([0, 1], [1, -np.inf], weights=[1, 0]),
    "'x' is nan at row 2": lambda: bf.fit([0, 1, None], [1, 2, 3], missing="raise"),
    "2 have a missing value": lambda: bf.fit([np.nan, 1], [1, np.nan]),
    "weight above zero": lambda: bf.fit(x, x, bf.Gaussian(2), weights=0 * x),
    "x is complex": lambda: bf.fit(x + 1j, x),
    "y is sparse": lambda: bf.fit(x, scipy.sparse.eye(6)),
    "use bf.lm": lambda: bf.fit(["a", "b"], [1, 2]),
    "'g' holds": lambda: bf.fit(pd.DataFrame({"g": ["a", "b"]}), [1, 2]),
    "rows of equal length": lambda: bf.fit([[1, 2], [3]], [1, 2]),
    r"shape \(6, 1, 1\)": lambda: bf.fit(x[:, None, None], x),
    "named 'a'": lambda: bf.fit(pd.DataFrame([[1, 2]], columns=["a", "a"]), [1]),
    "75,394,027,565 columns": lambda: bf.fit(np.ones((3, 50)), x[:3], bf.Polynomial(10)),
    "tensor product has 1,000,000": lambda: bf.fit(x, x, bf.Gaussian(1000) * bf.Sigmoid(1000)),
    "limit is 3.2 GB": lambda: bf.fit(np.arange(1e5), np.arange(1e5), bf.Gaussian(30_000)),
    "no columns": lambda: bf.fit(x, x, bf.Polynomial(0), intercept=False),
    "degree is 2.5": lambda: bf.Polynomial(2.5),
    "width is 0": lambda: bf.Gaussian(3, width=0),
    "needs a count": lambda: bf.Sigmoid(),
    "in every row": lambda: bf.fit(0 * x, x, bf.Gaussian(3)),
    "centers has shape": lambda: bf.fit(x, x, bf.Gaussian(centers=[[1, 2], [3, 4]])),
    "basis is 3": lambda: bf.fit(x, x, 3),
    "combines two bases": lambda: bf.Linear() + 1,
    "past the last input": lambda: bf.fit(x, x, bf.Linear().on(1)),
    "Did you mean 'temp'": lambda: bf.fit({"temp": x}, x, bf.Linear().on("tmp")),
    "penalty is -1": lambda: bf.fit(x, x, penalty=-1),
    "missing is 'fill'": lambda: bf.fit(x, x, missing="fill"),
    r"'log\(x\)\[1\]' is not finite where x = 0": lambda: bf.fit(x, x, bf.Custom(np.log)),
    "returned float64 values of shape": lambda: bf.fit(x, x, bf.Custom(lambda v: np.array([v, v]))),
    "different blocks": lambda: bf.fit(x, x, bf.Custom(lambda v: v - v.mean())),
    "Rescale y": lambda: bf.fit(x, 1e200 * np.sin(x)),
    "no column 'b'": lambda: fit.predict({"a": x}),
    "x has 3 columns but the model has 2": lambda: fit.predict(np.ones((4, 3))),
    "level is 95": lambda: fit.interval([1, 1], 95),
    "kind is 'both'": lambda: fit.interval([1, 1], kind="both"),
    "y is missing": lambda: fit.residuals([1, 1]),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_refusal(message):
    with pytest.raises(bf.BasisfitError, match=message):
        REFUSALS[message]()


@pytest.mark.parametrize(
    "values",
    [
        [0, 1, None, 3],
        [Decimal(0), Decimal(1), Decimal("NaN"), Decimal(3)],
        np.ma.masked_equal([0, 1, -9, 3], -9),
        np.array([0, 1, np.nan, 3], np.float16),
        pd.Series([0, 1, None, 3], dtype="Int64"),
        pd.Series([0, 1, pd.NA, 3], dtype=object),
        pl.Series([0, 1, None, 3]),
        pl.DataFrame({"t": [0, 1, None, 3]}),
        pa.table({"t": [0, 1, None, 3]}),
    ],
)
def test_each_kind_of_missing_value_is_dropped(values):
    with pytest.warns(bf.BasisfitWarning, match="Dropped 1 row"):
        assert_allclose(bf.fit(values, (1, 3, 99, 7)).coef, [1, 2])


def test_a_target_is_not_offered_as_a_category():
    data = {"x": [1, 2, 3], "y": ["3.5 kg", "4.5 kg", "6 kg"]}
    with pytest.raises(bf.BasisfitError, match=r"Remove that to fit them as numbers\.$"):
        bf.lm("y ~ x", data)
    with pytest.raises(bf.BasisfitError, match=r"or write C\(y\)"):
        bf.lm("x ~ y", data)


@pytest.mark.parametrize(
    ("message", "call"),
    [
        ("nothing for it to choose", lambda x: bf.fit(x, x, criterion="loo")),
        ("nothing for it to choose", lambda x: bf.fit(x, x, penalty=1, criterion=bf.KFold(2))),
        ("nothing for it", lambda x: bf.lm_by("y ~ 1", {"y": x, "g": 0 * x}, "g", criterion="bic")),
        ("nothing for it", lambda x: bf.Accumulator().update(x, x).solve(criterion="gcv")),
        ("no penalty", lambda x: bf.lm("y ~ 1", {"y": x}, penalize_intercept=True)),
        (
            "no intercept",
            lambda x: bf.fit(x, x, intercept=False, penalty=1, penalize_intercept=True),
        ),
        ("no functions to spread", lambda x: bf.Accumulator(bf.Polynomial(2), domain=(0, 1))),
        ("is of the curve", lambda x: bf.fit(x, x).interval(x, kind="mean", y_std=1)),
    ],
)
def test_no_option_is_ignored(message, call):
    with pytest.raises(bf.BasisfitError, match=message):
        call(np.arange(9.0))
