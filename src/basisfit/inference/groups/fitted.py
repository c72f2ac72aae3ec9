"""The counterpart of `FittedModel` for groups, which predicts through the same jobs."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, get_args

import numpy as np

from basisfit.checks import one_of
from basisfit.formula.reader import FormulaReader, FormulaSource
from basisfit.inference.fitted import FittedModel, IntervalKind
from basisfit.inference.groups.index import GroupIndex
from basisfit.inference.groups.results import Outcome, Results, results_of
from basisfit.inference.groups.weights import GroupWeights
from basisfit.inference.prediction import rowwise
from basisfit.inference.prediction.new_rows import stated_weights, with_stated_std
from basisfit.inference.prediction.predictive import critical_value
from basisfit.inference.prediction.rowwise import RowNoise
from basisfit.io.rows import Rows, side_by_side
from basisfit.model.design import Design
from basisfit.numerics import Array
from basisfit.numerics.threads import spans
from basisfit.solve.evaluate import Cautions, Evaluated, far_rows
from basisfit.solve.groups.solved import Solved
from basisfit.summary.stack import Stack
from basisfit.summary.stacking import rows_by_group

_BLOCK_ENTRIES = 1 << 20


class _Curves(NamedTuple):
    """As in `Solved`, for every group. Those with no part have NaN."""

    working: Array
    roots: Array
    gains: Array | None
    probes: Array | None


@dataclass(frozen=True, eq=False)
class FittedGroups:
    """`parts` have the groups that were solved together, and `own` the others that have rows."""

    stack: Stack
    index: GroupIndex
    reader: FormulaReader
    own: dict[int, Outcome]
    weights: GroupWeights
    parts: list[Solved]
    solve: Callable[[int], Outcome]

    @cached_property
    def results(self) -> Results:
        with np.errstate(all="ignore"):
            known_noise = self.reader.labels.weights_are_std
            results = results_of(self.stack, known_noise, self.parts, self.own)
        for array in results[:-1]:
            array.flags.writeable = False
        return results

    def learn_weights(self, groups: Iterable[int] | None = None) -> None:
        """For these groups, or else for all."""
        self.weights.sort_out()
        samples = self.weights.samples
        for group in [g for g in (list(samples) if groups is None else groups) if g in samples]:
            own = self.own.get(group) or self.solve(group)
            if isinstance(own, str):
                samples.pop(group, None)
            else:
                self.weights.learn(group, own.solution)

    @cached_property
    def curves(self) -> "_Curves":
        count, width, targets = self.results.coef.shape

        def joined(name: str, length: int, absent: float) -> Array:
            whole = np.full((count, width, length), absent)
            for part in self.parts:
                if (each := getattr(part, name)) is not None:
                    whole[part.groups] = each
            return whole

        has_gains = any(part.gains is not None for part in self.parts)
        has_probes = any(part.probes is not None for part in self.parts)
        roots = joined("roots", width, np.nan)
        for part in self.parts:
            if part.widening is not None:
                roots[part.groups] *= np.sqrt(part.widening)[..., None]
        return _Curves(
            working=joined("working", targets, np.nan),
            roots=roots,
            gains=joined("gains", targets, 1.0) if has_gains else None,
            probes=joined("probes", 2, 0.0) if has_probes else None,
        )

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

    def means_job(self, source: FormulaSource) -> "GroupJob":
        return GroupJob(self, source, 1)

    def limits_job(
        self, source: FormulaSource, level: float, kind: IntervalKind, *, with_mean: bool = False
    ) -> "GroupJob":
        one_of("kind", kind, get_args(IntervalKind))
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
        working, roots, gains, probes = self.groups.curves
        design = Design.raw(stack.model)
        critical = None if self.level is None else critical_value(self.level, results.test_dof)
        cautions = Cautions()
        for span in spans(rows.count, max(_BLOCK_ENTRIES // stack.factors[0].size, 16)):
            x = side_by_side(rows.unchecked(span)[0])
            rows.kept(span)  # Refuses values that are not allowed.
            own = groups[span]
            columns = design.columns(x, None, stack.centres[own, : stack.variables].T)
            columns[np.isnan(x).any(axis=1) | (own < 0)] = np.nan
            mean = np.einsum("ip,ipk->ik", columns, working[own]) + stack.offsets[own]
            predicted = np.where(np.isnan(mean[:, :1]), np.nan, x)
            cautions += far_rows(stack.model, [predicted], *stack.ranges[own].transpose(1, 2, 0))
            is_open = np.zeros(len(own), bool)
            if probes is not None:
                is_open = (np.abs(np.einsum("ip,ipk->ik", columns, probes[own])) > 1).any(axis=1)
                cautions += Cautions(open=int(is_open.sum()))
            if critical is None:
                outputs[0][span] = rows.with_offset(mean, span)
                continue
            squares = np.square(np.einsum("ip,ipr->ir", columns, roots[own]))
            leverage = (
                squares.sum(axis=1, keepdims=True)
                if gains is None
                else np.einsum("ir,irk->ik", squares, gains[own])
            )
            leverage[is_open] = np.nan
            variance = results.variance[own]
            noise = RowNoise(variance)
            if self.kind == "prediction":
                relative = self.groups.relative_variances(rows, span, own, mean[:, 0])
                of_row = with_stated_std(
                    variance * relative[:, None], rows, rows.unchecked(span)[2]
                )
                noise = RowNoise(variance, lambda _: of_row)  # noqa: B023
            block = Evaluated(span, mean, leverage, [], None, rows)
            rowwise.limits(noise, critical[own], block, *(output[span] for output in outputs))
        return cautions
