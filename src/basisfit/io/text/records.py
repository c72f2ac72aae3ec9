"""Lines of text as records: their cells, however many, and their line numbers.

Polars tells neither. So the top of a file, and any chunk with more than whole rows, are split here.
"""

import csv
from collections.abc import Iterable, Iterator

from basisfit.errors import BasisfitError
from basisfit.io.text.chunks import DOS_END, MAX_RECORD_BYTES
from basisfit.io.text.separator import split
from basisfit.io.text.shapes import Record


def records_in(
    lines: Iterable[str], first_line: int, *, sep: str, width: int, title: str
) -> Iterator[Record]:
    """Those that are not empty, for a table of `width` columns."""
    comments: list[Record] = []
    start = first_line  # Of the record that is being read.
    line = ""

    def uncommented() -> Iterator[str]:
        nonlocal line
        for number, line in enumerate(lines, first_line):
            line = line.removesuffix("\n").removesuffix(DOS_END)
            if sep == " ":
                line = line.replace("\t", " ").strip()
            if number == start and _is_comment(line, sep, width):
                cells = line.lstrip("# ").split(None if sep == " " else sep)
                comments.append(Record(start, start, [cell.strip(' "') for cell in cells], True))
                line = ""
            yield line + "\n"

    csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD_BYTES))
    reader = csv.reader(uncommented(), delimiter=sep, skipinitialspace=True)
    try:
        for cells in reader:
            last_line = first_line + reader.line_num - 1
            if comments:
                yield comments.pop()
            elif any(map(str.strip, cells)) or (width == 1 and line.strip() == '""'):
                yield Record(start, last_line, cells)
            start = last_line + 1
    except csv.Error as error:
        raise BasisfitError(
            f"Cannot read line {start:,} of {title}: {error}. Check its quotes."
        ) from None


def _is_comment(line: str, sep: str, width: int) -> bool:
    """A row may start with #N/A or #12, and a header with #, but then it has a row's cells."""
    line = line.lstrip(" ")
    return line.startswith("#") and (
        line.startswith("# ")
        or len(split(line, sep)) != width
        or (width == 1 and not line.startswith("#N/A"))
    )
