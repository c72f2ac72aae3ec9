"""The lasso and sparse inputs, on synthetic data: `lasso.py` for speed, `lasso.py coverage` for that."""

import sys
import warnings
from functools import partial
from typing import Any

import numpy as np
from harness import Contest, Workload, run
from scipy import sparse, stats
from sklearn.linear_model import LassoCV, LinearRegression

import basisfit as bf


def draw(rng: np.random.Generator, n: int, p: int, rho: float) -> np.ndarray:
    """Every pair of columns has the correlation rho."""
    return (1 - rho) ** 0.5 * rng.normal(size=(n, p)) + rho**0.5 * rng.normal(size=(n, 1))


def by_folds(active: int, rho: float) -> Contest:
    """The folds differ, so the coefficients agree only roughly."""
    rng = np.random.default_rng(35)
    x = draw(rng, 200_000, 200, rho)
    y = x[:, :active] @ rng.normal(size=active) + rng.normal(size=len(x))
    return Contest(
        lambda: bf.fit(x, y, penalty=bf.Lasso()).coef[1:],
        {"LassoCV": lambda: LassoCV(cv=5).fit(x, y).coef_},
        tolerance=0.05,
    )


def sparse_inputs() -> Contest:
    rng = np.random.default_rng(4)
    x: Any = sparse.random_array((500_000, 1000), density=0.005, format="csr", rng=rng)
    y = x @ rng.normal(size=1000) + rng.normal(size=500_000)
    peers = {"LinearRegression": lambda: LinearRegression(tol=1e-10).fit(x, y).coef_}
    return Contest(lambda: bf.fit(x, y).coef[1:], peers)


WORKLOADS = [
    Workload("S35", "lasso by five folds, 200k x 200", 8, partial(by_folds, 20, 0.0)),
    Workload("S35b", "the same, with correlation 0.5", 8, partial(by_folds, 20, 0.5)),
    Workload("sparse x", "500k x 1,000 at 0.5%; the peer gives no errors", 0.5, sparse_inputs),
]
CASES = [  # Rows, columns, those that matter, their correlation, and alpha.
    (30, 10, 3, 0.0, "auto"),
    (200, 50, 5, 0.5, "auto"),
    (200, 50, 50, 0.9, "auto"),
    (50, 200, 5, 0.0, "auto"),
    (100, 500, 10, 0.5, "auto"),
    (100, 300, 300, 0.0, "auto"),
    (200, 50, 5, 0.5, 1.0),
    (50, 200, 5, 0.0, 0.05),
]


def coverage(case: tuple, l1_ratio: float, runs: int) -> float:
    """The chance that a new row lies within its interval, given the noise's distribution."""
    n, p, active, rho, alpha = case
    rng = np.random.default_rng([n, p, active, 1])
    shares = []
    for _ in range(runs):
        x, new = np.split(draw(rng, n + 500, p, rho), [n])
        coef = np.append(2 * rng.normal(size=active) / active**0.5, np.zeros(p - active))
        fit = bf.fit(x, x @ coef + rng.normal(size=n), penalty=bf.Lasso(alpha, l1_ratio))
        low, high = stats.norm.cdf(fit.interval(new) - new @ coef)
        shares.append(np.nan_to_num(high - low).mean())
    return float(np.mean(shares))


def print_coverage(runs: int = 40) -> None:
    print("Coverage of 95% prediction intervals, for the lasso / for l1_ratio 0.5")
    for case in CASES:
        shares = (f"{100 * coverage(case, ratio, runs):.1f}" for ratio in (1.0, 0.5))
        name = "{:>4} x {:<4}{:>4} matter, correlation {}, alpha {:<5}".format(*case)
        print(name, " / ".join(shares), flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    if sys.argv[1:] == ["coverage"]:
        print_coverage()
    else:
        sys.exit(int(not all([run(workload) for workload in WORKLOADS])))  # noqa: C419
