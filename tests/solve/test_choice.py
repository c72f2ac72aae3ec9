"""Automatic choice against refitting and dense formulas."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from reference import wobble
from scipy import stats

import basisfit as bf
from basisfit.solve.choice.folds import _deal

AUTO_DEGREE = bf.Polynomial("auto")
CRITERIA = ["evidence", "gcv", "loo", "aic", "bic", bf.KFold(4)]


def curve(rng, n=40, noise=0.2):
    x = rng.uniform(size=n)
    return x, np.sin(6 * x) + noise * rng.normal(size=n)


def refitted_rms(x, y, weights, folds, *basis, **options):
    squares = 0.0
    for fold in np.unique(folds):
        out = folds == fold
        fit = bf.fit(x[~out], y[~out], *basis, weights=weights[~out], **options)
        squares += weights[out] @ fit.residuals(x[out], y[out]) ** 2
    return np.sqrt(squares / weights.sum())


@pytest.mark.filterwarnings("ignore::basisfit.BasisfitWarning")
@pytest.mark.parametrize("criterion", ["loo", bf.KFold(4, seed=3)])
@pytest.mark.parametrize("case", ["degree", "penalty", "intercept too", "wide"])
def test_held_out_errors_match_refitting(rng, criterion, case):
    (x, y), weights = curve(rng, 22), rng.uniform(1, 3, 22)
    folds = np.arange(22) if criterion == "loo" else _deal(0, 22, criterion)
    assert np.ptp(np.bincount(folds)) <= 1
    if case == "degree":
        fit = bf.fit(x, y, AUTO_DEGREE, weights=weights, criterion=criterion)
        expected = [
            refitted_rms(x, y, weights, folds, bf.Polynomial(degree)) for degree in range(7)
        ]
    else:
        x, basis = (rng.normal(size=(22, 700)), None) if case == "wide" else (x, bf.Polynomial(9))
        options, penalties = {"penalize_intercept": case == "intercept too"}, [1e-7, 1e-3, 30]
        fit = bf.fit(
            x, y, basis, weights=weights, criterion=criterion, penalty=penalties, **options
        )
        expected = [
            refitted_rms(x, y, weights, folds, basis, penalty=each, **options) for each in penalties
        ]
    assert_allclose(
        [each.held_out_rms for each in fit.selection[: len(expected)]], expected, rtol=1e-7
    )
    assert min(fit.selection, key=lambda each: each.score).chosen


def test_scores_are_those_of_the_fits(rng):
    (x, y), (x_out, y_out) = curve(rng), curve(rng)
    scores = {
        "evidence": lambda fit: fit.log_evidence,
        "aic": lambda fit: fit.aic,
        "bic": lambda fit: fit.bic,
        "gcv": lambda fit: 40 * fit.rss / fit.dof**2,
        bf.Holdout(x_out, y_out): lambda fit: np.sqrt(np.mean(fit.residuals(x_out, y_out) ** 2)),
    }
    for criterion, score in scores.items():
        for family, options in [
            (bf.Polynomial, {}),
            (bf.Gaussian, {}),
            (bf.Polynomial, {"prior": bf.Prior(0.01, 20)}),
        ]:
            if options and criterion in ("aic", "bic"):
                continue
            for candidate in bf.fit(x, y, family("auto"), criterion=criterion, **options).selection[
                :6
            ]:
                alone = bf.fit(x, y, family(candidate.value), **options)
                assert_allclose(
                    [candidate.score, candidate.training_rms], [score(alone), alone.beta_ml**-0.5]
                )


def test_evidence_is_the_marginal_gaussians(rng):
    x, y = curve(rng, 15)
    vague = 1e7

    def marginal(covariance, variance=0.04):
        density = stats.multivariate_normal(
            cov=variance * (np.eye(15) + covariance) + vague
        ).logpdf(y)
        return density + np.log(2 * np.pi * vague) / 2

    fit = bf.fit(x, y, bf.Polynomial(3), penalty=2.5, y_std=0.2)
    columns = fit.design(x)[:, 1:]
    assert_allclose(fit.log_evidence, marginal(columns @ columns.T / 2.5 / 0.04), atol=1e-4)
    centred = columns - columns.mean(axis=0)
    best = max(marginal(g * centred @ np.linalg.pinv(centred)) for g in np.geomspace(15, 1e3, 400))
    assert_allclose(bf.fit(x, y, bf.Polynomial(3), y_std=0.2).log_evidence, best, atol=1e-4)


@pytest.mark.parametrize("criterion", CRITERIA[:5])
def test_an_automatic_penalty_is_the_best_for_each_target(rng, criterion):
    x = rng.normal(size=(50, 8)) * np.logspace(-2, 2, 8)
    standard = (x - x.mean(axis=0)) / x.std(axis=0)
    y = standard @ rng.normal(size=(8, 2)) + rng.normal(size=(50, 2)) * [0.3, 2]
    fit = bf.fit(x, y, penalty="auto", criterion=criterion)
    for k, penalty in enumerate(fit.penalty):
        rivals = [*np.geomspace(1e-4, 1e5, 50), penalty * 0.999, penalty, penalty * 1.001]
        listed = bf.fit(standard, y[:, k], penalty=rivals, criterion=criterion)
        assert listed.penalty == penalty
        assert_allclose(np.array(fit.interval(x))[..., k], listed.interval(standard))


def test_the_global_optimum_is_found_where_there_are_two(rng):
    columns = np.linalg.qr(rng.normal(size=(60, 10)))[0]
    x, y = columns * ([1e3] * 5 + [1e-2] * 5), columns @ ([4] * 5 + [9] * 5) + rng.normal(size=60)
    fit = bf.fit(x, y, intercept=False, prior=bf.Prior())
    listed = bf.fit(x, y, intercept=False, penalty=np.geomspace(1e-9, 1e9, 300))
    scores = np.array([each.score for each in listed.selection])
    assert np.sum((scores[1:-1] > scores[:-2]) & (scores[1:-1] > scores[2:])) == 2
    assert fit.log_evidence >= scores.max()


@given(st.integers(0, 2**32), st.sampled_from(CRITERIA), st.integers(0, 6))
def test_units_and_origins_change_nothing(seed, criterion, case):
    rng = np.random.default_rng(seed)
    x = rng.uniform(size=(60, 2))
    y = np.sin(5 * x[:, 0]) + x[:, 1] + 0.2 * rng.normal(size=60)
    basis, penalty = [
        (AUTO_DEGREE.on(0), 0),
        (AUTO_DEGREE.on(0) + AUTO_DEGREE.on(1), 0),
        (bf.Sigmoid("auto").on(0), 0),
        (bf.Linear(), "auto"),
        (bf.Polynomial(5), "auto"),
        (bf.Gaussian(6).on(0) + bf.Linear().on(1), "auto"),
        (
            bf.Polynomial(3).on(0) + bf.Linear().on(1) + bf.Polynomial(3).on(0) * bf.Linear().on(1),
            "auto",
        ),
    ][case]
    scale, shift, unit = np.array([-1e-5, 3e4]), np.array([2e-3, -7e6]), 1e6
    plain = bf.fit(x, y, basis, penalty=penalty, criterion=criterion)
    moved = bf.fit(x * scale + shift, unit * (y + 50), basis, penalty=penalty, criterion=criterion)
    assert_allclose(
        np.array(moved.interval(x * scale + shift)) / unit - 50, plain.interval(x), atol=1e-6
    )


def test_the_curve_of_a_clean_line_does_not_depend_on_units():
    i = np.arange(20.0)
    y = 1 + 2 * i + wobble(20) / 10
    expected = bf.fit(i, y, penalty="auto").interval(i)
    assert_allclose(
        np.array(bf.fit(i, 1e6 * y, penalty="auto").interval(i)) / 1e6, expected, rtol=1e-9
    )
    assert_allclose(bf.fit(1e-5 * i, y, penalty="auto").interval(1e-5 * i), expected, rtol=1e-9)


@pytest.mark.parametrize("criterion", CRITERIA)
def test_exact_fits_go_to_the_simplest_model_with_no_penalty(criterion):
    x = np.arange(20) / 1000
    fit = bf.fit(x, 1 + 2000 * x, penalty="auto", criterion=criterion)
    assert fit.penalty == 0
    assert_allclose(fit.coef, [1, 2000], rtol=1e-14)
    for degree, y in enumerate([0 * x + 0.1, 1 + 2000 * x, 1e6 + x**2, (x - 0.01) ** 3]):
        assert bf.fit(x, y, AUTO_DEGREE, criterion=criterion).basis.degree == degree


def test_the_true_degree_is_usually_chosen(rng):
    right = []
    for _ in range(300):
        degree, n = rng.integers(0, 7), rng.choice([25, 60, 300])
        x = rng.uniform(-1, 1, n)
        series = rng.normal(size=degree + 1)
        series[-1] = rng.choice([-1, 1]) * rng.uniform(1, 2)
        y = np.polynomial.chebyshev.chebval(x, series) + 10 ** rng.uniform(-4, -1) * rng.normal(
            size=n
        )
        right.append(bf.fit(x, y, AUTO_DEGREE).basis.degree == degree)
    assert np.mean(right) > 0.9


def test_the_winner_is_the_plain_fit_through_every_interface(rng):
    x, y = curve(rng, 30_000)
    fit = bf.fit(x, y, AUTO_DEGREE)
    stream = bf.Accumulator(AUTO_DEGREE).update(x[:9], y[:9]).update(x[9:], y[9:]).solve()
    formula = bf.lm("y ~ poly(x, auto)", {"x": x, "y": y})
    for other in (stream, formula, bf.fit(x, y, fit.basis)):
        assert_allclose(other.coef, fit.coef, rtol=1e-10)
    assert f"Chosen by evidence: degree {fit.basis.degree}" in str(fit)
    assert str(fit.selection).count("chosen") == 1


def test_several_degrees_and_a_penalty_at_once(rng):
    a, b = rng.uniform(-1, 1, (2, 300))
    data = {"a": a, "b": b, "y": a**3 + b + 0.02 * rng.normal(size=300)}
    for penalty in (0, "auto"):
        fit = bf.lm("y ~ poly(a, auto) + poly(b, auto)", data, penalty=penalty)
        assert fit.names == ["Intercept", "a", "a^2", "a^3", "b"]


def test_wide_data_need_no_square_matrix(rng):
    hidden = rng.normal(size=(300, 5))
    x, y = (
        hidden @ rng.normal(size=(5, 20_000)) + rng.normal(size=(300, 20_000)),
        hidden.sum(axis=1) + rng.normal(size=300),
    )
    tracemalloc.start()
    fit = bf.fit(x[:200], y[:200], penalty="auto")
    lower, upper = fit.interval(x[200:])
    assert np.isfinite(fit.stderr).all()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 400e6
    assert fit.dof < 0.5 and np.isnan([lower, upper]).all()  # The evidence favours interpolating.
    lower, upper = bf.fit(x[:200], y[:200], penalty=2e4).interval(x[200:])
    assert np.mean((lower < y[200:]) & (y[200:] < upper)) > 0.88 and (upper - lower).max() < 7
    assert fit.residuals(x[200:], y[200:]).std() < 1.3


def test_a_best_penalty_at_an_end_warns(rng):
    with pytest.warns(bf.BasisfitWarning, match="100, is at an end of the list. Add smaller"):
        bf.fit(*curve(rng), bf.Gaussian(5), penalty=[1e3, 100, 1e4])


@pytest.mark.parametrize(
    ("message", "call"),
    [
        ("too few", lambda: bf.fit([1], [1], AUTO_DEGREE)),
        ("too few", lambda: bf.fit(np.eye(3), [1, 2, 4], penalty="auto", criterion="aic")),
        (
            "at least 5 rows",
            lambda: bf.fit([1, 2, 3], [1, 2, 4], AUTO_DEGREE, criterion=bf.KFold(5)),
        ),
        (
            "only once",
            lambda: (
                bf.Accumulator().update([1, 2, 3], [1, 2, 4]).solve(penalty="auto", criterion="loo")
            ),
        ),
        (
            "generous count",
            lambda: bf.Accumulator(bf.Gaussian("auto"), domain=(0, 1)).update([1], [1]),
        ),
        ("prior and penalty", lambda: bf.fit([1], [1], prior=bf.Prior(), penalty=1)),
        ("criterion is 'cv'", lambda: bf.fit([1], [1], criterion="cv")),
        ("alpha is 0", lambda: bf.Prior(0)),
        ("last axes", lambda: bf.fit([1, 2, 3], [1, 2, 4]).cost([1, 2, 3])),
    ],
)
def test_refusals(message, call):
    with pytest.raises(bf.BasisfitError, match=message):
        call()
