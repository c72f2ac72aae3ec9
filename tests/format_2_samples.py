"""The models behind tests/format_2, on synthetic data. Running this file adds any that has no sample.

A sample is never written again: it stands for the files that users have saved.
"""

import json
import warnings
from pathlib import Path

import numpy as np

import basisfit as bf

FOLDER = Path(__file__).with_name("format_2")
EXPECTED = FOLDER / "expected.json"


def table(count):
    i = np.arange(count)
    noise = np.sin(i * i * 1.7) + np.cos(i * i * 0.3 + 1)
    a = 1 + 9 * i / count
    b = np.cos(i * 2.4)
    curve = 5 + np.sqrt(a) + np.sin(a)
    return {
        "a": a,
        "b": b,
        "c": np.round(a * 2) / 2,
        "g": np.resize(["north", 'say "hi"', "south"], count),
        "k": i * 7 % 5,
        "level": i % 60,
        "day": np.datetime64("2024-01-01T00") + 31 * i,
        "sd": 0.02 * a,
        "y": curve + 0.3 * b + 0.2 * (i * 7 % 5) + 0.2 * (i % 3) + 0.1 * noise,
        "plain": curve + 0.1 * noise,
        "uneven": curve + 0.02 * a * noise,
        "bumpy": curve + (0.03 + 0.3 * np.exp(-((a - 5) ** 2))) * noise,
        "serial": curve + 0.05 * np.convolve(noise, 0.6 ** np.arange(9))[:count] * a**0.7,
        "peak": np.exp(-(((a - 5) / 0.15) ** 2)) + 0.02 * noise,
        "by_level": 9 * a + noise * 3.0 ** (i % 3),
        "wild": curve + 0.1 * noise + 4 * (i % 17 == 0),
    }


DATA = table(240)
NEW = {name: column[7::47] for name, column in DATA.items()}
NUMBERS = {name: DATA[name] for name in "ab"}
WIDE = np.sin(np.outer(np.arange(1, 7), np.arange(1, 1001)) ** 1.5)


def lm(formula, **options):
    return lambda: bf.lm(formula, DATA, **options)


def lm_by(formula, **options):
    return lambda: bf.lm_by(formula, DATA, "g", **options)


MODELS = {
    # Terms
    "dependent": lm("y + plain ~ a + I(2*a)"),
    "polynomial": lm("y ~ poly(a, auto) + b^2"),
    "gaussian": lm("y ~ gaussian(a, b, 4)", prior=bf.Prior()),
    "sigmoid": lm("log(y) ~ sigmoid(a, 3)"),
    "spline": lm("y ~ spline(a, knots=[3, 6], degree=2)", penalty="auto"),
    "fourier": lm('y ~ day + fourier(day, 2, period="1y")'),
    "category": lm('y ~ C(g, ref="south")*a + C(k):b - 1'),
    "arithmetic": lm('y ~ I(g == "north") + max(a - 4, 0) + C(weekday(day)) + offset(0.3*b)'),
    "many_levels": lm("y ~ C(level) + a"),
    "smooth": lm("y ~ s(a, 8) + s(b, 5)", noise="constant"),
    "smooth_that_adapts": lm("peak ~ s(a, 36)", noise="constant"),
    "smooth_on_repeats": lm("y ~ s(c)", noise="constant"),
    "cycle": lm("y ~ s(a, 8, period=6.28)", noise="constant"),
    "surface": lm("y ~ s(a, b, 4)", noise="constant"),
    "smooth_by_level": lm("y ~ s(a, 6, by=g)", noise="constant"),
    "smooth_by_number": lm("y ~ s(a, 6, by=b)", noise="constant"),
    "fixed_effects": lm("y ~ poly(a, 2) | g + k", cluster="k"),
    "random_intercepts": lm("y ~ poly(a, 4) + (1 | g) + (1 | k)"),
    "arrays": lambda: bf.fit(
        NUMBERS, DATA["y"], bf.Polynomial(2).on(0) * bf.Linear().on("b") + bf.Linear(), penalty=2
    ),
    # Penalties and constraints
    "lasso": lm("y ~ poly(a, 3) + b + g", penalty=bf.Lasso(l1_ratio=0.5)),
    "wide": lambda: bf.fit(WIDE, WIDE[:, 0], penalty=3.0),
    "wide_and_graded": lambda: bf.fit(WIDE * np.geomspace(1, 1e-40, 1000), WIDE[:, 0], penalty=3.0),
    "shape": lm('plain ~ spline(a, 7, shape="increasing")', through=[(1, 6.8)]),
    "bounds": lm("y ~ a + b", bounds={"b": (None, 0.2)}),
    # Noise
    "weights": lm("uneven ~ poly(a, 5)", weights="1/a^2"),
    "weights_learned": lm(
        "uneven ~ poly(a, 5)", weights=1 / (2 + np.sin(DATA["a"]) + DATA["b"] / 9)
    ),
    "weights_of_a_power": lm("uneven ~ poly(a, 5)", weights=DATA["a"] ** -2.0),
    "weights_by_level": lm("y ~ a + g", weights=np.resize([1.0, 2.0, 5.0], 240)),
    "weights_at_random": lm("y ~ a", weights=2 + np.cos(np.arange(240.0) ** 2)),
    "y_std": lm("uneven ~ poly(a, 5)", y_std="sd"),
    "x_std": lm("plain ~ poly(a, 5)", x_std=0.05, y_std=0.1),
    "y_cov": lm("plain ~ poly(a, 5)", y_cov=0.01 * np.eye(240) + 0.002),
    "varying_power": lm("uneven ~ poly(a, 6)", noise="varying"),
    "varying_smooth": lm("bumpy ~ poly(a, 6)", noise="varying"),
    "varying_by_level": lm("by_level ~ g + a", noise="varying"),
    "varying_terms": lm("uneven ~ poly(a, 6)", noise=bf.Varying("a + g")),
    "ar1": lm("serial ~ poly(a, 5)", noise=bf.AR1(time="day", by="g")),
    "varying_ar1": lm("serial ~ s(a, 10)", noise=["varying", "ar1"]),
    "huber": lm("wild ~ poly(a, 5)", loss="huber"),
    "mm": lm("wild ~ poly(a, 5)", loss="mm"),
    "quantile": lm("uneven ~ poly(a, 5)", loss=bf.Quantile(0.8)),
    "clusters": lm("y ~ a", cluster=["level", "k"]),
    "lags": lambda: bf.lm("serial ~ a", DATA).robust(DATA, lags=3),
    # Other kinds of file
    "groups": lm_by("y ~ poly(a, 2)", weights="1/a"),
    "groups_with_smooths": lm_by("plain ~ s(a, 8)"),
    "groups_fitted_whole": lm_by("wild ~ a", loss="huber"),
    "accumulator": lambda: bf.Accumulator(bf.Polynomial(3)).update(NUMBERS, DATA["y"]),
}


def answers(name, model):
    model = model.solve() if isinstance(model, bf.Accumulator) else model
    rows = WIDE[:3] / 2 if name.startswith("wide") else NEW
    return {
        "coef": model.coef,
        "stderr": model.stderr,
        "sigma": model.sigma,
        "predict": model.predict(rows),
        "interval": model.interval(rows),
    }


def add_missing():
    FOLDER.mkdir(exist_ok=True)
    expected = json.loads(EXPECTED.read_text()) if EXPECTED.exists() else {}
    for name, fit in MODELS.items():
        if name not in expected:
            model = fit()
            model.save(FOLDER / f"{name}.json")
            found = answers(name, model).items()
            expected[name] = {key: np.asarray(value).tolist() for key, value in found}
    lines = (f"{json.dumps(name)}: {json.dumps(found)}" for name, found in expected.items())
    EXPECTED.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    warnings.simplefilter("ignore", bf.BasisfitWarning)
    add_missing()
