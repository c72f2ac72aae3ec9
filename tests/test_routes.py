"""The same hard inputs by every route, against one exact answer.

Repeating every row leaves the exact coefficients as they were, so it also serves the large passes.
"""

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hard_inputs import CASES, ROWS, answer
from numpy.testing import assert_allclose
from reference import scaled_error
from scipy import stats

import basisfit as bf
from basisfit.io.text import chunks
from basisfit.sklearn import BasisRegressor
from basisfit.summary import summarise
from basisfit.summary.summarise import REDUCERS, Reducer

each_case = pytest.mark.parametrize("name", CASES)
LARGE = 500  # Copies of each row, which take every case past the thresholds of the compiled passes.


@pytest.fixture(autouse=True)
def _one_thread_for_dask():
    with dask.config.set(scheduler="synchronous"):
        yield


def frame_of(case, copies=1, shuffled=False):
    frame = pd.DataFrame({name: np.repeat(column, copies) for name, column in case.table.items()})
    return frame.sample(frac=1, random_state=0, ignore_index=True) if shuffled else frame


def lm(case, data):
    return bf.lm(case.formula, data, weights="w" if case.weighted else None)


def lm_by(case, data):
    return bf.lm_by(case.formula, data, "site", weights="w" if case.weighted else None)


def as_arrays(case, frame):
    """x, y, weights and the learned basis."""
    fit = lm(case, case.table)
    x = pd.DataFrame({name: frame[name.removeprefix("C(").rstrip(")")] for name in fit.inputs})
    return x, frame.y.to_numpy(), frame.w.to_numpy() if case.weighted else None, fit.basis


def by_arrays(case, frame, _):
    x, y, weights, basis = as_arrays(case, frame)
    return bf.fit(x, y, basis, weights=weights)


def by_estimator(case, frame, _):
    x, y, weights, basis = as_arrays(case, frame)
    return BasisRegressor(basis).fit(x, y, weights).fit_


def by_dask_arrays(case, frame, _):
    x, y, weights, basis = as_arrays(case, frame)
    x = dd.from_pandas(x, 5)
    return bf.fit(x, da.from_array(y, len(y) // 3), basis, weights=weights)


def by_streams(case, frame, folder):
    """Two, of which one is saved and loaded before they merge."""
    x, y, weights, basis = as_arrays(case, frame)
    streams = bf.Accumulator(basis), bf.Accumulator(basis)
    for part, rows in enumerate(np.array_split(np.arange(len(y)), 7)):
        streams[part % 2].update(x.iloc[rows], y[rows], None if weights is None else weights[rows])
    streams[1].save(folder / "stream.json")
    return streams[0].merge(bf.load(folder / "stream.json")).solve()


def by_csv(case, frame, folder):
    pl.from_pandas(frame).write_csv(folder / "rows.csv")
    return lm(case, folder / "rows.csv")


def by_parquet_files(case, frame, folder):
    for number, part in enumerate(pl.from_pandas(frame).iter_slices(len(frame) // 4)):
        part.write_parquet(folder / f"{number}.parquet")
    return lm(case, folder / "*.parquet")


def by_saving(case, frame, folder):
    lm(case, frame).save(folder / "fit.json")
    return bf.load(folder / "fit.json")


ROUTES = {
    "pandas": lambda case, frame, _: lm(case, frame),
    "Polars": lambda case, frame, _: lm(case, pl.from_pandas(frame).lazy()),
    "Dask frame": lambda case, frame, _: lm(case, dd.from_pandas(frame, 5)),
    "arrays": by_arrays,
    "scikit-learn": by_estimator,
    "Dask arrays": by_dask_arrays,
    "streams": by_streams,
    "CSV": by_csv,
    "Parquet": by_parquet_files,
    "saved": by_saving,
}


def check_fit(name, coef, stderr, sigma, copies):
    exact = answer(name)
    assert scaled_error(coef, exact.coef, exact.lengths) <= exact.allowed
    dof = ROWS * copies - len(coef)
    assert_allclose(sigma**2 * dof, exact.rss * copies, rtol=residual_tolerance(name))
    assert_allclose(stderr / sigma, exact.errors / np.sqrt(copies), rtol=1e-7)


def residual_tolerance(name):
    """Each residual is known to the rounding of its target."""
    case = CASES[name]
    size = np.sqrt(case.table.get("w", 1.0)) * case.table["y"]
    return 1e-9 + 1e-14 * np.linalg.norm(size) / np.sqrt(answer(name).rss)


def check_band(name, lower, upper, sigma, copies, rows=slice(None)):
    exact = answer(name)
    size = np.abs(exact.mean).max()
    assert_allclose((lower + upper) / 2, exact.mean[rows], rtol=0, atol=1e-9 * size)
    critical = stats.t.ppf(0.975, ROWS * copies - len(exact.coef))
    half = critical * sigma * np.sqrt(exact.leverage[rows] / copies)
    assert_allclose((upper - lower) / 2, half, rtol=1e-7, atol=1e-15 * size)


@each_case
@pytest.mark.parametrize("route", ROUTES)
def test_a_small_fit(tmp_path, monkeypatch, name, route):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 3000)
    case = CASES[name]
    fit = ROUTES[route](case, frame_of(case), tmp_path)
    check_fit(name, fit.coef, fit.stderr, fit.sigma, 1)
    new = as_arrays(case, frame_of(case))[0] if fit.formula is None else case.table
    check_band(name, *fit.interval(new, kind="mean"), fit.sigma, 1)


@each_case
@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize("route", ["pandas", "streams", "Parquet"])
def test_a_large_fit(tmp_path, name, route, shuffled):
    case = CASES[name]
    fit = ROUTES[route](case, frame_of(case, LARGE, shuffled), tmp_path)
    check_fit(name, fit.coef, fit.stderr, fit.sigma, LARGE)


TSQR = REDUCERS[-1]
# A case that each reducer must finish itself, so that none passes by always handing over.
FINISHES = {
    "sparse inputs": set(),  # Only for SciPy's matrices, as in summary/test_sparse_inputs.py.
    "one block": set(CASES),
    "cells": {"many splines"},
    "sparse": {"rare levels", "many splines"},
    "sparse columns": {"rare levels", "many splines"},
    "Cholesky QR": {"calendar years", "nearly dependent columns", "extreme weights"},
    "TSQR": set(CASES),
}


def reducers_of(fit):
    return fit.internals.summary.reducers


@each_case
@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize("reducer", REDUCERS, ids=lambda reducer: reducer.name)
def test_each_reducer_is_accurate_or_hands_over(monkeypatch, name, reducer, shuffled):
    """Those that leave work to others only for speed are made to take it."""
    forced = dict.fromkeys(["sparse", "sparse columns"], lambda job: bool(job.model.layout.fixed))
    forced["one block"] = lambda _: True
    alone = Reducer(reducer.name, forced.get(reducer.name, reducer.applies), reducer.run)
    monkeypatch.setattr(summarise, "REDUCERS", (alone, TSQR))
    case = CASES[name]
    fit = lm(case, frame_of(case, LARGE, shuffled))
    check_fit(name, fit.coef, fit.stderr, fit.sigma, LARGE)
    if name in FINISHES[reducer.name]:
        assert reducers_of(fit) == {reducer.name}


@pytest.mark.parametrize(
    ("name", "copies", "reducer"),
    [
        ("many splines", 1, "one block"),
        ("many splines", LARGE, "cells"),
        ("rare levels", LARGE, "sparse"),
        ("calendar years", LARGE, "Cholesky QR"),
    ],
)
def test_the_first_reducer_that_applies_is_recorded(name, copies, reducer):
    case = CASES[name]
    assert reducers_of(lm(case, frame_of(case, copies))) == {reducer}


def test_a_merge_keeps_the_record_of_both(rng):
    x, y = rng.normal(size=(2, 400_000))
    stream = bf.Accumulator()
    stream.update(x, y)
    stream.update(x[:9], y[:9])
    assert reducers_of(stream.solve()) == {"Cholesky QR", "one block"}


@each_case
def test_a_row_alone_and_among_a_million(name):
    case = CASES[name]
    fit = lm(case, case.table)
    for row in (0, ROWS - 1):
        alone = {key: column[row : row + 1] for key, column in case.table.items()}
        check_band(name, *fit.interval(alone, kind="mean"), fit.sigma, 1, [row])
    rows = np.resize(np.arange(ROWS), 1_000_000)
    many = {key: column[rows] for key, column in case.table.items()}
    check_band(name, *fit.interval(many, kind="mean"), fit.sigma, 1, rows)
    mean = answer(name).mean
    assert_allclose(fit.predict(many), mean[rows], rtol=0, atol=1e-9 * np.abs(mean).max())


@each_case
@pytest.mark.parametrize("route", ["frame", "large frame", "CSV", "Dask frame", "saved"])
def test_groups(tmp_path, monkeypatch, name, route):
    """The second group has the same rows, with the targets doubled."""
    case, copies = CASES[name], LARGE // 4 if route == "large frame" else 1
    first = frame_of(case, copies)
    data = pd.concat([first.assign(site="a"), first.assign(site="b", y=2 * first.y)])
    data = data.sample(frac=1, random_state=0, ignore_index=True)
    if route == "CSV":
        monkeypatch.setattr(chunks, "CHUNK_BYTES", 5000)
        pl.from_pandas(data).write_csv(data := tmp_path / "rows.csv")
    fits = lm_by(case, dd.from_pandas(data, 3) if route == "Dask frame" else data)
    if route == "saved":
        fits.save(tmp_path / "fits.json")
        fits = bf.load(tmp_path / "fits.json")
    assert fits.flags == ["", ""]
    check_fit(name, fits.coef[0], fits.stderr[0], fits.sigma[0], copies)
    check_fit(name, fits["b"].coef / 2, fits["b"].stderr / 2, fits["b"].sigma / 2, copies)
    limits = fits.interval(frame_of(case).assign(site="a"), kind="mean")
    check_band(name, *limits, fits.sigma[0], copies)


def test_a_band_does_not_depend_on_its_batch(rng):
    x = np.resize([0, 1, 1000], 600) + rng.uniform(0, 0.001, 600)
    fit = bf.fit(x, np.sqrt(x) + rng.normal(0, 0.1, 600), bf.Spline(7))
    alone = np.array(fit.interval(x))
    assert_allclose(alone[1] - alone[0], 0.39, rtol=0.15)
    assert_allclose(fit.interval(np.tile(x, 400)), np.tile(alone, 400), rtol=1e-9)


def test_an_automatic_degree_by_group_is_that_of_the_group_alone(rng):
    x = rng.lognormal(0, 1.5, 400)
    data = pd.DataFrame(
        {"x": x, "y": np.log1p(x) + rng.normal(0, 0.01, 400), "g": np.arange(400) % 4}
    )
    for group, fit in bf.lm_by("y ~ poly(x, auto)", data, "g").items():
        alone = bf.lm("y ~ poly(x, auto)", data[data.g == group])
        assert fit.names == alone.names
        assert_allclose(fit.rss, alone.rss, rtol=1e-9)
