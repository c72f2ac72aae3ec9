"""Workloads for `lm_by`, on synthetic rows. Run alone, it sweeps sizes and kinds of group."""

import time
import warnings
from functools import partial
from itertools import pairwise

import numpy as np
import polars as pl
import polars_ds as pds
from arrays import linear_data
from harness import Contest, Run, Workload

import basisfit as bf


def many_groups(keys: str = "whole") -> Contest:
    x, y = linear_data(2_000_000, 3)
    codes = np.random.default_rng(1).integers(0, 17_000, len(y))
    by = {"g": codes // 100, "h": codes % 100} if keys == "two" else {"g": codes}
    frame = pl.DataFrame(x, list("abc")).with_columns(y=y, **by)
    if keys == "text":
        frame = frame.with_columns(g="site " + pl.col("g").cast(pl.String))

    def polars_ds():
        fits = frame.group_by(*by).agg(pds.lin_reg("a", "b", "c", target="y", add_bias=True))
        return np.roll(fits.sort(*by)[:, -1].list.to_array(4).to_numpy(), 1, axis=1)

    return Contest(
        lambda: bf.lm_by("y ~ a + b + c", frame, list(by)).table()["coef"].to_numpy(),
        {"polars-ds group_by": polars_ds},
    )


def curves(formula: str, **options) -> Contest:
    random = np.random.default_rng(2)
    g = np.arange(2000).repeat(100)
    x = random.uniform(size=len(g))
    y = np.sin(6 * x + random.uniform(0, 6, 2000)[g]) + random.normal(0, 0.3, len(g))
    frame = pl.DataFrame({"g": g, "x": x, "y": y})
    parts = frame.partition_by("g")

    def loop() -> Run:
        """Once, as it takes seconds."""
        bf.lm(formula, parts[0], **options)
        start = time.perf_counter()
        sigmas = [bf.lm(formula, part, **options).sigma for part in parts]
        return Run(sigmas, time.perf_counter() - start, np.nan)

    # A group's knots are those of all the rows, so its smooth is near `lm`'s and not the same.
    return Contest(
        lambda: bf.lm_by(formula, frame, "g", **options).sigma,
        {},
        self_timed={"a loop of lm": loop},
        tolerance=0.01 if "s(" in formula else 1e-6,
    )


WORKLOADS = [
    Workload("S13", "17,000 groups in random order, 2M x 3, with table()", 4, many_groups),
    Workload("S13 text", "The same, with text keys", 2, partial(many_groups, "text")),
    Workload("S13 two", "The same, with two keys", 2, partial(many_groups, "two")),
    Workload("S24", "A smooth in each of 2,000 groups of 100", 5, partial(curves, "y ~ s(x)")),
    Workload(
        "S24 degree", "An automatic degree, likewise", 5, partial(curves, "y ~ poly(x, auto)")
    ),
    Workload(
        "S24 ridge",
        "An automatic penalty, likewise",
        5,
        partial(curves, "y ~ poly(x, 5)", penalty="auto"),
    ),
]


def table(groups=2000, rows=100, columns=3, targets=1) -> dict:
    random = np.random.default_rng(3)
    names = [*(f"x{j}" for j in range(columns)), *(f"y{k}" for k in range(targets))]
    g = random.permutation(np.arange(groups).repeat(rows))
    return {"g": g} | {name: random.normal(size=len(g)) for name in names}


def seconds(data: dict, terms: str = ".") -> float:
    formula = " + ".join(name for name in data if name.startswith("y")) + " ~ " + terms
    times = []
    for _ in range(2):
        start = time.process_time()
        bf.lm_by(formula, data, "g")
        times.append(time.process_time() - start)
    return min(times)


def sweep() -> None:
    ladders = {
        "groups": ({"rows": 8}, [300, 1000, 3000, 10**4, 3 * 10**4, 10**5, 3 * 10**5, 10**6]),
        "rows": ({"groups": 10_000}, [1, 2, 3, 4, 8, 13, 15, 17, 40, 100, 300]),
        "columns": ({}, [1, 2, 3, 6, 7, 14, 24, 26, 50]),
        "targets": ({"groups": 1000}, [1, 2, 3, 5, 15, 50, 200]),
    }
    for name, (fixed, sizes) in ladders.items():
        times = [seconds(table(**fixed, **{name: size})) for size in sizes]
        # Growth beyond that of the size, or of its square for columns; or any fall.
        power = 2 if name == "columns" else 1
        steps = zip(pairwise(sizes), pairwise(times), strict=True)
        worst = max(max(t / s / (b / a) ** power, s / t) for (a, b), (s, t) in steps)
        shown = ", ".join(f"{n:,}: {t * 1e3:.0f}" for n, t in zip(sizes, times, strict=True))
        print(f"{name} (ms)  {shown}\n    worst jump {worst:.1f}x", flush=True)

    sound = table(100_000, 8)
    x, y, g = sound["x0"], sound["y0"], sound["g"]
    kinds = {
        "one row": (table(100_000, 1), "."),
        "too few rows": (table(100_000, 3), "."),
        "collinear columns": (sound | {"x1": 2 * x}, "."),
        "constant x": (sound | {"x1": g * 0.1}, "."),
        "an absent level": (sound | {"c": (x > 0) + g % 2}, "x1 + C(c)"),
        "a cubic on two values": (sound | {"x0": np.sign(x)}, "poly(x0, 3)"),
        "constant y": (sound | {"y0": g * 0.1}, "."),
        "all missing": (sound | {"y0": np.where(g > 0, np.nan, y)}, "."),
    }
    usual = seconds(sound)
    print(f"100,000 sound groups: {usual * 1e3:.0f} ms")
    for name, case in kinds.items():
        print(f"    {name}: {seconds(*case) / usual:.1f}x", flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    sweep()
