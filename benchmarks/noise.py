"""Fits under correlated and under varying noise, on synthetic data. mgcv takes part where R has it."""

import numpy as np
import statsmodels.api as sm
from arrays import linear_data, with_errors
from files import scratch
from harness import Contest, Run, Workload
from scipy.signal import lfilter
from smooths import has_mgcv, run_r

import basisfit as bf

GAULSS = """
data <- read.table("data.txt", col.names=c("x", "y"))
run <- function() gam(list(y ~ s(x, k=20), ~ s(x)), data=data, family=gaulss())
fit <- run()
seconds <- median(replicate(3, system.time(run())[["elapsed"]]))
writeLines(format(c(seconds, fitted(fit)[, 1]), digits=17), "out.txt")
"""


def correlated() -> Contest:
    x, y = linear_data(500_000, 10)
    y = y + lfilter([2], [1, -0.8], np.random.default_rng(1).standard_normal(len(y)))

    def glsar():
        fit = sm.GLSAR(y, sm.add_constant(x), 1).iterative_fit()
        return fit.params, fit.bse

    return Contest(
        lambda: with_errors(x, y, noise="ar1").coef, {"statsmodels GLSAR": lambda: glsar()[0]}, 1e-3
    )


def varying() -> Contest:
    rng = np.random.default_rng(0)
    x = rng.random(2000)
    y = np.sin(2 * np.pi * x) + 0.04 * 15**x * rng.standard_normal(len(x))

    def gaulss() -> Run:
        np.savetxt((folder := scratch()) / "data.txt", np.column_stack([x, y]))
        seconds, *fitted = run_r(GAULSS, folder)
        return Run(fitted, seconds, np.nan)

    return Contest(
        lambda: with_errors(x, y, bf.Smooth(), noise="varying").predict(x),
        {},
        0.03,
        self_timed={"mgcv gaulss": gaulss} if has_mgcv() else {},
    )


WORKLOADS = [
    Workload("S29", "AR(1) noise, 500k x 10", 10, correlated),
    # The target is 4 times gamfit, which is 2.2 times as fast as gaulss.
    Workload("S30", "A smooth with varying noise, 2,000 rows", 8.8, varying),
]
