"""Splines, smooths and categories on synthetic data. mgcv takes part where R has it."""

from functools import partial

import numpy as np
import pandas as pd
from arrays import GRID, curve_data, linear_data, with_errors
from files import scratch
from glum import GeneralizedLinearRegressor
from harness import Contest, Run, Workload
from mgcv import has_mgcv, run_r
from scipy.interpolate import make_lsq_spline

import basisfit as bf

BAM = """
data <- read.csv("data.csv")
model <- y ~ s(a, k=20) + s(b, k=20) + s(c, k=20) + s(d, k=20)
run <- function() bam(model, data=data, discrete=TRUE, nthreads=2)
fit <- run()
seconds <- median(replicate(3, system.time(run())[["elapsed"]]))
writeLines(format(c(seconds, predict(fit, data[1:1000, ])), digits=17), "out.txt")
"""


def splines(count: int, n: int) -> Contest:
    x, y = curve_data(n)

    def scipy_fit(method: str):
        order = x.argsort()
        knots = np.pad(np.linspace(x.min(), x.max(), count - 1), 3, mode="edge")
        return make_lsq_spline(x[order], y[order], knots, method=method)(GRID[1:-1])

    return Contest(
        lambda: with_errors(x, y, bf.Spline(count)).predict(GRID[1:-1]),
        {f"SciPy make_lsq_spline, {each}": partial(scipy_fit, each) for each in ("norm-eq", "qr")},
    )


def four_smooths() -> Contest:
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.uniform(size=(1_000_000, 4)), columns=list("abcd"))
    bumps = (
        0.2 * data.c**11 * (10 * (1 - data.c)) ** 6 + 10 * (10 * data.c) ** 3 * (1 - data.c) ** 10
    )
    data["y"] = (
        2 * np.sin(np.pi * data.a) + np.exp(2 * data.b) + bumps + 2 * rng.normal(size=len(data))
    )

    def bam() -> Run:
        data.to_csv((folder := scratch()) / "data.csv", index=False)
        seconds, *fitted = run_r(BAM, folder)
        return Run(fitted, seconds, np.nan)

    timed = {"mgcv bam(discrete=TRUE)": bam} if has_mgcv() else {}
    return Contest(
        lambda: bf.lm("y ~ s(a) + s(b) + s(c) + s(d)", data).predict(data[:1000]),
        {},
        0.01,
        self_timed=timed,
    )


def category() -> Contest:
    x, y = linear_data(1_000_000, 3)
    codes = np.random.default_rng(1).integers(0, 300, len(y))
    inputs = pd.DataFrame(x, columns=list("abc")).assign(
        g=pd.Categorical([f"level {i:03}" for i in codes])
    )
    data = inputs.assign(y=y + np.sin(codes))

    def glum():
        model = GeneralizedLinearRegressor(alpha=0, drop_first=True).fit(inputs, data.y)
        return np.append(model.intercept_, model.coef_)

    return Contest(lambda: bf.lm("y ~ a + b + c + g", data).coef, {"glum": glum})


def frame() -> Contest:
    x, y = linear_data(3_000_000, 10)
    data = pd.DataFrame(x).add_prefix("x").assign(y=y)
    return Contest(
        lambda: bf.lm("y ~ .", data).stderr,
        {"our own bf.fit on arrays": lambda: bf.fit(x, y).stderr},
    )


WORKLOADS = [
    Workload("S7", "50 splines, 2M points", 20, partial(splines, 50, 2_000_000)),
    Workload("S25", "1,000 splines, 1M points", 15, partial(splines, 1000, 1_000_000)),
    Workload("S12", "Four smooths, 1M rows", 5, four_smooths),
    Workload("category", "300 levels and 3 numbers, 1M rows", 2, category),
    Workload("frame", "bf.lm on a pandas frame, 3M x 10", 1 / 1.3, frame),
]
