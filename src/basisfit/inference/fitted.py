"""The fitted model, which `Fit`, groups, pictures, equations and the report all read."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from numbers import Integral
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar, get_args

import numpy as np

from basisfit.checks import one_of
from basisfit.errors import BasisfitError, listing
from basisfit.inference.anova import Anova, anova
from basisfit.inference.prediction import rowwise
from basisfit.inference.prediction.held_limits import HeldLimits
from basisfit.inference.prediction.new_rows import NewRowVariance, scattered_variance
from basisfit.inference.prediction.predictive import critical_value, t_stretch, usable_dof
from basisfit.inference.prediction.rowwise import BlockJob, RowNoise, random_limits
from basisfit.io.reader import Reader
from basisfit.io.rows import Source
from basisfit.model.model import Model
from basisfit.numerics import Array
from basisfit.numerics.threads import serial_blas
from basisfit.solve.choice.selection import Selection
from basisfit.solve.methods.m_estimate.losses import MLoss
from basisfit.solve.noise import CLASSICAL, CheckLoss, Noise, VarianceFunction
from basisfit.solve.passes import precisions, reweighted
from basisfit.solve.solution import Solution
from basisfit.solve.variance.weights import MeanVariance, learn_weights
from basisfit.summary.summary import Summary
from basisfit.tabulate import Tabular, styled

IntervalKind: TypeAlias = Literal["prediction", "mean"]
_Table = TypeVar("_Table", bound=Tabular)

_UNWEIGHTED = MeanVariance(1.0)


class Moments(NamedTuple):
    """(functions, targets). The variance is NaN where the data leave a function open."""

    estimate: Array
    variance: Array

    def plus(self, known: Array | float) -> "Moments":
        """With a part that has no error, such as an offset: one value, or one for each function."""
        if not np.any(known):
            return self
        column = np.reshape(known, (-1, 1))
        return Moments(self.estimate + column, np.where(np.isnan(column), np.nan, self.variance))


@dataclass(frozen=True, eq=False)
class FittedModel:
    """Results here have a last axis of targets, even where there is one."""

    solution: Solution
    reader: Reader
    selection: Selection | None = None
    noise: Noise = CLASSICAL
    as_pandas: bool = False  # The data were pandas', so tables are too. It is not saved.

    @property
    def summary(self) -> Summary:
        return self.solution.summary

    @property
    def model(self) -> Model:
        return self.solution.model

    @property
    def quantile(self) -> CheckLoss | None:
        """The loss, if the curve is a quantile and not a mean."""
        return self.noise.loss if isinstance(self.noise.loss, CheckLoss) else None

    @property
    def stated_by(self) -> str | None:
        """x_std or y_cov, if one of them stated the noise."""
        parts = (self.noise.correlation, self.noise.loss)
        return next((part.no_second_look for part in parts if part and part.no_second_look), None)

    def refuse_quantile(self, what: str, instead: str = "") -> None:
        if self.quantile is not None:
            raise BasisfitError(
                f"{what} does not apply to a quantile (loss=bf.Quantile({self.quantile.q})). "
                + (f"Use {instead}, or fit without loss." if instead else "Fit without loss.")
            )

    def refuse_effects(self, what: str, instead: str = "", *, unless_fixed: bool = False) -> None:
        effects = self.solution.effects
        if effects is not None and not (unless_fixed and effects.are_fixed):
            raise BasisfitError(
                f"{what} is not available with {effects}. "
                + (f"Use {instead}, or write" if instead else "Write")
                + " the levels as a category, as in C(g)."
            )

    def at_average_level(self) -> "FittedModel":
        """Without any effects: for what the levels do not change, such as a slope."""
        if self.solution.effects is None:
            return self
        reader: Any = self.reader
        solution = replace(self.solution, effects=None)
        return replace(self, solution=solution, reader=replace(reader, effects=None))

    @property
    def reported(self) -> slice:
        """Of the coefficients. Fixed effects take the intercept's place."""
        effects = self.solution.effects
        return slice(int(effects is not None and effects.are_fixed), None)

    @property
    def coefficient_dof(self) -> Any:
        """`test_dof`, or one for each coefficient."""
        effects = self.solution.effects
        return self.test_dof if effects is None or effects.dofs is None else effects.dofs[:, None]

    @property
    def m_loss(self) -> MLoss | None:
        """The loss, if it is Huber's or the MM-estimate's."""
        return self.noise.loss if isinstance(self.noise.loss, MLoss) else None

    def refuse_m_loss(self, what: str) -> None:
        if self.m_loss is not None:
            raise BasisfitError(
                f'{what} does not apply under loss="{self.m_loss.name}", since the outliers would '
                'decide it. Judge terms by anova(), let "auto" choose a size, or fit without loss.'
            )

    def refuse_lasso(self, what: str) -> None:
        if self.solution.sparsity is not None:
            raise BasisfitError(
                f"{what} does not apply to a lasso (penalty=bf.Lasso), which chose and shrank its "
                "coefficients on these rows. Use predict and its prediction intervals, or fit the "
                "kept terms to other rows without the penalty."
            )

    def refuse_other_objectives(self) -> None:
        """For what rests on the squared error being least at the fit."""
        what = "The surface of the squared error"
        self.refuse_quantile(what)
        self.refuse_m_loss(what)
        self.refuse_lasso(what)
        self.refuse_effects(what)

    @property
    def estimated_variance(self) -> Array:
        """Of the noise at weight 1, from the residuals."""
        if self.noise.scale is not None:
            return self.noise.scale
        dof = self.solution.dof
        if type(dof) is not int or not dof:
            dof = np.where(dof > 0, dof, np.nan)
        return self.solution.rss / dof

    @property
    def noise_variance(self) -> Array:
        """Of the noise at weight 1: as it was stated, or else as estimated."""
        known = self.solution.known_variance
        return self.estimated_variance if known is None else known

    @property
    def inlier_variance(self) -> float:
        """The variance of rows that are no outliers, over the square of a robust scale; else 1."""
        return 1.0 if self.m_loss is None else self.m_loss.inlier_variance

    @property
    def curve_variance(self) -> Array:
        """What turns a leverage into the curve's variance, allowing for any choice of its sizes."""
        return self.noise_variance * self._widening

    @property
    def _widening(self) -> Array | float:
        return 1.0 if self.selection is None else self.selection.widening

    @property
    def test_dof(self) -> Any:
        """Of tests and intervals. Known noise makes them Gaussian."""
        if self.solution.sandwich is not None:
            return usable_dof(self.solution.sandwich.dof)
        if self.noise.dof is not None:
            return usable_dof(self.noise.dof)
        return usable_dof(self.solution.dof) if self.solution.known_variance is None else np.inf

    def standard_errors(self) -> Array:
        solution = self.solution
        errors = solution.coef_covariance.deviations() * np.sqrt(self.noise_variance)
        if solution.undetermined is not None or solution.sandwich or solution.sparsity:
            errors[solution.without_errors()] = np.nan
        return errors

    def linear(self, functions: Array, columns: Array | None = None) -> Moments:
        """L @ w and its variance, for each row L of `functions`, given in the working columns.

        A mean is such a function, and so is a slope, an area or a difference. Where they involve
        only some `columns`, `functions` holds those alone.
        """
        solution = self.solution
        working = solution.working
        covariance = solution.covariance
        undetermined = solution.undetermined
        if columns is not None:
            working = working[columns]
            covariance = covariance.mapped(lambda matrix: matrix[columns])
            undetermined = undetermined and undetermined._replace(
                probes=undetermined.probes[columns]
            )
        estimate = functions @ working
        if self.model.intercept and (columns is None or 0 in columns):
            # The summary's offset belongs to the intercept.
            estimate += functions[:, :1] * self.summary.offset
        variance = covariance.variances(functions) * self.curve_variance
        if undetermined is not None:
            variance[undetermined.leaves_open(functions)] = np.nan
        return Moments(estimate, variance)

    @cached_property
    def held_limits(self) -> HeldLimits | None:
        """None for a fit without constraints."""
        return self.solution.constraints and HeldLimits(self.solution, self.noise_variance)

    @cached_property
    def calibrations(self) -> dict[str, Any]:
        """The curves that `invert` prepared lately, by their settings."""
        return {}

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "calibrations"}

    def sides(self, critical: Array) -> "tuple[FittedModel, FittedModel] | None":
        """Models whose usual lower and upper limits, at this critical value, respect the constraints.

        None where this one's own do.
        """
        held = self.held_limits
        if not (sides := held and held.sides(critical * np.sqrt(self.curve_variance))):
            return None
        return replace(self, solution=sides[0]), replace(self, solution=sides[1])

    def coefficient_limits(self, level: float) -> Array:
        """(coefficients, 2, targets)"""
        coef = self.solution.coef
        critical = critical_value(level, self.test_dof)
        half = critical_value(level, self.coefficient_dof) * self.standard_errors()
        usual = np.stack([coef - half, coef + half], axis=1)
        held = self.held_limits
        return (
            held.of_coefficients(usual, critical * np.sqrt(self.noise_variance)) if held else usual
        )

    def coefficient_draws(self, n: int, random: np.random.Generator) -> Array:
        """(n, coefficients, targets), from their posterior."""
        solution = self.solution
        held = self.held_limits
        targets = len(solution.rss)
        covariance = solution.covariance if held else solution.coef_covariance
        with np.errstate(all="ignore"):
            deviations = [covariance.draws(n, k, random).T for k in range(targets)]
            stretch = t_stretch(np.asarray(self.test_dof), (n, 1, targets), random)
            draws = np.stack(deviations, axis=-1) * (np.sqrt(self.noise_variance) * stretch)
            if held:
                for k in range(targets):
                    draws[..., k] = (solution.to_user() @ held.projected(draws[..., k].T, k)).T
        draws[:, solution.without_errors()] = np.nan
        coef = solution.coef + draws
        if solution.constraints is None:
            return coef
        return np.clip(coef, *solution.constraints.bounds[:, :, None])  # For rounding alone.

    def styled(self, result: _Table) -> _Table:
        targets = () if self.reader.single_target else self.reader.labels.targets
        return styled(result, self.as_pandas, targets)

    def anova(self) -> Anova:
        self.refuse_lasso("anova")
        with np.errstate(all="ignore"):
            tests = anova(
                self.solution,
                self.noise_variance,
                self.test_dof,
                self.held_limits,
                self.reader.single_target,
            )
        return self.styled(tests)

    @cached_property
    def of_weights(self) -> VarianceFunction:
        """What stands in for the weight of a row that has none. It is learned when first needed."""
        if self.noise.of_weights is not None:
            return self.noise.of_weights
        sample = self.summary.sample
        if sample is not None and self.noise.variance is None:
            with np.errstate(all="ignore"), serial_blas():
                return learn_weights(sample, self.solution) or _UNWEIGHTED
        tally = self.summary.tally
        return MeanVariance(tally.n / tally.weight) if self.noise.is_classical else _UNWEIGHTED

    def row_noise(
        self,
        kind: IntervalKind = "prediction",
        *,
        plug_in: bool = False,
        as_estimated: bool = False,
    ) -> RowNoise:
        """`plug_in` takes the variance of greatest likelihood. See `NewRowVariance` for the rest."""
        one_of("kind", kind, get_args(IntervalKind))
        with np.errstate(all="ignore"):
            variance = self.noise_variance
            if plug_in and self.noise.scale is None:
                variance = self.solution.rss / self.summary.tally.n
        of_curve = RowNoise(variance * self._widening, None, self.solution.effects, self._widening)
        if kind == "mean":
            self.refuse_lasso('An interval of kind="mean"')
            return of_curve
        variance = variance * self.inlier_variance
        of_row = NewRowVariance(
            variance, self.reader, self.of_weights, self.noise.variance, as_estimated
        )
        if self.quantile is not None:
            return of_curve._replace(
                of_row=partial(scattered_variance, self.quantile.scatter, of_row)
            )
        return of_curve._replace(of_row=of_row)

    @property
    def corrects_y_std(self) -> bool:
        """Whether a fitted function multiplies the y_std that were stated, and so a new row's."""
        return self.noise.variance is not None and self.reader.labels.weights_are_std

    def noise_columns(self, y_std: object = None) -> tuple[str, ...]:
        """Those that the noise of new rows depends on, given their y_std."""
        is_used = y_std is None or self.corrects_y_std
        return self.noise.variance.columns if self.noise.variance and is_used else ()

    def new_rows(self, x: Any, weights: Any, y_std: Any) -> Source:
        """With all that their noise depends on."""
        return self.reader.read_new(x, weights, y_std, self.noise_columns(y_std))

    def own_rows(self, x: Any, y: Any, weights: Any, y_std: Any, cluster: Any = None) -> Source:
        """The fit's rows again, weighted by the noise that was found."""
        return self.weighted_by_noise(self.reader.read_again(x, y, weights, y_std, cluster))

    def weighted_by_noise(self, source: Source) -> Source:
        if self.stated_by:
            raise BasisfitError(
                "Robust errors and each row's diagnostics cannot be combined with "
                f'{self.stated_by}=. Judge the fit by chi2, and by plot("diagnostics").'
            )
        if self.noise.variance is None:
            return source
        return reweighted(
            source, partial(precisions, self.noise.variance, self.solution.without_rows())
        )

    def means_job(self, source: Source, *, original: bool = False) -> BlockJob:
        return self._on_scale(BlockJob(self.solution, rowwise.means, 1), original)

    def limits_job(
        self,
        source: Source,
        level: float,
        kind: IntervalKind,
        *,
        with_mean: bool = False,
        original: bool = False,
    ) -> BlockJob:
        """Its outputs are the lower and the upper limits, then any mean."""
        critical = critical_value(level, self.test_dof)
        fill = partial(rowwise.limits, self.row_noise(kind), critical)
        if self.quantile is not None and kind == "prediction":
            ends = self.quantile.scatter.quantiles(np.array([1 - level, 1 + level]) / 2)
            fill = partial(rowwise.skewed_limits, self.row_noise(), critical, ends)
        solution = self.solution
        if solution.effects is not None and not solution.effects.are_fixed:
            dof = solution.dof if solution.known_variance is None else np.inf
            fill = partial(random_limits, solution.effects, self.row_noise(kind), level, dof)
        if sides := self.sides(critical):
            solution = sides[0].solution
            fill = partial(rowwise.sided_limits, fill, sides[1].solution.without_rows())
        return self._on_scale(BlockJob(solution, fill, 2 + with_mean, with_leverage=True), original)

    def _on_scale(self, job: BlockJob, original: bool) -> BlockJob:
        job = job._replace(with_offset=bool(self.reader.offset))
        if not original:
            return job
        # It loads the parser.
        from basisfit.inference.prediction.original_scale import on_original_scale

        return on_original_scale(self.reader, job)

    def by_target(self, values: Array) -> Any:
        """Without the last axis, where the user gave one target."""
        if not self.reader.single_target:
            return values
        return values[..., 0] if values.ndim > 1 else float(values[0])

    def remembering(self, of_weights: VarianceFunction) -> "FittedModel":
        return replace(self, noise=replace(self.noise, of_weights=of_weights))

    def without_rows(self) -> "FittedModel":
        return replace(self.remembering(self.of_weights), solution=self.solution.without_rows())


def check_new_row_options(kind: IntervalKind, weights: object, y_std: object) -> None:
    if kind == "mean" and (weights is not None or y_std is not None):
        raise BasisfitError(
            'weights and y_std are of new rows, and kind="mean" is of the curve. Leave them out.'
        )


def position_of(what: str, key: object, names: list[str]) -> int:
    """Of a target, a term or a coefficient that is given by name or by position."""
    if isinstance(key, str) and key in names:
        return names.index(key)
    if isinstance(key, Integral) and not isinstance(key, bool) and 0 <= int(key) < len(names):
        return int(key)
    raise BasisfitError(f"{what} is {key!r}; give one of {listing(names)}, or its position from 0.")


def positions_of_term(key: object, names: list[str]) -> list[int]:
    """One term's; or, for a name such as "s(x):g", those of the smooth's every level."""
    levels = [i for i, name in enumerate(names) if name.startswith(f"{key}[") and "):" in name]
    return levels if levels and key not in names else [position_of("A term", key, names)]
