"""The least check loss of rows in memory, by a primal-dual interior point method.

    minimise  q sum(above) + (1 - q) sum(below) + sum(ridge * b²) / 2,   X b + above - below = y

Each row's multiplier lies in [q - 1, q], and X' multipliers = ridge * b. The steps are Mehrotra's
predictor and corrector (Portnoy and Koenker 1997, Statist. Sci. 12, 279-300).
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from basisfit.numerics import EPSILON, Array
from basisfit.numerics.linalg import cholesky
from basisfit.numerics.threads import spans
from basisfit.solve.passes import NotConverged

_MOST_STEPS = 500
_GAP = 1e-12  # Between the loss and its lower bound, relative to the loss.
_TO_BOUNDARY = 0.9995
_DAMPING = 1e-14
_BLOCK_ENTRIES = 1 << 16
_LEAST_BLOCK_ROWS = 1024
_ON_CURVE = 1e-7  # Of the mean absolute residual.
_ROUNDINGS = 64


class Program(NamedTuple):
    """Rows that are already multiplied by their weights in the loss."""

    columns: Array
    targets: Array
    q: float
    ridge: Array

    def residuals(self, coef: Array) -> Array:
        return self.targets - self.columns @ coef

    def cost(self, coef: Array) -> float:
        return check_loss(self.residuals(coef), self.q) + float(self.ridge @ coef**2) / 2


def check_loss(residuals: Array, q: float) -> float:
    return float(np.maximum(q * residuals, (q - 1) * residuals).sum())


def weighted_gram(columns: Array, weights: Array) -> Array:
    count, width = columns.shape
    gram = np.zeros((width, width))
    for span in spans(count, max(_BLOCK_ENTRIES // max(width, 1), _LEAST_BLOCK_ROWS)):
        gram += (columns[span].T * weights[span]) @ columns[span]
    return gram


def minimise(program: Program, start: Array, pools: int = 0) -> Array:
    """The last `pools` rows are sums of many. Of several minima, it gives one in their midst."""
    residuals = program.residuals(start)
    own = slice(len(residuals) - pools or None)
    size = float(np.abs(residuals[own]).mean() or np.abs(residuals).mean())
    if not len(start):
        return start
    if not size:
        size = float(program.ridge @ start**2)
        if not size:
            return start
    # The change from `start` is found in units of its residuals, so that y's size costs no digits.
    scaled = program._replace(targets=residuals / size, ridge=program.ridge * size)
    change = _Iterate(scaled, program.ridge * start, own).converged()
    return _onto_rows(program, start + size * change, own)


class _Step(NamedTuple):
    coef: Array
    multipliers: Array
    above: Array
    below: Array
    primal_length: float
    dual_length: float


class _Iterate:
    """`floor` and `ceiling` are each multiplier's distances from q - 1 and from q."""

    def __init__(self, program: Program, pull: Array, own: slice) -> None:
        self.program = program
        self.pull = pull  # The penalty's gradient where `coef` is 0.
        self.own = own
        self.coef = np.zeros(len(pull))
        self.floor = np.full(len(program.targets), 1 - program.q)
        self.ceiling = np.full(len(program.targets), program.q)
        self.above = np.maximum(program.targets, 0.0) + 0.5
        self.below = self.above - program.targets

    def converged(self) -> Array:
        columns, _, q, ridge = self.program
        infeasible = float(self.pull.any())  # The share of the first imbalance that is left.
        for _ in range(_MOST_STEPS):
            gap = self.above @ self.ceiling + self.below @ self.floor
            loss = q * self.above[self.own].sum() + (1 - q) * self.below[self.own].sum()
            if gap <= _GAP * loss + EPSILON * len(columns) * min(q, 1 - q) and infeasible < _GAP:
                return self.coef
            if not np.isfinite(gap):
                break
            step = self._step(gap)
            primal, dual = step.primal_length, step.dual_length
            if ridge.any():  # It ties the coefficients to the multipliers.
                primal = dual = min(primal, dual)
            self.coef += primal * step.coef
            self.above += primal * step.above
            self.below += primal * step.below
            self.floor += dual * step.multipliers
            self.ceiling -= dual * step.multipliers
            infeasible *= 1 - dual
        raise NotConverged(
            f"The quantile's fit did not converge in {_MOST_STEPS} steps. Use a smaller basis, "
            "or a quantile nearer to 0.5."
        )

    def _step(self, gap: float) -> _Step:
        columns, _, q, ridge = self.program
        above_rate = self.above / self.ceiling
        below_rate = self.below / self.floor
        weights = 1 / (above_rate + below_rate)
        factor = _damped_factor(weighted_gram(columns, weights) + np.diag(ridge))
        imbalance = (q - self.ceiling) @ columns - ridge * self.coef - self.pull

        def towards(above: Array, below: Array) -> _Step:
            """Newton's step, given the parts' changes at fixed multipliers."""
            wanted = below - above
            coef = lapack.dpotrs(factor, (weights * wanted) @ columns + imbalance)[0]
            multipliers = weights * (wanted - columns @ coef)
            above += above_rate * multipliers
            below -= below_rate * multipliers
            primal = -min((above / self.above).min(), (below / self.below).min())
            dual = max((multipliers / self.ceiling).max(), -(multipliers / self.floor).min())
            lengths = (_TO_BOUNDARY / max(each, _TO_BOUNDARY) for each in (primal, dual))
            return _Step(coef, multipliers, above, below, *lengths)

        trial = towards(-self.above, -self.below)
        moved = trial.dual_length * trial.multipliers
        left = (self.above + trial.primal_length * trial.above) @ (self.ceiling - moved)
        left += (self.below + trial.primal_length * trial.below) @ (self.floor + moved)
        centre = (left / gap) ** 3 * gap / (2 * len(columns))
        return towards(
            (centre + trial.above * trial.multipliers) / self.ceiling - self.above,
            (centre - trial.below * trial.multipliers) / self.floor - self.below,
        )


def _damped_factor(gram: Array) -> Array:
    """Damping holds still the directions that no row decides. It moves no minimum."""
    sizes = gram.diagonal() + _DAMPING * gram.diagonal().max() + EPSILON**2
    for damping in _DAMPING * 100.0 ** np.arange(8):
        if (factor := cholesky(gram + np.diag(damping * sizes))) is not None:
            return factor
    return np.full(gram.shape, np.nan)


def _onto_rows(program: Program, coef: Array, own: slice) -> Array:
    """Through the very rows that the curve all but touches, unless that costs more."""
    residuals = program.residuals(coef)
    sizes = np.abs(residuals)
    touched = sizes <= _ON_CURVE * sizes[own].mean()
    if not touched.any():
        return coef
    moved = coef + np.linalg.lstsq(program.columns[touched], residuals[touched], rcond=1e-10)[0]
    allowed = program.cost(coef) * (1 + _ROUNDINGS * EPSILON)
    return moved if program.cost(moved) <= allowed else coef
