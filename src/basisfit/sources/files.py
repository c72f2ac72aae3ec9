"""Several files with the same columns, as one table."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import count
from typing import Any

from basisfit.errors import BasisfitError, listing
from basisfit.sources.cells import Kind
from basisfit.sources.dates import AmbiguousDates
from basisfit.sources.options import ReadOptions
from basisfit.sources.table import Batch, Requests, Table, loosely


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
        mine, theirs = ({loosely(name): name for name in each.data_names} for each in (self, table))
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
                f"The columns of {self.files[index]} differ from those of {self.files[0]}: it "
                f"{' and '.join(differences)}. Give files with the same columns."
            )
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

    def example(self, name: str) -> Any:
        return self._first.example(name)

    def requests_for(self, table: Table, requests: Requests) -> Requests:
        found = [(table.find(name), kind) for name, kind in requests]
        return tuple(
            (name, table.kind_like(name, kind) if kind.name == "date" else kind)
            for name, kind in found
        )

    def batches(self, requests: Requests, *, whole: bool = False) -> Iterator[Batch]:
        numbers = count()
        for table in map(self.opened, range(len(self.files))):
            for batch in table.batches(self.requests_for(table, requests), whole=whole):
                yield replace(batch, index=next(numbers))
