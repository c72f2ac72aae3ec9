"""Slopes, terms, comparisons and files of readings on the command line."""

import io
import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from commands import run
from numpy.testing import assert_allclose
from statsmodels.stats.anova import anova_lm

import basisfit as bf

LIMITS = ["x", "lower", "upper"]


@pytest.fixture
def data(rng, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = pd.DataFrame(
        {
            "conc": np.tile([1.0, 2, 5, 10, 20, 50], 6),
            "run": np.repeat(["a", "b", "c"], 12),
            "temp": rng.integers(18, 23, 36),
            "sd": rng.uniform(0.2, 0.6, 36),
        }
    )
    mean = 3 + 2 * table.conc + (table.run == "b") + 0.1 * table.temp
    table["y"] = mean + rng.normal(0, table.sd)
    table.to_csv("d.csv", index=False)
    return table


def saved(formula, **options):
    fit = bf.lm(formula, "d.csv", **options)
    fit.save("m.json")
    return fit


def written(*arguments, **options):
    return pd.read_csv(io.StringIO(run(*arguments, **options).stdout))


@pytest.mark.parametrize("kind", ["prediction", "mean"])
def test_slopes_and_terms_stream(data, monkeypatch, kind):
    fit = saved("y ~ conc + log(conc) + temp * run", weights="1/conc")
    monkeypatch.setattr("basisfit.io.text.chunks.CHUNK_BYTES", 300)
    options = ["--slope", "conc", "--slope", "temp", "--terms", "--kind", kind, "--level", 0.9]
    found = written("predict", "m.json", "d.csv", *options)
    coef = dict(zip(fit.names, fit.coef, strict=True))
    assert_allclose(found.slope_conc, coef["conc"] + coef["log(conc)"] / data.conc)
    assert_allclose(found.slope_temp_upper, fit.derivative(data, "temp", level=0.9).upper)
    assert_allclose(found.upper, fit.interval(data, 0.9, kind)[1])
    parts = found[[f"term_{name}" for name in fit.anova()]]
    assert_allclose(found.baseline + parts.sum(axis=1), found.prediction)
    assert_allclose(found.term_run_lower, fit.mean(data, "run", centred=True, level=0.9).lower)


def test_terms_without_an_intercept_and_with_several_targets(data):
    saved("y + sd ~ conc + temp - 1")
    found = written("predict", "m.json", "d.csv", "--terms", "--slope", "conc")
    assert_allclose(found.term_conc_sd + found.term_temp_sd, found.prediction_sd)
    assert_allclose(found.slope_conc_y * data.conc, found.term_conc_y)


@pytest.mark.parametrize("by", [[], ["--by", "run"]])
def test_predictions_on_the_original_scale(data, by):
    run("fit", "d.csv", "log(y) ~ log(conc)", "--save", "m.json", *by)
    columns = ["prediction", "lower", "upper"]
    plain = written("predict", "m.json", "d.csv")[columns]
    assert_allclose(written("predict", "m.json", "d.csv", "--original")[columns], np.exp(plain))
    assert not run("predict", "m.json", "d.csv", "--original").stderr


def test_compare_agrees_with_statsmodels(data):
    formulas = ["y ~ conc", "y ~ conc + run", "y ~ conc + run + temp"]
    expected = anova_lm(*(smf.wls(f, data, weights=1 / data.conc).fit() for f in formulas))
    arguments = ["-", *formulas, "--weights", "1/conc", "--json"]
    found = json.loads(run("compare", *arguments, stdin=data.to_csv(index=False)).stdout)
    assert_allclose(found["f"], expected.F[1:])
    assert found["models"] == formulas
    paths = [f"{number}.json" for number in range(3)]
    for path, formula in zip(paths, formulas, strict=True):
        bf.lm(formula, "d.csv", weights="1/conc").save(path)
    assert_allclose(json.loads(run("compare", *paths, "--json").stdout)["p"], found["p"])
    assert "1.json: y ~ conc + run " in run("compare", *paths).stdout


def test_given_values_from_flags_and_from_columns(data, monkeypatch):
    fit = saved("y ~ conc + run + temp")
    given = ["--given", "run=b", "--given", "temp=20"]
    expected = fit.invert([30, -1], given={"run": "b", "temp": 20})
    assert_allclose(written("invert", "m.json", 30, -1, *given)[LIMITS].T, expected)
    monkeypatch.setattr("basisfit.io.text.chunks.CHUNK_BYTES", 300)
    found = written("invert", "m.json", "d.csv", "--given", "temp")
    pd.testing.assert_frame_equal(found[data.columns], data)
    slope = fit.coef[fit.names.index("conc")]
    assert_allclose(found.x, data.conc + fit.residuals(data) / slope)
    assert set(found.flag[found.x < 1]) == {"below range"}
    assert set(found.flag[found.x > 50]) == {"above range"}
    assert found.flag[found.x.between(1, 50)].isna().all()
    text = "id;RUN;temp;y\ns1;b;20;30,0\ns2;;20;30,0\ns3;b;20;\n"
    found = written("invert", "m.json", "-", stdin=text)
    assert_allclose(found[LIMITS], [np.array(expected)[:, 0], *[[np.nan] * 3] * 2])


def test_replicates_as_a_count_as_columns_and_as_rows(data):
    fit = saved("y ~ poly(conc, 2)", weights="1/conc")
    expected = np.transpose([fit.invert([[30, 31, 35]]), fit.invert([[50, 52]])])[0].T
    cases = {
        ("--replicates", "n"): "y,n\n32,3\n51,2\n",
        ("--reading", "a", "--reading", "b", "--reading", "c"): "a,b,c\n30,31,35\n50,,52\n",
        ("--sample", "id"): "id,vial,y\nq,1,30\np,2,50\nq,3,31\np,4,52\nq,5,35\np,6,\n",
    }
    for options, text in cases.items():
        found = written("invert", "m.json", "-", *options, stdin=text)
        assert_allclose(found[LIMITS], expected)
    assert found.iloc[:, :3].to_dict("list") == {
        "id": ["q", "p"],
        "replicates": [3, 2],
        "reading": [32, 51],
    }
    assert_allclose(np.transpose(fit.invert([32, 51], replicates=[3, 2])), expected)


def test_the_fits_own_column_of_deviations_is_read(data):
    fit = saved("y ~ conc", y_std="sd")
    text = "id,y,sd\na,30,3\na,40,4\nb,50,\n"
    found = written("invert", "m.json", "-", stdin=text)[LIMITS]
    assert_allclose(found[:2].T, fit.invert([30, 40], y_std=[3, 4]))
    assert_allclose(found.iloc[2], fit.invert(50))
    found = json.loads(run("invert", "m.json", "-", "--sample", "id", "--json", stdin=text).stdout)
    assert_allclose([found[name][0] for name in LIMITS], fit.invert(33.6, y_std=2.4))


def test_readings_of_a_transformed_target(data):
    expected = saved("log(y) ~ log(conc)").invert(np.log(30))
    for arguments, text in [
        ([30, "--original"], None),
        (["-"], "y\n30\n"),
        (["-", "--original"], "reading,note\n30,a\n"),
        (["-"], f"{np.log(30)}\n"),
    ]:
        assert_allclose(written("invert", "m.json", *arguments, stdin=text)[LIMITS].T[0], expected)


def test_a_file_warns_once_and_may_give_dates(data):
    saved("y ~ poly(conc, 2) + run")
    result = run("invert", "m.json", "-", "--within", 1, 50, stdin="run,y\na,900\nb,900\n")
    assert result.stdout.count("not reached") == 2
    assert result.stderr.count("Warning") == 1 and "2 readings" in result.stderr
    days = {"day": pd.date_range("2024-01-01", periods=4), "y": [0, 1.1, 1.9, 3]}
    bf.lm("y ~ day", days).save("m.json")
    assert written("invert", "m.json", "-", stdin="y\n1.5\n").x[0].startswith("2024-01-02T12:00")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("predict m.json d.csv --slope run", "give one of the numeric inputs"),
        ("predict m.json d.csv --terms --original", "cannot go with --original"),
        ("compare m.json", "two or more"),
        ("compare d.csv y~conc m.json", "two or more"),
        ("compare m.json m.json --weights sd", "--weights is for fitting"),
        ("compare d.csv y~conc sd~conc", "not to the same rows"),
        ("invert m.json 3", "--given"),
        ("invert m.json 3 --given temp=warm", "is a number"),
        ("invert m.json 3 --given temp", "for a file of readings"),
        ("invert m.json 3 --given temp=20 --given run=z", "never saw"),
        ("invert m.json 3 four", "'four' is not a number"),
        ("invert m.json 3 --levle 0.9", "No such option"),
        ("invert m.json d.csv", "--given name for a column"),
        ("invert m.json d.csv --given temp --given sd=1", "does not use"),
        ("invert m.json d.csv --given temp --replicates sd", "at line 2"),
        ("invert m.json d.csv --given temp --reading z", "no column 'z'"),
        ("invert m.json d.csv --given temp -o d.csv", "would overwrite"),
    ],
)
def test_refusals(data, words, message):
    saved("y ~ conc + run + temp")
    result = run(*words.split(), code=2)
    assert message in result.stderr
    assert not result.stdout


def test_slopes_and_terms_respect_a_shape(data):
    fit = saved('sd ~ poly(conc, 3, shape="increasing") + run')
    found = written("predict", "m.json", "d.csv", "--slope", "conc", "--terms")
    assert_allclose(found.slope_conc_lower, fit.derivative(data).lower, atol=1e-12)
    assert found.slope_conc_lower.min() > -1e-9
    assert_allclose(found.term_run_upper, fit.mean(data, "run", centred=True).upper)


def test_a_samples_spellings_are_pooled(tmp_path):
    bf.lm("y ~ x", {"x": [0, 1, 2, 3], "y": [0.1, 0.9, 2.1, 2.9]}).save(tmp_path / "m.json")
    (tmp_path / "a.csv").write_text("id,y\nriver,1\nRIVER,2\nriver,3\nwell,1\n")
    lines = run("invert", tmp_path / "m.json", tmp_path / "a.csv", "--sample", "id").stdout.split()
    assert [line.split(",")[:3] for line in lines[1:]] == [
        ["river", "3", "2.0"],
        ["well", "1", "1.0"],
    ]
