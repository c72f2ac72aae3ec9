"""Several files with the same columns, as one table."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import count
from typing import Any

from basisfit.errors import BasisfitError, listing
from basisfit.sources.cells import Kind
from basisfit.sources.dates import AmbiguousDates
from basisfit.sources.options import ReadOptions
from basisfit.sources.table import Batch, Requests, Spelling, Table, loosely


class FilesTable(Table):
    """Columns are matched by name. Each file has its own separator, encoding and so on."""

    def __init__(
        self, paths: Sequence[str], open_one: Callable[[str], Table], options: ReadOptions
    ) -> None:
        super().__init__(options)
        self.files, self.open_one, self._first = paths, open_one, open_one(paths[0])
        self.names, self.data_names, self.notes = (
            self._first.names,
            self._first.data_names,
            self._first.notes,
        )

    def opened(self, index: int) -> Table:
        if not index:
            return self._first
        table = self.open_one(self.files[index])
        check_alike(table, self.files[index], self.files[0], self.data_names)
        return table

    def find(self, name: str) -> str:
        return self._first.find(name)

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

    def spelling(self, name: str) -> Spelling:
        return self._first.spelling(name)

    def example(self, name: str) -> Any:
        return self._first.example(name)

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
