"""Windows, against a fit of each one alone and against exact arithmetic."""

import io
import subprocess
import sys
from datetime import timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest
from commands import run
from hard_inputs import CASES, ROWS, answer
from numpy.testing import assert_allclose, assert_array_equal
from reference import dense_fit, scaled_error

import basisfit as bf
from basisfit.api.windows import reading, roller
from basisfit.summary.windows import runs

pytestmark = pytest.mark.filterwarnings("ignore::basisfit.BasisfitWarning")

DAY = np.timedelta64(1, "D")


@pytest.fixture(params=["arrays", "kernel"])
def route(request, monkeypatch):
    monkeypatch.setattr(reading, "repays_compiling", lambda *_: request.param == "kernel")


@pytest.fixture
def short_edges(monkeypatch):
    """So that windows of a few dozen rows count as long."""
    monkeypatch.setattr(runs, "WINDOW_EDGE_ROWS", 16)


def panel(count=240, seed=0):
    """Unsorted, with repeated times and missing values."""
    rng = np.random.default_rng(seed)
    x, z, noise = rng.normal(size=(3, count))
    table = {
        "g": rng.choice(["a", "b", "c"], count),
        "t": np.datetime64("2024-01-01", "us") + rng.integers(0, 100, count) * DAY,
        "x": x,
        "z": z + 50,
        "w": rng.uniform(0.2, 5, count),
        "y": 1 + 2 * x - z + noise,
        "v": x * z,
    }
    table["x"][rng.choice(count, 12)] = np.nan
    table["w"][rng.choice(count, 4)] = 0.0
    return table


def members(table, row, window, by, time):
    """A window by its definition, and whether it is full."""
    position = np.arange(len(table["y"]))
    clock = table[time] if time else position
    own = table[by] == table[by][row] if by else position >= 0
    if isinstance(window, int):
        own &= (clock < clock[row]) | ((clock == clock[row]) & (position <= row))
        rows = position[own][np.argsort(clock[own], kind="stable")]
        return rows[-window:], len(rows) >= window
    own &= clock <= clock[row]
    if window is None:
        return position[own], True
    inside = own & (clock > clock[row] - int(window[:-1]) * DAY)
    return position[inside], inside.sum() < own.sum()


def check_against_lm(rolling, formula, table, window, rows, **options):
    for row in rows:
        own = {name: column[row - window + 1 : row + 1] for name, column in table.items()}
        fit = bf.lm(formula, own, **options)
        assert_allclose(rolling.coef[row], fit.coef, rtol=1e-8, atol=1e-11)
        assert_allclose(rolling.stderr[row], fit.stderr, rtol=1e-9)
        assert_allclose(rolling.sigma[row], fit.sigma, rtol=1e-9)


@pytest.mark.parametrize("window", [25, "30d", None])
@pytest.mark.parametrize(("by", "time"), [(None, None), (None, "t"), ("g", "t")])
@pytest.mark.parametrize("long", [False, True])
def test_each_window_is_its_own_fit(window, by, time, long, route, request):
    if long:
        request.getfixturevalue("short_edges")
    table = panel()
    time = "t" if window == "30d" else time
    rolling = bf.lm_rolling("y + v ~ x + z", table, window, by, time, weights="w")
    design = np.column_stack([np.ones(240), table["x"], table["z"]])
    targets = np.column_stack([table["y"], table["v"]])
    for row in range(0, 240, 7):
        rows, full = members(table, row, window, by, time)
        rows = rows[~np.isnan(table["x"][rows]) & (table["w"][rows] > 0)]
        assert rolling.n[row] == len(rows)
        if not full or len(rows) < 3:
            assert np.isnan(rolling.coef[row]).all()
            assert rolling.flags[row] == ""
        elif len(rows) > 3:
            fit = dense_fit(design[rows], targets[rows], table["w"][rows])
            sigma = np.sqrt(fit[1] / (len(rows) - 3))
            assert scaled_error(rolling.coef[row], fit.coef, fit.lengths) < 1e-11
            assert_allclose(rolling.sigma[row], sigma, rtol=1e-9)
            assert_allclose(rolling.stderr[row], np.sqrt(fit[2].diagonal())[:, None] * sigma, 1e-9)


@pytest.mark.parametrize("name", CASES)
def test_hard_inputs_keep_their_digits(name, route):
    """Every full window of a table that repeats itself holds the same rows, in another order."""
    case = CASES[name]
    exact = answer(name)
    extra = 8 if len(exact.coef) > 12 else ROWS
    table = {key: np.resize(column, ROWS + extra) for key, column in case.table.items()}
    rolling = bf.lm_rolling(case.formula, table, ROWS, weights="w" if case.weighted else None)
    full = slice(ROWS - 1, None)
    errors = [scaled_error(coef, exact.coef, exact.lengths) for coef in rolling.coef[full]]
    assert max(errors) < exact.allowed
    assert not any(rolling.flags)
    unit_errors = rolling.stderr[full] / rolling.sigma[full, None]
    assert_allclose(unit_errors / exact.errors, 1, rtol=max(1e-8, 10 * exact.allowed))


@pytest.mark.parametrize("column", ["x", "y", "w"])
@pytest.mark.parametrize("size", [1e15, 1e140])
@pytest.mark.parametrize("formula", ["y ~ x", "y ~ poly(x, 2)"])
def test_a_spike_leaves_no_trace(column, size, formula, route):
    rng = np.random.default_rng(1)
    table = dict(zip("xy", rng.normal(size=(2, 200)), strict=True)) | {"w": np.ones(200)}
    calm = bf.lm_rolling(formula, table, 20, weights="w")
    table[column][[59, 107]] = size ** (0.5 if "poly" in formula else 1)  # 59 centres a run.
    spiked = bf.lm_rolling(formula, table, 20, weights="w")
    outside = np.r_[19:59, 79:107, 127:200]
    for name in ("coef", "stderr", "sigma"):
        assert_allclose(getattr(spiked, name)[outside], getattr(calm, name)[outside], 1e-12, 1e-14)


def test_a_spike_of_no_weight_does_not_set_the_centre(route):
    rng = np.random.default_rng(2)
    table = dict(zip("xy", rng.normal(size=(2, 90)), strict=True)) | {"w": np.ones(90)}
    table["y"][39] = 1e12
    table["w"][39] = 1e-30
    rolling = bf.lm_rolling("y ~ x", table, 20, weights="w")
    check_against_lm(rolling, "y ~ x", table, 20, range(39, 59, 3), weights="w")


@pytest.mark.parametrize("formula", ["y ~ poly(t, 3)", "y ~ t * x", "y ~ x", "y ~ 0 + x", "y ~ 1"])
def test_windows_far_from_the_centre(formula, route):
    rng = np.random.default_rng(3)
    steps = np.arange(3000.0)
    x = 1e5 * steps // 1000 * 1000 // 1e7 * 1e7 + rng.normal(size=3000)
    table = {"t": 1.7e9 + 60 * steps, "x": x, "y": 1e9 + 1e3 * steps + rng.normal(size=3000)}
    rolling = bf.lm_rolling(formula, table, 30)
    check_against_lm(rolling, formula, table, 30, range(40, 3000, 400))


def test_products_of_heavy_tailed_inputs():
    rng = np.random.default_rng(7)
    x, z, y = rng.normal(size=(3, 200))
    table = {"x": np.exp(3 * x), "z": z, "y": y}
    rolling = bf.lm_rolling("y ~ poly(x, 3) * z", table, 40)
    for row in range(39, 200, 4):
        own = {name: column[row - 39 : row + 1] for name, column in table.items()}
        fit = bf.lm("y ~ poly(x, 3) * z", own)
        lengths = np.linalg.norm(fit.design(own), axis=0)
        assert scaled_error(rolling.coef[row], fit.coef, lengths) < 1e-11


@pytest.mark.parametrize("scale", [1e-170, 1e160])
def test_units_whose_squares_are_out_of_range(scale, route):
    x, y = np.random.default_rng(4).normal(size=(2, 30))
    usual = bf.lm_rolling("y ~ x", {"x": x, "y": y}, 10)
    scaled = bf.lm_rolling("y ~ x", {"x": x * scale, "y": y}, 10)
    assert_allclose(scaled.coef * [1, scale], usual.coef, rtol=1e-10)
    assert_allclose(scaled.stderr * [1, scale], usual.stderr, rtol=1e-10)


@pytest.mark.parametrize("formula", ["y ~ x + g", "y ~ x * g", "y ~ x + z", "y ~ poly(x, 2)"])
def test_degenerate_windows_are_as_groups(formula, route):
    rng = np.random.default_rng(5)
    x, z, y = rng.normal(size=(3, 100))
    x[20:35] = 3.0
    z[50:70] = 2 * x[50:70] + 1
    x[80:95] = np.nan
    table = {"x": x, "z": z, "y": y, "g": np.repeat(list("abcab"), 20)}
    with pytest.warns(bf.BasisfitWarning, match="whole fit in .* windows"):
        rolling = bf.lm_rolling(formula, table, 10)
    rows = np.arange(9, 100)[:, None] - np.arange(10)
    copies = {name: column[rows.ravel()] for name, column in table.items()}
    fits = bf.lm_by(formula, copies | {"end": np.repeat(rows[:, 0], 10)}, "end")
    assert rolling.flags[9:] == fits.flags
    assert_array_equal(rolling.n[9:], fits.n)
    for name in ("coef", "stderr", "sigma"):
        assert_allclose(getattr(rolling, name)[9:], getattr(fits, name), rtol=1e-7, atol=1e-9)


def test_known_noise(route):
    table = panel()
    table["w"] += 0.1
    rolling = bf.lm_rolling("y ~ x", table, 12, y_std="w")
    check_against_lm(rolling, "y ~ x", table, 12, [11, 100, 239], y_std="w")


@pytest.mark.parametrize(
    ("window", "theirs"),
    [("36h", "36h"), ("1d 12h", "36h"), (timedelta(days=2), "2d"), ("1mo", "1mo"), ("1y", "1y")],
)
def test_spans_hold_the_rows_that_polars_finds(window, theirs):
    days = np.sort(np.random.default_rng(6).integers(0, 900, 1500))
    table = pl.DataFrame({"t": np.datetime64("2023-01-01", "us") + days * DAY, "y": days * 1.0})
    counts = table.rolling("t", period=theirs).agg(pl.len())["len"]
    assert_array_equal(bf.lm_rolling("y ~ 1", table, window, time="t").n, counts)


def test_a_span_of_numbers_and_of_nanoseconds():
    steps = np.arange(50)
    for times, window in [(steps * 0.1, "0.3i"), (np.datetime64("2024", "ns") + steps, "3ns")]:
        rolling = bf.lm_rolling("y ~ .", {"t": times, "y": steps}, window, time="t")
        assert rolling.names == ["Intercept"]
        assert_allclose(rolling.coef[3:, 0], steps[3:] - 1)


def test_rows_without_a_group_or_a_time():
    table = pl.DataFrame({"g": [1, None, 1, 1, 1], "t": [1, 2, None, 4, 3], "y": [1, 2, 3, 4, 6]})
    with pytest.warns(bf.BasisfitWarning, match="Dropped 2 rows"):
        rolling = bf.lm_rolling("y ~ 1", table, 2, "g", "t")
    assert_allclose(rolling.coef[:, 0], [np.nan, np.nan, np.nan, 5, 3.5])
    assert rolling.table()["g"].to_list() == [1, None, 1, 1, 1]
    with pytest.raises(bf.BasisfitError, match="group is missing at"):
        bf.lm_rolling("y ~ 1", table, 2, "g", "t", missing="raise")
    with pytest.warns(bf.BasisfitWarning, match="too few to fill"):
        bf.lm_rolling("y ~ 1", table, 9)


def test_the_table_and_its_display():
    table = pd.DataFrame(panel(), index=np.arange(240)[::-1])
    rolling = bf.lm_rolling("y + v ~ x", table, 20, by="g", time="t")
    frame = rolling.table()
    assert frame.index.equals(table.index)
    assert list(frame)[:5] == ["g", "t", "n", "coef_Intercept_y", "coef_x_y"]
    assert_array_equal(frame[["g", "t"]], table[["g", "t"]])
    assert_array_equal(frame["stderr_x_v"], rolling.stderr[:, 1, 1])
    for text in (repr(rolling), rolling._repr_html_()):
        assert "in windows of 20 rows, for each g" in text
        assert f"{rolling.sigma[-1, 0]:.7g}" in text


def test_files_and_dask_give_the_answer_in_memory(tmp_path):
    import dask.dataframe as dd

    table = pl.DataFrame(panel())
    for number, part in enumerate(table.iter_slices(70)):
        part.write_parquet(tmp_path / f"{number}.parquet")
    call = {"formula": "y ~ spline(x, 4)", "window": "60d", "by": "g", "time": "t"}
    expected = bf.lm_rolling(data=table, **call)
    for data in (tmp_path, dd.from_pandas(pd.DataFrame(panel()), npartitions=3)):
        rolling = bf.lm_rolling(data=data, **call)
        assert_allclose(rolling.coef, expected.coef, rtol=1e-9)
        assert rolling.flags == expected.flags


@pytest.mark.parametrize("window", [15, "20d", None])
@pytest.mark.parametrize("order", [["t"], ["g", "t"], []])
@pytest.mark.usefixtures("short_edges")
def test_the_command_streams_rows_that_are_in_order(window, order, tmp_path, monkeypatch):
    table = pl.DataFrame(panel())
    table = table.sort(order) if order else table
    table.write_csv(path := tmp_path / "panel.csv")
    expected = bf.lm_rolling("y ~ x", table, window, "g", "t").table()
    monkeypatch.setattr(roller, "_STREAMED_ENTRIES", 40)
    kept = []
    advance = roller._Roller.advance

    def noting(self, new, *, last):
        kept.append(self.kept + len(new.x))
        return advance(self, new, last=last)

    monkeypatch.setattr(roller._Roller, "advance", noting)
    result = run("fit", path, "y ~ x", "--window", window or "expanding", "--by=g", "--time=t")
    written = pl.read_csv(io.StringIO(result.stdout), infer_schema_length=None)
    assert written.columns == expected.columns
    assert written["g"].equals(expected["g"])
    assert_allclose(written[:, 2:-1].to_numpy(), expected[:, 2:-1].to_numpy(), rtol=1e-9)
    assert (max(kept) < 200) == bool(order)
    assert "Dropped" in result.stderr


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"window": 0}, "window is 0"),
        ({"window": 2.5}, "window is 2.5"),
        ({"window": True}, "window is True"),
        ({"window": "3 days ago"}, "The units are"),
        ({"window": "3M", "time": "t"}, "The units are"),
        ({"window": 1}, "fewer rows than the 2"),
        ({"window": "30d"}, "time="),
        ({"window": "30d", "time": "z"}, "holds numbers"),
        ({"window": "30i", "time": "t"}, "holds dates"),
        ({"time": "g"}, "'g'"),
        ({"time": "tt"}, "no column 'tt'"),
        ({"formula": "y ~ s(x)"}, "A smooth"),
        ({"formula": "y ~ poly(x, auto)"}, '"auto" size'),
        ({"formula": "y ~ spline(x, 300)"}, "at most 200"),
        ({"formula": 'y ~ poly(x, 2, shape="increasing")'}, "shape= cannot"),
        ({"formula": "y ~ x | g"}, "fixed effects"),
        ({"through": [(0, 0)]}, "through= cannot"),
        ({"penalty": bf.Lasso()}, "penalty= cannot"),
        ({"penalty": 1.0}, "penalty= cannot"),
        ({"noise": "ar1"}, "noise= cannot"),
        ({"loss": "huber"}, "loss= cannot"),
        ({"cluster": "g"}, "cluster= cannot"),
        ({"y_cov": np.eye(240)}, "y_cov= cannot"),
        ({"widow": 3}, "no option 'widow'"),
        ({"missing": "raise"}, "'x' is nan"),
        ({"data": {"x": [np.nan], "y": [1.0]}}, "no rows"),
    ],
)
def test_refusals(change, message):
    with pytest.raises(bf.BasisfitError, match=message):
        bf.lm_rolling(**{"formula": "y ~ x", "data": panel(), "window": 20} | change)


@pytest.mark.parametrize("flag", ["--json", "--anova", "--save=m.json", "--lags=2", "--penalty=1"])
def test_the_command_refuses_by_name(flag):
    result = run("fit", "-", "y ~ x", "--window=3", flag, stdin="x,y\n1,2\n", code=2)
    assert flag.partition("=")[0][2:] in result.stderr


def test_a_small_job_does_not_load_numba():
    program = (
        "import sys, numpy as np, basisfit as bf; x = np.arange(20000.0);"
        "[bf.lm_rolling('y ~ x', {'x': x, 'y': np.sin(x)}, w) for w in (50, None)];"
        "assert not {'numba', 'scipy.stats'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
