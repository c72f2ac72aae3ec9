"""The default picture: on one input, the data with the curve and its bands."""

from dataclasses import replace

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from basisfit.checks import confidence_level, flag
from basisfit.errors import BasisfitError, counted
from basisfit.numerics import Array
from basisfit.present.options import Truth
from basisfit.present.plot.canvas import Canvas
from basisfit.present.plot.caption import caption
from basisfit.present.plot.marks import draw_band, draw_data, draw_mean, draw_truth, keep_in_sight
from basisfit.present.plot.scale import Scale
from basisfit.present.plot.smooths import cycle_of
from basisfit.present.plot.style import RED, add_legend, letter
from basisfit.present.plot.terms import draw_terms
from basisfit.present.plot.view import View

_MOST_PERIODS = 50  # More would run together.
_NO_SEED = object()  # Stands for an option left out, since None asks for fresh draws.


def draw_fit(
    view: View,
    canvas: Canvas,
    *,
    level: float | None = None,
    bands: bool = True,
    equation: bool | None = None,
    truth: Truth | None = None,
    samples: int = 0,
    seed: object = _NO_SEED,
    domain: ArrayLike | None = None,
) -> None:
    bands = flag("bands", bands)
    if level is not None and not bands:
        raise BasisfitError("level is for the bands, and bands=False draws none. Leave one out.")
    if seed is not _NO_SEED and not samples:
        raise BasisfitError("seed is for sampled curves. Add samples=5, or leave it out.")
    level = confidence_level(0.95 if level is None else level)
    seed = 0 if seed is _NO_SEED else seed
    if len(view.model.inputs) != 1:
        if equation or truth is not None or samples or domain is not None:
            raise BasisfitError(
                "equation, truth, samples and domain apply to one input, and this fit has "
                f"{counted(len(view.model.inputs), 'input')}. Leave them out."
            )
        draw_terms(view, canvas, level=level if bands else None)
        return
    cycles = filter(None, (cycle_of(view, term) for term in view.model.terms))
    is_plain = not (equation or samples or canvas.given) and truth is None and domain is None
    if is_plain and any(cycle.repeats > _MOST_PERIODS for cycle in cycles):
        draw_terms(view, canvas, level=level if bands else None)
        return
    scale = view.scale(0)
    if view.solution.constraints is not None:  # Fixed points may lie beyond the rows.
        low, high = view.solution.constraints.extent[:, 0]
        scale = replace(scale, low=min(scale.low, low), high=max(scale.high, high))
    scale = scale.over(domain)
    ax = canvas.single()
    grid = view.grid(scale)
    mean, of_mean, of_new_rows = view.estimate(grid[:, None], level)
    draw_data(ax, view, scale)
    draw_mean(ax, scale, grid, mean, label="fit")
    if bands:
        share = f"{100 * level:g}%"
        loss = view.fit.internals.quantile
        curve = "mean" if loss is None else f"{loss.q} quantile"
        draw_band(ax, scale, grid, of_mean, label=f"{share} for the {curve}")
        draw_band(ax, scale, grid, of_new_rows, wide=True, label=f"{share} for new data")
    if (held := view.solution.constraints) and len(held.points):
        style = {"marker": "D", "markersize": 6, "linestyle": "none", "color": RED, "zorder": 4}
        draw_mean(ax, scale, held.points[:, 0], held.heights, label="fixed", **style)
    if truth is not None:
        draw_truth(ax, view, scale, grid, truth)
    if samples:
        draw_samples(ax, scale, grid, view.sampled_curves(grid[:, None], samples, seed))
    if domain is None:
        keep_in_sight(ax, np.append(view.y, view.y - view.residuals))
    elif not scale.levels:
        ax.set_xlim(*scale.shown(grid[[0, -1]]))
    letter(ax, title=caption(view) if equation is None or flag("equation", equation) else None)
    add_legend(ax)


def draw_samples(ax: Axes, scale: Scale, grid: Array, curves: Array) -> None:
    for number, curve in enumerate(curves.T):
        label = None if number else "sampled curves"
        draw_mean(ax, scale, grid, curve, color=RED, linewidth=0.8, zorder=1.5, label=label)
