"""The exact minimum over many rows, from a few of them (Portnoy and Koenker, 1997).

A sample's fit, the pilot, tells which rows are surely above or below the curve. Each such set is
pooled into one row, its sum. The loss of a sum is at most the sum of the losses, and equal if their
signs agree. So if no row proves to be on the wrong side, the small problem's minimum is the true one.
Otherwise the pools are divided by their rows' sides, and it is solved again.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from basisfit.io.rows import Block, Source, spread_out
from basisfit.numerics import Array
from basisfit.numerics.linalg import column_squares
from basisfit.solve.methods.quantile.basis import OrthonormalBasis, over_blocks
from basisfit.solve.methods.quantile.interior import Program, check_loss, minimise, weighted_gram

_BAND_ERRORS = 3.3  # The pilot's standard errors, to each side, within which rows are kept.
_LEAST_SAMPLE = 5000
_HELD_ENTRIES = 1 << 22
_SOLVER_VECTORS = 20  # Its memory for each row, beside the columns.
_LEAST_HELD = 200  # Rows for each function, so that thinning still narrows the band.
_SAMPLE_BEYOND = 5  # Rows of the sample on the rarer side of the curve, for each function.
_WORTH_POOLING = 3  # Samples that the rows must amount to.
_UNSEEN = 1e-9  # Stands in for the sample's sum of squares along a function that it misses.
_BAND_ROUNDS = 4
_LEAST_DENSITY = 0.1  # Relative to that which the band expects.
_WITHIN = 1 - 1e-6  # No row may sit on a limit, where rounding could put it on either side.
_PLANES = 10
_MOST_CURVES = 30  # With the planes, their keys fill 58 bits.
_SIGNS = np.array([[-1], [1]], np.int8)
_SURE_KEYS = (-3, -6)  # Of the rows that have always been below, and above.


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
        roots = None if block.weights is None else np.sqrt(block.weights)
        sums = (np.count_nonzero(mask) if roots is None else roots @ mask for mask in masks)
        return Sides(check_loss(residuals, q), *map(float, sums))

    def plus(self, other: "Sides") -> "Sides":
        return Sides(*(mine + theirs for mine, theirs in zip(self, other, strict=True)))

    def minimum(self, coef: Array, q: float) -> Minimum:
        score = ((1 - q) * self.below - q * self.above) / (self.on or 1.0)
        return Minimum(coef, self.loss, min(max(score, q - 1), q))


_NO_SIDES = Sides(0.0, 0.0, 0.0, 0.0)


def sample_size(count: int, width: int, q: float) -> int:
    """That which balances the work on the sample and on the band that it leaves; or all the rows."""
    balanced = (2 * _BAND_ERRORS * count * (width * q * (1 - q)) ** 0.5) ** (2 / 3)
    least = max(_LEAST_SAMPLE, _SAMPLE_BEYOND * width / min(q, 1 - q))
    size = int(max(min(balanced, _most_held(width)) / 2, least))
    return size if _WORTH_POOLING * size < count else count


def _most_held(width: int) -> int:
    return max(_HELD_ENTRIES // (width + _SOLVER_VECTORS), _LEAST_HELD * width)


def of_block(basis: OrthonormalBasis, block: Block, q: float) -> Minimum:
    columns, targets = basis.working_rows(block)
    program = Program(basis.functions(columns), targets, q, basis.ridge)
    coef = minimise(program, basis.start)
    residuals = program.residuals(coef)
    rounding = basis.rounding(block, typical_size(residuals))
    return Sides.of(residuals, rounding, block, q).minimum(coef, q)


def by_pooling(
    basis: OrthonormalBasis, source: Source, sample: Block, count: int, q: float
) -> Minimum | None:
    """None where the sample is too poor a pilot."""
    pilot = _Pilot.of(basis, sample, count, q)
    held = _most_held(len(pilot.coef))

    def split_by(curves: list[Array], step: int = 1, *, to_check: bool = False) -> _Split:
        working = basis.root @ np.transpose(curves)
        work = partial(pilot.split, curves=working, step=step, to_check=to_check)
        return over_blocks(source, basis.design.model.width, work, _Split.plus)

    while (band := pilot.share * count) > held:
        # To keep memory flat, a thinned band gives a better pilot, and so a narrower band.
        coef = pilot.solved(split_by([pilot.coef], int(band / held) + 1))
        error = _BAND_ERRORS * (2 * len(coef) / held) ** 0.5  # Relative to the band.
        pilot = pilot.narrowed(coef, max(error, held / band / 2))
    curves = [pilot.coef]
    split = split_by(curves)
    while len(curves) < _MOST_CURVES and len(split.keys) < held:
        curves.append(pilot.solved(split))
        is_first = len(curves) == 2  # It is nearly always right.
        split = split_by(curves, to_check=is_first)
        if split.pools_held():
            return split.sides.minimum(curves[-1], q)
        if is_first:
            split = split_by(curves)
    return None


class _Split(NamedTuple):
    """Each row holds its working columns, then its target."""

    kept: list[Array]
    keys: Array  # In base 3, the last digits are a pool's side of each curve: below, on or above.
    pools: Array
    crossed: int  # Rows that the last curve is the first to find on the wrong side.
    sides: Sides  # Of the last curve.

    def plus(self, other: "_Split") -> "_Split":
        keys, pools = _summed(
            np.append(self.keys, other.keys), np.vstack([self.pools, other.pools])
        )
        crossed = self.crossed + other.crossed
        return _Split(self.kept + other.kept, keys, pools, crossed, self.sides.plus(other.sides))

    def pools_held(self) -> bool:
        """Whether none of those that gave the last curve has rows on both of its sides."""
        below = self.keys[self.keys % 3 == 0]
        return not self.crossed and not np.isin(below + 2, self.keys).any()


def _summed(keys: Array, rows: Array) -> tuple[Array, Array]:
    order = keys.argsort(kind="stable")
    keys = keys[order]
    starts = np.append(0, np.flatnonzero(keys[1:] != keys[:-1]) + 1)
    return keys[starts], np.add.reduceat(rows[order], starts)


@dataclass(frozen=True)
class _Pilot:
    basis: OrthonormalBasis
    q: float
    coef: Array
    whitening: Array  # A row's length after this is in proportion to the pilot's error there.
    low: float  # Rows are kept where the residual, over that length, is between these.
    high: float
    share: float  # Of the rows that are.
    typical: float
    pools_ties: bool  # Whether too many rows lie on it to be kept.
    planes: Array  # They cut the inputs into cells, whose rows tend to change sides together.

    @staticmethod
    def of(basis: OrthonormalBasis, sample: Block, count: int, q: float) -> "_Pilot":
        columns, targets = basis.working_rows(sample)
        functions = basis.functions(columns)
        size, width = functions.shape
        program = Program(functions, targets, q, basis.ridge * size / count)
        coef = minimise(program, basis.start)
        residuals = program.residuals(coef)
        typical = typical_size(residuals)
        on_pilot = np.abs(residuals) <= basis.rounding(sample, typical)
        residuals[on_pilot] = 0.0
        squares, axes = np.linalg.eigh(functions.T @ functions)
        whitening = (basis.root @ axes / np.sqrt(np.maximum(squares, _UNSEEN * size / count))).T
        reach = _BAND_ERRORS * (q * (1 - q) * width / size) ** 0.5 + width / size
        shares = np.clip([q - reach, q + reach], 0, 1)
        bread, low, high = _band(whitening @ columns.T, residuals, shares)
        return _Pilot(
            basis,
            q,
            coef,
            whitening=np.linalg.solve(bread, whitening),
            low=min(low, 0.0) * _WITHIN,
            high=max(high, 0.0) * _WITHIN,
            share=2 * reach,
            typical=typical,
            pools_ties=bool(on_pilot.sum() > width + reach * size),
            planes=np.random.default_rng(0).normal(size=(_PLANES, width)) @ whitening,
        )

    def narrowed(self, coef: Array, factor: float) -> "_Pilot":
        low, high, share = (factor * each for each in (self.low, self.high, self.share))
        return replace(self, coef=coef, low=low, high=high, share=share)

    def solved(self, split: _Split) -> Array:
        rows = np.vstack([*split.kept, split.pools])
        functions = self.basis.functions(rows[:, :-1])
        program = Program(functions, rows[:, -1].copy(), self.q, self.basis.ridge)
        del rows
        return minimise(program, self.coef, len(split.pools))

    def split(self, block: Block, *, curves: Array, step: int, to_check: bool) -> _Split:
        """`curves` holds working coefficients: the pilot's, and then each solution's so far.

        Of the rows in the band, one in each `step` is kept, and stands for them all. `to_check`
        skips the rows that no curve has moved, so its pools can be checked but not solved.
        """
        columns, targets = self.basis.working_rows(block)
        residuals = targets - curves.T @ columns.T
        rounding = self.basis.rounding(block, self.typical)
        signs = (residuals > rounding).view(np.int8) - (residuals < -rounding).view(np.int8)
        sides = Sides.of(residuals[-1], rounding, block, self.q) if len(signs) > 1 else _NO_SIDES
        if to_check:
            moved = np.flatnonzero((signs != signs[0]).any(axis=0))
            columns = columns[moved]
            targets = targets[moved]
            residuals = residuals[:, moved]
            signs = signs[:, moved]
        lengths = np.sqrt(column_squares(self.whitening @ columns.T))
        pooled = (residuals[0] < self.low * lengths) | (residuals[0] > self.high * lengths)
        pooled[signs[0] == 0] = self.pools_ties

        def rows(members: Array) -> Array:
            return np.column_stack([columns[members], targets[members]])

        band = np.flatnonzero(~pooled)
        kept = rows(band[spread_out(len(band), -(-len(band) // step))])
        kept *= len(band) / max(len(kept), 1)

        steady = pooled & (signs[0] != 0) & (signs[:-1] == signs[0]).all(axis=0)
        crossed = np.count_nonzero(steady & (signs[-1] == -signs[0]))
        steady &= signs[-1] == signs[0]
        masks = (steady & (signs[0] == _SIGNS)).astype(float)
        sure = np.column_stack([masks @ columns, masks @ targets])
        doubtful = np.flatnonzero(pooled & ~steady)
        keys = 2 ** np.arange(_PLANES) @ (self.planes @ columns[doubtful].T > 0)
        for digits in signs[:, doubtful] + 1:
            keys = 3 * keys + digits
        keys, pools = _summed(np.append(_SURE_KEYS, keys), np.vstack([sure, rows(doubtful)]))
        return _Split([kept], keys, pools, int(crossed), sides)


def _band(whitened: Array, residuals: Array, shares: Array) -> tuple[Array, float, float]:
    """The bread of the pilot's sandwich, and the limits that hold these `shares` of the rows.

    The pilot errs most where few rows lie near it. So the band gives their density, and that gives
    a better band.
    """
    bread = np.eye(len(whitened))
    unsampled = bread - whitened @ whitened.T
    for rounds_left in reversed(range(_BAND_ROUNDS)):
        lengths = np.sqrt(column_squares(np.linalg.inv(bread) @ whitened))
        lengths[lengths == 0] = np.inf
        scores = residuals / lengths
        low, high = np.quantile(scores, shares)
        if rounds_left:
            inside = (low <= scores) & (scores <= high)
            densities = (inside / np.ptp(shares) + _LEAST_DENSITY) / lengths
            bread = weighted_gram(whitened.T, densities / densities.mean()) + unsampled
    return bread, low, high


def typical_size(residuals: Array) -> float:
    """A size that neither a few huge residuals nor many zeros decide."""
    sizes = np.abs(residuals)
    return float(np.median(sizes) + 1e-3 * sizes.mean())
