"""Looks for jumps in time between neighbouring sizes of a job: `cliffs.py rows/spline levels`.

Each series climbs a ladder of sizes, with a step just under and just over every limit in the code.
A jump is the ratio of two neighbours' times, beyond what the larger job's work explains. A jump
down counts too, as it shows that the smaller job is slow. All the data are synthetic.
"""

import argparse
import importlib
import math
import pkgutil
import re
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import cache, lru_cache, partial
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

import basisfit as bf
from basisfit.summary import thresholds

WORST_ALLOWED = 3.0
RUNG = 2.0  # The ratio of sizes where no limit lies between.
NEAR = 1.15  # Limits so close together share one pair of sizes.
ENOUGH_SECONDS = 0.02  # Quicker calls are repeated, and the least time is taken.
FOLDERS = re.compile(r"basisfit\.(api|bases|formula|inference|io|model|solve|summary)\.")

Call = Callable[[], Any]


class Series(NamedTuple):
    name: str
    job: Callable[[int], Call]  # Prepares the data of one size.
    sizes: list[int]
    power: float = 1.0  # The work grows no faster than this power of the size.


@cache
def constants() -> dict[str, int]:
    found = {}
    for module in pkgutil.walk_packages(bf.__path__, "basisfit."):
        if FOLDERS.match(module.name):
            for name, value in vars(importlib.import_module(module.name)).items():
                if name.isupper() and type(value) is int:
                    found[f"{module.name} {name}"] = value
    return found


def limits(ending: str) -> list[int]:
    """The code's constants whose names end so."""
    return [value for name, value in constants().items() if re.search(f"({ending})$", name)]


def ladder(low: int, high: int, edges: Iterable[float] = ()) -> list[int]:
    spans: list[list[float]] = []
    for edge in sorted(edge for edge in edges if low < edge < high):
        if spans and edge < NEAR * spans[-1][0]:
            spans[-1][1] = edge
        else:
            spans.append([edge, edge])
    sizes = {low, high}
    for first, last in spans:
        sizes |= {max(int(0.99 * first) - 1, low), int(1.01 * last) + 1}
    for below, above in pairwise(sorted(sizes)):
        steps = math.ceil(math.log(above / below, RUNG))
        sizes |= set(np.geomspace(below, above, steps + 1).round().astype(int).tolist())
    return sorted(sizes)


def other_side(known: int, extra: int = 0) -> list[float]:
    """The rows or columns at which a matrix with the other side `known` reaches a limit on entries."""
    return [entries / known - extra for entries in limits("ENTRIES")]


def by_rows(low: int, high: int, width: int) -> list[int]:
    own = [thresholds.CHOLESKY_FROM_WORK / width**2, thresholds.BLOCK_ROWS_PER_COLUMN * width]
    edges = limits("ROWS|SAMPLE") + other_side(width) + other_side(width + 1) + own
    return ladder(low, high, edges)


def by_width(low: int, high: int, rows: int) -> list[int]:
    shapes = [rows, rows / 2, rows / thresholds.BLOCK_ROWS_PER_COLUMN]
    edges = limits("COLUMNS|WIDTH|WIDEST|SIZE|LEVELS|AVX512") + other_side(rows, 1) + shapes
    return ladder(low, high, edges)


@cache
def gaussians() -> np.ndarray:
    return np.random.default_rng(0).standard_normal(60_000_000)


def linear(rows: int, columns: int, targets: int = 1) -> tuple[np.ndarray, np.ndarray]:
    x = gaussians()[: rows * columns].reshape(rows, columns)
    noise = gaussians()[-rows * targets :].reshape(rows, targets)
    return x, (x[:, :5].sum(axis=1)[:, None] + noise).squeeze()


def curve(rows: int, targets: int = 1, inputs: int = 1) -> tuple[np.ndarray, np.ndarray]:
    x = np.random.default_rng(1).uniform(0, 1, (rows, inputs))
    noise = gaussians()[: rows * targets].reshape(rows, targets)
    return x.squeeze(), (np.sin(6 * x).prod(axis=1)[:, None] + 0.3 * noise).squeeze()


def table(rows: int, levels: int = 5) -> pl.DataFrame:
    x, y = curve(rows)
    rng = np.random.default_rng(2)
    g = rng.permutation(rows) % levels
    z = gaussians()[-rows:]
    y = y + z + rng.normal(size=levels)[g]
    return pl.DataFrame({"x": x, "z": z, "g": g, "h": g % 10, "y": y})


def wide_table(rows: int, columns: int) -> pl.DataFrame:
    x, y = linear(rows, columns)
    return pl.DataFrame(x, orient="row").with_columns(y=y)


def fit(data: tuple[np.ndarray, np.ndarray], basis: Any = None, **options: Any) -> Call:
    return lambda: bf.fit(*data, basis, **options).stderr


def weighted(data: tuple[np.ndarray, np.ndarray], basis: Any = None) -> Call:
    return fit(data, basis, weights=1 + np.abs(gaussians()[7 : len(data[0]) + 7]))


def lm(formula: str, data: Any, **options: Any) -> Call:
    return lambda: bf.lm(formula, data, **options).stderr


def asked(question: str, data: tuple[np.ndarray, np.ndarray], basis: Any = None) -> Call:
    """A question about all the rows, of a fit to some of them."""
    x, y = data
    return partial(getattr(bf.fit(x[:20_000], y[:20_000], basis), question), x)


def robust(formula: str, data: pl.DataFrame, **options: Any) -> Call:
    fitted = bf.lm(formula, data)
    return lambda: fitted.robust(data, **options).stderr


def by_group(formula: str, rows: int, groups: int, **options: Any) -> Call:
    data = table(rows, groups)
    return lambda: bf.lm_by(formula, data, "g", **options).stderr


def rolling(formula: str, data: pl.DataFrame, window: int) -> Call:
    return lambda: bf.lm_rolling(formula, data, window).coef


@lru_cache(maxsize=1)
def scratch(_: object) -> tempfile.TemporaryDirectory:
    """Each job's files replace those of the one before."""
    return tempfile.TemporaryDirectory()


def files(kind: str, data: pl.DataFrame, count: int = 1) -> Call:
    folder = Path(scratch(object()).name)
    for number, part in enumerate(data.iter_slices(len(data) // count)):
        getattr(part, f"write_{kind}")(folder / f"{number}.{kind}")
    return lm("y ~ .", folder)


def cosines(count: int) -> bf.Custom:
    return bf.Custom(lambda x: np.cos(np.pi * np.reshape(x, (-1, 1)) * np.arange(1, count + 1)))


# Each is of so many functions; and the most that are tried.
BASES: dict[str, tuple[Callable[[int], Any], int]] = {
    "polynomial": (bf.Polynomial, 100),
    "spline": (bf.Spline, 2000),
    "gaussian": (bf.Gaussian, 500),
    "sigmoid": (bf.Sigmoid, 300),
    "fourier": (lambda count: bf.Fourier(count // 2, 1.0), 500),
    "smooth": (bf.Smooth, 600),
    "custom": (cosines, 200),
}


def of_rows() -> Iterator[Series]:
    def series(name: str, job: Callable[[int], Call], high: int, width: int) -> Series:
        return Series(f"rows/{name}", job, by_rows(max(30, width // 2), high, width))

    yield series("plain", lambda n: fit(linear(n, 10)), 5_000_000, 11)
    yield series("wide", lambda n: fit(linear(n, 300)), 100_000, 301)
    yield series("weighted", lambda n: weighted(linear(n, 10)), 2_000_000, 11)
    yield series("penalised", lambda n: fit(linear(n, 50), penalty="auto"), 500_000, 51)
    for name, criterion in (("folds", bf.KFold(5)), ("loo", "loo")):
        job = partial(fit, penalty="auto", criterion=criterion)
        yield series(name, lambda n, job=job: job(linear(n, 20)), 200_000, 21)
    yield series("lasso", lambda n: fit(linear(n, 20), penalty=bf.Lasso()), 200_000, 21)
    for name, (basis, _) in BASES.items():
        count = 9 if name in ("polynomial", "custom") else 30
        job = partial(fit, basis=basis(count))
        yield series(name, lambda n, job=job: job(curve(n)), 1_000_000, count + 1)
    yield series("splines", lambda n: fit(curve(n), bf.Spline(500)), 2_000_000, 501)
    yield series("degree", lambda n: fit(curve(n), bf.Polynomial("auto")), 1_000_000, 21)
    yield series("surface", lambda n: fit(curve(n, inputs=2), bf.Surface()), 200_000, 150)
    for name, loss in (("huber", "huber"), ("mm", "mm"), ("quantile", 0.9)):
        job = partial(fit, loss=bf.Quantile(loss) if name == "quantile" else loss)
        yield series(name, lambda n, job=job: job(linear(n, 5)), 500_000, 6)
    for noise in ("ar1", "varying"):
        job = partial(fit, basis=bf.Polynomial(5), noise=noise)
        yield series(noise, lambda n, job=job: job(curve(n)), 200_000, 6)
    yield series("formula", lambda n: lm("y ~ poly(x, 3) + z + C(g)", table(n)), 1_000_000, 9)
    yield series("additive", lambda n: lm("y ~ s(x) + s(z) + C(g)", table(n)), 200_000, 60)
    yield series("levels", lambda n: lm("y ~ x + C(g)", table(n + 300, 300)), 500_000, 301)
    yield series("effects", lambda n: lm("y ~ x + z | g", table(n, n // 10)), 500_000, 3)
    yield series("sandwich", lambda n: robust("y ~ x + z + C(g)", table(n)), 500_000, 7)
    for question in ("predict", "interval"):
        ask = partial(asked, question)
        yield series(question, lambda n, ask=ask: ask(linear(n, 10)), 2_000_000, 11)
        job = partial(ask, basis=bf.Spline(50))
        yield series(f"{question}-spline", lambda n, job=job: job(curve(n)), 1_000_000, 51)
    for kind in ("csv", "parquet"):
        yield series(kind, lambda n, kind=kind: files(kind, table(n)), 700_000, 5)


def of_columns() -> Iterator[Series]:
    def series(name: str, job: Callable[..., Call], rows: int, high: int) -> Series:
        sizes = by_width(2, high, rows)
        return Series(f"columns/{name}", lambda p: job(linear(rows, p)), sizes, 2)

    yield series("plain", fit, 10_000, 2200)
    yield series("square", fit, 400, 4000)
    yield series("weighted", weighted, 20_000, 500)
    yield series("penalised", partial(fit, penalty="auto"), 600, 2000)
    yield series("huber", partial(fit, loss="huber"), 10_000, 200)
    yield series("mm", partial(fit, loss="mm"), 5000, 40)
    yield series("predict", partial(asked, "predict"), 20_000, 600)
    yield series("interval", partial(asked, "interval"), 20_000, 400)
    sizes = by_width(2, 600, 2000)
    yield Series("columns/formula", lambda p: lm("y ~ .", wide_table(2000, p)), sizes, 2)
    yield Series("columns/csv", lambda p: files("csv", wide_table(2000, p)), sizes, 2)


def of_functions() -> Iterator[Series]:
    rows = 50_000
    for name, (basis, high) in BASES.items():
        sizes = by_width(6, high, rows)
        yield Series(f"functions/{name}", lambda p, b=basis: fit(curve(rows), b(p)), sizes, 2)
    sizes = by_width(6, 1000, rows)
    yield Series("functions/weighted", lambda p: weighted(curve(rows), bf.Spline(p)), sizes, 2)
    for question in ("predict", "interval"):
        ask = partial(asked, question)
        yield Series(
            f"functions/{question}", lambda p, ask=ask: ask(curve(rows), bf.Spline(p)), sizes, 2
        )
    yield Series(
        "functions/products",
        lambda degree: fit(curve(2000, inputs=3), bf.Polynomial(degree)),
        list(range(1, 15)),
        6,
    )
    yield Series(
        "functions/surface",
        lambda side: fit(curve(20_000, inputs=2), bf.Surface(side)),
        list(range(5, 26, 2)),
        6,
    )


def of_levels() -> Iterator[Series]:
    rows = 15_000
    formulas = {
        "plain": ("y ~ x + C(g)", 3000),
        "nested": ("y ~ x + C(g) + C(h)", 1000),
        "slopes": ("y ~ x * C(g)", 600),
        "smooth": ("y ~ s(x) + z + C(g)", 1000),
        "effects": ("y ~ x | g", 7000),
        "random": ("y ~ x + (1 | g)", 7000),
    }
    for name, (formula, high) in formulas.items():
        sizes = by_width(11, high, rows)
        yield Series(f"levels/{name}", lambda k, f=formula: lm(f, table(rows, k)), sizes, 2)
    sizes = by_width(2, 1000, rows)
    yield Series("levels/sandwich", lambda k: robust("y ~ x + C(g)", table(rows, k)), sizes, 2)


def of_targets() -> Iterator[Series]:
    rows = 20_000
    jobs = {
        "plain": lambda k: fit(linear(rows, 50, k)),
        "penalised": lambda k: fit(linear(rows, 50, k), penalty="auto"),
        "polynomial": lambda k: fit(curve(2000, k), bf.Polynomial(9)),
        "spline": lambda k: fit(curve(rows, k), bf.Spline(100)),
        "smooth": lambda k: fit(curve(2000, k), bf.Smooth()),
        "predict": lambda k: asked("predict", curve(rows, k), bf.Spline(100)),
    }
    for name, job in jobs.items():
        sizes = ladder(1, 500, limits("TARGETS") + other_side(rows, 50))
        yield Series(f"targets/{name}", job, sizes)
    sizes = ladder(1, 64, [*limits("TARGETS"), 40])
    tall = partial(curve, 300_000)
    yield Series("targets/tall", lambda k: fit(tall(k), bf.Spline(40)), sizes)
    yield Series("targets/tall-predict", lambda k: asked("predict", tall(k), bf.Spline(40)), sizes)


def of_parts() -> Iterator[Series]:
    """Groups, files and windows."""
    counts = ladder(2, 100_000, limits("GROUPS|LEVELS"))
    yield Series("groups/count", lambda k: by_group("y ~ x + z", 10 * k, k), counts)
    yield Series("groups/split", lambda k: by_group("y ~ poly(x, 3)", 600_000, k), counts)
    sizes = ladder(100, 10**6, other_side(4 * thresholds.GROUP_ENTRY_COST) + other_side(4))
    yield Series("groups/rows", lambda n: by_group("y ~ x + z", n, 10), sizes)
    yield Series("groups/smooth", lambda k: by_group("y ~ s(x)", 100 * k, k), ladder(2, 200))
    for kind in ("csv", "parquet"):
        counts = ladder(1, 3000, limits("SIBLINGS"))
        yield Series(f"files/{kind}", lambda k, kind=kind: files(kind, table(20 * k), k), counts)
        sizes = ladder(20, 20_000)
        yield Series(
            f"files/{kind}-rows", lambda n, kind=kind: files(kind, table(40 * n), 40), sizes
        )
    sizes = ladder(5, 50_000, limits("EDGE_ROWS"))
    yield Series("windows/length", lambda w: rolling("y ~ x + z", table(100_000), w), sizes)
    for name, columns, high in (("rows", 2, 500_000), ("wide", 20, 10_000)):
        cost = (columns + 2) ** 3
        sizes = ladder(55, high, other_side(cost))
        yield Series(
            f"windows/{name}", lambda n, p=columns: rolling("y ~ .", wide_table(n, p), 50), sizes
        )
    sizes = by_width(1, 50, 2000)
    yield Series("windows/columns", lambda p: rolling("y ~ .", wide_table(2000, p), 250), sizes, 3)


def seconds(call: Call, clock: Callable[[], float]) -> float:
    times: list[float] = []
    while len(times) < 5 and sum(times) < ENOUGH_SECONDS:
        start = clock()
        call()
        times.append(clock() - start)
    return min(times)


def worst_jump(series: Series, clock: Callable[[], float], *, verbose: bool) -> float:
    times = {size: seconds(series.job(size), clock) for size in series.sizes}

    def jump(pair: tuple[int, int]) -> float:
        small, large = pair
        ratio = times[large] / times[small]
        return max(ratio / (large / small) ** series.power, 1 / ratio)

    # The worst may be noise, or the loading of a kernel, until it has been timed again.
    checked = set()
    while (worst := max(pairwise(series.sizes), key=jump)) not in checked:
        checked.add(worst)
        for size in worst * 2:
            times[size] = min(times[size], seconds(series.job(size), clock))
    small, large = worst
    print(
        f"{series.name:<24}{jump(worst):>6.1f}x  from {small:,} ({times[small] * 1e3:.3g} ms) "
        f"to {large:,} ({times[large] * 1e3:.3g} ms)",
        flush=True,
    )
    if verbose:
        print("   ", *(f"{size}:{taken * 1e3:.3g}" for size, taken in times.items()), flush=True)
    return jump(worst)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="series, or the starts of their names")
    parser.add_argument("--cpu", action="store_true", help="take CPU time, for a busy machine")
    parser.add_argument("--verbose", action="store_true", help="print each size's milliseconds")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    clock = time.process_time if arguments.cpu else time.perf_counter
    families = (of_rows, of_columns, of_functions, of_levels, of_targets, of_parts)
    every = [series for family in families for series in family()]
    chosen = [each for each in every if each.name.startswith(tuple(arguments.names or [""]))]
    if not chosen:
        parser.error(f"choose among {', '.join(series.name for series in every)}")
    jumps = {each.name: worst_jump(each, clock, verbose=arguments.verbose) for each in chosen}
    name = max(jumps, key=jumps.__getitem__)
    print(f"\nThe worst jump is {jumps[name]:.1f}x, in {name}; the limit is {WORST_ALLOWED:g}x.")
    return int(jumps[name] > WORST_ALLOWED)


if __name__ == "__main__":
    sys.exit(main())
