"""A table written back, a batch at a time, with more columns."""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from typing import IO, TYPE_CHECKING, TypeAlias

import numpy as np

from basisfit.cli.common import destination, plain, say_inferred
from basisfit.errors import BasisfitError
from basisfit.io.rows import Rows
from basisfit.numerics import Array
from basisfit.solve.evaluate import Cautions

if TYPE_CHECKING:
    import polars as pl

    from basisfit.formula.reader import FormulaSource

AddedColumns: TypeAlias = list[tuple[str, Array]]  # Each array has a column for each target.
Columns: TypeAlias = "list[tuple[str, pl.Series]]"


def table_destination(output: str, inputs: list[str]) -> AbstractContextManager[IO[bytes]]:
    if output.lower().endswith((".xlsx", ".xls", ".parquet", ".gz")):
        raise BasisfitError(
            f"The output is CSV, which {output} would misname. End the name with .csv."
        )
    return destination(output, inputs)


def each_batch(source: "FormulaSource", work: Callable[[Columns, Rows], None]) -> None:
    """`work` gets all of the table's own columns, and the rows as the model reads them."""
    order: list[str] = []  # The first batch's columns.
    with source.table.streamed(source.all_requests, whole=True) as batches:
        for batch in batches:
            rows = source.rows(batch)
            columns = batch.original()
            order = order or [name for name, _ in columns]
            work(_in_order(columns, order), rows)


def extended(columns: Columns, added: Iterable[tuple[str, object]]) -> Columns:
    import polars as pl

    columns = list(columns)
    taken = {name for name, _ in columns}
    for name, values in added:
        while name in taken:
            name += "_new"
        taken.add(name)
        columns.append((name, pl.Series(values=values)))  # type: ignore[arg-type]
    return columns


class Writer:
    """CSV is written as it comes. JSON is one object of whole columns, so it waits for `finish`."""

    def __init__(self, file: IO[bytes], *, as_json: bool = False) -> None:
        self._file = file
        self._as_json = as_json
        self._started = False
        self._held: list[Columns] = []

    def write(self, columns: Columns) -> None:
        from basisfit.cli.csv_output import write_csv

        if self._as_json:
            self._held.append(columns)
        else:
            write_csv(self._file, columns, header=not self._started)
        self._started = True

    def finish(self) -> None:
        if self._as_json:
            columns = extended([], joined(self._held))
            fields = {name: list(map(plain, series)) for name, series in columns}
            self._file.write(f"{json.dumps(fields, default=str)}\n".encode())


def joined(batches: list[Columns]) -> Iterator[tuple[str, "pl.Series"]]:
    import polars as pl

    for parts in zip(*batches, strict=True):
        frames = [series.to_frame("cells") for _, series in parts]
        yield parts[0][0], pl.concat(frames, how="vertical_relaxed").to_series()


def _in_order(columns: Columns, order: list[str]) -> Columns:
    """A later file may have its columns in another order than the first."""
    from basisfit.io.table import loosely

    if [name for name, _ in columns] == order:
        return columns
    found = {loosely(name): series for name, series in columns}
    blank = columns[0][1].clear(len(columns[0][1]))
    return [(name, found.get(loosely(name), blank)) for name in order]


def write_extended(
    file: IO[bytes],
    source: "FormulaSource",
    results: Callable[[Rows], tuple[AddedColumns, Cautions]],
) -> None:
    """The source's table as CSV, with the `results` of each batch beside it."""
    targets = source.reader.labels.targets
    writer = Writer(file)
    total = Cautions()

    def write(columns: Columns, rows: Rows) -> None:
        nonlocal total
        named, cautions = results(rows)
        total += cautions
        added = (
            (f"{name}_{target}" if len(targets) > 1 else name, np.ascontiguousarray(each[:, k]))
            for k, target in enumerate(targets)
            for name, each in named
        )
        writer.write(extended(columns, added))

    each_batch(source, write)
    say_inferred(source.table.notes)
    total.report()
