"""Whatever users call data, as a `Table`."""

import os
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from basisfit.errors import BasisfitError
from basisfit.io.dask.tables import DaskTable, SharedFiles
from basisfit.io.files.formats import open_path
from basisfit.io.files.json_records import JsonTable
from basisfit.io.files.parquet import ParquetTable
from basisfit.io.files.paths import DataFile, files_at
from basisfit.io.files.sentinels import CheckedTable
from basisfit.io.files.several import FilesTable, KeyedTable
from basisfit.io.forks import need_polars
from basisfit.io.memory.frames import FrameTable
from basisfit.io.memory.lazy import LazyTable
from basisfit.io.options import File, ReadOptions
from basisfit.io.table import Table
from basisfit.io.text.delimited import DelimitedTable
from basisfit.io.text.workbook import WorkbookTable

_LAYOUT = ("sep", "encoding", "header", "skip", "sheet")
# What each kind of table is called, and the options that it has no use for.
_FORMATS: dict[type[Table], tuple[str, tuple[str, ...]]] = {
    DelimitedTable: ("delimited text", ("sheet",)),
    WorkbookTable: ("a workbook", ("sep", "encoding")),
    JsonTable: ("JSON", ("sep", "header", "skip", "sheet")),
    ParquetTable: ("Parquet", _LAYOUT),
}


def open_table(
    data: Any, options: ReadOptions, wanted: Sequence[str] = (), *, on_workers: bool = False
) -> Table:
    """`wanted` names help to tell a file's header from its title.

    With `on_workers`, Dask's workers read the files.
    """
    if isinstance(data, Table):
        return data
    if isinstance(data, File):
        return open_table(data.path, data.added_to(options), wanted, on_workers=on_workers)
    if isinstance(data, str | os.PathLike):
        data = [data]
    if (
        isinstance(data, list | tuple)
        and data
        and all(isinstance(each, str | os.PathLike) for each in data)
    ):
        need_polars("Reading a file")
        return _open_files(files_at(list(map(os.fsdecode, data))), options, wanted, on_workers)
    table = _open_frame(data, options)
    _refuse_unused(options, [table])
    return table


def _open_frame(data: Any, options: ReadOptions) -> Table:
    if hasattr(data, "npartitions") and hasattr(data, "columns"):
        return DaskTable(data, options)
    if isinstance(data, pl.LazyFrame):
        need_polars("Reading a lazy frame")
        return LazyTable(data, options)
    if isinstance(data, np.ndarray) and data.dtype.names:
        data = {name: data[name] for name in data.dtype.names}
    if isinstance(data, Mapping) or hasattr(data, "columns"):
        return FrameTable(data, options)
    raise BasisfitError(
        f"The data are a {type(data).__name__}; give a path, a data frame or a dict of columns. "
        "For plain arrays, use bf.fit."
    )


def _open_files(
    files: list[DataFile], options: ReadOptions, wanted: Sequence[str], on_workers: bool
) -> Table:
    open_one = partial(_open_file, options=options, wanted=tuple(wanted))
    if len(files) == 1:
        table = open_one(files[0])
        _refuse_unused(options, [table])
    else:
        table = FilesTable(files, open_one)
        _refuse_unused(options, map(table.opened, range(len(files))))
    table.paths = tuple(os.path.abspath(file.path) for file in files if file.path != "-")
    table.from_files = True
    table = CheckedTable(table)
    return SharedFiles(table, files, open_one) if on_workers else table


def _open_file(file: DataFile, options: ReadOptions, wanted: Sequence[str]) -> Table:
    keys = {key.name for key in file.keys}
    table = open_path(file.path, options, [name for name in wanted if name not in keys])
    return KeyedTable(table, file.keys) if keys else table


def _refuse_unused(options: ReadOptions, tables: Iterable[Table]) -> None:
    """An option is used if any of the tables uses it."""
    unused = [name for name in _LAYOUT if getattr(options, name) is not None]
    formats = set()
    for table in tables:
        reader = table.inner if isinstance(table, KeyedTable) else table
        called, ignored = _FORMATS.get(type(reader), ("a table of named columns", _LAYOUT))
        formats.add(called)
        unused = [name for name in unused if name in ignored]
        if not unused:
            return
    name = unused[0]
    flag = "no-header" if name == "header" and not options.header else name
    raise BasisfitError(
        f"{name}= (--{flag}) does not apply to {' or '.join(sorted(formats))}. Leave it out."
    )
