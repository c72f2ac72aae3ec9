"""Files as people save them."""

import datetime
import gzip
import re

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter
from numpy.testing import assert_allclose
from reference import shared

import basisfit as bf
from basisfit.io.opening import open_table
from basisfit.io.options import ReadOptions
from basisfit.io.text import chunks

ROWS = [
    ["day", "site", "temp", "y"],
    *(
        [f"2024-01-{13 + i}", ["Zürich", "Genève"][i % 2], str(1.25 * i - 2), str(1000.5 + i * i)]
        for i in range(8)
    ),
]
FORMULA = "y ~ site + temp + day^2"
EXPECTED = bf.lm(
    FORMULA, pd.DataFrame(ROWS[1:], columns=ROWS[0]).astype({"temp": float, "y": float})
)


def text(sep=",", end="\n", cell=str, rows=ROWS):
    return "".join(sep.join(map(cell, row)) + end for row in rows)


def dated(spelling):
    return text(
        ";",
        cell=lambda c: datetime.date.fromisoformat(c).strftime(spelling) if c[:5] == "2024-" else c,
    )


SAVED = {
    "plain": text(),
    "no last newline": text()[:-1],
    "CRLF": text(end="\r\n"),
    "CR": text(end="\r"),
    "tabs": text("\t"),
    "bars": text("|"),
    "aligned": text(" ", cell="{:>12}".format),
    "decimal commas": text(";").replace(".", ","),
    "quoted decimal commas": text(cell='"{}"'.format).replace(".", ","),
    "aligned decimal commas": text("  ").replace(".", ","),
    "thousands": text(";").replace(".", ",").replace(";10", ";1.0"),
    "padded": text(" , "),
    "padded quotes": text(", ", cell='"{}"'.format),
    "title": "Run 7, second try\nby the lab\n\n" + text(),
    "one-word title": "Calibration\n" + text(),
    "end-of-file mark": text() + "\x1a",
    "numbered with #": text(
        rows=[
            ["id", *ROWS[0], "note"],
            *([f"#{i}", *row, '"a, b"'] for i, row in enumerate(ROWS[1:])),
        ]
    ),
    "commas in notes": text(
        ";", rows=[[*ROWS[0], "note"], *([*row, "a, b, c"] for row in ROWS[1:])]
    ).replace(".", ","),
    "addresses": text(
        rows=[
            [*ROWS[0], "note"],
            *([*row, '"1 Main St\nA, B, C, D, NY 10001"'] for row in ROWS[1:]),
        ]
    ),
    "padded title": "Run 7,,,\n,,,\nBatch,12,,\n" + text(),
    "sep line": "sep=;\n" + text(";"),
    "comments": '# a "quote, and 1,2,3,4\n'
    + text().replace("2024-01-15", "# 1,2,3,4\n2024-01-15")
    + "#end",
    "header in a comment": "# " + text(" "),
    "empty rows": text().replace("2024-01-15", "\n,,,\n  \n2024-01-15") + ",,,\n\n",
    "trailing columns": text(end=",,\n"),
    "trailing separator on data": text(rows=ROWS[:1]) + text(end=",\n", rows=ROWS[1:]),
    "letter case": text(rows=[["Day", "SITE", " Temp ", "Y"], *ROWS[1:]]),
    "row names": text(rows=[["", *ROWS[0]], *([str(i), *row] for i, row in enumerate(ROWS[1:]))]),
    "R row names": text(
        " ", rows=[ROWS[0], *([f'"r{i}"', *row] for i, row in enumerate(ROWS[1:]))]
    ),
    "units": text(rows=[ROWS[0], ["-", "", "°C", "[mV]"], *ROWS[1:]]),
    "notes": text(
        rows=[[*ROWS[0], "note"], [*ROWS[1], '"a, b\nc"'], [*ROWS[2], '5" pipe'], *ROWS[3:]]
    ),
    "numbered prose": "".join(f"Lamp {i} is on\n" for i in range(20)) + text(";"),
    "a query's output": text("|").replace("\n", "\n---+---\n", 1) + "(8 rows)\n",
    "a source below": text() + ",,,\nSource: synthetic,,,\n",
    "decomposed accents": text().replace("ü", "u\u0308", 1),
    **{
        spelling: dated(spelling)
        for spelling in (
            "%d/%m/%Y",
            "%m/%d/%y",
            "%d.%m.%Y",
            "%d-%b-%Y",
            "%B %d, %Y",
            "%Y/%m/%d %I:%M %p",
            "%Y-%m-%dT%H:%M:%S.000",
        )
    },
    **{name: text().encode(name) for name in ("utf-8-sig", "utf-16", "cp1252")},
    "gzip": gzip.compress(text(";").encode()),
}


@pytest.fixture(params=[1 << 24, 40], ids=["whole", "in chunks"])
def write(request, tmp_path, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", request.param)

    def write(content, name="data.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return write


@pytest.mark.parametrize("form", SAVED)
def test_a_file_gives_the_clean_result(write, form):
    fit = bf.lm(FORMULA, path := write(SAVED[form]))
    assert (fit.names, fit.n, fit.n_dropped) == (EXPECTED.names, 8, 0)
    assert_allclose(fit.coef, EXPECTED.coef, rtol=1e-12, atol=1e-12)
    assert_allclose(EXPECTED.predict(path), fit.predict(path))


def test_what_was_inferred_is_said_and_can_be_overridden(write):
    path = write(("Title\n" + dated("%d/%m/%Y").replace(".", ",")).encode("cp1252"))
    assert bf.lm(FORMULA, path).notes == [
        *(
            "cp1252 text",
            "separated by semicolons",
            "1 title line skipped",
            "dates in day as %d/%m/%Y",
            "decimal commas",
        )
    ]
    options = {
        "sep": ";",
        "decimal": ",",
        "encoding": "cp1252",
        "skip": 1,
        "date_format": "%d/%m/%Y",
    }
    assert bf.lm(FORMULA, path, **options).notes == []
    assert_allclose(bf.lm("c2 ~ c1", write("1,3\n2,5\n3,7\n")).coef, [1, 2])
    assert bf.lm("`2` ~ `1`", write("1,2\n2,5\n3,7\n"), header=True).n == 2
    fit = bf.lm("y ~ x", write("x;y\n1,000;2\n2,000;4\n"), decimal=",")
    assert_allclose(fit.predict(bf.File(write("x\n3,000\n"), decimal=",")), 6)


def test_missing_markers(write):
    cells = ["", "NA", "n/a", "NaN", "null", "?", "#N/A", " NA ", "-999.0", "none"]
    path = write(
        "x,y,unused\n" + "".join(f"{cell},1,a\n" for cell in cells) + "1,3,?\n2,5,\n3,7,oops\n"
    )
    with pytest.warns(bf.BasisfitWarning, match="Dropped 10 rows of 13"):
        assert bf.lm("y ~ x", path, na=[-999, "none"]).coef.tolist() == [1, 2]


def test_types_are_not_guessed_from_the_top(tmp_path, monkeypatch):
    monkeypatch.setattr(chunks, "HEAD_BYTES", 2000)
    top, path = "x,y\n" + "".join(f"{i},{2 * i}\n" for i in range(1500)), tmp_path / "a.csv"
    path.write_text(top + "2.5,5\n")
    assert bf.lm("y ~ x", path).rss == 0
    path.write_text(top + "2.5kg,5\n")
    with pytest.raises(bf.BasisfitError, match=r"'x' holds numbers, but has '2\.5kg' at line 1502"):
        bf.lm("y ~ x", path)
    path.write_text("x,y\n" + "01/02/2024,0\n" * 500 + "01/13/2024,11\n")
    assert_allclose(bf.lm("y ~ x", path).coef, [0, 1], atol=1e-12)


GOOD = "1,2\n2,4\n3,7\n4,8\n"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            "x,y\n01/02/2024,1\n01/03/2024,2\n01/04/2024,4\n",
            "2024-02-01 with the day first, and 2024-01-02 with the month first. Give date_format=",
        ),
        ("x,y\n2024-01-01,1\n2024-01-02,1\n2024-02-30,2\n", "'2024-02-30' at line 4"),
        ("x;y\n1,234;1\n2,500;2\n", "'1,234' could be 1.234 or 1234"),
        ("x;y\n1,5;1\n2,25;2\n3.5;3\n", r"'3\.5' at line 4"),
        ("x,y\n1kg,2\n" + GOOD, "'1kg' at line 2"),
        ("x,y\n\n# note\n" + GOOD + "5,1e\n", "'1e' at line 8"),
        ("x,y\n1.5kg,1\n2.5kg,2\n3kg,3\n", "with a unit"),
        ("x,y\n" + GOOD + "5", "Line 6 .* has 1 cell"),
        ("x,y\n" + GOOD + "5,6,7\n" + GOOD, "Line 6 .* has 3 cells"),
        ("x,y,z\n1,2,3\n1,2,3\n4,5\n2,3,4,5\n3,4,5\n1,1,1\n2,2,2\n", "Line 4 .* has 2 cells"),
        ('x,y,note\n1,2,"oops\n2,4,b\n3,5,c"\n4,5,d\n', "quote opens at line 2"),
        ("name,x,y\na,1,2\nb,2,5\nc,3,5\nTotal,6,12\n", "Line 5 .* 'Total'"),
        ("x,y\n" + GOOD + "inf,1\n", "'x' is inf at line 6"),
        ("n,x,y\na,1,2\nb,2,5\nc,3,5\nMean,2,4\nSD,1,1.7\n", "Line 5 .* 'Mean'"),
        ("n,x,y\na,1,2\nb,2,5\nc,3,5\n#d,9,99\n", "Line 5 .* starts with #"),
        ("x,y\n1,2,5\n2,4,5\n3,7,5\n", "Line 2 .* has 3 cells"),
        ("x,y\n15/06/61,1\n15/06/66,2\n15/06/72,4\n", "century is in doubt"),
        ("x,y\n24-03-11,1\n24-03-12,2\n24-03-13,4\n", "2024-03-11 with the year first"),
        ("x,y\nJan-24,1\nFeb-24,2\nMar-24,4\n", "seems to hold dates"),
        ("x,y\n" + "ND,1\n" * 9 + GOOD + "5,5\n", "'ND' at line 2"),
        ("x,y,x\n1,2,3\n", "More than one column"),
        ("x,y\n1,\n2,\n", "no values in 'y'"),
        ("x,y\n", "no rows"),
        ("", "no rows"),
        (bytes(range(256)), "is not text"),
        (gzip.compress(("x,y\n" + GOOD).encode())[:-9], "Check that it is whole"),
        (b"PK\x03\x04 cut short", "as a workbook"),
        (b"PAR1\x15 cut short", "Check that it is whole"),
    ],
)
def test_what_is_ambiguous_or_damaged_is_named(write, content, message):
    with pytest.raises(bf.BasisfitError, match=message):
        bf.lm("y ~ x", write(content))


def test_parquet(tmp_path):
    frame = pl.read_csv(text().encode(), try_parse_dates=True)
    frame.write_parquet(tmp_path / "a[1].parquet")
    assert_allclose(bf.lm(FORMULA, tmp_path / "a[1].parquet").coef, EXPECTED.coef, atol=1e-12)


def test_workbooks(tmp_path):
    with xlsxwriter.Workbook(
        path := tmp_path / "a.xlsx", {"default_date_format": "d/m/yy"}
    ) as book:
        book.add_worksheet("About").write(0, 0, "Synthetic data")
        sheet = book.add_worksheet("Data")
        sheet.write(0, 1, "A title")
        sheet.write_row(2, 1, ROWS[0])
        for i, (day, site, temp, y) in enumerate(ROWS[1:]):
            sheet.write_row(
                3 + i + (i > 3), 1, [datetime.date.fromisoformat(day), site, float(temp), float(y)]
            )
        other = book.add_worksheet("Thirds")
        for i, row in enumerate([["x", "y", "z"], [0, 0, 1], [1, 1 / 3, "oops"], [2, 2 / 3, 2]]):
            other.write_row(i, 0, row)
    fit = bf.lm(FORMULA, path)
    assert_allclose(fit.coef, EXPECTED.coef, atol=1e-12)
    assert fit.notes[0] == "sheet 'Data'"
    for sheet in (None, "thirds", 3):
        assert_allclose(bf.lm("y ~ x", path, sheet=sheet).coef, [0, 1 / 3], atol=1e-15)
    with pytest.raises(bf.BasisfitError, match="'oops' at row 3 of sheet 'Thirds'"):
        bf.lm("z ~ x", path)
    with pytest.raises(bf.BasisfitError, match="no sheet 'Nope'"):
        bf.lm("z ~ x", path, sheet="Nope")
    with xlsxwriter.Workbook(path) as book:
        (sheet := book.add_worksheet()).write(0, 0, 1)
        sheet.write(1_000_000, 16_000, 1)
    with pytest.raises(bf.BasisfitError, match="limit for a workbook"):
        bf.lm("y ~ x", path)


def test_a_single_column_predicts(write):
    fit = bf.fit(np.arange(3), 2 * np.arange(3))
    formula = bf.lm("y ~ x", {"x": [0, 1, 2], "y": [0, 2, 4]})
    assert_allclose(formula.predict(write("x\n0,5\n2\n")), fit.predict([0.5, 2]))
    groups = bf.lm("y ~ city", {"city": ["New York", "San José"], "y": [1, 2]})
    assert_allclose(groups.predict(write("city\nSan José\nNew York\n")), [2, 1])
    assert_allclose(formula.predict(write('x\n1\n""\n\n3\n')), [2, np.nan, 6])


def test_a_title_does_not_turn_commas_into_decimal_marks(write):
    assert bf.lm("y ~ x", write("Calibration\nx,y\n1,3\n2,5\n3,7\n")).coef.tolist() == [1, 2]


def test_a_file_and_its_frame_are_the_same_data(write):
    path = write(
        "on,day,y\nTrue,2024-01-01,1\nFalse,2024-01-02,2\nTrue,2024-01-02,5\nFalse,2024-01-01,4\n"
    )
    frame = pd.read_csv(path, parse_dates=["day"])
    for formula in ("y ~ on + day", "y ~ C(on) + C(day)"):
        assert_allclose(bf.lm(formula, path).predict(frame), bf.lm(formula, frame).predict(path))


def test_what_a_workbook_hides(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "a.xlsx") as book:
        book.add_worksheet("Old").write_column(0, 0, ["y", 1, 2, 3])
        sheet = book.add_worksheet("New")
        sheet.activate()
        book.worksheets()[0].hide()
        sheet.write_row(0, 0, ["g", "y", "typed", "never"])
        sheet.merge_range(1, 0, 2, 0, "a")
        sheet.merge_range(3, 0, 4, 0, "b")
        sheet.write_column(1, 1, [2.125, 2.125, 4.125, 4.125])
        sheet.write_column(1, 2, [1, 2, "3,0", 4])
        sheet.write_column(1, 3, ["=B2", "=B3", "=B4", "=B5"])
        sheet.write(2, 6, "a side note")
    assert bf.lm("y ~ 1", path).n == 4
    assert bf.lm("y ~ g", path).coef.tolist() == [2.125, 2]
    for column, message in (("typed", "'3,0' at row 4"), ("never", "formula with no value")):
        with pytest.raises(bf.BasisfitError, match=message):
            bf.lm(f"y ~ {column}", path)
    with xlsxwriter.Workbook(path) as book:
        (sheet := book.add_worksheet()).write_column(0, 0, ["y", 1, 2])
        sheet.write_formula(3, 0, "=1/0", None, "#DIV/0!")
    with pytest.raises(bf.BasisfitError, match="'#DIV/0!' at row 4"):
        bf.lm("y ~ 1", path)


@pytest.mark.parametrize(
    ("name", "formula", "options", "note"),
    [
        ("sentinel.txt", "y ~ x", {"na": -999.99}, "spaces"),
        ("yymmdd.csv", "y ~ when", {"date_format": "%y.%m.%d"}, ""),
        ("two_blocks.txt", "A2 ~ A1", {}, "ends above line 9, 'Results'"),
        ("year_header.csv", "`2001` ~ `2000`", {}, "1 title line"),
        ("end_marker.txt", "c2 ~ c1", {}, "ends above line 8"),
        ("two_headers.lvm", "y ~ x", {}, "7 title lines"),
        ("scope_units.csv", "`1` ~ `x-axis`", {}, "units"),
        ("two_unit_rows.csv", "y ~ x", {}, "'Avg Avg'"),
        ("mixed_space.data", "y ~ x", {}, "spaces"),
        ("nul_title.txt", "y ~ x", {}, "1 title line"),
    ],
)
@pytest.mark.filterwarnings("ignore:Dropped")
def test_exports_of_instruments(write, name, formula, options, note):
    path = write(shared(f"files/{name}").read_bytes())
    fit = bf.lm(formula, path, **options)
    assert fit.n == 5
    assert_allclose(fit.coef[1], 1.97)
    assert note in "; ".join(fit.notes)
    if not options:  # The same table is found without the formula's help.
        table = open_table(path, ReadOptions())
        assert_allclose(bf.lm(formula, table).coef, [0.09, 1.97])


LONG = "".join(f"{i},{2 * i}\n" for i in range(700))


@pytest.mark.parametrize(
    "trailer", ["END\n", "END,\n", "\nMade by,me\nRows,700\n", "\na,b,c\n1,2,3\n"]
)
def test_a_trailer_far_down_is_skipped_and_said(write, trailer):
    fit = bf.lm("y ~ x", write("x,y\n" + LONG + trailer))
    assert fit.n == 700
    assert "the table ends above line" in fit.notes[-1]


@pytest.mark.parametrize("rows", [GOOD, LONG], ids=["short", "long"])
@pytest.mark.parametrize(
    "between", ["Run two\n", "\nx,y\n", "\na,b\n", "oops,bad\n", "5\n", "\n5kg,1\n"]
)
def test_rows_below_a_break_are_never_cut_off(write, rows, between):
    for parts in (rows + between + GOOD, GOOD + between + rows):
        for wanted in (["x", "y"], []):
            with pytest.raises(bf.BasisfitError, match=r"[Ll]ine \d+"):
                bf.lm("y ~ x", open_table(write("x,y\n" + parts), ReadOptions(), wanted))


def test_a_long_preamble(write):
    settings = "".join(f"Setting {i},{i}\n" for i in range(30))
    assert bf.lm("y ~ x", write(settings + "x,y\n" + GOOD)).n == 4
    assert bf.lm("y ~ x", write("words\n" * 900 + "x,y\n" + GOOD), skip=900).n == 4


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_small_files_in_each_encoding(write, encoding):
    assert bf.lm("`Δt` ~ `µ`", write(("Δt,µ\n" + GOOD * 5).encode(encoding))).n == 20
    fit = bf.lm("y ~ g", write("g,y\nÄ,1\nÖ,3\nÄ,1\n".encode("cp1252")))
    assert fit.names[1] == "g[Ö]"


def test_cells_that_look_like_something_else(write):
    note = '"Jo\nA, B, 3\n1, 2, x"'
    assert bf.lm("y ~ x", write(f"x,y,note\n1,2,{note}\n2,4,b\n3,7,c\n")).n == 3
    assert bf.lm("y ~ x", write(f"note,x,y\n{note},1,2\nb,2,4\nc,3,7\n")).n == 3
    assert bf.lm("y ~ x", write("term,x,y\nx^2,1,2\nx^3,2,4\nx^4,3,7\n")).n == 3


def test_quotes_tell_a_missing_word_from_the_word_na(write):
    rows = '"","y","g"\n"1",1,"no"\n"2",2,"no"\n"3",5,"yes"\n"4",6,"yes"\n"5",30,NA\n'
    with pytest.warns(bf.BasisfitWarning, match="Dropped 1 row"):
        fit = bf.lm("y ~ g", write(rows))
    assert_allclose(fit.coef, [1.5, 4])
    assert "NA without quotes in g as missing" in fit.notes
    with pytest.warns(bf.BasisfitWarning, match="Dropped 1 row"):
        fit = bf.lm("y ~ g - 1", write(rows + '"6",9,"NA"\n'))
    assert dict(zip(fit.names, fit.coef.round(9), strict=True))["g[NA]"] == 9


@pytest.mark.parametrize(
    ("spelling", "cells"),
    [
        ("%y.%m.%d", ["22.03.05", "22.03.06", "22.03.07"]),
        ("%y/%m/%d", ["22/03/05", "22/03/06", "22/03/07"]),
        ("%H:%M:%S", ["0:01:00", "0:02:00", "0:03:00"]),
        ("%b-%y", ["Jul-24", "Aug-24", "Sep-24"]),
        ("%d/%m", ["27/03", "28/03", "29/03"]),
    ],
)
def test_the_date_format_that_a_message_asks_for_works(write, spelling, cells):
    path = write("x,y\n" + "".join(f"{cell},{i}\n" for i, cell in enumerate(cells)))
    with pytest.raises(bf.BasisfitError, match="date_format="):
        bf.lm("y ~ x", path)
    assert_allclose(bf.lm("y ~ x", path, date_format=spelling).predict(path), [0, 1, 2], atol=1e-9)


@pytest.mark.parametrize("code", [-999.99, -200, 9999, -32768, 9.96921e36])
def test_a_repeated_code_is_refused_with_two_ways_on(write, tmp_path, code):
    rows = "x,y\n" + "".join(f"{i},{i % 40}\n" for i in range(700))
    path = write(rows + f"1,{code}\n" + "2,2\n" * 20 + f"3,{code}\n")
    with pytest.raises(bf.BasisfitError, match="in 2 rows") as caught:
        bf.lm("y ~ x", path)
    na, keep = re.findall(r"--(?:na|keep)=(\S+)\)", str(caught.value))
    with pytest.warns(bf.BasisfitWarning, match="Dropped 2 rows"):
        assert bf.lm("y ~ x", path, na=na).n == 720
    bf.lm("y ~ x", path, keep=keep).save(tmp_path / "model")
    assert len(bf.load(tmp_path / "model").residuals(path)) == 722


def test_codes_are_found_in_any_format_and_across_files(tmp_path):
    frame = pl.DataFrame({"x": range(7), "y": [2.1, 3.9, 6.2, -999.99, 7.8, 10, -999.99]})
    frame.cast({"y": pl.Float32}).write_parquet(tmp_path / "a.parquet")
    frame.write_excel(tmp_path / "a.xlsx")
    frame[:4].write_csv(tmp_path / "a.csv")
    frame[4:].write_csv(tmp_path / "b.csv")
    for name in ("a.parquet", "a.xlsx", "*.csv"):
        with pytest.raises(bf.BasisfitError, match="in 2 rows") as caught:
            bf.lm("y ~ x", tmp_path / name)
        na, keep = re.findall(r"--(?:na|keep)=(\S+)\)", str(caught.value))
        assert bf.lm("y ~ x", tmp_path / name, keep=keep).n == 7
        with pytest.warns(bf.BasisfitWarning, match="Dropped 2 rows"):
            bf.lm("y ~ x", tmp_path / name, na=na)


@pytest.mark.parametrize("values", [[0, 0], [1000, 1000], [5321.5, 5321.5], [-999], [99, 99, 98.5]])
def test_zeros_caps_and_outliers_are_fitted(write, values):
    cells = [50 + i / 10 for i in range(20)] + values
    path = write("x,y\n" + "".join(f"{i},{y}\n" for i, y in enumerate(cells)))
    assert bf.lm("y ~ x", path).n == len(cells)
