"""Constrained fits on synthetic data: `shapes.py time`, or `shapes.py coverage [repeats]`."""

import sys
import time
import warnings
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.optimize import lsq_linear

import basisfit as bf

ROWS = 100
NOISE = 0.2
GRID = np.linspace(0, 1, 21)
CURVES = {
    "flat": lambda x: 0 * x,
    "flat, then rising": lambda x: 4 * np.maximum(x - 0.5, 0) ** 2,
    "S-shaped": lambda x: 1 / (1 + np.exp(-15 * (x - 0.5))),
    "straight": lambda x: x,
}
SHAPED = [
    ("flat", bf.Smooth(shape="increasing")),
    ("flat", bf.Polynomial(3, shape="increasing")),
    ("flat", bf.Spline(8, shape="increasing")),
    ("flat, then rising", bf.Smooth(shape="increasing")),
    ("flat, then rising", bf.Spline(8, shape="increasing")),
    ("flat, then rising", bf.Smooth(shape="convex")),
    ("S-shaped", bf.Smooth(shape="increasing")),
    ("straight", bf.Polynomial(3, shape="concave")),
    ("straight", bf.Spline(8, shape="convex")),
]


def holds(limits, truth) -> np.ndarray:
    return (limits[0] <= truth) & (truth <= limits[1])


def curve_coverage(repeats: int) -> None:
    print(
        "Truth, basis: mean (worst point), free fit's, new rows; width and error over the free fit's"
    )
    x = np.linspace(0, 1, ROWS)
    for name, basis in SHAPED:
        truth = CURVES[name](GRID)
        found = []
        for seed in range(repeats):
            rng = np.random.default_rng([16, seed])
            y = CURVES[name](x) + rng.normal(0, NOISE, ROWS)
            fits = [bf.fit(x, y, each) for each in (basis, replace(basis, shape=None))]
            limits = [fit.interval(GRID, kind="mean") for fit in fits]
            new = holds(fits[0].interval(GRID), truth + rng.normal(0, NOISE, len(GRID)))
            widths = [upper - lower for lower, upper in limits]
            squares = [(fit.predict(GRID) - truth) ** 2 for fit in fits]
            found.append([holds(limits[0], truth), holds(limits[1], truth), new, *widths, *squares])
        by_point = np.mean(found, axis=0)
        mean, free, new, width, free_width, square, free_square = by_point.mean(axis=1)
        print(
            f"{name}, {basis}: {mean:.3f} ({by_point[0].min():.2f}), "
            f"{free:.3f} ({by_point[1].min():.2f}), {new:.3f}, "
            f"{width / free_width:.2f}, {np.sqrt(square / free_square):.2f}",
            flush=True,
        )


def bound_coverage(repeats: int) -> None:
    truth = np.array([1.0, 0.0, 0.0, 0.03, 1.0])
    found = []
    for seed in range(repeats):
        rng = np.random.default_rng([17, seed])
        x = rng.normal(size=(40, 4)) + rng.normal(size=(40, 1))
        y = truth[0] + x @ truth[1:] + rng.normal(0, NOISE, 40)
        found.append(holds(bf.fit(x, y, bounds=(0, None)).conf_int().T, truth))
    print(f"bounds=(0, None), coefficients {truth}: {np.mean(found, axis=0).round(3)}")


def seconds(call, repeats: int = 3) -> float:
    call()
    start = time.process_time()
    for _ in range(repeats):
        call()
    return (time.process_time() - start) / repeats


def times() -> None:
    print("CPU ms: constrained, free; then the fit with its first interval at 100 rows")
    rng = np.random.default_rng(0)
    for rows in (200, 1_000_000):
        x = rng.random(rows)
        y = CURVES["flat, then rising"](x) + rng.normal(0, NOISE, rows)
        for free in (bf.Polynomial(5), bf.Spline(10), bf.Smooth()):
            held = partial(bf.fit, x, y, replace(free, shape="increasing"))
            calls = held, partial(bf.fit, x, y, free), lambda held=held: held().interval(x[:100])  # noqa: B023
            print(f"{rows:,} rows, {free}:", *(f"{1e3 * seconds(call):.1f}" for call in calls))
    fit = held()
    print(
        f"Its interval at 100,000 rows: {1e3 * seconds(lambda: fit.interval(x[:100_000]), 1):.0f}"
    )
    x = rng.normal(size=(100_000, 50))
    y = x @ rng.normal(size=50) + rng.normal(size=len(x))
    calls = (
        partial(bf.fit, x, y, intercept=False, bounds=(0, None)),
        partial(bf.fit, x, y, intercept=False),
        partial(lsq_linear, x, y, (0, np.inf), method="bvls"),
    )
    print("100,000 x 50, bounds; free; lsq_linear:", *(f"{1e3 * seconds(c, 1):.0f}" for c in calls))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    if sys.argv[1:2] == ["coverage"]:
        count = int(sys.argv[2]) if sys.argv[2:] else 200
        bound_coverage(5 * count)
        curve_coverage(count)
    else:
        times()
