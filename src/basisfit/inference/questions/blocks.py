"""Linear functions at many rows, a block at a time."""

from collections.abc import Callable
from functools import partial

import numpy as np

from basisfit.inference.fitted import FittedModel, Moments
from basisfit.inference.prediction.rowwise import joined
from basisfit.io.rows import EVERY_ROW, OFFSET, Part, Rows, Source, side_by_side, surely_finite
from basisfit.numerics import Array
from basisfit.numerics.threads import CACHE_ENTRIES, cache_spans, in_order
from basisfit.solve.evaluate import Cautions, far_rows


def in_blocks(
    fitted: FittedModel, count: int, work: Callable[[slice], Moments], width: int
) -> Moments:
    """`work` holds about `width` numbers for each row at a time."""
    found = Moments(*np.empty((2, count, len(fitted.summary.offset))))

    def fill(span: slice) -> None:
        with np.errstate(all="ignore"):
            found.estimate[span], found.variance[span] = work(span)

    for _ in in_order(fill, cache_spans(count, width), 16 * CACHE_ENTRIES):
        pass
    return found


def checked_inputs(rows: Rows) -> Array:
    """NaN where one is missing. Infinite ones are refused."""
    x = side_by_side(rows.unchecked(EVERY_ROW)[0])
    if not surely_finite(x):
        rows.usable(EVERY_ROW, x, x[:, :0], None)
    return x


def all_inputs(source: Source) -> Array:
    return joined(of_each_batch(source, checked_inputs))


def inputs_and_offsets(source: Source) -> tuple[Array, Array | float]:
    """The offsets are 0 for a fit that has none."""
    parts = of_each_batch(source, _with_offsets)
    inputs, offsets = zip(*parts, strict=True)
    return joined([*inputs]), 0.0 if offsets[0] is None else joined([*offsets])


def _with_offsets(rows: Rows) -> tuple[Array, Array | None]:
    return checked_inputs(rows), rows.side.get(OFFSET)


def of_each_batch(source: Source, work: Callable[[Rows], Part]) -> list[Part]:
    return source.fold(partial(_listed, work), list.__add__)


def _listed(work: Callable[[Rows], Part], rows: Rows) -> list[Part]:
    return [work(rows)]


def cautions_at(fitted: FittedModel, x: Array) -> Cautions:
    return far_rows(fitted.model, [x], *fitted.summary.ranges()) if len(x) else Cautions()


def blank_missing(moments: Moments, x: Array) -> Moments:
    """A function that does not involve an input still has no value at a row that lacks it."""
    if not surely_finite(x):
        missing = np.isnan(x).any(axis=1)
        moments.estimate[missing] = moments.variance[missing] = np.nan
    return moments
