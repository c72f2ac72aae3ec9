"""The factor of a sparse positive definite matrix over levels, where it is small enough."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import cho_solve

from basisfit.numerics import Array
from basisfit.numerics.linalg import cholesky, solve_upper

MOST_ENTRIES = 20_000_000
_FEW_LEVELS = 200
_DENSE_FROM_SHARE = 0.3  # Of the triangle. LAPACK is then quicker than SuperLU.


class CholeskyFactor(NamedTuple):
    """Of S = R'R."""

    solve: Callable[[Array], Array]  # By S.
    solve_root: Callable[
        [Array], Array
    ]  # By R, which turns white noise into draws of covariance S⁻¹.
    pivots: Array  # In no order. Their product is the determinant.


class Ordering(NamedTuple):
    """An order of elimination, and a bound on the factor's entries: its envelope."""

    order: Array
    entries: int

    @staticmethod
    def of(matrix: sparse.csr_array, leading: int) -> "Ordering":
        """Reverse Cuthill-McKee on all the levels, which suits nested ones; or on the `leading` ones
        alone, with the others, which may each meet many, last.
        """
        size = matrix.shape[0]
        if size <= _FEW_LEVELS:
            return Ordering(np.arange(size), size * size // 2)
        from scipy.sparse.csgraph import reverse_cuthill_mckee

        whole = matrix + sparse.eye_array(size, format="csr")
        found = []
        for count in sorted({leading, size}):
            order = np.arange(size)
            order[:count] = reverse_cuthill_mckee(whole[:count, :count], symmetric_mode=True)
            places = np.argsort(order)
            earliest = np.minimum.reduceat(places[whole.indices], whole.indptr[:-1])
            found.append(Ordering(order, int((places - earliest).sum())))
        return min(found, key=lambda ordering: ordering.entries)

    def factor(self, matrix: sparse.csr_array) -> CholeskyFactor | None:
        """None where rounding leaves the matrix indefinite."""
        if self.entries > _DENSE_FROM_SHARE * len(self.order) ** 2 / 2:
            root = cholesky(matrix.toarray())
            if root is None:
                return None
            solve = partial(cho_solve, (root, False), check_finite=False)
            return CholeskyFactor(solve, partial(solve_upper, root), root.diagonal() ** 2)
        from scipy.sparse.linalg import splu

        order = self.order
        places = np.argsort(order)
        try:
            parts = splu(matrix[order][:, order].tocsc(), "NATURAL", diag_pivot_thresh=0.0)
        except RuntimeError:
            return None
        pivots = parts.U.diagonal()
        if not (pivots > 0).all():
            return None

        def solve_root(noise: Array) -> Array:
            draws = parts.L @ (np.sqrt(pivots)[:, None] * noise)
            return parts.solve(draws[parts.perm_r])[places]

        return CholeskyFactor(lambda right: parts.solve(right[order])[places], solve_root, pivots)


def forest_solver(matrix: sparse.csr_array, leading: int) -> Callable[[Array], Array]:
    """By the diagonal and the heaviest spanning forest of the `leading` levels (Vaidya, 1991).

    A forest factors without fill, and takes up the long chains that stall a plain iteration.
    """
    from scipy.sparse.csgraph import minimum_spanning_tree
    from scipy.sparse.linalg import splu

    forest = minimum_spanning_tree(sparse.triu(matrix[:leading, :leading], 1))  # They are negative.
    forest.resize(matrix.shape)
    kept = (forest + forest.T + sparse.diags_array(matrix.diagonal())).tocsc()
    return splu(kept, "MMD_AT_PLUS_A", diag_pivot_thresh=0.0).solve
