"""A design's steps, laid out for the compiled tile kernels."""

from typing import NamedTuple

import numpy as np

from basisfit.model.design import Design
from basisfit.numerics import Array

# The rows in a tile. Narrow tiles stay in the first cache; longer ones repay more products.
_NARROW = 32
_NARROW_TILE_ROWS = 192
_WIDE_TILE_ROWS = 416


def padded(count: int) -> int:
    return -(-count // 4) * 4


def in_fours(matrix: Array | None) -> Array:
    """The matrix with zeros added up to multiples of four. None is the empty one."""
    height, width = (0, 0) if matrix is None else matrix.shape
    result = np.zeros((padded(height), padded(width)))
    result[:height, :width] = 0.0 if matrix is None else matrix
    return result


class Tiles(NamedTuple):
    """A tile holds the model's columns, the targets less their offsets, padding, then scratch."""

    steps: Array  # (steps, 3): the column written, its parent, and its variable
    maps: Array  # (steps, 2): shift and scale
    shape: tuple[int, int, int, int]  # Columns, rows, the constant column and the first target

    @staticmethod
    def of(design: Design, offset: Array) -> "Tiles":
        layout = design.model.layout
        size = padded(layout.width + len(offset))
        position = np.arange(layout.total_width)
        position[layout.width :] += size - layout.width
        constant = int(position[layout.constant])
        variables = sum(design.model.piece_widths)
        columns = np.column_stack([position[layout.steps[:, :2]], layout.variables])
        targets = [(layout.width + k, constant, variables + k) for k in range(len(offset))]
        steps = np.vstack([columns, np.array(targets, np.int64).reshape(-1, 3)])
        maps = np.ones((len(steps), 2))
        maps[:, 0] = np.append(design.shifts, offset)
        maps[: len(columns), 1] = design.scales
        length = _NARROW_TILE_ROWS if size <= _NARROW else _WIDE_TILE_ROWS
        shape = (size + layout.total_width - layout.width, length, constant, layout.width)
        return Tiles(np.ascontiguousarray(steps, np.int64), maps, shape)
