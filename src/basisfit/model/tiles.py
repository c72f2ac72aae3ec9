"""A design's steps, laid out for the compiled tile kernels."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from basisfit.model.design import Design
from basisfit.numerics import Array

_MOST_TARGETS = 16
_compile_from = 700_000  # Entries. Below this, NumPy is done in about a millisecond.


@contextmanager
def one_job_only() -> Iterator[None]:
    """A process that does one job never earns back Numba's start-up on a narrow matrix."""
    global _compile_from
    usual, _compile_from = _compile_from, 30_000_000
    try:
        yield
    finally:
        _compile_from = usual


def worth_compiling(rows: int, width: int) -> bool:
    """Every compiled pass asks this first."""
    if rows * width < _compile_from or rows < 2 * width + 64:
        return False
    from numba import config

    return not config.DISABLE_JIT


def suits_tiles(design: Design, rows: int, targets: int, *, mixed: bool) -> bool:
    width = design.model.layout.total_width
    if not worth_compiling(rows, width) or targets > _MOST_TARGETS:
        return False
    from basisfit.numerics.simd import HAS_WIDE_REGISTERS

    # Beyond these widths, BLAS is faster.
    return width <= (32 if not HAS_WIDE_REGISTERS else 192 if mixed else 2048)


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

    steps: Array
    maps: Array
    shape: tuple[int, int, int, int]

    @staticmethod
    def of(design: Design, offset: Array) -> "Tiles":
        layout = design.model.layout
        size = padded(layout.width + len(offset))
        position = np.arange(layout.total_width)
        position[layout.width :] += size - layout.width
        constant, variables = int(position[layout.constant]), sum(design.model.piece_widths)
        columns = np.column_stack([position[layout.steps[:, :2]], layout.variables])
        targets = [(layout.width + k, constant, variables + k) for k in range(len(offset))]
        steps = np.vstack([columns, np.array(targets, np.int64).reshape(-1, 3)])
        maps = np.ones((len(steps), 2))
        maps[:, 0], maps[: len(columns), 1] = np.append(design.shifts, offset), design.scales
        length = 192 if size <= 32 else 416
        shape = (size + layout.total_width - layout.width, length, constant, layout.width)
        return Tiles(np.ascontiguousarray(steps, np.int64), maps, shape)
