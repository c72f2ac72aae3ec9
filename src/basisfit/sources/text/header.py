"""Where the header is, and where the data begin."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import polars as pl

from basisfit.errors import BasisfitError
from basisfit.sources.cells import NUMBER_PATTERN
from basisfit.sources.dates import DATE_PATTERN
from basisfit.sources.options import ReadOptions
from basisfit.sources.table import loosely

_LOOKED_AT = 300
_UNIT = re.compile(
    r"|-+|%|[$€£]|[\[(].*[\])]|(?:°|deg ?)[CF]?|ppm|ppb|rpm|psi|min|sec|hours?|days?|years?|counts?|units?|dB"
    r"|[pnuµμmcdhkMG]?(?:[mgsAKNJWVΩlL]|Hz|Pa|Wh|bar|mol|ohm|rad)(?:\^?[23²³])?(?:/\S+)?"
)


class Record(NamedTuple):
    line: int  # From 1.
    last_line: int
    cells: list[str]
    is_comment: bool = False


class Header(NamedTuple):
    names: list[str]  # Empty where a column has none.
    last_line: int  # The data follow this line.
    titles: int
    found: bool = True
    has_units: bool = False


def find_header(
    records: list[Record], wanted: Sequence[str], options: ReadOptions, title: str
) -> Header:
    """`records` are the first that are not empty. Names that the formula `wanted` settle any doubt."""
    rows = [record for record in records if not record.is_comment][:_LOOKED_AT]
    if not rows:
        raise BasisfitError(f"{title} has no rows. Give a header and at least one row of data.")
    top = _Top(rows, wanted, options)
    index = None if options.header is False else top.header_row(skipped=options.skip is not None)
    if options.header is not None:
        first = next(filter(top.is_full, range(len(rows))), 0)
        index = first if options.header and index is None else index
    if index is not None:
        units = top.holds_units(index + 1)
        return Header(
            _names(rows[index], top.width), rows[index + units].last_line, index, True, units
        )
    first = top.first_of_data() if options.header is None else first
    start = rows[first].line - 1
    comments = (r for r in reversed(records) if r.is_comment and r.line <= start and top.matches(r))
    comment = next(comments, None)  # As np.savetxt writes a header.
    if comment is not None and len(comment.cells) == top.width and options.header is None:
        return Header(_names(comment, top.width), start, first)
    return Header([f"c{j + 1}" for j in range(top.width)], start, first, False)


class _Top:
    """A table's first rows, judged against the lower half of them, which are data."""

    def __init__(self, rows: list[Record], wanted: Sequence[str], options: ReadOptions) -> None:
        self.rows, self.marks, self.keys = rows, _marks(rows, options), set(map(loosely, wanted))
        lower = self.marks[len(rows) // 2 :]
        self.width = Counter(map(len, lower[::-1])).most_common(1)[0][0]
        columns = [Counter(mark[j : j + 1] for mark in lower) for j in range(self.width)]
        self.numeric = [j for j, seen in enumerate(columns) if seen["n"] >= max(seen["t"], 1)]
        self.filled = sum((seen["n"] + seen["t"]) * 2 > len(lower) for seen in columns)
        self.first_whole = next(filter(self._is_data, range(len(rows))), len(rows))

    def matches(self, record: Record) -> int:
        return len(self.keys & set(map(loosely, record.cells)))

    def is_full(self, row: int) -> bool:
        return len(self.marks[row].replace(" ", "")) >= max(self.filled - 1, min(self.filled, 2), 1)

    def _has_text(self, row: int) -> bool:
        """Where the data have numbers. R writes no heading over its row names."""
        mark = (
            self.marks[row].rjust(self.width)
            if len(self.marks[row]) == self.width - 1
            else self.marks[row]
        )
        return any(mark[j : j + 1] == "t" for j in self.numeric) or not self.numeric

    def _is_data(self, row: int) -> bool:
        mark = self.marks[row]
        return (
            self.is_full(row)
            and "n" in mark
            and not self._has_text(row)
            and len(mark) >= self.filled
        )

    def holds_units(self, row: int) -> bool:
        if not 0 < row < self.first_whole or len(self.numeric) < 2 or not self.is_full(row - 1):
            return False
        cells, adjacent = (
            self.rows[row].cells,
            self.rows[row].line == self.rows[row - 1].last_line + 1,
        )
        units = all(j < len(cells) and _UNIT.fullmatch(cells[j].strip()) for j in self.numeric)
        return adjacent and units and not self.matches(self.rows[row])

    def header_row(self, *, skipped: bool) -> int | None:
        scores = [self.matches(record) for record in self.rows[: self.first_whole + 1]]
        above = [
            i
            for i in range(self.first_whole)
            if scores[i] or (self.is_full(i) and self._has_text(i))
        ]
        if not self.numeric or skipped:
            above = [i for i in above if scores[i] or i == above[0]]
        if not above:  # A header of numbers, such as years, shows only by being asked for.
            return self.first_whole if self.keys and scores[-1] == len(self.keys) else None

        def merit(row: int) -> tuple[int, ...]:
            """A title can hold separators, and a header numbers; but a damaged row is no header."""
            wordy = "n" not in self.marks[row]
            return (
                scores[row],
                self.is_full(row),
                not self.holds_units(row),
                wordy,
                row if wordy else -row,
            )

        best = max(above, key=merit)
        if (
            self.keys
            and self.keys <= {f"c{j + 1}" for j in range(self.width)}
            and not scores[best]
            and "n" in self.marks[best]
        ):
            self.first_whole = above[0]
            return None
        return best

    def first_of_data(self) -> int:
        """Rows with few cells above the first whole one are data too, unless they hold text."""
        row = min(self.first_whole, len(self.rows) - 1)
        while row and "t" not in self.marks[row - 1] and len(self.marks[row - 1]) == self.width:
            row -= 1
        return row


def _marks(records: list[Record], options: ReadOptions) -> list[str]:
    """A letter for each cell: n for a number or date, t for text, m for a marker, or a space."""
    cell = pl.first().str.strip_chars()
    letter = (
        pl.when(cell == "").then(pl.lit(" "))
        .when(cell.str.to_lowercase().is_in(options.markers())).then(pl.lit("m"))
        .when(cell.str.contains(NUMBER_PATTERN) | cell.str.contains(DATE_PATTERN)).then(pl.lit("n"))
        .otherwise(pl.lit("t"))
    )  # fmt: skip
    cells = pl.Series([cell for record in records for cell in record.cells], dtype=pl.String)
    letters = iter(cells.to_frame().select(letter).to_series().to_list())
    return ["".join(next(letters) for _ in record.cells) for record in records]


def _names(record: Record, width: int) -> list[str]:
    names = [" ".join(cell.split()) if "\n" in cell else cell.strip() for cell in record.cells]
    while len(names) > width and not names[-1]:
        names.pop()
    return names
