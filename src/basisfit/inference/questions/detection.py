"""Decision and detection limits from the prediction band, by the method of Hubaux and Vos (1970)."""

from functools import partial

import numpy as np

from basisfit.checks import whole_number
from basisfit.errors import BasisfitError
from basisfit.inference.calibration.inversion import band_parts, target_position
from basisfit.inference.fitted import FittedModel
from basisfit.inference.prediction.predictive import critical_value
from basisfit.inference.prediction.rowwise import BlockJob
from basisfit.inference.questions.axis import Given, axis_of, grid_size
from basisfit.inference.questions.estimate import DetectionLimit
from basisfit.numerics import Array

# Further points of the search, as shares of the top standard.
_NEAR_BLANK = np.geomspace(1e-12, 1, 200)


def detection_limit(
    fitted: FittedModel,
    alpha: float,
    beta: float,
    *,
    replicates: int,
    given: Given | None,
    target: str | int | None,
) -> DetectionLimit:
    from scipy.optimize import brentq

    fitted.refuse_quantile("A detection limit")
    fitted.refuse_lasso("A detection limit")
    fitted.refuse_effects("A detection limit")
    k = target_position(fitted, target)
    replicates = whole_number("replicates", replicates, 1)
    dof = np.broadcast_to(fitted.test_dof, len(fitted.summary.offset))[k]
    false_alarm, miss = (_one_sided(*each, dof) for each in (("alpha", alpha), ("beta", beta)))
    axis = axis_of(fitted.reader, fitted.summary.ranges(), given=given)
    lowest, highest = axis.span()
    fill = partial(band_parts, fitted.row_noise())

    def band(x: Array, side: FittedModel = fitted) -> tuple[Array, Array]:
        job = BlockJob(side.solution, fill, 3, with_leverage=True)
        mean, curve, _ = job.of_rows(axis.rows(x, fitted.reader.labels))[0]
        # Weights such as 1/x² say that a blank has no noise, which no standard has shown.
        noise = job.of_rows(axis.rows(np.maximum(x, lowest), fitted.reader.labels))[0][2]
        return mean[:, k], np.sqrt(curve**2 + noise**2 / replicates)[:, k]

    def side_of(critical: float, direction: float) -> FittedModel:
        """The model whose limit in this direction respects any shapes and bounds."""
        sides = fitted.sides(np.full(len(fitted.summary.offset), critical))
        return sides[int(direction > 0)] if sides else fitted

    grid = np.union1d(
        np.linspace(0, highest, grid_size(fitted.model, (0, highest))), highest * _NEAR_BLANK
    )
    means, scales = band(grid)
    if axis.origin or highest <= 0 or not np.isfinite(means[0]):
        raise BasisfitError(
            f"A detection limit is measured from a blank, at {axis.name} = 0, where this curve has no "
            "value or no standards above it. Fit the low standards with a line or a polynomial."
        )
    if not np.isfinite(scales[0] * false_alarm):
        raise BasisfitError(
            "This fit has no band, so it has no detection limit. Add rows, or give y_std."
        )
    direction = np.sign(band(np.array([max(lowest, 0) / 2 + highest / 2]))[0][0] - means[0])
    blank = band(grid[:1], side_of(false_alarm, direction))[1][0]
    reading = means[0] + direction * false_alarm * blank

    def first_beyond(critical: float) -> float:
        side = side_of(critical, -direction)

        def gap(x: Array) -> Array:
            mean, scale = band(x, side)
            return direction * (mean - reading) - critical * scale

        beyond = np.flatnonzero(gap(grid) >= 0)
        if not len(beyond) or not beyond[0]:
            return 0.0 if len(beyond) else np.inf
        low, high = grid[beyond[0] - 1 : beyond[0] + 1]
        return float(brentq(lambda x: gap(np.array([x]))[0], low, high, xtol=1e-14 * high))

    return fitted.styled(DetectionLimit(first_beyond(0.0), first_beyond(miss), float(reading)))


def _one_sided(name: str, chance: float, dof: float) -> float:
    if isinstance(chance, bool) or not isinstance(chance, int | float) or not 0 < chance <= 0.5:
        raise BasisfitError(
            f"{name} is {chance!r}; give a chance above 0 and up to 0.5, such as 0.05."
        )
    return float(critical_value(1 - 2 * chance, dof)) if chance < 0.5 else 0.0
