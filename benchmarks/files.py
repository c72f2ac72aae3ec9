"""Workloads on synthetic files."""

import atexit
import json
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import dask.array as da
import numpy as np
import polars as pl
from arrays import curve_data, linear_data, polars_ds_fit, with_errors
from distributed import Client, wait
from harness import Contest, Workload

import basisfit as bf

STATSMODELS_SCRIPT = """
import sys, pandas, statsmodels.formula.api as smf
fit = smf.ols("y ~ x + I(x**2) + I(x**3)", pandas.read_csv(sys.argv[1])).fit()
fit.bse
print(fit.params.tolist())
"""


def scratch() -> Path:
    folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder)
    return Path(folder)


def output_of(*arguments: object):
    return json.loads(subprocess.check_output([sys.executable, *map(str, arguments)]))


def whole_process() -> Contest:
    """No run compiles a kernel, so the first after an install is like any other."""
    x, y = curve_data(100)
    pl.DataFrame({"x": x, "y": y}).write_csv(path := scratch() / "small.csv")
    return Contest(
        lambda: output_of("-m", "basisfit", "fit", path, "y ~ poly(x, 3)", "--json")["coef"],
        {"pandas + statsmodels": lambda: output_of("-c", STATSMODELS_SCRIPT, path)},
        own_process=True,
    )


def large_file(kind: str) -> Contest:
    x, y = linear_data(5_000_000, 8)
    frame, path = pl.DataFrame(x).with_columns(y=y), scratch() / f"large.{kind}"
    frame.write_csv(path, float_precision=6) if kind == "csv" else frame.write_parquet(path)
    read, inputs = getattr(pl, f"read_{kind}"), frame.columns[:-1]
    return Contest(
        lambda: bf.lm("y ~ .", path).coef,
        {"Polars + polars-ds": lambda: polars_ds_fit(read(path), inputs)},
    )


def dask_array() -> Contest:
    options = {"dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    client = Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", silence_logs=50, **options)
    random = da.random.default_rng(0)
    x = random.standard_normal((20_000_000, 20), chunks=(500_000, 20))
    x, y = client.persist([x, x @ np.arange(20.0) + random.standard_normal(len(x), chunks=500_000)])
    wait([x, y])
    peers = {"dask.array.linalg.lstsq": lambda: da.linalg.lstsq(x, y)[0].compute()}
    return Contest(
        lambda: with_errors(x, y, intercept=False).coef,
        peers,
        own_process=True,
        close=client.shutdown,
    )


WORKLOADS = [
    Workload("S14", "420 MB CSV, 5M x 9", 1.1, partial(large_file, "csv")),
    Workload("S15", "The same as Parquet", 1.1, partial(large_file, "parquet")),
    Workload("S16", "Dask array, 20M x 20, two workers", 4, dask_array),
    Workload("S18", "Whole process, 100-row CSV", 2, whole_process),
]
