"""Workloads on synthetic arrays. Each peer gets its input in the form that it likes best."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import polars as pl
import polars_ds as pds
import scipy.linalg
import statsmodels.api as sm
from harness import Call, Contest, Workload
from scipy.special import expit
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures

import basisfit as bf

GRID = np.linspace(-1, 1, 101)


def linear_data(n: int, p: int, log_condition: float = 0) -> tuple[Any, Any]:
    rng = np.random.default_rng(0)
    x = rng.standard_normal((n, p))
    if log_condition:
        x = (x * np.logspace(0, -log_condition, p)) @ np.linalg.qr(rng.normal(size=(p, p)))[0]
    return x, 1 + x @ rng.normal(size=p) + 0.1 * rng.standard_normal(n)


def curve_data(n: int) -> tuple[Any, Any]:
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, n)
    return x, np.sin(3 * x) + 0.1 * rng.standard_normal(n)


def with_errors(*arguments: Any, **options: Any) -> bf.Fit:
    fit = bf.fit(*arguments, **options)
    assert fit.stderr is not None
    return fit


def coefficients(model: Any) -> Any:
    return np.append(model.intercept_, model.coef_)


def polars_ds_fit(frame: pl.DataFrame, inputs: list[str], **options: Any) -> Any:
    return np.roll(
        frame.select(pds.lin_reg(*inputs, target="y", add_bias=True, **options)).item(), 1
    )


def linear(n: int, p: int, log_condition: float = 0) -> Contest:
    x, y = linear_data(n, p, log_condition)
    frame = pl.DataFrame(x).with_columns(y=y)
    peers: dict[str, Call] = {
        "polars-ds": partial(polars_ds_fit, frame, frame.columns[:-1]),
        "scikit-learn Ridge": lambda: coefficients(Ridge(0.0, tol=1e-16).fit(x, y)),
    }
    if log_condition:
        design = sm.add_constant(x)
        peers["NumPy lstsq"] = lambda: np.linalg.lstsq(design, y)[0]
        peers["scikit-learn LinearRegression"] = lambda: coefficients(
            LinearRegression(tol=1e-16).fit(x, y)
        )
    return Contest(lambda: with_errors(x, y).coef, peers)


def with_standard_errors(n: int, p: int, form: str = "") -> Contest:
    x, y = linear_data(n, p)
    weights = np.random.default_rng(1).uniform(0.5, 2, n) if form == "weights" else None
    x = {"Fortran order": np.asfortranarray(x), "float32": x.astype(np.float32)}.get(form, x)
    frame, design = pl.DataFrame(x).with_columns(y=y, w=weights), sm.add_constant(x)
    report = partial(pds.lin_reg_report, *frame.columns[:p], target="y", add_bias=True)
    model = sm.OLS if weights is None else partial(sm.WLS, weights=weights)
    peers: dict[str, Call] = {
        "polars-ds": lambda: np.roll(
            frame.select(report(weights=None if weights is None else "w"))
            .to_series()
            .struct["std_err"],
            1,
        ),
        "statsmodels": lambda: model(y, design).fit().bse,
    }
    return Contest(lambda: bf.fit(x, y, weights=weights).stderr, peers)


def polynomial_pipeline(degree: int) -> Any:
    return make_pipeline(PolynomialFeatures(degree, include_bias=False), Ridge(0.0, tol=1e-16))


def polynomial(n: int, degree: int, *, ordered: bool = False) -> Contest:
    x, y = curve_data(n)
    if ordered:
        x, y = np.sort(x), y[x.argsort()]
    peers: dict[str, Call] = {
        "PolynomialFeatures + Ridge": lambda: coefficients(
            polynomial_pipeline(degree).fit(x[:, None], y)[-1]
        ),
        "NumPy Polynomial.fit": lambda: np.polynomial.Polynomial.fit(x, y, degree).convert().coef,
    }
    return Contest(lambda: with_errors(x, y, bf.Polynomial(degree)).coef, peers)


def centred_design(kind: type, data: Any, count: int) -> Callable[[Any], Any]:
    centres = np.linspace(data.min(), data.max(), count)

    def design(x: Any) -> Any:
        columns = np.empty((len(x), count + 1))
        np.subtract(x[:, None], np.append(0, centres), out=columns)
        columns /= centres[1] - centres[0]
        if kind is bf.Gaussian:
            columns *= columns
            columns *= -0.5
        (np.exp if kind is bf.Gaussian else expit)(columns, out=columns)
        columns[:, 0] = 1
        return columns

    return design


def centred(kind: type) -> Contest:
    x, y = curve_data(2_000_000)

    def normal_equations() -> Any:
        design = centred_design(kind, x, 50)
        columns = design(x)
        return design(GRID) @ scipy.linalg.solve(columns.T @ columns, columns.T @ y, assume_a="pos")

    peers: dict[str, Call] = {"NumPy design + normal equations": normal_equations}
    return Contest(lambda: with_errors(x, y, kind(50)).predict(GRID), peers)


def prediction(model: str, *, interval: bool) -> Contest:
    design: Callable[[Any], Any]
    if model == "linear":
        (new, y), basis, design = (
            linear_data(2_000_000, 100),
            None,
            partial(sm.add_constant, has_constant="add"),
        )
    elif model == "degree 9":
        (new, y), basis = curve_data(2_000_000), bf.Polynomial(9)
        design = partial(np.polynomial.polynomial.polyvander, deg=9)
    else:
        (new, y), basis = curve_data(2_000_000), bf.Gaussian(50)
        design = centred_design(bf.Gaussian, new[:100_000], 50)
    x, y = new[:100_000], y[:100_000]
    fit, theirs = bf.fit(x, y, basis), sm.OLS(y, design(x)).fit()
    if interval:
        ready = design(new) if model == "linear" else None
        return Contest(
            lambda: fit.interval(new),
            {
                "statsmodels": lambda: (
                    theirs.get_prediction(design(new) if ready is None else ready)
                    .conf_int(obs=True)
                    .T
                )
            },
        )
    peers: dict[str, Call] = {"statsmodels": lambda: theirs.predict(design(new))}
    if model == "linear":
        peers["scikit-learn"] = partial(Ridge(0.0).fit(x, y).predict, new)
    if model == "degree 9":
        peers["scikit-learn"] = partial(
            polynomial_pipeline(9).fit(x[:, None], y).predict, new[:, None]
        )
    return Contest(lambda: fit.predict(new), peers)


WORKLOADS = [
    Workload("S1", "Linear, 5M x 10", 4, partial(linear, 5_000_000, 10)),
    Workload("S2", "Linear, 1M x 100", 2, partial(linear, 1_000_000, 100)),
    Workload("S3", "Linear, 100k x 1,000", 1.4, partial(linear, 100_000, 1000)),
    Workload("S4", "Linear, 500k x 50, condition 1e8", 5, partial(linear, 500_000, 50, 8)),
    Workload("S5", "Degree 9, 10M points", 20, partial(polynomial, 10_000_000, 9)),
    Workload(
        "S5 sorted", "The same with sorted x", 20, partial(polynomial, 10_000_000, 9, ordered=True)
    ),
    Workload("S6 Gaussian", "50 Gaussians, 2M points", 15, partial(centred, bf.Gaussian)),
    Workload("S6 sigmoid", "50 sigmoids, 2M points", 15, partial(centred, bf.Sigmoid)),
    Workload(
        "S8", "Linear, 100 x 3, with standard errors", 1, partial(with_standard_errors, 100, 3)
    ),
    *(
        Workload(
            f"S17 {model} {call}",
            "2M points",
            1 if (model, call) == ("linear", "predict") else 5,
            partial(prediction, model, interval=call == "interval"),
        )
        for model in ("linear", "degree 9", "50 Gaussians")
        for call in ("predict", "interval")
    ),
    *(
        Workload(
            f"shape {n:,} x {p} {form}".strip(),
            "with standard errors",
            1,
            partial(with_standard_errors, n, p, form),
        )
        for n in (1000, 10_000, 100_000)
        for p in (3, 30)
        for form in ("", "Fortran order", "float32", "weights")
    ),
]
