"""The weight that a new row would have had, learned from those that the fit was given."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from basisfit.io.rows import Block
from basisfit.numerics import Array
from basisfit.solve.noise import VarianceFunction
from basisfit.solve.solution import Solution

SAMPLE_ROWS = 2000


@dataclass(frozen=True)
class MeanVariance(VarianceFunction):
    """For weights that follow no input."""

    value: float

    def __call__(self, columns: Mapping[str, Array], mean: Array) -> Array:
        return np.full(len(mean), self.value)

    def for_new_rows(self, columns: Mapping[str, Array], mean: Array) -> float:
        return self.value

    def __str__(self) -> str:
        return "of one size"


def learn_weights(sample: Block, solution: Solution) -> VarianceFunction | None:
    """1 / weight as a function of the inputs or the mean; None where there were no weights."""
    if sample.weights is None:
        return None
    return MeanVariance(float(np.mean(1 / sample.weights)))
