"""The one driver: least squares for the mean, within each method that the problem asks for."""

from dataclasses import replace
from functools import partial

from basisfit.errors import BasisfitError
from basisfit.io.sampling import sample_of
from basisfit.solve.centring import centred
from basisfit.solve.constraints.hold import constrained
from basisfit.solve.mean import fit_mean
from basisfit.solve.methods import METHODS, Method
from basisfit.solve.problem import Inner, Problem, Result
from basisfit.solve.variance.weights import SAMPLE_ROWS, learn_weights

NO_EVIDENCE = "no other model of it fitted clearly better"


def solve(problem: Problem) -> Result:
    fit: Inner = fit_mean
    for method in reversed(METHODS):
        if method.applies(problem):
            _check_possible(method, problem)
            fit = partial(_run, method, fit)
    # The noise is learned without the inequalities, or a wrong shape would pass for noise.
    result = constrained(fit(problem), problem)
    tried = problem.noise.on_evidence and not problem.noise.is_constant
    if tried and result.noise.is_classical and not result.noise.reasons:
        result = result.with_reason(NO_EVIDENCE)
    if result.solution.model.smooths:
        result = result._replace(solution=centred(result, problem))
    if result.noise.variance is None:  # The fit's sample then has the weights as they were given.
        return result
    sample = sample_of(problem.source, SAMPLE_ROWS).clean()
    of_weights = learn_weights(sample, result.solution)
    return result._replace(noise=replace(result.noise, of_weights=of_weights))


def _run(method: Method, inner: Inner, problem: Problem) -> Result:
    return method.load()(problem, inner)


def _check_possible(method: Method, problem: Problem) -> None:
    if problem.data.survey is None:
        raise BasisfitError(
            f"{method.option}= reads the rows again, and a stream is seen only once. Write the rows "
            "to files and use bf.lm, which holds only a batch of them at a time."
        )
    if len(problem.source.labels.targets) > 1 and not method.takes_several_targets:
        raise BasisfitError(
            f"{method.option}= weights the rows differently for each target. Fit one at a time."
        )
