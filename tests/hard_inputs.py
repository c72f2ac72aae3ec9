"""Synthetic problems that cost digits, each with its answer in exact arithmetic."""

from collections.abc import Callable
from fractions import Fraction
from functools import cache
from typing import NamedTuple

import mpmath
import numpy as np
from reference import dense_fit, scaled_error
from scipy.interpolate import BSpline

ROWS = 600


class Case(NamedTuple):
    """`design` builds the reported columns without basisfit, from columns of any number type."""

    formula: str
    table: dict
    design: Callable
    weighted: bool = False
    exact_design: bool = True  # The design takes fractions.


def powers(degree):
    return lambda t: [t["x"] ** k for k in range(degree + 1)]


def splines(count):
    def design(t):
        breaks = np.linspace(t["x"].min(), t["x"].max(), count - 1)
        matrix = BSpline.design_matrix(t["x"], np.pad(breaks, 3, "edge"), 3).toarray()
        return [t["x"] ** 0, *matrix.T[1:]]

    return design


def gaussians(count):
    def design(t):
        centres, width = np.linspace(t["x"].min(), t["x"].max(), count, retstep=True)
        return [t["x"] ** 0, *(np.exp(-(((t["x"] - c) / width) ** 2) / 2) for c in centres)]

    return design


def levels(t):
    return [t["x"] ** 0, t["x"], *((t["g"] == g) * 1 for g in np.unique(t["g"])[1:])]


def _cases():
    rng = np.random.default_rng(11)
    even, noise, z = rng.uniform(size=ROWS), rng.normal(size=ROWS), rng.normal(size=ROWS)
    outlying = np.append(even[1:], 1e4)
    skewed = np.exp(2 * z)
    clustered = np.resize([0, 1, 1000], ROWS) + even / 1000
    years = 1990 + 30 * even
    rare = np.append(np.arange(70), rng.integers(0, 2, ROWS - 70))
    weights = np.exp(8 * rng.normal(size=ROWS))
    wave = np.sin(3 * even)
    tables = {
        "an outlying x": ("poly(x, 5)", outlying, np.sin(3 * outlying), powers(5)),
        "skewed x": ("poly(x, 7)", skewed, skewed**0.75 + noise / 10, powers(7)),
        "clustered x": ("poly(x, 3)", clustered, np.sqrt(clustered) + noise / 10, powers(3)),
        "calendar years": ("poly(x, 6)", years, wave + noise / 100, powers(6)),
        "a high degree": ("poly(x, 11)", even, wave + noise / 100, powers(11)),
        "a near-exact fit": ("poly(x, 2)", years, 1e3 + years**2 / 7 + 1e-6 * noise, powers(2)),
    }
    cases = {
        name: Case(f"y ~ {terms}", {"x": x, "y": y}, design)
        for name, (terms, x, y, design) in tables.items()
    }
    curves = {
        "splines on skewed x": ("spline(x, 12)", even**4, splines(12)),
        "splines over a gap": ("spline(x, 6)", np.where(even < 0.5, even / 20, even), splines(6)),
        "many splines": ("spline(x, 45)", even, splines(45)),
        "Gaussians on skewed x": ("gaussian(x, 12)", even**5, gaussians(12)),
    }
    for name, (terms, x, design) in curves.items():
        table = {"x": x, "y": np.sin(5 * x) + noise / 1e4}
        cases[name] = Case(f"y ~ {terms}", table, design, exact_design=False)
    cases["rare levels"] = Case(
        "y ~ x + C(g)", {"x": years, "g": rare, "y": years + rare + noise / 1e3}, levels
    )
    cases["extreme weights"] = Case(
        "y ~ poly(x, 3)", {"x": even, "y": wave + noise / 10, "w": weights}, powers(3), True
    )
    cases["extreme weights on a line"] = Case(
        "y ~ x", {"x": years, "y": wave + noise / 10, "w": weights}, powers(1), True
    )
    cases["nearly dependent columns"] = Case(
        "y ~ x + z",
        {"x": z + 1e6, "z": z + 1e-6 * even, "y": z + noise},
        lambda t: [t["x"] ** 0, t["x"], t["z"]],
    )
    cases["a product with an outlier"] = Case(
        "y ~ x*z",
        {"x": outlying, "z": z + 100, "y": wave * z + noise / 100},
        lambda t: [t["x"] ** 0, t["x"], t["z"], t["x"] * t["z"]],
    )
    return cases


CASES = _cases()


class Answer(NamedTuple):
    """`errors` and `leverage` are for noise of variance 1; `mean` and `leverage` are at the rows."""

    coef: np.ndarray
    rss: float
    errors: np.ndarray
    mean: np.ndarray
    leverage: np.ndarray
    lengths: np.ndarray
    allowed: float  # The normwise error: 1e-11, or ten times Householder QR's.


def _integers(column):
    """Python's integers, and the power of two that divides them."""
    fractions = list(map(Fraction, column.tolist()))
    scale = max(each.denominator for each in fractions)
    return np.array([int(each * scale) for each in fractions], object), scale


@cache
def answer(name):
    case = CASES[name]
    table = case.table
    if case.exact_design:
        table = {k: np.array(list(map(Fraction, v.tolist()))) for k, v in table.items()}
    columns, scales = zip(*map(_integers, case.design(table)), strict=True)
    weights = case.table["w"] if case.weighted else np.ones(ROWS)
    (y, y_scale), (w, w_scale) = _integers(case.table["y"]), _integers(weights)
    design = np.array(columns).T
    with mpmath.workprec(3000):
        scales = np.array(list(map(mpmath.mpf, scales)))
        gram = mpmath.matrix(((design.T * w) @ design).tolist())
        inverse = np.array((gram**-1).tolist())
        coef = inverse @ ((design.T * w) @ y)
        mean = design @ coef
        rss = w @ (y - mean) ** 2 / w_scale / y_scale**2
        leverage = [
            row[on] @ inverse[np.ix_(on, on)] @ row[on] for row in design for on in [row != 0]
        ]
        exact = (
            coef * scales / y_scale,
            (inverse.diagonal() * w_scale) ** 0.5 * scales,
            mean / y_scale,
            np.array(leverage) * w_scale,
        )
        coef, errors, mean, leverage = (each.astype(float) for each in exact)
    floats = np.column_stack(case.design(case.table)).astype(float)
    # One run of QR can be lucky, so it is judged by the worst of three orders of the rows.
    orders = (np.random.default_rng(seed).permutation(ROWS) for seed in range(3))
    fits = [dense_fit(floats[order], case.table["y"][order], weights[order]) for order in orders]
    worst = max(scaled_error(fit.coef, coef, fit.lengths) for fit in fits)
    return Answer(coef, float(rss), errors, mean, leverage, fits[0].lengths, max(1e-11, 10 * worst))
