"""How often 95% intervals hold the truth under each kind of noise, beside mgcv and statsmodels.

The data are synthetic. A peer runs plainly, and with its own remedy for that noise. mgcv takes part
where R has it. Run it as `python benchmarks/interval_coverage.py [trials]`.
"""

import sys
import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import statsmodels.api as sm
from files import scratch
from mgcv import has_mgcv, run_r
from scipy.signal import lfilter

import basisfit as bf

Array = np.ndarray
Limits = tuple[Array, Array]
Noise = Callable[[np.random.Generator, Array], Array]

SEED = 2027
SLOPE = 2.0
FIFTHS = 5
BURN_IN = 100
CURVES = (
    lambda x: np.sin(2 * np.pi * x),
    lambda x: np.exp(2 * x) / 3,
    lambda x: np.log(x + 0.1),
    lambda x: 2 * np.exp(-30 * (x - 0.5) ** 2),
)

# Each defines limits(d): the lower and upper limits at the rows of the data frame d.
GAM = """limits <- function(d) {
  p <- predict(gam(y ~ s(x, k=20), data=d, method="REML"), se.fit=TRUE)
  c(p$fit - 1.96 * p$se.fit, p$fit + 1.96 * p$se.fit)
}"""
GAMM = """limits <- function(d) {
  p <- predict(gamm(y ~ s(x, k=20), data=d, correlation=corAR1(), method="REML")$gam, se.fit=TRUE)
  c(p$fit - 1.96 * p$se.fit, p$fit + 1.96 * p$se.fit)
}"""
GAM_NEW_ROWS = """limits <- function(d) {
  m <- gam(y ~ s(x, k=20), data=d, method="REML")
  p <- predict(m, se.fit=TRUE)
  half <- 1.96 * sqrt(p$se.fit^2 + m$sig2)
  c(p$fit - half, p$fit + half)
}"""
GAULSS_NEW_ROWS = """limits <- function(d) {
  m <- gam(list(y ~ s(x, k=20), ~ s(x)), data=d, family=gaulss(b=0.001))
  p <- predict(m, se.fit=TRUE, type="response")
  half <- 1.96 * sqrt(p$se.fit[, 1]^2 + 1 / p$fit[, 2]^2)
  c(p$fit[, 1] - half, p$fit[, 1] + half)
}"""
EACH_TRIAL = """
table <- as.matrix(read.table("data.txt"))
attempt <- function(y) tryCatch(limits(data.frame(x=table[1, ], y=y)), error=function(e) c(y, y) * NaN)
write.table(t(apply(table[-1, ], 1, attempt)), "out.txt", row.names=FALSE, col.names=FALSE, na="nan")
"""


def white(rng: np.random.Generator, x: Array) -> Array:
    return 0.3 * rng.normal(size=len(x))


def correlated(rho: float) -> Noise:
    def noise(rng: np.random.Generator, x: Array) -> Array:
        shocks = 0.3 * np.sqrt(1 - rho**2) * rng.normal(size=len(x) + BURN_IN)
        return lfilter([1], [1, -rho], shocks)[BURN_IN:]

    return noise


def growing(rng: np.random.Generator, x: Array) -> Array:
    return 0.04 * 15**x * rng.normal(size=len(x))


def with_outliers(rng: np.random.Generator, x: Array) -> Array:
    """One row in ten is far too high, and all of those are in the upper half of x."""
    return white(rng, x) + 5 * (rng.random(len(x)) < 0.2) * (x > 0.5)


def smooth_limits(x: Array, table: Array, kind: str, scripts: dict[str, str]) -> dict[str, Limits]:
    ours = np.array([bf.fit(x, y, bf.Smooth()).interval(x, kind=kind) for y in table])
    limits = {"basisfit, by default": (ours[:, 0], ours[:, 1])}
    np.savetxt((folder := scratch()) / "data.txt", np.vstack([x, table]))
    for name, script in scripts.items() if has_mgcv() else ():
        lower, upper = np.hsplit(run_r(script + EACH_TRIAL, folder), 2)
        limits[name] = lower, upper
    return limits


def covered(limits: Limits, truth: Array) -> Array:
    """The share at each row, over the trials that gave an answer."""
    lower, upper = limits
    answered = np.isfinite(lower).all(axis=1)
    return ((lower <= truth) & (truth <= upper))[answered].mean(axis=0)


def true_curves(x: Array, trials: int) -> Array:
    return np.array([CURVES[trial % len(CURVES)](x) for trial in range(trials)])


def band(title: str, noise: Noise, scripts: dict[str, str], trials: int) -> None:
    rng = np.random.default_rng(SEED)
    x = np.linspace(0, 1, 400)
    truth = true_curves(x, trials)
    table = truth + [noise(rng, x) for _ in truth]
    print(f"The band of a smooth, 400 rows, {title}")
    for name, (lower, upper) in smooth_limits(x, table, "mean", scripts).items():
        error = np.nanmean(((lower + upper) / 2 - truth) ** 2)
        print(
            f"    {name:<32}{covered((lower, upper), truth).mean():7.1%}   squared error {error:.4f}"
        )


def new_rows(trials: int) -> None:
    rng = np.random.default_rng(SEED)
    x = np.linspace(0, 1, 300)
    truth = true_curves(x, trials)
    table = truth + [growing(rng, x) for _ in truth]
    fresh = truth + [growing(rng, x) for _ in truth]
    scripts = {"mgcv gam": GAM_NEW_ROWS, "mgcv gaulss": GAULSS_NEW_ROWS}
    print("New rows around a smooth, 300 rows, noise that grows 15-fold; by fifths of x")
    for name, limits in smooth_limits(x, table, "prediction", scripts).items():
        shares = covered(limits, fresh).reshape(FIFTHS, -1).mean(axis=1)
        print(f"    {name:<32}" + "".join(f"{share:7.1%}" for share in shares))


class Slope(NamedTuple):
    """A kind of noise around a line, and each way to get limits for the slope."""

    title: str
    noise: Noise
    fits: dict[str, Callable[[Array, Array], Array]]


def ours(**options: object) -> Callable[[Array, Array], Array]:
    return lambda x, y: np.array(bf.fit(x, y, **options).conf_int())[1]


def theirs(fit: Callable[[Array, Array], object]) -> Callable[[Array, Array], Array]:
    return lambda x, y: fit(y, sm.add_constant(x)).conf_int()[1]


OLS = {"statsmodels OLS": theirs(lambda y, x: sm.OLS(y, x).fit())}
SLOPES = [
    Slope(
        "AR(1) noise of 0.8",
        correlated(0.8),
        {
            'basisfit noise="ar1"': ours(noise="ar1"),
            **OLS,
            "statsmodels GLSAR": theirs(lambda y, x: sm.GLSAR(y, x, 1).iterative_fit(10)),
        },
    ),
    Slope(
        "noise that grows 15-fold",
        growing,
        {
            'basisfit noise="varying"': ours(noise="varying"),
            **OLS,
            "statsmodels HC3": theirs(lambda y, x: sm.OLS(y, x).fit(cov_type="HC3")),
        },
    ),
    Slope(
        "10% outliers",
        with_outliers,
        {
            'basisfit loss="mm"': ours(loss="mm"),
            **OLS,
            "statsmodels RLM": theirs(lambda y, x: sm.RLM(y, x).fit()),
        },
    ),
    Slope(
        "the 0.9 quantile of white noise",
        white,
        {
            "basisfit Quantile(0.9)": ours(loss=bf.Quantile(0.9)),
            "statsmodels QuantReg": theirs(lambda y, x: sm.QuantReg(y, x).fit(0.9)),
        },
    ),
]


def slope(case: Slope, trials: int) -> None:
    rng = np.random.default_rng(SEED)
    x = np.linspace(0, 1, 200)
    table = [1 + SLOPE * x + case.noise(rng, x) for _ in range(trials)]
    print(f"The slope of a line, 200 rows, {case.title}")
    for name, limits in case.fits.items():
        lower, upper = np.array([limits(x, y) for y in table]).T
        share = np.mean((lower <= SLOPE) & (upper >= SLOPE))
        print(f"    {name:<32}{share:7.1%}   width {np.mean(upper - lower):.3f}")


def main(trials: int = 200) -> None:
    warnings.simplefilter("ignore")
    band("white noise", white, {"mgcv gam": GAM}, trials)
    for rho in (0.5, 0.8):
        scripts = {"mgcv gam": GAM, "mgcv gamm, corAR1": GAMM}
        band(f"AR(1) noise of {rho}", correlated(rho), scripts, trials)
    new_rows(trials)
    for case in SLOPES:
        slope(case, 10 * trials)  # One number from each fit, so it takes more fits.


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
