"""A formula for a table that came without one."""

import re
import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from basisfit.api.fit import Fit
from basisfit.api.tables import Request, fit_table
from basisfit.checks import AUTO
from basisfit.errors import BasisfitError, BasisfitWarning, listing
from basisfit.formula.syntax import quoted
from basisfit.io.cells.kinds import NotNumbers
from basisfit.io.columns import CATEGORY, Coded, Times
from basisfit.io.table import Table
from basisfit.model.noise import AUTO_NOISE
from basisfit.model.specification import RowOptions, Specification
from basisfit.numerics import Array

_IDENTIFIER = re.compile(
    r"(?i:(.*[\W_])?(id|index|idx|row|rows|rowid|rownames?|no|nr|num|key|serial|obs|#)\.?|unnamed.*)|.*[a-z](Id|ID)"
)
_LABEL = re.compile(
    r"(?i:(.*[\W_])?id)|.*[a-z](Id|ID)"
)  # Its numbers name the levels of a category.
_MOST_LEVELS = 100
_LEAST_SHARE_KEPT = 0.7  # Of the target's rows, once those with a missing input are dropped.
_LEAST_VALUES_TO_BEND = 5
_MOST_CURVES = 30
_HIGHEST_DEGREE = 3  # Beyond it, a smooth behaves better between the data and outside them.


class Profile(NamedTuple):
    """Of a column's first batch of rows."""

    name: str
    kind: str
    filled: Array  # Which rows have a value.
    present: int
    distinct: int
    counts_rows: bool  # Its values are 0, 1, 2, … or 1, 2, 3, …
    whole: bool

    @property
    def is_identifier(self) -> bool:
        if self.kind == "text":
            return self.distinct > min(_MOST_LEVELS, max(self.present // 2, 2))
        return (
            self.kind == "number"
            and self.whole
            and self.distinct == self.present
            and bool(_IDENTIFIER.fullmatch(self.name))
        )


class Suggestion(NamedTuple):
    formula: str
    request: Request  # Without a criterion that has done its work.
    remarks: list[str]


def suggest(table: Table, target: str | None, request: Request) -> Suggestion:
    spec = request.spec
    taken = set(map(table.find, request.reserved()))
    profiles: list[Profile] = []
    reasons: dict[str, str] = {}  # Why each column was left out.
    for name in (name for name in table.data_names if name not in taken):
        try:
            profiles.append(_profile(table, name))
        except NotNumbers as error:
            reasons[name] = str(error).split(". ")[0].removeprefix(f"The column {name!r} ")
    if target is None and table.data_names and table.data_names[-1] in reasons:
        # The last column is likely the target, so its refusal is raised again to stop the job.
        table.kind(table.data_names[-1])
    target = _default_target(profiles, table) if target is None else table.find(target)
    filled = _profile(table, target).filled
    rows = int(filled.sum())
    others = [p for p in profiles if p.name != target]
    reasons |= {p.name: reason for p in others if (reason := _unsuited(p, rows))}
    kept: list[str] = []
    for p in sorted((p for p in others if p.name not in reasons), key=lambda p: -p.present):
        if kept and (filled & p.filled).sum() < _LEAST_SHARE_KEPT * rows:
            reasons[p.name] = "would cost too many rows for its missing values"
        else:
            kept.append(p.name)
            filled = filled & p.filled
    inputs = [p for p in others if p.name in kept]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", BasisfitWarning)

        def attempt(terms: list[str]) -> Fit:
            chooses = any(term.endswith(", auto)") for term in terms)
            trial = spec._replace(penalty=0.0) if chooses else Specification()
            given = RowOptions(request.given.weights, request.given.y_std)
            return fit_table(_formula(target, terms), table, Request(trial, given, request.reading))

        independent = _independent(inputs, attempt, int(filled.sum()))
        reasons |= {
            p.name: "adds nothing that the others leave open"
            for p in inputs
            if p not in independent
        }
        smooths = spec.criterion == "evidence" and spec.penalty in (0, AUTO)
        formula = _formula(target, _shaped(independent, attempt, smooths))
    if isinstance(spec.penalty, float):
        spec = spec._replace(criterion="evidence")
    given = request.given
    if spec.noise is None and spec.loss == "squared" and given.y_std is given.x_std is None:
        spec = spec._replace(noise=AUTO_NOISE)  # The curve is ours, whatever its formula now says.
    request = request._replace(spec=spec)
    remarks = [f"Left out {name}: it {reason}." for name, reason in reasons.items()]
    return Suggestion(formula, request, [*remarks, f"Chose the formula: {formula}"])


def _formula(target: str, terms: list[str]) -> str:
    return f"{quoted(target)} ~ {' + '.join(terms) or '1'}"


def _default_target(profiles: list[Profile], table: Table) -> str:
    """The last column of numbers that vary and do not merely count the rows."""
    numbers = [p for p in profiles if p.kind == "number" and p.present and not p.is_identifier]
    if not numbers:
        raise BasisfitError(
            f"None of the columns {listing(table.names)} holds numbers to fit. Check the file."
        )
    varied = [p for p in numbers if not _unsuited(p, max(p.present for p in numbers))] or numbers
    return ([p for p in varied if not p.counts_rows] or varied)[-1].name


def _profile(table: Table, name: str) -> Profile:
    kind = table.kind(name)
    (column,) = next(table.batches(((name, CATEGORY if kind.name == "text" else kind),))).columns
    if isinstance(column, Coded):
        values = column.codes
        filled = values >= 0
    else:
        values = column.values if isinstance(column, Times) else column
        filled = ~np.isnan(values)
    values = values[filled]
    whole = kind.name == "number" and bool((values == np.round(values)).all())
    steps_by_one = whole and len(values) > 2 and bool((np.diff(values) == 1).all())
    counts = steps_by_one and values[0] in (0, 1)
    return Profile(name, kind.name, filled, len(values), len(np.unique(values)), counts, whole)


def _unsuited(profile: Profile, rows: int) -> str | None:
    if profile.present * 2 < rows:
        return "is mostly empty"
    if profile.distinct < 2:
        return "is constant"
    return "identifies rows" if profile.is_identifier else None


def _straight(profile: Profile) -> str:
    labels = profile.kind == "number" and profile.whole and profile.distinct <= _MOST_LEVELS
    named_so = _LABEL.fullmatch(profile.name)
    return f"C({quoted(profile.name)})" if labels and named_so else quoted(profile.name)


def _independent(
    inputs: list[Profile], attempt: Callable[[list[str]], Fit], rows: int
) -> list[Profile]:
    """Without the last of any dependent columns, nor more columns than the rows can carry."""
    inputs = inputs[: max(rows - 2, 1)]
    while inputs:
        fit = attempt(list(map(_straight, inputs)))
        undetermined = fit.internals.solution.undetermined
        model = fit.internals.model
        if undetermined is None:
            break
        last = max(
            i
            for i, columns in enumerate(model.term_columns)
            if undetermined.coefficients[columns].any()
        )
        inputs = [p for p in inputs if model.terms[last].name != p.name]
    return inputs


def _shaped(inputs: list[Profile], attempt: Callable[[list[str]], Fit], smooths: bool) -> list[str]:
    """Each number is straight, a low polynomial or a smooth, as the evidence for its degree says."""
    terms = {p.name: _straight(p) for p in inputs}
    bendable = [
        p
        for p in inputs
        if p.kind != "text"
        and p.distinct >= _LEAST_VALUES_TO_BEND
        and not terms[p.name].startswith("C(")
    ]
    if not 0 < len(bendable) <= _MOST_CURVES or min(p.present for p in inputs) < len(inputs) + 4:
        return list(terms.values())
    open_terms = terms | {p.name: f"poly({terms[p.name]}, auto)" for p in bendable}
    model = attempt(list(open_terms.values())).internals.model
    degrees = {term.inputs[0]: len(term.columns) for term in model.terms}
    for p in bendable:
        degree = degrees.get(p.name, 0)
        if smooths and degree > _HIGHEST_DEGREE:
            terms[p.name] = f"s({terms[p.name]})"
        elif degree > 1:
            terms[p.name] = f"poly({terms[p.name]}, {degree})"
        elif p.counts_rows and not degree and len(terms) > 1:  # A row number that explains nothing.
            del terms[p.name]
    return list(terms.values())
