"""A fit's curve and band along its one input, handed to the calibration that inverts them."""

from functools import partial
from typing import Any

import numpy as np

from basisfit.checks import positive_number, whole_number
from basisfit.errors import BasisfitError
from basisfit.inference import rowwise
from basisfit.inference.axis import axis_of
from basisfit.inference.calibration import Calibration, Inversion
from basisfit.inference.fitted import FittedModel, position_of
from basisfit.inference.predictive import critical_value
from basisfit.inference.rowwise import Job, RowNoise
from basisfit.io.memory.arrays import numbers, row_weights
from basisfit.io.rows import Labels, Rows
from basisfit.numerics import Array
from basisfit.numerics.threads import serial_blas

# Grid points over the data: at least, for each column, for each wave, and at most for waves.
_LEAST_POINTS = 4097
_POINTS_PER_COLUMN = 32
_POINTS_PER_WAVE = 16
_MOST_WAVE_POINTS = 100_000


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
) -> Inversion:
    fitted.refuse_quantile("Calibration by invert")
    readings, replicates = _means_of_replicates(y, replicates)
    targets = list(fitted.reader.labels.targets)
    k = 0 if target is None and len(targets) == 1 else position_of("target", target, targets)
    scales = partial(rowwise.means_and_scales, _reading_noise(fitted, weights, y_std, replicates))
    critical = np.broadcast_to(critical_value(level, fitted.test_dof), len(targets))[k]
    with np.errstate(all="ignore"), serial_blas():
        axis = axis_of(fitted.reader, fitted.summary.ranges())
        within = axis.read(within)
        extent = axis.extent or within
        if extent is None or not extent[0] < extent[1]:
            raise BasisfitError(
                f"The range of {axis.name!r} cannot be told from this fit. Give within=(low, high)."
            )

        def along(job: Job, x: Array) -> list[Array]:
            inputs = axis.inputs(x.ravel())
            inputs = np.where(np.isinf(inputs), np.nan, inputs)
            rows = Rows([inputs], [], None, Labels(fitted.model.inputs), len(inputs))
            return [result[:, k].reshape(x.shape) for result in job.of_rows(rows)[0]]

        def band(x: Array) -> tuple[Array, Array]:
            mean, scale = along(Job(fitted.solution, scales, 2, with_leverage=True), x)
            return mean, critical * scale

        def mean(x: Array) -> Array:
            return along(Job(fitted.solution, rowwise.means, 1), x)[0]

        curved = bool(fitted.model.curved_inputs)
        calibration = Calibration(
            mean, band, extent[0], extent[1], curved, within, _grid_size(fitted, extent)
        )
        found = calibration.invert(readings.ravel())
        return Inversion(*(axis.shown(each).reshape(readings.shape)[()] for each in found))


def _means_of_replicates(y: Any, replicates: int) -> tuple[Array, int]:
    readings = np.ma.filled(numbers(y, "y").astype(np.float64), np.nan)
    replicates = whole_number("replicates", replicates, 1)
    if np.isinf(readings).any() or readings.ndim > 2 or readings.shape[1:] == (0,):
        raise BasisfitError(
            "y must be finite readings: one, a list, or a row of replicates for each sample."
        )
    if readings.ndim == 2:
        return readings.mean(axis=1), replicates * readings.shape[1]
    return readings, replicates


def _reading_noise(fitted: FittedModel, weights: Any, y_std: Any, replicates: int) -> RowNoise:
    variance, of_row = fitted.row_noise()
    assert of_row is not None
    if any(np.size(numbers(v, "weights or y_std")) != 1 for v in (weights, y_std) if v is not None):
        raise BasisfitError(
            "weights or y_std is one number for all the readings. Call invert once for each value."
        )
    if (given := row_weights(weights, y_std, 1)) is None:
        return RowNoise(variance, lambda block: of_row(block) / replicates)
    value = positive_number("weights or y_std", given[0].item())
    stated = variance / value if y_std is None else np.full(len(variance), value**2)
    return RowNoise(variance, lambda _: stated / replicates)


def _grid_size(fitted: FittedModel, extent: tuple[float, float]) -> int:
    frequencies = [feature.highest_frequency() for feature, _ in fitted.model.features]
    waves = (extent[1] - extent[0]) * max(frequencies, default=0)
    for_waves = int(min(_POINTS_PER_WAVE * waves, _MOST_WAVE_POINTS))
    return max(_LEAST_POINTS, _POINTS_PER_COLUMN * fitted.model.width, for_waves)
