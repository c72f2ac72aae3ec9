"""The options of a rolling fit, and its table as stretches of rows with their groups and times."""

import operator
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from basisfit.api.tables import Request
from basisfit.errors import BasisfitError, no_usable_rows
from basisfit.formula.binding import bind
from basisfit.io.columns import Coded, Kind, Times
from basisfit.io.levels.keys import settled_keys, typed_columns
from basisfit.io.rows import EVERY_ROW, Grouping, Rows, all_positive, side_by_side, surely_finite
from basisfit.io.table import Table
from basisfit.io.windows import Window
from basisfit.model.model import learned, model_of
from basisfit.model.noise import CONSTANT_NOISE
from basisfit.model.specification import RowOptions, Specification
from basisfit.numerics import Array
from basisfit.numerics.threads import serial_blas
from basisfit.summary.survey import SourceSurvey
from basisfit.summary.thresholds import WINDOW_MOST_SIZE, repays_compiling

_HONOURED = ("basis", "intercept", "weights", "y_std", "missing")


class TableStretch(NamedTuple):
    """Consecutive rows of the table, usable or not."""

    x: Array
    y: Array
    weights: Array | None
    usable: Array
    placed: Array  # Whether it has any group and time that are needed.
    groups: Array | None  # Their numbers, or -1.
    times: Array | None

    def taken(self, rows: Array | slice) -> "TableStretch":
        return TableStretch._make(None if each is None else each[rows] for each in self)

    @staticmethod
    def join(parts: Sequence["TableStretch"]) -> "TableStretch":
        if len(parts) == 1:
            return parts[0]
        fields = zip(*parts, strict=True)
        return TableStretch._make(
            None if each[0] is None else np.concatenate(each) for each in fields
        )


def _not_with_windows(option: str) -> BasisfitError:
    return BasisfitError(
        f"{option}= cannot be combined with windows. Leave it out, or fit a window's rows with bf.lm."
    )


def refuse_options(spec: Specification, given: RowOptions) -> None:
    """All but those that are known to hold in a window."""
    defaults = Specification(noise=spec.noise if spec.noise == CONSTANT_NOISE else None)
    for options, usual in ((spec, defaults), (given, RowOptions())):
        for name, value, default in zip(options._fields, options, usual, strict=True):
            differs = value is not None if default is None else value != default
            if name not in _HONOURED and differs:
                raise _not_with_windows(name)


class WindowedTable:
    """A formula bound to a table. `dropped` counts the rows with a missing value, once all are read."""

    def __init__(
        self, formula: str, table: Table, request: Request, window: Window, time: str | None
    ) -> None:
        refuse_options(request.spec, request.given)
        self.table = table
        self.window = window
        self.by = request.by
        self.time = time
        self._time_requests = _time_requests(table, time, window)
        aside = [time] if time else []
        spec, self._source = bind(formula, table, request.spec, request.given, self.by, aside)
        refuse_options(spec, request.given)
        self.reader = self._source.reader
        scope = self.reader.scope
        if name := spec.constraint(scope):
            raise _not_with_windows(name)
        if spec.chooses_curve(scope):
            raise BasisfitError(
                'A smooth or an "auto" size cannot be combined with windows. Give a fixed size, as '
                "in poly(x, 2) or spline(x, 6)."
            )
        with np.errstate(all="ignore"), serial_blas():
            basis = learned(spec.basis, scope, spec.intercept, SourceSurvey(self._source))
        self.model = model_of(basis, scope, spec.intercept)
        self.labels = self._source.labels
        self._size = self.model.width + len(self.labels.targets)
        if self._size > WINDOW_MOST_SIZE:
            raise BasisfitError(
                f"The model has {self._size:,} columns and targets, and windows take at most "
                f"{WINDOW_MOST_SIZE}. Use a smaller model."
            )
        if 0 < window.rows < self.model.width:
            raise BasisfitError(
                f"window is {window.rows}, which is fewer rows than the {self.model.width} "
                "coefficients. Give a longer window."
            )
        self._numbers: dict[Hashable, int] = {}
        self._keys: list[Array] = []
        if self.by:
            self._number_groups()
        self.dropped = 0
        self.compiled = False
        self.file_rows: int | None = None

    def _number_groups(self) -> None:
        seen = self._source.fold(_rows_by_key, operator.add)
        if not seen:
            raise no_usable_rows(self._source.fold(lambda rows: rows.count, operator.add))
        counts = np.array(list(seen.values()))
        keys, matchings = settled_keys(self.table, self.by, list(seen), counts)
        numbers = {key: number for number, key in enumerate(dict.fromkeys(filter(None, keys)))}
        self._numbers = {raw: numbers.get(key, -1) for raw, key in zip(seen, keys, strict=True)}
        self._keys = typed_columns(list(numbers), matchings) if numbers else []

    def labels_of(self, groups: Array | None, times: Array | None) -> dict[str, Array]:
        """The columns that say which group and time these rows have."""
        columns = {}
        for name, values in zip(self.by, self._keys, strict=False):
            assert groups is not None
            column = values[groups]
            if (groups < 0).any():
                column = column.astype(object)
                column[groups < 0] = None
            columns[name] = column
        return columns | ({self.time: times} if self.time and times is not None else {})

    def stretches(self) -> Iterator[TableStretch]:
        self.dropped = 0
        usable = 0
        with self.table.streamed((*self._source.all_requests, *self._time_requests)) as batches:
            for batch in batches:
                times = batch.columns.pop() if self.time else None
                assert not isinstance(times, Coded)
                with np.errstate(all="ignore"):
                    stretch = self._stretch(self._source.rows(batch), times)
                usable += int(np.count_nonzero(stretch.usable))
                yield stretch
        if not usable:
            raise no_usable_rows(self.dropped)

    def _stretch(self, rows: Rows, column: Array | Times | None) -> TableStretch:
        self.file_rows = rows.file_rows
        cost = self._size**2  # A window takes about as long as so many rows of one fit.
        count = cost * max(rows.count, rows.file_rows or 0)
        self.compiled = self.compiled or repays_compiling(
            count, rows.file_rows and count, self._size
        )
        x_pieces, y_pieces, weights = rows.unchecked(EVERY_ROW)
        x = side_by_side(x_pieces)
        y = side_by_side(y_pieces)
        usable = np.ones(rows.count, bool)
        if not (surely_finite(x) and surely_finite(y) and all_positive(weights)):
            usable, dropped = rows.usable(EVERY_ROW, x, y, weights)
            self.dropped += dropped
        groups = times = None
        absent: dict[str, Array] = {}
        if self.by:
            codes, keys = Grouping.crossed(rows.groups)
            groups = np.array([*(self._numbers[key] for key in keys), -1])[codes]
            absent["group"] = groups < 0
        if column is not None:
            times = column.values if isinstance(column, Times) else np.asarray(column, float)
            absent["time"] = np.isnan(times)
            if np.isinf(times).any():
                place = rows.place(int(np.isinf(times).argmax()))
                raise BasisfitError(f"{self.time!r} is infinite at {place}. Give a finite time.")
        placed = np.ones(rows.count, bool)
        for what, lacking in absent.items():
            rows.refuse_lacking(what, lacking)
            placed &= ~lacking
        self.dropped += int(np.count_nonzero(usable & ~placed))
        return TableStretch(x, y, weights, usable & placed, placed, groups, times)


def _rows_by_key(rows: Rows) -> Counter[Any]:
    codes, keys = Grouping.crossed(rows.groups)
    counts = np.bincount(codes[codes >= 0], minlength=len(keys)) + 1  # A sum of counters drops 0.
    return Counter(dict(zip(keys, counts.tolist(), strict=True)))


def _time_requests(table: Table, time: str | None, window: Window) -> list[tuple[str, Kind]]:
    if time is None:
        if window.is_span:
            raise BasisfitError(
                f"For {window.text}, name the column of times with time=. To count rows instead, "
                "give the window as an integer."
            )
        return []
    name = table.find(time)
    kind = table.kind(name, numeric=True)
    if kind.name == "text":
        raise BasisfitError(
            f"The column {time!r} holds text, such as {table.example(name)!r}. For time, name a "
            "column of dates or numbers."
        )
    if window.is_span and window.needs_dates != (kind.name == "date"):
        example = '"30d"' if kind.name == "date" else '"30i", in its own units'
        raise BasisfitError(
            f"The column {time!r} holds {kind.name}s, which do not suit {window.text}. "
            f"Give a span such as {example}."
        )
    return [(name, kind)]
