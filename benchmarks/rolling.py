"""Rolling regression on synthetic data, beside polars-ds."""

import sys
from importlib.util import find_spec

import numpy as np
import polars as pl
from arrays import linear_data
from harness import Contest, Workload, run

import basisfit as bf

WINDOW = 250
INPUTS = ["a", "b", "c", "d"]


def contest() -> Contest:
    x, y = linear_data(1_000_000, len(INPUTS))
    table = pl.DataFrame(dict(zip(INPUTS, x.T, strict=True)) | {"y": y})

    def ours() -> np.ndarray:
        return bf.lm_rolling("y ~ a + b + c + d", table, WINDOW).coef

    def theirs() -> pl.DataFrame:
        import polars_ds

        fit = polars_ds.rolling_lin_reg(*INPUTS, target="y", window_size=WINDOW, add_bias=True)
        return table.select(fit.alias("fit"))

    def difference(coef: np.ndarray, frame: pl.DataFrame) -> float:
        """Its intercept comes last."""
        lists = frame["fit"].struct.field("coeffs")[WINDOW - 1 :]
        other = np.roll(lists.list.to_array(len(INPUTS) + 1).to_numpy(), 1, axis=1)
        return float(np.abs(coef[WINDOW - 1 :] - other).max() / np.abs(other).max())

    peers = {"polars-ds": theirs} if find_spec("polars_ds") else {}
    return Contest(ours, peers, difference=difference)


WORKLOADS = [Workload("S36", "rolling, window 250, 1M x 4", 3, contest)]

if __name__ == "__main__":
    sys.exit(int(not run(WORKLOADS[0])))
