"""A SciPy sparse matrix as the inputs of some rows. Only a small block is ever given as an array."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from basisfit.errors import BasisfitError
from basisfit.numerics import Array

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_BLOCK_ENTRIES = 1 << 21
_MOST_ENTRIES = 4 * _BLOCK_ENTRIES
_MOST_ROWS_PER_COLUMN = 3  # So few rows take little more memory than their summary.


def is_sparse(value: object) -> bool:
    return hasattr(value, "nnz") and hasattr(value, "tocsr")


def rows_at_once(width: int) -> int:
    """As many as may be expanded without a thought."""
    return max(_BLOCK_ENTRIES // max(width, 1), 1)


@dataclass(frozen=True, slots=True)
class SparseInputs:
    """In float64, with no repeated entries. The arrays may be the user's own."""

    matrix: "csr_array"

    @staticmethod
    def of(value: Any) -> "SparseInputs":
        from scipy.sparse import csr_array

        if value.ndim != 2 or not value.shape[1]:
            raise BasisfitError(f"x has shape {value.shape}; give (rows, columns).")
        if value.dtype.kind not in "fiub":
            raise BasisfitError(f"x holds {value.dtype} values, and real numbers are needed.")
        matrix = csr_array(value)
        if not matrix.has_canonical_format:
            matrix = matrix.copy()
            matrix.sum_duplicates()
        return SparseInputs(matrix.astype(np.float64, copy=False))

    @property
    def shape(self) -> tuple[int, int]:
        return self.matrix.shape

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice | Array) -> "SparseInputs":
        return SparseInputs(self.matrix[rows])

    def __matmul__(self, other: Array) -> Array:
        return self.matrix @ other

    def picked(self, positions: Iterable[int]) -> "SparseInputs":
        return SparseInputs(self.matrix[:, np.fromiter(positions, np.intp)])

    def __array__(self, dtype: object = None, copy: object = None) -> Array:
        count, width = self.shape
        if width > 1 and count * width > max(_MOST_ENTRIES, _MOST_ROWS_PER_COLUMN * width**2):
            raise BasisfitError(
                f"x is sparse, and this needs {count:,} rows of {width:,} columns as a dense array. "
                "Give fewer rows, or x.toarray() if there is room for it."
            )
        return self.matrix.toarray()
