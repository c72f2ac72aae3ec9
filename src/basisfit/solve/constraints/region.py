"""The coefficients that meet all the constraints, and the nearest of them to a fit.

With the covariance root root', moving a fit by root @ z adds |z|² to its penalised sum of squares,
so the constrained fit is the shortest z. A shape is infinitely many inequalities, which the exchange
method meets (Hettich and Kortanek 1993, SIAM Review 35, 380-429): solve for some, add those that
the answer breaks, and repeat.
"""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from basisfit.errors import BasisfitError, listing
from basisfit.model.conversion import dense
from basisfit.numerics import Array
from basisfit.numerics.least_distance import shortest
from basisfit.numerics.linalg import nonzero, norms
from basisfit.solve.constraints.curves import conditions_of
from basisfit.solve.solution import Constraints, Solution

ROUNDING = 1e-13  # Of the terms of a sum.
_MISSED = 1e-9  # Likewise: past this, a constraint that no weight can move is not met.
_DEPENDENT = 1e-11  # A singular value of unit rows.
_SAME_CONTACT = 1e-3  # Likewise. Two close points hold a curve that touches its limit at one.
_MOST_EXCHANGES = 30
_MOST_CORRECTIONS = 3
_TAMED = 1e-2  # Of the free weights' size.
_SPLITS = 8  # Of the gap around a dip. Each exchange then makes it about 64 times shallower.


class LinearConditions(NamedTuple):
    """Conditions on rows @ working, each with the text that it is printed as."""

    rows: Array
    limits: Array
    texts: list[str]

    @staticmethod
    def at_least_zero(rows: Array, text: str) -> "LinearConditions":
        return LinearConditions(rows, np.zeros(len(rows)), [text] * len(rows))

    def plus(self, other: "LinearConditions") -> "LinearConditions":
        rows = np.vstack([self.rows, other.rows])
        return LinearConditions(
            rows, np.append(self.limits, other.limits), self.texts + other.texts
        )

    def shortfalls(self, working: Array) -> Array:
        return self.limits - self.rows @ working

    def sizes(self, magnitudes: Array) -> Array:
        return np.abs(self.rows) @ magnitudes + np.abs(self.limits)

    def normals_in(self, root: Array) -> tuple[Array, Array]:
        """Unit normals in z, and their lengths before: 0 for a row that z cannot move."""
        normals = self.rows @ root
        lengths = norms(normals, 1)
        lengths[lengths <= ROUNDING * (np.abs(self.rows) @ norms(root, 1))] = 0.0
        return normals / nonzero(lengths)[:, None] * (lengths > 0)[:, None], lengths


class Move(NamedTuple):
    """In z. Each of `pinned` and `face` is an orthonormal basis of directions that are taken away."""

    to_fixed: Array  # What meets the equalities.
    pinned: Array
    onward: Array  # What then meets the inequalities.
    face: Array
    binding: list[str]


class Region:
    """For target k of solutions in these working columns. It keeps the points that it exchanges in."""

    def __init__(self, solution: Solution, constraints: Constraints, k: int = 0) -> None:
        design = solution.summary.design
        self.conditions = conditions_of(design, constraints.extent)
        self._fixed, self._bounds = _linear_parts(solution, constraints, k)
        self._held = self._bounds
        for each in self.conditions:
            self._held = self._held.plus(
                LinearConditions.at_least_zero(each.first_rows(), each.text)
            )
        self._places: dict[tuple[int, int], Array] = {}
        self._negligible = float(np.sqrt(solution.summary.rounding_squares()[k]))

    def sufficient(self) -> LinearConditions:
        """Finitely many inequalities that imply all the others."""
        found = self._bounds
        for each in self.conditions:
            found = found.plus(LinearConditions.at_least_zero(each.sufficient(), each.text))
        return found

    def nearest(self, working: Array, root: Array) -> Move:
        to_fixed, pinned = self._onto_fixed(working, root)
        start = working + root @ to_fixed
        magnitudes = np.abs(working) + np.abs(root) @ np.abs(to_fixed)
        onward, normals, binding = self._within(start, root, pinned, magnitudes)
        # A wild curve leaves rounding errors that are large beside the tame one that it becomes.
        for _ in range(_MOST_CORRECTIONS):
            end = start + root @ onward
            if np.abs(end).max() > _TAMED * magnitudes.max() or self._is_met(end):
                break
            with suppress(BasisfitError):
                onward = onward + self._within(end, root, pinned, np.abs(end))[0]
        if np.linalg.norm(onward) <= self._negligible:
            return Move(to_fixed, pinned, 0 * onward, pinned[:, :0], [])
        _, singular, directions = np.linalg.svd(normals, full_matrices=False)
        distinct = singular > (_SAME_CONTACT if self.conditions else _DEPENDENT)
        return Move(to_fixed, pinned, onward, directions[distinct].T, binding)

    def _is_met(self, working: Array) -> bool:
        largest = np.full(len(working), np.abs(working).max())
        return bool((self._held.shortfalls(working) <= ROUNDING * self._held.sizes(largest)).all())

    def _within(
        self, start: Array, root: Array, pinned: Array, magnitudes: Array
    ) -> tuple[Array, Array, list[str]]:
        """As `_within_held`, for all the points of each shape."""
        for _ in range(_MOST_EXCHANGES):
            found = self._within_held(start, root, pinned, magnitudes)
            if not self._exchange(
                start + root @ found[0], magnitudes + np.abs(root) @ np.abs(found[0])
            ):
                break
        return found

    def _onto_fixed(self, working: Array, root: Array) -> tuple[Array, Array]:
        fixed = self._fixed
        step = np.zeros(root.shape[1])
        if not fixed.texts:
            return step, np.empty((len(step), 0))
        normals, lengths = fixed.normals_in(root)
        left, singular, right = np.linalg.svd(normals, full_matrices=False)
        kept = singular > _DEPENDENT
        inverse = right[kept].T / singular[kept] @ left[:, kept].T
        for _ in range(2):  # The second step corrects the rounding of the first.
            step += inverse @ (fixed.shortfalls(working + root @ step) / nonzero(lengths))
        moved = working + root @ step
        allowed = _MISSED * fixed.sizes(np.abs(working) + np.abs(moved)).max()
        if (np.abs(fixed.shortfalls(moved)) > allowed).any():
            raise _cannot_meet(fixed.texts)
        return step, right[kept].T

    def _within_held(
        self, start: Array, root: Array, pinned: Array, magnitudes: Array
    ) -> tuple[Array, Array, list[str]]:
        """The step, and the normals and texts of the inequalities that stop it."""
        held = self._held
        normals, lengths = held.normals_in(root)
        if pinned.size:
            normals -= normals @ pinned @ pinned.T
            left = norms(normals, 1)
            lengths = np.where(left > _DEPENDENT, lengths * left, 0.0)
            normals /= nonzero(left)[:, None]
        sizes = held.sizes(magnitudes)
        shortfalls = held.shortfalls(start)
        movable = np.flatnonzero(lengths)
        stuck = (lengths == 0) & (shortfalls > _MISSED * sizes)
        # Where there is just one way to meet them all, rounding may leave none.
        for share in (0.0, ROUNDING, _MISSED) if not stuck.any() else ():
            needs = (shortfalls - share * sizes)[movable] / lengths[movable]
            if (found := shortest(normals[movable], needs)) is not None:
                active = movable[found.active]
                texts = dict.fromkeys(held.texts[row] for row in np.sort(active))
                return found.vector, normals[active], list(texts)
        raise _cannot_meet(self._fixed.texts + held.texts)

    def _exchange(self, working: Array, magnitudes: Array) -> bool:
        """Takes in points around each dip of this curve, and says whether there were any."""
        count = len(self._held.texts)
        for number, condition in enumerate(self.conditions):
            tolerances = ROUNDING * (np.abs(condition.series) @ magnitudes).sum(axis=1)
            for piece, place in condition.dips(working, tolerances):
                known = self._places.get((number, piece), condition.first_places())
                after = np.searchsorted(known, place)
                gap = known[after - 1 : after + 1]
                # A dip that is hardly below the points beside it is the solver's own rounding.
                values = condition.rows(piece, np.append(gap, place)) @ working
                if values[-1] > min(2 * values[:-1].min(), 0.0) - tolerances[piece]:
                    continue
                places = np.append(np.linspace(gap[0], gap[1], _SPLITS, endpoint=False)[1:], place)
                self._places[number, piece] = np.union1d(known, places)
                more = LinearConditions.at_least_zero(condition.rows(piece, places), condition.text)
                self._held = self._held.plus(more)
        return len(self._held.texts) > count


def _linear_parts(
    solution: Solution, constraints: Constraints, k: int
) -> tuple[LinearConditions, LinearConditions]:
    """The equalities, and the inequalities of the bounds. The offset moves to the limits."""
    design = solution.summary.design
    names = design.model.names
    offset = solution.summary.offset[k]
    points = design.columns(constraints.points) if len(constraints.points) else np.empty((0, 0))
    texts = [f"through {text}" for text in constraints.point_texts]
    fixed = LinearConditions(points.reshape(-1, len(names)), constraints.heights - offset, texts)
    low, high = constraints.bounds
    bounded = np.isfinite(constraints.bounds).any(axis=0)
    rows = np.empty((0, len(names)))
    if bounded.any():
        rows = dense(solution.to_user()[np.flatnonzero(bounded)])

    def side(chosen: Array, ends: Array, sign: int, relation: str) -> LinearConditions:
        columns = np.flatnonzero(chosen)
        limits = ends[columns] - offset * (columns == 0)
        texts = [bound_text(names[j], relation, ends[j]) for j in columns]
        return LinearConditions(sign * rows[chosen[bounded]], sign * limits, texts)

    lower = side(np.isfinite(low) & (low < high), low, 1, ">=")
    upper = side(np.isfinite(high) & (low < high), high, -1, "<=")
    return fixed.plus(side(low == high, low, 1, "=")), lower.plus(upper)


def bound_text(name: str, relation: str, limit: float) -> str:
    return f"{name} {relation} {limit:.12g}"


def _cannot_meet(texts: list[str]) -> BasisfitError:
    return BasisfitError(
        f"The constraints cannot be met: no curve of this model is {listing(dict.fromkeys(texts))} "
        "all at once. Drop one, or give the basis more functions."
    )
