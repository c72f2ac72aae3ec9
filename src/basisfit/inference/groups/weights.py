"""What stands in for the weight of a new row, in each group."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from basisfit.inference.fitted import FittedModel
from basisfit.io.rows import Block, Grouping, Rows
from basisfit.numerics import Array
from basisfit.numerics.linalg import scattered
from basisfit.solve.noise import VarianceFunction
from basisfit.solve.solution import Solution
from basisfit.solve.variance.weights import SAMPLE_ROWS, MeanVariance, learn_weights
from basisfit.summary.stack import Stack
from basisfit.summary.stacking import rows_by_group

_MOST_LEARNING_GROUPS = 20_000  # More keep only their mean variance.
_MOST_SAMPLE_ENTRIES = 2_000_000


class GroupSample(NamedTuple):
    """Some rows of each group, gathered in the pass that fits them."""

    keys: list[Hashable]
    counts: Array  # Of all the rows of each key.
    sums: Array  # Of their variances.
    block: Block
    codes: Array  # Each sampled row's key.
    draws: Array  # Uniform. A row stays while its draw is below the share that its group can keep.

    @staticmethod
    def of(rows: Rows, grouping: Grouping) -> "GroupSample":
        block = rows.clean()
        assert block.weights is not None
        codes = grouping.codes[rows.kept()]
        places = codes + 1  # A missing group is -1.
        size = len(grouping.keys) + 1
        counts = np.bincount(places, minlength=size)[1:]
        sums = np.bincount(places, 1 / block.weights, size)[1:]
        draws = scattered(len(codes))
        return GroupSample(list(grouping.keys), counts, sums, block, codes, draws).thinned()

    def merge(self, other: "GroupSample") -> "GroupSample":
        places: dict[Hashable, int] = {}
        moved = np.array([places.setdefault(k, len(places)) for k in self.keys + other.keys], int)
        return GroupSample(
            list(places),
            np.bincount(moved, np.append(self.counts, other.counts)),
            np.bincount(moved, np.append(self.sums, other.sums)),
            Block.join([self.block, other.block]),
            moved[np.append(self.codes, other.codes + len(self.keys))],
            np.append(self.draws, other.draws),
        ).thinned()

    def thinned(self) -> "GroupSample":
        entries = self.block.x.shape[1] + self.block.y.shape[1] + 1
        wanted = min(SAMPLE_ROWS, _MOST_SAMPLE_ENTRIES / entries / max(len(self.keys), 1))
        shares = wanted / np.maximum(self.counts, 1) * (len(self.keys) <= _MOST_LEARNING_GROUPS)
        kept = np.flatnonzero(self.draws < np.append(shares, 0.0)[self.codes])
        return self._replace(
            block=self.block.take(kept), codes=self.codes[kept], draws=self.draws[kept]
        )


@dataclass(eq=False)
class GroupWeights:
    """A group's function is learned when it is first needed, and its sample is then let go."""

    mean_variances: Array
    functions: dict[int, VarianceFunction] = field(default_factory=dict)
    samples: dict[int, Block] = field(default_factory=dict)
    # Until `sort_out`: the sample, and what gives the groups of its keys, or -1.
    unsorted: tuple[GroupSample, Callable[[list[Hashable]], Array]] | None = None

    @staticmethod
    def of_tallies(stack: Stack) -> "GroupWeights":
        """Without the rows, the mean weight is all that is known."""
        return GroupWeights(stack.counts / np.where(stack.weights > 0, stack.weights, np.nan))

    def sort_out(self) -> None:
        """Give each group its part of the sample. A fit that is asked for no band never does."""
        if (unsorted := self.unsorted) is None:
            return
        sample, groups_of = unsorted
        groups = groups_of(sample.keys)
        size = len(self.mean_variances)
        counts, sums = (
            np.bincount(groups + 1, each, size + 1)[1:] for each in (sample.counts, sample.sums)
        )
        self.mean_variances = sums / np.maximum(counts, 1)
        members = rows_by_group(groups[sample.codes], np.arange(size))
        self.samples = {group: sample.block.take(own) for group, own in members}
        self.unsorted = None

    def learn(self, group: int, solution: Solution) -> None:
        self.sort_out()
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
