"""What the pictures draw, against what the fit computes."""

import pickle
from itertools import pairwise

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import basisfit as bf
from basisfit import plot


@pytest.fixture(autouse=True)
def headless():
    plt.switch_backend("agg")
    yield
    plt.close("all")


@pytest.fixture
def wave(rng):
    x = np.sort(rng.uniform(0, 1, 30))
    return x, np.sin(2 * np.pi * x) + rng.normal(0, 0.2, 30)


@pytest.fixture
def cubic(wave):
    return bf.fit(*wave, bf.Polynomial(3))


@pytest.fixture
def table(rng):
    a, b, g = rng.uniform(0, 4, 90), rng.normal(size=90), np.tile(["p", "q", "r"], 30)
    day = np.datetime64("2024-01-01") + np.arange(90)
    y = a**2 - b + (g == "q") * a + rng.normal(0, 0.3, 90)
    return {"a": a, "b": b, "g": g, "h": np.repeat(["u", "v"], 45), "day": day, "y": y}


def labelled(ax, label):
    (artist,) = (each for each in ax.get_children() if each.get_label() == label)
    return artist


def line(ax, label):
    return labelled(ax, label).get_data()


def band(collection):
    """(x, lower, upper) of a filled band."""
    points = collection.get_paths()[0].vertices
    x = np.unique(points[:, 0])
    ends = [points[points[:, 0] == each, 1] for each in x]
    return x, np.array([each.min() for each in ends]), np.array([each.max() for each in ends])


def points(ax):
    return np.asarray(ax.collections[0].get_offsets()).T


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"penalty": "auto"},
        {"prior": bf.Prior(0.01, 20)},
        {"weights": np.arange(1, 31)},
        {"y_std": 0.2},
    ],
)
def test_curve_and_bands_are_predict_and_interval(wave, options):
    fit = bf.fit(*wave, bf.Gaussian(5), **options)
    (ax,) = fit.plot(level=0.9, truth=np.sin).axes
    x, mean = line(ax, "fit")
    assert_allclose(mean, fit.predict(x), atol=1e-12)
    assert_allclose(line(ax, "truth")[1], np.sin(x))
    assert_allclose(points(ax), wave)
    for label, kind in (("90% for the mean", "mean"), ("90% for new data", "prediction")):
        x, *limits = band(labelled(ax, label))
        assert_allclose(limits, fit.interval(x, 0.9, kind), atol=1e-12)


def test_a_curve_far_from_the_origin_is_exact_and_shows_no_misleading_equation(wave):
    fit = bf.fit(wave[0] + 1e6, wave[1], bf.Polynomial(4))
    (ax,) = fit.plot(samples=3).axes
    x, mean = line(ax, "fit")
    assert_allclose(mean, fit.predict(x), atol=1e-12)
    assert np.abs(line(ax, "sampled curves")[1] - mean).max() < 1
    assert ax.get_title() == "y ~ poly(x, 4)"


def test_a_short_equation_is_the_title():
    x = np.linspace(0, 3, 9)
    fit = bf.fit({"t": x}, {"h": -1 + 2.5 * x - 0.75 * x**2}, bf.Polynomial(2))
    assert fit.plot().axes[0].get_title() == "h = −1 + 2.5 t − 0.75 t²"
    assert fit.plot(equation=False).axes[0].get_title() == ""


def test_a_fast_wave_is_not_aliased():
    x = np.linspace(0, 1, 999)
    fit = bf.fit(x, np.sin(700 * x), bf.Custom(lambda x: np.sin(700 * x)))
    assert np.abs(np.diff(line(fit.plot().axes[0], "fit")[1])).max() < 0.2


def test_names_are_plain_text_and_settings_are_untouched(wave):
    before = dict(mpl.rcParams)
    figure = bf.fit({r"_$\nonsense{$": wave[0]}, {"$ per $^": wave[1]}).plot("weighted")
    figure.canvas.draw()
    assert len(figure.axes[0].get_legend().get_texts()) == 4
    assert dict(mpl.rcParams) == before


def test_a_loaded_fit_shows_its_curve_alone_unless_given_data(cubic, wave):
    loaded = pickle.loads(pickle.dumps(cubic))
    (ax,) = loaded.plot().axes
    assert_allclose(line(ax, "fit"), line(cubic.plot().axes[0], "fit"))
    assert "data" not in ax.get_legend_handles_labels()[1]
    assert_allclose(points(loaded.plot(x=wave[0], y=wave[1]).axes[0]), wave)
    with pytest.raises(bf.BasisfitError, match="Give x= and y="):
        loaded.plot("residuals")


def test_many_rows_are_thinned_over_their_whole_range(cubic):
    x = np.linspace(0, 1, 10_000_000, dtype=np.float32)
    (ax,) = cubic.plot(x=x, y=x).axes
    shown = labelled(ax, "5,000 of 10,000,000 rows").get_offsets()[:, 0]
    assert len(shown) == 5000 and shown.min() < 0.001 and shown.max() > 0.999


def test_targets_are_picked_by_name_or_position(wave):
    x, y = wave
    fit = bf.fit(x, {"u": y, "v": x + y / 9}, bf.Polynomial(3), penalty="auto")
    for target in ("v", 1):
        (ax,) = fit.plot(target=target).axes
        grid, *limits = band(labelled(ax, "95% for new data"))
        assert_allclose(limits, np.array(fit.interval(grid))[..., 1])
        assert ax.get_ylabel() == "v"
    for kind in plot.KINDS.keys() - {"path"}:  # That is of a lasso.
        assert isinstance(fit.plot(kind, target="v"), Figure)


def test_given_axes_and_figures_are_used(cubic):
    figure = Figure()
    left, right = figure.subfigures(1, 2)
    assert cubic.plot(ax=left.subplots()) is figure
    assert cubic.plot("cost", fig=right) is figure
    assert len(figure.axes) == 3 and not plt.get_fignums()


def test_effects_are_centred_and_partial_residuals_add_the_residuals(table):
    fit = bf.lm("y ~ a + a^2 + b + g", table)
    curved, straight, levels = fit.plot().axes
    assert curved.get_title() == "a + a^2"
    x, effect = straight.lines[0].get_data()
    centred, slope = table["b"] - table["b"].mean(), fit.coef[3]
    assert_allclose(effect, slope * (x - table["b"].mean()))
    assert_allclose(points(straight)[1], slope * centred + fit.residuals(table))
    x, *limits = band(straight.collections[1])
    assert_allclose(limits, np.sort(np.outer(fit.conf_int()[3], x - table["b"].mean()), axis=0))
    assert [label.get_text() for label in levels.get_xticklabels()] == ["p", "q", "r"]
    steps = np.array([0, *fit.coef[4:]])
    assert_allclose(levels.lines[0].get_ydata(), steps - steps.mean())


def test_an_interaction_has_a_curve_for_each_level(table):
    fit = bf.lm("y ~ a * g", table)
    ax = fit.plot().axes[2]
    for level in "pqr":
        x, effect = line(ax, level)
        expected = fit.predict({"a": x, "g": [level] * len(x)}) - table["y"].mean()
        assert_allclose(effect, expected, atol=1e-10)


def test_dates_are_drawn_as_dates(table):
    fit = bf.lm("y ~ poly(day, 2)", table)
    days, mean = line(fit.plot(data=table).axes[0], "fit")
    assert days[0] == table["day"][0] and days[-1] == table["day"][-1]
    assert_allclose(mean, fit.predict({"day": days}))
    later = fit.plot(domain=("2024-01-01", "2024-06-01"))
    assert line(later.axes[0], "fit")[0][-1] == np.datetime64("2024-06-01")
    fit.plot("noise", at="2024-02-01")


@pytest.mark.parametrize(
    "terms", ["1", "g", "a - 1", "g * h", "day * b", "poly(a, b, day, 2)", "log(a):g:h"]
)
def test_the_default_picture_suits_every_model(table, terms):
    fit = bf.lm(f"y ~ {terms}", table)
    for each in (fit, pickle.loads(pickle.dumps(fit))):
        assert each.plot().axes[0].has_data()


def test_undetermined_and_exact_fits_are_drawn_without_bands():
    with pytest.warns(bf.BasisfitWarning):
        fits = [bf.fit([1, 2], [1, 3], bf.Polynomial(degree)) for degree in (1, 5)]
    for fit in fits:
        assert fit.plot().axes[0].get_legend_handles_labels()[1] == ["data", "fit"]


def test_many_terms_give_observed_against_fitted(rng):
    x, y = rng.normal(size=(40, 13)), rng.normal(size=40)
    fit = bf.fit(x, y)
    (ax,) = fit.plot().axes
    assert_allclose(points(ax), [fit.predict(x), y])
    assert [ax.get_xlabel() for ax in fit.plot("terms", terms=["x3", 7]).axes] == ["x3", "x7"]
    assert_allclose(points(fit.plot("residuals").axes[0])[1], fit.residuals(x, y))


def test_residuals_join_the_curve_to_the_data(cubic, wave):
    ends = np.array(labelled(cubic.plot("residuals").axes[0], "residuals").get_segments())
    assert_allclose(ends[:, 1, 1] - ends[:, 0, 1], cubic.residuals(*wave))


def test_the_noise_density_is_the_plug_in_predictive(cubic):
    bulge, y = line(cubic.plot("noise", at=0.5).axes[0], "noise density")
    density = np.exp(cubic.predictive([0.5], plug_in=True).logpdf(y))
    assert_allclose((bulge - 0.5) / (bulge - 0.5).max(), density / density.max())


def test_weighted_functions_sum_to_the_fit(wave):
    fit = bf.fit(*wave, bf.Sigmoid(4))
    functions = fit.plot("basis").axes[0].lines
    x = functions[0].get_xdata()
    assert_allclose([each.get_ydata() for each in functions], fit.design(x).T[1:])
    *parts, total = (each.get_ydata() for each in fit.plot("weighted").axes[0].lines)
    assert_allclose([np.sum(parts, axis=0), total], [fit.predict(x)] * 2)


@pytest.mark.parametrize("penalty", [0.0, 0.5, "auto"])
def test_contours_follow_the_cost_and_curves_follow_the_weights(wave, penalty):
    fit = bf.fit(*wave, bf.Polynomial(2), penalty=penalty)
    weights, data = fit.plot("cost", coef=[(1, -1)], pair=("x", "x^2")).axes
    contours = weights.collections[0]
    for level, path in zip(contours.levels, contours.get_paths(), strict=True):
        coef = np.insert(path.vertices, 0, fit.coef[0], axis=1)
        assert_allclose(fit.cost(coef), level, rtol=0.01)
    x, y = data.lines[1].get_data()
    assert_allclose(y, fit.coef[0] + x - x**2)
    assert weights.texts[1].get_text() == f"{fit.cost([fit.coef[0], 1, -1]):.3g}"


def test_selection_shows_every_candidate(wave):
    fit = bf.fit(*wave, bf.Polynomial("auto"), criterion="loo")
    (ax,) = fit.plot("selection").axes
    assert_allclose(line(ax, "training")[1], [each.training_rms for each in fit.selection])
    assert_allclose(line(ax, "held out")[1], [each.held_out_rms for each in fit.selection])
    assert line(ax, "chosen")[0][0] == fit.basis.degree
    fit = bf.fit(*wave, bf.Polynomial(5), penalty=[0, 1e-8, 1e-4, 1, 100])
    ax, twin = fit.plot("selection").axes
    x, scores = line(twin, "log evidence")
    assert_allclose(np.exp(x), [1e-8, 1e-4, 1, 100])
    assert_allclose(scores, [each.score for each in fit.selection if each.value])


def test_panels_share_limits_and_one_legend(wave):
    fits = {degree: bf.fit(*wave, bf.Polynomial(degree)) for degree in (0, 1, 3)}
    axes = plot.panels(fits).axes
    assert [ax.get_title() for ax in axes] == ["0", "1", "3"]
    assert len({ax.get_ylim() for ax in axes}) == 1
    assert sum(ax.get_legend() is not None for ax in axes) == 1


def test_the_posterior_narrows_as_rows_arrive(wave):
    fits = [bf.fit(wave[0][:n], wave[1][:n], prior=bf.Prior(2, 25)) for n in (1, 30)]
    axes = plot.posterior(fits, samples=4).axes
    assert [ax.get_title() for ax in axes[:3]] == ["Prior", "After 1 row", "After 30 rows"]
    for fit, ax in zip(fits, axes[1:3], strict=True):
        outline = ax.collections[0].get_paths()[-1].vertices  # Of the top tenth of the density.
        drop = fit.log_density(fit.coef) - fit.log_density(outline)
        assert_allclose(drop.max(), -np.log(0.9), rtol=0.02)
    spreads = [np.std([each.get_ydata()[0] for each in ax.lines]) for ax in axes[3:]]
    assert all(len(ax.lines) == 4 for ax in axes[3:]) and spreads[2] < spreads[0]
    assert all(a.axis() == b.axis() for a, b in pairwise(axes[:3]))


def test_the_projection_is_to_scale(cubic, wave):
    (ax,) = plot.projection(cubic).axes
    for label, vector in (
        ("targets y", wave[1]),
        ("fitted values", cubic.predict(wave[0])),
        ("residuals", cubic.residuals(*wave)),
    ):
        assert_allclose(np.linalg.norm(np.diff(line(ax, label))), np.linalg.norm(vector))


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("pie", {}, "'fit', 'terms'"),
        ("fit", {"colour": 1}, "no option 'colour'.*'truth'.*'ax'"),
        ("fit", {"target": "z"}, "one of 'y'"),
        ("fit", {"level": 95}, "between 0 and 1"),
        ("fit", {"truth": 3}, "give a function"),
        ("fit", {"truth": lambda x: x[:3]}, "one value for each"),
        ("fit", {"ax": "left"}, "Matplotlib axes"),
        ("fit", {"x": [1.0]}, "y is missing"),
        ("fit", {"y": [1.0]}, "x is missing"),
        ("cost", {"pair": (1, 1)}, "two different"),
        ("cost", {"coef": [1, 2, 3]}, "pairs of weights"),
        ("cost", {"ax": Figure().subplots()}, "2 panels"),
        ("selection", {}, "made no choice"),
    ],
)
def test_bad_options_are_refused(cubic, kind, options, message):
    with pytest.raises(bf.BasisfitError, match=message):
        cubic.plot(kind, **options)
    assert not plt.get_fignums()


def test_unsuitable_fits_are_refused(cubic, wave, table):
    for draw, message in (
        (lambda: bf.lm("y ~ a + b", table).plot("basis"), "one numeric input"),
        (lambda: plot.posterior(cubic), "needs a prior"),
        (lambda: plot.projection(bf.fit(*wave, penalty=1.0)), "no orthogonal projection"),
        (lambda: plot.panels([]), "no fits"),
        (lambda: plot.panels([1, 2]), "cannot be drawn"),
    ):
        with pytest.raises(bf.BasisfitError, match=message):
            draw()
    assert not plt.get_fignums()


def test_only_the_named_term_is_drawn():
    t = np.linspace(0, 10, 500)
    trend, season = 0.1 * (t - 4) ** 2, np.sin(2 * np.pi * t)
    fit = bf.lm("y ~ spline(t, 5) + fourier(t, 1, period=1)", {"t": t, "y": trend + season})
    for position, part in enumerate([trend, season]):
        ax = fit.plot("terms", terms=[position]).axes[0]
        grid, curve = ax.lines[0].get_data()
        assert np.abs(curve - np.interp(grid, t, part - part.mean())).max() < 0.01
        assert np.abs(ax.collections[0].get_offsets()[:, 1] - (part - part.mean())).max() < 1e-9


@pytest.mark.parametrize(
    ("formula", "kind", "options"),
    [
        ("y ~ a", "fit", {"seed": 1}),
        ("y ~ a", "fit", {"level": 0.5, "bands": False}),
        ("y ~ a + b", "fit", {"equation": True}),
        ("y ~ a", "terms", {"terms": []}),
        ("y ~ poly(a, auto)", "selection", {"data": {}}),
    ],
)
def test_an_option_with_no_part_in_the_picture_is_refused(table, formula, kind, options):
    with pytest.raises(bf.BasisfitError, match=next(iter(options))):
        bf.lm(formula, table).plot(kind, **options)


def smooth_table():
    rng = np.random.default_rng(3)
    a, b = rng.uniform(size=(2, 300))
    data = {"a": a, "b": b, "t": 80 * a, "g": rng.choice(["u", "v"], 300)}
    return data | {"y": 50 + b * np.sin(4 * a) + 0.05 * rng.normal(size=300)}


def test_a_surface_shows_the_prediction_itself():
    data = smooth_table()
    fit = bf.lm("y ~ s(a, b)", data)
    contours = fit.plot().axes[0].collections[0]
    mesh = np.meshgrid(*(np.linspace(data[name].min(), data[name].max(), 60) for name in "ab"))
    heights = fit.predict({"a": mesh[0].ravel(), "b": mesh[1].ravel()})
    np.testing.assert_allclose([contours.zmin, contours.zmax], [heights.min(), heights.max()], 1e-3)
    titles = [ax.get_title() for ax in bf.lm("y ~ s(a, b, by=g)", data).plot().axes]
    assert list(filter(None, titles)) == ["g = u", "g = v"]


def test_a_varying_coefficient_is_drawn_as_a_curve():
    (ax,) = bf.lm("y ~ s(a, by=b)", smooth_table()).plot().axes
    a, slopes = ax.lines[-1].get_data()
    assert ax.get_ylabel() == "coefficient of b"
    np.testing.assert_allclose(slopes, np.sin(4 * a), atol=0.08)


def test_a_cycle_is_drawn_over_one_period_apart_from_the_trend():
    data = smooth_table()
    data["y"] = data["t"] / 40 + np.sin(2 * np.pi * data["t"]) + 0.05 * np.cos(1e4 * data["b"])
    trend, cycle = bf.lm("y ~ s(t) + s(t, period=1)", data).plot().axes
    t, effect = trend.lines[0].get_data()
    assert np.ptp(effect - t / 40) < 0.05
    phase, effect = cycle.lines[0].get_data()
    assert (phase[0], phase[-1]) == (0, 1)
    assert np.ptp(effect - np.sin(2 * np.pi * phase)) < 0.05


def test_the_cost_of_a_quantile_is_refused():
    x = np.arange(30.0)
    fit = bf.fit(x, x + np.sin(x), loss=bf.Quantile(0.9))
    with pytest.raises(bf.BasisfitError, match="does not apply to a quantile"):
        fit.plot("cost")
