"""Fixed effects and random intercepts, as a method. `solve/effects/` does the work."""

from basisfit.solve.problem import Inner, Problem, Result


def run(problem: Problem, inner: Inner) -> Result:
    from basisfit.solve.effects.fitting import fit_with_effects  # It loads sparse matrices.

    return fit_with_effects(problem, inner)
