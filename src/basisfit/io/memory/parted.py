"""Tables that are read a frame at a time, whose columns are judged by their first values."""

from abc import abstractmethod
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from basisfit.io.cells.kinds import FEW_LEVELS, are_labels
from basisfit.io.cells.numbers import is_number
from basisfit.io.columns import CATEGORY, TEXT, Coded, Kind
from basisfit.io.memory.frames import FrameTable
from basisfit.io.options import ReadOptions
from basisfit.io.table import Batch, Table

HEAD_ROWS = 2000


class _FewLabels(NamedTuple):
    labels: list[str]  # One more than FEW_LEVELS stands for any number more.
    rows: int

    @staticmethod
    def of(batch: Batch) -> "_FewLabels":
        (column,) = batch.columns
        assert isinstance(column, Coded)
        return _FewLabels(list(set(filter(None, column.labels)))[: FEW_LEVELS + 1], batch.count)

    def plus(self, other: "_FewLabels") -> "_FewLabels":
        labels = list({*self.labels, *other.labels})
        return _FewLabels(labels[: FEW_LEVELS + 1], self.rows + other.rows)


class PartedTable(Table):
    def __init__(self, named: FrameTable, options: ReadOptions) -> None:
        super().__init__(options)
        self.names = named.names
        self.data_names = named.data_names
        self._head: Callable[[str], FrameTable] = cache(self._read_head)

    @abstractmethod
    def _read_head(self, name: str) -> FrameTable:
        """The column's first HEAD_ROWS values that are not missing."""

    @abstractmethod
    def _typed_column(self, name: str) -> FrameTable | None:
        """The column with no rows, if its type alone tells its kind."""

    def example(self, name: str) -> object:
        return self._head(name).example(name)

    def kind(self, name: str, *, numeric: bool = False, usual: str | None = None) -> Kind:
        head = self._typed_column(name) or self._head(name)
        head.notes = self.notes
        if not numeric and self._has_later_labels(name, *head.free_text(name)):
            return TEXT
        return head.kind(name, numeric=numeric, usual=usual)

    def _has_later_labels(self, name: str, first: list[str], rows: int) -> bool:
        """A 3.10 further on would make labels of 3.1 and 3.9."""
        few_numbers = 0 < len(first) <= FEW_LEVELS and all(map(is_number, first))
        if not few_numbers or are_labels(first, rows, self.options):
            return False
        seen = self.fold(((name, CATEGORY),), _FewLabels.of, _FewLabels.plus)
        return len(seen.labels) <= FEW_LEVELS and are_labels(*seen, self.options)
