"""One fit per group."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from commands import run
from numpy.testing import assert_allclose, assert_array_equal

import basisfit as bf
from basisfit.io.text import chunks

BAD_GROUP = {
    "sensor": list("AAAABBBB"),
    "x": [0, 1, 2, 3, 0, 0, 0, 0],
    "y": [2, 2, 4, 8, 1, 2, 3, 4],
}


def test_one_bad_group_stops_nothing():
    with pytest.warns(bf.BasisfitWarning, match="in 1 group: 'B'"):
        fits = bf.lm_by("y ~ x", BAD_GROUP, by="sensor")
    assert_allclose(
        [fits.coef, [fit.coef for fit in fits.values()]], [[[1, 2], [2.5, 0]]] * 2, atol=1e-14
    )
    table = fits.table()
    assert table["flag"].to_list() == ["", "", "rank 1 of 2", "rank 1 of 2"]
    assert table["stderr"].is_nan().to_list() == [False, False, False, True]
    with pytest.warns(bf.BasisfitWarning, match="do not determine the prediction for 1 row"):
        lower, upper = fits.interval({"sensor": ["B", "B", "A", None], "x": [0, 1, 1, 1]})
    assert_allclose((lower + upper) / 2, [2.5, np.nan, 3, np.nan])
    with pytest.raises(bf.BasisfitError, match="group 'C' at row 0"):
        fits.predict({"sensor": ["C"], "x": [0]})
    assert fits.get("C") is None
    assert "rank 1 of 2" in str(fits)


def sensors(rng, n, groups):
    """Each group has its own short stretch of timestamps."""
    g, t = np.sort(rng.integers(0, groups, n)), rng.uniform(size=n)
    frame = {
        "g": g,
        "x": 1.7e9 + 1e5 * g + 60 * t,
        "z": rng.normal(size=n),
        "w": rng.uniform(1, 2, n),
    }
    return pd.DataFrame(
        frame | {"y": np.sin(3 * t) + g + 0.01 * rng.normal(size=n), "v": rng.normal(size=n)}
    )


@pytest.mark.filterwarnings("ignore::basisfit.BasisfitWarning")
@pytest.mark.parametrize(
    ("n", "as_file"), [(400, False), (400, True), (200_000, False), (200_000, True)]
)
@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y + v ~ poly(x, 4) + z", {"weights": "w"}),
        ("y ~ poly(x, 2) - 1", {"y_std": "w"}),
        ("y ~ z + z:w", {}),
        ("y ~ x*z", {"penalty": "auto"}),
        ("y ~ poly(x, auto)", {}),
        ("y ~ gaussian(w, 3)", {"prior": bf.Prior(1, 2)}),
    ],
)
def test_each_group_matches_its_own_fit(rng, tmp_path, monkeypatch, n, as_file, formula, options):
    data = source = (
        sensors(rng, n, 7)
        .sample(frac=1 if n < 1000 else 0.99, random_state=0)
        .sort_index(level=0 if n > 1000 else None)
    )
    data.loc[data.index[::50], "y"] = np.nan
    if as_file:
        monkeypatch.setattr(chunks, "CHUNK_BYTES", 11 * n)
        pl.from_pandas(data).write_csv(source := tmp_path / "a.csv")
    fits = bf.lm_by(formula, source, "g", **options)
    assert list(fits) == list(range(7))
    assert fits.n_dropped == data.y.isna().sum()
    limits = np.array(fits.interval(data))
    for group in (0, 3, 6):
        rows = data[data.g == group]
        if "gaussian" in formula:
            alone = bf.fit(rows[["w"]], rows.y, fits[group].basis, **options)
        else:
            alone = bf.lm(formula, rows, **options)
        width = len(alone.coef)
        assert_allclose([fits.coef[group][:width], fits[group].coef], [alone.coef] * 2, rtol=1e-7)
        assert_allclose(
            [fits.stderr[group][:width], fits[group].stderr], [alone.stderr] * 2, rtol=1e-7
        )
        assert_allclose(
            [fits.sigma[group], fits.r2[group], fits[group].aic],
            [alone.sigma, alone.r2, alone.aic],
            rtol=1e-7,
            atol=1e-14,
        )
        assert_allclose(limits[:, data.g == group], alone.interval(rows), atol=1e-7)


def test_several_columns_and_odd_groups():
    data = pd.DataFrame(
        {
            "n": [1, 1, 1, 2, 2, 10, None],
            "site": list("aaabbaa"),
            "x": [0, 1, 2, 0, 1, 0, 0],
            "y": [0, 1, 3, 5, 7, None, 1],
        }
    )
    with pytest.warns(bf.BasisfitWarning) as caught:
        fits = bf.lm_by("y ~ .", data, ["n", "site"])
    assert "Dropped 2 rows" in str(caught[0].message)
    assert dict(zip(fits, fits.flags, strict=True)) == {
        (1, "a"): "",
        (2, "b"): "no spare rows for errors",
        (10, "a"): "no usable rows",
    }
    assert_allclose(fits[2, "b"].coef, [5, 2])
    assert list(fits.table().columns[:3]) == ["n_group", "site", "term"]
    assert isinstance(fits.table(), pd.DataFrame)


def test_from_the_command_line(rng, tmp_path):
    (data := sensors(rng, 60, 3)).to_csv(path := tmp_path / "a.csv", index=False)
    fits = bf.lm_by("y ~ z", path, "g")
    table = pl.read_csv(
        run("fit", path, "y ~ z", "--by", "g", "--save", tmp_path / "m").stdout_bytes
    )
    assert_array_equal(table["coef"], fits.coef.ravel())
    assert json.loads(run("fit", path, "y ~ z", "--by", "g", "--json").stdout)["groups"] == [
        0,
        1,
        2,
    ]
    predicted = pl.read_csv(run("predict", tmp_path / "m", path).stdout_bytes)
    assert_array_equal(predicted["upper"], fits.interval(path)[1])
    assert_allclose(predicted["prediction"], fits.predict(data))


def test_keys_are_read_as_levels_are(rng, tmp_path):
    data = sensors(rng, 80, 4).sample(frac=1, random_state=0).assign(m=lambda d: d.z > 0)
    data[:40].to_csv(tmp_path / "a.csv", index=False)
    data[40:].astype({"g": float}).to_csv(path := tmp_path / "b.csv", index=False)
    files = str(tmp_path / "*.csv")
    assert list(bf.lm_by("y ~ z", files, "g")) == [0, 1, 2, 3]
    for by in ("g", "m", ["g", "m"]):
        ours, theirs = bf.lm_by("y ~ z", files, by), bf.lm_by("y ~ z", data, by)
        assert_allclose(ours.coef, theirs.coef)
        assert_allclose(theirs.predict(path), ours.predict(data[40:]))
    fit = bf.lm("y ~ z", data)
    assert_allclose(fit.robust(files, cluster="g").stderr, fit.robust(data, cluster="g").stderr)


def test_markers_and_identifiers_as_keys():
    def fitted(*keys, **options):
        return bf.lm_by("y ~ 1", {"k": keys * 2, "y": range(2 * len(keys))}, "k", **options)

    with pytest.warns(bf.BasisfitWarning, match="Dropped 2 rows"):
        fits = fitted("1", "2", "NA")
    assert list(fits) == ["1", "2"] and 1 in fits and "NA" not in fits
    assert_allclose(fits.predict({"k": [2.0, None]}), [2.5, np.nan])
    with pytest.raises(bf.BasisfitError, match="marked 'NA'"):
        fitted("1", "NA", missing="raise")
    assert list(fitted("007", "7", "NA", "EU")) == ["007", "7", "EU", "NA"]
    fits = fitted("007", "123")
    assert list(fits) == ["007", "123"] and 7 not in fits
    assert len(fitted("1" * 40, "1" * 39 + "2", "1.0")) == 3


def test_a_group_without_rows_keeps_its_place():
    data = {"g": list("aaab"), "x": [1, 2, 3, 4], "y": [1, 2, 4, np.nan]}
    with pytest.warns(bf.BasisfitWarning):
        fits = bf.lm_by("y ~ x", data, "g")
    assert [bool(fit) for fit in dict(fits).values()] == [True, False]
    assert_allclose([fit.coef for _, fit in fits.items()], fits.coef)
    assert "group 'b' has no fit. There are no rows" in str(fits.get("b"))
    with pytest.raises(bf.BasisfitError, match="group 'b' has no fit"):
        fits["b"].predict(data)


@pytest.mark.parametrize("keys", [np.array([True, False]), np.float32([0.1, 2])])
def test_numpy_scalars_find_their_groups(keys):
    fits = bf.lm_by("y ~ 1", {"k": keys.repeat(2), "y": [1, 3, 5, 7]}, "k")
    assert_allclose([fits[key].coef[0] for key in keys], [2, 6])


@pytest.mark.parametrize("formula", ["y + v ~ x + z", "y + v ~ x*z + C(c)"])
@pytest.mark.parametrize("options", [{}, {"weights": "w"}])
def test_cross_products_give_way_where_they_lose_digits(rng, formula, options):
    g = rng.integers(0, 40, 150_000)
    x, z, noise, v = rng.normal(size=(4, len(g)))
    z = x + z * 10.0 ** -(g % 5)
    data = {"g": g, "x": x + 1e3 * g, "z": z, "c": g % 2 ^ (v > 0), "w": rng.uniform(1, 9, len(g))}
    data |= {"y": x + z + noise * 10.0 ** -(g // 7), "v": noise}
    fits = bf.lm_by(formula, data, "g", **options)
    for group in range(0, 40, 3):
        alone = bf.lm(formula, {name: each[g == group] for name, each in data.items()}, **options)
        assert_allclose(fits.sigma[group], alone.sigma, rtol=2e-11)
        assert_allclose(fits.stderr[group], alone.stderr, rtol=1e-9)
        assert (abs(fits.coef[group] - alone.coef) < 1e-6 * alone.stderr).all()


def test_many_targets_take_no_square_of_their_own(rng):
    y = rng.normal(size=(60, 50))
    data = {"g": np.arange(60) % 3, "x": rng.normal(size=60)} | {
        f"y{k}": y[:, k] for k in range(50)
    }
    fits = bf.lm_by(" + ".join(list(data)[2:]) + " ~ x", data, "g")
    assert fits.internals.stack.factors.shape == (3, 3, 52)
    assert_allclose(fits.sigma[1], bf.fit(data["x"][1::3], y[1::3]).sigma)
    last = fits.table().row(-1, named=True)
    assert (last["g"], last["target"], last["term"]) == (2, "y49", "x")
    assert (last["coef"], last["sigma"]) == (fits.coef[2, 1, 49], fits.sigma[2, 49])


def test_rare_words_in_a_long_column_are_keys_too():
    keys = ["a", "b"] * 150_000
    keys[5], keys[6], keys[200_001] = "c", None, "d"
    with pytest.warns(bf.BasisfitWarning):
        fits = bf.lm_by("y ~ 1", pl.DataFrame({"k": keys, "y": np.arange(300_000.0)}), "k")
    assert list(fits) == list("abcd")
    assert_allclose(fits.coef[2:, 0], [5, 200_001])


def test_a_smooth_beside_an_automatic_degree(rng):
    x, z, noise = rng.uniform(size=(3, 160))
    data = {"g": np.arange(160) % 2, "x": x, "z": z, "y": np.sin(4 * x) + 3 * z**2 + 0.1 * noise}
    fits = bf.lm_by("y ~ s(x) + poly(z, auto)", data, "g")
    square = fits.names.index("z^2")
    assert_allclose(fits.coef[:, square : square + 2], [[3, 0]] * 2, atol=0.2)
