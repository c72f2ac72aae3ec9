"""What the Numba kernels share: compilation with a cache, and access to columns in place."""

from collections.abc import Callable, Sequence
from functools import cache
from hashlib import sha256
from importlib.resources import files
from typing import Any

import llvmlite
import numba
import numpy as np

from basisfit.numerics import Array

_CACHE_LINE = 64  # Bytes.
_FLOAT = 8


@cache
def _build_digest() -> str:
    """Of what kernels are built from. Numba itself watches only the kernel's own file and the CPU."""
    settings = numba.config.BOUNDSCHECK, numba.config.OPT, llvmlite.__version__, np.__version__
    digest = sha256(repr(settings).encode())
    for source in sorted(files("basisfit.numerics").iterdir(), key=lambda each: each.name):
        if source.name.endswith(".py") and source.is_file():
            digest.update(source.read_bytes())
    return digest.hexdigest()[:12]


def kernel(*fastmath: str, inline: bool = False) -> Callable[[Callable[..., Any]], Any]:
    """Compile without the GIL. Numba caches beside the source, or else in the user's cache folder."""

    def compile_(function: Callable[..., Any]) -> Any:
        function.__qualname__ += f"_{_build_digest()}"  # Numba names its cache files after this.
        options = {
            "nogil": True,
            "error_model": "numpy",
            "fastmath": set(fastmath),
            "forceinline": inline,
        }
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
    layouts = [(piece.ctypes.data, *piece.strides, piece.shape[1]) for piece in pieces]
    columns = [
        (start + across * j, down, 0)
        for start, down, across, width in layouts
        for j in range(width)
    ]
    places = np.array(columns, np.int64)
    # Eight rows in C order fill a cache line for each column; column j fetches the jth.
    numbers = np.arange(len(places))
    apart = np.diff(places[:, 0], prepend=0) != _FLOAT
    places[:, 2] = (_CACHE_LINE - _FLOAT) * (numbers - np.maximum.accumulate(numbers * apart))
    return places


def vector(values: Array | None) -> Array:
    """One array type for all vectors, so that a kernel compiles once. None is the empty one."""
    view = np.require(np.empty(0) if values is None else values, np.float64, ["C", "A"]).reshape(-1)
    view.flags.writeable = False
    return view


def aligned_zeros(*shape: int) -> Array:
    """Starting on a cache line, so that no vector of eight straddles two."""
    size = int(np.prod(shape))
    memory = np.zeros(size + _CACHE_LINE // _FLOAT)
    skip = -memory.ctypes.data % _CACHE_LINE // _FLOAT
    return memory[skip : skip + size].reshape(shape)
