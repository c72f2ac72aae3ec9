"""The formula that is chosen for a table that came without one."""

import re

import numpy as np
import pandas as pd
import pytest
from commands import run

from basisfit.api.suggestion import suggest
from basisfit.api.tables import Request, fit_table
from basisfit.errors import BasisfitError


def chosen(columns, target=None):
    request = Request.of({})
    table = request.open(None, pd.DataFrame(columns))
    formula, request, remarks = suggest(table, target, request)
    return formula, "\n".join(remarks), fit_table(formula, table, request)


@pytest.fixture
def plain(rng):
    a, b = rng.normal(size=(2, 120))
    return {"a": a, "b": b, "wage": (20 + 2 * a - b + rng.normal(size=120)).round(2)}


@pytest.mark.parametrize(
    "last",
    [
        {"subject": np.arange(120) % 7},
        {"PatientID": np.arange(120) * 7 % 120},
        {"year": 1990 + np.arange(120) % 11},
        {"series": np.arange(120) // 17},
        {"prof": np.r_[np.arange(30), np.arange(90) ** 2 % 30]},
        {"dose": np.tile([1, 3, 10, 30], 30)},
        {"died": np.arange(120) % 7 // 6},
    ],
    ids=lambda last: next(iter(last)),
)
def test_the_target_is_a_measurement(plain, last):
    assert chosen(plain | last)[0].startswith("wage ~ a + b")


def test_a_square_is_no_target(plain, rng):
    more = {"c": rng.normal(size=120)} | plain | {"asq": plain["a"] ** 2}
    assert chosen(more)[0].startswith("wage ~")


@pytest.mark.parametrize(
    "restated",
    [
        lambda y: {"lwage": np.log(y).round(4)},
        lambda y: {"euros": (0.87 * y).round(2)},
        lambda y: {"rate": 1 / y},
        lambda y: {"wage_reported": y + 0.1 * np.cos(np.arange(120))},
        lambda y: {"band": np.where(y > 20, "high", "low")},
        lambda y: {"quartile": pd.qcut(y, 4, labels=False)},
        lambda y: {"basic": y - (bonus := np.arange(120) * 37 % 50 / 10), "bonus": bonus},
        lambda y: {"hours": (hours := 20.5 + np.arange(120) * 37 % 50), "pay": y * hours},
    ],
)
def test_what_restates_the_target_is_left_out(plain, restated):
    extra = restated(plain["wage"])
    formula, remarks, _ = chosen(extra | plain)
    assert formula == "wage ~ a + b"
    assert all(f"Left out {name}" in remarks for name in extra)


@pytest.mark.parametrize("noise", [0, 1e-4, 0.05])
def test_a_calibration_keeps_its_standards(rng, noise):
    conc = np.repeat([1, 2, 5, 10, 20, 50, 100], 4)
    columns = {"temp": rng.normal(20, 1, 28), "conc": conc}
    formula = chosen(columns | {"signal": 0.3 + 2.1 * conc + rng.normal(0, noise, 28)}, "signal")[0]
    assert "conc" in formula


def test_a_calibration_keeps_them_beside_the_order_of_its_runs(rng):
    conc = np.repeat(np.arange(1, 11), 3)
    columns = {"minutes": np.arange(30) + rng.random(30), "conc": conc}
    assert "conc" in chosen(columns | {"y": (2.1 * conc + rng.normal(0, 0.01, 30)).round(3)})[0]


@pytest.mark.parametrize(("rows", "width"), [(5, 3), (8, 7), (12, 30), (30, 28)])
def test_degrees_of_freedom_are_left(rng, rows, width):
    x = rng.normal(size=(rows, width))
    columns = {f"x{j}": x[:, j] for j in range(width)}
    formula, _, fit = chosen(columns | {"y": 9 * x[:, -1] + rng.normal(size=rows)})
    assert f"x{width - 1}" in formula
    assert fit.dof >= max(3, rows / 3)


def test_numbers_that_name_groups_are_a_category(rng):
    tree = np.arange(200) // 10
    x = rng.normal(size=200)
    y = x + np.tile([2, -1, 1, -2], 5)[tree] + rng.normal(0, 0.3, 200)
    assert chosen({"tree": tree, "x": x, "y": y})[0] == "y ~ C(tree) + x"


@pytest.mark.parametrize(
    ("step", "rows", "periods"),
    [
        ("h", 600, ["1d"]),
        ("h", 1500, ["1d", "7d"]),
        ("D", 200, ["7d"]),
        ("B", 300, ["7d"]),
        ("D", 1200, ["1y"]),
        ("MS", 72, ["1y"]),
        ("D", 1200, []),
    ],
)
def test_seasons_are_found(rng, step, rows, periods):
    dates = pd.date_range("2015-01-01", periods=rows, freq=step)
    days = (dates - dates[0]) / pd.Timedelta("1D")
    lengths = {"1d": 1, "7d": 7, "1y": 365.25}
    y = np.arange(rows) / rows + rng.normal(0, 0.3, rows)
    y = y + sum(np.sin(2 * np.pi * days / lengths[period] + 1) for period in periods)
    formula = chosen({"date": dates, "y": y})[0]
    assert [period for period in lengths if f'"{period}"' in formula] == periods


def test_a_random_walk_has_no_season():
    dates = pd.date_range("2015-01-01", periods=400, freq="3D")
    for seed in range(6):
        y = np.random.default_rng(seed).normal(size=400).cumsum()
        request = Request.of({})
        table = request.open(None, pd.DataFrame({"date": dates, "y": y}))
        assert "fourier" not in suggest(table, None, request).formula


def test_a_logarithm_is_advised_only_where_it_fits_far_better(plain):
    assert "logarithm" not in chosen(plain)[1]
    grown = plain | {"wage": np.exp(plain["wage"] / 3)}
    assert "fits far better. Try: log(wage) ~" in chosen(grown)[1]


def test_one_curve_among_many_inputs(rng):
    x = rng.normal(size=(1000, 60))
    y = x.sum(axis=1) * 0.3 + x[:, 41] ** 2 + rng.normal(size=1000)
    formula = chosen({f"x{j}": x[:, j] for j in range(60)} | {"y": y})[0]
    assert [term for term in formula.split(" + ") if "(" in term] == ["poly(x41, 2)"]


def test_a_column_that_is_constant_in_the_first_file_is_kept(rng, tmp_path):
    for part in range(3):
        x = rng.normal(size=50)
        y = x + 3 * part + rng.normal(size=50)
        pd.DataFrame({"g": "abc"[part], "x": x, "y": y}).to_csv(
            tmp_path / f"{part}.csv", index=False
        )
    request = Request.of({})
    table = request.open(None, str(tmp_path / "*.csv"))
    assert suggest(table, None, request).formula == "y ~ g + x"


def panel(rng, count):
    subject = np.repeat(np.arange(1, count + 1), 4)
    arm = np.array(["drug", "placebo"])[subject % 2]
    x = rng.normal(size=len(subject))
    y = x + (arm == "drug") + rng.normal(0, 2, count + 1)[subject] + rng.normal(size=len(x))
    return {"subject": subject, "arm": arm, "x": x, "y": y}


@pytest.mark.parametrize("count", [30, 150])
def test_the_subjects_of_a_panel_get_random_intercepts(rng, count):
    columns = panel(rng, count)
    formula, remarks, fit = chosen(columns)
    assert formula == "y ~ arm + x + (1 | subject)"
    assert "Left out" not in remarks
    means = pd.DataFrame(columns).eval("left = y - x").groupby(["arm", "subject"]).left.mean()
    two_sample = np.sqrt(means.groupby("arm").var().sum() / (count / 2))
    assert fit.stderr[1] == pytest.approx(two_sample, rel=0.05)


@pytest.mark.parametrize("option", [["--loss", "mm"], ["--robust", "hc3"], ["--noise", "varying"]])
def test_options_that_exclude_random_intercepts_still_work(rng, tmp_path, option):
    pd.DataFrame(panel(rng, 150)).to_csv(tmp_path / "panel.csv", index=False)
    result = run("fit", str(tmp_path / "panel.csv"), *option)
    assert "Left out subject: it has too many levels" in result.output
    assert "y ~ arm + x\n" in result.output


def test_numbered_runs_are_levels_but_sizes_of_lots_are_numbers(rng):
    run_number = np.arange(120) // 10 + 1
    lot = rng.integers(3, 40, 120) * 50
    y = np.sin(run_number / 2) + lot / 500 + rng.normal(0, 0.2, 120)
    assert chosen({"Run": run_number, "lot": lot, "y": y})[0] == "y ~ C(Run) + lot"


def test_a_label_that_fixes_the_target_is_left_out(rng):
    patient = np.arange(60) // 3
    columns = {"patient": patient, "x": rng.normal(size=60), "age": rng.normal(50, 9, 20)[patient]}
    assert chosen(columns, "age")[0] == "age ~ x"


def test_a_rounded_copy_of_an_input_is_left_out_unless_the_gap_matters(plain, rng):
    gap = rng.normal(0, 0.002, 120)
    assert (
        "copy: it restates a" in chosen({"a": plain["a"], "copy": 24 - plain["a"] + gap} | plain)[1]
    )
    led = plain | {"wage": plain["wage"] + 2000 * gap}
    assert "copy" in chosen({"a": plain["a"], "copy": plain["a"] + gap} | led)[0]


def test_a_power_law_is_advised_in_both_logarithms(rng):
    body = np.exp(rng.normal(0, 3, 80))
    brain = body**0.75 * np.exp(rng.normal(0, 0.5, 80))
    assert re.search(
        r"Try: log\(brain\) ~ (s\()?log\(body\)", chosen({"body": body, "brain": brain})[1]
    )


def test_a_column_of_numbers_and_words_is_left_out_unless_it_may_be_the_target(plain, tmp_path):
    mixed = {"cylinders": [*(np.arange(119) % 5 + 3.5), "rotary"]}
    path = str(tmp_path / "cars.csv")
    pd.DataFrame(mixed | plain).to_csv(path, index=False)
    assert "Left out cylinders: it holds numbers, but has 'rotary'" in run("fit", path).output
    pd.DataFrame(plain | mixed | {"make": "x"}).to_csv(path, index=False)
    with pytest.raises(BasisfitError, match="rotary"):
        suggest(Request.of({}).open(None, path), None, Request.of({}))


def test_a_second_name_for_the_subjects_is_left_out(rng):
    columns = panel(rng, 30)
    formula, remarks, _ = chosen({"patient": [f"p{n}" for n in columns["subject"]]} | columns)
    assert formula == "y ~ arm + x + (1 | patient)"
    assert "Left out subject: it restates patient" in remarks


def test_weekdays_are_not_random_beside_a_flag_for_the_weekend(rng):
    day = np.arange(140) % 7
    names = np.array(["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"])[day]
    y = day**2 / 9 + rng.normal(size=140)
    assert chosen({"wday": names, "weekend": (day > 4) * 1, "y": y})[0] == "y ~ wday"
