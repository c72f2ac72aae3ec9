"""Large matrices are saved in little room, and keep every bit."""

import numpy as np
import pytest

import basisfit as bf
from basisfit.storage.document import packed, read, unpacked, write


@pytest.mark.parametrize("order", ["C", "F"])
def test_every_bit_is_kept(order):
    rng = np.random.default_rng(0)
    thin = rng.normal(size=(301, 2)) @ rng.normal(size=(2, 290))
    odd = thin.copy()
    odd[3, 200:204] = np.nan, np.inf, -np.inf, 5e-324
    scaled = np.triu(thin) * 10.0 ** rng.uniform(-200, 200, 290)
    for each in (thin, odd, scaled, rng.normal(size=(130, 140)), np.zeros((50, 50))):
        matrix = np.asarray(each, order=order)
        found = unpacked(packed(matrix), matrix.shape)
        assert found.tobytes("A") == matrix.tobytes("A")


@pytest.mark.parametrize(
    "change", [{"corner": [1, 0]}, {"shape": [50, 49]}, {"bits": "AAAA"}, {"rank": 10**9}]
)
def test_a_block_that_does_not_fit_is_refused(change):
    item = packed(np.ones((50, 50)))
    item["blocks"][0] |= change
    with pytest.raises(ValueError, match=r"fit|unpacked|reshape"):
        unpacked(item, (50, 50))


@pytest.mark.parametrize("part", ["factor", "root", "repeated blocks", "repeated rows"])
def test_a_small_file_cannot_ask_for_much_work(part, tmp_path):
    rng = np.random.default_rng(0)
    bf.fit(rng.normal(size=(99, 49)), rng.normal(size=99)).save(path := tmp_path / "m.json")
    kind, content = read(path)
    solution = content["solution"]
    if part == "factor":
        content["summary"]["factor"] |= {"shape": [10**6, 50], "blocks": []}
        content["summary"]["targets"] = {"shape": [10**6, 1], "order": "C", "blocks": []}
    elif part == "root":
        for name in ("spread", "coef_spread"):
            solution[name]["root"] |= {"shape": [50, 10**6], "blocks": []}
    elif part == "repeated blocks":
        solution["spread"]["root"]["blocks"] *= 2
    else:
        to = {"shape": [10**4, 50], "order": "C", "blocks": []}
        solution["coef_spread"]["root"] |= {"changed": [0] * 10**4, "to": to}
    write(path, kind, content)
    with pytest.raises(bf.BasisfitError, match=r"too large|does not fit|disagree"):
        bf.load(path)


def test_many_levels(tmp_path):
    rng = np.random.default_rng(1)
    data = {"a": np.arange(4000) % 800, "x": rng.normal(size=4000), "y": rng.normal(size=4000)}
    fit = bf.lm("y ~ x + C(a)", data)
    fit.save(path := tmp_path / "levels.json")
    assert path.stat().st_size < 2_000_000  # As decimals, 25 MB.
    loaded = bf.load(path)
    np.testing.assert_array_equal(loaded.stderr, fit.stderr)
    np.testing.assert_array_equal(loaded.interval(data), fit.interval(data))


def test_smooths_of_many_targets_are_those_of_each_alone(tmp_path):
    rng = np.random.default_rng(2)
    x = rng.uniform(size=200)
    y = np.sin(x[:, None] * np.arange(1, 11)) + 0.2 * rng.normal(size=(200, 10))
    fit = bf.fit(x, y, bf.Smooth(12))
    alone = bf.fit(x, y[:, 7], bf.Smooth(12), noise="constant")
    np.testing.assert_allclose(fit.stderr[:, 7], alone.stderr, rtol=1e-6)
    np.testing.assert_allclose(np.array(fit.interval(x))[..., 7], alone.interval(x), atol=1e-6)
    robust = fit.robust(x, y).stderr[:, 7]
    np.testing.assert_allclose(robust, alone.robust(x, y[:, 7]).stderr, rtol=1e-6)
    fit.save(tmp_path / "many.json")
    np.testing.assert_array_equal(bf.load(tmp_path / "many.json").interval(x), fit.interval(x))
