"""Large matrices in little room, with every bit kept.

Those of many levels or splines are full, but their blocks beside the diagonal have low rank. Such a
block is kept as two thin matrices, and the few bits by which each entry differs from their product.
"""

import base64
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from basisfit.numerics import Array
from basisfit.numerics.hierarchical import halves, low_rank
from basisfit.numerics.linalg import nonzero, norms
from basisfit.numerics.threads import serial_blas, spans

_LEAST_SIDE = 120  # Of a block that is cut in four.
_ROUNDINGS = 300  # A product need only come close, since what it misses is kept too.
_CACHED_ENTRIES = 1 << 15
_MOST_RANK = 128
_WORD = np.dtype("<u8")


def blocks_of(matrix: Array) -> list[dict[str, Any]]:
    with np.errstate(all="ignore"), serial_blas():
        return list(_blocks(matrix, 0, 0))


def _blocks(matrix: Array, row: int, column: int) -> Iterator[dict[str, Any]]:
    height, width = matrix.shape
    if min(height, width) < _LEAST_SIDE or max(height, width) > 2 * min(height, width):
        yield from _whole(matrix, row, column, may_be_thin=False)
        return
    for i, rows in enumerate(halves(height)):
        for j, columns in enumerate(halves(width)):
            part = matrix[rows, columns], row + rows.start, column + columns.start
            yield from _blocks(*part) if i == j else _whole(*part, may_be_thin=True)


def _whole(block: Array, row: int, column: int, *, may_be_thin: bool) -> Iterator[dict[str, Any]]:
    if not block.any():
        return
    item: dict[str, Any] = {"corner": [row, column], "shape": list(block.shape)}
    words = np.ascontiguousarray(block).view(np.uint64)
    if may_be_thin and (thin := _thin(block)) is not None:
        item["rank"] = len(thin[1])
        item["left"], item["right"] = (_text(each.view(np.uint64)) for each in thin)
        gaps = (words - _product(*thin).view(np.uint64)).view(np.int64)
        words = ((gaps << 1) ^ (gaps >> 63)).view(np.uint64)  # Small, whatever the sign.
    yield item | {"bits": _text(words)}


def _thin(block: Array) -> tuple[Array, Array] | None:
    column_sizes = nonzero(norms(block, 0))
    row_sizes = nonzero(norms(block / column_sizes, 1))
    thin = low_rank(block, row_sizes, column_sizes, roundings=_ROUNDINGS)
    # An overflow would give NaN, whose bits differ between machines.
    return thin if thin and np.isfinite(norms(thin[0], 0) @ norms(thin[1], 1)) else None


def _product(left: Array, right: Array) -> Array:
    """Term by term, so that every machine rounds alike, as BLAS would not."""
    product = np.zeros((len(left), right.shape[1]))
    for span in spans(len(left), _CACHED_ENTRIES // right.shape[1]):
        for column, row in zip(left[span].T, right, strict=True):
            product[span] += column[:, None] * row
    return product


def _text(words: Array) -> str:
    """Like bytes of all the words go together, since the high ones hardly vary."""
    planes = np.ascontiguousarray(words, _WORD).view(np.uint8).reshape(-1, _WORD.itemsize).T
    packer = zlib.compressobj(1, strategy=zlib.Z_RLE)
    parts = [packer.compress(plane.tobytes()) for plane in planes]
    return base64.b64encode(b"".join([*parts, packer.flush()])).decode()


def _words(text: str, *shape: int) -> Array:
    count = shape[0] * shape[1]
    try:
        data = zlib.decompressobj().decompress(base64.b64decode(text), _WORD.itemsize * count + 1)
    except zlib.error:
        raise ValueError("a matrix cannot be unpacked") from None
    planes = np.frombuffer(data, np.uint8).reshape(_WORD.itemsize, count)
    return planes.T.copy().view(_WORD).astype(np.uint64, copy=False).reshape(shape)


def fill_from(matrix: Array, blocks: list[dict[str, Any]]) -> None:
    """`matrix` starts at 0."""
    room = matrix.size
    for item in blocks:
        (row, column), (height, width) = item["corner"], item["shape"]
        block = matrix[row : row + height, column : column + width]
        rank = item.get("rank", 0)
        fits = block.shape == (height, width) and 0 < block.size <= room
        room -= block.size
        if not (fits and 0 <= rank <= _MOST_RANK):
            raise ValueError("a block does not fit its matrix")
        words = _words(item["bits"], height, width)
        if "rank" in item:
            left = _words(item["left"], height, rank)
            right = _words(item["right"], rank, width)
            with np.errstate(all="ignore"):
                product = _product(left.view(float), right.view(float))
            words = product.view(np.uint64) + ((words >> 1) ^ -(words & 1))
        block[:] = words.view(float)
