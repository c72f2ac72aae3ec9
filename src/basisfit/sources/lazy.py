"""Polars lazy frames and Parquet files, a batch at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import polars as pl

from basisfit.errors import BasisfitError
from basisfit.numerics.threads import spans
from basisfit.sources.cells import Kind
from basisfit.sources.frames import FrameTable
from basisfit.sources.options import ReadOptions
from basisfit.sources.table import Batch, Requests, Table

_BATCH_ENTRIES = 3_000_000
_BATCHES_PER_SCAN = 5
_HEAD_ROWS = 2000


class LazyTable(Table):
    def __init__(
        self, frame: pl.LazyFrame, options: ReadOptions, title: str = "the lazy frame"
    ) -> None:
        super().__init__(options)
        self._frame, self._title, self._first = frame, title, 0
        self._rows: int | None = None
        with self._reading():
            self._schema = frame.collect_schema()
            self._empty = FrameTable(self._schema.to_frame(), options)
        self.names, self.data_names = self._empty.names, self._empty.data_names
        self._head = cache(self._read_head)

    @staticmethod
    def of_parquet(path: Path, options: ReadOptions, title: str) -> "LazyTable":
        table = LazyTable(
            pl.scan_parquet(path, glob=False, hive_partitioning=False), options, title
        )
        with table._reading():
            table._rows = table._frame.select(pl.len()).collect().item()
        return table

    def narrow_to(self, part: int, parts: int, *, count_lines: bool = False) -> bool:
        if self._rows is not None and not count_lines:
            self._first, stop = (self._rows * edge // parts for edge in (part, part + 1))
            self._frame, self._rows = (
                self._frame.slice(self._first, stop - self._first),
                stop - self._first,
            )
        return self._rows is not None

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (pl.exceptions.PolarsError, OSError) as error:
            cause = str(error).splitlines()[0]
            raise BasisfitError(
                f"Cannot read {self._title}: {cause}. Check that it is whole."
            ) from None

    def _read_head(self, name: str) -> FrameTable:
        with self._reading():
            head = FrameTable(
                self._frame.select(_column(name)).drop_nulls().head(_HEAD_ROWS).collect(),
                self.options,
            )
        head.notes = self.notes
        return head

    def kind(self, name: str, *, numeric: bool = False, usual: str | None = None) -> Kind:
        table = self._head(name) if self._schema[name] == pl.String else self._empty
        return table.kind(name, numeric=numeric, usual=usual)

    def example(self, name: str) -> Any:
        return self._head(name).example(name)

    def batches(self, requests: Requests, *, whole: bool = False) -> Iterator[Batch]:
        names = (
            self.names
            if whole
            else list(dict.fromkeys(name for name, _ in requests)) or self.names[:1]
        )
        selected, start, index = self._frame.select(map(_column, names)), 0, 0
        with self._reading():
            for frame in self._frames(selected, max(_BATCH_ENTRIES // len(names), 1000)):
                yield self._batch(frame, requests, start, index)
                start, index = start + len(frame), index + 1
            if not index:
                yield self._batch(selected.collect_schema().to_frame(), requests, 0, 0)

    def _frames(self, selected: pl.LazyFrame, length: int) -> Iterator[pl.DataFrame]:
        if self._rows is None:
            yield from selected.collect_batches(chunk_size=length)
            return
        # One scan of a whole file would keep all that it had read resident.
        for span in spans(self._rows, _BATCHES_PER_SCAN * length):
            part = selected.slice(span.start, span.stop - span.start)
            yield from part.collect_batches(
                chunk_size=-(-(span.stop - span.start) // _BATCHES_PER_SCAN)
            )

    def _batch(self, frame: pl.DataFrame, requests: Requests, start: int, index: int) -> Batch:
        table = FrameTable(
            frame,
            self.options,
            lambda row: f"row {self._first + start + row + 1:,} of {self._title}",
        )
        done = (start + len(frame)) / self._rows if self._rows else 0.0
        return replace(table.batch(requests, index), done=done)


def _column(name: str) -> pl.Expr:
    """pl.col would take a name such as ^a$ or * for a pattern."""
    return pl.col(f"^{pl.escape_regex(name)}$")
