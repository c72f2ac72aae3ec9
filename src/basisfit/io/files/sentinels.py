"""Codes for a missing value, such as -999, which would otherwise be fitted as readings."""

import re
from collections import Counter
from collections.abc import Collection, Iterator

import numpy as np

from basisfit.errors import BasisfitError
from basisfit.io.chunked import chunks_of
from basisfit.io.table import Batch, Requests
from basisfit.numerics import Array

# As loggers and surveys write them: runs of one digit, the ends of a type or a scale, or huge.
_CODE = re.compile(
    r"-9|-0\.99+|-?9+[789](\.9+|\.25)?|-?9\.99+|-?(7{3,}|8{3,})(\.[78]+)?|-(1{4,}|6{3,})"
    r"|-?[67]999|-99+0|-127|-273\.15|-?10{9,}"
    r"|-?3276\.?[678]|6553\.?5|-?214748364[78]|4294967295|-?[0-9.]+e\+([23]\d|\d{3})"
)
_ROUND = re.compile(r"-[1-9]00+")  # A positive one is more likely a cap.
_FAR = 2.0  # Times the range of the other values.
_APART = 0.1  # The same, for the only negative value among many readings.
_NEAR = 0.1  # Times its own size: 99 is no code among values from 95 to 96.
_MANY = 12
_SAMPLED = 200  # Of each batch, until there are _MANY distinct readings.
_LARGEST_SPELLED_OUT = 1e15
_MOST_CODES = 8  # In one batch of one column.


def _spelled(value: float) -> str:
    """To the digits of single precision, in which -999.99 is not exact."""
    return (
        f"{value:.0f}"
        if abs(value) < _LARGEST_SPELLED_OUT and value.is_integer()
        else f"{value:.7g}"
    )


def _is_code(value: float) -> bool:
    return _CODE.fullmatch(_spelled(value)) is not None


def _is_round(value: float) -> bool:
    return _ROUND.fullmatch(_spelled(value)) is not None


class _Column:
    """The extreme values that look like codes, and the range of all others."""

    def __init__(self) -> None:
        self.codes = Counter[float]()
        self.low = np.inf
        self.high = -np.inf
        self.some: set[float] = set()

    def add(self, values: Array) -> None:
        for _ in range(_MOST_CODES):
            if not len(values):
                return
            low = float(np.fmin.reduce(values))
            high = float(np.fmax.reduce(values))
            if self.low <= low and high <= self.high:  # No code among the readings is refused.
                break
            ends = [end for end in (low, high) if _is_code(end) or _is_round(end)]
            if not ends:
                break
            self.codes[ends[0]] += int((values == ends[0]).sum())
            values = values[values != ends[0]]
        self.low = min(self.low, low)
        self.high = max(self.high, high)
        if len(self.some) < _MANY:
            distinct = np.unique(values[:_SAMPLED])[:_MANY]
            self.some.update(value for value in distinct.tolist() if value == value)

    def sentinels(self) -> Iterator[float]:
        for code, count in self.codes.items():
            # Other round numbers, as in -300, -200, -100, are steps of a scale.
            others = self.codes.keys() - {code} if _is_round(code) else set()
            low = min([self.low, *filter(_is_round, others)])
            span = self.high - low
            gap = max(low - code, code - self.high)
            only_negative = code < 0 <= low and len(self.some) >= _MANY
            apart = only_negative and (_is_code(code) or gap > _APART * span)
            if count > 1 and span > 0 and (apart or gap > max(_FAR * span, _NEAR * abs(code))):
                yield code


def refusing_sentinels(
    batches: Iterator[Batch], requests: Requests, keep: Collection[float]
) -> Iterator[Batch]:
    """They are judged after the last batch: a code may come late, as may values that explain it."""
    columns = {j: _Column() for j, (_, kind) in enumerate(requests) if kind.name == "number"}
    place = next((j for j, (_, kind) in enumerate(requests) if kind.is_weight), None)
    for batch in batches:
        fitted = None
        if place is not None and not (weights := np.asarray(batch.columns[place])).all():
            fitted = weights != 0
        for j, column in columns.items():
            values = batch.columns[j] if fitted is None else np.asarray(batch.columns[j])[fitted]
            for chunk in chunks_of(values):
                column.add(chunk)
        yield batch
    for j, column in columns.items():
        for code in column.sentinels():
            if code not in keep:
                text = repr(code).removesuffix(".0")
                raise BasisfitError(
                    f"The column {requests[j][0]!r} has {text} in {column.codes[code]:,} rows, far from "
                    f"its other values ({column.low:g} to {column.high:g}), so it looks like a code for "
                    f"a missing value. Drop those rows with na={text} (--na={text}), "
                    f"or fit them with keep={text} (--keep={text})."
                )
