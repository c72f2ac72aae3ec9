"""A penalised fit to wide data in its dual form, from the products of the rows with each other.

The Demmler-Reinsch basis and the covariance are each as large as the data, so they stay as a small
matrix times the rows until they are asked for (Hastie and Tibshirani 2004, Biostatistics 5, 329-340).
"""

from collections.abc import Callable, Iterator
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np

from basisfit.model.conversion import Matrix, dense
from basisfit.numerics import Array
from basisfit.numerics.linalg import cholesky, column_squares, solve_upper
from basisfit.numerics.threads import in_order, matmul, spans, spans_within
from basisfit.solve.covariance import CovarianceFactor, NullSpacePrior

# Least over greatest eigenvalue of the rows' products.
_SAFE_TO_SQUARE = 1e-3  # Squaring then costs three digits.
_MENDABLE = 1e-13  # The first decomposition then leaves rows that are near orthonormal.
_UNDERFLOW = 1e-240
_SAFE_TO_SUBTRACT = 0.1  # Of a prior variance, the share that is left.
_TASKS = 4
_THREADED_ENTRIES = 1 << 19
_CACHED_ENTRIES = 1 << 16
_LEAST_COLUMNS = 256  # In one product.
_STRIP = 24  # Rows of a triangle that are multiplied at a time.


class RowSpace(NamedTuple):
    """The design is [`top`; 0, U diag(`singular`) V'], where V = `rows`' @ `mixing`."""

    top: Array  # A row for each unpenalised column.
    rows: Array
    mixing: Array
    singular: Array

    def times(self, scores: Array) -> Array:
        """basis @ scores"""
        free = len(self.top)
        penalised = matmul(self.rows.T, self.mixing @ (scores[free:] / self.singular[:, None]))
        rest = solve_upper(self.top[:, :free], scores[:free] - self.top[:, free:] @ penalised)
        return np.vstack([rest, penalised])

    def split(self, functions: Array) -> tuple[Array, Array]:
        """functions @ basis, and what they have of the penalised columns beside the others."""
        free = len(self.top)
        head = solve_upper(self.top[:, :free], functions[:, :free].T, transposed=True).T
        rest = functions[:, free:] - head @ self.top[:, free:]
        return np.hstack([head, matmul(rest, self.rows.T) @ self.mixing / self.singular]), rest

    def explained(self, kept: Array) -> Array:
        """V² @ kept: the share of each penalised entry's prior variance that the rows remove."""
        count = len(self.rows)
        is_shared = kept.shape[1] == 1
        # A triangle gives the same lengths for half the work.
        triangle = np.asarray(np.linalg.qr(np.sqrt(kept[:, :1]) * self.mixing.T, mode="r"))

        def of_span(span: slice) -> Array:
            if not is_shared:
                return np.square(self.mixing.T @ self.rows[:, span]).T @ kept
            rows = self.rows[:, span]
            loadings = np.empty(rows.shape)
            for i in range(0, count, _STRIP):
                np.matmul(triangle[i : i + _STRIP, i:], rows[i:], out=loadings[i : i + _STRIP])
            return column_squares(loadings)[:, None]

        def work(task: slice) -> Array:
            length = max(_CACHED_ENTRIES // count, _LEAST_COLUMNS)
            return np.vstack(list(map(of_span, spans_within(task, length))))

        return np.vstack(list(_by_columns(work, self.rows)))


def row_space_of(
    top: Array, design: Array, is_graded: Callable[[Array], bool]
) -> tuple[RowSpace, Array] | None:
    """With U. None where cross products cannot give them as accurately as an SVD would.

    Ill-conditioned rows are made near orthonormal and multiplied again, as in CholeskyQR2
    (Yamamoto, Nakatsukasa, Yanagisawa and Fukaya, 2015).
    """
    products = _products(design)
    if not (len(design) and _UNDERFLOW < products.trace() < np.inf):
        return None
    squares, left = np.linalg.eigh(products)
    if not squares[0] > _MENDABLE * squares[-1]:
        return None
    singular = np.sqrt(squares)
    if squares[0] > _SAFE_TO_SQUARE * squares[-1]:
        return RowSpace(top, design, left / singular, singular), left
    if is_graded(design):
        return None
    rows = matmul((left / singular).T, design)
    if (triangle := cholesky(_products(rows))) is None:
        return None
    turn, singular, right = np.linalg.svd((triangle * singular).T)
    return RowSpace(top, rows, solve_upper(triangle, right.T), singular), left @ turn


def _products(rows: Array) -> Array:
    return reduce(np.add, _by_columns(lambda span: rows[:, span] @ rows[:, span].T, rows))


def _by_columns(work: Callable[[slice], Array], rows: Array) -> Iterator[Array]:
    width = rows.shape[1]
    return in_order(
        work, spans(width, width if rows.size < _THREADED_ENTRIES else -(-width // _TASKS))
    )


class WideCovariance(CovarianceFactor):
    """That of `directions` @ u, for the u of a row space. `prior_gains` are 1 / strength."""

    gains: Array

    def __init__(
        self, space: RowSpace, directions: Matrix, gains: Array, prior_gains: Array
    ) -> None:
        self.space = space
        self.directions = directions
        self.gains = gains
        self.prior_gains = prior_gains

    @cached_property
    def root(self) -> Array:  # type: ignore[override]
        return self.directions @ self.space.times(np.eye(len(self.gains)))

    @cached_property
    def null_space(self) -> NullSpacePrior:  # type: ignore[override]
        top, rows, mixing, singular = self.space
        free = len(top)
        projected = np.vstack([top[:, free:], matmul((mixing * singular).T, rows)])
        return NullSpacePrior(self.directions[:, free:], projected, self.prior_gains)

    def deviations(self) -> Array:
        """Nearly every coefficient is a multiple of one penalised entry, which needs no root."""
        directions = self.directions
        if isinstance(directions, np.ndarray):
            return super().deviations()
        directions = directions.tocsr()
        free = len(self.space.top)
        firsts = np.minimum(directions.indptr[:-1], directions.nnz - 1)
        entries = directions.indices[firsts] - free
        is_mixed = (np.diff(directions.indptr) != 1) | (entries < 0)
        if np.count_nonzero(is_mixed) > len(self.gains):
            return super().deviations()
        left = np.maximum(1 - self.space.explained(self.gains[free:]), 0.0)[entries]
        deviations = np.abs(directions.data[firsts, None]) * np.sqrt(left * self.prior_gains)
        # Where the rows decide an entry almost alone, that difference has cancelled.
        others = np.flatnonzero(is_mixed | (left.min(axis=1) < _SAFE_TO_SUBTRACT))
        loadings, unseen = self.space.split(dense(directions[others]))
        _, rows, mixing, singular = self.space
        unseen -= matmul((loadings[:, free:] * singular) @ mixing.T, rows)
        null_variances = np.outer(column_squares(unseen.T), self.prior_gains)
        deviations[others] = np.sqrt(np.square(loadings) @ self.gains + null_variances)
        return deviations
