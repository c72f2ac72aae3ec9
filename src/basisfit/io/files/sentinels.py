"""Codes for a missing value, such as -999, which would otherwise be fitted as readings."""

import re
from collections import Counter
from collections.abc import Iterator

import numpy as np

from basisfit.errors import BasisfitError
from basisfit.io.files.several import WrappedTable
from basisfit.io.table import Batch, Requests
from basisfit.numerics import Array

# As loggers and surveys write them: runs of one digit, the ends of an integer type, or huge.
_CODE = re.compile(
    r"-9|-0\.99+|-?9+[789](\.9+|\.25)?|-?9\.99+|-?(7{3,}|8{3,})(\.[78]+)?|-(1{4,}|6{3,})"
    r"|-?3276[678]|65535|-?214748364[78]|4294967295|-?[0-9.]+e\+([23]\d|\d{3})"
)
_ROUND = re.compile(r"-[1-9]00+")  # A positive one is more likely a cap.
_FAR = 2.0  # Times the range of the other values.
_APART = 0.1  # The same, for the only negative value among many readings.
_MANY = 12
_MOST_CODES = 8  # In one batch of one column.


def _spelled(value: float) -> str:
    """To the digits of single precision, in which -999.99 is not exact."""
    return f"{value:.0f}" if abs(value) < 1e15 and value.is_integer() else f"{value:.7g}"


class _Column:
    """The extreme values that look like codes, and the range of all others."""

    def __init__(self) -> None:
        self.codes = Counter[float]()
        self.low, self.high = np.inf, -np.inf
        self.some: set[float] = set()

    def add(self, values: Array) -> None:
        for _ in range(_MOST_CODES):
            if not len(values):
                return
            low, high = float(np.fmin.reduce(values)), float(np.fmax.reduce(values))
            spellings = {end: _spelled(end) for end in (low, high)}
            ends = [e for e, s in spellings.items() if _CODE.fullmatch(s) or _ROUND.fullmatch(s)]
            if not ends:
                break
            self.codes[ends[0]] += int((values == ends[0]).sum())
            values = values[values != ends[0]]
        self.low, self.high = min(self.low, low), max(self.high, high)
        if len(self.some) < _MANY:
            self.some.update(value for value in values[:200].tolist() if value == value)

    def sentinels(self) -> Iterator[float]:
        for code, count in self.codes.items():
            is_round = not _CODE.fullmatch(_spelled(code))
            steps = [c for c in self.codes if c != code and _ROUND.fullmatch(_spelled(c))]
            low, high = min([self.low, *steps]), self.high
            gap, span = max(low - code, code - high), high - low
            lone = code < 0 <= low and len(self.some) >= _MANY and gap > span * _APART * is_round
            if count > 1 and span > 0 and (lone or gap > _FAR * span):
                yield code


class CheckedTable(WrappedTable):
    """Files, whose columns of numbers are searched for codes as they are read."""

    def batches(self, requests: Requests, *, whole: bool = False) -> Iterator[Batch]:
        """Judged after the last one, as a code may come late, and so may values that explain it."""
        columns = {j: _Column() for j, (_, kind) in enumerate(requests) if kind.name == "number"}
        for batch in self.inner.batches(requests, whole=whole):
            for j, column in columns.items():
                column.add(np.asarray(batch.columns[j]))
            yield batch
        for j, column in columns.items():
            for code in (code for code in column.sentinels() if code not in self.options.keep):
                text = repr(code).removesuffix(".0")
                raise BasisfitError(
                    f"The column {requests[j][0]!r} has {text} in {column.codes[code]:,} rows, far from "
                    f"its other values ({column.low:g} to {column.high:g}), so it looks like a code for "
                    f"a missing value. Drop those rows with na={text} (--na={text}), "
                    f"or fit them with keep={text} (--keep={text})."
                )
