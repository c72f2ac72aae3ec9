"""The formula language, on frames."""

import datetime
from contextlib import suppress

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import basisfit as bf
from basisfit.formula.syntax import parse

_rng = np.random.default_rng(0)
DATA = pd.DataFrame(
    {name: _rng.uniform(1, 3, 90) for name in "abcy"}
    | {
        "g": _rng.choice(["p", "q", "r"], 90),
        "h": _rng.choice(["u", "v"], 90),
        "k": _rng.choice([2, 10, 30], 90),
    }
)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        *(
            (same, same)
            for same in (
                *(
                    "y ~ a*b*c",
                    "y ~ a*b - a",
                    "y ~ a + b - 1",
                    "y ~ 0 + g",
                    "y ~ g*h",
                    "y ~ g:h",
                    "y ~ g:h - 1",
                ),
                *(
                    "y ~ g + g:a",
                    "y ~ a + a:g",
                    "y ~ a:g",
                    "y ~ g + h - 1",
                    "y ~ (a + b):g + g",
                    "y ~ g*h*a",
                ),
                *("y ~ C(k)", "y ~ 1", "y ~ g + g:h", "y ~ I(a/b - 2*c)", "y ~ a - 1 + 1"),
            )
        ),
        ("y ~ a + a^2 + b**3", "y ~ a + I(a**2) + I(b**3)"),
        ("y ~ poly(a, 2):h + h", "y ~ (a + I(a**2)):h + h"),
        ("y ~ I(-a^2^0.5) + I((a + b)^2)", "y ~ I(-a**2**0.5) + I((a + b)**2)"),
        (
            "log(y) ~ sqrt(a) + exp(-b) + log10(abs(c)) + sin(a):cos(b)",
            "np.log(y) ~ np.sqrt(a) + np.exp(-b) + np.log10(c) + np.sin(a):np.cos(b)",
        ),
        ("y ~ . - k - h", "y ~ a + b + c + g"),
    ],
)
def test_against_statsmodels(ours, theirs):
    fit, expected = bf.lm(ours, DATA), smf.ols(theirs, DATA).fit()
    assert_allclose(np.sort(fit.coef), np.sort(expected.params), rtol=1e-8)
    assert_allclose(np.sort(fit.stderr), np.sort(expected.bse), rtol=1e-8)
    assert_allclose(fit.predict(DATA[5:7]), expected.fittedvalues[5:7])


def test_terms_keep_their_order_and_levels_sort_as_in_r():
    assert bf.lm("y ~ b:g + C(k) + b + h:g + h + g", DATA).names == [
        *("Intercept", "b:g[q]", "b:g[r]", "k[10]", "k[30]", "b"),
        *("h[v]:g[q]", "h[v]:g[r]", "h[v]", "g[q]", "g[r]"),
    ]
    data = {"g": ["b", "C", "a", "b"], "y": [1, 2, 3, 4]}
    assert bf.lm("y ~ g", data).names[1:] == ["g[b]", "g[C]"]
    for declared in (
        pd.Categorical(data["g"], ["b", "unused", "a", "C"]),
        pl.Series(data["g"], dtype=pl.Enum(["b", "a", "C"])),
    ):
        assert bf.lm("y ~ g", data | {"g": declared}).names[1:] == ["g[a]", "g[C]"]


def test_several_targets_and_quoted_names():
    data = DATA.rename(columns={"a": "my `a` (m/s)"})
    fit = bf.lm("y + log(c) ~ `my ``a`` (m/s)`", data)
    assert (fit.targets, fit.names[1]) == (["y", "log(c)"], "my `a` (m/s)")
    assert_allclose(fit.coef, bf.fit(DATA.a, np.column_stack([DATA.y, np.log(DATA.c)])).coef)
    assert "on the scale of log(c)" in str(fit)


@pytest.mark.parametrize(
    "convert",
    [
        pl.from_pandas,
        pa.Table.from_pandas,
        lambda d: pl.from_pandas(d).lazy(),
        lambda d: d.to_dict("list"),
        pd.DataFrame.convert_dtypes,
        lambda d: d.astype(object),
        lambda d: d.convert_dtypes(dtype_backend="pyarrow"),
    ],
)
def test_every_kind_of_table_gives_the_same_fit(convert):
    data = DATA.assign(
        day=pd.date_range("2024-03-01", periods=90, freq="7h", tz="Europe/Paris"),
        flag=DATA.a > 2,
        junk=None,
    )
    data.loc[3, "g"], data.loc[5, "a"], data.loc[7, "day"] = None, np.nan, pd.NaT
    with pytest.warns(bf.BasisfitWarning, match="Dropped 3 rows"):
        fit, expected = (
            bf.lm("y ~ s(a, 5) + g + C(k) + day + flag", each) for each in (convert(data), data)
        )
    assert fit.names == expected.names
    assert_allclose(fit.coef, expected.coef, rtol=1e-9)
    assert np.flatnonzero(np.isnan(fit.predict(convert(data)))).tolist() == [3, 5, 7]


def test_a_rows_prediction_never_depends_on_its_neighbours():
    fit = bf.lm("y ~ spline(a, 4):h + gaussian(b, 3) + C(k) + s(c)", DATA)
    alone = [fit.predict(DATA[row : row + 1])[0] for row in range(9)]
    assert_allclose(alone, fit.predict(DATA)[:9])
    assert_allclose(fit.predict(DATA.assign(k=DATA.k.astype(float).astype(str))), fit.predict(DATA))


def test_unseen_levels():
    data = {"g": list("aabbc"), "y": [1, 2, 3, 4, 9], "w": [1, 1, 1, 1, 0]}
    fit = bf.lm("y ~ .", data, weights="w")
    assert fit.names == ["Intercept", "g[b]"]
    assert np.isnan(fit.predict(data)[4])
    with pytest.raises(
        bf.BasisfitError, match=r"'g' has the level 'd' at row 4.*levels are 'a', 'b'"
    ):
        fit.predict({"g": list("aabbd")})


@pytest.mark.parametrize(
    "spell",
    [str, np.datetime64, pd.Timestamp, lambda day: day, lambda day: day.strftime("%b %d, %Y")],
)
def test_dates_are_days(spell):
    days = [spell(datetime.date(2024, 1, 1) + datetime.timedelta(i)) for i in range(11)]
    fit = bf.lm("y ~ day", {"day": days[:10], "y": 5 + 2 * np.arange(10)})
    assert fit.coef.tolist() == [5, 2]
    assert_allclose([fit.predict({"day": days[10:]}), fit.predict({"day": ["2024-01-11"]})], 25)
    assert "days since 2024-01-01" in str(fit)


def test_time_zones():
    fit = bf.lm("y ~ t", {"t": ["2024-01-01T00:00Z", "2024-01-02T06:00+06:00"], "y": [0, 24]})
    assert_allclose(
        fit.predict(pd.DataFrame({"t": [pd.Timestamp("2024-01-01 10:00", tz="Asia/Tokyo")]})), 1
    )
    with pytest.raises(bf.BasisfitError, match="no time zone"):
        fit.predict({"t": ["2024-01-01 10:00"]})


def test_a_marker_among_numbers_is_missing():
    data = pd.DataFrame({"x": [*map(str, range(11)), "?"], "y": range(12)})
    with pytest.warns(bf.BasisfitWarning, match="Dropped 1 row"):
        assert bf.lm("y ~ x", data).names == ["Intercept", "x"]
    assert bf.lm("y ~ x", {"x": ["NA", "EU", "NA"], "y": [1, 2, 3]}).names[1] == "x[NA]"


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ a + bb", r"Did you mean 'b'\?.*\n    y ~ a \+ bb\n {12}\^"),
        ("y ~ a b", r"backticks.*\n.*\n {10}\^"),
        ("y + a", "needs a ~"),
        ("y ~ (a", "ends too soon"),
        ("y ~ a/b", r"write I\(a / b\)"),
        ("y ~ (a + 1)^2", "For the power"),
        ("y ~ poly(g, 2)", "'g' holds text"),
        ("g ~ a", "'g' holds text"),
        ("y ~ poly(a, 2.5)", "degree is 2.5"),
        ("y ~ fourier(a, 2)", "argument is missing"),
        ("y ~ fourier(a, 2, period='1y')", "needs a column of dates"),
        ("y ~ log(a - 2)", r"log\(a - 2\) is not a finite number at row \d+.*a - 2 is -"),
        ("y ~ y + a", "both a target and an input"),
        ("y ~ __import__('os')", "no function"),
        ("y ~ " + "I(" * 60 + "a" + ")" * 60, "nested more than 50"),
        ("y ~ " + "a + " * 30_000 + "a", "limit is 100,000"),
        (
            "y ~ " + "*".join(f"(a^{i} + b^{i} + c^{i} + I(a + {i}))" for i in range(8)),
            "limit is 20,000",
        ),
    ],
    ids=lambda text: text[:30],
)
def test_refusals(formula, message):
    with pytest.raises(bf.BasisfitError, match=message):
        bf.lm(formula, DATA)


def test_the_limit_on_levels():
    with pytest.raises(bf.BasisfitError, match="more than 5,000 levels"):
        bf.lm("y ~ C(y2)", {"y": np.arange(6000), "y2": np.arange(6000)})


ATOMS = st.sampled_from([*"abcgkhy.0123", "auto", "2.5", "1e999", "`a`", "'1y'", "nope"])
CALLS = st.sampled_from(
    ["poly", "s", "spline", "gaussian", "sigmoid", "fourier", "C", "I", "log", "exp"]
)
EXPRESSIONS = st.recursive(
    ATOMS,
    lambda inner: st.one_of(
        st.tuples(inner, st.sampled_from([*"+-*:/^", "**"]), inner).map("".join),
        inner.map("({})".format),
        inner.map("-{}".format),
        st.builds(
            "{}({})".format,
            CALLS,
            st.lists(
                inner
                | st.builds(
                    "{}={}".format, st.sampled_from(["n", "degree", "width", "period"]), inner
                ),
                max_size=3,
            ).map(",".join),
        ),
    ),
    max_leaves=6,
)


@pytest.mark.filterwarnings("ignore::basisfit.BasisfitWarning")
@settings(max_examples=600)
@given(
    st.one_of(
        EXPRESSIONS.map("y ~ {}".format),
        st.builds("{} ~ {}".format, EXPRESSIONS, EXPRESSIONS),
        st.text("yab~+()`,.1 \n\0é", max_size=12),
    )
)
def test_only_basisfit_errors_come_out(formula):
    with suppress(bf.BasisfitError):
        for side in parse(formula).children:
            assert parse(str(side), "sum") == side
        fit = bf.lm(formula, DATA)
        assert len(fit.interval(DATA)[0]) == 90
        assert formula.strip() in str(fit)


@pytest.mark.parametrize("other", ["LAB", "lab.", "\uff4cab"])
def test_levels_that_look_alike_stay_apart_with_a_warning(other):
    data = {"g": ["lab", "lab", other, other], "y": [1, 2, 5, 8]}
    with pytest.warns(bf.BasisfitWarning, match="count as different levels"):
        fit = bf.lm("y ~ g", data)
    assert_allclose(fit.predict(data), [1.5, 1.5, 6.5, 6.5])
