"""The one column that a calibration runs along, which a formula may transform or read as dates."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from basisfit.bases.domain import checked_domain
from basisfit.errors import BasisfitError, listing
from basisfit.numerics import Array

_MAGNITUDES = np.geomspace(1e-30, 1e30, 20_001)
_DAY = np.timedelta64(1, "D").astype("timedelta64[us]")
_MOST_DAYS = 1e8  # About as many as a count of microseconds can hold.


def days_since(origin: str, dates: ArrayLike, what: str) -> Array:
    """The user's dates as a model reads them. `what` names the argument in a refusal."""
    try:
        return (np.array(dates, "datetime64[us]", ndmin=1) - np.datetime64(origin)) / _DAY
    except (TypeError, ValueError):
        raise BasisfitError(f'{what} is {dates!r}; give dates such as "2024-03-01".') from None


def dates_after(origin: str, days: Array) -> Array:
    """The inverse of `days_since`. NaT stands for NaN, and for an unbounded limit too."""
    usable = np.abs(days) < _MOST_DAYS
    steps = np.round(np.where(usable, days, 0.0) * _DAY.astype(float)).astype(_DAY.dtype)
    return np.where(usable, np.datetime64(origin) + steps, np.datetime64("NaT", "us"))


class Axis(NamedTuple):
    name: str
    inputs: Callable[[Array], Array]  # The model's inputs at each x; NaN where undefined.
    extent: tuple[float, float] | None  # Of the data, if it can be told.
    origin: str | None = None

    def read(self, within: ArrayLike | None) -> tuple[float, float] | None:
        if self.origin and within is not None:
            within = days_since(self.origin, within, "within")
        return checked_domain(within, "within")

    def shown(self, x: Array) -> Array:
        return dates_after(self.origin, x) if self.origin else x


def axis_of(reader: Any, ranges: Array) -> Axis:
    if reader.formula is None:
        _check_one(reader.labels.inputs, [])
        return Axis(reader.labels.inputs[0], lambda x: x[:, None], (ranges[0, 0], ranges[1, 0]))
    from basisfit.formula import arithmetic

    nodes = reader.input_nodes
    names = list(
        dict.fromkeys(column.text for node in nodes for column in arithmetic.columns_in(node))
    )
    _check_one(names, reader.levels)

    def inputs(x: Array) -> Array:
        return np.column_stack([arithmetic.evaluate(node, {names[0]: x}, None) for node in nodes])

    plain = [i for i, node in enumerate(nodes) if node.kind == "name"]
    extent = (
        (ranges[0, plain[0]], ranges[1, plain[0]])
        if plain
        else _untransformed(inputs, ranges[:, 0])
    )
    return Axis(
        names[0], inputs, extent, reader.origin if reader.kinds[names[0]].name == "date" else None
    )


def _check_one(names: Any, categories: Any) -> None:
    if len(names) != 1 or categories:
        raise BasisfitError(
            "A reading can be inverted for one numeric input, "
            f"and this fit has {listing(names) or 'none'}. Fit that input alone."
        )


def _untransformed(inputs: Callable[[Array], Array], ends: Array) -> tuple[float, float] | None:
    """The x at which the first input has its least and greatest values, if there is just one of each."""
    from scipy.optimize import brentq

    x = np.concatenate([-_MAGNITUDES[::-1], [0.0], _MAGNITUDES])
    found = []
    values = inputs(x)[:, 0]
    for end in ends:
        signs = np.sign(values - end)
        cells = np.flatnonzero((signs[:-1] * signs[1:] < 0) & (x[:-1] * x[1:] > 0))
        roots = [
            brentq(
                lambda at, end=end: inputs(np.array([at]))[0, 0] - end, x[i], x[i + 1], xtol=1e-300
            )
            for i in cells[:2]
        ]
        found += roots + x[signs == 0][:2].tolist()
    return (min(found), max(found)) if len(found) == 2 else None
