"""Pictures that show whether to trust a fit."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from matplotlib.axes import Axes
from scipy.special import ndtri

from basisfit.inference.influence import Diagnostics, hat_covariance, influence
from basisfit.numerics import Array
from basisfit.present.plot.canvas import Canvas
from basisfit.present.plot.marks import scatter
from basisfit.present.plot.style import BLUE, GREY, RED, add_legend, letter
from basisfit.present.plot.view import View

_SHORTEST_RUN = 12
_MOST_RUNS = 12


def _rows(view: View) -> Diagnostics:
    view.need_rows("A diagnostic plot")
    solution = view.solution
    known = view.solution.known_variance
    noise = view.fit.noise
    hat = hat_covariance(solution, noise)
    leverage = view.own(hat.variances(view.summary.design.columns(view.x)))
    own = replace(
        solution,
        rss=view.own(solution.rss),
        dof=view.own(solution.dof),
        known_variance=known if known is None else view.own(known),
    )
    found = influence(own, view.residuals[:, None], leverage[:, None], view.precisions, noise)
    return Diagnostics(*map(view.own, found))


def _trust(view: View, rows: Diagnostics) -> Array:
    """The weights by which a robust loss sets outliers aside."""
    return rows.weight if view.fit.internals.m_loss else np.ones(len(rows.weight))


def _trend(ax: Axes, x: Array, y: Array, weights: Array) -> None:
    """Means of runs of neighbours."""
    order = np.argsort(x)
    count = min(max(len(x) // _SHORTEST_RUN, 1), _MOST_RUNS)
    runs = np.array_split(order[np.isfinite(y[order])], count)
    if len(runs) > 2 and len(runs[-1]):
        centres = [x[run].mean() for run in runs]
        means = [y[run] @ weights[run] / weights[run].sum() for run in runs]
        ax.plot(centres, means, color=RED, label="local mean")
        add_legend(ax)


def _fitted(ax: Axes, view: View, rows: Diagnostics) -> None:
    fitted = view.mean(view.x)
    residuals, name = view.even_residuals()
    scatter(ax, fitted, residuals)
    ax.axhline(0.0, color=BLUE)
    _trend(ax, fitted, residuals, _trust(view, rows))
    letter(ax, x=f"fitted {view.name}", y=name, title="Residuals: a flat cloud is good")


def _quantiles(ax: Axes, view: View, rows: Diagnostics) -> None:
    values = np.sort(rows.studentized[np.isfinite(rows.studentized)])
    scatter(ax, ndtri((np.arange(len(values)) + 0.5) / max(len(values), 1)), values)
    loss = view.fit.internals.quantile
    ax.axline((ndtri(loss.q) if loss else 0, 0), slope=1, color=BLUE)
    letter(ax, x="normal quantile", y="studentised residual", title="Normal noise follows the line")


def _scale(ax: Axes, view: View, rows: Diagnostics) -> None:
    fitted = view.mean(view.x)
    sizes = np.sqrt(np.abs(rows.studentized))
    scatter(ax, fitted, sizes)
    _trend(ax, fitted, sizes, _trust(view, rows))
    ax.set_ylim(bottom=0)
    letter(ax, x=f"fitted {view.name}", y="√|studentised residual|", title="Even noise stays level")


def _leverage(ax: Axes, view: View, rows: Diagnostics) -> None:
    edf = float(view.own(view.fit.edf))
    # Cook's distance is a function of leverage and the internally studentised residual.
    standard = np.sign(view.residuals) * np.sqrt(
        rows.cooks_distance * edf * (1 - rows.leverage) / rows.leverage
    )
    scatter(ax, rows.leverage, standard)
    ax.axhline(0.0, color=BLUE)
    ax.set_xlim(left=0)
    reach = 1.15 * max(np.abs(ax.get_ylim()))
    right = min(ax.get_xlim()[1], 1.0)
    leverage = np.linspace(right / 500, right, 200)
    for distance, colour in ((0.5, GREY), (1, RED)):
        edge = np.sqrt(distance * edf * (1 - leverage) / leverage)
        if edge[-1] < reach:
            upper, _lower = ax.plot(leverage, edge, leverage, -edge, color=colour, dashes=(4, 2))
            upper.set_label(f"Cook's distance {distance}")
    ax.set_ylim(-reach, reach)
    add_legend(ax)
    largest = np.nan_to_num(rows.cooks_distance).max()
    name = "standardised residual" + " times weight" * bool(view.fit.internals.m_loss)
    letter(ax, x="leverage", y=name, title=f"Largest Cook's distance: {largest:.2g}")


def _drawing(*panels: Callable[[Axes, View, Diagnostics], None]) -> Callable[[View, Canvas], None]:
    def draw(view: View, canvas: Canvas) -> None:
        rows = _rows(view)
        for panel, ax in zip(panels, canvas.axes(len(panels)), strict=True):
            panel(ax, view, rows)

    return draw


DIAGNOSTIC_KINDS = {
    "diagnostics": _drawing(_fitted, _quantiles, _scale, _leverage),
    "fitted": _drawing(_fitted),
    "qq": _drawing(_quantiles),
    "scale": _drawing(_scale),
    "leverage": _drawing(_leverage),
}
