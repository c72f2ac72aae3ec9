"""Fixed effects and random intercepts, as a method. `solve/effects/` does the work."""

from collections.abc import Callable

from basisfit.solve.problem import Problem, Result


def run(problem: Problem, inner: Callable[[Problem], Result]) -> Result:
    from basisfit.solve.effects.fitting import fit_with_effects  # It loads sparse matrices.

    return fit_with_effects(problem, inner)
