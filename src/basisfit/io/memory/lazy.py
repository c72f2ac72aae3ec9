"""Polars lazy frames, a batch at a time."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any

import polars as pl

from basisfit.errors import BasisfitError
from basisfit.io.chunked import Chunked
from basisfit.io.columns import NUMBER, Kind, Place
from basisfit.io.memory.frames import FrameTable
from basisfit.io.memory.parted import HEAD_ROWS, PartedTable
from basisfit.io.memory.periods import without_extension
from basisfit.io.options import ReadOptions
from basisfit.io.rows import numbered_from_zero
from basisfit.io.table import Batch, Range, Requests

_BATCH_ENTRIES = 6_000_000
_BATCHES_PER_SCAN = 4
_WHOLE_SHARE = 0.5  # Of a batch, where every column is read in order to be written out again.
_LEAST_CHUNK_ROWS = 1 << 15  # Shorter ones are joined, as each is a task of a pass.
_LEAST_BATCH_ROWS = 1000
_MAX_DECIMAL_DIGITS = 38


@contextmanager
def polars_errors(title: str, fix: str = "Check that it is whole.") -> Iterator[None]:
    try:
        yield
    except BasisfitError:
        raise
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError, ValueError) as error:
        cause = str(error).partition("\n")[0]
        raise BasisfitError(f"Cannot read {title}: {cause}. {fix}") from None


class LazyTable(PartedTable):
    """A frame whose rows are counted can be read in ranges."""

    def __init__(
        self,
        frame: pl.LazyFrame,
        options: ReadOptions,
        title: str = "the lazy frame",
    ) -> None:
        self._frame = frame
        self._title = title
        self._first = 0
        with polars_errors(title):
            self._schema = frame.collect_schema()
        super().__init__(FrameTable(dict.fromkeys(self._schema), options), options)

    @cached_property
    def _rows(self) -> int | None:
        return None

    def narrow_to(self, rows: Range, *, count_lines: bool = False) -> bool:
        if self._rows is not None and not count_lines:
            self._first = self._rows * rows.part // rows.parts
            self._rows = self._rows * (rows.part + 1) // rows.parts - self._first
            self._frame = self._frame.slice(self._first, self._rows)
        return self._rows is not None

    def _dtype(self, name: str) -> pl.DataType:
        dtype = self._schema[name]
        if isinstance(dtype, pl.Decimal) and dtype.precision > _MAX_DECIMAL_DIGITS:
            raise BasisfitError(
                f"The column {name!r} of {self._title} holds decimals of {dtype.precision} digits, "
                f"and at most {_MAX_DECIMAL_DIGITS} can be read. Save it as floats, or remove it."
            )
        return dtype

    def _selected(self, names: Sequence[str]) -> pl.LazyFrame:
        for name in names:
            self._dtype(name)
        return self._frame.select(map(exactly, names))

    def _restored(self, series: pl.Series) -> pl.Series:
        """A column in a type that the rest of Polars can work with."""
        dtype = series.dtype
        if isinstance(dtype, pl.Datetime) and (dtype.time_zone or "").startswith(("+", "-")):
            return series.dt.convert_time_zone("UTC")
        return without_extension(series)

    def _table(self, frame: pl.DataFrame, place: Place = numbered_from_zero) -> FrameTable:
        columns = {series.name: self._restored(series) for series in frame}
        return FrameTable(columns, self.options, place)

    def _read_head(self, name: str) -> FrameTable:
        with polars_errors(self._title):
            return self._table(self._selected([name]).drop_nulls().head(HEAD_ROWS).collect())

    def _typed_column(self, name: str) -> FrameTable | None:
        if (dtype := self._dtype(name)) == pl.String:
            return None
        with polars_errors(self._title):
            return self._table(pl.DataFrame(schema={name: dtype}))

    def kind(self, name: str, *, numeric: bool = False, usual: str | None = None) -> Kind:
        if self._dtype(name).is_float():
            return NUMBER
        return super().kind(name, numeric=numeric, usual=usual)

    def batches(self, requests: Requests, *, whole: bool = False) -> Iterator[Batch]:
        names = self.names if whole else self.names_in(requests)
        selected = self._selected(names)
        entries = int(_BATCH_ENTRIES * (_WHOLE_SHARE if whole else 1))
        length = max(entries // len(names), _LEAST_BATCH_ROWS)
        start = index = 0
        with polars_errors(self._title):
            for frame in self._frames(selected, length):
                yield self._batch(frame, requests, start, index)
                start += len(frame)
                index += 1
            if not index:
                yield self._batch(selected.collect_schema().to_frame(), requests, 0, 0)

    def _frames(self, selected: pl.LazyFrame, length: int) -> Iterator[pl.DataFrame]:
        if self._rows is None:
            yield from selected.collect_batches(chunk_size=length)
            return
        if self._rows <= length:
            yield selected.collect()
            return
        # One scan of a whole file would keep all that it had read resident.
        scans = math.ceil(self._rows / (_BATCHES_PER_SCAN * length))
        rows = math.ceil(self._rows / scans)
        for start in range(0, self._rows, rows):
            part = selected.slice(start, rows)
            yield from part.collect_batches(chunk_size=math.ceil(rows / math.ceil(rows / length)))

    def _batch(self, frame: pl.DataFrame, requests: Requests, start: int, index: int) -> Batch:
        place = partial(row_of, self._title, self._first + start)
        table = self._table(frame, place)
        columns: dict[Any, Any] = {
            (name, kind): Chunked([chunk.to_numpy() for chunk in frame[name].get_chunks()])
            for name, kind in requests
            if kind == NUMBER and not self.options.na and _has_long_chunks(frame[name])
        }
        if others := tuple(request for request in requests if request not in columns):
            columns.update(zip(others, table.batch(others, index).columns, strict=True))
        done = (start + len(frame)) / self._rows if self._rows else 0.0
        ordered = [columns[request] for request in requests]
        return Batch(ordered, len(frame), place, index, table.original, done)


def _has_long_chunks(series: pl.Series) -> bool:
    return series.dtype == pl.Float64 and 1 < series.n_chunks() <= len(series) // _LEAST_CHUNK_ROWS


def row_of(title: str, first: int, row: int) -> str:
    return f"row {first + row + 1:,} of {title}"


def exactly(name: str) -> pl.Expr:
    """pl.col would take a name such as ^a$ or * for a pattern."""
    return pl.col(f"^{pl.escape_regex(name)}$")
