"""A basis computed by the user's own function."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import ArrayLike

from basisfit.bases.base import Basis, Feature, Names, Survey, check_width
from basisfit.errors import BasisfitError
from basisfit.numerics import Array

_BLOCK_TOLERANCE = 1e-5  # Relative, and above float32 rounding.


@dataclass(frozen=True, repr=False)
class Custom(Feature):
    """The columns that your own function computes.

    It can be neither saved nor exported. For that, subclass `Feature`.

    Parameters
    ----------
    function : callable
        Takes a block of rows: a vector where x is one or `.on` picks one input, and otherwise a
        matrix. Returns a vector, or a matrix with a row for each. It is called on any part of
        the rows, from several threads, so each row must depend on itself alone.

    Examples
    --------
    >>> x = np.linspace(1, 5, 20)
    >>> bf.fit(x, 2 + 3 * np.log(x), bf.Custom(np.log)).coef.round(6).tolist()
    [2.0, 3.0]
    """

    function: Callable[[Array], ArrayLike] = field(hash=False)
    count: int | None = field(default=None, repr=False, kw_only=True)
    flat: bool = field(default=False, repr=False, kw_only=True)

    extrapolates_badly = False

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise BasisfitError(f"Custom was given {self.function!r}; give a function of x.")

    @property
    def label(self) -> str:
        name = getattr(self.function, "__name__", "")
        return name if name.isidentifier() else "custom"

    @property
    def size(self) -> int:
        return self.count or 0

    def learn(self, inputs: Names, survey: Survey) -> Basis:
        rows = survey.example(inputs)
        shaped = replace(self, count=None, flat=len(inputs) == 1 and survey.flat)
        values = shaped.values(rows)
        check_width(values.shape[1], "The custom basis")
        learned = replace(shaped, count=values.shape[1])
        half = max(len(rows) // 2, min(len(rows), 2))
        slack = _BLOCK_TOLERANCE * np.abs(values).max(axis=0)
        if (np.abs(learned.values(rows[:half]) - values[:half]) > slack).any():
            raise BasisfitError(
                "The custom function gives a row different values in different blocks. Work out "
                "means, ranges and the like beforehand, so that each row depends on itself alone."
            )
        return learned

    def values(self, x: Array) -> Array:
        known = np.isfinite(x).all(axis=1)
        if len(x) and known.all():
            return self._called(x)
        values = np.full((len(x), self.size), np.nan)
        if known.any():
            values[known] = self._called(x[known])
        return values

    def _called(self, x: Array) -> Array:
        values = np.asarray(self.function(np.array(x[:, 0] if self.flat else x)))
        values = values[:, None] if values.ndim == 1 else values
        width = self.count or (values.shape[-1] if values.ndim else 0)
        if values.dtype.kind not in "fiub" or values.shape != (len(x), width) or not width:
            raise BasisfitError(
                f"The custom function returned {values.dtype} values of shape {values.shape} for "
                f"{len(x):,} rows. Return real numbers, one row per input row and the same "
                "columns each time; np.column_stack joins columns."
            )
        return values.astype(np.float64, copy=False)
