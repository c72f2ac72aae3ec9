"""Which column is the target, which are inputs, and why the others are neither."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from basisfit.api.suggestion.columns import EPOCH, Profile
from basisfit.api.suggestion.grouping import is_alias, is_constant_within, random_groups
from basisfit.api.suggestion.restating import restatements
from basisfit.api.suggestion.screening import Screen, f_test, powers, squares, strongest
from basisfit.numerics import Array

_LEAST_SHARE_KEPT = 0.7  # Of the target's rows, once those with a missing input are dropped.
_LEAST_DOF = 3
_LEAST_TARGET_VALUES = 4  # Fewer are likely flags.
_PRODUCT_ROWS = 12
_PRODUCT_ROUNDING = 1e-5
_LEAST_OTHERS = 4
_LEAST_CODES = 5
_MOST_IMBALANCE = 3  # Of the commonest code's rows, over the median's.
_CODES_LEVEL = 1e-3
_MOST_CODE_AGREEMENT = 0.25
_COPY = 0.99995  # A correlation.
_EXPLAINS = 0.01  # The p-value at which inputs are taken to explain something.


class Roles(NamedTuple):
    """The target and the inputs, on the rows that have them all."""

    target: Profile
    inputs: list[Profile]
    reasons: dict[str, str]  # Why each other column was left out.
    groups: Profile | None = None  # Its levels get random intercepts.


def default_target(profiles: list[Profile]) -> Profile | None:
    """The last column of numbers that were measured; or else that vary."""
    numbers = [p for p in profiles if p.kind == "number" and p.present]
    numbers = [p for p in numbers if not p.is_identifier]
    most = max((p.present for p in numbers), default=0)
    varied = [p for p in numbers if not _unsuited(p, most)]
    graded = [p for p in varied if p.distinct >= _LEAST_TARGET_VALUES]
    measured = (p for p in reversed(graded) if not p.was_set and not _is_product(p, varied))
    unnamed = [p for p in varied if not (p.counts_rows or p.is_category or p.is_calendar)]
    fallback = unnamed or varied or numbers
    return next(measured, fallback[-1] if fallback else None)


def _is_product(column: Profile, numbers: list[Profile]) -> bool:
    """Of two others, or a square. In a table of many columns, such a one was made to be an input."""
    others = [p for p in numbers if p is not column]
    rows = np.flatnonzero(np.abs(column.values) > 0)[:_PRODUCT_ROWS]
    if len(others) < _LEAST_OTHERS or len(rows) < _PRODUCT_ROWS // 2:
        return False
    table = np.array([p.values[rows] for p in others])
    first = np.outer(table[:, 0], table[:, 0])
    pairs = np.nonzero(np.isclose(first, column.values[rows[0]], rtol=_PRODUCT_ROUNDING, atol=0))
    products = table[pairs[0]] * table[pairs[1]]
    return bool(
        np.isclose(products, column.values[rows], rtol=_PRODUCT_ROUNDING, atol=0).all(axis=1).any()
    )


def _unsuited(profile: Profile, rows: int) -> str | None:
    if profile.present * 2 < rows:
        return "is mostly empty"
    if profile.distinct < 2:
        return "is constant"
    return _too_many(profile) if profile.is_identifier else None


def _too_many(label: Profile) -> str:
    return "has too many levels" if label.repeats else "identifies rows"


def most_columns(rows: int, share: float) -> int:
    """Beside the intercept, so that `share` of the rows are left as degrees of freedom."""
    return max(rows - 1 - max(_LEAST_DOF, int(np.ceil(share * rows))), 1)


def roles_of(target: Profile, others: list[Profile], *, allows_random: bool) -> Roles:
    reasons = {p.name: why for p in others if (why := _unsuited(p, target.present))}
    kept: set[Profile] = set()
    rows = target.filled
    for p in sorted((p for p in others if p.name not in reasons), key=lambda p: -p.present):
        if kept and np.count_nonzero(rows & p.filled) < _LEAST_SHARE_KEPT * target.present:
            reasons[p.name] = "would cost too many rows for its missing values"
        else:
            kept.add(p)
            rows = rows & p.filled
    inputs = [p for p in others if p in kept]
    if not rows.all():
        target = target.on(rows)
        inputs = [p.on(rows) for p in inputs]
    roles = Roles(target, inputs, reasons)
    roles = _without(roles, {p.name: "is constant" for p in inputs if p.distinct < 2})
    if target.distinct < 2:
        return _without(roles, {p.name: "has nothing to explain" for p in roles.inputs[1:]})
    inputs = [
        replace(p, holds_codes=True) if _holds_codes(p, target.values) else p for p in roles.inputs
    ]
    roles = _without(roles._replace(inputs=inputs), _repeated_dates(inputs))
    many = [p for p in roles.inputs if p.holds_codes and p.is_identifier]
    roles = _unrestated(_without(roles, {p.name: _too_many(p) for p in many}))
    roles = _without(roles, _exact_labels(roles) | _near_copies(roles))
    many += [p.on(rows) for p in others if p.is_identifier and p.is_category]
    if allows_random and (groups := random_groups(target.values, roles.inputs, many)):
        aliases = [p.name for p in roles.inputs if is_alias(p, groups)]
        roles = _without(roles, dict.fromkeys(aliases, f"restates {groups.name}"))
        reasons = {name: why for name, why in roles.reasons.items() if name != groups.name}
        roles = roles._replace(reasons=reasons, groups=groups)
    return _affordable(roles)


def _exact_labels(roles: Roles) -> dict[str, str]:
    """Categories that would fit the target exactly, and so leave nothing for any other input."""
    exact = [
        p for p in roles.inputs if p.is_category and is_constant_within(roles.target.values, p)
    ]
    why = f"has one value of {roles.target.name} at each level"
    return {p.name: why for p in exact} if len(exact) < len(roles.inputs) else {}


def _near_copies(roles: Roles) -> dict[str, str]:
    """Numbers that repeat an earlier one but for rounding, unless the target follows what is left."""
    y = roles.target.values
    numbers = [p for p in roles.inputs if not p.is_category]
    if len(numbers) < 2:
        return {}
    alike = np.abs(np.corrcoef([p.values for p in numbers])) > _COPY
    reasons: dict[str, str] = {}
    for later, earlier in zip(*np.nonzero(np.tril(alike, -1)), strict=True):
        copy = numbers[later]
        one = Screen.of([numbers[earlier]], len(y))
        both = Screen.of([numbers[earlier], copy], len(y))
        before, after = (squares(screen.residuals(y)) for screen in (one, both))
        if f_test(before, after, both.width - 1, both.dof) > _EXPLAINS:
            reasons.setdefault(copy.name, f"restates {numbers[earlier].name}")
    return reasons


def _holds_codes(column: Profile, y: Array) -> bool:
    """Whether the target's means differ between its numbers, and no less between neighbouring ones."""
    count = column.distinct
    if not column.is_whole or column.is_category or column.is_calendar:
        return False
    if not _LEAST_CODES <= count <= len(y) / 2 or np.ptp(column.levels) > 2 * count:
        return False
    codes = column.codes
    uses = np.bincount(codes)
    if uses.max() > _MOST_IMBALANCE * np.median(uses):
        return False
    means = np.bincount(codes, y - y.mean()) / uses
    between = float(uses @ np.square(means))
    cubic = Screen([powers(column, 3)], len(y)).residuals(y)
    jumps = np.bincount(codes, cubic) / np.sqrt(uses)
    within = squares(cubic) - squares(jumps)
    return bool(
        squares(jumps) > between / 2
        and jumps[1:] @ jumps[:-1] < _MOST_CODE_AGREEMENT * squares(jumps)
        and f_test(squares(cubic), within, count - 4, len(y) - count) < _CODES_LEVEL
    )


def _repeated_dates(inputs: list[Profile]) -> dict[str, str]:
    """Columns of a date's year, month or day."""
    reasons = {}
    for date in (p for p in inputs if p.kind == "date"):
        days = EPOCH + np.floor(date.values).astype("m8[D]")
        years = days.astype("M8[Y]")
        months = days.astype("M8[M]")
        parts = [
            each.astype(np.int64) for each in (years, months - years, days - years, days - months)
        ]
        for p in inputs:
            if p.is_whole and any(np.ptp(p.values - part) == 0 for part in parts):
                reasons[p.name] = f"is a part of {date.name}"
    return reasons


def _without(roles: Roles, reasons: dict[str, str]) -> Roles:
    inputs = [p for p in roles.inputs if p.name not in reasons]
    return roles._replace(inputs=inputs, reasons=roles.reasons | reasons)


def _unrestated(roles: Roles) -> Roles:
    """Where nothing else explains the target, the exact relation is what the table is about."""
    reasons, is_sure = restatements(roles.target, roles.inputs)
    if not reasons:
        return roles
    rest = _without(roles, reasons)
    y = roles.target.values
    explains = Screen.of(_affordable(rest).inputs, len(y)).p_value(y) < _EXPLAINS
    return rest if explains or (is_sure and rest.inputs) else roles


def _affordable(roles: Roles) -> Roles:
    """Without dependent inputs, and with half of the rows left as degrees of freedom."""
    y = roles.target.values
    most = most_columns(len(y), 1 / 2)
    if sum(p.distinct - 1 if p.is_category else 1 for p in roles.inputs) > most:
        chosen = strongest(roles.inputs, y, most)
        why = f"adds too little for a fit to {len(y):,} rows"
        return _without(roles, {p.name: why for p in roles.inputs if p not in chosen})
    kept = Screen.of(roles.inputs, len(y)).kept
    why = "adds nothing that the others leave open"
    return _without(
        roles, {p.name: why for p, keep in zip(roles.inputs, kept, strict=True) if not keep}
    )
