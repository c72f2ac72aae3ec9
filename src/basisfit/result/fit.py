"""The result of a fit."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from basisfit.checks import one_of, positive_number, whole_number
from basisfit.design.design import Design
from basisfit.numerics import Array
from basisfit.result import table
from basisfit.result.estimates import Estimates
from basisfit.result.evaluate import Cautions, Evaluated, evaluate
from basisfit.result.objective import Objective
from basisfit.result.predictive import Predictive, critical_value, generator, t_stretch
from basisfit.rows import EVERY_ROW, Rows, Source, side_by_side

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_Fill = Callable[..., None]  # Takes a block and its part of each output.


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Estimates):
    """A fitted model. It is immutable, and its size does not grow with the rows."""

    def predict(self, x: Any) -> Array:
        """The mean at each row of x; NaN where an input is missing."""

        def fill(block: Evaluated, mean: Array) -> None:
            mean[:] = block.mean

        return self._per_row(self._reader.read(x), fill, 1, with_leverage=False)[0]

    def residuals(self, x: Any, y: Any = None) -> Array:
        """y less the prediction, unweighted. A formula fit takes one table that holds both."""

        def fill(block: Evaluated, residuals: Array) -> None:
            np.subtract(side_by_side(block.y), block.mean, out=residuals)

        return self._per_row(self._reader.read(x, y, targets=True), fill, 1, with_leverage=False)[0]

    def interval(
        self,
        x: Any,
        level: float = 0.95,
        kind: str = "prediction",
        *,
        weights: Any = None,
        y_std: Any = None,
    ) -> tuple[Array, Array]:
        """(lower, upper) for a new observation, or with `kind="mean"` for the curve.

        A new observation has the mean weight unless `weights` or `y_std` says otherwise.
        """
        one_of("kind", kind, ("prediction", "mean"))
        critical = critical_value(level, self._test_dof())
        scale = self._scale_function(y_std is not None, with_noise=kind == "prediction")

        def fill(block: Evaluated, lower: Array, upper: Array) -> None:
            half = scale(block)
            half *= critical
            np.subtract(block.mean, half, out=lower)
            np.add(block.mean, half, out=upper)

        source = self._reader.read(x, None, weights, y_std)
        lower, upper = self._per_row(source, fill, 2, with_leverage=True)
        return lower, upper

    def predictive(
        self, x: Any, plug_in: bool = False, *, weights: Any = None, y_std: Any = None
    ) -> Predictive:
        """The distribution of a new observation at each row, as in `interval`.

        `plug_in=True` takes the coefficients as exact, and the noise variance as 1 / beta_ml.
        """
        scale = self._scale_function(y_std is not None, plug_in=plug_in)

        def fill(block: Evaluated, means: Array, scales: Array) -> None:
            means[:], scales[:] = block.mean, np.where(np.isnan(block.mean), np.nan, scale(block))

        source = self._reader.read(x, None, weights, y_std)
        means, scales = self._per_row(source, fill, 2, with_leverage=not plug_in)
        return Predictive(means, scales, np.inf if plug_in else self._test_dof())

    def design(self, x: Any) -> Array:
        """The design matrix, with a column for each of `names`."""
        design = Design.raw(self._solution.summary.design.model)

        def work(rows: Rows) -> list[Array]:
            inputs = side_by_side(rows.unchecked(EVERY_ROW)[0])
            rows.usable(EVERY_ROW, inputs, inputs[:, :0], None)
            columns = design.columns(inputs)
            columns[np.isnan(inputs).any(axis=1)] = np.nan
            return [columns]

        with np.errstate(all="ignore"):
            return _joined(self._reader.read(x).fold(work, list.__add__))

    def sample_coef(self, n: int = 1, seed: Any = None) -> Array:
        """n draws from the posterior of the coefficients, along a new first axis."""
        solution, random, n = self._solution, generator(seed), whole_number("n", n, 0)
        count = len(solution.rss)
        with np.errstate(all="ignore"):
            draws = np.stack(
                [solution.coef_spread.draws(n, k, random).T for k in range(count)], axis=-1
            )
            draws *= np.sqrt(self._noise_variance()) * t_stretch(
                np.asarray(self._test_dof()), (n, 1, count), random
            )
        if solution.undetermined is not None:
            draws[:, solution.undetermined.coefficients] = np.nan
        return self._by_target(solution.coef + draws)

    def cost(self, coef: Any) -> Any:
        """Half of the rss plus the penalty, at any coefficients. Leading axes index several."""
        with np.errstate(all="ignore"):
            objective = Objective(self._solution, coef, self._reader.single_target)
            return self._by_target((objective.rss() + objective.penalty()) / 2)

    def gradient(self, coef: Any) -> Array:
        """Of `cost`, in the shape of `coef`."""
        with np.errstate(all="ignore"):
            return self._by_target(
                Objective(self._solution, coef, self._reader.single_target).gradient()
            )

    def log_density(self, coef: Any, beta: float | None = None, of: str = "posterior") -> Any:
        """The log "likelihood", "prior" or normalised "posterior" at any coefficients.

        `beta` is the noise precision: by default the prior's, 1 under y_std, and otherwise beta_ml.
        A penalty stands for the prior precision penalty * beta; a free coefficient's prior is flat.
        """
        one_of("of", of, ("likelihood", "prior", "posterior"))
        solution = self._solution
        with np.errstate(all="ignore"):
            if beta is not None:
                precision = np.full(len(solution.rss), positive_number("beta", beta))
            elif solution.precisions is not None:
                precision = solution.precisions[1]
            else:
                precision = (
                    self.n / solution.rss
                    if solution.known_variance is None
                    else 1 / solution.known_variance
                )
            objective = Objective(solution, coef, self._reader.single_target)
            densities = {
                "likelihood": objective.log_likelihood,
                "prior": objective.log_prior,
                "posterior": objective.log_posterior,
            }
            return self._by_target(densities[of](precision))

    def plot(self, kind: str = "fit", **options: Any) -> "Figure":
        """A Matplotlib figure. `basisfit.plot` lists the kinds and their options."""
        from basisfit.plot import draw

        return draw(self, kind, **options)

    def _scale_function(
        self, absolute: bool, *, with_noise: bool = True, plug_in: bool = False
    ) -> Callable[[Evaluated], Array]:
        """Gives a block's predictive scale. `absolute` weights are 1 / y_std²; others are relative."""
        tally = self._solution.summary.tally
        variance = self._solution.rss / tally.n if plug_in else self._noise_variance()
        noise = np.ones(len(variance)) if absolute else variance

        def scale(block: Evaluated) -> Array:
            total = (
                np.zeros(block.mean.shape) if block.leverage is None else block.leverage * variance
            )
            if with_noise:
                total += noise / (
                    tally.weight / tally.n if block.weights is None else block.weights[:, None]
                )
            return np.sqrt(total, out=total)

        return scale

    def _per_row(
        self, source: Source, fill: _Fill, outputs: int, *, with_leverage: bool
    ) -> list[Array]:
        """Results with a row for each of the source's, and at most one warning of each kind."""
        _Part = tuple[list[list[Array]], Cautions]

        def work(rows: Rows) -> _Part:
            results = [np.empty((rows.count, len(self._solution.rss))) for _ in range(outputs)]

            def consume(block: Evaluated) -> None:
                fill(block, *(result[block.span] for result in results))

            with np.errstate(all="ignore"):
                return [results], evaluate(
                    self._solution, rows, consume, with_leverage=with_leverage
                )

        batches, cautions = source.fold(work, lambda a, b: (a[0] + b[0], a[1].plus(b[1])))
        cautions.report()
        return [self._by_target(_joined(list(parts))) for parts in zip(*batches, strict=True)]

    def __str__(self) -> str:
        return table.as_text(self)

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return table.as_html(self)

    def __reduce__(self) -> tuple[Any, ...]:
        solution = replace(self._solution, summary=self._solution.summary.without_rows())
        return Fit, (solution, self._reader, self.selection)


def _joined(parts: list[Array]) -> Array:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)
