"""Calls so small that Python's own overhead is most of their time, on synthetic data."""

from functools import partial

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf
from harness import Contest, Workload

import basisfit as bf

FORMULA = "y ~ poly(x, 2) + g"


def near_parabola(count: int) -> tuple[np.ndarray, np.ndarray]:
    """A cubic's last coefficient is then nearly 0, and its digits need extra precision."""
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, count)
    return x, 1 + 2 * x + 0.5 * x**2 + rng.normal(0, 0.01, count)


def table() -> pd.DataFrame:
    x, y = near_parabola(50)
    return pd.DataFrame({"x": x, "g": np.resize(["a", "b", "c"], len(x)), "y": y})


def cubic(count: int) -> Contest:
    x, y = near_parabola(count)

    def ours() -> np.ndarray:
        fit = bf.fit(x, y, bf.Polynomial(3))
        return np.append(fit.coef, fit.stderr)

    def polyfit() -> np.ndarray:
        coef, cov = np.polyfit(x, y, 3, cov=True)
        return np.append(coef[::-1], np.sqrt(cov.diagonal())[::-1])

    return Contest(ours, {"np.polyfit": polyfit})


def formula() -> Contest:
    data = table()
    return Contest(
        lambda: bf.lm(FORMULA, data).stderr[0],
        {"statsmodels": lambda: smf.ols("y ~ x + I(x**2) + g", data).fit().bse.iloc[0]},
    )


def one_row(call: str) -> Contest:
    curve = bf.fit(*near_parabola(50), bf.Polynomial(2))
    fit = bf.lm(FORMULA, table())
    point = np.array([3.0])
    calls = {
        "predict": lambda: fit.predict({"x": 3.0, "g": "a"}),
        "invert": lambda: curve.invert(20.0),
    }
    return Contest(
        calls[call],
        {"Our own array predict": lambda: curve.predict(point)},
        difference=lambda ours, theirs: 0.0,  # It is a yardstick, and answers another question.
    )


WORKLOADS = [
    Workload("S19", "A cubic with errors, 50 points", 0.25, partial(cubic, 50)),
    Workload("S19", "A cubic with errors, 5,000 points", 1.2, partial(cubic, 5000)),
    Workload("S20", f"{FORMULA} on a 50-row frame", 6, formula),
    Workload("S21", "One row's predict from a formula", 1 / 3, partial(one_row, "predict")),
    Workload("S21", "One reading's invert", 1 / 15, partial(one_row, "invert")),
]
