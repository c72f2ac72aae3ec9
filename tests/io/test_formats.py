"""Containers and formats: workbooks, archives, JSON, Parquet and Hive folders. Data are synthetic."""

import decimal
import gzip
import io
import json
import sys
import zipfile

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter
from click.testing import CliRunner
from numpy.testing import assert_allclose
from reference import shared

import basisfit as bf
from basisfit.cli import main
from basisfit.io.files import formats
from basisfit.io.memory.periods import period_starts

X = [1, 2, 3, 4, 5]
Y = [2.1, 3.9, 6.2, 7.8, 10.0]
LINE = [0.09, 1.97]
FRAME = pl.DataFrame({"x": X, "y": Y})
CSV = FRAME.write_csv().encode()
LINES = FRAME.write_ndjson().encode()


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(content, name="data"):
    with open(name, "wb") as file:
        file.write(content)
    return name


def run(*arguments, status=0):
    result = CliRunner().invoke(main, list(map(str, arguments)))
    assert result.exit_code == status, result.output
    return result.stderr if status else result.stdout


def zipped(members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def parquet():
    FRAME.write_parquet(buffer := io.BytesIO())
    return buffer.getvalue()


def workbook(change=lambda sheet: None, chart_first=False):
    with xlsxwriter.Workbook(buffer := io.BytesIO()) as book:
        if chart_first:
            (chart := book.add_chart({"type": "line"})).add_series({"values": "=Data!$B$2:$B$6"})
            book.add_chartsheet().set_chart(chart)
        sheet = book.add_worksheet("Data")
        sheet.write_column(0, 0, ["x", *X])
        sheet.write_column(0, 1, ["y", *Y])
        change(sheet)
    return buffer.getvalue()


def ods(rows):
    spaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
        for name in ("office", "table", "text")
    )
    body = "".join(f"<table:table-row>{''.join(row)}</table:table-row>" for row in rows)
    return zipped(
        {
            "mimetype": "application/vnd.oasis.opendocument.spreadsheet",
            "META-INF/manifest.xml": "<manifest/>",
            "content.xml": f"<office:document-content {spaces}><office:body><office:spreadsheet>"
            f'<table:table table:name="Data">{body}</table:table>'
            "</office:spreadsheet></office:body></office:document-content>",
        }
    )


def cell(value, attributes=""):
    kind = '"string"' if isinstance(value, str) else f'"float" office:value="{value}"'
    return (
        f"<table:table-cell office:value-type={kind} {attributes}>"
        f"<text:p>{value}</text:p></table:table-cell>"
    )


@pytest.mark.parametrize("name", ["plain.ods", "one_csv.zip", "lines.jsonl"])
def test_shared_files(name):
    path = shared(f"files/{name}")
    assert_allclose(bf.lm("y ~ x", path).coef, LINE)
    assert_allclose(json.loads(run("fit", path, "y ~ x", "--json"))["coef"], LINE)


CONTAINERS = {
    "gzip of JSON lines": lambda: gzip.compress(LINES),
    "JSON array": lambda: json.dumps(FRAME.to_dicts(), indent=2).encode(),
    "JSON from Windows": lambda: LINES.decode().replace("\n", "\r\n\r\n").encode("utf-16"),
    "JSON in Windows-1252": lambda: LINES.replace(b"}", b',"g":"\xe4"}'),
    "JSON with a mark": lambda: FRAME.write_json().encode("utf-8-sig"),
    "JSON from a README": lambda: b"```json\n// Run 1\n" + LINES + b"```\n",
    "settings above a table": lambda: b'{"rate": "fast"}\n' + CSV,
    "zip from macOS": lambda: zipped(
        {"d/": "", "d/a.csv": CSV, "__MACOSX/d/._a.csv": "\0", "d/.DS_Store": "\0", "README": "Hi"}
    ),
    "zip of a workbook": lambda: zipped({"a.xlsx": workbook()}),
    "zip of Parquet": lambda: zipped({"a.parquet": parquet()}),
    "zip of JSON lines": lambda: zipped({"a.jsonl": LINES}),
    "gzip of Parquet": lambda: gzip.compress(parquet()),
    "chart sheet first": lambda: workbook(chart_first=True),
}


@pytest.mark.parametrize("name", CONTAINERS)
def test_containers(name):
    run("fit", saved(CONTAINERS[name]()), "y ~ x", "--save", "model.json")
    assert_allclose(bf.load("model.json").coef, LINE)
    table = pl.read_csv(run("predict", "model.json", "data").encode())
    assert_allclose(table["prediction"], np.polyval(LINE[::-1], X))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (zipped({"a.csv": CSV, "b.csv": CSV}), "several files: 'a.csv', 'b.csv'"),
        (zipped({}), "no table"),
        (zipped({"a.zip": zipped({"a.csv": CSV})}), "archive within an archive"),
        (zipped({"a.csv": CSV})[:-30], "Check that it is whole"),
        (gzip.compress(LINES)[:-9], "Check that it is whole"),
        (LINES[:-5], "as JSON"),
        (json.dumps({"x": X, "y": Y}).encode(), "one JSON object for each row"),
        (LINES + b'{"x": 6, "y": Infinity}', "inf"),
        (LINES + b'{"x": 6, "y": "oops"}', "'oops' at row 6"),
        (LINES * 9000 + b'{"x": 6, "y": 1, "g": "\xe4"}', "encoding="),
    ],
    ids=range(10),
)
def test_containers_that_are_refused(content, message):
    with pytest.raises(bf.BasisfitError, match=message):
        bf.lm("y ~ x", saved(content))


def test_unpacking_is_limited(monkeypatch):
    monkeypatch.setattr(formats, "MAX_UNPACKED_BYTES", 1000)
    for content in (zipped({"a.csv": CSV * 50_000}), gzip.compress(LINES * 50_000)):
        with pytest.raises(bf.BasisfitError, match="limit for an archive"):
            bf.lm("y ~ x", saved(content))


def test_json_types_come_from_every_record():
    rows = [{"x": i, "y": 2 * i, "g": "NaN's"} for i in range(300)]
    rows += [
        {"y": 1.0, "x": 0.5, "late": [1]},
        {"x": 1, "y": np.nan},
        {"x": 1},
        {"x": "NA", "y": 1},
    ]
    with pytest.warns(bf.BasisfitWarning):
        fit = bf.lm("y ~ x", saved("\n".join(map(json.dumps, rows)).encode()))
    assert fit.n == 301
    assert_allclose(fit.coef, [0, 2], atol=1e-10)


def test_a_merged_summary_is_refused():
    assert "'Average'" in run("fit", shared("files/merged_average.xlsx"), "y ~ x", status=2)


def test_a_long_merged_summary_is_refused():
    def change(sheet):
        sheet.write_column(0, 2, ["run", *"aabbb"])
        sheet.merge_range(6, 2, 20, 2, "Mean")
        sheet.write_column(6, 0, range(15))
        sheet.write_column(6, 1, range(15))

    with pytest.raises(bf.BasisfitError, match="'Mean'"):
        bf.lm("y ~ x", saved(workbook(change)))


def test_what_an_ods_file_hides():
    def rows(label):
        spanned = 'table:number-rows-spanned="2"'
        covered = "<table:covered-table-cell/>"
        formula = '<table:table-cell table:formula="of:=1+1"/>'
        return [
            [cell("g"), cell("y"), cell("z")],
            [cell("a", spanned), cell(1), cell(1)],
            [covered, cell(3), formula],
            [cell(label, spanned), cell(6), cell(1)],
            [covered, cell(8), cell(2)],
        ]

    assert_allclose(bf.lm("y ~ g", saved(ods(rows("b")))).coef, [2, 5])
    with pytest.raises(bf.BasisfitError, match="formula with no value at row 3"):
        bf.lm("y ~ z", "data")
    with pytest.raises(bf.BasisfitError, match="'Average'"):
        bf.lm("y ~ 1", saved(ods(rows("Average"))))
    with pytest.raises(bf.BasisfitError, match="limit for a workbook"):
        bf.lm("y ~ 1", saved(ods([[cell(1, 'table:number-columns-repeated="99999999"')]])))


@pytest.mark.parametrize("chart_first", [False, True])
@pytest.mark.parametrize("values", [[0] * 5, [2, 0, 0, 0, 0], [2, 4, "", 8, 10]])
def test_uncalculated_formulas_are_refused(chart_first, values):
    def change(sheet):
        sheet.write_row(0, 2, ["z", "known"])
        for row, value in enumerate(values, 1):
            sheet.write_formula(row, 2, f"=2*A{row + 1}", None, value)
            sheet.write_formula(row, 3, f"=A{row + 1}-1", None, row - 1)

    path = saved(workbook(change, chart_first))
    assert_allclose(bf.lm("y ~ known", path).coef, [2.06, 1.97])
    for formula in ("z ~ x", "y ~ z", "y ~ C(z)", "y ~ ."):
        with pytest.raises(bf.BasisfitError, match="'z' has a formula with no value"):
            bf.lm(formula, path)


@pytest.fixture
def hive(rng, tmp_path):
    frame = pl.DataFrame(
        {
            "site": np.repeat(["a", "b/c", "7"], 20),
            "year": np.tile([9, 10], 30),
            "x": rng.normal(size=60),
            "y": rng.normal(size=60),
        }
    )
    frame.to_pandas().to_parquet("hive", partition_cols=["site", "year"])
    (tmp_path / "hive/_temporary").mkdir()
    FRAME.write_parquet("hive/_temporary/0.parquet")
    saved(b"", "hive/_SUCCESS")
    return frame


@pytest.mark.parametrize("path", ["hive", "hive/", "hive/**/*.parquet", "hive/**", "hive/*/*/*"])
def test_hive_folders(hive, path):
    columns = [np.ones(60), hive["x"], hive["year"], hive["site"] == "a", hive["site"] == "b/c"]
    expected = np.linalg.lstsq(np.column_stack(columns), hive["y"])[0]
    assert_allclose(bf.lm("y ~ x + year + site", path).coef, expected)
    part = hive.filter(site="b/c")
    fit = bf.lm_by("y ~ x", path, "site")["b/c"]
    assert_allclose(fit.coef, np.polyfit(part["x"], part["y"], 1)[::-1])


def test_hive_folders_on_a_cluster_and_written_back(hive):
    run("fit", "hive", "y ~ x + site", "--scheduler", "local", "--save", "model.json")
    assert_allclose(bf.load("model.json").coef, bf.lm("y ~ x + site", hive).coef)
    table = pl.read_csv(run("predict", "model.json", "hive").encode())
    assert table.select(hive.columns).sort("x").equals(hive.sort("x"))


@pytest.mark.parametrize("keys_in_files", [False, True])
def test_hive_keys_of_dates_and_nulls(tmp_path, keys_in_files):
    days = [f"2024-01-0{x}" for x in X] + ["__HIVE_DEFAULT_PARTITION__"]
    for day, y in zip(days, [*Y, 99], strict=True):
        (folder := tmp_path / f"hive/day={day}").mkdir(parents=True)
        text = f"day,y\n{day * day[0].isdigit()},{y}\n" if keys_in_files else f"y\n{y}\n"
        (folder / "0.csv").write_text(text)
    with pytest.warns(bf.BasisfitWarning):
        assert_allclose(bf.lm("y ~ day", "hive").coef, [2.06, 1.97])


def with_column(column):
    pq.write_table(FRAME.to_arrow().append_column("c", column), "data")
    return "data"


ODD_COLUMNS = {
    "offset": pa.array([86_400 * x for x in X], pa.timestamp("s", "+05:30")),
    "compact offset": pa.array([86_400 * x for x in X], pa.timestamp("s", "-0330")),
    "decimal256": pa.array(map(decimal.Decimal, X), pa.decimal256(20, 2)),
    "UInt128": None,
    "period": pa.array(pd.Series(pd.period_range("2024-01-01", periods=5))),
    "half": pa.array(np.array(X, np.float16)),
}


@pytest.mark.parametrize("name", ODD_COLUMNS)
def test_odd_parquet_types(name, monkeypatch):
    monkeypatch.delenv("POLARS_IGNORE_TIMEZONE_PARSE_ERROR", raising=False)
    if name == "UInt128":
        FRAME.with_columns(c=pl.col("x").cast(pl.UInt128)).write_parquet("data")
    else:
        with_column(ODD_COLUMNS[name])
    assert_allclose(bf.lm("y ~ c", "data").coef[1], LINE[1])
    assert_allclose(bf.lm("y ~ C(c)", "data").predict("data"), Y)
    run("fit", "data", "y ~ x", "--save", "model.json")
    assert pl.read_csv(run("predict", "model.json", "data").encode())["c"].n_unique() == 5


def test_a_decimal_too_wide_for_polars_matters_only_where_it_is_read():
    path = with_column(pa.array(map(decimal.Decimal, X), pa.decimal256(50, 2)))
    run("fit", path, "y ~ x", "--save", "model.json")
    assert_allclose(bf.load("model.json").coef, LINE)
    assert "'c' of data holds decimals" in run("fit", path, "y ~ c", status=2)
    assert "'c' of data holds decimals" in run("predict", "model.json", path, status=2)


@pytest.mark.parametrize("ordered", [False, True])
@pytest.mark.parametrize("levels", [["low", "unused", "mid", "high"], [2, 3, 10, 30]])
def test_pandas_categories_in_parquet(levels, ordered):
    column = pd.Categorical.from_codes([3, 3, 0, 2, 0, 2], levels, ordered)
    frame = pd.DataFrame({"g": column, "y": [7, 9, 1, 4, 3, 6]})
    frame.to_parquet("data", row_group_size=2)
    fit = bf.lm("y ~ g", "data")
    assert_allclose(fit.coef, [2, 3, 6])
    assert fit.names == bf.lm("y ~ g", frame).names
    assert_allclose(fit.predict(frame), [8, 8, 2, 5, 2, 5])
    frame[:0].to_parquet("empty")
    assert bf.lm("y ~ g", ["empty", "data"]).names == fit.names


def test_an_order_that_cannot_be_read_is_refused(monkeypatch):
    column = pd.Categorical(list("ababa"), ["b", "a"], ordered=True)
    pd.DataFrame({"g": column, "x": X, "y": Y}).to_parquet("data")
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    assert_allclose(bf.lm("y ~ x", "data").coef, LINE)
    with pytest.raises(bf.BasisfitError, match="pip install pyarrow"):
        bf.lm("y ~ g", "data")


@pytest.mark.filterwarnings("ignore:.*(BDay|Dtype.B)")
@pytest.mark.parametrize(
    "frequency", ["Y", "Y-JUN", "Q", "Q-MAR", "M", "2M", "W", "W-WED", "B", "D", "h", "min", "ns"]
)
def test_a_period_is_its_start(frequency):
    periods = pd.period_range("1969-12-29", periods=9, freq=frequency)
    starts = period_starts(pl.Series([*periods.asi8.tolist(), None]), periods.freqstr)
    assert (starts[:-1].to_numpy() == periods.start_time.to_numpy()).all()
    assert starts[-1] is None


def test_years_in_parquet_are_dates():
    years = pd.period_range("2019", periods=5, freq="Y")
    pd.DataFrame({"t": years, "y": Y}).to_parquet("data")
    expected = np.polyfit([0, 365, 731, 1096, 1461], Y, 1)[::-1]
    for data in ("data", pl.scan_parquet("data")):
        assert_allclose(bf.lm("y ~ t", data).coef, expected)


@pytest.mark.parametrize(
    ("content", "option", "value"),
    [
        (CSV, "sheet", "Data"),
        (zipped({"a.csv": CSV}), "sheet", 1),
        (workbook(), "sep", ";"),
        (workbook(), "encoding", "utf-8"),
        (parquet(), "sep", ";"),
        (parquet(), "skip", 0),
        (LINES, "skip", 1),
    ],
    ids=range(7),
)
def test_an_option_that_a_file_does_not_use_is_an_error(content, option, value):
    fit = bf.lm("y ~ x", saved(content), na="-9")
    fit.save("model.json")
    assert_allclose(fit.predict("data"), fit.predict(FRAME))
    message = f"{option}= (--{option}) does not apply"
    for command in (("fit", "data"), *((c, "model.json", "data") for c in ("predict", "diagnose"))):
        assert message in run(*command, f"--{option}", value, status=2)
    with pytest.raises(bf.BasisfitError, match="does not apply"):
        fit.predict(bf.File("data", **{option: value}))


def test_options_for_frames_and_mixed_formats():
    for data in (FRAME, FRAME.lazy(), FRAME.to_pandas(), FRAME.to_dict()):
        with pytest.raises(bf.BasisfitError, match=r"sep= .* does not apply"):
            bf.lm("y ~ x", data, sep=";")
        with pytest.raises(bf.BasisfitError, match=r"header= .* does not apply"):
            bf.lm_by("y ~ 1", data, "x", header=False)
    paths = [saved(parquet(), "a"), saved(CSV, "b")]
    assert_allclose(bf.lm("y ~ x", paths, sep=",").coef, LINE)
    with pytest.raises(bf.BasisfitError, match="does not apply to Parquet or delimited text"):
        bf.lm("y ~ x", paths, sheet=1)
    with pytest.raises(bf.BasisfitError, match="Give it once"):
        bf.lm("y ~ x", bf.File("b", sep=","), sep=";")


@pytest.mark.parametrize(
    ("cells", "date_format"),
    [(["1", "2", "3"], "%Y"), (["13/01/2024", "14/01/2024", "15/01/2024"], "%Y-%m-%d")],
)
def test_a_date_format_that_matches_no_column_is_an_error(tmp_path, cells, date_format):
    path = tmp_path / "table.csv"
    path.write_text(
        "t,y\n" + "".join(f"{cell},{y}\n" for cell, y in zip(cells, "124", strict=True))
    )
    with pytest.raises(bf.BasisfitError, match="No column has dates that match"):
        bf.lm("y ~ t", path, date_format=date_format)
