"""A formula's arithmetic along one variable, with every other column held at a given value."""

from collections.abc import Mapping
from math import ceil, floor

import numpy as np

from basisfit.errors import BasisfitError
from basisfit.formula.arithmetic import columns_in, evaluate
from basisfit.formula.calculus import corners, jet_of, reads
from basisfit.formula.reader import FormulaReader
from basisfit.formula.readings import as_text, calendar_part, is_calendar, readings_in
from basisfit.formula.syntax import Node
from basisfit.numerics import Array
from basisfit.numerics.taylor import Jet

_HOURS = 24
_MILLISECONDS = 864e5
_MOST_DAYS = 1e8
_MOST_STEPS = 500_000


class VariablePath:
    """The variable is a column, or a part of a date such as hour(t)."""

    def __init__(self, reader: FormulaReader, name: str) -> None:
        self._reader = reader
        self._name = name
        self.has_offset = bool(reader.offset)
        readings = readings_in(*reader.mean_nodes)
        readings.pop(name, None)
        self._following = {key: each for key, each in readings.items() if reads(each, name)}
        self._held = {key: each for key, each in readings.items() if key not in self._following}
        self._values: dict[str, Array] = {}
        for reading in self._following.values():
            self._check_follows(reading)

    def _check_follows(self, reading: Node) -> None:
        if not is_calendar(reading):
            raise BasisfitError(
                f"{self._name!r} is a category too, so the curve has no values between its levels."
            )
        if self._reader.kinds[self._name].zoned:
            raise BasisfitError(
                f"{reading} follows the local clock, which the fit does not know between its rows. "
                f'Vary wrt="{reading}", or fit to local times without a zone.'
            )

    @property
    def needed(self) -> list[str]:
        """The columns that must be given."""
        held = self._held.values()
        return list(dict.fromkeys(column.text for each in held for column in columns_in(each)))

    def hold(self, given: Mapping[str, object]) -> Array:
        """Returns the values that were read."""
        values = self._reader.evaluated([*map(as_text, self._held.values())], given)
        self._values = dict(zip(self._held, values, strict=True))
        return values

    def _columns(self, x: Array) -> dict[str, Array]:
        columns = self._values | {self._name: x}
        if self._following:
            days = np.where(np.abs(x) < _MOST_DAYS, x, np.nan)
            clock = self._reader.day_zero() + np.round(days * _MILLISECONDS).astype("m8[ms]")
            columns |= {key: calendar_part(n.text, clock) for key, n in self._following.items()}
        return columns

    def values(self, node: Node, x: Array) -> Array:
        return evaluate(node, self._columns(x), None)

    def jet(self, node: Node, x: Array, order: int) -> Jet:
        return jet_of(node, self._columns(x), self._name, order)

    def offset(self, x: Array, order: int) -> Array | float:
        """Or its derivative; 0 where the formula has none."""
        if not self.has_offset:
            return 0.0
        (node,) = self._reader.offset_nodes
        return self.jet(node, x, order)[-1] if order else self.values(node, x)

    def corners(self, low: float, high: float) -> list[float]:
        """Where the arithmetic jumps or bends sharply."""
        nodes = (node for node in self._reader.mean_nodes if reads(node, self._name))
        with np.errstate(all="ignore"):
            found = [at for node in nodes for at in corners(node, self._columns, low, high)]
        if not self._following:
            return found
        daily = _HOURS if any(each.text == "hour" for each in self._following.values()) else 1
        if (high - low) * daily > _MOST_STEPS:
            raise BasisfitError("The range holds too many steps of the clock. Give a shorter one.")
        return found + [step / daily for step in range(ceil(low * daily), floor(high * daily) + 1)]
