"""Rows as the user holds them, and the one rule for missing, infinite and weightless rows."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from hashlib import blake2b
from itertools import pairwise
from math import isfinite
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from basisfit.errors import BasisfitError
from basisfit.io.chunked import Chunked
from basisfit.io.sparse import SparseInputs, rows_at_once
from basisfit.numerics import Array
from basisfit.numerics.linalg import scattered
from basisfit.numerics.threads import serial_blas, spans, spans_within

Part = TypeVar("Part")
Selection = slice | Array

_UNTHREADED_DOT = 10_000  # For a longer one OpenBLAS wakes its threads, which then spin.

EVERY_ROW = slice(None)
# The names of side columns that options supply.
X_STD = "x_std="
TIME = "time="
SERIES = "by="  # A number that stands for each row's series.
OFFSET = "offset()"  # A formula's. The rows' targets have had it taken off.


class Tally(NamedTuple):
    """Counts that add up over blocks."""

    n: int = 0
    dropped: int = 0
    weight: float = 0.0
    log_weight: float = 0.0

    def plus(self, other: "Tally") -> "Tally":
        return Tally(
            self.n + other.n,
            self.dropped + other.dropped,
            self.weight + other.weight,
            self.log_weight + other.log_weight,
        )

    @staticmethod
    def of(n: int, weights: Array | None, dropped: int = 0) -> "Tally":
        if weights is None:
            return Tally(n, dropped, float(n), 0.0)
        return Tally(n, dropped, float(weights.sum()), float(np.log(weights).sum()))


class Block(NamedTuple):
    """Complete rows in float64, each with a positive weight. The arrays may be the user's own."""

    x: Array
    y: Array
    weights: Array | None = None
    dropped: int = 0

    def take(self, selection: Selection) -> "Block":
        """A copy of some rows."""
        weights = None if self.weights is None else _copied(self.weights, selection)
        return Block(_copied(self.x, selection), _copied(self.y, selection), weights)

    @staticmethod
    def join(blocks: Sequence["Block"]) -> "Block":
        weights = None
        if any(block.weights is not None for block in blocks):
            weights = np.concatenate(
                [np.ones(len(b.x)) if b.weights is None else b.weights for b in blocks]
            )
        x, y = (np.concatenate([block[part] for block in blocks]) for part in (0, 1))
        return Block(x, y, weights, sum(block.dropped for block in blocks))


class Labels(NamedTuple):
    """What the columns are called, and how their values are to be taken."""

    inputs: tuple[str, ...]
    targets: tuple[str, ...] = ()
    weights_are_std: bool = False
    refuse_missing: bool = False


class Grouping(NamedTuple):
    """Which group each row of a batch is in. A key means the same in every batch."""

    codes: Array  # Each row's position among the keys, or -1 where it has none.
    keys: Sequence[Hashable]

    def as_numbers(self) -> Array:
        """For each row a hash of its key, the same in every batch and process; NaN if it has none."""
        digests = (blake2b(str(key).encode(errors="replace"), digest_size=6) for key in self.keys)
        return np.array([*(int.from_bytes(each.digest()) for each in digests), np.nan])[self.codes]

    @staticmethod
    def crossed(groupings: Sequence["Grouping"]) -> "Grouping":
        """The groups of rows that share all their keys, which become tuples if there are several."""
        if len(groupings) == 1:
            return groupings[0]
        codes = groupings[0].codes
        keys: list[tuple[Hashable, ...]] = [(key,) for key in groupings[0].keys]
        for own, labels in groupings[1:]:
            count = len(labels)
            pairs = codes * np.int64(count) + own
            if min(codes.min(initial=0), own.min(initial=0)) < 0:
                pairs[(codes < 0) | (own < 0)] = -1
            if len(keys) * count <= len(pairs):  # A table is then quicker than sorting.
                occurs = np.zeros(len(keys) * count + 1, bool)
                occurs[pairs] = True
                seen = np.flatnonzero(occurs[:-1])
                codes = np.append(occurs[:-1].cumsum() - 1, -1).take(pairs)
            else:
                seen, codes = np.unique(np.append(pairs, -1), return_inverse=True)
                seen = seen[1:]
                codes = codes[:-1] - 1
            keys = [(*keys[pair // count], labels[pair % count]) for pair in seen.tolist()]
        return Grouping(codes, keys)


def numbered_from_zero(row: int) -> str:
    return f"row {row} (counting from 0)"


@dataclass(slots=True)
class _Gathered:
    """Stands for `values[members]`."""

    values: Array
    members: Array

    def __getitem__(self, selection: Selection) -> Array:
        return _copied(self.values, self.members[selection])


@dataclass(slots=True)
class Rows:
    """Matrices side by side, of any numeric type, converted and checked a selection at a time."""

    x: list[Array]
    y: list[Array]
    weights: Array | None
    labels: Labels
    count: int
    place: Callable[[int], str] = numbered_from_zero
    batch: int = 0  # Its position among the batches of a source.
    share: float = 1.0  # Its part of a cluster's rows, and so of the sample that is sent back.
    file_rows: int | None = None  # About how many the whole source has, if it is read from files.
    extremes: Array | None = None  # Each block's least and greatest inputs, once surveyed.
    complete: bool = False  # The survey found every row usable.
    groups: tuple[Grouping, ...] = ()  # One for each column of labels that was asked for.
    # Columns that only the noise reads, in float64. A fitted row that lacks one has no targets.
    side: dict[str, Array] = field(default_factory=dict)
    slots: Array | None = None  # (factors, rows): each row's levels among those of the effects.

    @staticmethod
    def of(block: Block, labels: Labels, file_rows: int | None = None) -> "Rows":
        labels = labels._replace(weights_are_std=False)
        return Rows([block.x], [block.y], block.weights, labels, len(block.x), file_rows=file_rows)

    @staticmethod
    def of_inputs(x: Array, names: tuple[str, ...]) -> "Rows":
        return Rows([x], [], None, Labels(names), len(x))

    def fold(self, work: Callable[["Rows"], Part], merge: Callable[[Part, Part], Part]) -> Part:
        return work(self)

    def batches(self) -> Iterator["Rows"]:
        yield self

    def taken(self, members: Array) -> "Rows":
        """Some of the rows, by their numbers."""
        return Rows(
            [piece[members] for piece in self.x],
            [piece[members] for piece in self.y],
            None if self.weights is None else self.weights[members],
            self.labels,
            len(members),
            lambda row: self.place(int(members[row])),
            file_rows=self.file_rows,
            groups=tuple(Grouping(codes[members], keys) for codes, keys in self.groups),
            side={name: column[members] for name, column in self.side.items()},
            slots=None if self.slots is None else self.slots[:, members],
        )

    def view(self, members: Array) -> "Rows":
        """As `taken`, for a pass: dense rows are copied only a selection at a time."""
        if self.sparse is not None:
            return self.taken(members)
        x: list[Any] = [_Gathered(piece, members) for piece in self.x]
        return replace(replace(self, x=[]).taken(members), x=x)

    @property
    def sparse(self) -> SparseInputs | None:
        return self.x[0] if self.x and isinstance(self.x[0], SparseInputs) else None

    def usable_mask(self) -> tuple[Array, int]:
        """As `usable`, for all the rows."""
        mask = np.ones(self.count, bool)
        dropped = 0
        for span in spans(self.count, rows_at_once(len(self.labels.inputs))):
            x, y, weights = self.unchecked(span, keep_sparse=True)
            mask[span], more = self.usable(span, side_by_side(x), side_by_side(y), weights)
            dropped += more
        return mask, dropped

    def with_side(self, side: dict[str, Array]) -> "Rows":
        """Rows of a fit that lack one of these columns become missing."""
        y = self.y
        for name, column in side.items() if y else ():
            if surely_finite(column):
                continue
            faults = np.isinf(column) | (np.isnan(column) & self.labels.refuse_missing)
            if faults.any():
                row = int(faults.argmax())
                raise BasisfitError(
                    f"{name!r} is {column[row]} at {self.place(row)}. Give a finite number."
                )
            y = [np.where(np.isnan(column)[:, None], np.nan, _floats(piece)) for piece in y]
        return replace(self, y=y, side=self.side | side)

    def refuse_lacking(self, what: str, lacking: Array) -> None:
        """Where missing values are refused, and some rows lack their group or time."""
        if self.labels.refuse_missing and lacking.any():
            raise BasisfitError(
                f"The {what} is missing at {self.place(int(lacking.argmax()))}. Fill it in, "
                'or pass missing="drop".'
            )

    def columns(self, names: Iterable[str], selection: Selection = EVERY_ROW) -> dict[str, Array]:
        """Those of the named inputs and side columns that the rows have."""
        if self.sparse is not None:
            wanted = [name for name in names if name in self.labels.inputs]
            picked = self.sparse[selection].picked(map(self.labels.inputs.index, wanted))
            return dict(zip(wanted, np.asarray(picked).T, strict=True))
        inputs = dict(
            zip(self.labels.inputs, (c for piece in self.x for c in piece.T), strict=True)
        )
        found = inputs | self.side
        return {name: _floats(found[name][selection]) for name in names if name in found}

    def with_offset(self, mean: Array, span: slice) -> Array:
        """A prediction, from the (rows, targets) `mean` of the terms alone."""
        return mean + self.side[OFFSET][span, None] if OFFSET in self.side else mean

    def tasks(self, most: int) -> list[slice]:
        """Of no more than `most` rows, and cut where the columns' chunks end."""
        pieces: list[Any] = self.y + self.x
        if (first := next((p for p in pieces if type(p) is Chunked), None)) is None:
            return spans(self.count, most)
        ends = pairwise(first.edges.tolist())
        return [span for start, stop in ends for span in spans_within(slice(start, stop), most)]

    def is_float64(self) -> bool:
        pieces = self.x + self.y
        plain = (p for p in pieces if type(p) is not Chunked)
        return all(type(p) is np.ndarray and p.dtype == np.float64 for p in plain)

    def unchecked(
        self, selection: Selection, *, keep_sparse: bool = False
    ) -> tuple[list[Array], list[Array], Array | None]:
        """Inputs, targets and weights in float64. A weight that is not allowed is not finite or < 0."""
        x = [piece[selection] for piece in self.x]
        if not keep_sparse or self.sparse is None:
            x = list(map(_floats, x))
        y = [_floats(piece[selection]) for piece in self.y]
        if self.weights is None:
            return x, y, None
        weights = _floats(self.weights[selection])
        if self.labels.weights_are_std:
            weights = np.where(weights == np.inf, -1.0, 1.0 / (weights * np.abs(weights)))
        return x, y, weights

    def clean(self, selection: Selection = EVERY_ROW) -> Block:
        """The selected rows that count towards a fit."""
        x_pieces, y_pieces, weights = self.unchecked(selection)
        x = side_by_side(x_pieces)
        y = side_by_side(y_pieces) if y_pieces else x[:, :0]
        if self.complete or (surely_finite(x) and surely_finite(y) and all_positive(weights)):
            return Block(x, y, weights)
        kept, dropped = self.usable(selection, x, y, weights)
        x, y = (_kept_rows(each, kept) for each in (x, y))
        return Block(x, y, None if weights is None else weights[kept], dropped)

    def kept(self, selection: Selection = EVERY_ROW) -> Selection:
        """Which of the selected rows `clean` returns."""
        x, y, weights = self.unchecked(selection)
        if self.complete or (all(map(surely_finite, x + y)) and all_positive(weights)):
            return EVERY_ROW
        inputs = side_by_side(x)
        return self.usable(selection, inputs, side_by_side(y) if y else inputs[:, :0], weights)[0]

    def usable(
        self, selection: Selection, x: Array, y: Array, weights: Array | None
    ) -> tuple[Array, int]:
        """Which rows to keep, and how many are dropped as missing. Raises for values not allowed."""
        with np.errstate(invalid="ignore"):
            kept = np.isfinite(x @ np.zeros(x.shape[1]) + y @ np.zeros(y.shape[1]))
        if weights is not None:
            kept &= (weights > 0) & (weights < np.inf)
        suspects = np.flatnonzero(~kept)
        values = np.hstack([_floats(x[suspects]), y[suspects]])
        names = self.labels.inputs + self.labels.targets

        def refuse(faults: Array, problem: str, shown: Array) -> None:
            if faults.any():
                row, column = np.argwhere(faults)[0]
                place = self.place(int(np.arange(self.count)[selection][suspects[row]]))
                name = names[column - len(names)] if shown is values else names[-1]
                raise BasisfitError(f"{name!r} is {shown[row, column]} at {place}. {problem}")

        refuse(np.isinf(values), "Values must be finite: correct it, or mark it missing.", values)
        if weights is not None and self.weights is not None:
            used = weights[suspects, None]
            given = _floats(self.weights[selection])[suspects, None]
            name, bound = (
                ("y_std", "above 0") if self.labels.weights_are_std else ("weights", "0 or more")
            )
            names += (name,)
            refuse((used < 0) | (used == np.inf), f"Each must be finite and {bound}.", given)
            values = np.where(used == 0, 0.0, np.hstack([values, used]))
        missing = np.isnan(values)
        if self.labels.refuse_missing:
            refuse(missing, 'Fill it in, or pass missing="drop" to leave such rows out.', values)
        return kept, int(missing.any(axis=1).sum())


class Source(Protocol):
    """Rows that can be read again, a batch at a time."""

    @property
    def labels(self) -> Labels: ...

    def fold(self, work: Callable[[Rows], Part], merge: Callable[[Part, Part], Part]) -> Part:
        """Apply `work` to each batch, and merge the results in the rows' order."""

    def batches(self) -> Iterator[Rows]:
        """Each batch in turn, brought to this process."""


class Mapped(NamedTuple):
    """A `Source` whose batches are another's, changed."""

    source: Source
    change: Callable[[Rows], Rows]
    labels: Labels

    def fold(self, work: Callable[[Rows], Part], merge: Callable[[Part, Part], Part]) -> Part:
        change = self.change  # Workers are sent this, and not the source.
        return self.source.fold(lambda rows: work(change(rows)), merge)

    def batches(self) -> Iterator[Rows]:
        return map(self.change, self.source.batches())


def added_up(parts: Iterator[Any]) -> Any:
    """Tuples of arrays that end with a tally, summed in order into the first."""
    *totals, tally = next(parts)
    for *arrays, more in parts:
        tally = tally.plus(more)
        for total, array in zip(totals, arrays, strict=True):
            total += array
    return *totals, tally


def merge_pairwise(parts: Iterable[Part], merge: Callable[[Part, Part], Part]) -> Part:
    """Merge as a balanced tree, so that rounding grows with the logarithm of the parts' number."""
    stack: list[Part] = []
    for seen, part in enumerate(parts, start=1):
        stack.append(part)
        for _ in range((seen & -seen).bit_length() - 1):
            stack[-2:] = [merge(stack[-2], stack[-1])]
    while len(stack) > 1:
        stack[-2:] = [merge(stack[-2], stack[-1])]
    return stack[0]


@lru_cache(maxsize=32)
def spread_out(count: int, wanted: int) -> Selection:
    """About evenly spaced rows, jittered so that periodic data are not aliased."""
    if count <= wanted:
        return EVERY_ROW
    edges = np.arange(wanted + 1) * count // wanted
    return edges[:-1] + (scattered(wanted) * np.diff(edges)).astype(np.intp)


def side_by_side(pieces: Sequence[Array]) -> Array:
    if len(pieces) == 1:
        return pieces[0]
    return np.concatenate([piece.T for piece in pieces]).T


def surely_finite(values: Array) -> bool:
    """A quick test. False may also mean that the squares overflow."""
    flat = values.ravel("K")
    if len(flat) <= _UNTHREADED_DOT:
        return isfinite(flat.dot(flat))
    with serial_blas():
        return isfinite(flat.dot(flat))


def all_positive(weights: Array | None) -> bool:
    return weights is None or not len(weights) or bool(weights.min() > 0 and weights.max() < np.inf)


def _copied(values: Array, selection: Selection) -> Array:
    if isinstance(selection, slice):
        return values[selection].copy()
    return values.take(selection, axis=0) if values.flags.c_contiguous else values[selection]


def _floats(values: Any) -> Array:
    if type(values) is not np.ndarray and np.ma.isMaskedArray(values):
        return np.ma.filled(values.astype(np.float64), np.nan)
    return np.asarray(values, np.float64)


def _kept_rows(values: Array, kept: Array) -> Array:
    """As `values[kept]`, but along the order in memory, which is several times faster."""
    if values.flags.f_contiguous:
        return values.T.compress(kept, axis=1).T
    return values.compress(kept, axis=0)
