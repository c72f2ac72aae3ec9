"""Squared error of `Smooth()` on synthetic curves, over that of mgcv's REML fit at its better setting."""

import sys
from itertools import product

import numpy as np
import pandas as pd
from files import scratch
from smooths import has_mgcv, run_r

import basisfit as bf

CURVES = {
    "line": lambda x: x,
    "parabola": lambda x: (x - 0.4) ** 2,
    "exponential": lambda x: np.exp(3 * x),
    "sine": lambda x: np.sin(2 * np.pi * x),
    "fast sine": lambda x: np.sin(12 * np.pi * x),
    "two bumps": lambda x: 0.2 * x**11 * (10 * (1 - x)) ** 6 + 10 * (10 * x) ** 3 * (1 - x) ** 10,
    "peak": lambda x: x + 2 * np.exp(-(((x - 0.5) * 20) ** 2)),
    "step": lambda x: np.tanh(25 * (x - 0.4)),
    "root": np.sqrt,
    "chirp": lambda x: np.sqrt(x * (1 - x)) * np.sin(2 * np.pi * 1.25 / (x + 0.25)),
}
REPEATS = 12
GAM = """
data <- read.csv("data.csv")
errors <- sapply(split(data, data$trial), function(d) c(
    mean((fitted(gam(y ~ s(x), data=d, method="REML")) - d$truth)^2),
    mean((fitted(gam(y ~ s(x, k=40, bs="ps"), data=d, method="REML")) - d$truth)^2)))
write.table(t(errors), "out.txt", row.names=FALSE, col.names=FALSE)
"""


def main() -> None:
    if not has_mgcv():
        sys.exit("Skipped: this needs R with mgcv.")
    rng, trials, ours = np.random.default_rng(0), [], []
    settings = [(100, 0.3, 1), (400, 0.3, 1), (400, 0.1, 1), (400, 0.3, 3)]  # rows, noise, skew
    for curve, (n, noise, skew), _ in product(CURVES.values(), settings, range(REPEATS)):
        x = rng.beta(1, skew, n)
        y = (truth := curve(x)) + noise * truth.std() * rng.normal(size=n)
        ours.append(np.mean((bf.fit(x, y, bf.Smooth()).predict(x) - truth) ** 2))
        trials.append(pd.DataFrame({"trial": len(trials), "x": x, "y": y, "truth": truth}))
    pd.concat(trials).to_csv((folder := scratch()) / "data.csv", index=False)
    shape = len(CURVES), len(settings), REPEATS
    theirs = run_r(GAM, folder).reshape(*shape, 2).mean(axis=2).min(axis=-1)
    ratios = np.reshape(ours, shape).mean(axis=2) / theirs
    print("rows, noise, skew:", *settings)
    for name, row in zip(CURVES, ratios, strict=True):
        print(f"{name:<12}", *(f"{ratio:6.2f}" for ratio in row))
    print(f"Geometric mean {np.exp(np.log(ratios).mean()):.3f}; target at most 1.05")


if __name__ == "__main__":
    main()
