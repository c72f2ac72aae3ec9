"""Fixed effects and random intercepts, against dummies, dense algebra, pyfixest and lme4."""

import json
import pickle
import warnings

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from commands import run
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize

import basisfit as bf
from basisfit.solve.effects import system

FIXED = "y ~ x + z | firm + year"
RANDOM = "y ~ x + z + (1 | firm) + (1 | year)"


def panel(seed=0, rows=400, firms=120):
    """Synthetic, with singletons, and with firms nested in sectors."""
    rng = np.random.default_rng(seed)
    firm = rng.integers(firms, size=rows)
    year = rng.integers(8, size=rows)
    shift = rng.normal(size=firms)[firm] + rng.normal(size=8)[year]
    x = rng.normal(size=rows) + shift / 2
    z = rng.random(rows)
    y = x + np.sin(6 * z) + shift + rng.normal(size=rows)
    columns = {"firm": firm, "year": year, "sector": firm // 10, "x": x, "z": z, "y": y}
    return pd.DataFrame(columns).assign(
        w=rng.uniform(0.5, 2, rows), lot=rng.integers(15, size=rows)
    )


def chain(firms=1500, seed=1):
    """Each worker links two neighbouring firms, and no more."""
    rng = np.random.default_rng(seed)
    worker = np.repeat(np.arange(firms - 1), 4)
    firm = worker + np.tile([0, 0, 1, 1], firms - 1)
    x = rng.normal(size=len(firm)) + firm / 50
    y = 2 * x + rng.normal(size=firms)[firm] + np.sqrt(worker) + rng.normal(size=len(firm))
    return pd.DataFrame({"worker": worker, "firm": rng.permutation(firms)[firm], "x": x, "y": y})


def dummies(data, name):
    return pd.get_dummies(data[name]).to_numpy(float)


@pytest.fixture(scope="module")
def data():
    return panel()


@pytest.mark.parametrize("factors", [["firm"], ["year", "firm"], ["firm", "year", "lot"]])
@pytest.mark.parametrize("options", [{}, {"weights": "w"}, {"y_std": "w"}])
def test_fixed_effects_equal_dummies(data, factors, options):
    fit = bf.lm(f"y + I(y^2) ~ x + poly(z, 2) | {' + '.join(factors)}", data, **options)
    terms = " + ".join(f"C({name})" for name in factors)
    full = bf.lm(f"y + I(y^2) ~ x + poly(z, 2) + {terms}", data, **options)
    assert fit.names == full.names[1:4]
    for name in ("coef", "stderr", "pvalues"):
        assert_allclose(getattr(fit, name), getattr(full, name)[1:4], rtol=1e-10)
    for name in ("dof", "r2", "r2_adjusted", "aic", "sigma"):
        assert_allclose(getattr(fit, name), getattr(full, name), rtol=1e-11)
    assert_allclose(fit.interval(data), full.interval(data), atol=1e-8)
    assert_allclose(fit.anova()["x"].p, full.anova()["x"].p, rtol=1e-8)
    assert_allclose(fit.test("x = 1").p, full.test("x = 1").p, rtol=1e-8)


def test_leverage_and_its_errors_equal_those_of_dummies(data):
    data = data[data.groupby("firm").y.transform("size") > 1]
    fit = bf.lm(FIXED, data, weights="w")
    full = bf.lm("y ~ x + z + C(firm) + C(year)", data, weights="w")
    assert_allclose(fit.diagnostics(data), full.diagnostics(data), atol=1e-8)
    for kind in ("HC0", "HC1", "HC3"):
        assert_allclose(
            fit.robust(data, kind=kind).stderr, full.robust(data, kind=kind).stderr[1:3]
        )


@pytest.mark.parametrize(
    ("cluster", "weights", "expected"),
    [
        ("firm", None, [0.073167322, 0.199928093]),
        ("sector", "w", [0.07183515, 0.243703296]),
        ("lot", None, [0.055921035, 0.226667559]),
        (["firm", "year"], None, [0.057366651, 0.290246364]),
        (["sector", "lot"], "w", [0.047819123, 0.217772347]),
    ],
)
def test_clustered_errors_equal_pyfixest(data, cluster, weights, expected):
    assert_allclose(
        bf.lm(FIXED, data, cluster=cluster, weights=weights).stderr, expected, rtol=1e-7
    )


def test_singletons_count_towards_no_robust_error(data):
    assert_allclose(bf.lm(FIXED, data).robust(data, kind="HC1").stderr, [0.071703516, 0.217793588])
    paired = data[data.groupby("firm").y.transform("size") > 1]
    assert_allclose(*(bf.lm(FIXED, rows).robust(rows).stderr for rows in (data, paired)))


@pytest.mark.parametrize("formula", [FIXED, RANDOM, "y ~ s(z) + x | firm:year"])
def test_a_prediction_is_the_terms_plus_the_effects(data, formula):
    fit = bf.lm(formula, data)
    rows = data.head(20)
    expected = fit.design(rows) @ fit.coef
    for name, effects in fit.effects.items():
        expected += [effects[key] for key in rows[name.split(":")].itertuples(index=False)]
        assert effects.counts.sum() == fit.n
        assert len(effects.table()) == len(effects.levels)
    assert_allclose(fit.predict(rows), expected, atol=1e-10)


def test_nested_and_disconnected_factors_cost_only_their_rank(data):
    data = data.assign(period=data.year + 8 * (data.firm >= 60))
    fit = bf.lm("y ~ x | firm + sector + period", data)
    columns = np.hstack([data[["x"]], *(dummies(data, f) for f in ("firm", "sector", "period"))])
    assert fit.dof == len(data) - np.linalg.matrix_rank(columns)
    assert_allclose(fit.predict(data), columns @ np.linalg.lstsq(columns, data.y)[0], atol=1e-10)
    assert_allclose(fit.effects["sector"].values, 0, atol=1e-12)
    for fact in ("firm is nested in sector", "firm and period form 2 sets", "singletons"):
        assert fact in str(fit)
    unlinked = data[data.firm < 60].head(1).assign(period=9)
    with pytest.warns(bf.BasisfitWarning, match="do not determine"):
        assert np.isnan(fit.interval(unlinked)).all()


@pytest.mark.parametrize("added", ["size", "age", "shifted"])
def test_an_absorbed_regressor_is_named_and_harms_no_other(data, added):
    size = np.sqrt(data.firm)
    data = data.assign(size=size, age=data.year - size, shifted=data.z + size)
    with pytest.warns(bf.BasisfitWarning, match=f"'{added}'.*absorb"):
        fit = bf.lm(f"y ~ x + z + {added} | firm + year", data, cluster="lot")
    without = bf.lm(FIXED, data, cluster="lot")
    assert_allclose(fit.stderr[0], without.stderr[0])
    assert np.isnan(fit.stderr[2])
    assert_allclose(fit.interval(data), without.interval(data), atol=1e-8)


@pytest.mark.parametrize("limit", [system.MOST_ENTRIES, 0], ids=["factored", "forest"])
def test_a_chain_of_workers_and_firms_converges(monkeypatch, limit):
    monkeypatch.setattr(system, "MOST_ENTRIES", limit)
    data = chain()
    fit = bf.lm("y ~ x | worker + firm", data)
    # On a tree, the effects fit the mean of every pair of levels.
    within = data[["x", "y"]] - data.groupby(["worker", "firm"])[["x", "y"]].transform("mean")
    slope = within.x @ within.y / (within.x @ within.x)
    assert_allclose(fit.coef, slope, rtol=1e-12)
    assert_allclose(fit.residuals(data), within.y - slope * within.x, atol=1e-9)
    if limit:
        leverage = np.square(fit.mean(data).stderr / fit.sigma)
        assert_allclose(leverage.mean(), 0.5, rtol=0.05)


def test_compiled_passes_agree_with_plain_ones(monkeypatch):
    data = panel(rows=6000, firms=1500).assign(lot=lambda d: (d.z * 1e6).astype(int) % 900)
    formula = "y ~ x + poly(z, 7) | firm + lot + year"
    plain = bf.lm(formula, data, weights="w", cluster="firm")
    monkeypatch.setattr("basisfit.solve.effects.rows.worth_compiling", lambda *_: True)
    compiled = bf.lm(formula, dd.from_pandas(data, npartitions=2), weights="w", cluster="firm")
    assert_allclose(compiled.stderr, plain.stderr, rtol=1e-9)
    assert_allclose(compiled.predict(data), plain.predict(data), atol=1e-10)


@pytest.mark.parametrize("effects", ["| firm + year", "+ (1 | firm)"])
def test_large_offsets_and_effects_cost_no_digits(data, effects):
    """The targets are exact in float64, so the coefficients are known."""
    x = 2.0**20 + np.round(data.x * 64) / 64
    y = 3 * (x - 2.0**20) ** 2 + 2.0**16 * data.firm + 2.0**30
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        fit = bf.lm(f"y ~ poly(x, 2) {effects}", data.assign(x=x, y=y))
    assert_allclose(fit.coef[-1], 3, rtol=1e-9)


@pytest.mark.parametrize(
    ("formula", "weights", "coef", "stderr", "deviations"),
    [
        ("y ~ x + (1 | firm) + (1 | year)", None, 1.169702205, 0.071005389, [0.8900302, 1.26062]),
        ("y ~ x + (1 | sector/firm)", "w", 1.80902317, 0.06850155, [0.66022285, 0]),
        ("y ~ x + (1 | firm) + (1 | lot)", None, 1.805036073, 0.06954511, [0.4932541, 0.0735202]),
        ("z ~ x + (1 | lot)", None, 0.015920995, 0.011373957, [0]),
    ],
)
def test_random_intercepts_equal_lme4(data, formula, weights, coef, stderr, deviations):
    fit = bf.lm(formula, data, weights=weights)
    assert_allclose([fit.coef[1], fit.stderr[1]], [coef, stderr], rtol=1e-6)
    assert_allclose([each.std for each in fit.effects.values()], deviations, rtol=1e-5)


@pytest.mark.parametrize("factors", [["firm", "year"], ["firm", "sector"]])
@pytest.mark.parametrize("firms", [120, 2600])
def test_random_intercepts_solve_the_mixed_model_equations(factors, firms):
    data = panel(rows=700, firms=firms)
    data["y"] += np.sin(data.sector**2)
    fit = bf.lm("y ~ x + " + " + ".join(f"(1 | {name})" for name in factors), data)
    blocks = [fit.effects[name].std / fit.sigma * dummies(data, name) for name in factors]
    columns = np.hstack([fit.design(data), *blocks])
    inverse = np.linalg.inv(columns.T @ columns + np.diag(np.arange(columns.shape[1]) > 1))
    mean = fit.mean(data)
    assert_allclose(mean.value, columns @ inverse @ columns.T @ data.y, atol=1e-10)
    assert_allclose(mean.stderr**2, fit.sigma**2 * ((columns @ inverse) * columns).sum(axis=1))


def test_a_new_level_predicts_the_population_with_a_wider_interval(data):
    fit = bf.lm("y ~ x + (1 | firm)", data)
    rows = {"x": [1.0, 1.0, 1.0], "firm": [3, 999, None]}
    mean = fit.mean(rows)
    assert_allclose(mean.value[1], fit.coef.sum())
    assert_allclose(mean.stderr[1] ** 2, fit.cov.sum() + fit.effects["firm"].std ** 2)
    lower, upper = fit.interval(rows)
    assert upper[1] - lower[1] > upper[0] - lower[0]
    assert np.isnan([lower[2], mean.value[2]]).all()
    with pytest.raises(bf.BasisfitError, match=r"'999'.*\(1 \| firm\)"):
        bf.lm("y ~ x | firm", data).predict(rows)


def test_a_balanced_design_has_the_classical_degrees_of_freedom(rng):
    group = np.repeat(np.arange(9), 6)
    data = {"g": group, "between": group % 3, "within": np.tile(np.arange(6), 9)}
    data["y"] = 3 * rng.normal(size=9)[group] + rng.normal(size=54)
    tests = bf.lm("y ~ between + within + (1 | g)", data).anova()
    assert_allclose([tests["between"].dof, tests["within"].dof], [7, 44], rtol=1e-3)


def test_stated_noise_gives_a_meta_analysis(rng):
    errors = rng.uniform(0.2, 1, 30)
    y = rng.normal(1, np.hypot(errors, 0.7))

    def loss(point):
        weights = 1 / (errors**2 + point[0] ** 2)
        squares = weights @ (y - np.average(y, weights=weights)) ** 2
        return squares - np.log(weights).sum() + np.log(weights.sum())

    fit = bf.lm("y ~ (1 | study)", {"y": y, "e": errors, "study": np.arange(30)}, y_std="e")
    assert_allclose(fit.effects["study"].std, minimize(loss, [1.0]).x, rtol=1e-4)


def test_a_smooth_beside_fixed_effects_equals_one_beside_dummies(data):
    fit = bf.lm("y ~ x + s(z) | year", data)
    full = bf.lm("y ~ x + s(z) + C(year)", data, noise="constant")
    assert_allclose(fit.predict(data), full.predict(data), atol=1e-5)
    assert_allclose(fit.edf, full.edf, rtol=1e-5)
    assert_allclose(fit.derivative({"x": [0], "z": [0.5]}, "z").value, -6, rtol=0.3)


@pytest.mark.parametrize("effects", ["| firm", "+ (1 | firm)"])
def test_an_automatic_degree_equals_that_degree_written_out(data, effects):
    fit = bf.lm(f"y ~ x + poly(z, auto) {effects}", data)
    written = bf.lm(f"y ~ x + poly(z, 3) {effects}", data)
    assert_allclose(fit.coef, written.coef, rtol=1e-5)
    assert_allclose(fit.predict(data), written.predict(data), atol=1e-5)


@pytest.mark.parametrize(
    ("formula", "options"),
    [(FIXED, {"cluster": "sector"}), (RANDOM, {}), ("y ~ s(z) | firm + sector:year", {})],
)
def test_every_route_agrees(data, tmp_path, formula, options):
    data = data.assign(firm=[f"firm {each}" for each in data.firm])
    data.loc[[3, 250], "firm"] = None
    data.loc[7, "z"] = np.nan
    for part in range(3):
        data[150 * part :][:150].to_csv(tmp_path / f"{part}.csv", index=False)
    routes = data, str(tmp_path / "*.csv"), dd.from_pandas(data, npartitions=4)
    with pytest.warns(bf.BasisfitWarning, match="Dropped 3 rows"):
        fit, *others = (bf.lm(formula, each, weights="w", **options) for each in routes)
    fit.save(tmp_path / "model.json")
    for other in (*others, bf.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(fit))):
        assert_allclose(other.stderr, fit.stderr, rtol=1e-7)
        assert_allclose(
            other.interval(data, kind="mean"), fit.interval(data, kind="mean"), atol=1e-7
        )
        assert_array_equal(other.effects["firm"].levels, fit.effects["firm"].levels)
    assert_allclose(fit.predict(routes[2]).compute(), fit.predict(data))


@pytest.mark.parametrize("formula", [FIXED, RANDOM])
def test_the_commands_fit_predict_and_report(data, tmp_path, formula):
    data.to_csv(path := tmp_path / "data.csv", index=False)
    model, page = tmp_path / "model.json", tmp_path / "page.html"
    printed = run("fit", path, formula, "--json", "--save", model, "--report", page)
    fit = bf.lm(formula, data)
    assert_allclose(
        json.loads(printed.stdout)["effects"]["year"]["values"], fit.effects["year"].values
    )
    assert "levels" in page.read_text()
    run("predict", model, path, "-o", tmp_path / "out.csv")
    assert_allclose(pd.read_csv(tmp_path / "out.csv")["upper"], fit.interval(data)[1])


@pytest.mark.parametrize("formula", [FIXED, RANDOM])
def test_pictures_show_the_rows_less_their_effects(data, formula):
    fit = bf.lm(formula, data)
    for options in ({}, {"data": data}):
        axes = fit.plot("residuals", **options).axes[0]
        drawn = max((each.get_offsets() for each in axes.collections), key=len)
        assert_allclose(np.sort(drawn[:, 1]), np.sort(fit.residuals(data)), atol=1e-9)


@pytest.mark.parametrize("formula", [FIXED, RANDOM])
@pytest.mark.parametrize(
    "options",
    [
        {"noise": "ar1"},
        {"noise": "auto"},
        {"loss": "huber"},
        {"prior": bf.Prior()},
        {"penalty": bf.Lasso()},
        {"bounds": (0, None)},
        {"penalty": "auto", "criterion": "loo"},
    ],
)
def test_other_options_are_refused_by_name(data, formula, options):
    with pytest.raises(bf.BasisfitError, match=f"{[*options][-1]}.*cannot be combined with"):
        bf.lm(formula, data, **options)


@pytest.mark.parametrize("formula", ["y ~ x | firm", "y ~ x + (1 | firm)"])
@pytest.mark.parametrize(
    "call",
    [
        lambda fit, data: fit.invert([1.0]),
        lambda fit, data: fit.integral(0, 1),
        lambda fit, data: fit.peak(),
        lambda fit, data: fit.detection_limit(),
        lambda fit, data: fit.lack_of_fit(data),
        lambda fit, data: fit.difference(data, data),
        lambda fit, data: fit.mean(data, simultaneous=True),
        lambda fit, data: fit.robust(data, lags=2),
        lambda fit, data: fit.equation(),
        lambda fit, data: fit.cost(fit.coef),
        lambda fit, data: fit.plot("leverage"),
        lambda fit, data: bf.lm_by(fit.formula, data, by="year"),
    ],
)
def test_other_calls_are_refused_by_name(data, formula, call):
    with pytest.raises(bf.BasisfitError, match=r"fixed effects|random intercepts"):
        call(bf.lm(formula, data), data)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ (x | firm)", "Only the intercept"),
        ("y ~ x:(1 | firm)", "term of its own"),
        ("y ~ x + (1 | firm) | year", "cannot be combined"),
        ("y ~ x | log(firm)", "name columns"),
        ("y ~ x | firm | year", "Write effects as"),
        ("y ~ x | frim", "firm"),
        ("y ~ x | z", "as many levels"),
        ("y ~ x + (1 | z)", "every row"),
        ("y + z ~ x + (1 | firm)", "one at a time"),
    ],
)
def test_a_bad_formula_names_its_fault(data, formula, message):
    with pytest.raises(bf.BasisfitError, match=message):
        bf.lm(formula, data)


def test_a_category_of_too_many_levels_points_to_effects():
    with pytest.raises(bf.BasisfitError, match=r"y ~ x \| g"):
        bf.lm("y ~ C(g)", {"y": np.ones(6000), "g": np.arange(6000)})


def test_crossed_intercepts_without_noise_are_refused(data):
    exact = data.assign(y=2 * data.x + data.firm + np.sin(data.year))
    with pytest.raises(bf.BasisfitError, match="almost no noise"):
        bf.lm(RANDOM, exact)


def test_a_random_intercept_is_no_arithmetic(data):
    for options in ({"weights": "(1 | firm)"}, {"noise": bf.Varying("(1 | firm)")}):
        with pytest.raises(bf.BasisfitError):
            bf.lm("y ~ x", data, **options)


def test_compare_tests_fixed_effects_as_it_does_dummies(data):
    absorbed = ["y ~ x", "y ~ x | year", "y ~ x | sector + year", "y ~ x + z | sector:year"]
    written = ["y ~ x", "y ~ x + C(year)", "y ~ x + C(sector) + C(year)", "y ~ x + z + C(both)"]
    data = data.assign(both=data.sector * 8 + data.year)
    found = bf.compare(*(bf.lm(formula, data) for formula in absorbed))
    rss, dof = np.array([(fit.rss, fit.dof) for fit in (bf.lm(each, data) for each in written)]).T
    assert_allclose(found.f, np.diff(-rss) / np.diff(-dof) / (rss[-1] / dof[-1]), rtol=1e-9)
    crossed = bf.compare(bf.lm("y ~ x | year", data), bf.lm("y ~ x | firm", data))
    assert np.isnan(crossed.p).all()
    with pytest.raises(bf.BasisfitError, match="values differ"):
        bf.compare(bf.lm("y ~ x", data), bf.lm("y ~ x | firm", data.assign(y=2 * data.y)))


@pytest.mark.parametrize(
    ("terms", "cause"),
    [
        ("C(year) + (1 | year)", "fit each level"),
        ("C(year) + (1 | firm) + (1 | year)", "fit each level"),
        ("I(year > 3) + (1 | late)", "fit each level"),
        ("(1 | firm) + (1 | year) + (1 | sector:firm)", "group the rows alike"),
    ],
)
def test_a_variance_that_the_rows_cannot_show_is_refused(data, terms, cause):
    with pytest.raises(bf.BasisfitError, match=cause):
        bf.lm(f"y ~ x + {terms}", data.assign(late=data.year > 3))


def test_few_levels_beside_many_columns_still_have_a_variance(data):
    data = data.assign(other=data.lot % 8)
    fit = bf.lm("y ~ x + poly(z, 9) + (1 | year) + (1 | other)", data)
    assert fit.effects["year"].std > 0.1


@pytest.mark.parametrize("effects", ["| firm", "+ (1 | firm)"])
def test_a_chosen_size_widens_the_curve_and_not_the_effects(data, effects):
    chosen = bf.lm(f"y ~ x + poly(z, auto) {effects}", data)
    given = bf.lm(
        f"y ~ x + poly(z, {len(chosen.names) - 1 - chosen.has_intercept}) {effects}", data
    )
    assert chosen.names == given.names
    assert chosen.selection.widening > 1.15
    ratios = chosen.mean(data).stderr / given.mean(data).stderr
    assert ratios.min() > 1 - 1e-12  # A singleton owes nothing to the curve.
    assert ratios.max() > 1.01
    assert np.median(ratios) < 1.02


@pytest.mark.parametrize(
    "start", [pd.Timestamp("2020-03-01 06:00", tz="Europe/Paris"), pd.Timedelta("6h")]
)
def test_a_level_is_found_by_its_time_or_duration(data, start):
    timed = data.assign(year=start + pd.to_timedelta(data.year * 7, "h"))
    expected = bf.lm(FIXED, data).effects["year"][data.year[0]]
    found = bf.lm(FIXED, timed).effects["year"]
    assert found[timed.year[0]] == pytest.approx(expected)
    assert found[timed.year[0].to_numpy()] == pytest.approx(expected)


@pytest.mark.parametrize("curve", ["poly(t, auto)", "s(t)"])
def test_a_chosen_curve_leaves_the_levels_their_variance_under_little_noise(curve):
    rng = np.random.default_rng(6)
    t = np.repeat(np.arange(6), 20)
    y = 5 * t + rng.normal(size=6)[t] + 1e-4 * rng.normal(size=120)
    fit = bf.lm(f"y ~ {curve} + (1 | t)", {"t": t, "y": y})
    assert 0.5 < fit.effects["t"].std < 3


def test_a_variance_of_zero_beside_a_far_greater_one_is_not_taken_for_unknown():
    rng = np.random.default_rng(3)
    lot = np.repeat(np.arange(24), 5)
    x = rng.normal(size=120)
    y = x + np.tile(rng.normal(size=12), 2)[lot] + 1e-4 * rng.normal(size=120)
    fit = bf.lm("y ~ x + (1 | site / lot)", {"site": lot // 12, "lot": lot, "x": x, "y": y})
    assert fit.effects["site"].std < 0.01
    assert 0.5 < fit.effects["site:lot"].std < 3


def test_variances_that_do_not_settle_are_an_error(rng, monkeypatch):
    monkeypatch.setattr("basisfit.solve.effects.fitting._MOST_ROUNDS", 1)
    g = np.arange(90) % 9
    x = rng.random(90)
    data = {"x": x, "g": g, "y": np.sin(6 * x) + 3 * np.cos(g) + rng.normal(0, 0.1, 90)}
    with pytest.raises(bf.BasisfitError, match="did not settle"):
        bf.lm("y ~ s(x) + (1 | g)", data)
