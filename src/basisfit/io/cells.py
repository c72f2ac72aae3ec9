"""What cells of text mean: numbers, dates, categories, or nothing."""

import re
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any, NamedTuple
from unicodedata import normalize

import numpy as np
import polars as pl

from basisfit.errors import BasisfitError
from basisfit.io.forks import polars_is_stuck
from basisfit.io.options import ReadOptions
from basisfit.numerics import Array

Place = Callable[[int], str]
TRUTHS = {"true": "1", "false": "0"}
_PLAIN = r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
# These patterns serve both Polars and `re`.
_NUMERAL = r"[+\-\u2212]?(?:[0-9]+[.,]?[0-9]*|[.,][0-9]+)(?:[eE][+-]?[0-9]+)?"
_GROUPS = r"[+-]?[1-9][0-9]{0,2}(?:%s[0-9]{3})+(?:%s[0-9]*)?"
_SPACE = r"[ '\u00a0\u202f]"
NUMBER_PATTERN = (
    "^(?:"
    + "|".join(
        [_NUMERAL, _GROUPS % (f"(?:[.,]|{_SPACE})", "[.,]"), "(?i:[+-]?inf(?:inity)?|true|false)"]
    )
    + ")$"
)


class Kind(NamedTuple):
    name: str  # number, date, text; or category, which is a request for any column's levels
    date_format: str | None = None
    zoned: bool = False


NUMBER, TEXT, CATEGORY = Kind("number"), Kind("text"), Kind("category")


class Coded(NamedTuple):
    """labels[codes], where code -1 is missing. No code refers to a label of None."""

    codes: Array
    labels: list[str | None]
    declared: bool = False


class Times(NamedTuple):
    values: Array  # datetime64, in UTC where `zoned`.
    zoned: bool


Column = Array | Coded | Times


def present(cells: pl.Series, options: ReadOptions) -> pl.Series:
    """Cells without their padding, and null for each marker of a missing value."""
    cells = cells.str.strip_chars()
    return cells.set(cells.str.to_lowercase().is_in(options.markers()).fill_null(False), None)


def to_numbers(
    cells: pl.Series, name: str, decimal: str, options: ReadOptions, place: Place
) -> Array:
    numbers = (cells.str.replace(",", ".", literal=True) if decimal == "," else cells).cast(
        pl.Float64, strict=False
    )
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
    doubtful = marked.str.contains(r"^[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}$")
    clear = marked.filter(~doubtful)
    if not len(clear):
        return None, next(iter(marked.sort()), None)
    commas = (clear.str.contains(r",[^.]*$") & ~clear.str.contains(",.*,")) | clear.str.contains(
        r"\..*\.[^,]*$"
    )
    return "," if commas.mean() > 0.5 else ".", None  # type: ignore[operator]


def to_coded(cells: pl.Series, options: ReadOptions) -> Coded:
    declared = cells.dtype == pl.Enum
    if cells.dtype.is_integer() and len(cells) and not cells.null_count():
        values = cells.to_numpy()
        low, high = int(values.min()), int(values.max())
        if high - low < min(
            2 * len(values), np.iinfo(values.dtype).max
        ):  # A table is quicker than hashing.
            steps, seen = values - low if low else values, np.zeros(high - low + 1, bool)
            seen[steps] = True
            codes = steps if seen.all() else (seen.cumsum() - 1).take(steps)
            return labelled(
                codes, [low + step for step in np.flatnonzero(seen).tolist()], False, options
            )
    if polars_is_stuck() and not declared:
        return labelled(*factorized(cells.to_list()), False, options)
    distinct = (
        cells.dtype.categories if isinstance(cells.dtype, pl.Enum) else cells.drop_nulls().unique()
    )
    if cells.dtype == pl.Categorical:
        cells, distinct = cells.cast(pl.String), distinct.cast(pl.String)
    if distinct.dtype == pl.String:
        found = cells.cast(pl.Enum(distinct)).to_physical().cast(pl.Int32)
    else:
        found = cells.replace_strict(
            distinct, range(len(distinct)), default=None, return_dtype=pl.Int32
        )
    codes = found.to_numpy()
    if found.null_count():
        codes = np.nan_to_num(codes, nan=-1).astype(np.int32)
    return labelled(codes, distinct.to_list(), declared, options)


def factorized(values: Sequence[Any]) -> tuple[Array, list[Any]]:
    """Each value's position among the distinct values, and those."""
    position = {value: code for code, value in enumerate(dict.fromkeys(values))}
    return np.fromiter(map(position.__getitem__, values), np.intp, len(values)), list(position)


def labelled(codes: Array, values: list[Any], declared: bool, options: ReadOptions) -> Coded:
    missing = {"", *options.na}
    texts = map(str if values and set(map(type, values)) == {int} else _label, values)
    labels = [None if text in missing else text for text in texts]
    if None in labels:
        codes = np.array(
            [-1 if label is None else code for code, label in enumerate(labels)] + [-1]
        )[codes]
    return Coded(codes, labels, declared)


def as_text(value: Any) -> str | None:
    """None for each library's missing value. A period is its start."""
    if type(value) is str:
        return value
    if value is None or str(value) in ("<NA>", "NaT") or value != value:
        return None
    return str(getattr(value, "start_time", value))


def _label(value: Any) -> str:
    if isinstance(value, Decimal):
        value = int(value) if value.is_finite() and value == int(value) else float(value)
    if isinstance(value, np.bool_ | np.floating):
        value = float(value)
    if isinstance(value, float | bool) and (
        value != value or (abs(value) < 1e18 and value == int(value))
    ):
        return "" if value != value else str(int(value))
    return normalize("NFC", as_text(value) or "").strip().removesuffix(" 00:00:00")


def is_number(text: str) -> bool:
    return re.fullmatch(_PLAIN, text) is not None
