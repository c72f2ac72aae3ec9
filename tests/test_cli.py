"""The command line."""

import json

import numpy as np
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose
from reference import exact_fit, shared

from basisfit.cli import main


def run(*arguments, stdin=None, code=0):
    result = CliRunner().invoke(
        main, list(map(str, arguments)), input=stdin, catch_exceptions=False
    )
    assert result.exit_code == code, result.output
    return result


def test_the_thermocouple_table():
    path, formula = shared("real/type_k_long.csv"), "emf_mV ~ poly(temp_C, 9)"
    coef, rss, errors = exact_fit(*np.loadtxt(path, delimiter=",", skiprows=1).T, 9)
    printed = json.loads(run("fit", path, formula, "--json").stdout)
    assert_allclose(printed["coef"], coef, rtol=1e-13)
    assert_allclose(printed["stderr"], errors * np.sqrt(rss / 1633), rtol=1e-12)
    assert [printed[key] for key in ("formula", "n", "n_dropped", "rank")] == [formula, 1643, 0, 10]
    row = next(
        line for line in run("fit", path, formula).stdout.splitlines() if line.startswith("temp_C ")
    )
    assert row.split()[:3] == ["temp_C", "0.0388505", "1.49e-05"]


def test_json_has_null_for_nan_and_warnings_go_elsewhere(tmp_path):
    (path := tmp_path / "a.csv").write_text("x,y\n0,1\n1,3\n2,\n")
    result = run("fit", path, "y ~ x", "--json")
    assert json.loads(result.stdout)["stderr"] == [None, None]
    assert "Warning: Dropped 1 row" in result.stderr


@pytest.mark.parametrize(
    ("name", "formula", "message"),
    [
        ("a.csv", "y ~ z", "no column 'z'"),
        ("a.csv", "y ~ (", "ends too soon"),
        ("b.csv", "y ~ x", "no file"),
    ],
)
def test_bad_input_exits_2(tmp_path, name, formula, message):
    (tmp_path / "a.csv").write_text("x,y\n0,1\n1,3\n")
    result = run("fit", tmp_path / name, formula, code=2)
    assert message in result.stderr
    assert not result.stdout
