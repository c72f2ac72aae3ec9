"""Surfaces, curves by level and cyclic smooths beside mgcv: squared error, coverage and time.

The data are synthetic. mgcv's error in each case is the least among a few settings, so it has
hindsight. Its answers are kept, so only the first run is slow. Tune on the development cases alone.

    python benchmarks/surfaces.py [--cases development] [surface] [level] [cyclic] [time]
"""

import argparse
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from harness import Contest, Run, Workload, run
from mgcv import cached_r, has_mgcv, run_r
from numpy import cos, exp, pi, sin

import basisfit as bf

SETTINGS = ((400, 0.5), (1500, 0.25))  # Rows, and the noise as a share of the signal's deviation.
TIMED_ROWS = 200_000
LEVELS = 3
GAM = """
data <- read.csv("data.csv")
data$g <- factor(data$g)
errors <- sapply(split(data, data$trial), function(d) sapply(c({models}), function(model)
  mean((fitted(bam(model, data=d, knots={knots})) - d$truth)^2)))
write.table(t(errors), "out.txt", row.names=FALSE, col.names=FALSE)
"""
BAM = """
data <- read.csv("data.csv")
run <- function() bam(y ~ te(a, b, k=12), data=data, discrete=TRUE, nthreads=2)
fit <- run()
seconds <- median(replicate(3, system.time(run())[["elapsed"]]))
writeLines(format(c(seconds, predict(fit, data[1:1000, ])), digits=17), "out.txt")
"""


def bump(x, centre, width):
    return exp(-(((x - centre) / width) ** 2))


def two_hills(a, b):
    return 1.2 * bump(a, 0.2, 0.3) * bump(b, 0.3, 0.4) + 0.8 * bump(a, 0.7, 0.3) * bump(b, 0.8, 0.4)


def franke(a, b):
    hills = 0.75 * bump(9 * a, 2, 2) * bump(9 * b, 2, 2) + 0.5 * bump(9 * a, 7, 2) * bump(
        9 * b, 3, 2
    )
    slope = 0.75 * bump(9 * a, -1, 7) * exp(-(9 * b + 1) / 10)
    return hills + slope - 0.2 * bump(9 * a, 4, 1) * bump(9 * b, 7, 1)


class Family(NamedTuple):
    """Each case is a function of a and b, uniform on (0, 1), and of g, which is 0, 1 or 2."""

    formula: str
    peers: tuple[str, ...]
    repeats: int
    cases: dict[str, dict[str, Callable[..., np.ndarray]]]
    knots: str = "NULL"


FAMILIES = {
    "surface": Family(
        "y ~ s(a, b)",
        ("y ~ te(a, b)", "y ~ te(a, b, k=10)", "y ~ s(a, b, k=60)"),
        3,
        {
            "development": {
                "two hills": lambda a, b, g: two_hills(a, b),
                "waves": lambda a, b, g: sin(6 * a) * cos(4 * b),
                "one way": lambda a, b, g: sin(14 * a) * (1 + b),
                "additive": lambda a, b, g: sin(7 * a) + exp(2 * b) / 3,
                "ridge": lambda a, b, g: np.tanh(8 * (a - b)),
                "peak": lambda a, b, g: bump(a, 0.4, 0.15) * bump(b, 0.6, 0.15),
                "bowl": lambda a, b, g: (a - 0.4) ** 2 + (b - 0.5) ** 2 + a * b / 2,
                "skewed": lambda a, b, g: np.log(0.05 + a + b * b),
            },
            "reported": {
                "Franke": lambda a, b, g: franke(a, b),
                "twist": lambda a, b, g: sin(7 * a * b),
                "ripple": lambda a, b, g: cos(12 * np.hypot(a - 0.5, b - 0.5)),
                "diagonal": lambda a, b, g: sin(5 * a + 4 * b),
                "fast in b": lambda a, b, g: a + sin(18 * b) * a,
                "saturating": lambda a, b, g: a / (0.1 + a) * exp(-b),
                "plane": lambda a, b, g: a + 2 * b,
                "cone": lambda a, b, g: np.hypot(a - 0.3, b - 0.6),
            },
        },
    ),
    "level": Family(
        "y ~ s(a, by=C(g))",
        ("y ~ g + s(a, by=g)", "y ~ g + s(a, by=g, k=25)"),
        5,
        {
            "development": {
                "mixed": lambda a, b, g: np.choose(g, [a, sin(5 * a), sin(20 * a)]),
                "alike": lambda a, b, g: sin(6 * a + g),
                "peak": lambda a, b, g: np.choose(g, [0 * a, bump(a, 0.5, 0.08), a * a]),
            },
            "reported": {
                "flat, slow, fast": lambda a, b, g: sin(a * np.choose(g, [0, 4, 25])),
                "growth": lambda a, b, g: 1 / (1 + exp(-(4 + 8 * g) * (a - 0.5))),
                "decays": lambda a, b, g: exp(-a * 3.0**g) + g / 4,
                "shifted": lambda a, b, g: bump(a, 0.3 + 0.2 * g, 0.2),
            },
        },
    ),
    "cyclic": Family(
        "y ~ s(a, period=1)",
        ('y ~ s(a, bs="cc")', 'y ~ s(a, bs="cc", k=30)'),
        8,
        {
            "development": {
                "sine": lambda a, b, g: sin(2 * pi * a),
                "peak": lambda a, b, g: exp(6 * cos(2 * pi * a)),
                "arch": lambda a, b, g: np.abs(sin(pi * (a - 0.3))),
            },
            "reported": {
                "harmonics": lambda a, b, g: sin(2 * pi * a) + cos(6 * pi * a + 1) / 2,
                "rush hours": lambda a, b, g: bump(a, 0.33, 0.05) + 1.3 * bump(a, 0.72, 0.08),
                "daylight": lambda a, b, g: np.maximum(sin(2 * pi * a), 0),
                "season": lambda a, b, g: exp(sin(2 * pi * a + 2)),
            },
        },
        "list(a=c(0, 1))",
    ),
}


def draw(case, rows: int, noise: float, rng: np.random.Generator) -> pd.DataFrame:
    a, b = rng.uniform(size=(2, rows))
    g = rng.integers(LEVELS, size=rows)
    truth = case(a, b, g)
    y = truth + noise * truth.std() * rng.normal(size=rows)
    return pd.DataFrame({"a": a, "b": b, "g": g, "y": y, "truth": truth})


def error_and_coverage(formula: str, trial: pd.DataFrame) -> tuple[float, float]:
    fit = bf.lm(formula, trial)
    truth = trial.truth.to_numpy()
    lower, upper = map(np.asarray, fit.interval(trial, kind="mean"))
    return np.mean((fit.predict(trial) - truth) ** 2), np.mean((lower < truth) & (truth < upper))


def compare(family: Family, which: str) -> None:
    cases = family.cases[which]
    rng = np.random.default_rng(list(family.cases).index(which))
    trials = [
        draw(case, rows, noise, rng)
        for case in cases.values()
        for rows, noise in SETTINGS
        for _ in range(family.repeats)
    ]

    def by_case(values) -> np.ndarray:
        """Means over the repeats, (figures, cases, settings)."""
        shape = len(cases), len(SETTINGS), family.repeats, -1
        return np.moveaxis(np.reshape(values, shape).mean(axis=2), -1, 0)

    script = GAM.format(models=", ".join(family.peers), knots=family.knots)
    data = pd.concat(trial.assign(trial=number) for number, trial in enumerate(trials))
    theirs = by_case(cached_r(script, data)).min(axis=0)
    errors, coverage = by_case([error_and_coverage(family.formula, each) for each in trials])
    ratios = errors / theirs
    table = pd.DataFrame(ratios, list(cases), [f"{rows} rows" for rows, _ in SETTINGS])
    print(f"\n{family.formula}\n{table.assign(coverage=coverage.mean(axis=1)).round(3)}")
    print(f"Q8: geometric mean {exp(np.log(ratios).mean()):.3f}; target at most 1.0")
    print(f"Q1: coverage {coverage.mean():.3f}; target 0.93 to 0.98")


def large_surface() -> Contest:
    data = draw(lambda a, b, g: two_hills(a, b), TIMED_ROWS, 1.0, np.random.default_rng(0))

    def bam() -> Run:
        with tempfile.TemporaryDirectory() as folder:
            data.to_csv(Path(folder) / "data.csv", index=False)
            seconds, *fitted = run_r(BAM, Path(folder))
        return Run(fitted, seconds, np.nan)

    timed = {"mgcv bam(te, discrete=TRUE)": bam} if has_mgcv() else {}
    return Contest(
        lambda: bf.lm("y ~ s(a, b)", data).predict(data[:1000]), {}, 0.02, self_timed=timed
    )


WORKLOADS = [Workload("S32", "A surface, 200k rows", 3, large_surface)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", default=[*FAMILIES, "time"])
    parser.add_argument("--cases", choices=["development", "reported"], default="reported")
    options = parser.parse_args()
    if not has_mgcv():
        sys.exit("Skipped: this needs R with mgcv.")
    for part in options.parts:
        if part == "time":
            run(WORKLOADS[0])
        else:
            compare(FAMILIES[part], options.cases)


if __name__ == "__main__":
    main()
