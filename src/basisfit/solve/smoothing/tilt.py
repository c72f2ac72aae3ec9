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
from basisfit.solve.smoothing.newton import best_of, maximum
from basisfit.solve.smoothing.restricted import Family, Regression, RestrictedLikelihood

_BELOW, _ABOVE = 20, 16  # How far a log strength may go past the log eigenvalues.
_LEAST_SINGULAR = 1e-8  # Relative to the largest. No row sees a function below it.
_NO_CURVE = 1e-100  # Stands in for that limit where every column is 0.


class PenaltyBasis(NamedTuple):
    """One penalty's basis. Its block of X'X is diagonal, so Cholesky is accurate at any strength.

    A curve's may stand for a stack of curves, along a first axis of all but its `loadings`.
    """

    directions: Array  # Each function's penalised entries, in a column.
    inverse: Array
    log_eigenvalues: Array  # Of its block of X'X, largest first.
    rank: Array  # How many of the functions are not 0 on every row.
    log_roughness: Array  # 0 where there is no tilt.
    loadings: Array  # As in `PenaltyBlock`.
    held: bool = False  # Whether its parameters stay where they start.

    @staticmethod
    def of_svd(singular: Array, right: Array) -> "PenaltyBasis":
        """A curve's, for the penalty u². `right` has its columns' singular vectors in rows."""
        least = _LEAST_SINGULAR * singular[..., :1]
        least[least == 0] = _NO_CURVE
        logs = 2 * np.log(np.maximum(singular, least))
        width = logs.shape[-1]
        rank = (singular > least).sum(axis=-1)
        roughness = logs[..., width // 6, None] - logs
        return PenaltyBasis(right.mT, right, logs, rank, roughness, np.ones((width, 1)))

    @staticmethod
    def of_curve(columns: Array, log_stiffness: Array, axes: Array | None = None) -> "PenaltyBasis":
        """For the penalty exp(log_stiffness) * u², or the same along orthonormal `axes`."""
        scales = np.exp(-log_stiffness / 2)
        basis = _of_columns((columns if axes is None else columns @ axes) * scales)
        directions = scales[:, None] * basis.directions
        inverse = basis.inverse / scales
        if axes is not None:
            directions = axes @ directions
            inverse = inverse @ axes.T
        return basis._replace(directions=directions, inverse=inverse)

    @staticmethod
    def of_loadings(columns: Array, loadings: Array) -> "PenaltyBasis":
        basis = _of_columns(columns / np.sqrt(loadings.sum(axis=1)))
        width = len(loadings)
        if (loadings != loadings[0]).any():
            basis = basis._replace(directions=np.eye(width), inverse=np.eye(width))
        return basis._replace(log_roughness=np.zeros(width), loadings=loadings)

    def taken(self, curve: int) -> "PenaltyBasis":
        """One of a stack."""
        *stacked, loadings, held = self
        return PenaltyBasis._make([*(each[curve] for each in stacked), loadings, held])

    def straightened(self, length: float) -> "PenaltyBasis":
        """For columns of this length in which the rows show no curve: held at a strong penalty."""
        width = len(self.directions)
        logs = np.full(width, 2 * np.log(length) + _ABOVE)
        return PenaltyBasis(
            np.eye(width), np.eye(width), logs, np.array(0), 0 * logs, self.loadings, held=True
        )

    def first_strengths(self) -> tuple[Array, Array]:
        """The log strengths that keep a sixth of the functions, and five sixths.

        A fast wiggle makes a second optimum, which only a weak penalty leads to.
        """
        logs = self.log_eigenvalues
        sixth = logs.shape[-1] // 6
        return logs[..., sixth], logs[..., -1 - sixth]

    def strength_bounds(self) -> tuple[Array, Array]:
        strong, _ = self.first_strengths()
        reach = np.ptp(self.log_eigenvalues, axis=-1) + np.abs(self.log_roughness).max(axis=-1)
        return strong - reach - _BELOW, strong + reach + _ABOVE


def _of_columns(columns: Array) -> PenaltyBasis:
    rows, width = columns.shape
    _, singular, right = np.linalg.svd(columns, full_matrices=rows < width)
    return PenaltyBasis.of_svd(np.append(singular, np.zeros(width - len(singular))), right)


class BlockPenalty(NamedTuple):
    """One block's penalty, or one for each of a stack of curves."""

    basis: PenaltyBasis
    parameters: Array  # The log strengths, and then the tilt.

    def logs(self) -> Array:
        """log diag(S), in the basis."""
        strengths = np.exp(self.parameters[..., :-1]) @ self.basis.loadings.T
        return np.log(strengths) + self.parameters[..., -1:] * self.basis.log_roughness

    def edf(self) -> Array:
        """A curve's effective parameters, were it the only term."""
        return np.exp(-np.logaddexp(0, self.logs() - self.basis.log_eigenvalues)).sum(axis=-1)

    def untilted_strength(self) -> Array:
        """The log strength that keeps as many functions without the tilt."""
        kept = np.minimum(self.edf().round().astype(int), self.basis.rank - 1)
        alike = np.take_along_axis(self.basis.log_eigenvalues, kept[..., None], -1)
        return np.where(self.parameters[..., -1], alike[..., 0], self.parameters[..., 0])


class Best(NamedTuple):
    penalties: list[BlockPenalty]
    loss: Array  # -2 log evidence.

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
    """`start` has each basis's parameters, and `enough` is as in `newton.maximum`."""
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
    best = maximum(likelihood, best_of(likelihood, starts), enough)
    *strengths, tilts = np.split(best.parameters, np.cumsum(counts))
    return Best(list(map(BlockPenalty, bases, map(np.append, strengths, tilts))), best.loss)
