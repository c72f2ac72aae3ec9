"""What results show when they are printed, and in a notebook."""

import json

import matplotlib.pyplot as plt
import numpy as np
import pytest
from commands import run
from reference import ROOT

import basisfit as bf


@pytest.fixture
def data(rng):
    x, z, noise = rng.normal(size=(3, 2000))
    levels = {"g": [f"g{i}" for i in rng.integers(0, 90, 2000)], "h": np.arange(2000) % 70}
    return levels | {"x": x, "z": z, "y": x + noise, "site": np.where(z > 0, "<a>", "b")}


def test_no_long_term_hides_another(data):
    fit = bf.lm("y ~ g + poly(x, 12) + C(h) + z + g:z", data)
    shown = [line.split()[0] for line in str(fit).split("\n\n")[1].splitlines()[2:]]
    assert {name for name in fit.names if "[" not in name} <= set(shown)
    assert [name for name in fit.names if name in shown] == [n for n in shown if n != "..."]
    assert all(
        sum(name.startswith(term) for name in shown) >= 3
        for term in (
            "g[",
            "h[",
        )
    )
    hidden = sum(int(line.split()[1]) for line in str(fit).splitlines() if line.startswith("..."))
    assert len(shown) <= 60 and hidden + len(shown) - shown.count("...") == len(fit.names)
    assert ">x^12<" in fit._repr_html_()


def test_groups_show_numeric_terms_first(data):
    fits = bf.lm_by("y ~ C(h) + x", data, "site")
    assert " x " in str(fits) and "63 more coefficients" in str(fits)


def test_stated_noise_makes_the_scatter_reduced_chi(data):
    for result in (bf.lm("y ~ x", data, y_std=2), bf.lm_by("y ~ x", data, "site", y_std=2)):
        for text in (str(result), result._repr_html_()):
            assert "reduced chi" in text and "sigma" not in text
    arguments = ["fit", ROOT / "examples/standards.csv", "area ~ conc", "--y-std", "conc", "--json"]
    figures = json.loads(run(*arguments).stdout)
    assert figures["reduced_chi"] == pytest.approx(np.sqrt(figures["chi2"] / 22))


def test_every_result_is_a_table_in_a_notebook(data):
    data["x"] = np.round(data["x"])
    fit = bf.lm("y ~ poly(x, auto) + site", data)
    several = bf.lm("y + z ~ x", data)
    results = [
        fit,
        bf.lm_by("y ~ x", data, "site"),
        fit.mean(data),
        bf.lm("I(y^2) ~ poly(x, 2)", data).peak("min"),
        fit.test("x = 1"),
        bf.compare(bf.lm("y ~ x", data), fit),
        fit.anova(),
        fit.anova()["site"],
        several.anova().overall,
        several.lack_of_fit(data),
        fit.diagnostics(data),
        fit.selection,
        fit.invert([0, 1], given={"site": ["<a>", "b"]}),
    ]
    for result in results:
        html = result._repr_html_()
        assert "<table>" in html and "<a>" not in html and html.count("<tr>") < 30
        assert "np.float64" not in repr(result)
    assert fit.noise._repr_html_() == f"<p>{fit.noise}</p>"


def test_a_notebook_shows_a_figure_once(monkeypatch):
    figure = bf.fit([0, 1, 2], [1, 3, 4]).plot()
    figure._repr_mimebundle_()
    assert plt.fignum_exists(number := figure.number)
    monkeypatch.setattr(plt, "get_backend", lambda: "module://matplotlib_inline.backend_inline")
    figure._repr_mimebundle_()
    assert not plt.fignum_exists(number)
