"""Which groups the stack solves at once, and which go the way of a single fit."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from basisfit.api.fit import Fit
from basisfit.api.groups.fits import Fits
from basisfit.api.groups.index import GroupIndex
from basisfit.api.groups.results import Outcome
from basisfit.api.one_pass import OneSummary, largest_model
from basisfit.api.pipeline import fit_data, usable
from basisfit.bases.base import Basis
from basisfit.errors import BasisfitError, BasisfitWarning
from basisfit.formula.reader import FormulaReader, TableSource
from basisfit.inference.sandwich import robust
from basisfit.io.rows import Grouping, Mapped, Rows, Source
from basisfit.io.spool import sorted_rows
from basisfit.model.specification import Options, Prior
from basisfit.numerics.threads import serial_blas
from basisfit.solve.choice.sizes import open_slots
from basisfit.solve.rank import TOLERANCE
from basisfit.storage import document, parts, solutions
from basisfit.summary.stack import ARRAYS, Stack, own_summaries
from basisfit.summary.summary import Partial, merge
from basisfit.summary.survey import no_usable_rows


class GroupSolver:
    """A saved file holds the stack, and the fits that needed the rows again."""

    def __init__(
        self,
        stack: Stack,
        by: tuple[str, ...],
        basis: Basis,
        reader: FormulaReader,
        options: Options,
    ) -> None:
        self.index = GroupIndex(by, stack.keys, reader)
        self.stack = stack.taken(self.index.order)
        self.basis = basis
        self.reader = reader
        self.options = options
        self.from_rows: dict[int, Outcome] = {}

    def refit_doubtful(self, source: TableSource) -> None:
        """A second pass for the groups whose digits the stack cannot vouch for."""
        doubtful = self.stack.doubtful()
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

    def cluster(self, source: TableSource, ways: int) -> None:
        """Clustered errors for every group. The rows' last groupings are the clusters."""
        if not self._is_unpenalised():
            raise BasisfitError("Clustered errors need an unpenalised fit. Leave one of them out.")

        def clustered(fit: Fit, rows: Source) -> Fit:
            return replace(
                fit, _solution=robust(fit._solution, rows, fit._noise_variance(), ways=ways)
            )

        with _quietly():
            for group, rows in self._rows_by_group(source, ways):
                fit = self.from_rows.get(group) or _outcome(self._fit_from_stack, group)
                self.from_rows[group] = (
                    _outcome(clustered, fit, rows) if isinstance(fit, Fit) else fit
                )

    def _rows_by_group(self, source: TableSource, ways: int) -> Iterator[tuple[int, Source]]:
        groups = range(len(self.stack.keys))

        def located(rows: Rows) -> Rows:
            own = Grouping(self.index.of_rows(rows, source), groups)
            return replace(rows, groups=(*rows.groups[len(rows.groups) - ways :], own))

        spool = sorted_rows(Mapped(source, located, source.labels), lambda _, of: [of[-1]])[0]
        counts = self.stack.tallies[:, 0].astype(int)
        # Rows without a group come first.
        stops = spool.stop - counts.sum() + counts.cumsum()
        for group in np.flatnonzero(counts).tolist():
            yield group, spool.between(stops[group] - counts[group], stops[group])

    def _is_unpenalised(self) -> bool:
        return not (self.options.penalty or self.options.prior or self.stack.model.smooths)

    def _fit_to(self, summary: Partial) -> Fit:
        data = OneSummary(usable(summary))
        return fit_data(data, self.basis, self.reader.labels.inputs, self.reader, self.options)

    def _fit_from_stack(self, group: int) -> Fit:
        if not self.stack.tallies[group, 0]:
            raise no_usable_rows(int(self.stack.tallies[group, 1]))
        return self._fit_to(self.stack.summary(group))

    def solve(self, group: int) -> Outcome:
        with _quietly():
            return _outcome(self._fit_from_stack, group)

    def fits(self, *, as_pandas: bool = False) -> Fits:
        stack = self.stack
        plain = self._is_unpenalised() and not open_slots(self.basis, stack.model.scope)
        own = dict(self.from_rows)
        with _quietly():
            for group in np.flatnonzero(~((stack.inflation < 0.5 / TOLERANCE) & plain)).tolist():
                own[group] = own.get(group) or _outcome(self._fit_from_stack, group)
            if not plain and not any(isinstance(outcome, Fit) for outcome in own.values()):
                # What stops every group is the options' fault.
                raise BasisfitError(own[int(stack.tallies[:, 0].argmax())])
            return Fits(
                stack,
                self.index,
                self.reader,
                own,
                solve=self.solve,
                save=self.save,
                as_pandas=as_pandas,
            )

    def save(self, path: Any) -> None:
        prior = self.options.prior
        content = {
            "basis": parts.basis_json(self.basis),
            "reader": parts.reader_json(self.reader),
            "options": self.options._asdict()
            | {"prior": prior and {k: document.packed(v) for k, v in asdict(prior).items()}},
            "by": self.index.by,
            "keys": self.stack.keys,
            "ungrouped": self.stack.ungrouped,
            **{name: document.packed(getattr(self.stack, name)) for name in ARRAYS},
            "fits": {
                str(group): fit
                if isinstance(fit, str)
                else solutions.fit_json(fit._solution, fit.selection)
                for group, fit in self.from_rows.items()
            },
        }
        document.write(path, "groups", content, self.reader.paths)


@contextmanager
def _quietly() -> Iterator[None]:
    """One warning speaks for all the groups."""
    with np.errstate(all="ignore"), serial_blas(), warnings.catch_warnings():
        warnings.simplefilter("ignore", BasisfitWarning)
        yield


def _outcome(make: Callable[..., Fit], *arguments: object) -> Outcome:
    try:
        return make(*arguments)
    except BasisfitError as error:
        return str(error)


def _merge_by_group(first: dict[int, Partial], second: dict[int, Partial]) -> dict[int, Partial]:
    return first | {g: merge(first[g], part) if g in first else part for g, part in second.items()}


def fits_from(content: document.Json) -> Fits:
    reader = parts.reader_from(content["reader"])
    basis = parts.basis_from(content["basis"])
    given = content["options"]
    prior = given["prior"] and Prior(
        **{name: document.optional(value, ()) for name, value in given["prior"].items()}
    )
    options = Options.checked(**given | {"prior": prior})
    by = document.texts(content["by"])
    model = largest_model(basis, reader.labels.inputs, options.intercept)
    keys: list[Any] = [
        document.texts(key) if len(by) > 1 else document.texts([key])[0] for key in content["keys"]
    ]
    targets = len(reader.labels.targets)
    size = model.width + targets
    shapes = ((size, size), (sum(model.piece_widths) + targets,), (4,), (2, len(model.inputs)))
    arrays = {
        name: document.unpacked(content[name], (len(keys), *shape))
        for name, shape in zip(ARRAYS, shapes, strict=True)
    }
    if not by or not keys or model.inputs != reader.labels.inputs:
        raise ValueError("its parts disagree")
    stack = Stack(model, keys, ungrouped=int(content["ungrouped"]), **arrays)
    solver = GroupSolver(stack, by, basis, reader, options)
    for group, fit in content.get("fits", {}).items():
        if not isinstance(fit, str):
            solution, selection = solutions.fit_from(fit, reader.labels, reader.single_target)
            fit = Fit(solution, reader, selection)
        solver.from_rows[range(len(keys))[int(group)]] = fit
    return solver.fits()
