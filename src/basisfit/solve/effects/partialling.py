"""Summaries with the effects partialled out (Frisch, Waugh and Lovell), from two more passes.

The first sums each column over the levels, which gives its own effects: its loadings. The second
takes those from the rows and factors what is left, so an error in them counts only when squared.
With a ridge on the levels this is generalised least squares (Henderson, 1950).
"""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from typing import NamedTuple, TypeVar

import numpy as np
import scipy.linalg

from basisfit.errors import BasisfitError
from basisfit.io.rows import Rows, Source
from basisfit.model.model import Model
from basisfit.numerics import Array
from basisfit.numerics.linalg import (
    cholesky,
    column_squares,
    gram_of,
    inflation_of,
    invert_upper,
    nonzero,
    norms,
)
from basisfit.numerics.threads import CACHE_ENTRIES, cache_spans, in_order
from basisfit.solve.data import DerivedData
from basisfit.solve.effects.rows import add_to_levels, compiles, partialled, table_of, usable_rows
from basisfit.solve.effects.system import RandomSystem, System
from basisfit.summary.summary import Reduced, Summary
from basisfit.summary.thresholds import CHOLESKY_INFLATION

_Total = TypeVar("_Total")

_MOST_LOADINGS = 400_000_000
_LEAST_BLOCK_ROWS = 256
_ABSORBED = 1e-10  # The share of a column's length below which nothing is left of it.


class LevelSums(NamedTuple):
    """Of one model, whatever the ridge."""

    plain: Summary
    by_level: Array  # D'W [working columns, targets]


@dataclass
class PartialledData(DerivedData):
    """A `Data` whose summaries count `absorbed` fewer rows, as the error contrasts do."""

    system: System
    absorbed: int = 0
    sums: dict[Model, LevelSums] = field(default_factory=dict)
    _last: tuple[LevelSums, Array] | None = None

    @property
    def _source(self) -> Source:
        assert self.plain.survey is not None
        return self.plain.survey.source

    def summaries(self, models: Sequence[Model]) -> list[Summary]:
        size = self.system.incidence.size
        new = [model for model in models if model not in self.sums]
        if (width := max(model.width for model in models)) * size > _MOST_LOADINGS:
            raise BasisfitError(
                f"{width:,} columns for each of {size:,} levels pass the limit of "
                f"{_MOST_LOADINGS:,} entries. Use a smaller basis, or absorb its categories too."
            )
        for model, plain in zip(new, self.plain.summaries(new) if new else (), strict=True):
            work = partial(_level_sums, plain.without_rows(), size)
            self.sums[model] = LevelSums(plain, self._source.fold(work, np.add))
        return [self._summary(self.sums[model]) for model in models]

    def sums_for(self, summary: Summary) -> LevelSums:
        """In the working columns of `summary`, which may be only some of a larger model's."""
        found = self.sums.get(summary.design.model)
        if found and found.plain.design is summary.design:
            return found
        whole = next(each for each in reversed(self.sums.values()) if _holds(each.plain, summary))
        work = partial(_level_sums, summary.without_rows(), self.system.incidence.size)
        plain = whole.plain.moved_to(summary.design, summary.offset)
        return LevelSums(plain, self._source.fold(work, np.add))

    def loadings(self, sums: LevelSums) -> Array:
        if self._last is None or self._last[0] is not sums:
            lengths = nonzero(_lengths(sums.plain.reduced))
            self._last = sums, np.ascontiguousarray(self.system.solve(sums.by_level, lengths))
        return self._last[1]

    def _summary(self, sums: LevelSums) -> Summary:
        plain = sums.plain
        loadings = self.loadings(sums)
        width = plain.design.model.width
        tally = plain.tally._replace(n=plain.tally.n - self.absorbed)
        if isinstance(self.system, RandomSystem):
            prior = loadings * np.sqrt(self.system.ridge)[:, None]
            reduced = self._reduced(plain, loadings, 0, prior)
            tally = tally._replace(log_weight=tally.log_weight - self.system.log_determinant)
            return replace(plain, reduced=reduced, tally=tally)
        # The intercept stays, as the mean of the rows, and the other columns are orthogonal to it.
        within = self._reduced(plain, loadings, 1, loadings[:0])
        factor, targets, rss = _without_absorbed(within, _lengths(plain.reduced)[1:width])
        reduced = Reduced(
            np.vstack([plain.reduced.factor[:1], np.pad(factor, ((0, 0), (1, 0)))]),
            np.vstack([plain.reduced.targets[:1], targets]),
            rss,
        )
        return replace(plain, reduced=reduced, tally=tally)

    def _reduced(self, plain: Summary, loadings: Array, start: int, extra: Array) -> Reduced:
        """Of the columns from `start` on, with `extra` rows. By Cholesky QR if that is safe."""
        width = plain.design.model.width - start
        each_batch = partial(_over_blocks, plain.without_rows(), loadings, start)
        gram = self._source.fold(partial(each_batch, gram_of, operator.add), operator.add)
        triangle = cholesky(gram + extra[:, start:].T @ extra[:, start:])
        inverse = None if triangle is None else invert_upper(triangle)
        if (
            triangle is None
            or inverse is None
            or not inflation_of(inverse, norms(triangle, 0)) < CHOLESKY_INFLATION
        ):
            triangle = self._source.fold(partial(each_batch, _triangle, _merged), _merged)
            triangle = _merged(triangle, extra[:, start:])
        return Reduced(
            triangle[:width, :width],
            triangle[:width, width:],
            column_squares(triangle[width:, width:]),
        )


def _holds(whole: Summary, part: Summary) -> bool:
    """A summary that was cut from another keeps its sample."""
    return whole.sample is part.sample


def _lengths(reduced: Reduced) -> Array:
    return np.append(norms(reduced.factor, 0), np.sqrt(reduced.target_squares()))


def _triangle(rows: Array) -> Array:
    return np.asarray(np.linalg.qr(rows, mode="r"))


def _merged(first: Array, second: Array) -> Array:
    return _triangle(np.vstack([first, second]))


def _blocks(rows: Rows, summary: Summary) -> list[slice]:
    size = summary.design.model.width + len(summary.offset)
    return cache_spans(rows.count, size, max(size, _LEAST_BLOCK_ROWS)) or [slice(0, 0)]


def _level_sums(summary: Summary, size: int, rows: Rows) -> Array:
    def work(span: slice) -> tuple[Array, Array]:
        block, slots = usable_rows(rows, span)
        table = table_of(summary, block)
        if block.weights is not None:
            table *= block.weights
        return slots, table

    sums = np.zeros((size, summary.design.model.width + len(summary.offset)))
    for slots, table in in_order(work, _blocks(rows, summary), 24 * CACHE_ENTRIES):
        add_to_levels(slots, table, sums, compiled=compiles(rows))
    return sums


def _over_blocks(
    summary: Summary,
    loadings: Array,
    start: int,
    of_block: Callable[[Array], _Total],
    merge: Callable[[_Total, _Total], _Total],
    rows: Rows,
) -> _Total:
    def work(span: slice) -> _Total:
        return of_block(partialled(summary, loadings, rows, span)[1][start:].T)

    return reduce(merge, in_order(work, _blocks(rows, summary), 24 * CACHE_ENTRIES))


def _without_absorbed(within: Reduced, lengths: Array) -> Reduced:
    """What the effects leave of an absorbed column, or combination, is rounding. It becomes 0."""
    factor, targets, residual_ss = within
    if not factor.size:
        return within
    unit = factor / nonzero(lengths)
    unit[:, norms(unit, 0) < _ABSORBED] = 0.0
    rotation, triangle, order = scipy.linalg.qr(unit, pivoting=True, check_finite=False)
    rank = np.count_nonzero(np.abs(triangle.diagonal()) >= _ABSORBED)
    if rank == len(lengths):
        return within
    triangle[rank:] = 0.0
    unit[:, order] = triangle
    return Reduced.of(unit * lengths, rotation.T @ targets, residual_ss)
