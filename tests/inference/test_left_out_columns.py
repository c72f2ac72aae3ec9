"""A question needs only the columns that its answer depends on."""

import numpy as np
import pandas as pd
import pytest

import basisfit as bf

REST = {"z": -3.0, "size": 7.0, "kind": "q", "date": "2020-03-01"}


@pytest.fixture
def table(rng):
    x, z, e = rng.normal(size=(3, 200))
    g = rng.choice(["a", "b", "c"], 200)
    more = {"size": rng.uniform(1, 9, 200), "kind": rng.choice(["p", "q"], 200)}
    dates = pd.date_range("2020-01-01", periods=200)
    y = np.sin(x) * (1 + (g == "b")) + z + e / 3
    return pd.DataFrame({"x": x, "z": z - 3, "g": g, "date": dates, "y": y} | more)


@pytest.mark.parametrize("terms", ["x * g", "s(x):g", "poly(x, 2) + g", "exp(x) + g"])
def test_the_answers_are_those_of_whole_rows(table, terms):
    fit = bf.lm(f"y ~ z + {terms} + s(log(size)) + kind + date + C(month(date))", table)
    a = {"x": [0.0, 1.0], "g": "b"}
    b = {"x": 0.5, "g": "a"}
    pairs = [
        (fit.difference(a, b), fit.difference(a | REST, b | REST)),
        (fit.derivative(a, "x"), fit.derivative(a | REST, "x")),
        (fit.derivative(a, "x", average=True), fit.derivative(a | REST, "x", average=True)),
    ]
    for short, whole in pairs:
        np.testing.assert_allclose([short.value, short.stderr], [whole.value, whole.stderr])


def test_a_difference_of_levels_is_their_coefficient(table):
    fit = bf.lm("y ~ s(x) + z + kind", table)
    found = fit.difference({"kind": "q"}, {"kind": "p"})
    place = fit.names.index("kind[q]")
    np.testing.assert_allclose([*found.value, *found.stderr], [fit.coef[place], fit.stderr[place]])


def test_what_matters_is_still_asked_for(table):
    fit = bf.lm("y ~ x * g + z + kind", table)
    with pytest.raises(bf.BasisfitError, match="no column 'g'"):
        fit.derivative({"x": [1.0]}, "x")
    with pytest.raises(bf.BasisfitError, match="no column 'x'"):
        fit.difference({"g": "b"}, {"g": "a"})
    with pytest.raises(bf.BasisfitError, match="no column 'kind'"):
        fit.difference({"z": -3.0, "kind": "p"}, {"z": -2.0})
    with pytest.raises(bf.BasisfitError, match="no column"):
        fit.difference({"z": -3.0, "knid": "p"}, {"z": -3.0, "knid": "q"})


def test_every_lacking_column_is_named_at_once(table):
    with pytest.raises(bf.BasisfitError, match=r"lacks 'z', 'kind', 'g'.*population's mean"):
        bf.lm("y ~ x + z + kind + (1 | g)", table).predict({"x": [1.0]})
