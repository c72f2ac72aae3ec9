"""The HTML report and the diagnostic plots."""

import io
import re
from html import unescape

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from commands import run
from numpy.testing import assert_allclose
from reference import ROOT

import basisfit as bf


def test_the_report_tells_the_whole_story(tmp_path):
    run("fit", ROOT / "examples/sensor.csv", "--report", tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text("utf-8")
    for words in (
        "Read from sensor.csv",
        "41 rows fitted; none dropped",
        "Chose the formula",
        "Nothing. The checks",
        "<pre>signal_mV =",
    ):
        assert words in page
    assert page.count("<img") == 2
    assert str(ROOT) not in page
    assert set(re.findall(r'(?:src|href)="(\w+)', page)) == {"data"}


def read_report(fit, folder):
    """Its text, and its tables by their last heading."""
    fit.report(folder / "r.html")
    page = unescape((folder / "r.html").read_text("utf-8"))
    tables = {}
    for table in re.findall(r"<table>.*?</table>", page, re.S):
        header, *rows = (re.findall(r"<t[hd]>(.*?)</t", row) for row in table.split("<tr>")[1:])
        tables[header[-1]] = pd.DataFrame(rows, columns=header)
    return page, tables


def test_a_calibration_goes_from_a_file_to_a_report_and_readings(tmp_path):
    standards, samples = ROOT / "examples/standards.csv", ROOT / "examples/samples.csv"
    formula = 'area ~ poly(conc, auto, shape="increasing")'
    outputs = ["--report", tmp_path / "r.html", "--save", model := tmp_path / "m.json"]
    run("fit", standards, formula, "--weights", "1/conc^2", *outputs)
    found = pd.read_csv(io.StringIO(run("invert", model, samples, "--sample", "sample").stdout))
    truth = [3.2, 0.3, 41, 12.5]
    assert ((found.lower < truth) & (truth < found.upper)).all()

    fit = bf.lm(formula, standards, weights="1/conc^2")
    page, tables = read_report(fit, tmp_path)
    order = [
        "<img",
        "<pre>area = 27.",
        "What needs attention",
        "Standards",
        "<details>",
        "log evidence<",
    ]
    assert sorted(order, key=page.index) == order
    data = pd.read_csv(standards)
    peer = smf.wls("area ~ conc + I(conc**2)", data, weights=data.conc**-2).fit()
    a, b, c = peer.params
    back = (np.sqrt(b * b - 4 * c * (a - data.area)) - b) / (2 * c)
    rows = tables["recovery, %"].astype(float)
    assert_allclose(rows["back-calculated"], back, atol=5e-4)
    assert_allclose(rows["residual"], peer.resid, atol=0.5)
    assert_allclose(rows["recovery, %"], 100 * back / data.conc, atol=0.05)
    sets = back.groupby(data.conc)
    assert_allclose(
        tables["CV, %"]["CV, %"].astype(float), 100 * sets.std() / sets.mean(), atol=0.05
    )
    correlation = peer.cov_params().iloc[2] / peer.bse / peer.bse.iloc[2]
    assert_allclose(tables["conc^2"].iloc[2, 1:].astype(float), correlation, atol=5e-4)
    f, p, _ = smf.wls("area ~ C(conc)", data, weights=data.conc**-2).fit().compare_f_test(peer)
    assert f"F = {f:.3g} on 5 and 16 degrees of freedom, p = {p:.3f}" in page
    assert f"detection limit conc = {fit.detection_limit().detection:.3g}" in page


def test_standards_come_back_through_transforms_and_runs(tmp_path):
    data = pd.read_csv(ROOT / "examples/standards.csv").assign(run=list("abc") * 8)
    fit = bf.lm("log(area) ~ log(conc) + run", data)
    rows = read_report(fit, tmp_path)[1]["recovery, %"]
    data = data.sort_values(["run", "conc"])
    assert rows.conc.astype(float).tolist() == data.conc.tolist()
    assert rows.run.tolist() == data.run.tolist()
    recovery = 100 * np.exp(fit.residuals(data) / fit.coef[1])
    assert_allclose(rows["recovery, %"].astype(float), recovery, atol=0.05)


def test_a_calibration_says_what_is_wrong_with_it(rng, tmp_path):
    x = np.repeat(np.arange(8.0), 2)
    y = x * (12 - x) + rng.normal(0, 0.1, 16)
    page = read_report(bf.fit(x, y + 10 * x), tmp_path)[0]
    assert "Lack of fit" in page.partition('class="attention"')[2]
    page, tables = read_report(bf.fit(x, y, bf.Polynomial(2), y_std=0.1), tmp_path)
    assert "not monotone" in page and "recovery, %" not in tables
    assert "reduced chi" in page and "sigma" not in re.sub(r"<img.*?>", "", page)


def test_users_text_stays_text_and_the_page_stays_small(rng, tmp_path):
    hostile, n = '<script>alert("{{ 7*7 }}")</script>', 300_000
    data = {
        hostile: rng.normal(size=n),
        "g": pd.Categorical.from_codes(np.arange(n) % 2, [hostile, "x" * 100_000]),
    }
    data |= {f"y{k}": rng.normal(size=n) * np.exp(data[hostile]) for k in range(5)}
    bf.lm(f"y0 + y1 + y2 + y3 + y4 ~ poly(`{hostile}`, auto) + g", data).report(tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text("utf-8")
    assert "<script" not in page
    assert "&lt;script&gt;alert(&#34;{{ 7*7 }}" in page
    assert "noise is uneven" in page
    assert len(page.encode()) < 2_000_000


def test_a_loaded_model_reports_without_rows(tmp_path):
    bf.load(ROOT / "tests/format_1/smooth.json").report(tmp_path / "r.html")
    assert "residuals were not checked" in (tmp_path / "r.html").read_text("utf-8")


def test_the_diagnostic_plots_show_the_diagnostics(rng):
    x, y = rng.normal(size=(2, 30))
    fit = bf.fit(x, y)
    rows = fit.diagnostics(x, y)
    figure = fit.plot("diagnostics")
    fitted, quantiles, scale, leverage = (ax.collections[0].get_offsets().T for ax in figure.axes)
    plt.close(figure)
    assert_allclose(fitted, [fit.predict(x), fit.residuals(x, y)])
    assert_allclose(quantiles[1], np.sort(rows.studentized))
    assert_allclose(scale[1] ** 2, np.abs(rows.studentized))
    assert_allclose(
        leverage, [rows.leverage, fit.residuals(x, y) / fit.sigma / np.sqrt(1 - rows.leverage)]
    )


@pytest.mark.parametrize(("scatter", "is_calibration"), [(0.05, True), (0.6, False)])
def test_a_loose_power_law_is_no_calibration(rng, tmp_path, scatter, is_calibration):
    body = np.exp(rng.normal(0, 3, 50))
    brain = body**0.75 * np.exp(rng.normal(0, scatter, 50))
    fit = bf.lm("log(brain) ~ log(body)", {"body": body, "brain": brain})
    assert fit.r2 > 0.9
    fit.report(tmp_path / "page.html")
    assert ("<h2>Standards" in (tmp_path / "page.html").read_text()) == is_calibration
