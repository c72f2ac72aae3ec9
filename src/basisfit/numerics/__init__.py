"""Arrays in, arrays out: factorisation, extra precision, threads and compiled kernels."""

from typing import Any, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]

EPSILON = 2.0**-52
TINY = 1e-300  # Stands in for zero as a divisor.
