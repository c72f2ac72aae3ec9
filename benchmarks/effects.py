"""Fixed effects beside pyfixest, and random intercepts beside R's lme4, on synthetic data."""

import shutil
import subprocess
from importlib.util import find_spec

import numpy as np
import pandas as pd
from files import scratch
from harness import Contest, Run, Workload

import basisfit as bf

TERMS = "x0 + x1 + x2 + x3 + x4"
LMER = f"""
suppressMessages(library(lme4))
data <- read.csv("data.csv")
data$f0 <- factor(data$f0)
run <- function() {{
  fit <- lmer(y ~ {TERMS} + (1 | f0), data)
  c(fixef(fit), sqrt(diag(as.matrix(vcov(fit)))), as.data.frame(VarCorr(fit))$sdcor)
}}
answer <- run()
seconds <- median(replicate(3, system.time(run())[["elapsed"]]))
writeLines(format(c(seconds, answer), digits=17), "out.txt")
"""


def panel(rows: int, levels: list[int]) -> pd.DataFrame:
    """Each factor shifts the inputs as well as the target."""
    rng = np.random.default_rng(0)
    factors = {f"f{k}": rng.integers(count, size=rows) for k, count in enumerate(levels)}
    shift = sum(rng.normal(size=n)[own] for n, own in zip(levels, factors.values(), strict=True))
    inputs = {f"x{j}": rng.normal(size=rows) + 0.3 * shift for j in range(5)}
    y = sum(inputs.values()) + shift + rng.normal(size=rows)
    return pd.DataFrame(factors | inputs | {"y": y})


def absorbed(data: pd.DataFrame) -> Contest:
    formula = f"y ~ {TERMS} | {' + '.join(name for name in data if name.startswith('f'))}"

    def ours() -> np.ndarray:
        fit = bf.lm(formula, data, cluster="f0")
        return np.array([fit.coef, fit.stderr])

    def feols() -> np.ndarray:
        import pyfixest

        fit = pyfixest.feols(formula, data, vcov={"CRV1": "f0"}, lean=True, copy_data=False)
        return np.array([fit.coef(), fit.se()])

    peers = {"pyfixest": feols} if find_spec("pyfixest") else {}
    return Contest(ours, peers, 1e-5, relative)


def random_intercept() -> Contest:
    data = panel(200_000, [20_000])

    def ours() -> np.ndarray:
        fit = bf.lm(f"y ~ {TERMS} + (1 | f0)", data)
        return np.array([*fit.coef, *fit.stderr, fit.effects["f0"].std, fit.sigma])

    def lmer() -> Run:
        data.to_csv((folder := scratch()) / "data.csv", index=False)
        (folder / "script.R").write_text(LMER)
        subprocess.run(["Rscript", "script.R"], cwd=folder, check=True, capture_output=True)
        seconds, *answer = np.loadtxt(folder / "out.txt")
        return Run(np.array(answer), seconds, np.nan)

    peers = {"lme4": lmer} if shutil.which("Rscript") else {}
    return Contest(ours, {}, 1e-5, relative, self_timed=peers)


def relative(ours: np.ndarray, theirs: np.ndarray) -> float:
    return float(np.abs(ours / theirs - 1).max())


WORKLOADS = [
    Workload(
        "S33",
        "Effects of 200,000, 20,000 and 50 levels; 2M x 5; clustered",
        3,
        lambda: absorbed(panel(2_000_000, [200_000, 20_000, 50])),
    ),
    Workload("S34", "A random intercept of 20,000 levels, 200k x 5", 20, random_intercept),
]
