"""Which level a label is, by every route, and for terms, groups and clusters alike."""

import os
import subprocess
import sys
import warnings
from decimal import Decimal
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose

import basisfit as bf
from basisfit.cli import main

pytestmark = pytest.mark.filterwarnings("ignore::basisfit.BasisfitWarning")
BIG = 2**60


def table(labels, copies=4):
    """y is 10 times the label's position, plus x, plus noise that neither explains."""
    g = [label for label in labels for _ in range(copies)]
    x = np.tile(np.arange(float(copies)), len(labels))
    position = np.repeat(np.arange(len(labels)), copies)
    noise = np.tile([1.0, -2, 1, *[0] * (copies - 3)], len(labels))
    return {"g": g, "x": x, "y": 10.0 * position + x + noise}


def written(folder, labels, name="table.csv"):
    data = table(labels)
    rows = (f"{g},{x},{y}" for g, x, y in zip(*data.values(), strict=True))
    (path := folder / name).write_text("\n".join(["g,x,y", *rows, ""]), "utf-8")
    return path


def reloaded(fit, folder):
    fit.save(folder / "model.json")
    return bf.load(folder / "model.json")


def levels_of(data, term="C(g)"):
    return [name[2:-1] for name in bf.lm(f"y ~ {term} - 1", data).names]


def assert_count(data, count):
    """As levels, as groups and as clusters."""
    assert len(levels_of(data)) == count
    assert len(bf.lm_by("y ~ x", data, "g")) == count
    assert f"over {count} clusters" in str(bf.lm("y ~ x", data).robust(data, cluster="g"))


FRAMES = {
    "dict": dict,
    "pandas": pd.DataFrame,
    "object": lambda data: pd.DataFrame(data).astype({"g": object}),
    "category": lambda data: pd.DataFrame(data).astype({"g": "category"}),
    "polars": pl.DataFrame,
    "categorical": lambda data: pl.DataFrame(data).cast({"g": pl.Categorical}),
    "arrow": pa.table,
    "dictionary": lambda data: pa.table(data | {"g": pa.array(data["g"]).dictionary_encode()}),
    "lazy": pl.LazyFrame,
    "dask": lambda data: dd.from_pandas(pd.DataFrame(data), npartitions=1),
}
TEXTS = [
    ["3.1", "3.10", "3.9"],
    ["3.10", "3.11", "3.9"],
    ["01", "1", "2"],
    ["0", "1", "3+"],
    ["1", "2", "other"],
    ["2008-09", "2009-10", "2010-11", "2011-12", "2012-13"],
    ["2008-09", "2009-10", "2010-11"],
]


@pytest.mark.parametrize("frame", FRAMES.values(), ids=FRAMES)
def test_text_in_a_frame_is_exact(frame):
    for labels in TEXTS:
        data = frame(table(labels))
        fit = bf.lm("y ~ g + x - 1", data)
        assert fit.names[:-1] == [f"g[{label}]" for label in labels]
        assert_allclose(fit.coef, [*range(0, 10 * len(labels), 10), 1], atol=1e-10)
    assert_count(data := frame(table(TEXTS[0])), 3)
    assert list(bf.lm_by("y ~ x", data, "g")) == TEXTS[0]


@pytest.mark.parametrize("frame", ["pandas", "polars", "lazy", "dask"])
def test_a_late_version_makes_levels(frame):
    data = table(["3.1"] * 1000 + ["3.9"] * 1000 + ["3.10"])
    assert levels_of(FRAMES[frame](data), "g") == TEXTS[0]


def test_an_array_of_clusters_is_read_as_a_column_is():
    data = table(["3.1", "3.10", "3.9"])
    fit = bf.lm("y ~ x", data)
    assert "over 3 clusters" in str(fit.robust(data, cluster=data["g"]))
    for cluster in ("g", table(["1", "2", "NA"])["g"]):
        with pytest.raises(bf.BasisfitError, match="no cluster"):
            fit.robust(data | {"g": table(["1", "2", "NA"])["g"]}, cluster=cluster)


def test_a_text_level_is_not_found_by_its_value(tmp_path):
    fit = reloaded(bf.lm("y ~ C(g)", table(["3.1", "3.2"])), tmp_path)
    fits = reloaded(bf.lm_by("y ~ x", table(["3.1", "3.2"]), "g"), tmp_path)
    assert list(fits) == ["3.1", "3.2"] and "3.10" not in fits
    for new in (table(["3.10"]), written(tmp_path, ["3.10"])):
        for model in (fit, fits):
            with pytest.raises(bf.BasisfitError, match=r"3\.10"):
                model.predict(new)


def test_other_text_is_read_as_numbers_and_noted():
    fit = bf.lm("y ~ g", table(["0.5", "1.5", "2.5"]))
    assert_allclose(fit.coef[1], 10)
    assert fit.notes == ["text in g as numbers"]
    for labels in ([*map(str, range(50)), "3+"], ["1.5", "2.5", "3.5", "oops"]):
        with pytest.raises(bf.BasisfitError, match="holds numbers, but has"):
            bf.lm("y ~ g", table(labels))


def test_labels_where_numbers_or_dates_are_needed():
    with pytest.raises(bf.BasisfitError, match=r"holds text, such as '3\+'"):
        bf.lm("g ~ y", table(["0", "1", "3+"]))
    fit = bf.lm("y ~ g", {"g": np.array(["2008-09-01", "2008-09-02"], "M8[D]"), "y": [0, 1]})
    assert_allclose(fit.predict({"g": ["2008-09", "2009-10"]}), [0, 395], atol=1e-9)


@pytest.mark.parametrize("labels", [[1, 2, 10], [1.0, 2.5], [False, True]])
def test_categories_of_numbers_in_parquet_are_as_in_the_frame(labels, tmp_path):
    frame = FRAMES["category"](table(labels))
    frame.to_parquet(path := tmp_path / "table.parquet")
    assert list(bf.lm_by("y ~ x", path, "g")) == labels
    for formula in ("y ~ g", "y ~ poly(g, 1)"):
        assert_allclose(bf.lm(formula, path).predict(frame), bf.lm(formula, frame).predict(path))


def test_declared_text_is_never_numbers():
    with pytest.raises(bf.BasisfitError, match="holds text"):
        bf.lm("y ~ poly(g, 1)", FRAMES["category"](table(["0.5", "1.5"])))
    numbers = FRAMES["category"](table([0.5, 1.5]))
    assert_allclose(bf.lm("y ~ poly(g, 1)", numbers).coef[1], 10)


def test_a_file_reads_numbers_by_value_and_bands_as_levels(tmp_path):
    path = written(tmp_path, ["1", "1.0", "2", "NA"])
    assert levels_of(path) == ["1", "2"] and list(bf.lm_by("y ~ x", path, "g")) == [1, 2]
    assert "in g, '1.0' as '1'" in bf.lm("y ~ C(g)", path).notes
    for labels in (TEXTS[3], TEXTS[5], TEXTS[6]):
        assert levels_of(written(tmp_path, labels), "g") == labels
    with pytest.raises(bf.BasisfitError, match="holds numbers, but has"):
        bf.lm("y ~ g", written(tmp_path, ["1", "2", "3+", "4"]))


IDENTIFIERS = {
    "nullable": lambda ids: pd.array(ids, "Int64"),
    "series": lambda ids: pd.Series(ids, dtype="UInt64"),
    "pandas arrow": lambda ids: pd.Series(ids, dtype="int64[pyarrow]"),
    "object": lambda ids: pd.Series(ids, dtype=object),
    "decimal": lambda ids: [each and Decimal(each) for each in ids],
    "list": list,
    "masked": lambda ids: np.ma.masked_equal([each or 0 for each in ids], 0),
    "arrow": pa.array,
    "polars": pl.Series,
    "polars decimal": lambda ids: pl.Series(ids).cast(pl.Decimal(30, 2)),
    "int128": lambda ids: pl.Series(ids, dtype=pl.Int128),
}


@pytest.mark.parametrize("column", IDENTIFIERS.values(), ids=IDENTIFIERS)
def test_long_identifiers_stay_apart(column, tmp_path):
    data = table([BIG, BIG + 1, None])
    data["y"][8:] = np.nan
    data["g"] = column(data["g"])
    assert_count(data, 2)
    assert list(bf.lm_by("y ~ x", data, "g")) == [BIG, BIG + 1]
    assert "over 2 clusters" in str(bf.lm("y ~ x", data).robust(data, cluster=data["g"]))
    fit = reloaded(bf.lm("y ~ C(g)", data), tmp_path)
    assert_allclose(fit.predict(data)[::4], [1.5, 11.5, np.nan])
    assert_allclose(fit.predict(written(tmp_path, [f"{BIG + 1}.0"])), 11.5)


def test_a_bare_na_among_words_is_missing(tmp_path):
    (path := tmp_path / "r.csv").write_text("y,g\n1,no\n2,no\n5,yes\n6,yes\n30,NA\n")
    fit = bf.lm("y ~ g", path)
    assert fit.n == 4 and fit.notes == ["'NA' in g as missing"]
    assert_allclose(fit.coef, [1.5, 4])
    for new in (path, pl.read_csv(path)):
        assert_allclose(reloaded(fit, tmp_path).predict(new), [1.5, 1.5, 5.5, 5.5, np.nan])
    fits = reloaded(bf.lm_by("y ~ 1", path, "g"), tmp_path)
    assert list(fits) == ["no", "yes"] and np.isnan(fits.predict(path)[4])
    for refused in (bf.lm, lambda *given, **options: bf.lm_by("y ~ 1", path, "g", **options)):
        with pytest.raises(bf.BasisfitError, match="missing"):
            refused("y ~ g", path, missing="raise")
    with pytest.raises(bf.BasisfitError, match="no cluster"):
        bf.lm("y ~ 1", path).robust(path, cluster="g")


def test_a_row_with_na_leaves_no_level_in_another_column(tmp_path):
    rows = ["1,no,a", "2,no,b", "5,yes,a", "7,yes,b", "30,NA,c"]
    (path := tmp_path / "r.csv").write_text("\n".join(["y,g,h", *rows]))
    fit = bf.lm("y ~ g + h", path)
    assert fit.names == ["Intercept", "g[yes]", "h[b]"] and np.isnan(fit.predict(path)[4])


def test_na_is_a_level_among_codes_and_in_frames(tmp_path):
    path = written(tmp_path, ["DE", "NA", "ZA"])
    assert_count(path, 3)
    assert bf.lm("y ~ g", path).notes == ["'NA' in g as a level"]
    assert_count(table(["no", "NA", "yes"]), 3)
    with pytest.raises(bf.BasisfitError, match="never saw"):
        bf.lm("y ~ g", table(["DE", "ZA"])).predict(path)


@pytest.mark.parametrize("route", [dict, pl.LazyFrame, FRAMES["dask"]])
def test_a_level_of_dropped_rows_gives_nan(route, tmp_path):
    data = table(["a", "b", "c"])
    data["y"][8:] = np.nan
    fitted = bf.lm("y ~ g + x", frame := route(data))
    for fit in (fitted, reloaded(fitted, tmp_path)):
        results = [fit.predict(frame), fit.residuals(frame), *fit.interval(frame)]
        for result in [*results, fit.design(data)[:, 1]]:
            assert np.isnan(np.asarray(result)).tolist() == [False] * 8 + [True] * 4
        with pytest.raises(bf.BasisfitError, match="never saw"):
            fit.predict(table(["d"]))


@pytest.mark.parametrize("grouped", [False, True])
def test_the_command_line_predicts_for_dropped_and_respelled_levels(grouped, tmp_path):
    data = table(["depot", "lab", "office"])
    data["y"][8:] = np.nan
    fit = bf.lm_by("y ~ 1", data, "g") if grouped else bf.lm("y ~ g", data)
    fit.save(model := tmp_path / "model.json")
    new = written(tmp_path, ["DEPOT", "office"])
    result = CliRunner().invoke(main, ["predict", str(model), str(new)])
    assert "'DEPOT' as 'depot'" in result.stderr
    predictions = pl.read_csv(result.stdout.encode())["prediction"].to_numpy()
    assert_allclose(predictions[::4], [1.5, np.nan])


def test_spellings_of_a_word_in_a_file_are_one_level(tmp_path):
    wide = "".join(chr(ord(letter) + 0xFEE0) for letter in "depot")
    spellings = ["DEPOT", "depot.", wide, "depot"]
    path = written(tmp_path, [*spellings, "Office", "Office", "office"])
    with warnings.catch_warnings(action="error"):
        assert levels_of(path, "g") == ["depot", "Office"]
    assert_count(path, 2)
    fit, fits = bf.lm("y ~ g", path), bf.lm_by("y ~ 1", path, "g")
    assert all(repr(each) in fit.notes[0] for each in spellings)
    for model in (reloaded(fit, tmp_path), reloaded(fits, tmp_path)):
        assert_allclose(model.predict(table([*spellings, "Depot"])), 16.5)
    assert_count(table(spellings), 4)


def test_codes_and_genotypes_stay_apart(tmp_path):
    assert_count(written(tmp_path, ["Aa", "AA", "aa", "mW", "MW", "AaBb", "AABB", "aabb"]), 8)


@pytest.mark.parametrize("frame", ["dict", "pandas", "object", "arrow", "polars", "lazy", "dask"])
def test_a_period_is_the_date_of_its_start(frame):
    years = pd.period_range("2019", periods=4, freq="Y")
    days = np.array([0.0, 365, 731, 1096])
    data = pd.DataFrame({"g": years, "y": 3 + 2 * days})
    fit = bf.lm("y ~ g", FRAMES[frame](data.to_dict("list") if frame == "dict" else data))
    assert_allclose(fit.coef, [3, 2])
    assert_allclose(fit.predict({"g": ["2019-01-11"]}), 23)
    assert years[1] in bf.lm_by("y ~ 1", data, "g")


def test_masked_text_is_missing():
    data = table(["a", "b", "c"])
    for dtype in (str, object):
        masked = np.ma.array(np.array(data["g"], dtype), mask=np.arange(12) >= 8)
        assert levels_of(data | {"g": masked}, "g") == ["a", "b"]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks by default")
@pytest.mark.parametrize("when", ["used", "late", "unused"])
def test_forked_workers(when):
    """In a process of its own, where an alarm ends any worker that hangs."""
    script = Path(__file__).parents[1] / "forked_workers.py"
    command = [sys.executable, os.fspath(script), when]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    assert done.returncode == 0, done.stderr
