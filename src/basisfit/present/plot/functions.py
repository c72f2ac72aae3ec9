"""The basis functions, as they are and as the fit weights them."""

from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from basisfit.numerics import Array
from basisfit.present.plot.canvas import Canvas
from basisfit.present.plot.caption import model_name
from basisfit.present.plot.marks import draw_data, draw_mean
from basisfit.present.plot.style import GREY, INK, PALETTE, add_legend, legend_label, letter
from basisfit.present.plot.view import View

_COLOURS = PALETTE[:-1]  # Black is kept for the sum.


def draw_basis(view: View, canvas: Canvas, *, domain: ArrayLike | None = None) -> None:
    scale = view.curve_scale("A picture of the basis").over(domain)
    ax = canvas.single()
    grid = view.grid(scale)
    _draw_functions(ax, view, scale.shown(grid), view.raw_columns(grid[:, None]))
    scale.label(ax)
    letter(ax, y="basis function", title=model_name(view))
    add_legend(ax)


def draw_weighted(view: View, canvas: Canvas, *, domain: ArrayLike | None = None) -> None:
    scale = view.curve_scale("A picture of the basis").over(domain)
    ax = canvas.single()
    grid = view.grid(scale)
    parts = view.raw_columns(grid[:, None]) * view.coef
    draw_data(ax, view, scale)
    _draw_functions(ax, view, scale.shown(grid), parts)
    if view.model.intercept:
        ax.plot(scale.shown(grid), parts[:, 0], color=GREY, dashes=(4, 2), label="intercept")
    draw_mean(ax, scale, grid, view.mean(grid[:, None]), color=INK, label="sum: the fit")
    letter(ax, title=model_name(view))
    add_legend(ax)


def _draw_functions(ax: Axes, view: View, x: Array, columns: Array) -> None:
    """All but the intercept. Bumps need no names, and others have them while colours last."""
    first = int(view.model.intercept)
    names = view.model.names[first:]
    named = len(names) <= len(_COLOURS) and not all(term.is_bounded for term in view.model.terms)
    for number, (name, values) in enumerate(zip(names, columns.T[first:], strict=True)):
        label = legend_label(name) if named else None
        ax.plot(x, values, color=_COLOURS[number % len(_COLOURS)], linewidth=1.1, label=label)
