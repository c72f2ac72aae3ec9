"""What Calamine does not tell of a workbook: its size, and which formulas were never calculated."""

import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from xml.etree import ElementTree
from zipfile import ZipFile, is_zipfile

from basisfit.errors import BasisfitError

MAX_CELLS = 50_000_000
_MAX_UNPACKED_BYTES = 2 << 30
_CORNER_BYTES = 4096  # A sheet states its last cell near its start.
_CORNER = re.compile(rb'dimension ref="[A-Z0-9]+:([A-Z]{1,3})([0-9]{1,8})"')
_FORMULA = re.compile(
    rb'\br="([A-Z]{1,3})(\d+)"([^>]*)>\s*<(?:\w+:)?f\b[^>]*?(?:/>|>[^<]*</[\w:]+>)'
    rb"\s*(?:<(?:\w+:)?v>([^<]*))?"
)
_ASKS_TO_CALCULATE = re.compile(rb'fullCalcOnLoad="(?:1|true)"|calcOnSave="(?:0|false)"')
_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"

Address = tuple[int, int]  # A row and a column, from 0.


@dataclass
class Markup:
    uncalculated: list[Address] = field(default_factory=list)
    merged: list[tuple[Address, Address]] | None = None  # None where Calamine gives them.


def markup_of(path: Path, title: str) -> dict[str, Markup]:
    """For each sheet. A sheet is read whole, empty cells too, so one that is too large is refused."""
    if not is_zipfile(path):
        return {}
    with ZipFile(path) as archive:
        names = archive.namelist()
        _check_size(title, unpacked=sum(part.file_size for part in archive.infolist()))
        if "content.xml" in names:
            return _of_ods(archive, title)
        return _of_xlsx(archive, title) if "xl/workbook.xml" in names else {}


def _check_size(title: str, *, cells: int = 0, unpacked: int = 0) -> None:
    if cells > MAX_CELLS or unpacked > _MAX_UNPACKED_BYTES:
        raise BasisfitError(
            f"{title} is past the limit for a workbook, {MAX_CELLS:,} cells in a sheet's used range "
            "and 2 GB unpacked. Save the sheet as CSV."
        )


def _of_xlsx(archive: ZipFile, title: str) -> dict[str, Markup]:
    book = archive.read("xl/workbook.xml")
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    parts = {link.get("Id"): PurePosixPath("/xl", link.get("Target", "")) for link in links}
    sheets = {}
    for sheet in ElementTree.fromstring(book).iterfind(".//{*}sheet"):
        link = next((value for key, value in sheet.items() if key.endswith("}id")), None)
        if (part := str(parts.get(link))[1:]) not in archive.namelist():
            continue
        xml = archive.read(part)
        if corner := _CORNER.search(xml, 0, _CORNER_BYTES):
            _check_size(title, cells=_column_number(corner[1]) * int(corner[2]))
        placeholders = _ASKS_TO_CALCULATE.search(book) is not None
        sheets[sheet.get("name", "")] = Markup(_uncalculated(xml, placeholders=placeholders))
    return sheets


def _uncalculated(xml: bytes, *, placeholders: bool) -> list[Address]:
    """Programs that only write workbooks give a formula no value, or the placeholder 0.

    A program that gave values to most of a column's formulas meant its zeros too.
    """
    formulas = _FORMULA.findall(xml) if b"f>" in xml else []
    counts = Counter(letters for letters, *_ in formulas)
    zeros = Counter(letters for letters, *_, value in formulas if value == b"0")
    return [
        (int(line) - 1, _column_number(letters) - 1)
        for letters, line, attributes, value in formulas
        if (not value and b't="str"' not in attributes)
        or (value == b"0" and placeholders and 2 * zeros[letters] >= counts[letters])
    ]


def _column_number(letters: bytes) -> int:
    """From 1, for A."""
    digits = (letter - ord("A") + 1 for letter in reversed(letters))
    return sum(digit * 26**place for place, digit in enumerate(digits))


def _of_ods(archive: ZipFile, title: str) -> dict[str, Markup]:
    """Rows and cells have no address here, only a count of repeats."""
    sheets = {}
    uncalculated: list[Address] = []
    merged: list[tuple[Address, Address]] = []
    row = width = 0
    with archive.open("content.xml") as content:
        for _, element in ElementTree.iterparse(content):
            if element.tag == _TABLE + "table":
                sheets[element.get(_TABLE + "name", "")] = Markup(uncalculated, merged)
                uncalculated = []
                merged = []
                row = width = 0
            elif element.tag == _TABLE + "table-row":
                column = 0
                next_row = row + _count(element, "rows-repeated")
                for cell in element:
                    start = row, column
                    if (height := _count(cell, "rows-spanned")) > 1:
                        right = column + _count(cell, "columns-spanned") - 1
                        merged.append((start, (row + height - 1, right)))
                    column += _count(cell, "columns-repeated")
                    if len(cell) or any(key.endswith("}value-type") for key in cell.attrib):
                        width = max(width, column)
                        _check_size(title, cells=next_row * width)
                    elif _TABLE + "formula" in cell.attrib:
                        uncalculated.append(start)
                row = next_row
                element.clear()
    return sheets


def _count(element: ElementTree.Element, what: str) -> int:
    return int(element.get(f"{_TABLE}number-{what}", 1))
