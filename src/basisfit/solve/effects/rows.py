"""Rows beside their levels: sums over the levels, and what is left without their loadings."""

import numpy as np

from basisfit.io.rows import Block, Rows, Selection
from basisfit.numerics import Array
from basisfit.summary.summary import Summary
from basisfit.summary.thresholds import worth_compiling

_WORK_PER_ROW = 2  # A row's levels count as this many entries, in deciding whether to compile.
_WORK_PER_FILE_ROW = 10  # That limit is set for one pass, and effects make many.


def usable_rows(rows: Rows, selection: Selection) -> tuple[Block, Array]:
    """The selected rows that count towards a fit, and their slots."""
    assert rows.slots is not None
    block = rows.clean(selection)
    slots = rows.slots[:, selection]
    if len(block.x) < slots.shape[1]:
        slots = slots[:, rows.kept(selection)]
    return block, np.ascontiguousarray(slots)


def compiles(rows: Rows) -> bool:
    return worth_compiling(rows, _WORK_PER_FILE_ROW if rows.file_rows else _WORK_PER_ROW)


def add_to_levels(slots: Array, table: Array, sums: Array, *, compiled: bool) -> None:
    """sums += D' table', for a `table` that has a column for each row."""
    if compiled:
        from basisfit.numerics import level_kernels

        level_kernels.add_to_levels(slots, table, sums)
        return
    for own in slots:
        for values, total in zip(table, sums.T, strict=True):
            np.add.at(total, own, values)


def table_of(summary: Summary, block: Block) -> Array:
    """[working columns, offset targets], with a column for each row."""
    width = summary.design.model.width
    table = np.empty((width + len(summary.offset), len(block.x)))
    table[:width] = summary.design.columns(block.x).T
    np.subtract(block.y.T, summary.offset[:, None], out=table[width:])
    return table


def partialled(summary: Summary, loadings: Array, rows: Rows, span: slice) -> tuple[Block, Array]:
    """The usable rows, and their table less their levels' loadings, times the root weights."""
    block, slots = usable_rows(rows, span)
    table = table_of(summary, block)
    if compiles(rows):
        from basisfit.numerics import level_kernels

        level_kernels.subtract_levels(slots, loadings, table)
    else:
        for own in slots:
            table -= loadings.take(own, axis=0).T
    if block.weights is not None:
        table *= np.sqrt(block.weights)
    return block, table


def has_any(marked: Array, slots: Array) -> Array:
    """Which rows have a level that is marked."""
    return np.logical_or.reduce([marked.take(own) for own in slots])
