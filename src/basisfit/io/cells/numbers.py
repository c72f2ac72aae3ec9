"""Numbers as people spell them, and the markers of a missing value."""

import re

import numpy as np
import polars as pl

from basisfit.errors import BasisfitError
from basisfit.io.columns import Place
from basisfit.io.options import ReadOptions
from basisfit.numerics import Array

TRUTHS = {"true": "1", "false": "0"}
_PLAIN = re.compile(r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?")
# These patterns serve both Polars and `re`.
_NUMERAL = r"[+\-\u2212]?(?:[0-9]+[.,]?[0-9]*|[.,][0-9]+)(?:[eE][+-]?[0-9]+)?"
_GROUPS = r"[+-]?[1-9][0-9]{0,2}(?:%s[0-9]{3})+(?:%s[0-9]*)?"
_SPACE = r"[ '\u00a0\u202f]"
_GROUPED = _GROUPS % (f"(?:[.,]|{_SPACE})", "[.,]")
NUMBER_PATTERN = f"^(?:{_NUMERAL}|{_GROUPED}|(?i:[+-]?inf(?:inity)?|true|false))$"
DOUBTFUL_PATTERN = r"^[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}$"  # The mark may part thousands.


def present(cells: pl.Series, options: ReadOptions) -> pl.Series:
    """Cells without their padding, and null for each marker of a missing value."""
    cells = cells.str.strip_chars()
    return cells.set(cells.str.to_lowercase().is_in(options.markers()).fill_null(False), None)


def to_numbers(
    cells: pl.Series, name: str, decimal: str, options: ReadOptions, place: Place
) -> Array:
    """Plain numbers are cast at once. Only the other cells are looked at more closely."""
    pointed = cells.str.replace(",", ".", literal=True) if decimal == "," else cells
    numbers = pointed.cast(pl.Float64, strict=False)
    unread = numbers.is_null() & cells.is_not_null()
    if decimal == ",":
        unread |= cells.str.contains(".", literal=True).fill_null(False)
    values = numbers.to_numpy(writable=True)
    if unread.any():
        rows = unread.arg_true().to_numpy()
        rest = present(cells.gather(rows), options)
        tidy = _tidy(rest, decimal).cast(pl.Float64, strict=False)
        if (faults := tidy.is_null() & rest.is_not_null()).any():
            first = faults.arg_true()[0]
            raise _not_a_number(name, rest[first], place(int(rows[first])), decimal)
        values[rows] = tidy.to_numpy()
    return without_sentinels(values, options)


def without_sentinels(values: Array, options: ReadOptions) -> Array:
    """A number given in `na`, such as -999, is missing however it is spelled."""
    sentinels = [float(text) for each in options.na if is_number(text := each.replace(",", "."))]
    return np.where(np.isin(values, sentinels), np.nan, values) if sentinels else values


def _tidy(cells: pl.Series, decimal: str) -> pl.Series:
    """Without thousands separators, and with a decimal point. Null where the marks disagree."""
    other = "," if decimal == "." else "."
    thousands = f"(?:[{other}]|{_SPACE})"
    cell = pl.first().str.replace("\u2212", "-", literal=True).str.to_lowercase().replace(TRUTHS)
    grouped = cell.str.contains("^" + _GROUPS % (thousands, f"[{decimal}]") + "$")
    plain = (
        pl.when(grouped)
        .then(cell.str.replace_all(thousands, ""))
        .when(~cell.str.contains(f"[{other}]"))
        .then(cell)
    )
    return cells.to_frame().select(plain.str.replace(",", ".", literal=True)).to_series()


def _not_a_number(name: str, text: str, place: str, decimal: str) -> BasisfitError:
    fix = (
        f"Correct it, or mark it as missing with na={text[:40]!r} (--na). "
        f"Only among the terms can C({name}) make it a category."
    )
    if is_number(text.replace(",", ".")):
        fix = (
            f"Other numbers there have {decimal!r} as their decimal mark. Correct it, "
            "or give decimal= (--decimal)."
        )
    return BasisfitError(
        f"The column {name!r} holds numbers, but has {text[:80]!r} at {place}. {fix}"
    )


def decimal_mark(cells: pl.Series) -> tuple[str | None, str | None]:
    """The mark that these number cells show; else None, and a cell that could be read two ways."""
    marked = cells.filter(cells.str.contains(NUMBER_PATTERN) & cells.str.contains("[.,]"))
    doubtful = marked.str.contains(DOUBTFUL_PATTERN)
    clear = marked.filter(~doubtful)
    if not len(clear):
        return None, next(iter(marked.sort()), None)
    one_last_comma = clear.str.contains(r",[^.]*$") & ~clear.str.contains(",.*,")
    commas = one_last_comma | clear.str.contains(r"\..*\.[^,]*$")  # Or points between thousands.
    return "," if 2 * commas.sum() > len(clear) else ".", None


def is_number(text: str) -> bool:
    """Whether it is a plain one, with no mark but a decimal point."""
    return _PLAIN.fullmatch(text) is not None
