"""Every penalty's strengths, and each curve's tilt, once the penalties' forms are settled.

The penalty S is diagonal in each curve's Demmler-Reinsch basis: log S[j, j] = log strength + tilt *
r[j], where r[j] is the log roughness of function j, and the tilt lies in [0, 1]. Tilt 0 is the
classical smoothing spline, and 1 is a steeper penalty that suits very smooth curves. Straight lines
are free at every tilt, so the evidence can be compared.
"""

from typing import NamedTuple

import numpy as np

from basisfit.numerics import Array
from basisfit.numerics.linalg import block_diagonal
from basisfit.solve.smoothing.restricted import Family, Regression, RestrictedLikelihood

BELOW, ABOVE = 20, 16  # How far a log strength may go past the log eigenvalues.
LEAST_SINGULAR = 1e-8  # Relative to the largest. No row sees a function below it.


class PenaltyBasis(NamedTuple):
    """One penalty's basis. Its block of X'X is diagonal, so Cholesky is accurate at any strength."""

    directions: Array  # Each function's penalised entries, in a column.
    inverse: Array
    log_eigenvalues: Array  # Of its block of X'X, largest first.
    rank: int  # How many of the functions are not 0 on every row.
    log_roughness: Array  # 0 where there is no tilt.
    loadings: Array  # As in `Block`.
    held: bool = False  # Whether its parameters stay where they start.

    @staticmethod
    def of_curve(columns: Array, log_stiffness: Array, axes: Array | None = None) -> "PenaltyBasis":
        """For the penalty exp(log_stiffness) * u², or the same along orthonormal `axes`."""
        scales = np.exp(-log_stiffness / 2)
        right, logs, rank = _spectrum((columns if axes is None else columns @ axes) * scales)
        directions = scales[:, None] * right.T
        inverse = right / scales
        if axes is not None:
            directions = axes @ directions
            inverse = inverse @ axes.T
        width = len(logs)
        roughness = logs[width // 6] - logs
        return PenaltyBasis(directions, inverse, logs, rank, roughness, np.ones((width, 1)))

    @staticmethod
    def of_loadings(columns: Array, loadings: Array) -> "PenaltyBasis":
        right, logs, rank = _spectrum(columns / np.sqrt(loadings.sum(axis=1)))
        if (loadings != loadings[0]).any():
            right = np.eye(len(logs))
        return PenaltyBasis(right.T, right, logs, rank, np.zeros(len(logs)), loadings)

    def straightened(self, length: float) -> "PenaltyBasis":
        """For columns of this length in which the rows show no curve: held at a strong penalty."""
        width = len(self.directions)
        logs = np.full(width, 2 * np.log(length) + ABOVE)
        return PenaltyBasis(
            np.eye(width), np.eye(width), logs, 0, 0 * logs, self.loadings, held=True
        )

    def first_strengths(self) -> tuple[float, float]:
        """The log strengths that keep a sixth of the functions, and five sixths.

        A fast wiggle makes a second optimum, which only a weak penalty leads to.
        """
        logs = self.log_eigenvalues
        return logs[len(logs) // 6], logs[-1 - len(logs) // 6]

    def strength_bounds(self) -> tuple[float, float]:
        strong, _ = self.first_strengths()
        reach = np.ptp(self.log_eigenvalues) + np.abs(self.log_roughness).max()
        return strong - reach - BELOW, strong + reach + ABOVE


def _spectrum(columns: Array) -> tuple[Array, Array, int]:
    """The right singular vectors in rows, the log eigenvalues of X'X, and its rank."""
    rows, width = columns.shape
    _, found, right = np.linalg.svd(columns, full_matrices=rows < width)
    least = LEAST_SINGULAR * found.max(initial=0.0) or 1e-100
    singular = np.full(width, least)
    singular[: len(found)] = np.maximum(found, least)
    return right, 2 * np.log(singular), int((found > least).sum())


class BlockPenalty(NamedTuple):
    """One block's penalty."""

    basis: PenaltyBasis
    parameters: Array  # The log strengths, and then the tilt.

    def logs(self) -> Array:
        """log diag(S), in the basis."""
        strengths = self.basis.loadings @ np.exp(self.parameters[:-1])
        return np.log(strengths) + self.parameters[-1] * self.basis.log_roughness

    def edf(self) -> float:
        """A curve's effective parameters, were it the only term."""
        return float(np.exp(-np.logaddexp(0, self.logs() - self.basis.log_eigenvalues)).sum())


class Best(NamedTuple):
    penalties: list[BlockPenalty]
    loss: float  # -2 log evidence.

    def directions(self) -> Array:
        return block_diagonal([each.basis.directions for each in self.penalties])

    def roots(self) -> Array:
        """S = diag(roots²), along the `directions`."""
        return np.exp(np.concatenate([each.logs() for each in self.penalties]) / 2)


def best_penalties(
    regression: Regression,
    bases: list[PenaltyBasis],
    start: list[Array] | None = None,
    enough: float = 0.0,
) -> Best:
    """`start` has each basis's parameters, and `enough` is as in `Likelihood.maximum`."""
    counts = [basis.loadings.shape[1] for basis in bases]
    no_tilt = np.zeros(len(bases))
    if start is None:
        logs = np.repeat([basis.first_strengths() for basis in bases], counts, axis=0).T
        starts = [np.append(each, no_tilt) for each in logs]
    else:
        starts = [np.concatenate([*(each[:-1] for each in start), [each[-1] for each in start]])]
    features = block_diagonal([basis.log_roughness[:, None] for basis in bases])
    low, high = np.repeat([basis.strength_bounds() for basis in bases], counts, axis=0).T
    held = [basis.held for basis in bases]
    fixed = np.append(np.repeat(held, counts), held)
    family = Family(
        loadings=block_diagonal([basis.loadings for basis in bases]),
        features=features,
        low=np.where(fixed, starts[0], np.append(low, no_tilt)),
        high=np.where(fixed, starts[0], np.append(high, features.any(axis=0))),
        precisions=np.zeros(len(fixed)),
    )
    design = regression.design @ block_diagonal([basis.directions for basis in bases])
    likelihood = RestrictedLikelihood(regression._replace(design=design), family)
    best = likelihood.maximum(likelihood.best_of(starts), enough)
    *strengths, tilts = np.split(best.parameters, np.cumsum(counts))
    return Best(list(map(BlockPenalty, bases, map(np.append, strengths, tilts))), best.loss)
