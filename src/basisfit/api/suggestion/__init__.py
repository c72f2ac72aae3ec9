"""A formula for a table that came without one."""

import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from basisfit.api.suggestion.columns import Profile, profiles_of
from basisfit.api.suggestion.roles import Roles, default_target, most_columns, roles_of
from basisfit.api.suggestion.screening import Screen, curvature_p_values, powers, squares
from basisfit.api.suggestion.seasons import Season, seasons
from basisfit.api.tables import Request, fit_table
from basisfit.checks import AUTO
from basisfit.errors import BasisfitError, BasisfitWarning, listing
from basisfit.formula.effects import Written
from basisfit.formula.syntax import quoted
from basisfit.io.cells.kinds import NotNumbers
from basisfit.io.table import Table
from basisfit.model.choices import Lasso
from basisfit.model.model import Model
from basisfit.model.noise import AUTO_NOISE, CONSTANT_NOISE
from basisfit.model.specification import RowOptions
from basisfit.numerics import Array
from basisfit.numerics.threads import serial_blas

_LEAST_VALUES_TO_BEND = 5
_MOST_CURVES = 12  # Past so many candidates, only those whose residuals clearly curve are tried.
_CURVE_LEVEL = 0.01
_HIGHEST_DEGREE = 3  # Beyond it, a smooth behaves better between the data and outside them.
_SPARE_ROWS_TO_SMOOTH = 15  # A smooth may take more parameters than the degree did.
# In log-likelihood, by which the target's logarithm must fit better: in all, and for each row.
_LOG_GAIN = 5.0
_LOG_GAIN_PER_ROW = 0.1
_DECADES = 100  # The ratio of an input's ends from which its logarithm is tried.


class Suggestion(NamedTuple):
    formula: str
    request: Request  # Without a criterion that has done its work.
    remarks: list[str]


def suggest(
    table: Table, target: str | None, request: Request, *, allows_random: bool = True
) -> Suggestion:
    spec = request.spec
    given = request.given

    def trial(terms: list[str]) -> Model:
        plain = spec._replace(penalty=0.0, noise=CONSTANT_NOISE)
        weighted = RowOptions(given.weights, given.y_std)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", BasisfitWarning)
            formula = _formula(quoted(roles.target.name), terms + random)
            return fit_table(
                formula, table, Request(plain, weighted, request.reading)
            ).internals.model

    with np.errstate(all="ignore"), serial_blas():
        roles = _roles(table, target, request, allows_random and _takes_random(request))
        random = [f"(1 | {quoted(roles.groups.name)})"] if roles.groups else []
        cycles = _seasons(roles)
        degrees = _degrees(roles, cycles, trial)
        is_unweighted = given.weights is None and given.y_std is None
        wants_log = is_unweighted and _log_fits_better(
            roles.target.values, _columns(degrees, cycles)
        )
    spare = len(roles.target.values) - sum(block.shape[1] for block in _columns(degrees, cycles))
    smooths = (
        spec.criterion == "evidence"
        and spec.penalty in (0, AUTO)
        and spare >= _SPARE_ROWS_TO_SMOOTH
    )
    more = [each.term for each in cycles] + random
    name = quoted(roles.target.name)
    formula = _formula(name, [_term(p.term, d, smooths) for p, d in degrees.items()] + more)
    remarks = [f"Left out {column}: it {reason}." for column, reason in roles.reasons.items()]
    remarks.append(f"Chose the formula: {formula}")
    if wants_log:
        terms = [_beside_a_log(p, d, smooths, roles.target.values) for p, d in degrees.items()]
        remarks.append(
            f"The logarithm of {name} fits far better. Try: {_formula(f'log({name})', terms + more)}"
        )
    return Suggestion(formula, _for_the_fit(request, takes_noise=not random), remarks)


def _takes_random(request: Request) -> bool:
    try:
        Written((("",),), random=True).check(request.spec, request.given, one_fit=not request.by)
    except BasisfitError:
        return False
    return True


def _for_the_fit(request: Request, *, takes_noise: bool) -> Request:
    spec = request.spec
    given = request.given
    if isinstance(spec.penalty, Lasso):  # It takes no model of the noise.
        return request
    if isinstance(spec.penalty, float):
        spec = spec._replace(criterion="evidence")
    takes_noise &= spec.loss == "squared" and given.y_std is given.x_std is None
    if spec.noise is None and takes_noise:
        spec = spec._replace(noise=AUTO_NOISE)  # The curve is ours, whatever its formula now says.
    return request._replace(spec=spec)


def _formula(target: str, terms: list[str]) -> str:
    return f"{target} ~ {' + '.join(terms) or '1'}"


def _term(column: str, degree: int, smooths: bool) -> str:
    if smooths and degree > _HIGHEST_DEGREE:
        return f"s({column})"
    return f"poly({column}, {degree})" if degree > 1 else column


def _beside_a_log(profile: Profile, degree: int, smooths: bool, y: Array) -> str:
    """An input that spans decades is taken by its logarithm too, if that is the straighter."""
    x = profile.values
    if profile.kind == "number" and not profile.is_category and 0 < _DECADES * x.min() <= x.max():
        plain, logged = np.abs(np.corrcoef([np.log(y), x, np.log(x)])[0, 1:])
        if logged > plain:
            column = f"log({profile.term})"
            return f"s({column})" if smooths and degree > 1 else column
    return _term(profile.term, degree, smooths)


def _roles(table: Table, target: str | None, request: Request, allows_random: bool) -> Roles:
    taken = set(map(table.find, request.reserved()))
    target = None if target is None else table.find(target)
    names = [name for name in table.data_names if name not in taken and name != target]
    names += [] if target is None else [target]
    profiles, faults = _readable(table, names, target or table.data_names[-1])
    chosen = default_target(list(profiles.values())) if target is None else profiles[target]
    if chosen is None:
        raise BasisfitError(
            f"None of the columns {listing(table.names)} holds numbers to fit. Check the file."
        )
    unreadable = {}
    for name, error in faults.items():
        if names.index(name) > names.index(chosen.name) and not isinstance(error, NotNumbers):
            raise error  # But for its stray cell, it may have been the target.
        unreadable[name] = str(error).split(". ")[0].removeprefix(f"The column {name!r} ")
    others = [p for p in profiles.values() if p is not chosen]
    roles = roles_of(chosen, others, allows_random=allows_random)
    return roles._replace(reasons=unreadable | roles.reasons)


def _readable(
    table: Table, names: list[str], likely_target: str
) -> tuple[dict[str, Profile], dict[str, BasisfitError]]:
    """The columns that can be read, and what is wrong with each other. A fit needs two."""
    faults: dict[str, BasisfitError] = {}
    while True:
        try:
            return profiles_of(table, names), faults
        except BasisfitError as error:
            text = str(error)
            name = next((n for n in names if text.startswith(f"The column {n!r} ")), None)
            if name is None or name == likely_target or len(names) <= 2:
                raise
            faults[name] = error
            names = [each for each in names if each != name]


def _seasons(roles: Roles) -> list[Season]:
    """Of the first date that has any."""
    y = roles.target.values
    for date in (p for p in roles.inputs if p.kind == "date" or p.is_decimal_year):
        others = [p.design for p in roles.inputs if p is not date]
        room = most_columns(len(y), 1 / 2) - 1 - sum(block.shape[1] for block in others)
        if found := seasons(date, others, y, room):
            return found
    return []


def _columns(degrees: dict[Profile, int], cycles: list[Season]) -> list[Array]:
    blocks = [powers(p, degree) if degree > 1 else p.design for p, degree in degrees.items()]
    return blocks + [each.columns for each in cycles]


def _degrees(
    roles: Roles, cycles: list[Season], trial: Callable[[list[str]], Model]
) -> dict[Profile, int]:
    """By the criterion, on all the rows; then lowered until a third of the rows are to spare."""
    y = roles.target.values
    degrees = dict.fromkeys(roles.inputs, 1)
    straight = _columns(degrees, cycles)
    room = most_columns(len(y), 1 / 3) - sum(block.shape[1] for block in straight)
    bendable = [p for p in degrees if not p.is_category and p.distinct >= _LEAST_VALUES_TO_BEND]
    if len(bendable) > _MOST_CURVES:
        p_values = curvature_p_values(bendable, Screen(straight, len(y)).residuals(y))
        clearest = p_values.argsort()[:_MOST_CURVES]
        bendable = [bendable[i] for i in clearest if p_values[i] < _CURVE_LEVEL / len(p_values)]
    if not bendable or room < 0:
        return degrees
    terms = [f"poly({p.term}, auto)" if p in bendable else p.term for p in degrees]
    model = trial(terms + [each.term for each in cycles])
    widths = {t.inputs[0]: len(t.columns) for t in model.terms if not t.name.startswith("fourier(")}
    # Its share of a third of the rows.
    highest = max(len(y) // 3 // len(straight), _HIGHEST_DEGREE)
    for p in bendable:
        degrees[p] = min(widths.get(p.name) or 1, highest)
        if p.counts_rows and p.name not in widths and len(degrees) > 1:
            roles.reasons[p.name] = "counts the rows, and explains nothing"
            del degrees[p]
    while sum(degrees.values()) - len(degrees) > room:
        degrees[max(degrees, key=degrees.__getitem__)] -= 1
    return degrees


def _log_fits_better(y: Array, columns: list[Array]) -> bool:
    """By the likelihood of Box and Cox (1964), which includes the Jacobian."""
    if not len(y) or y.min() <= 0 or not columns:
        return False
    logs = np.log(y)
    residuals = Screen(columns, len(y)).residuals(np.column_stack([y, logs]))
    gain = np.log(squares(residuals[:, 0]) / np.float64(squares(residuals[:, 1]))) / 2 - logs.mean()
    return bool(gain > max(_LOG_GAIN_PER_ROW, _LOG_GAIN / len(y)))
