"""The exact minimum over many rows, from a few of them (Portnoy and Koenker, 1997).

A sample's fit, the pilot, tells which rows are surely above or below the curve. Each such set is
pooled into one row, its sum. The loss of a sum is at most the sum of the losses, and equal if their
signs agree. So if no row proves to be on the wrong side, the small problem's minimum is the true one.
"""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from basisfit.io.rows import Block, Source
from basisfit.numerics import Array
from basisfit.numerics.linalg import column_squares, scattered
from basisfit.solve.methods.quantile.frame import Frame, over_blocks
from basisfit.solve.methods.quantile.interior import Program, check_loss, minimise

_BAND_ERRORS = 2.8  # The pilot's standard errors, to each side, within which rows are kept.
_LEAST_SAMPLE = 5000
_SAMPLE_BEYOND = 5  # Rows of the sample on the rarer side of the curve, for each function.
_WORTH_POOLING = 3  # Samples that the rows must amount to.
_UNSEEN = 1e-9  # Stands in for the sample's sum of squares along a function that it misses.
_MOST_REPAIRS = 8
_TIE_POOLS = 40  # For each function.
_SCATTER = 1e4


class Minimum(NamedTuple):
    coef: Array
    loss: float
    tie_score: float  # The mean multiplier of the rows on the curve.


class Sides(NamedTuple):
    """Sums over rows: of the loss, and of the weights above, below and on the curve."""

    loss: float
    above: float
    below: float
    on: float

    @staticmethod
    def of(residuals: Array, rounding: Array, block: Block, q: float) -> "Sides":
        masks = residuals > rounding, residuals < -rounding, np.abs(residuals) <= rounding
        if block.weights is None:
            return Sides(check_loss(residuals, q), *map(np.count_nonzero, masks))
        roots = np.sqrt(block.weights)
        return Sides(check_loss(residuals, q), *(roots @ mask for mask in masks))

    def plus(self, other: "Sides") -> "Sides":
        return Sides(*(mine + theirs for mine, theirs in zip(self, other, strict=True)))

    def minimum(self, coef: Array, q: float) -> Minimum:
        score = ((1 - q) * self.below - q * self.above) / (self.on or 1.0)
        return Minimum(coef, self.loss, min(max(score, q - 1), q))


def sample_size(count: int, width: int, q: float) -> int:
    """That which makes the sample as large as the band that it leaves; or all the rows."""
    balanced = (2 * _BAND_ERRORS * count * (width * q * (1 - q)) ** 0.5) ** (2 / 3)
    size = int(max(balanced / 2, _LEAST_SAMPLE, _SAMPLE_BEYOND * width / min(q, 1 - q)))
    return size if _WORTH_POOLING * size < count else count


def of_block(frame: Frame, block: Block, q: float) -> Minimum:
    columns, targets = frame.working_rows(block)
    program = Program(frame.functions(columns), targets, q, frame.ridge)
    coef = minimise(program, frame.start)
    residuals = program.residuals(coef)
    rounding = frame.rounding(block, typical_size(residuals))
    return Sides.of(residuals, rounding, block, q).minimum(coef, q)


def by_pooling(frame: Frame, source: Source, sample: Block, count: int, q: float) -> Minimum | None:
    """None where the sample is too poor a guide."""
    pilot = _Pilot.of(frame, sample, count, q)
    width = frame.design.model.width
    split = over_blocks(source, width, pilot.split, _Split.plus)
    tried: list[Array] = []
    for _ in range(_MOST_REPAIRS):
        pools = split.pools[split.members > 0]
        rows = np.vstack([*split.kept, pools])
        program = Program(frame.functions(rows[:, :-1]), rows[:, -1].copy(), q, frame.ridge)
        del rows
        tried.append(minimise(program, pilot.coef, len(pools)))
        check = partial(pilot.check, frame.root @ np.transpose([pilot.coef, *tried]))
        sides, wrong = over_blocks(source, width, check, partial(_merged, len(sample.x)))
        if wrong is None:
            return None
        if not wrong.members.any():
            return sides.minimum(tried[-1], q)
        split = split.plus(wrong)
    return None


class _Split(NamedTuple):
    """Each row holds its working columns, then its target."""

    kept: list[Array]
    pools: Array  # The sums of the rows below, of those above, and then of those on the pilot.
    members: Array  # How many rows each has.

    def plus(self, other: "_Split") -> "_Split":
        return _Split(
            self.kept + other.kept, self.pools + other.pools, self.members + other.members
        )


_Checked = tuple[Sides, _Split | None]


def _merged(most: int, first: _Checked, second: _Checked) -> _Checked:
    """Rows on the wrong side are let go once there are more than `most`."""
    wrong = first[1] and second[1] and first[1].plus(second[1])
    return first[0].plus(second[0]), wrong if wrong and -wrong.members.sum() <= most else None


@dataclass(frozen=True)
class _Pilot:
    frame: Frame
    q: float
    coef: Array
    whitening: Array  # A row's length after this is in proportion to the pilot's error there.
    low: float  # Rows are kept where the residual, over that length, is between these.
    high: float
    typical: float
    tie_pools: int  # Rows on the pilot, if they are many, are pooled at random into so many.

    @staticmethod
    def of(frame: Frame, sample: Block, count: int, q: float) -> "_Pilot":
        columns, targets = frame.working_rows(sample)
        functions = frame.functions(columns)
        size, width = functions.shape
        program = Program(functions, targets, q, frame.ridge * size / count)
        coef = minimise(program, frame.start)
        residuals = program.residuals(coef)
        squares, axes = np.linalg.eigh(functions.T @ functions)
        whitening = (frame.root @ axes / np.sqrt(np.maximum(squares, _UNSEEN * size / count))).T
        lengths = np.sqrt(column_squares(whitening @ columns.T))
        typical = typical_size(residuals)
        on_pilot = np.abs(residuals) <= frame.rounding(sample, typical)
        scores = np.where(on_pilot | (lengths == 0), 0.0, residuals / lengths)
        reach = _BAND_ERRORS * (q * (1 - q) * width / size) ** 0.5 + width / size
        low, high = np.quantile(scores, np.clip([q - reach, q + reach], 0, 1))
        # No row may sit on a limit, where rounding could put it on either side.
        low, high = np.array([min(low, 0.0), max(high, 0.0)]) * (1 - 1e-6)
        tie_pools = _TIE_POOLS * width if on_pilot.sum() > width + reach * size else 0
        return _Pilot(frame, q, coef, whitening, low, high, typical, tie_pools)

    def split(self, block: Block) -> _Split:
        columns, targets = self.frame.working_rows(block)
        residuals = targets - columns @ (self.frame.root @ self.coef)
        pools = self._pools(columns, residuals, self.frame.rounding(block, self.typical))
        kept = np.flatnonzero(pools < 0)
        rows = np.column_stack([columns[kept], targets[kept]])
        return _Split([rows], *self._sums(columns, targets, pools))

    def check(self, curves: Array, block: Block) -> _Checked:
        """Takes from the pools the rows that the last curve is the first to find on the wrong side.

        `curves` holds working coefficients: the pilot's, and then each solution's so far.
        """
        columns, targets = self.frame.working_rows(block)
        residuals = targets - curves.T @ columns.T
        rounding = self.frame.rounding(block, self.typical)
        signs = (residuals > rounding).view(np.int8) - (residuals < -rounding).view(np.int8)
        crossed = (signs[1:] != signs[0]) & (signs[1:] != 0)
        rows = np.flatnonzero(crossed[-1] & ~crossed[:-1].any(axis=0))
        pools = self._pools(columns[rows], residuals[0, rows], rounding[rows])
        rows = rows[pools >= 0]
        sums, members = self._sums(columns[rows], targets[rows], pools[pools >= 0])
        wrong = _Split([np.column_stack([columns[rows], targets[rows]])], -sums, -members)
        return Sides.of(residuals[-1], rounding, block, self.q), wrong

    def _pools(self, columns: Array, residuals: Array, rounding: Array) -> Array:
        """Each row's pool, or -1 to keep it."""
        whitened = self.whitening @ columns.T
        lengths = np.sqrt(column_squares(whitened))
        pools = (residuals < self.low * lengths) + 2 * (residuals > self.high * lengths) - 1
        tied = np.flatnonzero(np.abs(residuals) <= rounding)
        pools[tied] = -1
        if self.tie_pools:  # By the rows' values, so that batches make no difference.
            mixed = scattered(len(whitened)) @ whitened[:, tied] * (_SCATTER * self.tie_pools)
            pools[tied] = 2 + (mixed % self.tie_pools).astype(int) % self.tie_pools
        return pools

    def _sums(self, columns: Array, targets: Array, pools: Array) -> tuple[Array, Array]:
        count = 2 + self.tie_pools
        if self.tie_pools:
            sums = [np.bincount(pools + 1, each, count + 1)[1:] for each in (*columns.T, targets)]
            return np.transpose(sums), np.bincount(pools + 1, minlength=count + 1)[1:]
        masks = (pools == np.arange(count)[:, None]).astype(float)
        return np.column_stack([masks @ columns, masks @ targets]), masks.sum(axis=1)


def typical_size(residuals: Array) -> float:
    """A size that neither a few huge residuals nor many zeros decide."""
    sizes = np.abs(residuals)
    return float(np.median(sizes) + 1e-3 * sizes.mean())
