"""The summaries of many groups, each centred on its own rows."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np

from basisfit.errors import BasisfitError
from basisfit.io.rows import (
    EVERY_ROW,
    Grouping,
    Rows,
    Tally,
    all_positive,
    side_by_side,
    surely_finite,
)
from basisfit.model.conversion import shifted_by
from basisfit.model.design import Design
from basisfit.model.layout import ANCHORED
from basisfit.model.model import Model
from basisfit.model.nodes import Nodes
from basisfit.numerics import TINY, Array
from basisfit.numerics.threads import in_order, spans, spans_within
from basisfit.summary.block import refuse_overflow
from basisfit.summary.summarise import summarise
from basisfit.summary.summary import MAX_ENTRIES, Partial, Reduced, Summary
from basisfit.summary.thresholds import GROUP_INFLATION, worth_compiling

ARRAYS = ("factors", "centres", "tallies", "ranges")  # A stack has these for each group.
_BLOCK_ENTRIES = 1 << 17
_TASK_ROWS = 1 << 18
_N, _DROPPED, _WEIGHT, _LOG_WEIGHT = range(4)  # The columns of `tallies`, as in a `Tally`.


@dataclass
class Stack:
    """Each array has a row for each of `keys`. A factor is of [working columns, targets]."""

    model: Model
    keys: list[Hashable]
    factors: Array
    centres: Array  # Of the variables, then the targets' offsets.
    tallies: Array
    ranges: Array  # (groups, 2, inputs)
    ungrouped: int = 0  # Rows dropped for a missing group.
    compiled: bool = False  # Its rows were worth compiling for, so its merges are too.

    @property
    def variables(self) -> int:
        return sum(self.model.piece_widths)

    @property
    def offsets(self) -> Array:
        return self.centres[:, self.variables :]

    @cached_property
    def roots(self) -> Array:
        """The inverse of each group's factor of the working columns."""
        width = self.model.width
        return inverted(np.ascontiguousarray(self.factors[:, :width, :width].transpose(1, 2, 0)))

    @cached_property
    def inflation(self) -> Array:
        """For each group, an upper bound of 1 / (least singular value) of its unit columns."""
        triangles = self.factors[:, : self.model.width, : self.model.width]
        lengths = np.einsum("gij,gij->gj", triangles, triangles)
        squares = np.einsum("gjk,gjk,gj->g", self.roots, self.roots, lengths)
        return np.sqrt(np.where(np.isnan(squares), np.inf, squares))

    def doubtful(self) -> Array:
        """The groups whose products may have lost digits that their own Leja nodes would keep.

        A stack takes all of a group's powers about one centre, which suits only evenly spread rows.
        """
        if self.model.layout.is_flat:
            return np.empty(0, np.intp)
        return np.flatnonzero((self.inflation > GROUP_INFLATION) & (self.tallies[:, _N] > 2))

    def summary(self, group: int) -> Summary:
        model = self.model
        width = model.width
        factor = self.factors[group]
        centres = self.centres[group]
        n, dropped, weight, log_weight = self.tallies[group].tolist()
        nodes = {
            variable: Nodes(
                [float(centres[variable])] * (degree + 1), [1.0] * (degree + 1), [1.0] * degree
            )
            for variable, degree in model.layout.curved.items()
        }
        design = Design(model, centres[: self.variables], nodes)
        reduced = Reduced(
            factor[:width, :width],
            factor[:width, width:],
            np.square(factor[width:, width:]).sum(axis=0),
        )
        tally = Tally(int(n), int(dropped), weight, log_weight)
        return Summary(design, reduced, centres[self.variables :], tally, None, self.ranges[group])

    def taken(self, groups: Array) -> "Stack":
        arrays = {name: getattr(self, name)[groups] for name in ARRAYS}
        return replace(self, keys=[self.keys[group] for group in groups.tolist()], **arrays)

    def renamed(self, keys: list[Hashable]) -> "Stack":
        """Groups that now share a key are merged, and the rows of those with None are dropped."""
        if keys == self.keys:
            return self
        layers: defaultdict[int, list[int]] = defaultdict(list)  # No key is twice in one.
        seen: Counter[Hashable] = Counter()
        for group, key in enumerate(keys):
            seen[key] += 1
            layers[0 if key is None else seen[key]].append(group)
        lost = int(self.tallies[layers.pop(0, []), _N : _DROPPED + 1].sum())
        whole = replace(self, keys=keys)
        parts = [whole.taken(np.array(layer, np.intp)) for layer in [*layers.values()] or [[]]]
        return replace(reduce(Stack.merge, parts), ungrouped=self.ungrouped + lost)

    def merge(self, other: "Stack") -> "Stack":
        position = {key: group for group, key in enumerate(self.keys)}
        theirs = np.array([position.setdefault(key, len(position)) for key in other.keys], np.intp)
        _check_size(len(position), self.factors.shape[1])
        new = other.taken(np.flatnonzero(theirs >= len(self.keys)))
        merged = replace(self, keys=list(position))
        for name in ARRAYS:
            setattr(merged, name, np.concatenate([getattr(self, name), getattr(new, name)]))
        merged.ungrouped += other.ungrouped
        merged.compiled |= other.compiled
        shared = np.flatnonzero(theirs < len(self.keys))
        both = theirs[shared]
        added = other.taken(shared)
        mine = self.taken(both)
        tallies = mine.tallies + added.tallies
        share = (added.tallies[:, _WEIGHT] / np.maximum(tallies[:, _WEIGHT], TINY))[:, None]
        between = mine.centres + share * (added.centres - mine.centres)
        centres = np.where(share < 1, between, added.centres)
        stacked = np.concatenate([mine._recentred(centres), added._recentred(centres)], axis=1)
        _, height, size = stacked.shape
        groups = np.repeat(np.arange(len(both)), height)
        factorise = _by_givens if merged.compiled else _by_householder
        merged.factors[both] = factorise(stacked.reshape(-1, size), groups, len(both))
        merged.centres[both] = centres
        merged.tallies[both] = tallies
        merged.ranges[both, 0] = np.minimum(mine.ranges[:, 0], added.ranges[:, 0])
        merged.ranges[both, 1] = np.maximum(mine.ranges[:, 1], added.ranges[:, 1])
        return merged

    def _recentred(self, centres: Array) -> Array:
        width = self.model.width
        moves = centres - self.centres
        factors = self.factors.copy()
        factors[:, :, width:] -= factors[:, :, :1] * moves[:, None, self.variables :]
        factors[:, :, :width] = factors[:, :, :width] @ shifted_by(self.model, moves)
        return factors


def inverted(triangles: Array) -> Array:
    """From (width, width, count) upper triangles to their (count, width, width) inverses."""
    inverse = np.zeros(triangles.shape)
    for j in reversed(range(len(triangles))):
        inverse[j, j] = 1.0
        inverse[j, j:] -= np.einsum("kg,klg->lg", triangles[j, j + 1 :], inverse[j + 1 :, j:])
        inverse[j, j:] /= triangles[j, j]
    return np.ascontiguousarray(inverse.transpose(2, 0, 1))


class _GroupedRows(NamedTuple):
    """Usable rows, each with the number of its group."""

    x: list[Array]
    y: list[Array]
    weights: Array | None
    groups: Array


def _usable(rows: Rows, grouping: Grouping) -> tuple[_GroupedRows, Array, int]:
    """The usable rows, each group's tally, and how many rows have no group."""
    groups = grouping.codes
    count = len(grouping.keys)
    x, y, weights = rows.unchecked(EVERY_ROW)
    tallies = np.zeros((count, len(Tally._fields)))
    ungrouped = 0
    if groups.min(initial=0) < 0 or not (all(map(surely_finite, x + y)) and all_positive(weights)):
        kept = rows.usable(EVERY_ROW, side_by_side(x), side_by_side(y), weights)[0]
        has_weight = True if weights is None else weights != 0
        absent = (groups < 0) & has_weight
        if rows.labels.refuse_missing and absent.any():
            raise BasisfitError(
                f"The group is missing at {rows.place(int(absent.argmax()))}. Fill it in, "
                'or pass missing="drop".'
            )
        ungrouped = int(absent.sum())
        dropped = ~kept & (groups >= 0) & has_weight
        tallies[:, _DROPPED] = np.bincount(groups[dropped], minlength=count)
        kept &= groups >= 0
        x = [piece[kept] for piece in x]
        y = [piece[kept] for piece in y]
        weights = None if weights is None else weights[kept]
        groups = groups[kept]
    groups = groups.astype(np.intp, copy=False)
    tallies[:, _N] = tallies[:, _WEIGHT] = np.bincount(groups, minlength=count)
    if weights is not None:
        tallies[:, _WEIGHT] = np.bincount(groups, weights, count)
        tallies[:, _LOG_WEIGHT] = np.bincount(groups, np.log(weights), count)
    return _GroupedRows(x, y, weights, groups), tallies, ungrouped


def stack_of(rows: Rows, grouping: Grouping, model: Model) -> Stack:
    count = len(grouping.keys)
    size = model.width + len(rows.labels.targets)
    _check_size(count, size)
    usable, tallies, ungrouped = _usable(rows, grouping)
    x, y, weights, groups = usable
    centres, ranges = _centres_and_ranges(model, usable, tallies[:, _N])
    variables = sum(model.piece_widths)
    by_variable = np.ascontiguousarray(centres.T)

    def columns_at(span: slice) -> Array:
        """(size, rows) working columns and targets, each row about its own group's centres."""
        own = by_variable.take(groups[span], axis=1)
        inputs = side_by_side([piece[span] for piece in x])
        targets = side_by_side([piece[span] for piece in y])
        roots = None if weights is None else np.sqrt(weights[span])
        columns = np.empty((size, len(inputs)))
        columns[: model.width] = Design.raw(model).columns(inputs, roots, own[:variables]).T
        np.subtract(targets.T, own[variables:], out=columns[model.width :])
        if roots is not None:
            columns[model.width :] *= roots
        return columns

    compiled = worth_compiling(rows, size)
    if compiled and len(groups):
        from basisfit.numerics.group_kernels import absorb

        def work(task: slice) -> Array:
            factors = np.zeros((count, size, size))
            for span in spans_within(task, _BLOCK_ENTRIES // size):
                absorb(columns_at(span), groups[span].copy(), factors)
            return factors

        def combined(first: Array, second: Array) -> Array:
            columns = np.ascontiguousarray(second.reshape(-1, size).T)
            absorb(columns, np.repeat(np.arange(count), size), first)
            return first

        # Each task has its own factors, so it must be long enough to pay for combining them.
        tasks = spans(len(groups), max(_TASK_ROWS, 10 * count * size))
        factors = reduce(combined, in_order(work, tasks, task_bytes=8 * count * size * size))
    else:
        factors = _by_householder(columns_at(EVERY_ROW).T, groups, count)
    if not np.isfinite(factors).all():
        refuse_overflow(side_by_side(x), model)
    return Stack(model, list(grouping.keys), factors, centres, tallies, ranges, ungrouped, compiled)


def _centres_and_ranges(model: Model, rows: _GroupedRows, counts: Array) -> tuple[Array, Array]:
    """One of its rows centres a group well enough for straight terms; curves need its mean."""
    x, y, weights, groups = rows
    inputs = len(model.inputs)
    count = len(counts)
    centres = np.zeros((count, sum(model.piece_widths) + sum(piece.shape[1] for piece in y)))
    ranges = np.tile(np.array([[np.inf], [-np.inf]]), (count, 1, inputs))
    if not len(groups):
        return centres, ranges
    chosen = np.zeros(count, np.intp)
    chosen[groups] = np.arange(len(groups))
    if weights is not None:  # A row that outweighs the rest must be the centre.
        heaviest = np.zeros(count)
        np.maximum.at(heaviest, groups, weights)
        members = np.flatnonzero(weights == heaviest.take(groups))
        chosen[groups[members]] = members
    examples = side_by_side([piece[chosen] for piece in x])
    ranges[counts > 0] = examples[counts > 0, None]
    if _can_recentre(model):
        centres[:, :inputs] = examples
    if model.intercept:
        centres[:, sum(model.piece_widths) :] = side_by_side([piece[chosen] for piece in y])
    columns = [column for piece in x for column in piece.T]
    for i in model.curved_inputs if inputs > 1 else range(inputs):
        low = ranges[:, 0, i].copy()
        high = ranges[:, 1, i].copy()
        np.minimum.at(low, groups, columns[i])
        np.maximum.at(high, groups, columns[i])
        ranges[:, 0, i] = low
        ranges[:, 1, i] = high
        if i in model.layout.curved and _can_recentre(model):
            gaps = columns[i] - centres[:, i].take(groups)
            centres[:, i] += np.bincount(groups, gaps, count) / np.maximum(counts, 1)
    return centres, ranges


def _can_recentre(model: Model) -> bool:
    """Whether lowering any shifted power gives another working column, as `shifted_by` assumes."""
    columns = set(model.layout.column_factors)
    return all(
        factors[:i] + factors[i + 1 :] in columns
        for factors in columns
        for i, (variable, level) in enumerate(factors)
        if level != ANCHORED and (variable, level + 1) not in factors
    )


def _by_givens(rows: Array, groups: Array, count: int) -> Array:
    """Each group's triangular factor, by the compiled kernel."""
    from basisfit.numerics.group_kernels import absorb

    factors = np.zeros((count, rows.shape[1], rows.shape[1]))
    absorb(rows.T.copy(), groups.astype(np.intp), factors)
    return factors


def _by_householder(rows: Array, groups: Array, count: int) -> Array:
    """Each group's triangular factor. Groups of like size are padded with zeros and factored together."""
    size = rows.shape[1]
    factors = np.zeros((count, size, size))
    counts = np.bincount(groups, minlength=count)
    starts = counts.cumsum() - counts
    heights = 2 ** np.frexp(np.maximum(counts, 1) - 1)[1]
    padded = np.vstack([rows[np.argsort(groups, kind="stable")], np.zeros(size)])
    for height in np.unique(heights).tolist():
        alike = np.flatnonzero(heights == height)
        steps = np.arange(height)
        places = np.where(steps < counts[alike, None], starts[alike, None] + steps, -1)
        factors[alike, : min(height, size)] = np.linalg.qr(padded[places], mode="r")
    return factors


def _check_size(groups: int, size: int) -> None:
    if groups * size * size > MAX_ENTRIES:
        raise BasisfitError(
            f"{groups:,} groups of {size:,} columns need {groups * size * size * 8 / 1e9:,.1f} GB, and the "
            f"limit is {MAX_ENTRIES * 8 / 1e9:.1f} GB. Use a smaller model or fewer groups."
        )


def own_summaries(rows: Rows, groups: Array, wanted: Array, model: Model) -> dict[int, Partial]:
    """Of the `wanted` groups that have rows here, each by the passes of a single fit."""
    summaries: dict[int, Partial] = {}
    for group, members in rows_by_group(groups, wanted):
        summary = summarise(rows.taken(members), model)
        summaries[group] = summary if isinstance(summary, Tally) else summary.without_rows()
    return summaries


def rows_by_group(groups: Array, wanted: Array) -> Iterator[tuple[int, Array]]:
    """Each wanted group that occurs among the rows' `groups`, with the numbers of its rows."""
    members = np.flatnonzero(np.isin(groups, wanted))
    members = members[np.argsort(groups[members], kind="stable")]
    found, starts = np.unique(groups[members], return_index=True)
    return zip(found.tolist(), np.split(members, starts[1:]), strict=False)
