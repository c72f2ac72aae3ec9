"""A fit's curve and band along its one input, handed to the calibration that inverts them."""

from collections import defaultdict
from collections.abc import Mapping
from functools import partial
from math import prod
from typing import Any, Literal, TypeAlias

import numpy as np

from basisfit.checks import whole_number
from basisfit.errors import BasisfitError, counted
from basisfit.inference.calibration import Calibration, Inversion, Misses
from basisfit.inference.calibration.band import Band, Readings
from basisfit.inference.fitted import FittedModel, position_of
from basisfit.inference.prediction import rowwise
from basisfit.inference.prediction.predictive import critical_value
from basisfit.inference.prediction.rowwise import BlockJob, RowNoise
from basisfit.inference.questions.axis import Axis, Given, axis_of, checked_given, grid_size
from basisfit.io.alignment import aligned, row_index
from basisfit.io.memory.arrays import floats, numbers
from basisfit.io.rows import EVERY_ROW, Selection
from basisfit.numerics import Array
from basisfit.numerics.threads import serial_blas
from basisfit.solve.evaluate import Evaluated
from basisfit.tabulate import styled

_MONOTONE = 1e-9  # Of the curve's range.
_ROUNDING = 1e-13
_MISSING = ("nan", "NaT", "<NA>")
_MOST_REMEMBERED = 8

_Stated: TypeAlias = Literal["weights", "y_std"] | None  # How the readings' noise was given.


def invert(
    fitted: FittedModel,
    y: Any,
    *,
    level: float = 0.95,
    within: Any = None,
    replicates: Any = 1,
    target: str | int | None = None,
    weights: Any = None,
    y_std: Any = None,
    given: Mapping[Any, Any] | None = None,
    original: bool = False,
) -> tuple[Inversion, Misses]:
    fitted.refuse_quantile("Calibration by invert")
    fitted.refuse_lasso("Calibration by invert")
    fitted.refuse_effects("Calibration by invert")
    k = target_position(fitted, target)
    readings = _readings(y)
    if original:
        from basisfit.inference.prediction.original_scale import on_fitted_scale

        check_original(y_std)
        readings = on_fitted_scale(fitted.reader, k, readings)
    counts = _replicates(replicates, y, readings.shape[:1])
    if readings.ndim == 2:
        counts = counts * readings.shape[1]
        readings = readings.mean(axis=1)
    values = readings.ravel()
    variances = _relative_variances(y, readings.size, weights, y_std) / counts
    stated: _Stated = "y_std" if y_std is not None else "weights" if weights is not None else None
    found = np.full((3, len(values)), np.nan)
    misses = Misses()
    axis = None
    with np.errstate(all="ignore"), serial_blas():
        for setting, members in _settings(given, y, len(values)):
            axis, curve = _remembered(fitted, k, setting, stated, level=level, within=within)
            found[:, members] = curve.invert(Readings(values[members], variances[members]))
            misses += curve.misses(values[members], found[0, members])
        shown = found if axis is None else axis.shown(found)
    result = Inversion(*(each.reshape(readings.shape)[()] for each in shown))
    return styled(result, fitted.as_pandas, ()), misses


def check_original(y_std: object) -> None:
    if y_std is not None:
        raise BasisfitError(
            "y_std is on the fitted scale, so it cannot go with original. Leave one out."
        )


def mean_along(fitted: FittedModel, k: int, axis: Axis, x: Array) -> Array:
    return _along(fitted, k, axis, BlockJob(fitted.solution, rowwise.means, 1), x)[0]


def _along(fitted: FittedModel, k: int, axis: Axis, job: BlockJob, x: Array) -> list[Array]:
    rows = axis.rows(x.ravel(), fitted.reader.labels)
    return [result[:, k].reshape(x.shape) for result in job.of_rows(rows)[0]]


def _remembered(
    fitted: FittedModel, k: int, given: Given | None, stated: _Stated, *, level: float, within: Any
) -> tuple[Axis, Calibration]:
    """An instrument sends readings one at a time, and the grid takes longer than any of them."""
    given = checked_given(fitted.reader, given)
    values = [np.asarray(each).tolist() for each in (level, *given.values())]
    key = repr((k, stated, list(given), values, np.asarray(within, object).tolist()))
    if (found := fitted.calibrations.get(key)) is None:
        axis = axis_of(fitted.reader, fitted.summary.ranges(), given=given)
        noise = _reading_noise(fitted, stated)
        found = axis, _calibration(fitted, k, axis, noise, level=level, within=axis.read(within))
        if len(fitted.calibrations) >= _MOST_REMEMBERED:
            fitted.calibrations.clear()
        fitted.calibrations[key] = found
    return found


def _calibration(
    fitted: FittedModel,
    k: int,
    axis: Axis,
    noise: RowNoise,
    *,
    level: float,
    within: tuple[float, float] | None,
) -> Calibration:
    criticals = critical_value(level, fitted.test_dof)
    critical = np.broadcast_to(criticals, len(fitted.summary.offset))[k]
    jobs = [
        BlockJob(side.solution, partial(band_parts, noise), 3, with_leverage=True)
        for side in fitted.sides(criticals) or [fitted]
    ]

    def band(x: Array) -> Band:
        found = [_along(fitted, k, axis, job, x) for job in jobs]
        mean, below, own = found[0]
        return Band(mean, critical * below, critical * found[-1][1], critical * own)

    mean = partial(mean_along, fitted, k, axis)
    low, high = extent = axis.span(within)
    detail = grid_size(fitted.model, extent)
    direction = 0
    if fitted.solution.constraints is not None:
        values = mean(np.linspace(low, high, detail))
        if first_turn(values) is None:
            direction = 1 if values[-1] >= values[0] else -1
    return Calibration(
        mean=mean,
        band=band,
        low=low,
        high=high,
        curved=bool(fitted.model.curved_inputs),
        within=within,
        detail=detail,
        direction=direction,
    )


def first_turn(values: Array) -> int | None:
    """Where these values of a curve first turn back, by more than rounding."""
    slack = _MONOTONE * np.ptp(values) + _ROUNDING * np.abs(values).max()
    starts_up = values[(np.abs(values - values[0]) > slack).argmax()] > values[0]
    rising = values if starts_up else -values
    back = np.maximum.accumulate(rising) - rising > slack
    return int(rising[: back.argmax()].argmax()) if back.any() else None


def _settings(given: Any, y: Any, count: int) -> list[tuple[Given | None, Selection]]:
    """Each distinct set of given values, with its readings. One that lacks a value has no curve."""
    if not isinstance(given, Mapping) or not any(map(np.ndim, given.values())):
        return [(given, EVERY_ROW)]
    columns = {
        name: _for_each_reading(f"given[{name!r}]", values, y, count)
        for name, values in given.items()
        if np.ndim(values)
    }
    members = defaultdict(list)
    for row, setting in enumerate(zip(*columns.values(), strict=True)):
        members[setting].append(row)
    return [
        ({**given, **dict(zip(columns, setting, strict=True))}, np.array(rows))
        for setting, rows in members.items()
        if not any(value is None or str(value) in _MISSING for value in setting)
    ]


def _for_each_reading(name: str, given: Any, y: Any, count: int) -> Array:
    values = np.asanyarray(aligned(given, name, row_index(y, "y")))
    if values.size != 1 and values.shape != (count,):
        raise BasisfitError(
            f"{name} has the shape {values.shape}, for {counted(count, 'reading')}. "
            "Give one value, or one for each reading."
        )
    return np.broadcast_to(values.ravel(), count)


def _replicates(replicates: Any, y: Any, shape: tuple[int, ...]) -> Array | int:
    if not np.ndim(replicates):
        return whole_number("replicates", replicates, 1)
    counts = numbers(_for_each_reading("replicates", replicates, y, prod(shape)), "replicates")
    if len(faults := counts[~((counts >= 1) & (counts % 1 == 0))]):
        raise BasisfitError(f"replicates has {faults[0]:g}; give whole numbers from 1.")
    return counts


def _readings(y: Any) -> Array:
    readings = floats(y, "y")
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
    given = floats(aligned(given, name, row_index(y, "y")), name)
    values = _for_each_reading(name, given, y, count)
    if len(faults := values[~((values > 0) & (values < np.inf))]):
        raise BasisfitError(f"{name} is {faults[0]}; give a finite number above 0.")
    return 1 / values if y_std is None else values**2


def _reading_noise(fitted: FittedModel, stated: _Stated) -> RowNoise:
    """That of a reading whose relative variance is 1."""
    variance, of_row, *_ = fitted.row_noise()
    if stated == "y_std" and not fitted.corrects_y_std:
        return RowNoise(variance, lambda _: np.ones(len(variance)))
    if stated:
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
