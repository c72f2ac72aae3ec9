"""Questions at a million rows, beside `interval` on the same fit. Each may take twice as long."""

from functools import partial

import numpy as np
from harness import Contest, Workload

import basisfit as bf

ROWS = 1_000_000
FORMULAS = ("y ~ poly(x, 5)", "y ~ s(x)", "y ~ x + z", "y ~ s(x) + poly(z, 2)")
QUESTIONS = {
    "mean": lambda fit, rows: fit.mean(rows),
    "one term": lambda fit, rows: fit.mean(rows, "x"),
    "a simultaneous band": lambda fit, rows: fit.mean(rows, simultaneous=True),
    "slopes": lambda fit, rows: fit.derivative(rows, "x"),
    "the mean slope": lambda fit, rows: fit.derivative(rows, "x", average=True),
    "differences from one row": lambda fit, rows: fit.difference(rows, {"x": 0.5, "z": 0.5}),
}


def contest(formula: str, question: str) -> Contest:
    rng = np.random.default_rng(0)
    x, z = rng.uniform(size=(2, ROWS))
    y = np.sin(6 * x) + z**2 + rng.normal(0, 0.1, ROWS)
    fit = bf.lm(formula, {"x": x, "z": z, "y": y})
    rows = {"x": x, "z": z}
    return Contest(
        lambda: QUESTIONS[question](fit, rows),
        {"interval": lambda: fit.interval(rows)},
        difference=lambda ours, theirs: 0.0,  # It is a yardstick, and answers another question.
    )


WORKLOADS = [
    Workload("questions", f"{question}, {formula}", 0.5, partial(contest, formula, question))
    for formula in FORMULAS
    for question in QUESTIONS
]
