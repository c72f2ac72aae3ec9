"""Time and memory as synthetic data grow: files under a memory cap, and a billion streamed rows."""

import os
import pickle
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
import psutil

import basisfit as bf

CAP_MB = 600
TRUTH = np.array([1.0, -2, 3, 0.5, -4, 2, 1, -3, 0.25, 2])


def capped(*arguments: object) -> str:
    """Run the command, and end it if its resident memory passes the cap."""
    start, peak = time.perf_counter(), 0
    command = [sys.executable, "-m", "basisfit", *map(str, arguments)]
    with psutil.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            peak = max(peak, process.memory_info().rss >> 20)
            if peak > CAP_MB:
                process.kill()
            time.sleep(0.005)
    outcome = "FAILED" if process.returncode else "ok"
    return f"{time.perf_counter() - start:6.1f} s {peak:5} MB  {outcome}"


def files(folder: Path) -> None:
    rng = np.random.default_rng(0)
    x = rng.standard_normal((2_400_000, 8))
    part = pl.DataFrame(x).with_columns(y=x.sum(axis=1) + rng.standard_normal(len(x)))
    for copies in (1, 10):
        frame = pl.concat([part] * copies, rechunk=False)
        frame.write_csv(text := folder / "data.csv", float_precision=6)
        frame.write_parquet(parquet := folder / "data.parquet")
        for path in (text, parquet):
            about = f"{len(frame):>11,} rows {path.stat().st_size >> 20:5} MB {path.suffix:<9}"
            print(
                about,
                "fit    ",
                capped("fit", path, "y ~ .", "--save", folder / "model"),
                flush=True,
            )
            print(
                about,
                "predict",
                capped("predict", folder / "model", path, "-o", folder / "out.csv"),
                flush=True,
            )


def stream(chunks: int = 1000, rows: int = 1_000_000) -> None:
    """Sorted, so that the range keeps growing. The noise cancels in pairs, so the answer is known."""
    rng, total, seconds = np.random.default_rng(0), bf.Accumulator(bf.Polynomial(9)), 0.0
    squares = 0.0
    for chunk in range(chunks):
        x, noise = (chunk + rng.random(rows // 2)) * (2 / chunks) - 1, rng.random(rows // 2)
        curve = np.polynomial.polynomial.polyval(x, TRUTH)
        x, y, squares = (
            np.tile(x, 2),
            np.append(curve + noise, curve - noise),
            squares + 2 * noise @ noise,
        )
        start = time.perf_counter()
        total.update(x, y)
        seconds += time.perf_counter() - start
    fit = total.solve()
    error = np.linalg.norm(fit.coef - TRUTH) / np.linalg.norm(TRUTH)
    print(f"{fit.n:,} rows, degree 9: {seconds:.1f} s in basisfit;", end=" ")
    print(f"coefficient error {error:.1e}; rss error {abs(fit.rss / squares - 1):.1e}")


def traffic() -> None:
    from basisfit.io.rows import Labels, Rows
    from basisfit.summary.summarise import summarise

    x = np.random.default_rng(0).standard_normal((500_000, 20))
    fit = bf.fit(x, x.sum(axis=1))
    rows = Rows(
        [x], [x[:, :1]], None, Labels(tuple(fit.inputs), ("y",)), len(x), batch=1, share=1 / 1000
    )
    size = len(pickle.dumps(summarise(rows, fit.internals.model)))
    print(f"One of 1,000 partitions of {x.nbytes >> 20} MB, 20 inputs, sends {size:,} bytes")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        files(Path(folder))
    stream()
    traffic()
    print(f"on {os.cpu_count()} cores")
