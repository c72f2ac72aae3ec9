"""Columns that are left in the pieces in which they were decoded."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import basisfit as bf
from basisfit.io.chunked import Chunked
from basisfit.io.columns import NUMBER
from basisfit.io.memory import lazy
from basisfit.io.opening import open_table
from basisfit.io.options import ReadOptions
from basisfit.summary import thresholds

pytestmark = pytest.mark.filterwarnings("ignore:Dropped")


@pytest.mark.parametrize(
    "key",
    [
        *(slice(None), slice(3, 5), slice(4, 9), slice(2, 6), slice(9, None), slice(12, 12)),
        *(slice(None, None, 2), slice(-2, None), 7, np.arange(12) % 3 == 0),
        *map(np.array, ([0, 3, 4, 4, 11], [9, 2], [-1, 5])),
    ],
)
def test_it_is_indexed_as_the_whole(key):
    whole = np.arange(12.0)
    column = Chunked(np.split(whole, [4, 4, 9]))
    assert_array_equal(column[key], whole[key])
    assert_array_equal(column[:, None][key], whole[:, None][key])
    assert_array_equal(2 * column - 1, 2 * whole - 1)


@pytest.fixture
def table(rng):
    x, z, noise = rng.normal(size=(3, 3000))
    y = pl.Series(np.sin(x) + z + noise).scatter([5, 1700], None)
    return pl.DataFrame({"x": x, "z": z, "w": 1 + z**2, "g": rng.integers(0, 4, 3000), "y": y})


@pytest.fixture
def path(table, tmp_path, monkeypatch):
    monkeypatch.setattr(lazy, "_LEAST_CHUNK_ROWS", 100)
    monkeypatch.setattr(lazy, "_BATCH_ENTRIES", 5000)
    monkeypatch.setattr(thresholds, "BLOCK_ENTRIES", 1000)
    table.write_parquet(path := tmp_path / "rows.parquet", row_group_size=400)
    batch = next(open_table(path, ReadOptions()).batches((("x", NUMBER),)))
    assert isinstance(batch.columns[0], Chunked)
    return path


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x + z", {}),
        ("y ~ poly(x, 3) + log(w) + C(g) + offset(z)", {"weights": "1/w"}),
        ("y ~ spline(x, 6) + z", {"y_std": "w", "cluster": "g"}),
        ("y ~ x + z", {"loss": "huber"}),
        ("y ~ x + z", {"loss": bf.Quantile(0.8)}),
        ("y ~ x + z", {"noise": "ar1"}),
        ("y ~ x + z | g", {}),
        ("y ~ x", {"x_std": "w", "y_std": "w"}),
    ],
)
def test_a_file_gives_the_fit_of_its_frame(table, path, formula, options):
    fit, expected = (bf.lm(formula, data, **options) for data in (path, table))
    assert_allclose(fit.coef, expected.coef, rtol=1e-5)
    assert_allclose(fit.predict(path), fit.predict(table), rtol=1e-12)


def test_groups_windows_and_questions(table, path):
    fit = bf.lm("y ~ poly(x, 2) + z", table)
    for ask in (
        lambda data: bf.lm_by("y ~ x + z", data, "g").coef,
        lambda data: bf.lm_by("y ~ x + z", table, "g").predict(data),
        lambda data: bf.lm_rolling("y ~ x", data, 50).coef,
        lambda data: fit.robust(data).stderr,
        fit.residuals,
        fit.interval,
    ):
        assert_allclose(ask(path), ask(table), rtol=1e-9)


def test_a_code_in_two_chunks_is_refused(table, path):
    coded = table.with_columns(table["x"].scatter([450, 2900], -999.0))
    coded.write_parquet(path, row_group_size=400)
    with pytest.raises(bf.BasisfitError, match="-999 in 2 rows"):
        bf.lm("y ~ x", path)
