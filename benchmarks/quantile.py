"""Quantile regression on synthetic data: `quantile.py` for speed, `quantile.py coverage` for that."""

import shutil
import sys
import warnings

import numpy as np
from arrays import linear_data
from files import scratch
from harness import Contest, Run, Workload, run
from scipy import stats
from smooths import run_r

import basisfit as bf

IN_R = """
suppressMessages(library(quantreg))
data <- matrix(readBin("data.bin", "double", 500000 * 11), ncol=11, byrow=TRUE)
x <- cbind(1, data[, 1:10])
y <- data[, 11]
set.seed(1)
seconds <- replicate(6, system.time(fit <<- rq.fit(x, y, 0.9, method="pfn"))[["elapsed"]])
writeLines(format(c(median(seconds[-1]), coef(fit)), digits=17), "out.txt")
"""
NOISES = {  # Each one's distribution, and the growth of its size with x.
    "Gaussian": (stats.norm(), 0),
    "t(3)": (stats.t(3), 0),
    "exponential": (stats.expon(), 0),
    "10-fold": (stats.norm(), 9),
}


def contest() -> Contest:
    x, y = linear_data(500_000, 10)

    def in_r() -> Run:
        np.column_stack([x, y]).tofile((folder := scratch()) / "data.bin")
        seconds, *coef = run_r(IN_R, folder)
        return Run(coef, seconds, np.nan)

    peers = {'quantreg "pfn"': in_r} if shutil.which("Rscript") else {}
    return Contest(lambda: bf.fit(x, y, loss=bf.Quantile(0.9)).coef, {}, self_timed=peers)


WORKLOADS = [Workload("S28", "quantile 0.9, 500k x 10", 2, contest)]


def coverage(term: str, n: int, q: float, noise: str, runs: int) -> np.ndarray:
    """Of the true quantile and of new rows, over x. A line's at x = 0 is its intercept's."""
    rng = np.random.default_rng([n, round(100 * q), len(noise)])
    shape, growth = NOISES[noise]
    truth = (lambda x: x) if term == "x" else (lambda x: (3 + growth) * np.sin(6 * x))
    new = np.linspace(0, 1, 21) if term == "x" else np.linspace(0.02, 0.98, 25)
    covered = []
    for _ in range(runs):
        x = rng.uniform(size=n)
        y = truth(x) + (1 + growth * x) * shape.rvs(n, random_state=rng)
        fit = bf.lm(f"y ~ {term}", {"x": x, "y": y}, loss=bf.Quantile(q))
        limits = [fit.interval({"x": new}, kind=kind) for kind in ("mean", "prediction")]
        (low, high), rows = shape.cdf((limits - truth(new)) / (1 + growth * new))
        covered.append([np.mean((low < q) & (q < high)), np.mean(rows[1] - rows[0])])
    return np.mean(covered, axis=0)


def print_coverage() -> None:
    print("Coverage of 95% intervals, for the quantile / for new rows")
    print(" " * 32, *(f"{noise:>13}" for noise in NOISES))
    cases = [("x", 50, 300), ("x", 500, 300), ("s(x)", 500, 25), ("poly(x, auto)", 500, 40)]
    for term, n, runs in cases:
        for q in (0.5, 0.9):
            shares = (100 * coverage(term, n, q, noise, runs) for noise in NOISES)
            cells = (f"{curve:6.1f} / {rows:.1f}" for curve, rows in shares)
            print(f"{term:<15}{n:>4} rows, q {q}", *cells, flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    if sys.argv[1:] == ["coverage"]:
        print_coverage()
    else:
        sys.exit(int(not run(WORKLOADS[0])))
