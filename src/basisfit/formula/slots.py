"""The levels of a formula's effects, and each row's place among them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import repeat

import numpy as np

from basisfit.errors import BasisfitError
from basisfit.io.columns import Coded
from basisfit.io.levels.labels import MISSING, LabelIndex, Matching
from basisfit.io.options import ReadOptions
from basisfit.io.rows import Rows
from basisfit.io.table import Spelling
from basisfit.model.effects import SPARE_SLOTS, EffectTerms
from basisfit.numerics import Array

Factor = tuple[str, ...]  # The columns whose combinations are its levels.

_UNSEEN = -2  # Beside MISSING. Counted from a factor's end, each is its spare slot.


@dataclass(frozen=True, eq=False)
class EffectLevels:
    """`factors` are in the order of `EffectTerms`. Labels are in no particular order."""

    factors: tuple[Factor, ...]
    random: bool
    labels: Mapping[str, Sequence[str]]  # Of each column.
    matchings: Mapping[str, Matching]
    options: ReadOptions
    combinations: Mapping[Factor, Array]  # The sorted `keys` of each factor of several columns.

    @cached_property
    def terms(self) -> EffectTerms:
        sizes = (self.count(factor) + SPARE_SLOTS for factor in self.factors)
        return EffectTerms(tuple(map(":".join, self.factors)), tuple(sizes), self.random)

    def count(self, factor: Factor) -> int:
        return len(self.combinations[factor] if factor[1:] else self.labels[factor[0]])

    def labels_of(self, factor: Factor) -> list[Array]:
        """For each of its columns, each level's label."""
        columns = [np.array(self.labels[name]) for name in factor]
        if len(factor) == 1:
            return columns
        places = np.unravel_index(self.combinations[factor], list(map(len, columns)))
        return [labels[own] for labels, own in zip(columns, places, strict=True)]

    @cached_property
    def _indexes(self) -> dict[str, LabelIndex]:
        return {
            name: LabelIndex(labels, self.matchings[name], self.options)
            for name, labels in self.labels.items()
        }

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_indexes"}

    def codes(self, columns: Sequence[Coded], spellings: Sequence[Spelling]) -> dict[str, Array]:
        """Each row's position among each column's labels, or MISSING, or _UNSEEN."""
        return {
            name: self._codes(name, column, spelling)
            for name, column, spelling in zip(self.labels, columns, spellings, strict=True)
        }

    def _codes(self, name: str, column: Coded, spelling: Spelling) -> Array:
        if column.labels == self.labels[name]:
            return column.codes
        index = self._indexes[name]
        labels = column.labels
        found = np.fromiter(map(index.exact.get, labels, repeat(_UNSEEN)), np.int32, len(labels))  # type: ignore[arg-type]
        for code in np.flatnonzero(found == _UNSEEN).tolist():
            at = MISSING if (label := labels[code]) is None else index.find(label, spelling)
            found[code] = _UNSEEN if at is None else at
        return np.append(found, MISSING)[column.codes]

    def keys(self, factor: Factor, codes: Mapping[str, Array]) -> Array:
        """One number for each row's combination of levels."""
        own = np.array([codes[name] for name in factor])
        keys = np.ravel_multi_index(tuple(own), [len(self.labels[name]) for name in factor], "clip")
        keys[(own == _UNSEEN).any(axis=0)] = _UNSEEN
        keys[(own == MISSING).any(axis=0)] = MISSING
        return keys

    def _places(self, factor: Factor, codes: Mapping[str, Array]) -> Array:
        if len(factor) == 1:
            return codes[factor[0]]
        keys = self.keys(factor, codes)
        known = self.combinations[factor]
        places = np.minimum(known.searchsorted(keys), len(known) - 1)
        return np.where(known[places] == keys, places, np.where(keys == MISSING, MISSING, _UNSEEN))

    def placed(
        self, rows: Rows, columns: Sequence[Coded], spellings: Sequence[Spelling], *, fitting: bool
    ) -> Rows:
        """With their slots. A row that lacks a level has no targets."""
        codes = self.codes(columns, spellings)
        slots = np.empty((len(self.factors), rows.count), np.int32)
        y = rows.y
        for factor, span, own in zip(self.factors, self.terms.spans, slots, strict=True):
            places = self._places(factor, codes)
            np.add(places, span.start, out=own, dtype=np.int32, casting="unsafe")
            if not rows.count or places.min() >= 0:
                continue
            own[places < 0] += span.stop - span.start
            missing = places == MISSING
            if rows.labels.refuse_missing and missing.any():
                raise BasisfitError(
                    f"{':'.join(factor)!r} is missing at {rows.place(int(missing.argmax()))}. "
                    'Fill it in, or pass missing="drop" to leave such rows out.'
                )
            if not (self.random or fitting) and (places == _UNSEEN).any():
                row = int((places == _UNSEEN).argmax())
                given = dict(zip(self.labels, columns, strict=True))
                label = ":".join(str(given[name].labels[given[name].codes[row]]) for name in factor)
                name = ":".join(factor)
                raise BasisfitError(
                    f"{name!r} has the level {label!r} at {rows.place(row)}, which the fit never "
                    "saw, so it has no fixed effect. To predict new levels, fit a random intercept: "
                    f"(1 | {name})."
                )
            y = [np.where(missing[:, None], np.nan, piece) for piece in y]
        return replace(rows, y=y, slots=slots)
