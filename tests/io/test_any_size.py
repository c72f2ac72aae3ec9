"""Many files, memory-mapped arrays, resumed streams, and a real cluster on loopback."""

import json
import os
import pickle
import signal
import subprocess
import sys
import time
from functools import partial
from operator import add

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from commands import run
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose

import basisfit as bf
from basisfit.formula import source
from basisfit.io.dask import tables as distributed_tables
from basisfit.io.dask.arrays import DaskRows
from basisfit.io.text import chunks
from basisfit.summary.summarise import summarise

_rng = np.random.default_rng(5)
N = 60_000
DATA = pd.DataFrame(
    {
        "t": np.sort(_rng.uniform(2000, 2020, N)),
        "a": _rng.normal(size=N),
        "w": _rng.uniform(1, 2, N),
    }
)
DATA["g"] = np.where(np.arange(N) > N - 99, "A late one", _rng.choice(["b", "c"], N))
DATA["y"] = np.sin(DATA.t / 3) + DATA.a + (DATA.g == "b") + 0.1 * _rng.normal(size=N)
JOBS = [
    ("y ~ poly(t, 9) + a + g", {"weights": "w"}),
    ("y ~ s(t, 12) + gaussian(a, w, 4)", {}),
    ("y ~ poly(t, auto) + a", {"criterion": bf.KFold(3)}),
    ("y ~ spline(t, 8) + a", {"penalty": "auto", "criterion": "loo"}),
]


def assert_same(fit, expected):
    assert (fit.names, fit.n) == (expected.names, expected.n)
    assert_allclose(fit.interval(DATA[::999]), expected.interval(DATA[::999]), atol=1e-8)
    assert_allclose(fit.rss, expected.rss, rtol=1e-9)
    if not np.any(fit.penalty):
        assert_allclose(fit.coef, expected.coef, rtol=1e-9)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, frame = tmp_path_factory.mktemp("parts"), pl.from_pandas(DATA)
    frame[:7].write_csv(folder / "0.csv")
    frame[7:30_000].select(pl.all().name.to_uppercase()).write_csv(
        folder / "1.csv", separator=";", decimal_comma=True
    )
    frame[:0].write_csv(folder / "2.csv")
    frame[30_000:].select(reversed(frame.columns)).write_parquet(folder / "3.parquet")
    return folder


@pytest.mark.parametrize(("formula", "options"), JOBS)
def test_files_give_the_in_memory_answer(folder, monkeypatch, formula, options):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 350_000)
    expected = bf.lm(formula, DATA, **options)
    for data in (folder, f"{folder}/*", sorted(folder.iterdir()), pl.from_pandas(DATA).lazy()):
        assert_same(bf.lm(formula, data, **options), expected)
    assert_allclose(expected.predict(folder), expected.predict(DATA), atol=1e-12)


@pytest.mark.parametrize("is_large", [False, True])
def test_only_a_large_file_is_read_again_and_only_when_needed(folder, monkeypatch, is_large):
    if is_large:
        monkeypatch.setattr(source, "_MOST_KEPT_ENTRIES", 1000)
    passes, real = [], chunks.TextFile.chunks
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 350_000)
    monkeypatch.setattr(
        chunks.TextFile, "chunks", lambda *arguments: passes.append(1) or real(*arguments)
    )
    for formula, count in (
        ("y ~ poly(t, 5) + a", 1),
        ("y ~ gaussian(t, 5)", 2),
        ("y ~ g + poly(t, 3)", 2),
    ):
        passes.clear()
        bf.lm(formula, folder / "1.csv")
        assert len(passes) == (count if is_large else 1)


def test_a_file_that_disagrees_is_named(tmp_path):
    (tmp_path / "a.csv").write_text("x,y\n1,2\n")
    (tmp_path / "b.csv").write_text("x,z\n1,2\n")
    with pytest.raises(bf.BasisfitError, match=r"b\.csv differ .* lacks 'y' and adds 'z'"):
        bf.lm("y ~ x", tmp_path / "*.csv")


def test_memory_mapped_arrays(tmp_path):
    np.save(
        tmp_path / "a.npy", values := np.tile(DATA[["t", "a", "y"]].to_numpy(np.float32), (5, 1))
    )
    mapped = np.load(tmp_path / "a.npy", mmap_mode="r")
    assert (
        bf.fit(mapped[:, :2], mapped[:, 2]).coef == bf.fit(values[:, :2], values[:, 2]).coef
    ).all()


def test_saved_accumulators_resume_and_merge(tmp_path):
    basis = bf.Polynomial(6).on("t") + bf.Spline(5, domain=(-5, 5)).on("a")
    for name, rows in (("first", DATA[:10]), ("second", DATA[10:50_000]), ("none", DATA[:0])):
        bf.Accumulator(basis).update(rows[["t", "a"]], rows.y).save(tmp_path / name)
    total = (
        bf.load(tmp_path / "none")
        .merge(bf.load(tmp_path / "first"))
        .merge(bf.load(tmp_path / "second"))
    )
    assert_same(
        total.update(DATA[50_000:], DATA.y[50_000:]).solve(),
        bf.fit(DATA[["t", "a"]], DATA.y, basis),
    )


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_a_terminal_shows_progress_and_ctrl_c_leaves_nothing(tmp_path):
    import pty
    import termios

    (tmp_path / "a.csv").write_text("x\n" + "1\n" * 100_000)
    bf.lm("y ~ x", {"x": [0, 1, 2], "y": [0, 1, 3]}).save(tmp_path / "m")
    slowly = "import basisfit.io.text.chunks as c, basisfit.cli as b; c.CHUNK_BYTES = 2; b.main()"
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 80))
    command = [sys.executable, "-c", slowly, "predict", "m", "a.csv", "-o", "out.csv"]
    restore = partial(signal.signal, signal.SIGINT, signal.default_int_handler)
    with subprocess.Popen(command, cwd=tmp_path, stderr=terminal, preexec_fn=restore) as process:
        assert b"Reading" in os.read(screen, 1000)
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 1
    assert b"Traceback" not in os.read(screen, 100_000)
    os.close(screen), os.close(terminal)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.csv", "m"]


@pytest.fixture(scope="module")
def client():
    options = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    }
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster) as client,
    ):
        yield client


@pytest.mark.parametrize(("formula", "options"), JOBS)
def test_dask_frames(client, formula, options):
    padded = pd.concat([DATA[:30_000].assign(w=-1.0), DATA], ignore_index=True)
    frame = dd.from_pandas(padded, npartitions=11)
    frame = frame[frame.w > 0]  # The first partitions are now empty.
    fit = bf.lm(formula, frame, **options)
    assert_same(fit, bf.lm(formula, DATA, **options))
    lazy = fit.predict(frame)
    assert isinstance(lazy, dd.Series)
    assert_allclose(lazy.compute(), fit.predict(DATA), atol=1e-12)


def test_dask_categories_and_groups(client):
    frame = dd.from_pandas(DATA, npartitions=4)
    assert_same(bf.lm("y ~ g", frame.astype({"g": "category"})), bf.lm("y ~ g", DATA))
    assert_allclose(
        bf.lm_by("y ~ poly(t, 2)", frame, "g").coef, bf.lm_by("y ~ poly(t, 2)", DATA, "g").coef
    )


def test_dask_arrays(client):
    x, y, weights = DATA[["t", "a"]].to_numpy(), DATA[["y", "w"]].to_numpy(), DATA.w.to_numpy()
    basis, lazy_x = (
        bf.Polynomial("auto").on(0) + bf.Sigmoid(3).on(1),
        da.from_array(x, chunks=(7000, 1)),
    )
    expected = bf.fit(x, y, basis, weights=weights)
    fit = bf.fit(lazy_x, da.from_array(y, chunks=25_000), basis, weights=weights)
    assert_allclose(fit.coef, expected.coef, rtol=1e-8)
    lower, _ = fit.interval(lazy_x, kind="mean")
    assert lower.chunks == (lazy_x.chunks[0], (2,))
    assert_allclose(lower.compute(), expected.interval(x, kind="mean")[0])
    # A new row's weight is learned from the summary's sample, which depends on the partitions.
    assert_allclose(*(np.subtract(*each.interval(x)) for each in (fit, expected)), rtol=0.01)
    late = lazy_x[:, 0] > 2010  # Unknown chunk sizes, some of them 0.
    whole_rows = lazy_x.rechunk({1: -1})[late]
    unknown = bf.fit(whole_rows, da.from_array(y[:, 0], chunks=7000)[late])
    assert_allclose(unknown.coef, bf.fit(x[x[:, 0] > 2010], y[x[:, 0] > 2010, 0]).coef, rtol=1e-10)
    assert_allclose(unknown.predict(whole_rows).compute(), unknown.predict(x[x[:, 0] > 2010]))
    frame = dd.from_pandas(DATA, npartitions=3)
    assert_same(bf.fit(frame[["t", "a"]], frame.y), bf.fit(DATA[["t", "a"]], DATA.y))
    with pytest.raises(bf.BasisfitError, match="y has 5 rows"):
        bf.fit(lazy_x, y[:5])
    with pytest.raises(bf.BasisfitError, match="inf at row 0 of partition"):
        bf.fit(lazy_x * np.inf, y)


def test_only_summaries_travel(client):
    x = da.random.default_rng(0).random((2_000_000, 20), chunks=(20_000, 20))
    fit = bf.fit(np.eye(21, 20), np.arange(21))
    source, model = (
        DaskRows(fit.internals.reader, x, x[:, 0], None, None),
        fit.internals.model,
    )
    first, *rest = source.fold(lambda rows: [len(pickle.dumps(summarise(rows, model)))], add)
    assert max(rest) < 10_000
    assert first < 100_000  # It alone brings its first rows, to show any serial correlation.


def test_a_worker_that_dies_changes_nothing(client, tmp_path):
    def dying_once(block, block_id=None):
        if block_id == (5,) and not (marker := tmp_path / "died").exists():
            marker.touch()
            os._exit(1)
        return block

    t, y = (da.from_array(DATA[name].to_numpy(), chunks=5000) for name in "ty")
    expected = bf.fit(t, y, bf.Polynomial(5))
    assert (
        bf.fit(t, y.map_blocks(dying_once, dtype=float), bf.Polynomial(5)).coef == expected.coef
    ).all()
    assert (tmp_path / "died").exists()
    deadline = time.monotonic() + 60
    while len(client.nthreads()) < 2 and time.monotonic() < deadline:
        time.sleep(0.1)


def test_the_command_joins_a_cluster_or_starts_one(client, folder, tmp_path, monkeypatch):
    monkeypatch.setattr(distributed_tables, "RANGE_BYTES", 500_000)
    formula = "y ~ poly(t, 4) + g + s(a, 6)"
    for address in (client.scheduler.address, "local"):
        printed = json.loads(run("fit", folder, formula, "--scheduler", address, "--json").stdout)
        assert printed["n"] == N
        assert_allclose(printed["coef"], bf.lm(formula, DATA).coef, rtol=1e-6)
    (tmp_path / "bad.csv").write_text("x,y\n" + "1,2\n" * 400_000 + "1,two\n")
    refusal = run(
        "fit", tmp_path / "bad.csv", "y ~ x", "--scheduler", client.scheduler.address, code=2
    )
    assert "'two' at line 400002" in refusal.stderr


def test_dask_beside_arguments_in_memory():
    data = DATA[:120]
    frame, fit = dd.from_pandas(data, npartitions=4), bf.fit(data[["t", "a"]], data.y)
    for x, y in [(frame[["a", "t"]], data.y), (data[["g", "a", "t"]], frame.y)]:
        assert_allclose(fit.residuals(x, y).compute(), fit.residuals(data, data.y), atol=1e-9)
    weights = data.w.to_numpy()
    assert_allclose(
        fit.interval(frame[["g", "a", "t"]], weights=weights)[0].compute(),
        fit.interval(data, weights=weights)[0],
    )
    x, masked = da.from_array(data.a.values, chunks=40), np.ma.masked_where(weights > 1.7, data.y)
    for pair in [(x, masked), (masked, x), (x, da.from_array(masked, chunks=50, asarray=False))]:
        with pytest.warns(bf.BasisfitWarning, match="Dropped"):
            assert bf.fit(*pair).n == masked.count()


def test_dask_series_that_are_cut_differently():
    data = DATA[:120]
    x, y = dd.from_pandas(data.a, npartitions=2), dd.from_pandas(data.y, chunksize=100)
    for pair in [(x, y), (x.clear_divisions(), y.clear_divisions())]:
        assert_allclose(bf.fit(*pair).coef, bf.fit(data.a, data.y).coef)
    late = dd.from_pandas(data, npartitions=5).query("index >= 70")  # Some partitions are empty.
    alone = dd.from_pandas(data.y[70:], npartitions=3)
    assert bf.fit(late.a, alone).n == bf.fit(alone, late.a).n == 50


def test_groups_predict_lazily():
    fits, frame = bf.lm_by("y ~ a", DATA, "g"), dd.from_pandas(DATA, npartitions=3)
    assert_allclose(fits.predict(frame).compute(), fits.predict(DATA))
    assert_allclose(fits.interval(frame)[1].compute(), fits.interval(DATA)[1])
