"""Rows that summarise the others, and would be fitted as data if their label is not in use."""

import re
from collections.abc import Sequence
from statistics import fmean, stdev

from basisfit.io.cells.numbers import is_number
from basisfit.io.text.shapes import Record

LAST_ROWS = 10  # Where a row of totals is looked for.
TOTAL = re.compile(
    r"(?i)((grand|sub|column|row)[ -]?)?(total[es]?|sum|summe|gesamt|overall|average|avg|mean|median"
    r"|mittelwert|moyenne|std?\.? ?dev\.?|standard deviation|% ?rsd|合計)( g[eé]n[eé]ral| ?\(.*\))?:?"
)
# These are also names, as SD is of a state, so the numbers beside them must bear them out.
_DOUBTFUL = re.compile(r"(?i)(|all|sd|std|m(in|ax)(imum)?)[.:]?")
_STATISTICS = (sum, fmean, stdev, min, max)
_LEAST_ROWS = 3
_ROUNDING = 0.005


def may_be_total(record: Record) -> bool:
    return any(TOTAL.fullmatch(c) or _DOUBTFUL.fullmatch(c) for c in map(str.strip, record.cells))


def why_total(record: Record, top: Sequence[Record]) -> str | None:
    """`top` are the table's first rows."""
    for j, cell in enumerate(record.cells):
        if TOTAL.fullmatch(cell.strip()):
            uses = sum(row.cells[j : j + 1] == [cell] for row in top)
            if uses <= 1:
                return f"is labelled {cell.strip()!r}"
    above = [row.cells for row in top if row.line < record.line]
    if len(above) < len(top) and _is_summary(record.cells, above):
        return f"has a statistic of each column above it, {record}"
    return None


def _is_summary(row: Sequence[str], above: Sequence[Sequence[str]]) -> bool:
    """Whether it lacks a label like theirs, and its numbers are all one statistic of their columns."""
    cells = [cell.strip() for cell in row]
    labels = [j for j, cell in enumerate(cells) if _DOUBTFUL.fullmatch(cell)]
    if not any(
        all(other[j:] and other[j].strip() not in ("", cells[j]) for other in above) for j in labels
    ):
        return False
    pairs = [(_value(cell), _numbers(above, j)) for j, cell in enumerate(cells) if _is_value(cell)]
    pairs = [(value, column) for value, column in pairs if len(set(column)) >= _LEAST_ROWS]
    # An unlabelled row may well be the largest or the middle one, but hardly the sum.
    statistics = _STATISTICS if any(cells[j] for j in labels) else (sum,)
    return len(pairs) > 1 and any(
        all(abs(statistic(column) - value) <= _ROUNDING * abs(value) for value, column in pairs)
        for statistic in statistics
    )


def _numbers(rows: Sequence[Sequence[str]], j: int) -> list[float]:
    return [_value(row[j]) for row in rows if row[j:] and _is_value(row[j])]


def _is_value(cell: str) -> bool:
    return is_number(cell.strip().replace(",", ".")) and abs(_value(cell)) < float("inf")


def _value(cell: str) -> float:
    return float(cell.replace(",", "."))
