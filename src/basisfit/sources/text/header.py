"""Where the header is, and where the data begin."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import polars as pl

from basisfit.errors import BasisfitError
from basisfit.sources.cells import NUMBER_PATTERN
from basisfit.sources.dates import DATE_PATTERN
from basisfit.sources.options import ReadOptions
from basisfit.sources.table import loosely

_LOOKED_AT = 300


class Record(NamedTuple):
    line: int  # From 1.
    last_line: int
    cells: list[str]
    is_comment: bool = False


class Header(NamedTuple):
    names: list[str]  # Empty where a column has none.
    last_line: int  # The data follow this line.
    titles: int
    found: bool


def find_header(
    records: list[Record], wanted: Sequence[str], options: ReadOptions, title: str
) -> Header:
    """`records` are the first that are not empty. Names that the formula `wanted` settle any doubt."""
    body = [record for record in records if not record.is_comment][:_LOOKED_AT]
    if not body:
        raise BasisfitError(f"{title} has no rows. Give a header and at least one row of data.")
    marks = _marks(body, options)
    lower = marks[len(body) // 2 :]
    width = Counter(map(len, lower[::-1])).most_common(1)[0][0]
    numeric = [j for j in range(width) if _share(lower, j, "n") >= max(_share(lower, j, "t"), 1)]
    filled = sum(_share(lower, j, "nt") * 2 > len(lower) for j in range(width))
    keys = set(map(loosely, wanted))

    def matches(record: Record) -> int:
        return len(keys & set(map(loosely, record.cells)))

    def is_full(mark: str) -> bool:
        return len(mark) - mark.count(" ") >= max(filled - 1, min(filled, 2), 1)

    def has_text(mark: str) -> bool:
        shift = width - len(mark) if len(mark) == width - 1 else 0  # R gives row names no header.
        return any(mark[j - shift : j - shift + 1] == "t" for j in numeric) or not numeric

    first_data = next(
        (
            i
            for i, m in enumerate(marks)
            if is_full(m) and "n" in m and not has_text(m) and len(m) >= filled
        ),
        len(body),
    )
    above = [
        i
        for i in range(first_data)
        if (is_full(marks[i]) and has_text(marks[i])) or matches(body[i])
    ]
    if not numeric or options.skip is not None:
        above = [i for i in above if matches(body[i]) or i == above[0]]
    # A title can hold separators, and a header numbers; but a damaged first row is no header.
    index = max(
        above,
        key=lambda i: (
            matches(body[i]),
            is_full(marks[i]),
            "n" not in marks[i],
            i if "n" not in marks[i] else -i,
        ),
        default=None,
    )
    if (
        index is not None
        and not matches(body[index])
        and keys
        and keys <= {f"c{j + 1}" for j in range(width)}
        and "n" in marks[index]
    ):
        first_data, index = above[0], None
    if options.header is not None:
        first = next((i for i, mark in enumerate(marks) if is_full(mark)), 0)
        index, first_data = (
            ((first if index is None else index), 0) if options.header else (None, first)
        )
    if (
        index is None
        and options.header is None
        and first_data < len(body)
        and keys
        and matches(body[first_data]) == len(keys)
    ):
        index = first_data
    if index is not None:
        return Header(_fitted(body[index].cells, width), body[index].last_line, index, True)
    # Rows with few cells above the first whole one are data, unless they hold text.
    while (
        first_data
        and first_data < len(body)
        and "t" not in marks[first_data - 1]
        and len(marks[first_data - 1]) == width
    ):
        first_data -= 1
    start = body[min(first_data, len(body) - 1)].line - 1
    comment = next(
        (r for r in reversed(records) if r.is_comment and r.line <= start and matches(r)), None
    )
    if comment is not None and len(comment.cells) == width and options.header is None:
        return Header(_fitted(comment.cells, width), start, first_data, True)
    return Header([f"c{j + 1}" for j in range(width)], start, first_data, False)


def _marks(records: list[Record], options: ReadOptions) -> list[str]:
    """A letter for each cell: n for a number or date, t for text, m for a marker, or a space."""
    cell = pl.first().str.strip_chars()
    letter = (
        pl.when(cell == "").then(pl.lit(" "))
        .when(cell.str.to_lowercase().is_in(options.markers())).then(pl.lit("m"))
        .when(cell.str.contains(NUMBER_PATTERN) | cell.str.contains(DATE_PATTERN)).then(pl.lit("n"))
        .otherwise(pl.lit("t"))
    )  # fmt: skip
    cells = pl.Series([cell for record in records for cell in record.cells], dtype=pl.String)
    letters = iter(cells.to_frame().select(letter).to_series().to_list())
    return ["".join(next(letters) for _ in record.cells) for record in records]


def _share(marks: list[str], column: int, letters: str) -> int:
    return sum(column < len(mark) and mark[column] in letters for mark in marks)


def _fitted(cells: list[str], width: int) -> list[str]:
    names = [" ".join(cell.split()) if "\n" in cell else cell.strip() for cell in cells]
    while len(names) > width and not names[-1]:
        names.pop()
    return names
