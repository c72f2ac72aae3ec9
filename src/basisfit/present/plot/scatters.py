"""Pictures that need no input on an axis, and so suit a model of any size."""

import numpy as np

from basisfit.present.plot.canvas import Canvas
from basisfit.present.plot.caption import model_name
from basisfit.present.plot.marks import draw_band, draw_mean, rows_label, scatter
from basisfit.present.plot.scale import Scale
from basisfit.present.plot.style import BLUE, add_legend, letter
from basisfit.present.plot.view import View


def draw_observed(view: View, canvas: Canvas) -> None:
    view.need_rows("Observed against fitted")
    ax = canvas.single()
    fitted = view.mean(view.x)
    scatter(ax, fitted, view.y, label=rows_label(view))
    ends = [fitted.min(), fitted.max()]
    ax.plot(ends, ends, color=BLUE, label="observed = fitted")
    letter(ax, x=f"fitted {view.name}", y=f"observed {view.name}", title=model_name(view))
    add_legend(ax, loc="upper left")


def draw_residuals_by_fitted(view: View, canvas: Canvas) -> None:
    ax = canvas.single()
    residuals, name = view.even_residuals()
    scatter(ax, view.mean(view.x), residuals)
    ax.axhline(0.0, color=BLUE)
    letter(ax, x=f"fitted {view.name}", y=name, title=model_name(view))


def draw_constant(view: View, canvas: Canvas, level: float | None) -> None:
    """A model with no terms, against the order of the rows."""
    ax = canvas.single()
    scale = Scale(0, "row, in order", 0, max(len(view.y) - 1, 1))
    ends = scale.grid(2)
    x = np.tile(view.typical, (2, 1))
    scatter(ax, np.arange(len(view.y)), view.y, label=rows_label(view))
    draw_mean(ax, scale, ends, view.mean(x), label="fit")
    if level is not None:
        band = view.estimate(x, level)
        draw_band(ax, scale, ends, band.of_mean)
        draw_band(ax, scale, ends, band.of_new_rows, wide=True)
    letter(ax, x=scale.name, y=view.name, title=f"{view.name} = {view.coef[0]:.6g}")
    add_legend(ax)
