"""Exported equations are run, and must reproduce `predict`."""

import csv
import importlib.util
import os
import re
import shutil
import sqlite3
import subprocess
import tempfile
import warnings
from contextlib import closing
from dataclasses import replace
from datetime import UTC, date, datetime
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter
from click.testing import CliRunner
from reference import require

import basisfit as bf
from basisfit.cli.export import export
from basisfit.formula.rules import Levels
from basisfit.formula.syntax import quoted
from basisfit.io.levels.labels import Matching
from basisfit.present.export import STYLES, equation
from basisfit.present.export.build import fit_arguments

ROWS = 3000
LEVELS = [
    "a",
    "A",
    'say "hi"',
    "it's",
    "back\\",
    "two\nlines",
    "*/ ??/",
    "é温",
    "a*",
    "=1+1",
    "{0}",
]
NAMES = [
    "lambda",
    "double",
    "np",
    "a b",
    "a_b",
    "q\"'",
    "*/ x\n#\\",
    "µ°",
    "NAN",
    "1st",
    "exp",
    "{0}",
]


def make_table():
    random = np.random.default_rng(7)
    x, z, noise = random.uniform(0.5, 10, ROWS), random.normal(size=ROWS), random.normal(size=ROWS)
    day = pd.Timestamp("2019-03-04") + pd.to_timedelta(random.integers(0, 1500, ROWS), "D")
    # Eighths of a day are exact in a spreadsheet's cell.
    time = day + pd.to_timedelta(3 * random.integers(0, 8, ROWS), "h")
    shift = pd.date_range("2020-01-01", periods=5, freq="8h")[np.arange(ROWS) % 5]
    columns = {
        "x": x,
        "z": z,
        "year": 1990 + 3 * x,
        "stamp": 1.7e9 + 1e4 * x,
        "tiny": 1e-60 * x,
        "i": random.integers(1, 9, ROWS),
        "j": random.integers(0, 4, ROWS),
        "g": random.choice(["north", "south", "west"], ROWS),
        "odd": random.choice(LEVELS, ROWS),
        "many": random.choice([f"k{k}" for k in range(150)], ROWS),
        "flag": z > 0,
        "answer": np.where(x > 4, "true", "false"),
        "day": day,
        "time": time,
        "zoned": time.tz_localize("UTC").tz_convert("Asia/Kolkata"),
        "site": np.resize(["depot", "DEPOT", "Depot.", "Müller", "müller", "mW", "MW"], ROWS),
        "code": np.array(["01", "02", "10"])[np.arange(ROWS) % 3],
        "month": pd.date_range("2020-01-01", periods=4, freq="MS")[np.arange(ROWS) % 4],
        "shift": shift,
        "zoned_shift": shift.tz_localize("UTC").tz_convert("Asia/Kolkata"),
        "y": np.sin(x) + z + 0.1 * noise,
        "wiggly": np.sin(x**2 / 2) + 0.05 * noise,
        "positive": np.exp(x / 5 + 0.1 * noise),
        "high": 1000 + x + noise,
    }
    return pd.DataFrame(columns | {name: random.normal(size=ROWS) for name in NAMES})


TABLE = make_table()
FORMULAS = [
    "y ~ 1",
    "y ~ poly(year, 3)",
    "high ~ poly(stamp, 5)",
    "y ~ poly(tiny, 4)",
    "y ~ poly(x, 30)",
    "y ~ poly(x, z, 3)",
    "y ~ x^3 + x:z - 1",
    "y ~ gaussian(year, 10)",
    "y ~ gaussian(x, z, 12)",
    "y ~ sigmoid(x, 8)",
    "y ~ sigmoid(x, 4, width=0.001) + gaussian(z, 3, width=0.05)",
    "y ~ spline(stamp, 12)",
    "y ~ spline(x, 9, degree=1) + spline(z, 6, degree=2) + spline(day, 9, degree=5)",
    "y ~ s(x) + s(z)",
    "wiggly ~ s(year, 120)",
    "wiggly ~ s(log(x), 120)",
    "y ~ s(day)",
    "y ~ s(x, z)",
    "y ~ s(day, year, 5, by=g)",
    "wiggly ~ s(z, period=1.5) + s(x, 8, by=g) + s(year, 6, by=z)",
    'y ~ s(time, period="1y")',
    "y ~ spline(x, 4) * spline(z, 3)",
    "y ~ g * spline(x, 5) + z:spline(x, 5)",
    "wiggly ~ fourier(stamp, 3, period=0.7) + fourier(x, 2, period=7)",
    'y ~ poly(day, 2) + fourier(time, 2, period="1y")',
    "y ~ zoned * g",
    "y ~ odd * x + C(j) + j:z + C(flag)",
    "y ~ g:C(j) + g:poly(x, 2) - 1",
    "y ~ many",
    "y ~ C(code) + x",
    "y ~ C(month) + C(shift):x",
    "y ~ C(zoned_shift)",
    "y ~ answer * z",
    "y ~ I(-x^2 + i / (j + 1) - (z - x)) + I((-z)^2 * 2^-x) + I(i / i^2) + I(- -x / -i)",
    "log(positive) ~ log(x) + log10(i) + sqrt(x) + abs(z) + exp(z) + sin(x):cos(z)",
    "y + wiggly ~ poly(x, 3) + g",
    "y ~ log2(x) + log1p(x - 1) + I(1e60 * log1p(tiny)):z + tanh(z) + sin(pi * x / 5)",
    "y ~ min(x, 5) + max(z, 0, x - 8) + I(x < 3) + I(i <= j) + I(z > 0):x + I(2 * (i >= 7) - x^2)",
    'y ~ I(i == 3) + I(j != 1) + I(g == "west") + I(x * (odd != "é温")) + I(day >= "2021-02-03")',
    "y ~ hour(time) + weekday(time) + month(day) + s(hour(time), period=24):z",
    "y ~ C(month(time), ref=6) * x + C(weekday(day)) + C(hour(time)) + time",
    'y + high ~ (x + z + C(g, ref="west"))^2 + offset(i) + offset(-log(x) / 2)',
    'y ~ spline(x, knots=[0, 6, 9], degree=1) + spline(day, knots=["2021-01-01"]) + offset(z)',
    "y ~ " + " + ".join(map(quoted, NAMES)),
]


def from_a_file():
    """There, the spellings of a word are one level."""
    with tempfile.TemporaryDirectory() as folder:
        TABLE[["y", "x", "site"]].to_csv(path := os.path.join(folder, "sites.csv"), index=False)
        return bf.lm("y ~ site * x", path)


OTHERS = {
    "spellings": from_a_file,
    "cyclic surface": lambda: bf.fit(
        TABLE[["x", "z"]], TABLE["y"], bf.Surface(4, period=(6, None))
    ),
    "ridge": lambda: bf.lm("y ~ poly(x, 4) + g", TABLE, penalty=3.0),
    "auto": lambda: bf.lm("y ~ gaussian(x, 20)", TABLE, penalty="auto", weights="i"),
    "prior": lambda: bf.fit(TABLE[["x"]], TABLE["y"], bf.Polynomial(3), prior=bf.Prior(1, 2)),
    "arrays": lambda: bf.fit(TABLE[["x", "z"]], TABLE["y"], (bf.Spline(4) * bf.Linear()).on("z")),
}
ZONED = "y ~ zoned + C(hour(zoned)) + weekday(zoned) + month(zoned)"
CASES = [*FORMULAS, *OTHERS]
each_case = pytest.mark.parametrize("name", CASES)


class Case(NamedTuple):
    fit: bf.Fit
    arguments: list
    rows: list  # Of the arguments' values.
    expected: np.ndarray  # (rows, targets)
    unseen: int  # So many of the last rows have a level that the fit never saw.

    def check(self, values):
        values = np.array(values, float).reshape(len(values), -1)
        scale = np.nanmax(self.expected, axis=0) - np.nanmin(self.expected, axis=0)
        for k, target in enumerate(self.fit.targets):
            scale[k] = np.ptp(TABLE[target]) if target in TABLE else scale[k]
        expected = self.expected[: len(values)]
        np.testing.assert_allclose(values / scale, expected / scale, rtol=0, atol=1e-12)


@cache
def case(name):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", bf.BasisfitWarning)
        fit = OTHERS[name]() if name in OTHERS else bf.lm(name, TABLE)
        arguments = fit_arguments(fit)
        ends = [f(TABLE[column]) for column in ("x", "z") for f in (np.argmin, np.argmax)]
        new = TABLE.iloc[[*range(40), *ends]].reset_index(drop=True)
        if re.search(r"\bs\(|spline|sigmoid", name):
            new.loc[:1, ["x", "z", "year"]] = [[0.4, -4.5, 1991.2], [10.2, 4.5, 2020.3]]
        expected = fit.predict(new).reshape(len(new), -1)
    rows = [[new[each.name].tolist()[row] for each in arguments] for row in range(len(new))]

    def spoiled(place, value):
        return [*rows[2][:place], value, *rows[2][place + 1 :]]

    missing = [spoiled(place, None) for place in range(len(arguments))]
    unseen = [
        spoiled(place, datetime(1999, 1, 1) if each.moments else "NORTH" if each.is_text else 77)
        for place, each in enumerate(arguments)
        if each.levels and each.name != "flag"
    ]
    blanks = np.full((len(missing + unseen), expected.shape[1]), np.nan)
    return Case(fit, arguments, rows + missing + unseen, np.vstack([expected, blanks]), len(unseen))


def as_function(fit, **options):
    namespace = {}
    exec(equation(fit, "python", **options), namespace)
    return namespace["predict"]


@each_case
def test_python(name):
    this = case(name)
    predict, known = as_function(this.fit), len(this.rows) - this.unseen
    this.check([predict(*row) for row in this.rows[:known]])
    if this.arguments:
        this.check(predict(*zip(*this.rows[:known], strict=True)))
    for row in this.rows[known:]:
        with pytest.raises(ValueError, match="never saw"):
            predict(*row)


def through_sql(connection, this, types, **options):
    columns = ['"row" INTEGER']
    for each in this.arguments:
        kind = types.get(TABLE[each.name].dtype.kind, "TEXT")
        columns.append('"' + each.name.replace('"', '""') + f'" {kind}')
    connection.execute(f"CREATE TABLE t ({', '.join(columns)})")
    rows = [
        [number, *(v.isoformat() if isinstance(v, datetime) else v for v in row)]
        for number, row in enumerate(this.rows)
    ]
    connection.executemany(f"INSERT INTO t VALUES ({', '.join('?' * len(columns))})", rows)
    query = f'SELECT {equation(this.fit, "sql", **options)} FROM t ORDER BY "row"'
    this.check(connection.execute(query).fetchall())
    connection.close()


@each_case
def test_sqlite(name):
    types = {"f": "REAL", "i": "INTEGER", "b": "INTEGER"}
    through_sql(sqlite3.connect(":memory:"), case(name), types)


@each_case
def test_duckdb(name):
    require("DuckDB", importlib.util.find_spec("duckdb"))
    import duckdb

    this = case(name)
    dated = any(each.kind == "date" or each.moments for each in this.arguments)
    options = {"dialect": "duckdb"} if dated else {}
    through_sql(duckdb.connect(), this, {"f": "DOUBLE", "i": "INTEGER", "b": "BOOLEAN"}, **options)


@pytest.mark.parametrize("formula", ["y ~ C(month) + C(shift)", "y ~ C(zoned_shift) + C(code)"])
def test_duckdb_matches_levels_in_typed_columns(formula):
    duckdb = pytest.importorskip("duckdb")
    fit, connection = bf.lm(formula, TABLE), duckdb.connect()
    connection.execute("SET TimeZone = 'America/Lima'")
    connection.register("t", TABLE[["month", "shift", "zoned_shift", "code"]])
    values = connection.execute(
        f"SELECT {equation(fit, 'sql', dialect='duckdb')} FROM t"
    ).fetchall()
    np.testing.assert_allclose(np.array(values, float).ravel(), fit.predict(TABLE), atol=1e-12)


def test_sql_matches_numeric_levels_that_are_held_as_text():
    fit = bf.lm("y ~ C(g)", {"g": [0, 0, 1, 1], "y": [1, 3, 5, 7]})
    with closing(sqlite3.connect(":memory:")) as connection:
        pd.DataFrame({"g": ["00", "01", "1.0", "1st", "no"]}).to_sql("t", connection)
        values = connection.execute(f"SELECT {equation(fit, 'sql')} FROM t").fetchall()
    np.testing.assert_allclose(np.array(values, float).ravel(), [2, 6, 6, np.nan, np.nan])
    query = f"SELECT {equation(fit, 'sql')} FROM (VALUES ('00'), ('01'), ('1.0')) t(g)"
    np.testing.assert_allclose(pytest.importorskip("duckdb").sql(query).fetchall(), [[2], [6], [6]])


def test_columns_that_differ_in_case_are_refused_only_by_sql():
    table = TABLE.rename(columns={"x": "t", "z": "T"})
    fit = bf.lm("y ~ t + T", table)
    np.testing.assert_allclose(as_function(fit)(table["t"], table["T"]), fit.predict(table))
    assert "double t, double T" in equation(fit, "c")
    with pytest.raises(bf.BasisfitError, match="'t' and 'T'"):
        equation(fit, "sql")


@pytest.mark.parametrize("options", [{"digits": 3}, {"cells": {"x": "A1", "other": "B1"}}])
def test_options_without_a_use_are_refused(options):
    with pytest.raises(bf.BasisfitError):
        bf.lm("y ~ x", TABLE).equation("excel", **options)


def test_a_zones_own_clock_is_exported(tmp_path):
    """Python and SQL read it from the value. C takes the zone's offset as one more argument."""
    fit = bf.lm(ZONED, TABLE)
    times = TABLE["zoned"][:50]
    expected = pytest.approx(fit.predict(TABLE[:50]), abs=1e-12)
    texts = [time.isoformat() for time in times]
    for given in (times, texts, pl.Series(times)):
        assert as_function(fit)(given) == expected
    with pytest.raises(ValueError, match="time zone"):
        as_function(fit)(times.to_numpy("datetime64[us]"))
    rows = f"(SELECT column1 AS zoned FROM (VALUES {', '.join(f'({t!r})' for t in texts)}))"
    with closing(sqlite3.connect(":memory:")) as connection:
        found = connection.execute(f"SELECT {equation(fit, 'sql')} FROM {rows}").fetchall()
    assert np.ravel(found) == expected
    connection = pytest.importorskip("duckdb").connect()
    connection.execute("SET TimeZone = 'Asia/Kolkata'")
    for column in (times, texts):
        connection.register("t", pd.DataFrame({"zoned": column}))
        query = f"SELECT {equation(fit, 'sql', dialect='duckdb')} FROM t"
        assert np.ravel(connection.execute(query).fetchall()) == expected
    calls = "".join(f'printf("%.17g ", predict({t.timestamp()}, 5.5));' for t in times)
    assert run_c(fit, calls, tmp_path) == expected


def test_c_knows_the_month_of_every_day_in_four_centuries(tmp_path):
    days = pd.date_range("1800-01-01", "2200-03-01")
    fit = bf.lm("y ~ month(day)", {"day": days[:400], "y": days.month[:400]})
    start = days[0].timestamp()
    calls = f'for (int i = 0; i < {len(days)}; i++) printf("%.0f ", predict({start} + 864e2 * i));'
    np.testing.assert_array_equal(run_c(fit, calls, tmp_path), days.month)


def run_c(fit, calls, folder):
    require("gcc", shutil.which("gcc"))
    source = f"{equation(fit, 'c')}\n#include <stdio.h>\nint main(void) {{\n{calls}}}\n"
    flags = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"]
    program = folder / "program"
    subprocess.run(
        ["gcc", *flags, "-xc", "-", "-o", program, "-lm"], input=source.encode(), check=True
    )
    printed = subprocess.run([program], capture_output=True, text=True, check=True).stdout
    return np.array(printed.split(), float)


def c_value(argument, value):
    if value is None:
        return "0" if argument.is_text else "NAN"
    if argument.moments:
        value = f"{value.astimezone(UTC) if value.tzinfo else value:%F %T}".removesuffix(
            " 00:00:00"
        )
    if argument.is_text:
        return '"' + "".join(f"\\x{byte:x}" for byte in str(value).encode()) + '"'
    return repr(float(value.timestamp() if argument.kind == "date" else value))


@each_case
def test_c(name, tmp_path):
    this = case(name)
    targets = this.fit.targets
    functions = [f"predict_{target}" for target in targets] if len(targets) > 1 else ["predict"]
    calls = "".join(
        f'printf("%.17g ", {function}({", ".join(map(c_value, this.arguments, row))}));\n'
        for row in this.rows
        for function in functions
    )
    this.check(run_c(this.fit, calls, tmp_path).reshape(len(this.rows), -1))


@pytest.fixture(scope="module")
def calculated(tmp_path_factory):
    """Every case's results, from one run of LibreOffice."""
    require("LibreOffice", shutil.which("soffice"))
    folder, line = tmp_path_factory.mktemp("sheet"), 0
    with xlsxwriter.Workbook(folder / "all.xlsx", {"strings_to_formulas": False}) as book:
        sheet, digits = (
            book.add_worksheet(),
            book.add_format({"num_format": "0.000000000000000E+00"}),
        )
        for this in map(case, CASES):
            cells = [f"{chr(ord('C') + place)}987654" for place in range(len(this.arguments))]
            formulas = equation(this.fit, "excel", cells=cells).split("\n")
            for row in this.rows:
                for place, value in enumerate(row, 2):
                    if isinstance(value, float):  # XlsxWriter keeps only 16 digits.
                        top, bottom = value.as_integer_ratio()
                        exact = f"=({top >> 30}*2^30+{top % 2**30})/2^{bottom.bit_length() - 1}"
                        sheet.write_formula(line, place, exact, None, "")
                    elif isinstance(value, datetime):
                        sheet.write(line, place, value.timestamp() / 86400 + 25569)
                    else:
                        sheet.write(line, place, value)
                for k, formula in enumerate(formulas):
                    moved = re.sub(r"(?<=[A-Z])987654", str(line + 1), formula)
                    sheet.write_formula(line, k, moved, digits, "")
                line += 1
        formula = equation(bf.lm(ZONED, TABLE), "excel", cells=["C987654", "D987654"])
        for place, time in enumerate(TABLE["zoned"][:20], line):
            sheet.write_row(place, 2, [time.timestamp() / 86400 + 25569, 5.5])
            sheet.write_formula(place, 0, formula.replace("987654", str(place + 1)), digits, "")
    profile = f"-env:UserInstallation={(folder / 'profile').as_uri()}"
    command = ["soffice", profile, "--headless", "--convert-to", "csv", "all.xlsx"]
    subprocess.run(command, cwd=folder, check=True, capture_output=True, timeout=120)
    with open(folder / "all.csv", encoding="latin-1", newline="") as file:
        lines = csv.reader(file)
        return {
            name: [next(lines)[: len(case(name).fit.targets)] for _ in case(name).rows]
            for name in CASES
        } | {ZONED: [float(cells[0]) for cells in lines]}


def test_a_spreadsheet_takes_a_zones_offset_in_a_cell_of_its_own(calculated):
    assert calculated[ZONED] == pytest.approx(bf.lm(ZONED, TABLE).predict(TABLE[:20]), abs=1e-12)


@each_case
def test_spreadsheet(name, calculated):
    case(name).check([[cell.replace("#N/A", "nan") for cell in row] for row in calculated[name]])


@each_case
def test_formulas_keep_to_excels_limits(name):
    for formula in equation(case(name).fit, "excel").split("\n"):
        code = re.sub(r'"([^"]|"")*"', "", formula)
        assert formula.startswith("=") and len(formula) <= 8192
        assert np.cumsum([(c == "(") - (c == ")") for c in code]).max() <= 64
        assert all(len(n.replace(".", "").strip("0")) <= 15 for n in re.findall(r"[\d.]+", code))


@each_case
def test_latex_is_balanced(name):
    code = re.sub(r"\\[\\{}$%#&_]", "", equation(case(name).fit, "latex"))
    assert code.count("{") == code.count("}") and code.count(r"\left") == code.count(r"\right")
    assert not set("$%#") & set(code)


@pytest.mark.parametrize(
    "name", ["y ~ poly(year, 3)", "y ~ gaussian(x, z, 12)", "y ~ sigmoid(x, 8)"]
)
def test_text_carries_every_digit(name):
    this = case(name)
    code = f"({equation(this.fit).removeprefix('y = ').replace('^', '**')})"
    names = [each.name for each in this.arguments]
    this.check(
        [
            eval(code, {"exp": np.exp, **dict(zip(names, row, strict=True))})
            for row in this.rows[:40]
        ]
    )


def test_a_sum_deeper_than_sqlite_allows():
    names = [f"x{number}" for number in range(1100)]
    table = pd.DataFrame(np.random.default_rng(1).normal(size=(20, 1100)), columns=names)
    fit = bf.fit(table, np.arange(20), penalty=1.0)
    with closing(sqlite3.connect(":memory:")) as connection:
        table.to_sql("t", connection)
        values = connection.execute(f"SELECT {equation(fit, 'sql')} FROM t").fetchall()
    np.testing.assert_allclose(np.ravel(values), fit.predict(table), atol=1e-12)


def test_text_explains_dates_levels_and_curves():
    text = equation(bf.lm("y ~ spline(zoned, 4) + g", TABLE))
    for part in ("f1(days(zoned))", "f1(u) =", "[g = 'south']", "since 2019-03-04 UTC", "'north'"):
        assert part in text


def test_python_takes_any_spelling_of_a_date():
    predict = as_function(bf.lm("y ~ day", TABLE))
    spellings = [date(2020, 5, 6), datetime(2020, 5, 6), np.datetime64("2020-05-06"), "2020-05-06"]
    assert len({predict(day=each) for each in spellings}) == 1
    with pytest.raises(ValueError, match="no time zone"):
        predict("2020-05-06T00:00Z")


def test_one_target_and_chosen_cells():
    fit = case("y + wiggly ~ poly(x, 3) + g").fit
    formulas = equation(fit, "excel").split("\n")
    assert (
        equation(fit, "excel", target="wiggly") == equation(fit, "excel", target=1) == formulas[1]
    )
    moved = equation(fit, "excel", target=0, cells={"g": "Data!C7", "x": "$H$1"})
    assert moved == formulas[0].replace("A2", "$H$1").replace("B2", "Data!C7")


def test_levels_that_only_claim_to_be_numbers_stay_text():
    fit = case("y ~ zoned * g").fit
    levels = {"g": Levels(("1", "2", "f()"), Matching(numeric=True))}
    altered = bf.Fit(replace(fit.internals, reader=replace(fit.internals.reader, levels=levels)))
    assert "'f()'" in equation(altered, "python") and "'f()'" in equation(altered, "sql")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"style": "r"}, "give one of 'text'"),
        ({"style": "c", "cells": "A1"}, "for the style 'excel'"),
        ({"style": "sql", "dialect": "oracle"}, "give one of 'sqlite'"),
        ({"style": "excel", "cells": "A1,B1"}, "give 1 cell"),
        ({"style": "excel", "cells": ["A1+1"]}, "give 1 cell"),
        ({"target": "z"}, "give one of 'y'"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(bf.BasisfitError, match=message):
        equation(case("y ~ poly(year, 3)").fit, **options)


def test_models_that_a_style_cannot_hold():
    custom = bf.fit(TABLE["x"], TABLE["y"], bf.Custom(np.tanh))
    for style in STYLES:
        with pytest.raises(bf.BasisfitError, match="Write it as a formula"):
            equation(custom, style)
    with pytest.raises(bf.BasisfitError, match="8,192 characters"):
        equation(bf.lm("y ~ spline(x, 300)", TABLE), "excel")
    old = {"day": ["1850-01-01", "1860-01-01", "1880-01-01"], "y": [1, 3, 2]}
    with pytest.raises(bf.BasisfitError, match="1900-03-01"):
        equation(bf.lm("y ~ day", old), "excel")


def test_the_command(tmp_path):
    fit, model, output = case("y ~ zoned * g").fit, str(tmp_path / "m.json"), tmp_path / "m.c"
    fit.save(model)
    result = CliRunner().invoke(export, [model, "--style", "excel", "--cells", "D4,F4"])
    assert result.stdout == equation(fit, "excel", cells=["D4", "F4"]) + "\n"
    assert result.stderr == "D4 is 'zoned', as a date in UTC.\nF4 is 'g'.\n"
    CliRunner().invoke(export, [model, "--style", "c", "-o", str(output)])
    assert output.read_text() == equation(fit, "c") + "\n"
    assert "would overwrite" in str(CliRunner().invoke(export, [model, "-o", model]).exception)
