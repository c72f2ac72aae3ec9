"""The lasso on synthetic data: `lasso.py` for speed, or `lasso.py coverage`, or `lasso.py sparse`."""

import sys
import time
import warnings
from functools import partial

import numpy as np
from harness import Contest, Workload, run
from scipy import sparse, stats
from sklearn.linear_model import LassoCV, LinearRegression

import basisfit as bf


def draw(rng: np.random.Generator, n: int, p: int, rho: float) -> np.ndarray:
    """Every pair of columns has the correlation rho."""
    return (1 - rho) ** 0.5 * rng.normal(size=(n, p)) + rho**0.5 * rng.normal(size=(n, 1))


def by_folds(active: int = 20, rho: float = 0.0) -> Contest:
    """The folds differ, so the coefficients agree only roughly."""
    rng = np.random.default_rng(35)
    x = draw(rng, 200_000, 200, rho)
    y = x[:, :active] @ rng.normal(size=active) + rng.normal(size=len(x))
    return Contest(
        lambda: bf.fit(x, y, penalty=bf.Lasso()).coef[1:],
        {"LassoCV": lambda: LassoCV(cv=5).fit(x, y).coef_},
        tolerance=0.05,
    )


def print_sparse(n: int = 200_000, p: int = 2000) -> None:
    rng = np.random.default_rng(4)
    x = sparse.random_array((n, p), density=0.005, format="csr", rng=rng)
    y = x[:, :50] @ rng.normal(size=50) + rng.normal(size=n)
    fit = bf.fit(x, y)
    calls = {
        "least squares": partial(bf.fit, x, y),
        "scikit-learn, without errors": partial(LinearRegression(tol=1e-10).fit, x, y),
        "ridge": partial(bf.fit, x, y, penalty=1.0),
        "lasso": partial(bf.fit, x, y, penalty=bf.Lasso(1e-4)),
        "lasso by five folds": partial(bf.fit, x, y, penalty=bf.Lasso()),
        "predict": partial(fit.predict, x),
        "interval": partial(fit.interval, x),
    }
    print(f"CPU time on a sparse matrix of {n:,} x {p:,}, with 10 entries in a row")
    for name, call in calls.items():
        start = time.process_time()
        call()
        print(f"    {name:<32}{time.process_time() - start:6.2f} s", flush=True)


WORKLOADS = [Workload("S35", "lasso by five folds, 200k x 200", 8, by_folds)]
CASES = [  # Rows, columns, those that matter, their correlation, and alpha.
    (30, 10, 3, 0.0, "auto"),
    (200, 50, 5, 0.5, "auto"),
    (200, 50, 50, 0.9, "auto"),
    (50, 200, 5, 0.0, "auto"),
    (100, 500, 10, 0.5, "auto"),
    (100, 300, 300, 0.0, "auto"),
    (200, 50, 5, 0.5, 1.0),
    (50, 200, 5, 0.0, 0.1),
    (50, 200, 5, 0.0, 0.03),
]


def coverage(case: tuple, l1_ratio: float, runs: int) -> float:
    """The chance that a new row lies within its interval, given the noise's distribution."""
    n, p, active, rho, alpha = case
    rng = np.random.default_rng([n, p, active, 2])
    shares = []
    for _ in range(runs):
        x, new = np.split(draw(rng, n + 500, p, rho), [n])
        coef = np.append(2 * rng.normal(size=active) / active**0.5, np.zeros(p - active))
        fit = bf.fit(x, x @ coef + rng.normal(size=n), penalty=bf.Lasso(alpha, l1_ratio))
        low, high = stats.norm.cdf(fit.interval(new) - new @ coef)
        shares.append(np.nan_to_num(high - low).mean())
    return float(np.mean(shares))


def print_coverage(runs: int = 60) -> None:
    print("Coverage of 95% prediction intervals, for the lasso / for l1_ratio 0.5")
    for case in CASES:
        shares = (f"{100 * coverage(case, ratio, runs):.1f}" for ratio in (1.0, 0.5))
        name = "{:>4} x {:<4}{:>4} matter, correlation {}, alpha {:<5}".format(*case)
        print(name, " / ".join(shares), flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    if sys.argv[1:] == ["coverage"]:
        print_coverage()
    elif sys.argv[1:] == ["sparse"]:
        print_sparse()
    else:
        sys.exit(int(not run(WORKLOADS[0])))
