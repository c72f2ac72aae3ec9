"""Whatever users call data, as a `Table`."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import polars as pl

from basisfit.errors import BasisfitError
from basisfit.io.columns import ISO_DATE
from basisfit.io.dask.tables import DaskTable, SharedFiles
from basisfit.io.files.paths import files_at
from basisfit.io.files.several import FilesTable
from basisfit.io.forks import need_polars
from basisfit.io.memory.frames import FrameTable
from basisfit.io.memory.lazy import LazyTable
from basisfit.io.options import File, ReadOptions
from basisfit.io.records import as_columns
from basisfit.io.table import Table

_LAYOUT = ("sep", "encoding", "header", "skip", "sheet")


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
    if _is_path(data):
        data = [data]
    if not (isinstance(data, list | tuple) and data and all(map(_is_path, data))):
        table = _open_frame(as_columns(data), options)
        _refuse_unused(options, [table])
        return table
    need_polars("Reading a file")
    files = files_at(list(map(os.fsdecode, data)))
    table = (SharedFiles if on_workers else FilesTable)(files, options, wanted)
    _refuse_unused(options, table.tables())
    return table


def _is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def _open_frame(data: Any, options: ReadOptions) -> Table:
    if hasattr(type(data), "npartitions") and hasattr(data, "columns"):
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


def refuse_unused_date_format(table: Table, wanted: Sequence[str]) -> None:
    """Only for a fit: the option stays with it, and a later table need not spell dates that way."""
    given = table.options.date_format
    if given is None:
        return
    for name in [*wanted, *table.data_names]:
        with suppress(BasisfitError):
            kind = table.kind(table.find(name), numeric=True)
            if kind.name == "date" and kind.date_format in (given, ISO_DATE, None):
                return
    raise BasisfitError(
        f"No column has dates that match date_format={given!r} (--date-format). Correct it, as in "
        '"%d/%m/%Y" for 31/12/2024, or leave it out.'
    )


def _refuse_unused(options: ReadOptions, tables: Iterable[Table]) -> None:
    """An option is used if any of the tables uses it."""
    unused = [name for name in _LAYOUT if getattr(options, name) is not None]
    formats = set()
    for table in tables:
        formats.add(table.format_name)
        unused = [name for name in unused if name not in table.layout_options]
        if not unused:
            return
    name = unused[0]
    flag = "no-header" if name == "header" and not options.header else name
    raise BasisfitError(
        f"{name}= (--{flag}) does not apply to {' or '.join(sorted(formats))}. Leave it out."
    )
