"""Indicators of a category's levels."""

from dataclasses import dataclass

import numpy as np

from basisfit.bases.base import Feature, Names
from basisfit.numerics import Array


@dataclass(frozen=True, repr=False)
class Category(Feature):
    """Takes level numbers from 0. The first level is the baseline, unless `all_levels` is set."""

    column: str
    levels: tuple[str, ...]
    all_levels: bool = False

    @property
    def label(self) -> str:
        return "C"

    @property
    def size(self) -> int:
        return len(self.levels) - (not self.all_levels)

    @property
    def extrapolates_badly(self) -> bool:
        return False

    def values(self, x: Array) -> Array:
        codes = np.arange(len(self.levels) - self.size, len(self.levels))
        return (x[:, 0] == codes[:, None]).astype(np.float64).T

    def term_name(self, inputs: Names) -> str:
        return self.column

    def value_names(self, term: str) -> list[str]:
        return [f"{self.column}[{level}]" for level in self.levels[not self.all_levels :]]
