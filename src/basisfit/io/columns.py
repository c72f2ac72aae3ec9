"""The three kinds of column that every table gives: numbers, times and coded levels."""

from collections.abc import Callable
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
