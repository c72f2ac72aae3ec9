"""Rows are paired as their labels say, or refused: pandas indexes, Dask shuffles and masks."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import basisfit as bf
from basisfit.sklearn import BasisRegressor

pytestmark = pytest.mark.filterwarnings("ignore:The best penalty")

N = 400
_rng = np.random.default_rng(3)
DATA = pd.DataFrame(
    {
        "x": _rng.normal(size=N),
        "z": _rng.normal(size=N),
        "w": _rng.uniform(0.2, 5, N),
        "k": _rng.integers(0, 20, N),
    }
).assign(y=lambda d: 1 + 2 * d.x + _rng.normal(size=N), exact=lambda d: 1 + 2 * d.x)
WEIGHTED = np.polyfit(DATA.x, DATA.y, 1, w=np.sqrt(DATA.w))[::-1]
INDEXES = {
    "range": DATA.index,
    "text": pd.Index([f"r{i}" for i in range(N)]),
    "dates": pd.date_range("2020-01-01", periods=N, tz="UTC"),
    "pairs": pd.MultiIndex.from_product([range(20), range(20)], names=["firm", "year"]),
}
CALLS = {
    "fit": lambda d, y, w, k: bf.fit(d.x, y, weights=w).coef,
    "frames": lambda d, y, w, k: (
        bf.fit(d[["x"]], y[:, None] if type(y) is np.ndarray else y.to_frame(), y_std=w).coef
    ),
    "dict": lambda d, y, w, k: bf.fit({"x": d.x, "w": w}, {"y": y}).coef,
    "lm": lambda d, y, w, k: bf.lm("y ~ x", d, weights=w).coef,
    "lm of a dict": lambda d, y, w, k: bf.lm("y ~ x + C(k)", {"x": d.x, "y": y, "k": k}).coef,
    "lm_by": lambda d, y, w, k: bf.lm_by("y ~ x", d, "k", y_std=w).coef,
    "update": lambda d, y, w, k: bf.Accumulator().update(d.x, y, w).solve().coef,
    "holdout": lambda d, y, w, k: (
        bf.fit(d.x, d.y, penalty=[1, 99], criterion=bf.Holdout(d.x, y, w))
        .selection.trials[0]
        .scores
    ),
    "residuals": lambda d, y, w, k: bf.fit(d.x, d.y).residuals(d.x, y),
    "interval": lambda d, y, w, k: bf.fit(d.x, d.y).interval(d.x, weights=w),
    "predictive": lambda d, y, w, k: bf.lm("y ~ x", d).predictive(d, y_std=w).std,
    "logpdf": lambda d, y, w, k: bf.fit(d.x, d.y).predictive(d.x).logpdf(y),
    "diagnostics": lambda d, y, w, k: bf.fit(d.x, d.y, weights=d.w).diagnostics(d.x, y, weights=w),
    "cluster": lambda d, y, w, k: bf.fit(d.x, d.y).robust(d.x, d.y, cluster=k).stderr,
    "lm cluster": lambda d, y, w, k: bf.lm("y ~ x", d).robust(d, cluster=k).stderr,
    "plot": lambda d, y, w, k: (
        bf.fit(d.x, d.y).plot("observed", x=d.x, y=y).axes[0].collections[0].get_offsets()
    ),
}


@pytest.mark.parametrize("index", INDEXES)
@pytest.mark.parametrize("call", CALLS)
def test_rows_are_paired_by_label(call, index):
    d = DATA.set_axis(INDEXES[index])
    expected = CALLS[call](d, d.y.to_numpy(), d.w.to_numpy(), d.k.to_numpy())
    assert_allclose(CALLS[call](d, d.y.sort_values(), d.w.sort_values(), d.k[::-1]), expected)


@pytest.mark.parametrize("call", CALLS)
def test_other_labels_are_refused(call):
    moved = DATA.set_axis(DATA.index + 1)
    with pytest.raises(bf.BasisfitError, match=r"different labels.*\.to_numpy\(\)"):
        CALLS[call](DATA, moved.y, moved.w, moved.k)


@pytest.mark.parametrize("first", INDEXES)
@pytest.mark.parametrize("second", INDEXES)
def test_indexes_of_different_types_are_refused(first, second):
    if first != second:
        with pytest.raises(bf.BasisfitError, match="to_numpy"):
            bf.fit(DATA.x.set_axis(INDEXES[first]), DATA.y.set_axis(INDEXES[second]))


def test_repeated_labels_pair_only_in_the_same_order():
    d = DATA.set_index("k")
    assert_allclose(bf.fit(d.x, d.y.copy(), weights=d.w).coef, WEIGHTED)
    with pytest.raises(bf.BasisfitError, match="repeat a label"):
        bf.fit(d.x, d.y.sort_values())


def test_levels_of_an_index_are_matched_by_name():
    d = DATA.set_axis(INDEXES["pairs"])
    assert_allclose(bf.fit(d.x, d.exact.swaplevel().sort_index()).coef, [1, 2])


def test_the_first_index_sets_the_order():
    fit = bf.fit(DATA.x.to_numpy(), DATA.y, weights=DATA.w.sort_values())
    assert_allclose(fit.coef, WEIGHTED)
    x = DATA.x.sort_values()
    assert_allclose(fit.residuals(x, DATA.y), DATA.y[x.index] - WEIGHTED[0] - WEIGHTED[1] * x)


def test_a_row_of_a_frame_is_read_by_name():
    fit = bf.fit(DATA[["x", "z"]], DATA.exact)
    assert_allclose(fit.predict(DATA[["z", "x"]].iloc[7]), [DATA.exact[7]])


def test_scikit_learn_pairs_by_position():
    y, w = (DATA[name].set_axis(DATA.index[::-1]) for name in "yw")
    for method in ("fit", "partial_fit"):
        assert_allclose(getattr(BasisRegressor(), method)(DATA[["x"]], y, w).fit_.coef, WEIGHTED)


def test_masks_of_any_type_drop_rows():
    hidden = [False, False, False, False, True]
    x = np.ma.array([1, 2, 3, 4, "?"], object, mask=hidden)
    y = [3.0, 5, 7, 9, 99]
    tables = {
        "y ~ x": x,
        "y ~ C(x)": np.ma.array(list("aabba"), mask=hidden),
        "y ~ x + 1": np.ma.array(np.arange(5).astype("datetime64[D]"), mask=hidden),
    }
    with pytest.warns(bf.BasisfitWarning):
        assert_allclose(bf.fit(x, y).coef, [1, 2])
        assert_allclose(
            bf.fit(list(np.ma.array(np.arange(1, 6), mask=hidden)[:, None]), y).coef, [1, 2]
        )
        assert [bf.lm(f, {"x": column, "y": y}).n for f, column in tables.items()] == [4, 4, 4]


def test_a_structured_array_has_named_columns():
    x = np.asarray(DATA[["x", "z"]].to_records(index=False)).view([("x", float), ("z", float)])
    fit = bf.fit(x, DATA.exact)
    assert list(fit.inputs) == ["x", "z"]
    assert_allclose(fit.predict(x[["z", "x"]]), DATA.exact)


_KEYS = dd.from_pandas(pd.DataFrame({"k": range(20), "other": 1.0}), 5)
SHUFFLES = {
    "set_index": lambda frame: frame.set_index("k"),
    "sort_values": lambda frame: frame.sort_values("k"),
    "shuffle": lambda frame: frame.shuffle("k"),
    "merge": lambda frame: frame.merge(_KEYS, on="k", broadcast=False),
}


@pytest.fixture(params=SHUFFLES)
def shuffled(request):
    return SHUFFLES[request.param](dd.from_pandas(DATA, 5))


def test_dask_arguments_share_a_shuffle(shuffled):
    x, y, w = shuffled[["x"]], shuffled["y"], shuffled["w"]
    assert_allclose(bf.fit(x, y, weights=w).coef, WEIGHTED)
    assert_allclose(bf.fit(x.values, y.to_dask_array(lengths=True), weights=w).coef, WEIGHTED)


def test_lazy_results_line_up_with_a_shuffled_frame(shuffled):
    m = shuffled
    fit, formula = bf.fit(DATA[["x"]], DATA.exact), bf.lm("exact ~ x", DATA)
    lined = m.assign(a=fit.predict(m), b=formula.predict(m), r=fit.residuals(m[["x"]], m.y))
    d = lined.compute()
    assert_allclose(d[["a", "b", "r"]].T, [d.exact, d.exact, d.y - d.exact], atol=1e-12)
    x, y = m[["x"]].values, m.exact.values
    inputs, mean, residuals = dask.compute(x, fit.predict(x), fit.residuals(x, y))
    assert_allclose(mean, 1 + 2 * inputs[:, 0])
    assert_allclose(residuals, 0, atol=1e-12)


def test_every_pass_sees_a_shuffle_in_one_order():
    m = dd.from_pandas(DATA, 5).shuffle("k")
    fits = (bf.lm("y ~ x", m, penalty=[1, 99], criterion=bf.KFold(3)) for _ in range(2))
    assert_allclose(*(fit.selection.trials[0].scores for fit in fits), rtol=1e-12)


def test_columns_of_parquet_files_are_cut_alike(tmp_path):
    dd.from_pandas(DATA, 8).to_parquet(tmp_path)
    m = dd.read_parquet(tmp_path, calculate_divisions=True)
    assert_allclose(bf.lm("y ~ x", m, weights="w").coef, WEIGHTED)
    assert_allclose(bf.fit(m[["x", "z", "w", "k"]], m.exact).coef, [1, 2, 0, 0, 0], atol=1e-12)


def test_arrays_that_were_sorted_apart_are_refused():
    x = dd.from_pandas(DATA, 7).sort_values("k").x.values
    y = dd.from_pandas(DATA, 3).sort_values("k").y.values
    with pytest.raises(bf.BasisfitError, match="shuffled x and y separately"):
        bf.fit(x, y)


def test_dask_indexes_are_paired_or_refused():
    m = dd.from_pandas(DATA, 4)
    assert_allclose(bf.fit(m.x, DATA.y.sort_values(), weights=DATA.w[::-1]).coef, WEIGHTED)
    assert_allclose(bf.fit(m.x, m.exact.map_partitions(pd.Series.sort_values)).coef, [1, 2])
    y = dd.from_pandas(DATA.exact.set_axis(DATA.index + 1), 3)
    with pytest.raises(bf.BasisfitError, match="to_dask_array"):
        bf.fit(m.x, y)
    assert_allclose(bf.fit(m.x.to_dask_array(), y.to_dask_array()).coef, [1, 2])
