"""The curve, a part of it, and the difference between its values at two rows."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from basisfit.checks import confidence_level
from basisfit.errors import BasisfitError
from basisfit.formula import has_formula
from basisfit.inference.fitted import FittedModel, Moments, positions_of_term
from basisfit.inference.prediction import rowwise
from basisfit.inference.prediction.predictive import critical_value
from basisfit.inference.prediction.rowwise import BlockJob
from basisfit.inference.questions.blocks import (
    all_inputs,
    cautions_at,
    in_blocks,
    inputs_and_offsets,
)
from basisfit.inference.questions.cancelling import without_cancelled
from basisfit.inference.questions.estimate import (
    Estimate,
    estimate_of,
    with_limits,
    within_constraints,
)
from basisfit.inference.questions.simultaneous import simultaneous_critical
from basisfit.io.reader import AnyData
from basisfit.io.rows import Rows
from basisfit.model.conversion import dense
from basisfit.model.model import INTERCEPT
from basisfit.numerics import Array

Terms = str | int | Sequence[str | int]

_MANY_ROWS = 10_000


def mean(
    fitted: FittedModel,
    x: AnyData,
    *,
    terms: Terms | None,
    centred: bool,
    simultaneous: bool,
    level: float,
) -> Estimate:
    def wanted(whole: FittedModel) -> FittedModel:
        return part_of(whole, terms, centred=centred) if terms is not None or centred else whole

    if terms is not None or centred:
        fitted = fitted.at_average_level()
    elif simultaneous:
        fitted.refuse_effects("A simultaneous band for the whole mean", "terms=")
    critical = critical_value(level, fitted.test_dof)
    source = fitted.reader.read(x)
    if simultaneous:
        critical = simultaneous_critical(
            wanted(fitted), all_inputs(source), confidence_level(level)
        )

    def ask(whole: FittedModel) -> Estimate:
        part = wanted(whole)
        outputs = rowwise.run(mean_job(part), source, part.reader, lazy=False)
        value, stderr = (each.reshape(-1, len(part.summary.offset)) for each in outputs)
        return with_limits(part, value, stderr, critical)

    return within_constraints(fitted, critical, ask)


def mean_job(fitted: FittedModel) -> BlockJob:
    """Its outputs are the mean and its standard error."""
    fill = partial(rowwise.means_and_scales, fitted.row_noise("mean"))
    return BlockJob(
        fitted.solution, fill, 2, with_leverage=True, with_offset=bool(fitted.reader.offset)
    )


def part_of(fitted: FittedModel, terms: Terms | None, *, centred: bool) -> FittedModel:
    """The model whose mean has only these terms, with the others at their mean over the data.

    Any offset is left out, unless it is named among them.
    """
    if fitted.reader.offset:
        fitted, terms = _offset_settled(fitted, terms)
    model = fitted.model
    solution = fitted.solution
    summary = fitted.summary
    first = int(model.intercept)
    if centred and not first:
        raise BasisfitError("centred needs a model with an intercept. Leave it out.")
    kept = _columns_of(fitted, terms)[first:, None]
    conversion = dense(solution.to_user())[first:, first:]
    is_coupled = (conversion * (kept != kept.T)).any()
    factor = summary.reduced.factor
    column_means = factor[0, 1:] / factor[0, 0] if first else None

    def part(working: Array) -> Array:
        own = kept * working[first:]
        if is_coupled:  # A centred product holds some of its factors' own columns.
            own = np.linalg.solve(conversion, kept * (conversion @ working[first:]))
        if column_means is None:
            return own
        overall = 0.0 if centred else working[0] + column_means @ working[1:]
        return np.vstack([overall - column_means @ own, own])

    return _mapped(fitted, part, keeps_level=not centred)


def _mapped(
    fitted: FittedModel, change: Callable[[Array], Array], *, keeps_level: bool
) -> FittedModel:
    """With a linear `change` of its working coefficients. The level is the summary's offset."""
    solution = fitted.solution
    undetermined = solution.undetermined
    changed = replace(
        solution,
        summary=replace(fitted.summary, offset=fitted.summary.offset * keeps_level),
        working=change(solution.working),
        covariance=solution.covariance.mapped(change),
        undetermined=undetermined and undetermined._replace(probes=change(undetermined.probes)),
    )
    return replace(fitted, solution=changed)


def _offset_settled(fitted: FittedModel, terms: Terms | None) -> tuple[FittedModel, Terms | None]:
    """The model with or without its offset, and the other terms."""
    reader: Any = fitted.reader
    names = {"offset", f"offset({reader.offset})"} - {term.name for term in fitted.model.terms}
    if terms is not None:
        keys = _listed(terms)
        terms = [key for key in keys if key not in names]
        if len(terms) < len(keys):
            return fitted, terms
    return replace(fitted, reader=replace(reader, offset=None)), terms


def _listed(terms: Terms) -> Sequence[str | int]:
    return terms if isinstance(terms, Sequence) and not isinstance(terms, str) else [terms]


def _columns_of(fitted: FittedModel, terms: Terms | None) -> Array:
    """A mask. An input's name stands for every term of that input alone, and s(x):g for each level's."""
    model = fitted.model
    if terms is None:
        return np.ones(model.width, bool)
    names = [term.name for term in model.terms]
    kept = np.zeros(model.width, bool)
    for key in _listed(terms):
        places = [i for i, term in enumerate(model.terms) if set(term.inputs) == {key}]
        places = places or [i for i, name in enumerate(names) if name.startswith(f"{key}[")]
        if key != INTERCEPT and (key in names or not places):
            places = positions_of_term(key, names)
        for place in places:
            kept[model.term_columns[place]] = True
    return kept


def within_a_level(fitted: FittedModel, *tables: AnyData) -> FittedModel:
    """For a difference in which the effects cancel, since no table names a level."""
    reader: Any = fitted.reader
    if fitted.solution.effects is not None and any(map(reader.names_levels, tables)):
        raise BasisfitError(
            f"With {fitted.solution.effects}, difference is of two rows at one level. Leave the "
            "columns of levels out of a and b; fit.effects has the differences between levels."
        )
    return fitted.at_average_level()


def difference(fitted: FittedModel, a: AnyData, b: AnyData, level: float) -> Estimate:
    reader: Any = fitted.reader
    if has_formula(reader) and len(reader.inputs) > 1:
        a = reader.opened(a)
        b = reader.opened(b)
        # Beside a column that the fit does not know, an absent one may only be misspelt.
        if reader.has_only_inputs(a) and reader.has_only_inputs(b):
            absent = reader.absent_inputs(a) & reader.absent_inputs(b)
            fitted = without_cancelled(fitted, absent, set(range(len(reader.inputs))) - absent)
    first, added = inputs_and_offsets(fitted.reader.read(a))
    second, taken = inputs_and_offsets(fitted.reader.read(b))
    if len(first) != len(second) and 1 not in (len(first), len(second)):
        raise BasisfitError(
            f"a has {len(first):,} rows and b has {len(second):,}. Give as many of each, or one row."
        )
    design = fitted.summary.design
    if (
        len(second) == 1
        and len(first) >= _MANY_ROWS
        and fitted.model.intercept
        and np.isfinite(second).all()
    ):
        cautions_at(fitted, second).report()
        return estimate_of(fitted, _from_one_row(fitted, first, second).plus(added - taken), level)
    (cautions_at(fitted, first) + cautions_at(fitted, second)).report()

    def work(span: slice) -> Moments:
        one, other = (design.columns(x if len(x) == 1 else x[span]) for x in (first, second))
        return fitted.linear(one - other)

    count = len(first) if len(second) == 1 else len(second)
    moments = in_blocks(fitted, count, work, design.model.width)
    return estimate_of(fitted, moments.plus(added - taken), level)


def _from_one_row(fitted: FittedModel, x: Array, origin: Array) -> Moments:
    """As the mean of a model that is 0 at `origin`, so that the quick ways to predict apply."""
    columns = fitted.summary.design.columns(origin)[0, 1:]
    moved = _mapped(
        fitted, lambda working: np.vstack([-columns @ working[1:], working[1:]]), keeps_level=False
    )
    rows = Rows.of_inputs(x, fitted.model.inputs)
    (value, stderr), cautions = mean_job(moved)._replace(with_offset=False).of_rows(rows)
    cautions.report()
    return Moments(value, np.square(stderr, out=stderr))
