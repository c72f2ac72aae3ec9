"""The lasso, against scikit-learn, its optimality conditions and refits on each fold's rows."""

import json

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from commands import run
from matplotlib.figure import Figure
from sklearn.base import clone
from sklearn.linear_model import ElasticNet

import basisfit as bf
from basisfit.sklearn import BasisRegressor
from basisfit.solve.choice.folds import _deal

AUTO = bf.Lasso()


def table(rng, n=120, p=12, shared=0.7):
    x = rng.normal(size=(n, p)) + shared * rng.normal(size=(n, 1)) + 3
    return x, x[:, :3] @ [2.0, -1.0, 0.5] + rng.normal(size=n)


def frame_of(x, y):
    return pd.DataFrame(x, columns=[f"x{i}" for i in range(x.shape[1])]).assign(y=y)


def peer(x, y, alpha, l1_ratio=1.0, weights=None, intercept=True):
    model = ElasticNet(alpha, l1_ratio=l1_ratio, fit_intercept=intercept, tol=1e-13, max_iter=10**6)
    return model.fit(x, y, sample_weight=weights)


@pytest.mark.parametrize("l1_ratio", [1.0, 0.4])
@pytest.mark.parametrize("case", ["plain", "weights", "no intercept", "wide", "scales", "targets"])
def test_a_number_is_scikit_learns_alpha(rng, case, l1_ratio):
    x, y = table(rng, *((25, 80) if case == "wide" else ()))
    weights = rng.uniform(0.1, 9, len(y)) if case == "weights" else None
    intercept = case != "no intercept"
    if case == "scales":
        x *= 10.0 ** rng.uniform(-5, 5, x.shape[1])
    if case == "targets":
        y = np.column_stack([y, 40 * x[:, 5] - y])
    fit = bf.fit(x, y, penalty=bf.Lasso(0.07, l1_ratio), weights=weights, intercept=intercept)
    theirs = peer(x, y, 0.07, l1_ratio, weights, intercept)
    np.testing.assert_allclose(fit.coef[int(intercept) :], theirs.coef_.T, rtol=1e-7)
    np.testing.assert_allclose(fit.coef[0] * intercept, theirs.intercept_, rtol=1e-7)
    np.testing.assert_allclose(fit.predict(x), theirs.predict(x), rtol=1e-7)
    squares = np.square(y - theirs.predict(x))
    np.testing.assert_allclose(
        fit.rss, squares.T @ (np.ones(len(y)) if weights is None else weights)
    )


def test_the_first_of_repeated_columns_is_kept_and_the_elastic_net_shares(rng):
    x, y = table(rng)
    more = np.column_stack([x, x[:, :2], np.full(len(y), 0.1)])
    fit = bf.fit(more, y, penalty=bf.Lasso(0.05))
    np.testing.assert_allclose(fit.coef[1:], [*peer(x, y, 0.05).coef_, 0, 0, 0], rtol=1e-7)
    assert fit.rank == 13
    shared = bf.fit(more, y, penalty=bf.Lasso(0.05, 0.5)).coef[1:]
    np.testing.assert_allclose(shared, peer(more, y, 0.05, 0.5).coef_, rtol=1e-7)


@pytest.mark.parametrize("seed", range(24))
def test_dependent_columns_meet_the_conditions_of_the_minimum(seed):
    rng = np.random.default_rng(seed)
    x, y = table(rng, 20, 50) if seed % 4 == 0 else table(rng)
    if seed % 4 == 1:
        x[:, 4:7] = np.column_stack([-2 * x[:, 0], x[:, 1] + x[:, 2], x[:, 0] + 1e-7 * x[:, 4]])
    if seed % 4 == 2:
        x = (x[:, :1] / 7) ** np.arange(1, 13)
    if seed % 4 == 3:
        x = np.hstack([np.eye(6)[np.argsort(column) % 6] for column in x.T[:2]])
    alpha = 10 ** rng.uniform(-8, -1)
    ratio = rng.choice([1.0, 1.0, 0.9, 0.0])
    fit = bf.fit(x, y, penalty=bf.Lasso(alpha, ratio))
    coef = fit.coef[1:]
    slopes = (x - x.mean(axis=0)).T @ fit.residuals(x, y) / len(y) - alpha * (1 - ratio) * coef
    excess = np.where(
        coef, abs(slopes - alpha * ratio * np.sign(coef)), abs(slopes) - alpha * ratio
    )
    assert excess.max() < 1e-8


def test_it_is_on_the_reported_columns_of_any_basis(rng):
    data = {"x": rng.uniform(1, 3, 200), "g": rng.choice(list("abcd"), 200)}
    data["y"] = data["x"] ** 2 + (data["g"] == "c") + 0.1 * rng.normal(size=200)
    fit = bf.lm("y ~ poly(x, 3) + g + x:g", data, penalty=bf.Lasso(0.01))
    theirs = peer(fit.design(data)[:, 1:], data["y"], 0.01)
    np.testing.assert_allclose(fit.coef, [theirs.intercept_, *theirs.coef_], rtol=1e-6)
    np.testing.assert_allclose(fit.predict(data), fit.design(data) @ fit.coef)


@pytest.mark.parametrize(("n", "p"), [(60, 8), (30, 60), (2000, 5)])
def test_auto_is_cross_validation_on_standardised_columns(rng, n, p):
    x, y = table(rng, n, p)
    x *= 10.0 ** rng.uniform(-3, 3, p)
    weights = rng.uniform(0.5, 2, n)
    fit = bf.fit(x, y, penalty=AUTO, weights=weights)
    deviations = np.sqrt(np.cov(x.T, aweights=weights, ddof=0).diagonal())
    z = x / deviations
    np.testing.assert_allclose(
        fit.coef[1:] * deviations, peer(z, y, fit.penalty, 1, weights).coef_, 1e-6
    )
    best = min(fit.selection, key=lambda each: each.held_out_rms)
    assert (best.chosen, best.value, fit.selection.criterion) == (True, fit.penalty, "5-fold")
    errors = np.empty(n)
    for test in _deal(0, n, bf.KFold()) == np.arange(5)[:, None]:
        errors[test] = y[test] - peer(z[~test], y[~test], best.value, 1, weights[~test]).predict(
            z[test]
        )
    assert best.held_out_rms == pytest.approx(np.average(errors**2, weights=weights) ** 0.5)


def test_auto_is_free_of_units_and_each_target_has_its_own(rng):
    x, y = table(rng)
    net = bf.Lasso(l1_ratio=0.5)
    both = bf.fit(x * np.arange(1, 13), np.column_stack([1e6 * y, x[:, 7] + y / 9]), penalty=net)
    alone = bf.fit(x, y, penalty=net)
    np.testing.assert_allclose(both.predict(x * np.arange(1, 13))[:, 0], 1e6 * alone.predict(x))
    assert both.penalty[0] == pytest.approx(1e6 * alone.penalty)
    for kind in ("selection", "path"):
        assert both.plot(kind, target=1, fig=Figure()).axes[0].lines


def test_auto_finds_a_signal_in_the_gap_between_two_columns(rng):
    x, _ = table(rng, 300)
    gap = rng.normal(size=300)
    x[:, 1] = x[:, 0] + 1e-4 * gap
    assert bf.fit(x, gap + 0.1 * rng.normal(size=300), penalty=AUTO).r2 > 0.98


@pytest.mark.parametrize("penalty", [AUTO, bf.Lasso(1e3), bf.Lasso(1.0, 0.0)])
def test_a_constant_target_keeps_no_column(rng, penalty):
    fit = bf.fit(table(rng)[0], np.full(120, 7.0), penalty=penalty)
    assert fit.coef.tolist() == [7.0] + [0.0] * 12
    assert "0 of 12 columns kept" in str(fit)


def test_files_dask_and_missing_rows_give_the_same_fit(rng, tmp_path):
    x, y = table(rng, 2400, 6)
    x[::50, 2] = np.nan
    frame = frame_of(x, y)
    for i in range(3):
        frame[800 * i : 800 * i + 800].to_parquet(tmp_path / f"{i}.parquet")
    wanted = bf.fit(x[~np.isnan(x[:, 2])], y[~np.isnan(x[:, 2])], penalty=AUTO)
    with pytest.warns(bf.BasisfitWarning, match="Dropped 48 rows"):
        fits = [
            bf.fit(x, y, penalty=AUTO),
            bf.lm("y ~ .", frame, penalty=AUTO),
            bf.lm("y ~ .", str(tmp_path / "*.parquet"), penalty=AUTO),
            bf.fit(da.from_array(x, (700, 6)), da.from_array(y, 700), penalty=AUTO),
        ]
    for fit in fits:
        np.testing.assert_allclose(fit.coef, wanted.coef, rtol=1e-9)
        assert fit.n_dropped == 48


def test_streams_and_groups_choose_by_gcv(rng, tmp_path):
    x, y = table(rng)
    wanted = bf.fit(x, y, penalty=AUTO, criterion="gcv")
    chosen = next(each for each in wanted.selection if each.chosen)
    assert chosen.score == pytest.approx(
        120 * wanted.rss / (120 - np.count_nonzero(wanted.coef)) ** 2
    )
    stream = bf.Accumulator().update(x[:50], y[:50]).update(x[50:], y[50:]).solve(penalty=AUTO)
    frame = pd.concat([frame_of(x, y).assign(g="a"), frame_of(*table(rng, 9)).assign(g="b")])
    formula = "y ~ " + " + ".join(frame.columns[:12])
    bf.lm_by(formula, frame, "g", penalty=AUTO).save(tmp_path / "fits.json")
    groups = bf.load(tmp_path / "fits.json")
    for fit in (stream, groups["a"]):
        np.testing.assert_allclose(fit.coef, wanted.coef, rtol=1e-9)
        assert "Chosen by gcv" in str(fit)
    assert np.isnan(groups.stderr).all()
    assert groups["b"].edf <= 4.5


def test_a_holdout_scores_the_fit_to_all_the_rows(rng):
    (x, y), (new_x, new_y) = table(rng), table(rng)
    fit = bf.fit(x, y, penalty=AUTO, criterion=bf.Holdout(new_x, new_y))
    least = min(each.held_out_rms for each in fit.selection)
    assert least == pytest.approx(np.mean(fit.residuals(new_x, new_y) ** 2) ** 0.5)


def test_prediction_intervals_cover_new_rows(rng):
    covered = []
    for _ in range(15):
        x, y = table(rng, 560, 100)
        low, high = bf.fit(x[:60], y[:60], penalty=AUTO).interval(x[60:])
        covered.append(np.mean((low < y[60:]) & (y[60:] < high)))
    assert 0.92 < np.mean(covered) < 0.98


@pytest.mark.parametrize("seed", range(12))
def test_auto_leaves_rows_to_measure_the_noise_by(seed):
    x, y = table(np.random.default_rng(seed), 8, 40)
    fit = bf.fit(x, y, penalty=AUTO)
    assert fit.dof >= 2
    assert np.isfinite(fit.interval(x)).all()


def test_leverage_is_that_of_the_kept_columns(rng):
    x, y = table(rng)
    fit = bf.fit(x, y, penalty=bf.Lasso(0.2))
    kept = np.linalg.qr(fit.design(x)[:, fit.coef != 0]).Q
    found = fit.diagnostics(x, y)
    np.testing.assert_allclose(found.leverage, np.square(kept).sum(axis=1))
    without = bf.fit(x[1:], y[1:], penalty=bf.Lasso(0.2 * 120 / 119))
    assert found.loo_residual[0] == pytest.approx(y[0] - without.predict(x[:1])[0])


def test_it_is_printed_saved_drawn_and_exported(rng, tmp_path):
    x, y = table(rng)
    frame = frame_of(x, y)
    fit = bf.lm("y ~ .", frame, penalty=bf.Lasso(0.3, 0.9))
    fit.save(tmp_path / "fit.json")
    loaded = bf.load(tmp_path / "fit.json")
    np.testing.assert_array_equal(loaded.interval(frame), fit.interval(frame))
    for each in (fit, loaded):
        assert np.isnan([each.stderr, each.pvalues, *each.conf_int().T, *each.cov]).all()
        assert "Elastic net with l1_ratio 0.9 and alpha 0.3" in str(each)
        assert "No standard errors" in str(each)
    line = loaded.plot("path", fig=Figure()).axes[0].lines[0]
    assert line.get_label() == "x0"
    assert line.get_ydata()[line.get_xdata() == 0.3] == pytest.approx(fit.coef[1] * x[:, 0].std())
    left_out = fit.names[np.flatnonzero(fit.coef == 0)[-1]]
    assert left_out not in fit.equation()
    assert np.isnan(bf.compare(fit, bf.lm("y ~ .", frame)).p).all()
    fit.report(tmp_path / "fit.html")
    assert "The elastic net on 13 columns" in (tmp_path / "fit.html").read_text()


def test_the_command_line_and_scikit_learn(rng, tmp_path):
    x, y = table(rng)
    frame_of(x, y).to_csv(tmp_path / "rows.csv", index=False)
    for text, penalty in {"lasso": AUTO, "lasso,0.1,0.5": bf.Lasso(0.1, 0.5)}.items():
        arguments = ["fit", str(tmp_path / "rows.csv"), "y ~ .", "--json", "--penalty", text]
        printed = json.loads(run(*arguments).stdout)
        np.testing.assert_allclose(printed["coef"], bf.fit(x, y, penalty=penalty).coef)
        assert set(printed["stderr"]) == {None}
    model = clone(BasisRegressor(penalty=AUTO)).set_params(penalty__alpha=0.1).fit(x, y)
    np.testing.assert_allclose(model.coef_, peer(x, y, 0.1).coef_, rtol=1e-7)


ONES = np.ones(120)


@pytest.mark.parametrize(
    ("named", "options"),
    [
        ("noise=", {"noise": "ar1"}),
        ("loss=", {"loss": "huber"}),
        ("y_std=", {"y_std": ONES}),
        ("y_cov=", {"y_cov": np.eye(120)}),
        ("cluster=", {"cluster": np.arange(120) % 9}),
        ("penalize_intercept=", {"penalize_intercept": True}),
        ("prior", {"prior": bf.Prior()}),
        ("loo", {"criterion": "loo"}),
        ("bounds=", {"bounds": (0, None)}),
        ("through=", {"through": [(0, 0)]}),
        ("shape=", {"basis": bf.Polynomial(2, shape="convex")}),
        ("smooth", {"basis": bf.Smooth()}),
        ('"auto" size', {"basis": bf.Polynomial("auto")}),
    ],
)
def test_other_options_are_refused_by_name(rng, named, options):
    x, y = table(rng)
    with pytest.raises(bf.BasisfitError, match=named):
        bf.fit(x[:, 0], y, penalty=AUTO, **options)


@pytest.mark.parametrize("effects", ["| g", "+ (1 | g)"])
def test_effects_are_refused(rng, effects):
    frame = frame_of(*table(rng)).assign(g=np.arange(120) % 9)
    with pytest.raises(bf.BasisfitError, match="Lasso cannot be combined"):
        bf.lm(f"y ~ x0 + x1 {effects}", frame, penalty=AUTO)


def test_what_needs_the_errors_of_coefficients_is_refused(rng):
    x, y = table(rng)
    x = x[:, 0]
    fit = bf.fit(x, y, bf.Polynomial(2), penalty=AUTO)
    calls = {
        "anova": (), "robust": (x, y), "mean": (x,), "derivative": (x,), "integral": (0, 1),
        "difference": (x, x), "peak": (), "test": ("x = 0",), "lack_of_fit": (x, y),
        "detection_limit": (), "invert": ([1.0],), "sample_coef": (), "cost": (fit.coef,),
        "log_density": (fit.coef,), "interval": (x, 0.95, "mean"), "plot": ("cost",),
    }  # fmt: skip
    for name, arguments in calls.items():
        with pytest.raises(bf.BasisfitError, match="does not apply to a lasso"):
            getattr(fit, name)(*arguments)
    labels = fit.plot(fig=Figure()).axes[0].get_legend_handles_labels()[1]
    assert [label for label in labels if "%" in label] == ["95% for new data"]
    with pytest.raises(bf.BasisfitError, match="is of a lasso"):
        bf.fit(x, y).plot("path")


@pytest.mark.parametrize("arguments", [(0,), (-1,), ("best",), (1, 1.5), ("auto", 0), (True,)])
def test_bad_arguments_are_refused(arguments):
    with pytest.raises(bf.BasisfitError, match=r"alpha is|l1_ratio is"):
        bf.Lasso(*arguments)
