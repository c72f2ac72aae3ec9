"""Slopes, areas, peaks and tests, against exact arithmetic, statsmodels and simulation."""

import re
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import integrate, stats
from statsmodels.stats.anova import anova_lm

import basisfit as bf


@pytest.fixture
def data(rng):
    n = 150
    table = pd.DataFrame(
        {
            "x": rng.uniform(1, 5, n),
            "z": rng.uniform(1, 2, n),
            "g": rng.choice(list("abc"), n),
            "date": pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(n) * 9, "D"),
        }
    )
    season = np.sin(2 * np.pi * np.arange(n) * 9 / 365.25)
    signal = np.sin(table.x) + table.z + (table.g == "b") + season
    return table.assign(y=5 + signal + rng.normal(0, 0.2, n))


def exact_solve(matrix, right):
    rows = [[*row, value] for row, value in zip(matrix, right, strict=True)]
    for i, _ in enumerate(rows):
        rows[i] = [value / rows[i][i] for value in rows[i]]
        for j, row in enumerate(rows):
            if j != i:
                rows[j] = [a - row[i] * b for a, b in zip(row, rows[i], strict=True)]
    return np.array([row[-1] for row in rows])


def test_calendar_years_against_exact_arithmetic(rng):
    years = np.arange(1990, 2021)
    y = np.sin((years - 1990) / 7) + rng.normal(0, 0.05, 31)
    fit = bf.fit(years, y, bf.Polynomial(5))
    design = np.array([[Fraction(int(t)) ** k for k in range(6)] for t in years])
    exact_y = np.array(list(map(Fraction, y)))
    gram = design.T @ design
    coef = exact_solve(gram, design.T @ exact_y)
    variance = sum((exact_y - design @ coef) ** 2) / 25
    t, u = Fraction(2011), Fraction(1995)
    cases = [
        (fit.derivative([2011]), [k * t ** (k - 1) for k in range(6)]),
        (fit.derivative([2011], order=3), [k * (k - 1) * (k - 2) * t ** (k - 3) for k in range(6)]),
        (fit.integral(1995, 2011), [(t ** (k + 1) - u ** (k + 1)) / (k + 1) for k in range(6)]),
        (fit.difference([2011], [1995]), [t**k - u**k for k in range(6)]),
        (fit.test("x^4 = 2*x^5"), [0, 0, 0, 0, 1, -2]),
    ]
    for found, row in cases:
        assert_allclose(found.value, float(coef @ row), rtol=1e-11)
        stderr = float(variance * (exact_solve(gram, row) @ row)) ** 0.5
        assert_allclose(found.stderr, stderr, rtol=1e-11)


FORMULAS = [
    "y ~ poly(x, 3) * g + z",
    "y ~ s(x) + s(z) + g",
    "y ~ s(x, z)",
    "y ~ s(x, by=g) + z",
    "y ~ s(x, period=4) + z",
    "y ~ spline(log(x), 6) + I(z / x) + sqrt(x)",
    "y ~ gaussian(x, z, 9)",
    "y ~ gaussian(x, log(x), 5) + z",
    "y ~ sigmoid(x, 4):z + fourier(x, 2, 7)",
    "y ~ poly(I(1 / (x + 273.15)), 2) + I(z^x) + I(abs(x - 9) * cos(x)) + log10(x):exp(-x)",
]


@pytest.mark.parametrize("formula", FORMULAS)
def test_slopes_and_areas_agree_with_the_predictions(data, formula):
    fit = bf.lm(formula, data, noise="constant")
    values = {"z": 1.4, "g": "b"}
    given = {name: values[name] for name in re.findall(r"\b[zg]\b", formula)}

    def curve(x):
        return fit.predict({"x": x} | given)

    x = np.array([1.7, 3.1])
    step = 1e-4
    slope = fit.derivative({"x": x} | given, "x")
    assert_allclose(slope.value, (curve(x + step) - curve(x - step)) / (2 * step), atol=1e-6)
    change = fit.difference({"x": x + step} | given, {"x": x - step} | given)
    assert_allclose(slope.stderr, change.stderr / (2 * step), rtol=1e-5)
    bend = (curve(x + step) - 2 * curve(x) + curve(x - step)) / step**2
    assert_allclose(fit.derivative({"x": x} | given, "x", 2).value, bend, atol=2e-3, rtol=1e-3)
    grid = np.linspace(1.5, 4.5, 4001)
    area = integrate.simpson(curve(grid), x=grid)
    assert_allclose(fit.integral(1.5, 4.5, given=given).value, area, rtol=1e-9)


def test_a_custom_basis_has_eight_digits(rng):
    x = rng.uniform(0, 3, 50)
    basis = bf.Custom(lambda x: np.column_stack([np.exp(-x), np.sqrt(x + 0.01)]))
    fit = bf.fit(x, np.cos(x), basis)
    one, a, b = fit.coef
    assert_allclose(fit.derivative([1]).value, -a / np.e + b / 2 / 1.01**0.5, rtol=1e-8)
    area = 3 * one + a * (1 - np.exp(-3)) + b * (3.01**1.5 - 0.001) * 2 / 3
    assert_allclose(fit.integral(0, 3).value, area, rtol=1e-10)


def test_areas_for_many_limits_and_in_either_direction(data):
    fit = bf.lm("y ~ s(x)", data)
    areas = fit.integral(3, [2, 3, 4])
    assert_allclose(areas.value, [-fit.integral(2, 3).value, 0, fit.integral(3, 4).value])
    with pytest.raises(bf.BasisfitError, match="no finite area"):
        bf.lm("y ~ I(1 / x)", data).integral(-1, 2)


def test_dates_are_per_day(data):
    fit = bf.lm('y ~ date + fourier(date, 1, period="1y")', data)
    days = pd.date_range("2021-01-01", "2021-03-01")
    rise = fit.difference({"date": days[-1]}, {"date": days[0]}).value
    assert_allclose(np.trapezoid(fit.derivative({"date": days}).value), rise, rtol=1e-3)
    area = np.trapezoid(fit.predict({"date": days}))
    assert_allclose(fit.integral("2021-01-01", "2021-03-01").value, area, rtol=1e-5)
    top = fit.peak(within=("2021-01-01", "2021-12-31"))
    assert top.x.lower < np.datetime64("2021-04-02") < top.x.upper
    assert "2021-0" in str(top)


@pytest.mark.parametrize("formula", ["y ~ poly(x, 4)", "y ~ s(x)", "y ~ spline(log(x), 8)"])
def test_a_million_slopes_are_those_of_a_few(data, formula, rng):
    fit = bf.lm(formula, data)
    x = rng.uniform(1, 5, 800_000)
    x[5] = np.nan
    many = fit.derivative({"x": x})
    few = fit.derivative({"x": x[:50]})
    assert_allclose(
        [many.value[:50], many.stderr[:50]], [few.value, few.stderr], rtol=1e-9, atol=1e-11
    )
    assert np.isnan(many.value[5])


def test_the_average_slope(data):
    fit = bf.lm("y ~ poly(x, 2) + x:z", data)
    found = fit.derivative(data, "x", average=True)
    row = np.array([0, 1, 2 * data.x.mean(), data.z.mean()])
    assert_allclose([found.value, found.stderr], [row @ fit.coef, np.sqrt(row @ fit.cov @ row)])


@pytest.mark.parametrize(
    "formula", ["y ~ s(x) + poly(z, 2) + g", "y ~ poly(x, 2) * g + z", "y ~ s(x):g + z"]
)
def test_terms_are_those_of_the_design(data, formula):
    fit = bf.lm(formula, data, noise="constant")
    design = fit.design(data)
    total = data.y.mean()
    for term, columns in zip(fit.anova(), fit.internals.model.term_columns, strict=True):
        part = (design - design.mean(axis=0))[:, columns]
        found = fit.mean(data, term, centred=True)
        assert_allclose(found.value, part @ fit.coef[columns], atol=1e-9)
        variances = np.einsum("ij,jk,ik->i", part, fit.cov[columns, columns], part)
        assert_allclose(found.stderr, np.sqrt(variances), rtol=1e-7)
        assert_allclose(fit.mean(data, [term]).value, found.value + data.y.mean())
        total += found.value
    assert_allclose(total, fit.predict(data))
    whole = fit.mean(data, level=0.9)
    assert_allclose([whole.lower, whole.upper], fit.interval(data, 0.9, "mean"))


def test_a_simultaneous_band_along_a_line_is_working_and_hotellings(rng):
    fit = bf.fit(rng.normal(size=20), rng.normal(size=20))
    band = fit.mean(np.tan(np.linspace(-1.57, 1.57, 5000)), simultaneous=True)
    assert_allclose(
        (band.upper - band.value) / band.stderr, np.sqrt(2 * stats.f.ppf(0.95, 2, 18)), rtol=1e-3
    )
    assert_allclose(fit.mean([1], simultaneous=True).upper, fit.mean([1]).upper)


def test_coverage():
    x = np.linspace(0, 3, 60)
    hits = []
    for seed in range(200):
        y = x * (4 - x) + np.random.default_rng(seed).normal(0, 0.25, 60)
        fit = bf.fit(x, y, bf.Polynomial(3))
        top = fit.peak()
        pairs = [
            (fit.mean(x, simultaneous=True), x * (4 - x)),
            (top.x, 2),
            (top.y, 4),
            (fit.integral(0, 3), 9),
            (fit.derivative([1]), 2),
        ]
        hits.append([np.all((each.lower < true) & (true < each.upper)) for each, true in pairs])
    assert_allclose(np.mean(hits, axis=0), 0.95, atol=0.04)


def test_a_parabolas_peak_is_fiellers(rng):
    x = np.linspace(0, 4, 30)
    fit = bf.fit(x, (x - 1.5) ** 2 + rng.normal(0, 0.4, 30), bf.Polynomial(2))
    low = fit.peak("min").x
    _, b, c = fit.coef
    gradient = np.array([0, -1 / (2 * c), b / (2 * c**2)])
    assert_allclose([low.value, low.stderr], [-b / (2 * c), np.sqrt(gradient @ fit.cov @ gradient)])
    for limit in (low.lower, low.upper):
        assert fit.test(f"x + 2 * {limit!r} * x^2").p == pytest.approx(0.05)
    with pytest.warns(bf.BasisfitWarning, match="end of the range"):
        assert fit.peak().x.value == 4


def test_statements_as_in_statsmodels(data):
    fit = bf.lm("y ~ x + z + g", data)
    peer = smf.ols("y ~ x + z + g", data).fit()
    ours = fit.test("g[b] = g[c] = 0", "`z` - 1 = -2*x")
    theirs = peer.f_test("g[T.b] = g[T.c] = 0, z - 1 = -2*x")
    assert_allclose([ours.f, ours.p, ours.df, ours.dof], [theirs.fvalue, theirs.pvalue, 3, 145])
    assert_allclose(ours[2].stderr, peer.t_test("z + 2*x").sd[0, 0])
    assert_allclose(fit.test("Intercept = 5").value, fit.coef[0] - 5)
    assert fit.test("x = 0", "2*x").df == 1
    robust = fit.robust(data)
    assert_allclose(robust.test("x").p, robust.pvalues[1])


@pytest.mark.parametrize(
    "statements", [["x*z = 0"], ["w = 1"], ["1 = 1"], ["x = 0", "x = 1"], ["x > 0"], ["1/x"], []]
)
def test_bad_statements(data, statements):
    with pytest.raises(bf.BasisfitError, match="statement"):
        bf.lm("y ~ x + z", data).test(*statements)


def test_compare_as_in_statsmodels(data, tmp_path):
    formulas = ["y ~ x", "y ~ x + I(x^2)", "y ~ poly(x, 2) + g"]
    peers = [smf.ols(f, data).fit() for f in ("y ~ x", "y ~ x + I(x**2)", "y ~ x + I(x**2) + g")]
    fits = [bf.lm(formula, data) for formula in formulas]
    assert_allclose(bf.compare(*fits).f, anova_lm(*peers).F[1:])
    assert_allclose(bf.compare(*fits).aic, [fit.aic for fit in fits])
    for number, fit in enumerate(fits):
        fit.save(tmp_path / f"{number}.json")
    loaded = bf.compare(*(bf.load(tmp_path / f"{number}.json") for number in (2, 0)))
    assert_allclose(loaded.p, peers[2].compare_f_test(peers[0])[1])
    apart = bf.compare(fits[1], bf.lm("y ~ z", data))
    assert np.isnan(apart.p).all() and "neither is nested" in str(apart)


@pytest.mark.parametrize(
    "other",
    [
        lambda data: bf.lm("y ~ x", data[1:]),
        lambda data: bf.lm("log(y) ~ x", data),
        lambda data: bf.lm("y ~ x", data.assign(y=data.y + 1)),
        lambda data: bf.lm("y ~ x", data.assign(y=data.z), weights="x"),
    ],
)
def test_compare_refuses_other_rows(data, other):
    with pytest.raises(bf.BasisfitError, match="not to the same rows"):
        bf.compare(bf.lm("y ~ x", data), other(data))


def test_lack_of_fit_is_the_test_against_a_level_for_each_x(rng, tmp_path):
    x = np.tile([1.0, 2, 5, 10, 20], 4)
    table = pd.DataFrame({"x": x, "w": 1 / x**2, "y": x**0.95 * rng.normal(1, 0.03, 20)})
    full, line = (smf.wls(each, table, weights=table.w).fit() for each in ("y ~ C(x)", "y ~ x"))
    f, p, df = full.compare_f_test(line)
    for part in range(3):
        table[part::3].to_csv(tmp_path / f"{part}.csv", index=False)
    fit = bf.lm("y ~ x", table, weights="w")
    for rows in (table, str(tmp_path / "*.csv")):
        assert_allclose(fit.lack_of_fit(rows), [df, 15, f, p])
    with pytest.raises(bf.BasisfitError, match="no replicates"):
        bf.lm("y ~ x", table[:5]).lack_of_fit(table[:5])


def test_the_detection_limits_of_din_32645():
    """The standard's example gives 0.07 and 0.14 at 1%."""
    x = np.arange(1, 11) * 0.05
    y = np.array([3060, 3522, 3707, 4280, 5058, 5510, 5703, 6205, 7156, 7178])
    for sign in (1, -1):
        limit = bf.fit(x, sign * y).detection_limit(0.01, 0.01)
        assert limit.decision == pytest.approx(0.0698, abs=1e-4)
        band = bf.fit(x, sign * y).interval([0, limit.detection], 0.98)[::sign]
        assert_allclose([band[1][0], band[0][1]], limit.reading)


def test_a_blank_is_no_quieter_than_the_lowest_standard(rng):
    x = np.repeat([1.0, 2, 5, 10, 50], 3)
    fit = bf.lm("y ~ x", {"x": x, "y": x * rng.normal(1, 0.03, 15)}, weights="1/x^2")
    assert fit.detection_limit().decision > 1.64 * fit.noise_std({"x": [1]})[0]


@pytest.mark.parametrize(
    "formula", ["y ~ x + g + x:z", "y ~ I(1 / (x + 273.15)) + g + z", "y ~ poly(I(z / x), 2) + g"]
)
def test_invert_with_other_inputs_given(data, formula):
    data = data.assign(y=data.z / data.x + (data.g == "b") + data.y / 1000)
    fit = bf.lm(formula, data)
    given = {"g": "b", "z": 1.5}
    reading = fit.predict({"x": 2.5} | given)
    found = fit.invert(reading, given=given)
    assert_allclose(found.x, 2.5)
    assert_allclose(fit.interval({"x": found.lower} | given)[0], reading)
    with pytest.raises(bf.BasisfitError, match="depends on 'g' too"):
        fit.invert(reading, given={"z": 1.5})


@pytest.mark.parametrize(
    ("target", "back"),
    [
        ("log(y)", np.exp),
        ("log10(2 * y + 1)", lambda u: (10**u - 1) / 2),
        ("sqrt(y)", np.square),
        ("I(1 / y)", lambda u: 1 / u),
        ("I(y^-2)", lambda u: u**-0.5),
        ("log(y / (20 - y))", lambda u: 20 / (1 + np.exp(-u))),
    ],
)
def test_the_original_scale(data, target, back):
    fit = bf.lm(f"{target} ~ x", data.assign(y=5 + data.x + data.y / 20))
    new = {"x": [2, 3]}
    median = fit.predict(new, original=True)
    assert_allclose(median, back(fit.predict(new)))
    assert_allclose(
        fit.interval(new, original=True), np.sort(back(np.array(fit.interval(new))), axis=0)
    )
    assert_allclose(fit.invert(median, original=True).x, [2, 3])


def test_a_limit_past_the_transforms_range(rng):
    table = {"x": rng.normal(size=30), "y": rng.lognormal(0, 2, 30)}
    assert bf.lm("sqrt(y) ~ x", table).interval({"x": 0}, 0.999, original=True)[0] == 0
    assert bf.lm("I(1/y) ~ x", table).interval({"x": 0}, 0.999, original=True)[1] == np.inf
    with pytest.raises(bf.BasisfitError, match="cannot be undone"):
        bf.lm("sin(y) ~ x", table).predict(table, original=True)


@pytest.mark.parametrize(
    "options",
    [
        {"penalty": "auto"},
        {"prior": bf.Prior()},
        {"noise": ["varying", "ar1"]},
        {"loss": "mm"},
        {"loss": bf.Quantile(0.8)},
        {"cluster": "date"},
    ],
    ids=str,
)
def test_every_kind_of_fit_answers_alike_when_loaded(data, options, tmp_path):
    fit = bf.lm("y ~ poly(x, 3) + z", data, **options)
    fit.save(tmp_path / "fit.json")
    row = np.array([0, 1, 4, 12, 0])
    for each in (fit, bf.load(tmp_path / "fit.json")):
        slope = each.derivative([{"x": 2, "z": 1}], "x")
        assert_allclose(
            [slope.value[0], slope.stderr[0]], [row @ fit.coef, np.sqrt(row @ fit.cov @ row)]
        )
        assert_allclose(each.test("x + 4*x^2 + 12*x^3").lower, slope.lower)


def test_several_targets_answer_as_each_alone(data):
    data = data.assign(y=data.z - (data.x - 2) ** 2, w=np.cos(data.x - 3) + data.z / 10)
    both = bf.lm("y + w ~ s(x)", data)
    alone = bf.lm("w ~ s(x)", data, noise="constant")
    questions = [
        lambda fit: fit.mean(data[:9], simultaneous=True),
        lambda fit: fit.derivative(data[:3]),
        lambda fit: fit.integral(2, 4),
        lambda fit: fit.peak().x,
        lambda fit: fit.peak().y,
        lambda fit: fit.test("Intercept = 1"),
    ]
    for ask in questions:
        assert_allclose(ask(both).upper[..., 1], ask(alone).upper, rtol=2e-3)
        assert set(ask(both).table()["target"]) == {"y", "w"}


def test_what_dependent_columns_leave_open_has_no_error(data):
    with pytest.warns(bf.BasisfitWarning):
        fit = bf.lm("y ~ x + twice + z", data.assign(twice=2 * data.x))
    row = {"x": 2, "twice": 4, "z": 1}
    assert np.isnan([fit.derivative(row, "x").stderr[0], fit.test("x").p]).all()
    assert np.isfinite([fit.derivative(row, "z").stderr[0], fit.test("x + 2*twice").p]).all()


def test_files_and_dask_give_the_frames_slopes(data, tmp_path):
    import dask.dataframe as dd

    fit = bf.lm("y ~ poly(log(x), 2) + x:z", data)
    data.to_csv(tmp_path / "a.csv")
    for rows in (tmp_path / "a.csv", dd.from_pandas(data, 3)):
        for average in (False, True):
            expected = fit.derivative(data, "x", average=average).upper
            assert_allclose(fit.derivative(rows, "x", average=average).upper, expected)


def test_records_and_scalars(data):
    for fit in (bf.lm("y ~ x + z", data), bf.fit(data[["x", "z"]], data.y)):
        expected = fit.predict({"x": [1, 2], "z": [1.5, 1.5]})
        assert_allclose(fit.predict([{"x": 1, "z": 1.5}, {"z": 1.5, "x": 2}]), expected)
        assert_allclose(fit.predict({"x": [1, 2], "z": 1.5}), expected)


@pytest.mark.parametrize("formula", ["y ~ poly(x, auto)", "y + z ~ poly(x, auto)"])
@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_every_result_is_a_table(data, formula, library):
    data = data[["x", "y", "z"]]
    rows = data if library == "pandas" else dict(data.items())
    fit = bf.lm(formula, rows)
    results = [
        fit,
        fit.anova(),
        fit.diagnostics(rows),
        fit.selection,
        fit.mean(rows),
        fit.test("x = 0"),
        fit.invert([7.0], within=(2, 5), target=0),
        bf.compare(bf.lm(formula.replace("auto", "1"), rows), fit),
    ]
    for result in results:
        assert type(result.table()).__module__.startswith(library)
        assert "<table>" in result._repr_html_()
        assert "\n" in repr(result)
    assert_allclose(fit.table()["coef"], fit.coef.T.ravel())


@pytest.mark.filterwarnings("ignore::basisfit.ExtrapolationWarning")
@pytest.mark.parametrize("limits", [(-1, 2), (-0.5, 0.5), (-3, 0.7), (0, 1)])
@pytest.mark.parametrize("pole", [0, 0.3])
def test_an_area_across_a_pole_is_refused(limits, pole):
    x = np.arange(1.0, 9.0)
    fit = bf.lm(f"y ~ I(1/(x - {pole}))", {"x": x, "y": 1 / x + 0.01 * np.sin(x)})
    with pytest.raises(bf.BasisfitError, match="no finite area"):
        fit.integral(*limits)


@pytest.mark.parametrize("formula", ["y ~ s(x)", "y ~ poly(x, 3) + z + offset(z^2)"])
def test_many_differences_from_one_row_are_those_of_a_few(data, formula, rng):
    fit = bf.lm(formula, data)
    x = rng.uniform(1, 5, 20_000)
    many, few = (fit.difference({"x": each, "z": 1.2}, {"x": 2, "z": 1.7}) for each in (x, x[:40]))
    assert_allclose([many.value[:40], many.upper[:40]], [few.value, few.upper], atol=1e-11)


@pytest.mark.parametrize("formula", ["y ~ poly(x, 4)", "y ~ s(x)", "y ~ gaussian(x, 8)"])
def test_the_mean_of_a_million_slopes_is_that_of_the_rows_that_they_repeat(data, formula):
    fit = bf.lm(formula, data)
    many, few = (fit.derivative({"x": np.tile(data.x, k)}, average=True) for k in (6000, 1))
    assert_allclose([many.value, many.stderr], [few.value, few.stderr], rtol=1e-10)
