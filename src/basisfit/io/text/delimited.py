"""Delimited text as a table: whole rows through Polars, and anything else record by record."""

import io
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import polars as pl

from basisfit.errors import BasisfitError, counted
from basisfit.io.columns import in_succession
from basisfit.io.options import ReadOptions
from basisfit.io.table import WHOLE_FILE, Range, Requests, Siblings, Spelling
from basisfit.io.text.body import Body
from basisfit.io.text.chunks import CHUNK_BYTES, Chunk, TextFile
from basisfit.io.text.records import records_in
from basisfit.io.text.separator import SEPARATORS, find_separator, split
from basisfit.io.text.shapes import Record, shapes_of
from basisfit.io.text.sheet import CellRange, SheetTable
from basisfit.io.text.template import Template
from basisfit.io.text.totals import LAST_ROWS
from basisfit.io.text.whole_rows import RowParser
from basisfit.numerics.threads import may_use_threads, overlapped

CHUNKS_PER_BATCH = 2
_OVERLAPPED_PARSES = 2  # Polars starts each parse on one core, so a second fills the gaps.
_RECENT_LINES = 50  # The last of the head, which are the likeliest to be rows.
_QUOTED_WORDS = 20  # Enough to tell whether a column's words are in quotes.
_TAIL_BYTES = 1 << 13
_HASHED_SHARE = 0.2  # Where more rows than this start with #, they are data.
_SWALLOWED_SHARE = 0.9
_HASHED_CELL = re.compile(r" *#(?![A-Z/0]+[!?]|N/A)")  # Other than an error such as #DIV/0!.
_BARE_MARKERS = ["NA", "NULL"]  # As R and databases write them among quoted words.
_QUOTED_MARKER = re.compile(rb'"(NA|NULL)"(?<!""NA")(?<!""NULL")(?!")')


class DelimitedTable(SheetTable):
    format_name = "delimited text"
    layout_options = ("sep", "encoding", "header", "skip")

    def __init__(self, file: TextFile, wanted: Sequence[str], options: ReadOptions) -> None:
        skip = options.skip or 0
        self.file = file
        self.title = title = file.title
        lines = file.head
        declared = re.fullmatch(r'"?sep=(.)"?\s*', "".join(lines[:1]))  # As Excel writes it.
        if declared:
            lines = lines[1:]
            skip += 1
        given = options.sep or (declared and declared[1])
        self.sep, self.width = find_separator(lines, wanted, given)
        recent = [
            line for line in lines[-_RECENT_LINES:] if line.strip() and not line.startswith("# ")
        ]
        if sum("\0" in line for line in recent) * 2 >= max(len(recent), 1):
            raise BasisfitError(
                f"{title} is not text in UTF-8, UTF-16 or Windows-1252, nor another kind of table. "
                "Save it as CSV, or give encoding= (--encoding)."
            )
        hashed = sum(line.startswith("#") for line in recent)
        self._hashes_are_data = hashed - 1 > _HASHED_SHARE * len(recent)
        self.names_rows = self.sep in " \t" or all(line.startswith('"') for line in recent)
        self.usual_decimal = None if self.sep == ";" else "."
        super().__init__(self._records(lines, skip + 1), wanted, options, title)
        if self.sep != "," and not options.sep and self.width > 1:
            self.notes.insert(0, f"separated by {SEPARATORS.get(self.sep, repr(self.sep))}")
        if self.file.encoding not in ("utf-8", options.encoding):
            self.notes.insert(0, f"{self.file.encoding} text")
        self._range = WHOLE_FILE
        self._given: list[Chunk] = []  # Other files' rows, which are read in place of its own.
        self._lines_before = self.header_lines
        self._least_cells = cache(self._count_least_cells)
        self._is_quoted = cache(self._quotes_words)

    def spelling(self, name: str) -> Spelling:
        return "quoted" if self._is_quoted(self.positions[name]) else "bare"

    def _quotes_words(self, j: int) -> bool:
        lines = self.file.head[self.header_lines - (self.options.skip or 0) :]
        text = "".join(lines).replace('""', '"')
        words = dict.fromkeys(cells[j] for cells in self._sample if cells[j:])
        some = [word for word in words if word.strip() not in ("", *_BARE_MARKERS)][:_QUOTED_WORDS]
        return bool(some) and all(f'"{word}"' in text for word in some)

    def _records(self, lines: Iterable[str], first_line: int) -> list[Record]:
        return list(records_in(lines, first_line, sep=self.sep, width=self.width, title=self.title))

    def read(
        self, numbers: Sequence[int], texts: Sequence[int], decimal: str
    ) -> Iterator[CellRange]:
        starts_with_number = self.layout.shape.usual.startswith("n")
        parser = RowParser(
            self.sep.encode(), self.width, starts_with_number, numbers, texts, decimal
        )
        waiting: list[CellRange] = []
        for piece in self._pieces(parser):
            if waiting and (len(waiting) == CHUNKS_PER_BATCH or piece.types != waiting[0].types):
                yield _joined(waiting)
                waiting = []
            waiting.append(piece)
        yield _joined(waiting)

    def _parsed_chunks(
        self, parser: RowParser, quoted: Sequence[int]
    ) -> Iterator[tuple[Chunk, pl.DataFrame | None]]:
        def parsed(chunk: Chunk) -> tuple[Chunk, pl.DataFrame | None]:
            frame = parser.parse(chunk.text)
            if any(frame is None or frame[str(j)].is_in(_BARE_MARKERS).any() for j in quoted):
                # Parsers drop quotes. Padding, which labels lose later, tells "NA" from NA.
                padded, count = _QUOTED_MARKER.subn(rb'"\1 "', chunk.text)
                if count:
                    return Chunk(padded, chunk.done), parser.parse(padded)
            return chunk, frame

        chunks = self._given or self.file.chunks(self.header_lines, self._range)
        # Rows that are kept whole, as text, take too much memory to be parsed far ahead.
        if self.file.is_large and may_use_threads() and len(parser.texts) < self.width:
            return overlapped(parsed, chunks, _OVERLAPPED_PARSES)
        return map(parsed, chunks)

    def _pieces(self, parser: RowParser) -> Iterator[CellRange]:
        """One for each chunk, and at least one."""
        used = [*parser.numbers, *parser.texts]
        quoted = list(filter(self._is_quoted, parser.texts))
        body = Body(self.layout, self.options, self.title)
        first = self._lines_before + 1
        last: list[Record] = []
        for (chunk, done), frame in self._parsed_chunks(parser, quoted):
            # Without quotes, each line is a row.
            lines = len(frame) if frame is not None and b'"' not in chunk else chunk.count(b"\n")
            if frame is None or len(frame) != lines or body.end or body.last_line < first - 1:
                text = io.StringIO(chunk.decode(errors="replace"), newline=None)
                records = self._records(text, first)
                if any(record.is_comment for record in records):
                    self.note("# comments among the rows skipped")
                rows = self.rows_of(records, body)
                piece = self._piece_of(rows, used)
            else:
                columns = {int(series.name): series for series in frame}
                piece = CellRange(
                    columns, lines, partial(_place, self.title, range(first, first + lines))
                )
                body.last_line = first + lines - 1
                tail = chunk[-_TAIL_BYTES:].decode(errors="replace").split("\n")[:-1][-LAST_ROWS:]
                rows = self._records(tail, first + lines - len(tail))
            first += lines
            last = (last + rows)[-LAST_ROWS:]
            yield replace(piece, columns=self._without_bare_markers(piece, quoted), done=done)
        if self._range.part + 1 == self._range.parts:
            self.refuse_totals(last)
        elif body.end:
            raise BasisfitError(
                f"The table in {self.title} ends at {body.end}, far above the end of the file, "
                "so a cluster cannot split it. Remove the rest."
            )
        if first == self._lines_before + 1:
            yield self._piece_of([], used)

    def _without_bare_markers(
        self, piece: CellRange, quoted: Sequence[int]
    ) -> dict[int, pl.Series]:
        columns = dict(piece.columns)
        for j in quoted:
            if (bare := columns[j].is_in(_BARE_MARKERS).fill_null(False)).any():
                marker = columns[j].filter(bare)[0]
                self.note(f"{marker} without quotes in {self.headings[j]} as missing")
                columns[j] = columns[j].set(bare, None)
        return columns

    def narrow_to(self, rows: Range, *, count_lines: bool = False) -> bool:
        if self.file.can_split:
            self._range = rows
            if count_lines:
                self._lines_before = self.file.lines_before(self.header_lines, rows)
        return self.file.can_split

    def siblings(self, paths: Iterable[str], requests: Requests) -> Siblings | None:
        options = self.options
        skip = options.skip or 0
        used = [(self.positions[name], kind.name == "number") for name, kind in requests]
        template = Template(
            self,
            self.sep,
            preamble=self.file.head[: self.header_lines - skip],
            numbers=[j for j, is_number in used if is_number],
            quoted={j: self._is_quoted(j) for j, is_number in used if not is_number},
        )
        texts = []
        places = []
        size = 0
        lines = range(self.header_lines + 1, CHUNK_BYTES)
        with suppress(BasisfitError):  # The file is then opened by itself.
            for path in paths:
                text = TextFile(Path(path), path, options.encoding, skip).short_text()
                if size > CHUNK_BYTES or not text or not (rows := template.rows_in(text)):
                    break
                texts.append(rows.encode())
                places.append(partial(_place, path, lines))
                size += len(rows)
        if not texts:
            return None
        table = copy(self)
        table.notes = []
        table.options = replace(options, decimal=template.decimal)
        table._decimal = cache(table._find_decimal)
        table._given = [Chunk(b"".join(texts), 1.0)]
        counts = [text.count(b"\n") for text in texts]
        return Siblings(table, places, counts.copy)

    def _count_least_cells(self) -> int:
        """A row may leave out trailing notes, but a missing number could have been any of them."""
        for name, j in reversed(self.positions.items()):
            cells = self.sample(name).str.strip_chars().fill_null("")
            if self.sep == " " or (cells.str.contains(r"^[+-]?[.,]?[0-9]").sum() * 2 > len(cells)):
                return j + 1
        return 1

    def _piece_of(self, records: list[Record], used: Sequence[int]) -> CellRange:
        for record in records:
            cells = record.cells
            if _HASHED_CELL.match(cells[0]) and not self._hashes_are_data:
                raise BasisfitError(
                    f"Line {record.line} of {self.title} starts with #, yet has the cells of a row. Write "
                    "'# ' with a space to skip it, or remove the # to keep it."
                )
            if record.last_line > record.line and self._swallows_rows(cells):
                raise BasisfitError(
                    f"A quote opens at line {record.line} of {self.title} and takes in the "
                    "rows below. Close or remove it."
                )
            if len(cells) != self.width:
                self._check_length(record)
                cells += [""] * (self.width - len(cells))
        columns = {
            j: pl.Series([record.cells[j] for record in records], dtype=pl.String) for j in used
        }
        lines = [record.line for record in records]
        return CellRange(columns, len(lines), partial(_place, self.title, lines))

    def _swallows_rows(self, cells: list[str]) -> bool:
        """Whether nearly every line of a record with a quoted line end is a row of the table."""
        rows = [split(line, self.sep) for line in self.sep.join(cells).split("\n") if line.strip()]
        shapes = shapes_of(rows, self.options)
        whole = sum(len(row) == self.width and self.layout.shape.fits(row) for row in shapes)
        return whole >= _SWALLOWED_SHARE * len(rows)

    def _check_length(self, record: Record) -> None:
        cells = record.cells
        if len(cells) < self._least_cells() or any(map(str.strip, cells[self.width :])):
            raise BasisfitError(
                f"Line {record.line} of {self.title} has {counted(len(cells), 'cell')}, and the table has "
                f"{counted(self.width, 'column')}: {self.sep.join(cells)[:80]!r}. Correct the line, start it "
                "with '# ' to skip it, or give sep= (--sep)."
            )


def _place(title: str, lines: Sequence[int], row: int) -> str:
    return f"line {lines[row]} of {title}"


def _joined(pieces: list[CellRange]) -> CellRange:
    counts = [piece.count for piece in pieces]
    columns = {
        j: pl.concat([each.columns[j] for each in pieces], rechunk=True) for j in pieces[0].columns
    }
    place = in_succession([piece.place for piece in pieces], counts)
    return CellRange(columns, sum(counts), place, pieces[-1].done)
