"""What delimited text and workbooks share: cells of text under a header."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial

import polars as pl

from basisfit.errors import BasisfitError
from basisfit.io.cells.kinds import chosen_decimal, from_text, kind_of_text
from basisfit.io.cells.numbers import is_number, present, without_sentinels
from basisfit.io.columns import CATEGORY, NUMBER, Column, Kind, Place
from basisfit.io.options import ReadOptions
from basisfit.io.table import Batch, Requests, Spelling, Table
from basisfit.io.text.body import Body
from basisfit.io.text.chunks import HEAD_ROWS
from basisfit.io.text.layout import find_layout
from basisfit.io.text.shapes import Record
from basisfit.io.text.totals import why_total

_LATE_SAMPLE_ROWS = 5000  # Of a column that is empty at the top.
_DECIMAL_COMMA = r"^([+-]?[0-9]*),([0-9]+(?:[eE][+-]?[0-9]+)?)$"


@dataclass
class CellRange:
    """Some columns of some rows, by position: text, or numbers where they parsed at once."""

    columns: dict[int, pl.Series]
    count: int
    place: Place
    done: float = 1.0

    @property
    def types(self) -> dict[int, pl.DataType]:
        return {j: series.dtype for j, series in self.columns.items()}


class SheetTable(Table):
    """Its layout is found once, from the first `records`. Subclasses `read` the rest."""

    usual_decimal: str | None = "."  # Taken where each number, like 1.234, could be read two ways.
    names_rows = False  # Whether a column of numbers without a heading may be R's row names.

    def __init__(
        self, records: list[Record], wanted: Sequence[str], options: ReadOptions, title: str
    ) -> None:
        super().__init__(options)
        self.title = title
        self.layout = find_layout(records[:HEAD_ROWS], wanted, options, title)
        self.header_lines = self.layout.last_line
        self.notes += self.layout.notes
        self._top = self.rows_of(records)
        self._sample = [row.cells for row in self._top]
        self.headings = _over_the_data(list(self.layout.headings), self._sample, self.names_rows)
        if len(self.headings) > 1 and tuple(self.headings[1:]) == self.layout.headings:
            self.note("the first column as row names")
        self.width = len(self.headings)
        self._kinds: dict[tuple[str, str | None], Kind] = {}
        self._decimal = cache(self._find_decimal)
        self._name_columns()

    def rows_of(self, records: Sequence[Record], body: Body | None = None) -> list[Record]:
        """The table's rows among the records from the top, or among the next that `body` meets."""
        body = body or Body(self.layout, self.options, self.title)
        rows = list(body.rows([record for record in records if record.line > self.header_lines]))
        if body.end:
            self.note(f"the table ends above line {body.end.line}, {body.end}")
        return rows

    def _name_columns(self) -> None:
        counts = Counter(self.headings)
        self._repeated = {name for name, count in counts.items() if name and count > 1}
        self.positions: dict[str, int] = {}
        self.data_names = []
        for j, heading in enumerate(self.headings):
            name = heading or f"c{j + 1}"
            while not heading and name in counts:
                name += "_"
            self.positions.setdefault(name, j)
            is_headed = heading and self.layout.has_header
            is_row_names = not heading and j == 0
            if is_headed or (not is_row_names and 2 * self._filled(j) >= len(self._sample)):
                self.data_names.append(name)
        self.names = list(self.positions)

    def _filled(self, j: int) -> int:
        """How many rows of the sample have something in this column."""
        return sum(map(bool, self.sampled_cells(j)))

    @abstractmethod
    def read(
        self, numbers: Sequence[int], texts: Sequence[int], decimal: str
    ) -> Iterator[CellRange]:
        """Every row that is not empty. The columns at `numbers` may come back parsed."""

    def refuse_totals(self, last: list[Record]) -> None:
        """Among the last rows, or as the first."""
        for record in [*last, *self._top[:1]]:
            if reason := why_total(record, self._top):
                raise BasisfitError(
                    f"Line {record.line} of {self.title} {reason}, "
                    "so it looks like a summary of the other rows. Remove it."
                )

    def find(self, name: str) -> str:
        found = super().find(name)
        if found in self._repeated:
            raise BasisfitError(
                f"More than one column of {self.title} is headed {found!r}. Rename them."
            )
        return found

    def sample(self, name: str) -> pl.Series:
        j = self.positions[name]
        cells = [row[j] if j < len(row) else None for row in self._sample]
        return pl.Series(cells, dtype=pl.String)

    def _all_cells(self, name: str) -> Iterator[pl.Series]:
        j = self.positions[name]
        return (piece.columns[j] for piece in self.read([], [j], "."))

    def kind(self, name: str, *, numeric: bool = False, usual: str | None = None) -> Kind:
        if (name, usual) not in self._kinds:
            if self.options.date_format is None and self._holds_plain_numbers(name):
                self._kinds[name, usual] = NUMBER
                return NUMBER
            sample = self.sample(name)
            if present(sample, self.options).is_null().all():
                later = (present(each, self.options).drop_nulls() for each in self._all_cells(name))
                sample = next(filter(len, later), sample).head(_LATE_SAMPLE_ROWS)
            everything = partial(self._all_cells, name)
            self._kinds[name, usual] = kind_of_text(self, name, sample, everything, usual)
        return self._kinds[name, usual]

    def _holds_plain_numbers(self, name: str) -> bool:
        """Most columns of a wide table do, and asking Polars of each would take longer than the fit."""
        cells = {cell.lower() for cell in self.sampled_cells(self.positions[name])}
        cells.difference_update(self.options.markers())
        return bool(cells) and all(map(is_number, cells))

    def sampled_cells(self, j: int) -> list[str]:
        return [row[j].strip() for row in self._sample if j < len(row)]

    def spelling(self, name: str) -> Spelling:
        return "bare"

    def example(self, name: str) -> object:
        return next(iter(present(self.sample(name), self.options).drop_nulls()), None)

    def _find_decimal(self, names: tuple[str, ...]) -> str:
        """From the columns in use; where they leave a doubt, from the others too."""
        try:
            return self._decimal_of(names)
        except BasisfitError:
            return self._decimal_of(self.names)

    def _decimal_of(self, names: Sequence[str]) -> str:
        samples = {name: self.sample(name) for name in names}
        return chosen_decimal(self, samples, usual=self.usual_decimal)

    def batches(self, requests: Requests, *, whole: bool = False) -> Iterator[Batch]:
        numeric = tuple(name for name, kind in requests if kind.name == "number")
        decimal = self._decimal(numeric) if numeric else "."
        texts = {self.positions[name] for name, kind in requests if kind.name != "number"}
        texts |= set(range(self.width)) if whole else set()
        numbers = {self.positions[name] for name in numeric} - texts
        for index, piece in enumerate(self.read(sorted(numbers), sorted(texts), decimal)):
            columns = [self._converted(piece, name, kind, decimal) for name, kind in requests]
            original = partial(self._original, piece, decimal)
            yield Batch(columns, piece.count, piece.place, index, original, piece.done)

    def _converted(self, piece: CellRange, name: str, kind: Kind, decimal: str) -> Column:
        cells = piece.columns[self.positions[name]]
        if cells.dtype == pl.Float64:
            return without_sentinels(cells.to_numpy(), self.options)
        if kind == CATEGORY and (garbled := cells.str.contains("\ufffd", literal=True)).any():
            row = garbled.arg_true()[0]
            raise BasisfitError(
                f"The column {name!r} has {cells[row]!r} at {piece.place(row)}, which is not in the "
                "encoding of the file's first lines. Give encoding= (--encoding)."
            )
        return from_text(cells, name, kind, lambda: decimal, self.options, piece.place)

    def _original(self, piece: CellRange, decimal: str) -> list[tuple[str, pl.Series]]:
        """Without columns that have neither a heading nor values, and with decimal points."""
        shown = [j for j, heading in enumerate(self.headings) if heading or self._filled(j)]
        columns = [piece.columns[j].str.strip_chars() for j in shown]
        if decimal == ",":
            columns = [cells.str.replace(_DECIMAL_COMMA, "${1}.${2}") for cells in columns]
        return [(self.headings[j], cells) for j, cells in zip(shown, columns, strict=True)]


def _over_the_data(names: list[str], body: list[list[str]], names_rows: bool) -> list[str]:
    """A heading for each column of the data."""
    if not body:
        return names
    width = Counter(map(len, body)).most_common(1)[0][0]
    rows = [cells for cells in body if len(cells) == width]
    if width == len(names) + 1 and names[-1]:
        labels = {cells[0] for cells in rows}
        names_rows = names_rows or not any(map(is_number, labels))
        if names_rows and any(cells[-1].strip() for cells in rows) and len(labels) == len(rows):
            return ["", *names]
    unused = not any(cell.strip() for cells in rows for cell in cells[len(names) :])
    return names + [""] * (width - len(names)) if unused else names
