"""One or more files with the same columns as one table, with the keys of their folders."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain

import numpy as np
import polars as pl

from basisfit.errors import BasisfitError, listing
from basisfit.io.cells.dates import AmbiguousDates
from basisfit.io.columns import CATEGORY, Kind, in_succession
from basisfit.io.files.formats import open_path
from basisfit.io.files.joining import short_ones_joined
from basisfit.io.files.paths import DataFile
from basisfit.io.files.sentinels import refusing_sentinels
from basisfit.io.memory.frames import FrameTable
from basisfit.io.options import ReadOptions
from basisfit.io.table import Batch, Range, Requests, Siblings, Spelling, Table, loosely

SMALL_BYTES = 1 << 19  # A larger file repays finding its own layout.


class _Wrapper(Table):
    """A table whose columns are described by another."""

    def __init__(self, inner: Table) -> None:
        super().__init__(inner.options)
        self._inner = inner
        self.names = inner.names
        self.data_names = inner.data_names
        self.notes = inner.notes
        self.format_name = inner.format_name
        self.layout_options = inner.layout_options

    def _holder(self, name: str) -> Table:
        return self._inner

    def find(self, name: str) -> str:
        return self._holder(name).find(name)

    def kind(self, name: str, *, numeric: bool = False, usual: str | None = None) -> Kind:
        return self._holder(name).kind(name, numeric=numeric, usual=usual)

    def spelling(self, name: str) -> Spelling:
        return self._holder(name).spelling(name)

    def example(self, name: str) -> object:
        return self._holder(name).example(name)


class _KeyedTable(_Wrapper):
    """Files in Hive folders, with a column for each of their keys that they do not hold themselves.

    A key has a value for each file. `counts` are of the rows of all the files but the last.
    """

    def __init__(self, inner: Table, keys: Sequence[pl.Series], counts: Sequence[int] = ()) -> None:
        super().__init__(inner)
        held = set(map(loosely, inner.names))
        self._keys = {key.name: key for key in keys if loosely(key.name) not in held}
        self._ends = np.cumsum(counts)
        self._row = FrameTable(self._keys, self.options)
        self.names = [*inner.names, *self._keys]
        self.data_names = [*inner.data_names, *self._keys]

    def _holder(self, name: str) -> Table:
        return self._row if name in self._keys else self._inner

    def find(self, name: str) -> str:
        return super().find(Table.find(self, name))

    def narrow_to(self, rows: Range, *, count_lines: bool = False) -> bool:
        return self._inner.narrow_to(rows, count_lines=count_lines)

    def _of_file(self, requests: Requests) -> Requests:
        return tuple(request for request in requests if request[0] not in self._keys)

    def siblings(self, paths: Iterable[str], requests: Requests) -> Siblings | None:
        """Without their keys."""
        return self._inner.siblings(paths, self._of_file(requests))

    def batches(self, requests: Requests, *, whole: bool = False) -> Iterator[Batch]:
        of_keys = tuple(request for request in requests if request[0] in self._keys)
        of_file = self._of_file(requests)
        start = 0
        for batch in self._inner.batches(of_file, whole=whole):
            files = np.searchsorted(self._ends, start + np.arange(batch.count), "right")
            start += batch.count
            keys = {name: key.gather(files) for name, key in self._keys.items()}
            added = FrameTable(keys, self.options, batch.place).batch(of_keys, batch.index)
            columns = dict(zip(of_file + of_keys, batch.columns + added.columns, strict=True))
            yield replace(
                batch,
                columns=[columns[request] for request in requests],
                original=partial(_side_by_side, batch, keys),
            )


def _side_by_side(batch: Batch, keys: dict[str, pl.Series]) -> list[tuple[str, pl.Series]]:
    return [*batch.original(), *keys.items()]


def open_file(file: DataFile, options: ReadOptions, wanted: Sequence[str]) -> Table:
    keys = {key.name for key in file.keys}
    table = open_path(file.path, options, [name for name in wanted if name not in keys])
    return _KeyedTable(table, file.keys) if keys else table


class FilesTable(_Wrapper):
    """Columns are matched by name. Each file has its own format, separator and so on."""

    from_files = True

    def __init__(
        self, files: Sequence[DataFile], options: ReadOptions, wanted: Sequence[str]
    ) -> None:
        self.files = files
        self.open_one = partial(open_file, options=options, wanted=tuple(wanted))
        super().__init__(self.open_one(files[0]))
        self.paths = tuple(os.path.abspath(file.path) for file in files if file.path != "-")

    def tables(self) -> Iterator[Table]:
        """One for each file, opened when it is reached."""
        return map(self._table_at, range(len(self.files)))

    def _table_at(self, position: int) -> Table:
        if not position:
            return self._inner
        table = self.open_one(self.files[position])
        check_alike(table, self.files[position].path, self.files[0].path, self.data_names)
        return table

    def kind(self, name: str, *, numeric: bool = False, usual: str | None = None) -> Kind:
        """From the first file that can tell: one with values there, and dates that are not ambiguous."""
        if len(self.files) == 1:
            return super().kind(name, numeric=numeric, usual=usual)
        doubt = None
        for table in self.tables():
            try:
                kind = table.kind(table.find(name), numeric=numeric, usual=usual)
            except AmbiguousDates as error:
                doubt = doubt or error
                continue
            if kind.name != "number" or table.example(table.find(name)) is not None:
                return kind
        if doubt:
            raise doubt
        return kind

    def batches(self, requests: Requests, *, whole: bool = False) -> Iterator[Batch]:
        batches = self._in_turn(requests, whole)
        if len(self.files) > 1 and not whole:
            batches = short_ones_joined(batches)
        numbered = (replace(batch, index=index) for index, batch in enumerate(batches))
        return refusing_sentinels(numbered, requests, self.options.keep)

    def _in_turn(self, requests: Requests, whole: bool) -> Iterator[Batch]:
        position = alone_until = 0
        while position < len(self.files):
            table = self._table_at(position)
            own = table.requests_like(requests)
            for batch in table.batches(own, whole=whole):
                yield replace(batch, done=(position + batch.done) / len(self.files))
            position += 1
            # A file whose dates are not written as the first's says nothing of the next one's.
            pairs = zip(own, requests, strict=True)
            is_usual = all(a.date_format in (None, b.date_format) for (_, a), (_, b) in pairs)
            asked = own + tuple((name, CATEGORY) for name in table.names if whole)
            while is_usual and position >= alone_until:
                if (siblings := table.siblings(self._small_paths(position), asked)) is None:
                    break
                alone_until = position + len(siblings.places)
                batches = _of_siblings(siblings, self.files[position:alone_until], own, whole)
                try:
                    first = next(batches)
                except BasisfitError:  # Each is then read by itself, and the faulty one is named.
                    break
                position = alone_until
                for batch in chain([first], batches):
                    yield replace(batch, done=position / len(self.files))

    def _small_paths(self, start: int) -> Iterator[str]:
        """From this position on, while the files are small and have the keys of the one before."""
        names = [key.name for key in self.files[start - 1].keys]
        for path, keys in map(self.files.__getitem__, range(start, len(self.files))):
            is_small = path != "-" and os.path.isfile(path) and os.path.getsize(path) < SMALL_BYTES
            if not is_small or [key.name for key in keys] != names:
                return
            yield path


def _of_siblings(
    siblings: Siblings, files: Sequence[DataFile], requests: Requests, whole: bool
) -> Iterator[Batch]:
    table, places, counts = siblings
    if files[0].keys:
        keys = [pl.concat(key) for key in zip(*(file.keys for file in files), strict=True)]
        table = _KeyedTable(table, keys, counts()[:-1])

    def place(start: int, row: int) -> str:
        return in_succession(places, counts())(start + row)

    start = 0
    for batch in table.batches(requests, whole=whole):
        yield replace(batch, place=partial(place, start))
        start += batch.count


def check_alike(table: Table, path: str, first_path: str, first_names: Sequence[str]) -> None:
    differences = {
        "lacks": _not_among(first_names, table.data_names),
        "adds": _not_among(table.data_names, first_names),
    }
    if faults := [f"{verb} {listing(names)}" for verb, names in differences.items() if names]:
        raise BasisfitError(
            f"The columns of {path} differ from those of {first_path}: it "
            f"{' and '.join(faults)}. Give files with the same columns."
        )


def _not_among(names: Sequence[str], others: Sequence[str]) -> list[str]:
    known = set(map(loosely, others))
    return [name for name in names if loosely(name) not in known]
