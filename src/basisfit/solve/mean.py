"""Least squares on the rows as they are weighted: sizes first, then strengths, then more knots."""

from dataclasses import replace

from basisfit.bases.traits import traits_of
from basisfit.solve.choice.knots import with_more_knots
from basisfit.solve.choice.sizes import search_sizes
from basisfit.solve.choice.surfaces import with_finer_surfaces
from basisfit.solve.constraints.anchors import anchored
from basisfit.solve.data import SourceData
from basisfit.solve.problem import Problem, Result
from basisfit.solve.solvers import SOLVERS


def fit_mean(problem: Problem) -> Result:
    return _chosen(problem) if problem.through is None else anchored(_chosen, problem)


def _chosen(problem: Problem) -> Result:
    spec = problem.spec
    data = problem.data
    solver = next(each for each in SOLVERS if each.applies(spec, problem.scope))
    selection = None
    if traits_of(spec.basis, problem.scope).has_open_sizes:
        summary, selection = search_sizes(problem, solver)
    else:
        model = data.model(spec.basis)
        short_cut = solver.summarise(problem, model) if isinstance(data, SourceData) else None
        summary = short_cut or data.summaries([model])[0]
    while True:
        outcome = solver.run(summary, problem)
        solution = outcome.solve()
        can_grow = summary.design.model.smooths and data.survey
        larger = can_grow and (
            with_more_knots(spec.basis, solution, can_grow)
            or with_finer_surfaces(spec.basis, solution, can_grow)
        )
        if not larger:
            break
        (summary,) = data.summaries([data.model(larger)])
        problem.criterion.whole = None
    if problem.known_variance is not None:
        solution = replace(solution, known_variance=problem.known_variance)
    return Result(solution, selection.plus(outcome.selection) if selection else outcome.selection)
