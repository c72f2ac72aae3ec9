"""Checks of the scalar arguments that users pass."""

import math
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

from basisfit.errors import BasisfitError, listing

AUTO = "auto"


def whole_number(name: str, value: Any, least: int, most: float = math.inf) -> int:
    if (
        isinstance(value, bool)
        or not isinstance(value, int | Integral)
        or not least <= int(value) <= most
    ):
        bounds = f"from {least} to {most:,}" if most < math.inf else f"of at least {least}"
        raise BasisfitError(f"{name} is {value!r}; give a whole number {bounds}.")
    return int(value)


def size_or_auto(name: str, value: Any, least: int, most: int) -> Any:
    return (
        AUTO if isinstance(value, str) and value == AUTO else whole_number(name, value, least, most)
    )


def positive_number(name: str, value: Any, *, or_zero: bool = False) -> float:
    is_real = isinstance(value, Real) and not isinstance(value, bool)
    number = (
        float(value)
        if is_real and not (isinstance(value, int) and abs(value) > 1e308)
        else math.nan
    )
    if not (0 < number < math.inf or (or_zero and number == 0)):
        bound = "of 0 or more" if or_zero else "above 0"
        raise BasisfitError(f"{name} is {value!r}; give a finite number {bound}.")
    return number


def confidence_level(value: Any) -> float:
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise BasisfitError(f"level is {value!r}; give a number between 0 and 1, such as 0.95.")
    return float(value)


def one_of(name: str, value: Any, choices: Sequence[object]) -> None:
    if not isinstance(value, str | int) or value not in choices:
        raise BasisfitError(f"{name} is {value!r}; give one of {listing(choices)}.")


def flag(name: str, value: Any) -> bool:
    if value is not True and value is not False and str(value) not in ("True", "False"):
        raise BasisfitError(f"{name} is {value!r}; give True or False.")
    return str(value) == "True"
