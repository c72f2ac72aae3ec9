"""Workloads that choose a penalty or a degree, on synthetic arrays."""

import numpy as np
from arrays import coefficients, curve_data, linear_data, with_errors
from harness import Contest, Workload
from sklearn.linear_model import BayesianRidge, RidgeCV

import basisfit as bf


def automatic_penalty() -> Contest:
    x, y = linear_data(200_000, 100)
    peers = {"BayesianRidge": lambda: coefficients(BayesianRidge().fit(x, y))}
    return Contest(lambda: with_errors(x, y, penalty="auto").coef, peers)


def leave_one_out() -> Contest:
    x, y = linear_data(200_000, 100)
    y += 30 * np.random.default_rng(1).standard_normal(len(y))
    penalties = np.logspace(-2, 6, 50)
    peers = {"RidgeCV": lambda: coefficients(RidgeCV(penalties).fit(x, y))}
    return Contest(lambda: with_errors(x, y, penalty=penalties, criterion="loo").coef, peers)


def many_targets() -> Contest:
    """They agree where our test error is within 1% of the peer's."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal((6000, 300))
    y = x @ (rng.standard_normal((300, 5000)) * np.logspace(-2.5, 0, 5000)) + rng.standard_normal(
        (6000, 5000)
    )
    peer = RidgeCV(np.logspace(-2, 6, 17), alpha_per_target=True)

    def test_error(model) -> float:
        return np.mean((model.predict(x[5000:]) - y[5000:]) ** 2)

    return Contest(
        lambda: with_errors(x[:5000], y[:5000], penalty="auto"),
        {"RidgeCV(alpha_per_target=True)": lambda: peer.fit(x[:5000], y[:5000])},
        0.01,
        lambda ours, theirs: test_error(ours) / test_error(theirs) - 1,
    )


def automatic_degree() -> Contest:
    x, y = curve_data(10_000_000)
    peers = {"our own fit of degree 20": lambda: with_errors(x, y, bf.Polynomial(20)).sigma}
    return Contest(lambda: with_errors(x, y, bf.Polynomial("auto")).sigma, peers, 1e-4)


def wide() -> Contest:
    x, y = linear_data(200, 20_000)
    penalties = np.logspace(0, 8, 20)
    peers = {"RidgeCV": lambda: coefficients(RidgeCV(penalties).fit(x, y))}
    return Contest(lambda: with_errors(x, y, penalty=penalties, criterion="loo").coef, peers)


def five_folds() -> Contest:
    """With so many rows the best penalty barely moves the coefficients."""
    x, y = linear_data(200_000, 200)
    y += 3 * np.random.default_rng(1).standard_normal(len(y))
    return Contest(
        lambda: with_errors(x, y, penalty="auto", criterion=bf.KFold(5)).coef,
        {"our own plain fit": lambda: with_errors(x, y).coef},
        1e-2,
    )


WORKLOADS = [
    Workload("S9", 'penalty="auto", 200k x 100', 20, automatic_penalty),
    Workload("S10", "Leave-one-out over 50 penalties, 200k x 100", 15, leave_one_out),
    Workload("S11", 'penalty="auto", 5,000 x 300, 5,000 targets', 10, many_targets),
    Workload("degree", "Choosing a degree up to 20, 10M points", 0.5, automatic_degree),
    Workload("S22", "Leave-one-out over 20 penalties, 200 x 20,000", 1.2, wide),
    Workload("S23", 'penalty="auto" by five folds, 200k x 200', 0.5, five_folds),
]
