"""Rows at the edges of a table are fitted or refused, and never lost or mistaken."""

import lzma
import tarfile

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import basisfit as bf

pytestmark = pytest.mark.filterwarnings("ignore:Dropped")
X = [1, 2, 3, 4, 5]
Y = [2.1, 3.9, 6.2, 7.8, 10.0]


def five(row):
    return "".join(row.format(x=x, y=y) + "\n" for x, y in zip(X, Y, strict=True))


PLAIN = "x,y\n" + five("{x},{y}")
NAMED = "id,x,y\n" + five("s{x},{x},{y}")
NUMBERED = "id,x,y\n" + five("{x},{x},{y}")
WIDER = "x,y,z\n" + five("{x},{y},1")


@pytest.fixture
def write(tmp_path):
    def write(text):
        (path := tmp_path / "data").write_bytes(text.encode())
        return path

    return write


@pytest.mark.parametrize(
    "text",
    [
        WIDER + "\n6,12,ND\n",
        WIDER + "\n6,12,ND\n,,3\n",
        (WIDER + "6,12,ND\n").replace("\n", "\r\r\n"),
        NUMBERED + "\nQC,6,12\n",
        NUMBERED + ",,\nQC,6,12\n",
        "id,x,y,note\n" + five("{x},{x},{y},a") + "QC,6,12\n",
        (NAMED + "Holy See,,\nt,6,12\n").replace("\n", "\r\r\n"),
        NAMED + "t,6,12\n\nSource: synthetic,,\n",
        NAMED + "t,6,12\n\nExported,2024-01-31\n",
        NAMED + "SD,6,12\n",
        NAMED + ",6,12\n",
        five('{{"x":"{x}","y":"{y}"}}') + '{"x":"6","y":"12"}\n',
    ],
)
def test_the_sixth_row_is_fitted(write, text):
    fit = bf.lm("y ~ x", write(text))
    assert_allclose(fit.coef[::-1], np.polyfit([*X, 6], [*Y, 12], 1))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (NAMED + "Korea, Rep.,6,12\n", "Line 7 .* 4 cells"),
        (NAMED.replace(",", " ") + "New York 6 12\n", "Line 7 .* 4 cells"),
        (NAMED + "\nB1,6,n.d.\n", "'n.d.' at line 8"),
        ("x,y,id\n" + five("{x},{y},k") + "\n<LOD,3,k\n", "'<LOD' at line 8"),
        (PLAIN + "log format changed\n1,2,3\n", "breaks the table"),
        (NAMED + "\nStatistics,,\nk,7,3\n", "breaks the table"),
        (NAMED + "\nid,2000,2001\nk,7,3\n", "breaks the table"),
        ("id,x,y\ns0,low,low\n" + five("s{x},{x},{y}"), "'low' at line 2"),
        ("x,y\nND,ND\n" + five("{x},{y}"), "na='ND'"),
        ("id,x,y\nTotal,15,30\n" + "a,1,2\nb,2,3\n" * 20, "Line 2 .* summary"),
        *(
            (NAMED + row, "Line [78] .* summary")
            for row in (
                *("Avg,3,6", "Std Dev,1,3", "Total general,15,30", "TOTAL (5),15,30"),
                *("All,15,30", "SD,1.58,3.12", "Max,5,10", "\n,15,30"),
            )
        ),
        *(
            (PLAIN + f"6,{code}\n7,{code}\n8,-900\n", "in 2 rows")
            for code in (-999, -6999, 6999, -3276.8, 6553.5, -9990, 1e10)
        ),
        (PLAIN + "6,-127\n7,-127\n", "in 2 rows"),
        ("x,y\n" + five("22-Mar-0{x},{y}"), "year first"),
    ],
)
def test_a_doubtful_row_is_refused(write, text, message):
    with pytest.raises(bf.BasisfitError, match=message):
        bf.lm("y ~ x", write(text))


@pytest.mark.parametrize(
    ("text", "formula", "slope"),
    [
        ("5\n" + five("{x} {y}"), "c2 ~ c1", 1.97),
        (",0,1\n" + five("{x},{x},{y}"), "`1` ~ .", 1.97),
        ("x y\n" + five("{x} 24{x} 31{x}"), "y ~ x", 1),
        ("x,y\n" + five("0{x}-Mar-22,{y}"), "y ~ x", 1.97),
        ("x,y\n31-Dec-01,0\n31-Dec-02,365\n31-Dec-03,730\n", "y ~ x", 1),
        ("x,y\n" + "".join(f"{x},{x}\n" for x in range(97, 102)) * 3, "y ~ x", 1),
        ("x,y\n" + "".join(f"{x},{x}\n" for x in range(95, 100)) * 3, "y ~ x", 1),
    ],
)
def test_ordinary_files_are_read(write, text, formula, slope):
    assert_allclose(bf.lm(formula, write(text)).coef[1:], [slope])


def test_a_date_format_that_does_not_match_is_named(write):
    with pytest.raises(bf.BasisfitError, match="match date_format='%Y-%m-%d'"):
        bf.lm("y ~ x", write("x,y\n" + five("01/0{x}/2024,{y}")), date_format="%Y-%m-%d")


def test_other_archives_are_named(write, tmp_path):
    (tmp_path / "a.xz").write_bytes(lzma.compress(PLAIN.encode()))
    for name, mode in (("a.tar", "w"), ("a.tgz", "w:gz")):
        with tarfile.open(tmp_path / name, mode) as archive:
            archive.add(write(PLAIN), "a.csv")
    for name in ("a.xz", "a.tar", "a.tgz"):
        with pytest.raises(bf.BasisfitError, match="Unpack it"):
            bf.lm("y ~ x", tmp_path / name)


def test_levels_stay_apart(write, tmp_path):
    frame = pd.DataFrame({"g": ["3.1", "3.10"] * 2, "y": [1.0, 4, 3, 6]})
    frame.to_parquet(tmp_path / "hive", partition_cols=["g"])
    long = pl.DataFrame({"g": pl.Series([2**70, 2**70 + 1] * 2, dtype=pl.Int128), "y": frame.y})
    for data in (tmp_path / "hive", long, write(long.write_ndjson())):
        assert_allclose(bf.lm("y ~ C(g)", data).coef, [2, 3])


def test_an_order_that_parquet_loses_is_noted(tmp_path):
    levels = pd.Categorical([3, 1, 2, 3, 1], [3, 2, 1], ordered=True)
    pd.DataFrame({"g": levels, "y": Y}).to_parquet(tmp_path / "a")
    assert "ascending order" in bf.lm("y ~ g", tmp_path / "a").notes[0]


def test_columns_that_are_frames_or_lazy():
    frame = pd.DataFrame({"x": X, "y": Y, "g": list("aabbc")})
    assert_allclose(bf.lm("y ~ x", {"x": frame[["x"]], "y": frame.y[::-1]}).coef, [0.09, 1.97])
    lazy = dd.from_pandas(frame, npartitions=2)
    for data, options in [
        ({"x": lazy.x, "y": lazy.y}, {}),
        (frame, {"weights": lazy.x}),
        (lazy, {"cluster": lazy.g}),
    ]:
        with pytest.raises(bf.BasisfitError, match="column"):
            bf.lm("y ~ x", data, **options)
