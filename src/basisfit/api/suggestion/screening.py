"""Quick least squares on the sample, to tell which columns are worth a place in the model."""

from collections.abc import Sequence

import numpy as np
import scipy.linalg
from scipy.special import fdtrc

from basisfit.api.suggestion.columns import Profile
from basisfit.numerics import Array
from basisfit.numerics.linalg import column_squares, nonzero, norms

_DEPENDENT = 1e-11  # The share of a column's sum of squares that the others must leave open.
_ENTRY_LEVEL = 0.05  # The chance that forward selection takes a column with no effect.


class Screen:
    """Blocks of centred columns, of which each is kept if it is independent of those before it.

    A Cholesky factor of the cross products, grown a block at a time. Its digits only guide choices.
    """

    def __init__(self, blocks: Sequence[Array], rows: int) -> None:
        columns = np.vstack([np.empty((0, rows)), *(block.T for block in blocks)]).T
        lengths = nonzero(norms(columns, 0))
        columns /= lengths
        gram = columns.T @ columns
        self.kept = [True] * len(blocks)
        factor, failed = scipy.linalg.lapack.dpotrf(gram, lower=True, clean=True)
        if failed or (np.square(factor.diagonal()) < _DEPENDENT).any():
            factor, used = self._grown(gram, [block.shape[1] for block in blocks])
            columns = columns[:, used]
            lengths = lengths[used]
        self._columns = columns
        self._lengths = lengths
        self._factor = factor
        self.width: int = columns.shape[1]
        self.dof = rows - 1 - self.width

    def _grown(self, gram: Array, widths: list[int]) -> tuple[Array, list[int]]:
        factor = np.zeros(gram.shape)
        used: list[int] = []
        edges = np.cumsum([0, *widths])
        for number, width in enumerate(widths):
            own = list(range(edges[number], edges[number + 1]))
            rank = len(used)
            crossed = gram[np.ix_(used, own)]
            known = scipy.linalg.solve_triangular(factor[:rank, :rank], crossed, lower=True)
            rest = gram[np.ix_(own, own)] - known.T @ known
            self.kept[number] = bool(np.linalg.eigvalsh(rest).min(initial=1) > _DEPENDENT)
            if self.kept[number]:
                factor[rank : rank + width, :rank] = known.T
                factor[rank : rank + width, rank : rank + width] = np.linalg.cholesky(rest)
                used += own
        return factor[: len(used), : len(used)], used

    @staticmethod
    def of(inputs: Sequence[Profile], rows: int) -> "Screen":
        return Screen([each.design for each in inputs], rows)

    def _unit_coef(self, values: Array) -> Array:
        return scipy.linalg.cho_solve((self._factor, True), self._columns.T @ values)

    def coef(self, values: Array) -> Array:
        return self._unit_coef(values - values.mean()) / self._lengths

    def residuals(self, values: Array) -> Array:
        values = values - values.mean(axis=0)
        return values - self._columns @ self._unit_coef(values)

    def p_value(self, y: Array) -> float:
        """Of the overall F test."""
        return f_test(squares(y - y.mean()), squares(self.residuals(y)), self.width, self.dof)


def squares(values: Array) -> float:
    return float(values @ values)


def f_test(before: float, after: float, added: int, dof: int) -> float:
    """The p-value of a fall in the sum of squares."""
    if not added or dof < 1 or after >= before:
        return 1.0
    return float(fdtrc(added, dof, (before - after) / added / after * dof)) if after > 0 else 0.0


def strongest(inputs: list[Profile], y: Array, most_columns: int) -> list[Profile]:
    """Forward selection by F tests, with Bonferroni's bound. The best is always taken."""
    rest = y - y.mean()
    blocks = {each: each.design for each in inputs}
    chosen: list[Profile] = []
    width = 0
    while True:
        trials = {}
        for each, block in blocks.items():
            added = block.shape[1]
            if width + added <= most_columns:
                basis = scipy.linalg.orth(block, rcond=_DEPENDENT**0.5)
                is_new = basis.shape[1] == added and _leaves_room(block, each.design)
                after = squares(rest - basis @ (basis.T @ rest))
                dof = len(y) - 1 - width - added
                if is_new:
                    trials[each] = (f_test(squares(rest), after, added, dof), after, basis)
        best = min(trials, key=lambda each: trials[each][:2], default=None)
        if best is None or (chosen and trials[best][0] > _ENTRY_LEVEL / len(inputs)):
            return [each for each in inputs if each in chosen]
        basis = trials[best][2]
        chosen.append(best)
        width += basis.shape[1]
        rest = rest - basis @ (basis.T @ rest)
        blocks = {
            each: blocks[each] - basis @ (basis.T @ blocks[each])
            for each in trials
            if each is not best
        }


def _leaves_room(rest: Array, whole: Array) -> bool:
    return bool((column_squares(rest) > _DEPENDENT * column_squares(whole)).all())


def powers(profile: Profile, degree: int) -> Array:
    """Its centred Chebyshev polynomials, from the first."""
    values = profile.values
    unit = 2 * (values - values.min()) / np.ptp(values) - 1
    columns = np.polynomial.chebyshev.chebvander(unit, degree)[:, 1:]
    return columns - columns.mean(axis=0)


def curvature_p_values(inputs: Sequence[Profile], residuals: Array) -> Array:
    """For each input, of the residuals' correlation with its square and its cube."""
    x = np.array([each.design[:, 0] for each in inputs])
    x /= norms(x, 1)[:, None]
    lower = [x]
    explained = np.zeros(len(x))
    for _ in range(2):  # Forsythe's recurrence gives the next orthogonal polynomial.
        power = lower[-1] * x
        power -= power.mean(axis=1, keepdims=True)
        for each in lower:
            power -= each * np.einsum("ij,ij->i", each, power)[:, None]
        lower.append(power / nonzero(norms(power, 1))[:, None])
        explained += np.square(lower[-1] @ residuals)
    total = squares(residuals)
    return np.array([f_test(total, total - each, 2, len(residuals) - 3) for each in explained])
