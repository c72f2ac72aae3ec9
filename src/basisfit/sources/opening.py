"""Whatever users call data, as a `Table`."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from basisfit.errors import BasisfitError
from basisfit.sources.cells import ReadOptions
from basisfit.sources.frames import FrameTable
from basisfit.sources.lazy import LazyTable
from basisfit.sources.table import Table


def open_table(data: Any, options: ReadOptions, wanted: Sequence[str] = ()) -> Table:
    """`wanted` names help to tell a file's header from its title."""
    if isinstance(data, Table):
        return data
    if isinstance(data, str | os.PathLike):
        return _open_file(Path(data), options, wanted)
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


def _open_file(path: Path, options: ReadOptions, wanted: Sequence[str]) -> Table:
    from basisfit.sources.text.delimited import DelimitedTable

    if not path.is_file():
        raise BasisfitError(f"There is no file {str(path)!r}. Check the path.")
    return DelimitedTable(path, str(path), wanted, options)
