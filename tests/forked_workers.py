"""Run by test_levels.py: fits in a forked worker, after Polars was used or merely imported."""

import datetime
import multiprocessing
import signal
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa

SECONDS = 50
ROWS = 3000
FILE = Path(__file__).parents[1] / "examples" / "energy.csv"


def frames():
    row = np.arange(ROWS)
    days = [datetime.date(2020, 1, 1) + datetime.timedelta(day % 97) for day in range(ROWS)]
    data = {
        "g": [["a", "site 2", "c", "a", None][i % 5] for i in row],
        "k": row % 7 * 1000_000,
        "f": row % 2 / 2,
        "flag": row % 3 == 0,
        "day": days,
        "iso": list(map(str, days)),
        "text": [f"{i % 41}.5" if i % 50 else " NA" for i in row],
        "y": np.sin(row),
    }
    pandas, polars = pd.DataFrame(data), pl.DataFrame(data)
    typed = pandas.astype({"g": "category", "day": "datetime64[us]", "k": "Int64"})
    enum = polars["g"].cast(pl.Enum(["a", "c", "site 2"]))
    others = [dict(data, g=g) for g in (enum, polars["g"].cast(pl.Categorical))]
    return [data, pandas, typed, polars, pa.table(data), *others]


def results(data):
    import basisfit as bf

    found = []
    for formula in ("y ~ g + C(k) + C(f) + C(flag) + day", "y ~ iso + text", "y ~ C(day)"):
        fit = bf.lm(formula, data)
        found += [fit.coef, fit.predict(data), fit.robust(data, cluster="k").stderr]
    found.append(fit.robust(data, cluster=data["iso"]).stderr)
    for by in ("g", ["k", "flag"]):
        fits = bf.lm_by("y ~ day", data, by)
        found += [fits.table()["coef"].to_numpy(), fits.predict(data)]
    return np.concatenate(found)


def refusal(make):
    import basisfit as bf

    try:
        bf.lm("energy_kWh ~ site", make())
    except bf.BasisfitError as error:
        return str(error)
    return ""


def lazy():
    return pl.LazyFrame({"energy_kWh": [1.0, 2, 4], "site": ["a", "b", "b"]})


def day_first():
    return {"energy_kWh": [1.0, 2, 4], "site": ["13/01/2020", "14/01/2020", "15/01/2020"]}


def work(used):
    signal.alarm(SECONDS)
    for make in (FILE.resolve, lazy, day_first):
        assert "spawn" in refusal(make) if used else not refusal(make)
    return list(map(results, frames()))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    when = sys.argv[1]
    if when != "late":
        import basisfit  # noqa: F401
    if when != "unused":
        pl.Series([" a"]).str.strip_chars()
    if when == "used":
        assert not refusal(FILE.resolve)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        forked = pool.apply_async(work, [when != "unused"]).get(SECONDS)
    expected = results(frames()[0])
    for each in forked:
        np.testing.assert_allclose(each, expected, rtol=1e-7, atol=1e-12)
