"""The smooths that need a picture of their own: cycles, and coefficients that vary."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes

from basisfit.bases.base import Term
from basisfit.bases.cyclic import Cyclic
from basisfit.present.plot.marks import draw_band, draw_mean
from basisfit.present.plot.scale import Scale
from basisfit.present.plot.style import GREY, letter
from basisfit.present.plot.view import View

_FOLDED_FROM = 1.5  # Periods in the data's range.
_GRID_SIZE = 301


class Cycle(NamedTuple):
    """An input that is drawn over one period."""

    name: str
    period: float
    repeats: float

    def folded(self, view: View, scale: Scale) -> tuple[View, Scale]:
        """Dates are shown in the first period, and numbers from 0."""
        start = 0.0 if scale.origin is None else np.floor(scale.low)
        name = f"{scale.name} modulo {self.period:g}" if scale.origin is None else scale.name
        x = view.x.copy()
        x[:, scale.index] = start + (x[:, scale.index] - start) % self.period
        return view.moved(x), replace(scale, name=name, low=start, high=start + self.period)


def cycle_of(view: View, term: Term) -> Cycle | None:
    """That of a cyclic smooth whose rows span several periods."""
    model = view.model
    for (feature, used), variables in zip(model.features, model.feature_variables, strict=True):
        if isinstance(feature, Cyclic) and any(v in variables for v in term.columns[0]):
            scale = view.scale(used[0])
            if (repeats := (scale.high - scale.low) / feature.period) > _FOLDED_FROM:
                return Cycle(model.inputs[used[0]], feature.period, repeats)
    return None


def multiplier_of(view: View, term: Term) -> int | None:
    """The input z of s(x, by=z)."""
    inputs = [v for v in term.columns[0] if v < len(view.model.inputs)]
    is_varying = view.model.is_smooth(term) and len(term.inputs) == 2 == len(term.columns[0])
    alike = all(column[0] in inputs for column in term.columns)
    return inputs[0] if is_varying and len(inputs) == 1 and alike else None


def draw_coefficient(ax: Axes, view: View, along: Scale, by: Scale, level: float | None) -> None:
    """The change in the prediction for each unit of `by`, across its range."""
    grid = along.grid(_GRID_SIZE)
    low, high = (view.varied([along, by], grid, np.full(len(grid), z)) for z in (by.low, by.high))
    change, margin = view.difference(high, low, level or 0.95)
    width = by.high - by.low
    ax.axhline(0, color=GREY, linewidth=0.8)
    draw_mean(ax, along, grid, change / width)
    if level is not None:
        draw_band(ax, along, grid, ((change - margin) / width, (change + margin) / width))
    letter(ax, y=f"coefficient of {by.name}")
