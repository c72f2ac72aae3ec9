"""Which groups the stack solves at once, and which go the way of a single fit."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from basisfit.api.pipeline import fit_data
from basisfit.api.side import with_side_arrays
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
from basisfit.io.reader import PathLike
from basisfit.io.rows import TIME, Grouping, Mapped, Rows, Source
from basisfit.io.spool import sorted_rows
from basisfit.io.table import Table
from basisfit.model.choices import Lasso, Prior
from basisfit.model.model import Model, learned
from basisfit.model.noise import CONSTANT_NOISE
from basisfit.model.specification import ModelOptions, RowOptions, Specification, specify
from basisfit.numerics import Array
from basisfit.numerics.threads import serial_blas
from basisfit.solve.choice.sizes import largest_model, refuse_open_counts
from basisfit.solve.data import OneSummary, SourceData, usable
from basisfit.solve.groups.solved import Solved
from basisfit.solve.groups.together import solved_together
from basisfit.storage import document, fits, parts
from basisfit.storage.noise import noise_from, noise_json
from basisfit.summary.stack import ARRAYS, Stack
from basisfit.summary.stacking import own_summaries, stack_of
from basisfit.summary.summary import Partial, merge
from basisfit.summary.survey import SourceSurvey

_SAVED_OPTIONS = ("intercept", "penalty", "penalize_intercept", "criterion", "through", "bounds")

_Stacked = tuple[Stack, GroupSample | None]  # The sample is for learning the weights.


class GroupSolver:
    """A saved file holds the stack, and the fits that needed the rows again."""

    def __init__(
        self, stack: Stack, by: tuple[str, ...], spec: Specification, reader: FormulaReader
    ) -> None:
        self.index = GroupIndex(by, stack.keys, reader)
        self.stack = stack.taken(self.index.order)
        self.spec = spec
        self.reader = reader
        self.from_rows: dict[int, Outcome] = {}
        self.weights = GroupWeights.of_tallies(self.stack)

    @cached_property
    def parts(self) -> list[Solved]:
        """The groups that can be solved together, some of which the rows may yet rule out."""
        with _quietly():
            known = self.reader.labels.weights_are_std
            return solved_together(self.stack, self.spec, self.reader.scope, known_noise=known)

    def _lacking_rank(self) -> Array:
        found = (part.groups for part in self.parts if part.probes is not None)
        return np.concatenate([np.empty(0, np.intp), *found])

    def refit_doubtful(self, source: FormulaSource) -> None:
        """A second pass for the groups whose digits the stack cannot vouch for."""
        doubtful = np.setdiff1d(self.stack.doubtful(), self._lacking_rank(), assume_unique=True)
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

    def fit_each(self, source: FormulaSource, given: RowOptions, ways: int) -> None:
        """Every group from its own rows. The rows' last `ways` groupings are clusters."""

        def fit(group: int, rows: Source) -> FittedModel:
            data = SourceData(rows, self.reader.scope, self.spec.intercept)
            fitted = fit_data(self.spec, data, self.reader, given)
            dropped = int(self.stack.tallies[group, 1])
            fitted.summary.tally = fitted.summary.tally._replace(dropped=dropped)
            if ways:
                fitted = with_sandwich(fitted, fitted.weighted_by_noise(rows), ways=ways)
            return fitted.without_rows()

        with _quietly():
            for group, rows in self._rows_by_group(source, given, ways):
                self.from_rows[group] = _outcome(fit, group, rows)
        if not any(isinstance(outcome, FittedModel) for outcome in self.from_rows.values()):
            raise BasisfitError(self.from_rows[int(self.stack.tallies[:, 0].argmax())])

    def _rows_by_group(
        self, source: FormulaSource, given: RowOptions, ways: int
    ) -> Iterator[tuple[int, Source]]:
        groups = range(len(self.stack.keys))
        seen = np.zeros(len(groups) + 1)  # The last counts the rows without a group.

        def located(rows: Rows) -> Rows:
            codes = self.index.of_rows(rows, source)
            # Unusable rows are about to go, and AR(1) noise counts them as gaps.
            side = {TIME: _places_in_groups(codes, seen)} | rows.side
            own = Grouping(codes, groups)
            return replace(rows, groups=(*rows.groups[len(rows.groups) - ways :], own), side=side)

        mapped = Mapped(source, located, source.labels)
        whole = with_side_arrays(mapped, self.spec, given, None, in_memory=False)
        spool = sorted_rows(whole, lambda block, side, of: [of[-1]])[0]
        counts = self.stack.tallies[:, 0].astype(int)
        # Rows without a group come first.
        stops = spool.stop - counts.sum() + counts.cumsum()
        for group in np.flatnonzero(counts).tolist():
            yield group, spool.between(stops[group] - counts[group], stops[group])

    def _fit_to(self, summary: Partial) -> FittedModel:
        return fit_data(self.spec._replace(noise=None), OneSummary(usable(summary)), self.reader)

    def _fit_from_stack(self, group: int) -> FittedModel:
        if not self.stack.tallies[group, 0]:
            raise no_usable_rows(int(self.stack.tallies[group, 1]))
        return self._fit_to(self.stack.summary(group))

    def solve(self, group: int) -> Outcome:
        with _quietly():
            return _outcome(self._fit_from_stack, group)

    def fitted(self) -> FittedGroups:
        counts = self.stack.tallies[:, 0]
        own = dict(self.from_rows)
        left = counts > 0
        left[list(own)] = False
        parts = [part.taken(left[part.groups]) for part in self.parts] if left.any() else []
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

    def save(self, path: PathLike) -> None:
        options = {name: getattr(self.spec, name) for name in _SAVED_OPTIONS}
        if isinstance(self.spec.penalty, Lasso):
            options["penalty"] = asdict(self.spec.penalty)
        prior = self.spec.prior
        options["prior"] = prior and {k: document.packed(v) for k, v in asdict(prior).items()}
        content = {
            "basis": parts.basis_json(self.spec.basis),
            "reader": parts.reader_json(self.reader),
            "options": options,
            "by": self.index.by,
            "keys": self.stack.keys,
            "ungrouped": self.stack.ungrouped,
            **{name: document.packed(getattr(self.stack, name)) for name in ARRAYS},
            "weights": {
                "mean_variances": document.packed(self.weights.mean_variances),
                "functions": {str(g): noise_json(f) for g, f in self.weights.functions.items()},
            },
            "fits": {
                str(group): each
                if isinstance(each, str)
                else fits.fit_json(self.weights.given_to(group, each))
                for group, each in self.from_rows.items()
            },
        }
        document.write(path, "groups", content, self.reader.paths)


def solver_for(formula: str, table: Table, request: Request) -> GroupSolver:
    """One that has read all that it needs of the rows."""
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
    spec, source = request.bind(formula, table)
    scope = source.reader.scope
    refuse_open_counts(spec.basis, scope)
    spec.check_used(scope)
    with np.errstate(all="ignore"), serial_blas():
        spec = spec._replace(basis=learned(spec.basis, scope, spec.intercept, SourceSurvey(source)))
        model = largest_model(spec.basis, scope, spec.intercept)
        stack, sample = _stack_of(source, request.by, model)
        solver = GroupSolver(stack, request.by, spec, source.reader)
        known = source.labels.weights_are_std
        has_one_target = len(source.labels.targets) == 1
        noise = (
            spec.noise_for(scope, known=known) if has_one_target else spec.noise or CONSTANT_NOISE
        )
        if clusters or not noise.is_constant or spec.loss != "squared" or given.x_std is not None:
            rows = source.reader.read_again(
                table, None, given.weights, given.y_std, clusters or None, request.by
            )
            assert isinstance(rows, TableSource)
            solver.fit_each(rows, given, len(clusters))
        else:
            solver.refit_doubtful(source)
            if sample is not None:
                groups_of = partial(solver.index.of_keys, source.key_spellings)
                solver.weights.unsorted = sample, groups_of
    return solver


def _places_in_groups(codes: Array, seen: Array) -> Array:
    """Each row's position in its group. `seen` counts each group's earlier rows, and is updated."""
    order = codes.argsort(kind="stable")
    rising = codes[order]
    places = np.empty(len(codes))
    places[order] = seen[rising] + np.arange(len(codes)) - rising.searchsorted(rising)
    np.add.at(seen, codes, 1)
    return places


def _stack_of(source: FormulaSource, by: tuple[str, ...], model: Model) -> _Stacked:
    stack, sample = source.fold(partial(_stacked, model), _merged)
    # Whether a column holds numbers is known only once all its keys have been seen.
    keys, matchings = settled_keys(source.table, by, stack.keys, stack.tallies[:, 0])
    source.with_reader(keys=matchings)
    if source.labels.refuse_missing and None in keys:
        raise BasisfitError(
            f"The group is missing in the rows marked {stack.keys[keys.index(None)]!r}. "
            'Fill it in, or pass missing="drop".'
        )
    stack = stack.renamed(keys)
    if not stack.tallies[:, 0].any():
        raise no_usable_rows(int(stack.tallies[:, 1].sum()) + stack.ungrouped)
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


def solver_from(content: document.Json) -> GroupSolver:
    reader = parts.reader_from(content["reader"])
    basis = parts.basis_from(content["basis"])
    given = content["options"]
    if isinstance(given["penalty"], dict):
        given["penalty"] = Lasso(**given["penalty"])
    prior = given["prior"] and Prior(
        **{name: document.optional(value, ()) for name, value in given["prior"].items()}
    )
    spec = specify(basis, given | {"prior": prior}, ModelOptions)[0]
    by = document.texts(content["by"])
    model = largest_model(basis, reader.labels.inputs, spec.intercept)
    keys: list[Any] = [
        document.texts(key) if len(by) > 1 else document.texts([key])[0] for key in content["keys"]
    ]
    targets = len(reader.labels.targets)
    size = model.width + targets
    shapes = ((None, size), (sum(model.piece_widths) + targets,), (4,), (2, len(model.inputs)))
    arrays = {
        name: document.unpacked(content[name], (len(keys), *shape))
        for name, shape in zip(ARRAYS, shapes, strict=True)
    }
    # Format 1 has a whole triangle of the targets' residuals.
    leading, rest = np.split(arrays["factors"], [model.width], axis=1)
    if rest.shape[1] not in (1, targets):
        raise ValueError("its factors have the wrong shape")
    arrays["factors"] = np.hstack([leading, np.hypot.reduce(rest, axis=1, keepdims=True)])
    if not by or not keys or model.inputs != reader.labels.inputs:
        raise ValueError("its parts disagree")
    stack = Stack(model, keys, ungrouped=int(content["ungrouped"]), **arrays)
    solver = GroupSolver(stack, by, spec, reader)
    if weights := content["weights"]:
        solver.weights = GroupWeights(
            document.unpacked(weights["mean_variances"], (len(keys),)),
            {int(group): noise_from(each) for group, each in weights["functions"].items()},
        )
    for group, fit in content["fits"].items():
        outcome = fit if isinstance(fit, str) else fits.fit_from(fit, reader)
        solver.from_rows[range(len(keys))[int(group)]] = outcome
    return solver
