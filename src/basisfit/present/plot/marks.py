"""The marks that several pictures share."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from basisfit.errors import BasisfitError
from basisfit.io.memory.arrays import numbers
from basisfit.numerics import Array
from basisfit.present.options import Truth
from basisfit.present.plot.scale import Scale
from basisfit.present.plot.style import BLUE, GREEN, INK, letter
from basisfit.present.plot.view import View

_MOST_ERROR_BARS = 200


def scatter(ax: Axes, x: Array, y: Array, **style: Any) -> None:
    """Smaller and fainter as the points grow many."""
    crowding = max(len(y) / 40, 1.0)
    usual: dict[str, Any] = {
        "s": max(22 / crowding**0.4, 4),
        "alpha": max(0.85 / crowding**0.3, 0.25),
    }
    usual.update(color=INK, linewidths=0, zorder=2)
    if len(y):
        ax.scatter(x, y, **usual | style)


def rows_label(view: View) -> str:
    return "data" if len(view.y) >= view.total else f"{len(view.y):,} of {view.total:,} rows"


def draw_data(ax: Axes, view: View, scale: Scale) -> None:
    x = scale.jittered(view.x[:, scale.index])
    scatter(ax, x, view.y, label=rows_label(view))
    if view.fit.chi2 is not None and view.weights is not None and len(x) <= _MOST_ERROR_BARS:
        ax.errorbar(x, view.y, view.weights**-0.5, fmt="none", ecolor=INK, elinewidth=0.7)
    scale.label(ax)
    letter(ax, y=view.name)


def draw_mean(ax: Axes, scale: Scale, grid: Array, mean: Array, **style: Any) -> None:
    shape: dict[str, Any] = (
        {"marker": "o", "markersize": 4.5, "linestyle": "none"}
        if scale.levels
        else {"linewidth": 1.8}
    )
    shape.update(color=BLUE, zorder=3)
    ax.plot(scale.shown(grid), mean, **shape | style)


def draw_band(
    ax: Axes,
    scale: Scale,
    grid: Array,
    ends: tuple[Array, Array],
    *,
    wide: bool = False,
    **style: Any,
) -> None:
    """Bars for a category. A `wide` one, for new observations, is fainter."""
    if not np.isfinite(ends).any():
        return
    limits = (scale.shown(grid), *ends)
    style = {"color": BLUE} | style
    if scale.levels:
        ax.vlines(*limits, linewidth=8 if wide else 2.2, alpha=0.2 if wide else 1.0, **style)
    else:
        ax.fill_between(*limits, linewidth=0, alpha=0.12 if wide else 0.28, **style)


def draw_truth(ax: Axes, view: View, scale: Scale, grid: Array, truth: Truth) -> None:
    if not callable(truth):
        raise BasisfitError(f"truth is {truth!r}; give a function of the input, such as np.sin.")
    values = numbers(truth(scale.shown(grid)), "The result of truth")
    if values.shape not in ((), grid.shape, (len(grid), 1), (len(grid), len(view.fit.targets))):
        raise BasisfitError(
            f"truth gave shape {values.shape} for {len(grid):,} points; return one value for each."
        )
    values = view.own(values) if values.ndim == 2 else np.broadcast_to(values, grid.shape)
    draw_mean(ax, scale, grid, values, color=GREEN, dashes=(4, 2), zorder=2.5, label="truth")


def keep_in_sight(ax: Axes, values: Array) -> None:
    """Crop a wild curve or band that would flatten these values to a line."""
    if len(values) > 2 and (room := np.ptp(values)) > 0:
        low, high = ax.get_ylim()
        if high - low > 4 * room:
            ax.set_ylim(max(low, values.min() - room / 2), min(high, values.max() + room / 2))
