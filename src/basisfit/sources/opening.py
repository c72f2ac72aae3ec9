"""Whatever users call data, as a `Table`."""

import glob
import os
import shutil
import sys
import tempfile
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
import polars as pl

from basisfit.errors import BasisfitError
from basisfit.sources.distributed_tables import DaskTable, SharedFiles
from basisfit.sources.files import FilesTable
from basisfit.sources.frames import FrameTable
from basisfit.sources.lazy import LazyTable
from basisfit.sources.options import File, ReadOptions
from basisfit.sources.table import Table
from basisfit.sources.text.delimited import DelimitedTable
from basisfit.sources.text.workbook import WorkbookTable

_WORKBOOK_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def open_table(
    data: Any, options: ReadOptions, wanted: Sequence[str] = (), *, on_workers: bool = False
) -> Table:
    """`wanted` names help to tell a file's header from its title.

    With `on_workers`, Dask's workers read the files.
    """
    if isinstance(data, Table):
        return data
    if isinstance(data, File):
        return open_table(data.path, replace(options, **data.options), wanted)
    if isinstance(data, str | os.PathLike):
        data = [data]
    if (
        isinstance(data, list | tuple)
        and data
        and all(isinstance(each, str | os.PathLike) for each in data)
    ):
        paths = [path for each in data for path in _expanded(os.fsdecode(each))]
        open_one = partial(_open_path, options=options, wanted=tuple(wanted))
        table = open_one(paths[0]) if len(paths) == 1 else FilesTable(paths, open_one, options)
        table.paths = tuple(os.path.abspath(path) for path in paths if path != "-")
        return SharedFiles(table, open_one) if on_workers else table
    if hasattr(data, "npartitions") and hasattr(data, "columns"):
        return DaskTable(data, options)
    if isinstance(data, pl.LazyFrame):
        return LazyTable(data, options)
    if isinstance(data, np.ndarray) and data.dtype.names:
        data = {name: data[name] for name in data.dtype.names}
    if isinstance(data, Mapping) or hasattr(data, "columns"):
        return FrameTable(data, options)
    raise BasisfitError(
        f"The data are a {type(data).__name__}; give a path, a data frame or a dict of columns. "
        "For plain arrays, use bf.fit."
    )


def _expanded(pattern: str) -> list[str]:
    pattern = os.path.expanduser(pattern)
    if os.path.isdir(pattern):
        names = [
            name for name in sorted(os.listdir(pattern)) if not name.startswith((".", "_", "~$"))
        ]
        paths = [path for name in names if os.path.isfile(path := os.path.join(pattern, name))]
    elif pattern == "-" or os.path.exists(pattern):
        return [pattern]
    else:
        paths = sorted(filter(os.path.isfile, glob.glob(pattern, recursive=True)))
    if not paths:
        raise BasisfitError(f"There is no file at {pattern!r}. Check the path.")
    return paths


def _open_path(name: str, options: ReadOptions, wanted: Sequence[str]) -> Table:
    try:
        if name == "-":
            return _spooled(sys.stdin.buffer, "standard input", options, wanted)
        if not os.path.isfile(name):
            with open(name, "rb") as pipe:
                return _spooled(pipe, name, options, wanted)
        return _open_file(Path(name), name, options, wanted)
    except OSError as error:
        raise BasisfitError(f"Cannot read {name}: {error.strerror or error}.") from None


def _spooled(stream: IO[bytes], title: str, options: ReadOptions, wanted: Sequence[str]) -> Table:
    """A fit may read its rows twice, so a pipe is copied to a file that lives as long as its table."""
    folder = tempfile.TemporaryDirectory(prefix="basisfit-")
    try:
        with (path := Path(folder.name, "spool")).open("wb") as file:
            shutil.copyfileobj(stream, file)
        table = _open_file(path, title, options, wanted)
    except BaseException:
        folder.cleanup()
        raise
    weakref.finalize(table, folder.cleanup)
    return table


def _open_file(path: Path, title: str, options: ReadOptions, wanted: Sequence[str]) -> Table:
    with path.open("rb") as file:
        start = file.read(5)
    if start[:4] == b"PAR1" and not start[4:].isalnum() and start[4:] not in b",;\t \r\n":
        return LazyTable.of_parquet(path, options, title)
    if start[:4] in _WORKBOOK_STARTS:
        return WorkbookTable(path, title, wanted, options)
    return DelimitedTable(path, title, wanted, options)
