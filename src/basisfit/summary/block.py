"""The summary of rows so few that all their working columns can exist at once."""

from typing import NoReturn

import numpy as np

from basisfit.errors import BasisfitError
from basisfit.io.rows import Block, Tally, spread_out, surely_finite
from basisfit.model.design import Design
from basisfit.model.model import Model
from basisfit.model.nodes import centre_of
from basisfit.numerics import Array
from basisfit.numerics.linalg import column_squares, inflation_of, invert_upper, norms
from basisfit.numerics.statistics import extent_of
from basisfit.summary import thresholds
from basisfit.summary.preconditioner import Preconditioner, Products
from basisfit.summary.products import weighted_rows
from basisfit.summary.summary import Partial, Reduced, Reflected, Summary, is_wide, sample_size

_INPUTS_SHOWN = 8


def summarise_block(block: Block, model: Model) -> Partial:
    count = len(block.x)
    if not count:
        return Tally(dropped=block.dropped)
    design = Design.placed_on(model, block.x, block.weights)
    offset = target_offset(block, model)
    reduced = reduce_block(block, design, offset)
    tally = Tally.of(count, block.weights, block.dropped)
    sample = block.take(spread_out(count, sample_size(model, len(offset))))
    extent = extent_of(np.asfortranarray(block.x)) if model.curved_inputs else None
    return Summary(design, reduced, offset, tally, sample, extent)


def target_offset(block: Block, model: Model) -> Array:
    """What to take from the targets, so that a large mean costs no digits."""
    return centre_of(block.y, block.weights) if model.intercept else np.zeros(block.y.shape[1])


def reduce_block(block: Block, design: Design, offset: Array) -> Reduced:
    """By Cholesky QR where the columns are tall and well conditioned, else by Householder QR."""
    columns, targets = weighted_rows(block, design, offset)
    count, width = columns.shape
    if count > 2 * width and count * width * (width + len(offset)) > thresholds.CHOLESKY_FROM_WORK:
        attempt = Preconditioner().reduce(Products.of(columns, targets))
        if attempt is not None and attempt.factor_holds:
            return _corrected(attempt.reduced, columns, targets)
    if is_wide(count, width):
        reduced: Reduced = Reflected.of_rows(columns, targets, design.model.intercept)
    elif count <= max(thresholds.CORRECT_FROM_ROWS, width):
        reduced = Reduced.of(columns, targets)
    else:
        reduced = _corrected(Reduced.of(columns.copy("F"), targets.copy("F")), columns, targets)
    if not surely_finite(reduced.factor) and not np.isfinite(reduced.factor).all():
        refuse_overflow(block.x, design.model)
    return reduced


def _corrected(reduced: Reduced, columns: Array, targets: Array) -> Reduced:
    """One step of the corrected seminormal equations (Björck, 1987). `targets` is overwritten.

    It undoes cancellation in the rss, and the rounding of long sums.
    """
    factor, rotated, _ = reduced
    inverse = invert_upper(factor)
    inflation = np.inf if inverse is None else inflation_of(inverse, norms(factor, 0))
    if inverse is None or not inflation < thresholds.CORRECT_BELOW_INFLATION:
        return reduced
    residuals = np.subtract(targets, columns @ (inverse @ rotated), out=targets)
    correction = inverse.T @ (columns.T @ residuals)
    residual_ss = np.maximum(column_squares(residuals) - column_squares(correction), 0.0)
    return Reduced(factor, rotated + correction, residual_ss)


def refuse_overflow(x: Array, model: Model) -> NoReturn:
    check_defined(x, model)
    raise BasisfitError("The basis overflows float64 on these rows. Rescale x or the weights.")


def check_defined(x: Array, model: Model) -> None:
    faults = np.argwhere(~np.isfinite(Design.raw(model).columns(x)))
    if len(faults):
        row, column = faults[0]
        shown = zip(model.inputs[:_INPUTS_SHOWN], x[row], strict=False)
        where = ", ".join(f"{name} = {value}" for name, value in shown)
        raise BasisfitError(
            f"The column {model.names[column]!r} is not finite where {where}. "
            "Leave out such rows, or use a basis that is defined there."
        )
