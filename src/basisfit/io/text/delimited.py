"""Delimited text. Polars parses whole rows; a chunk with anything else is taken record by record."""

import csv
import io
import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np
import polars as pl

from basisfit.errors import BasisfitError, counted
from basisfit.io.options import MARKERS, ReadOptions
from basisfit.io.table import Spelling
from basisfit.io.text.chunks import MAX_RECORD_BYTES, TextFile
from basisfit.io.text.layout import Body, Record, shapes_of
from basisfit.io.text.separator import SEPARATORS, find_separator, split
from basisfit.io.text.sheet import Cells, SheetTable
from basisfit.numerics.threads import may_use_threads, overlapped

CHUNKS_PER_BATCH = 2
_BARE_MARKERS = ["NA", "NULL"]  # As R and databases write them among quoted words.
_QUOTED_MARKER = re.compile(rb'"(NA|NULL)"(?<!""NA")(?<!""NULL")(?!")')


class DelimitedTable(SheetTable):
    def __init__(self, path: Path, title: str, wanted: Sequence[str], options: ReadOptions) -> None:
        skip = options.skip or 0
        self.title = title
        self.file = TextFile(path, title, options.encoding, skip)
        lines = self.file.head
        declared = re.fullmatch(r'"?sep=(.)"?\s*', "".join(lines[:1]))  # As Excel writes it.
        if declared:
            lines, skip = lines[1:], skip + 1
        self.sep, self.width = find_separator(
            lines, wanted, options.sep or (declared and declared[1])
        )
        recent = [line for line in lines[-50:] if line.strip() and not line.startswith("# ")]
        if sum("\0" in line for line in recent) * 2 >= max(len(recent), 1):
            raise BasisfitError(
                f"{title} is not text in UTF-8, UTF-16 or Windows-1252, nor another kind of table. "
                "Save it as CSV, or give encoding= (--encoding)."
            )
        self._hashes_are_data = sum(line.startswith("#") for line in recent) * 5 > len(recent) + 5
        self.names_rows = self.sep in " \t" or all(line.startswith('"') for line in recent)
        self.usual_decimal = None if self.sep == ";" else "."
        super().__init__(list(self._records(lines, skip + 1)), wanted, options, title)
        if self.sep != "," and not options.sep and self.width > 1:
            self.notes.insert(0, f"separated by {SEPARATORS.get(self.sep, repr(self.sep))}")
        if self.file.encoding not in ("utf-8", options.encoding):
            self.notes.insert(0, f"{self.file.encoding} text")
        self._range, self._lines_before = (0, 1), self.header_lines
        self._least_cells = cache(self._count_least_cells)
        self._has_markers = False
        self._is_quoted = cache(self._quotes_words)

    def spelling(self, name: str) -> Spelling:
        return "quoted" if self._is_quoted(self.positions[name]) else "bare"

    def _quotes_words(self, j: int) -> bool:
        lines = self.file.head[self.header_lines - (self.options.skip or 0) :]
        text = "".join(lines).replace('""', '"')
        words = dict.fromkeys(cells[j] for cells in self._sample if cells[j:])
        some = [word for word in words if word.strip() not in ("", *_BARE_MARKERS)][:20]
        return bool(some) and all(f'"{word}"' in text for word in some)

    def _records(self, lines: Iterable[str], first: int) -> Iterator[Record]:
        """Those that are not empty."""
        comments: list[Record] = []
        start, line = first, ""

        def uncommented() -> Iterator[str]:
            nonlocal line
            for number, line in enumerate(lines, first):
                line = line.removesuffix("\n").removesuffix("\x1a")  # DOS's end-of-file mark.
                if self.sep == " ":
                    line = line.replace("\t", " ").strip()
                if number == start and self._is_comment(line):
                    cells = line.lstrip("# ").split(None if self.sep == " " else self.sep)
                    comments.append(Record(start, start, [c.strip(' "') for c in cells], True))
                    line = ""
                yield line + "\n"

        csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD_BYTES))
        reader = csv.reader(uncommented(), delimiter=self.sep, skipinitialspace=True)
        try:
            for cells in reader:
                last = first + reader.line_num - 1
                if comments:
                    yield comments.pop()
                elif any(map(str.strip, cells)) or (self.width == 1 and line.strip() == '""'):
                    yield Record(start, last, cells)
                start = last + 1
        except csv.Error as error:
            raise BasisfitError(
                f"Cannot read line {start:,} of {self.title}: {error}. Check its quotes."
            ) from None

    def _is_comment(self, line: str) -> bool:
        """A row may start with #N/A or #12, and a header with #, but then it has a row's cells."""
        line = line.lstrip(" ")
        if not line.startswith("#"):
            return False
        return (
            line.startswith("# ")
            or len(split(line, self.sep)) != self.width
            or (self.width == 1 and line[1:4] != "N/A")
        )

    def read(self, numbers: Sequence[int], texts: Sequence[int], decimal: str) -> Iterator[Cells]:
        waiting: list[Cells] = []
        for cells in self._read_chunks(numbers, texts, decimal):
            if waiting and (
                len(waiting) == CHUNKS_PER_BATCH or _types(cells) != _types(waiting[0])
            ):
                yield _joined(waiting)
                waiting = []
            waiting.append(cells)
        yield _joined(waiting)

    def _read_chunks(
        self, numbers: Sequence[int], texts: Sequence[int], decimal: str
    ) -> Iterator[Cells]:
        used = [*numbers, *texts]
        quoted = list(filter(self._is_quoted, texts))
        body = Body(self.layout, self.options, self.title)
        first = self._lines_before + 1
        last: list[Record] = []

        def parsed(piece: tuple[bytes, float]) -> tuple[bytes, float, pl.DataFrame | None]:
            chunk, done = piece
            frame = self._parse(chunk, numbers, texts, decimal)
            if any(frame is None or frame[str(j)].is_in(_BARE_MARKERS).any() for j in quoted):
                # Parsers drop quotes. Padding, which labels lose later, tells "NA" from NA.
                chunk, count = _QUOTED_MARKER.subn(rb'"\1 "', chunk)
                frame = self._parse(chunk, numbers, texts, decimal) if count else frame
            return chunk, done, frame

        # Polars starts each parse on one core, so a second parse fills the gaps.
        pieces = self.file.chunks(self.header_lines, *self._range)
        large = self.file.is_large and may_use_threads()
        for chunk, done, frame in overlapped(parsed, pieces, 2) if large else map(parsed, pieces):
            # Without quotes, each line is a row.
            lines = len(frame) if frame is not None and b'"' not in chunk else chunk.count(b"\n")
            if frame is None or len(frame) != lines or body.end or body.last_line < first - 1:
                text = io.StringIO(chunk.decode(errors="replace"), newline=None)
                records = list(self._records(text, first))
                if any(record.is_comment for record in records):
                    self.note("# comments among the rows skipped")
                rows = self.rows_of(records, body)
                cells = self._cells_of(rows, used)
            else:
                columns = {int(series.name): series for series in frame}
                cells = Cells(columns, lines, partial(self._place, range(first, first + lines)))
                body.last_line = first + lines - 1
                tail = chunk[-8192:].decode(errors="replace").split("\n")[:-1][-10:]
                rows = list(self._records(tail, first + lines - len(tail)))
            first += lines
            last = (last + rows)[-10:]
            yield replace(cells, columns=self._without_bare_markers(cells, quoted), done=done)
        if self._range[0] + 1 == self._range[1]:
            self.check_last_rows(last)
        elif body.end:
            raise BasisfitError(
                f"The table in {self.title} ends at {body.end}, far above the end of the file, "
                "so a cluster cannot split it. Remove the rest."
            )
        if first == self._lines_before + 1:
            yield self._cells_of([], used)

    def _without_bare_markers(self, cells: Cells, quoted: Sequence[int]) -> dict[int, pl.Series]:
        columns = dict(cells.columns)
        for j in quoted:
            if (bare := columns[j].is_in(_BARE_MARKERS).fill_null(False)).any():
                self.note(
                    f"{columns[j].filter(bare)[0]} without quotes in {self.headings[j]} as missing"
                )
                columns[j] = columns[j].set(bare, None)
        return columns

    def narrow_to(self, part: int, parts: int, *, count_lines: bool = False) -> bool:
        if self.file.can_split:
            self._range = part, parts
            if count_lines:
                self._lines_before = self.file.lines_before(
                    self.file.edge(self.header_lines, part, parts)
                )
        return self.file.can_split

    def _place(self, lines: Sequence[int], row: int) -> str:
        return f"line {lines[row]} of {self.title}"

    def _parse(
        self, chunk: bytes, numbers: Sequence[int], texts: Sequence[int], decimal: str
    ) -> pl.DataFrame | None:
        """None unless each line is one whole row."""
        sep, used = self.sep.encode(), sorted([*numbers, *texts])
        if sep == b" ":
            chunk = _single_spaced(chunk)
        if (
            not used
            or b"\x1a" in chunk[-3:]
            or (b"#" in chunk and re.search(rb"(?m)^ *#(?!N/A)", chunk))
        ):
            return None
        typed = numbers and (decimal == "." or (sep != b"," and b"." not in chunk))
        # Markers slow the parser, so they wait until a chunk fails; and among words NA may be a level.
        marked = self._has_markers and not texts
        for floats in (set(numbers), set()) if typed else (set[int](),):
            try:
                frame = pl.read_csv(
                    chunk,
                    has_header=False,
                    separator=self.sep,
                    encoding="utf8-lossy",
                    columns=used,
                    schema={
                        str(j): pl.Float64 if j in floats else pl.String for j in range(self.width)
                    },
                    decimal_comma=bool(floats) and decimal == ",",
                    null_values=list(MARKERS) if floats and marked else None,
                    raise_if_empty=False,
                )
            except (pl.exceptions.PolarsError, OSError):  # It takes a leading x^ for compression.
                self._has_markers = True
                continue
            return frame if self._is_regular(chunk, frame) else None
        return None

    def _is_regular(self, chunk: bytes, frame: pl.DataFrame) -> bool:
        """Polars pads short rows with nulls, and notices long ones only if it reads every column."""
        sep = self.sep.encode()
        if b'"' in chunk and sep != b" " and re.search(re.escape(sep) + rb' +"', chunk):
            return False
        # An empty row, or words alone where there should be a number, leaves the other cells blank.
        lone = self.layout.shape.numeric[:1] == [0] and self.width > 1
        others = [s for s in frame if not (lone and s.name == "0" and s.dtype == pl.String)]
        words = rb"(?:[^\n%s0-9][^\n%s]*)?" % (re.escape(sep), re.escape(sep)) * lone
        blank = rb'\n%s[ \t\r"%s]*\n' % (words, re.escape(sep))
        if all(map(_has_blank, others)) and re.search(blank, b"\n" + chunk):
            return False
        if frame.width == self.width and not frame[:, -1].null_count():
            return True
        outline = chunk.translate(None, bytes(set(range(256)) - set(sep + b'"\n')))
        if b'"' in outline:
            outline = re.sub(rb'"[^"\n]*"', b"", outline.replace(b'""', b""))
        return outline == (sep * (self.width - 1) + b"\n") * len(frame)

    def _count_least_cells(self) -> int:
        """A row may leave out trailing notes, but a missing number could have been any of them."""
        for name, j in reversed(self.positions.items()):
            cells = self.sample(name).str.strip_chars().fill_null("")
            if self.sep == " " or (cells.str.contains(r"^[+-]?[.,]?[0-9]").sum() * 2 > len(cells)):
                return j + 1
        return 1

    def _cells_of(self, records: list[Record], used: Sequence[int]) -> Cells:
        for record in records:
            cells = record.cells
            if re.match(r" *#(?![A-Z/0]+[!?]|N/A)", cells[0]) and not self._hashes_are_data:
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
        return Cells(
            columns, len(records), partial(self._place, [record.line for record in records])
        )

    def _swallows_rows(self, cells: list[str]) -> bool:
        """Whether nearly every line of a record with a quoted line end is a row of the table."""
        rows = [split(line, self.sep) for line in self.sep.join(cells).split("\n") if line.strip()]
        shapes = shapes_of(rows, self.options)
        whole = sum(len(row) == self.width and self.layout.shape.fits(row) for row in shapes)
        return whole >= 0.9 * len(rows)

    def _check_length(self, record: Record) -> None:
        cells = record.cells
        if len(cells) < self._least_cells() or any(map(str.strip, cells[self.width :])):
            raise BasisfitError(
                f"Line {record.line} of {self.title} has {counted(len(cells), 'cell')}, and the table has "
                f"{counted(self.width, 'column')}: {self.sep.join(cells)[:80]!r}. Correct the line, start it "
                "with '# ' to skip it, or give sep= (--sep)."
            )


def _has_blank(series: pl.Series) -> bool:
    return series.has_nulls() or (series.dtype == pl.String and "" in series.str.strip_chars())


def _types(cells: Cells) -> dict[int, object]:
    return {j: series.dtype for j, series in cells.columns.items()}


def _joined(parts: list[Cells]) -> Cells:
    starts, places = (
        np.cumsum([0, *(part.count for part in parts)]).tolist(),
        [part.place for part in parts],
    )

    def place(row: int) -> str:
        part = bisect_right(starts, row) - 1
        return places[part](row - starts[part])

    columns = {
        j: pl.concat([part.columns[j] for part in parts], rechunk=True) for j in parts[0].columns
    }
    return Cells(columns, starts[-1], place, parts[-1].done)


def _single_spaced(chunk: bytes) -> bytes:
    """Runs of spaces as one, and none at the ends of lines. Quoted text is left to the slow way."""
    if b'"' in chunk:
        return chunk
    codes = np.frombuffer(chunk.replace(b"\t", b" ").replace(b"\r", b" "), np.uint8)
    codes = codes[(codes != 32) | (np.roll(codes, -1) > 32)]
    return codes[(codes != 32) | (np.roll(codes, 1) != 10)].tobytes()
