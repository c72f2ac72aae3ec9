"""All that a linear model can learn from some rows."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from basisfit.errors import BasisfitError
from basisfit.io.rows import Block, Tally, spread_out
from basisfit.model.conversion import change_of_design
from basisfit.model.design import Design
from basisfit.model.model import Model
from basisfit.numerics import EPSILON, TINY, Array
from basisfit.numerics.linalg import (
    column_squares,
    is_triangle,
    merged_triangles,
    norms,
    reflect,
    triangularise,
)
from basisfit.numerics.statistics import extent_of

MAX_ENTRIES = 400_000_000
HEAD_ROWS = 400
EXACT_FIT_ROUNDINGS = 16
_TRIANGLES_FROM_WIDTH = 48  # Narrower factors merge as quickly with their zeros.
_LISTED_DIRECTIONS = 500
_SAMPLE_ENTRIES = 200_000
_MOST_SAMPLE_ROWS = 2000
_LEAST_SAMPLE_ROWS = 10


class Reduced(NamedTuple):
    """A few rows that stand for many: each target's rss is |targets - factor @ coef|² + residual_ss."""

    # No more rows than the data. Triangular; if wide, perhaps in its first column only.
    factor: Array
    targets: Array
    residual_ss: Array

    @staticmethod
    def of(columns: Array, targets: Array, residual_ss: Array | float = 0.0) -> "Reduced":
        """Both matrices may be overwritten."""
        factor, rotated, unreached = triangularise(columns, targets)
        return Reduced(factor, rotated, unreached + residual_ss)

    def target_squares(self) -> Array:
        return column_squares(self.targets) + self.residual_ss

    def rss_at(self, coef: Array) -> Array:
        return self.residual_ss + column_squares(self.targets - self.factor @ coef)

    def merge(self, other: "Reduced") -> "Reduced":
        check_size(len(self.factor) + len(other.factor), self.factor.shape[1])
        is_large = len(self.factor) >= _TRIANGLES_FROM_WIDTH
        if is_large and is_triangle(self.factor) and is_triangle(other.factor):
            factor, targets, rest = merged_triangles(
                self.factor, other.factor, self.targets, other.targets
            )
            return Reduced(factor, targets, rest + self.residual_ss + other.residual_ss)
        columns = np.vstack([self.factor, other.factor])
        targets = np.vstack([self.targets, other.targets])
        return Reduced.of(columns, targets, self.residual_ss + other.residual_ss)


class Reflected(Reduced):
    """Wide rows, which no rotation could make fewer, after one Householder reflection.

    It is I - mirror mirror', and leaves the intercept in the first row alone.
    """

    mirror: Array | None = None  # Lost by any change to the rest.

    @staticmethod
    def of_rows(columns: Array, targets: Array, intercept: bool) -> "Reflected":
        """Both matrices may be overwritten."""
        mirror = np.zeros(len(columns))
        if intercept:
            length = norms(columns[:, :1], 0)[0]
            mirror = columns[:, 0] / length
            mirror[0] += 1.0
            mirror /= np.sqrt(mirror[0])
            columns = reflect(mirror, columns)
            columns[:, 0] = 0.0
            columns[0, 0] = -length
            targets = reflect(mirror, targets)
        reflected = Reflected(columns, targets, np.zeros(targets.shape[1]))
        reflected.mirror = mirror
        return reflected


@dataclass(eq=False, slots=True)
class Summary:
    """`reduced` is in the working columns of `design`, with `offset` taken from the targets."""

    design: Design
    reduced: Reduced
    offset: Array
    tally: Tally
    sample: Block | None  # Some of the rows, for plots.
    extent: Array | None = None  # Least and greatest inputs, where a curved term needs them.
    reducers: frozenset[str] = frozenset()  # The names of those that made it. It is not saved.
    head: Block | None = None  # The first rows, which unlike the sample's are neighbours.

    def ranges(self) -> Array:
        """Least and greatest inputs, (2, inputs). Without a curved term, those of the sample."""
        if self.extent is not None:
            return self.extent
        assert self.sample is not None
        return extent_of(self.sample.x)

    def without_rows(self) -> "Summary":
        return replace(self, sample=None, head=None, extent=self.ranges())

    def total_squares(self, *, centred: bool = True) -> Array:
        """Of each target; about its mean if `centred` and the model has an intercept."""
        factor, targets, residual_ss = self.reduced
        fixed = int(self.design.model.intercept)
        mean = 0.0 if centred or not fixed else np.square(targets[0] + factor[0, 0] * self.offset)
        return residual_ss + column_squares(targets[fixed:]) + mean

    def rounding_squares(self) -> Array:
        """An rss below this is rounding error: the fit is exact."""
        return np.maximum(
            (EXACT_FIT_ROUNDINGS * EPSILON) ** 2 * self.total_squares(centred=False), TINY
        )

    def of_target(self, k: int) -> "Summary":
        factor, targets, residual_ss = self.reduced
        return replace(
            self,
            reduced=Reduced(factor, targets[:, [k]], residual_ss[[k]]),
            offset=self.offset[[k]],
        )

    def restricted(self, model: Model) -> "Summary":
        """For a model that has only some of this one's columns."""
        if model is self.design.model:
            return self
        nodes = {v: self.design.nodes[v].up_to(degree) for v, degree in model.layout.curved.items()}
        return self.moved_to(Design(model, self.design.centres, nodes), self.offset)

    def moved_to(self, design: Design, offset: Array) -> "Summary":
        """The same rows in other working columns."""
        factor, targets, residual_ss = self.reduced
        targets = targets + factor[:, :1] * (self.offset - offset)
        if design is not self.design:
            factor = factor @ change_of_design(self.design, design)
            if len(factor) > factor.shape[1] or np.tril(factor, -1).any():
                factor, targets, residual_ss = Reduced.of(factor, targets, residual_ss)
        return replace(
            self, design=design, reduced=Reduced(factor, targets, residual_ss), offset=offset
        )


Partial = Summary | Tally  # Rows of which none is usable have only their count.


def merge(first: Partial, second: Partial) -> Partial:
    """The summary of the rows of both. Neither is changed."""
    if isinstance(first, Tally):
        return first.plus(second) if isinstance(second, Tally) else merge(second, first)
    if isinstance(second, Tally):
        return replace(first, tally=first.tally.plus(second))
    tally = first.tally.plus(second.tally)
    share = second.tally.weight / tally.weight
    shared = first.design is second.design
    design = first.design if shared else first.design.joined(second.design, share)
    offset = first.offset + share * (second.offset - first.offset)
    reduced = first.moved_to(design, offset).reduced.merge(second.moved_to(design, offset).reduced)
    extent = extent_of(np.vstack([first.ranges(), second.ranges()]))
    most = sample_size(design.model, len(offset))
    samples = [
        part.sample.take(spread_out(len(part.sample.x), -(-most * part.tally.n // tally.n)))
        for part in (first, second)
        if part.sample is not None
    ]
    sample = Block.join(samples) if samples else None
    reducers = first.reducers | second.reducers
    return Summary(design, reduced, offset, tally, sample, extent, reducers, _head(first, second))


def _head(first: Summary, second: Summary) -> Block | None:
    if first.head is None or second.head is None:
        return first.head
    count = len(first.head.x)
    if count < first.tally.n or count >= HEAD_ROWS:
        return first.head
    return Block.join([first.head, second.head.take(slice(HEAD_ROWS - count))])


def is_wide(rows: int, width: int) -> bool:
    """Whether the null space is too large to be given a basis."""
    return width - rows > max(_LISTED_DIRECTIONS, rows)


def sample_size(model: Model, targets: int) -> int:
    """How many rows a summary keeps for plots."""
    affordable = _SAMPLE_ENTRIES // (len(model.inputs) + targets)
    return max(min(_MOST_SAMPLE_ROWS, affordable), _LEAST_SAMPLE_ROWS)


def check_size(rows: int, width: int) -> None:
    if min(rows, width) * width > MAX_ENTRIES:
        raise BasisfitError(
            f"{width:,} columns on {rows:,} rows need a matrix of "
            f"{min(rows, width) * width * 8 / 1e9:,.1f} GB, and the limit is "
            f"{MAX_ENTRIES * 8 / 1e9:.1f} GB. Use a smaller basis."
        )
