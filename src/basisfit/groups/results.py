"""Every group's coefficients and errors, stacked."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from basisfit.design.conversion import shifted_by
from basisfit.errors import BasisfitError
from basisfit.groups.stack import Stack
from basisfit.numerics import Array
from basisfit.result.fit import Fit
from basisfit.solve.rank import TOLERANCE


class Results(NamedTuple):
    """Groups come first and targets last. Predictions use `working`, `offset`, `roots` and `probes`."""

    coef: Array
    stderr: Array
    rss: Array
    dof: Array
    variance: Array  # Of the noise.
    test_dof: Array
    working: Array
    offset: Array
    roots: Array  # (groups, 1 or k, columns, columns): of the covariance for noise of variance 1.
    probes: Array
    flags: list[str]  # Empty for a sound group.


def solve_stack(
    stack: Stack, plain: bool, known_noise: bool, fit_one: Callable[[int], Fit]
) -> Results:
    """Back substitution serves all `plain` groups of full rank at once. `fit_one` takes the others."""
    width, factors = stack.model.width, stack.factors
    (count, size, _), rows = factors.shape, stack.tallies[:, 0]
    triangles = np.ascontiguousarray(factors[:, :width, :width].transpose(1, 2, 0))
    inverse = np.zeros(triangles.shape)
    for j in reversed(range(width)):
        inverse[j, j] = 1.0
        inverse[j, j:] -= np.einsum("kg,klg->lg", triangles[j, j + 1 :], inverse[j + 1 :, j:])
        inverse[j, j:] /= triangles[j, j]
    inflation = np.einsum(
        "jkg,jkg,jg->g", inverse, inverse, np.einsum("ijg,ijg->jg", triangles, triangles)
    )
    regular = (inflation < (0.5 / TOLERANCE) ** 2) & plain
    roots = np.ascontiguousarray(inverse.transpose(2, 0, 1))
    to_user, offset = (
        shifted_by(stack.model, stack.centres),
        stack.centres[:, stack.variables :].copy(),
    )
    working = roots @ factors[:, :width, width:]
    coef, rss = to_user @ working, np.square(factors[:, width:, width:]).sum(axis=1)
    coef[:, 0] += offset
    dof = np.tile(rows[:, None] - width, size - width)
    variance = np.ones(rss.shape) if known_noise else rss / np.where(dof > 0, dof, np.nan)
    user_roots = to_user @ roots
    stderr = np.sqrt(
        np.einsum("gjk,gjk->gj", user_roots, user_roots)[:, :, None] * variance[:, None]
    )
    results = Results(
        coef,
        stderr,
        rss,
        dof,
        variance,
        np.full(dof.shape, np.inf) if known_noise else dof.copy(),
        working,
        offset,
        np.repeat(roots[:, None], 1 if plain else size - width, axis=1),
        np.zeros((count, width, 4)),
        [""] * count,
    )
    for group in np.flatnonzero(~regular).tolist():
        for array in results[:-2]:
            array[group] = np.nan
        try:
            _fill(results, group, fit_one(group), stack)
        except BasisfitError as error:
            results.flags[group] = str(error).split(". ")[0] if rows[group] else "no usable rows"
    for group in np.flatnonzero(
        (results.dof[:, 0] == 0) & np.isnan(results.variance[:, 0])
    ).tolist():
        results.flags[group] = results.flags[group] or "no spare rows for errors"
    return results


def _fill(results: Results, group: int, fit: Fit, stack: Stack) -> None:
    """An automatic degree leaves a group with only some of the columns; the others are 0."""
    solution, whole = fit._solution, stack.model
    model, places = solution.summary.design.model, list(range(whole.width))
    if model is not whole:
        places = [whole.monomials.index(monomial) for monomial in model.monomials]
    results.coef[group] = results.working[group] = results.roots[group] = 0.0
    results.coef[group, places], results.stderr[group, places] = solution.coef, fit._errors()
    results.working[group, places], results.offset[group] = (
        solution.working,
        solution.summary.offset,
    )
    results.rss[group], results.dof[group] = solution.rss, solution.dof
    results.variance[group], results.test_dof[group] = fit._noise_variance(), fit._test_dof()
    for k, out in enumerate(results.roots[group]):
        root = np.linalg.qr(solution.spread.full_root(k).T).R.T
        out[places, : root.shape[1]] = root
    if solution.undetermined is not None:
        probes = solution.undetermined.probes
        results.probes[group, places, : probes.shape[1]] = probes
        results.flags[group] = f"rank {solution.rank} of {model.width}"
