"""The result of a fit."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from basisfit.checks import one_of, positive_number, whole_number
from basisfit.errors import BasisfitError
from basisfit.inference import rowwise
from basisfit.inference.anova import Anova
from basisfit.inference.calibration import Inversion
from basisfit.inference.fitted import IntervalKind
from basisfit.inference.influence import Diagnostics, diagnostics
from basisfit.inference.inversion import invert
from basisfit.inference.objective import Objective
from basisfit.inference.predictive import Predictive, generator, t_stretch
from basisfit.inference.rowwise import Job, run
from basisfit.inference.sandwich import with_sandwich
from basisfit.inference.statistics import Statistics
from basisfit.io.alignment import row_index
from basisfit.io.clusters import cluster_ways
from basisfit.io.reader import AnyData, ArrayData, PathLike
from basisfit.model.design import Design
from basisfit.numerics import Array
from basisfit.present import table
from basisfit.storage import document, parts, solutions

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SandwichKind = Literal["HC0", "HC1", "HC2", "HC3"]


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Statistics):
    """A fitted model. It is immutable, and its size does not grow with the rows."""

    def predict(self, x: AnyData) -> Array:
        """The mean at each row of x; NaN where an input is missing."""
        fitted = self.internals
        source = fitted.reader.read(x)
        return run(fitted.means_job(source), source, fitted.reader)[0]

    def residuals(self, x: AnyData, y: ArrayData | None = None) -> Array:
        """y less the prediction, unweighted. A formula fit takes one table that holds both."""
        fitted = self.internals
        source = fitted.reader.read(x, y, targets=True)
        return run(Job(fitted.solution, rowwise.residuals, 1), source, fitted.reader)[0]

    def interval(
        self,
        x: AnyData,
        level: float = 0.95,
        kind: IntervalKind = "prediction",
        *,
        weights: ArrayLike | str | None = None,
        y_std: ArrayLike | str | None = None,
    ) -> tuple[Array, Array]:
        """(lower, upper) for a new observation, or with `kind="mean"` for the curve.

        A new observation has the mean weight unless `weights` or `y_std` says otherwise.
        """
        if kind == "mean" and (weights is not None or y_std is not None):
            raise BasisfitError(
                'weights and y_std are of new rows, and kind="mean" is of the curve. Leave them out.'
            )
        fitted = self.internals
        source = fitted.reader.read(x, None, weights, y_std)
        lower, upper = run(fitted.limits_job(source, level, kind), source, fitted.reader)
        return lower, upper

    def predictive(
        self,
        x: AnyData,
        plug_in: bool = False,
        *,
        weights: ArrayLike | str | None = None,
        y_std: ArrayLike | str | None = None,
    ) -> Predictive:
        """The distribution of a new observation at each row, as in `interval`.

        `plug_in=True` takes the coefficients as exact, and the noise variance as 1 / beta_ml.
        """
        fitted = self.internals
        source = fitted.reader.read(x, None, weights, y_std)
        noise = fitted.row_noise(absolute=source.labels.weights_are_std, plug_in=plug_in)
        job = Job(fitted.solution, partial(rowwise.means_and_scales, noise), 2, not plug_in)
        means, scales = run(job, source, fitted.reader, lazy=False)
        return Predictive(means, scales, np.inf if plug_in else fitted.test_dof, row_index(x, "x"))

    def design(self, x: AnyData) -> Array:
        """The design matrix, with a column for each of `names`."""
        return rowwise.design_matrix(
            Design.raw(self.internals.model), self.internals.reader.read(x)
        )

    def sample_coef(self, n: int = 1, seed: int | np.random.Generator | None = None) -> Array:
        """n draws from the posterior of the coefficients, along a new first axis."""
        fitted = self.internals
        solution = fitted.solution
        random = generator(seed)
        n = whole_number("n", n, 0)
        targets = len(solution.rss)
        with np.errstate(all="ignore"):
            deviations = [solution.coef_covariance.draws(n, k, random).T for k in range(targets)]
            stretch = t_stretch(np.asarray(fitted.test_dof), (n, 1, targets), random)
            draws = np.stack(deviations, axis=-1) * (np.sqrt(fitted.noise_variance) * stretch)
        draws[:, solution.without_errors()] = np.nan
        return fitted.by_target(solution.coef + draws)

    def cost(self, coef: ArrayLike) -> float | Array:
        """Half of the rss plus the penalty, at any coefficients. Leading axes index several."""
        with np.errstate(all="ignore"):
            objective = self._objective(coef)
            return self.internals.by_target((objective.rss() + objective.penalty()) / 2)

    def gradient(self, coef: ArrayLike) -> Array:
        """Of `cost`, in the shape of `coef`."""
        with np.errstate(all="ignore"):
            return self.internals.by_target(self._objective(coef).gradient())

    def log_density(
        self,
        coef: ArrayLike,
        beta: float | None = None,
        of: Literal["likelihood", "prior", "posterior"] = "posterior",
    ) -> float | Array:
        """The log "likelihood", "prior" or normalised "posterior" at any coefficients.

        `beta` is the noise precision: by default the prior's, 1 under y_std, and otherwise beta_ml.
        A penalty stands for the prior precision penalty * beta; a free coefficient's prior is flat.
        """
        one_of("of", of, ("likelihood", "prior", "posterior"))
        solution = self.internals.solution
        with np.errstate(all="ignore"):
            if beta is not None:
                precision = np.full(len(solution.rss), positive_number("beta", beta))
            elif solution.precisions is not None:
                precision = solution.precisions[1]
            elif solution.known_variance is not None:
                precision = 1 / solution.known_variance
            else:
                precision = self.n / solution.rss
            density = getattr(self._objective(coef), f"log_{of}")
            return self.internals.by_target(density(precision))

    def _objective(self, coef: ArrayLike) -> Objective:
        return Objective(self.internals.solution, coef, self.internals.reader.single_target)

    def anova(self) -> Anova:
        """The overall F test, and one test per term; approximate where the fit is penalised."""
        return self.internals.anova()

    def robust(
        self,
        x: AnyData,
        y: ArrayData | None = None,
        kind: SandwichKind | None = None,
        *,
        cluster: ArrayData | str | None = None,
        lags: int | None = None,
        weights: ArrayLike | str | None = None,
        y_std: ArrayLike | str | None = None,
    ) -> "Fit":
        """This fit with a sandwich covariance, from its own rows and weights again.

        `kind` is "HC0" to "HC3", the default. `cluster` gives CR1, from a label for each row or a
        column's name. `lags` gives Bartlett's HAC, in order of the model's date or of the rows.
        """
        name: str | None = kind
        if self.formula is not None and isinstance(y, str) and kind is None:  # robust(data, "HC1")
            name = y
            y = None
        source = self.internals.reader.read_again(x, y, weights, y_std, cluster)
        ways = cluster_ways(cluster)
        return Fit(with_sandwich(self.internals, source, kind=name, lags=lags, ways=ways))

    def diagnostics(
        self,
        x: AnyData,
        y: ArrayData | None = None,
        *,
        weights: ArrayLike | str | None = None,
        y_std: ArrayLike | str | None = None,
    ) -> Diagnostics:
        """Leverage, studentised residual, Cook's distance and leave-one-out residual of its own rows."""
        return diagnostics(self.internals, self.internals.reader.read_again(x, y, weights, y_std))

    def invert(
        self,
        y: ArrayLike,
        level: float = 0.95,
        *,
        within: ArrayLike | None = None,
        replicates: int = 1,
        target: str | int | None = None,
        weights: ArrayLike | None = None,
        y_std: ArrayLike | None = None,
    ) -> Inversion:
        """`.x`, `.lower` and `.upper` that explain each reading, for a fit to one input.

        Each reading is the mean of `replicates`, or a row of them. `within=(low, high)` picks among
        several roots. A limit that the band does not bound is infinite.
        """
        return invert(
            self.internals,
            y,
            level=level,
            within=within,
            replicates=replicates,
            target=target,
            weights=weights,
            y_std=y_std,
        )

    def plot(self, kind: str = "fit", **options: Any) -> "Figure":
        """A Matplotlib figure. `basisfit.plot` lists the kinds and their options."""
        from basisfit.present.plot.kinds import draw

        return draw(self, kind, **options)

    def equation(self, style: str = "text", **options: Any) -> str:
        """As "text", "latex", "python", "excel", "sql" or "c". See `basisfit.present.export.equation`."""
        from basisfit.present.export import equation

        return equation(self, style, **options)

    def report(self, path: PathLike) -> None:
        """Write one HTML page that needs no network."""
        from basisfit.present.report import write_report

        write_report(self, path)

    def save(self, path: PathLike) -> None:
        """Write one JSON file, without rows, that `bf.load` reads back to identical predictions."""
        reader = self.internals.reader
        content = solutions.fit_json(self.internals) | {"reader": parts.reader_json(reader)}
        document.write(path, "fit", content, reader.paths)

    def __str__(self) -> str:
        return table.as_text(self)

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return table.as_html(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return Fit, (self.internals.without_rows(),)
