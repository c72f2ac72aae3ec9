"""The coordinates in which a sandwich is summed: those whose classical covariance is the identity.

Without a penalty they are orthonormal on the rows. With one they are only orthogonal, and each has
the squared length `kept`: the share of its variance that is the noise's. The rest is the prior's.
"""

from typing import NamedTuple

import numpy as np

from basisfit.model.conversion import dense
from basisfit.numerics import Array
from basisfit.numerics.linalg import column_squares
from basisfit.solve.covariance import CovarianceFactor
from basisfit.solve.solution import Solution


class Components(NamedTuple):
    root: Array  # Each one's working coefficients.
    coef_root: Array
    kept: Array


def components_of(solution: Solution) -> list[Components]:
    """One set for all targets, or one for each. The null-space prior is no part of them."""
    working, user = (
        each.without_null_space() for each in (solution.covariance, solution.coef_covariance)
    )
    if working.gains is None:
        return [Components(working.root, user.root, np.ones(working.root.shape[1]))]
    found = []
    for k in range(working.gains.shape[1]):
        root = working.full_root(k)
        kept = np.minimum(column_squares(solution.summary.reduced.factor @ root), 1.0)
        found.append(Components(root, user.full_root(k), kept))
    return found


def with_roots(classical: CovarianceFactor, roots: list[Array]) -> CovarianceFactor:
    """Each target's root in place of the classical one, with any null-space prior as it was."""
    new = CovarianceFactor.of_targets([CovarianceFactor(root) for root in roots])
    if not classical.null_space:
        return new
    # That prior is written in the classical root, which therefore stays, with no gain.
    _, projected, prior_gains = classical.null_space
    gains = np.ones((new.root.shape[1], 1)) if new.gains is None else dense(new.gains)
    return CovarianceFactor(
        np.hstack([classical.root, new.root]),
        np.pad(gains, ((len(projected), 0), (0, 0))),
        classical.null_space._replace(
            projected=np.pad(projected, ((0, len(gains)), (0, 0))),
            gains=np.broadcast_to(prior_gains, len(roots)).copy(),
        ),
    )
