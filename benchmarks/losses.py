"""Huber's and the MM-estimate: `losses.py` for their speed, `losses.py coverage` for intervals."""

import shutil
import sys
import warnings

import numpy as np
from files import scratch
from harness import Contest, Run, Workload, run
from mgcv import run_r
from sklearn.linear_model import HuberRegressor

import basisfit as bf

IN_R = """
data <- matrix(readBin("data.bin", "double", {rows} * 11), ncol=11, byrow=TRUE)
x <- data[, 1:10]
y <- data[, 11]
set.seed(1)
seconds <- replicate({runs}, system.time(fit <<- {call})[["elapsed"]])
writeLines(format(c(min(seconds), coef(fit)), digits=17), "out.txt")
"""
ROWS = 500_000


def spoilt(rng: np.random.Generator, n: int, share: float) -> np.ndarray:
    """Gaussian noise, with a share of it 10 to 30 times as large."""
    wild = rng.choice([-1, 1], n) * rng.uniform(10, 30, n)
    return np.where(rng.random(n) < share, wild, rng.normal(size=n))


def contest(loss: str, peer: str, call: str, runs: int) -> Contest:
    rng = np.random.default_rng(0)
    x = rng.normal(size=(ROWS, 10))
    y = x @ np.arange(10.0) + spoilt(rng, ROWS, 0.05)

    def ours() -> np.ndarray:
        fit = bf.fit(x, y, loss=loss)
        assert fit.stderr.all()
        return fit.coef

    def in_r() -> Run:
        np.column_stack([x, y]).tofile((folder := scratch()) / "data.bin")
        seconds, *coef = run_r(IN_R.format(rows=ROWS, runs=runs, call=call), folder)
        return Run(coef, seconds, np.nan)

    def scikit_learn() -> np.ndarray:
        model = HuberRegressor(epsilon=1.345, alpha=0).fit(x, y)
        return np.append(model.intercept_, model.coef_)

    peers = {"HuberRegressor": scikit_learn} if loss == "huber" else {}
    return Contest(ours, peers, 1e-3, self_timed={peer: in_r} if shutil.which("Rscript") else {})


WORKLOADS = [
    Workload(
        "S26",
        "Huber, 500k x 10 with 5% outliers",
        6,
        lambda: contest("huber", "MASS::rlm", "MASS::rlm(cbind(1, x), y)", 3),
    ),
    Workload(
        "S27",
        "MM, the same",
        20,
        lambda: contest("mm", "robustbase::lmrob", "robustbase::lmrob(y ~ x)", 1),
    ),
]


def coverage(loss: str, formula: str, n: int, share: float, runs: int) -> np.ndarray:
    """Of the true mean, and of new rows that are no outliers."""
    rng = np.random.default_rng(n)
    truth = (lambda x: 4 * np.sin(7 * x)) if "s(" in formula else (lambda x: 4 * x)
    covered = []
    for _ in range(runs):
        x = rng.uniform(size=n)
        fit = bf.lm(formula, {"x": x, "y": truth(x) + spoilt(rng, n, share)}, loss=loss)
        new = rng.uniform(size=200)
        for kind, noise in [("mean", 0.0), ("prediction", rng.normal(size=200))]:
            lower, upper = fit.interval({"x": new}, kind=kind)
            covered.append(np.mean((lower < truth(new) + noise) & (truth(new) + noise < upper)))
    return np.reshape(covered, (-1, 2)).mean(axis=0)


def print_coverage() -> None:
    print("Coverage of 95% intervals, for the mean / for new rows")
    for formula, n, runs in [("y ~ x", 30, 400), ("y ~ x", 300, 200), ("y ~ s(x)", 300, 40)]:
        for share in (0.0, 0.1):
            cells = (
                "{} {:.1%} / {:.1%}".format(loss, *coverage(loss, formula, n, share, runs))
                for loss in ("huber", "mm")
            )
            print(f"    {formula:<10}{n:>4} rows, {share:>3.0%} outliers:", *cells, sep="   ")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    if sys.argv[1:] == ["coverage"]:
        print_coverage()
    else:
        sys.exit(int(not all([run(workload) for workload in WORKLOADS])))  # noqa: C419
