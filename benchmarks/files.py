"""Workloads on synthetic files."""

import atexit
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import polars as pl
from arrays import curve_data
from harness import Contest, Workload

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


WORKLOADS = [Workload("S18", "Whole process, 100-row CSV", 2, whole_process)]
