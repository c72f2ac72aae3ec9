"""What the Numba kernels share: compilation with a cache, and access to columns in place."""

from collections.abc import Callable, Sequence
from typing import Any

import numba
import numpy as np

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


def locate(pieces: Sequence[Array]) -> Array:
    """Each column's address and byte stride, and where to prefetch beside its address.

    One kernel then reads any memory order, and the separate columns of a frame, without a copy.
    The pieces are float64 matrices, which the caller keeps alive.
    """
    places = np.empty((sum(piece.shape[1] for piece in pieces), 3), np.int64)
    first = 0
    for piece in pieces:
        (down, across), columns = piece.strides, np.arange(piece.shape[1])
        some, first = places[first : first + len(columns)], first + len(columns)
        some[:, 0], some[:, 1] = piece.ctypes.data + across * columns, down
        # Eight rows in C order fill a cache line for each column; column j fetches the jth.
        some[:, 2] = 56 * columns if across == 8 else 0
    return places


def vector(values: Array | None) -> Array:
    """One array type for all vectors, so that a kernel compiles once. None is the empty one."""
    view = np.require(np.empty(0) if values is None else values, np.float64, ["C", "A"]).reshape(-1)
    view.flags.writeable = False
    return view
