"""`Smooth()` beside mgcv on synthetic curves: squared error, coverage of the band, and CPU time.

mgcv's error is the lesser of its P-spline (k = 60) and its adaptive smooth (k = 80) on each curve.
Its answers are kept, so only the first run is slow. Tune on the development curves alone.

    python benchmarks/smooth_error.py [--curves development] [--save errors.csv]
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from mgcv import cached_r, has_mgcv, run_r

import basisfit as bf


def bump(x, centre, width):
    return np.exp(-(((x - centre) / width) ** 2))


CURVES = {
    "development": {
        "line": lambda x: x,
        "parabola": lambda x: (x - 0.4) ** 2,
        "exponential": lambda x: np.exp(3 * x),
        "sine": lambda x: np.sin(2 * np.pi * x),
        "fast sine": lambda x: np.sin(12 * np.pi * x),
        "two bumps": lambda x: 0.2 * x**11 * (10 - 10 * x) ** 6 + 1e4 * x**3 * (1 - x) ** 10,
        "peak": lambda x: x + 2 * bump(x, 0.5, 0.02),
        "peak on a wave": lambda x: np.sin(8 * x - 4) + 2 * bump(x, 0.5, 0.045),
        "step": lambda x: np.tanh(60 * (x - 0.4)),
        "jump": lambda x: x + (x > 0.63),
        "kink": lambda x: np.abs(x - 0.35),
        "chirp": lambda x: np.sqrt(x * (1 - x)) * np.sin(2 * np.pi * 1.15 / (x + 0.15)),
        "decay": lambda x: np.exp(-30 * x),
        "root": np.sqrt,
    },
    "reported": {
        "cubic": lambda x: (x - 0.1) * (x - 0.5) * (x - 0.8),
        "logarithm": lambda x: np.log(x + 0.2),
        "two waves": lambda x: np.sin(5 * x) + 0.5 * np.cos(14 * x),
        "broad hill": lambda x: bump(x, 0.6, 0.25),
        "Lorentzian": lambda x: 1 / (1 + ((x - 0.3) / 0.015) ** 2),
        "two peaks": lambda x: bump(x, 0.25, 0.025) + 0.6 * bump(x, 0.7, 0.04),
        "logistic step": lambda x: 1 / (1 + np.exp(-90 * (x - 0.72))),
        "two steps": lambda x: np.tanh(80 * (x - 0.2)) - 0.6 * np.tanh(50 * (x - 0.65)),
        "hinge": lambda x: np.maximum(x - 0.6, 0),
        "cusp": lambda x: np.sqrt(np.abs(x - 0.45)),
        "rising chirp": lambda x: np.sin(30 * x**3),
        "ringing": lambda x: np.exp(-6 * x) * np.cos(40 * x),
        "two decays": lambda x: np.exp(-50 * x) + 0.3 * np.exp(-3 * x),
        "saturation": lambda x: x / (0.02 + x),
    },
}
ROWS, TIMED_ROWS = 500, 2000
NOISES = (0.1, 0.3)  # Relative to the curve's standard deviation.
REPEATS = 5
GAM = """
data <- read.csv("data.csv")
errors <- sapply(split(data, data$trial), function(d) c(
    mean((fitted(gam(y ~ s(x, k=60, bs="ps"), data=d, method="REML")) - d$truth)^2),
    mean((fitted(gam(y ~ s(x, k=80, bs="ad"), data=d, method="REML")) - d$truth)^2)))
write.table(t(errors), "out.txt", row.names=FALSE, col.names=FALSE)
"""
TIMED_GAM = """
data <- read.csv("data.csv")
run <- function() gam(y ~ s(x, k=80, bs="ad"), data=data, method="REML")
writeLines(format(median(replicate(3, sum(system.time(run())[1:2])))), "out.txt")
"""


def draw(curve, rows: int, noise: float, rng: np.random.Generator) -> pd.DataFrame:
    x = rng.uniform(size=rows)
    truth = curve(x)
    y = truth + noise * truth.std() * rng.normal(size=rows)
    return pd.DataFrame({"x": x, "y": y, "truth": truth})


def trials_of(curves: str) -> list[pd.DataFrame]:
    rng = np.random.default_rng(list(CURVES).index(curves))
    return [
        draw(curve, ROWS, noise, rng)
        for curve in CURVES[curves].values()
        for noise in NOISES
        for _ in range(REPEATS)
    ]


def by_curve(values) -> np.ndarray:
    """Means over the repeats, (curves, noises, ...)."""
    return np.reshape(values, (-1, len(NOISES), REPEATS, *np.shape(values)[1:])).mean(axis=2)


def mgcv_errors(trials: list[pd.DataFrame]) -> np.ndarray:
    data = pd.concat(trial.assign(trial=number) for number, trial in enumerate(trials))
    return by_curve(cached_r(GAM, data)).min(axis=-1)


def error_and_coverage(trial: pd.DataFrame) -> tuple[float, float]:
    x, y, truth = trial.to_numpy().T
    fit = bf.fit(x, y, bf.Smooth())
    lower, upper = fit.interval(x, kind="mean")
    return np.mean((fit.predict(x) - truth) ** 2), np.mean((lower < truth) & (truth < upper))


def compare_errors(curves: str) -> pd.DataFrame:
    trials = trials_of(curves)
    errors, coverage = np.moveaxis(by_curve([error_and_coverage(each) for each in trials]), -1, 0)
    ratios = np.exp(np.log(errors / mgcv_errors(trials)).mean(axis=1))
    table = pd.DataFrame({"ratio": ratios, "coverage": coverage.mean(axis=1)}, list(CURVES[curves]))
    print(table.round(3))
    print(f"Q2: geometric mean {np.exp(np.log(ratios).mean()):.3f}; target at most 1.0")
    print(f"Q1: coverage {coverage.mean():.3f}; target 0.93 to 0.98")
    return table


def compare_times() -> None:
    data = draw(CURVES["development"]["peak"], TIMED_ROWS, 0.3, np.random.default_rng(0))
    x, y, _ = data.to_numpy().T
    times = []
    for _ in range(15):
        start = time.process_time()
        bf.fit(x, y, bf.Smooth()).stderr  # noqa: B018
        times.append(time.process_time() - start)
    with tempfile.TemporaryDirectory() as folder:
        data.to_csv(Path(folder) / "data.csv", index=False)
        theirs = float(run_r(TIMED_GAM, Path(folder)))
    ours = np.median(times)
    print(f"S31: {ours * 1e3:.1f} ms against {theirs * 1e3:.0f}, {theirs / ours:.0f}x; target 20x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--curves", choices=CURVES, default="reported")
    parser.add_argument("--save", help="a CSV file for every curve's figures")
    options = parser.parse_args()
    if not has_mgcv():
        sys.exit("Skipped: this needs R with mgcv.")
    table = compare_errors(options.curves)
    if options.save:
        table.to_csv(options.save)
    compare_times()


if __name__ == "__main__":
    main()
