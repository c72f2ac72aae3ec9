"""The cost in weight space, beside the curves that chosen weights give in data space."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from basisfit.errors import BasisfitError
from basisfit.inference.objective import Objective
from basisfit.numerics import Array
from basisfit.present.options import (
    Key,
)
from basisfit.present.plot.canvas import Canvas
from basisfit.present.plot.marks import draw_data, draw_mean
from basisfit.present.plot.plane import checked_pair, checked_points, label_plane, rings
from basisfit.present.plot.style import GREY, colour, letter
from basisfit.present.plot.view import View

_CONTOURS = 6
_DEPENDENT = 1 - 1e-14  # The squared correlation at which two columns count as one.
_NOTE: dict[str, Any] = {
    "ha": "center",
    "size": "small",
    "bbox": {"color": "white", "alpha": 0.8, "pad": 0.5},
}


def draw_cost(
    view: View, canvas: Canvas, *, coef: ArrayLike | None = None, pair: Sequence[Key] = (0, 1)
) -> None:
    """`coef` lists values for the two coefficients in `pair`. Any others stay as fitted."""
    scale = view.curve_scale("A picture of the cost")
    columns = checked_pair(view, pair)
    best = view.coef[columns]
    points = np.vstack([best, *([] if coef is None else checked_points("coef", coef))])
    least, triangle = _quadratic(view, columns)
    rises = np.square((points - best) @ triangle).sum(axis=1) / 2
    reach = 1.1 * np.sqrt(2 * (rises.max() or 4 * least or 1.0))
    weights, data = canvas.axes(2)
    across, up, rise = rings(best, np.linalg.inv(triangle.T), 1.01 * reach)
    levels = least + np.square(np.linspace(0, reach, _CONTOURS + 1)[1:]) / 2
    weights.contour(across, up, least + rise, np.unique(levels), colors=GREY, linewidths=0.9)
    grid = view.grid(scale)
    mean = view.mean(grid[:, None])
    functions = view.raw_columns(grid[:, None])[:, columns]
    draw_data(data, view, scale)
    for number, (point, cost) in enumerate(zip(points, least + rises, strict=True)):
        tint = colour(number)
        weights.plot(*point, "o" if number else "*", color=tint, markersize=9)
        weights.annotate(f"{cost:.3g}", point, (0, 8), textcoords="offset points", **_NOTE)
        draw_mean(data, scale, grid, mean + functions @ (point - best), color=tint)
    weights.use_sticky_edges = False
    label_plane(weights, view, columns, "Weight space: the cost, least at the star")
    letter(data, title="Data space")


def _quadratic(view: View, columns: list[int]) -> tuple[float, Array]:
    """The cost is exactly least + |step @ triangle|² / 2, a step away from the fit."""
    view.fit.internals.refuse_other_objectives()
    solution = view.solution
    sizes = np.maximum(np.abs(view.coef[columns]), 1.0)
    moved = np.stack([solution.coef] * 2)
    moved[[0, 1], columns, view.target] += sizes
    at_fit = Objective(solution, solution.coef, False)
    gradients = Objective(solution, moved, False).gradient() - at_fit.gradient()
    curvature = gradients[:, columns, view.target] / sizes[:, None]
    independent = curvature[0, 1] * curvature[1, 0] < _DEPENDENT * curvature.diagonal().prod()
    if not (independent and np.isfinite(curvature).all()):
        raise BasisfitError(
            "The cost has no closed contours in these two weights: their columns are dependent, "
            "or the penalty is infinite. Give another pair=."
        )
    return float(view.own(at_fit.rss() + at_fit.penalty()) / 2), np.linalg.cholesky(curvature)
