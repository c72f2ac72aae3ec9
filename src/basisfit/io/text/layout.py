"""Where a table lies: the first long run of rows of one shape, between a preamble and a trailer.

A row's shape is a string with a letter for each cell: n for a number or a time, d for text that
starts with digits, w for other words, m for a marker of a missing value, and a space for nothing.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby, pairwise, takewhile
from statistics import mode
from typing import NamedTuple

import polars as pl

from basisfit.errors import BasisfitError, counted
from basisfit.io.cells.dates import DATE_PATTERN
from basisfit.io.cells.numbers import NUMBER_PATTERN, is_number
from basisfit.io.options import ReadOptions
from basisfit.io.table import loosely

_WORDS_PER_NUMBER = 10  # In the length of a run, so that prose does not outweigh a small table.
_HEADER_ROWS = 4  # With the rows of units below it.
_DECADE = 10
_SCALE_ROWS = 3  # A row of years is a header only if so many below it are not years too.
_SHOWN_CHARACTERS = 40
_YEAR = re.compile(r"(1[89]|20)\d\d")
_UNIT = re.compile(
    r"-+|%|[$€£]|[\[(].*[\])]|(?:°|[Dd]eg ?)[CF]?|ppm|ppb|rpm|psi|min|sec|hours?|days?|years?|counts?|dB"
    r"|units?|[pnuµμmcdhkMG]?(?:[mgsAKNJWVΩlL]|Hz|Pa|Wh|bar|mol|ohm|rad)(?:\^?[23²³])?(?:/\S+)?"
)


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
class Shape:
    """What the rows of a table are like."""

    usual: str  # For each column: n for numbers, w for text, or a space if it is mostly empty.
    gaps: frozenset[int]  # The columns that have empty cells.

    @staticmethod
    def of(run: Sequence[str]) -> "Shape":
        def usual(column: str) -> str:
            numbers = column.count("n")
            texts = column.count("w") + column.count("d")
            return "n" if numbers >= max(texts, 1) else "w" if texts * 2 > len(column) else " "

        width = mode(map(len, reversed(run)))
        columns = ["".join(row[j : j + 1] for row in run) for j in range(width)]
        gaps = frozenset(j for j, column in enumerate(columns) if " " in column)
        return Shape("".join(map(usual, columns)), gaps)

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

    def is_broken_by(self, row: str, *, after_gap: bool) -> bool:
        """Whether it is words that end the table, as against a faulty row, which is refused."""
        held = self.for_numbers(row)
        ragged = len(row) != len(self.usual)
        if "w" not in row or not held or self.fits(row):
            return False
        if after_gap:
            return "w" in held or not held.strip() or ragged
        alone = len(row) > 1 and row.rstrip() == "w" == held[0]
        return alone or (ragged and (held[0] == "w" == row[0] or not row.strip("w ")))


@dataclass(frozen=True)
class Layout:
    headings: tuple[str, ...]  # Empty where a column has none.
    has_header: bool
    last_line: int  # The rows follow this line.
    shape: Shape
    notes: tuple[str, ...]


class Body:
    """Follows the records below a header, in one or many pieces, to where the table ends."""

    def __init__(self, layout: Layout, options: ReadOptions, title: str) -> None:
        self.shape = layout.shape
        self.options = options
        self.title = title
        self.last_line = layout.last_line
        self.end: Record | None = None  # The first record of the trailer.

    def rows(self, records: Sequence[Record]) -> Iterator[Record]:
        """Those of the table. More of its rows below a break are refused, and never cut off."""
        pairs = []  # Each record, and whether an empty line is above it.
        for record in records:
            if not record.is_comment:
                pairs.append((record, record.line > self.last_line + 1))
            self.last_line = record.last_line
        width = len(self.shape.usual)
        odd = [r for r, gap in pairs if gap or len(r.cells) != width or not any(r.cells[1:])]
        shapes = self._shapes(odd)
        for index, (record, gap) in enumerate(pairs):
            shape = shapes.get(record.line, "")
            if self.end or (shape and self.shape.is_broken_by(shape, after_gap=gap)):
                self.end = self.end or record
                self._check_trailer([record for record, _ in pairs[index:]], self.end)
                return
            yield record

    def _shapes(self, records: Sequence[Record]) -> dict[int, str]:
        shapes = shapes_of([record.cells for record in records], self.options) if records else []
        return {record.line: shape for record, shape in zip(records, shapes, strict=True)}

    def _check_trailer(self, records: Sequence[Record], end: Record) -> None:
        for line, shape in self._shapes(records).items():
            # A row may lack any cell but its first. Numbers after an empty cell head a matrix.
            filled = shape[0] + shape[1:].replace(" ", "m")
            if self.shape.fits(filled) and len(shape.rstrip()) <= len(self.shape.usual):
                raise BasisfitError(
                    f"Line {end.line} of {self.title}, {end}, breaks the table, whose rows go on at "
                    f"line {line}. Remove what lies between, or keep one table in the file."
                )


def find_layout(
    records: Sequence[Record], wanted: Sequence[str], options: ReadOptions, title: str
) -> Layout:
    """`records` are the first that are not empty. Names that the formula `wanted` settle any doubt."""
    rows = [record for record in records if not record.is_comment]
    if not rows:
        raise BasisfitError(f"{title} has no rows. Give a header and at least one row of data.")
    head = _Head(rows, frozenset(map(loosely, wanted)), options)
    header = head.header()
    notes = []
    start = head.first_row() if header is None else header
    if start:
        notes.append(f"{counted(start, 'title line')} skipped")
    layout = Layout(head.numbered, False, rows[start].line - 1, head.shape, ())
    if header is not None:
        units = list(takewhile(head.is_below_header, range(header + 1, head.first)))
        notes += [f"a row of units skipped, {rows[row]}" for row in units]
        if header == head.first:
            notes.append(f"numbers as the header, {rows[header]}")
        last_line = rows[header + len(units)].last_line
        layout = Layout(head.names(rows[header]), True, last_line, head.shape, ())
    elif options.header is None:  # np.savetxt writes the header as a comment.
        above = [r for r in records if r.is_comment and r.line <= layout.last_line]
        named = [head.names(r)[: head.width] for r in above if len(r.cells) >= head.width]
        for names in named:
            if head.keys and head.keys <= set(map(loosely, names)):
                layout = replace(layout, headings=names, has_header=True)
    if not layout.has_header:
        notes.append("no header, so columns c1, c2 and so on")
    return replace(layout, notes=tuple(notes))


class _Head:
    """The first rows of a sheet, judged against the first long run among them."""

    def __init__(self, rows: list[Record], keys: frozenset[str], options: ReadOptions) -> None:
        self.rows = rows
        self.keys = keys  # The wanted names.
        self.options = options
        self.shapes = shapes_of([row.cells for row in rows], options)
        run = self.run = self._first_long_run()
        below = takewhile(self._goes_on, range(run[-1] + 1, len(rows)))
        self.shape = Shape.of([self.shapes[row] for row in [*run[len(run) // 2 :], *below]])
        self.width = len(self.shape.usual)
        self.numbered = tuple(f"c{j + 1}" for j in range(self.width))
        # Rows above the run may be the table's too, unless the header in use comes after them.
        named = max(range(run[0] + 1), key=self._matches) if keys else 0
        self.first = next(filter(self._is_row, range(named, len(rows))), len(rows))

    def _goes_on(self, row: int) -> bool:
        """Whether it is next to the row above and as wide. Such a row needs no number of its own."""
        same = len(self.shapes[row].replace(" ", "")) == len(self.shapes[row - 1])
        return same and self._is_adjacent(row)

    def _is_adjacent(self, row: int) -> bool:
        return row > 0 and self.rows[row].line == self.rows[row - 1].last_line + 1

    def _first_long_run(self) -> list[int]:
        def length(run: list[int]) -> int:
            width = mode(len(self.shapes[row]) for row in run)
            letters = "".join(self.shapes[row] for row in run if len(self.shapes[row]) == width)
            return letters.count("n") * _WORDS_PER_NUMBER + len(letters.replace(" ", ""))

        def is_named(run: list[int]) -> bool:
            near = range(max(run[0] - _HEADER_ROWS, 0), run[0] + 1)
            return has_numbers[run[0]] and len(self.keys) in map(self._matches, near)

        has_numbers = ["n" in shape for shape in self.shapes]
        runs = [list(run) for _, run in groupby(range(len(self.rows)), has_numbers.__getitem__)]
        runs = list(filter(is_named, runs)) or runs
        longest = max(map(length, runs))
        return next(run for run in runs if length(run) * 2 >= longest)

    def _matches(self, row: int) -> int:
        return len(self.keys & set(map(loosely, self.rows[row].cells)))

    def _held(self, row: int) -> str:
        """Its letters where the table has numbers. R writes no heading over its row names."""
        shape = self.shapes[row]
        return self.shape.for_numbers(" " + shape if len(shape) == self.width - 1 else shape)

    def _is_row(self, row: int) -> bool:
        shape = self.shapes[row]
        held = self.shape.for_numbers(shape)
        is_setting = shape[0] == "w" and self.shape.usual[0] != "w" and row < self.run[0]
        return "n" in held and not held.strip("nm ") and self._is_full(row) and not is_setting

    def _is_full(self, row: int) -> bool:
        return self.shape.is_full(self.shapes[row])

    def _numeric_cells(self, row: int) -> list[str]:
        cells = self.rows[row].cells
        return [cells[j].strip() for j in self.shape.numeric if j < len(cells) and cells[j].strip()]

    def _holds_units(self, row: int) -> bool:
        """Whether it is under a full row, and has known units or, unlike a header, a word twice."""
        if not self._is_adjacent(row):
            return False
        cells = self._numeric_cells(row)
        known = sum(bool(_UNIT.fullmatch(cell)) for cell in cells)
        return self._is_full(row - 1) and (
            known >= min(max(len(cells), 1), max(len(cells) / 2, 2)) or len(set(cells)) < len(cells)
        )

    def is_below_header(self, row: int) -> bool:
        """Whether it is a row of units or the like. One stray word is more likely a faulty row."""
        held = self.shape.for_numbers(self.shapes[row])
        words = held.count("w") > 1 or self._holds_units(row) or self.shapes[row].rstrip() == "w"
        return "w" in held and "n" not in held and words and self.width > 1

    def _is_scale(self, row: int) -> bool:
        """Whether a row's numbers are years, or even steps beside a word, as in a wide table's header."""
        cells = self._numeric_cells(row)
        steps = {float(b) - float(a) for a, b in pairwise(filter(is_number, cells))}
        if not steps or min(steps) <= 0:
            return False
        even = len(cells) > 2 and len(steps) == 1 and "w" in self.shapes[row]
        return even or (max(steps) <= _DECADE and all(map(_YEAR.fullmatch, cells)))

    def header(self) -> int | None:
        """The row that names the columns, if any does."""
        if self.options.header is False:
            return None
        first = min(self.first, len(self.rows) - 1)
        matches = [self._matches(row) for row in range(first + 1)]
        above = [
            row
            for row in range(self.first)
            if matches[row]
            or (self._is_full(row) and (self._held(row).strip("nm ") or not self.shape.numeric))
        ]
        if not self.shape.numeric or self.options.skip is not None:
            above = [row for row in above if matches[row] or row == above[0]]

        def merit(row: int) -> tuple[int, ...]:
            """Of rows of words the last is best, as titles come first; of others, the first."""
            wordy = "n" not in self.shapes[row]
            units = self._holds_units(row)
            return matches[row], self._is_full(row), not units, wordy, row if wordy else -row

        best = max(above, key=merit, default=None)
        if self.keys and matches[first] == len(self.keys) > max(matches[:first], default=0):
            return first
        by_number = self.keys and self.keys <= set(self.numbered) and not self.options.header
        if by_number and (best is None or (not matches[best] and "n" in self.shapes[best])):
            self.first = min([self.first, *above])
            return None
        below = range(first + 1, min(first + 1 + _SCALE_ROWS, len(self.rows)))
        is_scale = below and self._is_scale(first) and not any(map(self._is_scale, below))
        if is_scale and (best is None or len(self.shapes[best]) < self.width > matches[best] == 0):
            return first
        return self.first_row() if best is None and self.options.header else best

    def first_row(self) -> int:
        """Rows with few cells above the first whole one are data too, unless they are words."""
        if self.options.header is not None:
            return next(filter(self._is_full, range(len(self.rows))), 0)
        row = min(self.first, len(self.rows) - 1)
        while row and ("w" not in self.shapes[row - 1] or "n" in self._held(row - 1)[:1]):
            row -= 1
        return row

    def names(self, record: Record) -> tuple[str, ...]:
        names = [" ".join(cell.split()) if "\n" in cell else cell.strip() for cell in record.cells]
        while len(names) > self.width and not names[-1]:
            names.pop()
        return tuple(names)
