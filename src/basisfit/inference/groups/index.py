"""The groups of a fit in their order, and which one each new row is in."""

from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from basisfit.errors import BasisfitError, listing
from basisfit.formula.reader import FormulaReader, FormulaSource
from basisfit.io.levels.keys import KeyIndex, evident_matchings, key_of, typed_columns
from basisfit.io.rows import Grouping, Rows
from basisfit.io.table import Spelling
from basisfit.numerics import Array


class GroupIndex:
    """`order` sorts the keys that it was given. `values` has an array for each of `by`."""

    def __init__(self, by: tuple[str, ...], keys: list[Any], reader: FormulaReader) -> None:
        self.by = by
        self._options = reader.options
        self._matchings = reader.keys or evident_matchings(keys, len(by), reader.options)
        values = typed_columns(keys, self._matchings)
        self.order = np.lexsort(values[::-1])
        self.values = [column[self.order] for column in values]
        self._unordered = keys

    @cached_property
    def _index(self) -> KeyIndex:
        keys = [self._unordered[group] for group in self.order.tolist()]
        return KeyIndex(keys, self._matchings, self._options)

    def __iter__(self) -> Iterator[Any]:
        columns = [column.tolist() for column in self.values]
        return iter(columns[0]) if len(columns) == 1 else zip(*columns, strict=True)

    def find(self, group: object) -> int | None:
        """The position of a group as a user names it."""
        position = self._index.find(key_of(group))
        return None if position is None or position < 0 else position

    def of_keys(self, spellings: Sequence[Spelling], keys: list[Hashable]) -> Array:
        """The group of each key of the fit's own table, or -1."""
        found = (self._index.find(key, spellings) for key in keys)
        return np.array([-1 if group is None else group for group in found], np.intp)

    def of_rows(self, rows: Rows, source: FormulaSource) -> Array:
        """Each row's group, or -1 where it is missing. The rows' first groupings are those of `by`."""
        codes, keys = Grouping.crossed(rows.groups[: len(self.by)])
        found = [self._index.find(key, source.key_spellings) for key in keys]
        if None in found:
            unknown = found.index(None)
            place = rows.place(int((codes == unknown).argmax()))
            raise BasisfitError(
                f"The group {keys[unknown]!r} at {place} was not in the fit. "
                f"Its groups are {listing(self)}."
            )
        for column, name in enumerate(self.by):
            source.note_spellings(name, self._index.respellings(keys, found, column))
        return np.array([*found, -1])[codes]
