"""A fit's curve and band along its one input, handed to the calibration that inverts them."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from basisfit.checks import whole_number
from basisfit.errors import BasisfitError, counted
from basisfit.inference import rowwise
from basisfit.inference.axis import Given, axis_of, grid_size
from basisfit.inference.calibration import Band, Calibration, Inversion
from basisfit.inference.fitted import FittedModel, position_of
from basisfit.inference.predictive import critical_value
from basisfit.inference.rowwise import Job, RowNoise
from basisfit.io.alignment import aligned, row_index
from basisfit.io.memory.arrays import numbers
from basisfit.numerics import Array
from basisfit.numerics.threads import serial_blas
from basisfit.solve.evaluate import Evaluated
from basisfit.tabulate import styled

_MONOTONE = 1e-9  # Of the curve's range.
_ROUNDING = 1e-13


def invert(
    fitted: FittedModel,
    y: Any,
    *,
    level: float,
    within: Any,
    replicates: int,
    target: str | int | None,
    weights: Any,
    y_std: Any,
    given: Given | None = None,
    original: bool = False,
) -> Inversion:
    fitted.refuse_quantile("Calibration by invert")
    k = target_position(fitted, target)
    readings = _readings(y)
    if original:
        from basisfit.inference.original_scale import on_fitted_scale

        if y_std is not None:
            raise BasisfitError(
                "y_std is on the fitted scale, so it cannot go with original. Leave one out."
            )
        readings = on_fitted_scale(fitted.reader, k, readings)
    replicates = whole_number("replicates", replicates, 1)
    if readings.ndim == 2:
        replicates *= readings.shape[1]
        readings = readings.mean(axis=1)
    variances = _relative_variances(y, readings.size, weights, y_std) / replicates
    parts = partial(band_parts, _reading_noise(fitted, weights, y_std))
    criticals = critical_value(level, fitted.test_dof)
    critical = np.broadcast_to(criticals, len(fitted.summary.offset))[k]
    sides = fitted.sides(criticals) or [fitted]
    with np.errstate(all="ignore"), serial_blas():
        axis = axis_of(fitted.reader, fitted.summary.ranges(), given=given)
        within = axis.read(within)
        extent = axis.span(within)

        def along(job: Job, x: Array) -> list[Array]:
            rows = axis.rows(x.ravel(), fitted.reader.labels)
            return [result[:, k].reshape(x.shape) for result in job.of_rows(rows)[0]]

        def band(x: Array) -> Band:
            found = [along(Job(each.solution, parts, 3, with_leverage=True), x) for each in sides]
            mean, below, noise = found[0]
            return Band(mean, critical * below, critical * found[-1][1], critical * noise)

        def mean(x: Array) -> Array:
            return along(Job(fitted.solution, rowwise.means, 1), x)[0]

        curved = bool(fitted.model.curved_inputs)
        calibration = Calibration(
            mean, band, extent[0], extent[1], curved, within, grid_size(fitted.model, extent)
        )
        calibration.direction = _direction(fitted, mean, extent)
        found = calibration.invert(readings.ravel(), variances)
        shown = Inversion(*(axis.shown(each).reshape(readings.shape)[()] for each in found))
    return styled(shown, fitted.as_pandas, ())


def _direction(
    fitted: FittedModel, mean: Callable[[Array], Array], extent: tuple[float, float]
) -> int:
    """1 or -1 for a constrained curve that is monotone along the axis, but for rounding; else 0."""
    if fitted.solution.constraints is None:
        return 0
    values = mean(np.linspace(*extent, grid_size(fitted.model, extent)))
    direction = 1 if values[-1] >= values[0] else -1
    slack = _MONOTONE * np.ptp(values) + _ROUNDING * np.abs(values).max()
    falls = np.maximum.accumulate(direction * values) - direction * values
    return direction if falls.max() <= slack else 0


def _readings(y: Any) -> Array:
    readings = np.ma.filled(numbers(y, "y").astype(np.float64), np.nan)
    if np.isinf(readings).any() or readings.ndim > 2 or readings.shape[1:] == (0,):
        raise BasisfitError(
            "y must be finite readings: one, a list, or a row of replicates for each sample."
        )
    return readings


def _relative_variances(y: Any, count: int, weights: Any, y_std: Any) -> Array:
    """1 / weight or y_std² for each reading; 1 where neither is given."""
    if weights is None and y_std is None:
        return np.ones(count)
    if weights is not None and y_std is not None:
        raise BasisfitError("Both weights and y_std were given. Give one: weights = 1 / y_std**2.")
    name, given = ("weights", weights) if y_std is None else ("y_std", y_std)
    given = numbers(aligned(given, name, row_index(y, "y")), name)
    values = np.ma.filled(given.astype(np.float64), np.nan)
    if values.size != 1 and values.shape != (count,):
        raise BasisfitError(
            f"{name} has the shape {values.shape}, for {counted(count, 'reading')}. "
            "Give one number, or one for each reading."
        )
    values = np.broadcast_to(values.ravel(), count)
    if len(faults := values[~((values > 0) & (values < np.inf))]):
        raise BasisfitError(f"{name} is {faults[0]}; give a finite number above 0.")
    return 1 / values if y_std is None else values**2


def _reading_noise(fitted: FittedModel, weights: Any, y_std: Any) -> RowNoise:
    """That of a reading whose relative variance is 1."""
    variance, of_row = fitted.row_noise()
    if y_std is not None:
        return RowNoise(variance, lambda _: np.ones(len(variance)))
    if weights is not None:
        assert of_row is not None
        return RowNoise(
            variance, lambda block: of_row(block._replace(weights=np.ones(len(block.mean))))
        )
    return RowNoise(variance, of_row)


def band_parts(noise: RowNoise, block: Evaluated, mean: Array, curve: Array, own: Array) -> None:
    """The mean, its standard error, and the standard deviation of a reading."""
    assert noise.of_row is not None
    rowwise.means_and_scales(RowNoise(noise.variance), block, mean, curve)
    own[:] = np.sqrt(noise.of_row(block))


def target_position(fitted: FittedModel, target: str | int | None) -> int:
    targets = list(fitted.reader.labels.targets)
    return 0 if target is None and len(targets) == 1 else position_of("target", target, targets)
