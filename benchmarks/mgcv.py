"""Runs R's mgcv, and keeps its slow answers in the user's cache folder."""

import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "basisfit-benchmarks"


def has_mgcv() -> bool:
    return (
        bool(shutil.which("Rscript"))
        and not subprocess.run(["Rscript", "-e", "library(mgcv)"], capture_output=True).returncode
    )


def run_r(script: str, folder: Path) -> np.ndarray:
    (folder / "script.R").write_text(f"suppressMessages(library(mgcv))\n{script}")
    subprocess.run(["Rscript", "script.R"], cwd=folder, check=True, capture_output=True)
    return np.loadtxt(folder / "out.txt")


def cached_r(script: str, data: pd.DataFrame) -> np.ndarray:
    """What the script writes to out.txt from data.csv. R runs once for each script and table."""
    content = script.encode() + data.to_numpy(np.float32).tobytes()
    path = CACHE / f"{hashlib.sha256(content).hexdigest()[:20]}.npy"
    if not path.exists():
        if not has_mgcv():
            sys.exit("Skipped: this needs R with mgcv.")
        with tempfile.TemporaryDirectory() as folder:
            data.to_csv(Path(folder) / "data.csv", index=False)
            answer = run_r(script, Path(folder))
        CACHE.mkdir(parents=True, exist_ok=True)
        np.save(path, answer)
    return np.load(path)
