"""The options, which every interface checks in one way."""

import numpy as np
import pytest

import basisfit as bf

X = np.arange(12.0)
DATA = {"x": X, "y": np.cos(X), "g": X % 2}
VALUES = {
    "noise": "varying",
    "loss": "huber",
    "prior": bf.Prior(),
    "x_std": 0.1,
    "y_std": 0.1,
    "y_cov": np.eye(12),
    "weights": X + 1,
    "cluster": X % 4,
}


@pytest.mark.parametrize(
    "pair",
    [
        *(("noise", other) for other in ("loss", "x_std", "y_cov", "prior")),
        *(("loss", other) for other in ("x_std", "y_cov", "prior")),
        *(("x_std", other) for other in ("y_cov", "weights", "cluster")),
        *(("y_cov", other) for other in ("weights", "y_std", "cluster")),
    ],
    ids="-".join,
)
def test_a_pair_with_no_method_is_refused_by_name(pair):
    options = {name: VALUES[name] for name in pair}
    message = f"{pair[0]}= cannot be combined with {pair[1]}="
    with pytest.raises(bf.BasisfitError, match=message):
        bf.fit(DATA["x"], DATA["y"], **options)
    with pytest.raises(bf.BasisfitError, match=message):
        bf.lm("y ~ x", DATA, **options)
    with pytest.raises(bf.BasisfitError, match=message):
        bf.lm_by("y ~ x", DATA, "g", **options)


@pytest.mark.parametrize(
    ("name", "value"),
    [("noise", "ar2"), ("noise", ["ar1", "ar1"]), ("noise", []), ("loss", "l1"), ("loss", 0.9)],
)
def test_an_unknown_value_is_refused_with_the_known_ones(name, value):
    with pytest.raises(bf.BasisfitError, match=f"{name} is .*; give "):
        bf.fit(DATA["x"], DATA["y"], **{name: value})


def test_the_defaults_written_out_change_nothing():
    plain = bf.fit(DATA["x"], DATA["y"])
    spelled = bf.fit(DATA["x"], DATA["y"], noise="constant", loss="squared")
    assert (plain.coef == spelled.coef).all()
