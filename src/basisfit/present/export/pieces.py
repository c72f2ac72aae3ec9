"""A spline as polynomials, in enough digits that they can be regrouped without loss."""

from collections.abc import Sequence
from decimal import Context, Decimal, localcontext
from itertools import pairwise
from math import comb, floor, log10
from typing import NamedTuple

from basisfit.bases.spline import Spline
from basisfit.present.export.tree import Curve, Piece

_PRECISE = Context(prec=60)
_MOST_CANCELLATION = 40  # The size of a block's terms, in heights of the curve.


class Block(NamedTuple):
    """Adjacent pieces as one: polynomial(u) + sum(weight * |u - knot| ** degree), u = x - origin."""

    start: float
    origin: float
    coefficients: list[float]
    knots: list[float]
    weights: list[float]

    def size(self, reach: float) -> float:
        """A bound on its terms, where |u| is at most `reach`."""
        degree = len(self.coefficients) - 1
        powers = sum(abs(c) * reach**e for e, c in enumerate(self.coefficients) if e)
        kinks = zip(self.knots, self.weights, strict=True)
        return powers + sum(abs(weight) * (reach + abs(knot)) ** degree for knot, weight in kinks)


def pieces_of(spline: Spline, coefficients: Sequence[float]) -> tuple[Piece, ...]:
    breaks, degree = spline.knots, spline.degree
    knots = [Decimal(k) for k in (breaks[0],) * degree + breaks + (breaks[-1],) * degree]
    heights = [Decimal(c) for c in [0.0] * (not spline.with_constant) + [*coefficients]]
    with localcontext(_PRECISE):
        inner = [
            Piece(start, _de_boor(knots[i + 1 : i + 2 * degree + 1], heights[i : i + degree + 1]))
            for i, start in enumerate(breaks[:-1])
        ]
        left = Piece(breaks[0], inner[0].coefficients[:2])
        return left, *inner, Piece(breaks[-1], _about(inner[-1], breaks[-1])[:2])


def blocks_of(curve: Curve) -> list[Block]:
    """The pieces between the breaks, joined as far as rounding allows.

    A knot within a block takes two numbers where a piece takes five or more.
    """
    inner, blocks = curve.pieces[1:-1], []
    can_join = len(inner[0].coefficients) % 2 == 0  # |u| ** degree has no kink at an even degree.
    first = 0
    with localcontext(_PRECISE):
        while first < len(inner):
            block, stop = _block(inner[first : first + 1], curve.breaks[first + 1]), first + 1
            while can_join and stop < len(inner):
                end = curve.breaks[stop + 1]
                longer = _block(inner[first : stop + 1], end)
                if longer.size((end - block.start) / 2) > _MOST_CANCELLATION * curve.height:
                    break
                block, stop = longer, stop + 1
            blocks.append(block)
            first = stop
    return blocks


def _block(pieces: Sequence[Piece], end: float) -> Block:
    # A knot adds jump * max(v, 0) ** degree, which is jump * (v ** degree + |v| ** degree) / 2.
    start = pieces[0].origin
    origin = round((start + end) / 2, 2 - floor(log10(end - start)))
    ends = zip(_about(pieces[0], origin), _about(pieces[-1], origin), strict=True)
    return Block(
        start,
        origin,
        [float((a + b) / 2) for a, b in ends],
        [piece.origin - origin for piece in pieces[1:]],
        [float((b.coefficients[-1] - a.coefficients[-1]) / 2) for a, b in pairwise(pieces)],
    )


def _de_boor(knots: list[Decimal], heights: list[Decimal]) -> tuple[Decimal, ...]:
    """De Boor's recurrence on polynomials in x - start, where the middle interval starts."""
    degree, zero = len(heights) - 1, Decimal(0)
    start, rows = knots[degree - 1], [[height] for height in heights]
    for level in range(degree):
        blended = []
        for (left, right), low, high in zip(
            pairwise(rows), knots[level:], knots[degree:], strict=False
        ):
            slopes = [(b - a) / (high - low) for a, b in zip(left, right, strict=True)]
            terms = zip([*left, zero], [*slopes, zero], [zero, *slopes], strict=True)
            blended.append([a + (start - low) * slope + raised for a, slope, raised in terms])
        rows = blended
    return tuple(rows[0])


def _about(piece: Piece, origin: float) -> tuple[Decimal, ...]:
    """The same polynomial's coefficients about another origin."""
    step, old = Decimal(origin) - Decimal(piece.origin), piece.coefficients
    return tuple(
        sum((comb(e, k) * old[e] * step ** (e - k) for e in range(k + 1, len(old))), old[k])
        for k in range(len(old))
    )
