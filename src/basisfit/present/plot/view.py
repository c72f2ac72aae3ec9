"""One target of a fit, with the rows to show: all the numbers that the pictures need."""

from collections.abc import Iterator
from copy import copy
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from basisfit.checks import whole_number
from basisfit.errors import BasisfitError, counted
from basisfit.inference.fitted import FittedModel, position_of
from basisfit.inference.prediction.predictive import critical_value, generator, t_stretch
from basisfit.inference.prediction.rowwise import BlockJob, scales
from basisfit.inference.statistics import Statistics
from basisfit.io.reader import AnyData
from basisfit.io.rows import EVERY_ROW, Rows
from basisfit.model.design import Design
from basisfit.numerics import Array
from basisfit.numerics.statistics import extent_of
from basisfit.numerics.threads import spans
from basisfit.present.options import Key
from basisfit.present.plot.points import points_of
from basisfit.present.plot.scale import Scale

_BLOCK_ENTRIES = 1 << 20
_GRID_SIZES = (301, 2003, 10_007)


class Ribbon(NamedTuple):
    """A mean, and the limits for it and for a new observation."""

    mean: Array
    of_mean: tuple[Array, Array]
    of_new_rows: tuple[Array, Array]


class View:
    """Curves are computed in working columns, because raw powers cancel."""

    def __init__(
        self,
        fit: Statistics,
        target: Key | None = None,
        x: AnyData | None = None,
        y: AnyData | None = None,
        data: AnyData | None = None,
    ) -> None:
        if not isinstance(fit, Statistics):
            raise BasisfitError(f"A {type(fit).__name__} cannot be drawn; give a result of bf.fit.")
        self.fit = fit
        self.solution = fit.internals.solution
        self.summary = fit.internals.summary
        self.model = self.summary.design.model
        self.target = position_of("target", 0 if target is None else target, fit.targets)
        reader: Any = fit.internals.reader
        # The rows that a fit keeps have had any offset taken off, and so are drawn without it.
        self.name = reader.less_offset(self.target) if reader.offset else fit.targets[self.target]
        if self.solution.effects is not None:
            self.name += f", less the {self.solution.effects}"
        block, self.total = points_of(fit, x, y, data)
        self.x = block.x
        self.y = block.y[:, self.target]
        self.weights = block.weights
        self.coef = self.solution.coef[:, self.target]
        self._hidden: list[slice] = []

    def without(self, columns: list[slice]) -> "View":
        """A view whose curves leave these columns out. Its residuals are still the whole model's."""
        part = copy(self)
        part.residuals = self.residuals
        part._hidden = columns
        return part

    def at_level(self, index: int, code: int) -> "View":
        """A view of the rows at one level of a category, which is then the typical one."""
        part = copy(self)
        own = self.x[:, index] == code
        part.x = self.x[own]
        part.y = self.y[own]
        part.residuals = self.residuals[own]
        part.weights = None if self.weights is None else self.weights[own]
        part.typical = np.where(np.arange(len(self.typical)) == index, code, self.typical)
        return part

    def moved(self, x: Array) -> "View":
        """A view that shows each row, with its residual, at other inputs."""
        part = copy(self)
        part.residuals = self.residuals
        part.typical = self.typical
        part.x = x
        return part

    def own(self, values: Any) -> Any:
        """This target's part of something with a last axis of targets, or shared by them all."""
        values = np.atleast_1d(values)
        return values[..., min(self.target, values.shape[-1] - 1)]

    @cached_property
    def _ranges(self) -> Array:
        return extent_of(np.vstack([self.summary.ranges(), self.x]))

    def scale(self, index: int) -> Scale:
        return Scale.of(self.fit.internals.reader, index, *self._ranges[:, index].tolist())

    @property
    def is_curve(self) -> bool:
        return len(self.model.inputs) == 1 and not self.scale(0).levels

    def curve_scale(self, picture: str) -> Scale:
        if not self.is_curve:
            inputs = self.model.inputs
            found = "a category" if len(inputs) == 1 else counted(len(inputs), "input")
            raise BasisfitError(
                f'{picture} needs one numeric input, and this fit has {found}. Use kind="terms".'
            )
        return self.scale(0)

    def need_rows(self, picture: str) -> None:
        if not len(self.y):
            raise BasisfitError(
                f"{picture} needs rows, and there are none: a loaded fit keeps no sample. "
                "Give x= and y=, or data=."
            )

    @cached_property
    def typical(self) -> Array:
        """A row of median inputs and commonest levels; without rows, midpoints and first levels."""
        row = np.median(self.x if len(self.x) else self._ranges, axis=0)
        for index in range(len(row)):
            if self.scale(index).levels:
                row[index] = np.bincount(self.x[:, index].astype(int), minlength=1).argmax()
        return row

    def varied(self, scales: list[Scale], *values: Array) -> Array:
        """Typical rows, but for these inputs."""
        x = np.tile(self.typical, (len(values[0]), 1))
        x[:, [scale.index for scale in scales]] = np.transpose(values)
        return x

    def grid(self, scale: Scale) -> Array:
        """Values of one input that are close enough for the curve to look smooth."""
        for size in _GRID_SIZES:
            grid = scale.grid(size)
            mean = self.mean(self.varied([scale], grid))
            bend = np.abs(np.diff(mean, 2)).max(initial=0.0)
            if scale.levels or not bend > 0.02 * np.ptp(mean) + 1e-12 * np.abs(mean).max():
                break
        return grid

    def _columns(self, x: Array) -> Iterator[Array]:
        for span in spans(len(x), max(_BLOCK_ENTRIES // self.model.width, 1)) or [EVERY_ROW]:
            columns = self.summary.design.columns(x[span])
            for hidden in self._hidden:
                columns[:, hidden] = 0.0
            yield columns

    def centre(self, x: Array, weights: Array | None) -> Array:
        """The mean working columns. Effects are measured from them."""
        weights = np.ones(len(x)) if weights is None else weights
        total = np.zeros(self.model.width)
        start = 0
        for columns in self._columns(x):
            total += weights[start : start + len(columns)] @ columns
            start += len(columns)
        return total / weights.sum()

    def mean(self, x: Array, centre: Array | None = None) -> Array:
        working = self.own(self.solution.working)
        offset = self.own(self.summary.offset) if centre is None else -centre @ working
        return np.concatenate([columns @ working for columns in self._columns(x)]) + offset

    @cached_property
    def residuals(self) -> Array:
        return self.y - self.mean(self.x)

    @cached_property
    def precisions(self) -> Array | None:
        """Each row's weight, or else that which the fit expects of it; None if all weigh 1."""
        fitted = self.fit.internals
        if self.weights is not None or not len(self.y):
            return self.weights
        with np.errstate(all="ignore"):
            variance = self.own(fitted.noise_variance) * fitted.inlier_variance
            found = variance / self.noise_deviation(self.x) ** 2
        return None if np.allclose(found, 1.0) or not np.isfinite(found).all() else found

    def even_residuals(self) -> tuple[Array, str]:
        """With their name. Where the noise is not of one size, each is over its own deviation."""
        variance = self.own(self.fit.internals.noise_variance)
        weights = self.precisions
        if weights is None or np.allclose(weights, weights[0], atol=0) or not variance > 0:
            return self.residuals, "residual"
        return self.residuals * np.sqrt(weights / variance), "standardised residual"

    def estimate(self, x: Array, level: float, centre: Array | None = None) -> Ribbon:
        """Margins are NaN where the data leave the mean open."""
        fitted = self.fit.internals
        origin = 0.0 if centre is None else centre
        criticals = critical_value(level, fitted.test_dof)
        critical = self.own(criticals)

        def margin(side: FittedModel) -> Array:
            parts = [side.linear(columns - origin).variance for columns in self._columns(x)]
            return critical * np.sqrt(self.own(np.concatenate(parts)))

        margins = list(map(margin, fitted.sides(criticals) or [fitted]))
        below, above = margins[0], margins[-1]
        mean = self.mean(x, centre)
        if fitted.quantile is None:
            noise = critical * self.noise_deviation(x)
            lower = mean - np.hypot(below, noise)
            upper = mean + np.hypot(above, noise)
        else:
            rows = Rows.of_inputs(x, self.model.inputs)
            job = fitted.limits_job(rows, level, "prediction")
            lower, upper = map(self.own, job.of_rows(rows)[0])
        if self.solution.sparsity:  # A lasso's bias is unknown, so only new rows have limits.
            below = above = np.full(len(mean), np.nan)
        return Ribbon(mean, (mean - below, mean + above), (lower, upper))

    def difference(self, x: Array, other: Array, level: float) -> tuple[Array, Array]:
        """The mean at each row less that at the other's, and the half-width of its interval."""
        fitted = self.fit.internals
        pairs = zip(self._columns(x), self._columns(other), strict=True)
        moments = fitted.linear(np.vstack([first - second for first, second in pairs]))
        critical = self.own(critical_value(level, fitted.test_dof))
        critical = np.nan if self.solution.sparsity else critical
        return self.own(moments.estimate), critical * np.sqrt(self.own(moments.variance))

    def noise_deviation(self, x: Array, *, plug_in: bool = False) -> Array:
        """Of a new observation at each row."""
        fitted = self.fit.internals
        job = BlockJob(self.solution, partial(scales, fitted.row_noise(plug_in=plug_in)), 1)
        return self.own(job.of_rows(Rows.of_inputs(x, self.model.inputs))[0][0])

    def sampled_curves(self, x: Array, count: Any, seed: Any) -> Array:
        """(rows, count) means, for weights drawn from the posterior."""
        self.fit.internals.refuse_lasso("samples=")
        count = whole_number("samples", count, 0)
        random = generator(seed)
        draws = self.solution.covariance.draws(count, self.target, random)
        draws *= np.sqrt(self.own(self.fit.internals.curve_variance))
        draws *= t_stretch(self.own(self.fit.internals.test_dof), (count,), random)
        if held := self.fit.internals.held_limits:
            draws = held.projected(draws, self.target)
        return self.mean(x)[:, None] + np.vstack([part @ draws for part in self._columns(x)])

    def raw_columns(self, x: Array) -> Array:
        """The user's own basis functions, intercept first."""
        return self.solution.centred(Design.raw(self.model).columns(x))
