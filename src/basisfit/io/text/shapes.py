"""What the rows of a sheet look like.

A row's shape is a string with a letter for each cell: n for a number or a time, d for text that
starts with digits, w for other words, m for a marker of a missing value, and a space for nothing.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import mode
from typing import NamedTuple

import polars as pl

from basisfit.io.cells.dates import DATE_PATTERN
from basisfit.io.cells.numbers import NUMBER_PATTERN
from basisfit.io.options import ReadOptions

_SHOWN_CHARACTERS = 40


class Record(NamedTuple):
    line: int  # From 1.
    last_line: int
    cells: list[str]
    is_comment: bool = False

    def __str__(self) -> str:
        return repr(" ".join(" ".join(self.cells).split())[:_SHOWN_CHARACTERS])


def shapes_of(rows: Sequence[Sequence[str]], options: ReadOptions) -> list[str]:
    cell = pl.first().str.strip_chars()
    letter = (
        pl.when(cell == "").then(pl.lit(" "))
        .when(cell.str.to_lowercase().is_in(options.markers())).then(pl.lit("m"))
        .when(cell.str.contains(rf"{NUMBER_PATTERN}|{DATE_PATTERN}|^\d+:\d\d")).then(pl.lit("n"))
        .when(cell.str.contains(r"^[-+.(<>~\p{Sc} ]*\d\S*( \S{1,3})?$")).then(pl.lit("d"))
        .otherwise(pl.lit("w"))
    )  # fmt: skip
    cells = pl.Series([cell for row in rows for cell in row], dtype=pl.String)
    letters = iter(cells.to_frame().select(letter).to_series().to_list())
    return ["".join(next(letters) for _ in row) for row in rows]


@dataclass(frozen=True)
class RowShape:
    """What the rows of a table are like."""

    usual: str  # For each column: n for numbers, w for text, or a space if it is mostly empty.
    gaps: frozenset[int]  # The columns that have empty cells.

    @staticmethod
    def of(run: Sequence[str]) -> "RowShape":
        def usual(column: str) -> str:
            numbers = column.count("n")
            texts = column.count("w") + column.count("d")
            return "n" if numbers >= max(texts, 1) else "w" if texts * 2 > len(column) else " "

        width = mode(map(len, reversed(run)))
        columns = ["".join(row[j : j + 1] for row in run) for j in range(width)]
        gaps = frozenset(j for j, column in enumerate(columns) if " " in column)
        return RowShape("".join(map(usual, columns)), gaps)

    @cached_property
    def numeric(self) -> list[int]:
        return [j for j, letter in enumerate(self.usual) if letter == "n"]

    def for_numbers(self, row: str) -> str:
        """The letters of a row where the table has numbers."""
        return "".join(row[j : j + 1] or " " for j in self.numeric)

    def is_full(self, row: str) -> bool:
        """Whether it lacks at most one of the cells that every row of the table has."""
        filled = sum(letter != " " and j not in self.gaps for j, letter in enumerate(self.usual))
        return len(row.replace(" ", "")) >= max(filled - 1, min(len(self.usual.strip()), 2), 1)

    def fits(self, row: str) -> bool:
        """Whether it has a number, a marker or a usual gap wherever the table has numbers."""
        held = zip(self.numeric, self.for_numbers(row), strict=True)
        return (
            "n" in self.for_numbers(row)
            and len(self.usual.rstrip()) - 1 <= len(row)
            and all(letter in "nm" or (letter == " " and j in self.gaps) for j, letter in held)
        )

    def _has_readings(self, row: str) -> bool:
        """Whether it has enough numbers to be a row, whatever its other cells hold."""
        is_as_wide = len(row) == len(self.usual) and len(row.rstrip()) >= len(self.usual.rstrip())
        return row.count("n") >= (1 if is_as_wide else min(len(self.numeric), 2))

    def is_broken_by(self, row: str, *, after_gap: bool) -> bool:
        """Whether it is words that end the table, as against a faulty row, which is refused."""
        held = self.for_numbers(row)
        ragged = len(row) != len(self.usual)
        if "w" not in row or not held or self.fits(row) or self._has_readings(row):
            return False
        if after_gap:
            return "w" in held or not held.strip() or ragged
        alone = len(row) > 1 and row.rstrip() == "w" == held[0]
        return alone or (ragged and (held[0] == "w" == row[0] or not row.strip("w ")))
