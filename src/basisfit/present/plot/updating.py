"""The posterior over the weights as rows arrive."""

from collections.abc import Iterable, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, FigureBase
from numpy.typing import ArrayLike

from basisfit.checks import flag, whole_number
from basisfit.errors import BasisfitError, counted
from basisfit.inference.prediction.predictive import Seed, generator
from basisfit.inference.statistics import Statistics
from basisfit.numerics import Array
from basisfit.present.options import Key
from basisfit.present.plot.canvas import Canvas, Panels
from basisfit.present.plot.comparison import listed_fits
from basisfit.present.plot.curve import draw_samples
from basisfit.present.plot.marks import draw_data
from basisfit.present.plot.plane import checked_pair, checked_points, label_plane, rings
from basisfit.present.plot.style import RED, add_legend, letter
from basisfit.present.plot.view import View

_DEVIATIONS = 3.0


def posterior(
    fits: Statistics | Iterable[Statistics],
    *,
    pair: Sequence[Key] = (0, 1),
    truth: ArrayLike | None = None,
    samples: int = 6,
    seed: Seed = 0,
    with_prior: bool = True,
    target: Key | None = None,
    ax: Panels | None = None,
    fig: FigureBase | None = None,
) -> Figure:
    """Draw the prior and then each fit: the density of two weights, above curves drawn from it.

    Parameters
    ----------
    fits : Fit or iterable of Fit
        Fits to one input, which share a basis and have a `Prior`.
    pair : (int or str, int or str), default (0, 1)
        The two weights, by name or position. Any others are integrated out.
    truth : (float, float), optional
        Their true values, to be marked.
    samples : int, default 6
        The curves drawn from each density.
    seed : int, numpy.random.Generator or None, default 0
        The seed of those curves.
    with_prior : bool, default True
        Whether the first column shows the prior.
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
    >>> fit = bf.fit([-1, 0, 1], [1, 2, 3], prior=bf.Prior(alpha=1, beta=4))
    >>> [ax.get_title() for ax in bf.plot.posterior(fit).axes[:2]]
    ['Prior', 'After 3 rows']
    """
    views = [View(fit, target) for fit in listed_fits(fits)]
    first = views[0]
    last = views[-1]
    alpha = _checked_alpha(views)
    scale = last.curve_scale("A picture of the posterior")
    columns = checked_pair(last, pair)
    marks = None if truth is None else checked_points("truth", truth)
    samples = whole_number("samples", samples, 0)
    random = generator(seed)
    grid = last.grid(scale)
    x = grid[:, None]
    titles = ["Prior"] if flag("with_prior", with_prior) else []
    start = len(titles)
    titles += [f"After {counted(view.fit.n, 'row')}" for view in views]
    count = len(titles)
    canvas = Canvas(ax, fig)
    axes = canvas.axes(2 * count, count)
    above = axes[:count]
    below = axes[count:]
    with canvas, np.errstate(all="ignore"):
        if with_prior:
            _draw_density(above[0], np.zeros(2), np.eye(2) / alpha)
            draws = random.normal(0.0, alpha**-0.5, (first.model.width, samples))
            draw_samples(below[0], scale, grid, first.raw_columns(x) @ draws)
        for view, weights, data in zip(views, above[start:], below[start:], strict=True):
            cov = view.own(np.atleast_3d(view.fit.cov))[np.ix_(columns, columns)]
            _draw_density(weights, view.coef[columns], cov)
            draw_samples(data, scale, grid, view.sampled_curves(x, samples, random))
            draw_data(data, view, scale)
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
    low = limits.min(axis=0)
    high = limits.max(axis=0)
    for ax in axes:
        ax.axis((low[0], high[1], low[2], high[3]))
