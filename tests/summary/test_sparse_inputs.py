"""SciPy's sparse matrices as x, against Householder QR and the same fit to the dense array."""

import tracemalloc
import warnings

import dask.array as da
import numpy as np
import pytest
from scipy import sparse

import basisfit as bf
from basisfit.sklearn import BasisRegressor

ROWS, WIDTH = 6000, 150


def table(rng, rows=ROWS, width=WIDTH, density=0.02):
    x = sparse.random_array((rows, width), density=density, format="csr", rng=rng)
    return x, 5 + x @ rng.normal(size=width) + 0.1 * rng.normal(size=rows)


def error(found, wanted):
    return np.linalg.norm(found - wanted) / np.linalg.norm(wanted)


def hard(rng, case):
    x, y = table(rng)
    x = x.toarray()
    weights = 10 ** rng.uniform(-6, 6, ROWS) if case == "extreme weights" else np.ones(ROWS)
    if case == "years":
        x[:, 0] = rng.integers(2000, 2020, ROWS)
        x[:, 1] = 1e9 + rng.normal(size=ROWS)
    if case == "nearly dependent":
        x[:, :3] = x[:, 3:6] + [1e-2, 1e-3, 1e-4] * x[:, :3]
    if case == "scales":
        x *= 10 ** rng.uniform(-30, 30, WIDTH)
    if case == "exact":
        y = 1e6 + x @ np.arange(WIDTH)
    return x, y, weights


@pytest.mark.parametrize(
    "case", ["plain", "years", "nearly dependent", "scales", "extreme weights", "exact"]
)
def test_it_is_as_accurate_as_householder_qr(rng, case):
    x, y, weights = hard(rng, case)
    fit = bf.fit(sparse.csr_array(x), y, weights=weights)
    assert fit.internals.summary.reducers == {"sparse inputs"}
    centres = np.where(x.all(axis=0), x[0], 0)
    columns = np.column_stack([np.ones(ROWS), x - centres]) * np.sqrt(weights)[:, None]
    lengths = np.linalg.norm(columns, axis=0)
    rotation, factor = np.linalg.qr(columns / lengths)
    targets = (y - y[0]) * np.sqrt(weights)
    by_qr = wanted = np.linalg.solve(factor, rotation.T @ targets)
    unit = columns.astype(np.longdouble) / lengths
    for _ in range(2):  # Refinement in extra precision.
        slopes = (unit.T @ (targets - unit @ wanted)).astype(float)
        wanted = wanted + np.linalg.solve(factor, np.linalg.solve(factor.T, slopes))
    allowed = max(1e-11, 10 * error(by_qr[1:], wanted[1:]))
    assert error((fit.coef * lengths)[1:], wanted[1:]) < allowed
    if case != "exact":
        spreads = np.linalg.norm(np.linalg.inv(factor), axis=1) / lengths
        np.testing.assert_allclose(fit.stderr[1:], fit.sigma * spreads[1:], rtol=1e-10)
        assert fit.rss == pytest.approx(weights @ fit.residuals(x, y) ** 2, rel=1e-10)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"intercept": False},
        {"penalty": 0.5},
        {"penalty": "auto"},
        {"penalty": bf.Lasso(1e-3, 0.9)},
        {"penalty": bf.Lasso(l1_ratio=0.5)},
        {"cluster": np.arange(ROWS) % 300, "penalty": 1.0},
    ],
    ids=lambda options: str(options)[:50],
)
def test_indicators_empty_columns_and_missing_rows_give_the_dense_fit(rng, options):
    x, y = table(rng)
    indicators = sparse.eye_array(20).tocsr()[rng.integers(20, size=ROWS)]
    x = sparse.hstack([indicators, x, x[:, :2], sparse.csr_array((ROWS, 1))], format="csr")
    x.data[::900] = np.nan
    y = np.column_stack([y, y**2])
    weights = rng.integers(0, 9, ROWS)
    with warnings.catch_warnings(action="ignore"):
        fit, dense = (bf.fit(each, y, weights=weights, **options) for each in (x, x.toarray()))
    assert fit.internals.summary.reducers == {"sparse inputs"}
    assert (fit.n, fit.n_dropped, fit.rank) == (dense.n, dense.n_dropped, dense.rank)
    assert error(fit.coef, dense.coef) < (1e-7 if options.get("penalty") == "auto" else 1e-11)
    np.testing.assert_allclose(fit.stderr, dense.stderr, rtol=1e-6)
    wanted = dense.interval(x[:300].toarray(), weights=2)
    for each in (fit, dense):
        np.testing.assert_allclose(each.interval(x[:300], weights=2), wanted, rtol=1e-6)


@pytest.mark.parametrize("kind", ["array", "matrix"])
@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "lil", "dok", "bsr", "dia"])
def test_every_format(rng, layout, kind):
    x = rng.integers(0, 9, (30, 4)) * (rng.uniform(size=(30, 4)) < 0.5)
    y = rng.normal(size=30)
    given = getattr(sparse, f"{layout}_{kind}")(x)
    np.testing.assert_allclose(bf.fit(given, y).predict(given), bf.fit(x, y).predict(x))
    model = BasisRegressor().fit(given, y)
    np.testing.assert_allclose(model.predict(given, return_std=True)[0], bf.fit(x, y).predict(x))


def test_repeated_entries_add_up_and_the_users_matrix_is_not_changed(rng):
    x, y = table(rng)
    twice = sparse.csr_array((np.repeat(x.data, 2), np.repeat(x.indices, 2), 2 * x.indptr), x.shape)
    before = x.data.copy()
    weights = rng.uniform(1, 2, ROWS)
    fits = [bf.fit(each, y, weights=weights, intercept=False) for each in (x, twice)]
    np.testing.assert_allclose(fits[0].coef, 2 * fits[1].coef)
    assert twice.nnz == 2 * x.nnz
    np.testing.assert_array_equal(x.data, before)


@pytest.mark.parametrize(
    ("rows", "width", "density", "scale"),
    [(40, 300, 0.1, 1), (30_000, 30, 0.4, 1), (ROWS, WIDTH, 0.02, 1e-170)],
)
def test_wide_full_or_tiny_matrices_go_a_block_at_a_time(rng, rows, width, density, scale):
    x, y = table(rng, rows, width, density)
    options = {"penalty": 0.1} if rows < width else {}
    fit, dense = (bf.fit(scale * each, y, **options) for each in (x, x.toarray()))
    assert error(fit.predict(scale * x), dense.predict(scale * x.toarray())) < 1e-11


def test_it_is_never_made_dense(rng):
    x, y = table(rng, 150_000, 400, 0.005)
    tracemalloc.start()
    fit = BasisRegressor(penalty=bf.Lasso(1e-4)).fit(x, y).fit_
    fit.interval(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 150_000 * 400 / 4
    with pytest.raises(bf.BasisfitError, match="x is sparse"):
        bf.fit(x, y).lack_of_fit(x, y)


def test_other_calls_give_the_dense_answer(rng, tmp_path):
    x, y = table(rng, 400, 6, 0.3)
    basis = bf.Linear().on("x1", "x2", "x4")
    fit = bf.fit(x, y, basis, bounds=(-9, 9))
    bf.Accumulator(basis).update(x[:99], y[:99]).update(x[99:], y[99:]).solve().save(tmp_path / "f")
    np.testing.assert_allclose(bf.load(tmp_path / "f").predict(x), fit.predict(x))
    curved = bf.fit(x.toarray(), y, bf.Polynomial(2))
    for call in (
        lambda x: bf.fit(x, y).robust(x, y).stderr,
        lambda x: bf.fit(x, y, penalty=[0.01, 0.2, 1e4], criterion="loo").selection[0].score,
        lambda x: curved.diagnostics(x, y).studentized,
        lambda x: curved.derivative(x, "x1").value,
        lambda x: curved.mean(x).value,
        lambda x: fit.difference(x[:5], x[5:10]).value,
        lambda x: fit.noise_std(x),
    ):
        with warnings.catch_warnings(action="ignore"):
            np.testing.assert_allclose(call(x), call(x.toarray()))


def test_refusals_name_their_cause(rng):
    x, y = table(rng, 50, 4, 0.5)
    spoilt = x.copy()
    spoilt.data[0] = np.inf
    for cause, call in {
        "the limit is 10,000": lambda: bf.fit(sparse.coo_array((50, 10**8)), y),
        "would make it dense": lambda: bf.fit(x, y, bf.Polynomial(2)),
        "loss= cannot be combined with a sparse x": lambda: bf.fit(x, y, loss="huber"),
        "noise= cannot be combined with a sparse x": lambda: bf.fit(x, y, noise="varying"),
        "must be in memory": lambda: bf.fit(x, da.from_array(y)),
        "real numbers": lambda: bf.fit(1j * x, y),
        "is inf at row": lambda: bf.fit(x, y).predict(spoilt),
        "x has 3 columns": lambda: bf.fit(x, y).predict(x[:, :3]),
        "design matrix is dense": lambda: bf.fit(x, y).design(x),
    }.items():
        with pytest.raises(bf.BasisfitError, match=cause):
            call()
