"""Knots, baselines, crossing, functions, comparisons and the parts of dates."""

import io
import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from click.testing import CliRunner
from formula.additions import TABLE
from numpy.testing import assert_allclose

import basisfit as bf
from basisfit.cli import main
from basisfit.formula.arithmetic import FUNCTIONS
from basisfit.formula.calculus import JETS

# From R's lm(): the number of coefficients, the last of them, the rss, and the eighth row's mean
# with its lower limit. There the terms are bs(), relevel(), pmin(), pmax() and as.POSIXlt()'s fields.
FROM_R = {
    "y ~ spline(x, knots=[0, 6, 10], degree=1)": (
        3,
        -1.0648049238,
        88.839412421,
        3.2046761662,
        2.6074140332,
    ),
    "y ~ spline(x, knots=[3, 6]) + z": (7, 0.7960572817, 9.9517849405, 4.3764022916, 4.1341358723),
    'y ~ C(g, ref="b") * x': (6, 0.054899097787, 86.900643684, 3.4868530157, 2.9069563139),
    "y ~ x + C(w, ref=3)": (5, 0.51461879652, 87.876186548, 3.7123243908, 3.0527928171),
    "y ~ x + offset(z)": (2, 0.0079501004223, 34.814551493, 5.1073123059, 4.9006059652),
    "y ~ x + offset(z) + offset(log(w) / 2) - 1": (
        1,
        0.020466617283,
        38.528348643,
        5.3819474914,
        5.174861573,
    ),
    "y ~ (x + z + g)^2": (10, 0.080802464061, 18.245529519, 4.4082764366, 3.9761492406),
    "y ~ (x + z + w)^3 - x:w": (7, -0.0014134347498, 21.57886358, 4.5700079692, 4.1461121901),
    "y ~ log2(z) + log1p(x) + tanh(x - 5) + sin(2 * pi * x / 7)": (
        5,
        0.35930223276,
        13.23586248,
        4.2888046715,
        4.0266606743,
    ),
    "y ~ min(x, z) + max(x - 6, 0, z - 4)": (
        3,
        0.036266774261,
        94.605850402,
        3.8926654254,
        3.2563762584,
    ),
    'y ~ I(x > 3) + I(z * (w <= 2)) + I(g == "b") + I(w != 1)': (
        5,
        0.3974944196,
        76.684712703,
        3.0041421881,
        2.3868806451,
    ),
    "y ~ hour(t) + weekday(t) + month(t)": (
        4,
        0.0044753438558,
        96.111869106,
        3.3659325892,
        2.7233365089,
    ),
    "y ~ C(month(t)) + z": (12, 0.75503866859, 25.766934883, 4.8517094715, 4.2179645547),
    'y ~ z + I(t >= "2024-06-01T00:00+02:00")': (
        3,
        0.041382793992,
        27.727464993,
        4.7085296023,
        4.3873411176,
    ),
}
EVERYTHING = (
    'y ~ spline(x, knots=[4], degree=1) + C(g, ref="c") + C(weekday(t), ref=2) + hour(t) '
    '+ I(x * (g != "b")) + I(t < "2024-05-01T00:00Z") + sin(pi * z) + offset(log2(z))'
)


def lm(formula, data=TABLE, **options):
    return bf.lm(formula, data, noise="constant", **options)


@pytest.mark.parametrize("formula", FROM_R)
def test_against_r(formula, tmp_path):
    lm(formula).save(tmp_path / "fit.json")
    for fit in (lm(formula), bf.load(tmp_path / "fit.json")):
        row = TABLE[7:8]
        found = fit.coef[-1], fit.rss, fit.predict(row)[0], fit.interval(row, kind="mean")[0][0]
        assert_allclose([len(fit.coef), *found], FROM_R[formula], rtol=1e-9)


def test_names_and_their_order():
    assert lm("y ~ (x + z + w)^2").names[1:] == ["x", "z", "w", "x:z", "x:w", "z:w"]
    assert lm("y ~ (. - t - g)^2").names == lm("y ~ (x + z + w)^2").names
    assert lm('y ~ C(g, ref="b")').names[1:] == ["g[a]", "g[c]"]
    assert lm("y ~ C(month(t), ref=2)").names[1:3] == ["month(t)[1]", "month(t)[3]"]
    assert lm("y ~ cos(pi*x) + I(x>=2)").names[1:] == ["cos(pi * x)", "I(x >= 2)"]


def test_a_power_of_anything_but_a_sum_is_still_arithmetic():
    for formula in ("y ~ (x*z)^2", "y ~ I((x*z)^2)", "y ~ I((x*z + 0)^2)"):
        assert_allclose(lm(formula).coef, bf.fit((TABLE.x * TABLE.z) ** 2, TABLE.y).coef)


def test_a_column_named_pi_wins_and_the_fit_remembers_which():
    named = TABLE.assign(pi=TABLE.z)
    assert_allclose(lm("y ~ I(pi * x)", named).coef, lm("y ~ I(z * x)").coef)
    constant = lm("y ~ I(pi * x)")
    assert_allclose(constant.predict(named), constant.predict(TABLE))
    assert lm("y ~ fourier(x, 1, period=2*pi)").rss == pytest.approx(lm("y ~ sin(x) + cos(x)").rss)


def test_columns_may_be_named_like_the_functions():
    table = TABLE.rename(columns={"x": "month", "z": "offset", "w": "max"})
    assert_allclose(lm("y ~ month + offset + max", table).coef, lm("y ~ x + z + w").coef)


def test_knots_may_be_dates():
    table = TABLE.assign(t=TABLE.t.dt.tz_localize(None))
    table["days"] = (table.t - pd.Timestamp("2024-01-01")) / pd.Timedelta("1D")
    dated = lm('y ~ spline(t, knots=["2024-03-01", "2024-06-01"], degree=1)', table)
    assert_allclose(dated.coef, lm("y ~ spline(days, knots=[60, 152], degree=1)", table).coef)


def test_knots_go_with_a_shape():
    fit = lm('y ~ spline(z, knots=[2, 3, 4], shape="concave")')
    assert fit.derivative({"z": np.linspace(1.1, 4.9, 50)}, order=2).value.max() < 1e-8


@pytest.mark.parametrize(
    "term",
    ["I(x > 3)", "min(x, 1)", "max(9, x)", "I(g != 'a')", "hour(t)", "C(month(t))", "offset(x)"],
)
def test_missing_values_stay_missing(term):
    holed = TABLE.copy()
    holed.loc[3, ["x", "g", "t"]] = None
    with pytest.warns(bf.BasisfitWarning, match="Dropped 1 row"):
        fit = lm(f"y ~ z + {term}", holed)
    assert_allclose(fit.coef, lm(f"y ~ z + {term}", TABLE.drop(3)).coef)
    results = fit.predict(holed), *fit.interval(holed), fit.derivative(holed, wrt="z").value
    for values in results:
        assert np.flatnonzero(np.isnan(values)).tolist() == [3]


def routes(folder):
    import dask.dataframe as dd
    import pyarrow as pa

    TABLE.to_csv(folder / "t.csv", index=False)
    TABLE.to_parquet(folder / "t.parquet")
    yield from (folder / "t.csv", folder / "t.parquet", pl.from_pandas(TABLE), pa.table(TABLE))
    yield from (pl.from_pandas(TABLE).lazy(), dd.from_pandas(TABLE, 3), TABLE.to_dict("list"))


def test_every_route_reads_the_same_clock_and_gives_the_same_fit(tmp_path):
    expected = lm(EVERYTHING)
    for data in routes(tmp_path):
        fit = lm(EVERYTHING, data)
        assert_allclose(fit.coef, expected.coef, rtol=1e-9)
        assert_allclose(np.asarray(fit.predict(data)), expected.predict(TABLE))


def test_the_clock_is_as_written_before_1970_and_west_of_greenwich():
    times = ["1969-12-31T23:30-03:30", "1950-03-01T00:00Z", "2024-02-29T23:59:59+14:00"]
    for part, expected in {"hour": [23, 0, 23], "weekday": [2, 2, 3], "month": [12, 3, 2]}.items():
        assert lm(f"y ~ {part}(t)").design({"t": times})[:, 1].tolist() == expected


@pytest.mark.parametrize("formula", ["y ~ x + hour(t) + I(g == 'a') + offset(z)", EVERYTHING])
def test_groups(formula, tmp_path):
    table = pd.concat([TABLE.assign(k="p"), TABLE.assign(k="q", y=TABLE.y**2)], ignore_index=True)
    bf.lm_by(formula, table, by="k", noise="constant").save(tmp_path / "groups.json")
    groups = bf.load(tmp_path / "groups.json")
    own = table[60:]
    alone = lm(formula, own)
    assert_allclose(groups["q"].coef, alone.coef)
    assert_allclose(groups.predict(own), alone.predict(own))
    assert_allclose(groups.interval(own), alone.interval(own))


def test_the_command_line(tmp_path):
    data = str(tmp_path / "t.csv")
    model = str(tmp_path / "fit.json")
    TABLE.to_csv(data, index=False)
    expected = lm(EVERYTHING)

    def run(*arguments):
        result = CliRunner().invoke(main, arguments)
        assert result.exit_code == 0, result.output
        return result.stdout

    printed = run("fit", data, EVERYTHING, "--noise", "constant", "--json", "--save", model)
    assert json.loads(printed)["r2"] == pytest.approx(expected.r2)
    found = pd.read_csv(io.StringIO(run("predict", model, data)))
    assert_allclose(found[["lower", "upper"]].T, expected.interval(TABLE))


def test_every_function_has_a_derivative():
    assert JETS.keys() == FUNCTIONS.keys()


@pytest.mark.parametrize(
    ("term", "first", "second"),
    [
        ("log2(x + 1)", lambda x: 1 / (x + 1) / np.log(2), lambda x: -1 / (x + 1) ** 2 / np.log(2)),
        ("log1p(2*x)", lambda x: 2 / (1 + 2 * x), lambda x: -4 / (1 + 2 * x) ** 2),
        ("tanh(x)", lambda x: np.cosh(x) ** -2, lambda x: -2 * np.sinh(x) / np.cosh(x) ** 3),
        ("min(x^2, 9)", lambda x: 2 * x * (x < 3), lambda x: 2.0 * (x < 3)),
        ("max(1, x, 2*x - 5)", lambda x: (x > 1) + 1.0 * (x > 5), lambda x: 0 * x),
        ("I((x > 3) * x^2 * (g == 'a'))", lambda x: 2 * x * (x > 3), lambda x: 2.0 * (x > 3)),
        ("I(pi * x * month(t))", lambda x: 0 * x + 2 * np.pi, lambda x: 0 * x),
    ],
)
def test_derivatives(term, first, second):
    fit = lm(f"y ~ {term}")
    x = np.array([0.5, 2.0, 4.0, 9.0])
    rows = {"x": x, "g": ["a"] * 4, "t": ["2024-02-01T00:00+01:00"] * 4}
    for order, exact in enumerate((first, second), 1):
        found = fit.derivative(rows, wrt="x", order=order).value
        assert_allclose(found, fit.coef[1] * exact(x), rtol=1e-12)


def test_an_area_finds_a_step_beside_the_end_of_a_panel():
    fit = lm("y ~ x + I(x > 2.0001) + max(x - 7.9999, 0)")
    expected = fit.coef @ [6, 30, 5.9999, 1e-8 / 2]
    assert fit.integral(2, 8).value == pytest.approx(expected, rel=1e-13)


def test_questions_along_a_part_of_a_date_and_along_the_date():
    times = pd.date_range("2024-01-01", periods=96, freq="h")
    table = {"t": times, "y": 100.0 - (times.hour - 14.5) ** 2 + np.arange(96) // 24 % 2}
    fit = lm("y ~ poly(hour(t), 2)", table)
    assert fit.peak().x.value == pytest.approx(14.5)
    assert not fit.derivative(table, wrt="t").value.any()
    area = fit.integral("2024-01-01", "2024-01-05", wrt="t").value
    assert area == pytest.approx(fit.predict(table).sum() / 24, rel=1e-10)


@pytest.mark.parametrize(
    ("right", "message"),
    [
        ("(x - 3)^2", r"write I\(\(x - 3\)\^2\)"),
        ("(x - z)^2", r"write I\("),
        ("(x + z)^0.5", r"write I\("),
        ("x > 3", r"inside I\(\)"),
        ("I(x > 1 & x < 3)", r"\(x > 1\) \* \(x < 5\)"),
        ("max(x)", "within each row"),
        ("hour(x)", "does not hold dates"),
        ("hour(t + 1)", "column of dates"),
        ("I(g > 'a')", "== or !="),
        ("I(g == 'd')", "Its levels are 'a', 'b'"),
        ("I(g == z)", "level in quotes"),
        ("I(t > '2024-03-01')", "time zone"),
        ("I(t > 'March')", "Write a date as"),
        ("C(g, ref='d')", "Its levels are 'a', 'b'"),
        ("C(g, ref=b)", 'ref="b"'),
        ("C(g, ref='b') + C(g, ref='c'):x", "baseline 'b' already"),
        ("C(log(z))", "one column or a part of a date"),
        ("spline(x, knots=[3, 1])", "rising numbers"),
        ("spline(x, knots=[])", "knots"),
        ("spline(x, 5, knots=[3])", "not both"),
        ("spline(x, knots=['2024-01-01'])", "column of dates"),
        ("x - offset(z)", r"offset\(-z\)"),
        ("x:offset(z)", "term of its own"),
        ("x * offset(z)", "term of its own"),
        ("offset(g)", "holds text"),
    ],
)
def test_refusals(right, message):
    with pytest.raises(bf.BasisfitError, match=message):
        lm(f"y ~ {right}")
