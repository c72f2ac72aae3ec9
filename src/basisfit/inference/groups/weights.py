"""What stands in for the weight of a new row, in each group."""

from dataclasses import dataclass, field

import numpy as np

from basisfit.formula.reader import TableSource
from basisfit.inference.fitted import FittedModel
from basisfit.inference.groups.index import GroupIndex
from basisfit.io.rows import Block, Rows
from basisfit.numerics import Array
from basisfit.numerics.linalg import scattered
from basisfit.solve.noise import VarianceFunction
from basisfit.solve.solution import Solution
from basisfit.solve.weights import MeanVariance, learn_weights
from basisfit.summary.stack import Stack, rows_by_group
from basisfit.summary.summary import sample_size

_MOST_LEARNING_GROUPS = 20_000  # More keep only their mean variance.
_MOST_SAMPLE_ENTRIES = 4_000_000

_Part = tuple[Array, list[tuple[Block, Array]]]  # Sums of variances; rows with their groups.


@dataclass(eq=False)
class GroupWeights:
    """A group's function is learned when it is first needed, and its sample is then let go."""

    mean_variances: Array
    functions: dict[int, VarianceFunction] = field(default_factory=dict)
    samples: dict[int, Block] = field(default_factory=dict)

    @staticmethod
    def of_tallies(stack: Stack) -> "GroupWeights":
        """Without the rows, the mean weight is all that is known."""
        counts, _, weights, _ = stack.tallies.T
        return GroupWeights(counts / np.where(weights > 0, weights, np.nan))

    @staticmethod
    def of_rows(source: TableSource, index: GroupIndex, stack: Stack) -> "GroupWeights":
        counts = np.maximum(stack.tallies[:, 0], 1)
        targets = len(source.labels.targets)
        affordable = _MOST_SAMPLE_ENTRIES / (len(stack.model.inputs) + targets + 1) / len(counts)
        wanted = min(sample_size(stack.model, targets), affordable)
        shares = wanted / counts * (len(counts) <= _MOST_LEARNING_GROUPS)

        def of_batch(rows: Rows) -> _Part:
            block = rows.clean()
            assert block.weights is not None
            groups = index.of_rows(rows, source)[rows.kept()]
            sums = np.bincount(groups + 1, 1 / block.weights, len(counts) + 1)[1:]
            picked = np.flatnonzero((groups >= 0) & (scattered(len(groups)) < shares[groups]))
            return sums, [(block.take(picked), groups[picked])]

        sums, parts = source.fold(of_batch, lambda a, b: (a[0] + b[0], a[1] + b[1]))
        sample = Block.join([block for block, _ in parts])
        members = rows_by_group(np.concatenate([of for _, of in parts]), np.arange(len(counts)))
        return GroupWeights(sums / counts, {}, {group: sample.take(own) for group, own in members})

    def learn(self, group: int, solution: Solution) -> None:
        if (sample := self.samples.get(group)) is not None:
            with np.errstate(all="ignore"):
                function = learn_weights(sample, solution)
            if function is not None and not isinstance(function, MeanVariance):
                self.functions[group] = function
            self.samples.pop(group, None)

    def given_to(self, group: int, fitted: FittedModel) -> FittedModel:
        """A group's fit with its function, unless it learned one from its own rows."""
        if fitted.noise.of_weights is not None:
            return fitted
        self.learn(group, fitted.solution)
        constant = MeanVariance(float(self.mean_variances[group]))
        return fitted.remembering(self.functions.get(group, constant))
