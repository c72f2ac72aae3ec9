"""What every table offers: named columns of a known kind, a batch of rows at a time."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple
from unicodedata import normalize

import polars as pl

from basisfit.errors import BasisfitError, no_such_column
from basisfit.io.alignment import RowIndex
from basisfit.io.columns import ISO_DATE, NUMBER, Column, Kind, Place
from basisfit.io.options import ReadOptions
from basisfit.io.progress import read_ahead, with_progress
from basisfit.io.rows import Part, merge_pairwise

_FEW_NAMES = 16  # Searching these is quicker than making a set of them.

Requests = tuple[tuple[str, Kind], ...]
# How a column's text was kept: as typed values, or as the cells of a sheet, with or without quotes.
Spelling = Literal["exact", "bare", "quoted"]


class Range(NamedTuple):
    """One of so many runs of a file's rows, of about equal size."""

    part: int
    parts: int


WHOLE_FILE = Range(0, 1)


@dataclass
class Batch:
    columns: list[Column]  # One for each request.
    count: int
    place: Place
    index: int
    original: Callable[[], list[tuple[str, pl.Series]]]  # Every column, if the batch is `whole`.
    done: float = 1.0  # The share of the table that has been read with it.
    share: float = 1.0  # As for `Rows`.
    file_rows: int | None = None  # As for `Rows`.


class Siblings(NamedTuple):
    """Small files that are read as one `table`, which does not say where its rows are."""

    table: "Table"
    places: Sequence[Place]  # One for each file.
    counts: Callable[[], Sequence[int]]  # Of each file's rows.


class Table(ABC):
    """`names` are distinct. `data_names` leaves out row names and columns with nothing in them."""

    names: Sequence[str]
    data_names: Sequence[str]
    row_index: RowIndex | None = None
    in_memory = False
    from_files = False  # Or from standard input.
    format_name = "a table of named columns"  # As messages call it.
    layout_options: tuple[str, ...] = ()  # Those of sep, encoding, header, skip and sheet it uses.
    paths: tuple[str, ...] = ()  # The files that it comes from.

    def __init__(self, options: ReadOptions) -> None:
        self.options = options
        self.notes: list[str] = []  # What was inferred.

    @abstractmethod
    def batches(self, requests: Requests, *, whole: bool = False) -> Iterator[Batch]:
        """At least one, even if it is empty. Only `whole` batches read every column."""

    @abstractmethod
    def kind(self, name: str, *, numeric: bool = False, usual: str | None = None) -> Kind:
        """`numeric` says that numbers or dates are wanted; `usual` is the date format to prefer."""

    @abstractmethod
    def example(self, name: str) -> object:
        """One of the column's values, or None if it has none."""

    def spelling(self, name: str) -> Spelling:
        """In a "quoted" column a marker without quotes is null already, so any NA left is a level."""
        return "exact"

    def fold(
        self, requests: Requests, work: Callable[[Batch], Part], merge: Callable[[Part, Part], Part]
    ) -> Part:
        with self.streamed(requests) as batches:
            return merge_pairwise(map(work, batches), merge)

    def streamed(
        self, requests: Requests, *, whole: bool = False
    ) -> closing[Generator[Batch, None, None]]:
        """The batches, read ahead and with a progress bar."""
        return closing(with_progress(read_ahead(self._sized(self.batches(requests, whole=whole)))))

    def _sized(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        """Tells each batch of a file how many rows to expect in all, from those read so far."""
        seen = 0
        for batch in batches:
            seen += batch.count
            if self.from_files:
                batch.file_rows = round(seen / (batch.done or 1))
            yield batch

    def narrow_to(self, rows: Range, *, count_lines: bool = False) -> bool:
        """Read only these rows from now on. False where that cannot be done."""
        return False

    def siblings(self, paths: Iterable[str], requests: Requests) -> Siblings | None:
        """The first of these small files, for as long as each would be read just as this one is."""
        return None

    def names_in(self, requests: Requests) -> Sequence[str]:
        """The columns to read. One is always needed, to count the rows."""
        return list(dict.fromkeys(name for name, _ in requests)) or self.names[:1]

    def requests_like(self, requests: Requests) -> Requests:
        """Another file's requests, in this one's names and date formats."""
        found = [(self.find(name), kind) for name, kind in requests]
        return tuple(
            (name, self.kind_like(name, kind) if kind.name == "date" else kind)
            for name, kind in found
        )

    def find(self, name: str) -> str:
        """The column of this name; failing that, the only one that differs just in case or spacing."""
        if name in (self.names if len(self.names) <= _FEW_NAMES else self._exact):
            return name
        alike = self._loose.get(loosely(name), [])
        if len(alike) != 1:
            raise BasisfitError(no_such_column(name, self.names))
        return alike[0]

    @cached_property
    def _exact(self) -> set[str]:
        return set(self.names)

    @cached_property
    def _loose(self) -> dict[str, list[str]]:
        alike: dict[str, list[str]] = {}
        for name in self.names:
            alike.setdefault(loosely(name), []).append(name)
        return alike

    def kind_like(self, name: str, fitted: Kind) -> Kind:
        """How to read a column that had the kind `fitted` in the fit."""
        if fitted.name == "number":
            return NUMBER
        kind = self.kind(name, numeric=True, usual=fitted.date_format or ISO_DATE)
        if kind.name == "date":
            return kind
        if (example := self.example(name)) is None:
            return fitted._replace(date_format=fitted.date_format or ISO_DATE)
        raise BasisfitError(
            f"The column {name!r} held dates in the fit, but has {example!r} here. Give dates."
        )

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)


def loosely(name: str) -> str:
    """The same for names that differ only in case, spaces, underscores or a leading #."""
    return "".join(normalize("NFC", name).casefold().lstrip("#").replace("_", " ").split())
