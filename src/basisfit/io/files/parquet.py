"""Parquet files, with the categories and periods that pandas declared in them."""

import base64
import json
import os
import re
from collections.abc import Iterable
from copy import copy
from functools import cache, cached_property, partial
from itertools import islice, takewhile
from pathlib import Path

import polars as pl

from basisfit.errors import BasisfitError
from basisfit.io.columns import CATEGORY, NUMBER, Kind
from basisfit.io.levels.keys import key_of
from basisfit.io.memory.lazy import LazyTable, exactly, polars_errors, row_of
from basisfit.io.options import ReadOptions
from basisfit.io.table import Requests, Siblings

_scan = partial(pl.scan_parquet, glob=False, hive_partitioning=False)
_MOST_SIBLINGS = 256  # One scan keeps all that it has read resident.
_PART_HOUR_OFFSET = re.compile(rb"[+-][01]\d:?(?!00)[0-5]\d\0")  # A string of the Arrow schema.


class ParquetTable(LazyTable):
    format_name = "Parquet"

    def __init__(self, path: Path, title: str, options: ReadOptions) -> None:
        with polars_errors(title):
            metadata = pl.read_parquet_metadata(path)
            if _PART_HOUR_OFFSET.search(base64.b64decode(metadata.get("ARROW:schema", ""))):
                # Polars has no other switch, and without it panics at a zone such as +05:30.
                os.environ["POLARS_IGNORE_TIMEZONE_PARSE_ERROR"] = "1"
            frame = _scan(path)
            self._is_ordered = {
                column.get("field_name"): (column.get("metadata") or {}).get("ordered")
                for column in json.loads(metadata.get("pandas", "{}")).get("columns", [])
                if column.get("pandas_type") == "categorical"
            }
        super().__init__(frame, options, title)
        self._path = path
        self._whole = frame
        self._levels = cache(self._read_levels)

    @cached_property
    def _rows(self) -> int | None:
        with polars_errors(self._title):
            return int(self._whole.select(pl.len()).collect().item())

    def siblings(self, paths: Iterable[str], requests: Requests) -> Siblings | None:
        # Each file has its own order of declared levels, and its own spelling of numbers and dates.
        for name, kind in requests:
            is_text = self._schema[name] in (pl.String, pl.Categorical, pl.Enum)
            if name in self._is_ordered or (is_text and kind != CATEGORY):
                return None
        alike = list(takewhile(self._is_like, islice(paths, _MOST_SIBLINGS)))
        if not alike:
            return None
        title = f"the files from {alike[0]} to {alike[-1]}"

        @cache
        def counts() -> list[int]:
            source = "".join(self.names) + "_"  # No column has this name.
            with polars_errors(title):
                scan = _scan(list(dict.fromkeys(alike)), include_file_paths=source)
                counted = scan.group_by(exactly(source)).len().collect()
            found = {
                Path(path): count for path, count in counted.iter_rows()
            }  # As Polars spells it.
            return [found.get(Path(path), 0) for path in alike]

        table = copy(self)
        LazyTable.__init__(table, _scan(alike), self.options, title)
        table._rows = None
        return Siblings(table, [partial(row_of, path, 0) for path in alike], counts)

    def _is_like(self, path: str) -> bool:
        try:
            other = ParquetTable(Path(path), path, self.options)
        except BasisfitError:
            return False
        return (other._schema, other._is_ordered) == (self._schema, self._is_ordered)

    def _has_number_levels(self, name: str) -> bool:
        """An Enum holds them as text, which declared levels of numbers are not."""
        dtype = self._schema[name]
        return name in self._is_ordered and (dtype.is_numeric() or dtype == pl.Boolean)

    def kind(self, name: str, *, numeric: bool = False, usual: str | None = None) -> Kind:
        if numeric and self._has_number_levels(name):
            return NUMBER
        return super().kind(name, numeric=numeric, usual=usual)

    def example(self, name: str) -> object:
        label = super().example(name)
        return float(label) if isinstance(label, str) and self._has_number_levels(name) else label

    def _restored(self, series: pl.Series) -> pl.Series:
        series = super()._restored(series)
        if series.name not in self._is_ordered or isinstance(series.dtype, pl.Enum):
            return series
        values = series.cast(pl.String) if series.dtype == pl.Categorical else series
        # Rows appended later may have levels that the first rows did not declare.
        levels = pl.concat([self._levels(series.name), values.drop_nulls().unique()])
        levels = levels.unique(maintain_order=True)
        labels = [level if isinstance(level, str) else str(key_of(level)) for level in levels]
        return values.replace_strict(levels, labels, default=None, return_dtype=pl.Enum(labels))

    def _read_levels(self, name: str) -> pl.Series:
        """Parquet keeps the order only of text levels, in a dictionary that Polars does not show."""
        if self._schema[name] in (pl.Categorical, pl.String) and self._rows:
            try:
                from pyarrow.parquet import ParquetFile
            except ImportError:
                if self._is_ordered[name]:
                    raise BasisfitError(
                        f"The column {name!r} of {self._title} is an ordered category, and its "
                        "order can be read only with pyarrow. Run: pip install pyarrow"
                    ) from None
                self.note(
                    f"the levels of {name} in alphabetical order, as pyarrow is not installed"
                )
            else:
                with ParquetFile(self._path, read_dictionary=[name]) as file:
                    first = next(file.iter_batches(batch_size=1, columns=[name]))
                return pl.Series(first.column(0).dictionary.to_pylist(), dtype=pl.String)
        elif self._is_ordered[name] and self._rows:
            self.note(f"the levels of {name} in ascending order, as Parquet keeps no other")
        found = self._whole.select(exactly(name)).unique().drop_nulls().collect(engine="streaming")
        values = super()._restored(found.to_series())
        return (values.cast(pl.String) if values.dtype == pl.Categorical else values).sort()
