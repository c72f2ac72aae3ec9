"""From any solver's solution to the best one that meets the constraints."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from basisfit.errors import BasisfitError, listing
from basisfit.model.constraints import closed
from basisfit.model.conversion import dense
from basisfit.model.model import Model
from basisfit.numerics import Array
from basisfit.numerics.linalg import column_squares, nonzero, norms
from basisfit.numerics.statistics import extent_of
from basisfit.solve.centring import centred
from basisfit.solve.choice.sizes import open_slots
from basisfit.solve.constraints.region import ROUNDING, Move, Region, bound_text
from basisfit.solve.covariance import CovarianceFactor
from basisfit.solve.problem import Problem, Result
from basisfit.solve.solution import Constraints, Solution

_OPEN_LENGTH = 1e5  # Of a direction that the data leave open, beside a column's own error.
_UNSEEN = 1e-5  # The rows' part in a direction's unit length.
_MEASURED = 1e-9  # A singular value of a penalty's unit rows.


class _Held(NamedTuple):
    """One target's move, and its roots with the fixed directions taken out."""

    step: Array
    pull: Array
    reach: float
    root: Array
    coef_root: Array
    regained_dof: float
    binding: list[str]


def constrained(result: Result, problem: Problem) -> Result:
    """Sizes, strengths and the noise model stay as they were found."""
    if result.solution.constraints is not None or not problem.spec.constraint(problem.scope):
        return result
    solution = centred(result, problem) if problem.spec.bounds else result.solution
    constraints = constraints_on(solution, problem)
    targets = range(len(solution.rss))
    parts = [_held(solution, Region(solution, constraints, k), k) for k in targets]
    constraints = constraints._replace(
        pull=np.column_stack([part.pull for part in parts]),
        reach=np.array([part.reach for part in parts]),
        binding=tuple(tuple(part.binding) for part in parts),
    )
    if constraints.has_equalities:
        solution = _with_fixed_directions(solution, parts)
    if constraints.has_equalities or any(constraints.binding):
        solution = _moved(solution, parts, constraints)
    coef = np.clip(solution.coef, *constraints.bounds[:, :, None])  # For rounding alone.
    return result._replace(solution=replace(solution, coef=coef, constraints=constraints))


def constraints_on(solution: Solution, problem: Problem) -> Constraints:
    """Before any is known to bind."""
    model = solution.model
    extent = solution.summary.ranges() if problem.extent is None else problem.extent
    points, heights, texts = problem.through or (extent[:0], np.empty(0), ())
    return Constraints(
        extent=extent_of(np.vstack([extent, points])),
        points=points,
        heights=heights,
        point_texts=texts,
        bounds=_bounds(model, problem),
        pull=0 * solution.working,
        reach=0 * solution.rss,
        binding=((),) * len(solution.rss),
    )


def _bounds(model: Model, problem: Problem) -> Array:
    given = problem.spec.bounds or {}
    bounds = np.tile([[-np.inf], [np.inf]], model.width)
    if isinstance(given, tuple):
        bounds[:, model.intercept :] = np.array(closed(given))[:, None]
        return bounds
    for name, limits in given.items():
        low, high = closed(limits)
        if name in model.names:
            bounds[:, model.names.index(name)] = low, high
        elif not (low <= 0 <= high and _is_power_left_out(name, problem)):
            raise BasisfitError(
                f"bounds names {name!r}, which is no coefficient of this fit. "
                f"They are {listing(model.names, 20)}."
            )
    return bounds


def _is_power_left_out(name: str, problem: Problem) -> bool:
    """By an automatic degree, which makes its coefficient 0."""
    slots = open_slots(problem.spec.basis, problem.scope)
    inputs = {each for leaf, names in slots if leaf.is_nested for each in names}
    return all(factor.partition("^")[0] in inputs for factor in name.split(":"))


def _held(solution: Solution, region: Region, k: int) -> _Held:
    root = solution.covariance.full_root(k)
    shares = usable_shares(solution, root)
    root = root * shares
    coef_root = solution.coef_covariance.full_root(k) * shares
    factor = solution.summary.reduced.factor
    reachable = np.hstack([root, open_directions(solution)])
    move = region.nearest(solution.working[:, k], reachable)
    taken = np.hstack([move.pinned, move.face])
    regained = float(column_squares(factor @ (reachable @ taken)).sum())
    if move.pinned.size:
        root, coef_root = _along_fixed(solution, root, coef_root, move)
    pull = -reachable @ move.onward
    return _Held(
        step=reachable @ move.to_fixed - pull,
        pull=pull,
        reach=float(np.linalg.norm(move.onward) / np.sqrt(max(move.face.shape[1], 1))),
        root=root,
        coef_root=coef_root,
        regained_dof=regained if solution.penalties else round(regained),
        binding=move.binding,
    )


def usable_shares(solution: Solution, root: Array) -> Array:
    """Of each column. One that no row sees and next to no penalty holds would swamp the others."""
    factor = solution.summary.reduced.factor
    lengths = norms(root * nonzero(norms(factor, 0))[:, None], 0)
    is_open = (lengths > _OPEN_LENGTH) & (norms(factor @ root, 0) < _UNSEEN + ROUNDING * lengths)
    return np.where(is_open & bool(solution.penalties), _OPEN_LENGTH / nonzero(lengths), 1.0)


def open_directions(solution: Solution) -> Array:
    """Those that dependent columns leave open, so long that a move along one costs next to nothing."""
    if solution.undetermined is None:
        return solution.working[:, :0]
    factor = solution.summary.reduced.factor
    lengths = nonzero(norms(factor, 0))[:, None]
    null_space = np.linalg.svd(factor / lengths.T).Vh[solution.rank :].T / lengths
    for penalty in solution.penalties:  # It settles those that it measures.
        if penalty.measure is not None:
            rows = dense(penalty.measure)
            unit = rows / nonzero(norms(rows / lengths.T, 1))[:, None]
            _, singular, directions = np.linalg.svd(unit @ null_space)
            null_space = null_space @ directions[np.count_nonzero(singular > _MEASURED) :].T
    return _OPEN_LENGTH * null_space


def _along_fixed(
    solution: Solution, root: Array, coef_root: Array, move: Move
) -> tuple[Array, Array]:
    """The roots given the equalities, with columns that are still orthogonal on the rows."""
    pinned = move.pinned[: root.shape[1]]
    directions, shares, _ = np.linalg.svd(pinned)
    free = directions[:, np.count_nonzero(shares > 1 / 2) :]  # Open directions met the others.
    if solution.penalties:
        projected = solution.summary.reduced.factor @ root @ free
        free = free @ np.linalg.eigh(projected.T @ projected).eigenvectors

    def within(matrix: Array) -> Array:
        part = matrix @ free
        return part * (norms(part, 1) > ROUNDING * norms(matrix, 1))[:, None]

    return within(root), within(coef_root)


def _with_fixed_directions(solution: Solution, parts: list[_Held]) -> Solution:
    gains = solution.covariance.gains
    own = parts[:1] if gains is None or gains.shape[1] == 1 else parts

    def factor(roots: list[Array]) -> CovarianceFactor:
        if gains is not None and len(roots) == 1:  # Having gains marks a penalised fit's factor.
            return CovarianceFactor(roots[0], np.ones((roots[0].shape[1], 1)))
        return CovarianceFactor.of_targets(list(map(CovarianceFactor, roots)))

    return replace(
        solution,
        covariance=factor([part.root for part in own]),
        coef_covariance=factor([part.coef_root for part in own]),
    )


def _moved(solution: Solution, parts: list[_Held], constraints: Constraints) -> Solution:
    """A constraint that binds gives the residuals a degree of freedom (Meyer and Woodroofe, 2000)."""
    steps = np.column_stack([part.step for part in parts])
    working = solution.working + steps
    to_user = solution.to_user()
    coef = solution.coef + to_user @ steps
    moved = steps.any(axis=0)
    terms = abs(to_user) @ (np.abs(solution.working) + np.abs(steps)) + np.abs(solution.coef)
    coef[(np.abs(coef) <= ROUNDING * terms) & moved] = 0.0
    names = solution.model.names
    for ends, relation in zip(constraints.bounds, (">=", "<="), strict=True):
        for j in np.flatnonzero(np.isfinite(ends)):
            text = bound_text(names[j], relation, ends[j])
            coef[j, [text in binding for binding in constraints.binding]] = ends[j]
    rss = np.where(moved, solution.summary.reduced.rss_at(working), solution.rss)
    regained = [part.regained_dof for part in parts]
    dof = solution.dof + (regained[0] if len(set(regained)) == 1 else np.array(regained))
    return replace(solution, working=working, coef=coef, rss=rss, dof=dof)
