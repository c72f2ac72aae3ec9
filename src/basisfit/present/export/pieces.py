"""A spline's pieces joined in the truncated power basis, which shortens a spreadsheet's formula."""

from collections.abc import Sequence
from decimal import localcontext
from itertools import pairwise
from math import floor, log10
from typing import NamedTuple

from basisfit.bases.expression import PRECISE, Curve, Piece

_MOST_CANCELLATION = 40  # The size of a stretch's terms, in heights of the curve.


class TruncatedPowers(NamedTuple):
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


def stretches_of(curve: Curve) -> list[TruncatedPowers]:
    """The pieces between the breaks, joined as far as rounding allows.

    A knot within a stretch takes two numbers where a piece takes five or more.
    """
    inner = curve.pieces[1:-1]
    stretches = []
    can_join = len(inner[0].coefficients) % 2 == 0  # |u| ** degree has no kink at an even degree.
    first = 0
    with localcontext(PRECISE):
        while first < len(inner):
            stop = first + 1
            stretch = _stretch(inner[first:stop], curve.breaks[stop])
            while can_join and stop < len(inner):
                end = curve.breaks[stop + 1]
                longer = _stretch(inner[first : stop + 1], end)
                if longer.size((end - stretch.start) / 2) > _MOST_CANCELLATION * curve.height:
                    break
                stretch = longer
                stop += 1
            stretches.append(stretch)
            first = stop
    return stretches


def _stretch(pieces: Sequence[Piece], end: float) -> TruncatedPowers:
    # A knot adds jump * max(v, 0) ** degree, which is jump * (v ** degree + |v| ** degree) / 2.
    start = pieces[0].origin
    origin = round((start + end) / 2, 2 - floor(log10(end - start)))
    ends = zip(pieces[0].about(origin), pieces[-1].about(origin), strict=True)
    return TruncatedPowers(
        start,
        origin,
        [float((a + b) / 2) for a, b in ends],
        [piece.origin - origin for piece in pieces[1:]],
        [float((b.coefficients[-1] - a.coefficients[-1]) / 2) for a, b in pairwise(pieces)],
    )
