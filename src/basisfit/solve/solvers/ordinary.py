"""Least squares with no penalty."""

from functools import partial

import numpy as np

from basisfit.solve.choice.criteria import Scores
from basisfit.solve.problem import Outcome, Problem, Solver
from basisfit.solve.unpenalised.least_squares import least_squares
from basisfit.solve.unpenalised.nested import nested_path
from basisfit.summary.summary import Summary


def _run(summary: Summary, problem: Problem) -> Outcome:
    def scores() -> Scores:
        columns = [np.arange(summary.design.model.width)]
        path = partial(nested_path, additions=columns, variance=problem.known_variance)
        return problem.criterion.assess(summary, path)

    unrefined = partial(least_squares, summary)
    return Outcome(partial(unrefined, problem.data.read_rows), scores, unchecked=unrefined)


SOLVER = Solver(lambda spec, scope: True, _run)
