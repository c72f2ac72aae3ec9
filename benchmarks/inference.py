"""Robust errors, tests and diagnostics on synthetic arrays. Both sides include the fit."""

from functools import partial
from operator import itemgetter

import numpy as np
import statsmodels.api as sm
from arrays import linear_data
from harness import Contest, Workload

import basisfit as bf


def contest(kind: str) -> Contest:
    x, y = linear_data(1_000_000, 20)
    design, clusters = sm.add_constant(x), np.random.default_rng(1).integers(0, 1000, len(y))
    theirs = {"cluster": {"groups": clusters}, "HAC": {"maxlags": 10}}.get(kind)
    ours = {"cluster": {"cluster": clusters}, "HAC": {"lags": 10}}.get(kind, {"kind": kind})

    def influence():
        rows = sm.OLS(y, design).fit().get_influence()
        return rows.hat_matrix_diag, rows.cooks_distance[0], rows.resid_press

    def tests():
        model = sm.OLS(y, design).fit()
        return [model.fvalue, *(model.f_test(row).fvalue for row in np.eye(21)[1:])]

    if kind == "diagnostics":
        return Contest(
            lambda: itemgetter(0, 2, 3)(bf.fit(x, y).diagnostics(x, y)),
            {"statsmodels": influence},
            1e-9,
        )
    if kind == "anova":
        return Contest(lambda: f_values(bf.fit(x, y).anova()), {"statsmodels": tests}, 1e-9)
    peers = {"statsmodels": lambda: sm.OLS(y, design).fit(cov_type=kind, cov_kwds=theirs).bse}
    return Contest(lambda: bf.fit(x, y).robust(x, y, **ours).stderr, peers, 1e-9)


def f_values(anova):
    return [test.f for test in (anova.overall, *anova.values())]


WORKLOADS = [
    Workload(f"inference {kind}", "1M x 20", 5, partial(contest, kind))
    for kind in ("HC0", "HC3", "cluster", "HAC", "anova", "diagnostics")
]
