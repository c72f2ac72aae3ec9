"""Robust errors, F tests and diagnostics against statsmodels, and what the summary points out."""

import json

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.formula.api as smf
from commands import run
from numpy.testing import assert_allclose
from statsmodels.stats.anova import anova_lm

import basisfit as bf
from basisfit.io.text import chunks

_rng = np.random.default_rng(6)


def table(n):
    data = pd.DataFrame({name: _rng.uniform(1, 3, n) for name in "abw"})
    data = data.assign(g=_rng.choice(["p", "q", "r"], n), site=_rng.integers(0, 17, n))
    return data.assign(
        y=data.a * data.b + (data.g == "q") + data.a * _rng.normal(size=n), z=_rng.normal(size=n)
    )


SMALL, LARGE = table(70), table(60_000)
COVARIANCES = [
    *(({"kind": kind}, kind, {}) for kind in ("HC0", "HC1", "HC2", "HC3")),
    ({"cluster": "site"}, "cluster", {}),
    ({"lags": 0}, "HAC", {"maxlags": 0}),
    ({"lags": 9}, "HAC", {"maxlags": 9}),
]


@pytest.mark.parametrize(("options", "kind", "theirs"), COVARIANCES)
@pytest.mark.parametrize("route", ["frame", "weighted arrays", "file", "dask"])
def test_robust_errors(tmp_path, monkeypatch, route, options, kind, theirs):
    data = LARGE if route == "weighted arrays" else SMALL
    weights = None if route == "frame" else "w"
    expected = smf.wls("y ~ a + b", data, weights=1 if weights is None else data.w).fit()
    expected = expected.get_robustcov_results(
        kind, use_t=True, **({"groups": data.site} if kind == "cluster" else theirs)
    )
    if route == "weighted arrays":
        x, y = data[["a", "b"]].to_numpy(), data[["z", "y"]].to_numpy()
        options = {"cluster": data.site} if kind == "cluster" else options
        fit = bf.fit(x, y, weights=data.w).robust(x, y, weights=data.w, **options)
        assert_allclose(fit.cov[..., 1], expected.cov_params(), rtol=1e-9)
        return
    if route == "file":
        monkeypatch.setattr(chunks, "CHUNK_BYTES", 200)
        SMALL.to_csv(data := tmp_path / "a.csv")
    data = dd.from_pandas(SMALL, npartitions=12) if route == "dask" else data
    fit = bf.lm("y ~ a + b", data, weights=weights).robust(data, **options)
    assert_allclose(fit.cov, expected.cov_params(), rtol=1e-9)
    assert_allclose(fit.pvalues, expected.pvalues, rtol=1e-9)
    assert_allclose(fit.conf_int(), expected.conf_int(), rtol=1e-9)
    assert_allclose(
        [fit.anova().overall.f, fit.anova().overall.p],
        [expected.fvalue, expected.f_pvalue],
        rtol=1e-9,
    )


@pytest.mark.parametrize(
    ("formula", "theirs"),
    [
        ("y ~ a + g", None),
        ("y ~ a*g + b", None),
        ("y ~ a + b - 1", None),
        ("y ~ a + a^2 + b", "y ~ a + I(a**2) + b"),
    ],
)
def test_anova(formula, theirs):
    tests, model = (
        bf.lm(formula, SMALL, weights="w").anova(),
        smf.wls(theirs or formula, SMALL, weights=SMALL.w).fit(),
    )
    expected = anova_lm(model, typ=2).rename(index={"I(a ** 2)": "a^2"})
    assert_allclose([tests.overall.f, tests.overall.p], [model.fvalue, model.f_pvalue], rtol=1e-9)
    for term, test in tests.items():
        assert_allclose(
            [test.df, test.f, test.p], expected.loc[term, ["df", "F", "PR(>F)"]], rtol=1e-9
        )


def test_anova_of_calendar_years_smooths_and_dependent_columns():
    plain, years = (
        bf.lm("y ~ poly(a, 5) + b", SMALL.assign(a=SMALL.a + origin)).anova()
        for origin in (0, 2000)
    )
    assert_allclose(years["poly(a, 5)"], plain["poly(a, 5)"], rtol=1e-9)
    smooth = bf.lm("y + z ~ s(a) + s(b)", LARGE[:900]).anova()
    assert smooth["s(a)"].p[0] < 1e-9 < 0.01 < smooth["s(a)"].p[1]
    with pytest.warns(bf.BasisfitWarning):
        twice = bf.lm("y ~ a + I(2*a) + b", SMALL).anova()
    assert_allclose(
        [twice.overall, twice["b"]],
        [(once := bf.lm("y ~ a + b", SMALL).anova()).overall, once["b"]],
    )
    assert np.isnan(twice["a"].f)


@pytest.mark.parametrize("weights", [None, "w"])
def test_diagnostics(weights):
    roots = np.sqrt(SMALL.w) if weights else 1 + 0 * SMALL.w
    model = smf.ols(
        "y ~ 0 + one + a + b", SMALL[["y", "a", "b"]].assign(one=1).mul(roots, axis=0)
    ).fit()
    expected, padded = model.get_influence(), pd.concat([SMALL, SMALL[:1].assign(y=np.nan)])
    with pytest.warns(bf.BasisfitWarning, match="Dropped"):
        fit = bf.lm("y ~ a + b", padded, weights=weights)
    for each in (fit, fit.robust(padded)):
        rows = np.array(each.diagnostics(padded))
        theirs = (
            expected.hat_matrix_diag,
            expected.resid_studentized_external,
            expected.cooks_distance[0],
        )
        assert_allclose(
            rows[:, :-1], [*theirs, expected.resid_press / roots, np.ones(70)], rtol=1e-9
        )
        assert np.isnan(rows[:, -1]).all()


def test_leave_one_out_residuals_of_a_large_ridge_fit(rng):
    x, y = rng.normal(size=(150_000, 5)), rng.normal(size=150_000)
    rows = bf.fit(x, y, penalty=3e4).diagnostics(x, y)
    assert_allclose(
        rows.loo_residual[0], bf.fit(x[1:], y[1:], penalty=3e4).residuals(x[:1], y[:1]), rtol=1e-11
    )


@pytest.mark.parametrize(
    ("message", "call"),
    [
        ("69 usable rows", lambda fit: fit.robust(SMALL[1:])),
        ("69 usable rows", lambda fit: fit.diagnostics(SMALL[1:])),
        ("69 usable rows", lambda fit: fit.diagnostics(dd.from_pandas(SMALL[1:], npartitions=3))),
        ("residuals differ", lambda fit: fit.diagnostics(SMALL.assign(y=SMALL.z))),
        ("residuals differ", lambda fit: fit.robust(SMALL.assign(y=SMALL.z))),
        (
            "weights differ",
            lambda _: bf.fit(SMALL.a, SMALL.y, weights=SMALL.w).robust(SMALL.a, SMALL.y),
        ),
        ("Give one", lambda fit: fit.robust(SMALL, cluster="g", lags=2)),
        ("one cluster", lambda fit: fit.robust(SMALL.assign(g="p"), cluster="g")),
        ("no cluster", lambda fit: fit.robust(SMALL, cluster=[None, *SMALL.g[1:]])),
        ("already", lambda fit: fit.robust(SMALL).robust(SMALL)),
    ],
)
def test_refusals(message, call):
    with pytest.raises(bf.BasisfitError, match=message):
        call(bf.lm("y ~ a", SMALL))


def test_from_the_command_line(tmp_path):
    SMALL.to_csv(path := tmp_path / "a.csv", index=False)
    fit = bf.lm("y ~ a + g", SMALL)
    printed = json.loads(
        run(
            "fit",
            path,
            "y ~ a + g",
            "--cluster",
            "site",
            "--anova",
            "--json",
            "--save",
            tmp_path / "m",
        ).stdout
    )
    assert_allclose(printed["stderr"], fit.robust(SMALL, cluster="site").stderr)
    assert_allclose(printed["anova"]["g"]["f"], fit.robust(SMALL, cluster="site").anova()["g"].f)
    assert (
        "Robust standard errors: HC1"
        in run("fit", path, "y ~ a", "--robust", "hc1", "--anova").stdout
    )
    assert_allclose(
        pl.read_csv(run("diagnose", tmp_path / "m", path).stdout_bytes)[:, -5:].to_numpy().T,
        fit.diagnostics(SMALL),
    )


def test_the_summary_is_quiet_on_good_data(rng):
    alarms = 0
    for trial in range(300):
        n = [10, 30, 100, 3000][trial % 4]
        x = rng.choice([rng.uniform(size=(n, 3)), rng.normal(size=(n, 3))])[:, : 1 + trial % 3]
        basis = bf.Polynomial(3) if x.shape[1] == 1 else None
        alarms += "attention" in str(bf.fit(x, x.sum(axis=1) + 0.2 * rng.normal(size=n), basis))
    assert alarms <= 4


@pytest.mark.parametrize("n", [40, 400, 50_000])
def test_the_summary_says_what_needs_attention(rng, n):
    x, noise = np.linspace(0, 1, n), 0.1 * rng.normal(size=n)

    def said(x, y, *basis, **options):
        return " ".join(
            str(bf.fit(x, y, *basis, **options)).partition("Needs attention:")[2].split()
        )

    assert (
        said(x, 3 * x**2 + noise)
        == "- The residuals still curve with x. Try a higher degree, or a smooth."
    )
    assert "still curve" in said(x, 9 * np.sin(9 * x) + noise, bf.Polynomial(4))
    assert "noise is uneven" in said(x, x + noise * np.exp(4 * x))
    assert "as y_std allows" in said(x, x + noise, y_std=0.02)
    if n < 2000:
        assert "One point decides much of the fit: x = 3 with target -9" in said(
            np.append(x, 3), np.append(x + noise, -9)
        )
    else:
        assert "A few rows" in said(x, x + noise + 1e3 * (np.arange(n) == 1))
    with pytest.warns(bf.BasisfitWarning):
        assert "cannot determine 'x0', 'x1'" in said(np.column_stack([x, x]), x + noise)


@pytest.mark.parametrize("kind", ["HC2", "HC3"])
def test_the_only_row_of_a_level_takes_the_pooled_noise(kind):
    data = SMALL.assign(g=SMALL.g.where(SMALL.index > 0, "z"))
    rest = smf.wls("y ~ a + g", data[1:], weights=data.w[1:]).fit(cov_type=kind)
    baseline = rest.get_prediction(data[:1].assign(g="p")).var_pred_mean[0]
    fit = bf.lm("y ~ a + g", data, weights="w").robust(data, kind)
    assert_allclose(fit.stderr[-1] ** 2, baseline + rest.scale / data.w[0])
    assert_allclose(fit.stderr[:-1], rest.bse[["Intercept", "a", "g[T.q]", "g[T.r]"]])


@pytest.mark.parametrize(
    ("formula", "term", "without", "within"),
    [
        ("a + a^2 + b + a:b", "a^2", "a*b", "a*b + I(a**2)"),
        ("a + a^2 + b + a:b", "a", "I(a**2) + b", "a + I(a**2) + b"),
        ("a + b + a^2:b", "a", "b + I(a**2):b", "a + b + I(a**2):b"),
        ("poly(a, 2) + b + a:b", "poly(a, 2)", "b", "a + I(a**2) + b"),
        ("g + a:g", "g", "1", "g"),
        ("g*h", "g:h", "g + h", "g*h"),
        ("g*h", "g", "h", "g + h"),
        ("a*g*h", "g:h", "a*g + a*h", "a*g + a*h + g:h"),
        ("a*g*h", "a:g:h", "a*g + a*h + g:h", "a*g*h"),
        ("a + a^2 + I(2*a^2)", "a", "I(a**2)", "a + I(a**2)"),
        ("poly(a, 2) + I(2*a)", "poly(a, 2)", "a", "a + I(a**2)"),
    ],
)
@pytest.mark.parametrize("empty", ["p", "r"])
@pytest.mark.filterwarnings("ignore::basisfit.BasisfitWarning", "ignore:The design matrix is rank")
def test_anova_against_refits(formula, term, without, within, empty):
    data = SMALL.assign(h=np.where((SMALL.site > 7) & (SMALL.g != empty), "v", "u"))
    fit = bf.lm(f"y ~ {formula}", data)
    small, large = (smf.ols(f"y ~ {each}", data).fit() for each in (without, within))
    df = small.df_resid - large.df_resid
    test = fit.anova()[term]
    assert_allclose([test.df, test.f], [df, (small.ssr - large.ssr) / df / fit.sigma**2])


def test_an_unknown_term_is_answered_with_the_known_ones():
    tests = bf.lm("y ~ a + g", SMALL).anova()
    assert "q" not in tests
    with pytest.raises(bf.BasisfitError, match=r"^There is no term 'q'. The terms are 'a', 'g'"):
        tests["q"]


@pytest.mark.parametrize(
    "options",
    [{}, {"penalty": 3.0}, {"prior": bf.Prior()}, {"prior": bf.Prior(1, 1)}, {"y_std": "w"}],
)
def test_lazy_diagnostics_accept_the_rows_of_the_fit(options):
    fit = bf.lm("y + b ~ poly(a, 3) + g", SMALL, **options)
    lazy = fit.diagnostics(dd.from_pandas(SMALL, npartitions=3))
    assert_allclose(lazy.studentized.compute(), fit.diagnostics(SMALL).studentized)


def notes(fit):
    return " ".join(str(fit).partition("Needs attention:")[2].split())


@pytest.mark.parametrize(("row", "size"), [(100, 1000), (70, 1000), (100, 9)])
def test_an_outlier_of_low_leverage_is_named(rng, row, size):
    x = np.arange(200.0)
    said = notes(bf.fit(x, x + rng.normal(size=200) + size * (x == row)))
    assert said.startswith("- One point") and f"x = {row} " in said and "uneven" not in said


def test_too_small_a_y_std_blames_no_point(rng):
    x = np.linspace(1, 10, 20)
    for _ in range(10):
        said = notes(bf.fit(x, x + 5 * rng.normal(size=20), y_std=1.0))
        assert "as y_std allows" in said and "One point" not in said


@pytest.mark.parametrize("level", "pqr")
def test_a_noisy_level_is_noticed(level):
    data = LARGE[:120]
    fit = bf.lm("y ~ a + g", data.assign(y=data.a + data.z * np.where(data.g == level, 10, 1)))
    assert "-fold with g, " in notes(fit)
    assert notes(fit).endswith("(--noise varying), or give weights.")
    assert not set("{}") & set(notes(fit))


def test_a_nearly_singular_fit_knows_its_own_rows():
    x = np.linspace(1, 10, 200)
    with pytest.warns(bf.BasisfitWarning, match="cannot determine"):
        fit = bf.fit(x, np.sin(x), bf.Gaussian(40, width=2.0))
    assert fit.diagnostics(x, np.sin(x)).leverage.sum() == pytest.approx(fit.rank, rel=1e-2)
    with pytest.raises(bf.BasisfitError, match="residuals differ"):
        fit.diagnostics(x, np.cos(x))
