"""What separates the cells of a text file."""

import re
from collections import defaultdict
from collections.abc import Sequence
from statistics import mode

from basisfit.io.cells.dates import DATE_PATTERN
from basisfit.io.table import loosely

# In order of preference: the first are the least likely to be part of a cell.
SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", " ": "spaces"}

_ONE_COLUMN = "\n"  # A separator that splits no line.
_HEADER_CANDIDATES = 100
_JUDGED_ROWS = 20

_QUOTED = re.compile(r'(?<![^\s,;|])(?:"[^"]*")+')
_VALUE = r'(?:[+-]?[.,]?\d+(?:[.,]\d*)?(?:[eE][+-]?\d+)?|")'
# One value, though it may hold a separator, as 1,234.5 and Jan 31, 2024 do.
_WHOLE = re.compile(rf"{_VALUE}|[+-]?\d{{1,3}}([., ]\d{{3}})+([.,]\d*)?|{DATE_PATTERN}")
_HAS_VALUE = re.compile(rf"(^|[\s,;|]){_VALUE}($|[\s,;|])")
# A cell that another separator would have split into values.
_JOINED = re.compile(rf"[\t,;|] *{_VALUE}($|[\t,;|])|^{_VALUE} *[\t,;|]|^{_VALUE}( +{_VALUE})+$")


def split(line: str, sep: str) -> list[str]:
    """A rough split, in which each quoted cell is reduced to one quotation mark."""
    line = _QUOTED.sub('"', line) if '"' in line else line
    return [cell.strip() for cell in line.split(None if sep == " " else sep)]


def _most_numeric(rows: list[str]) -> list[str]:
    """Of the sets of rows that have the same marks, the one most like a table of values."""
    alike = defaultdict[frozenset[str], list[str]](list)
    for row in rows:
        alike[frozenset(mark for mark in "\t;|," if mark in row)].append(row)

    def weight(group: list[str]) -> float:
        cells = re.findall(r"[^\s,;|]+", group[len(group) // 2])
        values = sum(bool(_WHOLE.fullmatch(cell)) for cell in cells)
        return len(group) * values**2 / len(cells)

    return max(alike.values(), key=weight, default=[])


def find_separator(lines: list[str], wanted: Sequence[str], given: str | None) -> tuple[str, int]:
    """The one that leaves no values joined and suits a header, and how many cells it gives a row."""
    text = "".join(line for line in lines if not re.match(r" *#(?![0-9])", line))
    rows = [row for row in _QUOTED.sub('"', text).split("\n") if row.strip(" \t,;|\x1a")]
    data = [row for row in rows if _HAS_VALUE.search(row)]
    with_values = set(data)
    words = [row for row in rows if row not in with_values][:_HEADER_CANDIDATES]
    table = _most_numeric(data) or rows
    later = table[len(table) // 2 :][:_JUDGED_ROWS]
    if not later:
        return given or ",", 0
    masked = [row.replace('"', '""') for row in later]
    widths = {sep: mode(len(split(row, sep)) for row in masked) for sep in given or SEPARATORS}

    def merit(sep: str) -> tuple[bool, ...]:
        """Whether it parts the values, gives the wanted names, and gives any header at all."""
        joined = _JOINED if sep != _ONE_COLUMN else _HAS_VALUE
        cells = ([cell for cell in split(row, sep) if not _WHOLE.fullmatch(cell)] for row in masked)
        faulty = sum(any(map(joined.search, row)) for row in cells)
        width = widths.get(sep, 1)
        lines_of_words = [split(row, sep) for row in words]
        headers = [names for names in lines_of_words if len(names) == width]
        over_row_names = [names for names in lines_of_words if 1 < len(names) == width - 1]
        keys = set(map(loosely, wanted))
        named = any(keys <= set(map(loosely, names)) for names in headers + over_row_names)
        return faulty * 2 <= len(later), bool(wanted) and named, bool(headers) or sep == "\t"

    spaced = len(data) * 2 > len(rows) or len(data) > 1
    found = [sep for sep, width in widths.items() if width > 1 and (sep != " " or spaced)]
    sep = given or max([*found, _ONE_COLUMN], key=merit)
    if sep == _ONE_COLUMN:
        return ";" if re.search(r"\w,", "".join(rows[1:])) else ",", 1
    return sep, widths[sep]
