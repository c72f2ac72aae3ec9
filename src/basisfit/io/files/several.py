"""Several files with the same columns as one table, with the keys of their folders."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any

import polars as pl

from basisfit.errors import BasisfitError, listing
from basisfit.io.cells.dates import AmbiguousDates
from basisfit.io.columns import Kind
from basisfit.io.files.paths import DataFile
from basisfit.io.memory.frames import FrameTable
from basisfit.io.table import Batch, Requests, Spelling, Table, loosely


class WrappedTable(Table):
    """A table whose columns are described by another."""

    def __init__(self, inner: Table) -> None:
        super().__init__(inner.options)
        self.inner = inner
        self.names = inner.names
        self.data_names = inner.data_names
        self.notes = inner.notes
        self.paths = inner.paths
        self.from_files = inner.from_files

    def holder(self, name: str) -> Table:
        return self.inner

    def find(self, name: str) -> str:
        return self.holder(name).find(name)

    def kind(self, name: str, *, numeric: bool = False, usual: str | None = None) -> Kind:
        return self.holder(name).kind(name, numeric=numeric, usual=usual)

    def spelling(self, name: str) -> Spelling:
        return self.holder(name).spelling(name)

    def example(self, name: str) -> Any:
        return self.holder(name).example(name)

    def batches(self, requests: Requests, *, whole: bool = False) -> Iterator[Batch]:
        return self.inner.batches(requests, whole=whole)


class KeyedTable(WrappedTable):
    """A file in Hive folders, with a column for each of their keys that it does not hold itself."""

    def __init__(self, inner: Table, keys: Sequence[pl.Series]) -> None:
        super().__init__(inner)
        held = set(map(loosely, inner.names))
        self._keys = {key.name: key for key in keys if loosely(key.name) not in held}
        self._row = FrameTable(self._keys, self.options)
        self.names = [*inner.names, *self._keys]
        self.data_names = [*inner.data_names, *self._keys]

    def holder(self, name: str) -> Table:
        return self._row if name in self._keys else self.inner

    def find(self, name: str) -> str:
        return super().find(Table.find(self, name))

    def narrow_to(self, part: int, parts: int, *, count_lines: bool = False) -> bool:
        return self.inner.narrow_to(part, parts, count_lines=count_lines)

    def batches(self, requests: Requests, *, whole: bool = False) -> Iterator[Batch]:
        of_keys = tuple(request for request in requests if request[0] in self._keys)
        of_file = tuple(request for request in requests if request[0] not in self._keys)
        for batch in self.inner.batches(of_file, whole=whole):
            keys = {name: key.new_from_index(0, batch.count) for name, key in self._keys.items()}
            added = FrameTable(keys, self.options, batch.place).batch(of_keys, batch.index)
            columns = dict(zip(of_file + of_keys, batch.columns + added.columns, strict=True))
            yield replace(
                batch,
                columns=[columns[request] for request in requests],
                original=partial(_side_by_side, batch, keys),
            )


def _side_by_side(batch: Batch, keys: dict[str, pl.Series]) -> list[tuple[str, pl.Series]]:
    return [*batch.original(), *keys.items()]


class FilesTable(WrappedTable):
    """Columns are matched by name. Each file has its own format, separator and so on."""

    def __init__(self, files: Sequence[DataFile], open_one: Callable[[DataFile], Table]) -> None:
        super().__init__(open_one(files[0]))
        self.files = files
        self.open_one = open_one

    def opened(self, index: int) -> Table:
        if not index:
            return self.inner
        table = self.open_one(self.files[index])
        check_alike(table, self.files[index].path, self.files[0].path, self.data_names)
        return table

    def kind(self, name: str, *, numeric: bool = False, usual: str | None = None) -> Kind:
        """From the first file that can tell: one with values there, and dates that are not ambiguous."""
        doubt = None
        for table in map(self.opened, range(len(self.files))):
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
        numbers = count()
        for position, table in enumerate(map(self.opened, range(len(self.files)))):
            for batch in table.batches(table.requests_like(requests), whole=whole):
                yield replace(
                    batch, index=next(numbers), done=(position + batch.done) / len(self.files)
                )


def check_alike(table: Table, path: str, first_path: str, first_names: Sequence[str]) -> None:
    mine, theirs = (
        {loosely(name): name for name in names} for names in (first_names, table.data_names)
    )
    if mine.keys() != theirs.keys():
        lacks, adds = (
            [a[key] for key in a if key not in b] for a, b in ((mine, theirs), (theirs, mine))
        )
        differences = [
            f"{verb} {listing(names)}"
            for verb, names in (("lacks", lacks), ("adds", adds))
            if names
        ]
        raise BasisfitError(
            f"The columns of {path} differ from those of {first_path}: it "
            f"{' and '.join(differences)}. Give files with the same columns."
        )
