"""The counterpart of `FittedModel` for groups, which predicts through the same jobs."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, get_args

import numpy as np

from basisfit.checks import one_of
from basisfit.formula.reader import FormulaReader, FormulaSource
from basisfit.inference.fitted import FittedModel, IntervalKind
from basisfit.inference.groups.constant_columns import ConstantColumns
from basisfit.inference.groups.index import GroupIndex
from basisfit.inference.groups.results import Outcome, Results, solve_stack
from basisfit.inference.groups.weights import GroupWeights
from basisfit.inference.prediction import rowwise
from basisfit.inference.prediction.new_rows import stated_weights, with_stated_std
from basisfit.inference.prediction.predictive import critical_value
from basisfit.inference.prediction.rowwise import RowNoise
from basisfit.io.rows import Rows, side_by_side
from basisfit.model.design import Design
from basisfit.numerics import Array
from basisfit.numerics.linalg import column_squares
from basisfit.numerics.threads import spans
from basisfit.solve.evaluate import Cautions, Evaluated, far_rows
from basisfit.solve.unpenalised.least_squares import least_squares
from basisfit.summary.stack import Stack, rows_by_group

_BLOCK_ENTRIES = 1 << 20


@dataclass(frozen=True, eq=False)
class FittedGroups:
    """`own` has the groups that the stack does not solve; those of `constant`, once they predict."""

    stack: Stack
    index: GroupIndex
    reader: FormulaReader
    own: dict[int, Outcome]
    weights: GroupWeights
    constant: ConstantColumns | None
    solve: Callable[[int], Outcome]

    @cached_property
    def results(self) -> Results:
        with np.errstate(all="ignore"):
            known_noise = self.reader.labels.weights_are_std
            results = solve_stack(self.stack, known_noise, self.own, self.constant)
        for array in results[:-1]:
            array.flags.writeable = False
        return results

    def learn_weights(self, groups: Iterable[int] | None = None) -> None:
        """For these groups, or else for all."""
        self.weights.sort_out()
        samples = self.weights.samples
        for group in [g for g in (list(samples) if groups is None else groups) if g in samples]:
            own = self.own.get(group)
            if isinstance(own, str):
                samples.pop(group, None)
                continue
            with np.errstate(all="ignore"):
                solution = own.solution if own else least_squares(self.stack.summary(group))
            self.weights.learn(group, solution)

    def relative_variances(self, rows: Rows, span: slice, groups: Array, mean: Array) -> Array:
        """1 / weight for new rows of the groups that the stack solves."""
        weights = stated_weights(self.reader, rows, span, rows.unchecked(span)[2])
        variances = np.full(len(groups), np.nan) if weights is None else 1 / weights
        lacking = np.where(np.isnan(variances) & ~np.isnan(mean), groups, -1)
        if (lacking >= 0).any() and (self.weights.unsorted or self.weights.samples):
            self.learn_weights(np.unique(lacking).tolist())
        variances = np.where(lacking >= 0, self.weights.mean_variances[groups], variances)
        functions = self.weights.functions
        for group, members in rows_by_group(lacking, np.array(list(functions), np.intp)):
            columns = rows.columns(functions[group].columns, span.start + members)
            variances[members] = functions[group].for_new_rows(columns, mean[members])
        return variances

    def noise_columns(self, y_std: object = None) -> list[str]:
        fits = (each for each in self.own.values() if isinstance(each, FittedModel))
        return sorted({name for fitted in fits for name in fitted.noise_columns(y_std)})

    def new_rows(self, x: object, weights: object, y_std: object) -> FormulaSource:
        columns = self.noise_columns(y_std)
        return self.reader.read_new(x, weights, y_std, columns, self.index.by)

    def _fit_the_rest(self) -> None:
        for group in self.constant.groups.tolist() if self.constant else ():
            if group not in self.own:
                self.own[group] = self.solve(group)

    def means_job(self, source: FormulaSource) -> "GroupJob":
        self._fit_the_rest()
        return GroupJob(self, source, 1)

    def limits_job(
        self, source: FormulaSource, level: float, kind: IntervalKind, *, with_mean: bool = False
    ) -> "GroupJob":
        one_of("kind", kind, get_args(IntervalKind))
        self._fit_the_rest()
        return GroupJob(self, source, 2 + with_mean, level, kind)


class GroupJob(NamedTuple):
    """Each row's results from its own group's fit. Without a `level`, only the mean."""

    groups: FittedGroups
    source: FormulaSource
    outputs: int
    level: float | None = None
    kind: IntervalKind = "mean"

    def without_rows(self) -> "GroupJob":
        self.groups.learn_weights()
        return self

    def of_rows(self, rows: Rows) -> tuple[list[Array], Cautions]:
        own = self.groups.own
        groups = self.groups.index.of_rows(rows, self.source)
        shape = (rows.count, len(self.groups.reader.labels.targets))
        outputs = [np.empty(shape) for _ in range(self.outputs)]
        with np.errstate(all="ignore"):
            cautions = self._fill_from_stack(rows, groups, outputs)
        for group, members in rows_by_group(groups, np.array(list(own), np.intp)):
            if isinstance(fitted := own[group], FittedModel):
                results, more = self._job_of(group, fitted).of_rows(rows.taken(members))
                cautions += more
                for output, result in zip(outputs, results, strict=True):
                    output[members] = result
        return outputs, cautions

    def _job_of(self, group: int, fitted: FittedModel) -> rowwise.BlockJob:
        if self.level is None:
            return fitted.means_job(self.source)
        fitted = self.groups.weights.given_to(group, fitted)
        return fitted.limits_job(self.source, self.level, self.kind, with_mean=self.outputs > 2)

    def _fill_from_stack(self, rows: Rows, groups: Array, outputs: list[Array]) -> Cautions:
        """With NaN for the groups that have a fit of their own."""
        stack = self.groups.stack
        results = self.groups.results
        design = Design.raw(stack.model)
        critical = None if self.level is None else critical_value(self.level, results.test_dof)
        cautions = Cautions()
        for span in spans(rows.count, max(_BLOCK_ENTRIES // stack.roots[0].size, 16)):
            x = side_by_side(rows.unchecked(span)[0])
            rows.kept(span)  # Refuses values that are not allowed.
            own = groups[span]
            columns = design.columns(x, None, stack.centres[own, : stack.variables].T)
            columns[np.isnan(x).any(axis=1) | (own < 0)] = np.nan
            mean = np.einsum("ip,ipk->ik", columns, results.working[own]) + stack.offsets[own]
            predicted = np.where(np.isnan(mean[:, :1]), np.nan, x)
            cautions += far_rows(stack.model, [predicted], *stack.ranges[own].transpose(1, 2, 0))
            if critical is None:
                outputs[0][span] = rows.with_offset(mean, span)
                continue
            leverage = column_squares(np.einsum("ip,ipr->ri", columns, stack.roots[own]))
            variance = results.variance[own]
            noise = RowNoise(variance)
            if self.kind == "prediction":
                relative = self.groups.relative_variances(rows, span, own, mean[:, 0])
                of_row = with_stated_std(
                    variance * relative[:, None], rows, rows.unchecked(span)[2]
                )
                noise = RowNoise(variance, lambda _: of_row)  # noqa: B023
            block = Evaluated(span, mean, leverage[:, None], [], None, rows)
            rowwise.limits(noise, critical[own], block, *(output[span] for output in outputs))
        return cautions
