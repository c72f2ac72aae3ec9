"""One sheet of a workbook. Its cells go through the same rules as those of a text file."""

import datetime
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple
from xml.etree.ElementTree import ParseError

import polars as pl

from basisfit.errors import BasisfitError, listing
from basisfit.io.columns import Kind
from basisfit.io.options import ReadOptions
from basisfit.io.table import Batch, Requests, loosely
from basisfit.io.text.shapes import Record
from basisfit.io.text.sheet import CellRange, SheetTable
from basisfit.io.text.totals import LAST_ROWS, TOTAL
from basisfit.io.text.workbook_xml import Markup, markup_of

if TYPE_CHECKING:
    from python_calamine import CalamineWorkbook

_SAMPLE_ROWS = 5000
_SEARCHED_ROWS = 300  # Of each sheet, for the names in the formula.
_NOT_CALCULATED = "a formula with no value"


class _Sheet(NamedTuple):
    name: str
    records: list[Record]
    merged_lines: set[int]  # Where a cell that is merged down several rows starts.


class WorkbookTable(SheetTable):
    format_name = "a workbook"
    layout_options = ("header", "skip", "sheet")

    def __init__(self, path: Path, title: str, wanted: Sequence[str], options: ReadOptions) -> None:
        from python_calamine import CalamineError, CalamineWorkbook

        options = replace(options, decimal=options.decimal or ".")  # Typed numbers leave no doubt.
        try:
            markup = markup_of(path, title)
            with path.open("rb") as file:
                book = CalamineWorkbook.from_filelike(file)
            name, records, merged_lines = _chosen_sheet(book, markup, title, wanted, options)
        except (CalamineError, zipfile.BadZipFile, zlib.error, ParseError, KeyError) as error:
            raise BasisfitError(
                f"Cannot read {title} as a workbook: {error}. Check that it is whole."
            ) from None
        super().__init__(records[:_SAMPLE_ROWS], wanted, options, f"sheet {name!r} of {title}")
        self._rows = self.rows_of(records)
        labelled = [row for row in self._rows if row.line in merged_lines]
        self.refuse_totals(labelled[-LAST_ROWS:] + self._rows[-LAST_ROWS:])
        self._uncalculated = {
            j: row.line
            for row in reversed(self._rows)
            if _NOT_CALCULATED in row.cells
            for j, cell in enumerate(row.cells)
            if cell == _NOT_CALCULATED
        }
        if len(book.sheet_names) > 1 and options.sheet is None:
            self.notes.insert(0, f"sheet {name!r}")

    def _check_calculated(self, name: str) -> None:
        if line := self._uncalculated.get(self.positions[name]):
            raise BasisfitError(
                f"The column {name!r} has {_NOT_CALCULATED} at row {line} of {self.title}. "
                "Open the workbook, recalculate it (Ctrl+Shift+F9 in LibreOffice) and save it."
            )

    def kind(self, name: str, *, numeric: bool = False, usual: str | None = None) -> Kind:
        self._check_calculated(name)
        return super().kind(name, numeric=numeric, usual=usual)

    def batches(self, requests: Requests, *, whole: bool = False) -> Iterator[Batch]:
        for name, _ in requests:
            self._check_calculated(name)
        return super().batches(requests, whole=whole)

    def read(
        self, numbers: Sequence[int], texts: Sequence[int], decimal: str
    ) -> Iterator[CellRange]:
        columns = {
            j: pl.Series([row.cells[j] for row in self._rows], dtype=pl.String)
            for j in (*numbers, *texts)
        }
        lines = [row.line for row in self._rows]
        title = self.title
        yield CellRange(columns, len(lines), lambda row: f"row {lines[row]} of {title}")


def _chosen_sheet(
    book: "CalamineWorkbook",
    markup: dict[str, Markup],
    title: str,
    wanted: Sequence[str],
    options: ReadOptions,
) -> _Sheet:
    """The one asked for; else the first that has the wanted columns; else the first with a table."""
    if options.sheet is not None:
        names = [_sheet_called(str(options.sheet), book.sheet_names, title)]
    else:
        sheets = sorted(book.sheets_metadata, key=lambda each: "Hidden" in str(each.visible))
        names = [sheet.name for sheet in sheets]
    keys = set(map(loosely, wanted))
    best = _Sheet("", [], set())
    best_merit = (-1, False)
    for name in names:
        sheet = _read_sheet(book, name, markup.get(name, Markup()), options)
        top = [record.cells for record in sheet.records[:_SEARCHED_ROWS]]
        found = len(keys & {loosely(cell) for cells in top for cell in cells})
        has_numbers = any(cell[-1:].isdigit() for cells in top[1:] for cell in cells)
        if (found, has_numbers) > best_merit:
            best = sheet
            best_merit = (found, has_numbers)
        if best_merit == (len(keys), True):
            break
    return best


def _sheet_called(asked: str, names: list[str], title: str) -> str:
    """By its name, a name like it, or its number from 1."""
    matches = [name for name in names if name == asked]
    matches += [name for name in names if loosely(name) == loosely(asked)]
    if asked.isdecimal():
        matches += names[int(asked) - 1 : int(asked)]
    if not matches:
        raise BasisfitError(
            f"{title} has no sheet {asked!r}. Give one of {listing(names)}, or its number from 1."
        )
    return matches[0]


def _read_sheet(
    book: "CalamineWorkbook", name: str, markup: Markup, options: ReadOptions
) -> _Sheet:
    sheet = book.get_sheet_by_name(name, load_merged_cells=markup.merged is None)
    rows: list[list[Any]] = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    for line, column in markup.uncalculated:
        if line < len(rows) and column < len(rows[line]):
            rows[line][column] = _NOT_CALCULATED
    ranges = sheet.merged_cell_ranges if markup.merged is None else markup.merged
    merged = [
        (top, bottom, left, rows[top][left])
        for (top, left), (bottom, right) in ranges
        if top < min(bottom, len(rows)) and left == right < len(rows[top])
    ]
    uses = Counter(str(label) for *_, label in merged)
    for top, bottom, left, label in merged:
        # A label beside its rows is each row's. Copies of "Average" would pass for a level.
        if uses[str(label)] > 1 or not TOTAL.fullmatch(str(label).strip()):
            for row in rows[top + 1 : bottom + 1]:
                row[left] = label
    records = _records(rows, options.skip or 0, options.decimal or ".")
    return _Sheet(name, list(records), {top + 1 for top, *_ in merged})


def _records(rows: list[list[object]], skip: int, decimal: str) -> Iterator[Record]:
    for line, row in enumerate(rows[skip:], start=skip + 1):
        cells = [_text(value, decimal) for value in row]
        if any(map(str.strip, cells)):
            is_comment = cells[0].startswith("#") and len(cells) > 1 and not any(cells[1:])
            yield Record(line, line, cells, is_comment)


def _text(value: object, decimal: str) -> str:
    if isinstance(value, datetime.timedelta):
        value = value / datetime.timedelta(days=1)
    if isinstance(value, float):
        return repr(value).removesuffix(".0").replace(".", decimal)
    return str(getattr(value, "value", value))  # An error cell holds its text, such as #DIV/0!.
