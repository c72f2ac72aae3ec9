"""The HTML report and the diagnostic plots."""

import re

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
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
