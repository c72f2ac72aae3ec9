"""How the data scatter about the curve: the residuals, and the noise that is taken to cause them."""

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from basisfit.errors import BasisfitError
from basisfit.present.plot.canvas import Canvas
from basisfit.present.plot.marks import draw_data, draw_mean
from basisfit.present.plot.scale import Scale
from basisfit.present.plot.scatters import draw_residuals_by_fitted
from basisfit.present.plot.style import GREY, RED, add_legend, letter
from basisfit.present.plot.view import View


def draw_residuals(view: View, canvas: Canvas) -> None:
    view.need_rows("A picture of residuals")
    if not view.is_curve:
        draw_residuals_by_fitted(view, canvas)
        return
    ax = canvas.single()
    scale = view.scale(0)
    _draw_data_and_curve(ax, view, scale)
    ends = view.mean(view.x), view.y
    width = 1.2 if len(view.y) <= 100 else 0.3
    ax.vlines(scale.shown(view.x[:, 0]), *ends, color=RED, lw=width, zorder=1, label="residuals")
    kind = "sum" if view.precisions is None else "weighted sum"
    letter(ax, title=f"The fit's {kind} of squared residuals is {view.own(view.solution.rss):.4g}")
    add_legend(ax)


def draw_noise(view: View, canvas: Canvas, *, at: ArrayLike | None = None) -> None:
    """The density of y at each input in `at`, turned on its side."""
    view.fit.internals.refuse_quantile("A Gaussian density about the curve", 'kind="fit"')
    scale = view.curve_scale("The noise density")
    places = scale.grid(7)[1::2] if at is None else scale.read("at", at).ravel()
    deviations = view.noise_deviation(places[:, None], plug_in=view.solution.known_variance is None)
    if not (deviations > 0).all():
        raise BasisfitError("This fit is exact, so its noise has no density. Use a smaller basis.")
    ax = canvas.single()
    scores = np.linspace(-3.5, 3.5, 141)
    _draw_data_and_curve(ax, view, scale)
    bulge = 0.1 * (scale.high - scale.low) * np.exp(-np.square(scores) / 2)
    for number, (place, mean) in enumerate(zip(places, view.mean(places[:, None]), strict=True)):
        y = mean + deviations[number] * scores
        base = scale.shown(np.full(len(y), place))
        outline = scale.shown(place + bulge)
        ax.plot(base, y, color=GREY, linewidth=0.8)
        ax.plot(outline, y, color=RED, label=None if number else "noise density")
        ax.fill_betweenx(y, base, outline, color=RED, alpha=0.15, linewidth=0)
    sizes = dict.fromkeys(f"{each:.3g}" for each in (deviations.min(), deviations.max()))
    letter(ax, title=f"Gaussian noise with standard deviation {' to '.join(sizes)}")
    add_legend(ax)


def _draw_data_and_curve(ax: Axes, view: View, scale: Scale) -> None:
    grid = view.grid(scale)
    draw_data(ax, view, scale)
    draw_mean(ax, scale, grid, view.mean(grid[:, None]), label="fit")
