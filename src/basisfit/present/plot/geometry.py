"""Least squares as an orthogonal projection, in the space with one axis for each row."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, FigureBase

from basisfit.errors import BasisfitError
from basisfit.inference.statistics import Statistics
from basisfit.numerics import Array
from basisfit.numerics.linalg import nonzero, norms
from basisfit.present.options import Key
from basisfit.present.plot.canvas import Canvas, Panels
from basisfit.present.plot.style import (
    BLUE,
    GREY,
    INK,
    PALETTE,
    RED,
    add_legend,
    legend_label,
    letter,
)
from basisfit.present.plot.view import View

_DEPTH = np.array([0.45, 0.35])  # Where a unit step into the page is drawn.
_COLUMN_COLOURS = PALETTE[2:6]


def projection(
    fit: Statistics,
    *,
    target: Key | None = None,
    ax: Panels | None = None,
    fig: FigureBase | None = None,
) -> Figure:
    """Draw the targets, their projection onto the span of the columns, and the residual.

    Those three lie in the page, to scale. The first few columns are shown by direction alone;
    beyond two columns the span has more dimensions than a plane, and they are shadows on it.

    Parameters
    ----------
    fit : Fit
        A fit without a penalty or a prior.
    target : str or int, optional
        Which of several targets, by name or by position from 0.
    ax : Axes or sequence of Axes, optional
        Where to draw: one for each panel.
    fig : Figure or SubFigure, optional
        A figure to add the panels to. Without `ax` or `fig`, a new one is made.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> bf.plot.projection(bf.fit([1, 2, 3], [1, 4, 3])).savefig("projection.png")
    """
    view = View(fit, target)
    canvas = Canvas(ax, fig)
    if view.own(view.solution.penalty):
        raise BasisfitError(
            "A penalised fit is no orthogonal projection. Fit without a penalty or a prior."
        )
    length, directions = _in_the_plane(view)
    height = float(np.sqrt(view.own(view.solution.rss)))
    size = max(length, height) or 1.0
    panel = canvas.single()
    left = min(directions[:, 0].min() * 0.6, 0.0) - 0.2
    corners = np.array([[left, -0.65], [1.25, -0.65], [1.25, 0.65], [left, 0.65]])
    plane = _on_page(size * corners).T
    panel.fill(*plane, color=GREY, alpha=0.2, linewidth=0, label="span of the columns")
    tips = _on_page(0.6 * size * directions)
    for name, tip, tint in zip(view.model.names, tips, _COLUMN_COLOURS, strict=False):
        _arrow(panel, tip, tint, legend_label(f"column {name}"))
    _arrow(panel, np.array([length, height]), INK, legend_label(f"targets {view.name}"))
    _arrow(panel, np.array([length, 0.0]), BLUE, "fitted values")
    panel.plot([length, length], [0.0, height], color=RED, dashes=(4, 2), label="residuals")
    side = min(0.05 * size, height / 2, length / 2)
    panel.plot([length - side, length - side, length], [0, side, side], color=RED, linewidth=0.8)
    panel.set_aspect("equal")
    panel.set_axis_off()
    letter(panel, title="The residuals are at right angles to every column")
    add_legend(panel, loc="upper center", bbox_to_anchor=(0.5, 0.0), ncols=3)
    return canvas.figure


def _in_the_plane(view: View) -> tuple[float, Array]:
    """The fitted vector's length, and the first columns' directions along it and across it.

    The summary's factor has the same lengths and angles as the columns on all the rows.
    """
    factor = view.summary.reduced.factor
    fitted = factor @ view.own(view.solution.working) + factor[:, 0] * view.own(view.summary.offset)
    columns = factor @ view.solution.to_working()[:, : len(_COLUMN_COLOURS)]
    columns = columns / nonzero(norms(columns, 0))
    length = float(np.linalg.norm(fitted))
    forward = fitted / length if length else columns[:, 0]
    along = forward @ columns
    _, sizes, across = np.linalg.svd(columns - np.outer(forward, along), full_matrices=False)
    return length, np.column_stack([along, sizes[0] * across[0]])


def _on_page(points: Array) -> Array:
    return points[:, :1] * [1.0, 0.0] + points[:, 1:] * _DEPTH


def _arrow(ax: Axes, tip: Array, colour: str, label: str) -> None:
    # The line sets the limits and enters the legend, which an annotation does not.
    ax.plot([0.0, tip[0]], [0.0, tip[1]], color=colour, linewidth=1.2, label=label)
    head = {"arrowstyle": "-|>", "color": colour, "lw": 1.8, "shrinkA": 0, "shrinkB": 0}
    ax.annotate("", (tip[0], tip[1]), (0.0, 0.0), arrowprops=head | {"mutation_scale": 16})
