"""Equations for reading, and exported inverses, which are compiled and run."""

import re
import shutil
import subprocess

import numpy as np
import pytest
from commands import run
from numpy.testing import assert_allclose
from reference import require

import basisfit as bf

X = np.repeat(np.geomspace(0.5, 100, 12), 4)
NOISE = np.random.default_rng(3).normal(0, 0.01, len(X))
DATA = {
    "x": X,
    "y": 500 * X / (80 + X) * (1 + NOISE),
    "falls": 3 - np.log(X) + NOISE,
    "hump": -((X - 40) ** 2) + NOISE,
    "step": np.tanh(X / 5 - 4) + NOISE,
    "g": np.resize(['a"*/', "b"], len(X)),
    "run": np.resize([1, 1, 2, 2], len(X)),
    "t": np.resize([20.0, 21, 25], len(X)),
}
CASES = {
    "y ~ x": {},
    "falls ~ x + C(run)": {"given": {"run": 2}},
    "y ~ poly(x, 3)": {},
    "falls ~ log(x)": {},
    "y ~ s(log(x))": {},
    "y ~ poly(x, 3) + g + t": {"given": {"g": 'a"*/', "t": 22}},
    "log(y) ~ poly(log(x), 2)": {"original": True},
    "I(1/y) ~ I(1/x)": {"original": True},
    "hump ~ poly(x, 2)": {"within": (45, 120)},
    "falls + y ~ poly(x, 3)": {"target": "y"},
}


def in_python(code, readings, folder):
    namespace = {}
    exec(code, namespace)
    assert np.ndim(namespace["invert"](readings[0])) == 0
    return namespace["invert"](readings)


def in_c(code, readings, folder):
    require("gcc", shutil.which("gcc"))
    main = 'int main(void) { double y; while (scanf("%lf", &y) == 1) printf("%.17g ", invert(y)); }'
    flags = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"]
    source = f"{code}\n#include <stdio.h>\n{main}\n".encode()
    subprocess.run(["gcc", *flags, "-xc", "-", "-o", folder / "a", "-lm"], input=source, check=True)
    text = " ".join(map(repr, readings.tolist())).encode()
    done = subprocess.run([folder / "a"], input=text, capture_output=True, check=True)
    return np.array(done.stdout.split(), float)


RUNNERS = {"python": in_python, "c": in_c}


@pytest.mark.parametrize("style", RUNNERS)
@pytest.mark.parametrize("formula", CASES)
def test_the_inverse_undoes_predict_and_is_nan_outside(formula, style, tmp_path):
    options = CASES[formula]
    fit = bf.lm(formula, DATA)
    low, high = options.get("within", (0.5, 100))
    x = np.array([*np.geomspace(low, high, 30), 0.999 * low, 1.001 * high, np.nan])
    with pytest.warns() if "within" in options else np.errstate():
        readings = fit.predict({"x": x, **options.get("given", {})}, original="original" in options)
    readings = readings.reshape(len(x), -1)[:, -1]
    found = RUNNERS[style](fit.equation(style, inverse=True, **options), readings, tmp_path)
    assert_allclose(found, [*x[:30], np.nan, np.nan, np.nan], rtol=1e-11)


@pytest.mark.parametrize("style", RUNNERS)
def test_a_curve_that_is_held_monotone_may_pause(style, tmp_path):
    fit = bf.lm('step ~ spline(log(x), 8, shape="increasing")', DATA)
    readings = fit.predict({"x": X})
    found = RUNNERS[style](fit.equation(style, inverse=True), readings, tmp_path)
    assert_allclose(fit.predict({"x": found}), readings, atol=1e-8)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("hump ~ poly(x, 2)", {}, "not monotone: it turns at x = (40|39.9).*within"),
        ("y ~ log(x)", {"within": (-1, 5)}, "no value at x = -1"),
        ("y ~ I(0 * x) + t", {"given": {"t": 20}}, "flat|cannot be told"),
        ("y ~ x + g", {}, "depends on 'g' too"),
        ("y + falls ~ x", {}, "target is None"),
        ("y ~ x", {"style": "excel"}, "'c' or 'python'"),
        ("y ~ x", {"inverse": False, "within": (1, 2)}, "Add inverse=True"),
    ],
)
@pytest.mark.filterwarnings("ignore::basisfit.BasisfitWarning")
def test_refusals(formula, options, message):
    with pytest.raises(bf.BasisfitError, match=message):
        bf.lm(formula, DATA).equation(**{"style": "c", "inverse": True} | options)


def test_the_command(tmp_path):
    fit = bf.lm("log(y) ~ log(x) + C(run)", DATA)
    fit.save(model := tmp_path / "m.json")
    flags = ["--inverse", "--given", "run=2", "--within", 0.1, 200, "--original"]
    result = run("export", model, "--style", "c", *flags)
    options = {"given": {"run": 2}, "within": (0.1, 200), "original": True}
    assert result.stdout == fit.equation("c", inverse=True, **options) + "\n"
    assert "give values from 0.1 to 200" in result.stdout
    assert "NaN outside" in result.stderr
    assert run("export", model, "--exact").stdout == fit.equation(exact=True) + "\n"


def as_read(text, data):
    code = re.sub(r"\[(\w+) = (.*?)\]", r"(\1 == \2)", text.partition(" = ")[2])
    code = re.split(r"\n(?! )", code)[0].replace("^", "**")
    return eval(f"({code})", {"log": np.log, **data})


@pytest.mark.parametrize("weights", [None, "1/x^2"])
@pytest.mark.parametrize(
    "terms", ["x", "poly(x, 5)", "poly(x, t, 2)", "poly(log(x), 3)", "x * C(run)", "x^2 + x - 1"]
)
def test_rounding_for_reading_is_far_below_the_standard_error(terms, weights, tmp_path):
    fit = bf.lm(f"y ~ {terms}", DATA, weights=weights)
    text = fit.equation()
    mean = fit.mean(DATA)
    assert (np.abs(as_read(text, DATA) - mean.value) <= 0.01 * mean.stderr).all()
    assert "(x - " not in text
    assert max(len(digits.strip("0.")) for digits in re.findall(r"[\d.]+", text)) <= 10
    assert_allclose(as_read(fit.equation(exact=True), DATA), mean.value, rtol=1e-11)
    fit.save(tmp_path / "m.json")
    assert bf.load(tmp_path / "m.json").equation() == text


def test_exact_fits_read_exactly_and_years_stay_centred():
    x = np.arange(10.0)
    assert bf.fit(x, 1 - 2.5 * x**2, bf.Polynomial(2)).equation() == "y = 1 - 2.5 * x^2"
    assert bf.fit([0, 3], [0, 1]).equation().startswith("y = 0.333333333333")
    years = bf.fit(2000 + x, np.cos(x), bf.Polynomial(3))
    assert years.equation() == years.equation(exact=True)
