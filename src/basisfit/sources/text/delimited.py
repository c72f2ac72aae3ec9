"""Delimited text. Polars parses regular chunks; the csv module takes any with oddities."""

import csv
import io
import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from statistics import mode

import numpy as np
import polars as pl

from basisfit.errors import BasisfitError, counted
from basisfit.numerics.threads import may_use_threads, overlapped
from basisfit.sources.cells import is_number
from basisfit.sources.options import MARKERS, ReadOptions
from basisfit.sources.text.chunks import MAX_RECORD_BYTES, TextFile
from basisfit.sources.text.header import Record
from basisfit.sources.text.separator import SEPARATORS, find_separator
from basisfit.sources.text.sheet import Cells, SheetTable

CHUNKS_PER_BATCH = 2


class DelimitedTable(SheetTable):
    def __init__(self, path: Path, title: str, wanted: Sequence[str], options: ReadOptions) -> None:
        self.file, self.title = TextFile(path, title, options.encoding), title
        skip = options.skip or 0
        lines = self.file.head[skip:]
        declared = re.fullmatch(r'"?sep=(.)"?\s*', "".join(lines[:1]))  # As Excel writes it.
        if declared:
            lines, skip = lines[1:], skip + 1
        self.sep = options.sep or (declared[1] if declared else find_separator(lines))
        recent = [line for line in lines[-50:] if line.strip() and not line.startswith("# ")]
        self.width = mode(map(self._cell_count, recent)) if recent else 0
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

    def _records(self, lines: Iterable[str], first: int) -> Iterator[Record]:
        """Those that are not empty."""
        comments: list[Record] = []
        starts, quoted = [first], [False]

        def uncommented() -> Iterator[str]:
            for number, line in enumerate(lines, first):
                if self.sep == " ":
                    line = line.replace("\t", " ").strip() + "\n"
                quoted[0] = (
                    line.strip() == '""' and self.width == 1
                )  # A missing value, not an empty row.
                line = (
                    line.removesuffix("\n").removesuffix("\x1a") + "\n"
                )  # DOS's end-of-file mark.
                if number == starts[0] and self._is_comment(line):
                    cells = line.lstrip("# ").split(None if self.sep == " " else self.sep)
                    comments.append(
                        Record(number, number, [cell.strip().strip('"') for cell in cells], True)
                    )
                    line = "\n"
                yield line

        csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD_BYTES))
        reader = csv.reader(uncommented(), delimiter=self.sep, skipinitialspace=True)
        try:
            for cells in reader:
                last = first + reader.line_num - 1
                if comments:
                    yield comments.pop()
                elif quoted[0] or any(map(str.strip, cells)):
                    yield Record(starts[0], last, cells)
                starts[0] = last + 1
        except csv.Error as error:
            raise BasisfitError(
                f"Cannot read line {starts[0]:,} of {self.title}: {error}. Check its quotes."
            ) from None

    def _cell_count(self, line: str) -> int:
        return len(re.sub(r'"[^"]*"', "text", line).split(None if self.sep == " " else self.sep))

    def _is_comment(self, line: str) -> bool:
        """A row may start with #N/A or #12, and a header with #, but then it has a row's cells."""
        line = line.lstrip(" ")
        if not line.startswith("#"):
            return False
        return (
            line.startswith("# ")
            or self._cell_count(line) != self.width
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
        first, chunk = self._lines_before + 1, b""

        def parsed(piece: tuple[bytes, float]) -> tuple[bytes, float, pl.DataFrame | None]:
            return *piece, self._parse(piece[0], numbers, texts, decimal)

        # Polars starts each parse on one core, so a second parse fills the gaps.
        pieces, large = (
            self.file.chunks(self.header_lines, *self._range),
            self.file.is_large and may_use_threads(),
        )
        for chunk, done, frame in overlapped(parsed, pieces, 2) if large else map(parsed, pieces):
            # Without quotes, each line is a row.
            lines = len(frame) if frame is not None and b'"' not in chunk else chunk.count(b"\n")
            if frame is None or len(frame) != lines:
                cells = self._read_slowly(chunk, first, [*numbers, *texts])
            else:
                columns = {int(series.name): series for series in frame}
                cells = Cells(columns, lines, partial(self._place, range(first, first + lines)))
            first += lines
            yield replace(cells, done=done)
        if self._range[0] + 1 == self._range[1]:
            tail = chunk[-8192:].decode(errors="replace").split("\n")[:-1][-10:]
            self.check_last_rows(
                [r for r in self._records(tail, first - len(tail)) if not r.is_comment]
            )
        if not chunk:
            yield self._read_slowly(b"", first, [*numbers, *texts])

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
        read = partial(
            pl.read_csv,
            chunk,
            has_header=False,
            separator=self.sep,
            encoding="utf8-lossy",
            columns=used,
            raise_if_empty=False,
        )
        typed = {str(j): pl.Float64 if j in set(numbers) else pl.String for j in range(self.width)}
        attempts = [partial(read, schema=dict.fromkeys(typed, pl.String))]
        if numbers and (decimal == "." or (sep != b"," and b"." not in chunk)):
            parsed = partial(read, schema=typed, decimal_comma=decimal == ",")
            # Markers slow the parser, and in a column of text NA is a level.
            attempts[:0] = (
                [parsed] if texts else [parsed, partial(parsed, null_values=list(MARKERS))]
            )
        for attempt in attempts:
            try:
                frame = attempt()
            except pl.exceptions.PolarsError:
                continue
            return frame if self._is_regular(chunk, frame) else None
        return None

    def _is_regular(self, chunk: bytes, frame: pl.DataFrame) -> bool:
        """Polars pads short rows with nulls, and notices long ones only if it reads every column."""
        sep = self.sep.encode()
        if b'"' in chunk and sep != b" " and re.search(re.escape(sep) + rb' +"', chunk):
            return False
        empty = (
            pl.all().is_null()
            if pl.String not in frame.dtypes
            else pl.all().cast(pl.String).str.strip_chars().fill_null("") == ""
        )
        may_be_empty = all(series.null_count() or series.dtype == pl.String for series in frame)
        if (
            may_be_empty
            and frame.select(pl.all_horizontal(empty).any()).item()
            and re.search(rb'(?m)^[ \t\r"' + re.escape(sep) + rb"]*\n", chunk)
        ):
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

    def _read_slowly(self, chunk: bytes, first: int, used: Sequence[int]) -> Cells:
        lines = io.StringIO(chunk.decode(errors="replace"), newline=None)
        records = list(self._records(lines, first))
        if any(record.is_comment for record in records):
            self.note("# comments among the rows skipped")
        records = [record for record in records if not record.is_comment]
        for record in records:
            cells = record.cells
            if re.match(r" *#(?![A-Z/0]+[!?]|N/A)", cells[0]) and not self._hashes_are_data:
                raise BasisfitError(
                    f"Line {record.line} of {self.title} starts with #, yet has the cells of a row. Write "
                    "'# ' with a space to skip it, or remove the # to keep it."
                )
            if record.last_line > record.line and _swallows_rows(cells, self.sep, self.width):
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

    def _check_length(self, record: Record) -> None:
        cells = record.cells
        if len(cells) < self._least_cells() or any(map(str.strip, cells[self.width :])):
            raise BasisfitError(
                f"Line {record.line} of {self.title} has {counted(len(cells), 'cell')}, and the table has "
                f"{counted(self.width, 'column')}: {self.sep.join(cells)[:80]!r}. Correct the line, start it "
                "with '# ' to skip it, or give sep= (--sep)."
            )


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


def _swallows_rows(cells: list[str], sep: str, width: int) -> bool:
    """Whether the later lines of a quoted cell look like rows of the table."""
    later = [line for cell in cells for line in cell.split("\n")[1:]]
    rows = (line.split(sep) for line in later if line.count(sep) == width - 1)
    return any(is_number(cell.strip().replace(",", ".")) for row in rows for cell in row)


def _single_spaced(chunk: bytes) -> bytes:
    """Runs of spaces as one, and none at the ends of lines. Quoted text is left to the slow way."""
    if b'"' in chunk:
        return chunk
    codes = np.frombuffer(chunk.replace(b"\t", b" ").replace(b"\r", b" "), np.uint8)
    codes = codes[(codes != 32) | (np.roll(codes, -1) > 32)]
    return codes[(codes != 32) | (np.roll(codes, 1) != 10)].tobytes()
