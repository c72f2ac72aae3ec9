"""The posterior over the weights as rows arrive."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from basisfit.checks import flag, whole_number
from basisfit.errors import BasisfitError, counted
from basisfit.inference.predictive import generator
from basisfit.inference.statistics import Statistics
from basisfit.numerics import Array
from basisfit.present.plot.canvas import Canvas
from basisfit.present.plot.comparison import listed_fits
from basisfit.present.plot.curve import draw_samples
from basisfit.present.plot.marks import draw_data
from basisfit.present.plot.plane import checked_pair, checked_points, label_plane, rings
from basisfit.present.plot.style import RED, add_legend, letter
from basisfit.present.plot.view import View

_DEVIATIONS = 3.0


def posterior(
    fits: "Statistics | Iterable[Statistics]",
    *,
    pair: Any = (0, 1),
    truth: Any = None,
    samples: int = 6,
    seed: Any = 0,
    with_prior: bool = True,
    target: Any = None,
    ax: Any = None,
    fig: Any = None,
) -> Figure:
    """For the prior and then each fit: the density of two weights, above curves drawn from it.

    The fits share a basis and have a `Prior`. `pair` picks the weights, by name or position, and
    any others are integrated out. `truth` marks their true values.
    """
    views = [View(fit, target) for fit in listed_fits(fits)]
    first, last = views[0], views[-1]
    alpha = _checked_alpha(views)
    scale, columns = last.curve_scale("A picture of the posterior"), checked_pair(last, pair)
    marks = None if truth is None else checked_points("truth", truth)
    samples, random = whole_number("samples", samples, 0), generator(seed)
    grid = last.grid(scale)
    x, start = grid[:, None], int(flag("with_prior", with_prior))
    count, canvas = start + len(views), Canvas(ax, fig)
    axes = canvas.axes(2 * count, count)
    above, below = axes[:count], axes[count:]
    with canvas, np.errstate(all="ignore"):
        if start:
            _draw_density(above[0], np.zeros(2), np.eye(2) / alpha)
            draws = random.normal(0.0, alpha**-0.5, (first.model.width, samples))
            draw_samples(below[0], scale, grid, first.raw_columns(x) @ draws)
        for view, weights, data in zip(views, above[start:], below[start:], strict=True):
            cov = view.own(np.atleast_3d(view.fit.cov))[np.ix_(columns, columns)]
            _draw_density(weights, view.coef[columns], cov)
            draw_samples(data, scale, grid, view.sampled_curves(x, samples, random))
            draw_data(data, view, scale)
    titles = ["Prior"] * start + [f"After {counted(view.fit.n, 'row')}" for view in views]
    for title, weights, data in zip(titles, above, below, strict=True):
        if marks is not None:
            weights.plot(*marks.T, "P", color=RED, mec="white", mew=0.5, ms=8, label="truth")
        label_plane(weights, last, columns, title)
        scale.label(data)
        letter(data, y=last.name)
    for row in (above, below):
        _same_limits(row)
    add_legend(above[-1])  # Each where there is most room.
    add_legend(below[0])
    return canvas.figure


def _checked_alpha(views: list[View]) -> float:
    """The first fit's prior precision."""
    for view in views:
        precisions = view.solution.precisions
        if precisions is None or np.isinf(view.own(precisions[0])):
            raise BasisfitError(
                "A picture of the posterior needs a prior with a finite alpha. "
                "Fit with prior=bf.Prior(alpha, beta)."
            )
        if view.model.names != views[0].model.names:
            raise BasisfitError("The fits have different columns. Give each the same basis.")
    return float(views[0].own(views[0].solution.precisions)[0])


def _draw_density(ax: Axes, mean: Array, cov: Array) -> None:
    """Shaded in proportion to its peak."""
    variances, directions = np.linalg.eigh(cov)
    across, up, drop = rings(mean, directions * np.sqrt(np.abs(variances)), _DEVIATIONS)
    ax.contourf(across, up, np.exp(-drop), np.linspace(0, 1, 11), cmap="Blues", vmin=-0.15)
    ax.use_sticky_edges = False


def _same_limits(axes: list[Axes]) -> None:
    limits = np.array([ax.axis() for ax in axes])
    low, high = limits.min(axis=0), limits.max(axis=0)
    for ax in axes:
        ax.axis((low[0], high[1], low[2], high[3]))
