"""What a `Fit` does with its own rows again, or backwards: it prepares the calls into `inference`."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from basisfit.checks import one_of, positive_number, whole_number
from basisfit.errors import BasisfitError
from basisfit.inference import influence, rowwise
from basisfit.inference.axis import axis_of
from basisfit.inference.calibration import Calibration, Inversion
from basisfit.inference.evaluate import Evaluated
from basisfit.inference.predictive import critical_value
from basisfit.inference.rowwise import Job
from basisfit.inference.same_rows import Seen, check_same_rows
from basisfit.inference.sandwich import robust
from basisfit.io.alignment import first_index
from basisfit.io.clusters import cluster_names, with_labels
from basisfit.io.memory.arrays import numbers, row_weights
from basisfit.io.rows import Rows, Tally, side_by_side
from basisfit.numerics import Array
from basisfit.numerics.threads import serial_blas
from basisfit.solve.solution import Solution

if TYPE_CHECKING:
    from basisfit.api.fit import Fit


def own_rows(reader: Any, x: Any, y: Any, weights: Any, y_std: Any, **more: Any) -> Any:
    """A formula fit finds its weights in the column that it had."""
    if reader.formula is not None and weights is None and y_std is None:
        weights, y_std = (
            (None, reader.weights) if reader.labels.weights_are_std else (reader.weights, None)
        )
    source = reader.read(x, y, weights, y_std, targets=True, **more)
    if reader.formula is not None:
        source.fitting = True  # A level that only a dropped row has is no error.
    return source


def robust_solution(
    fit: "Fit", x: Any, y: Any, kind: str | None, cluster: Any, lags: Any, weights: Any, y_std: Any
) -> Solution:
    if fit.formula is not None and isinstance(y, str) and kind is None:
        y, kind = None, y  # robust(data, "HC1")
    names = () if fit.formula is None else cluster_names(cluster)
    source = own_rows(fit._reader, x, y, weights, y_std, **({"by": names} if names else {}))
    ways = len(names)
    if cluster is not None and not names:
        index = None if fit.formula is None else source.table.row_index
        index = index or first_index({"x": x, "y": y, "weights": weights, "y_std": y_std})
        source, ways = with_labels(source, cluster, index)
    with np.errstate(all="ignore"), serial_blas():
        variance = fit._noise_variance()
        dates = fit._reader.dates
        return robust(fit._solution, source, variance, kind=kind, lags=lags, ways=ways, dates=dates)


def _fill_diagnostics(solution: Solution, block: Evaluated, *outputs: Array) -> None:
    """The four diagnostics, then each fitted row's weight and weighted squared residual."""
    assert block.leverage is not None
    residuals = side_by_side(block.y) - block.mean
    results = influence.influence(solution, residuals, block.leverage, block.weights)
    for out, values in zip(outputs, results, strict=False):
        out[:] = values
    outputs[4][:] = 1.0 if block.weights is None else block.weights[:, None]
    outputs[5][:] = outputs[4] * residuals * residuals
    if len(solution.rss) > 1:  # A row with any target missing was dropped for them all.
        dropped = np.isnan(results.leverage).any(axis=1)
        for out in outputs:
            out[dropped] = np.nan


def diagnostics_job(fit: "Fit") -> Job:
    solution = replace(fit._without_rows(), covariance=influence.hat_covariance(fit._solution))
    return Job(solution, partial(_fill_diagnostics, solution), 6, with_leverage=True)


def seen_in(outputs: list[Array]) -> Seen:
    """From the outputs of a `diagnostics_job`."""
    leverage, weights, squares = (
        each[:, None] if each.ndim == 1 else each for each in (outputs[0], *outputs[4:])
    )
    fitted = ~np.isnan(leverage[:, 0])
    tally = Tally(int(fitted.sum()), 0, float(weights[:, 0].sum(where=fitted)))
    return Seen(tally, squares.sum(axis=0, where=fitted[:, None]))


def diagnostics(fit: "Fit", x: Any, y: Any, weights: Any, y_std: Any) -> influence.Diagnostics:
    job, source = diagnostics_job(fit), own_rows(fit._reader, x, y, weights, y_std)
    outputs = fit._run(job, source)
    if isinstance(outputs[0], np.ndarray):
        seen = seen_in(outputs)
    else:  # No lazy part can tell that others are missing, so the check takes a pass of its own.
        seen = source.fold(lambda rows: seen_in(job.of_rows(rows)[0]), Seen.plus)
    check_same_rows(fit._solution, *seen)
    return influence.Diagnostics(*outputs[:4])


def invert(
    fit: "Fit",
    y: Any,
    level: float,
    within: Any,
    replicates: Any,
    target: Any,
    weights: Any,
    y_std: Any,
) -> Inversion:
    readings, replicates = (
        np.ma.filled(numbers(y, "y").astype(np.float64), np.nan),
        whole_number("replicates", replicates, 1),
    )
    if np.isinf(readings).any() or readings.ndim > 2 or readings.shape[1:] == (0,):
        raise BasisfitError(
            "y must be finite readings: one, a list, or a row of replicates for each sample."
        )
    if readings.ndim == 2:
        readings, replicates = readings.mean(axis=1), replicates * readings.shape[1]
    if target is not None or len(fit.targets) > 1:
        one_of("target", target, [*fit.targets, *range(len(fit.targets))])
    k = fit.targets.index(target) if isinstance(target, str) else target or 0
    solution, noise = fit._solution, fit._noise(y_std is not None)
    model, ranges = solution.summary.design.model, solution.summary.ranges()
    precision = noise.usual_weight
    if any(np.size(numbers(v, "weights or y_std")) != 1 for v in (weights, y_std) if v is not None):
        raise BasisfitError(
            "weights or y_std is one number for all the readings. Call invert once for each value."
        )
    if (given := row_weights(weights, y_std, 1)) is not None:
        precision = positive_number("weights or y_std", given[0].item()) ** (
            1 if y_std is None else -2
        )
    limits = partial(rowwise.means_and_scales, noise._replace(usual_weight=precision * replicates))
    critical = np.broadcast_to(critical_value(level, fit._test_dof()), len(fit.targets))[k]
    with np.errstate(all="ignore"), serial_blas():
        axis = axis_of(fit._reader, ranges)
        within = axis.read(within)
        extent = axis.extent or within
        if extent is None or not extent[0] < extent[1]:
            raise BasisfitError(
                f"The range of {axis.name!r} cannot be told from this fit. Give within=(low, high)."
            )

        def run(job: Job, x: Array) -> list[Array]:
            inputs = axis.inputs(x.ravel())
            inputs = np.where(np.isinf(inputs), np.nan, inputs)
            rows = Rows(
                [inputs],
                [],
                None,
                fit._reader.labels._replace(targets=(), refuse_missing=False),
                len(inputs),
            )
            return [result[:, k].reshape(x.shape) for result in job.of_rows(rows)[0]]

        def band(x: Array) -> tuple[Array, Array]:
            mean, scale = run(Job(solution, limits, 2, with_leverage=True), x)
            return mean, critical * scale

        low, high = extent
        waves = [feature.highest_frequency() for feature, _ in model.features]
        detail = max(
            4097, 32 * model.width, int(min(16 * (high - low) * max(waves, default=0), 1e5))
        )
        means = Job(solution, rowwise.means, 1)
        calibration = Calibration(
            lambda x: run(means, x)[0], band, low, high, bool(model.curved_inputs), within, detail
        )
        return Inversion(
            *(
                axis.shown(each).reshape(readings.shape)[()]
                for each in calibration.invert(readings.ravel())
            )
        )
