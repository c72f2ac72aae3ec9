"""The command line."""

import csv
import json
import os
import signal
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from commands import run
from numpy.testing import assert_allclose
from reference import exact_fit, shared

import basisfit as bf
from basisfit.cli import main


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


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.csv").write_text("x,g,y\n0,a,1\n1,b,3.5\n2,a,5\n3,b,7\n4,a,9.5\n")
    run("fit", "-", "y ~ x + g", "--save", "m.json", stdin=(tmp_path / "a.csv").read_text())
    return tmp_path


def test_predict_writes_the_input_and_the_interval(folder):
    new = 'G;=note;x\na;=1+1;0,5\nb;-2;\nb;"+a;""b""";7\n'
    rows = list(
        csv.reader(run("predict", "m.json", "-", "--level", 0.8, stdin=new).stdout.splitlines())
    )
    assert [row[:3] for row in rows] == [
        ["G", "'=note", "x"],
        ["a", "'=1+1", "0.5"],
        ["b", "-2", ""],
        ["b", '\'+a;"b"', "7"],
    ]
    assert (rows[0][3:], rows[2][3:]) == (["prediction", "lower", "upper"], ["", "", ""])
    fit, data = bf.lm("y ~ x + g", "a.csv"), {"x": [0.5, 7], "g": ["a", "b"]}
    assert_allclose(
        np.array(rows[1::2])[:, 3:].astype(float).T, [fit.predict(data), *fit.interval(data, 0.8)]
    )


def test_predict_takes_a_model_of_arrays_with_several_targets(folder):
    bf.fit([0, 1, 2], {"u": [0, 1, 2], "v": [0, 2, 4]}).save("two.json")
    header, row = run("predict", "two.json", "-", stdin="x\n5\n").stdout.splitlines()
    assert header == "x,prediction_u,lower_u,upper_u,prediction_v,lower_v,upper_v"
    assert_allclose(np.array(row.split(","), float), [5, 5, 5, 5, 10, 10, 10])


def test_nothing_is_overwritten_or_half_written(folder, monkeypatch):
    monkeypatch.setattr("basisfit.io.text.chunks.CHUNK_BYTES", 20)
    (folder / "bad.csv").write_text("x,g\n" + "1,a\n" * 50 + "1,c\n")
    before = {path: path.read_bytes() for path in folder.iterdir()}
    for arguments in [
        ("fit", "a.csv", "y ~ x", "--save", "./a.csv"),
        ("fit", "a.csv", "y ~ x", "--save", "b.png", "--plot", "b.png"),
        ("fit", "a.csv", "y ~ x", "--save", "new.json", "--plot", "missing/b.png"),
        ("predict", "m.json", "a.csv", "-o", "a.csv"),
        ("predict", "m.json", "a.csv", "-o", "m.json"),
        ("predict", "m.json", "bad.csv", "-o", "out.csv"),
        ("predict", "m.json", "bad.csv"),
    ]:
        assert not run(*arguments, code=2).stdout
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_penalty_and_plot(folder):
    printed = run(
        "fit",
        "a.csv",
        "y ~ x",
        "--penalty",
        "auto",
        "--criterion",
        "loo",
        "--plot",
        "p.png",
        "--json",
    )
    assert (
        json.loads(printed.stdout)["coef"]
        == bf.lm("y ~ x", "a.csv", penalty="auto", criterion="loo").coef.tolist()
    )
    assert (folder / "p.png").read_bytes().startswith(b"\x89PNG")
    assert "--penalty" in run("fit", "a.csv", "y ~ x", "--penalty", "lots", code=2).stderr


def test_a_formula_is_chosen(rng, tmp_path):
    a, b, c = rng.uniform(size=(3, 400))
    group = rng.choice(["u", "v"], 400)
    y = np.sin(9 * a) + b + 3 * c**2 + (group == "u") + 0.1 * rng.normal(size=400)
    columns = {
        "Sample ID": rng.permutation(400),
        "name": [f"n{i}x" for i in range(400)],
        "a": a,
        "b b": b,
        "c": c,
    }
    pd.DataFrame(columns | {"twice": 2 * b, "one": 1, "y": y, "group": group}).to_csv(
        tmp_path / "a.csv"
    )
    result = run("fit", tmp_path / "a.csv")
    assert result.stdout.splitlines()[0] == "y ~ s(a) + `b b` + poly(c, 2) + group"
    assert "Left out Sample ID: it identifies rows" in result.stderr
    assert run("fit", tmp_path / "a.csv", "--target", "C").stdout.startswith("c ~ ")


def test_gaps_and_counters_do_not_mislead_the_choice(rng, tmp_path):
    x = rng.uniform(size=60)
    holes = {f"z{j}": np.where(rng.random(60) < 0.4, np.nan, rng.random(60)) for j in range(8)}
    columns = holes | {
        "price": [f"${i}.50" for i in range(60)],
        "x": x,
        "y": 2 * x + 0.01 * rng.normal(size=60),
    }
    pd.DataFrame(columns | {"sample": range(1, 61), "year": 2024}).to_csv(
        tmp_path / "a.csv", index=False
    )
    assert run("fit", tmp_path / "a.csv").stdout.startswith("y ~ x\n")


COMMAND = [sys.executable, "-m", "basisfit"]


@pytest.fixture
def job(tmp_path):
    (tmp_path / "a.csv").write_text("x,y\n0,1\n1,3.1\n2,5\n3,7.2\n")
    bf.lm("y ~ x", tmp_path / "a.csv").save(tmp_path / "m.json")
    return tmp_path


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a full device")
@pytest.mark.parametrize(
    "words",
    [
        "--help",
        "fit a.csv",
        "predict m.json a.csv",
        "diagnose m.json a.csv",
        "invert m.json 2",
        "export m.json",
    ],
)
def test_output_that_cannot_be_written_is_no_traceback(job, words):
    def ending(stdout):
        done = subprocess.run(
            COMMAND + words.split(), cwd=job, stdout=stdout, stderr=subprocess.PIPE
        )
        lines = done.stderr.decode().splitlines()
        return done.returncode, [line for line in lines if "rror" in line or "Exception" in line]

    with open("/dev/full", "wb") as full:
        assert ending(full) == (2, ["Error: Cannot write the output: No space left on device."])
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "wb") as closed:
        assert ending(closed) == (1, [])


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
def test_a_command_that_is_stopped_leaves_no_spool(tmp_path, name):
    with subprocess.Popen(
        [*COMMAND, "fit", "-"],
        env=os.environ | {"TMPDIR": str(tmp_path)},
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),
    ) as process:
        process.stdin.write(b"1,2\n" * 500_000)  # More than a pipe holds, so spooling has begun.
        process.stdin.flush()
        process.send_signal(signal.Signals[name])
        message = process.communicate(timeout=60)[1]
    assert process.returncode == 128 + signal.Signals[name]
    assert message.decode() == f"Error: Stopped by {name}.\n"
    assert not list(tmp_path.glob("basisfit*"))


def test_windows_does_not_expand_a_glob(job, monkeypatch):
    (job / "b.csv").write_text((job / "a.csv").read_text())
    monkeypatch.chdir(job)
    monkeypatch.setattr("click.core.os", SimpleNamespace(**vars(os) | {"name": "nt"}))
    monkeypatch.setattr(sys, "argv", ["basisfit", "predict", "m.json", "?.csv", "-o", "out.csv"])
    main(standalone_mode=False)
    assert len(pd.read_csv("out.csv")) == 8
