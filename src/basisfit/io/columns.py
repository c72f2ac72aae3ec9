"""The three kinds of column that every table gives: numbers, times and coded levels."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate
from typing import NamedTuple

from basisfit.numerics import Array

Place = Callable[[int], str]  # Where a row of a batch is, as messages say it.
ISO_DATE = "%Y-%m-%d"


class Kind(NamedTuple):
    name: str  # number, date, text; or category, which is a request for any column's levels
    date_format: str | None = None
    zoned: bool = False
    is_weight: bool = False  # Only in a request. A row of weight 0 is not fitted.


NUMBER = Kind("number")
WEIGHT = Kind("number", is_weight=True)
TEXT = Kind("text")
CATEGORY = Kind("category")


class Integers(list[str | None]):
    """Labels that are known to be distinct plain integers, which spares checking many of them."""

    values: Array


class Coded(NamedTuple):
    """labels[codes], where code -1 is missing. No code refers to a label of None."""

    codes: Array
    labels: list[str | None]
    declared: bool = False


class Times(NamedTuple):
    values: Array  # datetime64, in UTC where `zoned`.
    zoned: bool
    local: Callable[[], Array] | None = None  # Gives them in their own zone, which takes time.

    def clock(self) -> Array:
        """The times that the local clock showed."""
        return self.local() if self.zoned and self.local else self.values


Column = Array | Coded | Times


def in_succession(places: Sequence[Place], counts: Iterable[int]) -> Place:
    """For parts of so many rows, one below another."""
    starts = list(accumulate(counts, initial=0))

    def place(row: int) -> str:
        index = min(bisect_right(starts, row), len(places)) - 1
        return places[index](row - starts[index])

    return place
