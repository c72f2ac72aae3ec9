"""The range over which a basis places its functions."""

import numpy as np

from basisfit.bases.basis import Survey
from basisfit.errors import BasisfitError
from basisfit.numerics import Array

Domain = tuple[float, float]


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
