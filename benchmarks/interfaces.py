"""Models and interfaces that have no target of their own, on synthetic data of three sizes."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
from arrays import coefficients, linear_data, polars_ds_fit, with_errors
from harness import Call, Contest, Workload
from scipy.spatial.distance import cdist
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, PolynomialFeatures, SplineTransformer

import basisfit as bf
from basisfit.sklearn import BasisRegressor

ACROSS, ALONG = bf.Polynomial(3).on(0), bf.Polynomial(4).on(1)
exact = partial(Ridge, 0.0, tol=1e-16)


def table(n: int, form: str) -> Contest:
    x, y = linear_data(n, 12 if form == "strided" else 6)
    x = x[:, ::2] if form == "strided" else x.astype(np.float32) if form == "float32" else x
    weights = np.random.default_rng(1).uniform(0.5, 2, n) if form == "weights" else None
    if form == "missing":
        x[::37, 2] = np.nan
    frame = pl.DataFrame(x, nan_to_null=True).with_columns(y=y, w=weights)
    inputs = frame.columns[:6]
    options = {"weights": {"weights": "w"}, "missing": {"null_policy": "skip"}}.get(form, {})
    peers: dict[str, Call] = {"polars-ds": partial(polars_ds_fit, frame, inputs, **options)}
    if form != "missing":
        peers["scikit-learn Ridge"] = lambda: coefficients(exact().fit(x, y, weights))
    if form not in ("pandas", "Polars"):
        return Contest(lambda: bf.fit(x, y, weights=weights).coef, peers, tolerance=1e-4)
    data = frame.drop("w") if form == "Polars" else pd.DataFrame(x, columns=inputs).assign(y=y)
    return Contest(lambda: bf.lm("y ~ " + " + ".join(inputs), data).coef, peers)


def several_targets(n: int) -> Contest:
    x, y = linear_data(n, 6)
    y = y[:, None] + np.random.default_rng(1).normal(size=(n, 4))
    return Contest(
        lambda: bf.fit(x, y).coef[1:], {"scikit-learn Ridge": lambda: exact().fit(x, y).coef_.T}
    )


def surface_data(n: int) -> tuple[Any, Any]:
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (n, 2))
    return x, np.sin(3 * x[:, 0]) * np.cos(2 * x[:, 1]) + 0.1 * rng.standard_normal(n)


def surface(n: int, basis: Callable[[Any], bf.Basis], design: Callable[[Any, Any], Any]) -> Contest:
    x, y = surface_data(n)

    def theirs() -> Any:
        columns = design(x, x)
        return exact().fit(columns, y).predict(columns[:50])

    return Contest(lambda: with_errors(x, y, basis(x)).predict(x[:50]), {"design + Ridge": theirs})


def tensor_design(x: Any, _: Any) -> Any:
    return np.polynomial.polynomial.polyvander2d(*x.T, [3, 4])[:, 1:]


def radial_design(x: Any, data: Any) -> Any:
    return np.exp(cdist(x, data[:16], "sqeuclidean") * -2)


def additive(n: int) -> Contest:
    x, y = surface_data(n)
    site = pd.Categorical.from_codes(np.arange(n) % 4, list("abcd"))
    data = pd.DataFrame(x, columns=["u", "v"]).assign(site=site, y=y)
    columns = make_column_transformer(
        (SplineTransformer(n_knots=7, include_bias=False), ["u"]),
        (PolynomialFeatures(3, include_bias=False), ["v"]),
        (OneHotEncoder(drop="first", sparse_output=False), ["site"]),
    )
    return Contest(
        lambda: bf.lm("y ~ spline(u, 8) + poly(v, 3) + site", data).predict(data[:50]),
        {"scikit-learn": lambda: make_pipeline(columns, exact()).fit(data, y).predict(data[:50])},
    )


def estimator(n: int) -> Contest:
    x, y = linear_data(n, 6)
    peers: dict[str, Call] = {"scikit-learn Ridge": lambda: coefficients(Ridge(2.0).fit(x, y))}
    if n > 1_000_000:
        peers["bf.fit"] = lambda: bf.fit(x, y, penalty=2.0).coef
    return Contest(lambda: coefficients(BasisRegressor(penalty=2.0).fit(x, y)), peers)


CONTESTS: dict[str, Callable[[int], Contest]] = {
    **{
        form: partial(table, form=form)
        for form in ("weights", "missing", "float32", "strided", "pandas", "Polars")
    },
    "four targets": several_targets,
    "tensor": partial(
        surface,
        basis=lambda x: ACROSS + ALONG + ACROSS * ALONG,
        design=tensor_design,
    ),
    "radial": partial(
        surface, basis=lambda x: bf.Gaussian(centers=x[:16], width=0.5), design=radial_design
    ),
    "additive": additive,
    "estimator": estimator,
}

WORKLOADS = [
    Workload(
        f"sweep {n:,} {name}",
        "",
        1 / 1.2 if name == "estimator" and n > 1_000_000 else 1,
        partial(contest, n),
    )
    for n in (100, 10_000, 10_000_000)
    for name, contest in CONTESTS.items()
]
