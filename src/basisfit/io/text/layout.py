"""Where a table lies: the first long run of rows of one shape, between a preamble and a trailer."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby, pairwise, takewhile
from statistics import mode

from basisfit.errors import BasisfitError, counted
from basisfit.io.cells.numbers import is_number
from basisfit.io.options import ReadOptions
from basisfit.io.table import loosely
from basisfit.io.text.shapes import Record, RowShape, shapes_of

_WORDS_PER_NUMBER = 10  # In the length of a run, so that prose does not outweigh a small table.
_HEADER_ROWS = 4  # With the rows of units below it.
_DECADE = 10
_SCALE_ROWS = 3  # A row of years is a header only if so many below it are not years too.
_YEAR = re.compile(r"(1[89]|20)\d\d")
_NOT_DETECTED = re.compile(r"(?i)n\.?[dq]\.?|<? ?(b[dlq]{2}|l?lo[dq])|missing|error|fail(ed)?")
_UNIT = re.compile(
    r"-+|%|[$€£]|[\[(].*[\])]|(?:°|[Dd]eg ?)[CF]?|ppm|ppb|rpm|psi|min|sec|hours?|days?|years?|counts?|dB"
    r"|units?|[pnuµμmcdhkMG]?(?:[mgsAKNJWVΩlL]|Hz|Pa|Wh|bar|mol|ohm|rad)(?:\^?[23²³])?(?:/\S+)?"
)


@dataclass(frozen=True)
class TableLayout:
    headings: tuple[str, ...]  # Empty where a column has none.
    has_header: bool
    last_line: int  # The rows follow this line.
    shape: RowShape
    notes: tuple[str, ...] = ()
    spacing: int = 1  # From one row to the next, in lines. CR CR LF as a line end makes it 2.


def find_layout(
    records: Sequence[Record], wanted: Sequence[str], options: ReadOptions, title: str
) -> TableLayout:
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
    layout = TableLayout(head.numbered, False, rows[start].line - 1, head.shape)
    if header is not None:
        units = list(takewhile(head.is_below_header, range(header + 1, head.first)))
        notes += [f"a row of units skipped, {rows[row]}" for row in units]
        if header == head.first:
            notes.append(f"numbers as the header, {rows[header]}")
        last_line = rows[header + len(units)].last_line
        layout = TableLayout(head.names(rows[header]), True, last_line, head.shape)
    elif options.header is None:  # np.savetxt writes the header as a comment.
        above = [r for r in records if r.is_comment and r.line <= layout.last_line]
        named = [head.names(r)[: head.width] for r in above if len(r.cells) >= head.width]
        for names in named:
            if head.keys and head.keys <= set(map(loosely, names)):
                layout = replace(layout, headings=names, has_header=True)
    if not layout.has_header:
        notes.append("no header, so columns c1, c2 and so on")
    steps = (below.line - above.last_line for above, below in pairwise(rows[start:]))
    return replace(layout, notes=tuple(notes), spacing=min(steps, default=1))


class _Head:
    """The first rows of a sheet, judged against the first long run among them."""

    def __init__(self, rows: list[Record], keys: frozenset[str], options: ReadOptions) -> None:
        self.rows = rows
        self.keys = keys  # The wanted names.
        self.options = options
        self.shapes = shapes_of([row.cells for row in rows], options)
        run = self.run = self._first_long_run()
        below = takewhile(self._goes_on, range(run[-1] + 1, len(rows)))
        self.shape = RowShape.of([self.shapes[row] for row in [*run[len(run) // 2 :], *below]])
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

    def _has_known_units(self, row: int) -> bool:
        cells = self._numeric_cells(row)
        known = sum(bool(_UNIT.fullmatch(cell)) for cell in cells)
        return known >= min(max(len(cells), 1), max(len(cells) / 2, 2))

    def _holds_units(self, row: int) -> bool:
        """Whether it is under a full row, and has known units or, unlike a header, a word twice."""
        cells = self._numeric_cells(row)
        is_under = self._is_adjacent(row) and self._is_full(row - 1)
        return is_under and (self._has_known_units(row) or len(set(cells)) < len(cells))

    def _is_faulty_row(self, row: int) -> bool:
        """Whether its words stand for readings: they say so, or it has a row's labels too."""
        texts = [j for j, letter in enumerate(self.shape.usual) if letter == "w"]
        labels = "".join(self.shapes[row][j : j + 1] or " " for j in texts)
        is_labelled = bool(labels) and " " not in labels and self._is_full(row)
        not_detected = any(map(_NOT_DETECTED.fullmatch, self._numeric_cells(row)))
        return not_detected or (is_labelled and not self._has_known_units(row))

    def is_below_header(self, row: int) -> bool:
        """Whether it is a row of units or the like. One stray word is more likely a faulty row."""
        held = self.shape.for_numbers(self.shapes[row])
        if "w" not in held or "n" in held or self.width == 1 or self._is_faulty_row(row):
            return False
        return held.count("w") > 1 or self._holds_units(row) or self.shapes[row].rstrip() == "w"

    def _is_scale(self, row: int) -> bool:
        """Whether a row's numbers are years, or even steps beside a word, as in a wide table's header."""
        cells = self._numeric_cells(row)
        if self.shapes[row][0] == " " and cells[1:] and cells == list(map(str, range(len(cells)))):
            return True  # As pandas heads columns that have no names.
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
        """Rows with few cells above the first whole one are data too, unless words or a count of rows."""
        if self.options.header is not None:
            return next(filter(self._is_full, range(len(self.rows))), 0)
        row = min(self.first, len(self.rows) - 1)
        while row and ("w" not in self.shapes[row - 1] or "n" in self._held(row - 1)[:1]):
            row -= 1
        is_count = row == 0 < self.first and self.shapes[0] == "n" and self.width > 1
        return 1 if is_count else row

    def names(self, record: Record) -> tuple[str, ...]:
        names = [" ".join(cell.split()) if "\n" in cell else cell.strip() for cell in record.cells]
        while len(names) > self.width and not names[-1]:
            names.pop()
        return tuple(names)
