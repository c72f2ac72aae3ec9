"""Indicators of a category's levels."""

from dataclasses import dataclass

import numpy as np

from basisfit.bases.base import LocalFeature, Names
from basisfit.errors import BasisfitError
from basisfit.numerics import Array


@dataclass(frozen=True, repr=False)
class Category(LocalFeature):
    """Takes level numbers from 0. The first level is the baseline, unless `all_levels` is set."""

    column: str
    levels: tuple[str, ...]
    all_levels: bool = False
    favours_first: bool = False  # As in format 1, where penalties shrank towards the baseline.

    extrapolates_badly = False
    is_categorical = True

    @property
    def label(self) -> str:
        return "C"

    @property
    def size(self) -> int:
        return len(self.levels) - (not self.all_levels)

    @property
    def reach(self) -> int:
        return 1

    @property
    def has_baseline(self) -> bool:
        return not (self.all_levels or self.favours_first)

    def local_values(self, x: Array) -> tuple[Array, Array]:
        codes = x[:, 0]
        known = (codes >= 0) & (codes < len(self.levels))
        first = np.where(known, codes, 0).astype(np.intp) - (not self.all_levels)
        return first, np.where(known, 1.0, np.nan)[None]

    def values(self, x: Array) -> Array:
        if self.all_levels:  # An unknown level is NaN.
            return super().values(x)
        return (np.arange(1.0, len(self.levels))[:, None] == x[:, 0]).astype(np.float64).T

    def differentiate(self, x: Array, wrt: int, order: int) -> Array:
        raise BasisfitError(
            f"{self.column!r} is a category, so it has no derivative. Compare its levels instead."
        )

    def spans_constant(self) -> bool:
        return self.all_levels

    def term_name(self, inputs: Names) -> str:
        return self.column

    def full_name(self, inputs: Names) -> str:
        return f"C({self.column})"

    def value_names(self, term: str) -> list[str]:
        return [f"{self.column}[{level}]" for level in self.levels[not self.all_levels :]]
