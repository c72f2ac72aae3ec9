"""One sheet of a workbook. Its cells go through the same rules as those of a text file."""

import datetime
import re
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from basisfit.errors import BasisfitError, listing
from basisfit.sources.options import ReadOptions
from basisfit.sources.table import loosely
from basisfit.sources.text.header import Record
from basisfit.sources.text.sheet import Cells, SheetTable

MAX_CELLS = 50_000_000
_MAX_UNPACKED_BYTES = 2 << 30
_SAMPLE_ROWS = 5000
_NOT_CALCULATED = "a formula with no value: open and save the workbook"


class WorkbookTable(SheetTable):
    def __init__(self, path: Path, title: str, wanted: Sequence[str], options: ReadOptions) -> None:
        from python_calamine import CalamineError, CalamineWorkbook

        options = replace(options, decimal=options.decimal or ".")  # Typed numbers leave no doubt.
        try:
            _check_size(path, title)
            with path.open("rb") as file:
                book = CalamineWorkbook.from_filelike(file)
            name, records = _chosen_sheet(book, path, title, wanted, options)
        except (CalamineError, zipfile.BadZipFile) as error:
            raise BasisfitError(
                f"Cannot read {title} as a workbook: {error}. Check that it is whole."
            ) from None
        super().__init__(records[:_SAMPLE_ROWS], wanted, options, f"sheet {name!r} of {title}")
        self._rows = [r for r in records if r.line > self.header_lines and not r.is_comment]
        self.check_last_rows(self._rows[-10:])
        if len(book.sheet_names) > 1 and options.sheet is None:
            self.notes.insert(0, f"sheet {name!r}")

    def read(self, numbers: Sequence[int], texts: Sequence[int], decimal: str) -> Iterator[Cells]:
        columns = {
            j: pl.Series([row.cells[j] for row in self._rows], dtype=pl.String)
            for j in (*numbers, *texts)
        }
        yield Cells(
            columns, len(self._rows), lambda row: f"row {self._rows[row].line} of {self.title}"
        )


def _check_size(path: Path, title: str) -> None:
    """A sheet is read whole, empty cells too."""
    if not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as archive:
        too_large = sum(part.file_size for part in archive.infolist()) > _MAX_UNPACKED_BYTES
        for name in (name for name in archive.namelist() if name.startswith("xl/worksheets/")):
            with archive.open(name) as part:
                corner = re.search(
                    rb'<dimension ref="[A-Z0-9]+:([A-Z]{1,3})([0-9]{1,8})"', part.read(4096)
                )
            if corner:
                too_large |= _column_number(corner[1]) * int(corner[2]) > MAX_CELLS
    if too_large:
        raise BasisfitError(
            f"{title} is past the limit for a workbook, {MAX_CELLS:,} cells in a sheet's used range "
            "and 2 GB unpacked. Save the sheet as CSV."
        )


def _chosen_sheet(
    book: Any, path: Path, title: str, wanted: Sequence[str], options: ReadOptions
) -> tuple[str, list[Record]]:
    """The one asked for; else the first that has the wanted columns; else the first with a table."""
    names, asked = book.sheet_names, options.sheet
    hidden = {
        sheet.name for sheet in book.sheets_metadata if not str(sheet.visible).endswith(".Visible")
    }
    if asked is not None:
        matches = [name for name in names if name == str(asked)] or [
            n for n in names if loosely(n) == loosely(str(asked))
        ]
        if not matches and str(asked).isdecimal():
            matches = names[int(asked) - 1 : int(asked)]
        if not matches:
            raise BasisfitError(
                f"{title} has no sheet {asked!r}. Give one of {listing(names)}, or its number from 1."
            )
        names = matches[:1]
    best, keys = ((-1, False), "", list[Record]()), set(map(loosely, wanted))
    for name in sorted(names, key=hidden.__contains__):
        sheet = book.get_sheet_by_name(name, load_merged_cells=True)
        rows = sheet.to_python(skip_empty_area=False, preserve_errors=True)
        for (top, left), (bottom, right) in sheet.merged_cell_ranges:
            for row in (
                rows[top + 1 : bottom + 1] if left == right else ()
            ):  # A label beside its rows.
                row[left : left + 1] = rows[top][left : left + 1]
        for line, column in _never_calculated(path, book.sheet_names.index(name)):
            if line < len(rows) and column < len(rows[line]):
                rows[line][column] = _NOT_CALCULATED
        records = _records(rows, options.skip or 0, options.decimal or ".")
        found = len(keys & {loosely(cell) for record in records[:300] for cell in record.cells})
        has_numbers = any(cell[-1:].isdigit() for record in records[1:300] for cell in record.cells)
        if (found, has_numbers) > best[0]:
            best = (found, has_numbers), name, records
        if found == len(keys) and has_numbers:
            break
    return best[1:]


def _column_number(letters: bytes) -> int:
    return sum((letter - 64) * 26**place for place, letter in enumerate(reversed(letters)))


def _never_calculated(path: Path, sheet: int) -> list[tuple[int, int]]:
    """Programs that only write workbooks give every formula the value 0, or none."""
    part = f"xl/worksheets/sheet{sheet + 1}.xml"
    if not zipfile.is_zipfile(path):
        return []
    with zipfile.ZipFile(path) as archive:
        names = archive.namelist()
        if (
            part not in names
            or "xl/workbook.xml" not in names
            or b'fullCalcOnLoad="1"' not in archive.read("xl/workbook.xml")
        ):
            return []
        formulas = re.findall(
            rb'<c r="([A-Z]{1,3})(\d+)"[^>]*><f[^<]*</f>(?:<v>([^<]*))?', archive.read(part)
        )
    if any(value not in (b"", b"0") for *_, value in formulas):
        return []
    return [(int(line) - 1, _column_number(letters) - 1) for letters, line, _ in formulas]


def _records(rows: list[list[Any]], skip: int, decimal: str) -> list[Record]:
    texts = [
        (line, [_text(cell, decimal) for cell in row])
        for line, row in enumerate(rows[skip:], start=skip + 1)
    ]
    return [
        Record(
            line, line, cells, cells[0].startswith("#") and not any(cells[1:]) and len(cells) > 1
        )
        for line, cells in texts
        if any(map(str.strip, cells))
    ]


def _text(value: Any, decimal: str) -> str:
    if isinstance(value, datetime.timedelta):
        value = value / datetime.timedelta(days=1)
    if isinstance(value, float):
        return repr(value).removesuffix(".0").replace(".", decimal)
    return str(getattr(value, "value", value))  # An error cell holds its text, such as #DIV/0!.
