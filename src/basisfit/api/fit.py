"""The result of a fit."""

from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from basisfit.checks import one_of, positive_number, whole_number
from basisfit.errors import BasisfitError
from basisfit.inference import decisions, rowwise
from basisfit.inference.anova import Anova, anova
from basisfit.inference.calibration import Inversion
from basisfit.inference.fitted import Estimates
from basisfit.inference.influence import Diagnostics
from basisfit.inference.objective import Objective
from basisfit.inference.predictive import Predictive, critical_value, generator, t_stretch
from basisfit.inference.rowwise import Job, Noise
from basisfit.io.alignment import row_index
from basisfit.io.rows import Source
from basisfit.model.design import Design
from basisfit.numerics import Array
from basisfit.present import table
from basisfit.solve.solution import Solution
from basisfit.storage import document, parts, solutions

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Estimates):
    """A fitted model. It is immutable, and its size does not grow with the rows."""

    def predict(self, x: Any) -> Array:
        """The mean at each row of x; NaN where an input is missing."""

        return self._run(Job(self._solution, rowwise.means, 1), self._reader.read(x))[0]

    def residuals(self, x: Any, y: Any = None) -> Array:
        """y less the prediction, unweighted. A formula fit takes one table that holds both."""

        source = self._reader.read(x, y, targets=True)
        return self._run(Job(self._solution, rowwise.residuals, 1), source)[0]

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
        if kind == "mean" and (weights is not None or y_std is not None):
            raise BasisfitError(
                'weights and y_std are of new rows, and kind="mean" is of the curve. Leave them out.'
            )
        job = self._limits_job(level, kind, absolute=y_std is not None)
        lower, upper = self._run(job, self._reader.read(x, None, weights, y_std))
        return lower, upper

    def predictive(
        self, x: Any, plug_in: bool = False, *, weights: Any = None, y_std: Any = None
    ) -> Predictive:
        """The distribution of a new observation at each row, as in `interval`.

        `plug_in=True` takes the coefficients as exact, and the noise variance as 1 / beta_ml.
        """
        fill = partial(rowwise.means_and_scales, self._noise(y_std is not None, plug_in=plug_in))
        means, scales = self._run(
            Job(self._solution, fill, 2, not plug_in),
            self._reader.read(x, None, weights, y_std),
            lazy=False,
        )
        return Predictive(means, scales, np.inf if plug_in else self._test_dof(), row_index(x, "x"))

    def design(self, x: Any) -> Array:
        """The design matrix, with a column for each of `names`."""
        return rowwise.design_matrix(
            Design.raw(self._solution.summary.design.model), self._reader.read(x)
        )

    def sample_coef(self, n: int = 1, seed: Any = None) -> Array:
        """n draws from the posterior of the coefficients, along a new first axis."""
        solution, random, n = self._solution, generator(seed), whole_number("n", n, 0)
        count = len(solution.rss)
        with np.errstate(all="ignore"):
            draws = np.stack(
                [solution.coef_covariance.draws(n, k, random).T for k in range(count)], axis=-1
            )
            draws *= np.sqrt(self._noise_variance()) * t_stretch(
                np.asarray(self._test_dof()), (n, 1, count), random
            )
        draws[:, solution.without_errors()] = np.nan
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
        from basisfit.present.plot.kinds import draw

        return draw(self, kind, **options)

    def anova(self) -> Anova:
        """The overall F test, and one test per term; approximate where the fit is penalised."""
        with np.errstate(all="ignore"):
            return anova(
                self._solution, self._noise_variance(), self._test_dof(), self._reader.single_target
            )

    def robust(
        self,
        x: Any,
        y: Any = None,
        kind: str | None = None,
        *,
        cluster: Any = None,
        lags: int | None = None,
        weights: Any = None,
        y_std: Any = None,
    ) -> "Fit":
        """This fit with a sandwich covariance, from its own rows and weights again.

        `kind` is "HC0" to "HC3", the default. `cluster` gives CR1, from a label for each row or a
        column's name. `lags` gives Bartlett's HAC, for rows in time order.
        """
        return replace(
            self,
            _solution=decisions.robust_solution(self, x, y, kind, cluster, lags, weights, y_std),
        )

    def diagnostics(
        self, x: Any, y: Any = None, *, weights: Any = None, y_std: Any = None
    ) -> Diagnostics:
        """Leverage, studentised residual, Cook's distance and leave-one-out residual of its own rows."""
        return decisions.diagnostics(self, x, y, weights, y_std)

    def invert(
        self,
        y: Any,
        level: float = 0.95,
        *,
        within: Any = None,
        replicates: int = 1,
        target: Any = None,
        weights: Any = None,
        y_std: Any = None,
    ) -> Inversion:
        """`.x`, `.lower` and `.upper` that explain each reading, for a fit to one input.

        Each reading is the mean of `replicates`, or a row of them. `within=(low, high)` picks among
        several roots. A limit that the band does not bound is infinite.
        """
        return decisions.invert(self, y, level, within, replicates, target, weights, y_std)

    def equation(self, style: str = "text", **options: Any) -> str:
        """As "text", "latex", "python", "excel", "sql" or "c". See `basisfit.present.export.equation`."""
        from basisfit.present.export import equation

        return equation(self, style, **options)

    def report(self, path: Any) -> None:
        """Write one HTML page that needs no network."""
        from basisfit.present.report import write_report

        write_report(self, path)

    def save(self, path: Any) -> None:
        """Write one JSON file, without rows, that `bf.load` reads back to identical predictions."""
        content = solutions.fit_json(self._solution, self.selection)
        content["reader"] = parts.reader_json(self._reader)
        document.write(path, "fit", content, self._reader.paths)

    def _noise(self, absolute: bool, *, plug_in: bool = False) -> Noise:
        """`absolute` weights are 1 / y_std²; others are relative."""
        tally = self._solution.summary.tally
        with np.errstate(all="ignore"):
            variance = self._solution.rss / tally.n if plug_in else self._noise_variance()
        return Noise(
            variance, np.ones(len(variance)) if absolute else variance, tally.weight / tally.n
        )

    def _limits_job(
        self, level: float, kind: str, *, absolute: bool, with_mean: bool = False
    ) -> Job:
        one_of("kind", kind, ("prediction", "mean"))
        noise = self._noise(absolute)
        noise = noise._replace(of_row=None) if kind == "mean" else noise
        fill = partial(rowwise.limits, noise, critical_value(level, self._test_dof()))
        return Job(self._solution, fill, 2 + with_mean, with_leverage=True)

    def _run(self, job: Job, source: Source, *, lazy: bool = True) -> list[Any]:
        """Dask collections give Dask collections."""
        if lazy and hasattr(source, "lazily"):
            single, light = (
                self._reader.single_target,
                job._replace(
                    solution=replace(job.solution, summary=job.solution.summary.without_rows())
                ),
            )
            results = source.lazily(
                partial(light.with_warnings, single),
                job.outputs,
                None if single else len(self.targets),
            )
            if results is not None:
                return results
        return list(map(self._by_target, job.of_source(source)))

    def __str__(self) -> str:
        return table.as_text(self)

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return table.as_html(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return Fit, (self._without_rows(), self._reader, self.selection)

    def _without_rows(self) -> Solution:
        return replace(self._solution, summary=self._solution.summary.without_rows())
