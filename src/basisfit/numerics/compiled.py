"""What the Numba kernels share: compilation with a cache, and access to columns in place."""

from collections.abc import Callable, Sequence
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from basisfit.numerics import Array


def kernel(*fastmath: str) -> Callable[[Callable[..., Any]], Any]:
    """Compile without the GIL. Numba caches beside the source, or else in the user's cache folder."""

    def compile_(function: Callable[..., Any]) -> Any:
        options = {"nogil": True, "error_model": "numpy", "fastmath": set(fastmath)}
        try:
            return numba.njit(cache=True, **options)(function)
        except RuntimeError:  # No folder is writable, so each process compiles for itself.
            return numba.njit(**options)(function)

    return compile_


def locate(pieces: Sequence[Array]) -> tuple[Array, Array]:
    """The (address, byte stride) of each column, and of each stretch of memory worth prefetching.

    One kernel then reads any memory order, and the separate columns of a frame, without a copy.
    The pieces are float64 matrices, which the caller keeps alive.
    """
    places: list[tuple[int, int]] = []
    streams = []
    for piece in pieces:
        start, (down, across), width = piece.ctypes.data, piece.strides, piece.shape[1]
        places += [(start + column * across, down) for column in range(width)]
        if 8 < down <= 16 * width:  # The processor foresees contiguous columns by itself.
            streams.append((start, down))
    return np.array(places, np.int64).reshape(-1, 2), np.array(streams, np.int64).reshape(-1, 2)


def vector(values: Array | None) -> Array:
    """One array type for all vectors, so that a kernel compiles once. None is the empty one."""
    view = np.require(np.empty(0) if values is None else values, np.float64, "CA").reshape(-1)
    view.flags.writeable = False
    return view


@intrinsic
def load(_context: Any, address: Any) -> Any:
    """The float64 at an address."""

    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.load(builder.inttoptr(arguments[0], ir.DoubleType().as_pointer()), align=1)

    return types.float64(types.int64), generate


@intrinsic
def pointer(_context: Any, address: Any) -> Any:
    """An address as a pointer to float64."""

    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], ir.DoubleType().as_pointer())

    return types.CPointer(types.float64)(types.int64), generate


@intrinsic
def prefetch(_context: Any, address: Any) -> Any:
    """Ask for an address to be brought into cache. It never faults."""

    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        byte, word = ir.IntType(8).as_pointer(), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [byte, word, word, word])
        function = builder.module.declare_intrinsic("llvm.prefetch", [byte], kind)
        builder.call(function, [builder.inttoptr(arguments[0], byte), word(0), word(2), word(1)])

    return types.void(types.int64), generate
