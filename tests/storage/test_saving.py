"""Saved models."""

import hashlib
import json
import os
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import basisfit as bf

pytestmark = pytest.mark.filterwarnings("ignore::basisfit.BasisfitWarning")

FORMAT_1 = Path(__file__).parents[1] / "format_1"
i = np.arange(40)
DATA = {
    "a": 2000 + i / 2,
    "b": np.cos(i),
    "g": np.resize(["north", 'say "hi"', "south"], 40),
    "k": i % 2,
    "day": np.datetime64("2024-01-01") + 11 * i,
    "y": np.sin(i / 5) + np.cos(i * i) / 5 + 2,
}
NUMBERS = {name: DATA[name] for name in "ab"}
# The files in format_1 were saved from these, and stay as they are.
MODELS = {
    "linear": lambda: bf.lm("y + b ~ a + I(2*a)", DATA, weights="y"),
    "polynomial": lambda: bf.lm("y ~ poly(a, auto) + b^2", DATA, criterion="loo"),
    "gaussian": lambda: bf.lm("y ~ gaussian(a, b, 4)", DATA, prior=bf.Prior()),
    "sigmoid": lambda: bf.lm("log(y) ~ sigmoid(a, 3)", DATA, y_std="a"),
    "spline": lambda: bf.lm("y ~ spline(a, 5)", DATA, penalty="auto"),
    "smooth": lambda: bf.lm("y ~ s(a, 6) + s(b, 4)", DATA),
    "fourier": lambda: bf.lm('y ~ day + fourier(day, 2, period="1y")', DATA),
    "category": lambda: bf.lm("y ~ g*a + C(k):b - 1", DATA),
    "arrays": lambda: bf.fit(
        NUMBERS, DATA["y"], bf.Polynomial(2).on(0) * bf.Linear().on("b") + bf.Linear(), penalty=2
    ),
    "robust": lambda: bf.lm("y ~ a", DATA).robust(DATA, cluster="g"),
    "accumulator": lambda: bf.Accumulator(bf.Polynomial(3)).update(NUMBERS, DATA["y"]),
}


@pytest.mark.parametrize("name", MODELS)
def test_format_1_still_opens(name):
    loaded, expected = (
        bf.load(FORMAT_1 / f"{name}.json"),
        json.loads((FORMAT_1 / "intervals.json").read_text()),
    )
    fit = loaded.solve() if name == "accumulator" else loaded
    assert_allclose(np.array(fit.interval(DATA))[:, ::13], expected[name], rtol=1e-11)


@pytest.mark.parametrize("name", list(MODELS)[:-1])
def test_format_1_is_classical_and_saves_again_unchanged(tmp_path, name):
    migrated = bf.load(FORMAT_1 / f"{name}.json")
    assert migrated.noise.is_classical
    migrated.save(tmp_path / "m.json")
    assert json.loads((tmp_path / "m.json").read_text())["version"] == 2
    again = bf.load(tmp_path / "m.json")
    assert_array_equal(again.stderr, migrated.stderr)
    assert_array_equal(again.interval(DATA), migrated.interval(DATA))


@pytest.mark.parametrize("name", list(MODELS)[:-1])
def test_a_loaded_model_is_the_same_model(tmp_path, name):
    (fit := MODELS[name]()).save(tmp_path / "m.json")
    loaded = bf.load(tmp_path / "m.json")
    assert_array_equal(loaded.interval(DATA), fit.interval(DATA))
    assert_array_equal(loaded.cov, fit.cov)
    assert_array_equal(loaded.cost(fit.coef / 2), fit.cost(fit.coef / 2))
    assert (loaded.basis, str(loaded.selection)) == (fit.basis, str(fit.selection))
    assert str(loaded).split("\n\n")[:3] == str(fit).split("\n\n")[:3]


def test_a_wide_model_is_saved_without_a_square_matrix(rng, tmp_path):
    x = rng.normal(size=(6, 900))
    (fit := bf.fit(x, rng.normal(size=6), penalty=1)).save(tmp_path / "m.json")
    assert_array_equal(bf.load(tmp_path / "m.json").interval(x + 1), fit.interval(x + 1))
    assert (tmp_path / "m.json").stat().st_size < 1e6


def test_files_hold_no_rows(rng, tmp_path):
    for n in (200, 200_000):
        bf.fit(*rng.normal(size=(2, n)), bf.Polynomial(3)).save(tmp_path / str(n))
    assert (tmp_path / "200").stat().st_size == pytest.approx(
        (tmp_path / "200000").stat().st_size, rel=0.1
    )


def test_a_failed_save_loses_nothing(tmp_path, monkeypatch):
    (data := tmp_path / "data.csv").write_text("x,y\n1,2\n2,3\n")
    (tmp_path / "link").symlink_to(data)
    (earlier := tmp_path / "m.json").write_text("earlier")
    fit = bf.lm("y ~ x", data)
    with pytest.raises(bf.BasisfitError, match="would overwrite"):
        fit.save(tmp_path / "link")
    with pytest.raises(bf.BasisfitError, match="Custom basis is code"):
        bf.fit(i, i, bf.Custom(np.sin)).save(earlier)

    def disk_full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(bf.BasisfitError, match="No space left"):
        fit.save(earlier)
    assert earlier.read_text() == "earlier"
    assert len(list(tmp_path.iterdir())) == 3


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[:-40], "cut short"),
        (lambda text: text.replace('"n":40', '"n":41'), "changed after it was saved"),
        (lambda text: text.replace('"version": 1', '"version": 3'), "format 3.*Upgrade"),
        (lambda text: "x,y\n1,2", "not a basisfit model"),
        (lambda text: '{"a":' * 100_000, "not valid JSON"),
    ],
)
def test_damaged_files(tmp_path, damage, message):
    (tmp_path / "m").write_text(damage((FORMAT_1 / "spline.json").read_text()))
    with pytest.raises(bf.BasisfitError, match=message):
        bf.load(tmp_path / "m")


@settings(max_examples=600)
@given(
    st.sampled_from(list(MODELS)),
    st.randoms(),
    st.sampled_from([None, 0, -1, 10**30, 2.5, "", "nan", "a", [], [1], [[]], {}, True, "delete"]),
)
def test_only_basisfit_errors_come_from_a_forged_file(tmp_path_factory, name, random, value):
    document = json.loads((FORMAT_1 / f"{name}.json").read_text())
    inner = document["content"]
    while (
        isinstance(inner, dict | list)
        and inner
        and (inner is document["content"] or random.random() < 0.9)
    ):
        holder, key = (
            inner,
            random.choice(list(inner) if isinstance(inner, dict) else range(len(inner))),
        )
        inner = holder[key]
    holder.pop(key) if value == "delete" else holder.__setitem__(key, value)
    body = json.dumps(document["content"], sort_keys=True, separators=(",", ":"))
    path = tmp_path_factory.getbasetemp() / "forged.json"
    path.write_text(json.dumps(document | {"sha256": hashlib.sha256(body.encode()).hexdigest()}))
    with suppress(bf.BasisfitError):
        loaded = bf.load(path)
        assert len((loaded.solve() if name == "accumulator" else loaded).interval(DATA)[0]) == 40


def test_format_1_keeps_its_uncentred_smooths_and_its_baselines():
    fit = bf.load(FORMAT_1 / "smooth.json")
    assert fit.design(DATA)[:, 1:].min() > -1e-12
    assert_allclose(fit.design(DATA) @ fit.coef, fit.predict(DATA))
    model = bf.load(FORMAT_1 / "category.json").internals.model
    assert not any(feature.has_baseline for feature, _ in model.features)


def test_groups_of_format_1_are_solved_again_under_its_penalties():
    """Saved by 0.1.0 from y ~ s(x, 5) + s(z, 3) + g with penalty="auto". The knots in x are uneven."""
    fits = bf.load(Path(__file__).with_name("groups_of_format_1.json"))
    row = np.arange(0, 60, 20)
    new = {"x": np.exp(row / 10), "z": np.cos(row), "g": ["u", "w", "v"], "k": row % 2}
    assert_allclose(fits.coef[:, 0], [1.039570613765684, 0.9716824453089025], rtol=1e-6)
    assert_allclose(fits.predict(new), [1.0402578036937, 0.3629588908366, 1.6082861628271], 1e-6)
