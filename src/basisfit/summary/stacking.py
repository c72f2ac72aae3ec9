"""The pass that makes a stack: every group's summary at once."""

import operator
from collections.abc import Iterator
from functools import reduce
from math import prod
from typing import NamedTuple

import numpy as np

from basisfit.io.rows import (
    EVERY_ROW,
    Grouping,
    Rows,
    Tally,
    all_positive,
    side_by_side,
    surely_finite,
)
from basisfit.model.design import Design
from basisfit.model.layout import ANCHORED
from basisfit.model.model import Model
from basisfit.model.sparse import is_plain
from basisfit.numerics import Array
from basisfit.numerics.stacked import inflations, inverted, triangles_by_group
from basisfit.numerics.threads import in_order, spans, spans_within
from basisfit.summary.block import refuse_overflow
from basisfit.summary.stack import DROPPED, LOG_WEIGHT, WEIGHT, N, Stack, check_stack_size
from basisfit.summary.summarise import summarise
from basisfit.summary.summary import Partial
from basisfit.summary.thresholds import (
    GROUP_CANCELLED,
    GROUP_ENTRY_COST,
    GROUP_ROUNDINGS,
    worth_compiling,
)

_BLOCK_ENTRIES = 1 << 17
_TASK_PRODUCTS = 1 << 25
_SCRATCH_ROWS = 64
_LEAST_TASK_ROWS = 1 << 14
_SUMMED_ROWS = 1000  # Of an average group in one task, so that its sums stay short.
_ROWS_PER_COLUMN = 3  # In an average group. With fewer, too many fail the check on cross products.


class _GroupedRows(NamedTuple):
    """Usable rows, each with the number of its group."""

    x: list[Array]
    y: list[Array]
    weights: Array | None
    groups: Array

    def taken(self, kept: Array) -> "_GroupedRows":
        x, y = ([piece[kept] for piece in pieces] for pieces in (self.x, self.y))
        weights = None if self.weights is None else self.weights[kept]
        return _GroupedRows(x, y, weights, self.groups[kept])


def _usable(rows: Rows, grouping: Grouping) -> tuple[_GroupedRows, Array, int]:
    """The usable rows, each group's dropped ones, and how many rows have no group."""
    groups = grouping.codes
    count = len(grouping.keys)
    x, y, weights = rows.unchecked(EVERY_ROW)
    usable = _GroupedRows(x, y, weights, groups.astype(np.intp, copy=False))
    dropped = np.zeros(count, np.intp)
    ungrouped = 0
    are_finite = (
        in_order(surely_finite, x + y) if rows.count > _BLOCK_ENTRIES else map(surely_finite, x + y)
    )
    if not all(list(are_finite)) or groups.min(initial=0) < 0 or not all_positive(weights):
        kept = rows.usable(EVERY_ROW, side_by_side(x), side_by_side(y), weights)[0]
        has_weight = True if weights is None else weights != 0
        absent = (groups < 0) & has_weight
        rows.refuse_lacking("group", absent)
        ungrouped = int(absent.sum())
        dropped = np.bincount(groups[~kept & (groups >= 0) & has_weight], minlength=count)
        usable = usable.taken(kept & (groups >= 0))
    return usable, dropped, ungrouped


def stack_of(rows: Rows, grouping: Grouping, model: Model) -> Stack:
    count = len(grouping.keys)
    size = model.width + len(rows.labels.targets)
    check_stack_size(count, model.width + 1, size)
    usable, dropped, ungrouped = _usable(rows, grouping)
    _, _, weights, groups = usable
    compiled = worth_compiling(rows, size, GROUP_ENTRY_COST)
    counts, lasts = _counts_and_lasts(groups, count, compiled)
    tallies = np.zeros((count, len(Tally._fields)))
    tallies[:, N] = tallies[:, WEIGHT] = counts
    tallies[:, DROPPED] = dropped
    if weights is not None:
        tallies[:, WEIGHT] = np.bincount(groups, weights, count)
        tallies[:, LOG_WEIGHT] = np.bincount(groups, np.log(weights), count)
    centres, ranges = _centres_and_ranges(model, usable, counts, lasts)
    if not (compiled and len(groups)):
        columns = _columns(model, usable, centres, EVERY_ROW)
        factors = triangles_by_group(columns.T, groups, count, model.width)
    elif len(groups) < _ROWS_PER_COLUMN * model.width * count:
        factors = _by_rotations(model, usable, centres)
    else:
        factors, failed = _by_products(model, usable, centres, counts)
        if failed.any():
            rest = usable if failed.all() else usable.taken(np.flatnonzero(failed.take(groups)))
            rest = rest._replace(groups=(failed.cumsum() - 1).take(rest.groups))
            factors[failed] = _by_rotations(model, rest, centres[failed])
    if not np.isfinite(factors[:, :-1]).all():
        refuse_overflow(side_by_side(usable.x), model)
    keys = grouping.keys if isinstance(grouping.keys, list) else list(grouping.keys)
    return Stack(model, keys, factors, centres, tallies, ranges, ungrouped, compiled)


def _counts_and_lasts(groups: Array, count: int, compiled: bool) -> tuple[Array, Array]:
    counts, lasts = np.zeros((2, count), np.intp)
    if compiled:
        from basisfit.numerics.group_kernels import count_rows

        count_rows(_read_only(groups), counts, lasts)
    else:
        counts += np.bincount(groups, minlength=count)
        lasts[groups] = np.arange(len(groups))
    return counts, lasts


def _read_only(groups: Array) -> Array:
    """One array type, so that a kernel compiles once."""
    view = np.ascontiguousarray(groups).view()
    view.flags.writeable = False
    return view


def _columns(model: Model, rows: _GroupedRows, centres: Array, span: slice) -> Array:
    """(size, rows) working columns and targets, each row about its own group's centres."""
    groups = rows.groups[span]
    inputs = side_by_side([piece[span] for piece in rows.x])
    targets = side_by_side([piece[span] for piece in rows.y])
    variables = sum(model.piece_widths)
    own = centres.take(groups, axis=0).T
    roots = None if rows.weights is None else np.sqrt(rows.weights[span])
    columns = np.empty((model.width + targets.shape[1], len(inputs)))
    columns[: model.width] = Design.raw(model).columns(inputs, roots, own[:variables]).T
    np.subtract(targets.T, own[variables:], out=columns[model.width :])
    if roots is not None:
        columns[model.width :] *= roots
    return columns


def _shape(model: Model, rows: _GroupedRows, centres: Array) -> tuple[int, int, int]:
    return len(centres), model.width + 1, model.width + sum(piece.shape[1] for piece in rows.y)


def _tasks(rows: _GroupedRows, count: int, height: int) -> list[slice]:
    """Each task has its own factors, so it must be long enough to pay for combining them."""
    length = min(_TASK_PRODUCTS // height**2, max(_LEAST_TASK_ROWS, _SUMMED_ROWS * count))
    return spans(len(rows.groups), max(length, 10 * count * height))


def _by_rotations(model: Model, rows: _GroupedRows, centres: Array) -> Array:
    from basisfit.numerics.group_kernels import absorb

    count, height, size = shape = _shape(model, rows, centres)

    def work(task: slice) -> Array:
        factors = np.zeros(shape)
        for span in spans_within(task, _BLOCK_ENTRIES // size):
            absorb(_columns(model, rows, centres, span), rows.groups[span].copy(), factors)
        return factors

    def combined(first: Array, second: Array) -> Array:
        columns = np.ascontiguousarray(second[:, :-1].reshape(-1, size).T)
        absorb(columns, np.repeat(np.arange(count), height - 1), first)
        first[:, -1] += second[:, -1]
        return first

    factors = reduce(combined, in_order(work, _tasks(rows, count, height), 8 * prod(shape)))
    np.sqrt(factors[:, -1], out=factors[:, -1])
    return factors


def _blocks(
    model: Model, rows: _GroupedRows, centres: Array, task: slice
) -> Iterator[tuple[Array, Array, Array]]:
    """The first arguments of a kernel. Plain columns are read in place, and are yet to be shifted."""
    from basisfit.numerics.compiled import locate, vector

    if _is_in_place(model):
        pieces = [np.broadcast_to(1.0, (2, 1)), *(each[task] for each in rows.x + rows.y)]
        roots = None if rows.weights is None else np.sqrt(rows.weights[task])
        yield locate(pieces), vector(roots), _read_only(rows.groups[task])
        return
    for span in spans_within(task, _BLOCK_ENTRIES // _shape(model, rows, centres)[2]):
        pieces = [_columns(model, rows, centres, span).T]
        yield locate(pieces), vector(None), _read_only(rows.groups[span])


def _is_in_place(model: Model) -> bool:
    return model.intercept and is_plain(model)


def _by_products(
    model: Model, rows: _GroupedRows, centres: Array, counts: Array
) -> tuple[Array, Array]:
    """Cholesky's factors of the cross products, and a mask of the groups where digits were lost."""
    from basisfit.numerics.compiled import aligned_zeros
    from basisfit.numerics.group_kernels import accumulate, factor_products
    from basisfit.numerics.simd import LANES

    count, height, size = shape = _shape(model, rows, centres)
    width = model.width

    def work(task: slice) -> Array:
        sums = aligned_zeros(count, height + 1, -(-size // LANES) * LANES)
        scratch = aligned_zeros(_SCRATCH_ROWS, sums.shape[2])
        if _is_in_place(model):
            sums[:, 0, 1:size] = centres
        for block in _blocks(model, rows, centres, task):
            accumulate(*block, sums, scratch)
        return sums

    tasks = _tasks(rows, count, height)
    sums = reduce(operator.iadd, in_order(work, tasks, 16 * prod(shape)))
    factors = np.zeros(shape)

    def inflation_of(span: slice) -> Array:
        factor_products(sums[span], factors[span])
        triangles = factors[span, :-1, :width]
        return inflations(triangles, inverted(triangles.transpose(1, 2, 0)))

    parts = list(in_order(inflation_of, spans(count, _BLOCK_ENTRIES // (height * size))))
    # A running sum errs by the root of its length, and each cancellation multiplies that.
    allowed = GROUP_ROUNDINGS / np.sqrt(np.minimum(counts, tasks[0].stop))
    cancelled = (sums[:, -1, width:size] / factors[:, -1, width:]).max(axis=1)
    is_sound = (np.square(np.concatenate(parts)) < allowed) & (cancelled < GROUP_CANCELLED)
    if len(close := np.flatnonzero(is_sound & (cancelled > allowed))):
        factors[close, -1, width:] = _residual_squares(model, rows, centres, close, factors[close])
    np.sqrt(factors[:, -1], out=factors[:, -1])
    return factors, ~is_sound


def _residual_squares(
    model: Model, rows: _GroupedRows, centres: Array, wanted: Array, factors: Array
) -> Array:
    """From the rows, for the `wanted` groups, whose close fits cancel in their `factors`."""
    from basisfit.numerics.group_kernels import add_residuals

    count, height, size = factors.shape
    width = model.width
    slots = np.full(len(centres), -1)
    slots[wanted] = np.arange(count)
    fits = np.zeros((count, 1 + size - width, size))
    if _is_in_place(model):
        fits[:, 0, 1:] = centres[wanted]
    inverses = inverted(factors[:, :-1, :width].transpose(1, 2, 0))
    fits[:, 1:, :width] = (inverses @ factors[:, :-1, width:]).mT

    def work(task: slice) -> Array:
        squares = np.zeros((count, size - width))
        for block in _blocks(model, rows, centres, task):
            add_residuals(*block, slots, fits, squares)
        return squares

    return reduce(operator.iadd, in_order(work, _tasks(rows, len(centres), height)))


def _centres_and_ranges(
    model: Model, rows: _GroupedRows, counts: Array, chosen: Array
) -> tuple[Array, Array]:
    """Its `chosen` row centres a group well enough for straight terms; curves need its mean."""
    x, y, weights, groups = rows
    inputs = len(model.inputs)
    count = len(counts)
    centres = np.zeros((count, sum(model.piece_widths) + sum(piece.shape[1] for piece in y)))
    ranges = np.tile(np.array([[np.inf], [-np.inf]]), (count, 1, inputs))
    if not len(groups):
        return centres, ranges
    if weights is not None:  # A row that outweighs the rest must be the centre.
        heaviest = np.zeros(count)
        np.maximum.at(heaviest, groups, weights)
        members = np.flatnonzero(weights == heaviest.take(groups))
        chosen[groups[members]] = members
    examples = side_by_side([piece[chosen] for piece in x])
    np.copyto(ranges, examples[:, None], where=counts[:, None, None] > 0)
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
