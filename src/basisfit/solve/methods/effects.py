"""Fixed effects and random intercepts, as a method. `solve/effects/` does the work."""

from collections.abc import Callable

from basisfit.solve.problem import Method, Problem, Result


def _run(problem: Problem, inner: Callable[[Problem], Result]) -> Result:
    from basisfit.solve.effects.fitting import fit_with_effects  # It loads sparse matrices.

    return fit_with_effects(problem, inner)


METHOD = Method(
    "effects", lambda problem: problem.spec.effects is not None, _run, takes_several_targets=True
)
