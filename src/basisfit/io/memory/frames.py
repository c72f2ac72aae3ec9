"""Tables in memory: pandas, Polars, Arrow, and dicts of columns."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from basisfit.errors import BasisfitError, check_distinct
from basisfit.io.alignment import aligned_column, row_index
from basisfit.io.cells.kinds import (
    FEW_LEVELS,
    are_labels,
    are_words,
    chosen_decimal,
    from_text,
    kind_of_text,
)
from basisfit.io.cells.numbers import without_sentinels
from basisfit.io.columns import NUMBER, TEXT, Coded, Column, Kind, Place, Times
from basisfit.io.levels.codes import factorized, labelled, to_coded
from basisfit.io.memory.series import frame_columns, is_pandas
from basisfit.io.memory.typed import TextColumn, Typed, length, typed
from basisfit.io.options import ReadOptions
from basisfit.io.rows import Part, numbered_from_zero
from basisfit.io.table import Batch, Requests, Table

_ROW_NAMES = ("", "Unnamed: 0", "__index_level_0__")  # What a saved index is called.
_NUMBER_STARTS = frozenset("0123456789+-.tTfF")
_LARGEST_EXACT = np.float64(2**53)  # Beyond it, floats skip whole numbers.


class FrameTable(Table):
    in_memory = True

    def __init__(self, frame: Any, options: ReadOptions, place: Place = numbered_from_zero) -> None:
        super().__init__(options)
        self.row_index = row_index(frame, "the data")
        if isinstance(frame, Mapping):
            keys = list(frame)
            self._get: Callable[[Any], Any] = partial(aligned_column, frame, self.row_index)
        else:
            keys, self._get = frame_columns(frame)
        self.names = [str(key) for key in keys]
        check_distinct(self.names)
        self.data_names = [name for name in self.names if name not in _ROW_NAMES]
        self._frame = frame
        self._place = place
        self._keys = dict(zip(self.names, keys, strict=True))
        self._typed: dict[str, Typed] = {}
        self._read: dict[tuple[str, Kind], Column] = {}

    def _column(self, name: str) -> Typed:
        if name not in self._typed:
            self._typed[name] = typed(self._get(self._keys[name]), f"The column {name!r}")
        return self._typed[name]

    def kind(self, name: str, *, numeric: bool = False, usual: str | None = None) -> Kind:
        column = self._column(name)
        if isinstance(column, Times):
            return Kind("date", None, column.zoned)
        if not isinstance(column, TextColumn):
            return NUMBER
        if not numeric and (column.categorical or self._are_labels(column)):
            return TEXT
        kind = kind_of_text(self, name, column.sample(), lambda: [column.cells()], usual)
        if kind == NUMBER and column.categorical and column.holds_text():
            return TEXT
        if kind == NUMBER and isinstance(self.example(name), str):
            self.note(f"text in {name} as numbers")
        return kind

    def free_text(self, name: str) -> tuple[list[str], int]:
        """The distinct values of a column of text that is not a category, and its rows."""
        column = self._column(name)
        if isinstance(column, TextColumn) and not column.categorical:
            return column.distinct(), len(column)
        return [], 0

    def _are_labels(self, column: TextColumn) -> bool:
        """A rare label can settle it, so all are looked at unless the sample rules it out."""
        some = column.some()
        if are_words(some, self.options):
            return True
        if some and not any(cell.strip()[:1] in _NUMBER_STARTS for cell in some):
            return False
        if len(some) > FEW_LEVELS and not are_labels(some, len(column), self.options):
            return False
        return are_labels(column.distinct(), len(column), self.options)

    def example(self, name: str) -> object:
        column = self._column(name)
        if isinstance(column, TextColumn):
            if column.declared is not None and column.codes is not None:
                code = column.codes.max(initial=-1)
                return column.declared[code] if code >= 0 else None
            return next((cell for cell in column.sample().to_list() if cell is not None), None)
        values = column.values if isinstance(column, Times) else column
        if (values[:1] != values[:1]).any():  # NaN or NaT.
            values = values[values == values]
        return next(iter(values[:1].tolist()), None)

    def batches(self, requests: Requests, *, whole: bool = False) -> Iterator[Batch]:
        yield self.batch(requests, 0)

    def fold(
        self, requests: Requests, work: Callable[[Batch], Part], merge: Callable[[Part, Part], Part]
    ) -> Part:
        return work(self.batch(requests, 0))

    def batch(self, requests: Requests, index: int) -> Batch:
        counts = {name: length(self._column(name)) for name in self.names_in(requests)}
        if len(set(counts.values())) > 1:
            short, *_, long = sorted(counts, key=counts.__getitem__)
            raise BasisfitError(
                f"The column {short!r} has {counts[short]:,} rows but {long!r} has {counts[long]:,}. "
                "Give one value per row."
            )
        for request in requests:
            if request not in self._read:
                self._read[request] = self._converted(*request)
        columns = [self._read[request] for request in requests]
        return Batch(columns, max(counts.values(), default=0), self._place, index, self.original)

    def original(self) -> list[tuple[str, pl.Series]]:
        return [(series.name, series) for series in pl.DataFrame(self._frame)]

    def _converted(self, name: str, kind: Kind) -> Column:
        column = self._column(name)
        if kind.name == "category":
            return self._coded(name, column)
        if isinstance(column, TextColumn):
            decimal = partial(chosen_decimal, self, {name: column.sample()}, usual=".")
            return from_text(column.cells(), name, kind, decimal, self.options, self._place)
        if isinstance(column, Times) == (kind.name == "date"):
            return column if isinstance(column, Times) else without_sentinels(column, self.options)
        if (example := self.example(name)) is not None:
            raise BasisfitError(
                f"The column {name!r} has {example} at {self._place(0)}, "
                f"but it should hold {kind.name}s."
            )
        if kind.name == "date":
            return Times(np.full(length(column), "NaT", "datetime64[us]"), kind.zoned)
        return np.full(length(column), np.nan)

    def _coded(self, name: str, column: Typed) -> Coded:
        if isinstance(column, Times):
            return to_coded(pl.Series(column.values.astype("datetime64[us]")), self.options)
        if not isinstance(column, TextColumn):
            if column.dtype.kind == "f" and (np.abs(column) >= _LARGEST_EXACT).any():
                return self._identifiers(name)
            numbers = column.view(np.uint8) if column.dtype == bool else column
            return to_coded(pl.Series(numbers), self.options)
        if isinstance(column.values, pl.Series):
            return to_coded(column.values, self.options)
        assert column.codes is not None
        labels = column.declared or column.values
        return labelled(column.codes, labels, column.categorical and column.ordered, self.options)

    def _identifiers(self, name: str) -> Coded:
        """The levels of a column's own values, where making floats of them may have merged some."""
        given = self._get(self._keys[name])
        if is_pandas(given):
            codes, distinct = given.factorize()
            return labelled(codes, distinct.tolist(), False, self.options)
        if hasattr(given, "null_count"):
            return to_coded(pl.Series(given), self.options)
        values = given.ravel().tolist() if isinstance(given, np.ndarray) else list(given)
        return labelled(*factorized(values), False, self.options)
