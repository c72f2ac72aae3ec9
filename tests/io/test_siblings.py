"""Many small files are read together, and give what each would give if it were read by itself."""

import gzip

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import basisfit as bf
from basisfit.io.files import joining, several

pytestmark = pytest.mark.filterwarnings("ignore:Dropped")

FORMULA = "y ~ x + site + day"


def lines(number):
    rng = np.random.default_rng(number)
    sites = ["Zürich", "Genève", "Bern"]
    return ["day,site,x,y"] + [
        f"2024-0{number + 1}-{13 + i},{sites[i % 3]},{rng.normal():.4f},{rng.normal(9):.4f}"
        for i in range(7)
    ]


def edited(row, column, cell):
    def edit(rows):
        cells = rows[row].split(",")
        cells[column] = cell
        return [*rows[:row], ",".join(cells), *rows[row + 1 :]]

    return edit


def each(change):
    return lambda rows: [change(row.split(",")) for row in rows]


def summed(rows):
    totals = np.array([row.split(",")[2:] for row in rows[1:]], float).sum(axis=0)
    return [*rows, f"2024-12-31,,{totals[0]:.4f},{totals[1]:.4f}"]


STYLES = {
    "plain": lambda rows: rows,
    "reordered": each(lambda cells: ",".join(cells[:2] + cells[:1:-1])),
    "tabs": each("\t".join),
    "spaces": each("   ".join),
    "decimal commas": each(lambda cells: ";".join(cells).replace(".", ",")),
    "semicolons": each(";".join),
    "quoted": each(lambda cells: ",".join(f'"{c}"' if c.isalpha() else c for c in cells)),
    "titled": lambda rows: [f"Run {rows[1][:10]}", "", *rows],
}
FAULTS = {
    "a word": edited(3, 2, "oops"),
    "infinite": edited(3, 2, "1e999"),
    "empty": edited(3, 2, ""),
    "a marker": edited(3, 1, "NA"),
    "no date": edited(3, 0, "2024-13-45"),
    "a zone": edited(3, 0, "2024-01-01 10:00Z"),
    "a total": edited(7, 1, "Total"),
    "a sum": summed,
    "a code": lambda rows: edited(3, 2, "-999")(edited(4, 2, "-999")(rows)),
    "a short row": lambda rows: [*rows[:3], rows[3].rpartition(",")[0], *rows[4:]],
    "units": lambda rows: [rows[0], "-,-,m,kg", *rows[1:]],
    "a trailer": lambda rows: [*rows, "", "End of run"],
    "a comment": lambda rows: [*rows[:3], "# paused", *rows[3:]],
    "no rows": lambda rows: rows[:1],
    "another column": edited(0, 2, "z"),
    "other dates": lambda rows: [r.replace("-03-", "/03/") for r in rows],
    "doubtful": lambda rows: [rows[0], *(f"2024-03-2{i},Bern,1.23{i},9.87{i}" for i in range(7))],
}


def written(folder, tables, encoding="utf-8"):
    for number, rows in enumerate(tables):
        (folder / f"{number}.csv").write_text("\n".join(rows) + "\n", encoding)
    return folder


def outcome(folder, formula=FORMULA):
    try:
        fit = bf.lm(formula, folder)
    except bf.BasisfitError as error:
        return str(error)
    return fit.n, fit.names, fit.notes, fit.coef.round(9).tolist()


def assert_as_if_alone(folder, monkeypatch, formula=FORMULA):
    together = outcome(folder, formula)
    with monkeypatch.context() as patch:
        patch.setattr(several, "SMALL_BYTES", 0)
        patch.setattr(joining, "JOINED_ENTRIES", 0)
        assert together == outcome(folder, formula)
    return together


@pytest.fixture
def file_batches():
    """Here they are joined, as they are by default."""


@pytest.fixture
def opened(monkeypatch):
    """The paths of the files whose own layout is found."""
    paths = []
    open_path = several.open_path
    monkeypatch.setattr(
        several, "open_path", lambda path, *rest: paths.append(path) or open_path(path, *rest)
    )
    return paths


@pytest.mark.parametrize("style", STYLES)
def test_only_the_first_of_files_alike_is_opened(tmp_path, opened, style):
    tables = [lines(number) for number in range(5)]
    frame = pd.DataFrame([row.split(",") for rows in tables for row in rows[1:]])
    frame = frame.set_axis(tables[0][0].split(","), axis=1).astype({"x": float, "y": float})
    fit = bf.lm(FORMULA, written(tmp_path, map(STYLES[style], tables)))
    assert_allclose(fit.coef, bf.lm(FORMULA, frame).coef, rtol=1e-10)
    assert len(opened) == 1


@pytest.mark.parametrize(
    ("style", "change"),
    [
        *(("plain", change) for change in [*STYLES, *FAULTS][1:]),
        *(("decimal commas", change) for change in ["semicolons", "doubtful"]),
        *(("quoted", change) for change in ["plain", "a marker"]),
    ],
)
def test_a_file_that_differs(tmp_path, monkeypatch, style, change):
    tables = [STYLES[style](lines(number)) for number in range(1, 4)]
    tables[1] = STYLES[change](lines(2)) if change in STYLES else FAULTS[change](lines(2))
    if change in FAULTS:
        tables[1] = STYLES[style](tables[1])
    assert_as_if_alone(written(tmp_path, tables), monkeypatch)


def test_a_late_refusal_names_the_file_and_line(tmp_path):
    tables = [lines(0), lines(1), FAULTS["infinite"](lines(2)), lines(3)]
    assert f"line 4 of {tmp_path / '2.csv'}" in outcome(written(tmp_path, tables))


def test_each_file_has_its_own_encoding(tmp_path, opened):
    expected = outcome(written(tmp_path, map(lines, range(5))))
    for number, encoding in enumerate(["cp1252", "utf-16", "utf-8-sig"], 1):
        (tmp_path / f"{number}.csv").write_bytes("\r\n".join(lines(number)).encode(encoding))
    (tmp_path / "4.csv").write_bytes(gzip.compress((tmp_path / "4.csv").read_bytes()))
    assert outcome(tmp_path) == expected
    assert len(opened) == 2


def test_digits_in_headings_must_agree(tmp_path, monkeypatch):
    tables = [["x1,x2,y", *(f"{i},{i * i % 5},{n + i % 3}" for i in range(7))] for n in range(3)]
    tables[1][0] = "x2,x1,y"
    assert assert_as_if_alone(written(tmp_path, tables), monkeypatch, "y ~ x1")[0] == 21


def test_files_without_headers(tmp_path, opened):
    tables = [[row.split(",", 2)[2] for row in lines(number)[1:]] for number in range(3)]
    assert outcome(written(tmp_path, tables), "c2 ~ c1")[0] == 21
    assert len(opened) == 1


@pytest.mark.parametrize("write", [pl.DataFrame.write_csv, pl.DataFrame.write_parquet])
def test_keys_of_folders_follow_their_rows(tmp_path, opened, write):
    rng = np.random.default_rng(0)
    parts = []
    for key, count in enumerate([5, 3, 9, 1, 6]):
        part = pl.DataFrame({"x": rng.normal(size=count), "y": rng.normal(size=count)})
        (tmp_path / f"k={key}").mkdir()
        write(part, tmp_path / f"k={key}" / "part")
        parts.append(part.with_columns(k=key))
    fit = bf.lm("y ~ x + C(k)", tmp_path)
    assert_allclose(fit.coef, bf.lm("y ~ x + C(k)", pl.concat(parts)).coef, rtol=1e-10)
    assert len(opened) == 1


PARQUET_CHANGES = {
    "none": lambda part: part,
    "reordered": lambda part: part.select("y", "site", "x", "day"),
    "another type": lambda part: part.cast({"x": pl.Float32}),
    "numbers as text": lambda part: part.cast({"x": pl.String}),
    "no rows": lambda part: part.clear(),
    "a column less": lambda part: part.drop("day"),
    "infinite": lambda part: part.with_columns(part["x"].scatter(4, np.inf)),
}


@pytest.mark.parametrize("change", [*PARQUET_CHANGES, "damaged"])
def test_a_parquet_file_that_differs(tmp_path, monkeypatch, change):
    for number in range(4):
        part = pl.read_csv("\n".join(lines(number)).encode(), try_parse_dates=True)
        if number == 2 and change != "damaged":
            part = PARQUET_CHANGES[change](part)
        part.write_parquet(tmp_path / f"{number}.parquet")
    if change == "damaged":
        content = (tmp_path / "2.parquet").read_bytes()
        (tmp_path / "2.parquet").write_bytes(content[:4] + bytes(400) + content[404:])
    found = assert_as_if_alone(tmp_path, monkeypatch, "y ~ x + site")
    assert ("2.parquet" in found) == (change in ("a column less", "infinite", "damaged"))
