"""Threads, forks, imports, the kernel cache and memory."""

import multiprocessing
import os
import shutil
import subprocess
import sys
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import basisfit as bf
from basisfit.numerics.threads import overlapped


def large_fits(_=None):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(200_000, 5)), rng.normal(size=200_000)
    fits = bf.fit(x, y), bf.fit(x[:, 0], y, bf.Gaussian(9)), bf.fit(x.reshape(2500, 400), y[:2500])
    return [(fit.coef.tolist(), fit.stderr.tolist()) for fit in fits]


def run(code, **environment):
    done = subprocess.run(
        [sys.executable, "-c", code], env=os.environ | environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_results_repeat_exactly_whatever_the_threads():
    before = threadpool_info()
    expected = large_fits()
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(large_fits, range(6))) == [expected] * 6
    assert threadpool_info() == before
    with threadpool_limits(1):
        assert large_fits() == expected


def test_a_thread_limit_is_honoured_and_restored_after_an_error():
    seen = set()

    def identity(x):
        seen.add(threading.get_ident())
        return x

    x = np.arange(2e6)
    with threadpool_limits(1):
        bf.fit(x, x, bf.Custom(identity))
    assert seen == {threading.get_ident()}
    before, x[-2] = threadpool_info(), np.inf
    with pytest.raises(bf.BasisfitError):
        bf.fit(x, x)
    assert threadpool_info() == before


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_worker_fits():
    expected = large_fits()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(large_fits).get(120) == expected


def test_small_jobs_load_nothing_heavy():
    code = """
import sys, numpy as np, basisfit as bf
x = np.linspace(0, 1, 10_000)
for basis in None, bf.Polynomial(9), bf.Gaussian(20):
    fit = bf.fit(x, np.cos(40 * x), basis)
    fit.interval(x), str(fit)
print({"numba", "matplotlib", "dask", "pandas", "polars", "sklearn", "scipy.stats"} & set(sys.modules))
"""
    assert run(code) == "set()"


def test_commands_on_a_medium_file_do_not_load_numba(tmp_path):
    code = """
import os, sys, numpy as np, polars as pl
from basisfit.cli import main
os.chdir(os.environ["FOLDER"])
x = np.random.default_rng(0).random(120_000)
pl.DataFrame({"x": x, "g": np.arange(len(x)) % 3, "y": np.exp(x)}).write_csv("rows.csv")
sys.stdin = open("rows.csv")
for command in (
    ["fit", "-", "y ~ poly(x, 7)"],
    ["fit", "rows.csv", "y ~ poly(x, 7)", "--by", "g"],
    ["fit", "rows.csv", "y ~ poly(x, 7)", "--save", "fit.json"],
    ["predict", "fit.json", "rows.csv", "--output", "out.csv"],
    ["invert", "fit.json", "1.5"],
):
    main(command, standalone_mode=False)
    assert "numba" not in sys.modules, command
"""
    run(code, FOLDER=str(tmp_path))


@pytest.mark.parametrize("home_is_writable", [True, False])
def test_kernels_work_where_the_install_folder_takes_no_cache(tmp_path, home_is_writable):
    package = shutil.copytree(
        Path(bf.__file__).parent,
        tmp_path / "basisfit",
        ignore=shutil.ignore_patterns("__pycache__"),
    )
    # A file in the folder's place stops even a user who may write anywhere.
    (package / "numerics" / "__pycache__").touch()
    home = tmp_path / "home"
    home.mkdir() if home_is_writable else home.touch()
    code = """
import numpy as np, basisfit as bf
from basisfit.numerics.tile_kernels import add_gram
x = np.arange(1e6)
print(round(bf.fit(x, 3 * x).coef[1], 9), len(add_gram.stats.cache_hits))
"""
    environment = {
        "PYTHONPATH": str(tmp_path),
        "HOME": str(home),
        "XDG_CACHE_HOME": str(home),
        "NUMBA_CACHE_DIR": "",
    }
    assert run(code, **environment) == "3.0 0"
    if home_is_writable:
        assert run(code, **environment) == "3.0 1"
        with (package / "numerics" / "simd.py").open("a") as source:
            source.write("# An upgrade.\n")
        assert run(code, **environment) == "3.0 0"


def test_large_jobs_work_without_the_compiler():
    code = """
import numpy as np, basisfit as bf
x, g = np.random.default_rng(0).random(400_000), np.arange(400_000) % 40
table = {"x": x, "g": g, "y": 3 * x}
for formula in "y ~ x", "y ~ poly(x, 3)", "y ~ spline(x, 8)", "y ~ x + C(g)":
    fit = bf.lm(formula, table)
    assert np.allclose(fit.predict(table), 3 * x) and np.allclose(fit.interval(table), 3 * x)
assert np.allclose(bf.lm_by("y ~ x", table, "g").coef, [0, 3])
"""
    run(code, NUMBA_DISABLE_JIT="1")


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
def test_a_write_that_is_stopped_leaves_nothing(tmp_path):
    code = """
import signal
from basisfit.io.outputs import whole_file
with whole_file("out.json") as file:
    signal.raise_signal(signal.SIGTERM)
"""
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True)
    assert (done.returncode, done.stderr, list(tmp_path.iterdir())) == (143, b"", [])


@pytest.mark.parametrize(
    "basis",
    [bf.Polynomial(9), bf.Gaussian(50), bf.Custom(lambda x: np.cos(np.outer(x, range(1, 9))))],
)
def test_the_design_never_exists(rng, basis):
    x, y = rng.random((2, 4_000_000), np.float32)
    bf.fit(x[:200_000] * 3, y[:200_000], basis)
    x *= 3
    tracemalloc.start()
    bf.fit(x, y, basis, y_std=0.5)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 150e6


def test_work_that_fails_leaves_no_task_running_and_the_threads_usable():
    running = []

    def work(task):
        running.append(task)
        time.sleep(0.002 * task)
        running.remove(task)
        return 1 / task

    with pytest.raises(ZeroDivisionError):
        list(overlapped(work, range(9), 2))
    assert not running
    assert list(overlapped(work, [4, 2, 1], 2)) == [0.25, 0.5, 1]
