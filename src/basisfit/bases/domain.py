"""The range or the period over which a basis places its functions."""

import re

import numpy as np

from basisfit.bases.basis import Survey
from basisfit.checks import positive_number
from basisfit.errors import BasisfitError, listing
from basisfit.numerics import Array

Domain = tuple[float, float]

_DAYS = {
    "y": 365.25,
    "mo": 365.25 / 12,
    "w": 7,
    "d": 1,
    "h": 1 / 24,
    "min": 1 / 1440,
    "s": 1 / 86400,
}


def finite_numbers(name: str, values: object) -> Array:
    try:
        numbers = np.asarray(values)
    except ValueError:
        numbers = np.empty(0)
    if numbers.dtype.kind not in "fiu" or not numbers.size or not np.isfinite(numbers).all():
        raise BasisfitError(f"{name} is {values!r}; give finite numbers.")
    return numbers.astype(np.float64)


def checked_domain(domain: object, name: str = "domain") -> Domain | None:
    if domain is None:
        return None
    ends = finite_numbers(name, domain)
    if ends.shape != (2,) or not ends[0] < ends[1]:
        raise BasisfitError(f"{name} is {domain!r}; give (low, high) with low below high.")
    return float(ends[0]), float(ends[1])


def domain_of(name: str, given: Domain | None, survey: Survey) -> Domain:
    low, high = given or survey.range(name)
    if low == high:
        raise BasisfitError(
            f"{name!r} is {low} in every row, so there is no range to spread functions over. "
            "Leave it out, or give domain=(low, high)."
        )
    return low, high


def checked_period(period: object) -> float:
    """Text such as "1y" becomes days."""
    if isinstance(period, str):
        match = re.fullmatch(rf"([0-9]*\.?[0-9]+) ?({'|'.join(_DAYS)})", period)
        if match is None:
            raise BasisfitError(
                f"period is {period!r}; give a number, with one of {listing(_DAYS)} for dates."
            )
        period = float(match[1]) * _DAYS[match[2]]
    return positive_number("period", period)
