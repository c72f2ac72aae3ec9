"""A fit's curve and band along its one input, handed to the calibration that inverts them."""

from functools import partial
from typing import Any

import numpy as np

from basisfit.checks import whole_number
from basisfit.errors import BasisfitError, counted
from basisfit.inference import rowwise
from basisfit.inference.axis import axis_of
from basisfit.inference.calibration import Band, Calibration, Inversion
from basisfit.inference.fitted import FittedModel, position_of
from basisfit.inference.predictive import critical_value
from basisfit.inference.rowwise import Job, RowNoise
from basisfit.io.alignment import aligned, row_index
from basisfit.io.memory.arrays import numbers
from basisfit.io.rows import Labels, Rows
from basisfit.numerics import Array
from basisfit.numerics.threads import serial_blas
from basisfit.solve.evaluate import Evaluated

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
    variances = _relative_variances(y, readings.size, weights, y_std) / replicates
    parts = partial(_band_parts, _reading_noise(fitted, weights, y_std))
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

        def band(x: Array) -> Band:
            mean, curve, noise = along(Job(fitted.solution, parts, 3, with_leverage=True), x)
            return Band(mean, critical * curve, critical * noise)

        def mean(x: Array) -> Array:
            return along(Job(fitted.solution, rowwise.means, 1), x)[0]

        curved = bool(fitted.model.curved_inputs)
        calibration = Calibration(
            mean, band, extent[0], extent[1], curved, within, _grid_size(fitted, extent)
        )
        found = calibration.invert(readings.ravel(), variances)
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


def _band_parts(noise: RowNoise, block: Evaluated, mean: Array, curve: Array, own: Array) -> None:
    """The mean, its standard error, and the standard deviation of a reading."""
    assert noise.of_row is not None
    rowwise.means_and_scales(RowNoise(noise.variance), block, mean, curve)
    own[:] = np.sqrt(noise.of_row(block))


def _grid_size(fitted: FittedModel, extent: tuple[float, float]) -> int:
    frequencies = [feature.highest_frequency() for feature, _ in fitted.model.features]
    waves = (extent[1] - extent[0]) * max(frequencies, default=0)
    for_waves = int(min(_POINTS_PER_WAVE * waves, _MOST_WAVE_POINTS))
    return max(_LEAST_POINTS, _POINTS_PER_COLUMN * fitted.model.width, for_waves)
