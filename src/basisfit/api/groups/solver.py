"""Which groups the stack solves at once, and which go the way of a single fit."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from basisfit.api.groups.rows import GroupRows
from basisfit.api.pipeline import fit_data
from basisfit.api.tables import Request
from basisfit.checks import one_of
from basisfit.errors import BasisfitError, BasisfitWarning, no_usable_rows
from basisfit.formula.reader import FormulaReader, FormulaSource
from basisfit.formula.source import TableSource
from basisfit.inference.fitted import FittedModel
from basisfit.inference.groups.fitted import FittedGroups
from basisfit.inference.groups.index import GroupIndex
from basisfit.inference.groups.results import Outcome
from basisfit.inference.groups.weights import GroupSample, GroupWeights
from basisfit.inference.sandwich import with_sandwich
from basisfit.io.clusters import cluster_names
from basisfit.io.levels.keys import settled_keys
from basisfit.io.rows import Grouping, Rows
from basisfit.io.sampling import sample_of
from basisfit.io.table import Table
from basisfit.model.model import Model
from basisfit.model.noise import AUTO_NOISE, CONSTANT_NOISE
from basisfit.model.specification import RowOptions, Specification
from basisfit.numerics import Array
from basisfit.numerics.threads import serial_blas
from basisfit.solve.choice.sizes import largest_model, open_slots, refuse_open_counts
from basisfit.solve.data import OneSummary, SourceData, usable
from basisfit.solve.driver import NO_EVIDENCE
from basisfit.solve.groups.checks import Checks
from basisfit.solve.groups.own_knots import (
    is_clearly_better,
    may_lack_knots,
    open_curves,
    shared_basis,
)
from basisfit.solve.groups.smooths import are_crowded
from basisfit.solve.groups.solved import Solved
from basisfit.solve.groups.together import solved_together
from basisfit.solve.methods.varying import GATE_ROWS
from basisfit.summary.stack import Stack
from basisfit.summary.stacking import own_summaries, stack_of
from basisfit.summary.summary import Partial, merge
from basisfit.summary.survey import SourceSurvey

_JUDGED_ROWS = 20_000

_Stacked = tuple[Stack, GroupSample | None]  # The sample is for learning the weights.


class GroupSolver:
    """`from_rows` has the fits that needed the rows again. All others follow from the `stack`."""

    def __init__(
        self, stack: Stack, by: tuple[str, ...], spec: Specification, reader: FormulaReader
    ) -> None:
        self.index = GroupIndex(by, stack.keys, reader)
        self.stack = stack.taken(self.index.order)
        self.spec = spec
        self.reader = reader
        self.noise_was_checked = False
        self.from_rows: dict[int, Outcome] = {}
        self.weights = GroupWeights.of_tallies(self.stack)

    @cached_property
    def parts(self) -> list[Solved]:
        """The groups that can be solved together, some of which the rows may yet rule out."""
        with _quietly():
            known = self.reader.labels.weights_are_std
            return solved_together(self.stack, self.spec, self.reader.scope, known_noise=known)

    def refit_doubtful(self, source: FormulaSource) -> None:
        """A second pass for the groups whose digits the stack cannot vouch for."""
        doubtful = self.stack.doubtful()
        # All but plain least squares judge their own digits.
        sure = [p.groups for p in self.parts if p.probes is not None or p.gains is not None]
        doubtful = doubtful[~np.isin(doubtful, np.concatenate([doubtful[:0], *sure]))]
        if not len(doubtful):
            return
        index = self.index
        model = self.stack.model
        summaries = source.fold(
            lambda rows: own_summaries(rows, index.of_rows(rows, source), doubtful, model),
            _merge_by_group,
        )
        with _quietly():
            for group, summary in summaries.items():
                self.from_rows[group] = _outcome(self._fit_to, summary)

    def fit_each(self, rows: GroupRows, groups: Array, checks: Checks, given: RowOptions) -> None:
        """These groups from their own rows."""
        scope = self.reader.scope

        def fit(group: int) -> FittedModel:
            source = rows.of(group)
            data = SourceData(source, scope, self.spec.intercept)
            fitted = fit_data(self.spec, data, self.reader, given)
            if checks.curves:
                sample = sample_of(source, _JUDGED_ROWS)
                if may_lack_knots(checks.asked, fitted.solution, checks.curves, sample):
                    with suppress(BasisfitError):
                        own = fit_data(
                            self.spec._replace(basis=checks.asked), data, self.reader, given
                        )
                        if is_clearly_better(own.solution, fitted.solution, sample):
                            fitted = own
            dropped = int(self.stack.dropped[group])
            fitted.summary.tally = fitted.summary.tally._replace(dropped=dropped)
            if rows.ways:
                fitted = with_sandwich(fitted, fitted.weighted_by_noise(source), ways=rows.ways)
            return fitted.without_rows()

        with _quietly():
            for group in groups.tolist():
                self.from_rows[group] = _outcome(fit, group)

    def doubted(self, rows: GroupRows, checks: Checks) -> Array:
        """The groups that were not solved together, or whose rows speak against that."""
        counts = self.stack.counts
        left = counts > 0
        with _quietly():
            for part in self.parts:
                kept = counts[part.groups] <= GATE_ROWS  # A single fit looks at a sample of more.
                if checks.curves and len(kept):
                    kept &= ~are_crowded(self.stack, part)
                for run, own in rows.runs(part.groups[kept], self.stack.model.width):
                    solved = part.taken(np.isin(part.groups, run))
                    left[run] = checks.doubted(self.stack, solved, own)
        return np.flatnonzero(left)

    def _fit_to(self, summary: Partial) -> FittedModel:
        fitted = fit_data(self.spec._replace(noise=None), OneSummary(usable(summary)), self.reader)
        if self.noise_was_checked:
            return replace(fitted, noise=replace(fitted.noise, reasons=(NO_EVIDENCE,)))
        return fitted

    def _fit_from_stack(self, group: int) -> FittedModel:
        if not self.stack.counts[group]:
            raise no_usable_rows(int(self.stack.dropped[group]))
        return self._fit_to(self.stack.summary(group))

    def solve(self, group: int) -> Outcome:
        with _quietly():
            return _outcome(self._fit_from_stack, group)

    def fitted(self) -> FittedGroups:
        counts = self.stack.counts
        own = dict(self.from_rows)
        left = counts > 0
        left[list(own)] = False
        parts = [part.taken(left[part.groups]) for part in self.parts] if left.any() else []
        vars(self).pop("parts", None)
        for part in parts:
            left[part.groups] = False
        with _quietly():
            for group in np.flatnonzero(left).tolist():
                own[group] = _outcome(self._fit_from_stack, group)
        fitted = (isinstance(outcome, FittedModel) for outcome in own.values())
        if not any(len(part.groups) for part in parts) and not any(fitted):
            # What stops every group is the options' fault.
            raise BasisfitError(own[int(counts.argmax())])
        return FittedGroups(
            self.stack, self.index, self.reader, own, self.weights, parts, self.solve
        )


def _refuse_options(request: Request) -> None:
    one_of("For groups, criterion", request.spec.criterion, ("evidence", "gcv", "aic", "bic"))
    given = request.given
    ar1 = request.spec.noise and request.spec.noise.ar1
    clusters = cluster_names(given.cluster)
    by_name = {
        "cluster": None if clusters else given.cluster,
        "x_std": given.x_std if np.ndim(given.x_std) else None,
        "time": ar1 and ar1.time,
        "AR1's by": ar1 and ar1.by,
    }
    for name, value in by_name.items():
        if not isinstance(value, str | None):
            raise BasisfitError(f"For groups, {name} names a column. Give it so.")
    if given.y_cov is not None:
        raise BasisfitError("y_cov= cannot be combined with groups. Fit each group with bf.lm.")


def solver_for(formula: str, table: Table, request: Request) -> GroupSolver:
    """One that has read all that it needs of the rows."""
    _refuse_options(request)
    given = request.given
    clusters = cluster_names(given.cluster)
    spec, source = request.bind(formula, table)
    scope = source.reader.scope
    refuse_open_counts(spec.basis, scope)
    spec.check_used(scope)
    with np.errstate(all="ignore"), serial_blas():
        asked = spec.basis
        survey = SourceSurvey(source)
        spec = spec._replace(basis=shared_basis(asked, scope, spec.intercept, survey))
        model = largest_model(spec.basis, scope, spec.intercept)
        stack, sample = _stack_of(source, request.by, model)
        solver = GroupSolver(stack, request.by, spec, source.reader)
        known = source.labels.weights_are_std
        has_one_target = len(source.labels.targets) == 1
        noise = (
            spec.noise_for(scope, known=known) if has_one_target else spec.noise or CONSTANT_NOISE
        )
        checks = Checks(
            asked=asked,
            noise=not noise.is_constant,
            dates=source.reader.dates,
            curves=open_curves(asked, spec.basis, scope, survey),
        )
        # Noise that is only looked for, and knots, send a group to its rows on evidence alone.
        on_evidence = noise.is_constant or (
            noise == AUTO_NOISE and has_one_target and spec.chooses_curve(scope)
        )
        each = clusters or not on_evidence or spec.loss != "squared" or given.x_std is not None
        if each or checks.noise or checks.curves or open_slots(asked, scope):
            again = source.reader.read_again(
                table, None, given.weights, given.y_std, clusters or None, request.by
            )
            assert isinstance(again, TableSource)
            rows = GroupRows(again, solver.index, solver.stack.counts, request)
            groups = np.flatnonzero(rows.counts) if each else solver.doubted(rows, checks)
            solver.fit_each(rows, groups, checks, given)
            solver.noise_was_checked = checks.noise
        else:
            solver.refit_doubtful(source)
        if sample is not None and not each:
            groups_of = partial(solver.index.of_keys, source.key_spellings)
            solver.weights.unsorted = sample, groups_of
    return solver


def _stack_of(source: FormulaSource, by: tuple[str, ...], model: Model) -> _Stacked:
    stack, sample = source.fold(partial(_stacked, model), _merged)
    # Whether a column holds numbers is known only once all its keys have been seen.
    keys, matchings = settled_keys(source.table, by, stack.keys, stack.counts)
    source.with_reader(keys=matchings)
    if source.labels.refuse_missing and None in keys:
        raise BasisfitError(
            f"The group is missing in the rows marked {stack.keys[keys.index(None)]!r}. "
            'Fill it in, or pass missing="drop".'
        )
    stack = stack.renamed(keys)
    if not stack.counts.any():
        raise no_usable_rows(int(stack.dropped.sum()) + stack.ungrouped)
    return stack, sample


def _stacked(model: Model, rows: Rows) -> _Stacked:
    grouping = Grouping.crossed(rows.groups)
    stack = stack_of(rows, grouping, model)
    return stack, None if rows.weights is None else GroupSample.of(rows, grouping)


def _merged(first: _Stacked, second: _Stacked) -> _Stacked:
    return first[0].merge(second[0]), first[1] and second[1] and first[1].merge(second[1])


@contextmanager
def _quietly() -> Iterator[None]:
    """One warning speaks for all the groups."""
    with np.errstate(all="ignore"), serial_blas(), warnings.catch_warnings():
        warnings.simplefilter("ignore", BasisfitWarning)
        yield


def _outcome(make: Callable[..., FittedModel], *arguments: object) -> Outcome:
    try:
        return make(*arguments)
    except BasisfitError as error:
        return str(error)


def _merge_by_group(first: dict[int, Partial], second: dict[int, Partial]) -> dict[int, Partial]:
    return first | {g: merge(first[g], part) if g in first else part for g, part in second.items()}
