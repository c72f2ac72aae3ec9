"""An input as the user knows it. To the model, dates are days and levels are their numbers."""

from dataclasses import dataclass, replace
from math import ceil
from typing import Any, Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from numpy.typing import ArrayLike

from basisfit.bases.domain import checked_domain, finite_numbers
from basisfit.formula.reader import FormulaReader
from basisfit.formula.readings import category_of
from basisfit.inference.questions.axis import dates_after, days_since
from basisfit.io.reader import Reader
from basisfit.numerics import Array
from basisfit.numerics.linalg import scattered
from basisfit.present.plot.style import letter, shortened

_MOST_TICKS = 12
_SLANTED: dict[str, Any] = {
    "rotation": 45,
    "ha": "right",
    "rotation_mode": "anchor",
    "size": "small",
}


@dataclass(frozen=True)
class Scale:
    index: int  # Among the model's inputs.
    name: str
    low: float
    high: float
    levels: tuple[str, ...] = ()
    origin: str | None = None  # Set for dates.

    @staticmethod
    def of(reader: Reader, index: int, low: float, high: float) -> "Scale":
        if low == high:
            margin = abs(low) / 100 or 0.5
            low = low - margin
            high = high + margin
        scale = Scale(index, reader.labels.inputs[index], low, high)
        if isinstance(reader, FormulaReader):
            node = reader.input_nodes[index]
            if column := category_of(node):
                return replace(scale, name=column, levels=reader.levels[column].labels)
            if node.kind == "name" and reader.kinds[node.text].name == "date":
                return replace(scale, origin=reader.origin)
        return scale

    def over(self, domain: ArrayLike | None) -> "Scale":
        ends = None if domain is None else checked_domain(self.read("domain", domain).tolist())
        return self if ends is None else replace(self, low=ends[0], high=ends[1])

    def read(self, what: str, values: ArrayLike) -> Array:
        """The user's values as the model's."""
        if self.origin is None:
            return np.atleast_1d(finite_numbers(what, values))
        return days_since(self.origin, values, what)

    def shown(self, values: Array) -> Array:
        """The model's values as the user's."""
        return values if self.origin is None else dates_after(self.origin, values)

    def jittered(self, values: Array, width: float = 0.4) -> Array:
        """Where data are drawn: the rows of one level are spread out, so that each can be seen."""
        if self.levels:
            return values + width * (scattered(len(values)) - 0.5)
        return self.shown(values)

    def grid(self, count: int) -> Array:
        if self.levels:
            return np.arange(float(len(self.levels)))
        return np.linspace(self.low, self.high, count)

    def label(self, ax: Axes, side: Literal["x", "y"] = "x") -> None:
        letter(ax, **{side: self.name})
        axis = ax.xaxis if side == "x" else ax.yaxis
        if self.origin is not None:
            locator = AutoDateLocator(minticks=3, maxticks=7)
            axis.set_major_locator(locator)
            axis.set_major_formatter(ConciseDateFormatter(locator))
        elif self.levels:
            ticks = range(0, len(self.levels), ceil(len(self.levels) / _MOST_TICKS))
            labels = [shortened(self.levels[tick], 16) for tick in ticks]
            crowded = len(labels) * max(map(len, labels)) > 30
            axis.set_ticks(ticks, labels, **(_SLANTED if crowded else {}))
            ax.set_xlim(-0.5, len(self.levels) - 0.5)
